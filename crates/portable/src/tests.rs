//! The conformance suites on this processor.

use lanefold_conformance::{self as conformance, Case};
use lanefold_kernel::{Code, Features};

use crate::{compile, features};

fn cases(features: Features) -> impl Iterator<Item = Case> {
    use conformance::*;
    [arithmetic, conversions, memory, products, shuffles, programs].into_iter().flat_map(move |suite| suite(features))
}

#[test]
fn conforms() {
    for case in cases(features()) {
        case.check(&compile(&case.kernel).unwrap_or_else(|error| panic!("{}: {error:?}", case.name)));
    }
}

#[test]
fn assembly_is_machine_code() {
    let text = compile(&conformance::program(features(), 0).kernel).unwrap().assembly();
    assert!(text.lines().any(|line| line.trim_start().starts_with("ret")), "{text}");
}

/// Shows that Cranelift can lower everything that the translation asks for. It runs nothing.
#[test]
#[cfg(feature = "cross-check")]
fn compiles_for_aarch64() {
    let isa = crate::configure(cranelift_codegen::isa::lookup_by_name("aarch64-unknown-linux-gnu").unwrap());
    for case in cases(Features { fma: true, ..features() }) {
        let function = crate::translate::translate(&case.kernel, isa.default_call_conv());
        let mut context = cranelift_codegen::Context::for_function(function);
        context.compile(&*isa, &mut Default::default()).unwrap_or_else(|error| panic!("{}: {error:?}", case.name));
    }
}
