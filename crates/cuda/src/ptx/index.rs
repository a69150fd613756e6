//! Arithmetic on `Index`, in 32 bits wherever its range allows.

use lanefold_kernel::{Argument, Binary, Compare, Condition, Op, Value};

use super::arithmetic::{integer_comparison, integer_opcode, unary_opcode};
use super::registers::{Class, Operand};
use super::{Pointer, Printer};

impl Printer<'_> {
    pub(super) fn argument(&mut self, argument: Argument) -> Operand {
        match argument {
            Argument::Pointer(number) => {
                let generic = self.text.compute_from(Class::B64, "ld.param.u64", format_args!("[pointer{number}]"));
                if self.signature.pointers[number as usize] == Pointer::Inline {
                    return generic;
                }
                self.text.compute(Class::B64, "cvta.to.global.u64", &[generic])
            }
            Argument::Task => self.text.compute_from(Class::B32, "mov.u32", "%ctaid.x"),
            Argument::Scratch => self.text.compute_from(Class::B32, "mov.u32", "scratch"),
            Argument::Parameter(number) => {
                self.text.compute_from(Class::B64, "ld.param.u64", format_args!("[bound{number}]"))
            }
        }
    }

    /// The `Index` in `value`, in a register of `class`.
    pub(super) fn index(&mut self, value: Value, class: Class) -> Operand {
        let mut own = self.lanes(value)[0];
        if own.class() == Class::Predicate {
            own = self.text.compute(Class::B32, "selp.b32", &[Operand::word(1), Operand::word(0), own]);
        }
        self.text.resized(own, class, true)
    }

    /// The class that holds each of `values`.
    fn common_class(&self, values: &[Value]) -> Class {
        if values.iter().all(|&value| self.facts.is_narrow(value)) { Class::B32 } else { Class::B64 }
    }

    pub(super) fn index_operation(&mut self, value: Value) -> Operand {
        let result = match self.kernel.insts[value].op {
            Op::Binary(Binary::Mul, a, b)
                if self.common_class(&[a, b]) == Class::B32 && !self.facts.is_narrow(value) =>
            {
                let factors = [a, b].map(|it| self.index(it, Class::B32));
                self.text.compute(Class::B64, "mul.wide.s32", &factors)
            }
            Op::Binary(Binary::Div, a, b)
                if let (0.., Op::Const(divisor @ 2..)) = (self.facts[a].range.0, &self.kernel.insts[b].op) =>
            {
                self.divide(a, *divisor, self.common_class(&[a, b]))
            }
            Op::Binary(op, a, b) => {
                let class = self.common_class(&[value, a, b]);
                let is_shift = matches!(op, Binary::Shl | Binary::Shr | Binary::ShrUnsigned);
                let operands = [self.index(a, class), self.index(b, if is_shift { Class::B32 } else { class })];
                self.text.compute(class, format_args!("{}{}", integer_opcode(op), class.bits()), &operands)
            }
            Op::Unary(op, a) => {
                let a = self.index(a, Class::B64);
                self.text.compute(Class::B64, unary_opcode(op, self.ty(value).elem), &[a])
            }
            Op::Extract(a, lane) => self.extended(a, true)[usize::from(lane)],
            // It stays a predicate until something needs a number.
            Op::Any(mask) => return self.any(mask),
            ref op => unreachable!("a verified kernel gives no index by {op:?}"),
        };
        self.text.resized(result, self.class(value), true)
    }

    /// `a / divisor` by a multiplication, which the assembler would not think of. The top bit of `a` is clear, so a
    /// reciprocal that is rounded up to the register's width gives every quotient exactly.
    fn divide(&mut self, a: Value, divisor: u64, class: Class) -> Operand {
        let (bits, shift) = (class.bits(), (divisor - 1).ilog2());
        let reciprocal = Operand::Integer(class, (1u128 << (bits + shift)).div_ceil(divisor.into()) as i64);
        let operands = [self.index(a, class), reciprocal];
        let high = self.text.compute(class, format_args!("mul.hi.u{bits}"), &operands);
        self.text.compute(class, format_args!("shr.u{bits}"), &[high, Operand::word(shift as usize)])
    }

    /// The predicate that some lane of `mask` is set.
    fn any(&mut self, mask: Value) -> Operand {
        let lanes = self.lanes(mask);
        lanes[1..].iter().fold(lanes[0], |any, &lane| self.text.compute(Class::Predicate, "or.pred", &[any, lane]))
    }

    /// The predicate that `condition` holds.
    pub(super) fn condition(&mut self, Condition(compare, a, b): Condition) -> Operand {
        if let (Compare::Ne, &Op::Any(mask), Op::Const(0)) =
            (compare, &self.kernel.insts[a].op, &self.kernel.insts[b].op)
        {
            return self.any(mask);
        }
        let class = self.common_class(&[a, b]);
        let operands = [a, b].map(|it| self.index(it, class));
        self.text.compute(
            Class::Predicate,
            format_args!("setp.{}{}", integer_comparison(compare), class.bits()),
            &operands,
        )
    }
}
