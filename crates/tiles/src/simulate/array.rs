//! Runs the programs of all cores, and stops at the first thing that the chip could not do.

use lanefold_graph::{DType, Error, ErrorKind, Result, Scalar};
use lanefold_plan::BufferId;
use smallvec::{SmallVec, smallvec};

use super::core::{Core, Fault};
use super::{Host, Tensor};
use crate::Chip;
use crate::chip::Descriptor;
use crate::memory::{Local, MemoryMap};
use crate::pattern::Pattern;
use crate::program::{Instruction, Span, Step, Transfer};

pub struct Array<'a> {
    chip: &'a Chip,
    cores: Vec<Core<'a>>,
    dram: &'a [Tensor],
    host: &'a dyn Host,
}

/// Names the core at which a fault happened.
fn on(core: usize) -> impl Fn(Fault) -> Error {
    move |fault| Error::new(ErrorKind::Internal, format!("simulate: core {core}: {fault}"))
}

/// # Safety
/// The patterns must have one shape, be valid from their pointers, and not overlap.
unsafe fn copy((source, from): (*mut u8, &Pattern), (target, to): (*mut u8, &Pattern)) {
    // SAFETY: each run is within its pattern, which the caller vouches for.
    from.zip_runs(to, &mut |a, b| unsafe { source.offset(a as isize).copy_to(target.offset(b as isize), from.run) });
}

impl<'a> Array<'a> {
    /// # Safety
    /// Each of `dram` must be valid for its span while the array lives, and writable if a program puts into it.
    pub unsafe fn new(
        chip: &'a Chip,
        map: &'a MemoryMap,
        cores: usize,
        dram: &'a [Tensor],
        host: &'a dyn Host,
    ) -> Result<Self> {
        if let Some(pair) = map.buffers.windows(2).find(|pair| pair[0].end() > pair[1].start) {
            let (low, high, bytes) = (pair[0].buffer, pair[1].buffer, pair[0].end() - pair[1].start);
            return Err(on(0)(format!("buffer `{low}` overlaps `{high}` by {bytes} bytes, as on every core")));
        }
        let top = map.buffers.last().map_or(Local::Stack, |placed| placed.buffer);
        map.check(chip).map_err(|excess| on(0)(format!("buffer `{top}` does not fit: the map {excess}")))?;
        Ok(Self { chip, cores: (0..cores).map(|_| Core::new(map)).collect::<Result<_>>()?, dram, host })
    }

    /// Runs each core until it has to wait for another, in turn, until all have finished.
    pub fn run(&mut self, programs: &[Vec<Instruction>]) -> Result<()> {
        let mut left: Vec<&[Instruction]> = programs.iter().map(Vec::as_slice).collect();
        while let Some(stuck) = left.iter().position(|program| !program.is_empty()) {
            let mut has_moved = false;
            for core in 0..left.len() {
                while self.advance(core, &mut left)? {
                    has_moved = true;
                }
            }
            if !has_moved {
                let (Instruction::Send { core: other, from: ref span }
                | Instruction::Receive { core: other, to: ref span }) = left[stuck][0]
                else {
                    unreachable!("only sends and receives wait")
                };
                let doing = left
                    .get(other)
                    .and_then(|it| it.first())
                    .map_or("has finished".into(), |it| format!("waits to {it}"));
                return Err(on(stuck)(format!(
                    "buffer `{}` is in a deadlock with core {other}, which {doing}",
                    span.buffer
                )));
            }
        }
        Ok(())
    }

