//! The values of the operations that change shapes. Expectations are NumPy's, and for pooling PyTorch's.

use lanefold_graph::DType::*;
use lanefold_graph::Index::{Array, At, Ellipsis, NewAxis};
use lanefold_graph::Operand::{Float, Int};
use lanefold_graph::Reduction::*;
use lanefold_graph::*;

use crate::{all, cases, counting, over, slice, tensor, vector};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

#[test]
fn reductions() {
    cases! {
        (b, x = vector(b, U8, &[200.0, 100.0])) b.reduction(Sum, x, &all()) => "uint64[] 300";
        (b, x = vector(b, Bool, &[1.0, 1.0])) b.reduction(Sum, x, &all()) => "int64[] 2";
        (b, x = counting(b, I8, &[2, 2])) b.reduction(Mean, x, &ReduceOptions { keepdims: true, ..over(&[0]) })
            => "float64[1, 2] 1.0 2.0";
        (b, x = b.full(&[70_000], Int(3), Some(F16))?) b.reduction(Mean, x, &all()) => "float16[] 3.0";
        (b, x = vector(b, F32, &[1e7, 1e7 + 2.0])) b.reduction(Var, x, &ReduceOptions { correction: 1.0, ..all() })
            => "float32[] 2.0";
        (b, x = counting(b, F32, &[0, 2])) b.reduction(Prod, x, &over(&[0])) => "float32[2] 1.0 1.0";
        (b, x = counting(b, F32, &[0, 2])) b.reduction(Mean, x, &over(&[0])) => "float32[2] NaN NaN";
        (b, x = counting(b, F32, &[0, 2])) b.reduction(Max, x, &over(&[1])) => "float32[0]";
        (b, x = counting(b, F32, &[0])) b.reduction(All, x, &all()) => "bool[] true";
        (b, x = vector(b, Bool, &[0.0, 1.0, 1.0])) b.reduction(ArgMax, x, &all()) => "int64[] 1";
        (b, x = tensor(b, F32, &[3, 2], &[-INF, -INF, INF, 0.0, 1e30, 0.0])) b.reduction(LogSumExp, x, &over(&[1]))
            => "float32[3] -inf inf 1e30";
        (b, x = vector(b, F32, &[1.0, NAN, 3.0])) b.reduction(NanStd, x, &all()) => "float32[] 1.0";
        (b, x = tensor(b, F32, &[2, 2], &[NAN, NAN, NAN, -1.0])) b.reduction(NanMax, x, &over(&[1]))
            => "float32[2] NaN -1.0";
        (b, x = vector(b, I8, &[3.0, -4.0])) b.vector_norm(x, 2.0, None, true) => "float64[1] 5.0";
        (b, x = counting(b, I8, &[2, 3])) b.trace(x, 1, [0, 1], None) => "int64[] 6";
    }
}

#[test]
fn norms() {
    cases! {
        (b, x = vector(b, F32, &[1e30, -INF, 1e30])) b.softmax(x, &[-1]) => "float32[3] 0.5 0.0 0.5";
        (b, x = vector(b, F32, &[0.0, -200.0])) b.log_softmax(x, &[0]) => "float32[2] 0.0 -200.0";
        (b, x = counting(b, F32, &[2, 0])) b.softmax(x, &[-1]) => "float32[2, 0]";
        (b, x = vector(b, F16, &[300.0, 300.0])) b.rms_norm(x, None, Float(1e-5)) => "float16[2] 1.0 1.0";
        (b, x = vector(b, F16, &[5.0, 5.0])) b.layer_norm(x, None, None, Float(1e-12)) => "float16[2] 0.0 0.0";
        (b, x = counting(b, F32, &[2, 2]), w = vector(b, F32, &[2.0, 3.0]))
            b.layer_norm(x, Some(w), Some(w), Int(0)) => "float32[2, 2] 0.0 6.0 0.0 6.0";
    }
}

