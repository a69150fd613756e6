//! The operations that have one right answer, against plain Rust.

use std::iter::zip;

use lanefold_graph::DType::{self, *};
use lanefold_graph::ScalarOp::{self, *};

use crate::harness::targets;
use crate::values::*;

/// Checks `op` on every target. `right` may give `None` where the answer is open, and any NaN stands for every NaN.
fn check<const N: usize>(
    (op, operand, result): (ScalarOp, DType, DType),
    last: Option<u64>,
    rows: &[[u64; N]],
    right: impl Fn([u64; N]) -> Option<u64>,
) {
    let expected: Vec<Option<u64>> = rows.iter().map(|&row| right(row)).collect();
    let is_nan = |bits| result.is_float() && float(result, bits).is_nan();
    for target in targets() {
        for ((row, expected), actual) in zip(zip(rows, &expected), target.op(op, operand, result, last).run(rows)) {
            assert!(
                expected.is_none_or(|expected| expected == actual || is_nan(expected) && is_nan(actual)),
                "{}: {op:?} of {operand} {row:#x?} to {result} gave {actual:#x}, not {expected:#x?}",
                target.name,
            );
        }
    }
}

fn integer_op(op: ScalarOp, dtype: DType, [x, y]: [u64; 2]) -> Option<u64> {
    let (x, y, width) = (int(dtype, x), int(dtype, y), 8 * dtype.bytes() as i128);
    let count = if (0..width).contains(&y) { y } else { width };
    let floor = || if y < 0 { (-x).div_euclid(-y) } else { x.div_euclid(y) };
    let result = match op {
        Div | FloorDiv | Rem | Fmod if y == 0 => 0,
        Neg => -x,
        Abs => x.abs(),
        Sign => x.signum(),
        Add => x + y,
        Sub => x - y,
        Mul => x.wrapping_mul(y),
        Div => x / y,
        FloorDiv => floor(),
        Rem => x - floor() * y,
        Fmod => x % y,
        Pow if y < 0 && x.abs() != 1 => 0,
        Pow => x
            .wrapping_pow(y as u32)
            .wrapping_mul((0..32).fold(x, |x, _| x.wrapping_mul(x)).wrapping_pow((y >> 32) as u32)),
        Max => x.max(y),
        Min => x.min(y),
        Eq => (x == y).into(),
        Ne => (x != y).into(),
        Lt => (x < y).into(),
        Le => (x <= y).into(),
        Not if dtype == Bool => 1 - x,
        Not => !x,
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x << count,
        Shr => x >> count,
        _ => unreachable!(),
    };
    Some(int_bits(dtype, result))
}

#[test]
fn integers_and_bools() {
    let ops = [Neg, Abs, Sign, Add, Sub, Mul, Div, FloorDiv, Rem, Fmod, Pow, Max, Min, Eq, Ne, Lt, Le, Not, And, Or];
    for dtype in DType::ALL.into_iter().filter(|dtype| !dtype.is_float()) {
        let rows: Vec<_> = pairs(dtype, 1000).into_iter().step_by(if dtype == Bool { 3 } else { 1 }).collect();
        for op in ops.into_iter().chain([Xor, Shl, Shr]).filter(|op| op.accepts(dtype)) {
            check((op, dtype, op.result_dtype(dtype).unwrap()), None, &rows, |row| integer_op(op, dtype, row));
        }
    }
}

#[test]
fn integers_with_a_constant() {
    for dtype in [I8, U16, I32, U32, I64, U64] {
        let xs: Vec<u64> =
            edges(dtype).into_iter().chain(pairs(dtype, 200).iter().rev().take(200).map(|row| row[0])).collect();
        let largest = int_bits(dtype, -1) >> u32::from(dtype.is_signed());
        let cases = [(Div, 7), (Div, 8), (Fmod, largest), (FloorDiv, 10), (FloorDiv, 1), (Rem, 16), (Rem, 0), (Pow, 5)];
        for (op, y) in cases.into_iter().chain([(Shl, 3), (Shr, 7), (Shr, 100), (Rem, int_bits(dtype, -3))]) {
            let rows: Vec<_> = xs.iter().map(|&x| [x, y]).collect();
            check((op, dtype, dtype), Some(y), &rows, |row| integer_op(op, dtype, row));
        }
    }
}

