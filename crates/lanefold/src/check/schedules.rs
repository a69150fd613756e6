//! Random schedules, to show that every legal one gives a right answer.

use lanefold_plan::{Choice, Setting};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{KernelReport, Overrides, Program, Schedule, Sharding};

/// The most tiles into which a varied schedule cuts a kernel for a tile array.
const MAX_SIMULATED_TILES: usize = 400;

/// A schedule that forces other values on some of the choices that were made for `program`.
///
/// It uses only the keys that each kernel has, so it is usually legal, but compiling with it may still be refused.
pub fn varied_schedule(program: &Program, seed: u64) -> Schedule {
    let mut random = SmallRng::seed_from_u64(seed);
    Schedule::Each(program.explain().kernels.iter().map(|kernel| varied(kernel, &mut random)).collect())
}

fn varied(kernel: &KernelReport, random: &mut SmallRng) -> Overrides {
    fn pick<T: Copy>(random: &mut SmallRng, choices: &[T]) -> T {
        choices[random.random_range(0..choices.len())]
    }
    let mut forced = Overrides::default();
    for Choice { key, value, .. } in &kernel.choices.0 {
        if random.random_bool(0.5) {
            continue;
        }
        match (*key, value) {
            ("vector_width", &Setting::Count(width)) => {
                forced.vector_width = Some(1 << random.random_range(0..=width.max(4).ilog2()));
            }
            ("unroll", _) => forced.unroll = Some(pick(random, &[1, 2, 3, 4, 8])),
            ("tile", Setting::Extents(tile)) => {
                forced.tile = Some(tile.iter().map(|&own| pick(random, &[0, 1, 3, 8, 16, 24, 64, own, own])).collect());
            }
            ("split", _) => forced.split = Some(pick(random, &[1, 2, 2, 3, 7])),
            ("sharding", _) => {
                forced.sharding = Some(pick(random, &[Sharding::Height, Sharding::Width, Sharding::Block]))
            }
            ("threads_per_block", _) => forced.threads_per_block = Some(32 << random.random_range(0..5)),
            ("cores", &Setting::Count(cores)) => forced.cores = Some(random.random_range(1..=cores.max(1))),
            _ => {}
        }
    }
    if kernel.tile_array.is_some() {
        // Few widths are legal on a tile array, and its simulator takes long over each tile.
        let along = |(axis, &tile): (&(usize, String), &usize)| if tile == 0 { 1 } else { axis.0.div_ceil(tile) };
        let count = |tile: &Vec<usize>| kernel.axes.iter().zip(tile).map(along).fold(1, usize::saturating_mul);
        (forced.vector_width, forced.tile) = (None, forced.tile.filter(|tile| count(tile) <= MAX_SIMULATED_TILES));
    }
    forced
}
