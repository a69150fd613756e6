//! The time model: what a kernel asks of its cores, their links and DRAM, and how long that is estimated to take.

use std::fmt;

use lanefold_graph::Affine;
use lanefold_plan::Access;
use serde::Serialize;

use crate::pattern::Pattern;
use crate::{Chip, Workload};

/// What it is assumed to cost to involve the host at all. So a plan that the DMA can run alone beats one as fast.
const HOST_SECONDS: f64 = 10e-6;

/// A model's time for a kernel, in seconds. Nothing in it is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Estimate {
    /// The whole kernel. It is less than the sum of the rest where transfers and arithmetic overlap.
    pub seconds: f64,
    /// Arithmetic, on the busiest core.
    pub compute: f64,
    /// Transfers between DRAM and the cores.
    pub transfer: f64,
    /// Halos and partial results that pass between cores.
    pub exchange: f64,
    /// The host's packing of what the DMA cannot address.
    pub packing: f64,
    /// Whether the chip's model was compared with published timings of this kind of kernel.
    pub calibrated: bool,
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [all, compute, transfer, exchange, packing] =
            [self.seconds, self.compute, self.transfer, self.exchange, self.packing].map(|seconds| seconds * 1e6);
        let mark = if self.calibrated { "calibrated" } else { "not calibrated" };
        write!(f, "{all:.1} us, {mark} (compute {compute:.1}, transfers {transfer:.1}, exchange {exchange:.1}")?;
        if packing > 0.0 { write!(f, ", packing on the host {packing:.1})") } else { f.write_str(")") }
    }
}

impl std::iter::Sum for Estimate {
    fn sum<I: Iterator<Item = Self>>(kernels: I) -> Self {
        let add = |a: Self, b: Self| Self {
            seconds: a.seconds + b.seconds,
            compute: a.compute + b.compute,
            transfer: a.transfer + b.transfer,
            exchange: a.exchange + b.exchange,
            packing: a.packing + b.packing,
            calibrated: a.calibrated && b.calibrated,
        };
        kernels.reduce(add).unwrap_or_default()
    }
}

/// Whether the host has to pack `pattern` for a DMA that moves whole words from multiples of `alignment`.
pub fn needs_packing(chip: &Chip, pattern: &Pattern, alignment: usize) -> bool {
    !pattern.is_aligned(alignment) || !pattern.run.is_multiple_of(chip.dma.word_bytes)
}

/// The transfers of one tensor, all of one shape.
pub struct Traffic<'a> {
    pub access: &'a Access,
    /// Its layout in a core.
    pub local: &'a Affine,
    /// The extents of one transfer, and of the whole domain.
    pub tile: &'a [usize],
    pub extents: &'a [usize],
    pub is_read: bool,
    pub is_gathered: bool,
    /// The bytes that the busiest core moves.
    pub core_bytes: f64,
    /// The cores that move different bytes at one time; others listen to the same transfer.
    pub cores: usize,
}

/// What a kernel asks of the chip. Cycles are those of the busiest core.
#[derive(Default)]
pub struct Demand {
    pub compute_cycles: f64,
    pub exchange_cycles: f64,
    pub slices: usize,
    /// The share of the shorter of compute and transfers that the longer one hides.
    pub overlap: f64,
    /// The links out of a core, and into it.
    link_cycles: [f64; 2],
    dram_bytes: f64,
    packed_bytes: f64,
}

impl Demand {
    pub fn add(&mut self, chip: &Chip, traffic: &Traffic<'_>) {
        let (&Traffic { access, tile, extents, is_read, core_bytes, .. }, dma) = (traffic, &chip.dma);
        let alignment = if is_read { dma.read_alignment } else { dma.write_alignment };
        let [_, pattern] = Pattern::pair([traffic.local, &access.address], tile, access.dtype.bytes());
        let pattern = pattern.at(access.address.offset).within(dma.dram, dma.word_bytes);
        let stays_aligned = |&(axis, stride): &(usize, i64)| {
            let is_multiple = |count: usize, of: usize| (count as i64 * stride) % of as i64 == 0;
            tile[axis] >= extents[axis]
                || is_multiple(tile[axis], alignment) && is_multiple(extents[axis], dma.word_bytes)
        };
        let is_packed = needs_packing(chip, &pattern, alignment) || !access.address.terms().iter().all(stays_aligned);
        let transfer_bytes = pattern.dims.iter().fold(pattern.run as f64, |bytes, dim| bytes * dim.count as f64);
        let descriptor_bytes = match (traffic.is_gathered, is_packed) {
            (true, _) => access.dtype.bytes() as f64,
            (false, true) => transfer_bytes,
            (false, false) => transfer_bytes / pattern.descriptors() as f64,
        };
        let issuing = core_bytes / descriptor_bytes * chip.time.descriptor_cycles as f64;
        self.link_cycles[usize::from(is_read)] += issuing + core_bytes / chip.time.link_bytes_per_cycle as f64;
        self.dram_bytes += core_bytes * traffic.cores as f64;
        if is_packed && !traffic.is_gathered {
            self.packed_bytes += core_bytes * traffic.cores as f64;
        }
    }

    pub fn estimate(&self, chip: &Chip, workload: Workload) -> Estimate {
        let rates = &chip.time;
        let seconds = |cycles: f64| cycles / (rates.clock_mhz as f64 * 1e6);
        let (compute, exchange) = (seconds(self.compute_cycles), seconds(self.exchange_cycles));
        let links = seconds(self.link_cycles[0].max(self.link_cycles[1]));
        let transfer = links.max(self.dram_bytes / (rates.dram_mb_per_second as f64 * 1e6));
        let packing = self.packed_bytes / (rates.host_mb_per_second as f64 * 1e6);
        let packing = if packing > 0.0 { HOST_SECONDS + packing } else { 0.0 };
        let starts = seconds(self.slices as f64 * rates.slice_cycles as f64);
        let seconds = compute + transfer - self.overlap * compute.min(transfer) + exchange + packing + starts;
        Estimate { seconds, compute, transfer, exchange, packing, calibrated: rates.calibrated.contains(&workload) }
    }
}
