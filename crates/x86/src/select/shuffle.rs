//! Shuffles: every pattern is taken as bytes, and matched to the cheapest instructions that make it.
//!
//! A *block* is an aligned 128 bits. Most shuffle instructions work within blocks, and those are the fastest.

use lanefold_kernel::{ANY_LANE as ANY, Binary, Elem, Type};
use smallvec::SmallVec;

use super::emit::sized;
use super::{Selector, Shape};
use crate::machine::*;
use crate::opcodes as op;

/// Where the bytes of the second source are numbered from.
const SECOND: usize = 64;
const BLOCK: usize = 16;
/// In the pattern of a byte shuffle, a byte that becomes zero.
const ZERO: u8 = 0x80;

/// For each byte, or each larger unit, of a result: the one of the sources that it copies.
#[derive(Clone, Copy)]
struct Picks {
    picks: [u8; 64],
    len: usize,
}

impl Picks {
    fn new(len: usize) -> Self {
        Self { picks: [ANY; 64], len }
    }

    /// The `(position, pick)` of each unit that matters.
    fn iter(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.len).map(|at| (at, usize::from(self.picks[at]))).filter(|&(_, pick)| pick != ANY.into())
    }

    /// Records a pick, unless that position has another.
    fn require(&mut self, at: usize, pick: usize) -> Option<()> {
        let slot = &mut self.picks[at];
        (*slot == ANY || *slot == pick as u8).then(|| *slot = pick as u8)
    }

    fn map(&self, change: impl Fn(usize, usize) -> Option<usize>) -> Self {
        let mut changed = Self::new(self.len);
        self.iter().for_each(|(at, pick)| changed.picks[at] = change(at, pick).map_or(ANY, |pick| pick as u8));
        changed
    }

    /// The same shuffle in units of `size` bytes, if it keeps those whole.
    fn in_units(&self, size: usize) -> Option<Self> {
        let mut units = Self::new(self.len / size);
        for (at, pick) in self.iter() {
            (at % size == pick % size).then(|| units.require(at / size, pick / size))??;
        }
        Some(units)
    }

    fn stays_in_blocks(&self) -> bool {
        self.iter().all(|(at, pick)| at / BLOCK == pick % SECOND / BLOCK)
    }

    /// The shuffle of one block, if every block does the same.
    fn repeated_block(&self) -> Option<Self> {
        let mut block = Self::new(BLOCK);
        self.stays_in_blocks().then_some(())?;
        self.iter().try_for_each(|(at, pick)| block.require(at % BLOCK, pick / SECOND * SECOND + pick % BLOCK))?;
        Some(block)
    }

    /// An instruction's control byte, with a field of `bits` for each unit.
    fn control(&self, bits: usize, field: impl Fn(usize) -> usize) -> usize {
        self.iter().map(|(at, pick)| (field(pick) % (1 << bits)) << (bits * at)).sum()
    }
}

/// A shuffle of bytes. With one source, `a` and `b` are equal and no pick is from the second.
#[derive(Clone, Copy)]
struct Shuffle {
    a: Reg,
    b: Reg,
    bytes: Picks,
    width: Width,
}

impl Shuffle {
    fn has_one_source(&self) -> bool {
        self.a == self.b
    }

    fn swapped(&self) -> Self {
        Self { a: self.b, b: self.a, bytes: self.bytes.map(|_, pick| Some(pick ^ SECOND)), ..*self }
    }

    /// Whether an instruction that copies byte `source(at)` to each `at` makes this shuffle.
    fn is(&self, source: impl Fn(usize) -> usize) -> bool {
        let sources = if self.has_one_source() { SECOND } else { 2 * SECOND };
        self.bytes.iter().all(|(at, pick)| source(at) % sources == pick)
    }

    /// Whether `units` of `size` bytes take their lower half from `a` and their upper half from `b`.
    fn splits_evenly(&self, units: &Picks, size: usize) -> bool {
        self.has_one_source() || units.iter().all(|(at, pick)| (pick * size >= SECOND) == (2 * at >= units.len))
    }

    /// The bytes by which each `span` is a window on those of `a` and `b` laid end to end.
    fn window(&self, span: usize) -> Option<usize> {
        let (at, pick) = self.bytes.iter().next()?;
        let shift = (pick + SECOND - at) % span;
        self.is(|at| if at % span + shift < span { at + shift } else { SECOND + at + shift - span }).then_some(shift)
    }
}

