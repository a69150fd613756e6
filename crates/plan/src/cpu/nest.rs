//! The loops of a scheduled CPU kernel, as data.

use std::fmt::{self, Display, Formatter};

use lanefold_graph::DType;

use super::Product;
use super::window::WindowStage;
use crate::{Access, AxisSet, Cpu, ExprId, Store};

/// One parallel pass: each tile of a grid runs every stage in turn.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The axes that are divided, outermost first. A tile holds the whole of every other.
    pub grid: Vec<GridAxis>,
    /// Two axes, if a tile leaves out the positions of the first that come before all of its own along the second.
    pub triangle: Option<[usize; 2]>,
    /// How many neighbouring tiles make one task.
    pub tiles_per_task: usize,
    /// The scratch memory of one task.
    pub scratch_bytes: usize,
    /// What a tile runs.
    pub stages: Vec<Stage>,
}

/// An axis that is divided into tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridAxis {
    /// The axis.
    pub axis: usize,
    /// Positions in a tile; the last may have fewer.
    pub tile: usize,
    /// For a reduced axis, the axis whose position is the tile's number.
    pub part: Option<usize>,
}

/// One step of a tile's work. Stages talk to each other through scratch.
#[derive(Clone, Debug)]
pub enum Stage {
    /// Computes expressions.
    Nest(Nest),
    /// Moves elements between two layouts.
    Transpose(Transpose),
    /// Takes part in a window reduction.
    Window(WindowStage),
    /// Sums products in tiles of registers.
    Product(Box<Product>),
}

/// Nested loops over a tile.
#[derive(Clone, Debug, Default)]
pub struct Nest {
    /// Outermost first.
    pub loops: Vec<Loop>,
    /// How many of the innermost loops run over the axes of the reductions.
    pub reduced_loops: usize,
    /// Written at every position.
    pub writes: Vec<Write>,
    /// Components of reductions, written once their loops have ended.
    pub results: Vec<Store>,
    /// Whether each result is merged with the one already in its place, which a blocked loop makes necessary.
    pub accumulates: bool,
    /// Whether the copies of the innermost loop's body step the same accumulators in turn, and not a set each.
    pub is_serial: bool,
    /// What is fetched into the cache at every position, for later.
    pub prefetches: Vec<Access>,
    /// Whether two neighbouring vectors hold the even and the odd positions of their range, which is how bf16 unpacks
    /// most cheaply. Scratch holds them in that order too.
    pub pairs_vectors: bool,
    /// Whether two neighbouring vectors of its one write, of bf16, are rounded and stored together.
    pub joins_vectors: bool,
    /// Whether its one write streams from where each row meets a cache line, which only its address at run time shows.
    pub finds_lines: bool,
    /// The registers that copies of the body may fill when they are interleaved.
    pub spare_registers: usize,
}

/// One loop of a nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loop {
    /// Visits each position of the axis.
    Each {
        /// The axis.
        axis: usize,
        /// Positions in one vector. At most one loop of a nest has more than one.
        lanes: usize,
        /// Vectors in one trip.
        unroll: usize,
    },
    /// Hands the axis to an inner loop, a block at a time.
    Blocks {
        /// The axis.
        axis: usize,
        /// Positions in a block.
        size: usize,
    },
    /// Hands the axis to inner loops whose trips each take their positions from several streams.
    Streams {
        /// The axis.
        axis: usize,
        /// The streams. What they leave of the tile is visited in order.
        streams: Streams,
    },
}

/// Consecutive stretches of an axis that are read side by side, because memory serves several faster than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streams {
    /// How many.
    pub count: usize,
    /// Positions in each.
    pub length: usize,
}

impl Loop {
    /// The loop over single positions of `axis`.
    pub fn plain(axis: usize) -> Self {
        Self::Each { axis, lanes: 1, unroll: 1 }
    }

    /// The axis that it runs over.
    pub fn axis(self) -> usize {
        let (Self::Each { axis, .. } | Self::Blocks { axis, .. } | Self::Streams { axis, .. }) = self;
        axis
    }
}

/// A write at every position of a nest.
#[derive(Clone, Debug)]
pub struct Write {
    /// Where.
    pub access: Access,
    /// What.
    pub value: ExprId,
    /// Whether whole vectors bypass the cache. They are then aligned.
    pub streaming: bool,
}

/// A copy between accesses that are contiguous along different axes, in blocks that are turned in registers.
#[derive(Clone, Debug)]
pub struct Transpose {
    /// The source.
    pub from: Access,
    /// The destination.
    pub to: Access,
    /// The axis along which the source is contiguous.
    pub read_axis: usize,
    /// The axis along which the destination is contiguous.
    pub write_axis: usize,
    /// The side of a block.
    pub lanes: usize,
    /// Whether the tensor's lines are fetched a few blocks ahead.
    pub prefetches: bool,
}

impl Transpose {
    /// The side of the largest block of `dtype` that `cpu` can turn in its registers.
    pub(super) fn side(cpu: &Cpu, dtype: DType) -> usize {
        (cpu.vector_bits / 8 / dtype.bytes()).min((cpu.vector_registers / 2).next_power_of_two())
    }
}

impl Display for Stage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let nest = match self {
            Stage::Transpose(it) => return write!(f, "transpose {} into {}", it.from, it.to),
            Stage::Window(stage) => return stage.fmt(f),
            Stage::Product(it) => return it.fmt(f),
            Stage::Nest(nest) => nest,
        };
        let axes: AxisSet = nest.loops.iter().map(|it| it.axis()).collect();
        let writes = nest.writes.iter().map(|write| (&write.access, if write.streaming { " (streaming)" } else { "" }));
        let results = nest.results.iter().map(|result| (&result.access, ""));
        let targets: Vec<String> = writes.chain(results).map(|(access, note)| format!("{access}{note}")).collect();
        let verb = if nest.results.is_empty() { "map" } else { "reduce" };
        write!(f, "{verb} over {axes} into {}", targets.join(", "))?;
        nest.loops.iter().try_for_each(|it| match it {
            Loop::Streams { axis, streams } => write!(f, ", reading {} streams along i{axis}", streams.count),
            _ => Ok(()),
        })
    }
}
