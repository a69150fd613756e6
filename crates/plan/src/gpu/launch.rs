//! The launches of a scheduled GPU kernel, as data.

use std::fmt::{self, Display, Formatter};

use lanefold_graph::DType;

use crate::{Access, AxisSet, ExprId, Store, WindowDim};

/// One run of a grid of blocks.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Blocks in the grid.
    pub blocks: usize,
    /// Threads in a block.
    pub threads: usize,
    /// The shared memory of a block.
    pub shared_bytes: usize,
    /// What is written.
    pub stores: Vec<Store>,
    /// How threads get there.
    pub body: Body,
}

/// The loop skeleton of a launch.
#[allow(missing_docs)]
#[derive(Clone, Debug)]
pub enum Body {
    Map(Map),
    Reduce(Reduce),
    Product(Box<Product>),
}

/// An order in which to visit the positions of some axes. Its units are numbered as by mixed-radix digits, so that
/// threads are shared out over one flat range whatever the shape.
#[derive(Clone, Debug, Default)]
pub struct Walk {
    /// The digits that number tiles, outermost first.
    pub tiles: Vec<Digit>,
    /// The digits within a tile, outermost first. An axis has one here, and perhaps one among the tiles.
    pub digits: Vec<Digit>,
    /// What a unit holds, if it is more than one position.
    pub vector: Option<Vector>,
}

/// One digit of a [`Walk`], which stands for `count` positions of `axis` that are `step` apart.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digit {
    pub axis: usize,
    pub count: usize,
    pub step: usize,
}

/// Adjacent positions along one axis that a thread takes together.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector {
    pub axis: usize,
    pub lanes: usize,
}

/// Independent positions. A block takes a run of units, and each thread takes `unroll` of them, a block's width apart.
#[derive(Clone, Debug)]
pub struct Map {
    /// The positions.
    pub walk: Walk,
    /// Units for each thread.
    pub unroll: usize,
    /// The operands that lie across the walk, if any do. A block then has one tile.
    pub staging: Option<Staging>,
}

/// Loads that a block makes in their own order, and turns in shared memory.
#[derive(Clone, Debug)]
pub struct Staging {
    /// The same tiles as the map has, in the order of these loads.
    pub walk: Walk,
    /// Each load, and where its tile goes.
    pub loads: Vec<(ExprId, Access)>,
}

/// Reductions of rows. Each unit of `kept` has `row_threads` threads, which stride through the units of `row`.
#[derive(Clone, Debug)]
pub struct Reduce {
    /// The positions of results, and of their parts.
    pub kept: Walk,
    /// The positions in a row, or the taps of a window.
    pub row: Walk,
    /// The windows, if rows are windows.
    pub windows: Vec<WindowDim>,
    /// A power of two.
    pub row_threads: usize,
    /// Whether neighbouring threads share a row, or have neighbouring results.
    pub is_inner: bool,
    /// Units for each thread in one trip.
    pub unroll: usize,
    /// Units of a row for each thread.
    pub steps: usize,
    /// The axis of parts. Each takes `steps * row_threads` units of the row.
    pub part: Option<usize>,
    /// The states of the reductions of each pass, each with the shared memory through which warps merge it.
    pub passes: Vec<Vec<(ExprId, usize)>>,
    /// Where the row stays between passes.
    pub residence: Residence,
}

/// Where a row stays between passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Residence {
    /// Nowhere: each pass reads it.
    Memory,
    /// In registers, so that no pass is a loop.
    Registers,
    /// These loads of the first pass stay in shared memory, from these offsets.
    Shared(Vec<(ExprId, usize)>),
}

/// Matrix products. A block makes one tile of results, passing tiles of both factors through shared memory.
#[derive(Clone, Debug)]
pub struct Product {
    /// The sum.
    pub sum: ExprId,
    /// The positions of whole products, and of their parts.
    pub batch: Walk,
    /// The axes of M, N and K.
    pub axes: [AxisSet; 3],
    /// A block's extents along those, each a power of two.
    pub tile: [usize; 3],
    /// The left factor and the right.
    pub panels: [Panel; 2],
    /// Whether warps multiply with `mma`, or threads with ordinary arithmetic.
    pub uses_mma: bool,
    /// How many of those warps or threads lie along M and along N.
    pub workers: [usize; 2],
    /// How many tiles of each factor shared memory holds.
    pub stages: usize,
    /// The bytes between them.
    pub stage_bytes: usize,
    /// The tiles along K that a block takes.
    pub steps: usize,
    /// The most of those that one accumulator takes.
    pub chain: usize,
    /// The axis of parts, each of which has `steps` tiles.
    pub part: Option<usize>,
    /// The tile of sums, on its way to the stores.
    pub sums: Tile,
}

/// The tiles of one factor.
#[derive(Clone, Debug)]
pub struct Panel {
    /// What is multiplied.
    pub value: ExprId,
    /// Where the first stage lies. Its two sides are the factor's own axes and K.
    pub tile: Tile,
    /// Whether `value` is a load whose bytes can be copied in the background.
    pub is_copied: bool,
}

/// A matrix in shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// Its elements.
    pub dtype: DType,
    /// Its start.
    pub offset: usize,
    /// The side along which its elements are adjacent, as they are in the tensor that it mirrors.
    pub fast_side: usize,
    /// The bytes between its lines.
    pub pitch: usize,
    /// The elements that a thread moves at once between it and that tensor.
    pub lanes: usize,
}

impl Tile {
    /// The bytes between neighbours along each side.
    pub fn strides(&self) -> [usize; 2] {
        [0, 1].map(|side| if side == self.fast_side { self.dtype.bytes() } else { self.pitch })
    }
}

impl Display for Launch {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { blocks, threads, shared_bytes, .. } = self;
        writeln!(f, "launch: {blocks} blocks of {threads} threads, each with {shared_bytes} bytes of shared memory")?;
        match &self.body {
            Body::Map(map) => {
                for (load, access) in map.staging.iter().flat_map(|staging| &staging.loads) {
                    writeln!(f, "  transpose {load} into {access}")?;
                }
                write!(f, "  map over {}", map.walk.axes())
            }
            Body::Reduce(Reduce { row, row_threads, passes, .. }) => {
                let passes = if passes.len() == 1 { String::new() } else { format!(" in {} passes", passes.len()) };
                write!(f, "  reduce over {}{passes}, with {row_threads} threads to a row,", row.axes())
            }
            Body::Product(it) => write!(f, "  multiply over {} in tiles of {:?}", it.axes[2], it.tile),
        }?;
        let targets: Vec<String> = self.stores.iter().map(|store| store.access.to_string()).collect();
        write!(f, " into {}", targets.join(", "))
    }
}
