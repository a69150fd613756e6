//! Holds each maths function to its stated bound. With `--nocapture` the tests print the worst errors that they met.

use std::f64::consts::FRAC_PI_2;
use std::iter::zip;

use lanefold_graph::DType::{self, F32, F64};
use lanefold_graph::ScalarOp::{self, *};
use rand::Rng;
use rand::rngs::SmallRng;

use crate::functions::{FUNCTIONS, Function};
use crate::harness::{Map, Target, targets};
use crate::precise::{Precise, precise};
use crate::values::*;

/// The true result for one row of operands.
struct Truth {
    operands: [f64; 2],
    plain: f64,
    precise: Option<Precise>,
}

impl Function {
    fn truth(&self, dtype: DType, row: [u64; 2]) -> Truth {
        // Signalling NaNs are made quiet: C libraries give them cases of their own.
        let [x, y] = row.map(|bits| float(dtype, bits)).map(|it| if it.is_nan() { f64::NAN } else { it });
        let plain = (self.plain)(x, y);
        let is_ordinary = dtype == F64 && [x, y, plain].iter().all(|it| it.is_finite() && *it != 0.0);
        Truth { operands: [x, y], plain, precise: is_ordinary.then(|| (self.precise)(precise(x), precise(y))) }
    }

    /// The error in ULP. Where the bound is absolute, it is scaled so that the same limit applies.
    fn error(&self, dtype: DType, truth: &Truth, actual: f64) -> f64 {
        let Truth { operands: [x, y], plain, .. } = *truth;
        let largest = match self.op {
            Sin | Cos | Tanh | Erf | Sigmoid => 1.0,
            Erfc => 2.0,
            _ => f64::INFINITY,
        };
        if plain.is_nan() || actual.is_nan() {
            return if plain.is_nan() == actual.is_nan() { 0.0 } else { f64::INFINITY };
        }
        let may_cancel = self.op == LogAddExp && dtype == F64;
        if actual.abs() > largest || !may_cancel && actual.is_sign_negative() != plain.is_sign_negative() {
            return f64::INFINITY;
        }
        if actual.is_infinite() || plain.is_infinite() {
            return if float_bits(dtype, plain) == float_bits(dtype, actual) { 0.0 } else { f64::INFINITY };
        }

        let place = last_place(dtype, if may_cancel { plain.abs().max(x.max(y).abs()) } else { plain });
        let ulps = match &truth.precise {
            Some(exact) => (precise(actual) - exact).times_two_to(-place).roughly().abs(),
            None => libm::scalbn(actual - plain, -place).abs(),
        };
        let absolute = match (self.op, dtype) {
            (Gelu | GeluTanh, _) if x < -0.5 => libm::scalbn(1.0, -format(dtype).0),
            (Silu, F32) if x < -88.0 => 1e-36,
            (Silu, F64) if x < -709.0 => 1e-305,
            _ => return ulps,
        };
        ulps.min(libm::scalbn(ulps, place) / absolute * self.ulps)
    }
}

/// One function on several targets, and the worst error so far on each, with its operands.
struct Trial<'a> {
    function: &'a Function,
    dtype: DType,
    runs: Vec<(Target, Map, (f64, [f64; 2]))>,
}

impl<'a> Trial<'a> {
    fn new(function: &'a Function, dtype: DType, targets: &[Target], last: Option<u64>) -> Self {
        let runs = targets.iter().map(|&it| (it, it.op(function.op, dtype, dtype, last), Default::default()));
        Self { function, dtype, runs: runs.collect() }
    }

    fn feed(&mut self, rows: &[[u64; 2]]) {
        let truths: Vec<Truth> = rows.iter().map(|&row| self.function.truth(self.dtype, row)).collect();
        for (_, map, worst) in &mut self.runs {
            for (truth, bits) in zip(&truths, map.run(rows)) {
                let error = self.function.error(self.dtype, truth, float(self.dtype, bits));
                if error > worst.0 {
                    *worst = (error, truth.operands);
                }
            }
        }
    }

