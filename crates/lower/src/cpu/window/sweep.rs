//! The loops of a sweep: over the tile's other axes, and over blocks of results.

use lanefold_graph::WindowSpan;
use lanefold_kernel::{Binary, Compare, Condition};
use lanefold_plan::cpu::window::Sweep;
use lanefold_plan::{AxisSet, ExprId};

use super::block::Block;
use super::rows::{Place, for_rows};
use super::{for_each, lanes};
use crate::emitter::{Emitter, Lanes, Point};
use crate::loops::step_points;

pub(super) fn lower(emitter: &mut Emitter<'_>, sweep: &Sweep) {
    let roots: Vec<ExprId> = sweep.source.iter().copied().chain(sweep.writes.iter().map(|it| it.value)).collect();
    emitter.vector = (sweep.lanes > 1).then_some(Lanes { axis: sweep.axes[sweep.axes.len() - 1], count: sweep.lanes });
    emitter.unrolled =
        sweep.folded.last().into_iter().chain([&sweep.dim]).flat_map(|it| [it.source, it.result]).collect();
    loops(emitter, sweep, &roots, &sweep.axes, Places::default());
    (emitter.vector, emitter.unrolled) = (None, AxisSet::default());
}

/// The blocks that the open loops have chosen, along the swept axis and along the last folded one.
#[derive(Clone, Copy, Default)]
struct Places<'p> {
    block: Option<&'p Place>,
    rows: Option<&'p Place>,
}

fn loops(emitter: &mut Emitter<'_>, sweep: &Sweep, roots: &[ExprId], axes: &[usize], places: Places<'_>) {
    let origin = [Point::origin()];
    emitter.hoist(roots, &origin);
    match (axes, places.block) {
        (&[axis, ref inner @ ..], _) if axis == sweep.dim.result => {
            for_blocks(emitter, sweep, &mut |emitter, block| {
                loops(emitter, sweep, roots, inner, Places { block: Some(block), ..places });
            })
        }
        (&[], Some(block)) => lanes::reduce(Block::new(emitter, sweep, block, places.rows)),
        (&[axis], Some(block)) => {
            emitter.for_vectors(axis, (sweep.lanes, sweep.unroll), &[], Vec::new(), &mut |emitter, steps, state| {
                for point in step_points(&origin, axis, sweep.lanes > 1, steps) {
                    emitter.hoist(roots, std::slice::from_ref(&point));
                    Block::new(emitter, sweep, block, places.rows).reduce_across(&point);
                }
                state
            });
        }
        (&[axis, ref inner @ ..], _) => match sweep.folded.last().filter(|dim| dim.result == axis && sweep.rows > 1) {
            Some(&dim) => for_rows(emitter, dim, sweep.rows, &mut |emitter, rows| {
                loops(emitter, sweep, roots, inner, Places { rows, ..places });
            }),
            None => for_each(emitter, axis, &mut |emitter| loops(emitter, sweep, roots, inner, places)),
        },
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
