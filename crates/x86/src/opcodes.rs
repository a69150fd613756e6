//! The vector instructions, each with its AVX2 and AVX-512 encodings.

use iced_x86::Code::{self, *};

use crate::Isa;
use crate::machine::Width;

/// The narrowest VEX and EVEX forms of an instruction. `Code` lists the wider forms right after each.
#[derive(Clone, Copy)]
pub struct Opcode {
    vex: Code,
    evex: Code,
    narrowest: Width,
}

/// An opcode for each of `I8`, `I16`, `I32`, `I64`, `F32` and `F64`.
pub type ByElem = [Opcode; 6];
/// An opcode for lanes of 1, 2, 4 and 8 bytes.
pub type BySize = [Opcode; 4];

impl Opcode {
    const fn starting_at(self, narrowest: Width) -> Self {
        Self { narrowest, ..self }
    }

    /// AVX-512 code is all EVEX, which alone reaches the upper 16 registers.
    fn first(self, isa: Isa) -> Code {
        if isa.avx512 { self.evex } else { self.vex }
    }

    pub fn exists(self, isa: Isa) -> bool {
        self.first(isa) != INVALID
    }

    pub fn code(self, isa: Isa, width: Width) -> Code {
        let first = self.first(isa);
        let code = Code::try_from(first as usize + width as usize - self.narrowest as usize).unwrap_or(INVALID);
        assert!(first != INVALID && code.mnemonic() == first.mnemonic(), "{first:?} has no {width:?} form");
        code
    }
}

const NONE: Opcode = both(INVALID, INVALID);

const fn both(vex: Code, evex: Code) -> Opcode {
    Opcode { vex, evex, narrowest: Width::Xmm }
}

const fn vex(code: Code) -> Opcode {
    both(code, INVALID)
}

const fn evex(code: Code) -> Opcode {
    both(INVALID, code)
}

const fn bitwise([i32, i64, f32, f64]: [Opcode; 4]) -> ByElem {
    [i32, i32, i32, i64, f32, f64]
}

