//! Runs the expansions on every back end that this machine has, against plain Rust and higher precision.

mod accuracy;
mod exact;
mod functions;
mod harness;
mod precise;
mod values;
