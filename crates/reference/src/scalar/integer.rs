//! Arithmetic on integers and booleans.

use lanefold_graph::{DType, ScalarOp};

use crate::integer::{Integer, wrap};

/// The most pairs of uncertain operands that are tried one by one.
const MAX_PAIRS: i128 = 256;

/// `op` on `a`, and on `b` if it takes two operands.
#[inline]
pub(crate) fn apply(op: ScalarOp, a: Integer, b: Integer, dtype: DType) -> Integer {
    let exact = |a, b| Integer::exact(wrap(unwrapped(op, a, b, dtype), dtype));
    let best = exact(a.value, b.value);
    if a.is_exact() && b.is_exact() {
        return best;
    }
    if (a.high - a.low + 1).saturating_mul(b.high - b.low + 1) <= MAX_PAIRS {
        return a.candidates().flat_map(|a| b.candidates().map(move |b| exact(a, b))).fold(best, Integer::or);
    }
    use ScalarOp::*;
    let has_extremes_at_corners = match op {
        Neg | Not | Sign | Add | Sub | Max | Min => true,
        Mul => [a.low, a.high, b.low, b.high].iter().all(|end| end.abs() < 1 << 63),
        Div | FloorDiv => b.low > 0 || b.high < 0,
        Shr => b.is_exact(),
        Abs => a.low >= 0 || a.high <= 0,
        _ => false,
    };
    if !has_extremes_at_corners {
        return Integer::anything(best.value, dtype);
    }
    let corners = [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)];
    let [mut low, mut high] = [unwrapped(op, a.value, b.value, dtype); 2];
    for corner in corners.map(|(a, b)| unwrapped(op, a, b, dtype)) {
        (low, high) = (low.min(corner), high.max(corner));
    }
    Integer::between(best.value, low, high).wrapped(dtype)
}

/// A number that is congruent to the result.
#[inline]
fn unwrapped(op: ScalarOp, a: i128, b: i128, dtype: DType) -> i128 {
    use ScalarOp::*;
    let shift = || if (0..8 * dtype.bytes() as i128).contains(&b) { b } else { 64 };
    match op {
        Neg => -a,
        Abs => a.abs(),
        Sign => a.signum(),
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        Div | FloorDiv | Rem | Fmod if b == 0 => 0,
        Div => a / b,
        FloorDiv => (a * b.signum()).div_euclid(b.abs()),
        Rem => (a * b.signum()).rem_euclid(b.abs()) * b.signum(),
        Fmod => a % b,
        Pow if b < 0 && a.abs() != 1 => 0,
        Pow => {
            (0..64).rev().fold(1i128, |x, bit| x.wrapping_mul(x).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 }))
        }
        Max => a.max(b),
        Min => a.min(b),
        Not if dtype == DType::Bool => 1 - a,
        Not => !a,
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Shl => a << shift(),
        Shr => a >> shift(),
        _ => unreachable!("{op:?} is not defined on {dtype}"),
    }
}
