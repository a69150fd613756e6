//! Reducers as code: a state, with its start, its step and its merge.

use cranelift_entity::SecondaryMap;
use lanefold_graph::{DType, Fold, Op, Reducer, Scalar, ScalarOp};
use lanefold_kernel::{ANY_LANE, Binary, Builder, Compare, Convert, Elem, Value};
use lanefold_plan::{Access, Combine, ExprId, Exprs, Kind, Reduction};
use lanefold_scalar as scalar;
use smallvec::{SmallVec, smallvec};

use crate::body::{apply, leading_lanes};
use crate::emitter::{Emitter, Point};

/// The components of one reducer's state.
pub(crate) type Components = SmallVec<[Value; 2]>;

/// One reduction of a nest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Accumulator<'a> {
    pub reduction: &'a Reduction,
    pub operands: &'a [ExprId],
}

/// `a` and `b` combined, where `dtype` is the type of the first component.
pub(crate) fn merge(builder: &mut Builder, reducer: Reducer, dtype: DType, a: &[Value], b: &[Value]) -> Components {
    let op = match reducer {
        Reducer::Sum => ScalarOp::Add,
        Reducer::Prod => ScalarOp::Mul,
        Reducer::Max => ScalarOp::Max,
        Reducer::Min => ScalarOp::Min,
        Reducer::ArgMax | Reducer::ArgMin => {
            let (wins, loses) =
                (beats(builder, reducer, dtype, b[0], a[0]), beats(builder, reducer, dtype, a[0], b[0]));
            let is_earlier = builder.compare(Compare::Lt, b[1], a[1]);
            let holds = apply(builder, ScalarOp::Not, DType::Bool, DType::Bool, &[loses]);
            let wins_tie = apply(builder, ScalarOp::And, DType::Bool, DType::Bool, &[is_earlier, holds]);
            let takes = apply(builder, ScalarOp::Or, DType::Bool, DType::Bool, &[wins, wins_tie]);
            return choose(builder, takes, b, a);
        }
    };
    let merged = apply(builder, op, dtype, dtype, &[a[0], b[0]]);
    smallvec![like(builder, merged, a[0])]
}

/// Where `new` is strictly better than `old`; a NaN is better than any number.
fn beats(b: &mut Builder, reducer: Reducer, dtype: DType, new: Value, old: Value) -> Value {
    let (low, high) = if reducer == Reducer::ArgMax { (old, new) } else { (new, old) };
    if !dtype.is_float() {
        return apply(b, ScalarOp::Lt, dtype, DType::Bool, &[low, high]);
    }
    let is_no_better = apply(b, ScalarOp::Le, dtype, DType::Bool, &[high, low]);
    let is_better = apply(b, ScalarOp::Not, DType::Bool, DType::Bool, &[is_no_better]);
    let is_number = apply(b, ScalarOp::Eq, dtype, DType::Bool, &[old, old]);
    apply(b, ScalarOp::And, DType::Bool, DType::Bool, &[is_better, is_number])
}

fn choose(b: &mut Builder, mask: Value, chosen: &[Value], otherwise: &[Value]) -> Components {
    let pick = |(&chosen, &otherwise)| {
        let chosen = like(b, chosen, otherwise);
        b.select(mask, chosen, otherwise)
    };
    chosen.iter().zip(otherwise).map(pick).collect()
}

/// `value` in the type of `model`: a loop carries masks at one width.
fn like(b: &mut Builder, value: Value, model: Value) -> Value {
    b.convert(Convert::Mask, value, b.ty(model).elem)
}

impl<'a> Accumulator<'a> {
    /// The reduction that `id` is a component of, and which.
    pub fn of(exprs: &'a Exprs, id: ExprId) -> (Self, usize) {
        let Kind::Reduce { reduction, component } = &exprs[id].kind else { unreachable!("{id} is a reduction") };
        (Self { reduction, operands: &exprs[id].operands }, *component)
    }

    /// The number of components in its state.
    pub fn components(self) -> usize {
        match &self.reduction.combine {
            Combine::Merge(_) | Combine::MaxOfNumbers => self.operands.len(),
            Combine::InOrder(fold) => fold.step.outputs.len(),
        }
    }

    /// Whether its rounding error grows with each step.
    pub fn is_float_sum(self, exprs: &Exprs) -> bool {
        self.reduction.combine == Combine::Merge(Reducer::Sum) && exprs[self.operands[0]].dtype.is_float()
    }

