//! One case of a suite, and what the suites share in listing them.

use itertools::Itertools;
use lanefold::Overrides;
use lanefold_graph::{Builder, DType, Destination, Graph, Layout, NodeId, Result, Shape};

/// The four float types.
pub const FLOATS: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];

/// Lengths on and next to the sizes of vectors, unrolled loops and blocks of a sum.
pub const BOUNDARIES: [usize; 26] =
    [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1023, 1025, 4099];

/// A function to compile and check.
pub struct Case {
    /// Unique, and free of spaces, so that it can be given to `--filter`.
    pub name: String,
    /// The elements that the reference visits, roughly.
    pub work: usize,
    /// Whether every sample holds it.
    pub essential: bool,
    pub forced: Forced,
    pub source: Source,
}

/// How a case's schedule is chosen.
#[derive(Clone)]
pub enum Forced {
    /// By the scheduler.
    Nothing,
    /// By changing some of the scheduler's choices at random.
    Varied,
    /// With these choices fixed.
    These(Overrides),
}

/// Adds a case's inputs and operations, and gives its outputs.
type Build = dyn Fn(&mut Builder) -> Result<Vec<NodeId>>;

/// Where a case's graph comes from.
pub enum Source {
    Built(Box<Build>),
    Mlir(super::matmul::Product),
}

impl Case {
    /// A case whose outputs `build` makes.
    pub fn built(name: String, work: usize, build: impl Fn(&mut Builder) -> Result<Vec<NodeId>> + 'static) -> Self {
        Self { name, work, essential: false, forced: Forced::Nothing, source: Source::Built(Box::new(build)) }
    }

    /// This case, with a randomly varied schedule if `varied`.
    pub fn varied(self, varied: bool) -> Self {
        if varied { Self { name: self.name + "/varied", forced: Forced::Varied, ..self } } else { self }
    }

    pub fn graph(&self) -> anyhow::Result<Graph> {
        match &self.source {
            Source::Mlir(product) => product.graph(),
            Source::Built(build) => {
                let mut builder = Builder::new();
                for output in build(&mut builder)? {
                    builder.output(output, Destination::Fresh)?;
                }
                Ok(builder.finish())
            }
        }
    }
}

/// A way of laying a tensor in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Dense,
    /// The first axis innermost.
    Transposed,
    /// The second axis innermost.
    ChannelsLast,
    /// Every stride negative.
    Reversed,
    /// Every other element of a longer row.
    Gapped,
    /// Rows one byte further apart than their length.
    Unaligned,
}

impl Placement {
    /// All that suit a tensor of any rank.
    pub const GENERAL: [Self; 5] = [Self::Dense, Self::Transposed, Self::Reversed, Self::Gapped, Self::Unaligned];

    pub fn layout(self, dtype: DType, shape: &[usize]) -> Layout {
        let rank = shape.len();
        let order: Vec<usize> = match self {
            Self::Transposed => (0..rank).rev().collect(),
            Self::ChannelsLast => [0].into_iter().chain(2..rank).chain([1]).collect(),
            _ => (0..rank).collect(),
        };
        let mut layout = Layout::dense(dtype, shape, &order);
        let row = layout.strides.iter().rev().nth(1).copied().unwrap_or(i64::MAX);
        for stride in &mut layout.strides {
            *stride = match self {
                Self::Reversed => -*stride,
                Self::Gapped => 2 * *stride,
                Self::Unaligned => *stride + *stride / row,
                _ => *stride,
            };
        }
        layout
    }

    /// The part of a case's name that describes its main operand.
    pub fn describe(self, dtype: DType, shape: &[usize]) -> String {
        format!("{dtype}/{}/{}", shape.iter().join("x"), format!("{self:?}").to_lowercase())
    }
}

/// How far a slow target needs cases to be scaled down.
#[derive(Clone, Copy)]
pub struct Scale {
    /// The most elements, or products, in a shape of the suites' own choosing.
    pub chosen: usize,
    /// The same for a shape that is listed because real programs have it.
    pub listed: usize,
}

/// `shape`, with its largest extents cut until it has at most `limit` elements. An odd extent stays odd.
pub fn fitted(shape: &[usize], limit: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    while shape.iter().product::<usize>() > limit {
        let largest = shape.iter_mut().max().expect("a shape with many elements has an axis");
        *largest = if *largest < 4 { *largest - 1 } else { *largest / 4 * 2 + *largest % 2 };
    }
    shape
}
