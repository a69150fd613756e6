//! Conversions between element types.

use lanefold_graph::DType;
use lanefold_kernel::{Convert, Elem, Unary};

use crate::vector::Vector;
use crate::{elem, storage, stored_elem};

const TWO_31: f64 = (1u64 << 31) as f64;
const TWO_63: f64 = (1u64 << 63) as f64;

pub fn cast(from: DType, to: DType, x: Vector<'_>) -> Vector<'_> {
    match (from, to) {
        (DType::Bool, DType::Bool) => x,
        (_, DType::Bool) => x.ne(0),
        (DType::Bool, _) => {
            let zero = x.zeros(elem(to));
            x.select(if to.is_float() { zero.constant(1.0) } else { zero.constant(1) }, zero)
        }
        (DType::I8 | DType::U8, _) if to.is_float() => int_to_float(x, from.is_signed(), elem(to)),
        _ if to.is_half() => storage::round(to, narrow_for_half(from, to, x)),
        _ => match (from.is_float(), to.is_float()) {
            (true, true) => x.convert(Convert::Float, elem(to)),
            (true, false) if to.bytes() == 8 => float_to_64_bits(x, to.is_signed()),
            (true, false) => float_to_32_bits(x).resize(elem(to), true),
            (false, true) => int_to_float(x, from.is_signed(), elem(to)),
            (false, false) => x.resize(elem(to), from.is_signed()),
        },
    }
}

pub fn bitcast(from: DType, to: DType, x: Vector<'_>) -> Vector<'_> {
    storage::from_stored(to, storage::to_stored(from, x).convert(Convert::Bitcast, stored_elem(to)))
}

/// An f32 that rounds to the same half as `x` does.
fn narrow_for_half(from: DType, to: DType, x: Vector<'_>) -> Vector<'_> {
    if from == DType::F64 {
        // Thirteen bits are enough for either half, and fit an f32 even where bf16 is subnormal.
        return round_to_odd(x.to_bits(), 40).as_float().convert(Convert::Float, Elem::F32);
    }
    // An integer that an f32 cannot hold overflows f16 anyway.
    if to == DType::F16 || from.is_float() || from.bytes() < 4 {
        return cast(from, DType::F32, x);
    }
    let float = x.by_width(DType::F32, DType::F64);
    let precision = x.fraction_bits() + 1;
    let is_inexact = cast(from, float, x).abs().ge(2f64.powi(precision as i32));
    let exact = x.unless(is_inexact, round_to_odd(x, x.width() - precision));
    narrow_for_half(float, to, cast(from, float, exact))
}

/// Clears the low `dropped` bits, and sets the next one if any was set. A later, coarser rounding is not affected.
fn round_to_odd(bits: Vector<'_>, dropped: i64) -> Vector<'_> {
    let low = (1 << dropped) - 1;
    (bits | ((bits & low) + low)) & !low
}

pub fn int_to_float(x: Vector<'_>, signed: bool, to: Elem) -> Vector<'_> {
    match (x.width(), signed, to) {
        (8 | 16, ..) => x.resize(Elem::I32, signed).convert(Convert::IntToFloat, to),
        (_, true, _) => x.convert(Convert::IntToFloat, to),
        (32, _, Elem::F64) => (x ^ (1 << 31)).convert(Convert::IntToFloat, to) + TWO_31,
        _ => {
            let is_large = x.sign_bit();
            let float = x.unless(is_large, round_to_odd(x, 1) >> 1).convert(Convert::IntToFloat, to);
            float.unless(is_large, float + float)
        }
    }
}

/// Saturates, with NaN as 0. Without a sign the range goes on to 2^64, and negative numbers wrap.
fn float_to_64_bits(x: Vector<'_>, signed: bool) -> Vector<'_> {
    let (end, largest) = if signed { (TWO_63, i64::MAX) } else { (2.0 * TWO_63, -1) };
    let wrapped = if signed { x } else { x.unless(x.ge(TWO_63), x - end) };
    let int = wrapped.at_least(-TWO_63).convert(Convert::FloatToInt, Elem::I64);
    int.unless(x.ge(end), largest).unless(x.is_nan(), 0)
}

/// The low half of what [`float_to_64_bits`] gives.
fn float_to_32_bits(x: Vector<'_>) -> Vector<'_> {
    let [in_range] = (!x.abs().lt(TWO_31)).rarely([x], || {
        let whole = x.unary(Unary::Trunc).at_least(-TWO_63);
        let low = (whole * (0.5 / TWO_31)).unary(Unary::RoundEven).mul_add(-2.0 * TWO_31, whole);
        [low.unless(low.eq(TWO_31), -TWO_31).unless(x.ge(TWO_63), -1.0).unless(x.is_nan(), 0.0)]
    });
    in_range.convert(Convert::FloatToInt, Elem::I32)
}
