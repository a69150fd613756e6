//! The skeleton of matrix products: a pipeline of tiles through shared memory, and then the stores.

mod multiply;

use lanefold_kernel::{Address, Binary, Compare, Condition, Convert, Elem, Gpu, Type, Value};
use lanefold_plan::gpu::{Product, Tile, Walk};
use lanefold_scalar as scalar;

use self::multiply::Worker;
use super::guarded::roots;
use super::site::{Site, Unit};
use super::{Block, combine, divide, shared};
use crate::emitter::Emitter;
use crate::loops::State;

/// Blocks that follow each other take this many tiles along M before the next along N, so that they share both
/// factors in the cache.
const BAND: usize = 8;
/// The most sites that a thread has at once while it moves a tile.
const SITES: usize = 8;

struct Tiles<'a> {
    block: Block<'a>,
    plan: &'a Product,
    /// The site of the whole product.
    batch: Site,
    /// Along M, N and K, the number of the block's first tile.
    first: [Value; 3],
    /// Along those, the number of tiles.
    counts: [usize; 3],
}

pub(super) fn lower<'a>(e: &mut Emitter<'a>, block: Block<'a>, plan: &'a Product) {
    let (tiles, worker) = (Tiles::new(e, block, plan), Worker::new(e, block, plan));
    let (zero, one, ahead) = (e.b.index(0), e.b.index(1), e.b.index(plan.stages as i64 - 1));
    e.repeat([zero, ahead, one], State::new(), &mut |e, &step, nothing| {
        tiles.request(e, step);
        nothing
    });
    let accumulate = |e: &mut Emitter<'a>, start: Value, end: Value| {
        let zeros = worker.zeros(e);
        e.repeat([start, end, one], zeros, &mut |e, &step, sums| {
            // After the barrier this step's tiles have arrived, and nobody still reads those of the step before.
            e.b.gpu(Gpu::AwaitCopies(plan.stages as u8 - 2));
            e.b.gpu(Gpu::Barrier);
            let later = e.b.add(step, ahead);
            tiles.request(e, later);
            let (_, stage) = divide(&mut e.b, step, plan.steps, plan.stages);
            worker.multiply(e, stage, sums)
        })
    };
    let steps = e.b.index(plan.steps as i64);
    let sums = if plan.steps <= plan.chain {
        accumulate(e, zero, steps)
    } else {
        let (chain, zeros) = (e.b.index(plan.chain as i64), worker.zeros(e));
        e.repeat([zero, steps, chain], zeros, &mut |e, &start, totals| {
            let end = e.b.add(start, chain);
            let end = e.b.binary(Binary::Min, end, steps);
            accumulate(e, start, end).into_iter().zip(totals).map(|(sum, total)| e.b.add(total, sum)).collect()
        })
    };
    // The sums take the place of the factors, and leave it in the order that suits the stores.
    e.b.gpu(Gpu::Barrier);
    let elem = scalar::elem(plan.sums.dtype);
    for (address, sum) in worker.places(e, &sums) {
        let sum = e.b.convert(Convert::Truncate, sum, elem);
        e.b.store(address, sum, 1);
    }
    e.b.gpu(Gpu::Barrier);
    tiles.store(e);
}

impl<'a> Tiles<'a> {
    fn new(e: &mut Emitter<'_>, block: Block<'a>, plan: &'a Product) -> Self {
        let mut counts = [0, 1, 2].map(|side| e.group.volume(plan.axes[side]).div_ceil(plan.tile[side]));
        let band = (1..=BAND).rfind(|&band| counts[0].is_multiple_of(band)).unwrap_or(1);
        let (blocks, b) = (block.launch.blocks, &mut e.b);
        let (rest, row) = divide(b, block.number, blocks, band);
        let (rest, column) = divide(b, rest, blocks / band, counts[1]);
        let (base, bands) = divide(b, rest, blocks / band / counts[1], counts[0] / band);
        let mut first = [combine(b, &[(bands, band), (row, 1)]), column, b.index(0)];
        let batch = Site::new(e, None).at(e, &plan.batch, Unit { base, ahead: 0, end: plan.batch.units() });
        if let Some(axis) = plan.part {
            let (part, _) = batch.spot.position(&mut e.b, axis);
            (first[2], counts[2]) = (combine(&mut e.b, &[(part, plan.steps)]), e.group.axes[axis].extent * plan.steps);
        }
        Self { block, plan, batch, first, counts }
    }

