//! Tests of the reference: known values, the soundness of its intervals, and the strictness of its bounds.

mod bounds;
mod intervals;
mod known;

use lanefold_graph::{Builder, DType, Destination, Graph, Layout, NodeId, Result};

use crate::{Order, Tensor, Verdict, evaluate};

fn vector(dtype: DType, values: &[f64]) -> Tensor {
    Tensor::from_floats(dtype, &[values.len()], values.iter().copied())
}

/// The graph with one output that `body` builds from inputs like `inputs`.
fn graph_of(inputs: &[Tensor], body: impl FnOnce(&mut Builder, &[NodeId]) -> Result<NodeId>) -> Graph {
    let mut b = Builder::new();
    let ids: Vec<NodeId> = inputs.iter().map(|x| b.input(Layout::row_major(x.dtype, &x.shape)).unwrap()).collect();
    let result = body(&mut b, &ids).unwrap();
    b.output(result, Destination::Fresh).unwrap();
    b.finish()
}

/// The verdict on a kernel that gave `actual`.
fn verdict(graph: &Graph, inputs: &[Tensor], order: Order, actual: &[f64]) -> Verdict {
    let result = &graph[graph.outputs[0].node];
    let actual = Tensor::from_floats(result.dtype, &result.shape, actual.iter().copied());
    evaluate(graph, inputs, order).unwrap().judge(&[actual]).unwrap()
}

fn passes(graph: &Graph, inputs: &[Tensor], actual: &[f64]) -> bool {
    matches!(verdict(graph, inputs, Order::Blocked, actual), Verdict::Pass(_))
}
