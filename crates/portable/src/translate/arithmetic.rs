//! Operations that keep each lane in its place and at its width.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{self, InstBuilder};
use lanefold_kernel::{Binary, Compare, Op, Unary, Value};

use super::Translator;

impl Translator<'_> {
    pub(super) fn unary(&mut self, op: Unary, a: Value) -> ir::Value {
        let (is_float, a) = (self.ty(a).elem.is_float(), self.get(a));
        let ins = self.cursor.ins();
        match op {
            Unary::Neg if is_float => ins.fneg(a),
            Unary::Neg => ins.ineg(a),
            Unary::Abs if is_float => ins.fabs(a),
            Unary::Abs => ins.iabs(a),
            Unary::Not => ins.bnot(a),
            Unary::Sqrt => ins.sqrt(a),
            Unary::Floor => ins.floor(a),
            Unary::Ceil => ins.ceil(a),
            Unary::Trunc => ins.trunc(a),
            Unary::RoundEven => ins.nearest(a),
        }
    }

    pub(super) fn binary(&mut self, op: Binary, a: Value, b: Value) -> ir::Value {
        use Binary::*;
        let (ty, [x, y]) = (self.ty(a), self.all([a, b]));
        let register = self.type_of(x);
        match (op, &self.kernel.insts[b].op) {
            // Cranelift's own `fmin` and `fmax` treat NaN differently, and are far longer on x86.
            (Min | Max, _) if ty.elem.is_float() => {
                let picks_first =
                    if op == Min { self.compare(Compare::Lt, a, b) } else { self.compare(Compare::Lt, b, a) };
                self.select(picks_first, x, y)
            }
            (Mul, _) if register == I8X16 => self.multiply_bytes(x, y),
            (Shl | Shr | ShrUnsigned, &Op::Const(count)) => {
                let count = self.cursor.ins().iconst(I64, count as i64);
                self.native_binary(op, x, count)
            }
            // Cranelift shifts all lanes of a vector by one count.
            (Shl | Shr | ShrUnsigned, Op::Splat(_)) => {
                let count = self.cursor.ins().extractlane(y, 0);
                self.native_binary(op, x, count)
            }
            (Shl | Shr | ShrUnsigned, _) if register.is_vector() => self.each_lane(ty, |this, lane| {
                let [x, y] = [x, y].map(|it| this.cursor.ins().extractlane(it, lane));
                this.native_binary(op, x, y)
            }),
            _ => self.native_binary(op, x, y),
        }
    }

    fn native_binary(&mut self, op: Binary, a: ir::Value, b: ir::Value) -> ir::Value {
        use Binary::*;
        let is_float = self.type_of(a).lane_type().is_float();
        let ins = self.cursor.ins();
        match (op, is_float) {
            (Add, true) => ins.fadd(a, b),
            (Sub, true) => ins.fsub(a, b),
            (Mul, true) => ins.fmul(a, b),
            (Div, true) => ins.fdiv(a, b),
            (Add, false) => ins.iadd(a, b),
            (Sub, false) => ins.isub(a, b),
            (Mul, false) => ins.imul(a, b),
            (Div, false) => ins.udiv(a, b),
            (Min, _) => ins.smin(a, b),
            (Max, _) => ins.smax(a, b),
            (MinUnsigned, _) => ins.umin(a, b),
            (MaxUnsigned, _) => ins.umax(a, b),
            (And, _) => ins.band(a, b),
            (Or, _) => ins.bor(a, b),
            (Xor, _) => ins.bxor(a, b),
            (Shl, _) => ins.ishl(a, b),
            (Shr, _) => ins.sshr(a, b),
            (ShrUnsigned, _) => ins.ushr(a, b),
            (Scale, _) => unreachable!("the features leave out {op:?}"),
        }
    }

    /// x86 has no product of bytes, so the even and the odd ones are multiplied as 16-bit lanes.
    fn multiply_bytes(&mut self, a: ir::Value, b: ir::Value) -> ir::Value {
        let [a, b] = [a, b].map(|it| self.bitcast(it, I16X8));
        let high_bytes = self.constant(I16X8, |_| 0xff00);
        let (a_odd, b_odd) = (self.cursor.ins().ushr_imm_u(a, 8), self.cursor.ins().band(b, high_bytes));
        let (even, odd) = (self.cursor.ins().imul(a, b), self.cursor.ins().imul(a_odd, b_odd));
        let product = self.select(high_bytes, odd, even);
        self.bitcast(product, I8X16)
    }

    pub(super) fn compare(&mut self, op: Compare, a: Value, b: Value) -> ir::Value {
        use Compare::*;
        let (is_float, [a, b]) = (self.ty(a).elem.is_float(), self.all([a, b]));
        let ins = self.cursor.ins();
        match (op, is_float) {
            (Eq, true) => ins.fcmp(FloatCC::Equal, a, b),
            (Ne, true) => ins.fcmp(FloatCC::NotEqual, a, b),
            (Lt, true) => ins.fcmp(FloatCC::LessThan, a, b),
            (Le, true) => ins.fcmp(FloatCC::LessThanOrEqual, a, b),
            (Unordered, _) => ins.fcmp(FloatCC::Unordered, a, b),
            (Eq, false) => ins.icmp(IntCC::Equal, a, b),
            (Ne, false) => ins.icmp(IntCC::NotEqual, a, b),
            (Lt, false) => ins.icmp(IntCC::SignedLessThan, a, b),
            (Le, false) => ins.icmp(IntCC::SignedLessThanOrEqual, a, b),
            (LtUnsigned, _) => ins.icmp(IntCC::UnsignedLessThan, a, b),
            (LeUnsigned, _) => ins.icmp(IntCC::UnsignedLessThanOrEqual, a, b),
        }
    }

    pub(super) fn select(&mut self, mask: ir::Value, a: ir::Value, b: ir::Value) -> ir::Value {
        let mask = self.bitcast(mask, self.type_of(a));
        self.cursor.ins().bitselect(mask, a, b)
    }

    /// Written in the shape that Cranelift turns into one `pmaddwd`.
    pub(super) fn dot_i16(&mut self, sum: Value, a: Value, b: Value) -> ir::Value {
        let [sum, a, b] = self.all([sum, a, b]);
        let factors = [a, b].map(|it| self.bitcast(it, I16X8));
        let lows = factors.map(|it| self.cursor.ins().swiden_low(it));
        let highs = factors.map(|it| self.cursor.ins().swiden_high(it));
        let [low, high] = [lows, highs].map(|[a, b]| self.cursor.ins().imul(a, b));
        let products = self.cursor.ins().iadd_pairwise(low, high);
        self.cursor.ins().iadd(sum, products)
    }
}