    /// Shares `tile` out over the block, and runs `body` on each batch of the thread's sites with their addresses. The
    /// tile has these `sides`, each with the number of the tile along it, and is `stage` stages past the first.
    fn spread(
        &self,
        e: &mut Emitter<'a>,
        (tile, stage): (&Tile, Value),
        sides: [(usize, Value); 2],
        mut body: impl FnMut(&mut Emitter<'a>, &mut [(Site, Address)]),
    ) {
        let (threads, bytes) = (self.block.launch.threads, tile.lanes * tile.dtype.bytes());
        let [(slow, slow_tile), (fast, fast_tile)] = [1 - tile.fast_side, tile.fast_side].map(|side| sides[side]);
        let (lines, columns) = (self.plan.tile[slow], self.plan.tile[fast] / tile.lanes);
        let down = Walk::new(e.group, self.plan.axes[slow], None, 1);
        let along = Walk::new(e.group, self.plan.axes[fast], self.plan.axes[fast].iter().next_back(), tile.lanes);
        let (root, count) = (self.batch.clone().with_vector(along.vector), (lines * columns / threads).clamp(1, SITES));
        // Every extent is a power of two, so the bits of `ahead` never carry into those of `unit`.
        let mut batch = |e: &mut Emitter<'a>, unit: Value| {
            let (line, column) = divide(&mut e.b, unit, usize::MAX, columns);
            let terms = [(line, tile.pitch), (column, bytes), (stage, self.plan.stage_bytes)];
            let start = shared(&mut e.b, tile.offset, &terms);
            let line = combine(&mut e.b, &[(slow_tile, lines), (line, 1)]);
            let column = combine(&mut e.b, &[(fast_tile, columns), (column, 1)]);
            let site = |ahead: usize| {
                let (lower, further) = (ahead / columns, ahead % columns);
                let site = root.at(e, &down, Unit { base: line, ahead: lower, end: self.counts[slow] * lines });
                let site = site.at(e, &along, Unit { base: column, ahead: further, end: self.counts[fast] * columns });
                (site, start.plus((lower * tile.pitch + further * bytes) as i32))
            };
            let mut sites: Vec<_> = (0..count * threads).step_by(threads).map(site).collect();
            body(e, &mut sites);
        };
        if lines * columns == count * threads {
            return batch(e, self.block.thread);
        }
        let range = [self.block.thread, e.b.index((lines * columns) as i64), e.b.index((count * threads) as i64)];
        e.repeat(range, State::new(), &mut |e, &unit, nothing| {
            batch(e, unit);
            nothing
        });
    }

    /// Starts both factors' tiles for `step`, if there is such a step, on their way to shared memory.
    fn request(&self, e: &mut Emitter<'a>, step: Value) {
        let exists = Condition(Compare::Lt, step, e.b.index(self.plan.steps as i64));
        let (depth, (_, stage)) = (e.b.add(self.first[2], step), divide(&mut e.b, step, usize::MAX, self.plan.stages));
        e.when(exists, State::new(), |e, nothing| {
            for (side, panel) in self.plan.panels.iter().enumerate() {
                let (value, Tile { dtype, lanes, .. }) = (panel.value, panel.tile);
                self.spread(e, (&panel.tile, stage), [(side, self.first[side]), (2, depth)], |e, sites| {
                    if let Some(access) = e.group.exprs.access(value).filter(|_| panel.is_copied) {
                        for (site, to) in sites {
                            let from = site.enter(e, |e, spot| e.address(access, &spot.point));
                            let present =
                                site.spot.inside.unwrap_or_else(|| e.b.constant(Type::new(Elem::Mask(8), 1), 1));
                            e.b.gpu(Gpu::Copy { to: *to, from, bytes: (lanes * dtype.bytes()) as u8, present });
                        }
                        return;
                    }
                    sites.iter_mut().for_each(|(site, _)| site.fetch(e, &[value]));
                    for (site, to) in sites {
                        let stored = site.stored(e, value, dtype);
                        let stored = site.enter(e, |e, _| e.widened(stored));
                        let (zero, inside) = (e.b.constant(e.b.ty(stored), 0), site.spot.lanes_inside(&mut e.b));
                        let stored = inside.map_or(stored, |inside| e.b.select(inside, stored, zero));
                        e.b.store(*to, stored, lanes);
                    }
                });
            }
            nothing
        });
        e.b.gpu(Gpu::CommitCopies);
    }

    /// Makes the launch's stores from the tile of sums.
    fn store(&self, e: &mut Emitter<'a>) {
        let (stores, tile, zero) = (&self.block.launch.stores, &self.plan.sums, e.b.index(0));
        self.spread(e, (tile, zero), [(0, self.first[0]), (1, self.first[1])], |e, sites| {
            for (site, address) in sites.iter_mut() {
                let sum = e.b.load(Type::new(scalar::elem(tile.dtype), tile.lanes), *address, tile.lanes);
                site.assume(e, self.plan.sum, sum);
                site.fetch(e, &roots(stores));
            }
            sites.iter_mut().for_each(|(site, _)| site.store(e, stores));
        });
    }
}