// Arithmetic.
pub const ADD: ByElem = [
    both(VEX_Vpaddb_xmm_xmm_xmmm128, EVEX_Vpaddb_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpaddw_xmm_xmm_xmmm128, EVEX_Vpaddw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpaddd_xmm_xmm_xmmm128, EVEX_Vpaddd_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpaddq_xmm_xmm_xmmm128, EVEX_Vpaddq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vaddps_xmm_xmm_xmmm128, EVEX_Vaddps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vaddpd_xmm_xmm_xmmm128, EVEX_Vaddpd_xmm_k1z_xmm_xmmm128b64),
];
pub const SUB: ByElem = [
    both(VEX_Vpsubb_xmm_xmm_xmmm128, EVEX_Vpsubb_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpsubw_xmm_xmm_xmmm128, EVEX_Vpsubw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpsubd_xmm_xmm_xmmm128, EVEX_Vpsubd_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpsubq_xmm_xmm_xmmm128, EVEX_Vpsubq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vsubps_xmm_xmm_xmmm128, EVEX_Vsubps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vsubpd_xmm_xmm_xmmm128, EVEX_Vsubpd_xmm_k1z_xmm_xmmm128b64),
];
pub const MUL: ByElem = [
    NONE,
    both(VEX_Vpmullw_xmm_xmm_xmmm128, EVEX_Vpmullw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpmulld_xmm_xmm_xmmm128, EVEX_Vpmulld_xmm_k1z_xmm_xmmm128b32),
    evex(EVEX_Vpmullq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vmulps_xmm_xmm_xmmm128, EVEX_Vmulps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vmulpd_xmm_xmm_xmmm128, EVEX_Vmulpd_xmm_k1z_xmm_xmmm128b64),
];
pub const DIV: ByElem = [
    NONE,
    NONE,
    NONE,
    NONE,
    both(VEX_Vdivps_xmm_xmm_xmmm128, EVEX_Vdivps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vdivpd_xmm_xmm_xmmm128, EVEX_Vdivpd_xmm_k1z_xmm_xmmm128b64),
];
pub const MIN: ByElem = [
    both(VEX_Vpminsb_xmm_xmm_xmmm128, EVEX_Vpminsb_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpminsw_xmm_xmm_xmmm128, EVEX_Vpminsw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpminsd_xmm_xmm_xmmm128, EVEX_Vpminsd_xmm_k1z_xmm_xmmm128b32),
    evex(EVEX_Vpminsq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vminps_xmm_xmm_xmmm128, EVEX_Vminps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vminpd_xmm_xmm_xmmm128, EVEX_Vminpd_xmm_k1z_xmm_xmmm128b64),
];
pub const MAX: ByElem = [
    both(VEX_Vpmaxsb_xmm_xmm_xmmm128, EVEX_Vpmaxsb_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpmaxsw_xmm_xmm_xmmm128, EVEX_Vpmaxsw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpmaxsd_xmm_xmm_xmmm128, EVEX_Vpmaxsd_xmm_k1z_xmm_xmmm128b32),
    evex(EVEX_Vpmaxsq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vmaxps_xmm_xmm_xmmm128, EVEX_Vmaxps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vmaxpd_xmm_xmm_xmmm128, EVEX_Vmaxpd_xmm_k1z_xmm_xmmm128b64),
];
pub const MIN_UNSIGNED: ByElem = [
    both(VEX_Vpminub_xmm_xmm_xmmm128, EVEX_Vpminub_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpminuw_xmm_xmm_xmmm128, EVEX_Vpminuw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpminud_xmm_xmm_xmmm128, EVEX_Vpminud_xmm_k1z_xmm_xmmm128b32),
    evex(EVEX_Vpminuq_xmm_k1z_xmm_xmmm128b64),
    NONE,
    NONE,
];
pub const MAX_UNSIGNED: ByElem = [
    both(VEX_Vpmaxub_xmm_xmm_xmmm128, EVEX_Vpmaxub_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpmaxuw_xmm_xmm_xmmm128, EVEX_Vpmaxuw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpmaxud_xmm_xmm_xmmm128, EVEX_Vpmaxud_xmm_k1z_xmm_xmmm128b32),
    evex(EVEX_Vpmaxuq_xmm_k1z_xmm_xmmm128b64),
    NONE,
    NONE,
];
pub const ABS: ByElem = [
    both(VEX_Vpabsb_xmm_xmmm128, EVEX_Vpabsb_xmm_k1z_xmmm128),
    both(VEX_Vpabsw_xmm_xmmm128, EVEX_Vpabsw_xmm_k1z_xmmm128),
    both(VEX_Vpabsd_xmm_xmmm128, EVEX_Vpabsd_xmm_k1z_xmmm128b32),
    evex(EVEX_Vpabsq_xmm_k1z_xmmm128b64),
    NONE,
    NONE,
];
pub const SQRT: ByElem = [
    NONE,
    NONE,
    NONE,
    NONE,
    both(VEX_Vsqrtps_xmm_xmmm128, EVEX_Vsqrtps_xmm_k1z_xmmm128b32),
    both(VEX_Vsqrtpd_xmm_xmmm128, EVEX_Vsqrtpd_xmm_k1z_xmmm128b64),
];
pub const SCALE: ByElem =
    [NONE, NONE, NONE, NONE, evex(EVEX_Vscalefps_xmm_k1z_xmm_xmmm128b32), evex(EVEX_Vscalefpd_xmm_k1z_xmm_xmmm128b64)];
