//! Comparisons and selection.

use std::cmp::Ordering;

use super::{Decoded, Decoder, compute, lanewise};
use crate::float::Format;
use crate::program::Operation;
use crate::types::{Kind, Type};

// The outcomes of comparing two values. A comparison is the set of outcomes that satisfy it.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

fn outcome(ordering: Option<Ordering>) -> u8 {
    ordering.map_or(UNORDERED, |ordering| 1 << (ordering as i8 + 1))
}

fn outcomes(comparison: &str) -> u8 {
    match comparison {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        or_unordered => outcomes(&or_unordered[..2]) | UNORDERED,
    }
}

impl Decoder<'_, '_> {
    pub(super) fn compare(&mut self) -> Decoded {
        let result = if self.opcode == "set" { self.ty("u32 s32 f32")? } else { Type::PREDICATE };
        let truth = result.format().map_or(u64::MAX, |format| format.nearest(1.0));
        let ty = self.ty("b16 b32 b64 u16 u32 u64 s16 s32 s64 f16 f32 f64")?;
        let accepted = outcomes(self.require(match ty.kind {
            Kind::Float(_) => "eq ne lt le gt ge equ neu ltu leu gtu geu num nan",
            Kind::Unsigned => "eq ne lt le gt ge lo ls hi hs",
            Kind::Signed => "eq ne lt le gt ge",
            _ => "eq ne",
        })?);
        let mode = ty.format().map(|format| self.float_mode(format));
        if self.opcode == "set" { self.signature(result, &[]) } else { self.output_with_predicate(result) }?;
        self.inputs(&[ty, ty])?;
        let logic = self.take("and or xor");
        let negated = logic.is_some() && self.condition_input()?;
        // Indexed by the comparison's result, then by the extra predicate.
        let table = match logic {
            None => [[0, 0], [truth, truth]],
            Some("and") => [[0, 0], [0, truth]],
            Some("or") => [[0, truth], [truth, truth]],
            Some(_) => [[0, truth], [truth, 0]],
        };
        let function = |accepted: u8| {
            lanewise(move |[a, b, c, _]| {
                let ordering = match mode {
                    Some(mode) => mode.read(a).partial_cmp(&mode.read(b)),
                    None => Some(ty.integer(a).cmp(&ty.integer(b))),
                };
                table[usize::from(outcome(ordering) & accepted != 0)][usize::from((c != 0) != negated)]
            })
        };
        Ok(Operation::Compute([accepted, !accepted].into_iter().take(self.outputs.len()).map(function).collect()))
    }

    pub(super) fn classify(&mut self) -> Decoded {
        let class = self.require("finite infinite number notanumber normal subnormal")?;
        let ty = self.ty("f32 f64")?;
        self.signature(Type::PREDICATE, &[ty])?;
        let format = if ty.bits == 32 { Format::F32 } else { Format::F64 };
        let test: fn(f64, bool) -> bool = match class {
            "finite" => |value, _| value.is_finite(),
            "infinite" => |value, _| value.is_infinite(),
            "number" => |value, _| !value.is_nan(),
            "notanumber" => |value, _| value.is_nan(),
            // The ISA counts zeros as normal.
            "normal" => |value, subnormal| value.is_finite() && !subnormal,
            _ => |_, subnormal| subnormal,
        };
        Ok(compute(move |[a, ..]| test(format.value(a), format.flush(a) != a).into()))
    }

    pub(super) fn select(&mut self) -> Decoded {
        let ty = self.ty("b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64")?;
        self.signature(ty, &[ty, ty, Type::PREDICATE])?;
        Ok(Operation::Select)
    }
}