    /// Runs the next instruction of `core`, and says whether it could.
    fn advance(&mut self, core: usize, left: &mut [&[Instruction]]) -> Result<bool> {
        let Some((instruction, rest)) = left[core].split_first() else { return Ok(false) };
        match instruction {
            Instruction::Fetch(transfer) => self.transfer(core, transfer, true).map_err(on(core))?,
            Instruction::Put(transfer) => self.transfer(core, transfer, false).map_err(on(core))?,
            Instruction::Gather { tensor, addresses, to, bytes } => {
                self.gather(core, *tensor, [addresses, to], *bytes).map_err(on(core))?;
            }
            // The sender completes both sides.
            Instruction::Receive { .. } => return Ok(false),
            Instruction::Send { core: other, from } => match left.get(*other).and_then(|program| program.split_first())
            {
                Some((Instruction::Receive { core: sender, to }, after)) if *sender == core => {
                    self.pass((core, from), (*other, to))?;
                    left[*other] = after;
                }
                _ => return Ok(false),
            },
            Instruction::Copy { from, to } => self.pass((core, from), (core, to))?,
            Instruction::Fill { to, value } => self.fill(core, to, *value).map_err(on(core))?,
            Instruction::Compute { step, operands, origins } => self.compute(core, step, operands, origins)?,
            Instruction::Release(buffer) => self.cores[core].release(*buffer).map_err(on(core))?,
        }
        left[core] = rest;
        Ok(true)
    }

    /// Whether a DMA with these `limits` can follow `pattern`, in a transfer of `buffer`.
    fn check_dma(&self, buffer: Local, pattern: &Pattern, limits: Descriptor, alignment: usize) -> Result<(), Fault> {
        let Descriptor { dimensions, size, stride } = limits;
        if !pattern.is_aligned(alignment) {
            Err(format!(
                "buffer `{buffer}` breaks a DMA limit: {pattern} does not rise in multiples of {alignment} bytes"
            ))
        } else if pattern.described > pattern.describable(limits, self.chip.dma.word_bytes) {
            let limits = format!("{dimensions} dimensions, sizes up to {size} and strides up to {stride} words");
            Err(format!("buffer `{buffer}` breaks a DMA limit: one descriptor has {limits}, too few for {pattern}"))
        } else {
            Ok(())
        }
    }

    fn check_local_dma(&self, span: &Span) -> Result<(), Fault> {
        self.check_dma(span.buffer, &span.pattern, self.chip.dma.core, self.chip.dma.word_bytes)
    }

    /// The pointer of `tensor`, if it holds all of `pattern`.
    fn in_dram(&self, buffer: Local, tensor: BufferId, pattern: &Pattern) -> Result<*mut u8, Fault> {
        let (Tensor { pointer, span }, bounds) = (&self.dram[tensor.as_u32() as usize], pattern.bounds());
        if bounds.start < span.start || bounds.end > span.end {
            return Err(format!("buffer `{buffer}` overruns tensor {tensor}, which has bytes {span:?}, at {bounds:?}"));
        }
        Ok(*pointer)
    }

    fn transfer(&mut self, core: usize, transfer: &Transfer, is_read: bool) -> Result<(), Fault> {
        let (Transfer { dram, local, channel, .. }, dma) = (transfer, &self.chip.dma);
        let (alignment, channels) =
            if is_read { (dma.read_alignment, dma.input_channels) } else { (dma.write_alignment, dma.output_channels) };
        let buffer = local.buffer;
        if *channel >= channels {
            return Err(format!(
                "buffer `{buffer}` breaks a DMA limit: it uses channel {channel}, and there are {channels}"
            ));
        }
        if transfer.is_packed {
            // The host lays the elements out as the core wants them, so the DMA sees one run.
            self.check_dma(buffer, &Pattern::linear(local.pattern.offset, 0), dma.core, dma.word_bytes)?;
        } else if dram.run.is_multiple_of(dma.word_bytes) {
            self.check_dma(buffer, dram, dma.dram, alignment)?;
            self.check_local_dma(local)?;
        } else {
            return Err(format!(
                "buffer `{buffer}` breaks a DMA limit: {dram} is not whole words of {}",
                dma.word_bytes
            ));
        }
        check_shapes(dram, local)?;
        let far = (self.in_dram(buffer, transfer.tensor, dram)?, dram);
        let core = &mut self.cores[core];
        let near = if is_read { core.write(buffer, 0, &local.pattern) } else { core.read(buffer, 0, &local.pattern) }?;
        let near = (near, &local.pattern);
        // SAFETY: both sides were checked against their bounds and have one shape, and DRAM is not a core's memory.
        unsafe { if is_read { copy(far, near) } else { copy(near, far) } };
        Ok(())
    }

