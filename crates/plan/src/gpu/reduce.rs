//! Schedules reductions: how many threads share a row, where it stays between passes, and whether blocks share it too.

use lanefold_graph::Result;

use super::passes::Passes;
use super::vector::{Width, Work, forced_unroll};
use super::walk::forced_tile;
use super::{Body, Digit, Gpu, Launch, Reduce, Residence, Walk};
use crate::{Anchor, AxisSet, Choices, ExprId, Group, Kind, Overrides, Setting, Store, WindowDim, Windows};

/// The sizes of a block: the least, the most that long rows take, and the most when there is a need.
const LEAST_THREADS: usize = 128;
const ROW_THREADS: usize = 256;
const MOST_THREADS: usize = 512;
/// The bytes of its widest operand that each thread should have in flight.
const BYTES_IN_FLIGHT: usize = 64;
/// The threads that share a short row, so that together they read whole sectors.
const SHORT_ROW_THREADS: usize = 8;
/// The most registers, units and instructions for which a thread keeps its share of a row unrolled.
const RESIDENT_REGISTERS: usize = 64;
const RESIDENT_UNITS: usize = 64;
const RESIDENT_COST: usize = 8192;
/// A window of at most this many taps is one thread's work, and unrolled.
const SMALL_WINDOW: usize = 32;
/// The most planes of which a thread takes such a window, and the most taps that they have in all.
const PLANES: usize = 4;
const PLANE_TAPS: usize = 64;
/// Each thread of a part takes at least this many units, which pays for the launch that merges parts.
const PART_UNITS: usize = 8;
/// The most parts that may be forced.
pub(super) const MAX_PARTS: usize = 1 << 16;

/// The reductions that one launch is to make.
pub(super) struct Rows {
    pub kept: AxisSet,
    pub row: AxisSet,
    pub windows: Vec<WindowDim>,
    pub passes: Passes,
    pub stores: Vec<Store>,
}

/// How a block's threads lie over rows.
#[derive(Clone)]
pub(super) struct Arrangement {
    /// The axis along which neighbouring threads lie.
    pub fastest: Option<usize>,
    kept: Walk,
    row: Walk,
    width: Width,
    is_inner: bool,
    threads: usize,
    row_threads: usize,
    residence: Residence,
    /// Into how many parts each row is cut.
    pub parts: usize,
    /// Those of the second pass, if each part makes it along with the first.
    pub deviations: Option<Vec<(ExprId, ExprId)>>,
}

impl Rows {
    /// The positions of a row, or the taps of a window.
    fn row_walk(&self, group: &Group, fastest: Option<usize>, lanes: usize) -> Walk {
        let mut walk = Walk::new(group, self.row, fastest, lanes);
        for digit in &mut walk.digits {
            if let Some(&dim) = self.windows.iter().find(|dim| dim.source == digit.axis) {
                let windows = Windows::of(group, dim);
                *digit = Digit { count: windows.size(), step: windows.dilation(), ..*digit };
            }
        }
        walk
    }

    /// The axis along which neighbouring threads lie, and the same if it can be a vector.
    fn fastest(&self, work: &Work<'_>) -> (Option<usize>, Option<usize>) {
        let is_fold = work.group.anchor == Anchor::Fold;
        let best = work.fastest(if is_fold { self.kept } else { self.kept | self.row }, false);
        match self.windows.iter().find(|dim| [Some(dim.source), Some(dim.result)].contains(&best)) {
            None => (best, best),
            Some(&dim) => {
                let (windows, taps) = (Windows::of(work.group, dim), self.row_walk(work.group, None, 1).units());
                // Small or overlapping windows are read in runs by the threads of neighbouring results.
                let is_run = taps > SMALL_WINDOW && (windows.results == 1 || windows.stride() >= SHORT_ROW_THREADS);
                (Some(if is_run { dim.source } else { dim.result }), None)
            }
        }
    }

