//! Whatever an operation may give for one choice of operands, it may give for any set that holds that choice.

use lanefold_graph::{Builder, DType, Layout, ScalarOp};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::format::Format;
use crate::integer::{Integer, range};
use crate::real::Real;
use crate::scalar::Rule;
use crate::values::Cell;

/// A set, and one member of it.
fn draw(random: &mut SmallRng, dtype: DType) -> (Cell, Cell) {
    let exact = random.random_bool(0.3);
    if !dtype.is_float() {
        let (least, greatest) = range(dtype);
        let centre = *[0, 3, -70, least, greatest].choose(random).unwrap();
        let reach = if exact { 0 } else { *[2, 40, 1 << 40].choose(random).unwrap() };
        let [a, b, c] = [(); 3].map(|()| (centre + random.random_range(-reach..=reach)).clamp(least, greatest));
        let set = Integer::between(a, a.min(b).min(c), a.max(b).max(c));
        return (set.into(), Integer::exact(c).into());
    }
    const LANDMARKS: [f64; 12] = [0.0, 0.5, 0.75, 1.0, 1.3, 1.57, 2.0, 3.0, 20.0, 1e9, f64::INFINITY, f64::NAN];
    let landmark =
        |random: &mut SmallRng| *LANDMARKS.choose(random).unwrap() * if random.random() { 1.0 } else { -1.0 };
    let centre = landmark(random);
    let reach = *[0.0, 1e-6, 0.1, 2.0].choose(random).unwrap();
    let [a, b, c] = [(); 3].map(|()| {
        let x = if reach == 0.0 { landmark(random) } else { centre + reach * random.random_range(-1.0..1.0) };
        Real::exact(Format::of(dtype.compute()).round(x))
    });
    if exact { (a.into(), a.into()) } else { (a.or(b).or(c).into(), c.into()) }
}

fn holds(set: Cell, member: Cell, dtype: DType) -> bool {
    if dtype.is_float() {
        let (set, member) = (set.real(), member.real());
        set.contains(set.value) && set.contains(member.value)
    } else {
        let (set, member) = (set.integer(dtype), member.integer(dtype));
        set.contains(set.value) && set.contains(member.value)
    }
}

#[test]
fn the_result_for_a_set_holds_the_result_for_each_member() {
    use DType::*;
    let mut random = SmallRng::seed_from_u64(1);
    let mut failures = Vec::new();
    for &op in ScalarOp::ALL.iter().filter(|&&op| op != ScalarOp::Relabel) {
        for dtype in [Bool, I8, U16, I32, I64, U64, F16, F32, F64].into_iter().filter(|&dtype| op.accepts(dtype)) {
            let mut b = Builder::new();
            let types = &[if op == ScalarOp::Select { Bool } else { dtype }, dtype, dtype][..op.arity()];
            let inputs: Vec<_> = types.iter().map(|&dtype| b.input(Layout::row_major(dtype, &[])).unwrap()).collect();
            let others = DType::ALL.into_iter().filter(|&to| to != dtype);
            let results: Vec<_> = match op {
                ScalarOp::Cast => others.map(|to| b.cast(inputs[0], to).unwrap()).collect(),
                ScalarOp::Bitcast => others.filter_map(|to| b.bitcast(inputs[0], to).ok()).collect(),
                _ => vec![b.map(op, &inputs).unwrap()],
            };
            for result in results.into_iter().map(|id| &b[id]) {
                let rule = Rule::new(b.graph(), result, op);
                let unsound = (0..2000).find_map(|_| {
                    let drawn: Vec<_> = types.iter().map(|&dtype| draw(&mut random, dtype)).collect();
                    let operands = [0, 1, 2].map(|i: usize| drawn[i.min(drawn.len() - 1)]);
                    let set = rule.apply(operands.map(|pair| pair.0), &mut false);
                    let member = rule.apply(operands.map(|pair| pair.1), &mut false);
                    let show = |cell: Cell, dtype: DType| match dtype.is_float() {
                        true => format!("{:?}", cell.real()),
                        false => format!("{:?}", cell.integer(dtype)),
                    };
                    (!holds(set, member, result.dtype)).then(|| {
                        let operands: Vec<_> =
                            drawn.iter().zip(types).map(|(x, &t)| [show(x.0, t), show(x.1, t)]).collect();
                        format!("{op:?} {dtype} -> {}: {operands:?} gave {}", result.dtype, show(set, result.dtype))
                    })
                });
                failures.extend(unsound);
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn rounding_to_16_bits_agrees_with_the_half_crate_and_steps_to_neighbours() {
    for bits in (0..=u32::MAX).step_by(40_961).chain([0x477f_f000, 0x477f_efff, 0x3300_0000, 0x3300_0001]) {
        let x = f32::from_bits(bits);
        for (dtype, rounded) in
            [(DType::F16, half::f16::from_f32(x).to_f64()), (DType::BF16, half::bf16::from_f32(x).to_f64())]
        {
            assert!(Real::exact(rounded).contains(Format::of(dtype).round(x.into())), "{x:e} to {dtype}");
        }
        assert!(Real::exact(x.next_up().into()).contains(Format::F32.next_up(x.into())), "after {x:e}");
    }
}
