//! The inverse trigonometric functions.

use std::f64::consts::FRAC_PI_4;

use crate::coefficients::{ASIN, ATAN};
use crate::trig::FRAC_PI_2_ERROR;
use crate::vector::Vector;

/// Within 2 ULP.
pub fn asin(x: Vector<'_>) -> Vector<'_> {
    let (is_large, s, rest) = half_angle(x.abs());
    is_large.select(from_eighths(x.constant(2.0), s * -2.0, rest * -2.0), s + rest) | x.sign()
}

/// Within 2 ULP.
pub fn acos(x: Vector<'_>) -> Vector<'_> {
    let (is_large, s, rest) = half_angle(x.abs());
    let eighths = is_large.select(x.lt(0.0).select(x.constant(4.0), 0.0), 2.0);
    let factor = is_large.select(x.constant(2.0), -1.0) ^ x.sign();
    from_eighths(eighths, s * factor, rest * factor)
}

/// Within 2.5 ULP.
pub fn atan(x: Vector<'_>) -> Vector<'_> {
    let a = x.abs();
    let (eighths, t) = first_octant(a.at_most(1.0), a.at_least(1.0));
    let (eighths, t) = reflect(a.gt(1.0), 2.0, (eighths, t));
    angle(eighths, t).copysign(x)
}

/// Within 2.5 ULP.
pub fn atan2<'a>(y: Vector<'a>, x: Vector<'a>) -> Vector<'a> {
    let is_steep = y.abs().gt(x.abs());
    let (small, large) = (is_steep.select(x.abs(), y.abs()), is_steep.select(y.abs(), x.abs()));
    // Keep their sum finite, and give two zeros or two infinities the ratio that their angle has.
    let scale = small.gt(1.0).select(x.constant(0.25), 1.0);
    let is_corner = small.eq(f64::INFINITY) & large.eq(f64::INFINITY);
    let octant =
        first_octant((small * scale).unless(is_corner, 1.0), (large * scale).unless(is_corner | large.eq(0.0), 1.0));
    let (eighths, t) = reflect(x.sign_bit(), 4.0, reflect(is_steep, 2.0, octant));
    angle(eighths, t).copysign(y)
}

/// `(a > 1/2, s, asin(s) - s)`, where `s` is `a` if that is small, and otherwise `asin(a) = pi/2 - 2 asin(s)`.
fn half_angle(a: Vector<'_>) -> (Vector<'_>, Vector<'_>, Vector<'_>) {
    let is_large = a.gt(0.5);
    let square = is_large.select(a.mul_add(-0.5, 0.5), a * a);
    let s = is_large.select(square.sqrt(), a);
    (is_large, s, s * square * ASIN.tail(1, square))
}

/// `(eighths, t)` such that `atan(small / large) = eighths * pi/4 + atan(t)` and `|t| <= 1/2`.
fn first_octant<'a>(small: Vector<'a>, large: Vector<'a>) -> (Vector<'a>, Vector<'a>) {
    let is_near = (small + small).gt(large);
    let t = is_near.select(small - large, small) / is_near.select(small + large, large);
    (is_near.select(small.constant(1.0), 0.0), t)
}

/// Takes the angle from `whole` eighths of a turn, in the lanes of `mask`.
fn reflect<'a>(mask: Vector<'a>, whole: f64, (eighths, t): (Vector<'a>, Vector<'a>)) -> (Vector<'a>, Vector<'a>) {
    (eighths.unless(mask, whole - eighths), t.unless(mask, -t))
}

/// `eighths * pi/4 + atan(t)`.
fn angle<'a>(eighths: Vector<'a>, t: Vector<'a>) -> Vector<'a> {
    let square = t * t;
    from_eighths(eighths, t, t * square * ATAN.tail(1, square))
}

/// `eighths * pi/4 + main + rest`, with `pi/4` to more than a float's precision.
fn from_eighths<'a>(eighths: Vector<'a>, main: Vector<'a>, rest: Vector<'a>) -> Vector<'a> {
    let high = eighths.rounded(FRAC_PI_4);
    eighths.mul_add(high, main) + eighths.mul_add((FRAC_PI_4 - high) + FRAC_PI_2_ERROR / 2.0, rest)
}
