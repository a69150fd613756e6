//! Addresses, and reads and writes of a vector at any stride.

use lanefold_graph::{Affine, DType};
use lanefold_kernel::{Address, Argument, Binary, CacheLevel, Convert, Elem, Op, Space, Store, Type, Value};
use lanefold_plan::cpu::MAX_SHUFFLED_STRIDE;
use lanefold_plan::{Access, Memory};
use lanefold_scalar::{self as scalar, stored_elem};
use smallvec::SmallVec;

use crate::emitter::{Emitter, Parity, Point};
use crate::shuffle::permute;

/// Accesses this close together share a base address, as the neighbours in a stencil do.
const NEARBY_BYTES: i64 = 256;

/// The start of accesses that differ only by a small constant.
pub(crate) struct Stream {
    memory: Memory,
    address: Affine,
    start: Value,
}

impl Emitter<'_> {
    /// The address of `access` at position zero, as a value and a constant.
    fn start(&mut self, access: &Access) -> (Value, i64) {
        let offset = access.address.offset;
        let is_near = |stream: &&Stream| {
            stream.memory == access.memory
                && stream.address.terms() == access.address.terms()
                && (offset - stream.address.offset).abs() <= NEARBY_BYTES
        };
        if let Some(stream) = self.streams.iter().find(is_near) {
            return (stream.start, offset - stream.address.offset);
        }
        let start = self.parameter(offset);
        self.streams.push(Stream { memory: access.memory, address: access.address.clone(), start });
        (start, 0)
    }

    /// The address of the first lane of `access` at `point`.
    pub fn address(&mut self, access: &Access, point: &Point) -> Address {
        let (space, pointer) = match access.memory {
            Memory::Global(buffer) => (Space::Global, self.pointer(buffer)),
            Memory::Scratch => (Space::Scratch, self.b.argument(Argument::Scratch)),
        };
        let (start, mut constant) = self.start(access);
        let mut terms: SmallVec<[Value; 8]> = [pointer, start].into_iter().collect();
        let mut innermost: Option<(Value, Value)> = None;
        for &(axis, bytes) in access.address.terms() {
            let is_vector = self.vector.is_some_and(|vector| vector.axis == axis);
            let stride = if is_vector { self.b.index(bytes) } else { self.stride(axis, bytes) };
            let position = &self.positions[axis];
            let (origin, local) = (position.origin, position.local.expect("every axis of an access is bound"));
            if space == Space::Global {
                terms.push(self.b.mul(origin, stride));
            }
            let ahead = point.ahead(axis);
            match self.b.known(stride) {
                Some(bytes) => constant += ahead as i64 * bytes,
                None => terms.push(self.b.index_op(Binary::Mul, stride, ahead as i64)),
            }
            let mut term = Some((local, stride));
            if innermost.is_none_or(|other| self.b.depth(local) > self.b.depth(other.0)) {
                std::mem::swap(&mut term, &mut innermost);
            }
            terms.extend(term.map(|(local, stride)| self.b.mul(local, stride)));
        }
        // The innermost counter goes into the addressing mode, where every access of the loop shares it.
        let index = innermost.and_then(|(local, stride)| match (self.b.known(local), self.b.known(stride)) {
            (Some(0), _) => None,
            (None, Some(scale @ (1 | 2 | 4 | 8))) => Some((local, scale as u8)),
            _ => Some((self.b.mul(local, stride), 1)),
        });
        let base = self.sum(&mut terms);
        self.displaced(Address { index, ..Address::new(space, base) }, constant)
    }

    /// `address`, `bytes` further on.
    pub fn displaced(&mut self, address: Address, bytes: i64) -> Address {
        match i32::try_from(bytes + i64::from(address.offset)) {
            Ok(offset) if offset.abs() < 1 << 30 => Address { offset, ..address },
            _ => Address { base: self.b.index_op(Binary::Add, address.base, bytes), ..address },
        }
    }

    fn vector_stride(&self, access: &Access) -> i64 {
        self.vector.filter(|vector| vector.count > 1).map_or(0, |vector| access.stride(vector.axis))
    }

    /// Whether `access` is read and written at `point` as pairs of bf16, with those of the neighbouring vector.
    pub fn is_paired(&self, access: &Access, point: &Point) -> bool {
        point.parity.is_some() && access.dtype == DType::BF16 && self.vector_stride(access) != 0
    }

    /// The value of `access` at `point`, with each lane `gathered` bytes further on.
    pub fn load(&mut self, access: &Access, point: &Point, gathered: Option<Value>) -> Value {
        if self.is_paired(access, point) {
            let (is_odd, lanes) = (point.parity == Some(Parity::Odd), self.lanes());
            let address = self.address(access, point).plus(if is_odd { -2 * lanes as i32 } else { 0 });
            let pairs = self.b.load(Type::new(Elem::I32, lanes), address, point.active);
            return scalar::from_bf16_pairs(&mut self.b, pairs, is_odd);
        }
        let stored = self.read(access, point, gathered);
        scalar::from_stored(&mut self.b, access.dtype, stored)
    }

    /// Writes `value` to `access` at `point`.
    pub fn store(&mut self, access: &Access, point: &Point, value: Value, streaming: bool) {
        let stored = scalar::to_stored(&mut self.b, access.dtype, value);
        self.write(access, point, stored, streaming);
    }

    /// Writes two neighbouring vectors of bf16, of which `second` is the later.
    pub fn store_pair(&mut self, access: &Access, second: &Point, values: [Value; 2], streaming: bool) {
        let ([low, high], lanes) = (values.map(|value| self.widened(value)), self.lanes() as u8);
        let mut value = scalar::to_bf16_pairs(&mut self.b, low, high);
        if second.parity.is_none() {
            let woven = self.b.bitcast(value, Elem::I16);
            value = self.b.shuffle(woven, woven, (0..2 * lanes).map(|at| at % lanes * 2 + at / lanes));
        }
        let (address, lanes) = (self.address(access, second).plus(-2 * i32::from(lanes)), self.b.ty(value).lanes);
        self.b.pinned(Op::Store(Store { address, value, lanes, streaming }), Type::INDEX);
    }

    /// The stored elements of `access` at `point`, each `gathered` bytes further on: one lane if they are all the same.
    pub fn read(&mut self, access: &Access, point: &Point, gathered: Option<Value>) -> Value {
        let (elem, stride) = (stored_elem(access.dtype), self.vector_stride(access));
        let (ty, size) = (Type::new(elem, self.lanes()), elem.bytes() as i64);
        let mut address = self.address(access, point);
        let lane_offsets = |elem: Elem| {
            let offset = |lane: usize| if lane < point.active { lane as i64 * stride } else { 0 };
            Op::Lanes((0..ty.lanes.into()).map(|lane| offset(lane) as u64 & u64::MAX >> (64 - elem.bits())).collect())
        };
        match gathered {
            Some(offsets) if self.b.ty(offsets).lanes > 1 => {
                let steps = self.b.pure(lane_offsets(Elem::I64), ty.with(Elem::I64));
                let offsets = self.b.add(offsets, steps);
                return self.b.pinned(Op::Gather(address, offsets), ty);
            }
            Some(offset) => {
                let offset = self.b.pure(Op::Extract(offset, 0), Type::INDEX);
                address.base = self.b.add(address.base, offset);
            }
            None => {}
        }
        // On a GPU, the elements in between may be another thread's to write.
        let most_shuffled = if self.b.features.gpu { 1 } else { MAX_SHUFFLED_STRIDE };
        if stride == 0 {
            self.b.load(Type::new(elem, 1), address, 1)
        } else if stride == size {
            self.b.load(ty, address, point.active)
        } else if stride % size == 0 && (stride / size).unsigned_abs() as usize <= most_shuffled {
            self.read_shuffled(ty, address, stride / size, point.active)
        } else {
            let offset = if i32::try_from(stride * i64::from(ty.lanes)).is_ok() { Elem::I32 } else { Elem::I64 };
            let offsets = self.b.pure(lane_offsets(offset), ty.with(offset));
            self.b.pinned(Op::Gather(address, offsets), ty)
        }
    }

    /// Reads every element from the first lane's to the last's, and keeps each `step`th.
    fn read_shuffled(&mut self, ty: Type, address: Address, step: i64, active: usize) -> Value {
        let (lanes, reach) = (usize::from(ty.lanes), step * (active as i64 - 1));
        let (first, count) = (reach.min(0), reach.unsigned_abs() as usize + 1);
        // The last read overlaps the one before, so that it is a whole vector too.
        let starts: Vec<usize> =
            (0..count).step_by(lanes).map(|start| start.min(count.saturating_sub(lanes))).collect();
        let at = |start: usize| address.plus((first as i32 + start as i32) * ty.elem.bytes() as i32);
        let sources: Vec<Value> = starts.iter().map(|&start| self.b.load(ty, at(start), lanes.min(count))).collect();
        let elements = (0..active).map(|lane| (lane as i64 * step - first) as usize);
        let picks: Vec<_> = elements.map(|element| (element / lanes, element - starts[element / lanes])).collect();
        permute(&mut self.b, &sources, &picks)
    }

    /// Writes `stored` elements, of one lane or of the nest's lanes, to `access` at `point`.
    pub fn write(&mut self, access: &Access, point: &Point, stored: Value, streaming: bool) {
        let (stride, size) = (self.vector_stride(access), access.dtype.bytes() as i64);
        let (address, active, lanes) = (self.address(access, point), point.active, self.lanes());
        if stride == 0 {
            return self.b.store(address, stored, 1);
        }
        let value = self.widened(stored);
        if stride == size {
            let store = Store { address, value, lanes: active as u8, streaming: streaming && active == lanes };
            self.b.pinned(Op::Store(store), Type::INDEX);
        } else if stride == -size {
            let picks: Vec<_> = (0..active).rev().map(|lane| (0, lane)).collect();
            let reversed = permute(&mut self.b, &[value], &picks);
            self.b.store(address.plus((active as i32 - 1) * stride as i32), reversed, active);
        } else {
            for lane in 0..active {
                let one = if lane == 0 { value } else { self.b.shuffle(value, value, [lane as u8]) };
                let address = self.displaced(address, lane as i64 * stride);
                self.b.store(address, one, 1);
            }
        }
    }

    /// Fetches the line of `access` at `point` into the cache.
    pub fn prefetch(&mut self, access: &Access, point: &Point, level: CacheLevel) {
        let address = self.address(access, point);
        self.b.pinned(Op::Prefetch(address, level), Type::INDEX);
    }

    /// `function` of the position in the whole domain, at `point`, as lanes of the integer `elem`.
    pub fn index(&mut self, function: &Affine, point: &Point, elem: Elem) -> Value {
        let offset = if function.offset == 0 { self.b.index(0) } else { self.parameter(function.offset) };
        let mut terms = vec![offset];
        for &(axis, step) in function.terms() {
            let (step, position) = (self.stride(axis, step), &self.positions[axis]);
            let parts = [position.origin, position.local.expect("every axis of an index is bound")];
            terms.extend(parts.map(|part| self.b.mul(part, step)));
        }
        let step = self.vector.map_or(0, |vector| function.coefficient(vector.axis));
        let ty = Type::new(elem, if step == 0 { 1 } else { self.lanes() });
        let base = self.sum(&mut terms);
        let base = self.b.pure(Op::Convert(Convert::FromIndex, base), ty);
        let ahead: i64 = point.offsets.iter().map(|&(axis, by)| function.coefficient(axis) * by as i64).sum();
        let (ahead, step) = match point.parity {
            None => (ahead, step),
            Some(Parity::Even) => (ahead, 2 * step),
            Some(Parity::Odd) => (ahead - step * (i64::from(ty.lanes) - 1), 2 * step),
        };
        if ty.lanes == 1 && ahead == 0 {
            return base;
        }
        let lanes = (0..i64::from(ty.lanes)).map(|lane| (ahead + lane * step) as u64 & u64::MAX >> (64 - elem.bits()));
        let lanes = self.b.pure(Op::Lanes(lanes.collect()), ty);
        self.b.add(base, lanes)
    }
}
