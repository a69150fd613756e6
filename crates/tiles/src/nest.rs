//! A group as a core works through it: its operands, its passes over the rows, and the buffers that a tile needs.

use lanefold_graph::{DType, Reducer};
use lanefold_plan::{Access, AxisSet, BufferId, Combine, ExprId, Group, Kind, Role, Store};

use crate::boxes::{Extents, Region, Tiling, volume};
use crate::memory::{Local, MemoryMap};

/// The most partial sums that are added one after another; longer sums have a level more.
const SUM_RUN: usize = lanefold_graph::MAX_SUM_CHAIN / 2;

/// What a core does to one tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// Everything, for a tile that holds whole rows.
    Whole,
    /// Reduces a chunk of the rows into a slot of partials, which it `continues` or else starts.
    Reduce { pass: usize, continues: bool },
    /// Merges a slot of partials into the one below.
    Merge { pass: usize },
    /// Makes the stores that cover the rows, for one chunk.
    RowStores,
    /// Makes the other stores.
    KeptStores,
}

/// A tensor that passes through a ring of tiles.
#[derive(Clone, Debug)]
pub struct Stream {
    pub buffer: Local,
    pub access: Access,
    pub axes: AxisSet,
    /// The buffer of addresses, if it is gathered.
    pub addresses: Option<Local>,
}

/// Reductions that share one pass over the rows.
#[derive(Clone, Debug)]
pub struct Pass {
    pub states: Vec<ExprId>,
    /// The chunks that one slot of partials may take.
    pub run: usize,
    /// Whether a chunk can be reduced straight onto a slot. Positions need a slot of their own, and a merge.
    pub continues: bool,
}

impl Pass {
    /// The slots that `chunks` need, if partials from other cores are received too or not.
    fn slots(&self, chunks: usize, receives: bool) -> usize {
        let levels = (chunks - 1).checked_ilog(self.run).map_or(1, |level| level as usize + 1);
        (levels + usize::from(!self.continues && chunks > 1)).max(1 + usize::from(receives))
    }
}

/// How the rows of a tile are divided.
#[derive(Clone, Copy, Debug)]
pub struct Chunks {
    /// The most that one core reduces.
    pub each: usize,
    /// The cores that share them.
    pub parts: usize,
}

/// A group with no window, analysed.
#[derive(Clone, Debug)]
pub struct Nest {
    pub group: Group,
    pub extents: Extents,
    pub kept: AxisSet,
    pub row: AxisSet,
    /// For each axis.
    pub cuts: Vec<Vec<usize>>,
    pub passes: Vec<Pass>,
    /// The loads that come from DRAM, operands first.
    pub inputs: Vec<(ExprId, Stream)>,
    /// The stores that go to DRAM, each with its number in the group.
    pub outputs: Vec<(usize, Stream)>,
    /// Buffers of the group that stand for one in the core's memory.
    residents: Vec<(BufferId, Local)>,
}

impl Nest {
    /// The analysis of `group`, whose input buffers are numbered from `first_input`.
    pub fn new(mut group: Group, residents: Vec<(BufferId, Local)>, first_input: usize) -> Self {
        let needed = group.exprs.needed(group.stores.iter().map(|store| store.value), |_| false);
        let passes = passes(&mut group, &needed);
        let is_in_dram = |access: &Access| residents.iter().all(|it| Some(it.0) != access.buffer());
        let loads = needed.iter().filter_map(|&id| Some((id, group.exprs.access(id).filter(|it| is_in_dram(it))?)));
        let inputs = loads.zip(first_input..).map(|((id, access), number)| {
            let addresses = group.exprs[id].operands.first().map(|_| Local::Addresses(number));
            (id, Stream { buffer: Local::Input(number), access: access.clone(), axes: group.exprs.axes(id), addresses })
        });
        let stores = group.stores.iter().enumerate().filter(|(_, store)| is_in_dram(&store.access));
        let outputs = stores.map(|(number, Store { access, .. })| {
            let axes = AxisSet::in_affine(&access.address);
            (number, Stream { buffer: Local::Output(number), access: access.clone(), axes, addresses: None })
        });
        Self {
            extents: group.axes.iter().map(|axis| axis.extent).collect(),
            kept: group.axes_of(Role::Kept),
            row: group.axes_of(Role::Row),
            cuts: (0..group.axes.len()).map(|axis| group.cuts(axis)).collect(),
            passes,
            inputs: inputs.collect(),
            outputs: outputs.collect(),
            residents,
            group,
        }
    }

    pub fn whole(&self) -> Region {
        self.extents.iter().map(|&extent| 0..extent).collect()
    }

    /// The tiles of the whole domain along `axes`.
    pub fn tiling(&self, axes: AxisSet, tile: &[usize]) -> Tiling {
        Tiling::new(&self.whole(), axes, tile, &self.cuts)
    }

