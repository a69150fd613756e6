//! Schedules independent positions, turning permuted operands in shared memory.

use lanefold_graph::{Affine, Result};

use super::vector::{Work, forced_unroll};
use super::walk::forced_tile;
use super::{Body, Gpu, Launch, Map, Staging, Walk};
use crate::{Access, AxisSet, Choices, ExprId, Group, Kind, Memory, Overrides, Setting, Store};

const THREADS: usize = 256;
/// The bytes of its widest operand that each thread should have in flight.
const BYTES_IN_FLIGHT: usize = 32;
/// The instructions of a body that hides the latency of half of those.
const LONG_BODY: usize = 24;
/// Along a shorter axis, a warp spans enough of the next to read a permuted operand in runs.
const LEAST_TURNED_EXTENT: usize = 8;
/// The shared memory that transposes may take, which leaves room for several blocks.
const STAGING_BYTES: usize = 48 << 10;

/// The launch that makes `stores` at each position of `axes`.
pub(super) fn plan(
    group: &Group,
    gpu: &Gpu,
    (axes, stores): (AxisSet, Vec<Store>),
    forced: &Overrides,
    choices: &mut Choices,
) -> Result<Launch> {
    let (work, tile) = (Work::new(group, [], &stores), forced_tile(group, forced)?);
    let fastest = work.fastest(axes, true);
    let keeps_order = tile.is_none() && forced.sharding.is_none();
    let turned = fastest.filter(|_| keeps_order).and_then(|axis| permuted_loads(&work, &stores, axis));
    let staged = turned.as_ref().map_or(&[][..], |turned| &turned.1);
    let width = work.width(fastest, (if staged.is_empty() { gpu.warp_threads } else { 1 }, staged), forced, choices)?;
    let walk = Walk::new(group, axes, fastest, width.lanes);

    let few = walk.units().next_power_of_two().max(gpu.warp_threads);
    let threads = gpu.forced_threads(forced, false)?.unwrap_or(THREADS.min(few));
    let in_flight = if work.cost() >= LONG_BODY { BYTES_IN_FLIGHT / 2 } else { BYTES_IN_FLIGHT };
    let (wanted, affordable) = (work.unroll(width, in_flight), walk.units() / (threads * gpu.multiprocessors));
    let natural = if staged.is_empty() { wanted.min(1 << affordable.max(1).ilog2()) } else { wanted };
    let unroll = forced_unroll(forced, width.lanes)?.unwrap_or(natural);
    let reason =
        if natural < wanted { "more would leave multiprocessors idle" } else { "that many loads keep memory busy" };
    choices.note(forced, "unroll", Setting::Count(unroll), reason);
    choices.note(forced, "threads_per_block", Setting::Count(threads), "several blocks share a multiprocessor");

    let units = threads * unroll;
    let staging = turned.filter(|_| units.is_power_of_two()).and_then(|turned| stage(&work, &walk, turned, units));
    let (walk, staging, shared_bytes) = match staging {
        Some((walk, staging, bytes)) => {
            choices.note(
                forced,
                "transposed",
                Setting::Count(staging.loads.len()),
                "these operands lie across the stores",
            );
            (walk, Some(staging), bytes)
        }
        None => (walk, None, 0),
    };
    let walk = walk.sharded(group, (units, |_| 1), tile.as_deref(), forced, choices);
    let blocks = walk.units().div_ceil(units);
    Ok(Launch { blocks, threads, shared_bytes, stores, body: Body::Map(Map { walk, unroll, staging }) })
}

/// The other axis along which the most bytes are read, and the loads that lie along it and across `fastest`.
fn permuted_loads(work: &Work<'_>, stores: &[Store], fastest: usize) -> Option<(usize, Vec<ExprId>)> {
    let exprs = &work.group.exprs;
    // A load under a cut may be out of range on the other side, so it cannot be made ahead.
    let certain = exprs.needed(stores.iter().map(|it| it.value), |id| matches!(exprs[id].kind, Kind::Cut { .. }));
    let permuted = work.major(fastest).filter(|it| !it.is_contiguous(fastest)).filter_map(|it| {
        let id = it.load.filter(|&id| exprs[id].operands.is_empty() && certain.contains(&id))?;
        Some((it.access.contiguous_axis()?, id, work.bytes(it)))
    });
    let (axis, ..) = permuted.clone().max_by_key(|it| it.2)?;
    let loads = permuted.filter(|it| it.0 == axis).map(|it| it.1).collect();
    (work.group.axes[fastest].extent >= LEAST_TURNED_EXTENT).then_some((axis, loads))
}

/// `walk` in tiles of `units`, the staging of as many `loads` along `across` as fit, and its shared memory.
fn stage(
    work: &Work<'_>,
    walk: &Walk,
    (across, loads): (usize, Vec<ExprId>),
    units: usize,
) -> Option<(Walk, Staging, usize)> {
    let (group, along) = (work.group, walk.digits.last()?.axis);
    let read = Work::new(group, loads.iter().copied(), &[]).natural_width(across, 1, &[]).0;
    let [most_along, most_across] = [along, across].map(|axis| group.axes[axis].extent.next_power_of_two());
    let area = units * walk.lanes();
    let line = (Gpu::LINE_BYTES / (read.bytes / read.lanes)).min(most_across).min(units);
    let side = (area / line).min(most_along).max(walk.lanes());
    let extent = |axis: usize| {
        if axis == along {
            side
        } else if axis == across {
            area / side
        } else {
            1
        }
    };

    let (mut bytes, mut placed) = (0, Vec::new());
    for id in loads {
        let dtype = group.exprs.access(id)?.dtype;
        // One word more puts the elements of a column in different banks.
        let pitch = side * dtype.bytes() + dtype.bytes().max(4);
        let end = (bytes + pitch * extent(across)).next_multiple_of(Gpu::ACCESS_BYTES);
        if end <= STAGING_BYTES {
            let mut address = Affine::stepped(along, dtype.bytes() as i64, bytes as i64);
            address.add_term(across, pitch as i64);
            placed.push((id, Access { memory: Memory::Scratch, dtype, address }));
            bytes = end;
        }
    }
    let walk = walk.clone().tiled(extent);
    let reading =
        Walk::new(group, walk.axes(), Some(across), read.lanes.min(extent(across)).min(walk.lanes())).tiled(extent);
    let staging = Staging { walk: Walk { tiles: walk.tiles.clone(), ..reading }, loads: placed };
    (bytes > 0).then_some((walk, staging, bytes))
}
