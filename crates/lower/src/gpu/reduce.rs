//! The skeleton of reductions. A state is merged within a thread, then a warp, then a block, always in one order.

use std::ops::Range;

use lanefold_graph::{MAX_SUM_CHAIN, Scalar};
use lanefold_kernel::{Compare, Condition, Gpu, Type, Value};
use lanefold_plan::gpu::{Reduce, Residence, row_lanes};
use lanefold_plan::{Combine, ExprId, Kind, Store};
use lanefold_scalar as scalar;

use super::guarded::roots;
use super::site::{Site, Unit, below};
use super::{Block, combine, divide, shared};
use crate::emitter::Emitter;
use crate::loops::State;
use crate::reducer::{Accumulator, Components};

/// The most additions into one float accumulator, which leaves room for a remainder.
const CHAIN: usize = MAX_SUM_CHAIN / 2;

struct Rows<'a> {
    block: Block<'a>,
    plan: &'a Reduce,
    /// The rows of a block, and which of them is this thread's.
    columns: usize,
    column: Value,
    /// The thread's number among those of its row.
    member: Value,
    kept: Site,
    /// The thread's first unit of the row, and a bound on that of any thread.
    first: (Value, usize),
    /// The sites of the whole row, where it stays in registers.
    resident: Vec<Site>,
}

/// One pass over a row.
struct Pass<'a> {
    is_first: bool,
    accumulators: Vec<Accumulator<'a>>,
    stores: Vec<Store>,
    roots: Vec<ExprId>,
}

pub(super) fn lower<'a>(e: &mut Emitter<'a>, block: Block<'a>, plan: &'a Reduce) {
    let (mut rows, exprs) = (Rows::new(e, block, plan), &e.group.exprs);
    for (number, states) in plan.passes.iter().enumerate() {
        let mut accumulators: Vec<Accumulator> = Vec::new();
        for (accumulator, _) in states.iter().map(|state| Accumulator::of(exprs, state.0)) {
            if !accumulators.contains(&accumulator) {
                accumulators.push(accumulator);
            }
        }
        let roots = accumulators.iter().flat_map(|it| it.operands).copied().collect();
        let pass = Pass { is_first: number == 0, accumulators, stores: Vec::new(), roots };
        let state = rows.sweep(e, &pass);
        rows.finish(e, &pass, states, state);
    }
    let (stores, results): (Vec<_>, Vec<_>) =
        block.launch.stores.iter().cloned().partition(|it| it.covers(plan.row.axes()));
    if !stores.is_empty() {
        rows.sweep(
            e,
            &Pass { is_first: plan.passes.is_empty(), accumulators: Vec::new(), roots: roots(&stores), stores },
        );
    }
    rows.store_results(e, &results);
}

impl<'a> Pass<'a> {
    /// `each` accumulator's share of `states`, which lie end to end, made into a new share.
    fn map(&self, states: &[&[Value]], mut each: impl FnMut(Accumulator<'a>, &[&[Value]]) -> Components) -> State {
        let mut result = State::new();
        for &accumulator in &self.accumulators {
            let shares: Vec<&[Value]> =
                states.iter().map(|it| &it[result.len()..][..accumulator.components()]).collect();
            result.extend(each(accumulator, &shares));
        }
        result
    }

    fn merge(&self, e: &mut Emitter<'_>, a: &[Value], b: &[Value]) -> State {
        self.map(&[a, b], |accumulator, shares| accumulator.merge(e, shares[0], shares[1]))
    }
}

impl<'a> Rows<'a> {
    fn new(e: &mut Emitter<'a>, block: Block<'a>, plan: &'a Reduce) -> Self {
        let (threads, b) = (block.launch.threads, &mut e.b);
        let columns = threads / plan.row_threads;
        let (slow, fast) = divide(b, block.thread, threads, if plan.is_inner { plan.row_threads } else { columns });
        let (column, member) = if plan.is_inner { (slow, fast) } else { (fast, slow) };
        let base = combine(b, &[(block.number, columns), (column, 1)]);
        let unit = Unit { base, ahead: 0, end: block.launch.blocks * columns };
        let kept = Site::new(e, plan.kept.vector.or(plan.row.vector)).at(e, &plan.kept, unit);
        let mut first = (member, plan.row_threads);
        if let Some(axis) = plan.part {
            let ((part, _), length) = (kept.spot.position(&mut e.b, axis), plan.steps * plan.row_threads);
            first =
                (combine(&mut e.b, &[(part, length), (member, 1)]), (e.group.axes[axis].extent - 1) * length + first.1);
        }
        Self { block, plan, columns, column, member, kept, first, resident: Vec::new() }
    }

    /// The site of the thread's step `step + ahead`, which is at most `last`.
    fn site(&self, e: &mut Emitter<'_>, step: Value, ahead: usize, last: usize) -> Site {
        let threads = self.plan.row_threads;
        let base = combine(&mut e.b, &[(self.first.0, 1), (step, threads)]);
        let mut site =
            self.kept.at(e, &self.plan.row, Unit { base, ahead: ahead * threads, end: self.first.1 + last * threads });
        self.plan.windows.iter().for_each(|&dim| site.place_window(e, dim));
        site
    }