pub const ROUND: ByElem = [
    NONE,
    NONE,
    NONE,
    NONE,
    both(VEX_Vroundps_xmm_xmmm128_imm8, EVEX_Vrndscaleps_xmm_k1z_xmmm128b32_imm8),
    both(VEX_Vroundpd_xmm_xmmm128_imm8, EVEX_Vrndscalepd_xmm_k1z_xmmm128b64_imm8),
];
pub const MUL_LOW_HALVES: Opcode = both(VEX_Vpmuludq_xmm_xmm_xmmm128, EVEX_Vpmuludq_xmm_k1z_xmm_xmmm128b64);
pub const MUL_ADD_PAIRS: Opcode = both(VEX_Vpmaddwd_xmm_xmm_xmmm128, EVEX_Vpmaddwd_xmm_k1z_xmm_xmmm128);
pub const DOT_BF16: Opcode = evex(EVEX_Vdpbf16ps_xmm_k1z_xmm_xmmm128b32);
pub const DOT_U8_I8: Opcode = both(VEX_Vpdpbusd_xmm_xmm_xmmm128, EVEX_Vpdpbusd_xmm_k1z_xmm_xmmm128b32);
pub const DOT_I16: Opcode = both(VEX_Vpdpwssd_xmm_xmm_xmmm128, EVEX_Vpdpwssd_xmm_k1z_xmm_xmmm128b32);
/// The 231, 132 and 213 forms, for `F32` and then `F64`.
pub const FMA: [[Opcode; 3]; 2] = [
    [
        both(VEX_Vfmadd231ps_xmm_xmm_xmmm128, EVEX_Vfmadd231ps_xmm_k1z_xmm_xmmm128b32),
        both(VEX_Vfmadd132ps_xmm_xmm_xmmm128, EVEX_Vfmadd132ps_xmm_k1z_xmm_xmmm128b32),
        both(VEX_Vfmadd213ps_xmm_xmm_xmmm128, EVEX_Vfmadd213ps_xmm_k1z_xmm_xmmm128b32),
    ],
    [
        both(VEX_Vfmadd231pd_xmm_xmm_xmmm128, EVEX_Vfmadd231pd_xmm_k1z_xmm_xmmm128b64),
        both(VEX_Vfmadd132pd_xmm_xmm_xmmm128, EVEX_Vfmadd132pd_xmm_k1z_xmm_xmmm128b64),
        both(VEX_Vfmadd213pd_xmm_xmm_xmmm128, EVEX_Vfmadd213pd_xmm_k1z_xmm_xmmm128b64),
    ],
];
pub const FMA_MINUS_ADDEND: [[Opcode; 3]; 2] = [
    [
        both(VEX_Vfmsub231ps_xmm_xmm_xmmm128, EVEX_Vfmsub231ps_xmm_k1z_xmm_xmmm128b32),
        both(VEX_Vfmsub132ps_xmm_xmm_xmmm128, EVEX_Vfmsub132ps_xmm_k1z_xmm_xmmm128b32),
        both(VEX_Vfmsub213ps_xmm_xmm_xmmm128, EVEX_Vfmsub213ps_xmm_k1z_xmm_xmmm128b32),
    ],
    [
        both(VEX_Vfmsub231pd_xmm_xmm_xmmm128, EVEX_Vfmsub231pd_xmm_k1z_xmm_xmmm128b64),
        both(VEX_Vfmsub132pd_xmm_xmm_xmmm128, EVEX_Vfmsub132pd_xmm_k1z_xmm_xmmm128b64),
        both(VEX_Vfmsub213pd_xmm_xmm_xmmm128, EVEX_Vfmsub213pd_xmm_k1z_xmm_xmmm128b64),
    ],
];
pub const FMA_MINUS_PRODUCT: [[Opcode; 3]; 2] = [
    [
        both(VEX_Vfnmadd231ps_xmm_xmm_xmmm128, EVEX_Vfnmadd231ps_xmm_k1z_xmm_xmmm128b32),
        both(VEX_Vfnmadd132ps_xmm_xmm_xmmm128, EVEX_Vfnmadd132ps_xmm_k1z_xmm_xmmm128b32),
        both(VEX_Vfnmadd213ps_xmm_xmm_xmmm128, EVEX_Vfnmadd213ps_xmm_k1z_xmm_xmmm128b32),
    ],
    [
        both(VEX_Vfnmadd231pd_xmm_xmm_xmmm128, EVEX_Vfnmadd231pd_xmm_k1z_xmm_xmmm128b64),
        both(VEX_Vfnmadd132pd_xmm_xmm_xmmm128, EVEX_Vfnmadd132pd_xmm_k1z_xmm_xmmm128b64),
        both(VEX_Vfnmadd213pd_xmm_xmm_xmmm128, EVEX_Vfnmadd213pd_xmm_k1z_xmm_xmmm128b64),
    ],
];

