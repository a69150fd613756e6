//! Kernels shaped like those that lowering makes, for judging a back end's code and its compile time.

use lanefold_kernel::*;
use rand::Rng;

use crate::Case;
use crate::case::Draft;
use crate::lanes::from_float;

fn floats(features: Features) -> Type {
    Type::new(Elem::F32, features.vector_bits as usize / 32)
}

/// Fills `vectors` inputs with small numbers, and returns the address of the first.
fn numbers(draft: &mut Draft, ty: Type, vectors: usize) -> Address {
    let start = draft.next_input();
    (0..vectors).for_each(|_| _ = draft.input(ty, |random| from_float(ty.elem, random.random_range(-4.0..4.0))));
    Address { index: None, ..start }
}

/// A loop of `trips` whose counter goes up by `step` and whose `body` maps one trip's values to the next's.
fn repeat(
    draft: &mut Draft,
    (trips, step): (usize, usize),
    initial: &[Value],
    body: impl FnOnce(&mut Draft, Value, Vec<Value>) -> Vec<Value>,
) -> Vec<Value> {
    let (start, end, step) = (draft.index(0), draft.parameter((trips * step) as i64), draft.index(step as i64));
    let open = draft.open_loop(start, end, step, initial);
    let next = body(draft, open.counter, open.carried.iter().map(|carried| carried.current).collect());
    draft.close_loop(open, &next)
}

/// A matmul microkernel with `rows` by `vectors` accumulators.
pub fn matmul(features: Features, rows: usize, vectors: usize) -> Case {
    const DEPTH: usize = 3;
    let (mut draft, ty) = (Draft::new(features, 1, 0), floats(features));
    let lanes = ty.lanes.into();
    let [left, right] = [(); 2].map(|()| numbers(&mut draft, ty, DEPTH * 4));
    let zeros = vec![draft.float(ty, 0.0); rows * vectors];
    let sums = repeat(&mut draft, (DEPTH, 64), &zeros, |draft, counter, mut sums| {
        let right = Address { index: Some((counter, 4)), ..right };
        let columns: Vec<_> = (0..vectors).map(|at| draft.load(ty, right.plus(64 * at as i32), lanes)).collect();
        for (row, sums) in (0..).zip(sums.chunks_mut(vectors)) {
            let factor =
                draft.load(Type::new(ty.elem, 1), Address { index: Some((counter, 1)), ..left.plus(4 * row) }, 1);
            let factor = draft.splat(factor, lanes);
            std::iter::zip(sums, &columns).for_each(|(sum, &column)| *sum = draft.mul_add(factor, column, *sum));
        }
        sums
    });
    sums.into_iter().for_each(|sum| draft.output(sum, "sum"));
    draft.finish(format!("matmul of {rows} by {vectors}"))
}

/// The work of an exponential: a reduction, a polynomial and a scaling.
fn exponential(draft: &mut Draft, x: Value) -> Value {
    let ty = draft.ty(x);
    let [floor, log2_e, high, low] = [-80.0, std::f64::consts::LOG2_E, -0.693, -1.47e-4].map(|it| draft.float(ty, it));
    let x = draft.binary(Binary::Max, floor, x);
    let scaled = draft.mul(x, log2_e);
    let power = draft.unary(Unary::RoundEven, scaled);
    let rest = [high, low].into_iter().fold(x, |rest, part| draft.mul_add(power, part, rest));
    let series = [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0].map(|factorial| draft.float(ty, 1.0 / factorial));
    let sum = series[1..].iter().fold(series[0], |sum, &term| draft.mul_add(sum, rest, term));
    let (power, shift) = (draft.convert(Convert::FloatToInt, power, Elem::I32), draft.constant(ty.int(), 23));
    let (exponent, bits) = (draft.binary(Binary::Shl, power, shift), draft.bitcast(sum, Elem::I32));
    let bits = draft.add(bits, exponent);
    draft.bitcast(bits, ty.elem)
}

/// `op` over all lanes of all `vectors`, in every lane.
fn reduce(draft: &mut Draft, op: Binary, vectors: Vec<Value>) -> Value {
    let all = vectors[1..].iter().fold(vectors[0], |all, &vector| draft.binary(op, all, vector));
    let lanes = draft.ty(all).lanes;
    (0..lanes.ilog2()).fold(all, |all, level| {
        let partner = draft.shuffle(all, all, (0..lanes).map(|lane| lane ^ 1 << level));
        draft.binary(op, all, partner)
    })
}

/// The three passes of a softmax, each with `unroll` vectors in a trip.
pub fn softmax(features: Features, unroll: usize) -> Case {
    const TRIPS: usize = 2;
    let (mut draft, ty) = (Draft::new(features, 1, 0), floats(features));
    let (row, lanes) = (numbers(&mut draft, ty, TRIPS * unroll), ty.lanes.into());
    let pass = |draft: &mut Draft, initial: f64, step: &dyn Fn(&mut Draft, Address, Value, Value) -> Value| {
        let initial = vec![draft.float(ty, initial); unroll.min(4)];
        repeat(draft, (TRIPS, 64 * unroll), &initial, |draft, counter, mut totals| {
            for vector in 0..unroll {
                let address = Address { index: Some((counter, 1)), ..row.plus(64 * vector as i32) };
                let loaded = draft.load(ty, address, lanes);
                totals[vector % 4] = step(draft, address, loaded, totals[vector % 4]);
            }
            totals
        })
    };
    let peaks = pass(&mut draft, f64::NEG_INFINITY, &|draft, _, x, peak| draft.binary(Binary::Max, peak, x));
    let peak = reduce(&mut draft, Binary::Max, peaks);
    let sums = pass(&mut draft, 0.0, &|draft, address, x, sum| {
        let shifted = draft.sub(x, peak);
        let weight = exponential(draft, shifted);
        draft.store(address, weight, lanes);
        draft.add(sum, weight)
    });
    let sum = reduce(&mut draft, Binary::Add, sums);
    pass(&mut draft, 0.0, &|draft, address, weight, unchanged| {
        let share = draft.binary(Binary::Div, weight, sum);
        draft.store(address, share, lanes);
        unchanged
    });
    draft.finish(format!("softmax of {unroll} vectors a trip"))
}
