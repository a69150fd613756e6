//! What fusion needs to know of each node's producers, found in one forward pass.

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use lanefold_graph::{Affine, Axes, DType, Destination, Graph, Layout, Node, NodeId, Op};

use super::CHEAP_REPEAT_COST;

/// The reduction whose results a node is a same-sized function of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Upstream {
    #[default]
    None,
    Rows(RowShape),
    /// A contraction, window or fold, which shares its kernel with no other reduction.
    Exclusive,
}

/// What reductions must agree on to share a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RowShape {
    pub length: usize,
    /// Whether the source's innermost axis in memory is reduced.
    pub contiguous: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeFacts {
    pub upstream: Upstream,
    /// The cost of computing the node from stored tensors, as if no value were shared.
    pub chain_cost: usize,
    /// How many tensors of more than one element that reads.
    pub chain_reads: usize,
    /// Whether it is a splat, which needs no operand of the kernel.
    pub is_constant: bool,
    /// Whether it, or what it is a view of, would be stored even if a join could compute it.
    pub is_stored_anyway: bool,
    /// How many live nodes read it.
    users: usize,
    /// A Bloom filter of the large tensors that it reads, to find kernels that would share their reads.
    pub sources: u64,
    /// The first node that overwrites this one in place.
    pub overwritten_at: Option<NodeId>,
    /// The first node that overwrites what this one reads, directly or through views.
    pub deadline: Option<NodeId>,
}

pub(super) struct Facts {
    pub nodes: SecondaryMap<NodeId, NodeFacts>,
    pub rounded: EntitySet<NodeId>,
    pub orders: SecondaryMap<NodeId, Axes>,
}

/// The value that an update puts in place of the whole of its base, which it then does not need.
pub(super) fn replacement(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let Node { op: Op::Update(map), operands, shape, .. } = &graph[id] else { return None };
    let is_same = |(axis, index): (usize, &Affine)| shape[axis] == 1 || *index == Affine::axis(axis);
    (graph[operands[1]].shape == *shape && map.iter().enumerate().all(is_same)).then_some(operands[1])
}

impl Facts {
    pub fn new(graph: &Graph) -> Self {
        let mut facts = Self { nodes: SecondaryMap::new(), rounded: graph.rounded(), orders: graph.memory_orders() };
        let mut written = vec![None; graph.inputs.len()];
        for output in &graph.outputs {
            if let Destination::Input(input) = output.destination {
                written[input] = Some(output.node);
            }
        }
        let live = graph.live();
        for (id, node) in graph.nodes.iter().rev().filter(|&(id, _)| live.contains(id)) {
            node.operands.iter().for_each(|&operand| facts.nodes[operand].users += 1);
            match node.op {
                Op::Update(_) if replacement(graph, id).is_none() => {
                    facts.nodes[node.operands[0]].overwritten_at = Some(id)
                }
                Op::Input(input) => facts.nodes[id].overwritten_at = facts.nodes[id].overwritten_at.or(written[input]),
                _ => {}
            }
        }
        for id in graph.nodes.keys() {
            facts.nodes[id] = facts.derive(graph, id);
        }
        facts
    }

    fn derive(&self, graph: &Graph, id: NodeId) -> NodeFacts {
        if let Some(value) = replacement(graph, id) {
            return NodeFacts { overwritten_at: self.nodes[id].overwritten_at, deadline: None, ..self.nodes[value] };
        }
        let node = &graph[id];
        let mut facts = NodeFacts { overwritten_at: self.nodes[id].overwritten_at, ..NodeFacts::default() };
        for &operand in &node.operands {
            let from = &self.nodes[operand];
            let is_view = matches!(graph[operand].op, Op::View(_) | Op::Reshape);
            let deadlines = [facts.deadline, from.overwritten_at, from.deadline.filter(|_| is_view)];
            facts.deadline = deadlines.into_iter().flatten().filter(|&deadline| deadline > id).min();
            facts.chain_cost = facts.chain_cost.saturating_add(from.chain_cost);
            facts.chain_reads = facts.chain_reads.saturating_add(from.chain_reads);
            if graph[operand].elements() >= node.elements() {
                facts.sources |= from.sources;
            }
            if graph[operand].elements() == node.elements() && facts.upstream != Upstream::Exclusive {
                facts.upstream = if from.upstream == Upstream::None { facts.upstream } else { from.upstream };
            }
        }
        let stored = NodeFacts { chain_cost: 0, chain_reads: usize::from(node.elements() > 1), ..facts };
        let opaque = |upstream| NodeFacts { upstream, sources: 1 << (id.index() % 64), ..stored };
        match &node.op {
            Op::Map(op) => {
                let chain_cost = facts.chain_cost.saturating_add(op.cost() as usize);
                let is_shared = self.nodes[id].users > 1 && chain_cost > CHEAP_REPEAT_COST;
                NodeFacts { chain_cost, is_stored_anyway: is_shared || facts.upstream == Upstream::Exclusive, ..facts }
            }
            Op::View(_) | Op::Reshape => {
                let source = node.operands[0];
                let is_whole = graph[source].elements() == node.elements();
                NodeFacts { is_stored_anyway: is_whole && self.nodes[source].is_stored_anyway, ..facts }
            }
            Op::Reduce(_, axes) => {
                NodeFacts { upstream: Upstream::Rows(self.row_shape(graph, node.operands[0], axes)), ..stored }
            }
            Op::Contract(_) | Op::Window(..) | Op::Fold(..) => {
                NodeFacts { is_stored_anyway: true, ..opaque(Upstream::Exclusive) }
            }
            Op::Input(_) | Op::Literal(_) | Op::Update(_) | Op::Barrier => opaque(Upstream::None),
            Op::Splat(_) => NodeFacts { is_constant: true, ..facts },
            _ => facts,
        }
    }

    fn row_shape(&self, graph: &Graph, source: NodeId, axes: &[usize]) -> RowShape {
        RowShape {
            length: axes.iter().map(|&axis| graph[source].shape[axis]).product(),
            contiguous: self.innermost(graph, source).is_some_and(|axis| axes.contains(&axis)),
        }
    }

    /// The axis of more than one position that lies innermost in memory.
    pub fn innermost(&self, graph: &Graph, id: NodeId) -> Option<usize> {
        self.orders[id].iter().copied().rfind(|&axis| graph[id].shape[axis] > 1)
    }

    /// The type in which a node is stored between kernels: a 16-bit value that is not rounded stays an f32.
    pub fn stored_dtype(&self, graph: &Graph, id: NodeId) -> DType {
        let node = &graph[id];
        if self.rounded.contains(id) || matches!(node.op, Op::Update(_)) { node.dtype } else { node.dtype.compute() }
    }

    /// The dense layout that NumPy would give a node.
    pub fn natural_layout(&self, graph: &Graph, id: NodeId) -> Layout {
        Layout::dense(self.stored_dtype(graph, id), &graph[id].shape, &self.orders[id])
    }
}
