//! The loop axes of a group while it grows: reshapes split them, and reductions give them roles.

use lanefold_graph::{Affine, IndexMap};

use super::draft::Slot;
use crate::{AxisSet, Role};

/// Axes are split only while this many numbers stay free for those that reductions and the scheduler add.
const SPARE_AXES: usize = 72;

#[derive(Clone, Debug)]
pub(super) struct DraftAxis {
    pub extent: usize,
    pub state: AxisState,
    /// A cut or window refers to the axis by number, so it cannot be split.
    pub pinned: bool,
}

#[derive(Clone, Debug)]
pub(super) enum AxisState {
    Loop(Role),
    /// Replaced by `outer * extent of inner + inner`.
    Split {
        outer: usize,
        inner: usize,
    },
    /// Not a loop: its position is the value of a gather's index, which depends on the axes in these functions.
    Gathered {
        index: Slot,
        depends: IndexMap,
    },
}

#[derive(Clone, Debug, Default)]
pub(super) struct Domain {
    pub axes: Vec<DraftAxis>,
    /// The loop axes, in row-major order of the tensors that brought them.
    pub order: Vec<usize>,
}

/// Where an index is below a bound.
pub(super) enum Side {
    Everywhere,
    Nowhere,
    /// Before position `at` of `axis` if `rising`, else from it on.
    Cut {
        axis: usize,
        at: usize,
        rising: bool,
    },
}

impl Domain {
    pub fn extent(&self, axis: usize) -> usize {
        self.axes[axis].extent
    }

    pub fn role(&self, axis: usize) -> Option<Role> {
        match self.axes[axis].state {
            AxisState::Loop(role) => Some(role),
            _ => None,
        }
    }

    pub fn has_room(&self) -> bool {
        self.axes.len() + SPARE_AXES < AxisSet::CAPACITY
    }

    pub fn push(&mut self, extent: usize, state: AxisState) -> usize {
        if matches!(state, AxisState::Loop(_)) {
            self.order.push(self.axes.len());
        }
        self.axes.push(DraftAxis { extent, state, pinned: false });
        self.axes.len() - 1
    }

    /// The index along a new loop axis, or zero if it would have one position.
    pub fn new_index(&mut self, extent: usize, role: Role) -> Affine {
        if extent == 1 { Affine::default() } else { Affine::axis(self.push(extent, AxisState::Loop(role))) }
    }

    pub fn all(&self) -> AxisSet {
        self.order.iter().copied().collect()
    }

    pub fn with_role(&self, role: Role) -> AxisSet {
        self.order.iter().copied().filter(|&axis| self.role(axis) == Some(role)).collect()
    }

    pub fn set_role(&mut self, axes: AxisSet, role: Role) {
        axes.iter().for_each(|axis| self.axes[axis].state = AxisState::Loop(role));
    }

    pub fn volume(&self, axes: AxisSet) -> usize {
        axes.iter().fold(1, |volume, axis| volume.saturating_mul(self.extent(axis)))
    }

    /// `index` in terms of the axes that have not been split.
    pub fn resolve(&self, index: &Affine) -> Affine {
        let mut resolved = Affine::constant(index.offset);
        index.terms().iter().for_each(|&(axis, step)| self.add_resolved(&mut resolved, axis, step));
        resolved
    }

    fn add_resolved(&self, to: &mut Affine, axis: usize, step: i64) {
        if let AxisState::Split { outer, inner } = self.axes[axis].state {
            self.add_resolved(to, outer, step * self.extent(inner) as i64);
            self.add_resolved(to, inner, step);
        } else {
            to.add_term(axis, step);
        }
    }

    pub fn refresh(&self, map: &mut [Affine]) {
        if self.order.len() < self.axes.len() {
            map.iter_mut().for_each(|index| *index = self.resolve(index));
        }
    }

    /// The loop axes that `map` depends on.
    pub fn free(&self, map: &[Affine]) -> AxisSet {
        let axes = map.iter().flat_map(Affine::terms).map(|term| term.0);
        axes.fold(AxisSet::default(), |free, axis| match &self.axes[axis].state {
            AxisState::Loop(_) => free | AxisSet::of(axis),
            &AxisState::Split { outer, inner } => free | self.free(&[Affine::axis(outer), Affine::axis(inner)]),
            AxisState::Gathered { depends, .. } => free | self.free(depends),
        })
    }

    pub fn is_gathered(&self, map: &[Affine]) -> bool {
        map.iter().flat_map(Affine::terms).any(|term| matches!(self.axes[term.0].state, AxisState::Gathered { .. }))
    }

    pub fn bounds(&self, index: &Affine) -> (i64, i64) {
        index.bounds(|axis| self.extent(axis))
    }

