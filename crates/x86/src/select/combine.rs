//! Pairs of operations that are one instruction. The inner one has been selected already, and is dropped if unused.

use iced_x86::Code;
use lanefold_kernel::{Binary, Compare, Elem, Op, Unary, Value};

use super::{Selector, Shape};
use crate::machine::*;
use crate::opcodes as op;

/// The truth tables of the three operands of a ternary logic instruction.
const TRUTH_TABLES: [u8; 3] = [0xf0, 0xcc, 0xaa];
/// How many instructions back to look for one that can take a write mask.
const MASKING_REACH: usize = 16;

fn bitwise(op: Binary) -> Option<fn(u8, u8) -> u8> {
    match op {
        Binary::And => Some(|a, b| a & b),
        Binary::Or => Some(|a, b| a | b),
        Binary::Xor => Some(|a, b| a ^ b),
        _ => None,
    }
}

impl<'a> Selector<'a> {
    /// The result of `value`, if it combines with one of its operands.
    pub(super) fn combined(&mut self, value: Value) -> Option<Reg> {
        let ty = self.ty(value);
        let (shape, class) = (Shape::of(ty), self.storage(ty).class);
        match *self.op(value) {
            _ if class == Class::General => None,
            Op::Unary(Unary::Not, mask) => {
                let (compare, a, b) = self.negatable_comparison(mask)?;
                let operands = self.regs([a, b]);
                Some(self.compare_by_predicate(compare, true, Shape::of(self.ty(a)), operands))
            }
            Op::Fma(a, b, c) => (0..3).find_map(|negated| {
                let mut operands = [a, b, c];
                operands[negated] = self.operand_of(Unary::Neg, operands[negated])?;
                let table = if negated == 2 { &op::FMA_MINUS_ADDEND } else { &op::FMA_MINUS_PRODUCT };
                let operands = self.regs(operands);
                Some(self.fma(table, shape, operands))
            }),
            Op::Binary(op, a, b) if bitwise(op).is_some() => [(a, b), (b, a)].into_iter().find_map(|(inner, other)| {
                self.and_not(op, shape, inner, other).or_else(|| self.ternary_logic(op, shape, inner, other))
            }),
            Op::Select(mask, a, b) => match self.operand_of(Unary::Not, mask) {
                None => self.under_mask(shape, mask, a, b),
                Some(mask) => self.under_mask(shape, mask, b, a).or_else(|| {
                    let [mask, a, b] = self.regs([mask, a, b]);
                    Some(self.select(shape, mask, b, a))
                }),
            },
            _ => None,
        }
    }

    /// The value that `unary` turns into `value`, if it can still be read here.
    fn operand_of(&mut self, unary: Unary, value: Value) -> Option<Value> {
        let Op::Unary(op, operand) = *self.op(value) else { return None };
        // A deferred load must not move past a store.
        let reg = self.reg(operand);
        let is_readable = self.sinking.only_user(value).is_some() || !self.deferred.contains_key(&reg);
        (op == unary && is_readable && self.negatable_comparison(operand).is_none()).then_some(operand)
    }

    /// The operation of `value`, if only the instruction being selected reads it.
    fn absorbable(&self, value: Value) -> Option<&'a Op> {
        self.sinking.only_user(value).map(|_| self.op(value))
    }

    /// The comparison that makes `mask`, if its only user can have the opposite one instead.
    fn negatable_comparison(&self, mask: Value) -> Option<(Compare, Value, Value)> {
        let &Op::Compare(compare, a, b) = self.absorbable(mask)? else { return None };
        self.has_predicates(Shape::of(self.ty(a))).then_some((compare, a, b))
    }

    fn and_not(&mut self, op: Binary, shape: Shape, inner: Value, other: Value) -> Option<Reg> {
        let inverted = self.operand_of(Unary::Not, inner).filter(|_| op == Binary::And)?;
        let [a, b] = self.regs([inverted, other]);
        Some(match self.function.storage(a).class {
            Class::Mask => self.mask_inst(Code::VEX_Kandnq_kr_kr_kr, a, b),
            _ => self.apply(shape.pick(&op::AND_NOT), shape.width, a, b),
        })
    }

    fn ternary_logic(&mut self, op: Binary, shape: Shape, inner: Value, other: Value) -> Option<Reg> {
        let &Op::Binary(inner_op, a, b) = self.absorbable(inner)? else { return None };
        let (outer, first) = (bitwise(op)?, bitwise(inner_op)?);
        if !self.isa.avx512 || self.ty(inner).elem.is_mask() {
            return None;
        }
        // The first operand is overwritten, and only the last can be in memory.
        let regs = self.regs([a, b, other]);
        let mut order = [0, 1, 2];
        order.sort_by_key(|&number| self.nearness_to_memory(regs[number]));
        let mut tables = [0; 3];
        std::iter::zip(order, TRUTH_TABLES).for_each(|(number, table)| tables[number] = table);
        let table = Operand::Byte(outer(first(tables[0], tables[1]), tables[2]));
        let ([tied, second, last], width) = (order.map(|number| regs[number]), shape.width);
        let opcode = op::TERNARY_LOGIC[usize::from(shape.elem.bits() == 64)];
        let inst = self.inst(opcode, width, &[width.reg(second), width.any(last), table]);
        Some(self.define(Storage::vector(width), Inst { form: Form::Tied(tied), ..inst }))
    }

    /// The instruction for `if_true`, again with a write mask. On AVX-512, an operation on lanes of 32 or 64 bits is
    /// one instruction with lanes of that size.
    fn under_mask(&mut self, shape: Shape, mask: Value, if_true: Value, if_false: Value) -> Option<Reg> {
        let is_lanewise = matches!(self.absorbable(if_true)?, Op::Unary(..) | Op::Binary(..));
        if !self.isa.avx512 || !is_lanewise || shape.elem.bits() < 32 {
            return None;
        }
        let [mask, if_true, if_false] = self.regs([mask, if_true, if_false]);
        let inst = self.function.items.iter().rev().take(MASKING_REACH).find_map(|item| match item {
            Item::Inst(inst @ Inst { result: Some((reg, _)), form: Form::Free, .. }) if *reg == if_true => Some(inst),
            _ => None,
        })?;
        let is_zeroing = self.known_splat(if_false, Elem::I8) == Some(0);
        let form = if is_zeroing { Form::Free } else { Form::Tied(if_false) };
        Some(self.define(Storage::vector(shape.width), Inst { form, mask: Some((mask, is_zeroing)), ..inst.clone() }))
    }
}