    fn gather(
        &mut self,
        core: usize,
        tensor: BufferId,
        [addresses, to]: [&Span; 2],
        bytes: usize,
    ) -> Result<(), Fault> {
        let count = to.pattern.run / bytes;
        let listed = Pattern::linear(0, count * DType::I64.bytes());
        let offsets = self.cores[core].read(addresses.buffer, addresses.pattern.offset, &listed)?.cast::<i64>();
        let target = self.cores[core].write(to.buffer, to.pattern.offset, &Pattern::linear(0, count * bytes))?;
        for at in 0..count {
            // SAFETY: `count` offsets were checked to be readable.
            let element = Pattern::linear(unsafe { offsets.add(at).read_unaligned() }, bytes);
            let source = self.in_dram(to.buffer, tensor, &element)?;
            // SAFETY: the element is in its tensor, and `count` of them fit the target.
            unsafe { copy((source, &element), (target, &Pattern::linear((at * bytes) as i64, bytes))) };
        }
        Ok(())
    }

    /// Moves bytes between two cores, or within one.
    fn pass(&mut self, (sender, from): (usize, &Span), (receiver, to): (usize, &Span)) -> Result<()> {
        self.check_local_dma(from).map_err(on(sender))?;
        self.check_local_dma(to).and_then(|()| check_shapes(&from.pattern, to)).map_err(on(receiver))?;
        let (read, written) = (from.pattern.bounds(), to.pattern.bounds());
        if (sender, from.buffer) == (receiver, to.buffer) && read.start < written.end && written.start < read.end {
            return Err(on(sender)(format!(
                "buffer `{}` overlaps itself in a copy from {read:?} to {written:?}",
                to.buffer
            )));
        }
        let source = self.cores[sender].read(from.buffer, 0, &from.pattern).map_err(on(sender))?;
        let target = self.cores[receiver].write(to.buffer, 0, &to.pattern).map_err(on(receiver))?;
        // SAFETY: both sides are within their buffers, have one shape and do not overlap.
        unsafe { copy((source, &from.pattern), (target, &to.pattern)) };
        Ok(())
    }

    fn fill(&mut self, core: usize, to: &Span, value: Scalar) -> Result<(), Fault> {
        let (target, bytes) = (self.cores[core].write(to.buffer, 0, &to.pattern)?, value.dtype.bytes());
        let run = value.bits.to_le_bytes()[..bytes].repeat(to.pattern.run.div_ceil(bytes));
        // SAFETY: the pattern is within its buffer, and `run` is at least as long as one of its runs.
        to.pattern.zip_runs(&to.pattern, &mut |at, _| unsafe {
            run.as_ptr().copy_to(target.offset(at as isize), to.pattern.run)
        });
        Ok(())
    }

    fn compute(&mut self, core: usize, step: &Step, operands: &[(Local, i64)], origins: &[i64]) -> Result<()> {
        let mut pointers: SmallVec<[*mut u8; 8]> = smallvec![origins.as_ptr().cast_mut().cast(); operands.len() + 1];
        let memory = &mut self.cores[core];
        for (operand, pattern) in &step.reads {
            let (buffer, offset) = operands[*operand];
            pointers[operand + 1] = memory.read(buffer, offset, pattern).map_err(on(core))?;
        }
        for (operand, pattern) in &step.writes {
            let (buffer, offset) = operands[*operand];
            pointers[operand + 1] = memory.write(buffer, offset, pattern).map_err(on(core))?;
        }
        let routine = match step.routine.get() {
            Some(routine) => routine,
            None => {
                let routine = self.host.compile(step.group.clone(), step.buffers.clone())?;
                step.routine.get_or_init(|| routine)
            }
        };
        // SAFETY: every access of the step has just been checked against its buffer, and each index has an origin.
        unsafe { routine.run(&pointers) }
    }
}

fn check_shapes(other: &Pattern, span: &Span) -> Result<(), Fault> {
    if other.has_shape_of(&span.pattern) {
        return Ok(());
    }
    Err(format!("buffer `{}` has {} in a transfer whose other side is {other}", span.buffer, span.pattern))
}
