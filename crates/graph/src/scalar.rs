//! Single values, and correctly rounded conversions to and from them.

use std::cmp::Ordering;
use std::fmt;

use half::{bf16, f16};

use crate::DType;

/// One value, as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    /// The value's type.
    pub dtype: DType,
    /// Its stored bits, extended with zeros.
    pub bits: u64,
}

impl Scalar {
    /// Zero, or false.
    pub fn zero(dtype: DType) -> Self {
        Self { dtype, bits: 0 }
    }

    /// One, or true.
    pub fn one(dtype: DType) -> Self {
        Self::from_i64(dtype, 1)
    }

    /// The least value; for a float, negative infinity.
    pub fn lowest(dtype: DType) -> Self {
        dtype
            .range()
            .map_or_else(|| Self::from_f64(dtype, f64::NEG_INFINITY), |all| Self::from_i128(dtype, *all.start()))
    }

    /// The greatest value; for a float, infinity.
    pub fn highest(dtype: DType) -> Self {
        dtype.range().map_or_else(|| Self::from_f64(dtype, f64::INFINITY), |all| Self::from_i128(dtype, *all.end()))
    }

    /// The nearest float. An integer type truncates to 64 bits (saturating, NaN as 0) and then wraps.
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::F64 => value.to_bits(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F16 | DType::BF16 => {
                let near = value as f32;
                half_bits(dtype, near, f64::from(near).abs().partial_cmp(&value.abs()).unwrap_or(Ordering::Equal))
            }
            DType::Bool => (value != 0.0).into(),
            DType::U64 if value > 0.0 => value as u64,
            _ => return Self::from_i64(dtype, value as i64),
        };
        Self { dtype, bits }
    }

    /// The nearest float; an integer type wraps.
    pub fn from_i64(dtype: DType, value: i64) -> Self {
        Self::from_i128(dtype, value.into())
    }

    /// As [`Scalar::from_i64`], with room for the values of both 64-bit types.
    pub fn from_i128(dtype: DType, value: i128) -> Self {
        let bits = match dtype {
            DType::F64 => (value as f64).to_bits(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F16 | DType::BF16 => {
                let near = value as f32;
                half_bits(dtype, near, (near.abs() as u128).cmp(&value.unsigned_abs()))
            }
            DType::Bool => (value != 0).into(),
            _ => value as u64 & (u64::MAX >> (64 - 8 * dtype.bytes())),
        };
        Self { dtype, bits }
    }

    /// The value that is stored as these bytes, of which there are as many as `dtype` has.
    pub fn from_le_bytes(dtype: DType, bytes: &[u8]) -> Self {
        Self { dtype, bits: bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)) }
    }

    /// The bytes that it is stored as.
    pub fn le_bytes(self) -> impl Iterator<Item = u8> {
        self.bits.to_le_bytes().into_iter().take(self.dtype.bytes())
    }

    /// The value of an integer or a `bool`; `None` for a float.
    pub fn to_i128(self) -> Option<i128> {
        let unused = 64 - 8 * self.dtype.bytes();
        match self.dtype {
            DType::Bool => Some((self.bits != 0).into()),
            dtype if dtype.is_signed() => Some((((self.bits << unused) as i64) >> unused).into()),
            dtype if dtype.is_unsigned() => Some(self.bits.into()),
            _ => None,
        }
    }

    /// The value, exactly unless it is an integer beyond 2^53.
    pub fn to_f64(self) -> f64 {
        match (self.to_i128(), self.dtype) {
            (Some(integer), _) => integer as f64,
            (None, DType::F16) => f16::from_bits(self.bits as u16).to_f64(),
            (None, DType::BF16) => bf16::from_bits(self.bits as u16).to_f64(),
            (None, DType::F32) => f32::from_bits(self.bits as u32).into(),
            (None, _) => f64::from_bits(self.bits),
        }
    }

    /// The value that [`ScalarOp::Cast`](crate::ScalarOp::Cast) gives.
    pub fn cast(self, dtype: DType) -> Self {
        self.to_i128().map_or_else(|| Self::from_f64(dtype, self.to_f64()), |integer| Self::from_i128(dtype, integer))
    }
}

/// Rounds a value to 16 bits, given its nearest `f32` and how that one's magnitude compares with its own.
///
/// Going through the odd one of the two neighbouring `f32`s keeps the second rounding from seeing a false tie.
fn half_bits(dtype: DType, near: f32, magnitude: Ordering) -> u64 {
    let odd = f32::from_bits(match magnitude {
        Ordering::Equal => near.to_bits(),
        Ordering::Less => near.to_bits() | 1,
        Ordering::Greater => (near.to_bits() - 1) | 1,
    });
    if dtype == DType::F16 { f16::from_f32(odd).to_bits().into() } else { bf16::from_f32(odd).to_bits().into() }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.to_i128(), self.dtype) {
            (Some(integer), DType::Bool) => write!(f, "{}", integer != 0),
            (Some(integer), _) => write!(f, "{integer}"),
            (None, DType::F64) => write!(f, "{:?}", self.to_f64()),
            (None, _) => write!(f, "{:?}", self.to_f64() as f32),
        }
    }
}
