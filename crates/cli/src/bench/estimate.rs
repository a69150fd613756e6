//! What `bench` gives for a tile array, which is simulated: the time model's figure, not a measurement.

use std::fmt;

use anyhow::Result;
use lanefold::Program;
use lanefold::tiles::Estimate;
use serde::Serialize;

use crate::call::Call;

/// The estimated time of one function.
#[derive(Serialize)]
pub struct Estimated {
    function: String,
    inputs: Vec<String>,
    kernels: usize,
    /// The bytes of tensors that the kernels read and write.
    bytes: usize,
    operations: usize,
    estimate: Estimate,
}

impl Estimated {
    pub fn new(call: &Call, program: &Program) -> Result<Self> {
        let plan = program.explain();
        Ok(Self {
            function: call.function.name.clone(),
            inputs: call.shapes(),
            kernels: plan.kernels.len(),
            bytes: plan.bytes_moved(),
            operations: plan.kernels.iter().map(|kernel| kernel.operations).sum(),
            estimate: plan.estimate()?,
        })
    }
}

impl fmt::Display for Estimated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes, operations, estimate, .. } = self;
        let rate = |count: &usize| *count as f64 / estimate.seconds.max(f64::MIN_POSITIVE) / 1e9;
        writeln!(f, "  time        an estimate, not a measurement: {estimate}")?;
        writeln!(f, "  memory      an estimated {:.2} GB/s ({bytes} bytes)", rate(bytes))?;
        write!(f, "  arithmetic  an estimated {:.2} GFLOP/s ({operations} operations)", rate(operations))
    }
}