// Bits.
pub const AND: ByElem = bitwise([
    both(VEX_Vpand_xmm_xmm_xmmm128, EVEX_Vpandd_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpand_xmm_xmm_xmmm128, EVEX_Vpandq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vandps_xmm_xmm_xmmm128, EVEX_Vandps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vandpd_xmm_xmm_xmmm128, EVEX_Vandpd_xmm_k1z_xmm_xmmm128b64),
]);
pub const AND_NOT: ByElem = bitwise([
    both(VEX_Vpandn_xmm_xmm_xmmm128, EVEX_Vpandnd_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpandn_xmm_xmm_xmmm128, EVEX_Vpandnq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vandnps_xmm_xmm_xmmm128, EVEX_Vandnps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vandnpd_xmm_xmm_xmmm128, EVEX_Vandnpd_xmm_k1z_xmm_xmmm128b64),
]);
pub const OR: ByElem = bitwise([
    both(VEX_Vpor_xmm_xmm_xmmm128, EVEX_Vpord_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpor_xmm_xmm_xmmm128, EVEX_Vporq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vorps_xmm_xmm_xmmm128, EVEX_Vorps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vorpd_xmm_xmm_xmmm128, EVEX_Vorpd_xmm_k1z_xmm_xmmm128b64),
]);
pub const XOR: ByElem = bitwise([
    both(VEX_Vpxor_xmm_xmm_xmmm128, EVEX_Vpxord_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpxor_xmm_xmm_xmmm128, EVEX_Vpxorq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vxorps_xmm_xmm_xmmm128, EVEX_Vxorps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vxorpd_xmm_xmm_xmmm128, EVEX_Vxorpd_xmm_k1z_xmm_xmmm128b64),
]);
pub const TERNARY_LOGIC: [Opcode; 2] =
    [evex(EVEX_Vpternlogd_xmm_k1z_xmm_xmmm128b32_imm8), evex(EVEX_Vpternlogq_xmm_k1z_xmm_xmmm128b64_imm8)];
pub const SHL: ByElem = [
    NONE,
    evex(EVEX_Vpsllvw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpsllvd_xmm_xmm_xmmm128, EVEX_Vpsllvd_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpsllvq_xmm_xmm_xmmm128, EVEX_Vpsllvq_xmm_k1z_xmm_xmmm128b64),
    NONE,
    NONE,
];
pub const SHL_IMMEDIATE: ByElem = [
    NONE,
    both(VEX_Vpsllw_xmm_xmm_imm8, EVEX_Vpsllw_xmm_k1z_xmmm128_imm8),
    both(VEX_Vpslld_xmm_xmm_imm8, EVEX_Vpslld_xmm_k1z_xmmm128b32_imm8),
    both(VEX_Vpsllq_xmm_xmm_imm8, EVEX_Vpsllq_xmm_k1z_xmmm128b64_imm8),
    NONE,
    NONE,
];
pub const SHR: ByElem = [
    NONE,
    evex(EVEX_Vpsravw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpsravd_xmm_xmm_xmmm128, EVEX_Vpsravd_xmm_k1z_xmm_xmmm128b32),
    evex(EVEX_Vpsravq_xmm_k1z_xmm_xmmm128b64),
    NONE,
    NONE,
];
pub const SHR_IMMEDIATE: ByElem = [
    NONE,
    both(VEX_Vpsraw_xmm_xmm_imm8, EVEX_Vpsraw_xmm_k1z_xmmm128_imm8),
    both(VEX_Vpsrad_xmm_xmm_imm8, EVEX_Vpsrad_xmm_k1z_xmmm128b32_imm8),
    evex(EVEX_Vpsraq_xmm_k1z_xmmm128b64_imm8),
    NONE,
    NONE,
];
pub const SHR_UNSIGNED: ByElem = [
    NONE,
    evex(EVEX_Vpsrlvw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpsrlvd_xmm_xmm_xmmm128, EVEX_Vpsrlvd_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpsrlvq_xmm_xmm_xmmm128, EVEX_Vpsrlvq_xmm_k1z_xmm_xmmm128b64),
    NONE,
    NONE,
];
pub const SHR_UNSIGNED_IMMEDIATE: ByElem = [
    NONE,
    both(VEX_Vpsrlw_xmm_xmm_imm8, EVEX_Vpsrlw_xmm_k1z_xmmm128_imm8),
    both(VEX_Vpsrld_xmm_xmm_imm8, EVEX_Vpsrld_xmm_k1z_xmmm128b32_imm8),
    both(VEX_Vpsrlq_xmm_xmm_imm8, EVEX_Vpsrlq_xmm_k1z_xmmm128b64_imm8),
    NONE,
    NONE,
];

