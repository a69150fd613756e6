//! What `bench` gives for the GPU emulator, which has no clock: counts of what the launches do.

use std::fmt;

use anyhow::Result;
use lanefold::Program;
use lanefold::check::Data;
use lanefold::cuda::{Counters, Traffic, count_traffic};
use serde::Serialize;

use crate::call::Call;

/// The counts for one function.
#[derive(Serialize)]
pub struct Counted {
    function: String,
    inputs: Vec<String>,
    launches: Vec<Launch>,
}

#[derive(Serialize)]
struct Launch {
    warp_instructions: u64,
    loads: Moved,
    stores: Moved,
}

/// Bytes of global memory, as if there were no cache.
#[derive(Serialize)]
struct Moved {
    bytes: u64,
    bytes_used: u64,
}

impl Counted {
    pub fn new(call: &Call, program: &Program, seed: u64) -> Result<Self> {
        let moved = |it: Traffic| Moved { bytes: it.sectors * Traffic::SECTOR_BYTES, bytes_used: it.bytes_used };
        let launch = |it: Counters| Launch {
            warp_instructions: it.instructions,
            loads: moved(it.loads),
            stores: moved(it.stores),
        };
        let launches = count_traffic(program, &call.inputs(Data::Normal, seed)?)?.into_iter().map(launch).collect();
        Ok(Self { function: call.function.name.clone(), inputs: call.shapes(), launches })
    }
}

impl fmt::Display for Moved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes ({} used)", self.bytes, self.bytes_used)
    }
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("  time        not measured: the emulator only counts")?;
        self.launches.iter().enumerate().try_for_each(|(number, Launch { warp_instructions, loads, stores })| {
            write!(f, "\n  launch {number:<4} {warp_instructions} warp instructions, reads {loads}, writes {stores}")
        })
    }
}
