//! What each operation does to one lane, in plain Rust. A lane is its bits, zero-extended; a mask is 0 or 1.

use half::f16;
use lanefold_kernel::{Binary, Compare, Convert, Dot, Elem, Unary};

/// The meaning of operations, given the bits to use where the IR leaves them open.
#[derive(Clone, Copy)]
pub struct Semantics {
    pub undefined: u64,
}

pub fn cut(elem: Elem, bits: u64) -> u64 {
    if elem.is_mask() { bits & 1 } else { bits & (u64::MAX >> (64 - elem.bits())) }
}

pub fn signed(elem: Elem, bits: u64) -> i64 {
    (bits << (64 - elem.bits())) as i64 >> (64 - elem.bits())
}

fn float(elem: Elem, bits: u64) -> f64 {
    if elem == Elem::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

pub fn from_float(elem: Elem, number: f64) -> u64 {
    if elem == Elem::F32 { (number as f32).to_bits().into() } else { number.to_bits() }
}

pub fn compare(op: Compare, elem: Elem, a: u64, b: u64) -> bool {
    let order = match op {
        _ if elem.is_float() => float(elem, a).partial_cmp(&float(elem, b)),
        Compare::LtUnsigned | Compare::LeUnsigned => Some(a.cmp(&b)),
        _ => Some(signed(elem, a).cmp(&signed(elem, b))),
    };
    match op {
        Compare::Eq => order.is_some_and(|order| order.is_eq()),
        Compare::Ne => order.is_none_or(|order| order.is_ne()),
        Compare::Lt | Compare::LtUnsigned => order.is_some_and(|order| order.is_lt()),
        Compare::Le | Compare::LeUnsigned => order.is_some_and(|order| order.is_le()),
        Compare::Unordered => order.is_none(),
    }
}

impl Semantics {
    /// A computed float, whose sign and payload are open if it is a NaN. Going through `f64` rounds the basic
    /// operations on `f32` correctly.
    fn computed(self, elem: Elem, number: f64) -> u64 {
        if number.is_nan() { from_float(elem, f64::NAN) | self.undefined } else { from_float(elem, number) }
    }

    pub fn unary(self, op: Unary, elem: Elem, a: u64) -> u64 {
        let sign = 1 << (elem.bits() - 1);
        let apply = |function: fn(f64) -> f64| self.computed(elem, function(float(elem, a)));
        match op {
            Unary::Neg if elem.is_float() => a ^ sign,
            Unary::Abs if elem.is_float() => a & !sign,
            Unary::Neg => a.wrapping_neg(),
            Unary::Abs => signed(elem, a).unsigned_abs(),
            Unary::Not => !a,
            Unary::Sqrt => apply(f64::sqrt),
            Unary::Floor => apply(f64::floor),
            Unary::Ceil => apply(f64::ceil),
            Unary::Trunc => apply(f64::trunc),
            Unary::RoundEven => apply(f64::round_ties_even),
        }
    }

    pub fn binary(self, op: Binary, elem: Elem, a: u64, b: u64) -> u64 {
        let apply = |function: fn(f64, f64) -> f64| self.computed(elem, function(float(elem, a), float(elem, b)));
        let first_if = |condition: bool| if condition { a } else { b };
        match op {
            Binary::Add if elem.is_float() => apply(|a, b| a + b),
            Binary::Sub if elem.is_float() => apply(|a, b| a - b),
            Binary::Mul if elem.is_float() => apply(|a, b| a * b),
            Binary::Div if elem.is_float() => apply(|a, b| a / b),
            Binary::Scale => apply(|a, b| libm::scalbn(a, b as i32)),
            Binary::Add => a.wrapping_add(b),
            Binary::Sub => a.wrapping_sub(b),
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div => a / b,
            Binary::Min => first_if(compare(Compare::Lt, elem, a, b)),
            Binary::Max => first_if(compare(Compare::Lt, elem, b, a)),
            Binary::MinUnsigned => a.min(b),
            Binary::MaxUnsigned => a.max(b),
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            Binary::Shl => a << b,
            Binary::Shr => (signed(elem, a) >> b) as u64,
            Binary::ShrUnsigned => a >> b,
        }
    }

    pub fn fma(self, elem: Elem, lanes: [u64; 3]) -> u64 {
        let [a, b, c] = lanes.map(|lane| float(elem, lane));
        let result = if elem == Elem::F32 { (a as f32).mul_add(b as f32, c as f32).into() } else { a.mul_add(b, c) };
        self.computed(elem, result)
    }

    /// A conversion that keeps the number of lanes.
    pub fn convert(self, kind: Convert, from: Elem, to: Elem, a: u64) -> u64 {
        match kind {
            Convert::Bitcast | Convert::ZeroExtend | Convert::Truncate | Convert::Mask | Convert::FromIndex => a,
            Convert::SignExtend => signed(from, a) as u64,
            Convert::Float => self.computed(to, float(from, a)),
            Convert::IntToFloat if to == Elem::F32 => (signed(from, a) as f32).to_bits().into(),
            Convert::IntToFloat => (signed(from, a) as f64).to_bits(),
            Convert::FloatToInt => {
                let (number, limit) = (float(from, a).trunc(), (1u64 << (to.bits() - 1)) as f64);
                if (-limit..limit).contains(&number) { number as i64 as u64 } else { self.undefined }
            }
            Convert::FromF16 => self.computed(to, f16::from_bits(a as u16).to_f64_const()),
            Convert::ToF16 if float(from, a).is_nan() => u64::from(f16::NAN.to_bits()) | self.undefined,
            Convert::ToF16 => f16::from_f32_const(f32::from_bits(a as u32)).to_bits().into(),
        }
    }
}

pub fn dot(kind: Dot, [sum, a, b]: [u64; 3]) -> u64 {
    let elem = if kind == Dot::U8I8 { Elem::I8 } else { Elem::I16 };
    let pairs = (0..32).step_by(elem.bits() as usize).map(|at| (cut(elem, a >> at), cut(elem, b >> at)));
    pairs.fold(sum, |sum, (a, b)| match kind {
        Dot::BF16 => {
            from_float(Elem::F32, float(Elem::F32, sum) + float(Elem::F32, a << 16) * float(Elem::F32, b << 16))
        }
        Dot::U8I8 => sum.wrapping_add_signed(a as i64 * signed(elem, b)),
        Dot::I16 => sum.wrapping_add_signed(signed(elem, a) * signed(elem, b)),
    })
}
