//! The error function and its complement.

use crate::coefficients::{ERF, ERFC};
use crate::exp::{exp_of_pair, rough_expm1};
use crate::pair::Pair;
use crate::vector::Vector;

/// Within 3 ULP, and never beyond 1. One formula, `1 - e^-y` with a polynomial `y`, serves the whole range.
pub fn erf(x: Vector<'_>) -> Vector<'_> {
    let a = x.abs().at_most(x.by_width(4.0, 6.0));
    rough_expm1(a.mul_add(ERF.at(a), a), -1.0) | x.sign()
}

/// Within 2.5 ULP, as `e^(-a^2) (1 + w) / (1 + 2a)` with a small `w`.
pub fn erfc(x: Vector<'_>) -> Vector<'_> {
    let a = x.abs().at_most(x.by_width(10.1, 27.3));
    let t = a / (a + 3.0);
    let w = t * ERFC.at(t.mul_add(2.0, -1.0));
    let (n, gaussian) = exp_of_pair(Pair::product(a, -a));
    let top = Pair::sum(gaussian.high, (gaussian.high + gaussian.low).mul_add(w, gaussian.low));
    let bottom = Pair::sum(1.0, a + a);
    let quotient = top.high / bottom.high;
    let tail = n.scale(quotient + (bottom.times_float(quotient).short_of(top.high) + top.low) / bottom.high);
    tail.unless(x.lt(0.0), 2.0 - tail)
}
