//! What a back end can do in one instruction.

use crate::{Binary, Convert, Dot, Op};

/// The optional operations of a back end. Shared code expands the ones that it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Features {
    /// Bits in the widest vector.
    pub vector_bits: u32,
    /// `Op::Fma`.
    pub fma: bool,
    /// `Convert::FromF16` and `Convert::ToF16`.
    pub f16_convert: bool,
    /// `Binary::Scale`.
    pub scale: bool,
    /// `Dot::BF16`.
    pub dot_bf16: bool,
    /// `Dot::U8I8`.
    pub dot_u8_i8: bool,
    /// `Dot::I16`.
    pub dot_i16: bool,
    /// `Op::Gpu`. Such a back end gives each lane a register of its own, so shuffles are free and memory is read lane
    /// by lane at any stride.
    pub gpu: bool,
}

impl Features {
    /// A processor with vectors of this many bits, FMAs and f16 conversions, and no other optional operation.
    pub const fn plain(vector_bits: u32) -> Self {
        let (scale, dot_bf16, dot_u8_i8, dot_i16, gpu) = (false, false, false, false, false);
        Self { vector_bits, fma: true, f16_convert: true, scale, dot_bf16, dot_u8_i8, dot_i16, gpu }
    }

    /// Whether a back end with these features takes `op`.
    pub fn has(self, op: &Op) -> bool {
        match op {
            Op::Fma(..) => self.fma,
            Op::Convert(Convert::FromF16 | Convert::ToF16, _) => self.f16_convert,
            Op::Binary(Binary::Scale, ..) => self.scale,
            Op::Dot(Dot::BF16, ..) => self.dot_bf16,
            Op::Dot(Dot::U8I8, ..) => self.dot_u8_i8,
            Op::Dot(Dot::I16, ..) => self.dot_i16,
            Op::Gpu(_) => self.gpu,
            _ => true,
        }
    }
}