    /// The state before any step.
    pub fn start(self, emitter: &mut Emitter<'_>, point: &Point) -> Components {
        let start = |at: usize| {
            let dtype = emitter.group.exprs[self.operands[at]].dtype;
            let value = match self.reduction.combine {
                Combine::InOrder(_) => emitter.value(self.operands[at], point),
                Combine::MaxOfNumbers => scalar::constant(&mut emitter.b, Scalar::lowest(dtype), 1),
                // If nothing beats the identity, the first position holds it.
                Combine::Merge(reducer) => scalar::constant(
                    &mut emitter.b,
                    if at == 0 { reducer.identity(dtype) } else { Scalar::zero(dtype) },
                    1,
                ),
            };
            let value = emitter.widened(value);
            let mask = Elem::Mask((emitter.b.features.vector_bits as usize / emitter.lanes()).min(32) as u8);
            if dtype == DType::Bool { emitter.b.convert(Convert::Mask, value, mask) } else { value }
        };
        (0..self.components()).map(start).collect()
    }

    /// `state` after the element at `point`.
    pub fn step(self, emitter: &mut Emitter<'_>, state: &[Value], point: &Point) -> Components {
        let exprs = &emitter.group.exprs;
        let is_first = matches!(self.reduction.combine, Combine::Merge(_)) && self.start(emitter, point)[..] == *state;
        let mut values = |ids: &[ExprId]| -> Components {
            let value = |&id: &ExprId| {
                let value = emitter.value(id, point);
                emitter.widened(value)
            };
            ids.iter().map(value).collect()
        };
        let first = &exprs[self.operands[0]];
        let next = match self.reduction.combine {
            Combine::InOrder(ref fold) => {
                let elements = values(&self.operands[state.len()..]);
                return fold_step(emitter, fold, state, &elements);
            }
            Combine::Merge(Reducer::Sum) if first.kind == Kind::Map(ScalarOp::Mul) => {
                let factors = values(&first.operands);
                match first.dtype.is_float() {
                    true => smallvec![emitter.b.mul_add(factors[0], factors[1], state[0])],
                    false => {
                        let product = apply(&mut emitter.b, ScalarOp::Mul, first.dtype, first.dtype, &factors);
                        merge(&mut emitter.b, Reducer::Sum, first.dtype, state, &[product])
                    }
                }
            }
            // Nothing has been seen yet. A float sum still adds its zero, which makes a sum of negative zeros positive.
            Combine::Merge(_) if is_first && !self.is_float_sum(exprs) => {
                let element = values(self.operands);
                std::iter::zip(element, state).map(|(new, &old)| like(&mut emitter.b, new, old)).collect()
            }
            Combine::Merge(reducer) if reducer.gives_positions() && self.positions_rise(exprs) => {
                let element = values(self.operands);
                let wins = beats(&mut emitter.b, reducer, first.dtype, element[0], state[0]);
                let mut next = choose(&mut emitter.b, wins, &element, state);
                if first.dtype.is_integer() && first.dtype.bytes() < 8 {
                    let op = if reducer == Reducer::ArgMax { ScalarOp::Max } else { ScalarOp::Min };
                    next[0] = apply(&mut emitter.b, op, first.dtype, first.dtype, &[state[0], element[0]]);
                }
                next
            }
            Combine::Merge(_) | Combine::MaxOfNumbers => {
                let element = values(self.operands);
                self.merge(emitter, state, &element)
            }
        };
        let is_across = emitter.vector.is_some_and(|vector| self.reduction.axes.contains(vector.axis));
        if !is_across || point.active == emitter.lanes() || self.adds_loads(emitter) {
            return next;
        }
        let ty = emitter.b.ty(state[0]);
        let is_active = leading_lanes(&mut emitter.b, ty, point.active);
        choose(&mut emitter.b, is_active, &next, state)
    }

    /// Whether it sums contiguous loads, whose inactive lanes are zero already.
    fn adds_loads(self, emitter: &Emitter<'_>) -> bool {
        let (exprs, mut term) = (&emitter.group.exprs, self.operands[0]);
        while matches!(exprs[term].kind, Kind::Map(ScalarOp::Cast | ScalarOp::Relabel)) {
            term = exprs[term].operands[0];
        }
        let axis = exprs.access(term).filter(|_| exprs[term].operands.is_empty()).and_then(Access::contiguous_axis);
        self.reduction.combine == Combine::Merge(Reducer::Sum) && axis == emitter.vector.map(|vector| vector.axis)
    }

    /// Whether each step is at a later position than all before it, so that a tie never wins.
    fn positions_rise(self, exprs: &Exprs) -> bool {
        let mut axes = self.reduction.axes.iter();
        let (Some(axis), None) = (axes.next(), axes.next()) else { return false };
        matches!(&exprs[self.operands[1]].kind, Kind::Index(position) if position.coefficient(axis) > 0)
    }

