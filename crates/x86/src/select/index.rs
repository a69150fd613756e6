//! Arithmetic in general registers.

use iced_x86::Code::{self, *};
use lanefold_kernel::{Binary, Elem, Unary};

use super::Selector;
use crate::machine::Operand::{Any, Byte, Immediate};
use crate::machine::*;

impl Selector<'_> {
    pub(super) fn known(&self, reg: Reg) -> Option<i64> {
        self.known_splat(reg, Elem::Index).map(|bits| bits as i64)
    }

    fn immediate(&self, reg: Reg) -> Option<i32> {
        self.known(reg)?.try_into().ok()
    }

    pub(super) fn general(&mut self, code: Code, operands: &[Operand]) -> Reg {
        self.define(Storage::GENERAL, Inst::new(code, operands))
    }

    /// Adds an instruction that writes the low half of a general register, and so clears the high half.
    pub(super) fn general_32(&mut self, inst: Inst) -> Reg {
        let result = self.fresh(Storage::GENERAL);
        self.push(Inst { result: Some((result, GENERAL_32)), ..inst });
        result
    }

    /// Adds an instruction that overwrites its first operand.
    pub(super) fn in_place(&mut self, code: Code, first: Reg, operands: &[Operand]) -> Reg {
        self.define(Storage::GENERAL, Inst { form: Form::Tied(first), ..Inst::new(code, operands) })
    }

    pub(super) fn sum(&mut self, base: Reg, index: Option<(Reg, u8)>, offset: i64) -> Reg {
        self.general(Lea_r64_m, &[Operand::Memory(Memory { base, index, offset })])
    }

    /// Sets the flags from `a - b`.
    pub(super) fn index_compare(&mut self, a: Reg, b: Reg) {
        match self.immediate(b) {
            Some(immediate) => self.effect(Cmp_rm64_imm32, &[Any(a, GENERAL), Immediate(immediate)]),
            None => self.effect(Cmp_r64_rm64, &[Operand::Reg(a, GENERAL), Any(b, GENERAL)]),
        }
    }

    pub(super) fn index_unary(&mut self, op: Unary, a: Reg) -> Reg {
        let result = self.in_place(if op == Unary::Not { Not_rm64 } else { Neg_rm64 }, a, &[]);
        if op == Unary::Abs { self.index_binary(Binary::Max, result, a) } else { result }
    }

    pub(super) fn index_binary(&mut self, op: Binary, a: Reg, b: Reg) -> Reg {
        use Binary::*;
        let commutes = matches!(op, Add | Mul | And | Or | Xor | Min | Max | MinUnsigned | MaxUnsigned);
        let (a, b) = if commutes && self.should_swap(a, b) { (b, a) } else { (a, b) };
        if let Some(result) = self.immediate(b).and_then(|immediate| self.with_immediate(op, a, immediate)) {
            return result;
        }
        let code = match op {
            Add => return self.sum(a, Some((b, 1)), 0),
            Div => return self.divide(a, b),
            Sub => Sub_r64_rm64,
            Mul => Imul_r64_rm64,
            And => And_r64_rm64,
            Or => Or_r64_rm64,
            Xor => Xor_r64_rm64,
            Min => Cmovg_r64_rm64,
            Max => Cmovl_r64_rm64,
            MinUnsigned => Cmova_r64_rm64,
            MaxUnsigned => Cmovb_r64_rm64,
            Shl => VEX_Shlx_r64_rm64_r64,
            Shr => VEX_Sarx_r64_rm64_r64,
            ShrUnsigned => VEX_Shrx_r64_rm64_r64,
            Scale => unreachable!("only floats scale"),
        };
        match op {
            Shl | Shr | ShrUnsigned => return self.general(code, &[Any(a, GENERAL), Operand::Reg(b, GENERAL)]),
            Min | Max | MinUnsigned | MaxUnsigned => self.index_compare(a, b),
            _ => {}
        }
        self.in_place(code, a, &[Any(b, GENERAL)])
    }

    fn with_immediate(&mut self, op: Binary, a: Reg, immediate: i32) -> Option<Reg> {
        let count = [Byte(immediate as u8)];
        Some(match op {
            Binary::Add => self.sum(a, None, immediate.into()),
            Binary::Sub => self.sum(a, None, immediate.checked_neg()?.into()),
            Binary::Mul if matches!(immediate, 2 | 3 | 5 | 9) => self.sum(a, Some((a, immediate as u8 - 1)), 0),
            Binary::Mul if immediate > 0 && immediate.count_ones() == 1 => {
                self.in_place(Shl_rm64_imm8, a, &[Byte(immediate.ilog2() as u8)])
            }
            Binary::Mul => self.general(Imul_r64_rm64_imm32, &[Any(a, GENERAL), Immediate(immediate)]),
            Binary::And => self.in_place(And_rm64_imm32, a, &[Immediate(immediate)]),
            Binary::Or => self.in_place(Or_rm64_imm32, a, &[Immediate(immediate)]),
            Binary::Xor => self.in_place(Xor_rm64_imm32, a, &[Immediate(immediate)]),
            Binary::Shl => self.in_place(Shl_rm64_imm8, a, &count),
            Binary::Shr => self.in_place(Sar_rm64_imm8, a, &count),
            Binary::ShrUnsigned => self.in_place(Shr_rm64_imm8, a, &count),
            _ => return None,
        })
    }

    fn divide(&mut self, dividend: Reg, mut divisor: Reg) -> Reg {
        // A division lifted out of a loop that runs no times may meet a zero, and must not trap.
        if self.known(divisor).is_none_or(|known| known == 0) {
            let one = self.intern(Storage::GENERAL, Constant::new(&[1], 8));
            divisor = self.index_binary(Binary::MaxUnsigned, divisor, one);
        }
        let inst = Inst::new(Div_rm64, &[Any(dividend, GENERAL), Any(divisor, GENERAL)]);
        self.define(Storage::GENERAL, Inst { form: Form::Divide, ..inst })
    }
}
