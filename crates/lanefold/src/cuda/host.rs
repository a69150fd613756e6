//! Tensors in host memory, which a GPU or the emulator works on copies of.

use std::slice;

use lanefold_graph::{Error, ErrorKind, Layout, Result};
use lanefold_plan::Buffer;

use super::CudaProgram;

/// One of the caller's tensors.
#[derive(Clone, Copy)]
pub(super) struct HostTensor<'a> {
    layout: &'a Layout,
    /// The element at index zero.
    pub address: *mut u8,
    /// Whether it is an input, and so has values already.
    pub is_input: bool,
}

impl CudaProgram {
    /// The tensor behind `buffer`, if it is among the caller's `inputs` and `outputs`.
    pub(super) fn host_tensor(&self, buffer: &Buffer, [inputs, outputs]: [&[*mut u8]; 2]) -> Option<HostTensor<'_>> {
        match *buffer {
            Buffer::Input(at) => Some(HostTensor { layout: &self.layouts[0][at], address: inputs[at], is_input: true }),
            Buffer::Output { number, .. } => {
                Some(HostTensor { layout: &self.layouts[1][number], address: outputs[number], is_input: false })
            }
            _ => None,
        }
    }
}

impl<'a> HostTensor<'a> {
    /// The size of its span.
    pub fn bytes(self) -> usize {
        self.layout.span().count()
    }

    /// Where its span starts in a copy that has the element at index zero `misalignment` past a multiple of
    /// `alignment`, and where that element is.
    pub fn placement(self, misalignment: usize, alignment: usize) -> (usize, usize) {
        let before = -self.layout.span().start as usize;
        let start = (misalignment + alignment - before % alignment) % alignment;
        (start, start + before)
    }

    /// # Safety
    /// The span must be readable, and not be written while the result lives.
    pub unsafe fn span(self) -> &'a [u8] {
        match self.bytes() {
            0 => &[],
            // SAFETY: the caller vouches for the span.
            bytes => unsafe { slice::from_raw_parts(self.address.offset(self.layout.span().start as isize), bytes) },
        }
    }

    /// Takes its elements from a `copy` of its span. The gaps between them are not its own, and stay as they are.
    ///
    /// # Safety
    /// Its elements must be writable.
    pub unsafe fn copy_from(self, copy: &[u8]) {
        let Layout { dtype, shape, strides } = self.layout;
        if shape.contains(&0) {
            return;
        }
        let mut axes: Vec<(usize, usize)> =
            strides.iter().map(|it| it.unsigned_abs() as usize).zip(shape.iter().copied()).collect();
        axes.retain(|axis| axis.1 > 1);
        axes.sort_unstable_by(|a, b| b.cmp(a));
        let mut run = dtype.bytes();
        while let Some((_, extent)) = axes.pop_if(|axis| axis.0 == run) {
            run *= extent;
        }
        let first = self.address.wrapping_offset(self.layout.span().start as isize);
        for number in 0..axes.iter().map(|axis| axis.1).product() {
            let digit = |(start, rest): (usize, usize), &(stride, extent): &(usize, usize)| {
                (start + rest % extent * stride, rest / extent)
            };
            let (start, _) = axes.iter().rev().fold((0, number), digit);
            // SAFETY: the run holds only elements of the tensor.
            unsafe { first.add(start).copy_from_nonoverlapping(copy[start..][..run].as_ptr(), run) };
        }
    }
}

/// This many zero bytes, if there is memory for them.
pub(super) fn zeros(bytes: usize) -> Result<Vec<u8>> {
    let refusal = |()| Error::new(ErrorKind::Memory, format!("run: cannot allocate {bytes} bytes of host memory"));
    bytemuck::try_zeroed_vec(bytes).map_err(refusal)
}

/// The words in the bytes of [`Buffer::Status`].
pub(super) fn status_words(bytes: &[u8]) -> [i64; Buffer::STATUS_WORDS] {
    bytemuck::pod_read_unaligned(bytes)
}
