//! Checks a compiled program against the reference evaluator.

mod buffer;
#[cfg(test)]
mod faults;
mod guarded;
mod schedules;

pub use buffer::Buffer;
pub use guarded::{Outcome, run_guarded};
pub use lanefold_reference::{
    Agreement, BadElement, Data, Expected, Mismatch, Order, Tensor, Verdict, evaluate, seeded_inputs, side_by_side,
};
pub use schedules::varied_schedule;

use crate::{Program, Result};

/// Runs `program` on copies of `inputs`, and judges everything that it wrote.
///
/// Outputs are poisoned first, every buffer has guard zones, and an input that is not an output must stay as it was.
/// An error means that the check could not be made; a wrong result is a [`Verdict`].
pub fn check(program: &Program, inputs: &[Tensor]) -> Result<Verdict> {
    let expected = evaluate(program.graph(), inputs, Order::Blocked)?;
    let run = |inputs: &mut [Buffer], outputs: &mut [Buffer]| {
        let [inputs, outputs] =
            [inputs, outputs].map(|buffers| buffers.iter_mut().map(Buffer::address).collect::<Vec<_>>());
        // SAFETY: each buffer is a separate, aligned allocation that holds the layout which the program was built for.
        unsafe { program.run(&inputs, &outputs, crate::pool()) }
    };
    Ok(run_guarded(&expected, program.outputs(), run)?.verdict)
}
