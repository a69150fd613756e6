//! Bounds admit what a correct kernel may do, and little else.

use lanefold_graph::DType::*;
use lanefold_graph::{Affine, GatherAxis, Reducer, ScalarOp};

use super::{graph_of, passes, vector, verdict};
use crate::{Data, Order, Tensor, Verdict, evaluate, seeded_inputs};

fn floats(tensor: &Tensor) -> Vec<f32> {
    (0..tensor.len()).map(|i| tensor.float(i) as f32).collect()
}

#[test]
fn one_long_chain_is_admitted_only_in_any_order() {
    let inputs = [vector(F32, &[0.1; 100_000])];
    let graph = graph_of(&inputs, |b, x| b.reduce(Reducer::Sum, x[0], &[0]));
    let terms = floats(&inputs[0]);
    let blocked: f32 = terms.chunks(256).map(|block| block.iter().sum::<f32>()).sum();
    let chained: f32 = terms.iter().sum();
    assert!(passes(&graph, &inputs, &[blocked.into()]));
    assert!(!passes(&graph, &inputs, &[chained.into()]));
    assert!(matches!(verdict(&graph, &inputs, Order::Any, &[chained.into()]), Verdict::Pass(_)));
}

#[test]
fn a_product_may_be_fused_into_its_sum() {
    // Both products round to whole numbers, so their sum looks exact.
    let inputs = [vector(F32, &[1.0, 1.0 / 3.0]), vector(F32, &[-1.0, 3.0])];
    let graph = graph_of(&inputs, |b, x| {
        let products = b.map(ScalarOp::Mul, x)?;
        b.reduce(Reducer::Sum, products, &[0])
    });
    assert!(passes(&graph, &inputs, &[0.0]));
    assert!(passes(&graph, &inputs, &[(1f32 / 3.0).mul_add(3.0, -1.0).into()]));
    assert!(!passes(&graph, &inputs, &[1e-6]));
}

#[test]
fn only_another_compiler_may_fuse_a_written_product() {
    let inputs = [3.0, 1.0 / 3.0, -1.0].map(|x| vector(F32, &[x]));
    let graph = graph_of(&inputs, |b, x| {
        let product = b.map(ScalarOp::Mul, &x[..2])?;
        b.map(ScalarOp::Add, &[product, x[2]])
    });
    let fused = f64::from((1f32 / 3.0).mul_add(3.0, -1.0));
    let in_any_order = |x: f64| matches!(verdict(&graph, &inputs, Order::Any, &[x]), Verdict::Pass(_));
    assert_eq!([0.0, fused].map(|x| passes(&graph, &inputs, &[x])), [true, false]);
    assert_eq!([0.0, fused, 2.0 * fused].map(in_any_order), [true, true, false]);
}

#[test]
fn a_variance_may_be_merged_but_may_not_cancel() {
    let x: Vec<f32> = (0..96).map(|i| 3000.0 + 0.37 * (i * 7 % 5) as f32).collect();
    let inputs = [Tensor::from_floats(F32, &[96], x.iter().map(|&x| x.into())), vector(F32, &[96.0])];
    let graph = graph_of(&inputs, |b, x| {
        let (sum, count) = (b.reduce(Reducer::Sum, x[0], &[0])?, b.reshape_exact(x[1], &[])?);
        let mean = b.map(ScalarOp::Div, &[sum, count])?;
        let mean = b.view(mean, &[96], Vec::new())?;
        let deviation = b.map(ScalarOp::Sub, &[x[0], mean])?;
        let square = b.map(ScalarOp::Mul, &[deviation, deviation])?;
        b.reduce(Reducer::Sum, square, &[0])
    });
    let (_, merged) = x.iter().zip(1u8..).fold((0.0, 0.0), |(mean, sum): (f32, f32), (&x, count)| {
        let next = mean + (x - mean) / f32::from(count);
        (next, sum + (x - mean) * (x - next))
    });
    let cancelled = x.iter().map(|x| x * x).sum::<f32>() - x.iter().sum::<f32>().powi(2) / 96.0;
    assert!(passes(&graph, &inputs, &[merged.into()]));
    assert!(!passes(&graph, &inputs, &[cancelled.into()]));
}

#[test]
fn shifted_exponentials_may_be_rescaled_in_a_sum_and_reduced_in_other_ways() {
    let inputs = [vector(F32, &[1.0, 3.0, 7.0])];
    let rescaled = f64::from(((-2f32).exp() + 1.0) * (-4f32).exp() + 1.0);
    for (reducer, right, wrong) in [(Reducer::Sum, rescaled, rescaled + 1e-5), (Reducer::ArgMax, 2.0, 1.0)] {
        let graph = graph_of(&inputs, |b, x| {
            let greatest = b.reduce(Reducer::Max, x[0], &[0])?;
            let greatest = b.view(greatest, &[3], Vec::new())?;
            let shifted = b.map(ScalarOp::Sub, &[x[0], greatest])?;
            let powers = b.map(ScalarOp::Exp, &[shifted])?;
            b.reduce(reducer, powers, &[0])
        });
        assert!(passes(&graph, &inputs, &[right]) && !passes(&graph, &inputs, &[wrong]), "{reducer:?}");
    }
}

