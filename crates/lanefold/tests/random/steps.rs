//! The steps that a random graph grows by. Each takes a value and makes a new one.

use lanefold_graph::ScalarOp::{self, *};
use lanefold_graph::{
    Affine, Builder, DType, Destination, Error, ErrorKind, Fold, GatherAxis, IndexMap, Layout, NodeId, Op, Operand,
    ReduceOptions, Reducer, Reduction, Result, Scalar, Shape, WindowAxis, WindowSpan,
};
use rand::Rng;
use rand::seq::SliceRandom;

use crate::generate::Generator;
use crate::shapes;

/// A kind of step.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    /// How often it is chosen.
    pub weight: usize,
    pub step: fn(&mut Generator, NodeId) -> Result<NodeId>,
}

pub static KINDS: [Kind; 15] = [
    Kind { name: "arithmetic", weight: 8, step: arithmetic },
    Kind { name: "map", weight: 7, step: map },
    Kind { name: "cast", weight: 3, step: cast },
    Kind { name: "view", weight: 6, step: view },
    Kind { name: "reshape", weight: 3, step: reshape },
    Kind { name: "pad", weight: 2, step: pad },
    Kind { name: "concat", weight: 2, step: concat },
    Kind { name: "update", weight: 2, step: update },
    Kind { name: "gather", weight: 2, step: gather },
    Kind { name: "reduce", weight: 8, step: reduce },
    Kind { name: "norm", weight: 4, step: norm },
    Kind { name: "fold", weight: 1, step: fold },
    Kind { name: "window", weight: 4, step: window },
    Kind { name: "contract", weight: 4, step: contract },
    Kind { name: "barrier", weight: 1, step: |g, x| g.b.barrier(x) },
];

/// Refuses the step unless its operand suits it.
fn require(suits: bool) -> Result<()> {
    if suits { Ok(()) } else { Err(Error::new(ErrorKind::Value, "the step does not suit its operand")) }
}

fn signed(axes: &[usize]) -> Vec<i64> {
    axes.iter().map(|&axis| axis as i64).collect()
}

/// One of the axes of `x`.
fn axis_of(g: &mut Generator, x: NodeId) -> Result<usize> {
    let rank = g.b[x].shape.len();
    require(rank > 0)?;
    Ok(g.random.random_range(0..rank))
}

fn apply_one_of(g: &mut Generator, x: NodeId, ops: &[ScalarOp]) -> Result<NodeId> {
    let (dtype, shape) = (g.b[x].dtype, g.shape(x));
    let fitting: Vec<ScalarOp> =
        ops.iter().copied().filter(|op| op.accepts(dtype) && op.result_dtype(dtype).is_some()).collect();
    let op = g.pick(&fitting);
    // Mostly stay inside a function's domain, because a NaN hides whatever comes after it.
    let x = match op {
        _ if g.chance(0.15) || !dtype.is_float() => x,
        Sqrt | Rsqrt | Log | Log2 | Log10 | Log1p | Pow => g.b.map(Abs, &[x])?,
        Asin | Acos | Atanh => g.b.map(Tanh, &[x])?,
        Acosh => g.b.map(Cosh, &[x])?,
        _ => x,
    };
    let mut operands = vec![x];
    if op.arity() > 1 {
        operands.push(g.partner(dtype, &shape)?);
        operands.shuffle(&mut g.random);
    }
    if op == Select {
        let compared = g.partner(dtype, &shape)?;
        operands.insert(0, if g.chance(0.7) { g.b.map(Lt, &[x, compared])? } else { g.partner(DType::Bool, &shape)? });
    }
    g.b.map(op, &operands)
}

fn arithmetic(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    apply_one_of(g, x, &[Add, Add, Sub, Mul, Mul, Max, Neg, Select])
}

fn map(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    apply_one_of(g, x, ScalarOp::ALL)
}

fn cast(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let dtype = g.dtype();
    match g.random.random_range(0..8) {
        0 => g.b.bitcast(x, dtype),
        1 => g.b.relabel(x, dtype),
        _ => g.b.cast(x, dtype),
    }
}

