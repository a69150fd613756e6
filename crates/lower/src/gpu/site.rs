//! A place in the domain where a thread works, with the masks that say whether it is inside.
//!
//! Threads that are past the end of the domain run all the arithmetic, on zeros, and reach every barrier. Only their
//! accesses are skipped.

use std::mem::{replace, swap, take};

use lanefold_graph::WindowSpan;
use lanefold_kernel::{Binary, Builder, Compare, Convert, Elem, Op, Type, Value};
use lanefold_plan::gpu::{Vector, Walk};
use lanefold_plan::{AxisSet, ExprId, Role, WindowDim, Windows};
use rustc_hash::FxHashMap;

use super::divide;
use crate::body::leading_lanes;
use crate::emitter::{Emitter, Lanes, Point};

/// Positions below this are compared in 32 bits, with room for those that overshoot.
const NARROW_END: usize = 1 << 30;

/// One unit of a walk: `base + ahead`, which is below `end`.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub base: Value,
    pub ahead: usize,
    pub end: usize,
}

/// Where a site is.
#[derive(Clone)]
pub(super) struct Spot {
    /// For each axis, the start of the tile and the position in it.
    positions: Vec<(Value, Option<Value>)>,
    pub point: Point,
    pub vector: Option<Lanes>,
    /// Whether the first lane is inside the domain, unless it always is.
    pub inside: Option<Value>,
    /// If the last vector of its axis is short: whether this is another, and the lanes that the last has.
    pub tail: Option<(Value, usize)>,
}

/// A spot, and the values that are known there.
#[derive(Clone)]
pub(super) struct Site {
    pub spot: Spot,
    values: FxHashMap<(ExprId, Point), Value>,
}

/// The mask of `a op bound`, for numbers of about this `size`.
pub(super) fn test(b: &mut Builder, op: Compare, a: Value, bound: Value, size: usize) -> Value {
    let ty = Type::new(if size < NARROW_END { Elem::I32 } else { Elem::I64 }, 1);
    let [a, bound] = [a, bound].map(|index| match b.known(index) {
        Some(number) => b.constant(ty, number as u64),
        None => b.pure(Op::Convert(Convert::FromIndex, index), ty),
    });
    b.compare(op, a, bound)
}

/// The mask of `base + ahead < end`.
pub(super) fn below(b: &mut Builder, base: Value, ahead: usize, end: usize) -> Value {
    let bound = b.index(end as i64 - ahead as i64);
    test(b, Compare::Lt, base, bound, end.max(ahead))
}

/// As [`below`], for an `end` that follows from the extents of `axes`. The outermost extent is in no stride, so the
/// launch supplies such an end, and other batch sizes get the same code.
fn before_end(e: &mut Emitter<'_>, axes: AxisSet, (base, ahead): (Value, usize), end: usize) -> Value {
    if !axes.contains(0) || e.group.axes[0].role != Role::Kept {
        return below(&mut e.b, base, ahead, end);
    }
    let (position, bound) = (e.b.index_op(Binary::Add, base, ahead as i64), e.bound(end as i64));
    test(&mut e.b, Compare::Lt, position, bound, end.max(ahead))
}

impl Spot {
    /// The position along `axis`, as a value and a constant.
    pub fn position(&self, b: &mut Builder, axis: usize) -> (Value, usize) {
        let (origin, local) = self.positions[axis];
        (b.add(origin, local.expect("the axis is bound")), self.point.ahead(axis))
    }

    /// Leaves the domain wherever `mask` is clear.
    pub fn require(&mut self, b: &mut Builder, mask: Value) {
        self.inside = Some(self.inside.map_or(mask, |inside| b.binary(Binary::And, inside, mask)));
    }

    /// The mask of the lanes that are inside the domain, unless all always are.
    pub fn lanes_inside(&self, b: &mut Builder) -> Option<Value> {
        let lanes = self.point.active;
        let inside = self.inside.map(|inside| b.splat(inside, lanes));
        let Some((is_whole, rest)) = self.tail else { return inside };
        let (is_whole, leading) = (b.splat(is_whole, lanes), leading_lanes(b, Type::new(Elem::I32, lanes), rest));
        let present = b.binary(Binary::Or, is_whole, leading);
        Some(inside.map_or(present, |inside| b.binary(Binary::And, inside, present)))
    }
}

impl Site {
    /// The site at which no axis is bound yet, with vectors of this kind to come.
    pub fn new(e: &mut Emitter<'_>, vector: Option<Vector>) -> Self {
        let positions = vec![(e.b.index(0), None); e.group.axes.len()];
        let spot = Spot { positions, point: Point::origin(), vector: None, inside: None, tail: None };
        Self { spot, values: FxHashMap::default() }.with_vector(vector)
    }

