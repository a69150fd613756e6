//! The form in which elements are merged, and the expressions that lead into it and out of it.
//!
//! A maximum that keeps NaNs takes three instructions on floats and one on integers. So where an element is merged many
//! times it becomes a *key*: a signed integer that orders as the float does, with every NaN above infinity. A key of 16
//! bits also fills twice the lanes. A position is packed below its key, so that the same maximum finds it.

use lanefold_graph::ScalarOp::{self, *};
use lanefold_graph::{Affine, DType, Reducer, Scalar};
use rustc_hash::FxHashMap;

use super::pooling::Pooling;
use super::stage::Monoid;
use crate::{Access, ExprId, Exprs, Kind, Operands, Store};

/// Ranks lie this far below zero, so that an element wins its tie with the identity.
const RANK_BIAS: i64 = 1 << 62;

/// The state of a pooling.
pub(super) struct State {
    pub monoid: Monoid,
    /// Its components for one element.
    pub source: Vec<ExprId>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// The element, or a byte for a truth value.
    Plain,
    /// The key of a float of this type.
    Key(DType),
    /// A 32-bit key above a 32-bit rank, where the greater rank wins a tie.
    Packed,
    /// A key and a rank, where the lesser rank wins a tie.
    Pair,
}

/// Arithmetic in the type of its first operand.
struct Arithmetic<'e>(&'e mut Exprs);

impl Arithmetic<'_> {
    fn of(&mut self, op: ScalarOp, operands: &[ExprId]) -> ExprId {
        let dtype = if matches!(op, Lt | Eq | Ne) { DType::Bool } else { self.0[operands[operands.len() - 1]].dtype };
        self.0.map(op, operands, dtype)
    }

    fn number(&mut self, like: ExprId, number: i64) -> ExprId {
        self.0.constant(Scalar::from_i64(self.0[like].dtype, number))
    }

    fn with(&mut self, op: ScalarOp, x: ExprId, number: i64) -> ExprId {
        let number = self.number(x, number);
        self.of(op, &[x, number])
    }

    fn convert(&mut self, op: ScalarOp, x: ExprId, dtype: DType) -> ExprId {
        if self.0[x].dtype == dtype { x } else { self.0.map(op, &[x], dtype) }
    }

    /// The key of the bits of a `float`, and the reverse. Negative numbers are mirrored so that minus infinity is the
    /// least integer, and negative NaNs wrap round to the top.
    fn mirrored(&mut self, bits: ExprId, float: DType) -> ExprId {
        let infinity = self.number(bits, Scalar::highest(float).bits as i64);
        let (is_negative, mirrored) = (self.with(Lt, bits, 0), self.of(Sub, &[infinity, bits]));
        self.of(Select, &[is_negative, mirrored, bits])
    }

    fn with_sign_flipped(&mut self, bits: ExprId) -> ExprId {
        let sign = self.0.constant(Scalar::lowest(self.0[bits].dtype));
        self.of(Xor, &[bits, sign])
    }

    /// A signed integer of 32 or 64 bits that is greater where `x` is better, and the same for equal numbers or NaNs.
    fn merit(&mut self, x: ExprId, prefers_less: bool) -> ExprId {
        let dtype = self.0[x].dtype.compute();
        if dtype.is_float() {
            let x = self.convert(Relabel, x, dtype);
            let zero = self.number(x, 0);
            // Either way, minus zero becomes zero.
            let x = self.of(if prefers_less { Sub } else { Add }, &[zero, x]);
            let bits = self.convert(Bitcast, x, signed(dtype));
            let key = self.mirrored(bits, dtype);
            return self.with(Min, key, Scalar::highest(dtype).bits as i64 + 1);
        }
        let merit = self.convert(Cast, x, if dtype.bytes() == 8 { DType::I64 } else { DType::I32 });
        let merit = if dtype.is_unsigned() { self.with_sign_flipped(merit) } else { merit };
        if prefers_less { self.of(Not, &[merit]) } else { merit }
    }
}

/// The signed integer that is as wide as the float `dtype`.
fn signed(dtype: DType) -> DType {
    match dtype.bytes() {
        2 => DType::I16,
        4 => DType::I32,
        _ => DType::I64,
    }
}

