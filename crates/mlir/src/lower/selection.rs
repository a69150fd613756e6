//! Builds the maxima and argmax that a [`Trial`] finds, with the step's own treatment of NaN and initial values.

use lanefold_graph::{Affine, Graph, NodeId, Op, Reducer, Scalar, ScalarOp, Shape};

use super::Lowering;
use super::emit::Emit;
use super::reduction::Reduction;
use super::trial::{Rule, Side, Trial};
use crate::Result;

/// Larger steps are not tried, which keeps reading linear.
const MAX_STEP_NODES: usize = 64;

/// An accumulator that keeps the best value.
#[derive(Clone, Copy)]
struct Extreme {
    /// The step's inputs for the accumulator and the element.
    inputs: [usize; 2],
    rule: Rule,
    initial: NodeId,
    /// The elements over all loops, in the type that orders them.
    element: NodeId,
}

/// The numbers of the inputs that `result` depends on, rising.
fn inputs_of(step: &Graph, result: usize) -> Vec<usize> {
    let live = Graph { outputs: vec![step.outputs[result].clone()], ..step.clone() }.live();
    let live_nodes = step.nodes.iter().filter(|node| live.contains(node.0));
    live_nodes.filter_map(|(_, node)| if let Op::Input(input) = node.op { Some(input) } else { None }).collect()
}