// Comparisons and selection.
pub const COMPARE: ByElem = [
    evex(EVEX_Vpcmpb_kr_k1_xmm_xmmm128_imm8),
    evex(EVEX_Vpcmpw_kr_k1_xmm_xmmm128_imm8),
    evex(EVEX_Vpcmpd_kr_k1_xmm_xmmm128b32_imm8),
    evex(EVEX_Vpcmpq_kr_k1_xmm_xmmm128b64_imm8),
    both(VEX_Vcmpps_xmm_xmm_xmmm128_imm8, EVEX_Vcmpps_kr_k1_xmm_xmmm128b32_imm8),
    both(VEX_Vcmppd_xmm_xmm_xmmm128_imm8, EVEX_Vcmppd_kr_k1_xmm_xmmm128b64_imm8),
];
pub const COMPARE_UNSIGNED: ByElem = [
    evex(EVEX_Vpcmpub_kr_k1_xmm_xmmm128_imm8),
    evex(EVEX_Vpcmpuw_kr_k1_xmm_xmmm128_imm8),
    evex(EVEX_Vpcmpud_kr_k1_xmm_xmmm128b32_imm8),
    evex(EVEX_Vpcmpuq_kr_k1_xmm_xmmm128b64_imm8),
    NONE,
    NONE,
];
pub const EQUAL: ByElem = [
    vex(VEX_Vpcmpeqb_xmm_xmm_xmmm128),
    vex(VEX_Vpcmpeqw_xmm_xmm_xmmm128),
    vex(VEX_Vpcmpeqd_xmm_xmm_xmmm128),
    vex(VEX_Vpcmpeqq_xmm_xmm_xmmm128),
    NONE,
    NONE,
];
pub const GREATER: ByElem = [
    vex(VEX_Vpcmpgtb_xmm_xmm_xmmm128),
    vex(VEX_Vpcmpgtw_xmm_xmm_xmmm128),
    vex(VEX_Vpcmpgtd_xmm_xmm_xmmm128),
    vex(VEX_Vpcmpgtq_xmm_xmm_xmmm128),
    NONE,
    NONE,
];
pub const BLEND: ByElem = [
    both(VEX_Vpblendvb_xmm_xmm_xmmm128_xmm, EVEX_Vpblendmb_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpblendvb_xmm_xmm_xmmm128_xmm, EVEX_Vpblendmw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vblendvps_xmm_xmm_xmmm128_xmm, EVEX_Vpblendmd_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vblendvpd_xmm_xmm_xmmm128_xmm, EVEX_Vpblendmq_xmm_k1z_xmm_xmmm128b64),
    both(VEX_Vblendvps_xmm_xmm_xmmm128_xmm, EVEX_Vblendmps_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vblendvpd_xmm_xmm_xmmm128_xmm, EVEX_Vblendmpd_xmm_k1z_xmm_xmmm128b64),
];
pub const BLEND_IMMEDIATE_16: Opcode = vex(VEX_Vpblendw_xmm_xmm_xmmm128_imm8);
pub const BLEND_IMMEDIATE: Opcode = vex(VEX_Vblendps_xmm_xmm_xmmm128_imm8);

