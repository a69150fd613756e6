//! Evaluates expressions at a point of the open loops.
//!
//! A value that does not vary along the vector axis has one lane until something needs more.

use cranelift_entity::EntitySet;
use lanefold_graph::{DType, ScalarOp};
use lanefold_kernel::{Address, Binary, Builder, Compare, Condition, Elem, Op, Space, Type, Unary, Value};
use lanefold_plan::{AxisSet, BufferId, ExprId, Kind};
use lanefold_scalar as scalar;
use smallvec::SmallVec;

use crate::emitter::{Emitter, Point};

/// `op` on operands of type `operand`, giving `result`.
pub(crate) fn apply(b: &mut Builder, op: ScalarOp, operand: DType, result: DType, args: &[Value]) -> Value {
    if op == ScalarOp::Relabel {
        return args[0];
    }
    let lanes = args.iter().map(|&arg| b.ty(arg).lanes).max().unwrap_or(1);
    let widen = |&arg: &Value| if b.ty(arg).lanes == lanes { arg } else { b.splat(arg, lanes.into()) };
    let args: SmallVec<[Value; 3]> = args.iter().map(widen).collect();
    scalar::apply(b, op, operand, result, &args)
}

/// The mask, for lanes as wide as those of `ty`, of the first `active`.
pub(crate) fn leading_lanes(b: &mut Builder, ty: Type, active: usize) -> Value {
    let flags = b.pure(Op::Lanes((0..usize::from(ty.lanes)).map(|lane| u64::from(lane < active)).collect()), ty.int());
    let one = b.constant(ty.int(), 1);
    b.compare(Compare::Eq, flags, one)
}

impl Emitter<'_> {
    /// `value` with the lanes of the nest.
    pub fn widened(&mut self, value: Value) -> Value {
        if usize::from(self.b.ty(value).lanes) == self.lanes() { value } else { self.b.splat(value, self.lanes()) }
    }

    /// The side of `id` that the loops are on, if it is a cut along a bound axis, and so on inwards. The threads of
    /// a GPU are on no one side, and give a cut its value by a branch.
    fn uncut(&self, mut id: ExprId) -> ExprId {
        while let Kind::Cut { axis, at } = self.group.exprs[id].kind
            && self.positions[axis].local.is_some()
            && !self.b.features.gpu
        {
            id = self.group.exprs[id].operands[usize::from(self.positions[axis].segment >= at)];
        }
        id
    }

    /// Evaluates at `points` all that `roots` need and that depends only on axes which are bound already.
    pub fn hoist(&mut self, roots: &[ExprId], points: &[Point]) {
        let bound: AxisSet = (0..self.positions.len()).filter(|&axis| self.positions[axis].local.is_some()).collect();
        let (mut pending, mut seen) = (roots.to_vec(), EntitySet::new());
        while let Some(id) = pending.pop() {
            let id = self.uncut(id);
            if !seen.insert(id) {
            } else if self.group.exprs.axes(id).is_within(bound) {
                points.iter().for_each(|point| _ = self.value(id, point));
            } else {
                pending.extend(&self.group.exprs[id].operands);
            }
        }
    }

    /// `id` with as much of `point` as it depends on.
    fn key(&self, id: ExprId, point: &Point) -> (ExprId, Point) {
        let axes = self.group.exprs.axes(id);
        let varies = self.vector.is_some_and(|vector| axes.contains(vector.axis));
        let offsets = point.offsets.iter().copied().filter(|offset| axes.contains(offset.0)).collect();
        (id, if varies { Point { offsets, ..*point } } else { Point { offsets, ..Point::origin() } })
    }

    /// Whether the value of `id` at `point` is in reach.
    pub fn knows(&self, id: ExprId, point: &Point) -> bool {
        self.values.contains_key(&self.key(id, point))
    }

    /// Takes `value` as that of `id` at `point`, until the scope ends.
    pub fn assume(&mut self, id: ExprId, point: &Point, value: Value) {
        let key = self.key(id, point);
        self.values.insert(key.clone(), value);
        self.trail.push(key);
    }

    /// The value of `id` at `point`. It recurses no deeper than a group is large.
    pub fn value(&mut self, id: ExprId, point: &Point) -> Value {
        let id = self.uncut(id);
        let (exprs, key) = (&self.group.exprs, self.key(id, point));
        if let Some(&value) = self.values.get(&key) {
            return value;
        }
        let (expr, point) = (&exprs[id], &key.1);
        let args: SmallVec<[Value; 3]> = expr.operands.iter().map(|&operand| self.value(operand, point)).collect();
        let value = match &expr.kind {
            Kind::Const(value) => scalar::constant(&mut self.b, *value, 1),
            Kind::Index(function) => self.index(function, point, scalar::elem(expr.dtype)),
            Kind::Load(access) => self.load(access, point, args.first().copied()),
            &Kind::Map(op) => apply(&mut self.b, op, exprs[expr.operands[args.len() - 1]].dtype, expr.dtype, &args),
            Kind::Round => scalar::round(&mut self.b, expr.dtype, args[0]),
            Kind::ExpNonPositive => scalar::exp_nonpositive(&mut self.b, args[0]),
            &Kind::Checked { extent, status } => self.checked(args[0], extent, status, point.active),
            Kind::After => args[0],
            Kind::Cut { .. } | Kind::Reduce { .. } | Kind::Window(..) => {
                unreachable!("{id} needs loops of its own, which the plan has not given it")
            }
        };
        self.values.insert(key.clone(), value);
        self.trail.push(key);
        value
    }

    /// The value of `id` at `point`, as it is stored in `dtype`.
    pub fn stored(&mut self, id: ExprId, dtype: DType, point: &Point) -> Value {
        let value = self.value(id, point);
        scalar::to_stored(&mut self.b, dtype, value)
    }

    /// `index` counted from the start of an axis of `extent`. An active lane out of range is reported; every lane out
    /// of range gives zero.
    pub fn checked(&mut self, index: Value, extent: usize, status: BufferId, active: usize) -> Value {
        let (ty, status) = (self.b.ty(index), Address::new(Space::Global, self.pointer(status)));
        let extent = self.parameter(extent as i64);
        let b = &mut self.b;
        let extents = b.pure(Op::Convert(lanefold_kernel::Convert::FromIndex, extent), ty);
        let zero = b.constant(ty, 0);
        let (is_negative, from_end) = (b.compare(Compare::Lt, index, zero), b.add(index, extents));
        let wrapped = b.select(is_negative, from_end, index);
        let is_inside = b.compare(Compare::LtUnsigned, wrapped, extents);
        let mut is_bad = b.unary(Unary::Not, is_inside);
        if active < ty.lanes.into() {
            let is_active = leading_lanes(b, ty, active);
            is_bad = b.binary(Binary::And, is_bad, is_active);
        }
        let (any_bad, none) = (b.pure(Op::Any(is_bad), Type::INDEX), b.index(0));
        self.when(Condition(Compare::Ne, any_bad, none), Vec::new(), |this, state| {
            let b = &mut this.b;
            let (one, bad) = (b.constant(ty, 1), b.select(is_bad, index, zero));
            let flag = b.add(extents, one);
            b.store(status, flag, 1);
            b.store(status.plus(Elem::I64.bytes() as i32), bad, ty.lanes.into());
            state
        });
        self.b.select(is_inside, wrapped, zero)
    }
}
