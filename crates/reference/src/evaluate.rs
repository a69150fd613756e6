//! Walks a graph once, keeping each value only until its last use.

use cranelift_entity::SecondaryMap;
use lanefold_graph::{Error, ErrorKind, Graph, NodeId, Op, Result};

use crate::format::Format;
use crate::reduce::{PickNan, Reduction};
use crate::rewrites::Rewrites;
use crate::scalar::Rule;
use crate::sum::Order;
use crate::tensor::Tensor;
use crate::values::Values;
use crate::verdict::Expected;
use crate::{contract, fold, layout, window};

/// What a correct kernel for `graph` may give on `inputs`, if its sums run in `order`.
pub fn evaluate<'a>(graph: &'a Graph, inputs: &'a [Tensor], order: Order) -> Result<Expected<'a>> {
    if inputs.len() != graph.inputs.len() {
        let message = format!("check: the function takes {} inputs, not {}", graph.inputs.len(), inputs.len());
        return Err(Error::new(ErrorKind::Value, message));
    }
    for (number, (input, layout)) in inputs.iter().zip(&graph.inputs).enumerate() {
        input.require(layout.dtype, &layout.shape, format_args!("input {number}"))?;
    }
    let (live, rounded) = (graph.live(), graph.rounded());
    let mut evaluator =
        Evaluator { graph, inputs, order, rewrites: Rewrites::new(graph, order), values: SecondaryMap::new() };
    let live_nodes = || graph.nodes.keys().filter(|&id| live.contains(id));
    let mut last_use: SecondaryMap<NodeId, Option<NodeId>> = SecondaryMap::new();
    for id in live_nodes() {
        evaluator.reads(id).for_each(|operand| last_use[operand] = Some(id));
    }
    graph.outputs.iter().for_each(|output| last_use[output.node] = None);

    let mut overflow = None;
    for id in live_nodes() {
        let mut overflowed = false;
        let mut values = evaluator.compute(id, &mut overflowed)?;
        let is_computed =
            matches!(graph[id].op, Op::Map(_) | Op::Reduce(..) | Op::Fold(..) | Op::Window(..) | Op::Contract(_));
        if values.dtype.is_half() && is_computed && (rounded.contains(id) || order == Order::Any) {
            values = round_to_half(&values, rounded.contains(id), &mut overflowed)?;
        }
        overflow = overflow.or(overflowed.then_some(id));
        evaluator.values[id] = Some(values);
        for operand in evaluator.reads(id).filter(|&operand| last_use[operand] == Some(id)) {
            evaluator.values[operand] = None;
        }
    }
    let outputs = graph.outputs.iter().map(|output| kept(&evaluator.values, output.node).clone()).collect();
    Ok(Expected { graph, inputs, outputs, overflow })
}

/// Rounds 16-bit `values` to their type if `certainly`, and otherwise lets them be rounded or not.
fn round_to_half(values: &Values, certainly: bool, overflowed: &mut bool) -> Result<Values> {
    let format = Format::of(values.dtype);
    let is_rounded = |&bits: &u64| format.round(f64::from_bits(bits)).to_bits() == bits;
    if values.plain_floats().is_some_and(|bits| bits.iter().all(is_rounded)) {
        return Ok(values.clone());
    }
    Values::map(&[values], values.dtype, |[cell, ..]| {
        let (wide, narrow) = (cell.real(), cell.real().rounded(format));
        *overflowed |= wide.value.is_finite() && narrow.value.is_infinite();
        (if certainly { narrow } else { wide.or(narrow) }).into()
    })
}

fn kept(values: &SecondaryMap<NodeId, Option<Values>>, id: NodeId) -> &Values {
    values[id].as_ref().expect("a value is kept until its last use")
}

struct Evaluator<'a> {
    graph: &'a Graph,
    inputs: &'a [Tensor],
    order: Order,
    rewrites: Rewrites<'a>,
    values: SecondaryMap<NodeId, Option<Values>>,
}

impl<'a> Evaluator<'a> {
    /// The values that computing `id` needs.
    fn reads(&self, id: NodeId) -> impl Iterator<Item = NodeId> + use<'a> {
        self.graph[id].operands.iter().copied().chain(self.rewrites.variance_centre(id))
    }

    fn compute(&mut self, id: NodeId, overflowed: &mut bool) -> Result<Values> {
        let node = &self.graph[id];
        let value = |id: NodeId| kept(&self.values, id);
        let operands: Vec<&Values> = node.operands.iter().map(|&id| value(id)).collect();
        let values = match &node.op {
            Op::Input(number) => Values::decode(node.dtype, &node.shape, &self.inputs[*number].bytes),
            Op::Literal(bytes) => Values::decode(node.dtype, &node.shape, bytes),
            Op::Splat(scalar) => layout::splat(node, *scalar),
            Op::Iota(axis) => layout::iota(node, *axis),
            Op::Map(op) => {
                let rule = Rule::new(self.graph, node, *op);
                // Another compiler may fuse or widen arithmetic, and so skip this rounding.
                let unrounded = rule.in_double().filter(|_| self.order == Order::Any);
                let values = Values::map(&operands, node.dtype, |cells| {
                    let cell = rule.apply(cells, overflowed);
                    unrounded.map_or(cell, |rule| cell.or(rule.apply(cells, &mut false), node.dtype))
                })?;
                self.rewrites.allow_initial_value_first(id, &operands, values)
            }
            Op::View(map) => Ok(layout::view(node, operands[0], map)),
            Op::Reshape => layout::reshape(node, operands[0]),
            Op::Pad(offsets) => layout::pad(node, operands[0], operands[1], offsets),
            Op::Concat(axis) => layout::concat(node, &operands, *axis),
            Op::Update(map) => layout::update(node, operands[0], operands[1], map),
            Op::Gather(axes) => layout::gather(node, operands[0], &operands[1..], axes),
            Op::Reduce(reducer, axes) => {
                let summation = self.rewrites.summation(id);
                let reduction =
                    Reduction { reducer: *reducer, source: operands[0], summation, pick_nan: PickNan::First };
                let values = reduction.over_axes(node, axes, overflowed)?;
                match self.rewrites.variance_centre(id) {
                    Some(centre) => self.rewrites.allow_merged_variance(id, value(centre), axes, &values),
                    None => Ok(values),
                }
            }
            Op::Fold(body, result) => fold::fold(node, body, *result, &operands, overflowed),
            Op::Window(reducer, axes) => {
                let summation = self.rewrites.summation(id);
                let reduction =
                    Reduction { reducer: *reducer, source: operands[0], summation, pick_nan: PickNan::Last };
                window::window(node, &reduction, axes, overflowed)
            }
            Op::Contract(axes) => contract::contract(node, [operands[0], operands[1]], axes, self.order, overflowed),
            Op::Barrier => Ok(operands[0].clone()),
        }?;
        self.rewrites.note_rounded_products(id, &operands, &values);
        Ok(values)
    }
}
