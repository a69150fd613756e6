//! Estimates the time of a tiled kernel, from what each stage computes and moves.

use lanefold_plan::{AxisSet, Contraction, ExprId, Kind};

use super::Grid;
use super::tiled::Division;
use crate::code::Code;
use crate::nest::{Nest, Stage, Stream};
use crate::time::{Demand, Traffic};
use crate::{Chip, Estimate, Workload};

/// What one stage does to a tile.
struct StageCost<'a> {
    runs_for_each_chunk: bool,
    /// Cycles for each vector of the positions of some axes.
    cycles: Vec<(AxisSet, f64)>,
    /// Each with whether it is read.
    streams: Vec<(&'a Stream, bool)>,
}

pub(super) struct Model<'a> {
    chip: &'a Chip,
    code: Code,
    nest: &'a Nest,
    workload: Workload,
    whole: StageCost<'a>,
    staged: Vec<StageCost<'a>>,
}

impl<'a> StageCost<'a> {
    fn new(chip: &Chip, code: Code, nest: &'a Nest, stage: Stage) -> Self {
        let (exprs, rates) = (&nest.group.exprs, &chip.time);
        let roots: Vec<ExprId> = match stage {
            Stage::Reduce { pass, .. } => nest.passes[pass].states.clone(),
            _ => nest.stores(stage).map(|(_, store)| store.value).collect(),
        };
        let is_reducing =
            |id: ExprId| stage == Stage::Whole || matches!(stage, Stage::Reduce { .. }) && roots.contains(&id);
        let is_known = |id: ExprId| exprs.reduction(id).is_some() && !is_reducing(id);
        let needed = exprs.needed(roots.iter().copied(), is_known);
        let product = Contraction::of(&nest.group);
        let cycles = |&id: &ExprId| match (&exprs[id].kind, product) {
            _ if is_known(id) => None,
            (Kind::Reduce { .. }, Some(product)) => {
                let bytes = product.factors.iter().map(|factor| exprs[factor.narrow].dtype.bytes()).max()?;
                Some((nest.axes(stage), code.width as f64 / *rates.multiply_adds_per_cycle.of(bytes) as f64))
            }
            (Kind::Reduce { reduction, .. }, None) => {
                Some((exprs.axes(id) | reduction.axes, rates.reduce_cycles as f64))
            }
            // Reading, widening and multiplying the factors are part of a multiply-add.
            (_, Some(_)) if exprs.axes(id).meets(nest.row) => None,
            (Kind::Load(_), _) => None,
            (kind, _) => Some((exprs.axes(id), kind.cost() as f64 * rates.operation_cycles as f64)),
        };
        let inputs = nest.inputs.iter().filter(|input| needed.contains(&input.0)).map(|input| (&input.1, true));
        let is_stored = |number: usize| nest.stores(stage).any(|store| store.0 == number);
        let outputs = nest.outputs.iter().filter(|output| is_stored(output.0)).map(|output| (&output.1, false));
        Self {
            runs_for_each_chunk: nest.axes(stage) != nest.kept,
            cycles: needed.iter().filter_map(cycles).collect(),
            streams: inputs.chain(outputs).collect(),
        }
    }
}

impl<'a> Model<'a> {
    pub fn new(chip: &'a Chip, code: Code, nest: &'a Nest) -> Self {
        let workload = match nest.passes.len() {
            0 => Workload::Elementwise,
            _ if Contraction::of(&nest.group).is_some() => Workload::Matmul,
            1 if nest.stores(Stage::RowStores).next().is_none() => Workload::Reduction,
            _ => Workload::Norm,
        };
        let passes = (0..nest.passes.len()).map(|pass| Stage::Reduce { pass, continues: true });
        let cost = |stage| StageCost::new(chip, code, nest, stage);
        let staged = passes.chain([Stage::RowStores, Stage::KeptStores]).map(cost).collect();
        Self { chip, code, nest, workload, whole: cost(Stage::Whole), staged }
    }

    pub fn estimate(&self, grid: Grid, tile: &[usize], division: &Division) -> Estimate {
        let (Self { chip, nest, .. }, &Division { axes, tiles, chunks, depth }) = (self, division);
        let mean = |axis: usize| nest.extents[axis] as f64 / nest.extents[axis].div_ceil(tile[axis]) as f64;
        let positions = |axes: AxisSet| axes.iter().map(mean).product::<f64>();
        let slices = tiles[0] as f64 * tiles[1] as f64;
        let mut demand = Demand::default();
        for stage in if nest.is_one_step(chunks) { std::slice::from_ref(&self.whole) } else { &self.staged } {
            let runs = slices * if stage.runs_for_each_chunk { chunks.each as f64 } else { 1.0 };
            let vectors = |axes: AxisSet| (positions(axes) / self.code.width as f64).ceil();
            let start = if stage.streams.is_empty() { 0.0 } else { chip.time.step_cycles as f64 };
            demand.compute_cycles +=
                runs * stage.cycles.iter().fold(start, |sum, &(axes, cycles)| sum + vectors(axes) * cycles);
            for &(stream, is_read) in &stage.streams {
                let sides = [(axes[0], grid.rows), (axes[1], grid.columns), (nest.row, grid.parts)];
                let traffic = Traffic {
                    access: &stream.access,
                    local: &stream.access.address,
                    tile,
                    extents: &nest.extents,
                    is_read,
                    is_gathered: stream.addresses.is_some(),
                    core_bytes: runs * positions(stream.axes) * stream.access.dtype.bytes() as f64,
                    cores: sides.iter().filter(|side| stream.axes.meets(side.0)).map(|side| side.1).product(),
                };
                demand.add(chip, &traffic);
            }
        }
        if grid.parts > 1 {
            let state_bytes: usize = nest.states().map(|state| nest.group.lossless_dtype(state.1).bytes()).sum();
            let received = (grid.parts - 1) as f64 * positions(nest.kept) * state_bytes as f64;
            let merges = nest.passes.len() as f64 * chip.time.merge_cycles as f64;
            demand.exchange_cycles = slices * (merges + received / chip.time.link_bytes_per_cycle as f64);
        }
        // The cores of a tiled kernel go from one tile to the next without waiting for each other.
        demand.slices = 1;
        demand.overlap = if depth > 1 { 1.0 - 1.0 / (slices * chunks.each as f64) } else { 0.0 };
        demand.estimate(chip, self.workload)
    }
}
