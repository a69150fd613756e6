//! The conformance suites on every instruction set, and the quality of the code for loops that matter.

use iced_x86::CpuidFeature::{self, *};
use iced_x86::{Instruction, Mnemonic, Register};
use lanefold_conformance as conformance;
use lanefold_conformance::Case;
use lanefold_kernel::{
    Address, Argument, Binary, Builder, Code, CodeError, Convert, Elem, Features, Rule, Space, Type, Value,
};

use crate::{Executable, Isa, compile};

const AVX2_BASE: Isa = Isa { avx512: false, vnni: false, bf16: false };
const AVX512_BASE: Isa = Isa { avx512: true, ..AVX2_BASE };
const BASE: [Isa; 2] = [AVX2_BASE, AVX512_BASE];

/// What code for `isa` may ask of the processor. AVX-512 implies AVX.
fn cpuid_features(isa: Isa) -> Vec<CpuidFeature> {
    let mut features = vec![INTEL8086, INTEL186, INTEL386, X64, CMOV, MULTIBYTENOP, SSE, BMI2, AVX];
    features.extend(if isa.avx512 { &[AVX512F, AVX512BW, AVX512DQ, AVX512VL][..] } else { &[AVX2, FMA, F16C] });
    features.extend(isa.vnni.then_some(if isa.avx512 { AVX512_VNNI } else { AVX_VNNI }));
    features.extend(isa.bf16.then_some(AVX512_BF16));
    features
}

fn runs_here(isa: Isa) -> bool {
    let present = if isa.avx512 { Isa::avx512() } else { Isa::avx2() };
    present.is_some_and(|present| present.vnni >= isa.vnni && present.bf16 >= isa.bf16)
}

/// Compiles `case`, checks what its code asks of the processor, and runs it if it can run here.
fn checked(case: &Case, isa: Isa) -> Executable {
    let code = compile(&case.kernel, isa).unwrap_or_else(|error| panic!("{} on {isa:?}: {error}", case.name));
    let allowed = cpuid_features(isa);
    for instruction in code.decoder() {
        let is_allowed = instruction.cpuid_features().iter().all(|feature| allowed.contains(feature));
        assert!(is_allowed && !instruction.is_invalid(), "{} on {isa:?}: {instruction}", case.name);
    }
    if runs_here(isa) {
        case.check(&code);
    }
    code
}

fn conforms(isas: &[Isa], suite: impl Fn(Features) -> Vec<Case>) {
    for &isa in isas {
        suite(isa.features()).iter().for_each(|case| _ = checked(case, isa));
        println!("{isa:?}: {}", if runs_here(isa) { "ran" } else { "only compiled" });
    }
}

#[test]
fn arithmetic() {
    conforms(&BASE, conformance::arithmetic);
}

#[test]
fn optional_dot_products() {
    conforms(&[Isa { vnni: true, ..AVX2_BASE }, Isa { vnni: true, bf16: true, ..AVX512_BASE }], conformance::products);
}

#[test]
fn conversions() {
    conforms(&BASE, conformance::conversions);
}

#[test]
fn memory() {
    conforms(&BASE, conformance::memory);
}

#[test]
fn shuffles() {
    conforms(&BASE, conformance::shuffles);
}

#[test]
fn programs() {
    conforms(&BASE, conformance::programs);
}

#[test]
#[ignore = "a long sweep"]
fn many_programs() {
    for seed in 0..2000 {
        BASE.into_iter().for_each(|isa| _ = checked(&conformance::program(isa.features(), seed), isa));
    }
}

/// The instructions of each innermost loop.
fn innermost_loops(case: &Case, isa: Isa) -> Vec<Vec<Instruction>> {
    let code = checked(case, isa);
    let all: Vec<_> = code.decoder().into_iter().collect();
    let jumps_back = |it: &&Instruction| it.is_jcc_short_or_near() && it.near_branch_target() < it.ip();
    let body = |jump: &Instruction| {
        Vec::from_iter(all.iter().filter(|it| (jump.near_branch_target()..=jump.ip()).contains(&it.ip())).copied())
    };
    all.iter().filter(jumps_back).map(body).filter(|body| body.iter().filter(jumps_back).count() == 1).collect()
}

