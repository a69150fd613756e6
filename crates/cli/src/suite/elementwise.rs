//! The elementwise suite: every function in every type, every cast, and fused work over layouts and tails.

use itertools::iproduct;
use lanefold_graph::{Builder, DType, Elementwise, Index, Layout, NodeId, Operand, PadMode, Result};

use super::case::{BOUNDARIES, Case, Placement, Scale, fitted};

/// Fused work on a matrix.
type Body = fn(&mut Builder, NodeId) -> Result<NodeId>;

const FUSED: [(&str, Body); 7] = [
    ("scale_shift_relu", scale_shift_relu),
    ("add_transposed", |b, x| {
        let y = b.input(Placement::Transposed.layout(b[x].dtype, &b[x].shape))?;
        b.elementwise("add", &[x.into(), y.into()])
    }),
    ("where", |b, x| {
        let mask = b.input(Layout::row_major(DType::Bool, &b[x].shape))?;
        b.r#where(mask.into(), x.into(), Operand::Int(3))
    }),
    ("stencil", |b, x| {
        let padded = b.pad(x, &[(0, 0), (1, 1)], PadMode::Constant(Operand::Int(1)))?;
        let left = b.index(padded, &[Index::ALL, Index::Slice { start: None, stop: Some(-2), step: 1 }])?;
        let right = b.index(padded, &[Index::ALL, Index::Slice { start: Some(2), stop: None, step: 1 }])?;
        b.elementwise("subtract", &[right.into(), left.into()])
    }),
    ("concat", |b, x| {
        let y = scale_shift_relu(b, x)?;
        b.concat(&[y.into(), x.into()], Some(-1))
    }),
    ("ravel", |b, x| {
        let y = b.elementwise("square", &[x.into()])?;
        b.ravel(y)
    }),
    ("take", |b, x| {
        let indices = b.input(Layout::row_major(DType::I32, &b[x].shape))?;
        b.take_along_axis(x, indices, Some(-1))
    }),
];

/// `relu(x * scale + shift)`, with a scale for each column and a shift for each row.
fn scale_shift_relu(b: &mut Builder, x: NodeId) -> Result<NodeId> {
    let (dtype, shape) = (b[x].dtype, b[x].shape.clone());
    let scale = b.input(Layout::row_major(dtype, &shape[1..]))?;
    let shift = b.input(Layout::row_major(dtype, &[shape[0], 1]))?;
    let scaled = b.elementwise("multiply", &[x.into(), scale.into()])?;
    let shifted = b.elementwise("add", &[scaled.into(), shift.into()])?;
    b.elementwise("relu", &[shifted.into()])
}

pub fn cases(scale: Scale) -> Vec<Case> {
    let mut cases = Vec::new();
    for (function, dtype, length) in iproduct!(Elementwise::ALL, DType::ALL, [7, 131, 4099]) {
        let name = format!("{}/{dtype}/{length}", function.name);
        let case = Case::built(name, 8 * length, move |b| {
            let input = |_| b.input(Layout::row_major(dtype, &[length])).map(Operand::from);
            let operands = function.parameters.iter().map(input).collect::<Result<Vec<_>>>()?;
            Ok(vec![b.apply(function, &operands)?])
        });
        // Only the builder knows which types a function takes.
        if case.graph().is_ok() {
            cases.push(Case { essential: dtype == DType::F32 && length == 131, ..case });
        }
    }
    for (from, to, length) in iproduct!(DType::ALL, DType::ALL, [3, 131, 1025]) {
        cases.push(Case::built(format!("astype/{from}/{to}/{length}"), length, move |b| {
            let x = b.input(Layout::row_major(from, &[length]))?;
            Ok(vec![b.cast(x, to)?])
        }));
    }
    let rows = BOUNDARIES.into_iter().flat_map(|length| [[1, length], [19, length], [length, 18]]);
    let shapes: Vec<_> =
        rows.chain([[0, 5], [515, 1031], [300_001, 2]]).map(|shape| fitted(&shape, scale.chosen)).collect();
    let dtypes = [DType::F32, DType::F16, DType::BF16, DType::F64, DType::I8, DType::U16, DType::I64];
    for ((name, body), dtype, shape, placement, varied) in
        iproduct!(FUSED, dtypes, shapes, Placement::GENERAL, [false, true])
    {
        let (name, layout) = (format!("{name}/{}", placement.describe(dtype, &shape)), placement.layout(dtype, &shape));
        let case = Case::built(name, 4 * layout.elements(), move |b| {
            let x = b.input(layout.clone())?;
            Ok(vec![body(b, x)?])
        });
        cases.push(case.varied(varied));
    }
    cases
}
