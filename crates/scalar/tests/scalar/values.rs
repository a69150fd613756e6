//! Stored bits as numbers, and the inputs that tests draw.

use half::{bf16, f16};
use lanefold_graph::DType::{self, *};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub fn random() -> SmallRng {
    SmallRng::seed_from_u64(1)
}

/// Bits in a float's significand, and the exponent of its smallest number.
pub fn format(dtype: DType) -> (i32, i32) {
    match dtype {
        F16 => (11, -24),
        BF16 => (8, -133),
        F32 => (24, -149),
        _ => (53, -1074),
    }
}

/// The exponent of the last place of a float near `x`.
pub fn last_place(dtype: DType, x: f64) -> i32 {
    let (precision, smallest) = format(dtype);
    if x == 0.0 { smallest } else { (libm::ilogb(x) + 1 - precision).max(smallest) }
}

pub fn float(dtype: DType, bits: u64) -> f64 {
    match dtype {
        F16 => f16::from_bits(bits as u16).into(),
        BF16 => bf16::from_bits(bits as u16).into(),
        F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// Rounds to nearest even, once. `half` alone may round an f64 twice.
pub fn float_bits(dtype: DType, x: f64) -> u64 {
    let rounded = || libm::scalbn(libm::scalbn(x, -last_place(dtype, x)).round_ties_even(), last_place(dtype, x));
    let half = || (if x.is_finite() { rounded() } else { x }) as f32;
    match dtype {
        F16 => f16::from_f32(half()).to_bits().into(),
        BF16 => bf16::from_f32(half()).to_bits().into(),
        F32 => (x as f32).to_bits().into(),
        _ => x.to_bits(),
    }
}

pub fn int(dtype: DType, bits: u64) -> i128 {
    let unused = 128 - 8 * dtype.bytes();
    match dtype {
        Bool => (bits != 0).into(),
        _ if dtype.is_signed() => i128::from(bits) << unused >> unused,
        _ => bits.into(),
    }
}

/// Wraps.
pub fn int_bits(dtype: DType, x: i128) -> u64 {
    if dtype == Bool { (x != 0).into() } else { x as u64 & u64::MAX >> (64 - 8 * dtype.bytes()) }
}

/// The values at which operations on `dtype` change their behaviour.
pub fn edges(dtype: DType) -> Vec<u64> {
    let mut edges: Vec<u64> = if dtype.is_float() {
        let (precision, smallest) = format(dtype);
        let powers = [smallest, smallest + precision - 1, -30, 0, 1, 8, 31, 32, precision - 1, precision, 63, 64];
        let others = [0.0, 0.1, 0.5, 1.5, 2.5, 3.0, 7.0, 10.0, 300.7, 65520.0, 3e9, 1e19, f64::INFINITY, f64::NAN];
        let exact = powers.map(|power| libm::scalbn(1.0, power)).into_iter().chain(others);
        let positive = exact.map(|x| float_bits(dtype, x)).flat_map(|bits| [bits.max(1) - 1, bits, bits + 1]);
        positive.flat_map(|bits| [bits, bits | float_bits(dtype, -0.0)]).collect()
    } else {
        let near = [0, 1, 2, 3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63].map(|power| 1i128 << power);
        let positive = near.into_iter().flat_map(|x| [x - 1, x, x + 1]).chain([10, 1000, 123_456_789]);
        let stored = if dtype == Bool { U8 } else { dtype };
        positive.flat_map(|x| [x, -x]).map(|x| int_bits(stored, x)).collect()
    };
    edges.sort();
    edges.dedup();
    edges
}

/// Any bits, with short integers as likely as long ones.
pub fn any_bits(random: &mut SmallRng, dtype: DType) -> u64 {
    let width = 8 * dtype.bytes();
    if dtype.is_float() {
        return random.random::<u64>() >> (64 - width);
    }
    int_bits(dtype, (random.random::<i64>() >> random.random_range(64 - width..64)).into())
}

/// Every pair of edge values, and `count` random pairs.
pub fn pairs(dtype: DType, count: usize) -> Vec<[u64; 2]> {
    let (edges, mut random) = (edges(dtype), random());
    let crossed = edges.iter().flat_map(|&x| edges.iter().map(move |&y| [x, y]));
    crossed.chain((0..count).map(|_| [(); 2].map(|()| any_bits(&mut random, dtype)))).collect()
}
