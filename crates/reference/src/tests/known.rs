//! Results that are known without the reference, and wrong results that other tools have given.

use lanefold_graph::DType::*;
use lanefold_graph::{
    Affine, Builder, DType, Destination, ErrorKind, Fold, GatherAxis, Layout, NodeId, Reducer, Result, Scalar,
    ScalarOp, WindowAxis, WindowSpan,
};

use super::{graph_of, passes, vector};
use crate::{Order, Tensor, evaluate};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[test]
fn scalar_operations_admit_the_right_value_and_refuse_a_wrong_one() {
    use ScalarOp::*;
    let cases: &[(ScalarOp, DType, &[f64], f64, f64)] = &[
        (Add, F32, &[16_777_216.0, 1.0], 16_777_216.0, 16_777_218.0),
        (Add, I8, &[127.0, 1.0], -128.0, 127.0),
        (Add, F32, &[-0.0, -0.0], -0.0, 0.0),
        (Max, F32, &[5.0, NAN], NAN, 5.0),
        (Max, F32, &[0.0, -0.0], -0.0, 1e-45),
        (Min, F32, &[0.0, -0.0], 0.0, -1e-45),
        (Rem, I64, &[-2.0, 3.0], 1.0, -2.0),
        (Rem, I32, &[-2_147_483_648.0, -1.0], 0.0, 1.0),
        (Rem, F32, &[-1.0, INF], INF, -1.0),
        (Fmod, F64, &[-7.0, 3.0], -1.0, 2.0),
        (FloorDiv, I32, &[-1.0, 2.0], -1.0, 0.0),
        (FloorDiv, I32, &[7.0, -2.0], -4.0, -3.0),
        (FloorDiv, F64, &[1.0, 0.1], 9.0, 10.0),
        (Div, U8, &[7.0, 0.0], 0.0, 255.0),
        (Div, F32, &[1.0, 0.0], INF, NAN),
        (Pow, I16, &[-1.0, -3.0], -1.0, 0.0),
        (Pow, I16, &[3.0, 11.0], -19461.0, 32767.0),
        (Shl, I32, &[1.0, 32.0], 0.0, 1.0),
        (Shr, I8, &[-5.0, -1.0], -1.0, 0.0),
        (Round, F32, &[2.5], 2.0, 3.0),
        (NextAfter, F16, &[1.0, 0.0], 0.999_511_718_75, 1.0),
        (Sigmoid, F32, &[-18.0], 1.522_997_95e-8, -5.96e-8),
        (GeluTanh, BF16, &[10.5], 10.5, NAN),
        (Exp, F32, &[1.0], 2.718_282_5, 2.718_282_7),
        (Log, F64, &[1.0], 0.0, 5e-324),
        (Acosh, F32, &[-32768.0], NAN, -INF),
        (Tanh, F32, &[20.0], 0.999_999_94, 1.000_000_1),
    ];
    for &(op, dtype, operands, right, wrong) in cases {
        let inputs: Vec<Tensor> = operands.iter().map(|&x| vector(dtype, &[x])).collect();
        let graph = graph_of(&inputs, |b, x| b.map(op, x));
        assert!(passes(&graph, &inputs, &[right]), "{op:?} of {operands:?} refuses {right}");
        assert!(!passes(&graph, &inputs, &[wrong]), "{op:?} of {operands:?} admits {wrong}");
    }
}

#[test]
fn casts_round_once_and_wrap() {
    let cases = [
        (F64, 1.0 + 2f64.powi(-11) + 2f64.powi(-30), F16, 1.000_976_562_5, 1.0),
        (F32, 3.1399, BF16, 3.140_625, 3.125),
        (F32, -2.5, U8, 254.0, 0.0),
        (F32, NAN, I32, 0.0, -2_147_483_648.0),
        (F32, 1e30, I32, -1.0, 2_147_483_647.0),
        (I32, 256.0, Bool, 1.0, 0.0),
    ];
    for (from, x, to, right, wrong) in cases {
        let inputs = [vector(from, &[x])];
        let graph = graph_of(&inputs, |b, x| b.cast(x[0], to));
        assert!(passes(&graph, &inputs, &[right]) && !passes(&graph, &inputs, &[wrong]), "{from} {x} to {to}");
    }
    // Through `f64` this would first become a tie, and then round down.
    let inputs = [Tensor::from_bits(I64, &[1], [(1 << 60) + (1 << 36) + 1])];
    assert!(passes(&graph_of(&inputs, |b, x| b.cast(x[0], F32)), &inputs, &[2f64.powi(60) + 2f64.powi(37)]));
}

fn sliding(
    b: &mut Builder,
    reducer: Reducer,
    x: NodeId,
    [size, stride, padding, results]: [usize; 4],
) -> Result<NodeId> {
    let span = WindowSpan::Sliding { size, stride, dilation: 1, padding };
    b.window(reducer, x, vec![WindowAxis { axis: 0, span }], &[results])
}

