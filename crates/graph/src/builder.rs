//! Builds a graph from primitives, checking each one and sharing equal nodes.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use crate::error::{ensure, error};
use crate::layout::without_axes;
use crate::{
    DType, Destination, Fold, GatherAxis, Graph, IndexMap, Layout, MAX_NODES, Node, NodeId, Op, Output, Reducer,
    Result, Scalar, ScalarOp, Shape, Tuple, WindowAxis,
};

/// A graph under construction.
///
/// The methods in this file add one primitive each, and neither broadcast nor promote. The others are the tensor
/// operations with NumPy's rules. Any method may return an existing node that has the same value.
///
/// In a graph from a builder:
/// - only inputs and splats are ever empty;
/// - no view reads a view or a splat, or has a term for an axis of extent one;
/// - a reshape merges axes, because one that only splits them is a view.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    graph: Graph,
    known: FxHashMap<Node, NodeId>,
    /// The nodes that are an operand, other than as the base of an update.
    read: EntitySet<NodeId>,
}

impl std::ops::Index<NodeId> for Builder {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.graph[node]
    }
}

impl Builder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The finished graph. Nodes keep their ids, so it may hold some that no output needs.
    pub fn finish(self) -> Graph {
        self.graph
    }

    /// The next input.
    pub fn input(&mut self, layout: Layout) -> Result<NodeId> {
        layout.verify("input")?;
        let node = self.intern(Node::new(Op::Input(self.graph.inputs.len()), &[], layout.dtype, &layout.shape))?;
        self.graph.inputs.push(layout);
        Ok(node)
    }

    /// Makes `node` the next output.
    pub fn output(&mut self, node: NodeId, destination: Destination) -> Result<()> {
        let output = Output { node, destination };
        self.graph.check_output(&output, &self.graph.outputs)?;
        self.graph.outputs.push(output);
        Ok(())
    }

    /// Adds [`Op::Splat`].
    pub fn splat(&mut self, value: Scalar, shape: &[usize]) -> Result<NodeId> {
        self.add(Node::new(Op::Splat(value), &[], value.dtype, shape))
    }

    /// Adds [`Op::Literal`].
    pub fn literal(&mut self, dtype: DType, shape: &[usize], bytes: impl Into<Arc<Vec<u8>>>) -> Result<NodeId> {
        self.add(Node::new(Op::Literal(bytes.into()), &[], dtype, shape))
    }

    /// Adds [`Op::Iota`].
    pub fn iota(&mut self, shape: &[usize], axis: usize) -> Result<NodeId> {
        self.add(Node::new(Op::Iota(axis), &[], DType::I64, shape))
    }

    /// Adds [`Op::Map`], for any operation but the three conversions.
    pub fn map(&mut self, op: ScalarOp, operands: &[NodeId]) -> Result<NodeId> {
        let name = op.name();
        ensure!(operands.len() == op.arity(), Value, "{name}: takes {} operands, not {}", op.arity(), operands.len());
        let last = &self[operands[operands.len() - 1]];
        let dtype = op.result_dtype(last.dtype).ok_or_else(|| error!(Type, "{name}: needs a result type"))?;
        self.add(Node::new(Op::Map(op), operands, dtype, &last.shape))
    }

    /// Adds [`ScalarOp::Cast`].
    pub fn cast(&mut self, source: NodeId, dtype: DType) -> Result<NodeId> {
        self.convert(ScalarOp::Cast, source, dtype)
    }

    /// Adds [`ScalarOp::Relabel`].
    pub fn relabel(&mut self, source: NodeId, dtype: DType) -> Result<NodeId> {
        self.convert(ScalarOp::Relabel, source, dtype)
    }

    /// Adds [`ScalarOp::Bitcast`].
    pub fn bitcast(&mut self, source: NodeId, dtype: DType) -> Result<NodeId> {
        self.convert(ScalarOp::Bitcast, source, dtype)
    }

    fn convert(&mut self, op: ScalarOp, source: NodeId, dtype: DType) -> Result<NodeId> {
        if self[source].dtype == dtype {
            return Ok(source);
        }
        self.add(Node::new(Op::Map(op), &[source], dtype, &self[source].shape))
    }

    /// Adds [`Op::View`].
    pub fn view(&mut self, source: NodeId, shape: &[usize], map: IndexMap) -> Result<NodeId> {
        self.add(Node::new(Op::View(map), &[source], self[source].dtype, shape))
    }

    /// Adds [`Op::Reshape`].
    pub fn reshape_exact(&mut self, source: NodeId, shape: &[usize]) -> Result<NodeId> {
        self.add(Node::new(Op::Reshape, &[source], self[source].dtype, shape))
    }

    /// Adds [`Op::Pad`], with the widths before and after each axis.
    pub fn pad_exact(&mut self, source: NodeId, widths: &[(usize, usize)], fill: NodeId) -> Result<NodeId> {
        let Node { dtype, shape, .. } = &self[source];
        ensure!(widths.len() == shape.len(), Value, "pad: {} pairs of widths for shape {}", widths.len(), Tuple(shape));
        let widened = |(&extent, &(before, after)): (&usize, _)| extent.saturating_add(before).saturating_add(after);
        let shape: Shape = shape.iter().zip(widths).map(widened).collect();
        self.add(Node::new(Op::Pad(widths.iter().map(|width| width.0).collect()), &[source, fill], *dtype, &shape))
    }

    /// Adds [`Op::Concat`].
    pub fn concat_exact(&mut self, parts: &[NodeId], axis: usize) -> Result<NodeId> {
        let first = &self[*parts.first().ok_or_else(|| error!(Value, "concat: needs at least one tensor"))?];
        let mut shape = first.shape.clone();
        if let Some(total) = shape.get_mut(axis) {
            *total = parts.iter().filter_map(|&part| self[part].shape.get(axis)).fold(0, |a, b| b.saturating_add(a));
        }
        self.add(Node::new(Op::Concat(axis), parts, first.dtype, &shape))
    }

    /// Adds [`Op::Update`].
    pub fn update(&mut self, base: NodeId, value: NodeId, map: IndexMap) -> Result<NodeId> {
        self.add(Node::new(Op::Update(map), &[base, value], self[base].dtype, &self[base].shape))
    }

    /// Adds [`Op::Gather`], with a result of the indices' shape.
    pub fn gather(&mut self, source: NodeId, axes: Vec<GatherAxis>, indices: &[NodeId]) -> Result<NodeId> {
        let first = &self[*indices.first().ok_or_else(|| error!(Value, "gather: needs at least one index"))?];
        self.add(Node::new(Op::Gather(axes), &[&[source], indices].concat(), self[source].dtype, &first.shape))
    }

    /// Adds [`Op::Reduce`]. Over no elements it gives the reducer's identity, and there is no position.
    pub fn reduce(&mut self, reducer: Reducer, source: NodeId, axes: &[usize]) -> Result<NodeId> {
        let Node { dtype, shape, .. } = &self[source];
        let op = Op::Reduce(reducer, axes.into());
        self.add(Node::new(op, &[source], reducer.result_dtype(*dtype), &without_axes(shape, axes)))
    }

    /// Adds one [`Op::Fold`] for each state.
    pub fn fold(&mut self, fold: Fold, states: &[NodeId], inputs: &[NodeId]) -> Result<Vec<NodeId>> {
        let results = fold.step.outputs.len();
        ensure!(results == states.len(), Value, "fold: the step gives {results} values for {} states", states.len());
        let (fold, operands) = (Arc::new(fold), [states, inputs].concat());
        let result = |(result, &state): (usize, &NodeId)| {
            self.add(Node::new(Op::Fold(fold.clone(), result), &operands, self[state].dtype, &self[state].shape))
        };
        states.iter().enumerate().map(result).collect()
    }

    /// Adds [`Op::Window`] over rising axes, with a result of this shape.
    pub fn window(
        &mut self,
        reducer: Reducer,
        source: NodeId,
        axes: Vec<WindowAxis>,
        shape: &[usize],
    ) -> Result<NodeId> {
        self.add(Node::new(Op::Window(reducer, axes), &[source], reducer.result_dtype(self[source].dtype), shape))
    }

    /// Adds [`Op::Contract`], with a result of type `dtype`.
    pub fn contract(&mut self, left: NodeId, right: NodeId, axes: &[usize], dtype: DType) -> Result<NodeId> {
        self.add(Node::new(Op::Contract(axes.into()), &[left, right], dtype, &without_axes(&self[left].shape, axes)))
    }

    /// Adds [`Op::Barrier`], which is never shared.
    pub fn barrier(&mut self, source: NodeId) -> Result<NodeId> {
        self.add(Node::new(Op::Barrier, &[source], self[source].dtype, &self[source].shape))
    }

    fn add(&mut self, node: Node) -> Result<NodeId> {
        self.graph.check_node(&node)?;
        self.simplify(node)
    }

    /// Whether any node so far does more with `node` than update it.
    pub(crate) fn is_read(&self, node: NodeId) -> bool {
        self.read.contains(node)
    }

    /// The id of a node that is already checked and simplified.
    pub(crate) fn intern(&mut self, node: Node) -> Result<NodeId> {
        let nodes = &mut self.graph.nodes;
        ensure!(
            nodes.len() < MAX_NODES,
            Limit,
            "{}: the graph is past the limit of {MAX_NODES} operations",
            node.op.name()
        );
        self.read.extend(node.operands.iter().copied().skip(matches!(node.op, Op::Update(_)).into()));
        if node.op == Op::Barrier {
            return Ok(nodes.push(node));
        }
        Ok(match self.known.entry(node) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let id = nodes.push(new.key().clone());
                *new.insert(id)
            }
        })
    }
}
