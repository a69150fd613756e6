//! Vectors of words: a factor's elements in the form that the multiplying instruction takes.
//!
//! Past the end of the depth a word holds zeros, so that it adds nothing.

use lanefold_kernel::{Address, Builder, Elem, Type, Value};
use lanefold_plan::Access;
use lanefold_plan::cpu::Operand;
use lanefold_scalar::stored_elem;

use super::Lowering;
use crate::body::leading_lanes;
use crate::emitter::{Emitter, Lanes, Parity, Point};
use crate::loops::Step;

/// Where a vector of words is, along the operand's own axis and along the depth.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub own: Step,
    pub depth: Step,
    /// Set if this step and its neighbour take the even and the odd positions of their range.
    pub parity: Option<Parity>,
}

/// The point that lies these `(axis, positions)` from the counters.
pub(super) fn point<const N: usize>(offsets: [(usize, usize); N], active: usize) -> Point {
    Point { offsets: offsets.into_iter().filter(|offset| offset.1 > 0).collect(), active, parity: None }
}

/// The address of `access`, which is laid out for one block, at `point`.
pub(super) fn block_address(emitter: &mut Emitter<'_>, access: &Access, point: &Point) -> Address {
    let mut address = emitter.address(access, point);
    for &(axis, bytes) in access.address.terms() {
        let stride = emitter.stride(axis, bytes);
        let passed = emitter.b.mul(emitter.positions[axis].span.start, stride);
        address.base = emitter.b.sub(address.base, passed);
    }
    address
}

impl Lowering<'_> {
    /// Which positions of a pair step `number` of a trip takes.
    pub(super) fn parity(&self, trip: &[Step], number: usize) -> Option<Parity> {
        let is_whole = trip.get(number | 1).is_some_and(|step| step.1 == self.it.lanes);
        (self.it.pairs_steps && is_whole).then_some([Parity::Even, Parity::Odd][number % 2])
    }

    pub(super) fn word_type(&self, operand: &Operand, lanes: usize) -> Type {
        Type::new(if self.it.word > 1 { Elem::I32 } else { stored_elem(operand.dtype) }, lanes)
    }

    pub(super) fn panel_address(&self, emitter: &mut Emitter<'_>, operand: &Operand, at: Place) -> Option<Address> {
        let point = point([(operand.axis, at.own.0), (self.depth, at.depth.0)], 1);
        Some(block_address(emitter, &operand.panel.as_ref()?.access, &point))
    }

    /// `lanes` words of `operand`, from its panel if it has one.
    pub(super) fn fetch(&self, emitter: &mut Emitter<'_>, operand: &Operand, at: Place, lanes: usize) -> Value {
        match self.panel_address(emitter, operand, at) {
            Some(address) => emitter.b.load(self.word_type(operand, lanes), address, lanes),
            None => self.compute(emitter, operand, at, lanes),
        }
    }

    /// `lanes` words of `operand` along the axis that it is read along.
    pub(super) fn compute(&self, emitter: &mut Emitter<'_>, operand: &Operand, at: Place, lanes: usize) -> Value {
        let elem = self.word_type(operand, lanes).elem;
        if let Some(parity) = at.parity {
            return self.alternate_elements(emitter, operand, at, parity);
        }
        if operand.read_axis == self.depth {
            let mut elements =
                self.elements(emitter, operand, [at.own.0, at.depth.0], at.depth.1, lanes * self.it.word);
            if at.depth.1 < lanes * self.it.word {
                let (b, ty) = (&mut emitter.b, Type::new(stored_elem(operand.dtype), lanes * self.it.word));
                let (is_inside, zero) = (leading_lanes(b, ty, at.depth.1), b.constant(ty, 0));
                elements = b.select(is_inside, elements, zero);
            }
            return emitter.b.bitcast(elements, elem);
        }
        let row = |row: usize| match row < at.depth.1 {
            true => self.elements(emitter, operand, [at.own.0, at.depth.0 + row], at.own.1, lanes),
            false => emitter.b.constant(Type::new(stored_elem(operand.dtype), lanes), 0),
        };
        let rows: Vec<Value> = (0..self.it.word).map(row).collect();
        join(&mut emitter.b, rows, |b, low, high| {
            let ty = b.ty(low);
            let pairs = b.shuffle(low, high, (0..2 * ty.lanes).map(|lane| lane % 2 * ty.lanes + lane / 2));
            b.bitcast(pairs, Elem::int(2 * ty.elem.bits()))
        })
    }

    /// Every other element of a pair of steps. Read in place, they are halves of the words that memory holds.
    fn alternate_elements(&self, emitter: &mut Emitter<'_>, operand: &Operand, at: Place, parity: Parity) -> Value {
        let lanes = self.it.lanes;
        if operand.panel.is_none() {
            let point =
                Point { parity: at.parity, ..point([(operand.axis, at.own.0), (self.depth, at.depth.0)], lanes) };
            emitter.vector = Some(Lanes { axis: self.depth, count: lanes });
            let value = emitter.scoped(|emitter| emitter.value(operand.value, &point));
            emitter.vector = None;
            return value;
        }
        let odd = usize::from(parity == Parity::Odd);
        let [low, high] = [0, 1].map(|half| {
            self.elements(emitter, operand, [at.own.0, at.depth.0 + half * lanes - odd * lanes], lanes, lanes)
        });
        emitter.b.shuffle(low, high, (0..lanes).map(|lane| (2 * lane + odd) as u8))
    }

    /// `count` stored elements along the axis that `operand` is read along, of which the first `active` exist.
    fn elements(
        &self,
        emitter: &mut Emitter<'_>,
        operand: &Operand,
        [own, depth]: [usize; 2],
        active: usize,
        count: usize,
    ) -> Value {
        let lanes = count.min(operand.read_lanes);
        emitter.vector = Some(Lanes { axis: operand.read_axis, count: lanes });
        let piece = |first: usize| {
            if first >= active {
                return emitter.b.constant(Type::new(stored_elem(operand.dtype), lanes), 0);
            }
            let (own, depth) =
                if operand.read_axis == self.depth { (own, depth + first) } else { (own + first, depth) };
            let point = point([(operand.axis, own), (self.depth, depth)], lanes.min(active - first));
            let stored = match emitter.group.exprs.access(operand.value) {
                // Halves that are not widened fill a whole register.
                Some(load) if load.dtype == operand.dtype => emitter.read(load, &point, None),
                _ => emitter.scoped(|emitter| emitter.stored(operand.value, operand.dtype, &point)),
            };
            emitter.widened(stored)
        };
        let pieces: Vec<Value> = (0..count).step_by(lanes).map(piece).collect();
        emitter.vector = None;
        join(&mut emitter.b, pieces, |b, low, high| b.shuffle(low, high, 0..2 * b.ty(low).lanes))
    }
}

/// A power of two of `values`, made one by joining neighbours.
pub(super) fn join(
    b: &mut Builder,
    mut values: Vec<Value>,
    pair: impl Fn(&mut Builder, Value, Value) -> Value,
) -> Value {
    while values.len() > 1 {
        values = values.chunks(2).map(|two| pair(b, two[0], two[1])).collect();
    }
    values[0]
}
