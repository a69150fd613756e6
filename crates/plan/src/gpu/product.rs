//! Schedules matrix products: the tile of a block, how its factors reach shared memory, and who multiplies them.

use lanefold_graph::{DType, MAX_CONTRACTION_BLOCK, Result};
use num_integer::gcd;

use super::reduce::MAX_PARTS;
use super::vector::Work;
use super::{Body, Digit, Gpu, Launch, Panel, Product, Tile, Walk};
use crate::{AxisSet, Choices, Contraction, ExprId, Group, Overrides, Setting, Store};

/// The sides of a tile: the least, which is what one warp's `mma` covers, the usual, and the most that may be forced.
const LEAST_SIDE: usize = 16;
const SIDE: usize = 128;
const MAX_SIDE: usize = 256;
/// The bytes along K that one `mma` takes, and that a stage has with `mma` and without.
const MMA_BYTES: usize = 32;
const DEPTH_BYTES: [usize; 2] = [128, 64];
/// The most tiles of each factor in shared memory; all but one are on their way.
const STAGES: usize = 3;
/// Each part takes at least this many tiles along K.
const PART_STEPS: usize = 4;
/// The elements added to each line of the sums, which put the lines that a warp writes together in different banks.
const SUMS_PADDING: usize = 8;

/// Whether each element of a factor is used often enough to pay for its way through shared memory.
pub(super) fn is_worth_tiling(group: &Group, it: &Contraction) -> bool {
    let [m, n] = it.factors.map(|factor| group.volume(factor.own));
    m.min(n) >= 4 && m.saturating_mul(n) >= LEAST_SIDE * LEAST_SIDE && group.volume(it.depth) >= 4
}

/// A product, but for its stores.
pub(super) struct Tiling {
    product: Product,
    threads: usize,
    /// Into how many parts K is cut.
    pub parts: usize,
}