    /// If rows are small windows: the axis outside them, and how many of its planes a thread should take. One window
    /// alone keeps too few bytes in flight, and spends most of its instructions on addresses.
    fn planes(&self, group: &Group, gpu: &Gpu) -> Option<(usize, usize)> {
        let taps = self.row_walk(group, None, 1).units().max(1);
        let axis = self.kept.iter().rfind(|&axis| self.windows.iter().all(|dim| dim.result != axis))?;
        let affordable = (group.volume(self.kept) / gpu.capacity()).min(group.axes[axis].extent);
        let planes = PLANES.min(PLANE_TAPS / taps).min(affordable).max(1);
        (!self.windows.is_empty() && taps <= SMALL_WINDOW).then_some((axis, 1 << planes.ilog2()))
    }

    /// Chooses how threads lie over the rows.
    pub fn arrange(&self, group: &Group, gpu: &Gpu, forced: &Overrides, choices: &mut Choices) -> Result<Arrangement> {
        let work = Work::new(group, [], &self.stores);
        let (fastest, adjacent) = self.fastest(&work);
        let (vector_axis, width) = match self.planes(group, gpu).filter(|_| adjacent.is_none()) {
            Some((axis, planes)) => (Some(axis), work.strided_width(axis, planes, forced, choices)?),
            None => (adjacent, work.width(adjacent, (1, &[]), forced, choices)?),
        };
        let is_inner = fastest.is_some_and(|axis| self.row.contains(axis));
        let kept = Walk::new(group, self.kept, fastest, 1).in_vectors(vector_axis, width.lanes);
        let row = self.row_walk(group, fastest, width.lanes);
        let forced_parts = self.forced_parts(group, forced, row.units().max(1))?;
        let (results, units) = (kept.units(), row.units().max(1).div_ceil(forced_parts.unwrap_or(1)));
        let forced_threads = gpu.forced_threads(forced, true)?;

        // Threads along the results must still read whole lines.
        let columns = if is_inner { 1 } else { (Gpu::LINE_BYTES / width.bytes).clamp(1, gpu.warp_threads) };
        let columns = columns.min(results.next_power_of_two());
        let is_serial = group.anchor == Anchor::Fold || !self.windows.is_empty() && units <= SMALL_WINDOW;
        let most = if is_serial { 1 } else { (forced_threads.unwrap_or(MOST_THREADS) / columns).max(1) };
        let mut row_threads = 1;
        if is_inner && units * width.bytes >= Gpu::SECTOR_BYTES {
            let sharing = units.div_ceil(work.unroll(width, BYTES_IN_FLIGHT).max(2)).next_power_of_two();
            row_threads = sharing.max(SHORT_ROW_THREADS.min(1 << units.ilog2())).min(ROW_THREADS).min(most);
        }
        while row_threads < most && units > 2 * row_threads && results.saturating_mul(3 * row_threads) < gpu.capacity()
        {
            row_threads *= 2;
        }
        let with = |row_threads: usize| {
            let all = results.next_power_of_two().saturating_mul(row_threads).max(gpu.warp_threads);
            let threads = forced_threads.unwrap_or((row_threads * columns).max(LEAST_THREADS).min(all));
            let (kept, row, residence) = (kept.clone(), row.clone(), Residence::Memory);
            Arrangement {
                fastest,
                kept,
                row,
                width,
                is_inner,
                threads,
                row_threads,
                residence,
                parts: 1,
                deviations: None,
            }
        };
        let mut it = with(row_threads);
        if self.passes.count() > 1 && forced_parts.is_none_or(|parts| parts == 1) {
            let wider = (row_threads.ilog2()..=most.ilog2()).map(|power| with(1 << power));
            let in_registers = wider.into_iter().find(|it| self.fits_registers(&work, it));
            let in_registers = in_registers.map(|it| Arrangement { residence: Residence::Registers, ..it });
            // Such a block may have its multiprocessor to itself, and then needs all the threads that it can have.
            let alone = (forced_threads.unwrap_or(Gpu::MAX_THREADS) / columns).min(units.next_power_of_two()).max(1);
            it = in_registers.or_else(|| self.in_shared_memory(group, gpu, with(alone))).unwrap_or(it);
        }
        while self.exchange(group, gpu, &it).1 > gpu.shared_bytes {
            it = with(it.row_threads / 2);
        }

        let blocks = results.div_ceil(it.threads / it.row_threads).max(1);
        let useful = (gpu.capacity() / it.threads / blocks).min(units / it.row_threads / PART_UNITS);
        let may_split = it.residence == Residence::Memory && !is_serial;
        it.parts = forced_parts.unwrap_or(if may_split && useful >= 4 { useful } else { 1 });
        it.deviations = self.passes.deviations(group).filter(|_| it.parts > 1 && forced.vector_width.is_none());
        if it.deviations.is_some()
            && forced_parts.is_none()
            && let Some(parts) = self.resident_parts(&work, &it)
        {
            (it.parts, it.residence) = (parts, Residence::Registers);
        }
        self.note(group, &it, forced, choices);
        Ok(it)
    }