/// Works in f64, and rounds each step to the type that arithmetic is done in, which for these steps is the same as
/// working in that type.
fn float_op(op: ScalarOp, dtype: DType, [x_bits, y_bits]: [u64; 2]) -> Option<u64> {
    let (x, y) = (float(dtype, x_bits), float(dtype, y_bits));
    let held = |x: f64| if dtype == F64 { x } else { (x as f32).into() };
    let is_above = || x % y != 0.0 && (x % y < 0.0) != (y < 0.0);
    let result = match op {
        Eq => return Some((x == y).into()),
        Ne => return Some((x != y).into()),
        Lt => return Some((x < y).into()),
        Le => return Some((x <= y).into()),
        SignBit => return Some(x_bits >> (8 * dtype.bytes() - 1)),
        Max | Min | NextAfter if x.is_nan() || y.is_nan() => f64::NAN,
        Max | Min if x == 0.0 && y == 0.0 => return None,
        NextAfter if x == y => y,
        NextAfter if x == 0.0 => float(dtype, 1).copysign(y),
        NextAfter => return Some(if (x < y) == (x > 0.0) { x_bits + 1 } else { x_bits - 1 }),
        Neg => -x,
        Abs => x.abs(),
        Sign if x == 0.0 => 0.0,
        Sign => x.signum(),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        FloorDiv if y == 0.0 => x / y,
        FloorDiv => {
            let near = held(held(held(x - x % y) / y) - f64::from(u8::from(is_above())));
            if near == 0.0 {
                0f64.copysign(x / y)
            } else {
                near.floor() + f64::from(u8::from(near - near.floor() > 0.5))
            }
        }
        Rem if is_above() => x % y + y,
        Rem => (x % y).copysign(y),
        Fmod => x % y,
        Max => x.max(y),
        Min => x.min(y),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Trunc => x.trunc(),
        Round => x.round_ties_even(),
        CopySign => x.copysign(y),
        Sqrt => x.sqrt(),
        Pow if y == 2.0 => x * x,
        Pow if y == 0.5 => x.sqrt(),
        Pow if y == -1.0 => 1.0 / x,
        _ => unreachable!(),
    };
    Some(float_bits(dtype, held(result)))
}

#[test]
fn floats() {
    let arithmetic = [Neg, Abs, Sign, Add, Sub, Mul, Div, FloorDiv, Rem, Fmod, Max, Min, Sqrt];
    let others = [Eq, Ne, Lt, Le, Floor, Ceil, Trunc, Round, CopySign, NextAfter, SignBit];
    let all = [&arithmetic[..], &others].concat();
    for (dtype, ops) in [(F32, &all[..]), (F64, &all), (F16, &[Mul, NextAfter, SignBit]), (BF16, &[Add, NextAfter])] {
        let rows = pairs(dtype, 3000);
        for &op in ops {
            check((op, dtype, op.result_dtype(dtype).unwrap()), None, &rows, |row| float_op(op, dtype, row));
        }
    }
}

#[test]
fn floats_with_a_constant() {
    let divisors = [3.0, -0.25, 0.0, f64::INFINITY, 2f64.powi(127), 2f64.powi(-140)].map(|y| (Div, y));
    let others = [(Max, 0.0), (Min, 6.0), (Max, f64::NAN), (Pow, 2.0), (Pow, 0.5), (Pow, -1.0)];
    for dtype in [F16, F32, F64] {
        for (op, y) in divisors.into_iter().chain(others) {
            let y = float_bits(dtype, y);
            let rows: Vec<_> = edges(dtype).into_iter().map(|x| [x, y]).collect();
            check((op, dtype, dtype), Some(y), &rows, |row| float_op(op, dtype, row));
        }
    }
}

fn cast(from: DType, to: DType, bits: u64) -> u64 {
    if !from.is_float() {
        let x = int(from, bits);
        if !to.is_float() {
            return int_bits(to, x);
        }
        let unit = 1 << (128 - x.abs().leading_zeros() as i32 - format(to).0).max(0);
        let (down, twice_rest) = (x.div_euclid(unit), 2 * x.rem_euclid(unit));
        return float_bits(to, ((down + i128::from(twice_rest + (down & 1) > unit)) * unit) as f64);
    }
    match (float(from, bits), to) {
        (x, Bool) => (x != 0.0).into(),
        (x, _) if to.is_float() => float_bits(to, x),
        (x, U64) if x > 0.0 => x as u64,
        (x, _) => int_bits(to, (x as i64).into()),
    }
}

/// Numbers on and just beside the midpoint of two neighbouring halves, where rounding twice goes wrong.
fn near_ties(from: DType, to: DType) -> Vec<u64> {
    let lows = (0..float_bits(to, f64::INFINITY)).step_by(61).chain(0..4);
    let ties = lows.map(|low| (float(to, low) + float(to, low + 1)) / 2.0).flat_map(|tie| [tie, -tie]);
    let stored = ties.map(|tie| if from.is_float() { float_bits(from, tie) } else { int_bits(from, tie as i128) });
    stored.flat_map(|bits| [-1, 0, 1].map(|step| int_bits(from, i128::from(bits) + step))).collect()
}

#[test]
fn casts() {
    for (from, to) in DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to))) {
        let (mut xs, mut random) = (edges(from), random());
        xs.extend((0..500).map(|_| any_bits(&mut random, from)));
        xs.extend(if to.is_half() { near_ties(from, to) } else { Vec::new() });
        xs.extend(if from.is_half() && to == F32 { 0..1 << 16 } else { 0..0 });
        let rows: Vec<_> = xs.into_iter().map(|x| [x]).collect();
        check((Cast, from, to), None, &rows, |[x]| Some(cast(from, to, x)));
    }
}

#[test]
fn bitcasts() {
    for (from, to) in [(F16, I16), (U16, F16), (BF16, F16), (I16, BF16), (F32, U32), (I64, F64), (I8, U8)] {
        let rows: Vec<_> = edges(from).into_iter().map(|x| [x]).collect();
        check((Bitcast, from, to), None, &rows, |[x]| Some(x));
    }
}

#[test]
fn select() {
    for dtype in DType::ALL {
        let rows: Vec<_> = zip(pairs(dtype, 0), 0..300).map(|([x, y], i)| [i % 3, x, y]).collect();
        check((Select, dtype, dtype), None, &rows, |[it, x, y]| Some(cast(dtype, dtype, if it != 0 { x } else { y })));
    }
}
