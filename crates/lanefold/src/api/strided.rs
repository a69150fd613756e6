//! Slices seen as tensors, through a shape, signed strides and an offset.

use lanefold_graph::{DType, Error, ErrorKind, Layout, Result, Tuple};
use smallvec::SmallVec;

use super::Element;
use super::data::sealed::{Read, Write};
use super::signature::{Role, Signature};

/// A slice to be read as a tensor. Making one of up to eight axes does not allocate.
#[derive(Clone, Debug)]
pub struct Strided<'a, T> {
    data: &'a [T],
    geometry: Geometry,
}

/// A slice to be written as a tensor. Making one of up to eight axes does not allocate.
#[derive(Debug)]
pub struct StridedMut<'a, T> {
    data: &'a mut [T],
    geometry: Geometry,
}

impl<'a, T: Element> Strided<'a, T> {
    /// All of `data`, in row-major order.
    pub fn new(data: &'a [T], shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { geometry: Geometry::row_major(data.len(), shape.as_ref())?, data })
    }

    /// The tensor whose element at `index` is `data[offset + Σ index[axis] * strides[axis]]`.
    ///
    /// It is an error if any element lies outside `data`.
    pub fn with_strides(
        data: &'a [T],
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self> {
        Ok(Self { geometry: Geometry::inside(data.len(), shape.as_ref(), strides.as_ref(), offset)?, data })
    }
}

impl<'a, T: Element> StridedMut<'a, T> {
    /// All of `data`, in row-major order.
    pub fn new(data: &'a mut [T], shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { geometry: Geometry::row_major(data.len(), shape.as_ref())?, data })
    }

    /// As [`Strided::with_strides`]. It is also an error if the strides may send two indices to one element.
    pub fn with_strides(
        data: &'a mut [T],
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self> {
        let (shape, strides) = (shape.as_ref(), strides.as_ref());
        let geometry = Geometry::inside(data.len(), shape, strides, offset)?;
        if !lanefold_graph::steps_are_nested(strides.iter().map(|&stride| stride as i64).zip(shape.iter().copied()), 1)
        {
            return Err(refusal(format!("shape {} with strides {} may overlap itself", Tuple(shape), Tuple(strides))));
        }
        Ok(Self { geometry, data })
    }
}

// SAFETY: the geometry was checked against the slice.
unsafe impl<T: Element> Read for Strided<'_, T> {
    fn describe(&self, signature: &mut Signature) -> *const u8 {
        self.geometry.push(signature, Role::Input, T::DTYPE);
        self.data.as_ptr().wrapping_add(self.geometry.offset).cast()
    }
}

// SAFETY: the geometry was checked against the slice.
unsafe impl<T: Element> Read for StridedMut<'_, T> {
    fn describe(&self, signature: &mut Signature) -> *const u8 {
        self.geometry.push(signature, Role::Input, T::DTYPE);
        self.data.as_ptr().wrapping_add(self.geometry.offset).cast()
    }
}

// SAFETY: the geometry was checked against the slice, and does not overlap itself.
unsafe impl<T: Element> Write for StridedMut<'_, T> {
    fn describe_mut(&mut self, signature: &mut Signature, in_place: bool) -> *mut u8 {
        self.geometry.push(signature, Role::Strided.written(in_place), T::DTYPE);
        self.data.as_mut_ptr().wrapping_add(self.geometry.offset).cast()
    }
}

/// Where a tensor's elements lie in a slice, counted in elements.
#[derive(Clone, Debug)]
pub(super) struct Geometry {
    pub(super) shape: SmallVec<[usize; 8]>,
    pub(super) strides: SmallVec<[isize; 8]>,
    offset: usize,
}

impl Geometry {
    /// That of a dense layout.
    pub(super) fn of(layout: &Layout) -> Self {
        let strides = layout.strides.iter().map(|&stride| stride as isize / layout.dtype.bytes() as isize);
        Self { shape: layout.shape[..].into(), strides: strides.collect(), offset: 0 }
    }

    pub(super) fn push(&self, signature: &mut Signature, role: Role, dtype: DType) {
        signature.push(role, dtype, &self.shape, &self.strides);
    }

    fn row_major(length: usize, shape: &[usize]) -> Result<Self> {
        let mut strides = SmallVec::from_elem(0, shape.len());
        let mut elements = 1usize;
        for (stride, &extent) in strides.iter_mut().zip(shape).rev() {
            (*stride, elements) = (elements as isize, elements.saturating_mul(extent));
        }
        if elements != length {
            return Err(refusal(format!("a slice of {length} elements does not have shape {}", Tuple(shape))));
        }
        Ok(Self { shape: shape.into(), strides, offset: 0 })
    }

    fn inside(length: usize, shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        let described = || format!("shape {} with strides {}", Tuple(shape), Tuple(strides));
        if shape.len() != strides.len() {
            return Err(refusal(format!("{} needs one stride for each axis", described())));
        }
        let reach = |backwards: bool| {
            let axes = shape.iter().zip(strides).filter(|axis| (*axis.1 < 0) == backwards);
            axes.map(|(extent, stride)| (extent - 1).saturating_mul(stride.unsigned_abs()))
                .fold(0, usize::saturating_add)
        };
        if !shape.contains(&0) && (reach(true) > offset || reach(false).saturating_add(offset) >= length) {
            return Err(refusal(format!("{} at offset {offset} leaves a slice of {length} elements", described())));
        }
        Ok(Self { shape: shape.into(), strides: strides.into(), offset })
    }
}

fn refusal(problem: String) -> Error {
    Error::new(ErrorKind::Value, format!("strided: {problem}"))
}
