//! Facts about whole graphs that planning and the reference must agree on. Each takes one pass.

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::{SmallVec, smallvec};

use crate::layout::place_without;
use crate::{Affine, Axes, DType, Graph, Layout, Node, NodeId, Op, ScalarOp, Strides};

impl Graph {
    /// The nodes that some output needs.
    pub fn live(&self) -> EntitySet<NodeId> {
        let mut live = EntitySet::with_capacity(self.nodes.len());
        live.extend(self.outputs.iter().map(|output| output.node));
        for (id, node) in self.nodes.iter().rev() {
            if live.contains(id) {
                live.extend(node.operands.iter().copied());
            }
        }
        live
    }

    /// The 16-bit floats whose value is rounded for all their users: those stored, cast, compared, contracted or
    /// folded.
    ///
    /// Every other 16-bit value keeps the precision of `f32`, on every target, even where it is spilled to memory.
    pub fn rounded(&self) -> EntitySet<NodeId> {
        let live = self.live();
        let is_half = |id: &NodeId| self[*id].dtype.is_half();
        let mut rounded = EntitySet::with_capacity(self.nodes.len());
        rounded.extend(self.outputs.iter().map(|output| output.node).filter(is_half));
        for (id, node) in self.nodes.iter().rev().filter(|&(id, _)| live.contains(id)) {
            let rounds_operands = match node.op {
                Op::Update(_) | Op::Barrier | Op::Contract(_) | Op::Fold(..) => true,
                Op::Map(op) => {
                    op.is_comparison() || matches!(op, ScalarOp::Cast | ScalarOp::Bitcast | ScalarOp::NextAfter)
                }
                Op::Reduce(reducer, _) | Op::Window(reducer, _) => reducer.gives_positions(),
                Op::View(_) | Op::Reshape | Op::Pad(_) | Op::Concat(_) | Op::Gather(_) => rounded.contains(id),
                Op::Input(_) | Op::Splat(_) | Op::Literal(_) | Op::Iota(_) => false,
            };
            if rounds_operands {
                rounded.extend(node.operands.iter().copied().filter(is_half));
            }
        }
        rounded
    }

    /// The order in which NumPy would lay each value's axes in memory, outermost first.
    pub fn memory_orders(&self) -> SecondaryMap<NodeId, Axes> {
        let mut placements = Placements::default();
        for (id, node) in &self.nodes {
            let shared = placements.strides_in_place(self, node);
            let order = match &shared {
                Some(strides) => stride_order(node.shape.len(), &[strides]),
                None => placements.fresh_order(node),
            };
            let dense = || without_unit_axes(&Layout::dense(DType::U8, &node.shape, &order));
            placements.strides[id] = shared.unwrap_or_else(dense);
            placements.orders[id] = order;
        }
        placements.orders
    }
}

/// How NumPy would lay out each node visited so far.
#[derive(Default)]
struct Placements {
    orders: SecondaryMap<NodeId, Axes>,
    /// The strides up to a factor, with zero along every axis of extent one.
    strides: SecondaryMap<NodeId, Strides>,
}

impl Placements {
    /// The strides of a value for which NumPy would allocate nothing.
    fn strides_in_place(&self, graph: &Graph, node: &Node) -> Option<Strides> {
        let rank = node.shape.len();
        match (&node.op, &node.operands[..]) {
            (&Op::Input(number), _) => Some(without_unit_axes(&graph.inputs[number])),
            (Op::Splat(_), _) => Some(smallvec![0; rank]),
            (&Op::Iota(along), _) => Some((0..rank).map(|axis| (axis == along).into()).collect()),
            (Op::View(map), &[source]) => {
                let address = Affine::address(map, &self.strides[source]);
                Some((0..rank).map(|axis| address.coefficient(axis)).collect())
            }
            (Op::Reshape, &[source]) => reshaped_strides(&graph[source].shape, &self.strides[source], &node.shape),
            _ => None,
        }
    }

    /// The order of a value for which NumPy would allocate.
    fn fresh_order(&self, node: &Node) -> Axes {
        match &node.op {
            Op::Map(_) | Op::Concat(_) => {
                let operands: SmallVec<[_; 3]> = node.operands.iter().map(|&id| &self.strides[id]).collect();
                stride_order(node.shape.len(), &operands)
            }
            Op::Pad(_) | Op::Update(_) | Op::Window(..) | Op::Barrier => self.orders[node.operands[0]].clone(),
            Op::Reduce(reducer, axes) if !reducer.gives_positions() => {
                let kept = self.orders[node.operands[0]].iter().filter(|axis| !axes.contains(axis));
                kept.map(|&axis| place_without(axes, axis)).collect()
            }
            _ => (0..node.shape.len()).collect(),
        }
    }
}

fn without_unit_axes(layout: &Layout) -> Strides {
    layout.shape.iter().zip(&layout.strides).map(|(&extent, &stride)| if extent > 1 { stride } else { 0 }).collect()
}

/// NumPy's order 'K': axes by falling stride, and in row-major order where the operands disagree or do not say.
///
/// An axis of extent one must have a stride of zero.
pub fn stride_order(rank: usize, operands: &[&Strides]) -> Axes {
    let mut order: Axes = (0..rank).collect();
    for from in (0..rank.saturating_sub(1)).rev() {
        let (axis, mut to) = (order[from], from);
        for (at, &other) in order.iter().enumerate().skip(from + 1) {
            let mut votes = operands.iter().filter(|strides| strides[axis] != 0 && strides[other] != 0).peekable();
            if votes.peek().is_none() {
                continue;
            }
            if !votes.all(|strides| strides[axis].abs() < strides[other].abs()) {
                break;
            }
            to = at;
        }
        order[from..=to].rotate_left(1);
    }
    order
}

/// The strides with which the elements of a non-empty tensor have the shape `to` where they lie, if any do.
pub fn reshaped_strides(from: &[usize], strides: &[i64], to: &[usize]) -> Option<Strides> {
    let mut source = from.iter().zip(strides).rev().filter(|axis| *axis.0 != 1);
    let mut result: Strides = smallvec![0; to.len()];
    // A run of merged source axes: the stride of its next unused position, and how many positions remain.
    let (mut stride, mut remaining) = (0, 1);
    for (own, &extent) in result.iter_mut().zip(to).rev().filter(|axis| *axis.1 != 1) {
        while !usize::is_multiple_of(remaining, extent) {
            let (&outer_extent, &outer_stride) = source.next()?;
            if remaining == 1 {
                stride = outer_stride;
            } else if outer_stride != stride * remaining as i64 {
                return None;
            }
            remaining *= outer_extent;
        }
        *own = stride;
        (stride, remaining) = (stride * extent as i64, remaining / extent);
    }
    Some(result)
}