/// `state * 2 + element`, whose result depends on the order.
fn horner(b: &mut Builder, x: NodeId) -> Result<NodeId> {
    let mut step = Builder::new();
    let [state, element] = [(); 2].map(|()| step.input(Layout::row_major(F32, &[])).unwrap());
    let doubled = step.map(ScalarOp::Add, &[state, state])?;
    let next = step.map(ScalarOp::Add, &[doubled, element])?;
    step.output(next, Destination::Fresh)?;
    let one = b.splat(Scalar::one(F32), &[])?;
    Ok(b.fold(Fold { step: step.finish(), axes: [0][..].into() }, &[one], &[x])?[0])
}

#[test]
fn every_primitive_gives_its_known_value_and_no_other() {
    type Body = fn(&mut Builder, NodeId) -> Result<NodeId>;
    let rising = &[1.0, 2.0, 3.0, 4.0, 5.0][..];
    let cases: &[(&str, &[f64], Body, &[f64])] = &[
        ("max keeps NaN", &[NAN, 1.0, 3.0], |b, x| b.reduce(Reducer::Max, x, &[0]), &[NAN]),
        ("first NaN", &[4.6, NAN, NAN], |b, x| b.reduce(Reducer::ArgMax, x, &[0]), &[1.0]),
        ("first tie", &[3.0, 1.0, 1.0], |b, x| b.reduce(Reducer::ArgMin, x, &[0]), &[1.0]),
        ("product", rising, |b, x| b.reduce(Reducer::Prod, x, &[0]), &[120.0]),
        ("opposite infinities", &[INF, 1.0, -INF], |b, x| b.reduce(Reducer::Sum, x, &[0]), &[NAN]),
        ("padded max", &[-1.0, -2.0, -3.0], |b, x| sliding(b, Reducer::Max, x, [3, 1, 1, 3]), &[-1.0, -1.0, -2.0]),
        ("ragged window", rising, |b, x| sliding(b, Reducer::Sum, x, [2, 2, 1, 3]), &[1.0, 5.0, 9.0]),
        ("last NaN of a window", &[NAN, NAN, 1.0], |b, x| sliding(b, Reducer::ArgMax, x, [2, 1, 0, 2]), &[1.0, 1.0]),
        (
            "adaptive window",
            rising,
            |b, x| b.window(Reducer::Sum, x, vec![WindowAxis { axis: 0, span: WindowSpan::Adaptive }], &[3]),
            &[3.0, 9.0, 9.0],
        ),
        ("fold", &[1.0, 0.0, 3.0], horner, &[15.0]),
        (
            "matrix product",
            rising,
            |b, x| {
                let entry = |row: usize, column: usize| {
                    let mut index = Affine::stepped(row, 2, 0);
                    index.add_term(column, 1);
                    vec![index]
                };
                let (left, right) = (b.view(x, &[2, 2, 2], entry(0, 2))?, b.view(x, &[2, 2, 2], entry(2, 1))?);
                b.contract(left, right, &[2], F32)
            },
            &[7.0, 10.0, 15.0, 22.0],
        ),
        (
            "pad, concat and update",
            &[1.0, 2.0],
            |b, x| {
                let fill = b.splat(Scalar::from_f64(F32, 9.0), &[])?;
                let padded = b.pad_exact(x, &[(1, 0)], fill)?;
                let joined = b.concat_exact(&[padded, x], 0)?;
                b.update(joined, x, vec![Affine::stepped(0, -2, 4)])
            },
            &[9.0, 1.0, 2.0, 1.0, 1.0],
        ),
        (
            "gather from the end",
            &[-1.0, 0.0, 1.0],
            |b, x| {
                let index = b.cast(x, I64)?;
                b.gather(x, vec![GatherAxis::Indexed], &[index])
            },
            &[1.0, -1.0, 0.0],
        ),
    ];
    for &(name, input, body, right) in cases {
        let inputs = [vector(F32, input)];
        let graph = graph_of(&inputs, |b, x| body(b, x[0]));
        let expected = evaluate(&graph, &inputs, Order::Blocked).unwrap();
        assert!(passes(&graph, &inputs, right), "{name}: {:?}", expected.tensors());
        let agreement = expected.judge(&expected.tensors()).unwrap().into_result("").unwrap();
        assert_eq!(agreement.exact, right.len(), "{name}");
        assert!(expected.judge(&[expected.poison(0)]).unwrap().into_result("").is_err(), "{name}");
    }
}

#[test]
fn bad_arguments_are_errors() {
    let index = [vector(I64, &[0.0, 2.0])];
    let graph = graph_of(&index, |b, x| b.gather(x[0], vec![GatherAxis::Indexed], x));
    let cases: [(&[Tensor], _); 4] = [
        (&index, ErrorKind::Index),
        (&[], ErrorKind::Value),
        (&[vector(I32, &[0.0, 0.0])], ErrorKind::Type),
        (&[vector(I64, &[0.0])], ErrorKind::Value),
    ];
    for (inputs, kind) in cases {
        assert_eq!(evaluate(&graph, inputs, Order::Blocked).unwrap_err().kind, kind);
    }
}
