//! Times a program on memory that stays on a GPU.

use std::time::Duration;

use anyhow::Result;
use lanefold::Program;
use lanefold::check::Tensor;
use lanefold::cuda::{self, Device, Input, Memory};
use lanefold::limits::Timing;

/// The time of a launch, going round `count` sets of buffers.
pub fn time(program: &Program, inputs: &[Tensor], count: usize, duration: Duration) -> Result<Timing> {
    let (device, mut kept) = (Device::current()?, Vec::<Memory>::new());
    let mut keep = |memory: lanefold::Result<Memory>| memory.map(|memory| kept.push_mut(memory).address());
    let mut sets = Vec::new();
    for _ in 0..count {
        let copies = inputs.iter().map(|input| keep(Memory::holding(device, 0, &input.bytes)).map(Input::Address));
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        let outputs = program.outputs().iter().map(|layout| keep(Memory::new(device, layout.span().count())));
        sets.push((copies, outputs.collect::<Result<Vec<_>, _>>()?));
    }
    let mut turns = (0..count).cycle();
    Ok(cuda::time(device.stream(), duration, || {
        let (inputs, outputs) = &sets[turns.next().unwrap_or(0)];
        // SAFETY: the buffers are separate, have the row-major layouts that were checked, and outlive the timing.
        unsafe { program.launch(inputs, outputs, device.stream()) }
    })?)
}
