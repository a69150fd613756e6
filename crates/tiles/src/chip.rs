//! The description of a tile array, as it is read from a TOML file.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use lanefold_graph::{Error, ErrorKind, Result};
use serde::Deserialize;

const BUILT_IN: [&str; 4] = [
    include_str!("../chips/npu1.toml"),
    include_str!("../chips/npu4.toml"),
    include_str!("../chips/wormhole.toml"),
    include_str!("../chips/blackhole.toml"),
];

/// The most cores along a side of the grid.
const MAX_SIDE: usize = 64;
/// The greatest value of any other field.
const MAX_VALUE: usize = 1 << 30;
/// The greatest width, alignment or step.
const MAX_WIDTH: usize = 4096;

/// A tile array.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chip {
    /// What reports call it.
    pub name: String,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) memory: DataMemory,
    pub(crate) program: ProgramMemory,
    pub(crate) vector: VectorUnit,
    pub(crate) dma: Dma,
    pub(crate) pool: PoolUnit,
    pub(crate) time: Rates,
}

/// The data memory of one core.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DataMemory {
    pub bytes: usize,
    pub reserved_bytes: usize,
    pub alignment: usize,
    pub buffers: usize,
}

/// The program memory of one core, and what code takes of it and of the stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProgramMemory {
    pub bytes: usize,
    pub runtime_bytes: usize,
    pub instruction_bytes: usize,
    pub stack_bytes: usize,
    pub frame_bytes: usize,
}

/// A value for elements of 1, 2, 4 and 8 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct BySize<T>([T; 4]);

impl<T> BySize<T> {
    pub fn of(&self, element_bytes: usize) -> &T {
        &self.0[element_bytes.ilog2() as usize]
    }
}

/// The vector registers of one core, and the legal shapes of vectors.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct VectorUnit {
    pub bytes: usize,
    pub registers: usize,
    pub lanes: BySize<Vec<usize>>,
    pub reduction_lanes: BySize<Vec<usize>>,
}

/// What moves data in and out of one core.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Dma {
    pub input_channels: usize,
    pub output_channels: usize,
    pub descriptors: usize,
    pub word_bytes: usize,
    pub read_alignment: usize,
    pub write_alignment: usize,
    pub core: Descriptor,
    pub dram: Descriptor,
}

/// What one descriptor can address. A run of bytes is one dimension, and alone it may have any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Descriptor {
    pub dimensions: usize,
    /// The most words in the run, and the most steps along any other dimension.
    pub size: usize,
    /// In words.
    pub stride: usize,
}

/// How windows are reduced.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PoolUnit {
    pub step_taps: usize,
    pub step_channels: usize,
    pub sum_step_channels: usize,
    pub input_channel_multiple: usize,
    pub output_channel_multiple: usize,
    pub reader_pages: usize,
}

/// The constants of the time model.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rates {
    pub calibrated: Vec<Workload>,
    pub clock_mhz: usize,
    pub link_bytes_per_cycle: usize,
    pub dram_mb_per_second: usize,
    pub host_mb_per_second: usize,
    pub multiply_adds_per_cycle: BySize<usize>,
    pub operation_cycles: usize,
    pub reduce_cycles: usize,
    pub pool_step_cycles: usize,
    pub pool_tap_cycles: usize,
    pub descriptor_cycles: usize,
    pub step_cycles: usize,
    pub slice_cycles: usize,
    pub merge_cycles: usize,
}

/// A kind of kernel, for which a time model may be calibrated.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    Elementwise,
    Reduction,
    Norm,
    Pooling,
    Matmul,
}

