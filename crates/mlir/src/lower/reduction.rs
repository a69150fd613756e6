//! Recognises sums, products, extremes and contractions in a reduction's step. Any other step becomes a fold.

use lanefold_graph::{DType, Fold, Graph, Layout, Node, NodeId, Op, Reducer, Scalar, ScalarOp};

use super::Lowering;
use super::emit::Emit;
use crate::Result;

/// A reduction as it is written.
pub(super) struct Reduction<'a> {
    /// From the accumulators and then the elements to the new accumulators.
    pub step: Graph,
    pub initial: Vec<NodeId>,
    pub elements: Vec<NodeId>,
    pub loops: &'a [usize],
    /// The loops that are reduced.
    pub axes: &'a [usize],
    /// The number of the first node that the operation's own body made.
    pub first_own: usize,
}

impl Reduction<'_> {
    /// The tensor whose elements are the step's input of this number, unless that is an accumulator.
    pub fn element(&self, input: usize) -> Option<NodeId> {
        Some(self.elements[input.checked_sub(self.initial.len())?])
    }

    /// The reducer and the element, if the accumulator is combined with one element by one operation.
    fn plain(&self, accumulator: usize) -> Option<(Reducer, NodeId)> {
        let Node { op: Op::Map(op), operands, dtype, .. } = &self.step[self.step.outputs[accumulator].node] else {
            return None;
        };
        let reducer = match (op, dtype) {
            (ScalarOp::Add, _) => Reducer::Sum,
            (ScalarOp::Mul, _) => Reducer::Prod,
            (ScalarOp::Max, _) | (ScalarOp::Or, DType::Bool) => Reducer::Max,
            (ScalarOp::Min, _) | (ScalarOp::And, DType::Bool) => Reducer::Min,
            _ => return None,
        };
        let (&Op::Input(a), &Op::Input(b)) = (&self.step[operands[0]].op, &self.step[operands[1]].op) else {
            return None;
        };
        (a.min(b) == accumulator).then_some((reducer, self.element(a.max(b))?))
    }
}