#[test]
fn a_near_tie_admits_either_position_but_none_between() {
    let inputs = [vector(F32, &[0.1, 0.000_000_1, -1.0, -1.0, 0.100_000_01])];
    let graph = graph_of(&inputs, |b, x| {
        let exp = b.map(ScalarOp::Exp, x)?;
        b.reduce(Reducer::ArgMax, exp, &[0])
    });
    assert_eq!([0.0, 1.0, 2.0, 3.0, 4.0].map(|at| passes(&graph, &inputs, &[at])), [true, false, false, false, true]);
}

#[test]
fn halves_round_only_where_the_graph_says() {
    let inputs = [vector(F16, &[2048.0]), vector(F16, &[1.0])];
    let graph = graph_of(&inputs, |b, x| {
        let odd = b.map(ScalarOp::Add, x)?;
        b.map(ScalarOp::Sub, &[odd, x[0]])
    });
    assert!(passes(&graph, &inputs, &[1.0]) && !passes(&graph, &inputs, &[0.0]));
    assert!(matches!(verdict(&graph, &inputs, Order::Any, &[0.0]), Verdict::Pass(_)));
}

#[test]
fn overflow_from_finite_inputs_is_never_a_pass() {
    for (dtype, x) in [(F16, 60000.0), (F32, 3e38), (F64, 1e308)] {
        let inputs = [vector(dtype, &[x, x])];
        let graph = graph_of(&inputs, |b, x| b.reduce(Reducer::Sum, x[0], &[0]));
        assert!(matches!(verdict(&graph, &inputs, Order::Blocked, &[f64::INFINITY]), Verdict::Invalid(_)), "{dtype}");
        assert!(passes(&graph, &[vector(dtype, &[f64::INFINITY, 1.0])], &[f64::INFINITY]), "{dtype}");
    }
}

#[test]
fn small_integers_make_sums_and_products_exact() {
    for (dtype, length) in [(F16, 4096), (BF16, 1000), (F32, 200_000), (F64, 77), (I8, 300)] {
        let like = [vector(dtype, &vec![0.0; length]), vector(dtype, &vec![0.0; length])];
        let sum = graph_of(&like, |b, x| b.reduce(Reducer::Sum, x[0], &[0]));
        for graph in [sum, graph_of(&like, |b, x| b.contract(x[0], x[1], &[0], dtype))] {
            let inputs = seeded_inputs(&graph, Data::Integers, 7).unwrap();
            assert!(inputs.iter().flat_map(floats).all(|x| x != 0.0 && x.fract() == 0.0));
            let result = evaluate(&graph, &inputs, Order::Blocked).unwrap().tensors()[0].float(0);
            let admitted = [-1.0, 0.0, 1.0].map(|by| passes(&graph, &inputs, &[result + by]));
            assert_eq!(admitted, [false, true, false], "{graph}");
        }
    }
}

#[test]
fn seeded_indices_are_in_range() {
    let like = [vector(F32, &[0.0; 3]), vector(I8, &[0.0; 100])];
    let graph = graph_of(&like, |b, x| {
        let index = b.cast(x[1], I64)?;
        b.gather(x[0], vec![GatherAxis::Indexed], &[index])
    });
    for data in [Data::Integers, Data::Normal, Data::Special] {
        let inputs = seeded_inputs(&graph, data, 3).unwrap();
        assert_eq!(inputs, seeded_inputs(&graph, data, 3).unwrap());
        assert!(evaluate(&graph, &inputs, Order::Blocked).is_ok(), "{data:?}");
    }
}

#[test]
fn a_report_shows_the_wrong_element_among_its_inputs() {
    let inputs = [Tensor::from_floats(F32, &[2, 10], (0..20).map(f64::from))];
    let graph = graph_of(&inputs, |b, x| {
        let flipped = b.view(x[0], &[2, 10], vec![Affine::axis(0), Affine::stepped(1, -1, 9)])?;
        b.map(ScalarOp::Neg, &[flipped])
    });
    let mut actual: Vec<f64> = (0..20).map(|i| -f64::from(i / 10 * 10 + 9 - i % 10)).collect();
    actual[18] = 0.5;
    let report = verdict(&graph, &inputs, Order::Blocked, &actual).into_result("again").unwrap_err().message;
    let expected = "\
check: output 0 is wrong at index [1, 8]: expected -11.0, got 0.5 (bound: exact); 1 of 20 elements are wrong

input 0: float32[2, 10], at [0:2, 0:8]
         |    0     1     2     3     4     5     6     7
       0 |  0.0   1.0   2.0   3.0   4.0   5.0   6.0   7.0
       1 | 10.0  11.0  12.0  13.0  14.0  15.0  16.0  17.0

expected: float32[2, 10], at [0:2, 8:10]
         |     8      9
       0 |  -1.0   -0.0
       1 | -11.0* -10.0

actual: float32[2, 10], at [0:2, 8:10]
         |     8      9
       0 |  -1.0   -0.0
       1 |   0.5* -10.0

to repeat: again";
    assert_eq!(report, expected, "{report}");
}