// Conversions.
/// Between 8 and 16, 32 or 64 bits; 16 and 32 or 64; 32 and 64.
pub const SIGN_EXTEND: [Opcode; 6] = [
    both(VEX_Vpmovsxbw_xmm_xmmm64, EVEX_Vpmovsxbw_xmm_k1z_xmmm64),
    both(VEX_Vpmovsxbd_xmm_xmmm32, EVEX_Vpmovsxbd_xmm_k1z_xmmm32),
    both(VEX_Vpmovsxbq_xmm_xmmm16, EVEX_Vpmovsxbq_xmm_k1z_xmmm16),
    both(VEX_Vpmovsxwd_xmm_xmmm64, EVEX_Vpmovsxwd_xmm_k1z_xmmm64),
    both(VEX_Vpmovsxwq_xmm_xmmm32, EVEX_Vpmovsxwq_xmm_k1z_xmmm32),
    both(VEX_Vpmovsxdq_xmm_xmmm64, EVEX_Vpmovsxdq_xmm_k1z_xmmm64),
];
pub const ZERO_EXTEND: [Opcode; 6] = [
    both(VEX_Vpmovzxbw_xmm_xmmm64, EVEX_Vpmovzxbw_xmm_k1z_xmmm64),
    both(VEX_Vpmovzxbd_xmm_xmmm32, EVEX_Vpmovzxbd_xmm_k1z_xmmm32),
    both(VEX_Vpmovzxbq_xmm_xmmm16, EVEX_Vpmovzxbq_xmm_k1z_xmmm16),
    both(VEX_Vpmovzxwd_xmm_xmmm64, EVEX_Vpmovzxwd_xmm_k1z_xmmm64),
    both(VEX_Vpmovzxwq_xmm_xmmm32, EVEX_Vpmovzxwq_xmm_k1z_xmmm32),
    both(VEX_Vpmovzxdq_xmm_xmmm64, EVEX_Vpmovzxdq_xmm_k1z_xmmm64),
];
pub const TRUNCATE: [Opcode; 6] = [
    evex(EVEX_Vpmovwb_xmmm64_k1z_xmm),
    evex(EVEX_Vpmovdb_xmmm32_k1z_xmm),
    evex(EVEX_Vpmovqb_xmmm16_k1z_xmm),
    evex(EVEX_Vpmovdw_xmmm64_k1z_xmm),
    evex(EVEX_Vpmovqw_xmmm32_k1z_xmm),
    evex(EVEX_Vpmovqd_xmmm64_k1z_xmm),
];
pub const F32_TO_F64: Opcode = both(VEX_Vcvtps2pd_xmm_xmmm64, EVEX_Vcvtps2pd_xmm_k1z_xmmm64b32);
pub const F64_TO_F32: Opcode = both(VEX_Vcvtpd2ps_xmm_xmmm128, EVEX_Vcvtpd2ps_xmm_k1z_xmmm128b64);
pub const F16_TO_F32: Opcode = both(VEX_Vcvtph2ps_xmm_xmmm64, EVEX_Vcvtph2ps_xmm_k1z_xmmm64);
pub const F32_TO_F16: Opcode = both(VEX_Vcvtps2ph_xmmm64_xmm_imm8, EVEX_Vcvtps2ph_xmmm64_k1z_xmm_imm8);
pub const I32_TO_FLOAT: ByElem = [
    NONE,
    NONE,
    NONE,
    NONE,
    both(VEX_Vcvtdq2ps_xmm_xmmm128, EVEX_Vcvtdq2ps_xmm_k1z_xmmm128b32),
    both(VEX_Vcvtdq2pd_xmm_xmmm64, EVEX_Vcvtdq2pd_xmm_k1z_xmmm64b32),
];
pub const I64_TO_FLOAT: ByElem =
    [NONE, NONE, NONE, NONE, evex(EVEX_Vcvtqq2ps_xmm_k1z_xmmm128b64), evex(EVEX_Vcvtqq2pd_xmm_k1z_xmmm128b64)];
pub const FLOAT_TO_I32: ByElem = [
    NONE,
    NONE,
    NONE,
    NONE,
    both(VEX_Vcvttps2dq_xmm_xmmm128, EVEX_Vcvttps2dq_xmm_k1z_xmmm128b32),
    both(VEX_Vcvttpd2dq_xmm_xmmm128, EVEX_Vcvttpd2dq_xmm_k1z_xmmm128b64),
];
pub const FLOAT_TO_I64: ByElem =
    [NONE, NONE, NONE, NONE, evex(EVEX_Vcvttps2qq_xmm_k1z_xmmm64b32), evex(EVEX_Vcvttpd2qq_xmm_k1z_xmmm128b64)];

