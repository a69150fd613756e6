//! Plants one fault at a time in real plans, to show that the simulator stops at each and names its place.

use lanefold_graph::{Builder, DType, Destination, Layout, Pool, Result};
use lanefold_plan::{Buffers, Group, Schedule};

use super::array::Array;
use super::{Host, Routine, Tensor};
use crate::generate::Steps;
use crate::memory::{Local, MemoryMap};
use crate::program::{Instruction, Transfer};
use crate::{Chip, plan};

/// Faults are found from addresses alone, so no arithmetic is needed.
struct Idle;

impl Host for Idle {
    fn compile(&self, _: Group, _: Buffers) -> Result<Box<dyn Routine>> {
        Ok(Box::new(Self))
    }
}

impl Routine for Idle {
    unsafe fn run(&self, _: &[*mut u8]) -> Result<()> {
        Ok(())
    }
}

/// Changes the memory map, or the program of core 5.
type Plant = fn(&mut MemoryMap, &mut Vec<Instruction>);

/// Runs a block-sharded 9x9 max pool on `npu1`.
fn run(plant: Plant) -> Result<()> {
    let (chip, mut b) = (&Chip::built_in()[0], Builder::new());
    let x = b.input(Layout::dense(DType::BF16, &[1, 64, 12, 12], &[0, 2, 3, 1]))?;
    let y = b.max_pool(x, 2, &Pool { stride: vec![1], padding: vec![4], ..Pool::new([9]) })?;
    b.output(y, Destination::Fresh)?;
    let plan = plan(&b.finish(), chip, &Schedule::from_json(r#"{"sharding": "block"}"#)?)?;
    let kernel = &plan.kernels[0];
    let (mut map, mut programs) =
        (kernel.chosen.memory.clone(), kernel.programs(chip, 0, &mut Steps::default()).collect::<Vec<_>>());
    plant(&mut map, &mut programs[5]);

    let mut tensors = vec![vec![0u8; 2 * 64 * 12 * 12]; plan.buffers.len()];
    let tensor = |bytes: &mut Vec<u8>| Tensor { pointer: bytes.as_mut_ptr(), span: 0..bytes.len() as i64 };
    let dram: Vec<Tensor> = tensors.iter_mut().map(tensor).collect();
    // SAFETY: each tensor is a vector of its own, which outlives the array.
    unsafe { Array::new(chip, &map, programs.len(), &dram, &Idle) }?.run(&programs)
}

fn fetch(program: &mut [Instruction]) -> &mut Transfer {
    program.iter_mut().find_map(|it| if let Instruction::Fetch(it) = it { Some(it) } else { None }).unwrap()
}

fn remove_first(program: &mut Vec<Instruction>, is_it: fn(&Instruction) -> bool) {
    program.remove(program.iter().position(is_it).unwrap());
}

#[test]
fn each_planted_fault_stops_the_simulator_at_its_core_and_buffer() {
    run(|_, _| {}).unwrap();
    let faults: [(Plant, &str); 12] = [
        (|_, program| fetch(program).local.pattern.offset += 64, "core 5: buffer `input shard` is overrun"),
        (|_, program| fetch(program).dram.offset += 1 << 16, "core 5: buffer `input shard` overruns tensor b0"),
        (
            |map, _| map.buffers.iter_mut().find(|it| it.buffer == Local::Partials(0)).unwrap().slot_bytes /= 2,
            "buffer `partials` is overrun",
        ),
        (
            |_, program| remove_first(program, |it| matches!(it, Instruction::Fill { .. })),
            "core 5: buffer `halo` is read at",
        ),
        (
            |_, program| remove_first(program, |it| matches!(it, Instruction::Copy { .. })),
            "core 5: buffer `halo` is read at",
        ),
        (
            |_, program| remove_first(program, |it| matches!(it, Instruction::Compute { .. })),
            "core 5: buffer `partials` is read at byte 0, which is unwritten",
        ),
        (|map, _| map.buffers[2].start -= 64, "core 0: buffer `input shard` overlaps `halo` by 64 bytes"),
        (|map, _| map.buffers.last_mut().unwrap().start = 65_504, "core 0: buffer `output shard` does not fit"),
        (|_, program| fetch(program).channel = 2, "core 5: buffer `input shard` breaks a DMA limit: it uses channel 2"),
        (|_, program| fetch(program).dram.offset += 2, "core 5: buffer `input shard` breaks a DMA limit"),
        (
            |_, program| fetch(program).dram.dims[0].count = 1024,
            "core 5: buffer `input shard` breaks a DMA limit: one descriptor",
        ),
        (
            |_, program| remove_first(program, |it| matches!(it, Instruction::Send { .. })),
            "core 1: buffer `halo` is in a deadlock with core 5",
        ),
    ];
    for (plant, expected) in faults {
        let message = run(plant).expect_err(expected).message;
        assert!(message.contains(expected), "{message}\nlacks: {expected}");
    }
}
