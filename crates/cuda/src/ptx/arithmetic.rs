//! Operations on the lanes of vectors.

use std::fmt::Display;

use lanefold_kernel::{Binary, Compare, Convert, Elem, Op, Type, Unary, Value};

use super::Printer;
use super::registers::{Class, Held, Operand, list};

/// The opcode of `op` on integers, up to its width.
pub(super) fn integer_opcode(op: Binary) -> &'static str {
    match op {
        Binary::Add => "add.s",
        Binary::Sub => "sub.s",
        Binary::Mul => "mul.lo.s",
        Binary::Div => "div.u",
        Binary::Min => "min.s",
        Binary::Max => "max.s",
        Binary::MinUnsigned => "min.u",
        Binary::MaxUnsigned => "max.u",
        Binary::And => "and.b",
        Binary::Or => "or.b",
        Binary::Xor => "xor.b",
        Binary::Shl => "shl.b",
        Binary::Shr => "shr.s",
        Binary::ShrUnsigned => "shr.u",
        Binary::Scale => unreachable!("the verifier refuses {op:?}"),
    }
}

/// The modifiers of `setp` on integers, up to its width.
pub(super) fn integer_comparison(op: Compare) -> &'static str {
    match op {
        Compare::Eq => "eq.s",
        Compare::Ne => "ne.s",
        Compare::Lt => "lt.s",
        Compare::Le => "le.s",
        Compare::LtUnsigned => "lt.u",
        Compare::LeUnsigned => "le.u",
        Compare::Unordered => unreachable!("the verifier refuses {op:?} on integers"),
    }
}

pub(super) fn unary_opcode(op: Unary, elem: Elem) -> String {
    let class = Class::of(elem);
    let ty = format!("{}{}", if elem.is_float() { 'f' } else { 's' }, class.bits());
    let rounding = match op {
        Unary::Neg => return format!("neg.{ty}"),
        Unary::Abs => return format!("abs.{ty}"),
        Unary::Not => return format!("not.{}", class.suffix()),
        Unary::Sqrt => return format!("sqrt.rn.{ty}"),
        Unary::Floor => "rmi",
        Unary::Ceil => "rpi",
        Unary::Trunc => "rzi",
        Unary::RoundEven => "rni",
    };
    format!("cvt.{rounding}.{ty}.{ty}")
}

