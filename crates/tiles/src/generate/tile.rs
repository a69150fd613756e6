//! Writes the instructions for one tile: its passes over the rows, the merges between cores, and its stores.

use std::sync::Arc;

use lanefold_graph::DType;
use lanefold_plan::{Access, BufferId};

use super::step::{Call, Start, Template};
use super::{Held, Templates, transfer};
use crate::Chip;
use crate::boxes::{Region, Tiling, at_origin, even_part, extents, volume};
use crate::memory::{Local, MemoryMap};
use crate::nest::{Chunks, Nest, Stage, Stream};
use crate::pattern::Pattern;
use crate::program::{Instruction, Span};

/// A core's place among those that share the rows of a tile, which have consecutive numbers.
#[derive(Clone, Copy, Default)]
pub struct Team {
    /// The first of them, which merges the partials.
    pub leader: usize,
    pub part: usize,
}

/// A slot of partials that has taken `count` results of its `level` in the summation tree.
struct Slot {
    level: usize,
    count: usize,
}

pub struct Writer<'a> {
    chip: &'a Chip,
    memory: &'a MemoryMap,
    nest: &'a Nest,
    templates: &'a mut Templates,
    pub program: &'a mut Vec<Instruction>,
    /// The tensors that are read, and those that are written, in the order of their channels.
    tensors: [Vec<BufferId>; 2],
    /// Counts stages, to go round the rings.
    pub turn: usize,
    /// For each buffer that holds part of a table, the address in the table of its first byte.
    pub origins: Vec<(Local, i64)>,
}

impl<'a> Writer<'a> {
    pub fn new(
        chip: &'a Chip,
        memory: &'a MemoryMap,
        nest: &'a Nest,
        templates: &'a mut Templates,
        program: &'a mut Vec<Instruction>,
    ) -> Self {
        Self { chip, memory, nest, templates, program, tensors: nest.tensors(), turn: 0, origins: Vec::new() }
    }

    /// Does this core's part of `region`, which has whole rows, in chunks of `tile`.
    pub fn tile(&mut self, mut region: Region, tile: &[usize], chunks: Chunks, team: Team) {
        let nest = self.nest;
        if nest.is_one_step(chunks) {
            return self.stage(Stage::Whole, &region, 0);
        }
        let tiling = Tiling::new(&region, nest.row, tile, &nest.cuts);
        let own = even_part(tiling.count(), chunks.parts, team.part);
        let stores_rows = nest.stores(Stage::RowStores).next().is_some();
        for pass in 0..nest.passes.len() {
            let mut slots = Vec::new();
            for chunk in own.clone() {
                tiling.enter(chunk, &mut region);
                self.reduce(pass, &region, &mut slots);
            }
            (0..slots.len() - 1).rev().for_each(|slot| self.stage(Stage::Merge { pass }, &region, slot));
            self.merge_team(pass, &region, chunks.parts, team, stores_rows || pass + 1 < nest.passes.len());
        }
        for chunk in own.filter(|_| stores_rows) {
            tiling.enter(chunk, &mut region);
            self.stage(Stage::RowStores, &region, 0);
        }
        if team.part == 0 && nest.stores(Stage::KeptStores).next().is_some() {
            self.stage(Stage::KeptStores, &region, 0);
        }
        self.program.extend(nest.states().map(|state| Instruction::Release(state.2)));
    }

    /// Adds one chunk to the stack of `slots`. A slot that has taken its fill is one result of the next level.
    fn reduce(&mut self, pass: usize, region: &Region, slots: &mut Vec<Slot>) {
        let (run, can_continue) = (self.nest.passes[pass].run, self.nest.passes[pass].continues);
        match slots.last_mut() {
            Some(Slot { level: 0, count }) if can_continue => {
                *count += 1;
                self.stage(Stage::Reduce { pass, continues: true }, region, slots.len() - 1);
            }
            _ => {
                self.stage(Stage::Reduce { pass, continues: false }, region, slots.len());
                slots.push(Slot { level: 0, count: 1 });
            }
        }
        loop {
            match &mut slots[..] {
                [.., below, top] if below.level == top.level => {
                    below.count += 1;
                    slots.pop();
                    self.stage(Stage::Merge { pass }, region, slots.len() - 1);
                }
                [.., top] if top.count == run => *top = Slot { level: top.level + 1, count: 1 },
                _ => return,
            }
        }
    }

