//! Floating-point instructions.

use super::{Decoded, Decoder, compute};
use crate::float::{Format, Rounding};
use crate::program::Operation;
use crate::types::{Type, low_bits};

/// How an instruction reads and finishes values of one format.
#[derive(Clone, Copy)]
pub(super) struct FloatMode {
    pub format: Format,
    /// `.ftz`
    pub flush: bool,
    /// `.sat`: clamp to 0..=1, with NaN as 0.
    pub saturate: bool,
    /// `.relu`: negative values become 0.
    pub rectify: bool,
}

impl FloatMode {
    pub fn plain(format: Format) -> Self {
        Self { format, flush: false, saturate: false, rectify: false }
    }

    pub fn read(self, raw: u64) -> f64 {
        self.format.value(if self.flush { self.format.flush(raw) } else { raw })
    }

    pub fn finish(self, raw: u64) -> u64 {
        let raw = if self.flush { self.format.flush(raw) } else { raw };
        if !self.saturate && !self.rectify {
            return raw;
        }
        match self.format.value(raw) {
            value if value <= 0.0 || self.saturate && value.is_nan() => 0,
            value if value > 1.0 && self.saturate => self.format.nearest(1.0),
            _ => raw,
        }
    }
}

/// Applies `function` to the one or two values of `ty` in each input.
fn on_bits(ty: Type, function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Operation {
    if !ty.is_pair() {
        return compute(function);
    }
    compute(move |inputs| function(inputs.map(|x| x & 0xffff)) | function(inputs.map(|x| x >> 16)) << 16)
}

fn on_values(ty: Type, mode: FloatMode, function: impl Fn(f64, f64) -> u64 + Send + Sync + 'static) -> Operation {
    on_bits(ty, move |[a, b, ..]| mode.finish(function(mode.read(a), mode.read(b))))
}

/// The lesser or greater operand, with -0 below +0. A NaN loses unless it is to `propagate`.
fn extreme(a: f64, b: f64, greatest: bool, propagate: bool) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (false, false) if a.total_cmp(&b).is_gt() == greatest => a,
        (false, false) => b,
        _ if propagate => f64::NAN,
        (true, _) => b,
        (false, true) => a,
    }
}

impl Decoder<'_, '_> {
    /// Takes one of `names`, which are rounding modifiers with or without the integer `i`.
    pub(super) fn rounding(&mut self, names: &str) -> Option<Rounding> {
        Some(match self.take(names)?.trim_end_matches('i') {
            "rn" => Rounding::Nearest,
            "rz" => Rounding::Zero,
            "rm" => Rounding::Down,
            _ => Rounding::Up,
        })
    }

    /// Takes `.ftz` where the format has it.
    pub(super) fn float_mode(&mut self, format: Format) -> FloatMode {
        FloatMode { flush: matches!(format, Format::F32 | Format::F16) && self.flag("ftz"), ..FloatMode::plain(format) }
    }

    fn float_signature(&mut self, names: &str, arity: usize) -> Decoded<(Type, FloatMode)> {
        let ty = self.ty(names)?;
        self.signature(ty, &[ty; 3][..arity])?;
        Ok((ty, self.float_mode(ty.format().expect("callers list only float types"))))
    }

