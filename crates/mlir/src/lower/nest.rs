//! The loops of a structured operation, and how its operands are read and written over them.

use lanefold_graph::{Affine, Axes, DType, IndexMap, NodeId, Scalar, Shape};

use super::Lowering;
use super::emit::Emit;
use crate::Result;
use crate::affine::{AffineMap, Expression};
use crate::error::{ensure, error};

/// An operation's loops, with its operands over them.
pub(super) struct Nest {
    pub loops: Shape,
    /// Each input as a tensor over the loops, with an extent of one along those that it does not vary with.
    pub inputs: Vec<NodeId>,
    pub outputs: Vec<Output>,
}

/// One of the `outs`.
pub(super) struct Output {
    tensor: NodeId,
    map: IndexMap,
    /// The loops that it is reduced over: those that its map leaves out, unless they run just once.
    pub reduced: Axes,
    /// Its initial value over the other loops.
    pub initial: NodeId,
}

impl Lowering<'_> {
    /// Finds the loops from the operands' shapes. The last `outputs` operands are the `outs`.
    pub(super) fn nest(&mut self, operands: &[NodeId], maps: &[AffineMap], outputs: usize) -> Result<Nest> {
        let (count, found) = (operands.len(), maps.len());
        ensure!(count == found, Value, "{count} operands need {count} indexing maps, not {found}");
        ensure!((1..=count).contains(&outputs), Value, "{count} operands cannot give {outputs} results");
        let loops = self.loop_extents(operands, maps)?;
        // The loops as a whole must be within the limits on a tensor.
        self.builder.splat(Scalar::zero(DType::Bool), &loops)?;
        let mut operands = operands.iter().copied().zip(maps);
        let inputs = operands.by_ref().take(count - outputs).map(|(tensor, map)| self.input(tensor, map, &loops));
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs = operands.map(|(tensor, map)| self.output(tensor, map, &loops)).collect::<Result<_>>()?;
        Ok(Nest { loops, inputs, outputs })
    }

    fn loop_extents(&self, operands: &[NodeId], maps: &[AffineMap]) -> Result<Shape> {
        // For each loop, its extent and the operand that gave it.
        let mut loops: Vec<Option<(usize, NodeId)>> = vec![None; maps[0].variables];
        let ty = |node| self.builder.type_of(node);
        for (&operand, map) in operands.iter().zip(maps) {
            let (shape, rank) = (&self.builder[operand].shape, map.results.len());
            ensure!(map.variables == loops.len(), Value, "the maps have {} and {} loops", loops.len(), map.variables);
            ensure!(rank == shape.len(), Value, "needs an operand of rank {rank}, not a {}", ty(operand));
            for (index, &extent) in map.results.iter().zip(shape) {
                let Some(axis) = index.as_variable() else { continue };
                let (known, giver) = *loops[axis].get_or_insert((extent, operand));
                if known != extent {
                    let (giver, operand) = (ty(giver), ty(operand));
                    return Err(error!(Value, "loop {axis} has extent {known} in {giver} but {extent} in {operand}"));
                }
            }
        }
        let extent = |(axis, found): (usize, Option<(usize, _)>)| {
            found.map(|found| found.0).ok_or_else(|| error!(Value, "no operand gives the extent of loop {axis}"))
        };
        loops.into_iter().enumerate().map(extent).collect()
    }

    /// `map` as sums of multiples of the loops, if it divides nothing.
    fn linear_map(&self, tensor: NodeId, map: &AffineMap, loops: &[usize]) -> Result<Option<IndexMap>> {
        let linear: Option<IndexMap> = map.results.iter().map(Expression::linear).collect();
        for (axis, (index, &extent)) in linear.iter().flatten().zip(&self.builder[tensor].shape).enumerate() {
            let fits = index.stays_inside(loops, extent);
            ensure!(fits, Value, "loops of {loops:?} overrun dimension {axis} of a {}", self.builder.type_of(tensor));
        }
        Ok(linear)
    }

    fn input(&mut self, tensor: NodeId, map: &AffineMap, loops: &[usize]) -> Result<NodeId> {
        if let Some(map) = self.linear_map(tensor, map, loops)? {
            let view = self.builder.view(tensor, loops, map)?;
            return self.builder.narrow(view);
        }
        let counters = self.builder.counters(loops)?;
        let indices = self.builder.apply_map(map, &counters)?;
        self.gather(tensor, &indices)
    }

    fn output(&mut self, tensor: NodeId, map: &AffineMap, loops: &[usize]) -> Result<Output> {
        let map = self.linear_map(tensor, map, loops)?;
        let map = map.ok_or_else(|| error!(Unsupported, "an output's map that divides is not supported"))?;
        let is_reduced = |&axis: &usize| loops[axis] != 1 && map.iter().all(|index| index.coefficient(axis) == 0);
        let (reduced, kept): (Axes, Axes) = (0..loops.len()).partition(is_reduced);
        let renumbered: IndexMap = (0..loops.len())
            .map(|axis| kept.binary_search(&axis).map_or_else(|_| Affine::default(), Affine::axis))
            .collect();
        let map: IndexMap = map.iter().map(|index| index.compose(&renumbered)).collect();
        let domain: Shape = kept.iter().map(|&axis| loops[axis]).collect();
        let initial = self.builder.view(tensor, &domain, map.clone())?;
        Ok(Output { tensor, map, reduced, initial })
    }

    /// The tensor that `output` becomes, given its `value` over the loops that it is not reduced over.
    pub(super) fn write_output(&mut self, output: &Output, value: NodeId) -> Result<NodeId> {
        let (domain, shape) = (self.builder[output.initial].shape.clone(), self.builder[output.tensor].shape.clone());
        let value = self.builder.widen(value, &domain)?;
        let mut inverse = vec![Affine::default(); domain.len()];
        let mut is_covered = !domain.contains(&0);
        for (axis, index) in output.map.iter().enumerate().filter(|index| shape[index.0] != 1) {
            match *index.terms() {
                [(own, 1)] if domain[own] == shape[axis] && inverse[own].terms().is_empty() => {
                    inverse[own] = Affine::axis(axis);
                }
                _ => is_covered = false,
            }
        }
        if is_covered {
            return Ok(self.builder.view(value, &shape, inverse)?);
        }
        Ok(self.builder.update(output.tensor, value, output.map.clone())?)
    }
}
