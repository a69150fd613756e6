//! IEEE 754 arithmetic in four formats and four rounding directions. Operands are `f64`, which holds them all exactly.

use half::{bf16, f16};

use crate::types::low_bits;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

impl Format {
    pub fn bits(self) -> u32 {
        match self {
            Self::F16 | Self::Bf16 => 16,
            Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    fn fraction_bits(self) -> u32 {
        match self {
            Self::F16 => 10,
            Self::Bf16 => 7,
            Self::F32 => 23,
            Self::F64 => 52,
        }
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    fn infinity(self) -> u64 {
        self.sign() - (1 << self.fraction_bits())
    }

    pub fn value(self, raw: u64) -> f64 {
        match self {
            Self::F16 => f16::from_bits(raw as u16).to_f64_const(),
            Self::Bf16 => bf16::from_bits(raw as u16).to_f64_const(),
            Self::F32 => f32::from_bits(raw as u32).into(),
            Self::F64 => f64::from_bits(raw),
        }
    }

    /// Replaces a subnormal by the zero of its sign.
    pub fn flush(self, raw: u64) -> u64 {
        if raw & self.infinity() == 0 { raw & self.sign() } else { raw }
    }

    /// Rounds to nearest even. Below 64 bits a NaN becomes PTX's canonical one.
    pub fn nearest(self, value: f64) -> u64 {
        self.round(value, Rounding::Nearest)
    }

    pub fn round(self, value: f64, rounding: Rounding) -> u64 {
        match self {
            Self::F64 => value.to_bits(),
            _ if value.is_nan() => self.sign() - 1,
            Self::F32 if rounding == Rounding::Nearest => (value as f32).to_bits().into(),
            _ if value.is_infinite() => self.infinity() | if value < 0.0 { self.sign() } else { 0 },
            _ => Exact::of(value).round(self, rounding),
        }
    }

    pub fn round_integer(self, value: i128, rounding: Rounding) -> u64 {
        Exact { negative: value < 0, significand: value.unsigned_abs(), exponent: 0 }.round(self, rounding)
    }

    // For `+`, `*`, `/` and roots, rounding to nearest twice is harmless: f64 has over twice any narrower precision.

    pub fn add(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        if rounding == Rounding::Nearest { self.nearest(a + b) } else { self.fma(a, 1.0, b, rounding) }
    }

    pub fn multiply(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        if rounding == Rounding::Nearest || !(a.is_finite() && b.is_finite()) {
            return self.nearest(a * b);
        }
        Exact::of(a).times(Exact::of(b)).round(self, rounding)
    }

    pub fn fma(self, a: f64, b: f64, c: f64, rounding: Rounding) -> u64 {
        if self == Self::F32 && rounding == Rounding::Nearest {
            self.nearest((a as f32).mul_add(b as f32, c as f32).into())
        } else if self == Self::F64 && rounding == Rounding::Nearest || ![a, b, c].iter().all(|x| x.is_finite()) {
            self.nearest(a.mul_add(b, c))
        } else {
            Exact::of(a).times(Exact::of(b)).plus(Exact::of(c), rounding).round(self, rounding)
        }
    }

    pub fn divide(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        if rounding == Rounding::Nearest || [a, b].iter().any(|&x| x == 0.0 || !x.is_finite()) {
            return self.nearest(a / b);
        }
        let (a, b) = (Exact::of(a).with_width(126), Exact::of(b).with_width(53));
        let significand = (a.significand / b.significand) | u128::from(a.significand % b.significand != 0);
        Exact { negative: a.negative != b.negative, significand, exponent: a.exponent - b.exponent }
            .round(self, rounding)
    }

    pub fn square_root(self, a: f64, rounding: Rounding) -> u64 {
        if rounding == Rounding::Nearest || a <= 0.0 || !a.is_finite() {
            return self.nearest(a.sqrt());
        }
        let a = Exact::of(a).with_width(126);
        let a = if a.exponent % 2 == 0 { a } else { a.with_width(127) };
        let root = a.significand.isqrt();
        let significand = root | u128::from(root * root != a.significand);
        Exact { negative: false, significand, exponent: a.exponent / 2 }.round(self, rounding)
    }
}

/// `significand * 2^exponent`. Bits lost far below any format's precision are remembered by setting the lowest.
#[derive(Clone, Copy)]
struct Exact {
    negative: bool,
    significand: u128,
    exponent: i32,
}

impl Exact {
    fn of(finite: f64) -> Self {
        let field = (finite.to_bits() >> 52 & 0x7ff) as i32;
        let significand = finite.to_bits() & low_bits(52) | u64::from(field != 0) << 52;
        Self { negative: finite.is_sign_negative(), significand: significand.into(), exponent: field.max(1) - 1075 }
    }

    fn width(self) -> i32 {
        128 - self.significand.leading_zeros() as i32
    }

    fn with_width(self, width: i32) -> Self {
        self.with_exponent(self.exponent + self.width() - width)
    }

    fn with_exponent(self, exponent: i32) -> Self {
        let shift = exponent.abs_diff(self.exponent);
        let significand = if exponent <= self.exponent {
            self.significand.unbounded_shl(shift)
        } else {
            let kept = self.significand.unbounded_shr(shift);
            kept | u128::from(kept.unbounded_shl(shift) != self.significand)
        };
        Self { significand, exponent, ..self }
    }

    fn times(self, other: Self) -> Self {
        Self {
            negative: self.negative != other.negative,
            significand: self.significand * other.significand,
            exponent: self.exponent + other.exponent,
        }
    }

    fn plus(self, other: Self, rounding: Rounding) -> Self {
        let top = [self, other].iter().filter(|x| x.significand != 0).map(|x| x.exponent + x.width()).max();
        let exponent = top.unwrap_or(0) - 125;
        let signed = |x: Self| x.with_exponent(exponent).significand as i128 * if x.negative { -1 } else { 1 };
        let sum = signed(self) + signed(other);
        let negative = match sum {
            0 if self.negative == other.negative => self.negative,
            0 => rounding == Rounding::Down,
            _ => sum < 0,
        };
        Self { negative, significand: sum.unsigned_abs(), exponent }
    }

    fn round(self, format: Format, rounding: Rounding) -> u64 {
        let sign = if self.negative { format.sign() } else { 0 };
        if self.significand == 0 {
            return sign;
        }
        let fraction_bits = format.fraction_bits() as i32;
        let bias = (format.infinity() >> (fraction_bits + 1)) as i32;
        let least_unit = 1 - bias - fraction_bits;
        let unit = (self.exponent + self.width() - 1 - fraction_bits).max(least_unit);
        let quarters = self.with_exponent(unit - 2).significand;
        let (units, rest) = (quarters >> 2, quarters & 3);
        let outwards = rounding == if self.negative { Rounding::Down } else { Rounding::Up };
        let nearest = rounding == Rounding::Nearest;
        let increment = if nearest { rest + (units & 1) > 2 } else { outwards && rest != 0 };
        // The leading bit, and any carry out of it, add themselves to the exponent field.
        let magnitude = (((unit - least_unit) as u128) << fraction_bits) + units + u128::from(increment);
        let largest = format.infinity() - u64::from(!nearest && !outwards);
        sign | magnitude.min(largest.into()) as u64
    }
}