#[test]
fn views_and_subscripts() {
    cases! {
        (b, x = counting(b, I8, &[2, 1, 3])) b.rearrange(x, |v| v.permute_dims(&[2, 0, 1])?.squeeze(None))
            => "int8[3, 2] 0 3 1 4 2 5";
        (b, x = counting(b, I8, &[2, 1, 3])) b.rearrange(x, |v| v.moveaxis(&[0], &[-1])?.expand_dims(&[-1, 1]))
            => "int8[1, 1, 3, 2, 1] 0 3 1 4 2 5";
        (b, x = counting(b, I8, &[3, 2])) b.rearrange(x, |v| v.diagonal(-1, [0, 1])) => "int8[2] 2 5";
        (b, x = counting(b, I8, &[3, 2])) b.rearrange(x, |v| v.diagonal(i64::MIN, [0, 1])) => "int8[0]";
        (b, x = counting(b, I8, &[6])) b.index(x, &[slice(Some(-2), Some(-99), -3)]) => "int8[2] 4 1";
        (b, x = counting(b, I8, &[6])) b.index(x, &[slice(None, None, i64::MIN)]) => "int8[1] 5";
        (b, x = counting(b, I8, &[2, 3])) b.index(x, &[NewAxis, Ellipsis, At(-1)]) => "int8[1, 2] 2 5";
        (b, x = counting(b, I8, &[2, 2, 3]), i = vector(b, I8, &[2.0, -3.0, 1.0]))
            b.index(x, &[Index::ALL, At(1), Array(i)]) => "int8[2, 3] 5 3 4 11 9 10";
        (b, x = counting(b, I8, &[2, 2, 3]), i = vector(b, I8, &[2.0, -3.0, 1.0]))
            b.index(x, &[At(1), Index::ALL, Array(i)]) => "int8[3, 2] 8 11 6 9 7 10";
        (b, x = counting(b, I8, &[3, 3]), i = counting(b, U8, &[2, 1]), j = vector(b, I64, &[2.0, 0.0]))
            b.index(x, &[Array(i), Array(j)]) => "int8[2, 2] 2 0 5 3";
        (b, x = counting(b, I8, &[2, 3]), i = vector(b, I32, &[4.0])) b.take(x, i, None) => "int8[1] 4";
        (b, x = counting(b, I8, &[2, 3]), i = tensor(b, I32, &[2, 1], &[2.0, 0.0]))
            b.take_along_axis(x, i, Some(1)) => "int8[2, 1] 2 3";
        (b, x = counting(b, I8, &[2, 3]), v = tensor(b, F32, &[1, 1, 2], &[7.5, 8.5]))
            b.assign(x, &[Index::ALL, slice(None, None, -2)], v.into()) => "int8[2, 3] 8 1 7 8 4 7";
        (b, x = counting(b, I8, &[2, 2]), mask = vector(b, Bool, &[0.0, 1.0]))
            b.assign(x, &[Array(mask)], Int(9)) => "int8[2, 2] 0 1 9 9";
    }
}

