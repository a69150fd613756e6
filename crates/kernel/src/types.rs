//! The types of kernel values.

/// What one lane holds. Integers carry no sign: the operation decides.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elem {
    /// A signed 64-bit address, counter or size. It has one lane and lives in a general register; all other values,
    /// even those of one lane, live in vector or mask registers.
    Index,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    /// A truth value that goes with lanes of this many bits. Targets without mask registers hold it as all ones or
    /// all zeros at that width.
    Mask(u8),
}

impl Elem {
    /// Bits in a lane.
    pub const fn bits(self) -> u32 {
        match self {
            Self::I8 => 8,
            Self::I16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::Index | Self::I64 | Self::F64 => 64,
            Self::Mask(bits) => bits as u32,
        }
    }

    /// Bytes in a lane.
    pub const fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    /// The integer with this many bits.
    pub const fn int(bits: u32) -> Elem {
        match bits {
            8 => Self::I8,
            16 => Self::I16,
            32 => Self::I32,
            _ => Self::I64,
        }
    }

    /// Whether this is `F32` or `F64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether this is a mask.
    pub const fn is_mask(self) -> bool {
        matches!(self, Self::Mask(_))
    }
}

/// A vector type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// What each lane holds.
    pub elem: Elem,
    /// A power of two, from 1 to what fills a register.
    pub lanes: u8,
}

impl Type {
    /// The type of addresses and counters, and by convention of instructions with no result.
    pub const INDEX: Type = Type { elem: Elem::Index, lanes: 1 };

    /// `lanes` of `elem`.
    pub const fn new(elem: Elem, lanes: usize) -> Self {
        Self { elem, lanes: lanes as u8 }
    }

    /// The same number of lanes of `elem`.
    pub const fn with(self, elem: Elem) -> Self {
        Self { elem, lanes: self.lanes }
    }

    /// The type that comparing two values of this one gives.
    pub const fn mask(self) -> Self {
        self.with(Elem::Mask(self.elem.bits() as u8))
    }

    /// The integer type of the same shape.
    pub const fn int(self) -> Self {
        self.with(Elem::int(self.elem.bits()))
    }

    /// Bits in all lanes.
    pub const fn bits(self) -> u32 {
        self.elem.bits() * self.lanes as u32
    }
}
