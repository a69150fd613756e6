//! The instruction sets, and their detection.

use lanefold_kernel::Features;

use crate::machine::Width;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Isa {
    pub(crate) avx512: bool,
    pub(crate) vnni: bool,
    pub(crate) bf16: bool,
}

/// Whether the processor has all of these features, on a system with the System V calling convention.
macro_rules! detected {
    ($($feature:tt),+) => {
        cfg_select! {
            all(target_arch = "x86_64", unix) => { $(is_x86_feature_detected!($feature))&&+ }
            _ => { false }
        }
    };
}

impl Isa {
    /// AVX2 with FMA, F16C and BMI2, and AVX-VNNI where present.
    pub fn avx2() -> Option<Self> {
        let isa = Self { avx512: false, vnni: detected!("avxvnni"), bf16: false };
        detected!("avx2", "fma", "f16c", "bmi2").then_some(isa)
    }

    /// AVX-512 F, BW, DQ and VL, and VNNI and BF16 where present.
    pub fn avx512() -> Option<Self> {
        let isa = Self { avx512: true, vnni: detected!("avx512vnni"), bf16: detected!("avx512bf16") };
        detected!("avx512f", "avx512bw", "avx512dq", "avx512vl", "bmi2").then_some(isa)
    }

    /// What kernels for this instruction set may use.
    pub fn features(self) -> Features {
        Features {
            vector_bits: 8 * self.widest().bytes() as u32,
            fma: true,
            f16_convert: true,
            scale: self.avx512,
            dot_bf16: self.bf16,
            dot_u8_i8: self.vnni,
            dot_i16: true,
            gpu: false,
        }
    }

    /// How many vector registers there are. All of them hold a kernel's values.
    pub fn vector_registers(self) -> usize {
        if self.avx512 { 32 } else { 16 }
    }

    pub(crate) fn widest(self) -> Width {
        if self.avx512 { Width::Zmm } else { Width::Ymm }
    }
}
