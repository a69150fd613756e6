//! x86 instructions over virtual registers in SSA form: what selection hands to allocation.

use cranelift_entity::PrimaryMap;
use iced_x86::{Code, Instruction, Register};
use smallvec::SmallVec;

/// A virtual register.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(u32);
cranelift_entity::entity_impl!(Reg, "r");

/// A register file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    General,
    Vector,
    Mask,
}

impl Class {
    pub const ALL: [Class; 3] = [Class::General, Class::Vector, Class::Mask];
}

/// The size of a vector register. Lanes beyond those of a value's type hold anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Width {
    Xmm,
    Ymm,
    Zmm,
}

impl Width {
    /// The narrowest register that holds `bytes`.
    pub fn holding(bytes: usize) -> Self {
        match bytes {
            ..=16 => Self::Xmm,
            17..=32 => Self::Ymm,
            _ => Self::Zmm,
        }
    }

    pub fn bytes(self) -> usize {
        16 << self as usize
    }

    pub fn view(self) -> View {
        [Register::XMM0, Register::YMM0, Register::ZMM0][self as usize]
    }

    /// An operand that must be in a register.
    pub fn reg(self, reg: Reg) -> Operand {
        Operand::Reg(reg, self.view())
    }

    /// An operand that may be in a register or in memory.
    pub fn any(self, reg: Reg) -> Operand {
        Operand::Any(reg, self.view())
    }
}

/// The size at which an instruction names a register, as the first register of that size.
pub type View = Register;
pub const GENERAL: View = Register::RAX;
pub const GENERAL_32: View = Register::EAX;
pub const MASK: View = Register::K0;

/// The bytes of a constant, repeated to fill the widest register.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Constant(pub [u8; 64]);

impl Constant {
    /// `lanes` of `size` bytes each.
    pub fn new(lanes: &[u64], size: usize) -> Self {
        let mut bytes = [0; 64];
        for (chunk, lane) in bytes.chunks_exact_mut(size).zip(lanes.iter().cycle()) {
            chunk.copy_from_slice(&lane.to_le_bytes()[..size]);
        }
        Self(bytes)
    }

    /// The bits of a lane of `size` bytes, if all lanes are equal.
    pub fn splat(&self, size: usize) -> Option<u64> {
        let mut lane = [0; 8];
        lane[..size].copy_from_slice(&self.0[..size]);
        (self.0[size..] == self.0[..64 - size]).then_some(u64::from_le_bytes(lane))
    }
}

/// Where a register's value comes from. Only computed values are ever spilled.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Origin {
    Computed,
    Constant(Box<Constant>),
    /// This entry of the array that a reserved register points to.
    Argument(Register, u32),
}

/// What it takes to move a register.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Storage {
    pub class: Class,
    pub width: Width,
}

impl Storage {
    pub const GENERAL: Self = Self { class: Class::General, width: Width::Xmm };
    pub const MASK: Self = Self { class: Class::Mask, width: Width::Xmm };

    pub fn vector(width: Width) -> Self {
        Self { class: Class::Vector, width }
    }

    pub fn bytes(self) -> usize {
        if self.class == Class::Vector { self.width.bytes() } else { 8 }
    }

    pub fn view(self) -> View {
        [GENERAL, self.width.view(), MASK][self.class as usize]
    }
}

/// `base + index * scale + offset`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Memory {
    pub base: Reg,
    pub index: Option<(Reg, u8)>,
    pub offset: i64,
}

impl Memory {
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as i64, ..self }
    }
}

/// What an instruction reads, or the memory that it writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Reg(Reg, View),
    /// A register, or the memory where its value lies.
    Any(Reg, View),
    Memory(Memory),
    Byte(u8),
    /// 32 bits, extended by the sign.
    Immediate(i32),
}

impl Operand {
    pub fn reg(self) -> Option<Reg> {
        match self {
            Self::Reg(reg, _) | Self::Any(reg, _) => Some(reg),
            _ => None,
        }
    }
}

/// How an instruction constrains the register of its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Free,
    /// It must hold this value beforehand.
    Tied(Reg),
    /// It overwrites any of `a`, `b` and `c`. The instruction's code is the 231 form, and these are 132 and 213.
    Fma(Code, Code),
    /// The quotient of two operands, which goes through `rax` and `rdx`.
    Divide,
}

/// One instruction. Those with a result have no other effect that matters.
#[derive(Clone)]
pub struct Inst {
    pub code: Code,
    pub form: Form,
    pub result: Option<(Reg, View)>,
    pub operands: SmallVec<[Operand; 4]>,
    /// An AVX-512 write mask, and whether it zeroes the other lanes.
    pub mask: Option<(Reg, bool)>,
}

impl Inst {
    pub fn new(code: Code, operands: &[Operand]) -> Self {
        Self { code, form: Form::Free, result: None, operands: SmallVec::from_slice(operands), mask: None }
    }

    /// Calls `visit` on each register read, with whether it could be read from memory instead.
    pub fn for_each_use(&self, mut visit: impl FnMut(Reg, bool)) {
        for operand in &self.operands {
            match *operand {
                Operand::Reg(reg, _) => visit(reg, false),
                Operand::Any(reg, _) => visit(reg, true),
                Operand::Memory(Memory { base, index, .. }) => {
                    visit(base, false);
                    if let Some((index, _)) = index {
                        visit(index, false);
                    }
                }
                Operand::Byte(_) | Operand::Immediate(_) => {}
            }
        }
        if let Form::Tied(reg) = self.form {
            visit(reg, true);
        }
        if let Some((mask, _)) = self.mask {
            visit(mask, false);
        }
    }
}

/// How many bytes `code` accesses through its memory operand; 0 if it cannot broadcast as asked.
pub fn memory_bytes(code: Code, broadcast: bool) -> usize {
    let mut instruction = Instruction::new();
    instruction.set_code(code);
    instruction.set_is_broadcast(broadcast);
    instruction.memory_size().size()
}

/// A point where control flow parts or meets. Each code is a jump on the flags of the last comparison.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    /// Starts a loop, which the jump skips.
    Enter(Option<Code>),
    /// Ends a loop, which the jump runs again.
    Repeat(Code),
    /// Starts the first side of a branch, or jumps to the second.
    Branch(Code),
    /// Like `Branch`, with a first side that seldom runs. It is placed out of line, and should cost other paths nothing.
    RareBranch(Code),
    /// Ends the first side.
    Otherwise,
    /// Ends the second side.
    Join,
}

/// Control flow, with the values that go in and the names that they have beyond it.
pub struct Edge {
    pub control: Control,
    pub passed: Vec<Reg>,
    pub defined: Vec<Reg>,
}

pub enum Item {
    Inst(Inst),
    Edge(Edge),
}

/// A kernel as a flat list, in which loops and branches nest properly.
pub struct Function {
    pub regs: PrimaryMap<Reg, (Storage, Origin)>,
    pub items: Vec<Item>,
    /// These two arrive in registers.
    pub task: Reg,
    pub scratch: Reg,
}

impl Function {
    pub fn storage(&self, reg: Reg) -> Storage {
        self.regs[reg].0
    }

    pub fn origin(&self, reg: Reg) -> &Origin {
        &self.regs[reg].1
    }
}
