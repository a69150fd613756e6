//! The conformance suites on every instruction set, and the quality of the code for loops that matter.

use iced_x86::CpuidFeature::{self, *};
use lanefold_conformance as conformance;
use lanefold_conformance::Case;
use lanefold_kernel::Features;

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