    /// Prints the worst errors, and returns those over `bound`.
    fn faults(self, bound: f64) -> Vec<String> {
        let name = format!("{} {}", self.function.op.name(), self.dtype);
        let worst: Vec<_> =
            self.runs.iter().map(|(target, _, worst)| format!("{} {:.2}", target.name, worst.0)).collect();
        println!("{name:18} {}", worst.join("  "));
        let over = self.runs.iter().filter(|(.., worst)| worst.0 > bound);
        over.map(|(target, _, (error, at))| format!("{name} on {}: {error} ULP at {at:?}", target.name)).collect()
    }
}

/// An operand from the whole range, from the scales where functions bend, or from beside a point where they cancel.
fn operand(random: &mut SmallRng, dtype: DType) -> u64 {
    let unit: f64 = random.random_range(-1.0..1.0);
    let x = match random.random_range(0..8) {
        0 | 1 => return any_bits(random, dtype),
        2 => unit * 1.5,
        3 => unit * 6.0,
        4 => unit * f64::from(-format(dtype).1) * 0.7,
        5 => libm::scalbn(unit, random.random_range(-12..12)),
        6 => 1f64.copysign(unit) + libm::scalbn(unit.abs() - 0.5, -random.random_range(0..format(dtype).0)),
        _ => libm::scalbn(unit, random.random_range(0..48)).round() * FRAC_PI_2,
    };
    float_bits(dtype, x)
}

fn rows(op: ScalarOp, dtype: DType, count: usize) -> Vec<[u64; 2]> {
    let random = &mut random();
    let mut draw = |i: usize| match [operand(random, dtype), operand(random, dtype)] {
        [x, _] if op.arity() == 1 => [x, x],
        // Most powers overflow, so half of the exponents are chosen for a result in range.
        [x, _] if op == Pow && i.is_multiple_of(2) => {
            let binades = random.random_range(-1.0..1.0) * f64::from(format(dtype).1);
            let base = float(dtype, x).abs();
            [float_bits(dtype, base), float_bits(dtype, binades / base.log2())]
        }
        row => row,
    };
    // The floats of each type that lie nearest to a multiple of pi/2.
    let hardest = [libm::scalbn(16367173.0, 72), libm::scalbn(6381956970095103.0, 797)].map(|x| float_bits(dtype, x));
    let singles = edges(dtype).into_iter().chain(hardest).map(|x| [x, x]);
    let crossed = pairs(dtype, 0).into_iter().filter(|row| op.arity() == 2 && is_round(dtype, row));
    // A difference that rounds, in a sum whose exponential magnifies that.
    let rounding_gap = [-4.4212684197263465, 0.0030628651410702333].map(|x| float_bits(dtype, x));
    singles.chain([rounding_gap]).chain(crossed).chain((0..count).map(&mut draw)).collect()
}

/// Leaves out the neighbours of edge values, but for the smallest and the largest number.
fn is_round(dtype: DType, row: &[u64; 2]) -> bool {
    let kept = [1, float_bits(dtype, f64::INFINITY) - 1];
    row.iter().all(|&bits| bits % 2 == 0 || kept.contains(&(bits & !float_bits(dtype, -0.0))))
}

/// `LANEFOLD_FUNCTIONS=exp,tanh` narrows a run to those functions.
fn chosen() -> impl Iterator<Item = &'static Function> {
    let names = std::env::var("LANEFOLD_FUNCTIONS").ok();
    FUNCTIONS
        .iter()
        .filter(move |it| names.as_ref().is_none_or(|names| names.split(',').any(|name| name == it.op.name())))
}

