//! Runs a program on memory of its own.

use std::slice;

use anyhow::{Result, ensure};
use lanefold::check::Tensor;
use lanefold::{Program, pool};
use lanefold_runtime::Buffer;

use crate::arrays::repeated;

/// Read as any float this is a NaN, so an element that is never written shows.
const POISON: u8 = 0xff;

/// A buffer for each of a program's inputs and outputs, all of which are row-major.
pub struct Bound<'a> {
    program: &'a Program,
    /// The inputs and then the outputs.
    buffers: Vec<Buffer>,
    pointers: Vec<*mut u8>,
}

impl<'a> Bound<'a> {
    /// Copies `inputs`, and poisons the outputs.
    pub fn new(program: &'a Program, inputs: &[Tensor]) -> Result<Self> {
        let layouts = program.graph().inputs.iter().chain(program.outputs());
        let sizes: Vec<usize> = layouts.map(|layout| layout.span().end as usize).collect();
        let fits = inputs
            .iter()
            .map(|input| &input.bytes)
            .map(Vec::len)
            .eq(sizes[..program.graph().inputs.len()].iter().copied());
        ensure!(fits, "run: the inputs are not those that the program was built for");
        let buffers = sizes.into_iter().map(Buffer::new).collect::<Result<Vec<_>, _>>()?;
        for (number, buffer) in buffers.iter().enumerate() {
            // SAFETY: each buffer is new, and one for an input has exactly its size.
            unsafe {
                match inputs.get(number) {
                    Some(input) => buffer.as_ptr().copy_from_nonoverlapping(input.bytes.as_ptr(), buffer.bytes()),
                    None => buffer.as_ptr().write_bytes(POISON, buffer.bytes()),
                }
            }
        }
        Ok(Self { program, pointers: buffers.iter().map(Buffer::as_ptr).collect(), buffers })
    }

    /// The bytes in all buffers.
    pub fn bytes(&self) -> usize {
        self.buffers.iter().map(Buffer::bytes).sum()
    }

    pub fn run(&mut self) -> Result<()> {
        let (inputs, outputs) = self.pointers.split_at(self.program.graph().inputs.len());
        // SAFETY: the buffers are separate, aligned, large enough for their layouts, and borrowed mutably.
        Ok(unsafe { self.program.run(inputs, outputs, pool()) }?)
    }

    pub fn outputs(&self) -> Result<Vec<Tensor>> {
        let buffers = &self.buffers[self.program.graph().inputs.len()..];
        let output = |(buffer, layout): (&Buffer, &lanefold::Layout)| {
            // SAFETY: every byte was written when the buffer was made, and no run is in progress.
            let bytes = unsafe { slice::from_raw_parts(buffer.as_ptr(), buffer.bytes()) };
            repeated(layout.dtype, &layout.shape, bytes)
        };
        buffers.iter().zip(self.program.outputs()).map(output).collect()
    }
}

/// The outputs of one run.
pub fn execute(program: &Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut bound = Bound::new(program, inputs)?;
    bound.run()?;
    bound.outputs()
}
