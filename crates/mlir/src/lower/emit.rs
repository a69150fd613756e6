//! Short forms of the graph's primitives, for values that vary along only some loops.

use lanefold_graph::{Builder, DType, Node, NodeId, Op, Scalar, ScalarOp, Shape, broadcast_shapes};

use super::known::evaluate;
use crate::affine::{AffineMap, Step};
use crate::error::ensure;
use crate::{Result, Type};

/// What the reader adds to the graph's builder.
pub(super) trait Emit {
    /// The type of `node`, as MLIR writes it.
    fn type_of(&self, node: NodeId) -> Type;
    /// The value that `node` has everywhere, if that is a constant.
    fn splat_value(&self, node: NodeId) -> Option<Scalar>;
    /// Refuses tensors that differ in shape. Scalars go with any.
    fn ensure_same_shapes(&self, nodes: &[NodeId]) -> Result<()>;
    /// A scalar of the type of `like`.
    fn number(&mut self, like: NodeId, value: f64) -> Result<NodeId>;
    /// An `index`.
    fn index_number(&mut self, value: i64) -> Result<NodeId>;
    /// The position along one of `loops`.
    fn counter(&mut self, loops: &[usize], axis: usize) -> Result<NodeId>;
    /// The position along each of `loops`.
    fn counters(&mut self, loops: &[usize]) -> Result<Vec<NodeId>>;
    /// `node` broadcast to `shape`.
    fn widen(&mut self, node: NodeId, shape: &[usize]) -> Result<NodeId>;
    /// `nodes` broadcast to one shape.
    fn widen_together(&mut self, nodes: &[NodeId]) -> Result<Vec<NodeId>>;
    /// `node` without its repeats, so that work on it is not repeated either.
    fn narrow(&mut self, node: NodeId) -> Result<NodeId>;
    /// `op` on operands broadcast to one shape.
    fn zip(&mut self, op: ScalarOp, operands: &[NodeId]) -> Result<NodeId>;
    /// Where `node` is NaN.
    fn nan_mask(&mut self, node: NodeId) -> Result<NodeId>;
    /// The results of `map` for these values of its variables.
    fn apply_map(&mut self, map: &AffineMap, variables: &[NodeId]) -> Result<Vec<NodeId>>;
}

impl Emit for Builder {
    fn type_of(&self, node: NodeId) -> Type {
        Type::of(self[node].dtype, &self[node].shape)
    }

    fn splat_value(&self, node: NodeId) -> Option<Scalar> {
        if let Op::Splat(value) = self[node].op { Some(value) } else { None }
    }

    fn ensure_same_shapes(&self, nodes: &[NodeId]) -> Result<()> {
        let tensors: Vec<NodeId> = nodes.iter().copied().filter(|&node| !self[node].shape.is_empty()).collect();
        for &[a, b] in tensors.array_windows() {
            let are_alike = self[a].shape == self[b].shape;
            ensure!(are_alike, Value, "{} and {} differ in shape", self.type_of(a), self.type_of(b));
        }
        Ok(())
    }

    fn number(&mut self, like: NodeId, value: f64) -> Result<NodeId> {
        Ok(self.splat(Scalar::from_f64(self[like].dtype, value), &[])?)
    }

    fn index_number(&mut self, value: i64) -> Result<NodeId> {
        Ok(self.splat(Scalar::from_i64(DType::I64, value), &[])?)
    }

    fn counter(&mut self, loops: &[usize], axis: usize) -> Result<NodeId> {
        let shape: Shape = (0..loops.len()).map(|other| if other == axis { loops[axis] } else { 1 }).collect();
        Ok(self.iota(&shape, axis)?)
    }

    fn counters(&mut self, loops: &[usize]) -> Result<Vec<NodeId>> {
        (0..loops.len()).map(|axis| self.counter(loops, axis)).collect()
    }

    fn widen(&mut self, node: NodeId, shape: &[usize]) -> Result<NodeId> {
        Ok(self.rearrange(node, |view| view.broadcast_to(shape))?)
    }

    fn widen_together(&mut self, nodes: &[NodeId]) -> Result<Vec<NodeId>> {
        let shapes: Vec<&[usize]> = nodes.iter().map(|&node| &self[node].shape[..]).collect();
        let shape = broadcast_shapes("operands", &shapes)?;
        nodes.iter().map(|&node| self.widen(node, &shape)).collect()
    }

    fn narrow(&mut self, node: NodeId) -> Result<NodeId> {
        let map = match &self[node].op {
            &Op::Splat(value) => return Ok(self.splat(value, &[])?),
            Op::View(map) => map.clone(),
            _ => return Ok(node),
        };
        let varies = |axis| map.iter().any(|index| index.coefficient(axis) != 0);
        let extents = self[node].shape.iter().enumerate();
        let mut shape: Shape = extents.map(|(axis, &extent)| if varies(axis) { extent } else { 1 }).collect();
        if map.iter().all(|index| index.terms().is_empty()) {
            shape.clear();
        }
        Ok(self.view(self[node].operands[0], &shape, map)?)
    }

    fn zip(&mut self, op: ScalarOp, operands: &[NodeId]) -> Result<NodeId> {
        let operands = self.widen_together(operands)?;
        let node = self.map(op, &operands)?;
        // Shape arithmetic, which picks among indices for a dynamic broadcast, is settled here so that no kernel does it.
        let constants: Vec<Option<i128>> = operands.iter().map(|&it| self.splat_value(it)?.to_i128()).collect();
        if let (ScalarOp::Select, Some(condition)) = (op, constants[0]) {
            return Ok(operands[if condition == 0 { 2 } else { 1 }]);
        }
        let Node { dtype, shape, .. } = self[node].clone();
        let value = constants.into_iter().collect::<Option<Vec<_>>>().and_then(|values| evaluate(op, &values, dtype));
        Ok(value.map_or(Ok(node), |value| self.splat(value, &shape))?)
    }

    fn nan_mask(&mut self, node: NodeId) -> Result<NodeId> {
        self.zip(ScalarOp::Ne, &[node, node])
    }

    fn apply_map(&mut self, map: &AffineMap, variables: &[NodeId]) -> Result<Vec<NodeId>> {
        let (needed, found) = (map.variables, variables.len());
        ensure!(needed == found, Value, "the map has {needed} variables, but there are {found} operands");
        // Each expression leaves one value on the stack.
        let mut stack = Vec::new();
        for &step in map.results.iter().flat_map(|result| &result.0) {
            let value = match step {
                Step::Variable(variable) => variables[variable],
                Step::Number(number) => self.index_number(number)?,
                Step::Negate => self.zip(ScalarOp::Neg, &stack.split_off(stack.len() - 1))?,
                Step::Binary(op) => self.zip(op, &stack.split_off(stack.len() - 2))?,
            };
            stack.push(value);
        }
        Ok(stack)
    }
}