    /// Roughly how many of `positions` have `map` inside `shape`. Under a cut, only those are computed.
    pub fn in_range(&self, positions: usize, map: &[Affine], shape: &[usize]) -> usize {
        map.iter().zip(shape).fold(positions, |positions, (index, &size)| {
            let (least, greatest) = self.bounds(index);
            let inside = (greatest.min(size as i64 - 1) - least.max(0) + 1).max(0);
            (positions as u128 * inside as u128 / (greatest - least + 1) as u128) as usize
        })
    }

    /// Indices that run once through `shape`, in row-major order, as `axes` run through theirs.
    pub fn spread(&self, axes: AxisSet, shape: &[usize]) -> Option<IndexMap> {
        let mut axes = self.order.iter().copied().rev().filter(|&axis| axes.contains(axis));
        let mut map = vec![Affine::default(); shape.len()];
        for (index, &size) in map.iter_mut().zip(shape).rev() {
            let mut covered = 1;
            while covered < size {
                let axis = axes.next()?;
                index.add_term(axis, covered as i64);
                covered *= self.extent(axis);
            }
            if covered != size {
                return None;
            }
        }
        axes.next().is_none().then_some(map)
    }

    /// Where `index < bound`, if one loop axis decides that.
    pub fn side(&self, index: &Affine, bound: i64) -> Option<Side> {
        let (least, greatest) = self.bounds(index);
        if greatest < bound {
            return Some(Side::Everywhere);
        }
        if least >= bound {
            return Some(Side::Nowhere);
        }
        let &(axis, step) = index.terms().iter().max_by_key(|term| term.1.abs())?;
        self.role(axis)?;
        let (extent, size) = (self.extent(axis) as i64, step.abs());
        let wobble = greatest - least - size * (extent - 1);
        // The number of positions at which the index can be below the bound; it must be so at all of them.
        let below = (bound - least + size - 1) / size;
        let at = if step > 0 { below } else { extent - below } as usize;
        (least + size * (below - 1) + wobble < bound).then_some(Side::Cut { axis, at, rising: step > 0 })
    }

    /// The indices into a tensor of shape `source` for the indices `map` into its reshaping to `shape`, splitting loop
    /// axes where `may_split` and one runs over several of the source's.
    pub fn unreshape(
        &mut self,
        map: &[Affine],
        shape: &[usize],
        source: &[usize],
        may_split: bool,
    ) -> Option<IndexMap> {
        let mut trial = self.clone();
        let mut result = vec![Affine::default(); source.len()];
        let (mut to, mut from) = (shape.len(), source.len());
        // Each run of axes that has the same volume in both shapes is a separate problem.
        while to > 0 {
            let (mut flat, mut volume, mut source_volume, end) = (Affine::default(), 1, 1, from);
            while to > 0 && (volume == 1 || volume != source_volume) {
                to -= 1;
                flat.add_scaled(&map[to], volume as i64);
                volume *= shape[to];
                while source_volume < volume {
                    from -= 1;
                    source_volume *= source[from];
                }
            }
            trial.digits(flat, &source[from..end], &mut result[from..end], may_split)?;
        }
        *self = trial;
        Some(result)
    }

    /// Writes `flat` as row-major indices into `shape`.
    fn digits(&mut self, mut flat: Affine, shape: &[usize], digits: &mut [Affine], may_split: bool) -> Option<()> {
        for (dim, &size) in shape.iter().enumerate().rev() {
            flat = self.resolve(&flat);
            if dim == 0 {
                digits[0] = flat;
                break;
            }
            let size = size as i64;
            while let Some(&(axis, step)) = flat
                .terms()
                .iter()
                .find(|&&(axis, step)| step % size != 0 && step.abs() * self.extent(axis) as i64 > size)
                && size % step == 0
            {
                self.split(axis, (size / step.abs()) as usize).filter(|_| may_split)?;
                flat = self.resolve(&flat);
            }
            let (mut digit, mut rest) = (Affine::constant(flat.offset.rem_euclid(size)), Affine::default());
            rest.offset = flat.offset.div_euclid(size);
            for &(axis, step) in flat.terms() {
                if step % size == 0 { rest.add_term(axis, step / size) } else { digit.add_term(axis, step) }
            }
            let (least, greatest) = self.bounds(&digit);
            if least < 0 || greatest >= size {
                return None;
            }
            (digits[dim], flat) = (digit, rest);
        }
        Some(())
    }

    fn split(&mut self, axis: usize, inner_extent: usize) -> Option<()> {
        let (role, extent) = (self.role(axis)?, self.extent(axis));
        if self.axes[axis].pinned || !self.has_room() || !extent.is_multiple_of(inner_extent) {
            return None;
        }
        let outer = self.push(extent / inner_extent, AxisState::Loop(role));
        let inner = self.push(inner_extent, AxisState::Loop(role));
        self.axes[axis].state = AxisState::Split { outer, inner };
        self.order.truncate(self.order.len() - 2);
        let at = self.order.iter().position(|&it| it == axis)?;
        self.order.splice(at..=at, [outer, inner]);
        Some(())
    }
}
