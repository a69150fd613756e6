//! Where a whole tensor lies, and how that carries through views.

use lanefold_graph::{Affine, DType, Layout, Strides, reshaped_strides};
use smallvec::smallvec;

use crate::{Access, BufferId, Memory};

/// A tensor's place in a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub buffer: BufferId,
    pub dtype: DType,
    pub offset: i64,
    pub strides: Strides,
}

impl Place {
    pub fn new(buffer: BufferId, layout: &Layout) -> Self {
        Self { buffer, dtype: layout.dtype, offset: 0, strides: layout.strides.clone() }
    }

    /// The tensor's elements at the indices `map`.
    pub fn access(&self, map: &[Affine]) -> Access {
        let mut address = Affine::constant(self.offset);
        for (index, &stride) in map.iter().zip(&self.strides) {
            address.add_scaled(index, stride);
        }
        Access { memory: Memory::Global(self.buffer), dtype: self.dtype, address }
    }

    /// The place of a view with `rank` axes that reads this tensor at `map`.
    pub fn viewed(&self, map: &[Affine], rank: usize) -> Self {
        let address = self.access(map).address;
        let strides = (0..rank).map(|axis| address.coefficient(axis)).collect();
        Self { offset: address.offset, strides, ..*self }
    }

    /// The same bytes under another shape, if strides can express that.
    pub fn reshaped(&self, from: &[usize], to: &[usize]) -> Option<Self> {
        Some(Self { strides: reshaped_strides(from, &self.strides, to)?, ..*self })
    }

    /// Where a source must be stored so that its view of `shape` at `map` lies here. The view must hold each element of
    /// the source once.
    pub fn unviewed(&self, map: &[Affine], shape: &[usize]) -> Option<Self> {
        let mut source = Self { strides: smallvec![0; map.len()], ..*self };
        for (index, stride) in map.iter().zip(&mut source.strides) {
            let Some(&(axis, step)) = index.terms().iter().find(|term| term.1.abs() == 1) else { continue };
            *stride = self.strides[axis] * step;
            source.offset -= *stride * index.offset;
        }
        let seen = source.viewed(map, shape.len());
        (0..shape.len()).all(|axis| shape[axis] == 1 || seen.strides[axis] == self.strides[axis]).then_some(source)
    }
}

/// Whether `map` reaches each index of `shape` exactly once while its axes run over their extents.
pub(super) fn is_one_to_one(map: &[Affine], shape: &[usize], extent: impl Fn(usize) -> usize) -> bool {
    let mut seen: smallvec::SmallVec<[usize; 8]> = smallvec![];
    map.iter().zip(shape).all(|(index, &size)| {
        let mut terms: smallvec::SmallVec<[_; 4]> = index.terms().into();
        terms.sort_unstable_by_key(|term| term.1.abs());
        let mut covered = 1;
        for (axis, step) in terms {
            if step.unsigned_abs() as usize != covered || seen.contains(&axis) {
                return false;
            }
            seen.push(axis);
            covered *= extent(axis);
        }
        covered == size && index.bounds(&extent).0 == 0
    })
}
