//! The rules that every node and output obeys, and the limits on a graph's size.

use crate::error::{ensure, error};
use crate::layout::{steps_are_nested, without_axes};
use crate::{
    Affine, DType, Destination, Fold, GatherAxis, Graph, Layout, Node, Op, Output, Reducer, Result, ScalarOp, Tuple,
    WindowAxis, WindowSpan,
};

/// The most axes in a tensor.
pub const MAX_RANK: usize = 32;
/// The most nodes in a graph.
pub const MAX_NODES: usize = 2_000_000;
/// The most bytes in a tensor, or between two of its elements.
pub const MAX_TENSOR_BYTES: u64 = 1 << 56;

impl Graph {
    /// Checks every rule that [`Builder`](crate::Builder) enforces, and names the first node that breaks one.
    pub fn verify(&self) -> Result<()> {
        self.inputs.iter().try_for_each(|layout| layout.verify("input"))?;
        for (id, node) in &self.nodes {
            let ordered = node.operands.iter().all(|&operand| operand < id);
            ensure!(ordered, Internal, "verify: {id} comes before one of its operands");
            self.check_node(node).map_err(|fault| error!(Internal, "verify: {id}: {fault}"))?;
        }
        (0..self.outputs.len()).try_for_each(|at| self.check_output(&self.outputs[at], &self.outputs[..at]))
    }

    pub(crate) fn check_output(&self, output: &Output, earlier: &[Output]) -> Result<()> {
        let node = self.nodes.get(output.node).ok_or_else(|| error!(Value, "output: there is no {}", output.node))?;
        match &output.destination {
            Destination::Fresh => Ok(()),
            Destination::Strided(strides) => {
                Layout { dtype: node.dtype, shape: node.shape.clone(), strides: strides.clone() }.verify("output")
            }
            &Destination::Input(number) => {
                let fits = self.inputs.get(number).is_some_and(|input| has_type(node, input.dtype, &input.shape));
                ensure!(fits, Value, "output: input {number} is not a {}", node.tensor_type());
                let taken = earlier.iter().any(|other| other.destination == output.destination);
                ensure!(!taken, Value, "output: input {number} is written twice");
                Ok(())
            }
        }
    }

    pub(crate) fn check_node(&self, node: &Node) -> Result<()> {
        let name = node.op.name();
        check_shape(name, node.dtype, &node.shape)?;
        let operands: smallvec::SmallVec<[&Node; 3]> = node.operands.iter().map(|&id| &self[id]).collect();
        let (types, shapes) = match (&node.op, operands.as_slice()) {
            (&Op::Input(number), []) => {
                (true, self.inputs.get(number).is_some_and(|input| has_type(node, input.dtype, &input.shape)))
            }
            (Op::Splat(value), []) => (value.dtype == node.dtype, true),
            (Op::Literal(bytes), []) => (true, bytes.len() == node.elements() * node.dtype.bytes()),
            (&Op::Iota(axis), []) => (node.dtype == DType::I64, axis < node.shape.len()),
            (&Op::Map(op), _) if operands.len() == op.arity() => {
                (map_types_fit(op, &operands, node.dtype), operands.iter().all(|operand| operand.shape == node.shape))
            }
            (Op::View(map), [source]) => (source.dtype == node.dtype, stays_inside(map, &node.shape, &source.shape)),
            (Op::Reshape, [source]) => (source.dtype == node.dtype, source.elements() == node.elements()),
            (Op::Pad(offsets), [source, fill]) => (
                source.dtype == node.dtype && fill.dtype == node.dtype,
                fill.shape.is_empty() && pad_fits(offsets, &source.shape, &node.shape),
            ),
            (&Op::Concat(axis), [_, ..]) => {
                (operands.iter().all(|part| part.dtype == node.dtype), concat_fits(axis, &operands, &node.shape))
            }
            (Op::Update(map), [base, value]) => (
                base.dtype == node.dtype && value.dtype == node.dtype,
                base.shape == node.shape
                    && stays_inside(map, &value.shape, &node.shape)
                    && is_one_to_one(map, &value.shape),
            ),
            (Op::Gather(axes), [source, indices @ ..]) => (
                source.dtype == node.dtype && indices.iter().all(|index| index.dtype == DType::I64),
                gather_fits(axes, &source.shape, indices, &node.shape),
            ),
            (Op::Reduce(reducer, axes), [source]) => {
                (reducer_types_fit(*reducer, source.dtype, node.dtype), reduces_to(&source.shape, axes, &node.shape))
            }
            (Op::Fold(fold, result), _) => {
                (fold_types_fit(fold, *result, &operands, node.dtype), fold_fits(fold, &operands, &node.shape))
            }
            (Op::Window(reducer, axes), [source]) => {
                (reducer_types_fit(*reducer, source.dtype, node.dtype), window_fits(axes, &source.shape, &node.shape))
            }
            (Op::Contract(axes), [left, right]) => (
                can_contract(left.dtype, right.dtype, node.dtype),
                left.shape == right.shape && reduces_to(&left.shape, axes, &node.shape),
            ),
            (Op::Barrier, [source]) => (source.dtype == node.dtype, source.shape == node.shape),
            _ => (true, false),
        };
        let attempt = || {
            let from: Vec<String> = operands.iter().map(|operand| operand.tensor_type()).collect();
            format!("cannot make {} from ({}){}", node.tensor_type(), from.join(", "), node.op.attributes())
        };
        ensure!(shapes, Value, "{name}: {}", attempt());
        ensure!(types, Type, "{name}: {}", attempt());
        Ok(())
    }
}

