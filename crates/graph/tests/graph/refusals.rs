//! The kind and text of the error for each class of bad argument.

use lanefold_graph::DType::*;
use lanefold_graph::Operand::{Float, Int};
use lanefold_graph::*;

use crate::{cases, counting, over, vector};

#[test]
fn limits_and_malformed_primitives() {
    cases! {
        (b) b.iota(&[1; 33], 0) => "Limit iota: rank 33 is past the limit of 32";
        (b) b.full(&[1 << 40, 0, 1 << 40], Int(0), None)
            => "Memory full: shape (1099511627776, 0, 1099511627776) of int64 is past the limit of 2^56 bytes in a tensor";
        (b) b.input(Layout { strides: [i64::MIN][..].into(), ..Layout::row_major(U8, &[3]) })
            => "Limit input: shape (3,) with strides (-9223372036854775808,) spans more than the limit of 2^56 bytes";
        (b, x = counting(b, F32, &[4])) b.view(x, &[4], vec![Affine::stepped(0, 1, 1)])
            => "Value view: cannot make float32[4] from (float32[4]) at [i0 + 1]";
        (b, x = counting(b, F32, &[4])) b.update(x, x, vec![Affine::constant(0)])
            => "Value update: cannot make float32[4] from (float32[4], float32[4]) at [0]";
        (b, x = counting(b, I8, &[4])) b.map(ScalarOp::Exp, &[x]) => "Type exp: cannot make int8[4] from (int8[4])";
    }
}

#[test]
fn shapes_axes_and_types() {
    cases! {
        (b, x = counting(b, F32, &[2, 3]), y = counting(b, F32, &[2])) b.elementwise("add", &[x.into(), y.into()])
            => "Value add: shapes (2, 3) and (2,) cannot be broadcast together";
        (b, x = counting(b, I8, &[2])) b.elementwise("bitwise_and", &[x.into(), Float(1.0)])
            => "Type bitwise_and: not defined for int8 and float64";
        (b, x = counting(b, I8, &[2])) b.elementwise("pow", &[x.into(), Int(-1)])
            => "Value pow: integers cannot be raised to the negative power -1";
        (b, x = counting(b, F32, &[2, 3])) b.reduction(Reduction::Sum, x, &over(&[-3]))
            => "Axis sum: axis -3 is out of bounds for shape (2, 3) of rank 2";
        (b, x = counting(b, F32, &[2, 3])) b.reduction(Reduction::Sum, x, &over(&[1, -1]))
            => "Value sum: axis 1 is repeated in (1, -1)";
        (b, x = counting(b, F32, &[2, 0])) b.reduction(Reduction::Max, x, &over(&[1]))
            => "Value max: shape (2, 0) has no elements along axes (1,)";
        (b, x = counting(b, F32, &[2, 3]), w = counting(b, F32, &[2])) b.rms_norm(x, Some(w), Int(0))
            => "Value rms_norm: a weight or bias of shape (2,) does not match the end of shape (2, 3)";
        (b, x = counting(b, F32, &[6])) b.reshape(x, &[4, -1]) => "Value reshape: cannot reshape (6,) into (4, -1)";
        (b, x = counting(b, F32, &[6])) b.index(x, &[Index::At(6)])
            => "Index index: index 6 is out of bounds for axis 0 of shape (6,)";
        (b, x = counting(b, F32, &[6]), i = vector(b, I64, &[0.0, -7.0])) b.take(x, i, Some(0))
            => "Index take: index -7 is out of bounds for axis 0 of shape (6,)";
        (b, x = counting(b, F32, &[6]), y = counting(b, F32, &[2])) b.assign(x, &[], y.into())
            => "Value assign: cannot broadcast shape (2,) to (6,)";
        (b, x = counting(b, F32, &[2, 3]), y = counting(b, F32, &[3, 3])) b.concat(&[x.into(), y.into()], Some(1))
            => "Value concat: shapes (2, 3) and (3, 3) differ outside axis 1";
        (b, x = counting(b, F32, &[2, 3])) b.matmul(x, x, None)
            => "Value matmul: shapes (2, 3) and (2, 3) differ along the contracted axis";
        (b, x = counting(b, F32, &[2])) b.matmul(x, x, Some(I32))
            => "Type matmul: float32[2] and float32[2] cannot be multiplied into int32";
        (b, x = counting(b, F32, &[2, 3])) b.einsum("ij,jk", &[x, x], None)
            => "Value einsum: shapes (2, 3) and (2, 3) do not agree under \"ij,jk\"";
        (b, x = counting(b, F32, &[2])) b.einsum("i->j", &[x], None)
            => "Value einsum: the result \"j\" has a letter that no operand has";
    }
}

#[test]
fn what_pytorch_refuses_of_pooling() {
    cases! {
        (b, x = counting(b, F32, &[4, 4])) b.max_pool(x, 2, &Pool::new([2]))
            => "Value max_pool2d: shape (4, 4) must have 3 or 4 axes";
        (b, x = counting(b, F32, &[1, 4])) b.max_pool(x, 1, &Pool { padding: vec![2], ..Pool::new([3]) })
            => "Value max_pool1d: padding (2,) must be at most half of kernel_size (3,)";
        (b, x = counting(b, F32, &[1, 4])) b.max_pool(x, 1, &Pool { stride: vec![0], ..Pool::new([3]) })
            => "Value max_pool1d: stride (0,) must be at least 1 and less than 2^31";
        (b, x = counting(b, F32, &[1, 4])) b.max_pool(x, 1, &Pool { dilation: vec![2], ..Pool::new([3]) })
            => "Value max_pool1d: kernel_size (3,) with dilation (2,) and padding (0,) is too large for shape (1, 4)";
        (b, x = counting(b, F32, &[1, 4])) b.avg_pool(x, 1, &Pool { divisor_override: Some(0), ..Pool::new([2]) })
            => "Value avg_pool1d: divisor_override must not be zero";
        (b, x = counting(b, F32, &[1, 1, 4, 4])) b.avg_pool(x, 3, &Pool { padding: vec![1], ..Pool::new([2]) })
            => "Value avg_pool3d: shape (1, 1, 4, 4) is smaller than kernel_size (2,)";
        (b, x = counting(b, I8, &[1, 4])) b.avg_pool(x, 1, &Pool::new([2])) => "Type avg_pool1d: not defined for int8";
    }
}