impl Lowering<'_> {
    /// The final value of each accumulator.
    pub(super) fn reduction(&mut self, reduction: &Reduction) -> Result<Vec<NodeId>> {
        let recognised = (0..reduction.initial.len()).map(|accumulator| self.recognised(reduction, accumulator));
        let recognised: Vec<Option<NodeId>> = recognised.collect::<Result<_>>()?;
        if let Some(values) = recognised.iter().copied().collect() {
            return Ok(values);
        }
        let folded = self.fold(reduction)?;
        Ok(recognised.into_iter().zip(folded).map(|(recognised, folded)| recognised.unwrap_or(folded)).collect())
    }

    fn recognised(&mut self, reduction: &Reduction, accumulator: usize) -> Result<Option<NodeId>> {
        let Some((reducer, element)) = reduction.plain(accumulator) else {
            return self.selection(reduction, accumulator);
        };
        let (&Reduction { loops, axes, first_own, .. }, initial) = (reduction, reduction.initial[accumulator]);
        let Node { op, operands, .. } = self.builder[element].clone();
        if reducer == Reducer::Sum && op == Op::Map(ScalarOp::Mul) && element.as_u32() as usize >= first_own {
            // Factors that vary alike are a plain sum of products, such as a variance, which fuses as sums do.
            let factors = [self.builder.narrow(operands[0])?, self.builder.narrow(operands[1])?];
            let [left, right] = factors.map(|factor| &self.builder[factor].shape);
            let spans = |shape: &[usize]| axes.iter().all(|&axis| shape.get(axis) == Some(&loops[axis]));
            if left != right && spans(left) && spans(right) {
                return self.contract(factors, loops, axes, initial).map(Some);
            }
        }
        self.accumulate(reducer, element, loops, axes, initial).map(Some)
    }

    /// `element` reduced over `axes` of `loops`, into `initial`.
    pub(super) fn accumulate(
        &mut self,
        reducer: Reducer,
        element: NodeId,
        loops: &[usize],
        axes: &[usize],
        initial: NodeId,
    ) -> Result<NodeId> {
        let element = self.builder.widen(element, loops)?;
        let reduced = self.windowed_reduce(reducer, element, axes, self.builder.splat_value(initial))?;
        self.apply_initial(reducer, initial, reduced)
    }

    /// The products of `factors` summed over `axes` of `loops`, into `initial`.
    pub(super) fn contract(
        &mut self,
        mut factors: [NodeId; 2],
        loops: &[usize],
        axes: &[usize],
        initial: NodeId,
    ) -> Result<NodeId> {
        let dtype = self.builder[factors[0]].dtype;
        if let (Some(left), Some(right)) = (self.before_widening(factors[0])?, self.before_widening(factors[1])?) {
            let (left_type, right_type) = (self.builder[left].dtype, self.builder[right].dtype);
            if left_type == right_type || (left_type.bytes(), right_type.bytes()) == (1, 1) {
                factors = [left, right];
            }
        }
        // A sum of one term gets a loop of its own, so that it takes the schedule of any other.
        let (domain, last) = ([loops, if axes.is_empty() { &[1] } else { &[] }].concat(), [loops.len()]);
        let [left, right] = factors.map(|factor| -> Result<NodeId> {
            let widened = self.builder.widen(factor, loops)?;
            Ok(self.builder.reshape_exact(widened, &domain)?)
        });
        let sum = self.builder.contract(left?, right?, if axes.is_empty() { &last } else { axes }, dtype)?;
        self.apply_initial(Reducer::Sum, initial, sum)
    }

    /// What `node` was before a cast to a wider type of the same kind, which a contraction does by itself.
    fn before_widening(&mut self, node: NodeId) -> Result<Option<NodeId>> {
        let outer = self.builder[node].clone();
        let cast = if let Op::View(_) = outer.op { &self.builder[outer.operands[0]] } else { &outer };
        let (Op::Map(ScalarOp::Cast), &[source]) = (&cast.op, &cast.operands[..]) else { return Ok(None) };
        let (from, to) = (self.builder[source].dtype, cast.dtype);
        if from.bytes() >= to.bytes() || from.is_float() != to.is_float() || from == DType::Bool {
            return Ok(None);
        }
        Ok(Some(if let Op::View(map) = outer.op { self.builder.view(source, &outer.shape, map)? } else { source }))
    }

    /// Whether `initial` leaves every result of `reducer` as it is.
    pub(super) fn is_identity(&self, reducer: Reducer, initial: NodeId) -> bool {
        self.builder.splat_value(initial).is_some_and(|value| is_identity(reducer, value))
    }

    fn apply_initial(&mut self, reducer: Reducer, initial: NodeId, reduced: NodeId) -> Result<NodeId> {
        if self.is_identity(reducer, initial) {
            return Ok(reduced);
        }
        let op = match reducer {
            Reducer::Sum => ScalarOp::Add,
            Reducer::Prod => ScalarOp::Mul,
            Reducer::Max | Reducer::ArgMax => ScalarOp::Max,
            Reducer::Min | Reducer::ArgMin => ScalarOp::Min,
        };
        self.builder.zip(op, &[initial, reduced])
    }

    fn fold(&mut self, reduction: &Reduction) -> Result<Vec<NodeId>> {
        let (mut step, mut elements) = (reduction.step.clone(), reduction.elements.clone());
        if elements.is_empty() {
            // A fold takes its trip count from its elements.
            step.inputs.push(Layout::row_major(DType::I64, &[]));
            elements.push(self.builder.index_number(0)?);
        }
        let elements: Vec<NodeId> =
            elements.into_iter().map(|element| self.builder.widen(element, reduction.loops)).collect::<Result<_>>()?;
        Ok(self.builder.fold(Fold { step, axes: reduction.axes.into() }, &reduction.initial, &elements)?)
    }
}

/// Whether `value` is the identity of `reducer`. Either zero counts for a sum.
pub(super) fn is_identity(reducer: Reducer, value: Scalar) -> bool {
    value == reducer.identity(value.dtype) || (reducer == Reducer::Sum && value.to_f64() == 0.0)
}
