//! Runs PTX text on the CPU, checking bounds and races.
//!
//! The emulator follows NVIDIA's PTX ISA for sm_80 and knows nothing of the code that prints the text.
//!
//! ```
//! use lanefold_ptx_emulator::{Allocation, Launch, Module};
//!
//! let module = Module::parse(
//!     ".version 7.1 .target sm_80 .address_size 64
//!      .entry iota(.param .u64 out) {
//!          .reg .b32 %thread; .reg .b64 %address;
//!          ld.param.u64 %address, [out];
//!          mov.u32 %thread, %tid.x;
//!          mad.wide.u32 %address, %thread, 1, %address;
//!          st.global.u8 [%address], %thread;
//!      }",
//! )?;
//! let mut out = [0; 4];
//! let launch = Launch { block: [4, 1, 1], parameters: &Allocation::address(0).to_le_bytes(), ..Launch::default() };
//! let counters = module.launch("iota", &launch, &mut [Allocation::uninitialised(&mut out)])?;
//! assert_eq!((out, counters.stores.sectors), ([0, 1, 2, 3], 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Stricter than a GPU
//! - Each variable and allocation lies far from all others, and a variable has only the alignment that it declares.
//! - Every thread of a block must reach the same `bar.sync`, and the members of a warp-wide instruction must meet at
//!   the same instruction.
//! - Lanes are not in lockstep: only barriers, `bar.warp.sync`, and releases with acquires order memory. Two
//!   unordered stores race even when their values are equal, unless one instruction of one warp makes both.
//! - A flag that was read by a load, rather than an atomic, must be reset by a volatile or relaxed store.
//! - Blocks run one at a time, so a block that spins on another can run into [`Launch::instruction_limit`].
//! - Only `mov`, `selp` and `shfl` may copy a register that has no value.
//!
//! # Not modelled
//! - Approximate instructions and `mma` round a double-precision result, so a GPU is less accurate. `mul` and `add`
//!   are never fused.
//! - A location remembers its last write and two reads, so a race with a third reader may show only under another seed.
//! - `cp.async` reads its source at once, so a write to the source before the wait is not reported.
//! - Calls, textures, clusters, `mbarrier`, carry flags and barriers for part of a block are refused.
//! - `.version` and `.target` are not checked against the instructions; `ptxas` does that.
//! - A module's `.global` variables start afresh at each launch.

#![forbid(unsafe_code)]

mod decode;
mod error;
mod float;
mod launch;
mod parse;
mod program;
mod run;
mod types;

pub use error::{Fault, FaultKind, LaunchError, ParseError};
pub use launch::{Allocation, Counters, Launch, Traffic};
pub use program::Module;
