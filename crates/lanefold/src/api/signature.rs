//! Everything about a call's data but its addresses: the key under which its program is cached.

use std::cell::Cell;

use lanefold_graph::{DType, Layout};

/// What a call does with one piece of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Reads it.
    Input,
    /// Writes a result over it, as it lies.
    Strided,
    /// Writes a result of any shape over this vector, in row-major order.
    Flat,
    /// Writes a result to a new, aligned buffer in NumPy's order.
    Fresh,
    /// Writes a result to a new vector in NumPy's order.
    #[cfg(feature = "ndarray")]
    Ordered,
    /// Writes a result to a new vector in row-major order.
    RowMajor,
    /// Writes a result of any type to new memory on a GPU, in row-major order.
    Device,
}

/// A call's inputs, then the destinations of its results. It is flat, so that one can be refilled without allocating.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    /// Each entry's role, type and rank.
    entries: Vec<(Role, DType, usize)>,
    /// The entries' extents and strides in bytes, end to end.
    axes: Vec<(usize, i64)>,
}

impl Signature {
    /// Lends `work` an empty signature that keeps its capacity from this thread's last call.
    pub(super) fn with_empty<R>(work: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static SPARE: Cell<Signature> = Cell::default());
        let mut signature = SPARE.try_with(Cell::take).unwrap_or_default();
        signature.entries.clear();
        signature.axes.clear();
        let result = work(&mut signature);
        let _ = SPARE.try_with(|spare| spare.set(signature));
        result
    }

    /// Adds an entry whose strides count elements.
    pub(super) fn push(&mut self, role: Role, dtype: DType, shape: &[usize], strides: &[isize]) {
        self.entries.push((role, dtype, shape.len()));
        let is_empty = shape.contains(&0);
        self.axes.extend(shape.iter().zip(strides).map(|(&extent, &stride)| {
            // A stride that is never taken may be anything.
            (extent, if extent == 1 || is_empty { 0 } else { stride as i64 * dtype.bytes() as i64 })
        }));
    }

    /// The entries, in order.
    pub(super) fn entries(&self) -> impl Iterator<Item = (Role, Layout)> {
        let mut rest = &self.axes[..];
        self.entries.iter().map(move |&(role, dtype, rank)| {
            let axes;
            (axes, rest) = rest.split_at(rank);
            let (shape, strides) = axes.iter().copied().unzip();
            (role, Layout { dtype, shape, strides })
        })
    }
}
