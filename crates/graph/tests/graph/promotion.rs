//! Result types and elementwise values. Expectations are NumPy 2's.

use lanefold_graph::DType::*;
use lanefold_graph::Operand::{Float, Int, Weak};
use lanefold_graph::*;

use crate::{cases, vector};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

#[test]
fn pairs_of_types_promote_as_in_numpy() {
    // Rows and columns are in the order of `DType::ALL`.
    let table = [
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64],
        [I8, I8, I16, I32, I64, I16, I32, I64, F64, F16, BF16, F32, F64],
        [I16, I16, I16, I32, I64, I16, I32, I64, F64, F32, F32, F32, F64],
        [I32, I32, I32, I32, I64, I32, I32, I64, F64, F64, F64, F64, F64],
        [I64, I64, I64, I64, I64, I64, I64, I64, F64, F64, F64, F64, F64],
        [U8, I16, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64],
        [U16, I32, I32, I32, I64, U16, U16, U32, U64, F32, F32, F32, F64],
        [U32, I64, I64, I64, I64, U32, U32, U32, U64, F64, F64, F64, F64],
        [U64, F64, F64, F64, F64, U64, U64, U64, U64, F64, F64, F64, F64],
        [F16, F16, F32, F64, F64, F16, F32, F64, F64, F16, F32, F32, F64],
        [BF16, BF16, F32, F64, F64, BF16, F32, F64, F64, F32, BF16, F32, F64],
        [F32, F32, F32, F64, F64, F32, F32, F64, F64, F32, F32, F32, F64],
        [F64; 13],
    ];
    assert_eq!(DType::ALL.map(|row| DType::ALL.map(|column| row.promote(column))), table);
}

#[test]
fn every_function_is_found_and_builds_or_refuses_each_type() {
    for function in Elementwise::ALL {
        for name in function.aliases.iter().chain([&function.name]) {
            assert_eq!(Elementwise::find(name).map(|found| found.name), Some(function.name));
        }
        for dtype in DType::ALL {
            let mut b = Builder::new();
            let x = b.input(Layout::row_major(dtype, &[2])).unwrap();
            if let Err(error) = b.apply(function, &vec![x.into(); function.parameters.len()]) {
                assert!(error.message.starts_with(&format!("{}: not defined for {dtype}", function.name)), "{error}");
            }
        }
    }
}

#[test]
fn weak_scalars_take_the_tensors_type() {
    cases! {
        (b, x = vector(b, U8, &[200.0])) b.elementwise("add", &[x.into(), Int(100)]) => "uint8[1] 44";
        (b, x = vector(b, U8, &[3.0])) b.elementwise("add", &[x.into(), Float(0.5)]) => "float64[1] 3.5";
        (b, x = vector(b, U8, &[3.0])) b.elementwise("divide", &[x.into(), Int(-300)]) => "float64[1] -0.01";
        (b, x = vector(b, Bool, &[1.0])) b.elementwise("add", &[x.into(), Int(1)]) => "int64[1] 2";
        (b, x = vector(b, F16, &[1.0])) b.elementwise("multiply", &[x.into(), Float(0.1)]) => "float16[1] 0.099975586";
        (b, x = vector(b, F32, &[1.0]), p = b.asarray(Float(0.5), None)?)
            b.elementwise("add", &[x.into(), Weak(p)]) => "float32[1] 1.5";
        (b, x = vector(b, F32, &[1.0]), p = b.asarray(Float(0.5), None)?)
            b.elementwise("add", &[x.into(), p.into()]) => "float64[1] 1.5";
        (b, x = vector(b, U8, &[1.0])) b.elementwise("add", &[x.into(), Int(-1)])
            => "Overflow add: the integer -1 is out of bounds for uint8";
        (b, x = vector(b, U8, &[0.0, 7.0])) b.r#where(x.into(), x.into(), Int(-1)) => "uint8[2] 255 7";
        (b, x = vector(b, U8, &[0.0, 7.0])) b.clip(x.into(), Some(Int(-1)), Some(Int(300))) => "uint8[2] 0 7";
        (b, x = vector(b, I8, &[0.0, 7.0])) b.clip(x.into(), Some(Float(0.5)), None) => "float64[2] 0.5 7.0";
    }
}

