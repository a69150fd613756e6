//! Estimates a kernel's code and stack from its lowered loops, and chooses a vector width and unrolling that fit.

use lanefold_graph::Result;
use lanefold_kernel::{Block, Features, Kernel, Op};
use lanefold_plan::{Anchor, Buffers, Choices, Cpu, Group, Overrides, Setting, cpu};
use rustc_hash::FxHashMap;

use crate::Chip;
use crate::memory::Excess;

/// The machine that loops are lowered for, one element at a time, so that their instructions can be counted.
const COUNTING_CPU: Cpu = Cpu {
    vector_bits: 512,
    vector_registers: 32,
    cores: 1,
    l1_bytes: 1 << 15,
    l2_bytes: 1 << 19,
    l3_bytes: 1 << 24,
    dot_bf16: false,
    dot_u8_i8: false,
    dot_i16: false,
};
const COUNTING_FEATURES: Features = Features::plain(512);
/// The most vectors in one trip, unless more are forced.
const UNROLL: usize = 4;

/// What the lowered loops of a kernel hold, for one element.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loops {
    /// Instructions outside the innermost loops.
    setup: usize,
    /// Instructions inside them.
    body: usize,
    /// The most values that one of them holds at once.
    live: usize,
    /// The widest element in memory, and the widest in a register, over the whole domain.
    stored_bytes: usize,
    computed_bytes: usize,
    reduces: bool,
}

/// The shape of a kernel's inner loop, and what its code is estimated to take.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    pub width: usize,
    pub bytes: usize,
    /// What the code needs.
    pub stack_used: usize,
    /// What is set aside for it.
    pub stack_bytes: usize,
}

