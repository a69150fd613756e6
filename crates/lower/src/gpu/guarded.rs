//! Evaluates expressions at a site, with every access behind the site's masks and every cut behind a branch.

use std::ops::Range;

use lanefold_graph::DType;
use lanefold_kernel::{Compare, Condition, Convert, Elem, Op, Type, Value};
use lanefold_plan::{Access, AxisSet, ExprId, Kind, Store};
use lanefold_scalar as scalar;

use super::site::{Site, Spot, test};
use crate::emitter::{Emitter, Point};

/// What a branch yields.
type Yielded = Option<Value>;

impl Emitter<'_> {
    /// The condition that the one lane of `mask` is set.
    pub(super) fn holds(&mut self, mask: Value) -> Condition {
        Condition(Compare::Ne, self.b.pure(Op::Any(mask), Type::INDEX), self.b.index(0))
    }

    /// `side(true)` where `mask` is set, and `side(false)` elsewhere. A second side that yields nothing yields zeros.
    fn either(&mut self, mask: Value, mut side: impl FnMut(&mut Self, bool) -> Yielded) -> Yielded {
        let condition = self.holds(mask);
        self.b.open_side();
        let first = self.scoped(|e| side(e, true));
        let then = self.b.close_side(first.into_iter().collect());
        self.b.open_side();
        let second = self.scoped(|e| side(e, false)).or_else(|| first.map(|it| self.b.constant(self.b.ty(it), 0)));
        let otherwise = self.b.close_side(second.into_iter().collect());
        self.b.branch(condition, then, otherwise).pop()
    }
}

impl Spot {
    /// Runs `access` on as many lanes as are inside the domain, if any is. It depends on `axes`.
    fn guarded(
        &self,
        e: &mut Emitter<'_>,
        axes: AxisSet,
        mut access: impl FnMut(&mut Emitter<'_>, &Point) -> Yielded,
    ) -> Yielded {
        let mut within = |e: &mut Emitter<'_>, inside: Option<Value>, point: &Point| match inside {
            Some(inside) => e.either(inside, |e, is_inside| if is_inside { access(e, point) } else { None }),
            None => access(e, point),
        };
        let Some((is_whole, active)) = self.tail.filter(|_| self.vector.is_some_and(|it| axes.contains(it.axis)))
        else {
            return within(e, self.inside, &self.point);
        };
        let mut whole = self.clone();
        whole.require(&mut e.b, is_whole);
        e.either(whole.inside?, |e, is_whole| match is_whole {
            true => within(e, None, &self.point),
            false => within(e, self.inside, &Point { active, ..self.point.clone() }),
        })
    }

    /// What `roots` need that is neither known nor under a cut, operands first.
    fn pending(&self, e: &Emitter<'_>, roots: &[ExprId]) -> Vec<ExprId> {
        let (exprs, is_known) = (&e.group.exprs, |id| e.knows(id, &self.point));
        let mut needed =
            exprs.needed(roots.iter().copied(), |id| is_known(id) || matches!(exprs[id].kind, Kind::Cut { .. }));
        needed.retain(|&id| !is_known(id));
        needed
    }

    /// Evaluates `roots`, given the `sides` of cuts that enclosing branches have taken.
    fn evaluate_within(&self, e: &mut Emitter<'_>, roots: &[ExprId], sides: &[Range<usize>]) {
        let exprs = &e.group.exprs;
        for id in self.pending(e, roots) {
            let first = exprs[id].operands.first().copied();
            let value = match exprs[id].kind {
                Kind::Load(ref access) => {
                    let gathered = first.map(|offset| e.value(offset, &self.point));
                    // Outside the branch, the address is shared and lifted out of loops.
                    e.address(access, &self.point);
                    let stored = self.guarded(e, exprs.axes(id), |e, point| Some(e.read(access, point, gathered)));
                    stored.map(|stored| scalar::from_stored(&mut e.b, access.dtype, stored))
                }
                Kind::Checked { extent, status } => {
                    let index = e.value(exprs[id].operands[0], &self.point);
                    self.guarded(e, exprs.axes(id), |e, point| Some(e.checked(index, extent, status, point.active)))
                }
                Kind::Cut { axis, at } => self.cut(e, id, (axis, at), sides),
                _ => Some(e.value(id, &self.point)),
            };
            e.assume(id, &self.point, value.expect("each of these yields a value"));
        }
    }

