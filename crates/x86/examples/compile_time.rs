//! Prints how long kernels of several sizes take to compile. The first is the first of the process.

use std::time::Instant;

use lanefold_kernel::CodeError;
use lanefold_x86::{Isa, compile, warm_up};

fn main() -> Result<(), CodeError> {
    let Some(isa) = Isa::avx512().or(Isa::avx2()) else { return Ok(()) };
    let start = Instant::now();
    warm_up();
    println!("       warm-up: {:6} µs", start.elapsed().as_micros());
    for unroll in [16, 16, 16, 160, 1600, 8000] {
        let kernel = lanefold_conformance::softmax(isa.features(), unroll).kernel;
        let start = Instant::now();
        compile(&kernel, isa)?;
        println!("{:7} values: {:6} µs", kernel.insts.len(), start.elapsed().as_micros());
    }
    Ok(())
}