impl Loops {
    /// Lowers `groups`, which have no window, and counts.
    pub fn measure<'a>(groups: impl IntoIterator<Item = &'a Group>, buffers: &mut Buffers) -> Result<Self> {
        let mut loops = Self { stored_bytes: 1, computed_bytes: 1, ..Self::default() };
        let scalar = Overrides { vector_width: Some(1), unroll: Some(1), ..Overrides::default() };
        for group in groups {
            let largest = group.loads().map(|load| (group.bytes(load) / load.dtype.bytes(), load.dtype.bytes())).max();
            let stored = largest.map_or_else(|| group.stores[0].access.dtype.bytes(), |largest| largest.1);
            let computed = group.exprs.iter().map(|(_, expr)| expr.dtype.compute().bytes());
            loops.stored_bytes = loops.stored_bytes.max(stored);
            loops.computed_bytes = computed.fold(loops.computed_bytes, usize::max);
            loops.reduces |= matches!(group.anchor, Anchor::Rows | Anchor::Contraction);

            // The blocking of a CPU's matrix product says nothing of a core's.
            let anchor = if group.anchor == Anchor::Contraction { Anchor::Rows } else { group.anchor };
            let kernel = cpu::schedule(Group { anchor, ..group.clone() }, &COUNTING_CPU, &scalar, buffers)?;
            for launch in &kernel.launches {
                let lowered = lanefold_lower::cpu::lower(&kernel.group, launch, COUNTING_FEATURES).0.kernel;
                loops.count(&lowered, &lowered.body);
            }
        }
        Ok(loops)
    }

    /// Counts `block`. Only vector instructions are repeated by unrolling: counters and addresses are not.
    fn count(&mut self, kernel: &Kernel, block: &Block) {
        self.live = self.live.max(most_live(kernel, block));
        for &value in block {
            match &kernel.insts[value].op {
                Op::Loop(it) => self.count(kernel, &it.body),
                Op::If(it) => [&it.then, &it.otherwise].into_iter().for_each(|side| self.count(kernel, side)),
                _ => {}
            }
        }
        let has_loop = block.iter().any(|&value| matches!(kernel.insts[value].op, Op::Loop(_)));
        let repeated = if has_loop { 0 } else { block.iter().filter(|&&value| is_data(kernel, value)).count() };
        self.body += repeated;
        self.setup += block.len() - repeated;
    }

    fn legal_widths<'a>(&self, chip: &'a Chip) -> &'a [usize] {
        if self.reduces { &chip.vector.reduction_lanes } else { &chip.vector.lanes }.of(self.stored_bytes)
    }

    /// The code for `unroll` vectors of `width`. The chip's compiler turns an illegal vector into scalar code.
    fn code(&self, chip: &Chip, width: usize, unroll: usize) -> Code {
        let registers = width.saturating_mul(self.computed_bytes).div_ceil(chip.vector.bytes);
        let copies = if self.legal_widths(chip).contains(&width) { registers } else { width };
        let instructions = self.body.saturating_mul(copies).saturating_mul(unroll).saturating_add(self.setup);
        let bytes = instructions.saturating_mul(chip.program.instruction_bytes);
        let spilled = self.live.saturating_mul(registers).saturating_mul(unroll).saturating_sub(chip.vector.registers);
        let stack_used = spilled.saturating_mul(chip.vector.bytes).saturating_add(chip.program.frame_bytes);
        let stack_bytes = stack_used.max(chip.program.stack_bytes);
        Code { width, bytes: bytes.saturating_add(chip.program.runtime_bytes), stack_used, stack_bytes }
    }

    /// The legal width nearest to a full register whose code fits, or else the narrowest.
    fn natural_width(&self, chip: &Chip) -> usize {
        let full = (chip.vector.bytes / self.stored_bytes).max(1);
        let rank = |&width: &usize| match self.code(chip, width, 1).check(chip) {
            Ok(()) => (false, width.abs_diff(full)),
            Err(_) => (true, width),
        };
        self.legal_widths(chip).iter().copied().min_by_key(rank).expect("a chip has a legal width for every size")
    }

    /// Whether the code fits with no unrolling.
    pub fn check(&self, chip: &Chip) -> Result<(), Excess> {
        self.code(chip, self.natural_width(chip), 1).check(chip)
    }

    /// The code under `forced`, for loops that pass [`Self::check`].
    pub fn choose(&self, chip: &Chip, forced: &Overrides, choices: &mut Choices) -> Result<Code> {
        let natural = self.natural_width(chip);
        let width = Overrides::count("vector_width", forced.vector_width, usize::MAX, "")?.unwrap_or(natural);
        let (plain, legal) = (self.code(chip, width, 1), self.legal_widths(chip));
        if !legal.contains(&width) {
            let size = plain.check(chip).map_or_else(
                |excess| excess.to_string(),
                |()| {
                    format!("needs an estimated {} of the {} bytes of program memory", plain.bytes, chip.program.bytes)
                },
            );
            let why = format!("is not one of the legal widths, {legal:?}, so it becomes scalar code that {size}");
            return Err(Overrides::refuse("vector_width", width, why, natural));
        }
        plain.check(chip).map_err(|excess| Overrides::refuse("vector_width", width, excess, natural))?;

        let stack = forced.stack_bytes.unwrap_or(chip.program.stack_bytes);
        let fits = |&unroll: &usize| self.code(chip, width, unroll).check(chip).is_ok();
        let is_light = |&unroll: &usize| self.code(chip, width, unroll).stack_used <= stack.min(plain.stack_used);
        let unroll = Overrides::count("unroll", forced.unroll, usize::MAX, "")?;
        let unroll = unroll.unwrap_or_else(|| (1..=UNROLL).rev().filter(fits).find(is_light).unwrap_or(1));
        let mut code = self.code(chip, width, unroll);
        code.check(chip).map_err(|excess| {
            let most = (1..unroll).take_while(fits).last().unwrap_or(1);
            Overrides::refuse("unroll", unroll, excess, most)
        })?;
        if let Some(stack) = forced.stack_bytes {
            Excess::check("bytes of stack, by estimate", code.stack_used, stack)
                .map_err(|excess| Overrides::refuse("stack_bytes", stack, excess, code.stack_bytes))?;
            code.stack_bytes = stack;
        }
        choices.note(forced, "vector_width", Setting::Count(width), "it is the legal width nearest to a full register");
        choices.note(forced, "unroll", Setting::Count(unroll), "it fits program memory and spills nothing more");
        choices.note(forced, "stack_bytes", Setting::Count(code.stack_bytes), "it holds the frame and what is spilled");
        Ok(code)
    }
}

impl Code {
    fn check(&self, chip: &Chip) -> Result<(), Excess> {
        Excess::check("bytes of program memory, by estimate", self.bytes, chip.program.bytes)?;
        // Half of a core's memory is left for data.
        let room = (chip.memory.bytes - chip.memory.reserved_bytes) / 2;
        Excess::check("bytes of stack, by estimate", self.stack_used, room.max(chip.program.stack_bytes))
    }
}

fn is_data(kernel: &Kernel, value: lanefold_kernel::Value) -> bool {
    let inst = &kernel.insts[value];
    matches!(inst.op, Op::Store(_)) || inst.ty != lanefold_kernel::Type::INDEX && !matches!(inst.op, Op::Prefetch(..))
}

/// The most values of data that `block` has made and has yet to use.
fn most_live(kernel: &Kernel, block: &Block) -> usize {
    let mut last_uses = FxHashMap::default();
    for (at, &value) in block.iter().enumerate() {
        kernel.insts[value].op.for_each_operand(|operand| _ = last_uses.insert(operand, at));
    }
    let mut ends: Vec<usize> = Vec::new();
    let live_after = |(at, value): (usize, &lanefold_kernel::Value)| {
        ends.extend(last_uses.get(value).filter(|_| is_data(kernel, *value)));
        ends.retain(|&end| end > at);
        ends.len()
    };
    block.iter().enumerate().map(live_after).max().unwrap_or(0)
}
