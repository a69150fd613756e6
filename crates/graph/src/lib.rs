//! The tensor graph: a few primitives over concrete shapes, which every front end builds.

#![forbid(unsafe_code)]

mod analysis;
mod assembly;
mod builder;
mod dtype;
mod error;
mod graph;
mod index;
mod layout;
mod node;
mod ops;
mod print;
mod scalar;
mod scalar_op;
mod simplify;
mod verify;

pub use analysis::{reshaped_strides, stride_order};
pub use builder::Builder;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use graph::{Destination, Graph, Output};
pub use index::{Affine, IndexMap};
pub use layout::{Axes, Layout, Shape, Strides, Tuple, steps_are_nested};
pub use node::{Fold, GatherAxis, Node, NodeId, Op, Reducer, WindowAxis, WindowSpan};
pub use ops::{
    Elementwise, Index, Operand, PadMode, Pool, ReduceOptions, Reduction, View, broadcast_shapes, resolve_axis,
    resolve_shape,
};
pub use scalar::Scalar;
pub use scalar_op::ScalarOp;
pub use verify::{MAX_NODES, MAX_RANK, MAX_TENSOR_BYTES, check_shape};

/// The most values that a float reduction adds one after another before it starts a new partial result.
///
/// Schedulers stay within it at every level of their summation tree, and the reference derives its bound from it.
pub const MAX_SUM_CHAIN: usize = 256;

/// The most products that a contraction adds in a row before it adds the block to the result.
pub const MAX_CONTRACTION_BLOCK: usize = 1024;
