//! Moves values between the form that memory holds and the form that arithmetic uses.

use lanefold_graph::DType;
use lanefold_kernel::{Binary, Convert, Elem, Gpu};

use crate::vector::Vector;

/// How many more fraction bits an f32 has than an f16.
const F16_SHIFT: i64 = 13;
/// The difference between the exponent biases of f32 and f16.
const F16_REBIAS: i32 = 112;

pub fn from_stored(dtype: DType, raw: Vector<'_>) -> Vector<'_> {
    match dtype {
        DType::Bool => raw.ne(0),
        DType::BF16 if raw.features().gpu => raw.build(|b| b.gpu(Gpu::FromBF16(raw.value))),
        DType::BF16 => (raw.resize(Elem::I32, false) << 16).as_float(),
        DType::F16 if raw.features().f16_convert => raw.convert(Convert::FromF16, Elem::F32),
        DType::F16 => decode_f16(raw),
        _ => raw,
    }
}

pub fn to_stored(dtype: DType, x: Vector<'_>) -> Vector<'_> {
    match dtype {
        DType::Bool => x.select(x.zeros(Elem::I8).constant(1), 0),
        _ if !dtype.is_half() => x,
        _ if let Some(raw) = widened_from(dtype, x) => raw,
        DType::BF16 if x.features().gpu => x.build(|b| b.gpu(Gpu::ToBF16(x.value))),
        DType::BF16 => (rounded_to_bf16(x).unwrap_or_else(|| round_high_half(x)) >> 16).resize(Elem::I16, false),
        _ if x.features().f16_convert => x.convert(Convert::ToF16, Elem::I16),
        _ => encode_f16(x),
    }
}

pub fn from_bf16_pairs(raw: Vector<'_>, odd: bool) -> Vector<'_> {
    if odd { keep_high_half(raw) } else { (raw << 16).as_float() }
}

pub fn to_bf16_pairs<'a>(even: Vector<'a>, odd: Vector<'a>) -> Vector<'a> {
    // The low half of each lane of one vector, beside the high half of the other's.
    let weave = |low: Vector<'a>, high: Vector<'a>| {
        let [low, high] = [low, high].map(|it| it.convert(Convert::Bitcast, Elem::I16));
        let halves = low.ty().lanes;
        low.build(|b| b.shuffle(low.value, high.value, (0..halves).map(|half| half + half % 2 * halves)))
    };
    let pairs = if even.is_quiet() && odd.is_quiet() {
        // Rounding takes half the instructions on the halves of both.
        let (even, odd) = (even.to_bits(), odd.to_bits());
        let (kept, dropped) = (weave(even >> 16, odd), weave(even, odd << 16));
        let is_up = ((dropped ^ 0x8000) | (kept & 1)).gt(0);
        unwrapped(kept - is_up.select(kept.constant(-1), 0), kept)
    } else {
        let [even, odd] = [even, odd].map(|x| rounded_to_bf16(x).unwrap_or_else(|| round_high_half(x)));
        weave(even >> 16, odd)
    };
    pairs.convert(Convert::Bitcast, Elem::I32)
}

pub fn round(dtype: DType, x: Vector<'_>) -> Vector<'_> {
    match dtype {
        _ if !dtype.is_half() || widened_from(dtype, x).is_some() => x,
        DType::BF16 if !x.features().gpu => keep_high_half(rounded_to_bf16(x).unwrap_or_else(|| round_high_half(x))),
        _ => from_stored(dtype, to_stored(dtype, x)),
    }
}

// A half that has just been loaded or rounded need not be rounded again, and so a copy keeps every bit. The builder
// shares equal instructions, so building an expansion again shows whether it is the one that made a value.

/// The stored half that [`from_stored`] made `x` from, if it did.
fn widened_from(dtype: DType, x: Vector<'_>) -> Option<Vector<'_>> {
    let raw = x.sources().take(4).find(|source| source.ty() == x.ty().with(Elem::I16))?;
    (from_stored(dtype, raw).value == x.value).then_some(raw)
}

/// The integer that [`keep_high_half`] or a shift into the high half made `x` from, if one did.
fn rounded_to_bf16(x: Vector<'_>) -> Option<Vector<'_>> {
    let bits = x.sources().nth(1).filter(|source| source.ty() == x.ty().int())?;
    let shifted = Some(bits << 16).filter(|shifted| shifted.as_float().value == x.value);
    shifted.or((keep_high_half(bits).value == x.value).then_some(bits))
}

fn keep_high_half(bits: Vector<'_>) -> Vector<'_> {
    (bits & 0xffff_0000).as_float()
}

/// An integer whose high half is the nearest bf16.
fn round_high_half(x: Vector<'_>) -> Vector<'_> {
    let bits = x.to_bits();
    let rounded = bits + 0x7fff + ((bits >> 16) & 1);
    // The carry could turn a NaN into a number. All ones is the NaN that is cheapest to select.
    if x.is_quiet() { unwrapped(rounded, bits) } else { rounded.unless(x.is_nan(), -1) }
}

/// `rounded`, or the `bits` that it came from if its sign changed. Only a NaN's does, and the high half of a quiet
/// one is a NaN already.
fn unwrapped<'a>(rounded: Vector<'a>, bits: Vector<'a>) -> Vector<'a> {
    rounded.binary(Binary::Max, bits).binary(Binary::MaxUnsigned, bits)
}

fn decode_f16(raw: Vector<'_>) -> Vector<'_> {
    let bits = raw.resize(Elem::I32, true);
    let fields = (bits & 0x7fff) << F16_SHIFT;
    // A subnormal is given the smallest normal exponent and then loses the implied one, so no f32 is subnormal.
    let normal = (fields + (i64::from(F16_REBIAS) << 23)).as_float();
    let magnitude = normal.at_most(normal.mul_add(2.0, -(2f64.powi(-14))));
    let magnitude = magnitude.unless(normal.ge(65536.0), fields.as_float() | f64::INFINITY);
    bits.as_float().sign() | magnitude
}

fn encode_f16(x: Vector<'_>) -> Vector<'_> {
    let magnitude = x.abs().at_most(65536.0);
    // Adding a power of two whose last place is that of the f16 rounds, and leaves the significand in the low bits.
    let binade = magnitude.at_least(2f64.powi(-14)) & f64::INFINITY;
    let significand = binade.mul_add(2f64.powi(F16_SHIFT as i32), magnitude).to_bits() & 0xfff;
    let exponent = (binade.to_bits() >> F16_SHIFT) - (i64::from(F16_REBIAS + 1) << 10);
    let fields = (exponent + significand).unless(x.is_nan(), 0x7e00);
    (fields | (x.sign().to_bits() >> 16)).resize(Elem::I16, false)
}