    /// The buffer of the core that `access` stands for, unless it is in DRAM.
    pub fn resident(&self, access: &Access) -> Option<Local> {
        self.residents.iter().find(|it| Some(it.0) == access.buffer()).map(|it| it.1)
    }

    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.inputs.iter().map(|input| &input.1).chain(self.outputs.iter().map(|output| &output.1))
    }

    /// The distinct tensors that are read, and those that are written.
    pub fn tensors(&self) -> [Vec<BufferId>; 2] {
        [true, false].map(|is_read| {
            let streams = self.streams().filter(|it| matches!(it.buffer, Local::Input(_)) == is_read);
            let mut tensors: Vec<BufferId> = streams.filter_map(|it| it.access.buffer()).collect();
            tensors.sort_unstable();
            tensors.dedup();
            tensors
        })
    }

    /// Every state of every pass, with the buffer for its partials.
    pub fn states(&self) -> impl Iterator<Item = (&Pass, ExprId, Local)> {
        let states = self.passes.iter().flat_map(|pass| pass.states.iter().map(move |&state| (pass, state)));
        states.enumerate().map(|(number, (pass, state))| (pass, state, Local::Partials(number)))
    }

    /// The buffer for the partials of `state`.
    pub fn partials(&self, state: ExprId) -> Local {
        self.states().find(|it| it.1 == state).expect("every reduction is in a pass").2
    }

    /// The states of the reduction that `state` is a component of, in order.
    pub fn siblings(&self, state: ExprId) -> Vec<ExprId> {
        let of = |id: ExprId| (self.group.exprs.reduction(id), &self.group.exprs[id].operands);
        self.states().map(|it| it.1).filter(|&other| of(other) == of(state)).collect()
    }

    /// The stores that `stage` makes, with their numbers.
    pub fn stores(&self, stage: Stage) -> impl Iterator<Item = (usize, &Store)> {
        self.group.stores.iter().enumerate().filter(move |(_, store)| {
            let covers_rows = AxisSet::in_affine(&store.access.address).meets(self.row);
            stage == Stage::Whole || stage == if covers_rows { Stage::RowStores } else { Stage::KeptStores }
        })
    }

    /// The axes that `stage` runs over.
    pub fn axes(&self, stage: Stage) -> AxisSet {
        if let Stage::Merge { .. } | Stage::KeptStores = stage { self.kept } else { self.kept | self.row }
    }

    /// Whether one step can do all the work of a tile, with no partials.
    pub fn is_one_step(&self, chunks: Chunks) -> bool {
        let is_plain = self.cuts.iter().all(Vec::is_empty) && self.streams().all(|it| it.addresses.is_none());
        chunks.each == 1 && chunks.parts == 1 && is_plain && !self.passes.is_empty()
    }

    /// Adds the buffers for tiles of this size, with rings of this `depth`.
    pub fn place(&self, map: &mut MemoryMap, tile: &[usize], chunks: Chunks, depth: usize) {
        let bytes = |axes: AxisSet, dtype: DType| volume(tile, axes).saturating_mul(dtype.bytes());
        for stream in self.streams() {
            map.add(stream.buffer, bytes(stream.axes, stream.access.dtype), depth);
            if let Some(addresses) = stream.addresses {
                map.add(addresses, bytes(stream.axes, DType::I64), 1);
            }
        }
        if !self.is_one_step(chunks) {
            for (pass, state, buffer) in self.states() {
                let slots = pass.slots(chunks.each, chunks.parts > 1);
                map.add(buffer, bytes(self.kept, self.group.lossless_dtype(state)), slots);
            }
        }
    }
}

/// The reductions among `needed`, by how many others must run before them.
fn passes(group: &mut Group, needed: &[ExprId]) -> Vec<Pass> {
    let (depths, exprs) = (group.exprs.depths(), &mut group.exprs);
    let mut reductions: Vec<ExprId> = needed.iter().copied().filter(|&id| exprs.reduction(id).is_some()).collect();
    reductions.sort_by_key(|&id| depths[id]);
    let pass = |reductions: &[ExprId]| {
        let mut states = exprs.states(reductions);
        let first = exprs[states[0]].clone();
        // A fold goes on from all of its states, whichever of them are wanted at the end.
        if let Kind::Reduce { reduction, .. } = first.kind
            && let Combine::InOrder(fold) = &reduction.combine
        {
            let state = |component: usize| {
                let kind = Kind::Reduce { reduction: reduction.clone(), component };
                exprs.add(kind, &first.operands, fold.step[fold.step.outputs[component].node].dtype)
            };
            states = (0..fold.step.outputs.len()).map(state).collect();
        }
        let reducer = |&id: &ExprId| match exprs.reduction(id)?.combine {
            Combine::Merge(reducer) => Some(reducer),
            _ => None,
        };
        let rounds = states.iter().any(|id| reducer(id) == Some(Reducer::Sum) && exprs[*id].dtype.is_float());
        let continues = !states.iter().filter_map(reducer).any(Reducer::gives_positions);
        Pass { states, run: if rounds { SUM_RUN } else { usize::MAX }, continues }
    };
    reductions.chunk_by(|&a, &b| depths[a] == depths[b]).map(pass).collect()
}
