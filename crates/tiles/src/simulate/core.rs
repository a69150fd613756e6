//! The memory of one core, which knows its buffers and which of its bytes have been written.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use lanefold_graph::Result;
use lanefold_runtime::Buffer;

use crate::memory::{Local, MemoryMap};
use crate::pattern::Pattern;

/// What is wrong, starting with the buffer's name.
pub type Fault = String;

pub struct Core<'a> {
    map: &'a MemoryMap,
    /// The address of the first byte that holds data; those below it are not kept.
    base: usize,
    bytes: Buffer,
    written: FixedBitSet,
}

impl<'a> Core<'a> {
    pub fn new(map: &'a MemoryMap) -> Result<Self> {
        let data = map.buffers.iter().filter(|it| it.buffer.holds_data());
        let base = data.clone().map(|it| it.start).min().unwrap_or(0);
        let size = data.map(|it| it.end() - base).max().unwrap_or(0);
        let bytes = Buffer::new(size).map_err(|_| super::out_of_memory(size))?;
        Ok(Self { map, base, bytes, written: FixedBitSet::with_capacity(size) })
    }

    /// Where `buffer` lies in `bytes`.
    fn range(&self, buffer: Local) -> Result<Range<usize>, Fault> {
        let placed = self.map.get(buffer).filter(|_| buffer.holds_data());
        let placed = placed.ok_or_else(|| format!("buffer `{buffer}` is not one that the program may use"))?;
        Ok(placed.start - self.base..placed.end() - self.base)
    }

    /// Where `buffer` starts, if it holds all of `pattern` from `offset`.
    fn locate(&self, buffer: Local, offset: i64, pattern: &Pattern, verb: &str) -> Result<usize, Fault> {
        let (range, bounds) = (self.range(buffer)?, pattern.bounds());
        let (first, end, size) = (offset + bounds.start, offset + bounds.end, range.len());
        if first < 0 || end > size as i64 {
            return Err(format!(
                "buffer `{buffer}` is overrun: it has {size} bytes, and a {verb} covers {first}..{end}"
            ));
        }
        Ok(range.start)
    }

    /// The address of `offset` in `buffer`, from which `pattern` may be read.
    pub fn read(&self, buffer: Local, offset: i64, pattern: &Pattern) -> Result<*mut u8, Fault> {
        let start = self.locate(buffer, offset, pattern, "read")?;
        let at = |bytes: i64| (start as i64 + offset + bytes) as usize;
        let (bounds, mut unwritten) = (pattern.bounds(), None);
        if !self.written.contains_all_in_range(at(bounds.start)..at(bounds.end)) {
            let runs = pattern.footprint();
            runs.zip_runs(&runs, &mut |first, _| {
                let mut run = at(first)..at(first) + runs.run;
                if unwritten.is_none() && !self.written.contains_all_in_range(run.clone()) {
                    unwritten = run.find(|&byte| !self.written[byte]);
                }
            });
        }
        match unwritten {
            Some(byte) => Err(format!("buffer `{buffer}` is read at byte {}, which is unwritten", byte - start)),
            None => Ok(self.bytes.as_ptr().wrapping_add(start).wrapping_offset(offset as isize)),
        }
    }

    /// The address of `offset` in `buffer`, from which the caller must write all of `pattern`.
    pub fn write(&mut self, buffer: Local, offset: i64, pattern: &Pattern) -> Result<*mut u8, Fault> {
        let (start, runs) = (self.locate(buffer, offset, pattern, "write")?, pattern.footprint());
        runs.zip_runs(&runs, &mut |first, _| {
            let first = (start as i64 + offset + first) as usize;
            self.written.insert_range(first..first + runs.run);
        });
        Ok(self.bytes.as_ptr().wrapping_add(start).wrapping_offset(offset as isize))
    }

    pub fn release(&mut self, buffer: Local) -> Result<(), Fault> {
        self.range(buffer).map(|range| self.written.remove_range(range))
    }
}
