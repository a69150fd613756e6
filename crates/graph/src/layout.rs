//! How a tensor lies in memory.

use std::fmt;

use smallvec::{SmallVec, smallvec};

use crate::{DType, Error, ErrorKind};

/// A tensor's extents.
pub type Shape = SmallVec<[usize; 4]>;
/// A list of axis numbers.
pub type Axes = SmallVec<[usize; 4]>;
/// Signed steps between neighbours along each axis, in bytes.
pub type Strides = SmallVec<[i64; 4]>;

/// A tensor's type, shape and strides. Its address is that of the element at index zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The element type.
    pub dtype: DType,
    /// The extents.
    pub shape: Shape,
    /// In bytes; they may be negative, zero, or no multiple of the element's size.
    pub strides: Strides,
}

impl Layout {
    /// A layout without gaps whose axes lie in `order`, outermost first.
    pub fn dense(dtype: DType, shape: &[usize], order: &[usize]) -> Self {
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut stride = dtype.bytes() as i64;
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1) as i64;
        }
        Self { dtype, shape: shape.into(), strides }
    }

    /// The dense layout with the last axis innermost.
    pub fn row_major(dtype: DType, shape: &[usize]) -> Self {
        Self::dense(dtype, shape, &(0..shape.len()).collect::<Axes>())
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes in the elements, without any gaps.
    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.bytes()
    }

    /// The error of an `operation` that finds no memory for this tensor.
    #[cold]
    pub fn out_of_memory(&self, operation: &str) -> Error {
        let (dtype, shape, bytes) = (self.dtype, Tuple(&self.shape), self.bytes());
        Error::new(ErrorKind::Memory, format!("{operation}: out of memory for {dtype} of shape {shape}, {bytes} bytes"))
    }

    /// The bytes that the elements lie in, relative to the element at index zero.
    pub fn span(&self) -> std::ops::Range<i64> {
        if self.shape.contains(&0) {
            return 0..0;
        }
        let reaches = self.shape.iter().zip(&self.strides).map(|(&extent, &stride)| (extent as i64 - 1) * stride);
        reaches.fold(0..self.dtype.bytes() as i64, |span, reach| span.start + reach.min(0)..span.end + reach.max(0))
    }
}

/// Prints a shape or a list of axes as NumPy does: `()`, `(3,)`, `(3, 4)`.
pub struct Tuple<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Tuple<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<String> = self.0.iter().map(T::to_string).collect();
        write!(f, "({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
    }
}

/// The steps, in elements, along each axis of a row-major tensor.
pub(crate) fn row_major_steps(shape: &[usize]) -> Strides {
    Layout::row_major(DType::U8, shape).strides
}

/// The extents of `shape` that are not at `axes`.
pub(crate) fn without_axes(shape: &[usize], axes: &[usize]) -> Shape {
    (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect()
}

/// The number that `axis` has once `removed` are gone.
pub(crate) fn place_without(removed: &[usize], axis: usize) -> usize {
    axis - removed.iter().filter(|&&other| other < axis).count()
}

/// Whether each `(step, extent)` clears all that the smaller ones reach, so that cells of size `cell` never overlap.
pub fn steps_are_nested(steps: impl Iterator<Item = (i64, usize)>, cell: u64) -> bool {
    let mut steps: SmallVec<[(u64, u64); 8]> =
        steps.map(|(step, extent)| (step.unsigned_abs(), extent as u64)).collect();
    if steps.iter().any(|step| step.1 == 0) {
        return true;
    }
    steps.retain(|step| step.1 > 1);
    steps.sort_unstable();
    let clears = |reach: u64, &(step, extent): &(u64, u64)| {
        (step >= reach).then(|| reach.saturating_add(step.saturating_mul(extent - 1)))
    };
    steps.iter().try_fold(cell, clears).is_some()
}