    /// This site, which does not depend on the axis of `vector` yet, with vectors of that kind to come.
    pub fn with_vector(mut self, vector: Option<Vector>) -> Self {
        self.spot.vector = vector.map(|Vector { axis, lanes }| Lanes { axis, count: lanes });
        self.spot.point.active = vector.map_or(1, |vector| vector.lanes);
        self
    }

    /// The site at `unit` of `walk`, within this one.
    pub fn at(&self, e: &mut Emitter<'_>, walk: &Walk, Unit { base, ahead, end }: Unit) -> Self {
        let mut site = self.clone();
        let (spot, zero) = (&mut site.spot, e.b.index(0));
        if end > walk.units() {
            let is_inside = before_end(e, walk.axes(), (base, ahead), walk.units());
            spot.require(&mut e.b, is_inside);
        }
        let b = &mut e.b;
        walk.digits.iter().for_each(|digit| spot.positions[digit.axis] = (zero, Some(zero)));
        let digits = walk.tiles.iter().map(|it| (it, true)).chain(walk.digits.iter().map(|it| (it, false)));
        let digits: Vec<_> = digits.filter(|digit| digit.0.count > 1).collect();
        // A constant that goes into the point ends up in the addressing mode.
        let mut rest = match digits[..] {
            [(digit, false)] => {
                spot.point.offsets.push((digit.axis, ahead * digit.step));
                base
            }
            _ => b.index_op(Binary::Add, base, ahead as i64),
        };
        for (place, &(digit, is_tile)) in digits.iter().enumerate().rev() {
            let mut number = rest;
            if place > 0 {
                (rest, number) = divide(b, rest, usize::MAX, digit.count);
            }
            let position = b.index_op(Binary::Mul, number, digit.step as i64);
            match b.known(position) {
                _ if is_tile => spot.positions[digit.axis].0 = position,
                Some(position) => spot.point.offsets.push((digit.axis, position as usize)),
                None => spot.positions[digit.axis].1 = Some(position),
            }
        }
        for tile in &walk.tiles {
            let extent = e.group.axes[tile.axis].extent;
            if !extent.is_multiple_of(tile.step) {
                let position = spot.position(&mut e.b, tile.axis);
                let is_inside = before_end(e, AxisSet::of(tile.axis), position, extent);
                spot.require(&mut e.b, is_inside);
            }
        }
        if let Some(Vector { axis, lanes }) = walk.vector
            && let rest @ 1.. = e.group.axes[axis].extent % lanes
        {
            let position = spot.position(&mut e.b, axis);
            spot.tail = Some((before_end(e, AxisSet::of(axis), position, e.group.axes[axis].extent - rest), rest));
        }
        site
    }

    /// Makes the position along the source axis of `dim`, which counts from the start of a window, one in the source.
    pub fn place_window(&mut self, e: &mut Emitter<'_>, dim: WindowDim) {
        let (windows, spot, b) = (Windows::of(e.group, dim), &mut self.spot, &mut e.b);
        let (result, ahead) = spot.position(b, dim.result);
        let [first, end] = windows.edges().map(|edge| {
            let scaled = b.index_op(Binary::Mul, result, edge.scale);
            let dividend = b.index_op(Binary::Add, scaled, edge.offset + ahead as i64 * edge.scale);
            b.index_op(Binary::Div, dividend, edge.divisor)
        });
        spot.positions[dim.source].0 = first;
        let end = match windows.span {
            WindowSpan::Adaptive => end,
            _ if windows.interior().len() == windows.results => return,
            _ => b.index(windows.sources as i64),
        };
        let (position, ahead) = spot.position(b, dim.source);
        let position = b.index_op(Binary::Add, position, ahead as i64);
        let size = windows.sources + windows.region(0..windows.results).count();
        let is_inside = test(b, Compare::LtUnsigned, position, end, size);
        spot.require(b, is_inside);
    }

    /// Takes on what has become known at `outer`, which this site lies within.
    pub fn inherit(&mut self, outer: &Self) {
        self.values.extend(outer.values.iter().map(|(key, &value)| (key.clone(), value)));
    }

    /// Runs `body` with the emitter standing here.
    pub fn enter<'a, R>(&mut self, e: &mut Emitter<'a>, body: impl FnOnce(&mut Emitter<'a>, &Spot) -> R) -> R {
        for (position, &(origin, local)) in e.positions.iter_mut().zip(&self.spot.positions) {
            (position.origin, position.local) = (origin, local);
        }
        let (vector, trail) = (replace(&mut e.vector, self.spot.vector), take(&mut e.trail));
        swap(&mut e.values, &mut self.values);
        let result = body(e, &self.spot);
        swap(&mut e.values, &mut self.values);
        (e.vector, e.trail) = (vector, trail);
        result
    }
}