    fn start(&self, e: &mut Emitter<'_>, pass: &Pass<'_>) -> State {
        self.kept.clone().enter(e, |e, spot| {
            pass.map(&[], |accumulator, _| {
                let mut state = accumulator.start(e, &spot.point);
                // A window, or its parts, need not hold position zero, so any of its own must win a tie with the start.
                if let (Combine::Merge(_), [_, position]) = (&accumulator.reduction.combine, accumulator.operands)
                    && !matches!(e.group.exprs[*position].kind, Kind::Index(_))
                {
                    state[1] =
                        scalar::constant(&mut e.b, Scalar::highest(e.group.exprs[*position].dtype), spot.point.active);
                }
                state
            })
        })
    }

    /// Runs `pass` over the thread's share of the row.
    fn sweep(&mut self, e: &mut Emitter<'a>, pass: &Pass<'_>) -> State {
        let (&Reduce { steps, unroll, row_threads, .. }, zero) = (self.plan, e.b.index(0));
        self.kept.hoist(e, &pass.roots, self.plan.row.axes());
        let mut state = self.start(e, pass);
        if self.plan.residence == Residence::Registers {
            let mut sites = std::mem::take(&mut self.resident);
            if pass.is_first {
                sites = (0..steps).map(|step| self.site(e, zero, step, step)).collect();
            }
            sites.iter_mut().for_each(|site| site.inherit(&self.kept));
            for sites in sites.chunks_mut(if pass.is_first { steps.max(1) } else { unroll }) {
                state = self.visit(e, pass, sites, state);
            }
            self.resident = sites;
            return state;
        }
        // A ragged last step stays out of the loop, which then needs no guards.
        let is_ragged = !self.plan.row.units().is_multiple_of(row_threads);
        let trips = if steps <= unroll { 0 } else { (steps - usize::from(is_ragged)) / unroll };
        state = self.trips(e, pass, (zero, trips), trips * unroll, state);
        self.trip(e, pass, (zero, trips * unroll..steps), 0, state)
    }

    /// `count` trips from the step `first`, all before the step `end`. A long float sum is a tree of them.
    fn trips(
        &self,
        e: &mut Emitter<'a>,
        pass: &Pass<'_>,
        (first, count): (Value, usize),
        end: usize,
        state: State,
    ) -> State {
        let unroll = self.plan.unroll;
        let (mut block, is_float) = (1, pass.accumulators.iter().any(|it| it.is_float_sum(&e.group.exprs)));
        if is_float && count * unroll > CHAIN {
            block = CHAIN / unroll;
            while count > block * CHAIN {
                block *= CHAIN;
            }
        }
        let add_block = |e: &mut Emitter<'a>, first: Value, count: usize, state: State| {
            if block == 1 {
                return self.trip(e, pass, (first, 0..unroll), end - unroll, state);
            }
            let start = self.start(e, pass);
            let sum = self.trips(e, pass, (first, count), end, start);
            pass.merge(e, &state, &sum)
        };
        let length = e.b.index((count / block * block * unroll) as i64);
        let range = [first, e.b.add(first, length), e.b.index((block * unroll) as i64)];
        let state = match count / block {
            0 => state,
            1 => add_block(e, first, block, state),
            _ => e.repeat(range, state, &mut |e, &first, state| add_block(e, first, block, state)),
        };
        if count % block == 0 { state } else { add_block(e, range[1], count % block, state) }
    }

    /// The steps that are `ahead` of `step`, which is at most `last`.
    fn trip(
        &self,
        e: &mut Emitter<'_>,
        pass: &Pass<'_>,
        (step, ahead): (Value, Range<usize>),
        last: usize,
        state: State,
    ) -> State {
        let mut sites: Vec<Site> = ahead.clone().map(|ahead| self.site(e, step, ahead, last + ahead)).collect();
        let Residence::Shared(loads) = &self.plan.residence else { return self.visit(e, pass, &mut sites, state) };
        if pass.is_first {
            sites.iter_mut().for_each(|site| site.fetch(e, &pass.roots));
        }
        // Each thread reads back only what it wrote, so this needs no barrier.
        for (site, ahead) in sites.iter_mut().zip(ahead) {
            for &(load, offset) in loads {
                let (dtype, threads) = (e.group.lossless_dtype(load), self.block.launch.threads);
                let vector = site.spot.vector.filter(|vector| e.group.exprs.axes(load).contains(vector.axis));
                let lanes = vector.map_or(1, |vector| vector.count);
                let bytes = lanes * dtype.bytes();
                let terms = [(self.block.thread, bytes), (step, threads * bytes)];
                let address = shared(&mut e.b, offset + ahead * threads * bytes, &terms);
                if pass.is_first {
                    let stored = site.stored(e, load, dtype);
                    e.b.store(address, stored, lanes);
                } else {
                    let stored = e.b.load(Type::new(scalar::stored_elem(dtype), lanes), address, lanes);
                    let value = scalar::from_stored(&mut e.b, dtype, stored);
                    site.assume(e, load, value);
                }
            }
        }
        self.visit(e, pass, &mut sites, state)
    }

