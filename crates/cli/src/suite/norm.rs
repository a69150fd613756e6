//! The norm suite: kernels that reduce a row and then use the result on it.

use itertools::iproduct;
use lanefold_graph::{Builder, DType, Layout, NodeId, Operand, ReduceOptions, Reduction, Result};

use super::case::{BOUNDARIES, Case, FLOATS, Placement, Scale, fitted};

const EPS: Operand = Operand::Float(1e-5);

/// The outputs of a kernel on a matrix.
type Body = fn(&mut Builder, NodeId) -> Result<Vec<NodeId>>;

const KERNELS: [(&str, Body); 10] = [
    ("softmax", |b, x| Ok(vec![b.softmax(x, &[-1])?])),
    ("softmax_columns", |b, x| Ok(vec![b.softmax(x, &[0])?])),
    ("log_softmax", |b, x| Ok(vec![b.log_softmax(x, &[-1])?])),
    ("written_softmax", written_softmax),
    ("layer_norm", |b, x| {
        let (weight, bias) = (per_column(b, x)?, per_column(b, x)?);
        Ok(vec![b.layer_norm(x, Some(weight), Some(bias), EPS)?])
    }),
    ("rms_norm", |b, x| Ok(vec![b.rms_norm(x, None, EPS)?])),
    ("residual_rms_norm", |b, x| {
        let (residual, weight) = (b.input(Layout::row_major(b[x].dtype, &b[x].shape))?, per_column(b, x)?);
        let sum = b.elementwise("add", &[x.into(), residual.into()])?;
        Ok(vec![b.rms_norm(sum, Some(weight), EPS)?, sum])
    }),
    ("cross_entropy", |b, x| {
        let labels = b.input(Layout::row_major(DType::I64, &[b[x].shape[0], 1]))?;
        let (total, chosen) = (along(b, Reduction::LogSumExp, x, -1)?, b.take_along_axis(x, labels, Some(-1))?);
        Ok(vec![b.elementwise("subtract", &[total.into(), chosen.into()])?])
    }),
    ("batch_statistics", |b, x| Ok(vec![along(b, Reduction::Mean, x, 0)?, along(b, Reduction::Var, x, 0)?])),
    ("quantise_rows", quantise_rows),
];

fn per_column(b: &mut Builder, x: NodeId) -> Result<NodeId> {
    b.input(Layout::row_major(b[x].dtype, &b[x].shape[1..]))
}

fn along(b: &mut Builder, reduction: Reduction, x: NodeId, axis: i64) -> Result<NodeId> {
    b.reduction(reduction, x, &ReduceOptions { axes: Some(vec![axis]), keepdims: true, ..ReduceOptions::default() })
}

fn written_softmax(b: &mut Builder, x: NodeId) -> Result<Vec<NodeId>> {
    let greatest = along(b, Reduction::Max, x, -1)?;
    let shifted = b.elementwise("subtract", &[x.into(), greatest.into()])?;
    let powers = b.elementwise("exp", &[shifted.into()])?;
    let total = along(b, Reduction::Sum, powers, -1)?;
    Ok(vec![b.elementwise("divide", &[powers.into(), total.into()])?])
}

fn quantise_rows(b: &mut Builder, x: NodeId) -> Result<Vec<NodeId>> {
    let sizes = b.elementwise("abs", &[x.into()])?;
    let greatest = along(b, Reduction::Max, sizes, -1)?;
    let step = b.elementwise("divide", &[greatest.into(), Operand::Int(127)])?;
    let steps = b.elementwise("divide", &[x.into(), step.into()])?;
    let rounded = b.elementwise("round", &[steps.into()])?;
    Ok(vec![b.cast(rounded, DType::I8)?, step])
}

pub fn cases(scale: Scale) -> Vec<Case> {
    let rows = BOUNDARIES.into_iter().flat_map(|length| [[1, length], [19, length], [length, 10]]);
    // The longest rows do not fit in any cache, so their statistics are merged from blocks.
    let large = [[128, 768], [1031, 130], [40_001, 4], [5, 50_257], [1, 700_001]];
    let shapes: Vec<_> = rows.chain(large).map(|shape| fitted(&shape, scale.chosen)).collect();
    let mut cases = Vec::new();
    for ((name, body), dtype, shape, placement, varied) in
        iproduct!(KERNELS, FLOATS, shapes, Placement::GENERAL, [false, true])
    {
        let (name, layout) = (format!("{name}/{}", placement.describe(dtype, &shape)), placement.layout(dtype, &shape));
        let essential = shape[..] == [19, 257] && placement == Placement::Dense && !varied;
        let case = Case::built(name, 12 * layout.elements(), move |b| {
            let x = b.input(layout.clone())?;
            body(b, x)
        });
        cases.push(Case { essential, ..case.varied(varied) });
    }
    cases
}
