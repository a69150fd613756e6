//! Runs a grid: blocks one after another in shuffled order, and a block's warps in random turns.

mod access;
mod collective;
mod memory;
mod ordering;
mod shadow;
mod step;
mod warp;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use self::access::Request;
use self::memory::Memory;
use self::ordering::Ordering;
use self::warp::{Status, Warp};
use crate::launch::volume;
use crate::program::{Kernel, LANES, Row};
use crate::{Allocation, Counters, Fault, FaultKind, Launch};

/// The most instructions that a warp runs before another gets a turn.
const LONGEST_TURN: u32 = 64;

/// A fault that does not yet know its line and block.
struct Violation {
    kind: FaultKind,
    thread: usize,
    detail: String,
}

type Checked<T = ()> = Result<T, Box<Violation>>;

#[cold]
fn violation<T>(kind: FaultKind, thread: usize, detail: String) -> Checked<T> {
    Err(Box::new(Violation { kind, thread, detail }))
}

/// The x, y and z of a linear index.
fn coordinates(index: usize, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let index = index as u32;
    [index % x, index / x % y, index / x / y]
}

/// The numbers of the set bits.
fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}

fn first_lane(mask: u32) -> usize {
    mask.trailing_zeros() as usize
}

/// Everything in a launch but the warps.
struct Machine<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch<'a>,
    memory: Memory<'a>,
    ordering: Ordering,
    counters: Counters,
    request: Request,
    /// The line of the instruction being run.
    line: u32,
    /// Its outputs, held back until it has read all its inputs.
    results: [Row; 4],
}

pub(crate) fn run(kernel: &Kernel, launch: &Launch, allocations: &mut [Allocation]) -> Result<Counters, Fault> {
    let threads = volume(launch.block) as usize;
    let mut storage = memory::variable_storage(kernel, launch, threads);
    let mut machine = Machine {
        kernel,
        launch,
        memory: Memory::new(kernel, threads, &mut storage, allocations),
        ordering: Ordering::new(launch, threads),
        counters: Counters::default(),
        request: Request::default(),
        line: 0,
        results: [[0; LANES]; 4],
    };
    let mut warps: Vec<_> =
        (0..threads).step_by(LANES).map(|first| Warp::new(kernel, launch, first, threads)).collect();
    let mut random = SmallRng::seed_from_u64(launch.seed);
    let mut order: Vec<u32> = (0..volume(launch.grid) as u32).collect();
    order.shuffle(&mut random);
    for index in order {
        let block = coordinates(index as usize, launch.grid);
        machine.run_block(block, &mut warps, &mut random).map_err(|violation| {
            let Violation { kind, thread, detail } = *violation;
            Fault { kind, line: machine.line, block, thread: coordinates(thread, launch.block), detail }
        })?;
    }
    Ok(machine.counters)
}

impl Machine<'_> {
    fn run_block(&mut self, block: [u32; 3], warps: &mut [Warp], random: &mut SmallRng) -> Checked {
        self.memory.start_block();
        self.ordering.start_block(block);
        warps.iter_mut().for_each(|warp| warp.start_block(self.kernel, block));
        loop {
            let mut running: Vec<_> = warps.iter_mut().collect();
            while !running.is_empty() {
                let chosen = random.random_range(0..running.len());
                self.take_turn(running[chosen], random.random_range(1..=LONGEST_TURN))?;
                if running[chosen].status != Status::Running {
                    running.swap_remove(chosen);
                }
            }
            let Some(first) = warps.iter().find(|warp| warp.status != Status::Exited) else { return Ok(()) };
            if let Some(other) = warps.iter().find(|warp| warp.status != first.status) {
                return self.missed_barrier(first, other);
            }
            self.ordering.block_barrier();
            warps.iter_mut().for_each(|warp| warp.status = Status::Running);
        }
    }

    fn take_turn(&mut self, warp: &mut Warp, instructions: u32) -> Checked {
        for _ in 0..instructions {
            self.step(warp)?;
            if warp.status != Status::Running {
                break;
            }
        }
        Ok(())
    }

    fn missed_barrier(&mut self, waiting: &Warp, other: &Warp) -> Checked {
        let line_of = |warp: &Warp| match warp.status {
            Status::AtBarrier(at) => Some(self.kernel.code[at].line),
            _ => None,
        };
        let fate = line_of(other).map_or("has exited".into(), |line| format!("waits at line {line}"));
        self.line = line_of(waiting).unwrap_or(self.line);
        let detail = format!("thread {:?} {fate}", coordinates(other.first_thread, self.launch.block));
        violation(FaultKind::DivergentBarrier, waiting.first_thread, detail)
    }
}
