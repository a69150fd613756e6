//! The state behind the calls: one device, its memory, and the work that waits on its streams.

use std::sync::Arc;

use lanefold_ptx_emulator::{Allocation, Launch, Module};

/// The `CUresult` of a call that fails.
pub type Code = u32;

pub const INVALID_VALUE: Code = 1;
pub const OUT_OF_MEMORY: Code = 2;
pub const INVALID_DEVICE: Code = 101;
pub const INVALID_CONTEXT: Code = 201;
pub const INVALID_PTX: Code = 218;
pub const NOT_FOUND: Code = 500;
pub const NOT_READY: Code = 600;
pub const LAUNCH_FAILED: Code = 719;
pub const CAPTURE_UNSUPPORTED: Code = 900;

/// The most bytes in one allocation.
const MOST_BYTES: usize = 1 << 30;

/// An entry of a module.
#[derive(Clone)]
pub struct Function {
    pub module: Arc<Module>,
    pub name: String,
    pub parameters: usize,
    pub shared_limit: u32,
}

/// What a stream has yet to do.
#[derive(Clone)]
pub enum Work {
    Launch {
        function: Function,
        sizes: [u32; 7],
        parameters: Vec<u8>,
    },
    Copy {
        to: u64,
        from: u64,
        bytes: usize,
    },
    Free(u64),
    /// Reaches the event of this number.
    Mark(usize),
    /// Waits for it.
    Follow(usize),
}

#[derive(Default)]
pub struct Machine {
    /// Indexed as the emulator's allocations are. Freed memory is empty, so a use of it is a fault.
    pub memory: Vec<&'static mut [u8]>,
    /// With the stream of each. Nothing runs until someone waits, so a missing wait gives a wrong result.
    pub pending: Vec<(usize, Work)>,
    /// The stream that is being captured.
    pub capturing: Option<usize>,
    pub graph: Vec<Work>,
    pub launches: u64,
    pub events: usize,
    /// A kernel that faults ruins its context.
    has_failed: bool,
}

fn locate(address: u64) -> (usize, usize) {
    let spacing = Allocation::address(0);
    (((address / spacing) as usize).wrapping_sub(1), (address % spacing) as usize)
}

impl Machine {
    /// The device address of `bytes`, from now on.
    pub fn map(&mut self, bytes: &'static mut [u8]) -> u64 {
        self.memory.push(bytes);
        Allocation::address(self.memory.len() - 1)
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<u64, Code> {
        match bytes {
            0 => Err(INVALID_VALUE),
            1..=MOST_BYTES => Ok(self.map(vec![0xcd; bytes].leak())),
            _ => Err(OUT_OF_MEMORY),
        }
    }

    pub fn bytes(&mut self, address: u64, count: usize) -> Result<&mut [u8], Code> {
        let (index, start) = locate(address);
        self.memory.get_mut(index).and_then(|memory| memory.get_mut(start..start + count)).ok_or(INVALID_VALUE)
    }

    pub fn enqueue(&mut self, stream: usize, work: Work) {
        if self.capturing == Some(stream) { self.graph.push(work) } else { self.pending.push((stream, work)) }
    }

    /// The stream that has yet to reach `event`.
    pub fn heading_for(&self, event: usize) -> Option<usize> {
        self.pending.iter().find(|work| matches!(work.1, Work::Mark(it) if it == event)).map(|work| work.0)
    }

    /// Does the work of `stream`, or of all.
    pub fn finish(&mut self, stream: Option<usize>) -> Result<(), Code> {
        if stream.is_some() && stream == self.capturing {
            return Err(CAPTURE_UNSUPPORTED);
        }
        let due: Vec<_> = self.pending.extract_if(.., |work| stream.is_none_or(|it| it == work.0)).collect();
        self.has_failed = self.has_failed || due.iter().any(|work| self.run(&work.1).is_err());
        if self.has_failed { Err(LAUNCH_FAILED) } else { Ok(()) }
    }

    pub fn run(&mut self, work: &Work) -> Result<(), Code> {
        match *work {
            Work::Free(address) => {
                self.bytes(address, 1)?;
                self.memory[locate(address).0] = &mut [];
            }
            Work::Mark(_) => {}
            Work::Follow(event) => self.heading_for(event).map_or(Ok(()), |stream| self.finish(Some(stream)))?,
            Work::Copy { to, from, bytes } => {
                let copy = self.bytes(from, bytes)?.to_vec();
                self.bytes(to, bytes)?.copy_from_slice(&copy);
            }
            Work::Launch { ref function, sizes: [gx, gy, gz, bx, by, bz, dynamic_shared_bytes], ref parameters } => {
                self.launches += 1;
                let (grid, block, seed) = ([gx, gy, gz], [bx, by, bz], self.launches);
                let launch = Launch { grid, block, dynamic_shared_bytes, parameters, seed, ..Launch::default() };
                let mut allocations: Vec<_> = self.memory.iter_mut().map(|it| Allocation::writable(it)).collect();
                let outcome = function.module.launch(&function.name, &launch, &mut allocations);
                outcome.inspect_err(|error| eprintln!("{error}")).map_err(|_| LAUNCH_FAILED)?;
            }
        }
        Ok(())
    }
}