#[test]
fn matmul_loops_only_load_broadcast_and_accumulate() {
    for (isa, rows, vectors) in [(AVX2_BASE, 6, 2), (AVX2_BASE, 4, 3), (AVX512_BASE, 8, 3), (AVX512_BASE, 14, 2)] {
        let body = &innermost_loops(&conformance::matmul(isa.features(), rows, vectors), isa)[0];
        let mut expected = vec![Mnemonic::Vmovups; vectors];
        for _ in 0..rows {
            expected.push(Mnemonic::Vbroadcastss);
            expected.extend(vec![Mnemonic::Vfmadd231ps; vectors]);
        }
        expected.extend([Mnemonic::Lea, Mnemonic::Cmp, Mnemonic::Jl]);
        assert_eq!(Vec::from_iter(body.iter().map(Instruction::mnemonic)), expected, "{rows} by {vectors}");
        assert!(body[0].ip().is_multiple_of(32));
    }
}

#[test]
fn softmax_loops_never_spill_and_keep_constants_in_spare_registers() {
    for isa in BASE {
        for instruction in innermost_loops(&conformance::softmax(isa.features(), 4), isa).concat() {
            assert_ne!(instruction.memory_base(), Register::RSP, "{instruction}");
            assert!(!isa.avx512 || !instruction.is_ip_rel_memory_operand(), "{instruction}");
        }
    }
}

/// A kernel that stores what `build` makes of two whole vectors of `F32`.
fn storing(isa: Isa, build: impl FnOnce(&mut Builder, [Value; 2]) -> Value) -> Result<Executable, CodeError> {
    let mut b = Builder::new(isa.features());
    let ty = Type::new(Elem::F32, isa.widest().bytes() / 4);
    let address = Address::new(Space::Global, b.argument(Argument::Pointer(0)));
    let operands = [0, 64].map(|offset| b.load(ty, address.plus(offset), ty.lanes.into()));
    let result = build(&mut b, operands);
    b.store(address, result, b.ty(result).lanes.into());
    compile(&b.finish(), isa)
}

#[test]
fn shuffles_take_the_cheapest_instructions() {
    use Mnemonic::*;
    let cases: [(Isa, &[u8], &[Mnemonic]); 12] = [
        (AVX2_BASE, &[0, 1, 2, 3], &[]),
        (AVX2_BASE, &[4, 5, 6, 7], &[Vextractf128]),
        (AVX2_BASE, &[0, 1, 2, 3, 8, 9, 10, 11], &[Vinsertf128]),
        (AVX2_BASE, &[4, 5, 6, 7, 0, 1, 2, 3], &[Vperm2f128]),
        (AVX2_BASE, &[1, 0, 3, 2, 5, 4, 7, 6], &[Vshufps]),
        (AVX2_BASE, &[0, 8, 1, 9, 4, 12, 5, 13], &[Vpunpckldq]),
        (AVX2_BASE, &[0, 9, 2, 11, 12, 5, 6, 15], &[Vblendps]),
        (AVX2_BASE, &[0, 2, 4, 6, 8, 10, 12, 14], &[Vshufps, Vpermpd]),
        (AVX2_BASE, &[0, 3, 6, 9, 12, 15, 2, 5], &[Vblendps, Vpermps]),
        (AVX512_BASE, &[8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 26, 27, 28, 29, 30, 31], &[Vshuff32x4]),
        (AVX512_BASE, &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16], &[Valignd]),
        (AVX512_BASE, &[0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30], &[Vpermt2ps]),
    ];
    for (isa, pattern, expected) in cases {
        let code = storing(isa, |b, [x, y]| b.shuffle(x, y, pattern.iter().copied())).unwrap();
        let mnemonics = code.decoder().into_iter().map(|instruction| instruction.mnemonic());
        let work: Vec<_> = mnemonics.filter(|it| ![Mov, Vmovups, Vzeroupper, Ret].contains(it)).collect();
        assert_eq!(work, expected, "{pattern:?}");
    }
}

#[test]
fn assembly_shows_loads_and_conversions_folded() {
    let code = storing(AVX512_BASE, |b, [x, y]| {
        let (sum, half) = (b.add(x, y), b.float(b.ty(x), 0.5));
        let mean = b.mul(half, sum);
        b.convert(Convert::ToF16, mean, Elem::I16)
    });
    let expected = "\
0x0040  mov rax, [rdi]
0x0043  vmovups zmm0, [rax]
0x0049  vaddps zmm0, zmm0, [rax+0x40]
0x0050  vmulps zmm0, zmm0, [0x3c]{1to16}
0x005a  vcvtps2ph [rax], zmm0, 0
0x0061  vzeroupper
0x0064  ret
";
    assert_eq!(code.unwrap().assembly(), expected);
}

#[test]
fn an_operation_that_the_instruction_set_lacks_is_an_error() {
    let outcome = storing(AVX2_BASE, |b, [x, y]| b.binary(Binary::Scale, x, y));
    assert!(matches!(outcome, Err(CodeError::Invalid(error)) if error.rule == Rule::Supported));
}
