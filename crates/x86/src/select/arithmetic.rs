//! Arithmetic on vectors.

use lanefold_kernel::Binary::{self, *};
use lanefold_kernel::{Compare, Dot, Elem, Unary};

use super::{Selector, Shape};
use crate::machine::*;
use crate::opcodes::{self as op, Opcode};

/// In the byte of a rounding instruction: raise no precision exception.
const QUIET_ROUNDING: u8 = 8;

impl Selector<'_> {
    pub(super) fn unary(&mut self, unary: Unary, shape: Shape, a: Reg) -> Reg {
        let (width, is_float) = (shape.width, shape.elem.is_float());
        let mut round = |mode: u8| {
            self.vector(shape.pick(&op::ROUND), width, &[width.any(a), Operand::Byte(mode | QUIET_ROUNDING)])
        };
        match unary {
            Unary::RoundEven => round(0),
            Unary::Floor => round(1),
            Unary::Ceil => round(2),
            Unary::Trunc => round(3),
            Unary::Sqrt => self.vector(shape.pick(&op::SQRT), width, &[width.any(a)]),
            Unary::Not => self.with_constant(Xor, shape, a, u64::MAX),
            Unary::Neg if is_float => self.with_constant(Xor, shape, a, shape.sign_bit()),
            Unary::Abs if is_float => self.with_constant(And, shape, a, !shape.sign_bit()),
            Unary::Neg => {
                let zero = self.splat(shape, 0);
                self.binary(Sub, shape, zero, a)
            }
            Unary::Abs if shape.pick(&op::ABS).exists(self.isa) => {
                self.vector(shape.pick(&op::ABS), width, &[width.any(a)])
            }
            Unary::Abs => {
                // The blend reads only the sign of each lane of its mask.
                let negated = self.unary(Unary::Neg, shape, a);
                self.blend(shape, a, negated, a)
            }
        }
    }

    pub(super) fn with_constant(&mut self, binary: Binary, shape: Shape, a: Reg, bits: u64) -> Reg {
        let b = self.splat(shape, bits);
        self.binary(binary, shape, a, b)
    }

    pub(super) fn binary(&mut self, binary: Binary, shape: Shape, a: Reg, b: Reg) -> Reg {
        let is_shift = matches!(binary, Shl | Shr | ShrUnsigned);
        if is_shift && let Some(count) = self.known_splat(b, shape.elem) {
            return self.shift_by(binary, shape, a, count as u32 % shape.elem.bits());
        }
        let is_integer = !shape.elem.is_float();
        let (table, commutes) = match binary {
            Add => (&op::ADD, true),
            Sub => (&op::SUB, false),
            Mul => (&op::MUL, true),
            Div => (&op::DIV, false),
            Min => (&op::MIN, is_integer),
            Max => (&op::MAX, is_integer),
            MinUnsigned => (&op::MIN_UNSIGNED, true),
            MaxUnsigned => (&op::MAX_UNSIGNED, true),
            And => (&op::AND, true),
            Or => (&op::OR, true),
            Xor => (&op::XOR, true),
            Shl => (&op::SHL, false),
            Shr => (&op::SHR, false),
            ShrUnsigned => (&op::SHR_UNSIGNED, false),
            Scale => (&op::SCALE, false),
        };
        let (a, b) = if commutes && self.should_swap(a, b) { (b, a) } else { (a, b) };
        if shape.pick(table).exists(self.isa) {
            return self.apply(shape.pick(table), shape.width, a, b);
        }
        match binary {
            Mul if shape.elem == Elem::I8 => self.multiply_bytes(shape, a, b),
            Mul => self.multiply_halves(shape, a, b),
            Min | Max | MinUnsigned | MaxUnsigned => {
                let compare = if matches!(binary, Min | Max) { Compare::Lt } else { Compare::LtUnsigned };
                let less = self.compare(compare, shape, a, b);
                let (a, b) = if matches!(binary, Min | MinUnsigned) { (a, b) } else { (b, a) };
                self.select(shape, less, a, b)
            }
            Shr => {
                let sign = self.splat(shape, shape.sign_bit());
                let [shifted, sign] = [a, sign].map(|bits| self.binary(ShrUnsigned, shape, bits, b));
                self.extend_sign(shape, shifted, sign)
            }
            Shl | ShrUnsigned => self.shift_in_pairs(binary, shape, a, b),
            _ => unreachable!("{binary:?} of {:?} does not verify", shape.elem),
        }
    }

    /// Copies the bit of `bits` that `sign` marks into all the higher ones, which are clear.
    fn extend_sign(&mut self, shape: Shape, bits: Reg, sign: Reg) -> Reg {
        let flipped = self.binary(Xor, shape, bits, sign);
        self.binary(Sub, shape, flipped, sign)
    }

    pub(super) fn shift_by(&mut self, shift: Binary, shape: Shape, a: Reg, count: u32) -> Reg {
        let opcode = shape.pick(match shift {
            Shl => &op::SHL_IMMEDIATE,
            Shr => &op::SHR_IMMEDIATE,
            _ => &op::SHR_UNSIGNED_IMMEDIATE,
        });
        if opcode.exists(self.isa) {
            let source = if self.isa.avx512 { shape.width.any(a) } else { shape.width.reg(a) };
            self.vector(opcode, shape.width, &[source, Operand::Byte(count as u8)])
        } else if shift == Shr {
            let shifted = self.shift_by(ShrUnsigned, shape, a, count);
            let sign = self.splat(shape, shape.sign_bit() >> count);
            self.extend_sign(shape, shifted, sign)
        } else {
            let words = self.shift_by(shift, shape.with(Elem::I16), a, count);
            self.with_constant(And, shape, words, if shift == Shl { 0xff << count } else { 0xff >> count })
        }
    }

    /// Shifts the even and the odd lanes apart, each within lanes of twice the width.
    fn shift_in_pairs(&mut self, shift: Binary, shape: Shape, a: Reg, counts: Reg) -> Reg {
        let bits = shape.elem.bits();
        let (pairs, even) = (shape.with(Elem::int(2 * bits)), (1 << bits) - 1);
        let even_counts = self.with_constant(And, pairs, counts, even);
        let odd_counts = self.shift_by(ShrUnsigned, pairs, counts, bits);
        let [even, odd] = [(even, even_counts), (!even, odd_counts)].map(|(lanes, counts)| {
            let alone = self.with_constant(And, pairs, a, lanes);
            let shifted = self.binary(shift, pairs, alone, counts);
            self.with_constant(And, pairs, shifted, lanes)
        });
        self.binary(Or, pairs, even, odd)
    }

    fn multiply_bytes(&mut self, shape: Shape, a: Reg, b: Reg) -> Reg {
        let words = shape.with(Elem::I16);
        let odd_a = self.shift_by(ShrUnsigned, words, a, 8);
        let odd_b = self.with_constant(And, words, b, 0xff00);
        let odd = self.binary(Mul, words, odd_a, odd_b);
        let even = self.binary(Mul, words, a, b);
        let even = self.with_constant(And, words, even, 0xff);
        self.binary(Or, words, even, odd)
    }

    /// A 64-bit product from three of 32 by 32 bits.
    fn multiply_halves(&mut self, shape: Shape, a: Reg, b: Reg) -> Reg {
        let [high_a, high_b] = [a, b].map(|factor| self.shift_by(ShrUnsigned, shape, factor, 32));
        let [low, first, second] =
            [(a, b), (high_a, b), (a, high_b)].map(|(a, b)| self.apply(op::MUL_LOW_HALVES, shape.width, a, b));
        let cross = self.binary(Add, shape, first, second);
        let cross = self.shift_by(Shl, shape, cross, 32);
        self.binary(Add, shape, low, cross)
    }

    pub(super) fn fma(&mut self, table: &[[Opcode; 3]; 2], shape: Shape, operands: [Reg; 3]) -> Reg {
        let forms = table[usize::from(shape.elem == Elem::F64)];
        let [form_231, form_132, form_213] = forms.map(|opcode| opcode.code(self.isa, shape.width));
        let inst = Inst::new(form_231, &operands.map(|reg| shape.width.any(reg)));
        self.define(Storage::vector(shape.width), Inst { form: Form::Fma(form_132, form_213), ..inst })
    }

    pub(super) fn dot(&mut self, dot: Dot, shape: Shape, [sum, a, b]: [Reg; 3]) -> Reg {
        let (a, b) = if dot != Dot::U8I8 && self.should_swap(a, b) { (b, a) } else { (a, b) };
        let opcode = match dot {
            Dot::BF16 => op::DOT_BF16,
            Dot::U8I8 => op::DOT_U8_I8,
            Dot::I16 if self.isa.vnni => op::DOT_I16,
            Dot::I16 => {
                let products = self.apply(op::MUL_ADD_PAIRS, shape.width, a, b);
                // Added in place, the accumulators of a loop need no moves at the end of a trip.
                return self.update(shape.pick(&op::ADD), shape.width, [sum, sum, products]);
            }
        };
        self.update(opcode, shape.width, [sum, a, b])
    }
}
