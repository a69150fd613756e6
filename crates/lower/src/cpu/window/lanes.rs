//! A block of a sweep whose vectors run along the windowed axis, so that taps are shuffled into place.
//!
//! The windows of each rung form a *line* of vectors, which starts at the first window that is needed and is not all
//! padding. A tap is a line moved along by some lanes. Under a stride it is first thinned out to one *phase*.

use lanefold_graph::WindowSpan;
use lanefold_kernel::{ANY_LANE, Builder, Value};
use lanefold_plan::cpu::window::Dim;

use super::block::{Block, Known};
use super::moved;
use crate::emitter::Point;
use crate::reducer::Components;
use crate::shuffle::permute;

/// In one row of the block, every `period`th window of a rung, from the one numbered `phase`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Line {
    row: usize,
    rung: usize,
    period: i64,
    phase: i64,
}

impl Line {
    fn whole(row: usize, rung: usize) -> Self {
        Self { row, rung, period: 1, phase: 0 }
    }
}

struct Lines<'e, 'a> {
    block: Block<'e, 'a>,
    lanes: i64,
    channels: i64,
    /// For each rung, the source position of its first window, and its elements.
    extents: Vec<(i64, i64)>,
    known: Known<(Line, i64)>,
}

pub(super) fn reduce(block: Block<'_, '_>) {
    let (sweep, region, results) = (block.sweep, block.region.clone(), block.results.clone());
    let Dim { result, windows, .. } = sweep.dim;
    let (lanes, channels) = (sweep.lanes as i64, sweep.dim.channels as i64);
    let extent = |reach: i64, step: i64| {
        let first = region.start + ((1 - reach - region.start).max(0) + step - 1) / step * step;
        let last = (region.end - reach).min(windows.sources as i64 - 1);
        (first, ((last - first).div_euclid(step) + 1) * channels)
    };
    let elements = results.len() as i64 * channels;
    let mut extents = vec![extent(1, 1)];
    if let [_, between @ .., _] = &sweep.ladder[..] {
        extents.extend(between.iter().map(|rung| extent(rung.reach as i64, rung.step as i64)));
        extents.push((region.start, elements));
    }
    let mut lines = Lines { block, lanes, channels, extents, known: Known::default() };
    for first in (0..elements).step_by(sweep.lanes) {
        let active = lanes.min(elements - first);
        let point = moved(&Point { active: active as usize, ..Point::origin() }, result, first as usize);
        for row in 0..lines.block.rows() {
            let state = match windows.span {
                WindowSpan::Sliding { .. } => lines.vector(Line::whole(row, sweep.ladder.len() - 1), first / lanes),
                WindowSpan::Adaptive => lines.adaptive(row, first..first + active),
            };
            lines.block.write(row, &point, state);
        }
    }
}

impl Lines<'_, '_> {
    /// The vector of `line` with this `number`. It recurses once for each rung and each halving of a period.
    fn vector(&mut self, line: Line, number: i64) -> Option<Components> {
        let Self { lanes, channels, .. } = *self;
        if number < 0 || number * lanes >= self.extents[line.rung].1 {
            return None;
        }
        if let Some(state) = self.known.get(&(line, number)) {
            return state.clone();
        }
        let elements = number * lanes..(number + 1) * lanes;
        let state = if line.period > 1 {
            let factor = if line.period % 2 == 0 && line.period <= 2 * lanes { 2 } else { line.period };
            let period = line.period / factor;
            let picked = |at: i64| (at / channels * factor + line.phase / period) * channels + at % channels;
            self.gather(Line { period, phase: line.phase % period, ..line }, elements.map(picked))
        } else if line.rung > 0 {
            let ladder = &self.block.sweep.ladder;
            let taps = ladder[line.rung].taps.iter().map(|&(rung, offset)| {
                let period = (ladder[line.rung].step / ladder[rung].step) as i64;
                let first =
                    (self.extents[line.rung].0 + offset as i64 - self.extents[rung].0) / ladder[rung].step as i64;
                let start = elements.start + first * channels;
                if rung == 0 && period == 1 && self.can_load(start) {
                    return self.read(line.row, start);
                }
                let shifted = elements.clone().map(|at| at + first.div_euclid(period) * channels);
                self.gather(Line { rung, period, phase: first.rem_euclid(period), ..line }, shifted)
            });
            let taps = taps.collect();
            self.block.merge(taps)
        } else {
            self.read(line.row, elements.start)
        };
        self.known.insert((line, number), state.clone());
        state
    }

    /// Whether a plain load gives a whole vector of the source at `offset`, which is cheaper than a shuffle.
    fn can_load(&self, offset: i64) -> bool {
        let (sweep, (first, needed)) = (self.block.sweep, self.extents[0]);
        let is_plain = sweep.source.iter().all(|&id| self.block.emitter.group.exprs[id].operands.is_empty());
        let last_whole = (sweep.dim.windows.sources as i64 - first) * self.channels - self.lanes;
        is_plain && sweep.folded.is_empty() && (0..needed.min(last_whole + 1)).contains(&offset)
    }

