//! Text and launches that are refused before anything runs.

use lanefold_ptx_emulator::{Launch, Module};

use crate::{kernel, parameters};

#[test]
fn bad_text_is_refused_with_its_line() {
    let cases = [
        ("frobnicate.b32 %r0;", "`frobnicate.b32`: unknown instruction"),
        ("add.rn.s32 %r0, 1, 2;", "`.rn` is not supported"),
        ("add.rn.rn.f32 %r0, 1.0, 2.0;", "`.rn` is not supported"),
        ("add.b32 %r0, 1, 2;", "expected .u16 or"),
        ("add.bf16 %h0, %h1, %h2;", "expected .f32 or"),
        ("max.NaN.f64 %d0, 1.0, 2.0;", "`.NaN` is not supported"),
        ("div.f32 %r0, 1.0, 2.0;", "expected a rounding modifier"),
        ("cvt.f32.s32 %r0, 1;", "expected a rounding modifier"),
        ("cvt.rn.f64.f32 %d0, 1.0;", "`.rn` is not supported"),
        ("ld.shared.nc.u32 %r0, [tile];", "`.nc` is not supported"),
        ("ld.global.v4.u32 {%r0, %r1}, [%in];", "expected a vector of 4"),
        ("ld.global.u32 %r0, [%r1];", "`%r1` has 32 bits where 64 are needed"),
        ("cp.async.cg.shared.global [%slot], [%in], 8;", "cannot copy 8 bytes"),
        ("add.u64 %d0, %d1, tile;", "only `mov` and `cvta` take the address of `tile`"),
        ("add.s32 %r0, 1;", "too few operands"),
        ("bar.sync 0, 64;", "too many operands"),
        ("add.s32 %r10, 1, 2;", "`%r10` is not a declared register"),
        ("mov.u32 %tid.x, 1;", "`%tid.x` is not a declared register"),
        ("add.f32 %r0, 1, 2;", "a literal does not suit its type"),
        ("mov.u32 %r0, 0xfg;", "`0xfg` is not a number"),
        ("{ A: } bra A;", "there is no label `A`"),
        ("A: A:", "`A` is declared twice"),
        (".shared .b8 huge[99999999999][99999999999];", "needs a size of at most"),
        ("mov.u32 %r0, 1", "expected `;`"),
        ("/* open", "`/*` is never closed"),
        ("é", "unexpected character"),
    ];
    for (code, message) in cases {
        let error = Module::parse(&kernel(&format!("// comment\n{code}"))).err().unwrap_or_else(|| panic!("{code}"));
        assert!(error.line == 3 && error.message.contains(message), "{code}: {error}");
    }
}

#[test]
fn text_with_a_word_missing_never_panics() {
    let text = kernel("@!%p0 ld.v2.u32 {%r0, _}, [%in+4]; A: setp.lt.or.f32 %p0|%p1, 1e-3, %r0, !%p2; { bra A; }");
    let words: Vec<_> = text.split_inclusive([' ', '.', ',', '[', '{']).collect();
    for cut in 0..words.len() {
        assert!(Module::parse(&words[..cut].concat()).map_or(true, |module| module.kernel_names().count() == 0));
        drop(Module::parse(&[&words[..cut], &words[cut + 1..]].concat().concat()));
    }
}

#[test]
fn bad_launches_are_refused() {
    let module = Module::parse(&kernel("")).unwrap();
    let good = Launch { parameters: &parameters(2, &[]), ..Launch::default() };
    let cases = [
        ("other", good, "there is no kernel `other` among [\"test\"]"),
        ("test", Launch { parameters: &[0; 12], ..good }, "takes 16 bytes of parameters, not 12"),
        ("test", Launch { grid: [1, 65536, 1], ..good }, "needs a grid"),
        ("test", Launch { grid: [0, 1, 1], ..good }, "needs a grid"),
        ("test", Launch { block: [33, 32, 1], ..good }, "needs a block"),
        ("test", Launch { dynamic_shared_bytes: 1 << 20, ..good }, "bytes of shared memory, not 1049088"),
    ];
    for (name, launch, message) in cases {
        let error = module.launch(name, &launch, &mut []).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
