//! One warp's registers, and where its lanes are in the code.

use super::access::CopyQueue;
use super::coordinates;
use crate::Launch;
use crate::program::{Address, Kernel, LANES, Preset, RegisterId, Row};
use crate::types::low_bits;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Running,
    /// Every lane has arrived at the block barrier with this index in the code.
    AtBarrier(usize),
    Exited,
}

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub at: usize,
    pub lanes: u32,
    /// Other lanes that must arrive here, or exit, before these can go on.
    pub awaited: u32,
}

pub(super) struct Warp {
    pub first_thread: usize,
    /// The lanes that have a thread.
    pub launched: u32,
    /// Those that have not exited.
    pub live: u32,
    pub status: Status,
    /// In the order of the code. Running the earliest first makes lanes meet again after a branch.
    pub paths: Vec<Path>,
    pub rows: Vec<Row>,
    /// For each register, the lanes in which it has a value.
    pub defined: Vec<u32>,
    pub copies: [CopyQueue; LANES],
}

impl Warp {
    pub fn new(kernel: &Kernel, launch: &Launch, first_thread: usize, threads: usize) -> Self {
        let value = |preset, lane: usize| match preset {
            Some(Preset::Constant(value)) => value,
            Some(Preset::Thread(axis)) => coordinates(first_thread + lane, launch.block)[axis].into(),
            Some(Preset::BlockSize(axis)) => launch.block[axis].into(),
            Some(Preset::GridSize(axis)) => launch.grid[axis].into(),
            Some(Preset::Lane) => lane as u64,
            Some(Preset::DynamicSharedBytes) => launch.dynamic_shared_bytes.into(),
            Some(Preset::Block(_)) | None => 0,
        };
        Self {
            first_thread,
            launched: low_bits((threads - first_thread).min(LANES) as u32) as u32,
            live: 0,
            status: Status::Exited,
            paths: Vec::new(),
            rows: kernel
                .registers
                .iter()
                .map(|register| std::array::from_fn(|lane| value(register.preset, lane)))
                .collect(),
            defined: vec![0; kernel.registers.len()],
            copies: Default::default(),
        }
    }

    pub fn start_block(&mut self, kernel: &Kernel, block: [u32; 3]) {
        for (id, register) in kernel.registers.iter().enumerate() {
            self.defined[id] = if register.preset.is_some() { u32::MAX } else { 0 };
            if let Some(Preset::Block(axis)) = register.preset {
                self.rows[id] = [block[axis].into(); LANES];
            }
        }
        (self.live, self.status, self.copies) = (self.launched, Status::Running, Default::default());
        self.send(self.launched, 0);
    }

    /// Puts `lanes` at an instruction, together with any that are already there.
    pub fn send(&mut self, lanes: u32, at: usize) {
        self.join(Path { at, lanes, awaited: 0 });
    }

    pub fn join(&mut self, path: Path) {
        match self.paths.binary_search_by_key(&path.at, |other| other.at) {
            _ if path.lanes == 0 => {}
            Ok(index) => self.paths[index] = Path { lanes: self.paths[index].lanes | path.lanes, ..path },
            Err(index) => self.paths.insert(index, path),
        }
    }

    pub fn exit(&mut self, lanes: u32) {
        self.live &= !lanes;
        self.paths.iter_mut().for_each(|path| path.awaited = 0);
        if self.live == 0 {
            self.status = Status::Exited;
        }
    }

    /// The lanes in which a predicate holds.
    pub fn true_lanes(&self, predicate: RegisterId) -> u32 {
        self.rows[predicate].iter().enumerate().fold(0, |mask, (lane, &value)| mask | (value as u32 & 1) << lane)
    }

    /// One lane's address, which wraps at the width of its base register.
    pub fn address(&self, kernel: &Kernel, address: Address, lane: usize) -> u64 {
        self.rows[address.base][lane].wrapping_add(address.offset) & low_bits(kernel.registers[address.base].bits)
    }
}