impl Chip {
    /// `npu1`, `npu4`, `wormhole` and `blackhole`.
    pub fn built_in() -> &'static [Arc<Self>] {
        static CHIPS: LazyLock<[Arc<Chip>; 4]> =
            LazyLock::new(|| BUILT_IN.map(|text| Arc::new(Chip::parse(text).expect("built-in chips are valid"))));
        &*CHIPS
    }

    /// The chip that a TOML file describes.
    pub fn read(path: &Path) -> Result<Self> {
        let chip = std::fs::read_to_string(path).map_err(|error| error.to_string()).and_then(|text| Self::parse(&text));
        chip.map_err(|why| Error::new(ErrorKind::Target, format!("target: {}: {}", path.display(), why.trim_end())))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let chip: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        chip.check_ranges()?;
        chip.check_relations()?;
        Ok(chip)
    }

    fn check_ranges(&self) -> Result<(), String> {
        macro_rules! within {
            ($range:expr; $($($field:ident).+),+) => {
                $(within(stringify!($($field).+), self.$($field).+, $range)?;)+
            };
        }
        within!(1..=MAX_SIDE; rows, columns);
        within!(1..=MAX_WIDTH; memory.alignment, vector.bytes, dma.word_bytes, dma.read_alignment, dma.write_alignment,
            program.instruction_bytes, pool.step_taps, pool.step_channels, pool.sum_step_channels,
            pool.input_channel_multiple, pool.output_channel_multiple);
        within!(1..=MAX_VALUE; memory.bytes, memory.buffers, program.bytes, vector.registers, dma.input_channels,
            dma.output_channels, dma.descriptors, dma.core.dimensions, dma.core.size, dma.core.stride,
            dma.dram.dimensions, dma.dram.size, dma.dram.stride, time.clock_mhz, time.link_bytes_per_cycle,
            time.dram_mb_per_second, time.host_mb_per_second);
        within!(0..=MAX_VALUE; program.frame_bytes, pool.reader_pages);
        within!(0..=self.memory.bytes - 1; memory.reserved_bytes);
        within!(0..=self.memory.bytes - self.memory.reserved_bytes - 1; program.stack_bytes);
        within!(0..=self.program.bytes - 1; program.runtime_bytes);
        for &rate in &self.time.multiply_adds_per_cycle.0 {
            within("time.multiply_adds_per_cycle", rate, 1..=MAX_VALUE)?;
        }
        Ok(())
    }

    fn check_relations(&self) -> Result<(), String> {
        if self.name.is_empty() || self.name.contains(char::is_control) {
            return Err(format!("name is {:?}, but must be one line of text", self.name));
        }
        let Self { vector, dma, memory, .. } = self;
        for (field, lanes) in [("vector.lanes", &vector.lanes), ("vector.reduction_lanes", &vector.reduction_lanes)] {
            if lanes.0.iter().any(Vec::is_empty) {
                return Err(format!("{field} needs at least one width for each size of element"));
            }
            lanes.0.iter().flatten().try_for_each(|&width| within(field, width, 1..=MAX_WIDTH))?;
        }
        let alignments = [
            ("dma.word_bytes", dma.word_bytes),
            ("dma.read_alignment", dma.read_alignment),
            ("dma.write_alignment", dma.write_alignment),
            ("memory.alignment", memory.alignment),
        ];
        match alignments.iter().find(|(_, bytes)| !bytes.is_power_of_two() || *bytes < dma.word_bytes) {
            Some((field, bytes)) => Err(format!("{field} is {bytes}, but must be a power of two of whole words")),
            None => Ok(()),
        }
    }

    pub(crate) fn cores(&self) -> usize {
        self.rows * self.columns
    }

    /// Its main limits, by name.
    pub fn limits(&self) -> Vec<(&'static str, usize)> {
        vec![
            ("rows", self.rows),
            ("columns", self.columns),
            ("memory_bytes", self.memory.bytes),
            ("program_bytes", self.program.bytes),
            ("stack_bytes", self.program.stack_bytes),
            ("vector_bits", 8 * self.vector.bytes),
            ("input_channels", self.dma.input_channels),
            ("descriptors", self.dma.descriptors),
        ]
    }
}

fn within(field: &str, value: usize, range: std::ops::RangeInclusive<usize>) -> Result<(), String> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(format!("{} is {value}, but must be from {} to {}", field.replace(' ', ""), range.start(), range.end()))
}
