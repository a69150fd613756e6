//! The conformance suites on every instruction set, and the quality of the code for loops that matter.

use iced_x86::CpuidFeature::{self, *};
use iced_x86::{Instruction, Mnemonic, Register};
use lanefold_conformance as conformance;
use lanefold_conformance::Case;
use lanefold_kernel::{Code, Features};

use crate::{Isa, compile};

const AVX2_BASE: Isa = Isa { avx512: false, vnni: false, bf16: false };
const AVX512_BASE: Isa = Isa { avx512: true, ..AVX2_BASE };

/// What code for `isa` may ask of the processor. AVX-512 implies AVX.
fn cpuid_features(isa: Isa) -> Vec<CpuidFeature> {
    let mut features = vec![INTEL8086, INTEL186, INTEL386, X64, CMOV, MULTIBYTENOP, SSE, BMI2, AVX];
    features.extend(if isa.avx512 { &[AVX512F, AVX512BW, AVX512DQ, AVX512VL][..] } else { &[AVX2, FMA, F16C] });
    features.extend(isa.vnni.then_some(if isa.avx512 { AVX512_VNNI } else { AVX_VNNI }));
    features.extend(isa.bf16.then_some(AVX512_BF16));
    features
}

/// Compiles a suite for each instruction set, checks what the code asks for, and runs it where it can run.
fn conforms(suite: impl Fn(Features) -> Vec<Case>, absent: &[Isa]) {
    let present: Vec<_> = [Isa::avx2(), Isa::avx512()].into_iter().flatten().collect();
    for &isa in present.iter().chain(absent.iter().filter(|isa| !present.contains(isa))) {
        let allowed = cpuid_features(isa);
        for case in suite(isa.features()) {
            let code = compile(&case.kernel, isa).unwrap_or_else(|error| panic!("{} on {isa:?}: {error}", case.name));
            for instruction in code.decoder() {
                let is_allowed = instruction.cpuid_features().iter().all(|feature| allowed.contains(feature));
                assert!(is_allowed && !instruction.is_invalid(), "{} on {isa:?}: {instruction}", case.name);
            }
            if present.contains(&isa) {
                case.check(&code);
            }
        }
        println!("{isa:?}: {}", if present.contains(&isa) { "ran" } else { "only compiled" });
    }
}

#[test]
fn arithmetic() {
    let with_dots = [Isa { vnni: true, ..AVX2_BASE }, Isa { avx512: true, vnni: true, bf16: true }];
    conforms(conformance::arithmetic, &[AVX2_BASE, AVX512_BASE, with_dots[0], with_dots[1]]);
}

#[test]
fn conversions() {
    conforms(conformance::conversions, &[AVX2_BASE, AVX512_BASE]);
}

#[test]
fn memory() {
    conforms(conformance::memory, &[AVX2_BASE, AVX512_BASE]);
}

#[test]
fn shuffles() {
    conforms(conformance::shuffles, &[AVX2_BASE, AVX512_BASE]);
}

#[test]
fn programs() {
    conforms(conformance::programs, &[AVX2_BASE, AVX512_BASE]);
}

#[test]
#[ignore = "takes minutes"]
fn many_programs() {
    for seed in 0..2000 {
        conforms(|features| vec![conformance::program(features, seed)], &[]);
    }
}

/// The instructions of each innermost loop.
fn innermost_loops(case: &Case, isa: Isa) -> Vec<Vec<Instruction>> {
    let code = compile(&case.kernel, isa).unwrap();
    if [Isa::avx2(), Isa::avx512()].into_iter().flatten().any(|present| present.avx512 == isa.avx512) {
        case.check(&code);
    }
    println!("{}", code.assembly());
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
    for isa in [AVX2_BASE, AVX512_BASE] {
        for instruction in innermost_loops(&conformance::softmax(isa.features(), 4), isa).concat() {
            assert_ne!(instruction.memory_base(), Register::RSP, "{instruction}");
            assert!(!isa.avx512 || !instruction.is_ip_rel_memory_operand(), "{instruction}");
        }
    }
}
