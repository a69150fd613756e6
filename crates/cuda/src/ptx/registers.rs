//! Registers, the text of instructions, and the two forms in which a vector is held.

use std::fmt::{self, Display, Write};

use lanefold_kernel::{Elem, Type, Value};
use rustc_hash::FxHashMap;

use super::Printer;

/// The size of a register. None has a type: each instruction says how it reads the bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Predicate,
    B16,
    B32,
    B64,
}

impl Class {
    const ALL: [Self; 4] = [Self::Predicate, Self::B16, Self::B32, Self::B64];

    /// The register of one lane. An integer of 8 or 16 bits has 32, the rest of which are undefined.
    pub fn of(elem: Elem) -> Self {
        match elem {
            Elem::Mask(_) => Self::Predicate,
            _ if elem.bits() == 64 => Self::B64,
            _ => Self::B32,
        }
    }

    pub fn bits(self) -> u32 {
        [1, 16, 32, 64][self as usize]
    }

    /// The suffix of an instruction that only moves bits.
    pub fn suffix(self) -> &'static str {
        ["pred", "b16", "b32", "b64"][self as usize]
    }

    fn prefix(self) -> &'static str {
        ["%p", "%h", "%r", "%d"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Register(Class, u32),
    Integer(Class, i64),
    /// The bits of a constant, as a float instruction takes them.
    Float(Class, u64),
}

impl Operand {
    /// A 32-bit constant.
    pub fn word(number: usize) -> Self {
        Self::Integer(Class::B32, number as i64)
    }

    pub fn class(self) -> Class {
        let (Self::Register(class, _) | Self::Integer(class, _) | Self::Float(class, _)) = self;
        class
    }

    /// The same bits, for a float instruction.
    pub fn float(self) -> Self {
        if let Self::Integer(class, bits) = self { Self::Float(class, bits as u64) } else { self }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Register(class, number) => write!(f, "{}{number}", class.prefix()),
            Self::Integer(_, number @ -65536..=65536) => write!(f, "{number}"),
            Self::Integer(Class::B64, number) => write!(f, "{number:#x}"),
            Self::Integer(_, number) => write!(f, "{:#x}", number as u32),
            Self::Float(Class::B64, bits) => write!(f, "0d{bits:016X}"),
            Self::Float(_, bits) => write!(f, "0f{:08X}", bits as u32),
        }
    }
}

/// Operands with commas between them.
pub(super) fn list(operands: &[Operand]) -> impl Display {
    fmt::from_fn(move |f| {
        operands.iter().enumerate().try_for_each(|(at, it)| write!(f, "{}{it}", if at == 0 { "" } else { ", " }))
    })
}

/// The body of an entry.
#[derive(Default)]
pub(super) struct Text {
    body: String,
    /// The registers of each class so far.
    registers: [u32; 4],
    labels: u32,
    /// The results that are in reach, by the text that computes them, and the order in which they came.
    computed: FxHashMap<String, Operand>,
    trail: Vec<String>,
}

impl Text {
    pub fn fresh(&mut self, class: Class) -> Operand {
        self.registers[class as usize] += 1;
        Operand::Register(class, self.registers[class as usize] - 1)
    }

    pub fn line(&mut self, instruction: fmt::Arguments<'_>) {
        _ = writeln!(self.body, "\t{instruction};");
    }

    pub fn label(&mut self) -> String {
        self.labels += 1;
        format!("$L{}", self.labels)
    }

    pub fn place(&mut self, label: &str) {
        _ = writeln!(self.body, "{label}:");
    }

    /// The result of an instruction with no effect, which is printed unless that is in reach already.
    pub fn compute(&mut self, class: Class, opcode: impl Display, operands: &[Operand]) -> Operand {
        self.compute_from(class, opcode, list(operands))
    }

    /// The same, for operands that are not only registers and constants.
    pub fn compute_from(&mut self, class: Class, opcode: impl Display, operands: impl Display) -> Operand {
        let key = format!("{opcode} {operands}");
        if let Some(&known) = self.computed.get(&key) {
            return known;
        }
        let (result, (opcode, operands)) = (self.fresh(class), key.split_once(' ').expect("the key has a space"));
        self.line(format_args!("{opcode} {result}, {operands}"));
        self.computed.insert(key.clone(), result);
        self.trail.push(key);
        result
    }

    /// `operand` in a register.
    pub fn register(&mut self, operand: Operand) -> Operand {
        let class = operand.class();
        match operand {
            Operand::Register(..) => operand,
            _ => self.compute(class, format_args!("mov.{}", class.suffix()), &[operand]),
        }
    }

    /// `operand` in 32 or 64 bits, extended by its sign if `signed`.
    pub fn resized(&mut self, operand: Operand, class: Class, signed: bool) -> Operand {
        match operand {
            _ if operand.class() == class => operand,
            Operand::Integer(_, number) if class == Class::B32 || signed => {
                Operand::Integer(class, (number as i32).into())
            }
            Operand::Integer(_, number) => Operand::Integer(class, (number as u32).into()),
            _ if class == Class::B32 => self.compute(class, "cvt.u32.u64", &[operand]),
            _ => self.compute(class, if signed { "cvt.s64.s32" } else { "cvt.u64.u32" }, &[operand]),
        }
    }

