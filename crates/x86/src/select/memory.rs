//! Loads and stores, which touch exactly the bytes asked for.

use iced_x86::Code;
use lanefold_kernel::{Address, Binary, CacheLevel, Elem, Op, Store, Type, Value};

use super::emit::sized;
use super::{Selector, Shape};
use crate::machine::*;
use crate::opcodes as op;

/// The largest displacement that folding makes, which leaves room to step through a vector.
const DISPLACEMENT_LIMIT: u64 = 1 << 30;

/// Cuts up to 15 bytes into powers of two, largest first, as `(offset, size)`.
fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    [8, 4, 2, 1].into_iter().filter(move |size| bytes & size != 0).map(move |size| (bytes & !(2 * size - 1), size))
}

impl Selector<'_> {
    /// The operand for `address`, with constant terms moved into its displacement.
    fn address(&mut self, address: Address) -> Memory {
        let mut offset = i64::from(address.offset);
        let mut absorb = |term: Value, scale: u8| {
            let Op::Const(bits) = self.kernel.insts[term].op else { return false };
            let sum = (bits as i64).wrapping_mul(scale.into()).wrapping_add(offset);
            let fits = sum.unsigned_abs() < DISPLACEMENT_LIMIT;
            offset = if fits { sum } else { offset };
            fits
        };
        let index = address.index.filter(|&(index, scale)| !absorb(index, scale));
        let mut variable_part = |value: Value, scale| match self.kernel.insts[value].op {
            Op::Binary(Binary::Add, variable, term) if absorb(term, scale) => variable,
            _ => value,
        };
        let (base, index) =
            (variable_part(address.base, 1), index.map(|(it, scale)| (variable_part(it, scale), scale)));
        Memory { base: self.reg(base), index: index.map(|(index, scale)| (self.reg(index), scale)), offset }
    }

    pub(super) fn load(&mut self, ty: Type, address: Address, lanes: usize) -> Reg {
        let (memory, bytes, shape) = (self.address(address), lanes * ty.elem.bytes(), Shape::of(ty));
        if ty.elem == Elem::Index {
            return self.general(Code::Mov_r64_rm64, &[Operand::Memory(memory)]);
        }
        if lanes == 0 {
            return self.splat(shape, 0);
        }
        let result = self.fresh(Storage::vector(shape.width));
        self.deferred.insert(result, (memory, bytes));
        if lanes < ty.lanes.into() {
            self.undefer(result);
        }
        result
    }

    /// Makes the load that `reg` waits for, if any. The rest of the register is zero.
    pub(super) fn undefer(&mut self, reg: Reg) {
        let Some((memory, bytes)) = self.deferred.remove(&reg) else { return };
        self.load_bytes(memory, bytes);
        let Some(Item::Inst(Inst { result: Some((result, _)), .. })) = self.function.items.last_mut() else {
            unreachable!("a load ends with the instruction that completes it")
        };
        *result = reg;
    }

    fn load_bytes(&mut self, memory: Memory, bytes: usize) -> Reg {
        let (width, source) = (Width::holding(bytes), Operand::Memory(memory));
        if bytes == width.bytes() {
            self.vector(op::LOAD, width, &[source])
        } else if self.isa.avx512 && !bytes.is_power_of_two() {
            let (mask, size) = self.leading_mask(bytes);
            let inst = self.inst(sized(&op::LOAD_MASKED, size), width, &[source]);
            self.define(Storage::vector(width), Inst { mask: Some((mask, true)), ..inst })
        } else if bytes > 8 && bytes.is_multiple_of(4) {
            let (mask, _) = self.leading_mask(bytes);
            self.vector(op::LOAD_UNDER_VECTOR, width, &[width.reg(mask), source])
        } else if bytes > 16 {
            let halves = [self.load_bytes(memory, 16), self.load_bytes(memory.plus(16), bytes - 16)];
            self.concatenate(&halves)
        } else {
            let loaded = pieces(bytes).fold(None, |loaded, (offset, size)| {
                Some(self.insert(loaded, size, offset / size, Operand::Memory(memory.plus(offset))))
            });
            loaded.expect("a load has bytes")
        }
    }

    /// The mask of a register's first `bytes`, and the size of its lanes.
    fn leading_mask(&mut self, bytes: usize) -> (Reg, usize) {
        let elem = if bytes.is_multiple_of(4) { Elem::I32 } else { Elem::I8 };
        let is_set = std::iter::repeat_n(true, bytes / elem.bytes());
        (self.mask_constant(Shape { elem, width: Width::holding(bytes) }, is_set), elem.bytes())
    }

    /// Whether the conversion `value` is left to the store that is its only user.
    pub(super) fn narrows_in_store(&mut self, value: Value) -> bool {
        self.sinking.only_user(value).is_some_and(|user| match *self.op(user) {
            Op::Store(store) => self.narrowing_store(store).is_some(),
            _ => false,
        })
    }

    /// The one instruction that converts and writes for `store`, still without its address.
    fn narrowing_store(&mut self, store: Store) -> Option<Inst> {
        let Op::Convert(kind, source) = *self.op(store.value) else { return None };
        self.sinking.only_user(store.value)?;
        let (ty, reg) = (self.ty(store.value), self.reg(source));
        let inst = self.narrowing(kind, self.ty(source), ty, reg)?;
        let bytes = usize::from(store.lanes) * ty.elem.bytes();
        (!store.streaming && memory_bytes(inst.code, false) == bytes).then_some(inst)
    }

    pub(super) fn store(&mut self, store: Store) {
        let (memory, ty) = (self.address(store.address), self.ty(store.value));
        if let Some(mut inst) = self.narrowing_store(store) {
            inst.operands.insert(0, Operand::Memory(memory));
            return self.push(inst);
        }
        let (reg, bytes) = (self.reg(store.value), usize::from(store.lanes) * ty.elem.bytes());
        // The value may come from the very bytes that the first piece overwrites.
        self.undefer(reg);
        if ty.elem == Elem::Index {
            self.effect(Code::Mov_rm64_r64, &[Operand::Memory(memory), Operand::Reg(reg, GENERAL)]);
        } else {
            self.store_bytes(memory, reg, bytes, store.streaming);
        }
    }

    fn store_bytes(&mut self, memory: Memory, reg: Reg, bytes: usize, streaming: bool) {
        let width = Width::holding(bytes);
        let operands = [Operand::Memory(memory), width.reg(reg)];
        if bytes == width.bytes() {
            self.has_streaming_stores |= streaming;
            self.push(self.inst(if streaming { op::STORE_STREAMING } else { op::STORE }, width, &operands));
        } else if self.isa.avx512 && bytes.count_ones() > 1 {
            let (mask, size) = self.leading_mask(bytes);
            self.push(Inst {
                mask: Some((mask, false)),
                ..self.inst(sized(&op::STORE_MASKED, size), width, &operands)
            });
        } else if bytes > 16 {
            // AVX2's masked stores are microcoded on AMD.
            self.store_bytes(memory, reg, 16, false);
            let upper = self.part(reg, Width::Xmm, 1);
            self.store_bytes(memory.plus(16), upper, bytes - 16, false);
        } else {
            for (offset, size) in pieces(bytes) {
                let lane = [Operand::Memory(memory.plus(offset)), width.reg(reg), Operand::Byte((offset / size) as u8)];
                self.push(match (offset, size) {
                    (0, 8) => self.inst(op::STORE_64, width, &operands),
                    (0, 4) => self.inst(op::STORE_32, width, &operands),
                    _ => self.inst(sized(&op::EXTRACT, size), width, &lane),
                });
            }
        }
    }

    /// One load for each lane: gather instructions are slower on AMD, and on Intel with the Downfall mitigation.
    pub(super) fn gather(&mut self, ty: Type, address: Address, offsets: Value) -> Reg {
        let (memory, elem) = (self.address(address), self.ty(offsets).elem);
        if let Op::Lanes(lanes) = self.op(offsets) {
            let spare_bits = 64 - elem.bits();
            let offset = |lane: usize| memory.offset.wrapping_add((lanes[lane] << spare_bits) as i64 >> spare_bits);
            if (0..lanes.len()).all(|lane| i32::try_from(offset(lane)).is_ok()) {
                return self.build_by_lanes(ty, |_, lane| Operand::Memory(Memory { offset: offset(lane), ..memory }));
            }
        }
        let (size, offsets) = (elem.bytes(), self.reg(offsets));
        let base = if memory.index.is_some() { self.sum(memory.base, memory.index, 0) } else { memory.base };
        let per_part = 16 / size;
        let mut part = offsets;
        self.build_by_lanes(ty, |this, lane| {
            if lane % per_part == 0 {
                part = this.part(offsets, Width::Xmm, lane / per_part);
            }
            let offset = this.extract(part, size, lane % per_part);
            Operand::Memory(Memory { base, index: Some((offset, 1)), ..memory })
        })
    }

    pub(super) fn prefetch(&mut self, address: Address, level: CacheLevel) {
        let code = if level == CacheLevel::L1 { Code::Prefetcht0_m8 } else { Code::Prefetcht1_m8 };
        let memory = self.address(address);
        self.effect(code, &[Operand::Memory(memory)]);
    }
}