/// Whether a maximum or minimum only copies 16-bit floats, and so need not widen them.
fn copies_halves(pooling: &Pooling) -> bool {
    let (exprs, dtype) = (&pooling.group.exprs, pooling.group.exprs[pooling.source].dtype);
    let is_copy = |id: ExprId| match &exprs[id].kind {
        Kind::Load(access) => access.dtype == dtype && exprs[id].operands.is_empty(),
        kind => matches!(kind, Kind::Const(_) | Kind::Cut { .. }),
    };
    matches!(pooling.reducer, Reducer::Max | Reducer::Min)
        && dtype.is_half()
        && pooling.producer().into_iter().all(is_copy)
}

/// The bits of a source for which [`copies_halves`] holds.
fn bits_of_halves(pooling: &mut Pooling) -> ExprId {
    let mut bits = FxHashMap::default();
    for id in pooling.producer() {
        let exprs = &mut pooling.group.exprs;
        let kind = match exprs[id].kind.clone() {
            Kind::Load(access) => Kind::Load(Access { dtype: DType::I16, ..access }),
            Kind::Const(value) => Kind::Const(Scalar { dtype: DType::I16, ..value }),
            cut => cut,
        };
        let operands: Operands = exprs[id].operands.iter().map(|operand| bits[operand]).collect();
        bits.insert(id, exprs.add(kind, &operands, DType::I16));
    }
    bits[&pooling.source]
}

impl State {
    /// The bytes of the widest component of the state that `pooling` will have.
    pub fn bytes(pooling: &Pooling) -> usize {
        let dtype = pooling.group.exprs[pooling.window].dtype;
        if copies_halves(pooling) { dtype.bytes() } else { dtype.compute().bytes() }
    }

    /// Adds the expressions for the state of an element, which `is_merged_often` or not.
    pub fn new(pooling: &mut Pooling, is_merged_often: bool) -> Self {
        let (reducer, source) = (pooling.reducer, pooling.source);
        let dtype = pooling.group.exprs[source].dtype;
        let halves = copies_halves(pooling).then(|| bits_of_halves(pooling));
        let mut math = Arithmetic(&mut pooling.group.exprs);
        let (form, reducer, source) = match reducer {
            Reducer::ArgMax | Reducer::ArgMin => Self::ranked(pooling),
            Reducer::Max | Reducer::Min if halves.is_some() || dtype.is_float() && is_merged_often => {
                let float = if halves.is_some() { dtype } else { dtype.compute() };
                let bits = halves.unwrap_or_else(|| {
                    let held = math.convert(Relabel, source, float);
                    math.convert(Bitcast, held, signed(float))
                });
                let bits = if reducer == Reducer::Min { math.with_sign_flipped(bits) } else { bits };
                (Form::Key(float), Reducer::Max, vec![math.mirrored(bits, float)])
            }
            _ if dtype == DType::Bool => {
                let is_any = matches!(reducer, Reducer::Max | Reducer::Sum);
                (
                    Form::Plain,
                    if is_any { Reducer::Max } else { Reducer::Min },
                    vec![math.convert(Cast, source, DType::U8)],
                )
            }
            _ => (Form::Plain, reducer, vec![math.convert(Relabel, source, dtype.compute())]),
        };
        let dtype = pooling.group.exprs[source[0]].dtype;
        let first = match reducer {
            // Plus zero would turn a minus zero into a plus zero, but only where a tile does not leave it out.
            Reducer::Sum if dtype.is_float() => Scalar::from_f64(dtype, -0.0),
            _ => reducer.identity(dtype),
        };
        let identity = [first, Scalar::zero(DType::I64)][..source.len()].to_vec();
        Self { monoid: Monoid { reducer, identity }, source, form }
    }

