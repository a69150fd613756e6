//! From a kernel's plan to the program of each core, a slice at a time.

mod halo;
mod step;
mod tile;

use std::sync::Arc;

use lanefold_graph::Affine;
use lanefold_plan::Access;
use rustc_hash::FxHashMap;

use self::step::Template;
use self::tile::{Team, Writer};
use crate::boxes::{Extents, Region, at_origin, extents};
use crate::memory::Local;
use crate::nest::Stage;
use crate::pattern::Pattern;
use crate::plan::Work;
use crate::program::{Instruction, Span, Transfer};
use crate::time::needs_packing;
use crate::{Chip, Kernel};

/// The steps of one nest, by stage, extents, and the side of each cut that a tile lies on.
type Templates = FxHashMap<(Stage, Extents, Extents), Arc<Template>>;

/// The compute steps that a kernel's programs have needed so far, for each of its nests.
#[derive(Default)]
pub struct Steps([Templates; 2]);

impl Kernel {
    /// The program of each core for one slice. Those of a tiled kernel are written only as they are asked for.
    pub(crate) fn programs<'a>(
        &'a self,
        chip: &'a Chip,
        slice: usize,
        steps: &'a mut Steps,
    ) -> Box<dyn Iterator<Item = Vec<Instruction>> + 'a> {
        let plan = &self.chosen;
        let tiled = match &plan.work {
            Work::Tiled(tiled) => tiled,
            Work::Pooled(pooled) => return Box::new(halo::programs(chip, plan, pooled, slice, steps).into_iter()),
        };
        Box::new((0..plan.grid.cores()).map(move |core| {
            let mut program = Vec::new();
            if let Some(region) = tiled.region(plan.grid, &plan.tile, core, slice) {
                let (part, chunks) = (plan.grid.role(core)[2], tiled.division.chunks);
                let mut writer = Writer::new(chip, &plan.memory, &tiled.nest, &mut steps.0[0], &mut program);
                writer.turn = slice * chunks.each;
                writer.tile(region, &plan.tile, chunks, Team { leader: core - part, part });
            }
            program
        }))
    }
}

/// The elements of `region` in a core's buffer, which holds them at `offset` in `layout`.
struct Held<'a> {
    buffer: Local,
    layout: &'a Affine,
    offset: i64,
}

/// The instruction that moves the elements of `access` in `region` to or from `held`. `stream` numbers the tensor
/// among those that go the same way.
fn transfer(
    chip: &Chip,
    access: &Access,
    region: &Region,
    held: Held<'_>,
    is_read: bool,
    stream: usize,
) -> Instruction {
    let dma = &chip.dma;
    let [local, dram] = Pattern::pair([held.layout, &access.address], &extents(region), access.dtype.bytes());
    let local = local.at(held.offset).within(dma.core, dma.word_bytes);
    let dram = dram.at(at_origin(&access.address, region)).within(dma.dram, dma.word_bytes);
    let (alignment, channels) =
        if is_read { (dma.read_alignment, dma.input_channels) } else { (dma.write_alignment, dma.output_channels) };
    let transfer = Transfer {
        tensor: access.buffer().expect("groups address only buffers"),
        is_packed: needs_packing(chip, &dram, alignment),
        dram,
        local: Span { buffer: held.buffer, pattern: local },
        channel: stream % channels,
    };
    if is_read { Instruction::Fetch(transfer) } else { Instruction::Put(transfer) }
}
