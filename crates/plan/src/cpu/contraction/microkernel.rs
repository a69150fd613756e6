//! Chooses the microkernel: its arithmetic, its form, its tile of registers and which factors are packed.
//!
//! Every combination is priced, and the cheapest is taken.

use lanefold_graph::Result;

use super::Form;
use super::factors::{Arithmetic, Axes, Side};
use crate::cpu::vector::{MAX_UNROLL, MAX_WIDTH};
use crate::{Choices, Contraction, Cpu, Group, Overrides, Setting};

/// Independent accumulators that keep both multipliers busy.
pub(super) const BUSY_ACCUMULATORS: usize = 8;
/// The most rows that are read side by side, and the most that may compete for one set of the cache.
const MAX_ROWS: usize = 14;
const MAX_CONFLICTING_ROWS: usize = 6;
/// Rows a multiple of this many bytes apart share sets of the first-level cache.
const CONFLICT_STRIDE: usize = 1024;
/// The steps that share the overhead of one trip.
const UNROLL: usize = 4;
/// A tile of more accumulators than this hides that overhead in two steps, and any more only take longer to compile.
pub(super) const LARGE_TILE: usize = 14;
/// The most registers of columns.
const MAX_COLUMNS: usize = 8;
/// The bytes of one row in a block of depth, so that a tile of rows stays in a first-level cache.
const ROW_BYTES: usize = 2048;
/// The most steps that one accumulator takes.
const MAX_STEPS: usize = 512;
/// Nearly any core has this many bytes in its first-level cache, and in its second.
const NOMINAL_L1_BYTES: usize = 32 << 10;
const NOMINAL_L2_BYTES: usize = 512 << 10;
/// The steps in a block of columns that are read where they lie, each step from a stream of its own.
const STREAMED_STEPS: usize = 8;
/// Against more rows than this, memory keeps up with the multipliers however the columns are read.
const STREAMED_ROWS: usize = 64;

/// The innermost loop of a product, and what feeds it.
#[derive(Clone)]
pub(super) struct Microkernel {
    pub arithmetic: Arithmetic,
    pub form: Form,
    /// The rows and the columns, as are the next two.
    pub sides: [Side; 2],
    pub is_packed: [bool; 2],
    pub registers: [usize; 2],
    pub lanes: usize,
    pub unroll: usize,
    pub copies: usize,
    /// The most steps in a block of depth.
    pub block_steps: usize,
    /// Whether a few rows meet many columns that lie across the depth. Memory is fast only along whole runs of those,
    /// so blocks are shallow and tiles are wide.
    pub is_streamed: bool,
    /// The axis along which sums leave as vectors.
    pub result_axis: usize,
    /// For one matrix of the batch: the cycles of the microkernel, and of bringing in each side once.
    pub cycles: f64,
    pub fetch_cycles: [f64; 2],
}

impl Microkernel {
    /// Positions of the depth in one step.
    pub fn step(&self) -> usize {
        self.arithmetic.word() * if self.form == Form::Inner { self.lanes } else { 1 }
    }

    /// See [`super::Product::pairs_steps`].
    pub fn pairs_steps(&self, depth: usize) -> bool {
        let suits = |role: usize| match self.is_packed[role] {
            true => self.sides[role].read_axis == depth,
            false => {
                self.sides[role].is_widened_bf16
                    && self.sides[role].source.as_ref().is_some_and(|it| it.stride(depth) == 2)
            }
        };
        self.form == Form::Inner
            && self.lanes > 1
            && self.unroll.is_multiple_of(2)
            && self.is_packed != [true; 2]
            && (0..2).all(suits)
    }

    /// Positions of the rows (`role` 0) or the columns (1) in one accumulator.
    pub fn width(&self, role: usize) -> usize {
        if role == 1 && self.form == Form::Outer { self.lanes } else { 1 }
    }

    /// The same in the whole tile of registers.
    pub fn span(&self, role: usize) -> usize {
        self.registers[role] * self.width(role)
    }

    /// The axis that a vector of a side's panel runs along, and its words.
    pub fn panel_vector(&self, role: usize, axes: &Axes, cpu: &Cpu) -> (usize, usize) {
        match (self.form, role) {
            (Form::Outer, 0) => (axes.stepped(), cpu.vector_bits / 8 / self.arithmetic.accumulator.bytes()),
            (Form::Outer, _) => (self.sides[role].axis, self.lanes),
            (Form::Inner, _) => (axes.stepped(), self.lanes),
        }
    }
}

/// The search for the microkernel of one contraction.
pub(super) struct Search<'a> {
    pub group: &'a Group,
    pub axes: &'a Axes,
    pub cpu: &'a Cpu,
    forced_width: Option<usize>,
}

