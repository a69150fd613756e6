//! PTX's fundamental types. Every value is held as a `u64`, zero above its register's width.

use crate::float::Format;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    /// One value, or two where the type is twice as wide as the format.
    Float(Format),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Type {
    pub kind: Kind,
    pub bits: u32,
}

impl Type {
    pub const PREDICATE: Self = Self { kind: Kind::Predicate, bits: 1 };
    pub const B32: Self = Self::untyped(32);
    pub const B64: Self = Self::untyped(64);
    pub const F32: Self = Self { kind: Kind::Float(Format::F32), bits: 32 };

    pub const fn untyped(bits: u32) -> Self {
        Self { kind: Kind::Bits, bits }
    }

    /// The type with this name, given without its dot.
    pub fn named(name: &str) -> Option<Self> {
        let (kind, bits) = match name {
            "pred" => (Kind::Predicate, 1),
            "f16" => (Kind::Float(Format::F16), 16),
            "f16x2" => (Kind::Float(Format::F16), 32),
            "bf16" => (Kind::Float(Format::Bf16), 16),
            "bf16x2" => (Kind::Float(Format::Bf16), 32),
            "f32" => (Kind::Float(Format::F32), 32),
            "f64" => (Kind::Float(Format::F64), 64),
            _ => match name.split_at_checked(1)? {
                ("b", bits @ ("8" | "16" | "32" | "64")) => (Kind::Bits, bits.parse().ok()?),
                ("u", bits @ ("8" | "16" | "32" | "64")) => (Kind::Unsigned, bits.parse().ok()?),
                ("s", bits @ ("8" | "16" | "32" | "64")) => (Kind::Signed, bits.parse().ok()?),
                _ => return None,
            },
        };
        Some(Self { kind, bits })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    pub fn format(self) -> Option<Format> {
        if let Kind::Float(format) = self.kind { Some(format) } else { None }
    }

    pub fn is_pair(self) -> bool {
        self.format().is_some_and(|format| format.bits() < self.bits)
    }

    /// Widens the low bits of `raw` to 64, by the sign if the type has one.
    pub fn extend(self, raw: u64) -> u64 {
        self.integer(raw) as u64
    }

    /// The integer that the low bits of `raw` stand for.
    pub fn integer(self, raw: u64) -> i128 {
        let spare = 64 - self.bits;
        if self.kind == Kind::Signed { ((raw << spare) as i64 >> spare).into() } else { (raw << spare >> spare).into() }
    }

    /// The value of this integer type that is nearest to `value`.
    pub fn saturate(self, value: i128) -> u64 {
        let least = if self.kind == Kind::Signed { -(1 << (self.bits - 1)) } else { 0 };
        value.clamp(least, least + i128::from(low_bits(self.bits))) as u64
    }
}

/// A mask of the lowest `count` bits, for `count` up to 64.
pub(crate) fn low_bits(count: u32) -> u64 {
    u64::MAX.unbounded_shr(64 - count)
}

/// The value of up to eight little-endian bytes.
pub(crate) fn from_bytes(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