/// A strided, perhaps reversed, part of each axis of `shape`, with the axes perhaps permuted and some dropped.
fn slice(g: &mut Generator, shape: &[usize]) -> (Shape, IndexMap) {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    if g.chance(0.4) {
        order.shuffle(&mut g.random);
    }
    let (mut sliced, mut map) = (Shape::new(), vec![Affine::default(); shape.len()]);
    for axis in order {
        let extent = shape[axis];
        let (mut first, mut count, mut step) = (0, extent, 1);
        if extent > 0 && g.chance(0.4) {
            step = g.pick(&[1, 1, 1, 2, 3]);
            first = g.random.random_range(0..extent) / g.pick(&[1, 2, 100]);
            count = (extent - first).div_ceil(step);
            count -= g.random.random_range(0..count) / g.pick(&[1, 2, 100]);
        }
        map[axis] = match g.random.random_range(0..12) {
            0 if count > 0 => {
                map[axis] = Affine::constant(first as i64);
                continue;
            }
            1 | 2 => Affine::stepped(sliced.len(), -(step as i64), extent as i64 - 1 - first as i64),
            _ => Affine::stepped(sliced.len(), step as i64, first as i64),
        };
        sliced.push(count);
    }
    (sliced, map)
}

fn view(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let mut shape = g.shape(x);
    match g.random.random_range(0..12) {
        0 | 1 => {
            let at = g.random.random_range(0..=shape.len());
            let x = g.b.rearrange(x, |view| view.expand_dims(&[at as i64]))?;
            shape.insert(at, g.extent(g.b[x].elements()));
            g.b.rearrange(x, |view| view.broadcast_to(&shape))
        }
        2 => g.b.rearrange(x, |view| view.diagonal(g.random.random_range(-1..=1), [-2, -1])),
        3 | 4 => g.b.rearrange(x, |view| Ok(view.transpose())),
        5 => {
            // Overlapping windows along one axis, as a new last axis.
            let (axis, size) = (axis_of(g, x)?, g.pick(&[2, 3, 5]));
            require(shape[axis] >= size)?;
            let mut map: IndexMap = (0..shape.len()).map(Affine::axis).collect();
            map[axis].add_term(shape.len(), 1);
            shape[axis] -= size - 1;
            shape.push(size);
            g.b.view(x, &shape, map)
        }
        _ => {
            let (shape, map) = slice(g, &shape);
            g.b.view(x, &shape, map)
        }
    }
}

/// Merges a run of axes, and perhaps splits the result differently.
fn reshape(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let shape = g.shape(x);
    let first = axis_of(g, x)?.min(shape.len().saturating_sub(2));
    let end = g.random.random_range((first + 2).min(shape.len())..=shape.len());
    let merged: usize = shape[first..end].iter().product();
    let divisors: Vec<usize> = (1..=64).filter(|divisor| merged.is_multiple_of(*divisor)).collect();
    let divisor = g.pick(&divisors);
    let middle = g.pick(&[&[merged][..], &[divisor, merged / divisor], &[merged / divisor, divisor]]).to_vec();
    g.b.reshape_exact(x, &[&shape[..first], &middle, &shape[end..]].concat())
}

fn pad(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let width = |g: &mut Generator| g.pick(&[0, 0, 0, 0, 1, 1, 2, 3, 9, 17]);
    let widths: Vec<(usize, usize)> = g.shape(x).iter().map(|_| (width(g), width(g))).collect();
    let fill = g.partner(g.b[x].dtype, &[])?;
    g.b.pad_exact(x, &widths, fill)
}

fn concat(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let axis = axis_of(g, x)?;
    let mut parts = vec![x];
    for _ in 0..g.pick(&[1, 1, 1, 2, 5]) {
        let mut shape = g.shape(x);
        if g.chance(0.6) {
            shape[axis] = shapes::extent(&mut g.random, shape[axis] + 2);
        }
        let part = g.partner(g.b[x].dtype, &shape)?;
        parts.push(if g.chance(0.3) { g.b.map(Max, &[part, part])? } else { part });
    }
    parts.shuffle(&mut g.random);
    g.b.concat_exact(&parts, axis)
}

fn update(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let base = if g.chance(0.4) { g.values[0] } else { x };
    let (shape, map) = slice(g, &g.shape(base));
    let mut value = g.partner(g.b[base].dtype, &shape)?;
    if g.chance(0.5) {
        // The new part depends on the old one, either in place or reversed.
        let old = g.b.view(base, &shape, map.clone())?;
        let old = if g.chance(0.3) { g.b.rearrange(old, |view| view.flip(None))? } else { old };
        value = g.b.map(Add, &[old, value])?;
    }
    let updated = g.b.update(base, value, map)?;
    let mut root = base;
    while let Op::Update(_) = g.b[root].op {
        root = g.b[root].operands[0];
    }
    if let (Op::Input(number), true) = (g.b[root].op.clone(), g.chance(0.7)) {
        g.written.push((updated, number));
    }
    Ok(updated)
}