impl Selector<'_> {
    /// The `lanes` picked from `a`, which is a `ty`, and `b`.
    pub(super) fn shuffle_lanes(&mut self, ty: Type, [a, b]: [Reg; 2], lanes: &[u8]) -> Reg {
        let size = ty.elem.bytes() as u8;
        let byte = |lane: u8, offset: u8| match lane.checked_sub(ty.lanes) {
            _ if lane == ANY => ANY,
            Some(lane) => SECOND as u8 + lane * size + offset,
            None => lane * size + offset,
        };
        let picks: SmallVec<[u8; 64]> =
            lanes.iter().flat_map(|&lane| (0..size).map(move |at| byte(lane, at))).collect();
        self.shuffle(a, b, &picks)
    }

    /// The bytes `picks` of `a` and `b`.
    pub(super) fn shuffle(&mut self, a: Reg, b: Reg, picks: &[u8]) -> Reg {
        let mut bytes = Picks::new(picks.len());
        bytes.picks[..picks.len()].copy_from_slice(picks);
        self.shuffle_picks(a, b, bytes)
    }

    fn shuffle_picks(&mut self, a: Reg, b: Reg, mut bytes: Picks) -> Reg {
        let a = if bytes.iter().any(|(_, pick)| pick < SECOND) { a } else { b };
        let b = if bytes.iter().any(|(_, pick)| pick >= SECOND) { b } else { a };
        if a == b {
            bytes = bytes.map(|_, pick| Some(pick % SECOND));
        }
        let (written, lowest, highest) = bytes.iter().fold((0, SECOND, 0), |(_, lowest, highest), (at, pick)| {
            (at + 1, lowest.min(pick % SECOND), highest.max(pick % SECOND))
        });
        let (result, part) = (Width::holding(written), Width::holding(written).bytes());
        if a == b && lowest >= part && lowest / part == highest / part {
            let a = self.part(a, result, lowest / part);
            return self.shuffle_picks(a, a, bytes.map(|_, pick| Some(pick % part)));
        }
        let width = result.max(Width::holding(highest + 1));
        let shuffle = Shuffle { a, b, bytes: Picks { len: width.bytes(), ..bytes }, width };
        if a == b && shuffle.is(|at| at) {
            return a;
        }
        self.with_control_byte(&shuffle)
            .or_else(|| (a != b).then(|| self.with_control_byte(&shuffle.swapped()))?)
            .or_else(|| self.blend_and_one_shuffle(&shuffle))
            .or_else(|| self.with_control_vector(&shuffle))
            .or_else(|| [8, 4].into_iter().find_map(|size| self.within_blocks_then_across(&shuffle, size)))
            .or_else(|| self.across_blocks_then_within(&shuffle))
            .or_else(|| self.each_source_then_blend(&shuffle))
            .unwrap_or_else(|| self.byte_by_byte(&shuffle))
    }

    /// The part of `a` with this `number`, counting in parts of `width`.
    pub(super) fn part(&mut self, a: Reg, width: Width, number: usize) -> Reg {
        if number == 0 {
            return a;
        }
        let whole = Width::holding((number + 1) * width.bytes());
        let opcode = if width == Width::Xmm { op::EXTRACT_128 } else { op::EXTRACT_256 };
        self.define(Storage::vector(width), self.inst(opcode, whole, &[whole.reg(a), Operand::Byte(number as u8)]))
    }

    /// One, two or four blocks laid end to end.
    pub(super) fn concatenate(&mut self, blocks: &[Reg]) -> Reg {
        if let [only] = *blocks {
            return only;
        }
        let (low, high) = blocks.split_at(blocks.len() / 2);
        let (low, high) = (self.concatenate(low), self.concatenate(high));
        self.join_halves(Width::holding(blocks.len() * BLOCK), low, high)
    }

    fn join_halves(&mut self, width: Width, low: Reg, high: Reg) -> Reg {
        let (opcode, half) =
            if width == Width::Ymm { (op::INSERT_128, Width::Xmm) } else { (op::INSERT_256, Width::Ymm) };
        self.vector(opcode, width, &[width.reg(low), half.any(high), Operand::Byte(1)])
    }

    /// One instruction that needs no constant.
    fn with_control_byte(&mut self, shuffle: &Shuffle) -> Option<Reg> {
        let Shuffle { a, b, bytes, width } = *shuffle;
        let half = width.bytes() / 2;
        if !self.isa.avx512
            && let Some(units) = bytes.in_units(4).filter(|units| units.iter().all(|(at, pick)| pick % 16 == at))
        {
            return Some(self.apply_with(op::BLEND_IMMEDIATE, width, a, b, units.control(1, |pick| pick / 16)));
        }
        if !self.isa.avx512
            && let Some(units) = bytes.repeated_block().and_then(|block| block.in_units(2))
            && units.iter().all(|(at, pick)| pick % 32 == at)
        {
            return Some(self.apply_with(op::BLEND_IMMEDIATE_16, width, a, b, units.control(1, |pick| pick / 32)));
        }
        for size in [8, 4, 2, 1] {
            for (table, start) in [(&op::UNPACK_LOW, 0), (&op::UNPACK_HIGH, BLOCK / 2)] {
                let unit = |at: usize| at % BLOCK / size;
                if shuffle.is(|at| unit(at) % 2 * SECOND + at / BLOCK * BLOCK + start + unit(at) / 2 * size + at % size)
                {
                    return Some(self.apply(sized(table, size), width, a, b));
                }
            }
        }
        if let Some(units) = bytes.repeated_block().and_then(|block| block.in_units(4))
            && shuffle.splits_evenly(&units, 4)
        {
            return Some(self.apply_with(op::SHUFFLE_32, width, a, b, units.control(2, |pick| pick)));
        }
        if let Some(shift) = shuffle.window(BLOCK) {
            return Some(self.apply_with(op::ALIGN_8, width, b, a, shift));
        }
        if width > Width::Xmm && shuffle.is(|at| at / half * SECOND + at % half) {
            return Some(self.join_halves(width, a, b));
        }
        if let Some(size) = [8, 4, 2, 1].into_iter().find(|size| shuffle.is(|at| at % size)) {
            return Some(self.vector(sized(&op::BROADCAST, size), width, &[Width::Xmm.any(a)]));
        }
        if let Some(blocks) = bytes.in_units(BLOCK) {
            if !self.isa.avx512 {
                let control = blocks.control(4, |pick| pick / 4 * 2 + pick % 2);
                return Some(self.apply_with(op::SHUFFLE_128, width, a, b, control));
            } else if shuffle.splits_evenly(&blocks, BLOCK) {
                return Some(self.apply_with(
                    op::SHUFFLE_128,
                    width,
                    a,
                    b,
                    blocks.control(blocks.len / 2, |pick| pick),
                ));
            }
        }
        if let Some(units) = bytes.in_units(8).filter(|_| shuffle.has_one_source() && width == Width::Ymm) {
            let control = Operand::Byte(units.control(2, |pick| pick) as u8);
            return Some(self.vector(op::PERMUTE_64, width, &[width.any(a), control]));
        }
        let shift = shuffle.window(width.bytes()).filter(|shift| self.isa.avx512 && shift % 4 == 0)?;
        Some(self.apply_with(op::ALIGN_32, width, b, a, shift / 4))
    }

    /// AVX2 permutes only one source, which is enough if a blend can come before or after.
    fn blend_and_one_shuffle(&mut self, shuffle: &Shuffle) -> Option<Reg> {
        let bytes = shuffle.bytes;
        bytes.in_units(4).filter(|_| !self.isa.avx512 && !shuffle.has_one_source())?;
        let is_in_place = |source| bytes.iter().all(|(at, pick)| pick / SECOND != source || pick % SECOND == at);
        if is_in_place(0) || is_in_place(1) {
            return self.each_source_then_blend(shuffle);
        }
        let mut blend = Picks::new(bytes.len);
        bytes.iter().try_for_each(|(_, pick)| blend.require(pick % SECOND, pick))?;
        blend.in_units(4)?;
        let blended = self.shuffle_picks(shuffle.a, shuffle.b, blend);
        Some(self.shuffle_picks(blended, blended, bytes))
    }

    /// One instruction with a constant, or two or three that stay within blocks.
    fn with_control_vector(&mut self, shuffle: &Shuffle) -> Option<Reg> {
        let Shuffle { a, b, bytes, width } = *shuffle;
        if bytes.iter().all(|(at, pick)| pick % SECOND == at) {
            let elem = if bytes.in_units(4).is_some() { Elem::I32 } else { Elem::I8 };
            let (shape, units) = (Shape { elem, width }, bytes.in_units(elem.bytes())?);
            let mask = self.mask_constant(shape, (0..units.len).map(|at| usize::from(units.picks[at]) != at));
            return Some(self.blend(shape, mask, b, a));
        }
        let permutes = [(4, op::PERMUTE_32, op::PERMUTE_TWO_32), (2, op::PERMUTE_16, op::PERMUTE_TWO_16)];
        for (size, of_one, of_two) in permutes {
            let is_possible =
                if a == b { of_one.exists(self.isa) && !bytes.stays_in_blocks() } else { self.isa.avx512 };
            if let Some(units) = bytes.in_units(size).filter(|_| is_possible) {
                let mut lanes = [0; 32];
                let per_source = SECOND / size;
                units
                    .iter()
                    .for_each(|(at, pick)| lanes[at] = (pick / per_source * units.len + pick % per_source) as u64);
                let control = self.intern(Storage::vector(width), Constant::new(&lanes[..units.len], size));
                return Some(if a == b {
                    self.apply(of_one, width, control, a)
                } else {
                    self.update(of_two, width, [a, control, b])
                });
            }
        }
        bytes.stays_in_blocks().then(|| self.byte_by_byte(shuffle))
    }

    /// Builds each unit of `size` bytes in the block that has all its bytes, then puts the units in order.
    fn within_blocks_then_across(&mut self, shuffle: &Shuffle, size: usize) -> Option<Reg> {
        let len = shuffle.bytes.len;
        let mut homes = Picks::new(len / size);
        shuffle.bytes.iter().try_for_each(|(at, pick)| homes.require(at / size, pick % SECOND / BLOCK))?;
        let (mut within, mut across, mut filled) = (Picks::new(len), Picks::new(len), [0; 4]);
        for (unit, block) in homes.iter() {
            (filled[block] < BLOCK).then_some(())?;
            for offset in 0..size {
                let (built_at, wanted_at) = (block * BLOCK + filled[block] + offset, unit * size + offset);
                within.picks[built_at] = shuffle.bytes.picks[wanted_at];
                across.picks[wanted_at] = built_at as u8;
            }
            filled[block] += size;
        }
        let built = self.shuffle_picks(shuffle.a, shuffle.b, within);
        Some(self.shuffle_picks(built, built, across))
    }

    /// Brings each 8 bytes of the sources to the blocks that need them, then shuffles within blocks.
    fn across_blocks_then_within(&mut self, shuffle: &Shuffle) -> Option<Reg> {
        let len = shuffle.bytes.len;
        let (mut across, mut within) = ([Picks::new(len); 2], Picks::new(len));
        for (at, pick) in shuffle.bytes.iter() {
            let (source, first) = (pick / SECOND, pick % SECOND / 8 * 8);
            let block = at / BLOCK * BLOCK;
            let slot = [block, block + 8].into_iter().find(|&slot| across[source].require(slot, first).is_some())?;
            (0..8).for_each(|offset| across[source].picks[slot + offset] = (first + offset) as u8);
            within.picks[at] = (source * SECOND + slot + pick % 8) as u8;
        }
        let [a, b] = [(shuffle.a, across[0]), (shuffle.b, across[1])].map(|(reg, it)| self.shuffle_picks(reg, reg, it));
        Some(self.shuffle_picks(a, b, within))
    }

    fn each_source_then_blend(&mut self, shuffle: &Shuffle) -> Option<Reg> {
        let bytes = shuffle.bytes;
        bytes.in_units(4)?;
        let [a, b] = [0, 1].map(|source| {
            self.shuffle_picks(shuffle.a, shuffle.b, bytes.map(|_, pick| (pick / SECOND == source).then_some(pick)))
        });
        Some(self.shuffle_picks(a, b, bytes.map(|at, pick| Some(pick / SECOND * SECOND + at))))
    }

    /// Any shuffle: a byte shuffle of each rotation of each source's blocks, all joined.
    fn byte_by_byte(&mut self, shuffle: &Shuffle) -> Reg {
        let Shuffle { a, b, bytes, width } = *shuffle;
        let len = bytes.len;
        let mut controls = [[None; 4]; 2];
        for (at, pick) in bytes.iter() {
            let rotation = (pick / BLOCK + SECOND - at / BLOCK) % (len / BLOCK);
            controls[pick / SECOND][rotation].get_or_insert(Constant([ZERO; 64])).0[at] = (pick % BLOCK) as u8;
        }
        let mut joined = None;
        for (source, controls) in [a, b].into_iter().zip(controls) {
            for (rotation, control) in controls.into_iter().enumerate() {
                let Some(control) = control else { continue };
                let picks =
                    std::array::from_fn(|at| if at < len { ((at + rotation * BLOCK) % len) as u8 } else { ANY });
                let rotated = self.shuffle_picks(source, source, Picks { picks, len });
                let control = self.intern(Storage::vector(width), control);
                let part = self.apply(op::SHUFFLE_8, width, rotated, control);
                let shape = Shape { elem: Elem::I32, width };
                joined = Some(joined.map_or(part, |joined| self.binary(Binary::Or, shape, joined, part)));
            }
        }
        joined.unwrap_or(a)
    }
}
