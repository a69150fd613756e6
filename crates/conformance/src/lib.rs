//! The tests that every CPU back end must pass.
//!
//! Each suite is a list of kernels with their inputs. [`Case::check`] runs one as machine code and through a plain
//! interpreter of the kernel IR, and compares every bit that the IR defines.
//!
//! ```no_run
//! # fn run(features: lanefold_kernel::Features, compile: fn(&lanefold_kernel::Kernel) -> Box<dyn lanefold_kernel::Code>) {
//! for case in lanefold_conformance::arithmetic(features) {
//!     case.check(&*compile(&case.kernel));
//! }
//! # }
//! ```

mod case;
mod interpreter;
mod lanes;
mod operations;
mod programs;
mod samples;

pub use case::Case;
pub use operations::{arithmetic, conversions, memory, products, shuffles};
pub use programs::{program, programs};
pub use samples::{matmul, softmax};
