//! The form in which elements are merged, and the expressions that lead into it and out of it.
//!
//! A maximum that keeps NaNs takes three instructions on floats and one on integers. So where an element is merged many
//! times it becomes a *key*: a signed integer that orders as the float does, with every NaN above infinity. A key of 16
//! bits also fills twice the lanes. Where positions are wanted, a *rank* beside the key settles ties.

use lanefold_graph::ScalarOp::{self, *};
use lanefold_graph::{Affine, DType, Reducer, Scalar};
use rustc_hash::FxHashMap;

use super::pooling::Pooling;
use super::stage::Monoid;
use crate::{Access, ExprId, Exprs, Kind, Operands, Store};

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
    /// A key and a rank, where the lesser rank wins a tie.
    Ranked,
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

    /// An `integer` that is greater where `x` is better, and the same for equal numbers and for all NaNs.
    fn merit(&mut self, x: ExprId, prefers_less: bool, integer: DType) -> ExprId {
        let dtype = self.0[x].dtype.compute();
        if dtype.is_float() {
            let x = self.convert(Relabel, x, dtype);
            let zero = self.number(x, 0);
            // Either way, minus zero becomes zero.
            let x = self.of(if prefers_less { Sub } else { Add }, &[zero, x]);
            let bits = self.convert(Bitcast, x, signed(dtype));
            let key = self.mirrored(bits, dtype);
            let key = self.with(Min, key, Scalar::highest(dtype).bits as i64 + 1);
            return self.convert(Cast, key, integer);
        }
        let merit = self.convert(Cast, x, integer);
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

/// The type of keys and ranks where positions are wanted.
fn rank_dtype(pooling: &Pooling) -> DType {
    let positions = pooling.dims.iter().map(|dim| dim.windows.sources as i64).fold(1, i64::saturating_mul);
    let is_narrow = pooling.group.exprs[pooling.source].dtype.bytes() <= 4 && positions <= rank_bias(DType::I32);
    if is_narrow { DType::I32 } else { DType::I64 }
}

/// How far the rank of a number lies below its position, so that it wins a tie with the identity's zero. The rank of a
/// NaN has the opposite bits.
fn rank_bias(dtype: DType) -> i64 {
    1 << (8 * dtype.bytes() - 2)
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
    /// The instructions that make a key, and a key with a rank.
    pub const KEY_COST: usize = 3;
    pub const RANK_COST: usize = 10;

    /// The bytes of the widest component of the state that `pooling` will have.
    pub fn bytes(pooling: &Pooling) -> usize {
        let dtype = pooling.group.exprs[pooling.source].dtype;
        match pooling.reducer.gives_positions() {
            true => rank_dtype(pooling).bytes(),
            false if copies_halves(pooling) => dtype.bytes(),
            false => dtype.compute().bytes(),
        }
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
        let identity = [first, Scalar::zero(dtype)][..source.len()].to_vec();
        Self { monoid: Monoid { reducer, identity }, source, form }
    }

    /// The state for positions. As in PyTorch, the first of equal numbers wins, and the last of several NaNs.
    fn ranked(pooling: &mut Pooling) -> (Form, Reducer, Vec<ExprId>) {
        let (mut position, mut positions) = (Affine::default(), 1);
        for dim in pooling.dims.iter().rev() {
            position.add_term(dim.source, positions);
            positions *= dim.windows.sources as i64;
        }
        let (x, dtype) = (pooling.source, rank_dtype(pooling));
        let mut math = Arithmetic(&mut pooling.group.exprs);
        let merit = math.merit(x, pooling.reducer == Reducer::ArgMin, dtype);
        let rank = if math.0[x].dtype.is_float() {
            position.offset = -rank_bias(dtype);
            let rank = math.0.add(Kind::Index(position), &[], dtype);
            let (is_nan, reversed) = (math.of(Ne, &[x, x]), math.of(Not, &[rank]));
            math.of(Select, &[is_nan, reversed, rank])
        } else {
            // A reducing nest would take a bare index never to win a tie, even with the identity.
            let position = math.0.add(Kind::Index(position), &[], dtype);
            math.with(Sub, position, rank_bias(dtype))
        };
        (Form::Ranked, Reducer::ArgMax, vec![merit, rank])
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
            Form::Ranked => {
                let reversed = math.of(Not, &[reduced[1]]);
                let rank = math.of(Min, &[reduced[1], reversed]);
                let position = math.with(Add, rank, rank_bias(self.monoid.dtype()));
                math.convert(Cast, position, dtype)
            }
        };
        let mut values: Vec<ExprId> = stores.iter().map(|store| store.value).collect();
        math.0.substitute(&mut values, &[(window, result)].into_iter().collect());
        stores.into_iter().zip(values).map(|(store, value)| Store { value, ..store }).collect()
    }
}
