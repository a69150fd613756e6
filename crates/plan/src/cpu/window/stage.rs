//! The stages of a window reduction, as data.

use std::fmt::{self, Display, Formatter};

use lanefold_graph::{DType, Reducer, Scalar};

use super::ladder::Rung;
use crate::cpu::{Nest, Stage, Write};
use crate::{Access, AxisSet, ExprId, Windows};

/// A windowed axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim {
    /// The axis of results.
    pub result: usize,
    /// The axis of source positions.
    pub source: usize,
    /// How one gives a range of the other.
    pub windows: Windows,
    /// The elements that both axes have for each position of `windows`: more than one if they have absorbed a few
    /// channels that lie inside them.
    pub channels: usize,
}

/// A step of a tile's work that only window reductions have.
#[derive(Clone, Debug)]
pub enum WindowStage {
    /// Narrows a source axis, for all later stages, to the region that the tile's results need. It is moved to lie
    /// inside the source, so that it has the same length in every tile.
    Region {
        /// The axes.
        dim: Dim,
        /// The elements of the region.
        length: usize,
    },
    /// Narrows a source axis likewise, but puts its origin where scratch has room for the padding.
    PaddedRegion(Periods),
    /// Runs a nest over the padding of such a region.
    Fill(Periods, Nest),
    /// Reduces long windows by running merges.
    Scan(Scan),
    /// Runs a reducing nest over each window in turn.
    EachWindow {
        /// The loops outside the one over the results.
        outer: Vec<usize>,
        /// The axes.
        dim: Dim,
        /// The loops inside it.
        nest: Nest,
    },
    /// Reduces short windows in registers.
    Sweep(Sweep),
}

/// A source axis, divided into periods of `count` rows of `step` positions from the start of its padding.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Periods {
    pub dim: Dim,
    pub step: usize,
    pub count: usize,
}

impl Periods {
    /// The positions in one period.
    pub fn length(self) -> usize {
        self.step * self.count
    }
}

/// A pass that merges, from each position of a padded region, one period's worth of elements that are a row apart.
///
/// Such a window is the end of one period and the start of the next, so it takes three merges whatever its length.
#[derive(Clone, Debug)]
pub struct Scan {
    /// The loops, outermost first. Vectors run along the last, which may be the source axis.
    pub axes: Vec<usize>,
    /// Elements in a vector.
    pub lanes: usize,
    /// Vectors in one trip.
    pub unroll: usize,
    /// The axis.
    pub periods: Periods,
    /// How states are combined.
    pub monoid: Monoid,
    /// The components of the elements' states.
    pub elements: Vec<Access>,
    /// The components of the windows' states.
    pub windows: Vec<Access>,
}

/// A pass that unrolls a block of results along one axis, so that their windows share loads and partial results.
/// Blocks that meet padding have code of their own, which leaves the padding out.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// The loops, outermost first. Vectors run along the last, which may be the results of `dim`.
    pub axes: Vec<usize>,
    /// Elements in a vector.
    pub lanes: usize,
    /// Vectors in one trip, if they do not run along `dim`.
    pub unroll: usize,
    /// The unrolled axes.
    pub dim: Dim,
    /// Results in a block. It divides the tile, unless that is the whole axis.
    pub block: usize,
    /// How a sliding window of `dim` is built up.
    pub ladder: Vec<Rung>,
    /// Outer axes whose few taps are merged as each element is read.
    pub folded: Vec<Dim>,
    /// Results of the last folded axis in a block, wherever their windows meet no padding.
    pub rows: usize,
    /// How states are combined.
    pub monoid: Monoid,
    /// The components of the state of one element.
    pub source: Vec<ExprId>,
    /// The expressions that stand, in `writes`, for the components of a window's state.
    pub reduced: Vec<ExprId>,
    /// Written for every window.
    pub writes: Vec<Write>,
    /// Whether the writes have room for the lanes beyond the tile, which saves storing a vector in pieces.
    pub writes_whole_vectors: bool,
    /// What is fetched into the cache at every element of the source, for later.
    pub prefetches: Vec<Access>,
}

/// The states of a window reduction, and their merge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monoid {
    /// The merge.
    pub reducer: Reducer,
    /// The state that changes no bit of another.
    pub identity: Vec<Scalar>,
}

impl Monoid {
    /// The type of the first component.
    pub fn dtype(&self) -> DType {
        self.identity[0].dtype
    }
}

/// Whether `reducer` may take an element twice.
pub fn is_idempotent(reducer: Reducer) -> bool {
    !matches!(reducer, Reducer::Sum | Reducer::Prod)
}

impl Display for WindowStage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let shown = |nest: &Nest| Stage::Nest(nest.clone());
        match self {
            Self::Region { dim, length, .. } => write!(f, "narrow i{} to a region of {length}", dim.source),
            Self::PaddedRegion(it) => write!(f, "narrow i{} to whole periods of {}", it.dim.source, it.length()),
            Self::Fill(it, nest) => write!(f, "fill the padding of i{}: {}", it.dim.source, shown(nest)),
            Self::Scan(Scan { periods: Periods { dim, step, count }, windows, .. }) => {
                write!(f, "scan i{} both ways, {count} elements {step} apart, into {}", dim.source, windows[0])
            }
            Self::EachWindow { dim, nest, .. } => write!(f, "for each window of i{}: {}", dim.source, shown(nest)),
            Self::Sweep(sweep) => {
                let axes: AxisSet = sweep.folded.iter().chain([&sweep.dim]).map(|dim| dim.source).collect();
                let reaches: Vec<usize> = sweep.ladder.iter().map(|rung| rung.reach).collect();
                let targets: Vec<String> = sweep.writes.iter().map(|write| write.access.to_string()).collect();
                let (block, targets) = (sweep.block, targets.join(", "));
                write!(f, "sweep {axes} in blocks of {block}, by windows of {reaches:?}, into {targets}")
            }
        }
    }
}