// Moves.
pub const MOVE: Opcode = both(VEX_Vmovaps_xmm_xmmm128, EVEX_Vmovaps_xmm_k1z_xmmm128);
pub const LOAD: Opcode = both(VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_xmm_k1z_xmmm128);
pub const STORE: Opcode = both(VEX_Vmovups_xmmm128_xmm, EVEX_Vmovups_xmmm128_k1z_xmm);
pub const STORE_STREAMING: Opcode = both(VEX_Vmovntps_m128_xmm, EVEX_Vmovntps_m128_xmm);
pub const LOAD_32: Opcode = both(VEX_Vmovd_xmm_rm32, EVEX_Vmovd_xmm_rm32);
pub const LOAD_64: Opcode = both(VEX_Vmovq_xmm_xmmm64, EVEX_Vmovq_xmm_xmmm64);
pub const STORE_32: Opcode = both(VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm);
pub const STORE_64: Opcode = both(VEX_Vmovq_xmmm64_xmm, EVEX_Vmovq_xmmm64_xmm);
pub const FROM_GENERAL: Opcode = both(VEX_Vmovq_xmm_rm64, EVEX_Vmovq_xmm_rm64);
pub const TO_GENERAL: Opcode = both(VEX_Vmovq_rm64_xmm, EVEX_Vmovq_rm64_xmm);
pub const LOAD_UNDER_VECTOR: Opcode = vex(VEX_Vmaskmovps_xmm_xmm_m128);
pub const LOAD_MASKED: BySize = [
    evex(EVEX_Vmovdqu8_xmm_k1z_xmmm128),
    evex(EVEX_Vmovdqu16_xmm_k1z_xmmm128),
    evex(EVEX_Vmovdqu32_xmm_k1z_xmmm128),
    evex(EVEX_Vmovdqu64_xmm_k1z_xmmm128),
];
pub const STORE_MASKED: BySize = [
    evex(EVEX_Vmovdqu8_xmmm128_k1z_xmm),
    evex(EVEX_Vmovdqu16_xmmm128_k1z_xmm),
    evex(EVEX_Vmovdqu32_xmmm128_k1z_xmm),
    evex(EVEX_Vmovdqu64_xmmm128_k1z_xmm),
];
pub const BROADCAST: BySize = [
    both(VEX_Vpbroadcastb_xmm_xmmm8, EVEX_Vpbroadcastb_xmm_k1z_xmmm8),
    both(VEX_Vpbroadcastw_xmm_xmmm16, EVEX_Vpbroadcastw_xmm_k1z_xmmm16),
    both(VEX_Vpbroadcastd_xmm_xmmm32, EVEX_Vpbroadcastd_xmm_k1z_xmmm32),
    both(VEX_Vpbroadcastq_xmm_xmmm64, EVEX_Vpbroadcastq_xmm_k1z_xmmm64),
];
pub const LOAD_BROADCAST_32: Opcode = both(VEX_Vbroadcastss_xmm_m32, EVEX_Vbroadcastss_xmm_k1z_xmmm32);
pub const LOAD_BROADCAST_64: Opcode =
    both(VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_ymm_k1z_xmmm64).starting_at(Width::Ymm);
pub const INSERT: BySize = [
    both(VEX_Vpinsrb_xmm_xmm_r32m8_imm8, EVEX_Vpinsrb_xmm_xmm_r32m8_imm8),
    both(VEX_Vpinsrw_xmm_xmm_r32m16_imm8, EVEX_Vpinsrw_xmm_xmm_r32m16_imm8),
    both(VEX_Vpinsrd_xmm_xmm_rm32_imm8, EVEX_Vpinsrd_xmm_xmm_rm32_imm8),
    both(VEX_Vpinsrq_xmm_xmm_rm64_imm8, EVEX_Vpinsrq_xmm_xmm_rm64_imm8),
];
pub const EXTRACT: BySize = [
    both(VEX_Vpextrb_r32m8_xmm_imm8, EVEX_Vpextrb_r32m8_xmm_imm8),
    both(VEX_Vpextrw_r32m16_xmm_imm8, EVEX_Vpextrw_r32m16_xmm_imm8),
    both(VEX_Vpextrd_rm32_xmm_imm8, EVEX_Vpextrd_rm32_xmm_imm8),
    both(VEX_Vpextrq_rm64_xmm_imm8, EVEX_Vpextrq_rm64_xmm_imm8),
];

