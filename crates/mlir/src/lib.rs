//! Reads MLIR's linalg on tensors, and builds a graph for each set of argument shapes.
//!
//! [`Module::parse`] turns text into operations in MLIR's generic form, whichever way they were spelt.
//! [`Module::lower`] then interprets one function with concrete shapes, adding graph nodes as it goes.

#![forbid(unsafe_code)]

mod affine;
mod error;
mod ir;
mod lower;
mod ops;
mod parse;
mod types;

pub use error::{Error, Result};
pub use ir::{Function, Module};
pub use lower::{Argument, Constant, Expectation, Expected, Footprint, Lowered, Tolerance};
pub use types::{Type, element_name, element_type};

/// The deepest nesting of regions, attributes, affine expressions or calls.
pub const MAX_NESTING: usize = 64;
