//! A fusing tensor-kernel compiler.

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
