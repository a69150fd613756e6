//! The binary float formats, and rounding to them from `f64`.

use lanefold_graph::DType;

/// An IEEE binary format. Its values are held in `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    /// Significant bits, with the implicit one.
    pub precision: i32,
    /// The exponent of the largest values.
    max_exponent: i32,
}

impl Format {
    pub const F32: Self = Self { precision: 24, max_exponent: 127 };
    pub const F64: Self = Self { precision: 53, max_exponent: 1023 };

    /// The format that the float type `dtype` is stored in.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self { precision: 11, max_exponent: 15 },
            DType::BF16 => Self { precision: 8, max_exponent: 127 },
            DType::F32 => Self::F32,
            _ => Self::F64,
        }
    }

    /// The exponent of the least normal value.
    pub fn min_exponent(self) -> i32 {
        1 - self.max_exponent
    }

    /// The exponent of the least positive value.
    pub fn least_bit(self) -> i32 {
        self.min_exponent() + 1 - self.precision
    }

    /// The greatest finite value.
    pub fn max(self) -> f64 {
        (2.0 - power_of_two(1 - self.precision)) * power_of_two(self.max_exponent)
    }

    /// The greatest relative error of one rounding.
    pub fn unit_roundoff(self) -> f64 {
        power_of_two(-self.precision)
    }

    /// The greatest relative error of so many roundings in a row.
    pub fn error_of(self, roundings: usize) -> f64 {
        (roundings as f64 * self.unit_roundoff()).exp_m1()
    }

    /// The gap between the values around `x`.
    pub fn ulp(self, x: f64) -> f64 {
        power_of_two(exponent(x).clamp(self.min_exponent(), self.max_exponent) + 1 - self.precision)
    }

    /// The value nearest to `x`, with ties to even, in a single rounding.
    #[inline]
    pub fn round(self, x: f64) -> f64 {
        match self.precision {
            53 => x,
            24 => f64::from(x as f32),
            _ => {
                // The last bit of this sum is worth one ULP, so the addition does the rounding.
                let shift = self.ulp(x) * power_of_two(52);
                let rounded = (x.abs() + shift) - shift;
                (if rounded > self.max() { f64::INFINITY } else { rounded }).copysign(x)
            }
        }
    }

    /// The least value above `x`, which is itself a value of the format.
    pub fn next_up(self, x: f64) -> f64 {
        match x {
            f64::NEG_INFINITY => -self.max(),
            _ if x < 0.0 => -(-x - self.ulp(x.next_up())),
            _ => self.round(x + self.ulp(x)),
        }
    }
}

/// `2^exponent`, which may be subnormal, zero or infinite.
#[inline]
pub(crate) fn power_of_two(exponent: i32) -> f64 {
    match exponent {
        1024.. => f64::INFINITY,
        -1022.. => f64::from_bits(((exponent + 1023) as u64) << 52),
        -1074.. => f64::from_bits(1 << (exponent + 1074)),
        _ => 0.0,
    }
}

/// The exponent field of `x`, without its bias.
#[inline]
fn exponent(x: f64) -> i32 {
    (x.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

/// What [`lowest_bit`] gives for zero: above every real exponent, and safe to add to another.
pub(crate) const NO_BIT: i32 = 1 << 20;

/// The greatest `e` such that the finite `x` is a whole multiple of `2^e`.
#[inline]
pub(crate) fn lowest_bit(x: f64) -> i32 {
    if x == 0.0 {
        return NO_BIT;
    }
    exponent(x).max(-1022) - 52 + (x.to_bits() | 1 << 52).trailing_zeros() as i32
}
