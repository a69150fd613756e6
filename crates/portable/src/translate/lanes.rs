//! Operations that move lanes or change their width.

use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{self, InstBuilder};
use lanefold_kernel::{self as kernel, ANY_LANE, Convert, Elem, Value};

use super::{Translator, register};

impl Translator<'_> {
    pub(super) fn convert(&mut self, kind: Convert, source: Value, to: kernel::Type) -> ir::Value {
        let (from, x, target) = (self.ty(source).elem, self.get(source), register(to.elem));
        match (kind, from, to.elem) {
            (Convert::Bitcast, ..) => self.bitcast(x, target),
            (Convert::SignExtend | Convert::Truncate | Convert::Mask, ..) => self.resize(x, target, true),
            (Convert::ZeroExtend, ..) => self.resize(x, target, false),
            (Convert::Float, Elem::F32, _) => self.cursor.ins().fvpromote_low(x),
            (Convert::Float, ..) => self.cursor.ins().fvdemote(x),
            // A way through f64 would round twice.
            (Convert::IntToFloat, Elem::I64, Elem::F32) => self.each_lane(to, |this, lane| {
                let int = this.cursor.ins().extractlane(x, lane);
                this.cursor.ins().fcvt_from_sint(F32, int)
            }),
            (Convert::IntToFloat, ..) => {
                let int = self.resize(x, target.as_int(), true);
                self.cursor.ins().fcvt_from_sint(target, int)
            }
            // x86 converts to 64-bit integers only one at a time.
            (Convert::FloatToInt, _, Elem::I64) => self.each_lane(to, |this, lane| {
                let float = this.cursor.ins().extractlane(x, lane);
                this.cursor.ins().fcvt_to_sint_sat(I64, float)
            }),
            (Convert::FloatToInt, Elem::F32, _) => self.cursor.ins().fcvt_to_sint_sat(I32X4, x),
            (Convert::FloatToInt, ..) => {
                let (wide, zero) = (self.cursor.ins().fcvt_to_sint_sat(I64X2, x), self.zero(I64X2));
                self.cursor.ins().snarrow(wide, zero)
            }
            (Convert::FromIndex, ..) => {
                let lane = if target == I64X2 { x } else { self.cursor.ins().ireduce(target.lane_type(), x) };
                self.cursor.ins().splat(target, lane)
            }
            (Convert::FromF16 | Convert::ToF16, ..) => unreachable!("the features leave out {kind:?}"),
        }
    }

    /// The leading integer lanes of `x` at the width of `to`.
    fn resize(&mut self, mut x: ir::Value, to: Type, signed: bool) -> ir::Value {
        while self.type_of(x).lane_bits() < to.lane_bits() {
            x = if signed { self.cursor.ins().swiden_low(x) } else { self.cursor.ins().uwiden_low(x) };
        }
        let ratio = (self.type_of(x).lane_bits() / to.lane_bits()) as usize;
        if ratio == 1 { x } else { self.permute(to, x, x, |lane| lane * ratio) }
    }

    pub(super) fn splat(&mut self, source: Value) -> ir::Value {
        let x = self.get(source);
        let ty = self.type_of(x);
        let Some(scalar) = self.scalars[source] else { return self.permute(ty, x, x, |_| 0) };
        let vector = filled_with(self.type_of(scalar));
        let splat = self.cursor.ins().splat(vector, scalar);
        self.bitcast(splat, ty)
    }

    pub(super) fn shuffle(&mut self, a: Value, b: Value, pattern: &[u8]) -> ir::Value {
        let (lanes, [a, b]) = (usize::from(self.ty(a).lanes), self.all([a, b]));
        let ty = self.type_of(a);
        self.permute(ty, a, b, |lane| match pattern.get(lane) {
            None | Some(&ANY_LANE) => lane,
            Some(&pick) => usize::from(pick) % lanes + usize::from(pick) / lanes * ty.lane_count() as usize,
        })
    }

    /// A `ty` whose lane `i` is lane `pick(i)` of two whole registers laid end to end.
    fn permute(&mut self, ty: Type, a: ir::Value, b: ir::Value, pick: impl Fn(usize) -> usize) -> ir::Value {
        let size = ty.lane_type().bytes() as usize;
        let pattern = (0..16).map(|byte| ((pick(byte / size) * size + byte % size) % 32) as u8).collect();
        let pattern = self.cursor.func.dfg.immediates.push(pattern);
        let first = self.bitcast(a, I8X16);
        let second = if a == b { first } else { self.bitcast(b, I8X16) };
        let bytes = self.cursor.ins().shuffle(first, second, pattern);
        self.bitcast(bytes, ty)
    }

    pub(super) fn extract(&mut self, source: Value, lane: u8) -> ir::Value {
        let x = self.get(source);
        let int = self.cursor.ins().extractlane(x, lane);
        if self.type_of(int) == I64 { int } else { self.cursor.ins().sextend(I64, int) }
    }

    pub(super) fn any(&mut self, source: Value) -> ir::Value {
        let (lanes, mut mask) = (self.ty(source).lanes, self.get(source));
        let ty = self.type_of(mask);
        if u32::from(lanes) < ty.lane_count() {
            let used = self.constant(ty, |lane| if lane < lanes.into() { u64::MAX } else { 0 });
            mask = self.cursor.ins().band(mask, used);
        }
        let any = self.cursor.ins().vany_true(mask);
        self.cursor.ins().uextend(I64, any)
    }

    /// A vector built from one scalar for each lane.
    pub(super) fn each_lane(&mut self, ty: kernel::Type, scalar: impl Fn(&mut Self, u8) -> ir::Value) -> ir::Value {
        (0..ty.lanes).fold(self.zero(register(ty.elem)), |vector, lane| {
            let scalar = scalar(self, lane);
            self.cursor.ins().insertlane(vector, scalar, lane)
        })
    }
}

/// The register type whose lanes are `lane`.
pub(super) fn filled_with(lane: Type) -> Type {
    lane.by(128 / lane.bits()).expect("every lane type fills a register")
}
