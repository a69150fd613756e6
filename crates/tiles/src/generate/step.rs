//! Makes the compute steps of a stage: the nest's expressions over one shape of tile, reading and writing local buffers.

use std::ops::Range;
use std::sync::Arc;

use lanefold_graph::{Affine, DType, Reducer, ScalarOp};
use lanefold_plan::{
    Access, Anchor, AxisSet, Buffer, BufferId, Buffers, Combine, Expr, ExprId, Group, Kind, Memory, Operands, Role,
    Store,
};
use rustc_hash::FxHashMap;

use crate::boxes::{Extents, dense, extents};
use crate::memory::{Local, MemoryMap};
use crate::nest::{Nest, Stage, Stream};
use crate::program::Step;

/// Where an operand of a step starts within its buffer.
#[derive(Clone, PartialEq, Eq)]
pub enum Start {
    /// At the ring's current slot, which for a buffer of one slot is that.
    Turn,
    /// At the slot of partials that is being made.
    Top,
    /// At the first slot of partials, which holds a finished reduction.
    Bottom,
    /// At this address in a table of which the buffer holds a part.
    Table(Affine),
}

/// A step, and what to give it.
pub struct Call {
    pub step: Arc<Step>,
    pub operands: Vec<(Local, Start)>,
    /// The step's indices, over the nest's axes.
    pub indices: Vec<Affine>,
}

/// What a stage does to one shape of tile.
pub struct Template {
    /// The inputs that it needs, operands first, each with the step that finds its addresses if it is gathered.
    pub inputs: Vec<(usize, Option<Call>)>,
    pub call: Call,
}

impl Stream {
    /// How a tile of these `extents` lies in a slot: densely, and in DRAM's order unless it is gathered.
    pub fn layout(&self, extents: &[usize]) -> Affine {
        let mut axes: Extents = self.axes.iter().rev().collect();
        if self.addresses.is_none() {
            axes.sort_by_key(|&axis| self.access.stride(axis).abs());
        }
        dense(axes.into_iter(), extents, self.access.dtype.bytes())
    }
}

impl Template {
    /// `stage` for tiles that have the extents of `region`, and lie on the same side of every cut.
    pub fn new(nest: &Nest, memory: &MemoryMap, stage: Stage, region: &[Range<usize>]) -> Self {
        let mut builder = StepBuilder::new(nest, region, stage, nest.axes(stage));
        let name = match stage {
            Stage::Reduce { pass, continues } => {
                nest.passes[pass].states.iter().for_each(|&state| builder.reduce_chunk(state, continues));
                if continues { "reduce onto" } else { "reduce" }
            }
            Stage::Merge { pass } => {
                builder.merge(&nest.passes[pass].states, memory);
                "merge"
            }
            _ => {
                nest.stores(stage).for_each(|(number, store)| builder.store(number, store));
                "compute"
            }
        };
        let mut wanted = std::mem::take(&mut builder.inputs);
        let mut inputs = Vec::new();
        // An address needs only inputs that come before its own.
        for (number, (id, stream)) in nest.inputs.iter().enumerate().rev() {
            if wanted.contains(&number) {
                let addressing = stream.addresses.map(|addresses| {
                    let mut builder = StepBuilder::new(nest, region, Stage::KeptStores, stream.axes);
                    builder.store_addresses(*id, stream, addresses);
                    wanted.append(&mut builder.inputs);
                    builder.finish("address")
                });
                inputs.insert(0, (number, addressing));
            }
        }
        Self { inputs, call: builder.finish(name) }
    }
}

struct StepBuilder<'a> {
    nest: &'a Nest,
    region: &'a [Range<usize>],
    extents: Extents,
    stage: Stage,
    /// Each of the nest's axes in the step, which has none of one position.
    renamed: Vec<Affine>,
    group: Group,
    buffers: Buffers,
    operands: Vec<(Local, Start)>,
    indices: Vec<Affine>,
    /// The numbers of the nest's inputs that have been read.
    inputs: Vec<usize>,
    done: FxHashMap<ExprId, ExprId>,
}

/// The step's buffer for [`Kind::Checked`], and the one for the origins of its indices.
const STATUS: u32 = 0;
const ORIGINS: u32 = 1;

