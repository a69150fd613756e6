//! Sine, cosine and tangent. Each writes `|x|` as `quadrant * pi/2 + r`, with `|r| <= pi/4`.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use lanefold_kernel::{Binary, Compare, Convert};

use crate::coefficients::{COS, SIN, TAN};
use crate::exp::Exponent;
use crate::integer::multiply_high;
use crate::pair::Pair;
use crate::vector::Vector;

/// `pi/2 - FRAC_PI_2`.
pub const FRAC_PI_2_ERROR: f64 = 6.123233995736766e-17;

/// The bits of `1 / (2 pi)`, from one word before the point.
const TURNS_PER_RADIAN: [u64; 20] = [
    0,
    0x28be60db9391054a,
    0x7f09d5f47d4d3770,
    0x36d8a5664f10e410,
    0x7f9458eaf7aef158,
    0x6dc91b8e909374b8,
    0x01924bba82746487,
    0x3f877ac72c4a69cf,
    0xba208d7d4baed121,
    0x3a671c09ad17df90,
    0x4e64758e60d4ce7d,
    0x272117e2ef7e4a0e,
    0xc7fe25fff7816603,
    0xfbcbc462d6829b47,
    0xdb4d9fb3c9f2c26d,
    0xd3d18fd9a797fa8b,
    0x5d49eeb1faf97c5e,
    0xcf41ce7de294a4ba,
    0x9afed7ec47e35742,
    0x1580cc11bf1edaea,
];

/// Within 2 ULP.
pub fn sin(x: Vector<'_>) -> Vector<'_> {
    sine(x.abs(), 0) ^ x.sign()
}

/// Within 2 ULP.
pub fn cos(x: Vector<'_>) -> Vector<'_> {
    sine(x.abs(), 1)
}

/// Within 3 ULP.
pub fn tan(x: Vector<'_>) -> Vector<'_> {
    let a = x.abs();
    let [quadrant, r, r_low] = is_huge(a).rarely(reduce(a), || reduce_huge(a));
    let square = r * r;
    let tangent = r + (r * square).mul_add(TAN.tail(1, square), r_low.mul_add(square, r_low));
    tangent.unless((quadrant & 1).eq(1), -1.0 / tangent) ^ x.sign()
}

/// `sin(a + quarter_turns * pi/2)` for `a >= 0`.
fn sine(a: Vector<'_>, quarter_turns: i64) -> Vector<'_> {
    let without_low = |[quadrant, r, _]: [_; 3]| [quadrant, r];
    let [quadrant, r] = is_huge(a).rarely(without_low(reduce(a)), || without_low(reduce_huge(a)));
    let quadrant = if quarter_turns == 0 { quadrant } else { quadrant + quarter_turns };
    let square = r * r;
    let value = (quadrant & 1).eq(1).select(COS.at(square), (r * square).mul_add(SIN.tail(1, square), r));
    value ^ (quadrant << (a.width() - 2)).as_float().sign()
}

/// The lanes that [`reduce`] cannot serve. Without a fused multiply-add, that is all that need reducing.
fn is_huge(a: Vector<'_>) -> Vector<'_> {
    a.gt(if a.features().fma { a.by_width(1e5, 1e12) } else { 0.78 })
}

/// `[quadrant, r, the rounding error of r]`, by taking off `pi/2` in three parts.
fn reduce(a: Vector<'_>) -> [Vector<'_>; 3] {
    let first = a.rounded(FRAC_PI_2);
    let second = a.rounded((FRAC_PI_2 - first) + FRAC_PI_2_ERROR);
    let third = a.by_width((FRAC_PI_2 - first - second) + FRAC_PI_2_ERROR, -1.4973849048591698e-33);
    let quadrant = Exponent::nearest(a, FRAC_2_PI, 0);
    let n = quadrant.float();
    let rough = n.mul_add(-first, a);
    let r = n.mul_add(-third, n.mul_add(-second, rough));
    // The error can be recovered only where little cancelled, and only there does it matter.
    [quadrant.low_bits(), r, r.abs().gt(0.125).select(n.mul_add(-second, rough - r), 0.0)]
}

/// [`reduce`] for any `a` from 1/2 up, by Payne and Hanek's method: the significand times just those bits of
/// `1 / (2 pi)` that give the fraction of a turn.
fn reduce_huge(a: Vector<'_>) -> [Vector<'_>; 3] {
    let (width, point) = (a.width(), a.fraction_bits());
    let significand = (a.to_bits() & ((1 << point) - 1)) | (1 << point);
    let [w0, w1, w2] = window((a.to_bits() >> point) + (width - a.bias() - point));

    // The fraction in two words, and then its distance from the nearest quarter.
    let low = significand * w1 + multiply_high(significand, w2);
    let high = significand * w0 + multiply_high(significand, w1);
    let high = high.unless(low.compare(Compare::LtUnsigned, significand * w1), high + 1);
    let quadrant = (high + (1 << (width - 3))) >> (width - 2);
    let high = high - (quadrant << (width - 2));

    // Half a word fits a float. The unit is a quarter turn.
    let (half, mask) = (width / 2, (1 << (width / 2)) - 1);
    let digit = |bits: Vector<'_>, place: i64| {
        let unit = 2f64.powi((2 - half * place) as i32);
        a.build(|b| b.convert(Convert::IntToFloat, bits.value, b.ty(a.value).elem)) * unit
    };
    let upper = Pair::sum(digit(high.binary(Binary::Shr, half), 1), digit(high & mask, 2));
    let quarters = Pair::sum(upper.high, digit(low >> half, 3)).plus_low(upper.low + digit(low & mask, 4));
    let r = quarters.normalised().times(Pair::constant(a, FRAC_PI_2, FRAC_PI_2_ERROR)).normalised();
    [quadrant, r.high.unless(a.eq(f64::INFINITY), f64::NAN), r.low]
}

/// The three lane-sized words of [`TURNS_PER_RADIAN`] that start at bit `position`.
fn window(position: Vector<'_>) -> [Vector<'_>; 3] {
    let width = position.width();
    let halves = TURNS_PER_RADIAN.iter().flat_map(|&word| [word >> 32, word]).skip(1).take(8).collect();
    let table: Vec<u64> = position.by_width(halves, TURNS_PER_RADIAN.to_vec());
    let mut words: Vec<Vector> = table.iter().map(|&word| position.constant(word as i64)).collect();

    // Kernels have no tables to index, so the words slide down by each power of two in turn.
    for step in (0..=(table.len() - 4).ilog2()).rev().map(|bit| 1 << bit) {
        let slides = (position & (step as i64 * width)).ne(0);
        let pick = |i: usize| words.get(i + step).map_or(words[i], |&later| slides.select(later, words[i]));
        words = (0..step + 3).map(pick).collect();
    }
    let shift = position & (width - 1);
    std::array::from_fn(|i| (words[i] << shift) | ((words[i + 1] >> 1) >> (shift ^ (width - 1))))
}