impl Layout {
    /// Checks, for the operation `name`, that this layout is well formed and within the limits.
    pub fn verify(&self, name: &str) -> Result<()> {
        check_shape(name, self.dtype, &self.shape)?;
        let (shape, strides) = (Tuple(&self.shape), Tuple(&self.strides));
        ensure!(
            self.strides.len() == self.shape.len(),
            Value,
            "{name}: shape {shape} and strides {strides} differ in rank"
        );
        let reaches = self.shape.iter().zip(&self.strides);
        let span: u128 = reaches
            .map(|(&extent, &stride)| extent.saturating_sub(1) as u128 * u128::from(stride.unsigned_abs()))
            .sum();
        ensure!(
            span <= MAX_TENSOR_BYTES.into(),
            Limit,
            "{name}: shape {shape} with strides {strides} spans more than the limit of 2^{} bytes",
            MAX_TENSOR_BYTES.ilog2()
        );
        Ok(())
    }
}

/// Refuses, for the operation `name`, a shape past the limits. An empty axis counts as one, so that strides never overflow.
pub fn check_shape(name: &str, dtype: DType, shape: &[usize]) -> Result<()> {
    ensure!(shape.len() <= MAX_RANK, Limit, "{name}: rank {} is past the limit of {MAX_RANK}", shape.len());
    let bytes = shape.iter().fold(dtype.bytes() as u64, |bytes, &extent| bytes.saturating_mul(extent.max(1) as u64));
    ensure!(
        bytes <= MAX_TENSOR_BYTES,
        Memory,
        "{name}: shape {} of {dtype} is past the limit of 2^{} bytes in a tensor",
        Tuple(shape),
        MAX_TENSOR_BYTES.ilog2()
    );
    Ok(())
}

/// Whether [`Op::Contract`] takes these operand types as they are.
pub(crate) fn can_contract(left: DType, right: DType, result: DType) -> bool {
    let widens = |operand: DType| {
        operand.bytes() <= result.bytes()
            && if result.is_float() { operand.is_float() } else { result.is_integer() && operand.is_integer() }
    };
    widens(left) && widens(right) && (left == right || (left.bytes() == 1 && right.bytes() == 1))
}

fn has_type(node: &Node, dtype: DType, shape: &[usize]) -> bool {
    node.dtype == dtype && node.shape[..] == *shape
}

fn map_types_fit(op: ScalarOp, operands: &[&Node], result: DType) -> bool {
    let (conditions, values) = operands.split_at(usize::from(op == ScalarOp::Select));
    let dtype = values[0].dtype;
    let gives = match op {
        ScalarOp::Relabel => dtype.compute() == result.compute(),
        ScalarOp::Bitcast => op.accepts(result) && dtype.bytes() == result.bytes(),
        _ => op.result_dtype(dtype).is_none_or(|given| given == result),
    };
    gives
        && op.accepts(dtype)
        && values.iter().all(|value| value.dtype == dtype)
        && conditions.iter().all(|condition| condition.dtype == DType::Bool)
}

/// Whether `map` sends every index of `domain` into `range`.
fn stays_inside(map: &[Affine], domain: &[usize], range: &[usize]) -> bool {
    map.len() == range.len()
        && map.iter().flat_map(Affine::terms).all(|term| term.0 < domain.len())
        && map.iter().zip(range).all(|(index, &extent)| index.stays_inside(domain, extent))
}