impl Search<'_> {
    pub fn extent(&self, axis: usize) -> usize {
        self.group.axes[axis].extent
    }

    /// Whether a side that lies across the depth reaches beyond a core's own caches.
    pub fn is_large(&self, side: &Side) -> bool {
        side.stride(self.axes.stepped()).saturating_mul(self.extent(self.axes.stepped())) > NOMINAL_L2_BYTES
    }

    /// Whether the microkernel can take a side from where it lies.
    fn reads_in_place(&self, form: Form, role: usize, side: &Side, word: usize) -> bool {
        let depth = self.axes.stepped();
        match (form, role) {
            (Form::Inner, _) => side.read_axis == depth,
            (Form::Outer, 0) => {
                let reach = side.stride(depth).saturating_mul(self.extent(depth).min(ROW_BYTES / side.dtype.bytes()));
                side.is_stored && (side.stride(depth) == side.dtype.bytes() || word == 1 && reach <= NOMINAL_L1_BYTES)
            }
            (Form::Outer, _) => side.read_axis == side.axis,
        }
    }

    /// Every tile of registers that is worth pricing for one way to multiply.
    fn candidates(
        &self,
        arithmetic: Arithmetic,
        form: Form,
        sides: &[Side; 2],
        is_packed: [bool; 2],
    ) -> impl Iterator<Item = Microkernel> {
        let [rows, columns] = [0, 1].map(|role| self.extent(sides[role].axis));
        let words = self.extent(self.axes.stepped()).div_ceil(arithmetic.word());
        let register = self.cpu.vector_bits / 8 / arithmetic.accumulator.bytes();
        let wanted = self.forced_width.unwrap_or(if form == Form::Outer { columns } else { words }.next_power_of_two());
        let lanes = wanted.min(register);
        let vectors = if form == Form::Outer { columns.div_ceil(lanes) } else { columns };
        // Products that are added separately need a register, and so do words that are put together as they are read.
        let joining = if form == Form::Outer && !is_packed[1] { arithmetic.word() - 1 } else { 0 };
        let spare = usize::from(arithmetic.instructions(self.cpu).1 > 0.0).max(joining);
        let extra_rows = usize::from(arithmetic.flips_rows && !is_packed[1]);
        let conflicts = !is_packed[0] && sides[0].stride(sides[0].axis).is_multiple_of(CONFLICT_STRIDE);
        let most_rows = if conflicts || form == Form::Inner { MAX_CONFLICTING_ROWS } else { MAX_ROWS };
        let contiguous = self.group.stores[0].access.contiguous_axis();
        let leaves_by_columns = form == Form::Outer || contiguous == Some(sides[1].axis) || rows == 1;
        let result_axis = sides[usize::from(leaves_by_columns)].axis;
        let is_streamed = form == Form::Outer
            && sides[1].read_axis == sides[1].axis
            && self.group.volume(self.axes.own[sides[0].number]) <= STREAMED_ROWS
            && self.is_large(&sides[1]);
        let (least, most) = match self.forced_width {
            Some(width) if form == Form::Outer && width > lanes => ((width / lanes).min(vectors), width / lanes),
            _ => (1, MAX_COLUMNS),
        };
        (least..=most.min(vectors)).map(move |across| {
            // The shorter side of the tile is held in registers, and the longer passes through one.
            let needs = |down: usize| down * across + down.min(across) + 1 + spare;
            let fits = |&down: &usize| needs(down + extra_rows) <= self.cpu.vector_registers;
            let down = (1..=most_rows).rev().find(fits).unwrap_or(1);
            let down = rows.div_ceil(rows.div_ceil(down));
            let copies = 1 << (BUSY_ACCUMULATORS / (down * across)).clamp(1, 4).ilog2();
            let mut kernel = Microkernel {
                arithmetic,
                form,
                sides: sides.clone(),
                is_packed,
                registers: [down, across],
                lanes,
                unroll: 0,
                copies: if words >= 8 * copies { copies } else { 1 },
                block_steps: 0,
                is_streamed,
                result_axis,
                cycles: 0.0,
                fetch_cycles: [0.0; 2],
            };
            kernel.unroll = self.unroll(&kernel).max(copies);
            kernel.block_steps = self.block_steps(&kernel);
            kernel.cycles = self.cycles(&kernel);
            kernel.fetch_cycles = [0, 1].map(|role| self.fetch_cycles(&kernel, role));
            kernel
        })
    }

    fn unroll(&self, kernel: &Microkernel) -> usize {
        let ([rows, _], [down, across]) = (&kernel.sides, kernel.registers);
        // Where rows come from memory, a trip along the depth uses up a line of each, and so prefetches each line once.
        let in_line = (Cpu::LINE_BYTES / (kernel.step() * rows.stride(self.axes.stepped())).max(1)).next_power_of_two();
        let is_far = rows.source.as_ref().is_some_and(|source| self.group.bytes(source) > NOMINAL_L2_BYTES);
        match kernel.form {
            Form::Inner if across == 1 => in_line.clamp(2, 2 * UNROLL),
            _ if down * across > LARGE_TILE => 2,
            Form::Inner if is_far => in_line.clamp(2, UNROLL),
            Form::Inner => 2,
            Form::Outer => UNROLL,
        }
    }

    fn block_steps(&self, kernel: &Microkernel) -> usize {
        let ([rows, columns], step) = (&kernel.sides, kernel.step());
        let steps = match kernel.form {
            // Rows that are read only once need not stay anywhere.
            Form::Inner if self.extent(columns.axis) <= kernel.span(1) => MAX_STEPS,
            // Those that are widened as they are read are cheap to read again from farther away. Memory is fastest along
            // long runs of them, so a block is as deep as the columns leave room for.
            Form::Inner if !kernel.is_packed[0] && rows.stride(self.axes.stepped()) < rows.dtype.bytes() => {
                let column_bytes = self.extent(columns.axis) * step * columns.dtype.bytes();
                (NOMINAL_L2_BYTES / 2 / column_bytes).max(2 * ROW_BYTES / (step * rows.dtype.bytes()))
            }
            Form::Inner => 2 * ROW_BYTES / (step * rows.dtype.bytes()),
            Form::Outer => {
                let in_cache = NOMINAL_L1_BYTES / (step * columns.stride(self.axes.stepped())).max(1);
                let least = match kernel.is_packed[1] {
                    true if kernel.is_streamed => 2 * self.extent(rows.axis).next_power_of_two().max(STREAMED_STEPS),
                    true => MAX_STEPS,
                    false if step > 1 && self.extent(rows.axis) <= 4 || step > 2 => STREAMED_STEPS / 2,
                    false => STREAMED_STEPS,
                };
                // Shallower blocks are wider, so that packed rows serve more columns. Wide registers come with caches
                // that have room for both.
                let row_bytes =
                    if kernel.is_packed[0] && self.cpu.vector_bits < 512 { ROW_BYTES / 2 } else { ROW_BYTES };
                (in_cache / UNROLL * UNROLL).max(least).min(row_bytes / (step * rows.dtype.bytes()))
            }
        };
        steps.min(MAX_STEPS)
    }
}

