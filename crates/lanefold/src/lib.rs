//! A fusing tensor-kernel compiler.
//!
//! [`jit`] turns a closure over [`Tensor`]s into a [`Function`], which compiles to a few fused kernels for each set of
//! shapes that it is called with.
//!
//! ```
//! let softmax = lanefold::jit(|[x]| x.exp() / x.exp().sum(..));
//! assert_eq!(softmax.call::<Vec<f32>>([&[0.0f32; 4]])?, [0.25; 4]);
//! # Ok::<(), lanefold::Error>(())
//! ```
//!
//! Data goes in as slices, [`Strided`] views or, with the feature `ndarray`, that crate's arrays. A front end that
//! builds its own [`Graph`] uses [`compile`] and [`Program`] instead.

mod api;
mod cache;
pub mod check;
mod cpu;
pub mod cuda;
mod explain;
pub mod limits;
mod program;
mod target;
pub mod tiles;

pub use api::*;
pub use cpu::warm_up;
pub use explain::{Explanation, KernelReport};
pub use lanefold_graph::{DType, Error, ErrorKind, Graph, Layout, Result};
pub use lanefold_plan::{Overrides, Schedule, Sharding};
pub use lanefold_runtime::{Executor, OwnPool, Serial, pool, release_cached_buffers, set_num_threads};
pub use program::{Options, Program, compile};
pub use target::{Target, targets};