// Shuffles.
pub const INSERT_128: Opcode =
    both(VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, EVEX_Vinsertf32x4_ymm_k1z_ymm_xmmm128_imm8).starting_at(Width::Ymm);
pub const EXTRACT_128: Opcode =
    both(VEX_Vextractf128_xmmm128_ymm_imm8, EVEX_Vextractf32x4_xmmm128_k1z_ymm_imm8).starting_at(Width::Ymm);
pub const INSERT_256: Opcode = evex(EVEX_Vinsertf64x4_zmm_k1z_zmm_ymmm256_imm8).starting_at(Width::Zmm);
pub const EXTRACT_256: Opcode = evex(EVEX_Vextractf64x4_ymmm256_k1z_zmm_imm8).starting_at(Width::Zmm);
pub const PACK_16: Opcode = vex(VEX_Vpacksswb_xmm_xmm_xmmm128);
pub const UNPACK_LOW: BySize = [
    both(VEX_Vpunpcklbw_xmm_xmm_xmmm128, EVEX_Vpunpcklbw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpunpcklwd_xmm_xmm_xmmm128, EVEX_Vpunpcklwd_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpunpckldq_xmm_xmm_xmmm128, EVEX_Vpunpckldq_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpunpcklqdq_xmm_xmm_xmmm128, EVEX_Vpunpcklqdq_xmm_k1z_xmm_xmmm128b64),
];
pub const UNPACK_HIGH: BySize = [
    both(VEX_Vpunpckhbw_xmm_xmm_xmmm128, EVEX_Vpunpckhbw_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpunpckhwd_xmm_xmm_xmmm128, EVEX_Vpunpckhwd_xmm_k1z_xmm_xmmm128),
    both(VEX_Vpunpckhdq_xmm_xmm_xmmm128, EVEX_Vpunpckhdq_xmm_k1z_xmm_xmmm128b32),
    both(VEX_Vpunpckhqdq_xmm_xmm_xmmm128, EVEX_Vpunpckhqdq_xmm_k1z_xmm_xmmm128b64),
];
pub const SHUFFLE_8: Opcode = both(VEX_Vpshufb_xmm_xmm_xmmm128, EVEX_Vpshufb_xmm_k1z_xmm_xmmm128);
pub const SHUFFLE_32: Opcode = both(VEX_Vshufps_xmm_xmm_xmmm128_imm8, EVEX_Vshufps_xmm_k1z_xmm_xmmm128b32_imm8);
pub const SHUFFLE_128: Opcode =
    both(VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, EVEX_Vshuff32x4_ymm_k1z_ymm_ymmm256b32_imm8).starting_at(Width::Ymm);
pub const ALIGN_8: Opcode = both(VEX_Vpalignr_xmm_xmm_xmmm128_imm8, EVEX_Vpalignr_xmm_k1z_xmm_xmmm128_imm8);
pub const ALIGN_32: Opcode = evex(EVEX_Valignd_xmm_k1z_xmm_xmmm128b32_imm8);
pub const PERMUTE_16: Opcode = evex(EVEX_Vpermw_xmm_k1z_xmm_xmmm128);
pub const PERMUTE_32: Opcode =
    both(VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_ymm_k1z_ymm_ymmm256b32).starting_at(Width::Ymm);
pub const PERMUTE_64: Opcode =
    both(VEX_Vpermpd_ymm_ymmm256_imm8, EVEX_Vpermpd_ymm_k1z_ymmm256b64_imm8).starting_at(Width::Ymm);
pub const PERMUTE_TWO_16: Opcode = evex(EVEX_Vpermt2w_xmm_k1z_xmm_xmmm128);
pub const PERMUTE_TWO_32: Opcode = evex(EVEX_Vpermt2ps_xmm_k1z_xmm_xmmm128b32);