#[test]
fn joins_and_borders() {
    cases! {
        (b, x = counting(b, I8, &[2, 1]), y = counting(b, U8, &[2, 2])) b.concat(&[x.into(), y.into()], Some(-1))
            => "int16[2, 3] 0 0 1 1 2 3";
        (b, x = counting(b, I8, &[2]), y = vector(b, I8, &[7.0, 8.0])) b.stack(&[x.into(), y.into()], -1)
            => "int8[2, 2] 0 7 1 8";
        (b, x = counting(b, I64, &[2])) b.hstack(&[Int(5), x.into()]) => "int64[3] 5 0 1";
        (b, x = counting(b, I8, &[2])) b.vstack(&[x.into(), x.into()]) => "int8[2, 2] 0 1 0 1";
        (b, x = counting(b, I8, &[8])) Ok(b.array_split(x, 3, 0)?[1]) => "int8[3] 3 4 5";
        (b, x = counting(b, I8, &[0])) b.pad(x, &[(1, 1)], PadMode::Constant(Int(7))) => "int8[2] 7 7";
        (b, x = counting(b, I8, &[3])) b.pad(x, &[(2, 2)], PadMode::Edge) => "int8[7] 0 0 0 1 2 2 2";
        (b, x = counting(b, I8, &[3])) b.pad(x, &[(2, 2)], PadMode::Reflect) => "int8[7] 2 1 0 1 2 1 0";
        (b, x = counting(b, I8, &[3])) b.pad(x, &[(2, 2)], PadMode::Symmetric) => "int8[7] 1 0 0 1 2 2 1";
        (b, x = counting(b, I8, &[3])) b.pad(x, &[(2, 0)], PadMode::Wrap) => "int8[5] 1 2 0 1 2";
        (b, x = counting(b, I8, &[3])) b.pad(x, &[(4, 3)], PadMode::Reflect) => "int8[10] 0 1 2 1 0 1 2 1 0 1";
        (b, x = counting(b, I8, &[2])) b.pad(x, &[(3, 3)], PadMode::Symmetric) => "int8[8] 1 1 0 0 1 1 0 0";
        (b, x = counting(b, I8, &[2])) b.pad(x, &[(3, 0)], PadMode::Wrap) => "int8[5] 1 0 1 0 1";
        (b, x = counting(b, I8, &[2, 2])) b.repeat(x, &[2], Some(1)) => "int8[2, 4] 0 0 1 1 2 2 3 3";
        (b, x = counting(b, I8, &[3])) b.repeat(x, &[2, 0, 1], None) => "int8[3] 0 0 2";
        (b, x = counting(b, I8, &[2])) b.tile(x, &[2, 2]) => "int8[2, 4] 0 1 0 1 0 1 0 1";
        (b, x = counting(b, I8, &[2, 2])) b.roll(x, &[(-5, None)]) => "int8[2, 2] 1 2 3 0";
        (b, x = vector(b, I8, &[1.0, 4.0, 9.0, 16.0])) b.diff(x, 2, -1) => "int8[2] 2 2";
    }
}

#[test]
fn ranges_and_triangles() {
    cases! {
        (b) b.arange(Int(7), Int(0), Int(-3), None) => "int64[3] 7 4 1";
        (b) b.arange(Int(7), Int(0), Int(3), None) => "int64[0]";
        (b) b.arange(Int(1), Float(1.3), Float(0.1), None) => "float64[4] 1.0 1.1 1.2000000000000002 1.3000000000000003";
        (b) b.linspace([Int(0), Int(1)], 3, true, None) => "float64[3] 0.0 0.5 1.0";
        (b) b.linspace([Int(0), Int(-1)], 2, false, Some(I8)) => "int8[2] 0 -1";
        (b) b.eye([2, 3], 1, I8) => "int8[2, 3] 0 1 0 0 0 1";
        (b) b.tri([2, 2], 0, I8) => "int8[2, 2] 1 0 1 1";
        (b, x = counting(b, I8, &[2, 3])) b.triu(x, 1) => "int8[2, 3] 0 1 2 0 0 5";
        (b, x = counting(b, I8, &[2, 3])) b.tril(x, 0) => "int8[2, 3] 0 0 0 3 4 0";
    }
}

fn window(size: i64, stride: i64, padding: i64) -> Pool {
    Pool { stride: vec![stride], padding: vec![padding], ..Pool::new([size]) }
}