    /// The low `bytes` of each of `pieces`, laid end to end in one register.
    pub fn join(&mut self, pieces: &[Operand], bytes: usize) -> Operand {
        let [_, _, ..] = pieces else { return pieces[0] };
        let (low, high) = pieces.split_at(pieces.len() / 2);
        let halves = [self.join(low, bytes), self.join(high, bytes)];
        match low.len() * bytes {
            4 => {
                let halves = halves.map(|half| self.register(half));
                self.compute_from(Class::B64, "mov.b64", format_args!("{{{}}}", list(&halves)))
            }
            half => {
                let selector = Operand::word(if half == 1 { 0x40 } else { 0x5410 });
                self.compute(Class::B32, "prmt.b32", &[halves[0], halves[1], selector])
            }
        }
    }

    /// A 32-bit operand that starts at this `byte` of `operand`.
    pub fn bytes_from(&mut self, operand: Operand, byte: usize) -> Operand {
        let (class, count) = (operand.class(), Operand::word(8 * byte));
        let shift = format_args!("shr.u{}", class.bits());
        let shifted = if byte == 0 { operand } else { self.compute(class, shift, &[operand, count]) };
        self.resized(shifted, Class::B32, false)
    }
}

impl Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (class, count) in Class::ALL.into_iter().zip(self.registers).filter(|it| it.1 > 0) {
            writeln!(f, "\t.reg .{} {}<{count}>;", class.suffix(), class.prefix())?;
        }
        f.write_str(&self.body)
    }
}

/// Where a value is.
#[derive(Clone, Default)]
pub(super) enum Held {
    /// The instruction gives none.
    #[default]
    Nothing,
    /// An operand for each lane.
    Lanes(Vec<Operand>),
    /// Narrow lanes packed in 32-bit words, as memory has them.
    Words(Vec<Operand>),
}

/// Whether a `ty` can be held as [`Held::Words`].
pub(super) fn packs(ty: Type) -> bool {
    matches!(ty.elem, Elem::I8 | Elem::I16) && ty.bits() >= 32
}

impl Printer<'_> {
    /// Runs `body`, whose instructions do not run on every path to what follows.
    pub(super) fn scoped(&mut self, body: impl FnOnce(&mut Self)) {
        let mark = self.text.trail.len();
        body(self);
        for key in self.text.trail.drain(mark..) {
            self.text.computed.remove(&key);
        }
    }

    /// The register of a lane of `value`.
    pub(super) fn class(&self, value: Value) -> Class {
        match self.ty(value).elem {
            Elem::Index if self.facts.is_narrow(value) => Class::B32,
            elem => Class::of(elem),
        }
    }

    /// A lane of the constant `value`.
    pub(super) fn constant(&mut self, value: Value, bits: u64) -> Operand {
        match self.class(value) {
            Class::Predicate => {
                self.text.compute(Class::Predicate, "setp.ne.b32", &[bits as usize, 0].map(Operand::word))
            }
            Class::B64 => Operand::Integer(Class::B64, bits as i64),
            class => Operand::Integer(class, (bits as i32).into()),
        }
    }

    /// An operand for each lane of `value`.
    pub(super) fn lanes(&mut self, value: Value) -> Vec<Operand> {
        let ty = self.ty(value);
        match &self.held[value] {
            Held::Lanes(lanes) => lanes.clone(),
            Held::Words(words) => {
                let bytes = (0..ty.lanes.into()).map(|lane| lane * ty.elem.bytes());
                bytes.map(|byte| self.text.bytes_from(words[byte / 4], byte % 4)).collect()
            }
            Held::Nothing => unreachable!("a verified kernel defines {value} before it reads it"),
        }
    }

    /// The lanes of `value`, with narrow integers extended to fill their registers.
    pub(super) fn extended(&mut self, value: Value, signed: bool) -> Vec<Operand> {
        let ty = self.ty(value);
        let (bits, unused) = (ty.elem.bits() as usize, 64 - ty.elem.bits());
        let fields: Vec<(Operand, usize)> = match &self.held[value] {
            Held::Words(words) => (0..ty.lanes.into()).map(|at| (words[at * bits / 32], at * bits % 32)).collect(),
            Held::Lanes(lanes) if matches!(ty.elem, Elem::I8 | Elem::I16) => lanes.iter().map(|&it| (it, 0)).collect(),
            _ => return self.lanes(value),
        };
        let extend = |(word, start)| match word {
            Operand::Integer(class, number) => {
                let top = number >> start << unused;
                Operand::Integer(class, if signed { top >> unused } else { (top as u64 >> unused) as i64 })
            }
            _ => {
                let opcode = if signed { "bfe.s32" } else { "bfe.u32" };
                self.text.compute(Class::B32, opcode, &[word, Operand::word(start), Operand::word(bits)])
            }
        };
        fields.into_iter().map(extend).collect()
    }

    /// `value` in words if its type [`packs`], and otherwise in lanes.
    pub(super) fn dense(&mut self, value: Value) -> Vec<Operand> {
        let (ty, bytes) = (self.ty(value), self.ty(value).elem.bytes());
        match &self.held[value] {
            Held::Words(words) => words.clone(),
            _ if packs(ty) => self.lanes(value).chunks(4 / bytes).map(|lanes| self.text.join(lanes, bytes)).collect(),
            _ => self.lanes(value),
        }
    }
}

impl Held {
    /// A `ty` whose `parts` are those of [`Printer::dense`].
    pub fn dense(ty: Type, parts: Vec<Operand>) -> Self {
        if packs(ty) { Self::Words(parts) } else { Self::Lanes(parts) }
    }
}
