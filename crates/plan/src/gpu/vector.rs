//! Chooses the axis along which neighbouring threads lie, and how many elements each moves at once.

use lanefold_graph::{Result, ScalarOp};
use num_integer::gcd;

use super::Gpu;
use crate::{Access, AxisSet, Choices, ExprId, Exprs, Group, Kind, Overrides, Setting, Store};

/// A short axis never brings a vector below this many elements.
const SHORT_LANES: usize = 4;
/// The most elements in one forced access, vectors in one forced trip, and elements in that trip.
const MAX_LANES: usize = Gpu::ACCESS_BYTES;
const MAX_UNROLL: usize = 32;
const MAX_TRIP_LANES: usize = 128;

/// A read or a write.
#[derive(Clone)]
pub(super) struct Operand {
    pub access: Access,
    /// The load, unless it is a store.
    pub load: Option<ExprId>,
    /// What a gathered index varies with, and a number that divides the bytes that it adds.
    gathered: (AxisSet, i64),
}

impl Operand {
    fn axes(&self) -> AxisSet {
        AxisSet::in_affine(&self.access.address) | self.gathered.0
    }

    pub fn is_contiguous(&self, axis: usize) -> bool {
        self.access.stride(axis).unsigned_abs() == self.access.dtype.bytes() as u64 && !self.gathered.0.contains(axis)
    }

    /// The most elements along `axis` that one aligned access can move, given an aligned buffer.
    fn aligned_lanes(&self, axis: usize) -> usize {
        let (address, size) = (&self.access.address, self.access.dtype.bytes());
        let start = address.offset + if self.access.stride(axis) < 0 { size as i64 } else { 0 };
        let others = address.terms().iter().filter(|term| term.0 != axis).map(|term| term.1);
        let bytes = others.chain([start, self.gathered.1]).fold(Gpu::ACCESS_BYTES as i64, gcd) as usize;
        if self.is_contiguous(axis) { (bytes / size).max(1) } else { 1 }
    }
}

/// A number that divides every value of `id`.
fn divisor(exprs: &Exprs, id: ExprId) -> i64 {
    let operand = |at: usize| divisor(exprs, exprs[id].operands[at]);
    match exprs[id].kind {
        Kind::Const(value) => gcd(value.bits as i64 % Gpu::ACCESS_BYTES as i64, Gpu::ACCESS_BYTES as i64),
        Kind::Map(ScalarOp::Add) => gcd(operand(0), operand(1)),
        Kind::Map(ScalarOp::Mul) => operand(1),
        _ => 1,
    }
}

/// What one launch, or a part of one, computes and moves.
pub(super) struct Work<'a> {
    pub group: &'a Group,
    pub needed: Vec<ExprId>,
    pub operands: Vec<Operand>,
}

/// The width of a vector.
#[derive(Clone, Copy)]
pub(super) struct Width {
    pub lanes: usize,
    /// The bytes that it has in the widest operand.
    pub bytes: usize,
}

impl<'a> Work<'a> {
    /// The work of computing `roots` and making `stores`.
    pub fn new(group: &'a Group, roots: impl IntoIterator<Item = ExprId>, stores: &[Store]) -> Self {
        Self::down_to(group, roots, stores, None)
    }

    /// The same, given the value of `known`.
    pub fn down_to(
        group: &'a Group,
        roots: impl IntoIterator<Item = ExprId>,
        stores: &[Store],
        known: Option<ExprId>,
    ) -> Self {
        let exprs = &group.exprs;
        let needed = exprs.needed(roots.into_iter().chain(stores.iter().map(|it| it.value)), |id| Some(id) == known);
        let loads = needed.iter().filter_map(|&id| {
            let gathered = exprs[id].operands.first().map(|&offset| (exprs.axes(offset), divisor(exprs, offset)));
            Some(Operand { access: exprs.access(id)?.clone(), load: Some(id), gathered: gathered.unwrap_or_default() })
        });
        let store = |store: &Store| Operand { access: store.access.clone(), load: None, gathered: Default::default() };
        Self { group, operands: loads.chain(stores.iter().map(store)).collect(), needed }
    }

    pub fn bytes(&self, operand: &Operand) -> usize {
        self.group.volume(operand.axes()).saturating_mul(operand.access.dtype.bytes())
    }

    /// Roughly the instructions for one position.
    pub fn cost(&self) -> usize {
        self.needed.iter().map(|&id| self.group.exprs[id].kind.cost()).sum()
    }

    /// The one of `candidates` along which the most bytes are adjacent, or else nearest. If `stores_decide`, loads only
    /// break ties.
    pub fn fastest(&self, candidates: AxisSet, stores_decide: bool) -> Option<usize> {
        candidates.iter().max_by_key(|&axis| {
            let along = || self.operands.iter().filter(move |it| it.access.stride(axis) != 0);
            let adjacent = |with_loads: bool| {
                let counted = along().filter(|it| it.is_contiguous(axis) && (with_loads || it.load.is_none()));
                counted.fold(0, |bytes: usize, it| bytes.saturating_add(self.bytes(it)))
            };
            let nearest = along().max_by_key(|it| self.bytes(it)).map(|it| it.access.stride(axis).unsigned_abs());
            (adjacent(!stores_decide), adjacent(true), std::cmp::Reverse(nearest.unwrap_or(u64::MAX)))
        })
    }

