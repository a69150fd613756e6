//! Integer arithmetic, logic and bit manipulation. Writing a result cuts it to its register's width.

use super::{Decoded, Decoder, compute};
use crate::types::{Kind, Type, low_bits};

const INTEGERS: &str = "u16 u32 u64 s16 s32 s64";

/// The ISA leaves the result of dividing by zero open; a value that nobody wants exposes code that relies on it.
const DIVIDED_BY_ZERO: u64 = 0x5a5a_5a5a_5a5a_5a5a;

impl Decoder<'_, '_> {
    pub(super) fn integer_arithmetic(&mut self) -> Decoded {
        let unary = matches!(self.opcode, "abs" | "neg");
        let ty = self.ty(if unary { "s16 s32 s64" } else { INTEGERS })?;
        self.signature(ty, &[ty; 2][usize::from(unary)..])?;
        let saturate = matches!((self.opcode, ty.kind, ty.bits), ("add" | "sub", Kind::Signed, 32)) && self.flag("sat");
        let value = move |raw| ty.integer(raw);
        Ok(match self.opcode {
            "add" if saturate => compute(move |[a, b, ..]| ty.saturate(value(a) + value(b))),
            "sub" if saturate => compute(move |[a, b, ..]| ty.saturate(value(a) - value(b))),
            "add" => compute(|[a, b, ..]| a.wrapping_add(b)),
            "sub" => compute(|[a, b, ..]| a.wrapping_sub(b)),
            "div" => compute(move |[a, b, ..]| value(a).checked_div(value(b)).map_or(DIVIDED_BY_ZERO, |x| x as u64)),
            "rem" => compute(move |[a, b, ..]| value(a).checked_rem(value(b)).map_or(DIVIDED_BY_ZERO, |x| x as u64)),
            "min" => compute(move |[a, b, ..]| value(a).min(value(b)) as u64),
            "max" => compute(move |[a, b, ..]| value(a).max(value(b)) as u64),
            "abs" => compute(move |[a, ..]| value(a).unsigned_abs() as u64),
            _ => compute(|[a, ..]| a.wrapping_neg()),
        })
    }

    pub(super) fn integer_multiply(&mut self) -> Decoded {
        let part = self.require("lo hi wide")?;
        let ty = self.ty(if part == "wide" { "u16 u32 s16 s32" } else { INTEGERS })?;
        let result = if part == "wide" { Type { bits: ty.bits * 2, ..ty } } else { ty };
        self.signature(result, &[ty, ty])?;
        if self.opcode == "mad" {
            self.inputs(&[result])?;
        } else {
            let zero = self.constant(0);
            self.inputs.push(zero);
        }
        Ok(match part {
            "hi" => compute(move |[a, b, c, _]| {
                c.wrapping_add((ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits) as u64)
            }),
            _ => compute(move |[a, b, c, _]| c.wrapping_add(ty.extend(a).wrapping_mul(ty.extend(b)))),
        })
    }

    pub(super) fn dot_product(&mut self) -> Decoded {
        let (left, right) = (Type { bits: 8, ..self.ty("u32 s32")? }, Type { bits: 8, ..self.ty("u32 s32")? });
        self.signature(Type::B32, &[Type::B32; 3])?;
        Ok(compute(move |[a, b, c, _]| {
            let products = [0, 8, 16, 24].map(|shift| left.integer(a >> shift) * right.integer(b >> shift));
            c.wrapping_add(products.iter().sum::<i128>() as u64)
        }))
    }

