//! From a graph to a plan: fusion divides it into groups, and a scheduler chooses how a machine runs each.
//!
//! A plan is plain data. It holds no code, and nothing in it depends on a thread count or an address.

#![forbid(unsafe_code)]

mod axes;
mod buffer;
mod contraction;
pub mod cpu;
mod expr;
mod fuse;
pub mod gpu;
mod group;
mod machine;
mod print;
mod schedule;
mod temporaries;
mod variance;
mod window;

pub use axes::{Axis, AxisSet, Role};
pub use buffer::{Access, BUFFER_ALIGNMENT, Buffer, BufferId, Buffers, Memory};
pub use contraction::{Contraction, Factor};
pub use expr::{Combine, Expr, ExprId, Exprs, Kind, Operands, Reduction, WindowDim};
pub use fuse::{Fused, FusionLimits, fuse};
pub use group::{Anchor, Group, Store};
pub use machine::Cpu;
pub use schedule::{Choice, Choices, Overrides, Schedule, Setting, Sharding};
pub use temporaries::Arena;
pub use window::{Edge, Windows};
