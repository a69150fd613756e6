//! Checks a compiled program against the reference evaluator.

mod buffer;
#[cfg(test)]
mod faults;
mod guarded;
mod schedules;

pub use buffer::Buffer;
pub use guarded::{Outcome, run_guarded};
pub use lanefold_reference::{
    Agreement, BadElement, Data, Expected, Mismatch, Order, Sampler, Tensor, Verdict, evaluate, seeded_inputs,
    side_by_side,
};
pub use schedules::varied_schedule;

use crate::cuda::{self, Device, Input};
use crate::{ErrorKind, Layout, Program, Result, Target};

/// Runs `program` on copies of `inputs`, and judges everything that it wrote.
///
/// Outputs are poisoned first, every buffer has guard zones, and an input that is not an output must stay as it was.
/// An error means that the check could not be made; a wrong result is a [`Verdict`].
pub fn check(program: &Program, inputs: &[Tensor]) -> Result<Verdict> {
    // The reference holds a constant or a broadcast in one element, and so would not notice that it cannot be stored.
    program.outputs().iter().try_for_each(|layout| ensure_room("check", layout))?;
    let expected = evaluate(program.graph(), inputs, Order::Blocked)?;
    let run = |inputs: &mut [Buffer], outputs: &mut [Buffer]| {
        if program.options().target == Target::Cuda {
            return run_on_device(program, inputs, outputs);
        }
        let [inputs, outputs] =
            [inputs, outputs].map(|buffers| buffers.iter_mut().map(Buffer::address).collect::<Vec<_>>());
        // SAFETY: each buffer is a separate, aligned allocation that holds the layout which the program was built for.
        unsafe { program.run(&inputs, &outputs, crate::pool()) }
    };
    match run_guarded(&expected, program.outputs(), run) {
        // An emulator has found the kernel breaking a rule.
        Err(fault) if fault.kind == ErrorKind::Mismatch => Ok(Verdict::Mismatch(Mismatch::new(fault.message).into())),
        outcome => Ok(outcome?.verdict),
    }
}

/// Refuses, for `operation`, a tensor that memory cannot hold. It touches no memory, so it is quick.
pub fn ensure_room(operation: &str, layout: &Layout) -> Result<()> {
    lanefold_runtime::Buffer::new(layout.bytes()).map(drop).map_err(|_| layout.out_of_memory(operation))
}

/// Runs on whole copies of the buffers, so that the poison and the guard zones are on the GPU too.
fn run_on_device(program: &Program, inputs: &mut [Buffer], outputs: &mut [Buffer]) -> Result<()> {
    let device = Device::current()?;
    let copies = inputs.iter().chain(&*outputs).map(|buffer| buffer.upload(device)).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<u64> = copies.iter().map(|copy| copy.1).collect();
    let (read, written) = addresses.split_at(inputs.len());
    let read: Vec<Input> = read.iter().copied().map(Input::Address).collect();
    // SAFETY: each copy is a separate allocation that holds the layout which the program was built for.
    unsafe { program.launch(&read, written, device.stream()) }?;
    cuda::synchronize(device.stream())?;
    inputs.iter_mut().chain(outputs).zip(&copies).try_for_each(|(buffer, copy)| buffer.download(&copy.0))
}
