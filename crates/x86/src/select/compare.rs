//! Masks: making, combining and using them. They are vectors on AVX2, and mask registers on AVX-512.

use iced_x86::Code;
use lanefold_kernel::{Binary, Compare, Elem, Type, Unary};

use super::emit::sized;
use super::{Selector, Shape};
use crate::machine::*;
use crate::opcodes as op;

/// The bit of a predicate that gives the opposite outcome, for NaNs too.
const NEGATION: u8 = 4;

/// The byte that makes a comparing instruction test `compare`, and the byte for swapped operands.
fn predicates(compare: Compare, is_float: bool) -> (u8, u8) {
    match compare {
        Compare::Eq => (0, 0),
        Compare::Ne => (4, 4),
        Compare::Unordered => (3, 3),
        Compare::Lt if is_float => (0x11, 0x1e),
        Compare::Le if is_float => (0x12, 0x1d),
        Compare::Lt | Compare::LtUnsigned => (1, 6),
        Compare::Le | Compare::LeUnsigned => (2, 5),
    }
}

impl Selector<'_> {
    pub(super) fn compare(&mut self, compare: Compare, shape: Shape, a: Reg, b: Reg) -> Reg {
        if self.has_predicates(shape) {
            self.compare_by_predicate(compare, false, shape, [a, b])
        } else {
            self.compare_by_parts(compare, shape, a, b)
        }
    }

    /// Whether one instruction makes any comparison of `shape`, or its negation.
    pub(super) fn has_predicates(&self, shape: Shape) -> bool {
        shape.pick(&op::COMPARE).exists(self.isa)
    }

    pub(super) fn compare_by_predicate(
        &mut self,
        compare: Compare,
        is_negated: bool,
        shape: Shape,
        [a, b]: [Reg; 2],
    ) -> Reg {
        let is_unsigned = matches!(compare, Compare::LtUnsigned | Compare::LeUnsigned);
        let opcode = shape.pick(if is_unsigned { &op::COMPARE_UNSIGNED } else { &op::COMPARE });
        let (straight, swapped) = predicates(compare, shape.elem.is_float());
        let (a, b, predicate) = if self.should_swap(a, b) { (b, a, swapped) } else { (a, b, straight) };
        let (width, predicate) = (shape.width, if is_negated { predicate ^ NEGATION } else { predicate });
        let storage = if self.isa.avx512 { Storage::MASK } else { Storage::vector(width) };
        self.define(storage, self.inst(opcode, width, &[width.reg(a), width.any(b), Operand::Byte(predicate)]))
    }

    /// AVX2 compares integers only for equal and for signed greater.
    fn compare_by_parts(&mut self, compare: Compare, shape: Shape, a: Reg, b: Reg) -> Reg {
        let opposite = match compare {
            Compare::Eq => {
                let (a, b) = if self.should_swap(a, b) { (b, a) } else { (a, b) };
                return self.apply(shape.pick(&op::EQUAL), shape.width, a, b);
            }
            Compare::Lt => return self.apply(shape.pick(&op::GREATER), shape.width, b, a),
            Compare::LtUnsigned => {
                let [a, b] = [a, b].map(|reg| match self.known_splat(reg, shape.elem) {
                    Some(bits) => self.splat(shape, bits ^ shape.sign_bit()),
                    None => self.with_constant(Binary::Xor, shape, reg, shape.sign_bit()),
                });
                return self.compare(Compare::Lt, shape, a, b);
            }
            Compare::LeUnsigned if shape.elem != Elem::I64 => {
                let least = self.binary(Binary::MinUnsigned, shape, a, b);
                return self.compare(Compare::Eq, shape, least, a);
            }
            Compare::Ne => Compare::Eq,
            Compare::Le => Compare::Lt,
            Compare::LeUnsigned => Compare::LtUnsigned,
            Compare::Unordered => unreachable!("integers are ordered"),
        };
        let mask = self.compare(opposite, shape, b, a);
        self.unary(Unary::Not, shape, mask)
    }

    pub(super) fn select(&mut self, shape: Shape, mask: Reg, if_true: Reg, if_false: Reg) -> Reg {
        let width = shape.width;
        let [when_true, when_false] = [if_true, if_false].map(|reg| self.known_splat(reg, Elem::I8));
        let (true_is_zero, true_is_ones, false_is_zero) =
            (when_true == Some(0), when_true == Some(0xff), when_false == Some(0));
        match self.isa.avx512 {
            true if false_is_zero => {
                let inst = self.inst(sized(&op::LOAD_MASKED, shape.elem.bytes()), width, &[width.any(if_true)]);
                self.define(Storage::vector(width), Inst { mask: Some((mask, true)), ..inst })
            }
            false if true_is_ones && false_is_zero => mask,
            false if false_is_zero => self.binary(Binary::And, shape, mask, if_true),
            false if true_is_zero => self.apply(shape.pick(&op::AND_NOT), width, mask, if_false),
            false if true_is_ones => self.binary(Binary::Or, shape, mask, if_false),
            _ => self.blend(shape, mask, if_true, if_false),
        }
    }

    pub(super) fn blend(&mut self, shape: Shape, mask: Reg, if_true: Reg, if_false: Reg) -> Reg {
        let width = shape.width;
        let mut inst = self.inst(shape.pick(&op::BLEND), width, &[width.reg(if_false), width.any(if_true)]);
        if self.isa.avx512 {
            inst.mask = Some((mask, false));
        } else {
            inst.operands.push(width.reg(mask));
        }
        self.define(Storage::vector(width), inst)
    }

    pub(super) fn mask_not(&mut self, a: Reg) -> Reg {
        self.define(Storage::MASK, Inst::new(Code::VEX_Knotq_kr_kr, &[Operand::Reg(a, MASK)]))
    }

    pub(super) fn mask_binary(&mut self, binary: Binary, a: Reg, b: Reg) -> Reg {
        let code = match binary {
            Binary::And => Code::VEX_Kandq_kr_kr_kr,
            Binary::Or => Code::VEX_Korq_kr_kr_kr,
            _ => Code::VEX_Kxorq_kr_kr_kr,
        };
        self.mask_inst(code, a, b)
    }

    pub(super) fn mask_inst(&mut self, code: Code, a: Reg, b: Reg) -> Reg {
        self.define(Storage::MASK, Inst::new(code, &[Operand::Reg(a, MASK), Operand::Reg(b, MASK)]))
    }

    /// The bits of `mask` in a general register, without those beyond its lanes.
    pub(super) fn any(&mut self, ty: Type, mask: Reg) -> Reg {
        let (wanted, view) =
            if self.isa.avx512 { (ty.lanes.into(), MASK) } else { (ty.bits() / 8, Shape::of(ty).width.view()) };
        let (code, moved) = match (self.isa.avx512, wanted) {
            (true, 64) => return self.general(Code::VEX_Kmovq_r64_kr, &[Operand::Reg(mask, MASK)]),
            (true, 32) => (Code::VEX_Kmovd_r32_kr, 32),
            (true, 16) => (Code::VEX_Kmovw_r32_kr, 16),
            (true, _) => (Code::VEX_Kmovb_r32_kr, 8),
            (false, 32) => (Code::VEX_Vpmovmskb_r32_ymm, 32),
            (false, _) => (Code::VEX_Vpmovmskb_r32_xmm, 16),
        };
        let bits = self.general_32(Inst::new(code, &[Operand::Reg(mask, view)]));
        if wanted == moved {
            return bits;
        }
        self.in_place(Code::And_rm64_imm32, bits, &[Operand::Immediate((1 << wanted) - 1)])
    }
}
