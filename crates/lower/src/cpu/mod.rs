//! The CPU skeleton: a task runs some tiles of a grid, and each tile runs the launch's stages.

mod contraction;
mod lines;
mod nest;
mod transpose;
mod window;

use lanefold_kernel::{Argument, Binary, Features, Value};
use lanefold_plan::Group;
use lanefold_plan::cpu::{GridAxis, Launch, Stage};

use crate::Lowered;
use crate::emitter::Emitter;

/// The kernel for one launch of `group`, and its number of tasks.
pub fn lower<'a>(group: &'a Group, launch: &'a Launch, features: Features) -> (Lowered, usize) {
    let mut emitter = Emitter::new(group, features);
    let tiles: usize = launch.grid.iter().map(|it| group.axes[it.axis].extent.div_ceil(it.tile)).product();
    let run_tile = |emitter: &mut Emitter<'a>, tile: Value| {
        enter_tile(emitter, &launch.grid, tile);
        if let Some(axes) = launch.triangle {
            clip_to_triangle(emitter, axes);
        }
        for stage in &launch.stages {
            emitter.scoped(|emitter| match stage {
                Stage::Nest(nest) => nest::lower(emitter, nest),
                Stage::Product(product) => contraction::lower(emitter, product),
                Stage::Transpose(transpose) => transpose::lower(emitter, transpose),
                Stage::Window(stage) => window::lower(emitter, stage),
            });
        }
    };
    let task = emitter.b.argument(Argument::Task);
    if launch.grid.is_empty() {
        run_tile(&mut emitter, task);
    } else {
        let (per_task, all) = (emitter.parameter(launch.tiles_per_task as i64), emitter.parameter(tiles as i64));
        let b = &mut emitter.b;
        let first = b.mul(task, per_task);
        let end = b.add(first, per_task);
        let range = [first, b.binary(Binary::Min, end, all), b.index(1)];
        emitter.repeat(range, Vec::new(), &mut |emitter, &tile, state| {
            run_tile(emitter, tile);
            state
        });
    }
    (emitter.finish(), tiles.div_ceil(launch.tiles_per_task))
}

/// Narrows each axis of `grid` to the tile of this `number`.
fn enter_tile(emitter: &mut Emitter<'_>, grid: &[GridAxis], mut number: Value) {
    for (at, &GridAxis { axis, tile, part }) in grid.iter().enumerate().rev() {
        let extent = emitter.group.axes[axis].extent;
        let mut along = number;
        if at > 0 {
            let tiles = emitter.parameter(extent.div_ceil(tile) as i64);
            number = emitter.b.binary(Binary::Div, along, tiles);
            let passed = emitter.b.mul(number, tiles);
            along = emitter.b.sub(along, passed);
        }
        let size = if tile == 1 { emitter.b.index(1) } else { emitter.parameter(tile as i64) };
        let (b, position) = (&mut emitter.b, &mut emitter.positions[axis]);
        position.origin = b.mul(along, size);
        let left = b.sub(position.span.end, position.origin);
        let end = if extent.is_multiple_of(tile) { size } else { b.binary(Binary::Min, size, left) };
        position.span = position.span.block(position.span.start, end, tile);
        if let Some(part) = part {
            let position = &mut emitter.positions[part];
            (position.origin, position.local) = (along, Some(b.index(0)));
        }
    }
}

/// Starts the tile's `rows` at the first of its `columns`, which may leave none.
fn clip_to_triangle(emitter: &mut Emitter<'_>, [rows, columns]: [usize; 2]) {
    let diagonal = emitter.b.sub(emitter.positions[columns].origin, emitter.positions[rows].origin);
    let span = &mut emitter.positions[rows].span;
    span.start = emitter.b.binary(Binary::Max, span.start, diagonal);
    span.lengths.clear();
}