    /// The number of parts that are each so short that they stay in registers, and are read once for both passes.
    fn resident_parts(&self, work: &Work<'_>, it: &Arrangement) -> Option<usize> {
        let (lanes, words) = (it.width.lanes, self.passes.live_words(work.group, self.row).max(1));
        let steps = (RESIDENT_REGISTERS / 2 / lanes.max(2) / words).max(1);
        let parts = it.row.units().div_ceil(it.row_threads * steps);
        (parts <= MAX_PARTS && steps * lanes * work.cost() <= RESIDENT_COST).then_some(parts.max(2))
    }

    fn note(&self, group: &Group, it: &Arrangement, forced: &Overrides, choices: &mut Choices) {
        if group.anchor != Anchor::Fold {
            let reason =
                if it.parts > 1 { "there are too few results to fill the device" } else { "a block takes whole rows" };
            choices.note(forced, "split", Setting::Count(it.parts), reason);
        }
        let has_outer_rows = it.row.digits.len() > 1 && !it.kept.digits.is_empty();
        let (layout, reason) = match it.is_inner {
            true if has_outer_rows => ("3-d", "rows are adjacent in memory, in several runs"),
            true => ("inner", "neighbouring threads read along a row"),
            false => ("outer", "neighbouring threads read for neighbouring results"),
        };
        choices.note(forced, "layout", Setting::Word(layout), reason);
        choices.note(forced, "threads_per_block", Setting::Count(it.threads), "several blocks share a multiprocessor");
        let reason = "enough to read whole lines, fill the device and hold the row";
        choices.note(forced, "threads_per_row", Setting::Count(it.row_threads), reason);
        if self.passes.count() > 1 {
            let (place, reason) = match it.residence {
                Residence::Registers => ("registers", "the row is read once"),
                Residence::Shared(_) => ("shared", "the row is read once, and is too long for registers"),
                Residence::Memory => ("memory", "the row is split or too long to keep, so each pass reads it"),
            };
            choices.note(forced, "row_kept_in", Setting::Word(place), reason);
        }
    }

    /// The parts that a forced split or tile asks for, of a row of `units`.
    fn forced_parts(&self, group: &Group, forced: &Overrides, units: usize) -> Result<Option<usize>> {
        let tiles =
            |tile: Vec<usize>| self.row.iter().map(|axis| group.axes[axis].extent.div_ceil(tile[axis])).product();
        let by_tile = forced_tile(group, forced)?.filter(|_| self.windows.is_empty()).map(tiles);
        let parts = Overrides::count("split", forced.split, MAX_PARTS, "parts")?.or(by_tile);
        Ok(parts.filter(|_| group.anchor != Anchor::Fold).map(|parts: usize| parts.clamp(1, units.min(MAX_PARTS))))
    }

    fn fits_registers(&self, work: &Work<'_>, it: &Arrangement) -> bool {
        let (units, lanes) = (it.row.units().div_ceil(it.row_threads), it.width.lanes);
        // A narrow access costs a register for its address or guard as well.
        let registers = units * (lanes * self.passes.live_words(work.group, self.row)).max(2);
        registers <= RESIDENT_REGISTERS.min(Gpu::data_registers(it.threads))
            && units <= RESIDENT_UNITS
            && units * lanes * work.cost() <= RESIDENT_COST
    }