pub(super) fn choose(
    group: &mut Group,
    contraction: &Contraction,
    axes: &Axes,
    cpu: &Cpu,
    overrides: &Overrides,
    choices: &mut Choices,
) -> Result<Microkernel> {
    let forced_width = overrides.width_up_to(MAX_WIDTH)?;
    let forced_unroll = Overrides::count("unroll", overrides.unroll, MAX_UNROLL, "vectors in one trip")?;
    let mut ways = Vec::new();
    for numbers in [[0, 1], [1, 0]] {
        let factors = numbers.map(|number| &contraction.factors[number]);
        for arithmetic in Arithmetic::all(group, cpu, contraction.sum, factors) {
            let side = |role: usize| Side::new(group, cpu, axes, (numbers[role], factors[role]), (role, arithmetic));
            ways.push((arithmetic, [0, 1].map(side)));
        }
    }

    let search = Search { group, axes, cpu, forced_width };
    let mut candidates = Vec::new();
    for (arithmetic, sides) in &ways {
        for form in [Form::Outer, Form::Inner] {
            let can_skip = [0, 1].map(|role| search.reads_in_place(form, role, &sides[role], arithmetic.word()));
            for is_packed in [[false, false], [false, true], [true, false], [true, true]] {
                if (0..2).all(|role| is_packed[role] || can_skip[role]) {
                    let priced = search.candidates(*arithmetic, form, sides, is_packed);
                    candidates
                        .extend(priced.map(|it| (search.total_cycles(&it), it)).min_by(|a, b| a.0.total_cmp(&b.0)));
                }
            }
        }
    }
    let (_, mut kernel) = candidates.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("both sides can be packed");

    let width = forced_width.unwrap_or(kernel.lanes);
    let unroll = forced_unroll.unwrap_or(kernel.unroll);
    kernel.unroll = unroll * if kernel.form == Form::Inner { width / kernel.lanes } else { 1 };
    kernel.copies = kernel.copies.min(1 << kernel.unroll.ilog2());
    let (along, reason) = match kernel.form {
        Form::Outer => (kernel.sides[1].axis, "each lane sums one result, which needs the fewest cycles"),
        Form::Inner => (axes.stepped(), "the larger factor lies along the sum, and is read where it is"),
    };
    choices.note(overrides, "vector_axis", Setting::Count(along), reason);
    let is_full = width * kernel.arithmetic.accumulator.bytes() * 8 == cpu.vector_bits;
    let reason = if is_full { "an accumulator fills a register" } else { "the axis is short" };
    choices.note(overrides, "vector_width", Setting::Count(width), reason);
    choices.note(overrides, "unroll", Setting::Count(unroll), "several steps of the sum share the loop's overhead");
    let by_factor = |of_role: [usize; 2]| [0, 1].map(|number| of_role[kernel.sides[number].number]);
    let spans = Setting::Extents(by_factor([kernel.span(0), kernel.span(1)]).into());
    choices.note(overrides, "register_tile", spans, "of the tiles that fit the registers, it needs the fewest cycles");
    let (packed, reason) = match by_factor(kernel.is_packed.map(usize::from)) {
        [0, 0] => ("neither", "a copy would cost more than it saves"),
        [1, 0] => ("left", "its copy is read faster, and the right factor is read where it is"),
        [0, 1] => ("right", "its copy is read faster, and the left factor is read where it is"),
        _ => ("both", "each is converted or rearranged once for many uses"),
    };
    choices.note(overrides, "packed", Setting::Word(packed), reason);
    Ok(kernel)
}
