//! Changes of element type, and moves between lanes and general registers.

use iced_x86::Code;
use lanefold_kernel::{ANY_LANE, Binary, Compare, Convert, Elem, Type, Unary};
use smallvec::SmallVec;

use super::emit::sized;
use super::{Selector, Shape};
use crate::machine::*;
use crate::opcodes::{self as op, Opcode};

/// The entry of a table of extensions or truncations that goes between two element types.
fn between(table: &[Opcode; 6], narrow: Elem, wide: Elem) -> Opcode {
    table[match (narrow.bits(), wide.bits()) {
        (8, 16) => 0,
        (8, 32) => 1,
        (8, _) => 2,
        (16, 32) => 3,
        (16, _) => 4,
        _ => 5,
    }]
}

impl Selector<'_> {
    pub(super) fn convert(&mut self, kind: Convert, from: Type, to: Type, a: Reg) -> Reg {
        let (source, result) = (Shape::of(from), Shape::of(to));
        if let Some(inst) = self.narrowing(kind, from, to, a) {
            return self.define(Storage::vector(result.width), inst);
        }
        let opcode = match kind {
            Convert::Bitcast => return a,
            Convert::Mask if self.isa.avx512 || from == to => return a,
            Convert::FromIndex => {
                let a = match self.known(a) {
                    Some(number) => self.splat(result, number as u64),
                    None => self.insert(None, 8, 0, Operand::Any(a, GENERAL)),
                };
                return self.broadcast(to, a);
            }
            Convert::Mask if to.bits() < from.bits() => return self.narrow_mask(from, to, a),
            Convert::Truncate if to.bits() < from.bits() => return self.truncate(from, to, a),
            Convert::SignExtend | Convert::Mask => between(&op::SIGN_EXTEND, from.elem, to.elem),
            Convert::ZeroExtend => between(&op::ZERO_EXTEND, from.elem, to.elem),
            Convert::Float if to.elem == Elem::F64 => op::F32_TO_F64,
            Convert::Float => op::F64_TO_F32,
            Convert::FromF16 => op::F16_TO_F32,
            Convert::IntToFloat if from.elem == Elem::I32 => result.pick(&op::I32_TO_FLOAT),
            Convert::IntToFloat => result.pick(&op::I64_TO_FLOAT),
            Convert::FloatToInt if to.elem == Elem::I32 => source.pick(&op::FLOAT_TO_I32),
            Convert::FloatToInt => source.pick(&op::FLOAT_TO_I64),
            Convert::Truncate | Convert::ToF16 => unreachable!("these narrow"),
        };
        if opcode.exists(self.isa) {
            let inst = self.inst(opcode, source.width.max(result.width), &[source.width.any(a)]);
            return self.define(Storage::vector(result.width), inst);
        }
        match to.elem {
            Elem::F64 => self.i64_to_f64(source, a),
            Elem::F32 => self.i64_to_f32(source, a),
            _ => self.float_to_i64(from, a),
        }
    }

    /// The instruction for a conversion that can write its result to a register or to memory.
    pub(super) fn narrowing(&self, kind: Convert, from: Type, to: Type, a: Reg) -> Option<Inst> {
        let width = Shape::of(from).width;
        match kind {
            Convert::ToF16 => Some(self.inst(op::F32_TO_F16, width, &[width.reg(a), Operand::Byte(0)])),
            Convert::Truncate if self.isa.avx512 => {
                Some(self.inst(between(&op::TRUNCATE, to.elem, from.elem), width, &[width.reg(a)]))
            }
            _ => None,
        }
    }

    /// Packing with saturation keeps a mask's lanes, and avoids the slow permutes across blocks.
    fn narrow_mask(&mut self, from: Type, to: Type, a: Reg) -> Reg {
        let upper = if Shape::of(from).width > Width::Xmm { self.part(a, Width::Xmm, 1) } else { a };
        let halved = self.apply(op::PACK_16, Width::Xmm, a, upper);
        (1..(from.bits() / to.bits()).ilog2()).fold(halved, |mask, _| self.apply(op::PACK_16, Width::Xmm, mask, mask))
    }

    /// Narrows each block by itself, and then joins the two.
    fn truncate(&mut self, from: Type, to: Type, a: Reg) -> Reg {
        let (wide, narrow) = (from.elem.bytes() as u8, to.elem.bytes() as u8);
        let pick = |at: u8| at / narrow * wide + at % narrow;
        if Shape::of(from).width == Width::Xmm {
            return self.shuffle(a, a, &(0..to.lanes * narrow).map(pick).collect::<SmallVec<[u8; 16]>>());
        }
        let half = to.lanes / 2 * narrow;
        let within = (0..32).map(|at| if at % 16 < half { at / 16 * 16 + pick(at % 16) } else { ANY_LANE });
        let low = self.shuffle(a, a, &within.collect::<SmallVec<[u8; 32]>>());
        let high = self.part(low, Width::Xmm, 1);
        self.apply(sized(&op::UNPACK_LOW, half.into()), Width::Xmm, low, high)
    }

    /// Makes each half of a lane the significand of a float, both exactly, so that only their sum rounds.
    fn i64_to_f64(&mut self, shape: Shape, a: Reg) -> Reg {
        const TWO_52: u64 = 0x4330_0000_0000_0000;
        const TWO_84_63: u64 = 0x4530_0000_8000_0000;
        const TWO_84_63_52: u64 = 0x4530_0000_8010_0000;
        let floats = shape.with(Elem::F64);
        let high = self.shift_by(Binary::ShrUnsigned, shape, a, 32);
        let high = self.with_constant(Binary::Xor, shape, high, TWO_84_63);
        let high = self.with_constant(Binary::Sub, floats, high, TWO_84_63_52);
        let exponent = self.splat(shape, TWO_52);
        let low = self.apply_with(op::BLEND_IMMEDIATE, shape.width, a, exponent, 0b1010_1010);
        self.binary(Binary::Add, floats, high, low)
    }

    /// Goes through f64, without rounding twice: an integer too long for that is first rounded to odd.
    fn i64_to_f32(&mut self, shape: Shape, a: Reg) -> Reg {
        const DROPPED: u64 = 0x7ff;
        let low = self.with_constant(Binary::And, shape, a, DROPPED);
        let sticky = self.with_constant(Binary::Add, shape, low, DROPPED);
        let odd = self.binary(Binary::Or, shape, a, sticky);
        let odd = self.with_constant(Binary::And, shape, odd, !DROPPED);
        let moved = self.with_constant(Binary::Add, shape, a, 1 << 53);
        let (excess, zero) = (self.shift_by(Binary::ShrUnsigned, shape, moved, 54), self.splat(shape, 0));
        let is_short = self.compare(Compare::Eq, shape, excess, zero);
        let exact = self.blend(shape, is_short, a, odd);
        let (doubles, ty) = (self.i64_to_f64(shape, exact), Type::new(Elem::F64, shape.width.bytes() / 8));
        self.convert(Convert::Float, ty, ty.with(Elem::F32), doubles)
    }

    /// Splits a whole number at 2^32, and reads each half from the low bits of its sum with a large constant.
    fn float_to_i64(&mut self, from: Type, a: Reg) -> Reg {
        const ROUNDER: f64 = (3u64 << 51) as f64;
        const TWO_32: f64 = (1u64 << 32) as f64;
        let doubles = from.with(Elem::F64);
        let a = if from == doubles { a } else { self.convert(Convert::Float, from, doubles, a) };
        let (floats, ints) = (Shape::of(doubles), Shape::of(from.with(Elem::I64)));
        let [rounder, down, up] = [ROUNDER, TWO_32.recip(), -TWO_32].map(|it| self.splat(floats, it.to_bits()));
        let whole = self.unary(Unary::Trunc, floats, a);
        let high_sum = self.fma(&op::FMA, floats, [whole, down, rounder]);
        let high = self.binary(Binary::Sub, floats, high_sum, rounder);
        let low = self.fma(&op::FMA, floats, [high, up, whole]);
        let low_sum = self.binary(Binary::Add, floats, low, rounder);
        let high = self.shift_by(Binary::Shl, ints, high_sum, 32);
        let low = self.with_constant(Binary::Sub, ints, low_sum, ROUNDER.to_bits());
        self.binary(Binary::Add, ints, high, low)
    }

    /// A `ty` whose lanes come from general registers or memory.
    pub(super) fn build_by_lanes(&mut self, ty: Type, mut source: impl FnMut(&mut Self, usize) -> Operand) -> Reg {
        let (size, lanes) = (ty.elem.bytes(), usize::from(ty.lanes));
        let mut parts = SmallVec::<[Reg; 4]>::new();
        for first in (0..lanes).step_by(16 / size) {
            let part = (first..lanes.min(first + 16 / size)).fold(None, |part, lane| {
                let operand = source(self, lane);
                Some(self.insert(part, size, lane - first, operand))
            });
            parts.extend(part);
        }
        self.concatenate(&parts)
    }

    /// Sets a lane of `size` bytes in the 128 bits of `into`, which are zero if there are none yet.
    pub(super) fn insert(&mut self, into: Option<Reg>, size: usize, lane: usize, source: Operand) -> Reg {
        match (into, size, source) {
            (None, 4, _) => self.vector(op::LOAD_32, Width::Xmm, &[source]),
            (None, 8, Operand::Memory(_)) => self.vector(op::LOAD_64, Width::Xmm, &[source]),
            (None, 8, _) => self.vector(op::FROM_GENERAL, Width::Xmm, &[source]),
            _ => {
                let into = into.unwrap_or_else(|| self.splat(Shape { elem: Elem::I8, width: Width::Xmm }, 0));
                self.vector(
                    sized(&op::INSERT, size),
                    Width::Xmm,
                    &[Width::Xmm.reg(into), source, Operand::Byte(lane as u8)],
                )
            }
        }
    }

    /// Lane 0 of `a` in every lane of a `ty`.
    pub(super) fn broadcast(&mut self, ty: Type, a: Reg) -> Reg {
        let (shape, size) = (Shape::of(ty), ty.elem.bytes());
        match (self.function.origin(a), self.deferred.get(&a)) {
            _ if ty.lanes == 1 => a,
            (Origin::Constant(constant), _) => {
                let repeated = Constant(std::array::from_fn(|at| constant.0[at % size]));
                self.intern(Storage::vector(shape.width), repeated)
            }
            // These forms need only a load port.
            (_, Some(&(memory, _))) if size == 4 || (size == 8 && shape.width > Width::Xmm) => {
                let opcode = if size == 4 { op::LOAD_BROADCAST_32 } else { op::LOAD_BROADCAST_64 };
                self.vector(opcode, shape.width, &[Operand::Memory(memory)])
            }
            _ => self.vector(sized(&op::BROADCAST, size), shape.width, &[Width::Xmm.any(a)]),
        }
    }

    /// A lane of `size` bytes, extended by its sign into a general register.
    pub(super) fn extract(&mut self, a: Reg, size: usize, lane: usize) -> Reg {
        let part = Width::Xmm.reg(self.part(a, Width::Xmm, lane * size / 16));
        let inst = match (size, lane % (16 / size)) {
            (8, 0) => self.inst(op::TO_GENERAL, Width::Xmm, &[part]),
            (4, 0) => self.inst(op::STORE_32, Width::Xmm, &[part]),
            (_, lane) => self.inst(sized(&op::EXTRACT, size), Width::Xmm, &[part, Operand::Byte(lane as u8)]),
        };
        if size == 8 {
            return self.define(Storage::GENERAL, inst);
        }
        let bits = self.general_32(inst);
        if size == 4 {
            return self.general(Code::Movsxd_r64_rm32, &[Operand::Any(bits, GENERAL_32)]);
        }
        let spare_bits = [Operand::Byte(64 - 8 * size as u8)];
        let raised = self.in_place(Code::Shl_rm64_imm8, bits, &spare_bits);
        self.in_place(Code::Sar_rm64_imm8, raised, &spare_bits)
    }
}