/// A sufficient test: each axis of `domain` is a digit of some index, which can be read back from it.
fn is_one_to_one(map: &[Affine], domain: &[usize]) -> bool {
    let has_digits = |index: &&Affine| {
        steps_are_nested(index.terms().iter().map(|&(axis, coefficient)| (coefficient, domain[axis])), 1)
    };
    domain.contains(&0)
        || (0..domain.len())
            .all(|axis| domain[axis] == 1 || map.iter().filter(has_digits).any(|index| index.coefficient(axis) != 0))
}

fn pad_fits(offsets: &[usize], source: &[usize], result: &[usize]) -> bool {
    offsets.len() == source.len()
        && result.len() == source.len()
        && (0..source.len()).all(|axis| offsets[axis].saturating_add(source[axis]) <= result[axis])
}

fn concat_fits(axis: usize, parts: &[&Node], result: &[usize]) -> bool {
    let others = without_axes(result, &[axis]);
    axis < result.len()
        && parts.iter().all(|part| part.shape.len() == result.len() && without_axes(&part.shape, &[axis]) == others)
        && parts.iter().fold(0, |total, part| part.shape[axis].saturating_add(total)) == result[axis]
}

fn gather_fits(axes: &[GatherAxis], source: &[usize], indices: &[&Node], result: &[usize]) -> bool {
    let inside = |(axis, &extent): (&GatherAxis, &usize)| match *axis {
        GatherAxis::Indexed => true,
        GatherAxis::Along(own) => result.get(own).is_some_and(|&reach| reach <= extent),
    };
    axes.len() == source.len()
        && axes.iter().zip(source).all(inside)
        && axes.iter().filter(|&&axis| axis == GatherAxis::Indexed).count() == indices.len()
        && indices.iter().all(|index| index.shape[..] == *result)
}

fn reducer_types_fit(reducer: Reducer, source: DType, result: DType) -> bool {
    result == reducer.result_dtype(source) && (source != DType::Bool || matches!(reducer, Reducer::Max | Reducer::Min))
}

fn are_rising_axes(axes: &[usize], rank: usize) -> bool {
    axes.is_sorted_by(|a, b| a < b) && axes.last().is_none_or(|&axis| axis < rank)
}

fn reduces_to(source: &[usize], axes: &[usize], result: &[usize]) -> bool {
    are_rising_axes(axes, source.len()) && without_axes(source, axes)[..] == *result
}

fn fold_fits(fold: &Fold, operands: &[&Node], result: &[usize]) -> bool {
    let Some((states, inputs @ [first, ..])) = operands.split_at_checked(fold.step.outputs.len()) else { return false };
    let is_scalar = |node: &Node| node.shape.is_empty() && matches!(node.op, Op::Input(_) | Op::Splat(_) | Op::Map(_));
    fold.step.nodes.values().all(is_scalar)
        && fold.step.verify().is_ok()
        && fold.step.inputs.len() == operands.len()
        && states.iter().all(|state| state.shape[..] == *result)
        && inputs.iter().all(|input| input.shape == first.shape)
        && reduces_to(&first.shape, &fold.axes, result)
}

fn fold_types_fit(Fold { step, .. }: &Fold, result: usize, operands: &[&Node], dtype: DType) -> bool {
    let gives = |output: &Output, dtype| step.nodes.get(output.node).is_some_and(|node| node.dtype == dtype);
    step.outputs.get(result).is_some_and(|output| gives(output, dtype))
        && step.inputs.iter().zip(operands).all(|(input, operand)| input.dtype == operand.dtype)
        && step.outputs.iter().zip(operands).all(|(output, state)| gives(output, state.dtype))
}

fn window_fits(windows: &[WindowAxis], source: &[usize], result: &[usize]) -> bool {
    let axes: crate::Axes = windows.iter().map(|window| window.axis).collect();
    let is_bounded = |&WindowAxis { axis, span }: &WindowAxis| {
        let reaches = match span {
            WindowSpan::Sliding { size, stride, dilation, padding } => {
                [(size, dilation), (result[axis].max(1), stride), (padding.max(1), 1)]
            }
            WindowSpan::Adaptive => [(result[axis].max(1), source[axis].max(1)); 3],
        };
        reaches
            .iter()
            .all(|&(count, step)| (1..=MAX_TENSOR_BYTES).contains(&(count as u64).saturating_mul(step as u64)))
    };
    source.len() == result.len()
        && are_rising_axes(&axes, source.len())
        && without_axes(source, &axes) == without_axes(result, &axes)
        && windows.iter().all(is_bounded)
}
