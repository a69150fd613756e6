//! Where each buffer lies in a core's memory. Every core of a kernel has the same map.

use std::fmt;

use crate::Chip;

/// A buffer in a core's memory. The numbers count a kernel's operands, states and results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Local {
    Reserved,
    Stack,
    /// A ring of tiles of an operand.
    Input(usize),
    /// Where in DRAM each element of a gathered operand lies.
    Addresses(usize),
    /// A stack of partial results of one reduction.
    Partials(usize),
    /// A ring of tiles of a result.
    Output(usize),
    /// The core's share of a pooling's source.
    InputShard,
    /// All the source that the core's windows cover, with its padding.
    Halo,
    /// Room for the circular buffers through which a chip's readers hand windows to its reducer.
    Readers,
    /// The core's share of a pooling's result.
    OutputShard(usize),
}

impl Local {
    /// Whether programs may address it.
    pub fn holds_data(self) -> bool {
        !matches!(self, Self::Reserved | Self::Stack | Self::Readers)
    }
}

impl fmt::Display for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, number) = match *self {
            Self::Reserved => ("reserved", 0),
            Self::Stack => ("stack", 0),
            Self::Input(number) => ("input", number),
            Self::Addresses(number) => ("addresses", number),
            Self::Partials(number) => ("partials", number),
            Self::Output(number) => ("output", number),
            Self::InputShard => ("input shard", 0),
            Self::Halo => ("halo", 0),
            Self::Readers => ("reader pages", 0),
            Self::OutputShard(number) => ("output shard", number),
        };
        if number == 0 { f.write_str(name) } else { write!(f, "{name} {}", number + 1) }
    }
}

/// A buffer of `depth` slots, and its address.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub buffer: Local,
    pub start: usize,
    pub slot_bytes: usize,
    pub depth: usize,
}

impl Placed {
    pub fn bytes(&self) -> usize {
        self.slot_bytes.saturating_mul(self.depth)
    }

    pub fn end(&self) -> usize {
        self.start.saturating_add(self.bytes())
    }
}

/// A limit that a plan breaks.
#[derive(Clone, Copy, Debug)]
pub struct Excess {
    pub what: &'static str,
    pub needed: usize,
    pub limit: usize,
}

impl Excess {
    pub fn check(what: &'static str, needed: usize, limit: usize) -> Result<(), Self> {
        if needed > limit { Err(Self { what, needed, limit }) } else { Ok(()) }
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, needed, limit } = self;
        write!(f, "needs {needed} {what}, {} over the limit of {limit}", needed - limit)
    }
}

/// The buffers of one core, by rising address.
#[derive(Clone, Debug)]
pub struct MemoryMap {
    pub buffers: Vec<Placed>,
    alignment: usize,
}

impl MemoryMap {
    pub fn new(chip: &Chip, stack_bytes: usize) -> Self {
        let mut map = Self { buffers: Vec::with_capacity(8), alignment: chip.memory.alignment };
        map.add(Local::Reserved, chip.memory.reserved_bytes, 1);
        map.add(Local::Stack, stack_bytes, 1);
        map
    }

    /// Places `buffer` above all others, unless it is empty.
    pub fn add(&mut self, buffer: Local, slot_bytes: usize, depth: usize) {
        let slot_bytes = slot_bytes.div_ceil(self.alignment).saturating_mul(self.alignment);
        if slot_bytes > 0 {
            self.buffers.push(Placed { buffer, start: self.end(), slot_bytes, depth });
        }
    }

    pub fn end(&self) -> usize {
        self.buffers.last().map_or(0, Placed::end)
    }

    pub fn get(&self, buffer: Local) -> Option<&Placed> {
        self.buffers.iter().find(|placed| placed.buffer == buffer)
    }

    /// One descriptor for each slot of a ring, and one for each other buffer that holds data.
    pub fn descriptors(&self) -> usize {
        let each = |it: &Placed| if let Local::Input(_) | Local::Output(_) = it.buffer { it.depth } else { 1 };
        self.buffers.iter().filter(|it| it.buffer.holds_data()).map(each).sum()
    }

    /// The first of the chip's limits that the map breaks.
    pub fn check(&self, chip: &Chip) -> Result<(), Excess> {
        let count = self.buffers.iter().filter(|it| it.buffer.holds_data()).count();
        Excess::check("buffers in a core", count, chip.memory.buffers)?;
        Excess::check("DMA descriptors in a core", self.descriptors(), chip.dma.descriptors)?;
        Excess::check("bytes of a core's local memory", self.end(), chip.memory.bytes)
    }
}

impl fmt::Display for MemoryMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<String> = self.buffers.iter().map(|it| format!("{} {}", it.buffer, it.bytes())).collect();
        f.write_str(&sizes.join(", "))
    }
}

impl std::ops::Index<Local> for MemoryMap {
    type Output = Placed;

    fn index(&self, buffer: Local) -> &Placed {
        self.get(buffer).expect("the plan has placed every buffer that its programs use")
    }
}
