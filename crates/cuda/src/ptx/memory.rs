//! Reads and writes, each in the widest pieces that its alignment allows.

use std::fmt::{self, Display};

use lanefold_kernel::{Address, Argument, Space, Type, Value};

use super::registers::{Class, Held, Operand, list, packs};
use super::{ACCESS_BYTES, Pointer, Printer};

/// An address as PTX takes it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    register: Operand,
    /// What divides the register.
    alignment: usize,
    offset: i32,
    /// The modifiers of `ld` and of `st`.
    modifiers: [&'static str; 2],
}

impl Place {
    /// The greatest power of two that divides the address.
    pub fn alignment(self) -> usize {
        1 << (self.alignment as i32 | self.offset).trailing_zeros()
    }

    /// The aligned pieces that cover `bytes`, as `(place, start, size)`. Each size divides its start.
    fn pieces(self, bytes: usize) -> impl Iterator<Item = (Self, usize, usize)> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let (start, left) = (next, bytes.checked_sub(next)?.checked_ilog2()?);
            let size = (1 << left).min(self.alignment()).min(1 << (start | usize::from(ACCESS_BYTES)).trailing_zeros());
            next += size;
            Some((Self { offset: self.offset + start as i32, ..self }, start, size))
        })
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.offset == 0 {
            write!(f, "[{}]", self.register)
        } else {
            write!(f, "[{}+{}]", self.register, self.offset)
        }
    }
}

/// The type and the operand of an access of `size` bytes, to or from `registers`.
fn transfer(size: usize, registers: &[Operand]) -> (String, String) {
    match registers {
        [only] => (format!("{}{}", if size < 4 { 'u' } else { 'b' }, 8 * size), only.to_string()),
        _ => (format!("v{}.b{}", registers.len(), 8 * size / registers.len()), format!("{{{}}}", list(registers))),
    }
}

/// The bytes in each register of [`Printer::dense`].
fn dense_bytes(ty: Type) -> usize {
    if packs(ty) { 4 } else { ty.elem.bytes() }
}

