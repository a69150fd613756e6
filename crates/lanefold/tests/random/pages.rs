//! Copies of buffers that lie against inaccessible pages, so that even a stray read faults.

use lanefold::check::Buffer;
use memmap2::MmapMut;

/// A multiple of every system's page size.
const PAGE: usize = 1 << 16;

/// The end of a buffer that touches an inaccessible page.
#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Start,
    End,
}

pub struct Fenced {
    memory: MmapMut,
    span: std::ops::Range<usize>,
    /// Where in the span the element at index zero is.
    origin: usize,
}

impl Fenced {
    /// A copy of `buffer` that starts at a multiple of `alignment`, as near to the page at `edge` as that allows.
    pub fn new(buffer: &mut Buffer, edge: Edge, alignment: usize) -> Self {
        let origin = -buffer.layout().span().start as usize;
        let bytes = buffer.span_mut();
        let room = bytes.len().next_multiple_of(PAGE);
        let mut memory = MmapMut::map_anon(room + 2 * PAGE).expect("memory can be mapped");
        let start = match edge {
            Edge::Start => PAGE,
            Edge::End => PAGE + (room - bytes.len()) / alignment * alignment,
        };
        let span = start..start + bytes.len();
        memory[span.clone()].copy_from_slice(bytes);
        for page in [0, PAGE + room] {
            // SAFETY: the page is part of this mapping, and only `span` is ever read through a reference.
            let status = unsafe { libc::mprotect(memory.as_mut_ptr().add(page).cast(), PAGE, libc::PROT_NONE) };
            assert_eq!(status, 0, "mprotect: {}", std::io::Error::last_os_error());
        }
        Self { memory, span, origin }
    }

    /// The address of the element at index zero.
    pub fn address(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.span.start + self.origin)
    }

    pub fn copy_to(&self, buffer: &mut Buffer) {
        buffer.span_mut().copy_from_slice(&self.memory[self.span.clone()]);
    }
}
