//! The operations on floats whose results are exact or correctly rounded.

use lanefold_graph::DType;
use lanefold_kernel::{Binary, Gpu, Unary};

use crate::pair::Pair;
use crate::storage::{from_stored, round, to_stored};
use crate::vector::Vector;

/// `Binary::Min` or `Binary::Max`, with a NaN on either side giving NaN.
pub fn extreme<'a>(op: Binary, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let is_number = |it: Vector| it.known_float().is_some_and(|number| !number.is_nan());
    match (is_number(x), is_number(y)) {
        _ if x.features().gpu && x.width() == 32 => x.build(|b| b.gpu(Gpu::Extreme(op, [x.value, y.value]))),
        (true, _) => x.binary(op, y),
        (_, true) => y.binary(op, x),
        _ => x.binary(op, y).unless(x.is_nan(), x),
    }
}

pub fn sign(x: Vector<'_>) -> Vector<'_> {
    x.ne(0.0).select(x.sign() | 1.0, 0.0).unless(x.is_nan(), x)
}

/// A product only where it has the quotient's bits: by a power of two with a normal reciprocal.
pub fn divide<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let is_exact = |divisor: &f64| divisor.to_bits() << 12 == 0 && divisor.abs().log2().abs() < x.bias() as f64;
    y.known_float().filter(is_exact).map_or_else(|| x / y, |divisor| x * divisor.recip())
}

pub fn next_after<'a>(dtype: DType, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let (x, y) = (round(dtype, x), round(dtype, y));
    let start = x.unless(x.eq(0.0), y.sign());
    let stored = to_stored(dtype, start);
    let is_outwards = (y ^ start.sign()).gt(start.abs());
    let next = is_outwards.select(stored.to_bits() + 1, stored.to_bits() - 1);
    let next = if dtype.is_half() { from_stored(dtype, next) } else { next.as_float() };
    next.unless(x.eq(y), y).unless(x.is_nan() | y.is_nan(), x + y)
}

/// The exact remainder with the sign of `x`.
pub fn fmod<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let (dividend, divisor) = (x.abs(), y.abs());
    // How long a quotient may be for `reduce` to be exact.
    let quotient_bits = if x.features().fma { x.fraction_bits() } else { x.fraction_bits() / 2 };
    let limit = 2f64.powi(quotient_bits as i32);
    let [dividend] = dividend.gt(divisor * limit).rarely([dividend], || {
        // Long division: each trip takes off a multiple of the divisor that is scaled to suit what is left.
        let normal = divisor.unless(divisor.lt(1.0), divisor * 2f64.powi(64));
        let significand = (normal & ((1 << x.fraction_bits()) - 1)) | 1.0;
        let trips = (2 * x.bias() + x.fraction_bits()) / (quotient_bits - 2) + 1;
        Vector::repeat(trips, [dividend], |[rest]| {
            [reduce(rest, ((rest & f64::INFINITY) * (2.0 / limit) * significand).at_least(divisor))]
        })
    });
    reduce(dividend, divisor).unless(dividend.lt(divisor), dividend).copysign(x)
}

/// `x mod y` for positive operands with a short quotient.
fn reduce<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let quotient = -(x / y).unary(Unary::Trunc);
    let rest = if x.features().fma {
        quotient.mul_add(y, x)
    } else {
        let y = Pair::halves(y);
        (x + quotient * y.high) + quotient * y.low
    };
    // The division may have rounded up to the next integer.
    rest.unless(rest.lt(0.0), rest + y)
}

/// The quotient rounded down and the remainder with the sign of `y`, as Python defines them.
pub fn floor_divide<'a>(x: Vector<'a>, y: Vector<'a>) -> (Vector<'a>, Vector<'a>) {
    let rest = fmod(x, y);
    let is_above = (rest ^ y.sign()).lt(0.0);
    let near = (x - rest) / y;
    let near = near.unless(is_above, near - 1.0);
    let floor = near.unary(Unary::Floor);
    let quotient = floor.unless((near - floor).gt(0.5), floor + 1.0).copysign(x ^ y);
    (quotient.unless(y.eq(0.0), x / y), rest.unless(is_above, rest + y).copysign(y))
}