    /// The operands that vary along `axis` and are not broadcast.
    pub fn major(&self, axis: usize) -> impl Iterator<Item = &Operand> + Clone {
        let along = self.operands.iter().filter(move |it| it.axes().contains(axis));
        let most = along.clone().map(|it| self.group.volume(it.axes())).max();
        along.filter(move |it| Some(self.group.volume(it.axes())) == most)
    }

    /// The most lanes along `axis` that never lie across a cut.
    fn uncut_lanes(&self, axis: usize) -> usize {
        let cuts = self.needed.iter().filter_map(|&id| match self.group.exprs[id].kind {
            Kind::Cut { axis: cut, at } if cut == axis => Some(at),
            _ => None,
        });
        cuts.fold(MAX_LANES, gcd)
    }

    /// The width along `axis`, which `threads` would like to fill, and the reason for it. Shared memory supplies the
    /// `staged` loads.
    pub fn natural_width(&self, axis: usize, threads: usize, staged: &[ExprId]) -> (Width, &'static str) {
        let size = self.major(axis).map(|it| it.access.dtype.bytes()).max().unwrap_or(4);
        let full = Gpu::ACCESS_BYTES / size;
        let fills = |lanes: &usize| *lanes <= SHORT_LANES || lanes * threads <= self.group.axes[axis].extent;
        let filled = (0..=full.ilog2()).map(|power| 1 << power).rfind(fills).unwrap_or(1);
        let direct = self.major(axis).filter(|it| it.load.is_none_or(|id| !staged.contains(&id)));
        let aligned = direct.map(|it| it.aligned_lanes(axis)).fold(self.uncut_lanes(axis), usize::min);
        let reason = match () {
            _ if aligned < filled => "strides, offsets or cuts allow no wider aligned access",
            _ if filled < full => "the axis is short",
            _ => "the widest operand that is not broadcast fills 128 bits",
        };
        (Width { lanes: filled.min(aligned), bytes: filled.min(aligned) * size }, reason)
    }

    /// The same, as `forced` changes it, and on record. With no `axis`, vectors are not possible.
    pub fn width(
        &self,
        axis: Option<usize>,
        (threads, staged): (usize, &[ExprId]),
        forced: &Overrides,
        choices: &mut Choices,
    ) -> Result<Width> {
        let scalar = (self.width_of(1), "no axis can be a vector");
        self.settle(axis, axis.map_or(scalar, |axis| self.natural_width(axis, threads, staged)), forced, choices)
    }

    /// The same for up to `lanes` positions along `axis` that are read one by one.
    pub fn strided_width(&self, axis: usize, lanes: usize, forced: &Overrides, choices: &mut Choices) -> Result<Width> {
        let width = self.width_of(lanes.min(self.uncut_lanes(axis)));
        self.settle(Some(axis), (width, "the same window of several planes shares its addresses"), forced, choices)
    }

    fn width_of(&self, lanes: usize) -> Width {
        let size = self.operands.iter().max_by_key(|it| self.bytes(it)).map_or(4, |it| it.access.dtype.bytes());
        Width { lanes, bytes: lanes * size }
    }

    fn settle(
        &self,
        axis: Option<usize>,
        (mut width, mut reason): (Width, &'static str),
        forced: &Overrides,
        choices: &mut Choices,
    ) -> Result<Width> {
        if let (Some(wanted), Some(axis)) = (forced.width_up_to(MAX_LANES)?, axis) {
            let lanes = wanted.min(self.uncut_lanes(axis));
            width = Width { lanes, bytes: width.bytes / width.lanes * lanes };
            reason = "no vector may lie across a cut";
        }
        let followed =
            Overrides { vector_width: forced.vector_width.filter(|&it| it == width.lanes), ..Overrides::default() };
        choices.note(&followed, "vector_width", Setting::Count(width.lanes), reason);
        Ok(width)
    }

    /// The vectors of `width` that a thread should load before it waits, given that `bytes` keep memory busy.
    pub fn unroll(&self, width: Width, bytes: usize) -> usize {
        let streams = self.operands.iter().filter(|it| it.load.is_some()).count();
        (bytes / width.bytes / (streams / 4).next_power_of_two()).clamp(1, 8)
    }
}

/// The forced number of vectors of `lanes` in one trip.
pub(super) fn forced_unroll(forced: &Overrides, lanes: usize) -> Result<Option<usize>> {
    Overrides::count("unroll", forced.unroll, MAX_UNROLL.min(MAX_TRIP_LANES / lanes), "vectors in one trip")
}
