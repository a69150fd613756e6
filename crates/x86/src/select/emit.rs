//! Makes constants and adds instructions, folding deferred loads into them.

use iced_x86::Code;
use lanefold_kernel::{Elem, Type};

use super::Selector;
use crate::machine::*;
use crate::opcodes::{ByElem, BySize, Opcode};

/// A register's worth of integer or float lanes.
#[derive(Clone, Copy)]
pub struct Shape {
    pub elem: Elem,
    pub width: Width,
}

impl Shape {
    /// The register that holds a `ty`, taking masks and `Index` as integers.
    pub fn of(ty: Type) -> Self {
        let elem = if ty.elem.is_float() { ty.elem } else { ty.int().elem };
        Self { elem, width: Width::holding(ty.bits() as usize / 8) }
    }

    pub fn with(self, elem: Elem) -> Self {
        Self { elem, ..self }
    }

    pub fn pick(self, table: &ByElem) -> Opcode {
        table[self.elem.bytes().ilog2() as usize + if self.elem.is_float() { 2 } else { 0 }]
    }

    pub fn sign_bit(self) -> u64 {
        1 << (self.elem.bits() - 1)
    }
}

/// The entry of `table` for lanes of `bytes`.
pub fn sized(table: &BySize, bytes: usize) -> Opcode {
    table[bytes.ilog2() as usize]
}

impl Selector<'_> {
    pub(super) fn fresh(&mut self, storage: Storage) -> Reg {
        self.function.regs.push((storage, Origin::Computed))
    }

    pub(super) fn intern(&mut self, storage: Storage, constant: Constant) -> Reg {
        let new = || self.function.regs.push((storage, Origin::Constant(Box::new(constant))));
        *self.constants.entry((storage, constant)).or_insert_with(new)
    }

    /// `bits` in every lane.
    pub(super) fn splat(&mut self, shape: Shape, bits: u64) -> Reg {
        self.intern(Storage::vector(shape.width), Constant::new(&[bits], shape.elem.bytes()))
    }

    /// The mask for lanes of `shape` that begins with `is_set`.
    pub(super) fn mask_constant(&mut self, shape: Shape, is_set: impl Iterator<Item = bool>) -> Reg {
        let size = shape.elem.bytes();
        let bits =
            (0..shape.width.bytes() / size).zip(is_set).fold(0, |bits, (lane, set)| bits | u64::from(set) << lane);
        if self.isa.avx512 {
            return self.intern(Storage::MASK, Constant::new(&[bits], 8));
        }
        let byte = |at: usize| if bits >> (at % shape.width.bytes() / size) & 1 == 1 { 0xff } else { 0 };
        self.intern(Storage::vector(shape.width), Constant(std::array::from_fn(byte)))
    }

    /// The bits in every lane of `reg`, if it is such a constant.
    pub(super) fn known_splat(&self, reg: Reg, elem: Elem) -> Option<u64> {
        match self.function.origin(reg) {
            Origin::Constant(constant) => constant.splat(elem.bytes()),
            _ => None,
        }
    }

    /// Whether to swap two operands, so that the one more likely to be in memory comes last.
    pub(super) fn should_swap(&self, a: Reg, b: Reg) -> bool {
        self.nearness_to_memory(a) > self.nearness_to_memory(b)
    }

    /// How likely `reg` is to be read from memory, as a rank.
    pub(super) fn nearness_to_memory(&self, reg: Reg) -> u8 {
        match self.function.origin(reg) {
            Origin::Computed => 3 * u8::from(self.deferred.contains_key(&reg)),
            Origin::Argument(..) => 1,
            Origin::Constant(_) => 2,
        }
    }

    /// Adds `inst`. One deferred load becomes its memory operand if it reads no more than that load would.
    pub(super) fn push(&mut self, mut inst: Inst) {
        if !self.deferred.is_empty() {
            let foldable = inst.operands.iter().enumerate().rev().find_map(|(number, operand)| {
                let Operand::Any(reg, _) = operand else { return None };
                let &(memory, bytes) = self.deferred.get(reg)?;
                (memory_bytes(inst.code, false) <= bytes).then_some((number, memory))
            });
            if let Some((number, memory)) = foldable {
                inst.operands[number] = Operand::Memory(memory);
            }
            inst.for_each_use(|reg, _| self.undefer(reg));
        }
        self.function.items.push(Item::Inst(inst));
    }

    /// Adds an instruction with no result.
    pub(super) fn effect(&mut self, code: Code, operands: &[Operand]) {
        self.push(Inst::new(code, operands));
    }

    /// Adds `inst` with a new register for its result.
    pub(super) fn define(&mut self, storage: Storage, inst: Inst) -> Reg {
        let result = self.fresh(storage);
        self.push(Inst { result: Some((result, storage.view())), ..inst });
        result
    }

    pub(super) fn inst(&self, opcode: Opcode, width: Width, operands: &[Operand]) -> Inst {
        Inst::new(opcode.code(self.isa, width), operands)
    }

    /// Adds a vector instruction whose result has `width`.
    pub(super) fn vector(&mut self, opcode: Opcode, width: Width, operands: &[Operand]) -> Reg {
        self.define(Storage::vector(width), self.inst(opcode, width, operands))
    }

    /// Adds a vector instruction of two operands.
    pub(super) fn apply(&mut self, opcode: Opcode, width: Width, a: Reg, b: Reg) -> Reg {
        self.vector(opcode, width, &[width.reg(a), width.any(b)])
    }

    /// Adds a vector instruction of two operands and a byte.
    pub(super) fn apply_with(&mut self, opcode: Opcode, width: Width, a: Reg, b: Reg, byte: usize) -> Reg {
        self.vector(opcode, width, &[width.reg(a), width.any(b), Operand::Byte(byte as u8)])
    }

    /// Adds a vector instruction that updates `first` from two more operands.
    pub(super) fn update(&mut self, opcode: Opcode, width: Width, [first, a, b]: [Reg; 3]) -> Reg {
        let inst = self.inst(opcode, width, &[width.reg(a), width.any(b)]);
        self.define(Storage::vector(width), Inst { form: Form::Tied(first), ..inst })
    }
}
