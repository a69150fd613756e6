//! Scalars, canonical forms, limits and the analyses.

use lanefold_graph::DType::*;
use lanefold_graph::*;

use crate::{all, over, slice};

fn input(b: &mut Builder, dtype: DType, shape: &[usize]) -> NodeId {
    b.input(Layout::row_major(dtype, shape)).unwrap()
}

#[test]
fn conversions_round_once_and_wrap() {
    let two = |exponent| 2f64.powi(exponent);
    let cases = [
        (Scalar::from_f64(F16, 1.0 + two(-11) + two(-30)), 1.0 + two(-10)),
        (Scalar::from_f64(F16, 1.0 + 3.0 * two(-11) - two(-30)), 1.0 + two(-10)),
        (Scalar::from_f64(F16, 1.0 + two(-11)), 1.0),
        (Scalar::from_f64(BF16, -1.0 - two(-8) - two(-40)), -1.0 - two(-7)),
        (Scalar::from_f64(BF16, 1e300), f64::INFINITY),
        (Scalar::from_f64(F16, 1e-300), 0.0),
        (Scalar::from_i64(BF16, (1 << 60) + (1 << 52) + 1), two(60) + two(53)),
        (Scalar::from_f64(U8, -2.5), 254.0),
        (Scalar::from_f64(I32, f64::NAN), 0.0),
        (Scalar::from_f64(U64, 1e19), 1e19),
        (Scalar::from_i64(I8, 200), -56.0),
        (Reducer::Max.identity(I16), -32768.0),
        (Reducer::ArgMin.identity(BF16), f64::INFINITY),
        (Reducer::Min.identity(Bool), 1.0),
    ];
    for (scalar, expected) in cases {
        assert_eq!(scalar.to_f64(), expected, "{scalar:?}");
    }
}

#[test]
fn views_compose_and_identities_vanish() -> Result<()> {
    let mut b = Builder::new();
    let x = input(&mut b, F32, &[4, 1, 6]);
    let flipped = b.rearrange(x, |view| view.flip(None))?;
    let (flat, split) = (b.ravel(x)?, b.reshape(x, &[2, 2, 3, 2])?);
    let same = [
        b.rearrange(flipped, |view| view.flip(None))?,
        b.reshape(flat, &[4, 1, -1])?,
        b.reshape(split, &[4, 1, 6])?,
        b.cast(x, F32)?,
        b.index(x, &[Index::Ellipsis, slice(None, Some(99), 1)])?,
    ];
    assert_eq!(same, [x; 5]);
    assert_eq!(b.reshape(flat, &[2, 2, 3, 2])?, split);
    assert_eq!(b.map(ScalarOp::Exp, &[x])?, b.map(ScalarOp::Exp, &[x])?);
    assert_ne!(b.barrier(x)?, b.barrier(x)?);
    Ok(())
}

#[test]
fn a_graph_prints_what_its_outputs_need() -> Result<()> {
    let mut b = Builder::new();
    let (x, labels) = (input(&mut b, F32, &[4, 6]), input(&mut b, I64, &[4]));
    let (x, rows) = (b.index(x, &[Index::ALL, slice(None, None, -2)])?, b.iota(&[4], 0)?);
    let picked = b.index(x, &[Index::Array(rows), Index::Array(labels)])?;
    let total = b.reduction(Reduction::Sum, picked, &all())?;
    b.output(total, Destination::Fresh)?;
    let expected = "\
%0: float32[4, 6] = input 0 strides (24, 4)
%1: int64[4] = input 1 strides (8,)
%2: float32[4, 3] = view %0 at [i0, -2*i1 + 5]
%4: float32[4] = gather %2, %1 at [i0, indexed]
%5: float32[] = reduce %4 sum over (0,)
output %5
";
    assert_eq!(b.finish().to_string(), expected);
    Ok(())
}

#[test]
fn the_verifier_names_a_broken_node() -> Result<()> {
    let mut b = Builder::new();
    let x = input(&mut b, F32, &[3]);
    let y = b.map(ScalarOp::Exp, &[x])?;
    let mut graph = b.finish();
    graph.verify()?;
    graph.nodes[y].dtype = F64;
    assert_eq!(graph.verify().unwrap_err().message, "verify: %1: exp: cannot make float64[3] from (float32[3])");
    Ok(())
}

