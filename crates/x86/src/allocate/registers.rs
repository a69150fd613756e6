//! The real registers, numbered across all classes, and what they hold.

use iced_x86::Register::{self, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDX};

use crate::Isa;
use crate::machine::{Class, Reg, View};

/// A real register.
pub type Real = u8;
/// A set of real registers.
pub type RealSet = u64;

/// The general registers in the order that they are taken. `rdi` and `rsi` keep pointing to the arguments.
const GENERAL: [Register; 13] = [RAX, RDX, RCX, R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15];
const FIRST_CALLEE_SAVED: Real = 7;
const FIRST_VECTOR: Real = 16;
const FIRST_MASK: Real = 48;
pub const REAL_RAX: Real = 0;
pub const REAL_RDX: Real = 1;
pub const REAL_RCX: Real = 2;

/// The registers that values of `class` may have. `k0` cannot be a write mask.
pub fn of_class(class: Class, isa: Isa) -> RealSet {
    match class {
        Class::General => (1 << GENERAL.len()) - 1,
        Class::Vector => ((1 << isa.vector_registers()) - 1) << FIRST_VECTOR,
        Class::Mask => 0xfe << FIRST_MASK,
    }
}

/// The name of `real` at the size of `view`.
pub fn name(real: Real, view: View) -> Register {
    let number = match real {
        FIRST_MASK.. => real - FIRST_MASK,
        FIRST_VECTOR.. => real - FIRST_VECTOR,
        _ => GENERAL[real as usize].number() as u8,
    };
    view + u32::from(number)
}

/// Those of `used` that a function must restore.
pub fn callee_saved(used: RealSet) -> Vec<Register> {
    members(used >> FIRST_CALLEE_SAVED << FIRST_CALLEE_SAVED)
        .map_while(|real| GENERAL.get(real as usize))
        .copied()
        .collect()
}

pub fn members(mut set: RealSet) -> impl Iterator<Item = Real> {
    std::iter::from_fn(move || {
        let first = (set != 0).then(|| set.trailing_zeros() as Real)?;
        set &= set - 1;
        Some(first)
    })
}

/// Which value each real register holds.
#[derive(Clone)]
pub struct Holdings {
    pub occupied: RealSet,
    values: [Reg; 56],
}

impl Holdings {
    pub fn new() -> Self {
        Self { occupied: 0, values: [Reg::from_u32(0); 56] }
    }

    pub fn get(&self, real: Real) -> Option<Reg> {
        (self.occupied & 1 << real != 0).then_some(self.values[real as usize])
    }

    pub fn find(&self, reg: Reg) -> Option<Real> {
        self.within(RealSet::MAX).find(|&(_, held)| held == reg).map(|(real, _)| real)
    }

    pub fn set(&mut self, real: Real, reg: Reg) {
        self.occupied |= 1 << real;
        self.values[real as usize] = reg;
    }

    pub fn clear(&mut self, real: Real) {
        self.occupied &= !(1 << real);
    }

    pub fn within(&self, set: RealSet) -> impl Iterator<Item = (Real, Reg)> {
        members(self.occupied & set).map(|real| (real, self.values[real as usize]))
    }
}
