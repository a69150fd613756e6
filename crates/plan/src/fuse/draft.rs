//! A group while it grows from its stores back towards its loads.

use std::sync::Arc;

use cranelift_entity::PrimaryMap;
use lanefold_graph::{Affine, DType, Fold, IndexMap, NodeId, Reducer};
use smallvec::SmallVec;

use super::domain::Domain;
use super::facts::{RowShape, Upstream};
use super::place::{Place, is_one_to_one};
use crate::{Anchor, AxisSet, Kind, Role};

/// A value that the group needs. It is filled when fusion reaches the node that it stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Slot(u32);
cranelift_entity::entity_impl!(Slot, "slot");

pub(super) type Slots = SmallVec<[Slot; 3]>;

/// When a group runs: at a node, in one of a few steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Time(pub Option<NodeId>, pub Step);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    /// Copies that must be done when the node is computed.
    Before,
    Compute,
    /// The rest of a value that is written in two goes.
    Complete,
    /// Copies of the finished value.
    After,
}

#[derive(Clone, Default)]
pub(super) enum Filling {
    #[default]
    Pending,
    Same(Slot),
    Expr(Kind, Slots, DType),
    /// A reduction over the axes that end up with `Role`; those may still be split.
    Reduce(Reducer, Role, Slots, DType),
    Fold(Arc<Fold>, usize, Slots, DType),
}

#[derive(Clone)]
pub(super) struct DraftStore {
    pub place: Place,
    pub map: IndexMap,
    pub value: Slot,
}

#[derive(Clone)]
pub(super) struct Draft {
    pub time: Time,
    pub domain: Domain,
    pub slots: PrimaryMap<Slot, Filling>,
    pub stores: Vec<DraftStore>,
    pub anchor: Anchor,
    pub may_flush: bool,
    /// Set once the axes are divided into kept and row axes, which may be before a reduction is reached.
    pub rows: Option<RowShape>,
    pub reductions: usize,
    /// The fold that the group is built round, with its map and operands, for its other results to share.
    pub fold: Option<(NodeId, IndexMap, Slots)>,
    /// The positions at which axes are cut.
    pub cuts: Vec<(usize, usize)>,
    pub cost: usize,
    pub open_slots: usize,
    /// Whether the group writes over something that it may also read, and so takes no further stores.
    pub in_place: bool,
    /// The index along the root's innermost axis in memory.
    pub innermost: Affine,
    pub upstream: Upstream,
    pub sources: u64,
}

impl Draft {
    /// A group over `shape`, and the map of its axes onto that shape.
    pub fn new(time: Time, shape: &[usize]) -> (Self, IndexMap) {
        let mut domain = Domain::default();
        let map = shape.iter().map(|&extent| domain.new_index(extent, Role::Kept)).collect();
        let draft = Self {
            time,
            domain,
            slots: PrimaryMap::new(),
            stores: Vec::new(),
            anchor: Anchor::None,
            may_flush: false,
            rows: None,
            reductions: 0,
            fold: None,
            cuts: Vec::new(),
            cost: 0,
            open_slots: 0,
            in_place: false,
            innermost: Affine::default(),
            upstream: Upstream::None,
            sources: 0,
        };
        (draft, map)
    }

    pub fn slot(&mut self) -> Slot {
        self.slots.push(Filling::Pending)
    }

    /// A new slot that holds an expression.
    pub fn expr(&mut self, kind: Kind, operands: &[Slot], dtype: DType) -> Slot {
        self.slots.push(Filling::Expr(kind, operands.into(), dtype))
    }

    pub fn kept(&self) -> AxisSet {
        self.domain.with_role(Role::Kept)
    }

    pub fn kept_and_row(&self) -> AxisSet {
        self.kept() | self.domain.with_role(Role::Row)
    }

    pub fn is_nested(&self) -> bool {
        !self.domain.with_role(Role::Inner).is_empty()
    }

    /// Whether no reduction has a claim on the axes yet.
    pub fn is_plain(&self) -> bool {
        self.anchor == Anchor::None && self.rows.is_none()
    }

    /// Into how many boxes the cuts, with `more` of them, divide the domain.
    pub fn pieces(&self, more: &[(usize, usize)]) -> usize {
        let mut cuts: Vec<_> = self.cuts.iter().chain(more).collect();
        cuts.sort_unstable();
        cuts.dedup();
        cuts.chunk_by(|a, b| a.0 == b.0).fold(1, |pieces, along| pieces.saturating_mul(along.len() + 1))
    }

    /// How often a value that depends on `free` is computed.
    pub fn evaluations(&self, free: AxisSet) -> usize {
        let kept = self.kept();
        let context = if free.is_empty() {
            free
        } else if free.is_within(kept) {
            kept
        } else if self.anchor == Anchor::Window {
            // The windowed result axes are pinned, and give way to the source's.
            let passing = kept.iter().filter(|&axis| !self.domain.axes[axis].pinned);
            passing.collect::<AxisSet>() | self.domain.with_role(Role::Source)
        } else if free.is_within(self.kept_and_row()) {
            self.kept_and_row()
        } else {
            self.domain.all()
        };
        self.domain.volume(context)
    }

    /// Whether a tensor of `shape` that is computed at `map` can be stored from here.
    pub fn can_store(&self, map: &[Affine], shape: &[usize]) -> bool {
        let free = self.domain.free(map);
        let row_stores = matches!(self.anchor, Anchor::None | Anchor::Rows) && !self.is_nested();
        !self.in_place
            && (free == self.kept() || row_stores && free == self.kept_and_row())
            && !self.domain.is_gathered(map)
            && is_one_to_one(map, shape, |axis| self.domain.extent(axis))
    }
}
