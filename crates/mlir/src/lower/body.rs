//! Lowers the body of `linalg.generic`, `map` or `reduce`.
//!
//! What does not depend on an accumulator is ordinary elementwise work over the loops. The rest is the step of a
//! reduction, which is built apart so that it can be recognised.

use lanefold_graph::{Builder, DType, Destination, Graph, Layout, NodeId};
use rustc_hash::FxHashMap;

use super::emit::Emit;
use super::nest::Nest;
use super::reduction::Reduction;
use super::{Frame, Lowering, Site, elementwise};
use crate::error::{ensure, error};
use crate::ir::{Operation, Value};
use crate::ops::{Kind, LinalgOp};
use crate::{Result, Type};

/// A reduction's step under construction. Its inputs are the accumulators and then the elements.
#[derive(Default)]
struct Step {
    builder: Builder,
    /// The values that depend on an accumulator.
    values: FxHashMap<Value, NodeId>,
    /// The tensors of the outer graph whose elements it takes, and its input for each.
    elements: Vec<NodeId>,
    inputs: FxHashMap<NodeId, NodeId>,
}

impl Step {
    fn input(&mut self, dtype: DType) -> Result<NodeId> {
        Ok(self.builder.input(Layout::row_major(dtype, &[]))?)
    }

    /// The step's node for `value`, which it takes from the outer graph if it has to.
    fn node(&mut self, outer: &Builder, frame: &Frame, value: Value) -> Result<NodeId> {
        if let Some(&node) = self.values.get(&value) {
            return Ok(node);
        }
        let element = frame.get(value);
        if let Some(&input) = self.inputs.get(&element) {
            return Ok(input);
        }
        let input = self.input(outer[element].dtype)?;
        self.inputs.insert(element, input);
        self.elements.push(element);
        Ok(input)
    }

    fn operation(&mut self, outer: &Builder, frame: &Frame, op: &Operation) -> Result<()> {
        let takes_scalars = op.operands.iter().all(|&value| matches!(frame.types[value], Type::Scalar(_)));
        let (Kind::Elementwise(kind), &[Type::Scalar(dtype)], true) =
            (op.kind, &frame.types[op.results.clone()], takes_scalars)
        else {
            return Err(error!(Unsupported, "only scalar arithmetic on an accumulator is supported"));
        };
        let operands = op.operands.iter().map(|&value| self.node(outer, frame, value)).collect::<Result<Vec<_>>>()?;
        let node = elementwise::lower(&mut self.builder, kind, &op.attributes, &operands, dtype)?;
        let (found, stated) = (Type::Scalar(self.builder[node].dtype), Type::Scalar(dtype));
        ensure!(found == stated, Type, "gives {found}, not {stated}");
        self.values.insert(op.results.start, node);
        Ok(())
    }

    fn finish(mut self, outer: &Builder, frame: &Frame, yielded: &[Value]) -> Result<(Graph, Vec<NodeId>)> {
        for &value in yielded {
            let node = self.node(outer, frame, value)?;
            self.builder.output(node, Destination::Fresh)?;
        }
        Ok((self.builder.finish(), self.elements))
    }
}

impl<'m> Lowering<'m> {
    /// The value of each output, over the loops that it is not reduced over.
    pub(super) fn body(&mut self, frame: &mut Frame<'m>, site: &Site<'m>, nest: &Nest) -> Result<Vec<NodeId>> {
        self.ensure_body_types(frame, site, nest.inputs.len())?;
        let (region, outputs, first_own) = (site.region()?, &nest.outputs, self.builder.graph().nodes.len());
        let step = self.body_operations(frame, site, nest)?;

        let (mapped, reduced): (Vec<usize>, Vec<usize>) =
            (0..outputs.len()).partition(|&at| outputs[at].reduced.is_empty());
        let mut values: Vec<NodeId> = outputs.iter().map(|output| output.initial).collect();
        for at in mapped {
            let is_scan = step.values.contains_key(&region.results[at]);
            ensure!(!is_scan, Unsupported, "writing out an accumulator's running value is not supported");
            values[at] = frame.get(region.results[at]);
        }
        let Some(axes) = reduced.first().map(|&at| &outputs[at].reduced) else { return Ok(values) };
        let is_uniform = reduced.iter().all(|&at| outputs[at].reduced == *axes);
        ensure!(is_uniform, Unsupported, "outputs that are reduced over different loops are not supported");
        if nest.loops.contains(&0) {
            return Ok(values);
        }
        let yielded: Vec<Value> = reduced.iter().map(|&at| region.results[at]).collect();
        let (step, elements) = step.finish(&self.builder, frame, &yielded)?;
        let initial = reduced.iter().map(|&at| values[at]).collect();
        let reduction = Reduction { step, initial, elements, loops: &nest.loops, axes, first_own };
        reduced.into_iter().zip(self.reduction(&reduction)?).for_each(|(at, value)| values[at] = value);
        Ok(values)
    }

    fn ensure_body_types(&self, frame: &Frame, site: &Site, inputs: usize) -> Result<()> {
        let region = site.region()?;
        let types = |values: &[Value]| values.iter().map(|&value| frame.types[value].clone()).collect::<Vec<_>>();
        let (taken, yielded) = (types(&region.arguments), types(&region.results));
        let held: Vec<Type> = site.operands.iter().map(|&node| Type::Scalar(self.builder[node].dtype)).collect();
        if yielded != held[inputs..] {
            let (yielded, held) = (Type::list(&yielded), Type::list(&held[inputs..]));
            let error = error!(Type, "the body yields {yielded}, but the outputs hold {held}");
            return Err(error.within(&site.op.name, &region.end));
        }
        // The body of an older `linalg.map` has no argument for the output.
        let fits = taken == held || (site.op.kind == Kind::Linalg(LinalgOp::Map) && taken == held[..inputs]);
        ensure!(fits, Type, "the body takes {}, but the operands hold {}", Type::list(&taken), Type::list(&held));
        Ok(())
    }

    /// Sends each operation to the graph or, if it depends on an accumulator, to the step.
    fn body_operations(&mut self, frame: &mut Frame<'m>, site: &Site<'m>, nest: &Nest) -> Result<Step> {
        let (region, mut step) = (site.region()?, Step::default());
        let (inputs, accumulators) = region.arguments.split_at(nest.inputs.len());
        inputs.iter().zip(&nest.inputs).for_each(|(&value, &node)| frame.values[value] = Some(node));
        for (&value, output) in accumulators.iter().zip(&nest.outputs) {
            if output.reduced.is_empty() {
                frame.values[value] = Some(self.builder.narrow(output.initial)?);
            } else {
                let accumulator = step.input(self.builder[output.initial].dtype)?;
                step.values.insert(value, accumulator);
            }
        }
        frame.loops = Some(nest.loops.clone());
        for op in &region.operations {
            if op.operands.iter().any(|operand| step.values.contains_key(operand)) {
                step.operation(&self.builder, frame, op).map_err(|error| error.within(&op.name, &op.span))?;
            } else {
                self.operation(frame, op)?;
            }
        }
        frame.loops = None;
        Ok(step)
    }
}