    /// `it` with the loads that several passes need in shared memory, if they fit.
    fn in_shared_memory(&self, group: &Group, gpu: &Gpu, it: Arrangement) -> Option<Arrangement> {
        let elements = it.row.units().div_ceil(it.row_threads).saturating_mul(it.threads * it.width.lanes);
        let mut bytes = 0usize;
        let place = |id: ExprId| {
            let start = bytes;
            bytes = bytes.saturating_add(elements.saturating_mul(group.lossless_dtype(id).bytes()));
            (id, start)
        };
        let loads: Vec<_> = self.passes.repeated_loads(group, self.row).into_iter().map(place).collect();
        let fits = !loads.is_empty() && bytes <= gpu.shared_bytes;
        Some(Arrangement { residence: Residence::Shared(loads), ..it })
            .filter(|it| fits && self.exchange(group, gpu, it).1 <= gpu.shared_bytes)
    }

    /// The states of each pass with their places in shared memory, which follow the resident row, and where they end.
    fn exchange(&self, group: &Group, gpu: &Gpu, it: &Arrangement) -> (Vec<Vec<(ExprId, usize)>>, usize) {
        let mut bytes = match &it.residence {
            Residence::Shared(loads) => {
                let sizes: usize = loads.iter().map(|load| group.lossless_dtype(load.0).bytes()).sum();
                it.row.units().div_ceil(it.row_threads) * it.threads * it.width.lanes * sizes
            }
            _ => 0,
        };
        let columns = it.threads / it.row_threads;
        let warps = it.row_threads / row_lanes(gpu.warp_threads, it.is_inner, it.row_threads, columns);
        let elements = if warps > 1 { warps * columns * it.kept.lanes() } else { 0 };
        let mut place = |&state: &ExprId| {
            let start = bytes;
            bytes += (elements * group.lossless_dtype(state).bytes()).next_multiple_of(Gpu::ACCESS_BYTES);
            (state, start)
        };
        (self.passes.states.iter().map(|states| states.iter().map(&mut place).collect()).collect(), bytes)
    }

    /// The launch for an arrangement. With a `part` axis, each position of that takes its share of each row.
    pub fn launch(
        self,
        group: &Group,
        gpu: &Gpu,
        (it, part): (&Arrangement, Option<usize>),
        forced: &Overrides,
        choices: &mut Choices,
    ) -> Result<Launch> {
        let work = Work::new(group, [], &self.stores);
        let steps = it.row.units().div_ceil(it.row_threads * it.parts);
        let is_small_window = !self.windows.is_empty() && steps * it.width.lanes * work.cost() <= RESIDENT_COST / 4;
        let most =
            if is_small_window && steps <= SMALL_WINDOW { steps } else { work.unroll(it.width, BYTES_IN_FLIGHT) };
        let natural = steps.div_ceil(steps.div_ceil(most.max(1)).max(1)).max(1);
        let unroll = forced_unroll(forced, it.width.lanes)?.unwrap_or(natural);
        choices.note(forced, "unroll", Setting::Count(unroll), "that many loads keep memory busy");

        let (mut kept, columns) = (it.kept.clone(), it.threads / it.row_threads);
        if let Some(axis) = part {
            kept.digits.insert(0, Digit { axis, count: it.parts, step: 1 });
        }
        let outermost = it.row.digits.first().map(|digit| digit.axis);
        let reduced =
            |axis: usize| group.axes[axis].extent.div_ceil(if Some(axis) == outermost { it.parts } else { 1 });
        let kept = kept.sharded(group, (columns, reduced), forced_tile(group, forced)?.as_deref(), forced, choices);
        let (passes, shared_bytes) = self.exchange(group, gpu, it);
        let Arrangement { row, is_inner, threads, row_threads, residence, .. } = it.clone();
        let (blocks, Self { windows, stores, .. }) = (kept.units().div_ceil(columns), self);
        let reduce = Reduce { kept, row, windows, row_threads, is_inner, unroll, steps, part, passes, residence };
        Ok(Launch { blocks, threads, shared_bytes, stores, body: Body::Reduce(reduce) })
    }
}

/// How many of the `row_threads` of a row are in one warp, when a block has `columns` rows.
pub fn row_lanes(warp_threads: usize, is_inner: bool, row_threads: usize, columns: usize) -> usize {
    row_threads.min(if is_inner { warp_threads } else { (warp_threads / columns).max(1) })
}

/// Whether `id` must be evaluated by branches or loops of its own, so that what it needs is not known outside.
pub(super) fn is_closed(group: &Group, id: ExprId) -> bool {
    matches!(group.exprs[id].kind, Kind::Cut { .. } | Kind::Reduce { .. })
}