    /// Two states combined.
    pub fn merge(self, emitter: &mut Emitter<'_>, a: &[Value], b: &[Value]) -> Components {
        match self.reduction.combine {
            Combine::Merge(reducer) => {
                merge(&mut emitter.b, reducer, emitter.group.exprs[self.operands[0]].dtype, a, b)
            }
            Combine::MaxOfNumbers => smallvec![emitter.b.binary(Binary::Max, b[0], a[0])],
            Combine::InOrder(_) => unreachable!("a fold is never divided"),
        }
    }

    /// The lanes of each of `states` combined into one, by halves: lane `i` of the result belongs to `states[i]`.
    /// There are no more states than lanes. They share registers as they shrink, which saves most of the shuffles.
    pub fn merge_lanes(self, emitter: &mut Emitter<'_>, states: &[&[Value]]) -> Components {
        let ty = emitter.b.ty(states[0][0]);
        let lanes = usize::from(ty.lanes);
        // Each register, with the state that each of its lanes belongs to.
        let mut registers: Vec<(Components, Vec<usize>)> =
            states.iter().enumerate().map(|(at, &state)| (state.into(), vec![at; lanes])).collect();
        for half in (0..lanes.ilog2()).rev().map(|power| 1usize << power) {
            let mut merge_pair = |pair: &[(Components, Vec<usize>)]| {
                let (a, b, lanes) = (&pair[0], &pair[pair.len() - 1], pair[0].1.len());
                // Shuffles that stay within 128 bits are the cheap ones.
                let block = Some(128 / ty.elem.bits() as usize).filter(|&block| block >= 2 * half).unwrap_or(lanes);
                let mut lows: Vec<usize> = (0..pair.len() * lanes).filter(|lane| lane & half == 0).collect();
                lows.sort_by_key(|lane| lane % lanes / block);
                let mut side = |skip: usize| -> Components {
                    let pattern = || lows.iter().map(|lane| (lane + skip) as u8);
                    a.0.iter().zip(&b.0).map(|(&a, &b)| shuffle_any(&mut emitter.b, a, b, pattern())).collect()
                };
                let (low, high) = (side(0), side(half));
                let owners = lows.iter().map(|&lane| pair[lane / lanes].1[lane % lanes]).collect();
                (self.merge(emitter, &low, &high), owners)
            };
            // An odd register out is paired with itself, so that all keep one width.
            if registers.len() > 1 && registers.len() % 2 == 1 {
                registers.push(registers[registers.len() - 1].clone());
            }
            registers = registers.chunks(2).map(&mut merge_pair).collect();
        }
        let (state, owners) = &registers[0];
        let lane_of = |at: usize| owners.iter().position(|&owner| owner == at).map_or(ANY_LANE, |lane| lane as u8);
        if (0..states.len()).all(|at| usize::from(lane_of(at)) == at) {
            return state.clone();
        }
        state.iter().map(|&value| shuffle_any(&mut emitter.b, value, value, (0..owners.len()).map(lane_of))).collect()
    }
}

/// A shuffle that takes masks too.
pub(crate) fn shuffle_any(b: &mut Builder, x: Value, y: Value, pattern: impl IntoIterator<Item = u8>) -> Value {
    let ty = b.ty(x);
    if !ty.elem.is_mask() {
        return b.shuffle(x, y, pattern);
    }
    let (one, zero) = (b.constant(ty.int(), 1), b.constant(ty.int(), 0));
    let (x, y) = (b.select(x, one, zero), b.select(y, one, zero));
    let shuffled = b.shuffle(x, y, pattern);
    let one = b.constant(b.ty(shuffled), 1);
    b.compare(Compare::Eq, shuffled, one)
}

/// The step of `fold` on `state` and `elements`.
fn fold_step(emitter: &mut Emitter<'_>, fold: &Fold, state: &[Value], elements: &[Value]) -> Components {
    let (step, rounded) = (&fold.step, fold.step.rounded());
    let mut values = SecondaryMap::with_default(state[0]);
    for (id, node) in step.nodes.iter() {
        values[id] = match node.op {
            Op::Input(at) => {
                if at < state.len() {
                    state[at]
                } else {
                    elements[at - state.len()]
                }
            }
            Op::Splat(value) => scalar::constant(&mut emitter.b, value, 1),
            Op::Map(op) => {
                let args: Components = node.operands.iter().map(|&operand| values[operand]).collect();
                let value = apply(&mut emitter.b, op, step[node.operands[args.len() - 1]].dtype, node.dtype, &args);
                if rounded.contains(id) { scalar::round(&mut emitter.b, node.dtype, value) } else { value }
            }
            _ => unreachable!("the verifier allows only maps in a fold's step"),
        };
    }
    let next = |(output, &old): (&lanefold_graph::Output, &Value)| {
        let value = emitter.widened(values[output.node]);
        like(&mut emitter.b, value, old)
    };
    step.outputs.iter().zip(state).map(next).collect()
}