impl Lowering<'_> {
    /// The final value of `accumulator`, if it is an extreme or the position of one.
    pub(super) fn selection(&mut self, reduction: &Reduction, accumulator: usize) -> Result<Option<NodeId>> {
        let step = &reduction.step;
        if step.nodes.len() > MAX_STEP_NODES {
            return Ok(None);
        }
        let (states, elements): (Vec<usize>, Vec<usize>) =
            inputs_of(step, accumulator).into_iter().partition(|&input| reduction.element(input).is_none());
        let (inputs, counter) = match (&states[..], &elements[..]) {
            (&[state], &[element]) if state == accumulator => ([state, element], None),
            (&[a, b], &[x, y]) if a == accumulator || b == accumulator => {
                let state = a + b - accumulator;
                if inputs_of(step, state).contains(&x) { ([state, x], Some(y)) } else { ([state, y], Some(x)) }
            }
            _ => return Ok(None),
        };
        let (Some(rule), Some(element)) = (Trial::new(step, inputs, None).rule(), reduction.element(inputs[1])) else {
            return Ok(None);
        };
        let element = self.builder.widen(element, reduction.loops)?;
        let element = self.builder.cast(element, rule.dtype)?;
        let extreme = Extreme { inputs, rule, initial: reduction.initial[inputs[0]], element };
        let Some(counter) = counter else { return self.extreme_value(reduction, extreme).map(Some) };
        let rule = self.position_rule(reduction, extreme, [accumulator, counter]);
        rule.map(|rule| self.extreme_position(reduction, extreme, [accumulator, counter], rule)).transpose()
    }

    fn extreme_value(&mut self, reduction: &Reduction, extreme: Extreme) -> Result<NodeId> {
        let Extreme { inputs: [state, input], rule, initial, element } = extreme;
        let candidates = self.candidates(rule, element)?;
        let mut best = self.windowed_reduce(rule.reducer, candidates, reduction.axes, None)?;
        if !rule.keeps_nan && !self.is_number(initial) {
            // A NaN accumulator gives way to a number, but not to the identity that stood in for a NaN.
            let b = &mut self.builder;
            let (is_nan, nan) = (b.nan_mask(element)?, b.number(element, f64::NAN)?);
            let are_all_nan = b.reduce(Reducer::Min, is_nan, reduction.axes)?;
            best = b.zip(ScalarOp::Select, &[are_all_nan, nan, best])?;
        }
        let best = self.builder.cast(best, self.builder[initial].dtype)?;
        if self.starts_at_identity(extreme)? {
            return Ok(best);
        }
        self.replay(&reduction.step, state, &[(state, initial), (input, best)])
    }

    /// How the accumulator `positions[0]` chooses, if it ends as the position of the first best element.
    fn position_rule(&mut self, reduction: &Reduction, extreme: Extreme, positions: [usize; 2]) -> Option<Rule> {
        let &[axis] = reduction.axes else { return None };
        let counts = self.known.affine(&self.builder, reduction.element(positions[1])?)? == Affine::axis(axis);
        let mut trial = Trial::new(&reduction.step, extreme.inputs, Some(positions));
        let (rule, value) = (trial.rule()?, extreme.rule);
        let sticks = rule.keeps_nan && value.keeps_nan && (!rule.dtype.is_float() || trial.keeps_first(f64::NAN));
        let handles_nan = if rule.takes_nan {
            value.takes_nan && sticks
        } else {
            // The identity stands in for each NaN, and must win no tie.
            let is_never_nan = !value.takes_nan && self.is_number(extreme.initial);
            trial.choice([1.0; 2]) == Some(Side::Kept) && (sticks || is_never_nan)
        };
        let agrees = (rule.reducer, rule.dtype) == (value.reducer, value.dtype);
        (counts && agrees && trial.keeps_first(1.0) && handles_nan).then_some(rule)
    }

    fn extreme_position(
        &mut self,
        reduction: &Reduction,
        extreme: Extreme,
        [accumulator, counter]: [usize; 2],
        rule: Rule,
    ) -> Result<NodeId> {
        let (Extreme { inputs: [state, input], initial, element, .. }, axis) = (extreme, reduction.axes[0]);
        let finder = if rule.reducer == Reducer::Max { Reducer::ArgMax } else { Reducer::ArgMin };
        let (mut candidates, starts_at_identity) = (self.candidates(rule, element)?, self.starts_at_identity(extreme)?);
        let b = &mut self.builder;
        if extreme.rule.takes_nan && !rule.takes_nan {
            // Once the value is NaN nothing beats it, so the search ends at the first NaN.
            let mut shape = Shape::from(reduction.loops);
            shape[axis] = 1;
            let first = b.reduce(finder, element, &[axis])?;
            let bounds = [b.reshape_exact(first, &shape)?, b.counter(reduction.loops, axis)?];
            let (is_past, identity) = (b.zip(ScalarOp::Lt, &bounds)?, b.splat(rule.reducer.identity(rule.dtype), &[])?);
            candidates = b.zip(ScalarOp::Select, &[is_past, identity, candidates])?;
        }
        let (position, initial_position) = (b.reduce(finder, candidates, &[axis])?, reduction.initial[accumulator]);
        let position = b.cast(position, b[initial_position].dtype)?;
        if starts_at_identity && b.splat_value(initial_position) == Some(Scalar::zero(b[position].dtype)) {
            return Ok(position);
        }
        let best = b.reduce(rule.reducer, candidates, &[axis])?;
        let best = b.cast(best, b[initial].dtype)?;
        let inputs = [(state, initial), (input, best), (accumulator, initial_position), (counter, position)];
        self.replay(&reduction.step, accumulator, &inputs)
    }

    fn starts_at_identity(&mut self, Extreme { rule, initial, .. }: Extreme) -> Result<bool> {
        let ordered = self.builder.cast(initial, rule.dtype)?;
        Ok(self.is_identity(rule.reducer, ordered))
    }

    fn is_number(&self, node: NodeId) -> bool {
        self.builder.splat_value(node).is_some_and(|value| !value.to_f64().is_nan())
    }

    /// `element`, with the identity in place of each NaN if the rule passes over those.
    fn candidates(&mut self, rule: Rule, element: NodeId) -> Result<NodeId> {
        if rule.takes_nan {
            return Ok(element);
        }
        let b = &mut self.builder;
        let (is_nan, identity) = (b.nan_mask(element)?, b.splat(rule.reducer.identity(rule.dtype), &[])?);
        b.zip(ScalarOp::Select, &[is_nan, identity, element])
    }

    /// One `result` of the step, with tensors for these of its inputs. That applies the initial value as written.
    fn replay(&mut self, step: &Graph, result: usize, inputs: &[(usize, NodeId)]) -> Result<NodeId> {
        let mut copies: Vec<Option<NodeId>> = Vec::new();
        for node in step.nodes.values() {
            let operands: Option<Vec<NodeId>> = node.operands.iter().map(|id| copies[id.as_u32() as usize]).collect();
            copies.push(match (&node.op, operands) {
                (&Op::Input(input), _) => inputs.iter().find(|given| given.0 == input).map(|given| given.1),
                (&Op::Map(ScalarOp::Cast), Some(operands)) => Some(self.builder.cast(operands[0], node.dtype)?),
                (&Op::Map(op), Some(operands)) if op != ScalarOp::Bitcast => Some(self.builder.zip(op, &operands)?),
                _ => None,
            });
        }
        let copy = copies[step.outputs[result].node.as_u32() as usize];
        Ok(copy.expect("a trial has run every node that the result needs"))
    }
}
