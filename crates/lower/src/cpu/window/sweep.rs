//! The loops of a sweep: over the tile's other axes, and over blocks of results.

use lanefold_graph::WindowSpan;
use lanefold_kernel::{Binary, Compare, Condition};
use lanefold_plan::cpu::window::Sweep;
use lanefold_plan::{AxisSet, ExprId};

use super::block::{Block, Place};
use super::{for_each, lanes};
use crate::emitter::{Emitter, Lanes, Point};
use crate::loops::step_points;

pub(super) fn lower(emitter: &mut Emitter<'_>, sweep: &Sweep) {
    let roots: Vec<ExprId> = sweep.source.iter().copied().chain(sweep.writes.iter().map(|it| it.value)).collect();
    emitter.vector = (sweep.lanes > 1).then_some(Lanes { axis: sweep.axes[sweep.axes.len() - 1], count: sweep.lanes });
    emitter.unrolled = AxisSet::of(sweep.dim.source) | AxisSet::of(sweep.dim.result);
    loops(emitter, sweep, &roots, &sweep.axes, None);
    (emitter.vector, emitter.unrolled) = (None, AxisSet::default());
}

/// The loops over `axes`, inside the one that has chosen the block at `place`, if that is open.
fn loops(emitter: &mut Emitter<'_>, sweep: &Sweep, roots: &[ExprId], axes: &[usize], place: Option<&Place>) {
    let origin = [Point::origin()];
    emitter.hoist(roots, &origin);
    match (axes, place) {
        (&[axis, ref inner @ ..], _) if axis == sweep.dim.result => {
            for_blocks(emitter, sweep, &mut |emitter, place| loops(emitter, sweep, roots, inner, Some(place)));
        }
        (&[], Some(place)) => lanes::reduce(Block::new(emitter, sweep, place)),
        (&[axis], Some(place)) => {
            emitter.for_vectors(axis, (sweep.lanes, sweep.unroll), &[], Vec::new(), &mut |emitter, steps, state| {
                for point in step_points(&origin, axis, sweep.lanes > 1, steps) {
                    emitter.hoist(roots, std::slice::from_ref(&point));
                    Block::new(emitter, sweep, place).reduce_across(&point);
                }
                state
            });
        }
        (&[axis, ref inner @ ..], _) => {
            for_each(emitter, axis, &mut |emitter| loops(emitter, sweep, roots, inner, place))
        }
        (&[], None) => unreachable!("the axes of a sweep include its results"),
    }
}

/// Runs `body` on each block of the tile. Whole blocks that meet no padding share the code of one loop.
fn for_blocks<'a>(emitter: &mut Emitter<'a>, sweep: &Sweep, body: &mut dyn FnMut(&mut Emitter<'a>, &Place)) {
    let (windows, block) = (sweep.dim.windows, sweep.block);
    let (interior, blocks) = (windows.interior(), windows.results.div_ceil(block));
    let mut alike = interior.start.div_ceil(block)..interior.end / block;
    if alike.len() < 2 || windows.span == WindowSpan::Adaptive {
        alike = blocks..blocks;
    }
    let (origin, end) = (emitter.positions[sweep.dim.result].origin, emitter.positions[sweep.dim.result].span.end);
    let elements = (block * sweep.dim.channels) as i64;
    let results = |number: usize| number * block..windows.results.min((number + 1) * block);
    let start_of = |emitter: &mut Emitter<'_>, number: usize| {
        let start = emitter.b.index(number as i64 * elements);
        emitter.b.sub(start, origin)
    };
    for number in (0..alike.start).chain(alike.clone().next_back()).chain(alike.end..blocks) {
        let local = start_of(emitter, number);
        if alike.contains(&number) {
            // The last of them stands for all, since it has the least room to read ahead.
            let [first, stop] = [alike.start, alike.end].map(|number| start_of(emitter, number));
            let b = &mut emitter.b;
            let range = [b.index_op(Binary::Max, first, 0), b.binary(Binary::Min, stop, end), b.index(elements)];
            emitter.repeat(range, Vec::new(), &mut |emitter, &counter, state| {
                let shift = emitter.b.sub(counter, local);
                body(emitter, &Place { results: results(number), local: counter, shift });
                state
            });
            continue;
        }
        let place = Place { results: results(number), local, shift: emitter.b.index(0) };
        let is_untiled = emitter.b.known(origin).is_some();
        let is_in_tile =
            if is_untiled { Condition(Compare::Eq, local, local) } else { Condition(Compare::LtUnsigned, local, end) };
        emitter.when(is_in_tile, Vec::new(), |emitter, state| {
            body(emitter, &place);
            state
        });
    }
}
