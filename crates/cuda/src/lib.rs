//! Lanefold's PTX printer and CUDA driver glue.

pub mod driver;
pub mod ptx;
