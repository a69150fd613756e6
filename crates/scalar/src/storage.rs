//! Moves values between the form that memory holds and the form that arithmetic uses.

use lanefold_graph::DType;
use lanefold_kernel::{Binary, Convert, Elem};

use crate::vector::Vector;

/// The bits of an f32 that a bf16 keeps.
const BF16_BITS: i64 = 0xffff_0000;
/// How many more fraction bits an f32 has than an f16.
const F16_SHIFT: i64 = 13;
/// The difference between the exponent biases of f32 and f16.
const F16_REBIAS: i32 = 112;

pub fn from_stored(dtype: DType, raw: Vector<'_>) -> Vector<'_> {
    match dtype {
        DType::Bool => raw.ne(0),
        DType::BF16 => (raw.resize(Elem::I32, false) << 16).as_float(),
        DType::F16 if raw.features().f16_convert => raw.convert(Convert::FromF16, Elem::F32),
        DType::F16 => decode_f16(raw),
        _ => raw,
    }
}

/// A half that has just been loaded or rounded is not rounded again.
pub fn to_stored(dtype: DType, x: Vector<'_>) -> Vector<'_> {
    match dtype {
        DType::Bool => x.select(x.zeros(Elem::I8).constant(1), 0),
        DType::BF16 => {
            let bits = x.converted_from(Convert::Bitcast).filter(|bits| bits.ty() == x.ty().int());
            let loaded = bits.and_then(|bits| bits.made_by(Binary::Shl, 16)?.converted_from(Convert::ZeroExtend));
            loaded.filter(|raw| raw.width() == 16).unwrap_or_else(|| {
                let rounded = bits.and_then(|bits| bits.made_by(Binary::And, BF16_BITS as u64));
                (rounded.unwrap_or_else(|| round_high_half(x)) >> 16).resize(Elem::I16, false)
            })
        }
        DType::F16 if x.features().f16_convert => {
            x.converted_from(Convert::FromF16).unwrap_or_else(|| x.convert(Convert::ToF16, Elem::I16))
        }
        DType::F16 => encode_f16(x),
        _ => x,
    }
}

pub fn round(dtype: DType, x: Vector<'_>) -> Vector<'_> {
    match dtype {
        DType::BF16 => (round_high_half(x) & BF16_BITS).as_float(),
        DType::F16 => from_stored(dtype, to_stored(dtype, x)),
        _ => x,
    }
}

/// An integer whose high half is the nearest bf16.
fn round_high_half(x: Vector<'_>) -> Vector<'_> {
    // The carry could turn a NaN into a number.
    let bits = x.to_bits();
    (bits + 0x7fff + ((bits >> 16) & 1)).unless(x.is_nan(), 0x7fc0_0000)
}

fn decode_f16(raw: Vector<'_>) -> Vector<'_> {
    let bits = raw.resize(Elem::I32, true);
    let fields = (bits & 0x7fff) << F16_SHIFT;
    // A subnormal is given the smallest normal exponent and then loses the implied one, so no f32 is subnormal.
    let normal = (fields + (i64::from(F16_REBIAS) << 23)).as_float();
    let magnitude = normal.at_most(normal.mul_add(2.0, -(2f64.powi(-14))));
    let magnitude = magnitude.unless(normal.ge(65536.0), fields.as_float() | f64::INFINITY);
    magnitude | bits.as_float().sign()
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
