//! Random extents, types and memory layouts.

use lanefold_graph::{DType, Layout, Shape};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};

pub fn pick<T: Copy>(random: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(random).expect("there is a choice")
}

/// An extent of at most `limit`, mostly next to the size of a vector or a tile.
pub fn extent(random: &mut SmallRng, limit: usize) -> usize {
    let limit = limit.max(1);
    let boundary = 1usize << random.random_range(0..=limit.ilog2());
    let extent = match random.random_range(0..10) {
        0..=4 => boundary + random.random_range(0..3) - 1,
        5 => boundary + boundary / 2,
        6 | 7 => random.random_range(1..=7),
        _ => random.random_range(1..=limit),
    };
    extent.clamp(1, limit)
}

/// A shape of at most `budget` elements, and for a large budget not many fewer.
pub fn shape(random: &mut SmallRng, budget: usize) -> Shape {
    let rank = pick(random, &[0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5]);
    let mut shape = Shape::new();
    for axis in 0..rank {
        let room = budget / shape.iter().product::<usize>();
        let fills = axis + 1 == rank && budget > 10_000;
        shape.push(if fills { room / 2 + extent(random, room / 2) } else { extent(random, room) });
    }
    shape.shuffle(random);
    if rank > 0 && random.random_ratio(1, 60) {
        shape[random.random_range(0..rank)] = 0;
    }
    shape
}

/// One of `allowed`, and most often a float.
pub fn dtype(random: &mut SmallRng, allowed: &[DType]) -> DType {
    let weight = |dtype: &DType| match dtype {
        DType::F32 => 12,
        _ if dtype.is_float() => 4,
        _ => 1,
    };
    let weighted: Vec<DType> = allowed.iter().flat_map(|dtype| vec![*dtype; weight(dtype)]).collect();
    pick(random, &weighted)
}

/// Some of the axes of a tensor of `rank`, rising; at least one if it has any.
pub fn axes(random: &mut SmallRng, rank: usize) -> Vec<usize> {
    match random.random_range(0..10) {
        _ if rank == 0 => Vec::new(),
        0..=3 => vec![rank - 1],
        4 => (0..rank).collect(),
        5 | 6 => vec![random.random_range(0..rank)],
        _ => {
            let certain = random.random_range(0..rank);
            (0..rank).filter(|&axis| axis == certain || random.random()).collect()
        }
    }
}

/// A layout that may be permuted, reversed, gapped or unaligned, and unless it must be `writable` may repeat elements.
pub fn layout(random: &mut SmallRng, dtype: DType, shape: &[usize], writable: bool) -> Layout {
    let mut layout = Layout::row_major(dtype, shape);
    if random.random_bool(0.5) {
        return layout;
    }
    let mut order: Vec<usize> = (0..shape.len()).collect();
    if random.random() {
        order.shuffle(random);
    }
    let size = dtype.bytes() as i64;
    let mut stride = size;
    for &axis in order.iter().rev() {
        match random.random_range(0..16) {
            0 => stride *= 2,
            1 | 2 => stride += size * random.random_range(1..=3),
            3 => stride += 1,
            _ => {}
        }
        layout.strides[axis] = match random.random_range(0..16) {
            0 | 1 => -stride,
            2 if !writable => 0,
            _ => stride,
        };
        stride *= shape[axis].max(1) as i64;
    }
    layout
}
