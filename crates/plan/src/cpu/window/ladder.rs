//! Builds a long window out of shorter ones, which neighbouring windows share.
//!
//! Every window is built the same way wherever it lies, so a sum has the same bits in any tile, and none subtracts.

use num_integer::gcd;
use rustc_hash::FxHashMap;

use crate::Windows;

/// The most shorter windows that one rung merges.
const MAX_RADIX: usize = 8;
/// A rung ties up registers, which is worth this share of an instruction.
const RUNG_COST: f64 = 0.25;

/// Windows of one length. The first rung of a ladder is the source's elements, and the last is the result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rung {
    /// The windows that it merges, in order: a lower rung, and how many positions further on.
    pub taps: Vec<(usize, usize)>,
    /// The positions from the start of a window to its end.
    pub reach: usize,
    /// Later rungs need its windows only this many positions apart.
    pub step: usize,
}

/// How a window is made of shorter ones of `size` elements.
#[derive(Clone, Copy)]
struct Division {
    size: usize,
    /// Whether one more of them, which overlaps the last, covers what is left over. If not, single elements do.
    overlaps: bool,
}

impl Division {
    /// The offsets, in elements, of the shorter windows and of the single elements in a window of `size`.
    fn offsets(self, size: usize) -> (impl Iterator<Item = usize> + Clone, std::ops::Range<usize>) {
        let covered = size - size % self.size;
        let shorter = (0..covered).step_by(self.size).chain(self.overlaps.then_some(size - self.size));
        (shorter, if self.overlaps { size } else { covered }..size)
    }
}

struct Search {
    /// The lanes and the channels, if neighbouring windows lie side by side in a register rather than each in its own.
    along: Option<(usize, usize)>,
    dilation: usize,
    is_idempotent: bool,
    /// The cheapest way to windows of a size at a step, with its instructions for each source position.
    best: FxHashMap<(usize, usize), (f64, Division)>,
}

impl Search {
    /// The step at which windows of `size`, `step` apart, need the shorter ones of `division`.
    fn lower_step(&self, size: usize, step: usize, division: Division) -> usize {
        if division.size == 1 {
            return 1;
        }
        division.offsets(size).0.fold(step, |step, offset| gcd(step, offset * self.dilation))
    }

    /// The instructions for one vector of windows of `size`, `step` apart.
    fn rung_cost(&self, size: usize, step: usize, division: Division) -> f64 {
        let (shorter, singles) = division.offsets(size);
        let offsets = shorter.chain(singles);
        let merges = (offsets.clone().count() - 1) as f64;
        let Some((lanes, channels)) = self.along else { return merges + RUNG_COST };
        // Each halving of the step shuffles all of the lower rung.
        let thinning = step / self.lower_step(size, step, division);
        let shifts = offsets.filter(|offset| !(offset * self.dilation / step * channels).is_multiple_of(lanes)).count();
        // Elements can often be loaded already shifted. The shifts of one rung may share a further shuffle.
        let shifting = if division.size == 1 { shifts as f64 / 2.0 } else { (shifts + shifts.min(1)) as f64 };
        merges + RUNG_COST + shifting + (thinning * thinning.ilog2() as usize) as f64
    }

    /// Recurses once for each rung.
    fn cost(&mut self, size: usize, step: usize) -> f64 {
        if size == 1 {
            return 0.0;
        }
        if let Some(best) = self.best.get(&(size, step)) {
            return best.0;
        }
        let shorter = (2..=MAX_RADIX).flat_map(|radix| [size / radix, size.div_ceil(radix)]).filter(|&it| it > 1);
        let mut best = (f64::INFINITY, Division { size: 1, overlaps: false });
        for lower in [1].into_iter().chain(shorter) {
            let may_overlap = self.is_idempotent && !size.is_multiple_of(lower);
            for overlaps in [false].into_iter().chain(may_overlap.then_some(true)) {
                let division = Division { size: lower, overlaps };
                let lower_step = self.lower_step(size, step, division);
                let cost = self.rung_cost(size, step, division) / step as f64 + self.cost(lower, lower_step);
                if cost < best.0 {
                    best = (cost, division);
                }
            }
        }
        self.best.insert((size, step), best);
        best.0
    }
}

/// The rungs that reach the sliding `windows` in the fewest instructions.
pub(super) fn ladder(windows: Windows, is_idempotent: bool, along: Option<(usize, usize)>) -> Vec<Rung> {
    let (mut size, mut step, dilation) = (windows.size(), windows.stride(), windows.dilation());
    let mut search = Search { along, dilation, is_idempotent, best: FxHashMap::default() };
    search.cost(size, step);
    let mut descent = Vec::new();
    while size > 1 || descent.is_empty() {
        let division = search.best.get(&(size, step)).map_or(Division { size: 1, overlaps: false }, |best| best.1);
        descent.push((size, step, division));
        (size, step) = (division.size, search.lower_step(size, step, division));
    }
    let rungs = descent.into_iter().rev().enumerate().map(|(lower, (size, step, division))| {
        let (shorter, singles) = division.offsets(size);
        let taps = shorter.map(|at| (lower, at * dilation)).chain(singles.map(|at| (0, at * dilation)));
        Rung { taps: taps.collect(), reach: (size - 1) * dilation + 1, step }
    });
    [Rung { taps: Vec::new(), reach: 1, step: 1 }].into_iter().chain(rungs).collect()
}
