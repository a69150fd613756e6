//! The stage that multiplies, as data.

use std::fmt::{self, Display, Formatter};

use lanefold_graph::DType;

use crate::{Access, ExprId, Store};

/// The sums of products of one tile.
///
/// Its loops are, from the outside: the batch, blocks of depth, blocks of columns (where the columns are packed), the
/// outer rows, blocks of rows (where they are packed or fetched ahead), tiles of registers, and the depth within the block.
#[derive(Clone, Debug)]
pub struct Product {
    /// The axes at each position of which everything starts again.
    pub batch: Vec<usize>,
    /// More axes along which only the rows vary.
    pub outer_rows: Vec<usize>,
    /// Each summed axis and the positions in a block of it. The microkernel steps along the last.
    pub depth: Vec<(usize, usize)>,
    /// The factor that passes over the other, a few positions at a time.
    pub rows: Operand,
    /// The factor that is read again for each tile of rows.
    pub columns: Operand,
    /// What the lanes of an accumulator are.
    pub form: Form,
    /// Lanes in an accumulator.
    pub lanes: usize,
    /// Elements in a word.
    pub word: usize,
    /// Positions of the depth in one step.
    pub step: usize,
    /// Steps along the depth in one trip.
    pub unroll: usize,
    /// Whether two whole steps take the even and the odd positions of their range, which widens bf16 in one instruction.
    pub pairs_steps: bool,
    /// Sets of accumulators that take the steps of a trip in turn, where one set could not hide the latency.
    pub copies: usize,
    /// How the sums are put right, if the rows are bytes with their top bit flipped to suit the instruction.
    pub correction: Option<Correction>,
    /// The expression that stands for the sum.
    pub sum: ExprId,
    /// The axis along which sums leave the microkernel as vectors.
    pub result_axis: usize,
    /// Where the sums so far are kept, if there are several blocks.
    pub running: Option<Store>,
    /// What is read after a block, and so is fetched into the cache before it.
    pub awaited: Vec<Access>,
    /// What is written after the last block, as functions of `sum`.
    pub stores: Vec<Store>,
}

/// Finds what flipping adds to each column, as the product of that column with a row of flipped zeros.
#[derive(Clone, Debug)]
pub enum Correction {
    /// Once for each panel of columns. Its negative is kept here, addressed as a [`Panel`] is, for sums to start from.
    Stored(Access),
    /// In one more row of each tile of registers, so that columns which are not packed are still read once.
    ExtraRow,
}

/// What the lanes of an accumulator are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Columns. Each step adds an outer product, with one word of each row in all lanes.
    Outer,
    /// Parts of one sum, which are added up at the end. Both factors are read along the depth.
    Inner,
}

/// One factor of a [`Product`]. It is multiplied in *words*: as many neighbours along the depth as fill a lane of an
/// accumulator.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Its elements.
    pub value: ExprId,
    /// Their type within a word.
    pub dtype: DType,
    /// The kept axis that a tile of registers covers.
    pub axis: usize,
    /// Positions of that axis in a block.
    pub block: usize,
    /// Accumulators along that axis.
    pub registers: usize,
    /// Positions of that axis in one accumulator.
    pub width: usize,
    /// The axis along which `value` is computed in vectors: `axis`, or the depth.
    pub read_axis: usize,
    /// The most lanes that it can be computed with.
    pub read_lanes: usize,
    /// Where its words are put first, unless the microkernel computes them itself.
    pub panel: Option<Panel>,
    /// How its next block is fetched while this one is multiplied.
    pub prefetch: Option<Prefetch>,
}

/// The words of one block of an [`Operand`], in scratch.
#[derive(Clone, Debug)]
pub struct Panel {
    /// Where each vector of words starts, by its position within the block.
    pub access: Access,
    /// The axis that such a vector runs along.
    pub axis: usize,
    /// Words in such a vector.
    pub lanes: usize,
}

/// A fetch of the next block of a tensor, spread over the trips of the microkernel.
#[derive(Clone, Debug)]
pub struct Prefetch {
    /// What the operand reads.
    pub source: Access,
    /// The bytes to the next block of the rows, or to the next tile of the columns.
    pub next: i64,
}

impl Product {
    /// The summed axis that the microkernel steps along.
    pub fn depth_axis(&self) -> usize {
        self.depth[self.depth.len() - 1].0
    }
}

impl Display for Product {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for operand in [&self.columns, &self.rows] {
            if let Some(Panel { access, axis, .. }) = &operand.panel {
                let turned = if *axis == operand.read_axis { "" } else { ", transposed," };
                write!(f, "pack {} positions of i{}{turned} into {access}; ", operand.block, operand.axis)?;
            }
        }
        let (rows, columns) = (&self.rows, &self.columns);
        let along = if self.form == Form::Outer { columns.axis } else { self.depth_axis() };
        write!(
            f,
            "multiply {} by {} in {} x {} registers",
            rows.dtype, columns.dtype, rows.registers, columns.registers
        )?;
        write!(f, " (i{} x i{}) of {} lanes along i{along}", rows.axis, columns.axis, self.lanes)?;
        let targets: Vec<String> = self.stores.iter().map(|store| store.access.to_string()).collect();
        let running = self.running.as_ref().map(|it| format!(", adding blocks in {}", it.access)).unwrap_or_default();
        write!(f, "{running}, into {}", targets.join(", "))
    }
}
