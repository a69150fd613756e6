//! Loads and stores, which touch exactly the bytes of their lanes.

use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData};
use lanefold_kernel::{self as kernel, Address, Elem, Store, Value};

use super::lanes::filled_with;
use super::{Translator, register};

/// Any alignment, and no record for a trap handler.
const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

/// `bytes`, which is less than a register, as scalar types and their offsets. Floats keep the longer pieces out of the
/// general registers.
fn pieces(bytes: usize) -> impl Iterator<Item = (Type, u32)> {
    let bytes = bytes as u32;
    let present = [F64, F32, I16, I8].into_iter().filter(move |piece| bytes & piece.bytes() != 0);
    present.map(move |piece| (piece, bytes & !(2 * piece.bytes() - 1)))
}

impl Translator<'_> {
    pub(super) fn load(&mut self, value: Value, address: Address, lanes: u8) -> ir::Value {
        let (ty, base) = (self.ty(value), self.base(address));
        let (target, bytes) = (register(ty.elem), ty.elem.bytes() * usize::from(lanes));
        if bytes == target.bytes() as usize {
            return self.cursor.ins().load(target, FLAGS, base, address.offset);
        }
        let mut vector = self.zero(target);
        for (piece, offset) in pieces(bytes) {
            let scalar = self.cursor.ins().load(piece, FLAGS, base, address.offset + offset as i32);
            self.scalars[value] = (lanes == 1).then_some(scalar);
            vector = if lanes == ty.lanes && piece.is_float() {
                self.cursor.ins().scalar_to_vector(filled_with(piece), scalar)
            } else {
                let vector = self.bitcast(vector, filled_with(piece));
                self.cursor.ins().insertlane(vector, scalar, (offset / piece.bytes()) as u8)
            };
        }
        self.bitcast(vector, target)
    }

    pub(super) fn store(&mut self, &Store { address, value, lanes, .. }: &Store) {
        let (elem, base, x) = (self.ty(value).elem, self.base(address), self.get(value));
        let bytes = elem.bytes() * usize::from(lanes);
        if elem == Elem::Index || bytes == 16 {
            self.cursor.ins().store(FLAGS, x, base, address.offset);
            return;
        }
        for (piece, offset) in pieces(bytes) {
            let vector = self.bitcast(x, filled_with(piece));
            let scalar = self.cursor.ins().extractlane(vector, (offset / piece.bytes()) as u8);
            self.cursor.ins().store(FLAGS, scalar, base, address.offset + offset as i32);
        }
    }

    pub(super) fn gather(&mut self, ty: kernel::Type, address: Address, offsets: Value) -> ir::Value {
        let base = self.base(address);
        self.each_lane(ty, |this, lane| {
            let offset = this.extract(offsets, lane);
            let at = this.cursor.ins().iadd(base, offset);
            this.cursor.ins().load(register(ty.elem).lane_type(), FLAGS, at, address.offset)
        })
    }

    /// The address without its constant offset. Cranelift folds the sum into the access where it can.
    fn base(&mut self, address: Address) -> ir::Value {
        let base = self.get(address.base);
        let Some((index, scale)) = address.index else { return base };
        let index = self.get(index);
        let offset = if scale == 1 { index } else { self.cursor.ins().ishl_imm_u(index, i64::from(scale.ilog2())) };
        self.cursor.ins().iadd(base, offset)
    }
}
