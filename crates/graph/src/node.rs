//! The graph's primitives.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Axes, DType, Graph, IndexMap, Scalar, ScalarOp, Shape};

/// A node's place in its graph. Operands always come before their users.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);
cranelift_entity::entity_impl!(NodeId, "%");

/// One tensor value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// How the value is made.
    pub op: Op,
    /// What it is made from; each [`Op`] lists its own.
    pub operands: SmallVec<[NodeId; 3]>,
    /// The element type.
    pub dtype: DType,
    /// The extents.
    pub shape: Shape,
}

impl Node {
    pub(crate) fn new(op: Op, operands: &[NodeId], dtype: DType, shape: &[usize]) -> Self {
        Self { op, operands: operands.into(), dtype, shape: shape.into() }
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

/// A primitive. Nothing broadcasts or promotes by itself: the builder inserts views and casts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The graph's input of this number.
    Input(usize),
    /// The same value everywhere.
    Splat(Scalar),
    /// Row-major, little-endian elements.
    Literal(Arc<Vec<u8>>),
    /// Each element's index along this axis, as `int64`.
    Iota(usize),
    /// A scalar operation on operands of the node's shape.
    Map(ScalarOp),
    /// `[source]`, read at indices that are affine in the node's own and always in range: broadcast, permute, slice,
    /// flip, diagonal.
    View(IndexMap),
    /// `[source]`, with the same elements in row-major order.
    Reshape,
    /// `[source, fill]`: the source placed at these offsets, and the rank-0 `fill` everywhere else.
    Pad(Shape),
    /// The operands, joined along this axis.
    Concat(usize),
    /// `[base, value]`: `base`, with each element of `value` written where this one-to-one map sends its index.
    Update(IndexMap),
    /// `[source, indices...]`: the source read at data-dependent positions, one entry for each of its axes.
    ///
    /// The indices are `int64` tensors of the node's shape. A negative one counts from the end, and one out of range
    /// is an error at run time.
    Gather(Vec<GatherAxis>),
    /// `[source]`, reduced over these rising axes, which the result lacks. The node has the source's type, or `int64`
    /// for a reducer that gives positions, which count through the reduced axes in row-major order.
    Reduce(Reducer, Axes),
    /// `[initial states..., inputs...]`: this result of a reduction that runs in written order.
    Fold(Arc<Fold>, usize),
    /// `[source]`, reduced over a window around each position; other axes pass through. Positions outside the source
    /// take no part. Positions count through the source's windowed axes in row-major order, as PyTorch's do.
    Window(Reducer, Vec<WindowAxis>),
    /// `[left, right]`, views of one shape, multiplied and summed over these rising axes, which the result lacks.
    ///
    /// The operands may be narrower than the node's type, and 8-bit integers may differ in sign. Each is converted to
    /// the node's compute type before it is multiplied.
    Contract(Axes),
    /// `[source]`, stored in memory: nothing fuses or folds across it.
    Barrier,
}

impl Op {
    /// The primitive's name, or for a map that of its scalar operation.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(_) => "input",
            Self::Splat(_) => "splat",
            Self::Literal(_) => "literal",
            Self::Iota(_) => "iota",
            Self::Map(op) => op.name(),
            Self::View(_) => "view",
            Self::Reshape => "reshape",
            Self::Pad(_) => "pad",
            Self::Concat(_) => "concat",
            Self::Update(_) => "update",
            Self::Gather(_) => "gather",
            Self::Reduce(..) => "reduce",
            Self::Fold(..) => "fold",
            Self::Window(..) => "window",
            Self::Contract(_) => "contract",
            Self::Barrier => "barrier",
        }
    }
}

/// Where [`Op::Gather`] finds the index along one axis of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GatherAxis {
    /// In the next of its index operands.
    Indexed,
    /// It is the result's own index along this axis.
    Along(usize),
}

/// A reduction whose partial results can be merged, and so may run in any fixed order.
///
/// `Max` and `Min` of `bool` are "any" and "all".
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reducer {
    Sum,
    Prod,
    Max,
    Min,
    ArgMax,
    ArgMin,
}

impl Reducer {
    /// The value of the source's type `dtype` that never changes the result.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum => Scalar::zero(dtype),
            Self::Prod => Scalar::one(dtype),
            Self::Max | Self::ArgMax => Scalar::lowest(dtype),
            Self::Min | Self::ArgMin => Scalar::highest(dtype),
        }
    }

    /// Whether the result is a position and not a value.
    pub fn gives_positions(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }

    /// The result's type for a source of type `source`.
    pub fn result_dtype(self, source: DType) -> DType {
        if self.gives_positions() { DType::I64 } else { source }
    }

    /// NumPy's name for the reduction.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Prod => "prod",
            Self::Max => "max",
            Self::Min => "min",
            Self::ArgMax => "argmax",
            Self::ArgMin => "argmin",
        }
    }
}

/// A reduction with an arbitrary step, and so with no merge.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fold {
    /// Rank-0 maps and splats from the inputs `[states..., elements...]` to the new states.
    pub step: Graph,
    /// The rising axes of the inputs that it runs over, in row-major order. The states have the remaining axes.
    pub axes: Axes,
}

/// One windowed axis of [`Op::Window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    /// The axis, in both source and result.
    pub axis: usize,
    /// The source positions that each result position covers.
    pub span: WindowSpan,
}

/// The source positions that result position `i` covers along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WindowSpan {
    /// `i * stride + k * dilation - padding` for `k` in `0..size`.
    #[allow(missing_docs)]
    Sliding { size: usize, stride: usize, dilation: usize, padding: usize },
    /// From `floor(i * source / result)` up to `ceil((i + 1) * source / result)`, by the two extents.
    Adaptive,
}