    pub(super) fn float_arithmetic(&mut self) -> Decoded {
        let divides = matches!(self.opcode, "div" | "rcp" | "sqrt");
        if divides && self.modifiers.iter().any(|&modifier| modifier == "approx" || modifier == "full") {
            return self.float_approximation();
        }
        let (ty, mut mode) = match self.opcode {
            "rcp" | "sqrt" => self.float_signature("f32 f64", 1)?,
            "div" => self.float_signature("f32 f64", 2)?,
            "mad" => self.float_signature("f32 f64", 3)?,
            "fma" => self.float_signature("f32 f64 f16 f16x2 bf16 bf16x2", 3)?,
            _ => self.float_signature("f32 f64 f16 f16x2", 2)?,
        };
        let format = mode.format;
        mode.saturate = !divides && matches!(format, Format::F32 | Format::F16) && self.flag("sat");
        mode.rectify = self.opcode == "fma" && format.bits() == 16 && self.flag("relu");
        let rounding = match self.rounding(if format.bits() == 16 { "rn" } else { "rn rz rm rp" }) {
            Some(rounding) => rounding,
            None if matches!(self.opcode, "add" | "sub" | "mul") => Rounding::Nearest,
            None => return Err("expected a rounding modifier".into()),
        };
        Ok(match self.opcode {
            "add" => on_values(ty, mode, move |a, b| format.add(a, b, rounding)),
            "sub" => on_values(ty, mode, move |a, b| format.add(a, -b, rounding)),
            "mul" => on_values(ty, mode, move |a, b| format.multiply(a, b, rounding)),
            "div" => on_values(ty, mode, move |a, b| format.divide(a, b, rounding)),
            "rcp" => on_values(ty, mode, move |a, _| format.divide(1.0, a, rounding)),
            "sqrt" => on_values(ty, mode, move |a, _| format.square_root(a, rounding)),
            _ => on_bits(ty, move |[a, b, c, _]| {
                mode.finish(format.fma(mode.read(a), mode.read(b), mode.read(c), rounding))
            }),
        })
    }

    /// The instructions that never round.
    pub(super) fn float_exact(&mut self) -> Decoded {
        let names = if self.opcode == "copysign" { "f32 f64" } else { "f32 f64 f16 f16x2 bf16 bf16x2" };
        let (ty, mode) = self.float_signature(names, if matches!(self.opcode, "abs" | "neg") { 1 } else { 2 })?;
        let (format, sign) = (mode.format, mode.format.sign());
        Ok(match self.opcode {
            "abs" => on_bits(ty, move |[a, ..]| mode.finish(a & !sign)),
            "neg" => on_bits(ty, move |[a, ..]| mode.finish(a ^ sign)),
            "copysign" if mode.flush => return Err("`.ftz` is not supported here".into()),
            "copysign" => compute(move |[a, b, ..]| a & sign | b & !sign),
            opcode => {
                let (greatest, propagate) = (opcode == "max", format != Format::F64 && self.flag("NaN"));
                on_values(ty, mode, move |a, b| format.nearest(extreme(a, b, greatest, propagate)))
            }
        })
    }

    pub(super) fn float_approximation(&mut self) -> Decoded {
        let full_range = self.require(if self.opcode == "div" { "approx full" } else { "approx" })? == "full";
        let (ty, mut mode) = match self.opcode {
            "div" => self.float_signature("f32", 2)?,
            "rcp" | "rsqrt" => self.float_signature("f32 f64", 1)?,
            "ex2" | "tanh" => self.float_signature("f32 f16 f16x2", 1)?,
            _ => self.float_signature("f32", 1)?,
        };
        let function: fn(f64, f64) -> f64 = match self.opcode {
            "div" if full_range => |a, b| a / b,
            // It multiplies by a reciprocal, which underflows.
            "div" => |a, b| if b.abs() > 2f64.powi(126) { a * 0f64.copysign(b) } else { a / b },
            "rcp" => |a, _| a.recip(),
            "sqrt" => |a, _| a.sqrt(),
            "rsqrt" => |a, _| a.sqrt().recip(),
            "ex2" => |a, _| a.exp2(),
            "lg2" => |a, _| a.log2(),
            "sin" => |a, _| a.sin(),
            "cos" => |a, _| a.cos(),
            _ => |a, _| a.tanh(),
        };
        if mode.format == Format::F64 && self.flag("ftz") {
            // This form reads and writes only the upper word.
            mode.flush = true;
            let upper = !low_bits(32);
            return Ok(compute(move |[a, ..]| mode.finish(function(mode.read(a & upper), 0.0).to_bits() & upper)));
        }
        if mode.format == Format::F64 && self.opcode == "rcp" {
            return Err("expected .ftz".into());
        }
        Ok(on_values(ty, mode, move |a, b| mode.format.nearest(function(a, b))))
    }
}
