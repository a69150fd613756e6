//! A tensor's memory between two guard zones.

use lanefold_graph::{Error, ErrorKind, Layout, Result, steps_are_nested};
use lanefold_reference::Tensor;
use memmap2::MmapMut;

use crate::cuda::{Device, Memory};

/// Bytes in each guard zone; a multiple of the alignment that fresh outputs need.
const ZONE: usize = 4096;

/// The memory of one input or output during a check. Every byte that holds no element is a guard.
#[derive(Debug)]
pub struct Buffer {
    layout: Layout,
    memory: MmapMut,
    guard: u8,
}

impl Buffer {
    /// Lays out `tensor`, with `guard` in the zones around it and in its gaps.
    pub(super) fn new(tensor: &Tensor, layout: &Layout, guard: u8) -> Result<Self> {
        let length = span_length(layout) + 2 * ZONE;
        let mut memory = MmapMut::map_anon(length)
            .map_err(|_| Error::new(ErrorKind::Memory, format!("check: no memory for a buffer of {length} bytes")))?;
        memory.fill(guard);
        let mut buffer = Self { layout: layout.clone(), memory, guard };
        tensor.write(layout, buffer.span_mut());
        Ok(buffer)
    }

    /// How the tensor lies in this buffer.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The bytes of [`Layout::span`].
    pub fn span_mut(&mut self) -> &mut [u8] {
        &mut self.memory[ZONE..][..span_length(&self.layout)]
    }

    /// The address of the element at index zero.
    pub fn address(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(ZONE).wrapping_offset(-self.layout.span().start as isize)
    }

    /// A copy of all of it on `device`, guard zones too, and the address there of the element at index zero.
    pub(super) fn upload(&self, device: &'static Device) -> Result<(Memory, u64)> {
        let copy = Memory::holding(device, 0, &self.memory)?;
        let address = (copy.address() + ZONE as u64).wrapping_add_signed(-self.layout.span().start);
        Ok((copy, address))
    }

    /// Takes every byte from a `copy` that [`Self::upload`] made.
    pub(super) fn download(&mut self, copy: &Memory) -> Result<()> {
        copy.read(0, &mut self.memory)
    }

    /// The elements, and a description of the first guard byte that was written, if any was.
    pub(super) fn finish(mut self) -> (Tensor, Option<String>) {
        let (layout, guard) = (self.layout.clone(), self.guard);
        let tensor = Tensor::read(&layout, self.span_mut());
        if is_gapless(&layout) {
            self.span_mut().fill(guard);
        } else {
            Tensor { bytes: vec![guard; tensor.bytes.len()], shape: layout.shape.clone(), dtype: layout.dtype }
                .write(&layout, self.span_mut());
        }
        let end = ZONE + span_length(&layout);
        // Every byte equals the one after it unless some guard was written.
        let is_intact = self.memory[0] == guard && self.memory[1..] == self.memory[..self.memory.len() - 1];
        let first_written = if is_intact { None } else { self.memory.iter().position(|&byte| byte != guard) };
        let stray = first_written.map(|at| match at {
            _ if at < ZONE => format!("{} bytes before its start", ZONE - at),
            _ if at >= end => format!("{} bytes past its end", at - end),
            _ => format!("in a gap between its elements, {} bytes from its start", at - ZONE),
        });
        (tensor, stray)
    }
}

/// Whether every byte of the span belongs to an element.
fn is_gapless(layout: &Layout) -> bool {
    let (steps, size) = (layout.strides.iter().copied().zip(layout.shape.iter().copied()), layout.dtype.bytes());
    span_length(layout) == layout.elements() * size && steps_are_nested(steps, size as u64)
}

fn span_length(layout: &Layout) -> usize {
    let span = layout.span();
    (span.end - span.start) as usize
}
