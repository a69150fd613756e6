//! The tensor operations, with NumPy 2's rules, as methods of [`Builder`](crate::Builder) over its primitives.
//!
//! Axes may be negative, and then count from the end. For what NumPy lacks, the rules are PyTorch's.

mod axes;
mod contraction;
mod creation;
mod einsum;
mod elementwise;
mod formulas;
mod indexing;
mod joining;
mod norms;
mod pooling;
mod promotion;
mod reduction;
mod spellings;
mod views;

pub use axes::{broadcast_shapes, resolve_axis};
pub use elementwise::Elementwise;
pub use indexing::Index;
pub use joining::PadMode;
pub use pooling::Pool;
pub use promotion::Operand;
pub use reduction::{ReduceOptions, Reduction};
pub use views::{View, resolve_shape};
