//! Chooses how many results a sweep unrolls. That never changes a result's bits.

use lanefold_graph::WindowSpan;
use num_integer::gcd;

use super::Vectors;
use super::crowding::{WAYS, lines_read, lines_written};
use super::passes::{Method, Pass, Passes};
use super::pooling::Pooling;
use crate::{Cpu, Windows};

/// The most results in a block across vectors, and the most vectors of source in a block along them.
const MAX_BLOCK: usize = 24;
/// The most vectors in all the rows of a block.
const MAX_UNROLLED_VECTORS: usize = 32;
/// A row of at most this many vectors has less work than finding its taps takes.
const SHORT_ROW: usize = 2;

/// What blocks are chosen for.
pub(super) struct Blocks<'a> {
    pub pooling: &'a Pooling,
    pub passes: &'a Passes,
    pub cpu: &'a Cpu,
    pub vectors: Vectors,
}

/// The results that share elements with one before them.
fn sharers(windows: Windows) -> usize {
    windows.overlap().div_ceil(windows.stride())
}

/// `block`, or the whole axis if it is little more than the two ends, which would have code of their own anyway.
fn or_whole(windows: Windows, block: usize) -> usize {
    if windows.results <= 2 * block + sharers(windows).min(block) { windows.results } else { block }
}

/// The results to unroll if each has a vector of its own.
pub(super) fn block_across(windows: Windows) -> usize {
    or_whole(windows, (2 * sharers(windows)).clamp(1, MAX_BLOCK))
}

impl Blocks<'_> {
    /// The results that `pass` would best unroll: enough that little of their overlap with the next is done twice.
    pub fn preferred(&self, pass: &Pass) -> usize {
        let (windows, channels, lanes) = (pass.swept.windows, pass.dim.channels, self.vectors.lanes);
        if pass.method == Method::EachWindow {
            return 1;
        } else if windows.span == WindowSpan::Adaptive {
            let is_whole = pass.dim.result == self.passes.vector() || self.fits(pass, windows.results, 1);
            return if is_whole { windows.results } else { 1 };
        } else if pass.dim.result != self.passes.vector() {
            let fits = |&block: &usize| pass.folded.is_empty() || self.fits(pass, block, 1 + sharers(windows) / 2);
            let most = block_across(windows);
            return [most, most.min(4), most.min(2)].into_iter().find(fits).unwrap_or(1);
        }
        let results =
            |vectors: usize| (vectors * lanes).div_ceil(channels).next_multiple_of(lanes / gcd(lanes, channels));
        if let Some(vectors) = self.vectors.unroll {
            return results(vectors).min(windows.results);
        }
        let most = (MAX_BLOCK / windows.stride() / (1 + pass.folded.len())).max(1);
        or_whole(windows, results((4 * (sharers(windows) * channels).div_ceil(lanes).max(1)).min(most)))
    }

    /// The results that `pass` unrolls in `tile`: along its own axis, and along the last folded one.
    pub fn within(&self, pass: &Pass, tile: &[usize]) -> [usize; 2] {
        let (mut block, results) = (self.preferred(pass), tile[pass.dim.result] / pass.dim.channels);
        if results < pass.dim.windows.results && !results.is_multiple_of(block) {
            block = (1..=2 * block).rfind(|&divisor| results.is_multiple_of(divisor)).unwrap_or(1);
        }
        [block, pass.folded.last().map_or(1, |dim| self.rows(pass, block, dim.windows, tile[dim.result]))]
    }

    /// The results of the last folded axis to unroll, out of a `tile` of them.
    fn rows(&self, pass: &Pass, block: usize, windows: Windows, tile: usize) -> usize {
        let is_along = pass.dim.result == self.passes.vector();
        let vectors = match is_along {
            true => (block * pass.dim.channels * pass.dim.windows.stride()).div_ceil(self.vectors.lanes),
            false => block * self.vectors.unroll.unwrap_or(1),
        };
        // Each row keeps its neighbouring vectors in registers. Memory is read fastest as one stream.
        let most = match windows.overlap() >= windows.stride() && !self.pooling.outgrows(self.cpu) {
            _ if is_along && vectors <= SHORT_ROW => MAX_BLOCK,
            true => self.cpu.vector_registers / 4,
            false => 1,
        };
        let most = most.min(MAX_UNROLLED_VECTORS / vectors / pass.folded.len()).min(tile);
        if most == windows.results && self.fits(pass, block, most) {
            return most;
        }
        // Rows that are left over, like those that meet padding, are done singly.
        let inside = tile.min(windows.interior().len());
        let reads =
            |rows: usize| inside / rows * (windows.region_length(rows) + 1) + inside % rows * 2 * windows.size();
        let candidates = (1..=most.min(inside)).filter(|&rows| self.fits(pass, block, rows));
        candidates.min_by_key(|&rows| reads(rows)).unwrap_or(1)
    }

    /// Whether the first-level cache holds a block of `pass` that has this many `rows`.
    fn fits(&self, pass: &Pass, block: usize, rows: usize) -> bool {
        let folded = pass.folded.iter().rev().enumerate().map(|(at, &dim)| (dim, if at == 0 { rows } else { 1 }));
        let block: Vec<_> = folded.chain([(pass.dim, block)]).collect();
        self.passes.stages_source || lines_read(self.pooling, &block) + lines_written(self.pooling, &block) <= WAYS
    }
}