fn gather(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let (axis, source) = (axis_of(g, x)?, g.shape(x));
    require(!source.contains(&0))?;
    let mut shape = source.clone();
    shape[axis] = g.extent(g.b[x].elements() / source[axis]);
    let index = |g: &mut Generator, shape: &[usize], extent: usize| {
        let dtype = g.pick(&[DType::I64, DType::I64, DType::I32, DType::U8]);
        let index = g.input(dtype, shape)?;
        let index = g.b.cast(index, DType::I64)?;
        if g.chance(0.8) {
            Ok(index)
        } else {
            g.b.elementwise("subtract", &[index.into(), Operand::Int(extent as i128)])
        }
    };
    match g.random.random_range(0..7) {
        0 | 1 => {
            let indices = index(g, &shape[axis..=axis], source[axis])?;
            g.b.take(x, indices, Some(axis as i64))
        }
        2..=4 => {
            let indices = index(g, &shape, source[axis])?;
            g.b.take_along_axis(x, indices, Some(axis as i64))
        }
        5 => {
            let best = g.b.reduce(Reducer::ArgMax, x, &[axis])?;
            let best = g.b.rearrange(best, |view| view.expand_dims(&[axis as i64]))?;
            g.b.take_along_axis(x, best, Some(axis as i64))
        }
        _ => {
            let indices: Result<Vec<NodeId>> = source.iter().map(|&extent| index(g, &shape[axis..], extent)).collect();
            g.b.gather(x, vec![GatherAxis::Indexed; source.len()], &indices?)
        }
    }
}

/// A reducer for `count` elements of `x`; a long product of floats would overflow.
fn reducer(g: &mut Generator, x: NodeId, count: usize) -> Reducer {
    use Reducer::*;
    match g.pick(&[Sum, Sum, Sum, Sum, Max, Max, Min, ArgMax, ArgMin, Prod]) {
        Sum | Prod if g.b[x].dtype == DType::Bool => Max,
        Prod if g.b[x].dtype.is_float() && count > 40 => Sum,
        reducer => reducer,
    }
}

fn reduce(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let shape = g.shape(x);
    let axes = shapes::axes(&mut g.random, shape.len());
    let count = axes.iter().map(|&axis| shape[axis]).product();
    if g.chance(0.2) {
        // A second result of the same pass.
        let reducer = reducer(g, x, count);
        let other = g.b.reduce(reducer, x, &axes)?;
        g.values.push(other);
    }
    let reducer = reducer(g, x, count);
    let reduced = g.b.reduce(reducer, x, &axes)?;
    if g.chance(0.6) {
        return Ok(reduced);
    }
    let kept = g.b.rearrange(reduced, |view| view.expand_dims(&signed(&axes)))?;
    if g.chance(0.3) {
        return Ok(kept);
    }
    let kept = g.b.cast(kept, g.b[x].dtype)?;
    let spread = g.b.rearrange(kept, |view| view.broadcast_to(&shape))?;
    let op = g.pick(&[Sub, Sub, Mul, Max]);
    g.b.map(op, &[x, spread])
}

fn norm(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let x = g.float(x)?;
    let (dtype, shape) = (g.b[x].dtype, g.shape(x));
    let axes = signed(&shapes::axes(&mut g.random, shape.len()));
    require(!axes.is_empty())?;
    let parameter = |g: &mut Generator| g.chance(0.6).then(|| g.partner(dtype, &shape[shape.len() - 1..])).transpose();
    let eps = Operand::Float(1e-5);
    match g.random.random_range(0..9) {
        0 | 1 => g.b.softmax(x, &axes),
        2 => g.b.log_softmax(x, &axes),
        3 | 4 => {
            let (weight, bias) = (parameter(g)?, parameter(g)?);
            g.b.layer_norm(x, weight, bias, eps)
        }
        5 => {
            let weight = parameter(g)?;
            g.b.rms_norm(x, weight, eps)
        }
        _ => {
            let reduction = g.pick(&[Reduction::Mean, Reduction::Var, Reduction::Std, Reduction::LogSumExp]);
            let options = ReduceOptions { axes: Some(axes), keepdims: g.chance(0.5), ..Default::default() };
            g.b.reduction(reduction, x, &options)
        }
    }
}