pub(super) fn tile(
    group: &Group,
    gpu: &Gpu,
    it: &Contraction,
    forced: &Overrides,
    choices: &mut Choices,
) -> Result<Tiling> {
    let axes = [it.factors[0].own, it.factors[1].own, it.depth];
    let extents = axes.map(|axes| group.volume(axes));
    let (narrow, sum) =
        (it.factors.map(|factor| group.exprs[factor.narrow].dtype), group.exprs[it.sum].dtype.compute());
    let is_bytes =
        narrow.iter().all(|dtype| matches!(dtype, DType::I8 | DType::U8)) && sum.is_integer() && sum.bytes() <= 4;
    let is_halves = narrow[0] == narrow[1] && narrow[0].is_half() && sum == DType::F32;
    let uses_mma = (is_bytes || is_halves) && gpu.warp_threads == 32;
    let size = if uses_mma { narrow[0].bytes() } else { sum.bytes() };
    let least = [LEAST_SIDE, LEAST_SIDE, if uses_mma { MMA_BYTES / size } else { 4 }];
    let whole = [0, 1, 2].map(|side| extents[side].next_power_of_two().max(least[side]));
    // A float accumulator is rounded once for each instruction.
    let longest = if sum.is_float() { MAX_CONTRACTION_BLOCK * if uses_mma { least[2] } else { 1 } } else { usize::MAX };
    let words = if uses_mma { 1 } else { sum.bytes().div_ceil(4) } * if extents[2] > longest { 2 } else { 1 };
    let blocks =
        |tile: [usize; 3]| group.volume(it.batch) * extents[0].div_ceil(tile[0]) * extents[1].div_ceil(tile[1]);

    let depth = (DEPTH_BYTES[usize::from(!uses_mma)] / size).min(if uses_mma { usize::MAX } else { 16 });
    let mut tile = [SIDE.min(whole[0]), SIDE.min(whole[1]), depth.min(whole[2])];
    let most_area = if uses_mma { SIDE * SIDE } else { SIDE * SIDE / words };
    while tile[0] * tile[1] > most_area || blocks(tile) < gpu.multiprocessors && tile[0].max(tile[1]) > SIDE / 2 {
        tile[usize::from(tile[1] > tile[0])] /= 2;
    }
    let natural = tile;
    tile = forced_tile(group, it, forced, (least, whole), natural)?.unwrap_or(natural);

    // Warps that use `mma` take large shares, which reuse their fragments; threads take what their registers hold.
    let (area, team) = (tile[0] * tile[1], if uses_mma { gpu.warp_threads } else { 1 });
    let most = if uses_mma { area / (LEAST_SIDE * LEAST_SIDE) * team } else { area / 4 };
    let usual = if uses_mma { (area / 32).min(128).max(area * words / 128) } else { (area / 16).min(256) };
    let threads = gpu.forced_threads(forced, true)?.unwrap_or(usual.clamp(gpu.warp_threads, Gpu::MAX_THREADS));
    let (registers, limit) = (area * words / threads, Gpu::data_registers(threads));
    if forced.threads_per_block.is_some() && threads > most {
        let why = format!("is {} over the limit of {most} threads for a tile of {tile:?}", threads - most);
        return Err(Overrides::refuse("threads_per_block", threads, why, most));
    } else if registers > limit {
        let why =
            format!("needs {registers} accumulators in a thread, {} over the limit of {limit}", registers - limit);
        return Err(match forced.threads_per_block.filter(|_| tile == natural) {
            Some(_) => Overrides::refuse("threads_per_block", threads, why, usual),
            None => Overrides::refuse("tile", tile, why, [LEAST_SIDE * 2, LEAST_SIDE * 2, natural[2]]),
        });
    }
    let mut workers = [1, 1];
    while workers[0] * workers[1] * team < threads {
        workers[usize::from(tile[1] / workers[1] >= tile[0] / workers[0])] *= 2;
    }

    let (widest, mut stage_bytes) = (forced.width_up_to(Gpu::ACCESS_BYTES)?.unwrap_or(usize::MAX), 0);
    let panels = [0, 1].map(|side| {
        let (value, dtype) =
            if uses_mma { (it.factors[side].narrow, narrow[side]) } else { (it.factors[side].value, sum) };
        panel(group, (value, dtype), ([axes[side], it.depth], [tile[side], tile[2]]), widest, &mut stage_bytes)
    });
    let sums = Tile { dtype: sum, offset: 0, fast_side: 1, pitch: 0, lanes: 1 };
    let all_steps = extents[2].div_ceil(tile[2]);
    let useful = (gpu.multiprocessors / blocks(tile)).min(all_steps / PART_STEPS).max(1);
    let parts = Overrides::count("split", forced.split, MAX_PARTS, "parts")?.unwrap_or(useful);
    let steps = all_steps.div_ceil(parts);
    let stages = (gpu.shared_bytes / stage_bytes).min(STAGES).min(steps).max(2);
    let bytes = (stages * stage_bytes).max(tile[0].max(tile[1]) * (tile[0].min(tile[1]) + SUMS_PADDING) * sum.bytes());
    if bytes > gpu.shared_bytes {
        let (limit, excess) = (gpu.shared_bytes, bytes - gpu.shared_bytes);
        let why = format!("needs {bytes} bytes of shared memory, {excess} over the limit of {limit}");
        return Err(Overrides::refuse("tile", tile, why, natural));
    }

    let parts = all_steps.div_ceil(steps);
    let (instruction, reason) = match uses_mma {
        true => ("mma", "tensor cores take these types"),
        false => ("fma", "tensor cores would change the products of these types"),
    };
    choices.note(forced, "instruction", Setting::Word(instruction), reason);
    let reason = "the largest that the registers hold and that leaves a block for each multiprocessor";
    choices.note(forced, "tile", Setting::Extents(tile.into()), reason);
    choices.note(forced, "threads_per_block", Setting::Count(threads), "their registers hold the tile of sums");
    let lanes = panels[0].tile.lanes.max(panels[1].tile.lanes);
    choices.note(forced, "vector_width", Setting::Count(lanes), "the widest aligned read of a factor");
    choices.note(forced, "stages", Setting::Count(stages), "later tiles are copied while one is multiplied");
    let reason = if parts > 1 { "there are too few tiles to fill the device" } else { "a block takes the whole of K" };
    choices.note(forced, "split", Setting::Count(parts), reason);
    let (batch, chain) = (Walk::new(group, it.batch, None, 1), (longest / tile[2]).max(1));
    let product = Product {
        sum: it.sum,
        batch,
        axes,
        tile,
        panels,
        uses_mma,
        workers,
        stages,
        stage_bytes,
        steps,
        chain,
        part: None,
        sums,
    };
    Ok(Tiling { product, threads, parts })
}

