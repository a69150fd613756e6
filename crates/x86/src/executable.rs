//! Machine code in memory that is never writable and executable at once.

use std::fmt::Write;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use lanefold_kernel::{Code, Entry};
use memmap2::{Mmap, MmapMut};

use crate::assemble::Image;

/// A compiled kernel. Dropping it frees the code.
pub struct Executable {
    /// The constant pool, then the code.
    memory: Mmap,
    entry_offset: usize,
}

impl Executable {
    pub(crate) fn new(image: &Image) -> std::io::Result<Self> {
        let entry_offset = image.pool.len();
        let mut memory = MmapMut::map_anon(entry_offset + image.code.len())?;
        memory[..entry_offset].copy_from_slice(&image.pool);
        memory[entry_offset..].copy_from_slice(&image.code);
        Ok(Self { memory: memory.make_exec()?, entry_offset })
    }

    pub(crate) fn decoder(&self) -> Decoder<'_> {
        Decoder::with_ip(64, &self.memory[self.entry_offset..], self.entry_offset as u64, DecoderOptions::NONE)
    }
}

impl Code for Executable {
    fn entry(&self) -> Entry {
        // SAFETY: the assembler put a function with `Entry`'s signature at this offset, and the memory is executable.
        unsafe { std::mem::transmute::<*const u8, Entry>(self.memory[self.entry_offset..].as_ptr()) }
    }

    fn assembly(&self) -> String {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_space_after_operand_separator(true);
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        let mut text = String::new();
        for instruction in self.decoder() {
            _ = write!(text, "{:#06x}  ", instruction.ip());
            formatter.format(&instruction, &mut text);
            text.push('\n');
        }
        text
    }
}