impl<'a> StepBuilder<'a> {
    fn new(nest: &'a Nest, region: &'a [Range<usize>], stage: Stage, axes: AxisSet) -> Self {
        let anchor = match stage {
            Stage::Whole | Stage::Reduce { .. } => nest.group.anchor,
            Stage::Merge { .. } => Anchor::Rows,
            Stage::RowStores | Stage::KeptStores => Anchor::None,
        };
        let (mut group, extents) = (Group { anchor, ..Group::default() }, extents(region));
        let mut renamed = vec![Affine::default(); region.len()];
        for axis in axes.iter().filter(|&axis| extents[axis] > 1) {
            let role = if anchor == Anchor::None { Role::Kept } else { nest.group.axes[axis].role };
            renamed[axis] = Affine::axis(group.add_axis(extents[axis], role));
        }
        let buffers = [Buffer::Status, Buffer::Input(0)].into_iter().collect();
        let (operands, indices, inputs, done) = Default::default();
        Self { nest, region, extents, stage, renamed, group, buffers, operands, indices, inputs, done }
    }

    fn finish(self, name: &'static str) -> Call {
        let mut group = self.group;
        let mut values: Vec<ExprId> = group.stores.iter().map(|store| store.value).collect();
        group.exprs = group.exprs.only_needed(&mut values);
        group.stores.iter_mut().zip(values).for_each(|(store, value)| store.value = value);
        Call { step: Arc::new(Step::new(name, group, self.buffers)), operands: self.operands, indices: self.indices }
    }

    /// An access to the operand that lies at `start` of `buffer`, in `layout` over the nest's axes.
    fn access(&mut self, buffer: Local, start: Start, layout: &Affine, dtype: DType) -> Access {
        let operand = (buffer, start);
        let number = self.operands.iter().position(|known| *known == operand).unwrap_or_else(|| {
            self.operands.push(operand);
            self.buffers.push(Buffer::Input(self.operands.len()));
            self.operands.len() - 1
        });
        let mut address = layout.compose(&self.renamed);
        address.offset = 0;
        Access { memory: Memory::Global(BufferId::from_u32(ORIGINS + 1 + number as u32)), dtype, address }
    }

    /// What stands in the core for `access`, which is resident or else passes through `stream`.
    fn local(&mut self, access: &Access, stream: Option<&Stream>) -> Access {
        match (stream, self.nest.resident(access)) {
            (Some(stream), _) => self.access(stream.buffer, Start::Turn, &stream.layout(&self.extents), access.dtype),
            (None, Some(buffer)) => {
                self.access(buffer, Start::Table(access.address.clone()), &access.address, access.dtype)
            }
            (None, None) => unreachable!("what is in DRAM has a stream"),
        }
    }

    fn partials(&mut self, state: ExprId, start: Start) -> Access {
        let (nest, dtype) = (self.nest, self.nest.group.lossless_dtype(state));
        self.access(nest.partials(state), start, &dense(nest.kept.iter().rev(), &self.extents, dtype.bytes()), dtype)
    }

    fn load_partials(&mut self, state: ExprId, start: Start) -> ExprId {
        let access = self.partials(state, start);
        self.group.exprs.load(access, self.nest.group.exprs[state].dtype)
    }

    /// `function` of the position in the whole domain.
    fn index(&mut self, function: &Affine, dtype: DType) -> ExprId {
        let address = Affine::constant((self.indices.len() * DType::I64.bytes()) as i64);
        self.indices.push(function.clone());
        let mut within = function.compose(&self.renamed);
        within.offset = 0;
        let exprs = &mut self.group.exprs;
        let origin = exprs.load(Access { memory: Memory::Global(BufferId::from_u32(ORIGINS)), dtype, address }, dtype);
        let within = exprs.add(Kind::Index(within), &[], dtype);
        exprs.map(ScalarOp::Add, &[origin, within], dtype)
    }

