//! The local rewrites that bring each new node into canonical form. None changes a value.

use crate::error::{ensure, error};
use crate::layout::row_major_steps;
use crate::{Affine, Builder, GatherAxis, IndexMap, Node, NodeId, Op, Reducer, Result, Scalar, ScalarOp, Shape, Tuple};

impl Builder {
    /// The id of a node with the value of `node`, which is already checked.
    pub(crate) fn simplify(&mut self, mut node: Node) -> Result<NodeId> {
        if node.shape.contains(&0) {
            return self.filled(&node, Scalar::zero(node.dtype));
        }
        let Some(&first) = node.operands.first() else { return self.simplify_leaf(node) };
        let source = &self[first];
        let is_empty = |id: NodeId| self[id].shape.contains(&0);
        match (&node.op, &source.op) {
            (Op::View(_) | Op::Reshape, &Op::Splat(value)) => self.filled(&node, value),
            (Op::Map(ScalarOp::Cast), &Op::Splat(value)) => self.filled(&node, value.cast(node.dtype)),
            (Op::View(map), _) => self.simplify_view(first, &node.shape, map),
            (Op::Reshape, _) => self.simplify_reshape(first, &node.shape),
            (Op::Pad(_), _) if source.shape == node.shape => Ok(first),
            (Op::Pad(_), _) if is_empty(first) => self.view(node.operands[1], &node.shape, Vec::new()),
            (Op::Concat(_), _) => {
                node.operands.retain(|part| !is_empty(*part));
                if let [only] = node.operands[..] { Ok(only) } else { self.intern(node) }
            }
            (Op::Update(_), _) if is_empty(node.operands[1]) => Ok(first),
            (Op::Update(map), _) => {
                node.op = Op::Update(without_unit_terms(map, &self[node.operands[1]].shape));
                self.intern(node)
            }
            (Op::Gather(_), _) if is_empty(first) => {
                Err(error!(Index, "gather: every index is out of range for shape {}", Tuple(&source.shape)))
            }
            (Op::Gather(_), _) => self.simplify_gather(node),
            (Op::Reduce(reducer, _) | Op::Window(reducer, _), _) if is_empty(first) => {
                let (name, shape) = (reducer.name(), Tuple(&source.shape));
                ensure!(!reducer.gives_positions(), Value, "{name}: shape {shape} has no element to choose");
                self.filled(&node, reducer.identity(node.dtype))
            }
            (Op::Reduce(reducer, _), _) if source.elements() == node.elements() => match reducer {
                Reducer::ArgMax | Reducer::ArgMin => self.filled(&node, Scalar::zero(node.dtype)),
                _ => self.reshape_exact(first, &node.shape),
            },
            (&Op::Fold(_, result), _) if node.operands.iter().any(|&operand| is_empty(operand)) => {
                Ok(node.operands[result])
            }
            // It stays a contraction, of one zero, so that it takes the schedule of one.
            (Op::Contract(_), _) if is_empty(first) => {
                let shape: Shape = source.shape.iter().map(|&extent| extent.max(1)).collect();
                for factor in &mut node.operands {
                    *factor = self.splat(Scalar::zero(self[*factor].dtype), &shape)?;
                }
                self.intern(node)
            }
            _ => self.intern(node),
        }
    }

    fn filled(&mut self, like: &Node, value: Scalar) -> Result<NodeId> {
        self.intern(Node::new(Op::Splat(value), &[], like.dtype, &like.shape))
    }

    fn simplify_leaf(&mut self, node: Node) -> Result<NodeId> {
        match &node.op {
            &Op::Iota(axis) if node.shape[axis] == 1 => self.filled(&node, Scalar::zero(node.dtype)),
            _ => self.intern(node),
        }
    }

    fn simplify_view(&mut self, mut source: NodeId, shape: &[usize], map: &[Affine]) -> Result<NodeId> {
        let mut map = without_unit_terms(map, shape);
        if let Op::View(inner) = &self[source].op {
            map = inner.iter().map(|index| index.compose(&map)).collect();
            source = self[source].operands[0];
        }
        if let Op::Iota(along) = self[source].op
            && let (0, &[(axis, 1)]) = (map[along].offset, map[along].terms())
        {
            return self.iota(shape, axis);
        }
        let is_own_axis = |(axis, index): (usize, &Affine)| shape[axis] == 1 || *index == Affine::axis(axis);
        if self[source].shape[..] == *shape && map.iter().enumerate().all(is_own_axis) {
            return Ok(source);
        }
        self.intern(Node::new(Op::View(map), &[source], self[source].dtype, shape))
    }

    /// An index that only counts along an axis, and stays in range, needs no lookup.
    fn simplify_gather(&mut self, mut node: Node) -> Result<NodeId> {
        let (source, mut next) = (node.operands[0], 1);
        let Op::Gather(axes) = &mut node.op else { unreachable!("the caller matched a gather") };
        for (axis, &extent) in axes.iter_mut().zip(&self[source].shape).filter(|axis| *axis.0 == GatherAxis::Indexed) {
            match self[node.operands[next]].op {
                Op::Iota(along) if node.shape[along] <= extent && node.operands.len() > 2 => {
                    *axis = GatherAxis::Along(along);
                    node.operands.remove(next);
                }
                _ => next += 1,
            }
        }
        self.intern(node)
    }

    fn simplify_reshape(&mut self, mut source: NodeId, shape: &[usize]) -> Result<NodeId> {
        // Of the tensors with these elements in this order, read the earliest that needs no merging of axes.
        let mut view = None;
        loop {
            if self[source].shape[..] == *shape {
                return Ok(source);
            }
            view = splitting_map(&self[source].shape, shape).map(|map| (source, map)).or(view);
            if !self.is_reshape(source) {
                break;
            }
            source = self[source].operands[0];
        }
        match view {
            Some((source, map)) => self.simplify_view(source, shape, &map),
            None => self.intern(Node::new(Op::Reshape, &[source], self[source].dtype, shape)),
        }
    }

    /// Whether `node` only gives another shape to its operand's elements in row-major order.
    fn is_reshape(&self, node: NodeId) -> bool {
        let Node { op, operands, shape, .. } = &self[node];
        match op {
            Op::Reshape => true,
            Op::View(map) => splitting_map(&self[operands[0]].shape, shape).as_ref() == Some(map),
            _ => false,
        }
    }
}

/// `map` without the terms for axes of `domain` whose index is always zero.
pub(crate) fn without_unit_terms(map: &[Affine], domain: &[usize]) -> IndexMap {
    let trim = |index: &Affine| {
        let mut trimmed = Affine::constant(index.offset);
        index.terms().iter().filter(|term| domain[term.0] != 1).for_each(|term| trimmed.add_term(term.0, term.1));
        trimmed
    };
    map.iter().map(trim).collect()
}

/// The view that reshapes `from` into `to`, if that splits axes and merges none.
fn splitting_map(from: &[usize], to: &[usize]) -> Option<IndexMap> {
    let steps = row_major_steps(to);
    let mut axes = (0..to.len()).rev().filter(|&axis| to[axis] != 1);
    let mut map = vec![Affine::default(); from.len()];
    let mut inner = 1;
    for (index, &extent) in map.iter_mut().zip(from).rev() {
        let mut covered = 1;
        while covered < extent {
            let axis = axes.next()?;
            index.add_term(axis, steps[axis] / inner);
            covered *= to[axis];
        }
        if covered != extent {
            return None;
        }
        inner *= extent as i64;
    }
    axes.next().is_none().then_some(map)
}