    /// Merges the partials of `parts` cores in their leader, which hands the result back if it `is_shared`.
    fn merge_team(&mut self, pass: usize, region: &Region, parts: usize, team: Team, is_shared: bool) {
        let (nest, memory) = (self.nest, self.memory);
        let spans = |slot: usize| {
            nest.passes[pass].states.iter().map(move |&state| {
                let buffer = nest.partials(state);
                let bytes = volume(&extents(region), nest.kept) * nest.group.lossless_dtype(state).bytes();
                Span { buffer, pattern: Pattern::linear((slot * memory[buffer].slot_bytes) as i64, bytes) }
            })
        };
        if team.part > 0 {
            self.program.extend(spans(0).map(|from| Instruction::Send { core: team.leader, from }));
            self.program
                .extend(spans(0).filter(|_| is_shared).map(|to| Instruction::Receive { core: team.leader, to }));
            return;
        }
        let others = team.leader + 1..team.leader + parts;
        for core in others.clone() {
            self.program.extend(spans(1).map(|to| Instruction::Receive { core, to }));
            self.stage(Stage::Merge { pass }, region, 0);
        }
        for core in others.filter(|_| is_shared) {
            self.program.extend(spans(0).map(|from| Instruction::Send { core, from }));
        }
    }

    /// Fetches what `stage` needs of `region`, computes it with `top` as the slot of partials, and puts its results.
    fn stage(&mut self, stage: Stage, region: &Region, top: usize) {
        let (nest, axes) = (self.nest, self.nest.axes(stage));
        let shape = |axis: usize| if axes.contains(axis) { region[axis].len() } else { 0 };
        let sides = axes.iter().map(|axis| nest.cuts[axis].partition_point(|&cut| cut <= region[axis].start));
        let key = (stage, (0..region.len()).map(shape).collect(), sides.collect());
        let make = || Arc::new(Template::new(nest, self.memory, stage, region));
        let template = self.templates.entry(key).or_insert_with(make).clone();

        for (number, addressing) in &template.inputs {
            let stream = &nest.inputs[*number].1;
            match addressing.as_ref().zip(stream.addresses) {
                Some((call, addresses)) => {
                    self.call(call, region, top);
                    self.gather(stream, addresses, region);
                }
                None => self.stream(stream, region, true),
            }
        }
        self.call(&template.call, region, top);
        self.program.extend(template.inputs.iter().map(|input| Instruction::Release(nest.inputs[input.0].1.buffer)));
        for (_, stream) in nest.outputs.iter().filter(|output| nest.stores(stage).any(|store| store.0 == output.0)) {
            self.stream(stream, region, false);
            self.program.push(Instruction::Release(stream.buffer));
        }
        self.turn += usize::from(!matches!(stage, Stage::Merge { .. }));
    }

    fn current_slot(&self, buffer: Local) -> i64 {
        let placed = &self.memory[buffer];
        (self.turn % placed.depth * placed.slot_bytes) as i64
    }

    /// Where in `buffer` the first element of `region` lies, if it is at `address` in the table.
    pub fn in_table(&self, buffer: Local, address: &lanefold_graph::Affine, region: &Region) -> i64 {
        at_origin(address, region) - self.origins.iter().find(|it| it.0 == buffer).map_or(0, |it| it.1)
    }

    fn call(&mut self, call: &Call, region: &Region, top: usize) {
        let offset = |buffer: Local, start: &Start| match start {
            Start::Turn => self.current_slot(buffer),
            Start::Top => (top * self.memory[buffer].slot_bytes) as i64,
            Start::Bottom => 0,
            Start::Table(address) => self.in_table(buffer, address, region),
        };
        let operands = call.operands.iter().map(|(buffer, start)| (*buffer, offset(*buffer, start))).collect();
        let origins = call.indices.iter().map(|index| at_origin(index, region)).collect();
        self.program.push(Instruction::Compute { step: call.step.clone(), operands, origins });
    }

    fn stream(&mut self, stream: &Stream, region: &Region, is_read: bool) {
        let layout = &stream.layout(&extents(region));
        let held = Held { buffer: stream.buffer, layout, offset: self.current_slot(stream.buffer) };
        self.transfer(&stream.access, region, held, is_read);
    }

    pub(super) fn transfer(&mut self, access: &Access, region: &Region, held: Held<'_>, is_read: bool) {
        let number = self.tensors[usize::from(!is_read)].partition_point(|&it| Some(it) < access.buffer());
        self.program.push(transfer(self.chip, access, region, held, is_read, number));
    }

    fn gather(&mut self, stream: &Stream, addresses: Local, region: &Region) {
        let (count, bytes) = (volume(&extents(region), stream.axes), stream.access.dtype.bytes());
        let span = |buffer, bytes| Span { buffer, pattern: Pattern::linear(self.current_slot(buffer), count * bytes) };
        let (from, to) = (span(addresses, DType::I64.bytes()), span(stream.buffer, bytes));
        let tensor = stream.access.buffer().expect("groups address only buffers");
        self.program
            .extend([Instruction::Gather { tensor, addresses: from, to, bytes }, Instruction::Release(addresses)]);
    }
}
