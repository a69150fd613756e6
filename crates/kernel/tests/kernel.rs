//! The builder, printer and verifier together.

use lanefold_kernel::*;

const FEATURES: Features = Features::plain(256);
const FLOATS: Type = Type::new(Elem::F32, 8);

type Build = fn(&mut Builder, Address);

fn kernel(build: impl FnOnce(&mut Builder, Address)) -> Kernel {
    let mut b = Builder::new(FEATURES);
    let start = Address::new(Space::Global, b.argument(Argument::Pointer(0)));
    build(&mut b, start);
    b.finish()
}

fn scaled_sum(b: &mut Builder, start: Address) {
    let (zero, length, step) = (b.index(0), b.argument(Argument::Parameter(0)), b.index(8));
    let (scale, initial) = (b.load(Type::new(Elem::F32, 1), start.plus(-4), 1), b.float(FLOATS, 0.0));
    let open = b.open_loop(zero, length, step, &[initial]);
    let halves = b.load(FLOATS.with(Elem::I16), Address { index: Some((open.counter, 2)), ..start }, 8);
    let (wide, scale) = (b.convert(Convert::FromF16, halves, Elem::F32), b.splat(scale, 8));
    let _unused = b.unary(Unary::Sqrt, wide);
    let next = b.mul_add(wide, scale, open.carried[0].current);
    let sum = b.close_loop(open, &[next])[0];
    let upper = b.shuffle(sum, sum, [4, 5, 6, ANY_LANE]);
    b.store(start, upper, 3);
}

fn rare_case(b: &mut Builder, start: Address) {
    let (x, limit) = (b.load(FLOATS, start, 5), b.float(FLOATS, 1.5));
    let is_large = b.compare(Compare::Lt, limit, x);
    let condition = Condition(Compare::Ne, b.pure(Op::Any(is_large), Type::INDEX), b.index(0));
    b.open_side();
    let rounded = b.unary(Unary::RoundEven, x);
    let then = b.close_side(vec![rounded]);
    let merged = b.branch(condition, then, (Vec::new(), vec![x]))[0];
    b.store(start.plus(32), merged, 8);
}

#[test]
fn kernels_print_with_invariants_lifted_and_dead_code_gone() {
    let cases: [(Build, &str); 2] = [
        (
            scaled_sum,
            "\
v4: f32 = load global[pointer(0) - 4]
v10: f32x8 = splat v4
v13: f32x8 = for v6 in 0..parameter(0) step 8 with v7 = 0.0 {
  v8: i16x8 = load global[pointer(0) + v6 * 2]
  v9: f32x8 = from_f16 v8
  v12: f32x8 = fma v9, v10, v7
  yield v12
}
v15: f32x4 = shuffle v13, v13, [4, 5, 6, _]
store f32x4 global[pointer(0)], v15, first 3
",
        ),
        (
            rare_case,
            "\
v1: f32x8 = load global[pointer(0)], first 5
v3: mask32x8 = lt 1.5, v1
v4: index = any v3
v7: f32x8 = if ne v4, 0 {
  v6: f32x8 = round_even v1
  yield v6
} else {
  yield v1
}
store f32x8 global[pointer(0) + 32], v7
",
        ),
    ];
    for (build, expected) in cases {
        let kernel = kernel(build);
        assert_eq!(kernel.verify(FEATURES), Ok(()));
        assert_eq!(kernel.to_string(), expected);
    }
}

#[test]
fn the_verifier_blames_the_value_that_breaks_a_rule() {
    type Break = fn(&mut Builder, Address, Value) -> Value;
    let cases: [(Break, &str); 6] = [
        (|b, _, x| b.unary(Unary::Not, x), "`v2: f32x8 = not v1` has types that its operation does not take"),
        (|b, _, x| b.convert(Convert::Float, x, Elem::F64), "`v2: f64x8 = float v1` has a type that no register holds"),
        (
            |b, _, x| b.shuffle(x, x, [0, 16]),
            "`v2: f32x2 = shuffle v1, v1, [0, 16]` has a lane number, lane count or scale out of range",
        ),
        (|b, _, x| b.binary(Binary::Scale, x, x), "`v2: f32x8 = scale v1, v1` needs a feature that the back end lacks"),
        (
            |b, _, _| b.pinned(Op::Bound, FLOATS),
            "`v2: f32x8 = bound` is not defined once, in the way that its operation requires",
        ),
        (
            |b, start, _| {
                let one = b.index(1);
                let open = b.open_loop(one, one, one, &[]);
                let inner = b.load(FLOATS, start, 8);
                b.close_loop(open, &[]);
                inner
            },
            "`store f32x8 global[pointer(0)], v4, first 1` reads a value that is out of reach",
        ),
    ];
    for (build, expected) in cases {
        let kernel = kernel(|b, start| {
            let x = b.load(FLOATS, start, 8);
            let result = build(b, start, x);
            b.store(start, result, 1);
        });
        assert_eq!(kernel.verify(FEATURES).unwrap_err().to_string(), format!("verify: {expected}"));
    }
}