    /// Issues the loads of all `sites`, and then steps the accumulators and makes the stores at each.
    fn visit(&self, e: &mut Emitter<'_>, pass: &Pass<'_>, sites: &mut [Site], mut state: State) -> State {
        sites.iter_mut().for_each(|site| site.fetch(e, &pass.roots));
        for site in sites {
            site.store(e, &pass.stores);
            state = site.enter(e, |e, spot| {
                spot.evaluate(e, &pass.roots);
                let next = pass.map(&[&state], |accumulator, shares| accumulator.step(e, shares[0], &spot.point));
                let is_in_row = (spot.inside, spot.tail) == (self.kept.spot.inside, self.kept.spot.tail);
                let Some(inside) = spot.lanes_inside(&mut e.b).filter(|_| !is_in_row) else { return next };
                next.iter().zip(&state).map(|(&next, &old)| e.b.select(inside, next, old)).collect()
            });
        }
        state
    }

    /// Merges `state` over the lanes and threads of the row, and makes the `results` known to them all.
    fn finish(&mut self, e: &mut Emitter<'_>, pass: &Pass<'_>, results: &[(ExprId, usize)], mut state: State) {
        let (&Reduce { is_inner, row_threads, .. }, exprs) = (self.plan, &e.group.exprs);
        let slot = |id: ExprId| {
            let (accumulator, component) = Accumulator::of(exprs, id);
            pass.accumulators.iter().take_while(|&&it| it != accumulator).map(|it| it.components()).sum::<usize>()
                + component
        };
        if self.plan.row.vector.is_some() {
            state = pass.map(&[&state], |accumulator, shares| accumulator.merge_lanes(e, shares));
        }
        let lanes = row_lanes(self.block.warp_threads, is_inner, row_threads, self.columns);
        state = self.across_lanes(e, pass, state, lanes);
        if let warps @ 2.. = row_threads / lanes {
            let (warp, lane) = divide(&mut e.b, self.member, row_threads, lanes);
            let width = self.plan.kept.lanes();
            let place = |e: &mut Emitter<'_>, (id, offset): (ExprId, usize), warp: Value, ahead: usize| {
                let dtype = e.group.lossless_dtype(id);
                let (bytes, line) = (width * dtype.bytes(), self.columns * width * dtype.bytes());
                (dtype, shared(&mut e.b, offset + ahead * line, &[(warp, line), (self.column, bytes)]))
            };
            let is_first = Condition(Compare::Eq, lane, e.b.index(0));
            e.when(is_first, State::new(), |e, nothing| {
                for &result in results {
                    let (dtype, address) = place(e, result, warp, 0);
                    let stored = scalar::to_stored(&mut e.b, dtype, state[slot(result.0)]);
                    e.b.store(address, stored, width);
                }
                nothing
            });
            e.b.gpu(Gpu::Barrier);
            let (_, warp) = divide(&mut e.b, lane, lanes, warps);
            for ahead in (0..warps).step_by(lanes) {
                let mut other = state.clone();
                for &result in results {
                    let (dtype, address) = place(e, result, warp, ahead);
                    let stored = e.b.load(Type::new(scalar::stored_elem(dtype), width), address, width);
                    other[slot(result.0)] = scalar::from_stored(&mut e.b, dtype, stored);
                }
                state = if ahead == 0 { other } else { pass.merge(e, &state, &other) };
            }
            state = self.across_lanes(e, pass, state, lanes.min(warps));
        }
        results.iter().for_each(|&(id, _)| self.kept.assume(e, id, state[slot(id)]));
    }

    /// `state` merged over this many neighbouring threads of the row, which are in one warp.
    fn across_lanes(&self, e: &mut Emitter<'_>, pass: &Pass<'_>, state: State, lanes: usize) -> State {
        let apart = if self.plan.is_inner { 1 } else { self.columns };
        (0..lanes.ilog2()).fold(state, |state, power| {
            let other: State = state.iter().map(|&it| e.b.gpu(Gpu::Butterfly(it, (apart << power) as u8))).collect();
            pass.merge(e, &state, &other)
        })
    }

    /// Has the first thread of each row make `stores`.
    fn store_results(&mut self, e: &mut Emitter<'_>, stores: &[Store]) {
        if self.plan.row_threads > 1 {
            // The others may have read what is about to be written over.
            let (exprs, values) = (&e.group.exprs, roots(&self.block.launch.stores));
            let mut loads = exprs.needed(values, |_| false).into_iter().filter_map(|id| exprs.access(id));
            if loads.any(|load| stores.iter().any(|store| store.access.memory == load.memory)) {
                e.b.gpu(Gpu::Barrier);
            }
            let is_first = below(&mut e.b, self.member, 0, 1);
            self.kept.spot.require(&mut e.b, is_first);
        }
        self.kept.store(e, stores);
    }
}
