//! Moves, packing and conversions.

use super::float::FloatMode;
use super::{Decoded, Decoder, Operand, compute, lanewise};
use crate::float::{Format, Rounding};
use crate::program::Operation;
use crate::types::{Kind, Type};

const TO_FLOAT: &str = "rn rz rm rp";
const TO_INTEGER: &str = "rni rzi rmi rpi";

impl Decoder<'_, '_> {
    pub(super) fn mov(&mut self) -> Decoded {
        let ty = self.ty("pred b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64")?;
        let part = |count: usize| match (ty.kind, count) {
            (Kind::Bits, 2 | 4) if ty.bytes() >= count => Ok(Type::untyped(ty.bits / count as u32)),
            _ => Err(format!("this type cannot be cut into {count} parts")),
        };
        match self.operands.as_slice() {
            [Operand::Vector(parts), ..] => {
                let (count, part) = (parts.len(), part(parts.len())?);
                self.output_vector(count, part)?;
                self.inputs(&[ty])?;
                let functions = (0..count as u32).map(|index| lanewise(move |[a, ..]| a >> (index * part.bits)));
                Ok(Operation::Compute(functions.collect()))
            }
            [_, Operand::Vector(parts)] => {
                let (count, part) = (parts.len(), part(parts.len())?);
                self.signature(ty, &[])?;
                self.input_vector(count, part)?;
                Ok(compute(move |parts| parts[..count].iter().rev().fold(0, |whole, next| whole << part.bits | next)))
            }
            _ => self.signature(ty, &[ty]).map(|()| Operation::Move),
        }
    }

    pub(super) fn convert_address(&mut self) -> Decoded {
        let to_space = self.flag("to");
        let window =
            self.space("global shared shared::cta local const param").ok_or("expected a state space")?.window();
        let ty = self.ty("u64")?;
        self.signature(ty, &[ty])?;
        let step = if to_space { window.wrapping_neg() } else { window };
        Ok(compute(move |[a, ..]| a.wrapping_add(step)))
    }

    pub(super) fn convert(&mut self) -> Decoded {
        let to = self.ty("u8 u16 u32 u64 s8 s16 s32 s64 f16 f32 f64 bf16 f16x2 bf16x2")?;
        let from = self.ty("u8 u16 u32 u64 s8 s16 s32 s64 f16 f32 f64 bf16")?;
        let formats = [to.format(), from.format()];
        let has_f32 = formats.contains(&Some(Format::F32));
        if (to.is_pair() || formats.contains(&Some(Format::Bf16))) && !has_f32 {
            return Err("sm_80 converts this type only to or from .f32".into());
        }
        self.wide_registers = true;
        self.signature(to, &[from; 2][usize::from(!to.is_pair())..])?;
        let (flush, saturate) = (has_f32 && self.flag("ftz"), self.flag("sat"));
        let [result, source] = formats.map(|format| {
            format.map(|format| FloatMode { flush: flush && format == Format::F32, ..FloatMode::plain(format) })
        });
        let result = result.map(|mode| FloatMode { saturate, ..mode });
        Ok(match (result, source) {
            (None, None) if saturate => compute(move |[a, ..]| to.saturate(from.integer(a))),
            (None, None) => compute(move |[a, ..]| to.extend(from.extend(a))),
            (Some(result), None) => {
                let rounding = self.required_rounding(TO_FLOAT)?;
                compute(move |[a, ..]| result.finish(result.format.round_integer(from.integer(a), rounding)))
            }
            (None, Some(source)) => {
                let rounding = self.required_rounding(TO_INTEGER)?;
                let for_nan = if from.bits == 64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
                compute(move |[a, ..]| match source.read(a) {
                    value if value.is_nan() => for_nan,
                    value => to.saturate(rounding.to_integer(value) as i128),
                })
            }
            (Some(result), Some(source)) => self.convert_float(result, source, to.is_pair())?,
        })
    }

    fn convert_float(&mut self, mut result: FloatMode, source: FloatMode, pair: bool) -> Decoded {
        let (to, from) = (result.format, source.format);
        if to == from
            && let Some(rounding) = self.rounding(TO_INTEGER)
        {
            return Ok(compute(move |[a, ..]| result.finish(to.nearest(rounding.to_integer(source.read(a))))));
        }
        let rounding = if to.bits() >= from.bits() {
            Rounding::Nearest
        } else {
            self.required_rounding(if pair || to == Format::Bf16 { "rn rz" } else { TO_FLOAT })?
        };
        result.rectify = from == Format::F32 && to.bits() == 16 && self.flag("relu");
        let convert = move |raw| result.finish(to.round(source.read(raw), rounding));
        Ok(if pair {
            compute(move |[a, b, ..]| convert(a) << 16 | convert(b))
        } else {
            compute(move |[a, ..]| convert(a))
        })
    }

    fn required_rounding(&mut self, names: &str) -> Decoded<Rounding> {
        self.rounding(names).ok_or_else(|| format!("expected a rounding modifier, one of: {names}"))
    }
}
