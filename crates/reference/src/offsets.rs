//! Walks the elements of a strided box in row-major order.

use lanefold_graph::{Shape, Strides};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug)]
struct Axis {
    extent: usize,
    stride: i64,
    at: usize,
}

/// The offset of every element of a box.
#[derive(Clone, Debug)]
pub(crate) struct Offsets {
    next: i64,
    remaining: usize,
    inner: Axis,
    outer: SmallVec<[Axis; 3]>,
}

impl Offsets {
    /// Walks from `start` over the axes given as `(extent, stride)`, outermost first.
    pub fn new(start: i64, axes: impl IntoIterator<Item = (usize, i64)>) -> Self {
        let mut inner = Axis { extent: 1, stride: 0, at: 0 };
        let mut outer = SmallVec::new();
        let mut remaining = 1usize;
        for (extent, stride) in axes.into_iter().filter(|axis| axis.0 != 1) {
            remaining = remaining.saturating_mul(extent);
            if inner.extent == 1 || inner.stride == stride * extent as i64 {
                inner = Axis { extent: inner.extent * extent, stride, at: 0 };
            } else {
                outer.push(inner);
                inner = Axis { extent, stride, at: 0 };
            }
        }
        Self { next: start, remaining, inner, outer }
    }

    /// Walks a whole tensor.
    pub fn over(start: i64, shape: &[usize], strides: &[i64]) -> Self {
        Self::new(start, shape.iter().copied().zip(strides.iter().copied()))
    }

    /// The same walk, moved by `by`.
    pub fn shifted(&self, by: i64) -> Self {
        Self { next: self.next + by, ..self.clone() }
    }

    fn carry(&mut self) {
        self.next -= self.inner.stride * self.inner.extent as i64;
        self.inner.at = 0;
        for axis in self.outer.iter_mut().rev() {
            axis.at += 1;
            self.next += axis.stride;
            if axis.at < axis.extent {
                return;
            }
            self.next -= axis.stride * axis.extent as i64;
            axis.at = 0;
        }
    }
}

impl Iterator for Offsets {
    type Item = i64;

    #[inline]
    fn next(&mut self) -> Option<i64> {
        self.remaining = self.remaining.checked_sub(1)?;
        let offset = self.next;
        self.next += self.inner.stride;
        self.inner.at += 1;
        if self.inner.at == self.inner.extent {
            self.carry();
        }
        Some(offset)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Offsets {}

/// The strides, in elements, of a dense tensor with the last axis innermost.
pub(crate) fn row_major(shape: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as i64;
    }
    strides
}

/// The index of the element that is number `flat` in row-major order.
pub(crate) fn unflatten(mut flat: usize, shape: &[usize]) -> Shape {
    let mut index = Shape::from_slice(shape);
    for place in index.iter_mut().rev() {
        let extent = (*place).max(1);
        (flat, *place) = (flat / extent, flat % extent);
    }
    index
}

/// The inverse of [`unflatten`].
pub(crate) fn flatten(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |flat, (&place, &extent)| flat * extent + place)
}