#[test]
fn integers_compare_exactly() {
    cases! {
        (b, x = vector(b, U8, &[0.0])) b.elementwise("less", &[x.into(), Int(300)]) => "bool[1] true";
        (b, x = vector(b, U8, &[0.0])) b.elementwise("less_equal", &[x.into(), Int(-1)]) => "bool[1] false";
        (b, x = vector(b, U8, &[0.0])) b.elementwise("greater", &[x.into(), Int(-1)]) => "bool[1] true";
        (b, x = vector(b, U8, &[255.0])) b.elementwise("equal", &[Int(-1), x.into()]) => "bool[1] false";
        (b) b.elementwise("less", &[Int(1 << 70), Int(1 << 71)]) => "bool[] true";
        (b, x = vector(b, U8, &[44.0]), p = b.asarray(Int(300), None)?)
            b.elementwise("not_equal", &[x.into(), Weak(p)]) => "bool[1] true";
        (b, x = vector(b, I64, &[-1.0, 3.0]), y = vector(b, U64, &[2.0]))
            b.elementwise("less", &[x.into(), y.into()]) => "bool[2] true false";
        (b, x = b.asarray(Int((1 << 60) + 1), None)?, y = b.asarray(Int(1 << 60), Some(U64))?)
            b.elementwise("greater", &[x.into(), y.into()]) => "bool[] true";
    }
}

#[test]
fn functions_choose_numpys_types_and_values() {
    cases! {
        (b, x = vector(b, I8, &[4.0])) b.elementwise("sqrt", &[x.into()]) => "float16[1] 2.0";
        (b, x = vector(b, I16, &[4.0])) b.elementwise("sqrt", &[x.into()]) => "float32[1] 2.0";
        (b, x = vector(b, I8, &[3.0]), y = vector(b, U8, &[4.0]))
            b.elementwise("hypot", &[x.into(), y.into()]) => "float16[1] 5.0";
        (b, x = vector(b, I8, &[3.0])) b.elementwise("floor", &[x.into()]) => "int8[1] 3";
        (b, x = vector(b, Bool, &[1.0])) b.elementwise("add", &[x.into(), x.into()]) => "bool[1] true";
        (b, x = vector(b, Bool, &[1.0])) b.elementwise("left_shift", &[x.into(), x.into()]) => "int8[1] 2";
        (b, x = vector(b, F32, &[1.0, INF, NAN])) b.elementwise("isfinite", &[x.into()]) => "bool[3] true false false";
        (b, x = vector(b, F32, &[1.0, NAN])) b.elementwise("fmax", &[x.into(), Int(0)]) => "float32[2] 1.0 0.0";
        (b, x = vector(b, F32, &[-2.0, 0.0, 2.0, NAN]))
            b.elementwise("heaviside", &[x.into(), Float(0.5)]) => "float32[4] 0.0 0.5 1.0 NaN";
        (b, x = vector(b, I32, &[-2.0, 3.0])) b.elementwise("pow", &[x.into(), Int(11)]) => "int32[2] -2048 177147";
        (b, x = vector(b, F32, &[NAN, 2.0])) b.elementwise("pow", &[x.into(), Int(0)]) => "float32[2] 1.0 1.0";
        (b, x = vector(b, F32, &[4.0, -0.0, -INF, -1.0]))
            b.elementwise("pow", &[x.into(), Float(-1.5)]) => "float32[4] 0.125 inf 0.0 NaN";
        (b, x = vector(b, F64, &[1.25, 1.35])) b.round_to(x, 1) => "float64[2] 1.2 1.4";
        (b, x = vector(b, Bool, &[0.0, 1.0])) b.round_to(x, 0) => "float16[2] 0.0 1.0";
        (b, x = vector(b, I32, &[149.0, 250.0])) b.round_to(x, -2) => "int32[2] 100 200";
        (b, x = vector(b, F16, &[NAN, -INF, 1.0])) b.nan_to_num(x, Int(0), None, None) => "float16[3] 0.0 -65504.0 1.0";
    }
}
