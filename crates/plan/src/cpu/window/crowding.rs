//! How many lines of a block compete for one set of the first-level cache.
//!
//! With 1,024 channels of f32, every element of a window lies in the same set. The figures here are nominal, because
//! they decide which axes are reduced together.

use super::pooling::Pooling;
use super::stage::Dim;
use crate::{Access, Cpu};

/// The sets of a first-level cache, which together span a page.
const SETS: usize = 64;
/// The lines that a set holds, less one for what is on its way in.
pub(super) const WAYS: usize = 7;

/// The most lines in one set, for `count` positions along each axis.
fn lines_in_a_set(access: &Access, positions: impl Iterator<Item = (usize, usize)>) -> usize {
    let mut lines = [0; SETS];
    lines[0] = 1;
    for (axis, count) in positions {
        let stride = access.stride(axis).unsigned_abs() as usize % (SETS * Cpu::LINE_BYTES);
        let count = if access.stride(axis).unsigned_abs() < Cpu::LINE_BYTES as u64 { 1 } else { count.min(SETS) };
        let from = |set: usize, at: usize| lines[(set + at * stride / Cpu::LINE_BYTES) % SETS];
        lines = std::array::from_fn(|set| (0..count).map(|at| from(set, at)).fold(0, usize::saturating_add));
    }
    lines.into_iter().max().unwrap_or(0)
}

/// The most lines of the source in one set, for a block with this many results along each of some axes.
pub(super) fn lines_read(pooling: &Pooling, block: &[(Dim, usize)]) -> usize {
    let sources = |&(Dim { source, windows, .. }, results): &(Dim, usize)| {
        (source, windows.region_length(results).min(results * windows.size()).min(windows.sources))
    };
    pooling.main_read().map_or(0, |read| lines_in_a_set(read, block.iter().map(sources)))
}

/// The same for the block's results.
pub(super) fn lines_written(pooling: &Pooling, block: &[(Dim, usize)]) -> usize {
    lines_in_a_set(&pooling.group.stores[0].access, block.iter().map(|&(dim, results)| (dim.result, results)))
}