impl Printer<'_> {
    /// One instruction for each lane of the `operands`.
    pub(super) fn each(&mut self, class: Class, opcode: impl Display, operands: &[Vec<Operand>]) -> Vec<Operand> {
        let opcode = opcode.to_string();
        let lane = |lane: usize| {
            self.text.compute(class, &opcode, &operands.iter().map(|operand| operand[lane]).collect::<Vec<_>>())
        };
        (0..operands[0].len()).map(lane).collect()
    }

    /// The lanes of `value`, for a float instruction.
    pub(super) fn floats(&mut self, value: Value) -> Vec<Operand> {
        self.lanes(value).into_iter().map(Operand::float).collect()
    }

    /// `operands` in registers.
    pub(super) fn registers(&mut self, operands: Vec<Operand>) -> Vec<Operand> {
        operands.into_iter().map(|operand| self.text.register(operand)).collect()
    }

    pub(super) fn lane_operation(&mut self, op: &Op, ty: Type) -> Held {
        let class = Class::of(ty.elem);
        Held::Lanes(match *op {
            Op::Unary(op, a) => {
                let a = if op == Unary::Abs { self.extended(a, true) } else { self.lanes(a) };
                let a = self.registers(a);
                self.each(class, unary_opcode(op, ty.elem), &[a])
            }
            Op::Binary(op, a, b) => self.binary(op, a, b, ty.elem),
            Op::Fma(a, b, c) => {
                let operands = [a, b, c].map(|it| self.floats(it));
                self.each(class, format_args!("fma.rn.f{}", class.bits()), &operands)
            }
            Op::Compare(op, a, b) => self.compare(op, a, b),
            Op::Select(mask, a, b) => {
                let mask = self.lanes(mask);
                self.select(mask, a, b)
            }
            Op::Convert(kind, a) => return self.convert(kind, a, ty),
            Op::Splat(a) => vec![self.lanes(a)[0]; ty.lanes.into()],
            Op::Shuffle(a, b, ref pattern) => {
                let lanes = [self.lanes(a), self.lanes(b)].concat();
                pattern.iter().map(|&at| *lanes.get(usize::from(at)).unwrap_or(&Operand::Integer(class, 0))).collect()
            }
            _ => unreachable!("the verifier refuses {op:?}"),
        })
    }

    fn select(&mut self, mask: Vec<Operand>, a: Value, b: Value) -> Vec<Operand> {
        let (class, operands) = (self.class(a), [self.lanes(a), self.lanes(b), mask]);
        self.each(class, format_args!("selp.{}", class.suffix()), &operands)
    }

    fn binary(&mut self, op: Binary, a: Value, b: Value, elem: Elem) -> Vec<Operand> {
        use Binary::*;
        let (class, integer) = (Class::of(elem), integer_opcode(op));
        let name = integer.split('.').next().unwrap_or(integer);
        let operands = match op {
            // The instructions of these names drop a NaN.
            Min | Max if elem.is_float() => {
                let takes_a = if op == Min { self.compare(Compare::Lt, a, b) } else { self.compare(Compare::Lt, b, a) };
                return self.select(takes_a, a, b);
            }
            // The assembler never fuses operations that name their rounding.
            Add | Sub | Mul | Div if elem.is_float() => {
                let operands = [a, b].map(|it| self.floats(it));
                return self.each(class, format_args!("{name}.rn.f{}", class.bits()), &operands);
            }
            _ if elem.is_mask() => {
                let operands = [a, b].map(|it| self.lanes(it));
                return self.each(class, format_args!("{name}.pred"), &operands);
            }
            Shl | Shr | ShrUnsigned => {
                let counts = self.extended(b, false).into_iter().map(|it| self.text.resized(it, Class::B32, false));
                let counts = counts.collect();
                [if op == Shl { self.lanes(a) } else { self.extended(a, op == Shr) }, counts]
            }
            Min | Max | MinUnsigned | MaxUnsigned => [a, b].map(|it| self.extended(it, matches!(op, Min | Max))),
            _ => [a, b].map(|it| self.lanes(it)),
        };
        self.each(class, format_args!("{integer}{}", class.bits()), &operands)
    }

    fn compare(&mut self, op: Compare, a: Value, b: Value) -> Vec<Operand> {
        let (modifiers, operands) = if self.ty(a).elem.is_float() {
            let modifiers = match op {
                Compare::Eq => "eq.f",
                Compare::Ne => "neu.f",
                Compare::Lt => "lt.f",
                Compare::Le => "le.f",
                _ => "nan.f",
            };
            (modifiers, [a, b].map(|it| self.floats(it)))
        } else {
            let signed = matches!(op, Compare::Lt | Compare::Le);
            (integer_comparison(op), [a, b].map(|it| self.extended(it, signed)))
        };
        self.each(Class::Predicate, format_args!("setp.{modifiers}{}", self.class(a).bits()), &operands)
    }

    fn convert(&mut self, kind: Convert, a: Value, ty: Type) -> Held {
        let (class, from, to) = (Class::of(ty.elem), self.class(a).bits(), ty.elem.bits());
        let opcode = match kind {
            Convert::Bitcast => return self.bitcast(a, ty),
            Convert::ToF16 => return self.narrow_floats(a, "f16"),
            Convert::FromF16 => return self.widen_halves(a),
            Convert::Mask => return Held::Lanes(self.lanes(a)),
            Convert::FromIndex => return Held::Lanes(vec![self.index(a, class); ty.lanes.into()]),
            Convert::SignExtend | Convert::ZeroExtend | Convert::Truncate => {
                let signed = kind == Convert::SignExtend;
                let lanes = if kind == Convert::Truncate { self.lanes(a) } else { self.extended(a, signed) };
                return Held::Lanes(lanes.into_iter().map(|lane| self.text.resized(lane, class, signed)).collect());
            }
            Convert::Float if to > from => "cvt.f64.f32".into(),
            Convert::Float => "cvt.rn.f32.f64".into(),
            Convert::IntToFloat => format!("cvt.rn.f{to}.s{from}"),
            Convert::FloatToInt => format!("cvt.rzi.s{to}.f{from}"),
        };
        let lanes = self.lanes(a);
        let lanes = self.registers(lanes);
        Held::Lanes(self.each(class, opcode, &[lanes]))
    }

    fn bitcast(&mut self, a: Value, ty: Type) -> Held {
        let (from, to) = (self.ty(a).elem.bytes(), ty.elem.bytes());
        let lanes = self.lanes(a);
        if to >= from {
            return Held::Lanes(lanes.chunks(to / from).map(|lanes| self.text.join(lanes, from)).collect());
        }
        let bytes = (0..ty.lanes.into()).map(|lane| lane * to);
        Held::Lanes(bytes.map(|byte| self.text.bytes_from(lanes[byte / from], byte % from)).collect())
    }

    fn widen_halves(&mut self, a: Value) -> Held {
        let parts = self.held[a].clone();
        let mut halves = Vec::new();
        match parts {
            Held::Words(words) => self.registers(words).into_iter().for_each(|word| {
                let pair = [(); 2].map(|()| self.text.fresh(Class::B16));
                self.text.line(format_args!("mov.b32 {{{}}}, {word}", list(&pair)));
                halves.extend(pair);
            }),
            _ => {
                let lanes = self.lanes(a);
                let lanes = self.registers(lanes);
                halves = self.each(Class::B16, "cvt.u16.u32", &[lanes]);
            }
        }
        Held::Lanes(self.each(Class::B32, "cvt.f32.f16", &[halves]))
    }

    /// A bf16 is the high half of an f32.
    pub(super) fn widen_bf16(&mut self, a: Value) -> Held {
        let halves = [("shl.b32", Operand::word(16)), ("and.b32", Operand::word(0xffff_0000))];
        let (words, halves) = match self.held[a].clone() {
            Held::Words(words) => (words, &halves[..]),
            _ => (self.lanes(a), &halves[..1]),
        };
        let lanes =
            words.iter().flat_map(|&word| halves.iter().map(move |&(opcode, operand)| (opcode, [word, operand])));
        Held::Lanes(lanes.map(|(opcode, operands)| self.text.compute(Class::B32, opcode, &operands)).collect())
    }

    /// The `F32` lanes of `a` rounded to the 16-bit `format`, two in each instruction.
    pub(super) fn narrow_floats(&mut self, a: Value, format: &str) -> Held {
        let lanes = self.lanes(a);
        let lanes = self.registers(lanes);
        let (opcode, ty) = (format!("cvt.rn.{format}x2.f32"), self.ty(a).with(Elem::I16));
        let pairs =
            lanes.chunks(2).map(|pair| self.text.compute(Class::B32, &opcode, &[pair[pair.len() - 1], pair[0]]));
        Held::dense(ty, pairs.collect())
    }
}