#[test]
fn slices_that_fill_a_blank_tensor_are_joined() {
    let (evens, odds, half) = (slice(None, None, 2), slice(Some(1), None, 2), slice(None, Some(2), 1));
    let cases: [(&[Index], DType, bool, &str); 7] = [
        (&[slice(Some(2), None, 1), half], I32, true, "int32[4] 2 2 1 1"),
        (&[Index::At(3), half, Index::At(2)], F32, true, "float32[4] 2.0 2.0 3.0 1.0"),
        (&[odds, evens], I32, true, "int32[4] 2 1 2 1"),
        (&[evens, odds], F16, true, "float16[4] 1.0 2.0 1.0 2.0"),
        (&[evens, half], I32, false, "int32[4] 2 2 1 0"),
        (&[half, half], I32, false, "int32[4] 2 2 0 0"),
        (&[half, Index::At(2)], I32, false, "int32[4] 1 1 2 0"),
    ];
    for (slices, dtype, is_joined, expected) in cases {
        let described = crate::describe(|b| {
            let blank = b.splat(Scalar::zero(dtype), &[4])?;
            let write = |x, (&slice, value)| b.assign(x, &[slice], Operand::Int(value));
            let filled = slices.iter().zip(1..).try_fold(blank, write)?;
            assert_eq!(b.graph().nodes.values().any(|node| matches!(node.op, Op::Concat(_))), is_joined, "{slices:?}");
            Ok(filled)
        });
        assert_eq!(described, expected);
    }
}

#[test]
fn only_halves_that_are_stored_cast_or_compared_are_rounded() -> Result<()> {
    type User = fn(&mut Builder, NodeId) -> Result<NodeId>;
    let cases: [(User, bool); 9] = [
        (|b, x| b.ravel(x), true),
        (|b, x| b.cast(x, F32), true),
        (|b, x| b.map(ScalarOp::Lt, &[x, x]), true),
        (|b, x| b.matmul(x, x, None), true),
        (|b, x| b.reduction(Reduction::ArgMax, x, &all()), true),
        (|b, x| b.reduction(Reduction::Var, x, &all()), false),
        (|b, x| b.reduction(Reduction::LogSumExp, x, &all()), false),
        (|b, x| b.layer_norm(x, None, None, Operand::Float(1e-12)), false),
        (|b, x| b.cast(x, F32).and(b.softmax(x, &[-1])), false),
    ];
    for (at, (user, expected)) in cases.into_iter().enumerate() {
        let mut b = Builder::new();
        let x = input(&mut b, F16, &[3, 3]);
        let square = b.map(ScalarOp::Mul, &[x, x])?;
        let result = user(&mut b, square)?;
        b.output(result, Destination::Fresh)?;
        assert_eq!(b.finish().rounded().contains(square), expected, "case {at}");
    }
    Ok(())
}

#[test]
fn results_have_numpys_memory_order() -> Result<()> {
    type Operation = fn(&mut Builder, NodeId) -> Result<NodeId>;
    fn plus_row_major(b: &mut Builder, x: NodeId, shape: &[usize]) -> Result<NodeId> {
        let other = input(b, F32, shape);
        b.elementwise("add", &[x.into(), other.into()])
    }
    let cases: [(Operation, &[usize]); 10] = [
        (|b, x| b.elementwise("multiply", &[x.into(), Operand::Int(2)]), &[0, 2, 3, 1]),
        (|b, x| plus_row_major(b, x, &[3, 1, 1]), &[0, 2, 3, 1]),
        (|b, x| plus_row_major(b, x, &[2, 3, 4, 4]), &[0, 1, 2, 3]),
        (|b, x| b.rearrange(x, |view| view.flip(None)?.swapaxes(0, 1)), &[1, 2, 3, 0]),
        (|b, x| b.reduction(Reduction::Mean, x, &over(&[2])), &[0, 2, 1]),
        (|b, x| b.softmax(x, &[1]), &[0, 2, 3, 1]),
        (
            |b, x| b.avg_pool(x, 2, &Pool { padding: vec![1], count_include_pad: false, ..Pool::new([2]) }),
            &[0, 2, 3, 1],
        ),
        (|b, x| b.reshape(x, &[2, 3, 16]), &[0, 2, 1]),
        (|b, x| b.reshape(x, &[2, 12, 4]), &[0, 1, 2]),
        (|b, x| b.matmul(x, x, None), &[0, 1, 2, 3]),
    ];
    for (at, (operation, expected)) in cases.into_iter().enumerate() {
        let mut b = Builder::new();
        let x = b.input(Layout::dense(F32, &[2, 3, 4, 4], &[0, 2, 3, 1]))?;
        let result = operation(&mut b, x)?;
        assert_eq!(b.finish().memory_orders()[result][..], *expected, "case {at}");
    }
    Ok(())
}