fn sample(dtype: DType, count: usize) {
    let faults: Vec<String> = chosen()
        .flat_map(|function| {
            let mut trial = Trial::new(function, dtype, &targets(), None);
            trial.feed(&rows(function.op, dtype, count));
            trial.faults(function.ulps)
        })
        .collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn f32_functions() {
    sample(F32, 20_000);
}

#[test]
fn f64_functions() {
    sample(F64, 600);
}

#[test]
#[ignore = "takes minutes"]
fn larger_samples() {
    sample(F32, 2_000_000);
    sample(F64, 50_000);
}

/// Every f32, on the widest target. Run it with `--release`.
#[test]
#[ignore = "takes minutes for each function"]
fn every_f32() {
    let faults: Vec<String> = chosen()
        .filter(|function| function.op.arity() == 1)
        .flat_map(|function| {
            let mut trial = Trial::new(function, F32, &targets()[..1], None);
            for start in (0..1 << 32).step_by(1 << 12) {
                trial.feed(&(start..start + (1 << 12)).map(|x| [x, x]).collect::<Vec<_>>());
            }
            trial.faults(function.ulps)
        })
        .collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn constant_operands() {
    let powers = [0.0, 1.0, 3.0, 4.0, -0.5, -2.0].map(|y| (Pow, y, 2.5));
    for (op, y, bound) in powers.into_iter().chain([(LogAddExp, 0.0, 3.0)]) {
        let function = FUNCTIONS.iter().find(|function| function.op == op).unwrap();
        let y = float_bits(F32, y);
        let mut trial = Trial::new(function, F32, &targets(), Some(y));
        trial.feed(&rows(Exp, F32, 10_000).into_iter().map(|[x, _]| [x, y]).collect::<Vec<_>>());
        assert_eq!(trial.faults(bound), [""; 0]);
    }
}

#[test]
fn whole_results_are_exact() {
    let small = || (1..=40).map(f64::from);
    let powers = small().flat_map(|x| (0..=4).map(move |n| (x, f64::from(n), x.powi(n))));
    let cases: [(ScalarOp, Vec<_>); _] = [
        (Pow, powers.chain(small().map(|n| (2.0, -n, (-n).exp2()))).collect()),
        (Cbrt, small().map(|x| (x * x * x, 0.0, x)).collect()),
        (Exp2, small().map(|n| (n, 0.0, n.exp2())).collect()),
        (Log2, small().map(|n| (n.exp2(), 0.0, n)).collect()),
        (Log10, (0..=10).map(|n| (10f64.powi(n), 0.0, n.into())).collect()),
        (Hypot, small().map(|x| (3.0 * x, 4.0 * x, 5.0 * x)).collect()),
        (Exp, vec![(0.0, 0.0, 1.0), (f64::NEG_INFINITY, 0.0, 0.0)]),
        (Cos, vec![(0.0, 0.0, 1.0)]),
    ];
    for (target, dtype) in targets().into_iter().flat_map(|target| [(target, F32), (target, F64)]) {
        for (op, cases) in &cases {
            let rows: Vec<_> = cases.iter().map(|&(x, y, _)| [x, y].map(|it| float_bits(dtype, it))).collect();
            for (case, bits) in zip(cases, target.op(*op, dtype, dtype, None).run(&rows)) {
                assert_eq!(float(dtype, bits), case.2, "{}: {op:?} of {dtype} {case:?}", target.name);
            }
        }
    }
}

#[test]
fn exp_nonpositive_has_the_bits_of_exp() {
    for (target, dtype) in targets().into_iter().flat_map(|target| [(target, F32), (target, F64)]) {
        let rows: Vec<_> = rows(Exp, dtype, 20_000).iter().map(|row| [row[0] | float_bits(dtype, -0.0)]).collect();
        let short = target.map(vec![dtype], dtype, |b, args| lanefold_scalar::exp_nonpositive(b, args[0]));
        for (row, (short, full)) in zip(&rows, zip(short.run(&rows), target.op(Exp, dtype, dtype, None).run(&rows))) {
            let both_nan = float(dtype, short).is_nan() && float(dtype, full).is_nan();
            assert!(short == full || both_nan, "{}: {dtype} {}", target.name, float(dtype, row[0]));
        }
    }
}

#[test]
fn neighbours_do_not_matter() {
    for (op, dtype) in [Sin, Tan, Log, Pow].into_iter().flat_map(|op| [(op, F32), (op, F64)]) {
        let (map, rows) = (targets()[0].op(op, dtype, dtype, None), rows(Exp, dtype, 1000));
        for (row, among_others) in zip(&rows, map.run(&rows)) {
            assert_eq!(map.run(&[*row; 16])[0], among_others, "{op:?} of {dtype} {row:#x?}");
        }
    }
}
