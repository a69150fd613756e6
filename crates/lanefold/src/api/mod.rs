//! The Rust front end: closures over [`Tensor`]s, traced and compiled for each signature that they are called with.

mod arguments;
mod array;
mod data;
mod device;
mod elementwise;
mod function;
#[cfg(feature = "ndarray")]
mod ndarray;
mod reductions;
mod shapes;
mod signature;
mod strided;
mod trace;

pub use arguments::{Int, Ints, Item, Over, Span, Subscript, Value, keepdims, over, step};
pub use array::Array;
pub use data::{Element, Input, Output, Owned, Results};
pub use device::DeviceArray;
pub use elementwise::{math, r#where};
pub use function::{Function, MAX_SIGNATURES, Tensors, jit};
pub use reductions::{Window, einsum};
pub use shapes::{arange, concat, constant, full, ones, stack, zeros};
pub use strided::{Strided, StridedMut};
pub use trace::Tensor;

/// The manual's examples, as tests.
#[cfg(all(doctest, feature = "ndarray"))]
#[doc = include_str!("../../../../docs/rust.md")]
#[doc = include_str!("../../../../docs/cuda.md")]
struct Manual;