impl Printer<'_> {
    pub(super) fn place(&mut self, address: Address) -> Place {
        let class = if address.space == Space::Global { Class::B64 } else { Class::B32 };
        let mut register = self.index(address.base, class);
        if let Some((index, scale)) = address.index {
            let is_wide = class == Class::B64 && self.facts.is_narrow(index);
            let factor = if is_wide { Class::B32 } else { class };
            let operands = [self.index(index, factor), Operand::Integer(factor, scale.into()), register];
            let opcode = format_args!("mad.{}.s{}", if is_wide { "wide" } else { "lo" }, factor.bits());
            register = self.text.compute(class, opcode, &operands);
        }
        let modifiers = match self.facts[address.base].pointer.map(|number| number as usize) {
            _ if address.space == Space::Scratch => ["shared"; 2],
            Some(pointer) if self.signature.pointers[pointer] == Pointer::Contended => ["volatile.global"; 2],
            Some(pointer) if !self.facts.is_written[pointer] => ["global.nc", "global"],
            _ => ["global"; 2],
        };
        Place { register, alignment: self.facts.alignment(address), offset: address.offset, modifiers }
    }

    /// Reads `bytes` into registers of `unit` bytes, the last of which may be partly filled.
    pub(super) fn read(&mut self, place: Place, bytes: usize, unit: usize) -> Vec<Operand> {
        // Each register that was read, with its first byte and its size.
        let mut parts: Vec<(Operand, usize, usize)> = Vec::new();
        for (place, start, size) in place.pieces(bytes) {
            let part = size.min(unit.max(4));
            let class = if part == 8 { Class::B64 } else { Class::B32 };
            let registers: Vec<Operand> = (0..size / part).map(|_| self.text.fresh(class)).collect();
            let (ty, operand) = transfer(size, &registers);
            self.text.line(format_args!("ld.{}.{ty} {operand}, {place}", place.modifiers[0]));
            parts.extend(registers.into_iter().enumerate().map(|(at, register)| (register, start + at * part, part)));
        }
        let assemble = |first: usize| {
            let within = |part: &&(Operand, usize, usize)| part.1 < first + unit && first < part.1 + part.2;
            let grain = parts.iter().filter(within).map(|part| part.2).fold(unit, usize::min);
            let grains = (first..first + unit).step_by(grain).map(|byte| {
                match parts.iter().find(|part| (part.1..part.1 + part.2).contains(&byte)) {
                    Some(&(register, _, size)) if size == grain => register,
                    Some(&(register, start, _)) => self.text.bytes_from(register, byte - start),
                    None => Operand::word(0),
                }
            });
            let grains: Vec<Operand> = grains.collect();
            self.text.join(&grains, grain)
        };
        (0..bytes).step_by(unit).map(assemble).collect()
    }

    /// Writes the first `bytes` of `registers`, which have `unit` bytes each.
    pub(super) fn write(&mut self, place: Place, bytes: usize, unit: usize, registers: &[Operand]) {
        for (place, start, size) in place.pieces(bytes) {
            let covered = &registers[start / unit..(start + size).div_ceil(unit)];
            let parts = match size {
                _ if size < unit => vec![self.text.bytes_from(covered[0], start % unit)],
                _ if unit < 4 => vec![self.text.join(covered, unit)],
                _ => covered.to_vec(),
            };
            let (ty, operand) = transfer(size, &self.registers(parts));
            self.text.line(format_args!("st.{}.{ty} {place}, {operand}", place.modifiers[1]));
        }
    }

    /// Every lane of a read at `address`, if its pointer is the element itself.
    fn inline(&mut self, address: Address, ty: Type) -> Option<Held> {
        let number =
            self.facts[address.base].pointer.filter(|&it| self.signature.pointers[it as usize] == Pointer::Inline)?;
        let bits = self.argument(Argument::Pointer(number));
        Some(Held::Lanes(vec![self.text.resized(bits, Class::of(ty.elem), false); ty.lanes.into()]))
    }

    pub(super) fn load(&mut self, address: Address, ty: Type, active: usize) -> Held {
        if let Some(element) = self.inline(address, ty) {
            return element;
        }
        let (place, size) = (self.place(address), ty.elem.bytes());
        let unit = if place.alignment() >= 4 { dense_bytes(ty) } else { size };
        let mut parts = self.read(place, active * size, unit);
        parts.resize(ty.bits() as usize / 8 / unit, Operand::Integer(Class::of(ty.elem), 0));
        if unit > size { Held::Words(parts) } else { Held::Lanes(parts) }
    }

    pub(super) fn gather(&mut self, address: Address, offsets: Value, ty: Type) -> Held {
        if let Some(element) = self.inline(address, ty) {
            return element;
        }
        let (start, size) = (self.place(address), ty.elem.bytes());
        let (class, alignment) = (start.register.class(), 1 << self.facts[offsets].zeros.min(start.alignment.ilog2()));
        let lanes = self.lanes(offsets).into_iter().map(|offset| {
            let place = match offset {
                Operand::Integer(_, bytes @ -0x3fff_ffff..0x4000_0000) => {
                    Place { offset: start.offset + bytes as i32, ..start }
                }
                _ => {
                    let operands = [start.register, self.text.resized(offset, class, true)];
                    let register = self.text.compute(class, format_args!("add.s{}", class.bits()), &operands);
                    Place { register, alignment, ..start }
                }
            };
            self.read(place, size, size)[0]
        });
        Held::Lanes(lanes.collect())
    }

    pub(super) fn store(&mut self, address: Address, value: Value, active: usize) -> Held {
        let (place, ty) = (self.place(address), self.ty(value));
        let (unit, registers) = if place.alignment() >= 4 {
            (dense_bytes(ty), self.dense(value))
        } else {
            (ty.elem.bytes(), self.lanes(value))
        };
        self.write(place, active * ty.elem.bytes(), unit, &registers);
        Held::Nothing
    }
}