    fn cut(&self, e: &mut Emitter<'_>, id: ExprId, (axis, at): (usize, usize), sides: &[Range<usize>]) -> Yielded {
        let side = |e: &mut Emitter<'_>, is_below: bool| {
            let (operand, mut sides) = (e.group.exprs[id].operands[usize::from(!is_below)], sides.to_vec());
            let Range { start, end } = sides[axis];
            sides[axis] = if is_below { start..end.min(at) } else { start.max(at)..end };
            self.evaluate_within(e, &[operand], &sides);
            let value = e.value(operand, &self.point);
            let varies = self.vector.is_some_and(|vector| e.group.exprs.axes(id).contains(vector.axis));
            // Both sides must yield one type.
            let value = if varies { e.widened(value) } else { e.b.splat(value, 1) };
            Some(if e.b.ty(value).elem.is_mask() { e.b.convert(Convert::Mask, value, Elem::Mask(8)) } else { value })
        };
        if at <= sides[axis].start || sides[axis].end <= at {
            return side(e, sides[axis].end <= at);
        }
        let (position, ahead) = self.position(&mut e.b, axis);
        let bound = e.b.index(at as i64 - ahead as i64);
        let is_below = test(&mut e.b, Compare::Lt, position, bound, e.group.axes[axis].extent);
        e.either(is_below, side)
    }

    pub fn evaluate(&self, e: &mut Emitter<'_>, roots: &[ExprId]) {
        let whole: Vec<Range<usize>> = e.group.axes.iter().map(|axis| 0..axis.extent).collect();
        self.evaluate_within(e, roots, &whole);
    }

    /// Writes `stored` elements to the part of `access` that is inside the domain.
    pub fn write(&self, e: &mut Emitter<'_>, access: &Access, stored: Value) {
        e.address(access, &self.point);
        self.guarded(e, AxisSet::in_affine(&access.address), |e, point| {
            e.write(access, point, stored, false);
            None
        });
    }
}

impl Site {
    /// Evaluates those of the values that `roots` need for which `is_wanted` holds.
    fn evaluate_some(&mut self, e: &mut Emitter<'_>, roots: &[ExprId], is_wanted: impl Fn(ExprId) -> bool) {
        self.enter(e, |e, spot| {
            let wanted: Vec<ExprId> = spot.pending(e, roots).into_iter().filter(|&id| is_wanted(id)).collect();
            spot.evaluate(e, &wanted);
        });
    }

    /// Evaluates what `roots` need that does not vary along the `inner` axes, so that the sites there can share it.
    pub fn hoist(&mut self, e: &mut Emitter<'_>, roots: &[ExprId], inner: AxisSet) {
        let exprs = &e.group.exprs;
        self.evaluate_some(e, roots, |id| !exprs.axes(id).meets(inner));
    }

    /// Issues the loads that `roots` need, so that they overlap with those of other sites.
    pub fn fetch(&mut self, e: &mut Emitter<'_>, roots: &[ExprId]) {
        let exprs = &e.group.exprs;
        self.evaluate_some(e, roots, |id| exprs.access(id).is_some() && exprs[id].operands.is_empty());
    }

    /// The value of `id` as it is stored in `dtype`.
    pub fn stored(&mut self, e: &mut Emitter<'_>, id: ExprId, dtype: DType) -> Value {
        self.enter(e, |e, spot| {
            spot.evaluate(e, &[id]);
            e.stored(id, dtype, &spot.point)
        })
    }

    /// Takes `value` as that of `id`.
    pub fn assume(&mut self, e: &mut Emitter<'_>, id: ExprId, value: Value) {
        self.enter(e, |e, spot| e.assume(id, &spot.point, value));
    }

    /// Makes `stores`, after every read that they need.
    pub fn store(&mut self, e: &mut Emitter<'_>, stores: &[Store]) {
        let values: Vec<Value> = stores.iter().map(|store| self.stored(e, store.value, store.access.dtype)).collect();
        self.enter(e, |e, spot| {
            stores.iter().zip(values).for_each(|(store, value)| spot.write(e, &store.access, value))
        });
    }
}

/// The values of `stores`.
pub(super) fn roots(stores: &[Store]) -> Vec<ExprId> {
    stores.iter().map(|store| store.value).collect()
}
