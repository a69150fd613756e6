//! Small graphs, by name.

use lanefold::{DType, Graph, Layout, Options, Overrides, Program, Result, Schedule, Target, compile};
use lanefold_graph::{
    Builder, Destination, NodeId, Operand, Pool, ReduceOptions, Reducer, Reduction, Scalar, ScalarOp,
};

pub fn dense(dtype: DType, shape: &[usize]) -> Layout {
    Layout::row_major(dtype, shape)
}

/// With the last two axes swapped in memory.
pub fn turned(dtype: DType, shape: &[usize]) -> Layout {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.swap(shape.len() - 2, shape.len() - 1);
    Layout::dense(dtype, shape, &order)
}

pub fn channels_last(dtype: DType, shape: [usize; 4]) -> Layout {
    Layout::dense(dtype, &shape, &[0, 2, 3, 1])
}

/// What a graph does with its inputs.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// The product of all of them, as this type.
    Multiply(DType),
    /// The first, less the last, written over the first.
    Update,
    Reduce(Reducer, &'static [usize]),
    Variance(&'static [i64]),
    Softmax(i64),
    LayerNorm,
    /// Size, stride and padding.
    MaxPool([i64; 3]),
    PoolIndices([i64; 3]),
    AveragePool([i64; 3]),
    /// Plus the third input, if there is one.
    Matmul(DType),
    /// Rows of the first, at the second.
    Take,
    /// By this much on each side of the last axis.
    Pad(usize),
}

pub fn graph(op: Op, inputs: &[Layout]) -> Graph {
    let mut b = Builder::new();
    let inputs: Vec<NodeId> = inputs.iter().map(|layout| b.input(layout.clone()).unwrap()).collect();
    let result = apply(&mut b, op, &inputs).unwrap();
    b.output(result, if matches!(op, Op::Update) { Destination::Input(0) } else { Destination::Fresh }).unwrap();
    b.finish()
}

fn apply(b: &mut Builder, op: Op, inputs: &[NodeId]) -> Result<NodeId> {
    let pool =
        |[size, stride, padding]: [i64; 3]| Pool { stride: vec![stride], padding: vec![padding], ..Pool::new([size]) };
    let (x, last) = (inputs[0], inputs[inputs.len() - 1]);
    match op {
        Op::Multiply(dtype) => {
            let product = inputs[1..].iter().try_fold(x, |x, &y| b.elementwise("multiply", &[x.into(), y.into()]))?;
            b.cast(product, dtype)
        }
        Op::Update => b.map(ScalarOp::Sub, &[x, last]),
        Op::Reduce(reducer, axes) => b.reduce(reducer, x, axes),
        Op::Variance(axes) => {
            b.reduction(Reduction::Var, x, &ReduceOptions { axes: Some(axes.into()), ..Default::default() })
        }
        Op::Softmax(axis) => b.softmax(x, &[axis]),
        Op::LayerNorm => b.layer_norm(x, Some(inputs[1]), Some(last), Operand::Float(1e-5)),
        Op::MaxPool(window) => b.max_pool(x, 2, &pool(window)),
        Op::PoolIndices(window) => b.max_pool_indices(x, 2, &pool(window)),
        Op::AveragePool(window) => b.avg_pool(x, 2, &pool(window)),
        Op::Matmul(dtype) => {
            let product = b.matmul(x, inputs[1], Some(dtype))?;
            inputs.get(2).map_or(Ok(product), |&bias| b.elementwise("add", &[product.into(), bias.into()]))
        }
        Op::Take => b.take(x, last, Some(0)),
        Op::Pad(width) => {
            let fill = b.splat(Scalar::one(b[x].dtype), &[])?;
            b.pad_exact(x, &[(0, 0), (width, width)], fill)
        }
    }
}

pub fn program(target: Target, graph: Graph, forced: &Overrides) -> Result<Program> {
    compile(graph, &Options { target, schedule: Schedule::All(forced.clone()) })
}

/// The overrides in the members of a JSON object.
pub fn forced(members: &str) -> Overrides {
    serde_json::from_str(&format!("{{{members}}}")).unwrap()
}