    /// The state for positions. As in PyTorch, the first of equal numbers wins, and the last of several NaNs.
    fn ranked(pooling: &mut Pooling) -> (Form, Reducer, Vec<ExprId>) {
        let (mut position, mut positions) = (Affine::default(), 1);
        for dim in pooling.dims.iter().rev() {
            position.add_term(dim.source, positions);
            positions *= dim.windows.sources as i64;
        }
        let (x, mut math) = (pooling.source, Arithmetic(&mut pooling.group.exprs));
        let merit = math.merit(x, pooling.reducer == Reducer::ArgMin);
        let is_packed = math.0[merit].dtype == DType::I32 && positions <= i32::MAX.into();
        let mut rank = math.0.add(Kind::Index(position), &[], if is_packed { DType::I32 } else { DType::I64 });
        if math.0[x].dtype.is_float() {
            let (is_nan, reversed) = (math.of(Ne, &[x, x]), math.of(Not, &[rank]));
            rank = math.of(Select, &[is_nan, reversed, rank]);
        }
        let merit = math.convert(Cast, merit, DType::I64);
        if !is_packed {
            return (Form::Pair, Reducer::ArgMax, vec![merit, math.with(Sub, rank, RANK_BIAS)]);
        }
        let rank = math.with(Xor, rank, i32::MAX.into());
        let rank = math.convert(Relabel, rank, DType::U32);
        let (high, low) = (math.with(Shl, merit, 32), math.convert(Cast, rank, DType::I64));
        (Form::Packed, Reducer::Max, vec![math.of(Or, &[high, low])])
    }

    /// The states `a` and `b` combined.
    pub fn merge(&self, exprs: &mut Exprs, a: &[ExprId], b: &[ExprId]) -> Vec<ExprId> {
        let mut math = Arithmetic(exprs);
        let op = match self.monoid.reducer {
            Reducer::Sum => Add,
            Reducer::Prod => Mul,
            Reducer::Max => Max,
            Reducer::Min => Min,
            Reducer::ArgMax | Reducer::ArgMin => {
                let [wins, ties, is_first] = [(Lt, [a[0], b[0]]), (Eq, [a[0], b[0]]), (Lt, [b[1], a[1]])]
                    .map(|(op, operands)| math.of(op, &operands));
                let wins_tie = math.of(And, &[ties, is_first]);
                let takes = math.of(Or, &[wins, wins_tie]);
                return a.iter().zip(b).map(|(&a, &b)| math.of(Select, &[takes, b, a])).collect();
            }
        };
        vec![math.of(op, &[a[0], b[0]])]
    }

    /// The group's stores, for a window whose state is `reduced`.
    pub fn finish(&self, pooling: &mut Pooling, reduced: &[ExprId]) -> Vec<Store> {
        let (window, mut stores) = (pooling.window, pooling.group.stores.clone());
        let mut math = Arithmetic(&mut pooling.group.exprs);
        let dtype = math.0[window].dtype;
        let result = match self.form {
            Form::Plain => math.convert(if dtype == DType::Bool { Cast } else { Relabel }, reduced[0], dtype),
            Form::Key(float) => {
                let bits = math.mirrored(reduced[0], float);
                let bits = if pooling.reducer == Reducer::Min { math.with_sign_flipped(bits) } else { bits };
                for store in stores.iter_mut().filter(|store| store.value == window && store.access.dtype == float) {
                    (store.access.dtype, store.value) = (signed(float), bits);
                }
                let held = math.convert(Bitcast, bits, float);
                math.convert(Relabel, held, dtype)
            }
            // The low half is the position, either inverted below the top bit or, for a NaN, as it is.
            Form::Packed => {
                let low = math.with(And, reduced[0], u32::MAX.into());
                let rank = math.with(Xor, low, i32::MAX.into());
                let reversed = math.with(Xor, rank, u32::MAX.into());
                math.of(Min, &[rank, reversed])
            }
            Form::Pair => {
                let rank = math.with(Add, reduced[1], RANK_BIAS);
                let reversed = math.of(Not, &[rank]);
                math.of(Max, &[rank, reversed])
            }
        };
        let mut values: Vec<ExprId> = stores.iter().map(|store| store.value).collect();
        math.0.substitute(&mut values, &[(window, result)].into_iter().collect());
        stores.into_iter().zip(values).map(|(store, value)| Store { value, ..store }).collect()
    }
}