    /// The vector of the source that starts `offset` elements after the block's first.
    fn read(&mut self, row: usize, offset: i64) -> Option<Components> {
        let (dim, lanes) = (self.block.sweep.dim, self.lanes as u8);
        let sources = dim.windows.sources as i64;
        let active = self.lanes.min((sources - self.extents[0].0) * self.channels - offset) as u8;
        let point = Point { active: active.into(), ..Point::origin() };
        let state = self.block.read(row, &moved(&point, dim.source, offset as usize))?;
        if active == lanes || self.block.region.end <= sources {
            return Some(state);
        }
        let pattern = (0..lanes).map(|lane| if lane < active { lane } else { lanes + lane });
        let padded = state.into_iter().zip(self.block.identity());
        Some(padded.map(|(x, identity)| self.block.emitter.b.shuffle(x, identity, pattern.clone())).collect())
    }

    /// The adaptive windows of these `elements` of the block's results.
    fn adaptive(&mut self, row: usize, elements: std::ops::Range<i64>) -> Option<Components> {
        let (Self { lanes, channels, .. }, windows) = (&*self, self.block.sweep.dim.windows);
        let (lanes, channels, first, origin) = (*lanes, *channels, self.block.results.start, self.extents[0].0);
        let taps = (0..windows.size() as i64).map(|tap| {
            let picked = |at: i64| {
                let result = first + (at / channels) as usize;
                let window = windows.region(result..result + 1);
                let is_inside = window.start + tap < window.end;
                if is_inside { (window.start + tap - origin) * channels + at % channels } else { at % lanes - lanes }
            };
            self.gather(Line::whole(row, 0), elements.clone().map(picked))
        });
        let taps = taps.collect();
        self.block.merge(taps)
    }

    /// A vector of these `elements` of `line`; any outside it are the identity.
    fn gather(&mut self, line: Line, elements: impl Iterator<Item = i64>) -> Option<Components> {
        let (identity, mut sources, mut picks) = (self.block.identity(), Vec::new(), Vec::new());
        for element in elements {
            let vector = self.vector(line, element.div_euclid(self.lanes)).unwrap_or_else(|| identity.clone());
            let source = sources.iter().position(|source| *source == vector).unwrap_or_else(|| {
                sources.push(vector);
                sources.len() - 1
            });
            picks.push((source, element.rem_euclid(self.lanes) as usize));
        }
        if sources == [identity.clone()] {
            return None;
        }
        let component = |at: usize| {
            let sources: Vec<Value> = sources.iter().map(|source| source[at]).collect();
            pick(&mut self.block.emitter.b, &sources, &picks)
        };
        Some((0..identity.len()).map(component).collect())
    }
}

/// What [`permute`] gives, by cheaper steps where there are any.
fn pick(b: &mut Builder, sources: &[Value], picks: &[(usize, usize)]) -> Value {
    let (ty, shift) = (b.ty(sources[0]), picks[0].1);
    let lanes = usize::from(ty.lanes);
    let is_shift = picks.iter().enumerate().all(|(at, &pick)| pick == ((at + shift) / lanes, (at + shift) % lanes));
    let has_halves = b.features.vector_bits == 256 && ty.bits() == 256;
    match *sources {
        [only] if is_shift && shift == 0 => only,
        // Within halves a shift is one instruction, and all shifts of a pair share the vector that lies between them.
        [low, high] if is_shift && has_halves => {
            let half = lanes / 2;
            let middle = b.shuffle(low, high, (half..half + lanes).map(|lane| lane as u8));
            let (low, high) = if shift < half { (low, middle) } else { (middle, high) };
            let picked =
                |lane: usize| lane + shift % half + if lane % half + shift % half < half { 0 } else { lanes - half };
            if shift == half { middle } else { b.shuffle(low, high, (0..lanes).map(|lane| picked(lane) as u8)) }
        }
        [_, _, _, ..] if has_halves => {
            // Blends are cheap, so lanes that do not collide are brought into one vector, and then put in order.
            let mut owners = vec![None; lanes];
            if picks.iter().any(|&(source, lane)| *owners[lane].get_or_insert(source) != source) {
                return permute(b, sources, picks);
            }
            let blended = (1..sources.len()).fold(sources[0], |blended, next| {
                let picked = |lane: usize| if owners[lane] == Some(next) { lanes + lane } else { lane };
                b.shuffle(blended, sources[next], (0..lanes).map(|lane| picked(lane) as u8))
            });
            b.shuffle(blended, blended, (0..lanes).map(|lane| picks.get(lane).map_or(ANY_LANE, |pick| pick.1 as u8)))
        }
        _ => permute(b, sources, picks),
    }
}