    /// The step's expression for `id`. It recurses no deeper than a group is large.
    fn value(&mut self, id: ExprId) -> ExprId {
        if let Some(&done) = self.done.get(&id) {
            return done;
        }
        let nest = self.nest;
        let Expr { kind, operands, dtype } = &nest.group.exprs[id];
        let value = match kind {
            &Kind::Cut { axis, at } => self.value(operands[usize::from(self.region[axis].start >= at)]),
            Kind::Index(function) => self.index(function, *dtype),
            Kind::Load(access) => {
                let input = nest.inputs.iter().position(|input| input.0 == id);
                self.inputs.extend(input);
                let access = self.local(access, input.map(|number| &nest.inputs[number].1));
                self.group.exprs.load(access, *dtype)
            }
            Kind::Reduce { .. } if self.stage != Stage::Whole => self.load_partials(id, Start::Bottom),
            _ => {
                let operands: Operands = operands.iter().map(|&operand| self.value(operand)).collect();
                self.apply(id, &operands)
            }
        };
        self.done.insert(id, value);
        value
    }

    /// The operation of `id` on the step's `operands`.
    fn apply(&mut self, id: ExprId, operands: &[ExprId]) -> ExprId {
        let Expr { mut kind, dtype, .. } = self.nest.group.exprs[id].clone();
        match &mut kind {
            Kind::Checked { status, .. } => *status = BufferId::from_u32(STATUS),
            Kind::Reduce { reduction, .. } => reduction.axes = self.group.axes_of(Role::Row),
            _ => {}
        }
        self.group.exprs.add(kind, operands, dtype)
    }

    fn store(&mut self, number: usize, store: &Store) {
        let stream = self.nest.outputs.iter().find(|output| output.0 == number).map(|output| &output.1);
        let (value, access) = (self.value(store.value), self.local(&store.access, stream));
        self.group.stores.push(Store { access, value });
    }

    /// Stores the offset in DRAM of each element of the gathered load `id`.
    fn store_addresses(&mut self, id: ExprId, stream: &Stream, addresses: Local) {
        let parts = [self.value(self.nest.group.exprs[id].operands[0]), self.index(&stream.access.address, DType::I64)];
        let value = self.group.exprs.map(ScalarOp::Add, &parts, DType::I64);
        let layout = dense(stream.axes.iter().rev(), &self.extents, DType::I64.bytes());
        let access = self.access(addresses, Start::Turn, &layout, DType::I64);
        self.group.stores.push(Store { access, value });
    }

    /// Stores `state` for this chunk, or if it `continues` for this chunk and those in its slot.
    fn reduce_chunk(&mut self, state: ExprId, continues: bool) {
        let exprs = &self.nest.group.exprs;
        let combine = exprs.reduction(state).map(|reduction| &reduction.combine);
        let resumed =
            if continues && matches!(combine, Some(Combine::InOrder(_))) { self.nest.siblings(state) } else { vec![] };
        let operand = |(at, &operand): (usize, &ExprId)| match resumed.get(at) {
            Some(&sibling) => self.load_partials(sibling, Start::Top),
            None => self.value(operand),
        };
        let operands: Operands = exprs[state].operands.iter().enumerate().map(operand).collect();
        let mut value = self.apply(state, &operands);
        if continues && resumed.is_empty() {
            let op = match combine {
                Some(Combine::Merge(Reducer::Sum)) => ScalarOp::Add,
                Some(Combine::Merge(Reducer::Prod)) => ScalarOp::Mul,
                Some(Combine::Merge(Reducer::Min)) => ScalarOp::Min,
                _ => ScalarOp::Max,
            };
            let held = self.load_partials(state, Start::Top);
            value = self.group.exprs.map(op, &[held, value], exprs[state].dtype);
        }
        let access = self.partials(state, Start::Top);
        self.group.stores.push(Store { access, value });
    }

    /// Reduces two slots of each of `states` into the lower one.
    fn merge(&mut self, states: &[ExprId], memory: &MemoryMap) {
        let slots = self.group.add_axis(2, Role::Row);
        for &state in states {
            let siblings = self.nest.siblings(state);
            let both = |sibling: ExprId| {
                let mut access = self.partials(sibling, Start::Top);
                access.address.add_term(slots, memory[self.nest.partials(sibling)].slot_bytes as i64);
                self.group.exprs.load(access.clone(), access.dtype)
            };
            let operands: Operands = siblings.into_iter().map(both).collect();
            let (value, access) = (self.apply(state, &operands), self.partials(state, Start::Top));
            self.group.stores.push(Store { access, value });
        }
    }
}