    pub(super) fn logic(&mut self) -> Decoded {
        let ty = self.ty(if self.opcode == "lop3" { "b32" } else { "pred b16 b32 b64" })?;
        self.signature(ty, &[ty])?;
        Ok(match self.opcode {
            "not" => compute(|[a, ..]| !a),
            "and" => self.inputs(&[ty]).map(|()| compute(|[a, b, ..]| a & b))?,
            "or" => self.inputs(&[ty]).map(|()| compute(|[a, b, ..]| a | b))?,
            "xor" => self.inputs(&[ty]).map(|()| compute(|[a, b, ..]| a ^ b))?,
            _ => {
                self.inputs(&[ty, ty])?;
                let table = self.immediate()?;
                compute(move |[a, b, c, _]| {
                    let literal = |value: u64, wanted: u32| if wanted != 0 { value } else { !value };
                    let true_rows = (0..8).filter(|row| table >> row & 1 != 0);
                    true_rows.fold(0, |sum, row| sum | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1))
                })
            }
        })
    }

    pub(super) fn shift(&mut self) -> Decoded {
        let left = self.opcode == "shl";
        let ty = self.ty(if left { "b16 b32 b64" } else { "b16 b32 b64 u16 u32 u64 s16 s32 s64" })?;
        self.signature(ty, &[ty, Type::B32])?;
        Ok(if left {
            compute(|[a, count, ..]| a.unbounded_shl(count as u32))
        } else {
            compute(move |[a, count, ..]| (ty.integer(a) >> count.min(64)) as u64)
        })
    }

    pub(super) fn funnel_shift(&mut self) -> Decoded {
        let (left, clamp) = (self.require("l r")? == "l", self.require("clamp wrap")? == "clamp");
        let ty = self.ty("b32")?;
        self.signature(ty, &[ty; 3])?;
        Ok(compute(move |[low, high, count, _]| {
            let count = if clamp { count.min(32) } else { count % 32 };
            (high << 32 | low) >> if left { 32 - count } else { count }
        }))
    }

    pub(super) fn bit_scan(&mut self) -> Decoded {
        let ty = self.ty(if self.opcode == "bfind" { "u32 u64 s32 s64" } else { "b32 b64" })?;
        self.signature(if self.opcode == "brev" { ty } else { Type::B32 }, &[ty])?;
        Ok(match self.opcode {
            "popc" => compute(|[a, ..]| a.count_ones().into()),
            "clz" => compute(move |[a, ..]| (a.leading_zeros() + ty.bits - 64).into()),
            "brev" => compute(move |[a, ..]| a.reverse_bits() >> (64 - ty.bits)),
            _ => {
                let from_top = self.flag("shiftamt");
                compute(move |[a, ..]| {
                    let position = ty.integer(a).max(!ty.integer(a)).checked_ilog2();
                    position.map_or(u32::MAX, |at| if from_top { ty.bits - 1 - at } else { at }).into()
                })
            }
        })
    }

    pub(super) fn extract_field(&mut self) -> Decoded {
        let ty = self.ty("u32 u64 s32 s64")?;
        self.signature(ty, &[ty, Type::B32, Type::B32])?;
        Ok(compute(move |[a, position, length, _]| match length as u8 {
            0 => 0,
            length => {
                let field = ty.integer(a) >> (position as u8).min(64);
                Type { bits: length.min(64).into(), ..ty }.extend(field as u64)
            }
        }))
    }

    pub(super) fn insert_field(&mut self) -> Decoded {
        let ty = self.ty("b32 b64")?;
        self.signature(ty, &[ty, ty, Type::B32, Type::B32])?;
        Ok(compute(|[field, base, position, length]| {
            let position = (position as u8).into();
            let mask = low_bits((length as u8).min(64).into()).unbounded_shl(position);
            base & !mask | field.unbounded_shl(position) & mask
        }))
    }

    pub(super) fn permute(&mut self) -> Decoded {
        let ty = self.ty("b32")?;
        self.signature(ty, &[ty; 3])?;
        Ok(compute(|[low, high, selectors, _]| {
            let bytes = (high << 32 | low).to_le_bytes();
            let pick = |index: usize| {
                let selector = selectors as usize >> (4 * index);
                let byte = bytes[selector & 7];
                if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
            };
            u32::from_le_bytes(std::array::from_fn(pick)).into()
        }))
    }
}
