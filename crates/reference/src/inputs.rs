//! Seeded inputs for a graph.

use cranelift_entity::SecondaryMap;
use lanefold_graph::{DType, GatherAxis, Graph, Layout, Node, NodeId, Op, Reducer, Result, ScalarOp};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::format::{Format, power_of_two};
use crate::integer::range;
use crate::tensor::{Tensor, encode, is_row_major};
use crate::values::reserved;

/// The greatest magnitude of a small integer.
const MAX_SMALL_INTEGER: f64 = 8.0;
/// The standard deviation of normal values in the integer types that are wider than a byte.
const INTEGER_SPREAD: f64 = 100.0;

/// A kind of test data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Non-zero small integers, sized so that sums are exact in their type: a dropped element shows.
    Integers,
    /// Normal random values, whose sums round: a narrow accumulator shows. Bytes take their whole range.
    Normal,
    /// Normal values among which are a few zeros, subnormals, infinities, NaNs, extreme integers, and true
    /// bytes other than 1.
    Special,
}

/// One tensor of `data` for each input of `graph`. Inputs that are used as indices stay in range.
pub fn seeded_inputs(graph: &Graph, data: Data, seed: u64) -> Result<Vec<Tensor>> {
    Sampler::new(graph).draw(data, seed)
}

/// All that a graph's [`seeded_inputs`] depend on, so that graphs with equal samplers can share them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sampler {
    layouts: Vec<Layout>,
    index_limits: Vec<Option<usize>>,
    greatest: i64,
}

impl Sampler {
    /// That of `graph`.
    pub fn new(graph: &Graph) -> Self {
        let layouts = graph.inputs.clone();
        Self { layouts, index_limits: index_limits(graph), greatest: greatest_small_integer(graph) }
    }

    /// One tensor of `data` for each input.
    pub fn draw(&self, data: Data, seed: u64) -> Result<Vec<Tensor>> {
        let mut random = SmallRng::seed_from_u64(seed);
        let draw = |(layout, &index_limit): (&Layout, &Option<usize>)| {
            let (dtype, count) = (layout.dtype, layout.elements());
            // Special values grow rare in large tensors, so that not every reduction over them is NaN.
            let special_share = if data == Data::Special { (count as f64).powf(-0.6) } else { 0.0 };
            let mut bits = reserved(count)?;
            bits.extend((0..count).map(|_| match index_limit {
                Some(limit) => random.random_range(0..(limit as i128).min(range(dtype).1 + 1) as u64),
                None if data == Data::Special && random.random_bool(special_share) => special(&mut random, dtype),
                None if dtype == DType::Bool => random.random_range(0..2),
                None if data == Data::Integers => small_integer(&mut random, dtype, self.greatest),
                None => normal(&mut random, dtype),
            }));
            as_stored(Tensor::from_bits(dtype, &layout.shape, bits), layout)
        };
        self.layouts.iter().zip(&self.index_limits).map(draw).collect()
    }
}

/// `tensor` as `layout` holds it: elements that share memory, as along a zero stride, become equal.
fn as_stored(tensor: Tensor, layout: &Layout) -> Result<Tensor> {
    if is_row_major(layout) {
        return Ok(tensor);
    }
    let length = (layout.span().end - layout.span().start) as usize;
    let mut memory = reserved(length)?;
    memory.resize(length, 0);
    tensor.write(layout, &mut memory);
    Ok(Tensor::read(layout, &memory))
}

fn small_integer(random: &mut SmallRng, dtype: DType, greatest: i64) -> u64 {
    let size = random.random_range(1..=greatest);
    let value = if dtype.is_unsigned() || random.random() { size } else { -size };
    if dtype.is_float() { encode(value as f64, dtype) } else { value as u64 }
}

fn normal(random: &mut SmallRng, dtype: DType) -> u64 {
    if dtype.bytes() == 1 {
        return random.random();
    }
    // The Box-Muller transform.
    let radius = (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt();
    let value = radius * (std::f64::consts::TAU * random.random::<f64>()).cos();
    match dtype {
        _ if dtype.is_float() => encode(value, dtype),
        _ if dtype.is_signed() => (value * INTEGER_SPREAD).round() as i64 as u64,
        _ => (value.abs() * INTEGER_SPREAD).round() as u64,
    }
}

fn special(random: &mut SmallRng, dtype: DType) -> u64 {
    if !dtype.is_float() {
        let ((least, greatest), any) = (range(dtype), random.random());
        return *[0, -1, 1, least, greatest, any].choose(random).unwrap_or(&0) as u64;
    }
    let subnormal = 3.0 * power_of_two(Format::of(dtype).least_bit());
    let size = *[0.0, 1.0, subnormal, f64::INFINITY, f64::NAN].choose(random).unwrap_or(&0.0);
    encode(if random.random() { size } else { -size }, dtype)
}

/// The greatest magnitude at which the graph's float sums of integers of random sign are exact in their types.
fn greatest_small_integer(graph: &Graph) -> i64 {
    let limit = |node: &Node| {
        let source = &graph[*node.operands.first()?];
        let factors = match node.op {
            Op::Contract(_) => 2,
            Op::Reduce(Reducer::Sum, _) if source.op == Op::Map(ScalarOp::Mul) => 2,
            Op::Reduce(Reducer::Sum, _) => 1,
            Op::Reduce(Reducer::Prod, _) | Op::Window(Reducer::Prod, _) => source.elements() / node.elements(),
            _ => return None,
        };
        let count = (source.elements() / node.elements()) as f64;
        let room = |dtype: DType| power_of_two(Format::of(dtype).precision);
        // Every partial sum must fit the accumulator, but only the result, out to four deviations, the stored type.
        let greatest_term = (room(node.dtype.compute()) / count).min(room(node.dtype) / (4.0 * count.sqrt()));
        node.dtype.is_float().then(|| greatest_term.powf(1.0 / factors as f64))
    };
    graph.nodes.values().filter_map(limit).fold(MAX_SMALL_INTEGER, f64::min).max(1.0) as i64
}

/// For each input that reaches a gather's index through integer operations, the least extent that it indexes.
fn index_limits(graph: &Graph) -> Vec<Option<usize>> {
    let mut limits: SecondaryMap<NodeId, Option<usize>> = SecondaryMap::new();
    let mut of_inputs = vec![None; graph.inputs.len()];
    for (id, node) in graph.nodes.iter().rev() {
        let inherited = limits[id];
        let mut restrict = |operand: NodeId, limit: usize| {
            if graph[operand].dtype.is_integer() {
                limits[operand] = Some(limits[operand].map_or(limit, |known| known.min(limit)));
            }
        };
        let passed_on = match &node.op {
            Op::Input(number) => {
                of_inputs[*number] = inherited;
                continue;
            }
            Op::Gather(axes) => {
                let extents = axes.iter().zip(&graph[node.operands[0]].shape);
                let indexed = extents.filter(|(axis, _)| **axis == GatherAxis::Indexed);
                node.operands[1..].iter().zip(indexed).for_each(|(&index, (_, &extent))| restrict(index, extent));
                &node.operands[..1]
            }
            Op::Reduce(reducer, _) | Op::Window(reducer, _) if reducer.gives_positions() => &[],
            _ => &node.operands[..],
        };
        if let Some(limit) = inherited {
            passed_on.iter().for_each(|&operand| restrict(operand, limit));
        }
    }
    of_inputs
}
