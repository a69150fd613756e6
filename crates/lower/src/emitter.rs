//! The state of lowering one launch: its arguments, and where the open loops stand.

use lanefold_kernel::{Argument, Builder, Features, Kernel, Value};
use lanefold_plan::cpu::Streams;
use lanefold_plan::{AxisSet, BufferId, ExprId, Group};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::memory::Stream;

/// A kernel, and the arguments that make it one launch.
///
/// Sizes, offsets and outer strides are parameters, so that other shapes can share the kernel's machine code.
#[derive(Clone, Debug)]
pub struct Lowered {
    /// The code.
    pub kernel: Kernel,
    /// The buffer behind each `Argument::Pointer`.
    pub pointers: Vec<BufferId>,
    /// The value of each `Argument::Parameter`.
    pub parameters: Vec<i64>,
}

/// Where the loops stand along one axis.
#[derive(Clone, Debug)]
pub(crate) struct Position {
    /// The start of the tile.
    pub origin: Value,
    /// The position within the tile, once a loop has bound it.
    pub local: Option<Value>,
    /// What the next loop over the axis has to visit.
    pub span: Span,
    /// A position of the whole domain that is on the same side of every cut as `local`.
    pub segment: usize,
    /// Set while `span` is in the first of several streams, and stands for the same range in each.
    pub streams: Option<Streams>,
}

impl Position {
    /// The streams that the next loop over the axis visits.
    pub fn stream_count(&self) -> usize {
        self.streams.map_or(1, |streams| streams.count)
    }
}

/// A range of positions within a tile.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub start: Value,
    pub end: Value,
    /// Every length that it can have, or none if they are not known.
    pub lengths: SmallVec<[usize; 2]>,
    pub longest: usize,
}

/// One of the copies of a loop's body that unrolling makes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Point {
    /// How far it lies from the loops' counters, as `(axis, positions)`.
    pub offsets: SmallVec<[(usize, usize); 2]>,
    /// The leading lanes that are inside the domain.
    pub active: usize,
    /// Set if this vector and its neighbour hold the even and the odd positions of their range, not its two halves.
    pub parity: Option<Parity>,
}

/// Which positions of a pair of vectors one holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Parity {
    Even,
    Odd,
}

impl Point {
    /// The point at the counters, in no vector loop.
    pub fn origin() -> Self {
        Self { offsets: smallvec![], active: 1, parity: None }
    }

    /// How far the point lies from the counter along `axis`.
    pub fn ahead(&self, axis: usize) -> usize {
        self.offsets.iter().filter(|offset| offset.0 == axis).map(|offset| offset.1).sum()
    }
}

/// The axis that vectors run along, and their lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lanes {
    pub axis: usize,
    pub count: usize,
}

pub(crate) struct Emitter<'a> {
    pub b: Builder,
    pub group: &'a Group,
    /// For each axis.
    pub positions: Vec<Position>,
    pub vector: Option<Lanes>,
    /// The axes whose strides are constants, because the open loops unroll them far.
    pub unrolled: AxisSet,
    pub streams: Vec<Stream>,
    /// The values that are in reach, and the order in which they came.
    pub values: FxHashMap<(ExprId, Point), Value>,
    pub trail: Vec<(ExprId, Point)>,
    pointers: Vec<BufferId>,
    parameters: Vec<i64>,
    shared_parameters: FxHashMap<(usize, i64), Value>,
}

/// Where `item` is in `items`, to which it is added if it is new.
fn place_of<T: PartialEq>(items: &mut Vec<T>, item: T) -> u32 {
    let known = items.iter().position(|it| *it == item);
    known.unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    }) as u32
}

impl<'a> Emitter<'a> {
    /// An emitter whose tile is the whole domain.
    pub fn new(group: &'a Group, features: Features) -> Self {
        let mut emitter = Self {
            b: Builder::new(features),
            group,
            positions: Vec::new(),
            vector: None,
            unrolled: AxisSet::default(),
            streams: Vec::new(),
            values: FxHashMap::default(),
            trail: Vec::new(),
            pointers: Vec::new(),
            parameters: Vec::new(),
            shared_parameters: FxHashMap::default(),
        };
        let zero = emitter.b.index(0);
        for axis in &group.axes {
            let end = emitter.parameter(axis.extent as i64);
            let span = Span { start: zero, end, lengths: smallvec![axis.extent], longest: axis.extent };
            emitter.positions.push(Position { origin: zero, local: None, span, segment: 0, streams: None });
        }
        emitter
    }

    pub fn finish(self) -> Lowered {
        Lowered { kernel: self.b.finish(), pointers: self.pointers, parameters: self.parameters }
    }

    /// A number that the launch supplies. On a GPU it is a constant, which shows what is aligned and what fits 32 bits.
    pub fn parameter(&mut self, number: i64) -> Value {
        if self.b.features.gpu {
            return self.b.index(number);
        }
        self.parameters.push(number);
        self.b.argument(Argument::Parameter(self.parameters.len() as u32 - 1))
    }

    /// A number that even a GPU's launch supplies, since positions are only compared with it.
    pub fn bound(&mut self, number: i64) -> Value {
        let at = place_of(&mut self.parameters, number);
        self.b.argument(Argument::Parameter(at))
    }

    /// A stride along `axis`. Small ones are constants, and equal ones are one parameter, which saves registers.
    pub fn stride(&mut self, axis: usize, stride: i64) -> Value {
        if stride.abs() <= 32 || self.unrolled.contains(axis) {
            return self.b.index(stride);
        }
        if let Some(&known) = self.shared_parameters.get(&(axis, stride)) {
            return known;
        }
        let value = self.parameter(stride);
        self.shared_parameters.insert((axis, stride), value);
        value
    }

    /// The address of `buffer`.
    pub fn pointer(&mut self, buffer: BufferId) -> Value {
        let number = place_of(&mut self.pointers, buffer);
        self.b.argument(Argument::Pointer(number))
    }

    /// The lanes of a vector in the open nest.
    pub fn lanes(&self) -> usize {
        self.vector.map_or(1, |vector| vector.count)
    }

    /// Runs `body`, and then forgets the values that it computed.
    pub fn scoped<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        let mark = self.trail.len();
        let result = body(self);
        for key in self.trail.drain(mark..) {
            self.values.remove(&key);
        }
        result
    }

    /// The sum of `terms`, added outermost first so that loops lift all that they can.
    pub fn sum(&mut self, terms: &mut [Value]) -> Value {
        terms.sort_by_key(|&term| self.b.depth(term));
        let zero = self.b.index(0);
        terms.iter().fold(zero, |sum, &term| self.b.add(sum, term))
    }
}