#[test]
fn pooling() {
    cases! {
        (b, x = counting(b, I8, &[1, 5])) b.max_pool(x, 1, &Pool { ceil_mode: true, ..window(2, 2, 1) })
            => "int8[1, 3] 0 2 4";
        (b, x = tensor(b, F32, &[1, 3], &[-1.0, -2.0, -3.0])) b.max_pool(x, 1, &window(3, 1, 1))
            => "float32[1, 3] -1.0 -1.0 -2.0";
        (b, x = counting(b, F32, &[1, 2, 4])) b.max_pool_indices(x, 2, &Pool::new([2])) => "int64[1, 1, 2] 5 7";
        (b, x = b.full(&[1, 4], Int(6), Some(F32))?) b.avg_pool(x, 1, &Pool { ceil_mode: true, ..window(3, 2, 1) })
            => "float32[1, 3] 4.0 6.0 3.0";
        (b, x = counting(b, F32, &[1, 2, 2])) b.avg_pool(x, 2, &Pool { count_include_pad: false, ..window(2, 1, 1) })
            => "float32[1, 3, 3] 0.0 0.5 1.0 1.0 1.5 2.0 2.0 2.5 3.0";
        (b, x = counting(b, F32, &[1, 4])) b.avg_pool(x, 1, &Pool { divisor_override: Some(-1), ..Pool::new([2]) })
            => "float32[1, 2] -1.0 -5.0";
        (b, x = counting(b, F32, &[1, 5])) b.adaptive_avg_pool(x, 1, &[Some(3)]) => "float32[1, 3] 0.5 2.0 3.5";
        (b, x = b.full(&[1, 17, 17], Int(3), Some(BF16))?) b.adaptive_avg_pool(x, 2, &[Some(1)]) => "bfloat16[1, 1, 1] 3.0";
        (b, x = counting(b, F32, &[1, 2, 3])) b.adaptive_max_pool(x, 2, &[None, Some(2)])
            => "float32[1, 2, 2] 1.0 2.0 4.0 5.0";
    }
}

#[test]
fn contractions() {
    cases! {
        (b, x = counting(b, I32, &[2, 1, 2]), y = counting(b, I32, &[2, 2])) b.matmul(x, y, None)
            => "int32[2, 1, 2] 2 3 6 11";
        (b, x = counting(b, I32, &[2]), y = counting(b, I32, &[2, 2, 1])) b.matmul(x, y, None) => "int32[2, 1] 1 3";
        (b, x = vector(b, I8, &[-128.0]), y = vector(b, U8, &[255.0])) b.matmul(x, y, Some(I32)) => "int32[] -32640";
        (b, x = vector(b, F16, &[300.0])) b.matmul(x, x, Some(F32)) => "float32[] 90000.0";
        (b, x = counting(b, F32, &[2, 0]), y = counting(b, I8, &[0])) b.matmul(x, y, None) => "float32[2] 0.0 0.0";
        (b, x = b.full(&[256], Operand::Bool(true), None)?) b.matmul(x, x, None) => "bool[] true";
        (b, x = counting(b, I32, &[1, 2]), y = counting(b, I32, &[2, 2, 1])) b.dot(x, y) => "int32[1, 2, 1] 1 3";
        (b, x = counting(b, I32, &[2, 2])) b.tensordot(x, x, [&[0, 1], &[1, 0]]) => "int32[] 13";
        (b, x = counting(b, I32, &[2]), y = counting(b, I32, &[3])) b.outer(x, y) => "int32[2, 3] 0 0 0 0 1 2";
        (b, x = counting(b, I8, &[2, 2])) b.einsum("ii", &[x], None) => "int8[] 3";
        (b, x = counting(b, I8, &[2, 2])) b.einsum("ba", &[x], None) => "int8[2, 2] 0 2 1 3";
        (b, x = counting(b, I8, &[2, 2, 2])) b.einsum("i...i -> i...", &[x], None) => "int8[2, 2] 0 2 5 7";
        (b, x = counting(b, I32, &[2, 2])) b.einsum("ij,kl,jk->li", &[x, x, x], None) => "int32[2, 2] 6 22 11 39";
        (b, x = counting(b, I32, &[2, 2]), y = counting(b, I32, &[2])) b.einsum("...j,k", &[x, y], None)
            => "int32[2, 2, 2] 0 0 0 1 0 2 0 3";
        (b, x = counting(b, I32, &[2, 2])) b.einsum("ij,kj->k", &[x, x], None) => "int32[2] 4 16";
    }
}
