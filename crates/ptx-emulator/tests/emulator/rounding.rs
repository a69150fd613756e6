//! Directed rounding against the host's nearest result and the sign of its error, and 16-bit casts against `half`.

use std::cmp::Ordering;

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use lanefold_ptx_emulator::Allocation;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{run, shape};

/// Runs `code`, which makes `%d0` from `%d1` and `%d2`, on each of up to 1024 pairs.
fn apply(code: &str, pairs: &[[f64; 2]]) -> Vec<u64> {
    let body = format!(
        "mad.wide.u32 %in, %t, 16, %in; ld.v2.f64 {{%d1, %d2}}, [%in]; {code}; mad.wide.u32 %out, %t, 8, %out; \
         st.b64 [%out], %d0;"
    );
    let mut out = vec![0; pairs.len()];
    run(&body, shape(1, pairs.len() as u32, 0), Allocation::writable(cast_slice_mut(&mut out)), cast_slice(pairs))
        .unwrap();
    out
}

/// Values with significands of every length, so that exact results and ties are common.
fn operands(max_exponent: i32) -> Vec<[f64; 2]> {
    let mut random = SmallRng::seed_from_u64(1);
    let mut value = || {
        let bits = random.random_range(1.0..2.0f64).to_bits() & u64::MAX << random.random_range(0..53);
        let sign = if random.random() { 1.0 } else { -1.0 };
        sign * f64::from_bits(bits) * 2f64.powi(random.random_range(-max_exponent..=max_exponent))
    };
    (0..1024).map(|_| [value(), value()]).collect()
}

/// The nearest result, the next values below and above it, and a value with the sign of (exact - nearest).
type Oracle = fn(f64, f64) -> ([f64; 3], f64);

fn around(nearest: f64) -> [f64; 3] {
    [nearest, nearest.next_down(), nearest.next_up()]
}

#[test]
fn every_direction_rounds_correctly() {
    let cases: [(&str, i32, Oracle); 6] = [
        ("add.MODE.f64 %d0, %d1, %d2", 90, |a, b| {
            (around(a + b), if a.abs() > b.abs() { b - (a + b - a) } else { a - (a + b - b) })
        }),
        ("mul.MODE.f64 %d0, %d1, %d2", 90, |a, b| (around(a * b), a.mul_add(b, -(a * b)))),
        ("div.MODE.f64 %d0, %d1, %d2", 90, |a, b| (around(a / b), (a / b).mul_add(-b, a) * b)),
        ("abs.f64 %d1, %d1; sqrt.MODE.f64 %d0, %d1", 90, |a, _| {
            let root = a.abs().sqrt();
            (around(root), root.mul_add(-root, a.abs()))
        }),
        (
            "mul.rn.f64 %d3, %d1, %d2; neg.f64 %d3, %d3; fma.MODE.f64 %d0, %d1, %d2, %d3; abs.f64 %d0, %d0",
            90,
            |a, b| (around(a.mul_add(b, -(a * b)).abs()), 0.0),
        ),
        ("cvt.MODE.f32.f64 %r0, %d1; cvt.f64.f32 %d0, %r0", 160, |a, _| {
            let nearest = a as f32;
            ([nearest, nearest.next_down(), nearest.next_up()].map(f64::from), a - f64::from(nearest))
        }),
    ];
    for (code, max_exponent, oracle) in cases {
        let pairs = operands(max_exponent);
        for mode in ["rn", "rz", "rm", "rp"] {
            let code = code.replace("MODE", mode);
            for (&[a, b], actual) in pairs.iter().zip(apply(&code, &pairs)) {
                let ([nearest, below, above], error) = oracle(a, b);
                let expected = match (mode, error.partial_cmp(&0.0).unwrap()) {
                    ("rm", Ordering::Less) => below,
                    ("rp", Ordering::Greater) => above,
                    ("rz", Ordering::Less) if nearest > 0.0 => below,
                    ("rz", Ordering::Greater) if nearest < 0.0 => above,
                    _ => nearest,
                };
                assert_eq!(f64::from_bits(actual), expected, "{code} on {a:e}, {b:e}");
            }
        }
    }
}

#[test]
fn narrowing_to_16_bits_matches_half() {
    type Narrow = fn(f32) -> u16;
    let cases: [(&str, i32, Narrow); 2] =
        [("f16", 28, |x| f16::from_f32(x).to_bits()), ("bf16", 140, |x| bf16::from_f32(x).to_bits())];
    for (ty, max_exponent, narrow) in cases {
        let pairs = operands(max_exponent);
        let code = format!("cvt.rn.f32.f64 %r0, %d1; cvt.rn.{ty}.f32 %h0, %r0; cvt.u64.u16 %d0, %h0");
        for (&[a, _], actual) in pairs.iter().zip(apply(&code, &pairs)) {
            assert_eq!(actual, narrow(a as f32).into(), "{a:e} to {ty}");
        }
    }
}