/// The tiles of the factor `value`, as `dtype`, with these `extents` along its own axes and K. They lie at the `end` of
/// a stage, which they move on.
fn panel(
    group: &Group,
    (value, dtype): (ExprId, DType),
    (sides, extents): ([AxisSet; 2], [usize; 2]),
    widest: usize,
    end: &mut usize,
) -> Panel {
    let (fast_side, lanes, axis) = direction(&Work::new(group, [value], &[]), sides, extents, false);
    let (size, offset) = (dtype.bytes(), *end);
    let lanes = lanes.min(widest).min(Gpu::ACCESS_BYTES / size);
    let is_plain = group.exprs.access(value).is_some_and(|it| it.dtype == dtype && it.stride(axis) == size as i64);
    // Sixteen bytes more put the rows that a warp reads together in different banks.
    let pitch = (extents[fast_side] * size).next_multiple_of(Gpu::ACCESS_BYTES) + Gpu::ACCESS_BYTES;
    *end += pitch * extents[1 - fast_side];
    Panel { value, tile: Tile { dtype, offset, fast_side, pitch, lanes }, is_copied: is_plain && lanes * size >= 4 }
}

/// The forced tile as M, N and K, within the `least` and the `whole` extents. It may be given so, or over all axes.
fn forced_tile(
    group: &Group,
    it: &Contraction,
    forced: &Overrides,
    (least, whole): ([usize; 3], [usize; 3]),
    natural: [usize; 3],
) -> Result<Option<[usize; 3]>> {
    let (Some(given), axes) = (&forced.tile, [it.factors[0].own, it.factors[1].own, it.depth]) else { return Ok(None) };
    let sides = match given[..] {
        [m, n, k] => [m, n, k],
        _ => {
            let within = super::walk::forced_tile(group, forced)?.unwrap_or_default();
            axes.map(|axes| axes.iter().map(|axis| within[axis]).product())
        }
    };
    let mut tile = [0; 3];
    for side in 0..3 {
        tile[side] =
            if sides[side] == 0 || sides[side] >= group.volume(axes[side]) { whole[side] } else { sides[side] };
        let why = match tile[side] {
            extent if extent < least[side] => {
                format!("is {} under the least extent, {}", least[side] - extent, least[side])
            }
            extent if extent > MAX_SIDE => {
                format!("is {} over the limit of {MAX_SIDE} in one extent", extent - MAX_SIDE)
            }
            extent if !extent.is_power_of_two() => format!("is {} over a power of two", extent - (1 << extent.ilog2())),
            _ => continue,
        };
        return Err(Overrides::refuse("tile", given, why, natural));
    }
    Ok(Some(tile))
}

/// Which of two `sides` of a `tile` the memory of `work` lies along, the lanes of a whole vector there, and its axis.
fn direction(work: &Work<'_>, sides: [AxisSet; 2], tile: [usize; 2], stores_decide: bool) -> (usize, usize, usize) {
    let innermost = sides.iter().filter_map(|axes| axes.iter().next_back());
    let axis = work.fastest(innermost.collect(), stores_decide).expect("each side of a tiled product has an axis");
    let side = usize::from(sides[1].contains(axis));
    let lanes = gcd(work.natural_width(axis, 1, &[]).0.lanes, work.group.axes[axis].extent);
    (side, lanes.min(tile[side]), axis)
}

impl Tiling {
    fn direction(&self, group: &Group, stores: &[Store]) -> (usize, usize, usize) {
        let Product { axes, tile, sum, .. } = self.product;
        direction(&Work::down_to(group, [], stores, Some(sum)), [axes[0], axes[1]], [tile[0], tile[1]], true)
    }

    /// The axis along which the group's results lie.
    pub fn fastest(&self, group: &Group) -> Option<usize> {
        Some(self.direction(group, &group.stores).2)
    }

    /// The launch that makes `stores`, for each position of `part` if there is one.
    pub fn launch(&self, group: &Group, part: Option<usize>, stores: Vec<Store>) -> Launch {
        let (mut it, (fast_side, lanes, _)) = (self.product.clone(), self.direction(group, &stores));
        it.batch.digits.extend(part.map(|axis| Digit { axis, count: self.parts, step: 1 }));
        let pitch = (it.tile[fast_side] + SUMS_PADDING) * it.sums.dtype.bytes();
        (it.part, it.sums) = (part, Tile { fast_side, pitch, lanes, ..it.sums });
        let tiles: usize = [0, 1].map(|side| group.volume(it.axes[side]).div_ceil(it.tile[side])).iter().product();
        let (blocks, shared_bytes) =
            (it.batch.units() * tiles, (it.stages * it.stage_bytes).max(pitch * it.tile[1 - fast_side]));
        Launch { blocks, threads: self.threads, shared_bytes, stores, body: Body::Product(Box::new(it)) }
    }
}
