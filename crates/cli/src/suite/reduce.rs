//! The reduce suite: every reducer over inner, outer, middle, scattered and all axes.

use itertools::{Itertools, iproduct};
use lanefold_graph::{DType, ReduceOptions, Reduction, Shape};

use super::case::{BOUNDARIES, Case, Placement, Scale, fitted};

/// The row sums that every sample holds.
const ROW_SUMS: [[usize; 2]; 4] = [[8, 512], [1024, 128], [8, 1024], [65536, 256]];
/// The most factors in a product of floats; more would overflow.
const MAX_FLOAT_FACTORS: usize = 9;

fn case(reduction: Reduction, dtype: DType, shape: &[usize], axes: &[i64], placement: Placement) -> Case {
    let name = format!("{}/{}/axes={}", reduction.name(), placement.describe(dtype, shape), axes.iter().join(","));
    let layout = placement.layout(dtype, shape);
    let options = ReduceOptions { axes: Some(axes.into()), ..ReduceOptions::default() };
    let passes = if matches!(reduction, Reduction::Var | Reduction::LogSumExp) { 6 } else { 2 };
    Case::built(name, passes * layout.elements(), move |b| {
        let x = b.input(layout.clone())?;
        Ok(vec![b.reduction(reduction, x, &options)?])
    })
}

pub fn cases(scale: Scale) -> Vec<Case> {
    use DType::*;
    use Reduction::*;
    let mut cases = Vec::new();
    for (shape, dtype) in iproduct!(ROW_SUMS, [F32, F16, BF16]) {
        cases.push(Case { essential: true, ..case(Sum, dtype, &fitted(&shape, scale.listed), &[1], Placement::Dense) });
    }

    let mut shapes: Vec<(Shape, &[i64])> = Vec::new();
    let mut add = |shape: &[usize], axes| shapes.push((fitted(shape, scale.chosen), axes));
    for length in BOUNDARIES {
        add(&[length], &[0]);
        add(&[19, length], &[1]);
        add(&[length, 66], &[0]);
        add(&[37, length], &[0]);
        add(&[3, length, 17], &[1]);
        add(&[5, 4, length], &[0, 2]);
    }
    // Long enough to be split between threads, and to need every level of a summation tree.
    add(&[1_000_003], &[0]);
    add(&[3, 70_001], &[1]);
    add(&[200_003, 2], &[0]);
    add(&[100_003, 3], &[1]);
    add(&[1031, 515], &[0]);
    add(&[515, 1031], &[0, 1]);
    add(&[33, 24, 14, 14], &[0, 2, 3]);
    add(&[0, 7], &[1]);

    let reductions = [Sum, Prod, Mean, Var, Max, Min, ArgMax, ArgMin, Any, All, LogSumExp];
    let dtypes = [F32, F16, BF16, F64, Bool, I8, U8, I32, U64];
    for (reduction, dtype, (shape, axes), placement, varied) in
        iproduct!(reductions, dtypes, &shapes, Placement::GENERAL, [false, true])
    {
        let count: usize = axes.iter().map(|&axis| shape[axis as usize]).product();
        let suits = match reduction {
            Prod => !dtype.is_float() || count <= MAX_FLOAT_FACTORS,
            Var | LogSumExp => dtype.is_float(),
            Any | All => matches!(dtype, Bool | F32),
            _ => true,
        };
        if suits {
            cases.push(case(reduction, dtype, shape, axes, placement).varied(varied));
        }
    }
    cases
}
