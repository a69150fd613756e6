//! Comparisons, which may go either way where the operands' intervals overlap.

use lanefold_graph::ScalarOp;

use crate::integer::Integer;
use crate::real::Real;

/// The best value, then whether the comparison may be false and may be true, for operands given as
/// `[value, low, high]`.
#[inline]
fn ordered<T: PartialOrd + Copy>(op: ScalarOp, [a, a_low, a_high]: [T; 3], [b, b_low, b_high]: [T; 3]) -> [bool; 3] {
    let may_differ = a_low < b_high || b_low < a_high;
    let may_match = a_low <= b_high && b_low <= a_high;
    match op {
        ScalarOp::Eq => [a == b, may_differ, may_match],
        ScalarOp::Ne => [a != b, may_match, may_differ],
        ScalarOp::Lt => [a < b, a_high >= b_low, a_low < b_high],
        _ => [a <= b, a_high > b_low, a_low <= b_high],
    }
}

#[inline]
pub(super) fn integers(op: ScalarOp, a: Integer, b: Integer) -> Integer {
    let [value, may_be_false, may_be_true] = ordered(op, [a.value, a.low, a.high], [b.value, b.low, b.high]);
    Integer::truth(value, may_be_false, may_be_true)
}

/// `twice` says that `a` and `b` are one value.
#[inline]
pub(super) fn floats(op: ScalarOp, a: Real, b: Real, twice: bool) -> Integer {
    let ends = |x: Real| [x.value, x.low, if twice { x.low } else { x.high }];
    let [value, may_be_false, may_be_true] = ordered(op, ends(a), ends(b));
    let unordered = a.may_be_nan() || b.may_be_nan();
    let true_of_nan = op == ScalarOp::Ne;
    Integer::truth(value, may_be_false || (unordered && !true_of_nan), may_be_true || (unordered && true_of_nan))
}

/// A NaN may have either sign.
pub(super) fn sign_bit(x: Real) -> Integer {
    let nan = x.may_be_nan();
    Integer::truth(x.value.is_sign_negative(), nan || x.high.is_sign_positive(), nan || x.low.is_sign_negative())
}