/// A fold whose result depends on the order, with one state or two coupled ones.
fn fold(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let (dtype, shape) = (g.b[x].dtype, g.shape(x));
    let axes = shapes::axes(&mut g.random, shape.len());
    let kept: Shape = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
    let count = g.pick(&[1, 2]);
    let mut step = Builder::new();
    let arguments = (0..=count).map(|_| step.input(Layout::row_major(dtype, &[]))).collect::<Result<Vec<_>>>()?;
    let (last, element) = (arguments[count - 1], arguments[count]);
    let decay = step.splat(Scalar::from_f64(dtype, if dtype.is_float() { 0.5 } else { 3.0 }), &[])?;
    let decayed = step.map(Mul, &[arguments[0], decay])?;
    let next = step.map(g.pick(&[Add, Sub, Max]), &[element, decayed])?;
    step.output(next, Destination::Fresh)?;
    if count == 2 {
        let rose = step.map(Lt, &[arguments[0], next])?;
        let latest = step.map(Select, &[rose, element, last])?;
        step.output(latest, Destination::Fresh)?;
    }
    let states = (0..count).map(|_| g.partner(dtype, &kept)).collect::<Result<Vec<_>>>()?;
    let results = g.b.fold(Fold { step: step.finish(), axes: axes.into() }, &states, &[x])?;
    g.values.extend(&results[1..]);
    Ok(results[0])
}

fn window(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let mut shape = g.shape(x);
    require(!shape.is_empty() && !shape.contains(&0))?;
    let mut axes = shapes::axes(&mut g.random, shape.len());
    axes.drain(..axes.len().saturating_sub(3));
    let (adaptive, mut taps) = (g.chance(0.15), 1);
    let mut windows = Vec::new();
    for axis in axes {
        let extent = shape[axis];
        if adaptive {
            shape[axis] = shapes::extent(&mut g.random, extent + 1);
            taps *= extent.div_ceil(shape[axis]) + 1;
            windows.push(WindowAxis { axis, span: WindowSpan::Adaptive });
            continue;
        }
        let size = g.pick(&[1, 2, 2, 3, 3, 3, 4, 5, 7, 9, 13, 40]).min(2 * extent);
        let (stride, dilation) = (g.pick(&[1, 1, 1, 2, 2, 3, size]), g.pick(&[1, 1, 1, 1, 2, 3]).min(extent));
        let (padding, reach) = (g.random.random_range(0..=size / 2), (size - 1) * dilation + 1);
        require(extent + 2 * padding >= reach)?;
        // As under `ceil_mode`, a last window may hang over the end, but starts inside the tensor.
        let overhang = g.pick(&[0, stride - 1]);
        shape[axis] = ((extent + 2 * padding - reach + overhang) / stride + 1).min((extent + padding).div_ceil(stride));
        taps *= size;
        windows.push(WindowAxis { axis, span: WindowSpan::Sliding { size, stride, dilation, padding } });
    }
    require(taps * shape.iter().product::<usize>() <= 4_000_000)?;
    let reducer = reducer(g, x, taps);
    g.b.window(reducer, x, windows, &shape)
}

fn contract(g: &mut Generator, x: NodeId) -> Result<NodeId> {
    let (dtype, shape) = (g.b[x].dtype, g.shape(x));
    require(!shape.is_empty() && dtype != DType::Bool)?;
    let rank = shape.len();
    let other = if dtype.bytes() == 1 { g.pick(&[DType::I8, DType::U8]) } else { dtype };
    let result = match dtype {
        DType::I8 | DType::U8 | DType::I16 if g.chance(0.8) => Some(DType::I32),
        DType::F16 | DType::BF16 if g.chance(0.5) => Some(DType::F32),
        _ => None,
    };
    if g.chance(0.15) {
        let axes = shapes::axes(&mut g.random, rank);
        let y = g.partner(dtype, &shape)?;
        return g.b.contract(x, y, &axes, result.unwrap_or(dtype));
    }
    let on_the_left = rank == 1 || g.chance(0.7);
    let shared = shape[if on_the_left { rank - 1 } else { rank - 2 }];
    let free = g.extent((g.b[x].elements() / shared.max(1)).max(shared)).min(20_000_000 / g.b[x].elements().max(1));
    let batch = if g.chance(0.5) { &shape[..rank.saturating_sub(2)] } else { &[] };
    let matrix = if on_the_left { [shared, free] } else { [free, shared] };
    let y_shape = if g.chance(0.1) { vec![shared] } else { [batch, &matrix].concat() };
    require(y_shape.iter().product::<usize>() <= 1_000_000)?;
    let y = if g.chance(0.7) { g.input(other, &y_shape)? } else { g.partner(other, &y_shape)? };
    if on_the_left { g.b.matmul(x, y, result) } else { g.b.matmul(y, x, result) }
}
