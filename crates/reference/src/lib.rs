//! Evaluates a graph in `f64` and exact integers, and judges a kernel's output against it.
//!
//! Every element carries the set of results that a correct kernel may give, so no tolerance is guessed. Nothing here
//! is shared with the compiler but the graph itself.

#![forbid(unsafe_code)]

mod contract;
mod evaluate;
mod fold;
mod format;
mod inputs;
mod integer;
mod layout;
mod offsets;
mod real;
mod reduce;
mod report;
mod rewrites;
mod scalar;
mod sum;
mod tensor;
#[cfg(test)]
mod tests;
mod values;
mod verdict;
mod window;

pub use evaluate::evaluate;
pub use inputs::{Data, Sampler, seeded_inputs};
pub use report::side_by_side;
pub use sum::Order;
pub use tensor::Tensor;
pub use verdict::{Agreement, BadElement, Expected, Mismatch, Verdict};
