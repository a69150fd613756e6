//! Reductions that run in written order.

use lanefold_graph::{Fold, Node, Op, Result};

use crate::format::Format;
use crate::scalar::Rule;
use crate::values::{Cell, Values};

/// Result number `result` of `fold`.
pub(crate) fn fold(
    node: &Node,
    fold: &Fold,
    result: usize,
    operands: &[&Values],
    overflowed: &mut bool,
) -> Result<Values> {
    let step = &fold.step;
    let rounded = step.rounded();
    let (initial, inputs) = operands.split_at(step.outputs.len());
    let rules: Vec<Option<Rule>> = step
        .nodes
        .values()
        .map(|node| if let Op::Map(op) = node.op { Some(Rule::new(step, node, op)) } else { None })
        .collect();
    let steps: Vec<_> = inputs.iter().map(|input| input.steps(fold.axes.iter().copied())).collect();
    let length = steps.first().map_or(0, ExactSizeIterator::len);
    let mut origins: Vec<_> = inputs.iter().map(|input| input.origins(&fold.axes)).collect();
    let mut initial: Vec<_> = initial.iter().map(|state| state.cells()).collect();

    let mut arguments = vec![Cell::default(); operands.len()];
    let mut registers = vec![Cell::default(); step.nodes.len()];
    let cells = (0..node.elements()).map(|_| {
        arguments.iter_mut().zip(initial.iter_mut().flat_map(Iterator::next)).for_each(|(state, cell)| *state = cell);
        let starts = origins.iter_mut().flat_map(Iterator::next);
        let mut lines: Vec<_> =
            starts.zip(inputs.iter().zip(&steps)).map(|(at, (input, steps))| input.at(steps.shifted(at))).collect();
        for _ in 0..length {
            let elements = lines.iter_mut().flat_map(Iterator::next);
            arguments[step.outputs.len()..].iter_mut().zip(elements).for_each(|(argument, cell)| *argument = cell);
            for ((id, node), rule) in step.nodes.iter().zip(&rules) {
                let operand = |i: usize| registers[node.operands[i.min(node.operands.len() - 1)].as_u32() as usize];
                let mut cell = match (&node.op, rule) {
                    (_, Some(rule)) => rule.apply([operand(0), operand(1), operand(2)], overflowed),
                    (Op::Input(number), _) => arguments[*number],
                    (Op::Splat(scalar), _) => Cell::stored(*scalar),
                    (op, _) => unreachable!("{op:?} in the step of a fold"),
                };
                if node.dtype.is_half() && rounded.contains(id) {
                    cell = cell.real().rounded(Format::of(node.dtype)).into();
                }
                registers[id.as_u32() as usize] = cell;
            }
            for (state, output) in arguments.iter_mut().zip(&step.outputs) {
                *state = registers[output.node.as_u32() as usize];
            }
        }
        arguments[result]
    });
    Values::collect(node.dtype, &node.shape, cells)
}
