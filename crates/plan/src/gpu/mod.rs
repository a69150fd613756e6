//! Schedules a group for a GPU: how threads and blocks lie over its positions, and what passes through shared memory.

mod launch;
mod machine;
mod map;
mod passes;
mod product;
mod reduce;
mod split;
mod vector;
mod walk;
mod window;

use lanefold_graph::{Affine, DType, Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

pub use self::launch::{Body, Digit, Launch, Map, Panel, Product, Reduce, Residence, Staging, Tile, Vector, Walk};
pub use self::machine::Gpu;
use self::passes::Passes;
use self::reduce::Rows;
pub use self::reduce::row_lanes;
use crate::{
    Access, AxisSet, Buffer, Buffers, Choices, Contraction, ExprId, Group, Kind, Memory, Overrides, Role, Store,
    WindowDim,
};

/// A group and how it runs.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// What it computes, with the expressions and axes that scheduling added.
    pub group: Group,
    /// What was decided, and why.
    pub choices: Choices,
    /// Each runs when the one before has finished.
    pub launches: Vec<Launch>,
}

/// Chooses how `gpu` runs `group`, adding any temporaries that it needs to `buffers`.
pub fn schedule(group: Group, gpu: &Gpu, forced: &Overrides, buffers: &mut Buffers) -> Result<Kernel> {
    let mut scheduler = Scheduler { kept: group.axes_of(Role::Kept), group, gpu, buffers, launches: Vec::new() };
    let mut choices = Choices::default();
    match Contraction::of(&scheduler.group) {
        Some(it) if product::is_worth_tiling(&scheduler.group, &it) => scheduler.product(&it, forced, &mut choices),
        Some(it) => scheduler.general(&it.restate(&scheduler.group, forced), &mut choices),
        None => scheduler.general(forced, &mut choices),
    }?;
    let Scheduler { group, mut launches, .. } = scheduler;
    launches.retain(|launch| launch.blocks > 0);
    if let Some(Launch { blocks, .. }) = launches.iter().find(|launch| launch.blocks > Gpu::MAX_BLOCKS) {
        let text = format!("compile: a kernel needs {blocks} blocks, over the limit of {}", Gpu::MAX_BLOCKS);
        return Err(Error::new(ErrorKind::Limit, text));
    }
    Ok(Kernel { group, choices, launches })
}

struct Scheduler<'a> {
    group: Group,
    gpu: &'a Gpu,
    buffers: &'a mut Buffers,
    kept: AxisSet,
    launches: Vec<Launch>,
}

impl Scheduler<'_> {
    fn map(&mut self, axes: AxisSet, stores: Vec<Store>, forced: &Overrides, choices: &mut Choices) -> Result<()> {
        if !stores.is_empty() {
            self.launches.push(map::plan(&self.group, self.gpu, (axes, stores), forced, choices)?);
        }
        Ok(())
    }

    fn rows_for(&mut self, [kept, row]: [AxisSet; 2], windows: &[WindowDim], stores: Vec<Store>) -> Rows {
        let passes = Passes::new(&mut self.group, &stores, row);
        Rows { kept, row, windows: windows.into(), passes, stores }
    }

    /// Any group, without tiles of a product.
    fn general(&mut self, forced: &Overrides, choices: &mut Choices) -> Result<()> {
        let window =
            self.group.exprs.iter().find(|entry| matches!(entry.1.kind, Kind::Window(..))).map(|entry| entry.0);
        if let Some(id) = window {
            return self.window(id, forced, choices);
        }
        let rows = self.rows_for([self.kept, self.group.axes_of(Role::Row)], &[], self.group.stores.clone());
        if rows.passes.states.is_empty() && rows.row.is_empty() {
            return self.map(self.kept, rows.stores, forced, choices);
        }
        self.reduce(rows, forced, choices)
    }

    fn reduce(&mut self, rows: Rows, forced: &Overrides, choices: &mut Choices) -> Result<()> {
        let arrangement = rows.arrange(&self.group, self.gpu, forced, choices)?;
        if arrangement.parts > 1 {
            return self.split(rows, &arrangement, forced, choices);
        }
        self.launches.push(rows.launch(&self.group, self.gpu, (&arrangement, None), forced, choices)?);
        Ok(())
    }

    /// One launch for `rows`, which serve the group's own and so take no forced choices.
    fn unsplit(&mut self, rows: Rows) -> Result<()> {
        self.reduce(rows, &Overrides { split: Some(1), ..Overrides::default() }, &mut Choices::default())
    }

    fn product(&mut self, contraction: &Contraction, forced: &Overrides, choices: &mut Choices) -> Result<()> {
        let (tiling, stores) =
            (product::tile(&self.group, self.gpu, contraction, forced, choices)?, self.group.stores.clone());
        if tiling.parts == 1 {
            self.launches.push(tiling.launch(&self.group, None, stores));
            return Ok(());
        }
        let part = self.group.add_axis(tiling.parts, Role::Part);
        let partials = self.temporaries(&[contraction.sum], self.kept | AxisSet::of(part), tiling.fastest(&self.group));
        self.launches.push(tiling.launch(&self.group, Some(part), partials.clone()));
        self.merge(&partials, part, stores, FxHashMap::default())
    }

    /// A store of each of `values` to a dense temporary over `axes`, with `fastest` innermost and parts otherwise
    /// outermost.
    fn temporaries(&mut self, values: &[ExprId], axes: AxisSet, fastest: Option<usize>) -> Vec<Store> {
        let mut order: Vec<usize> = axes.iter().rev().collect();
        order.sort_by_key(|&axis| (Some(axis) != fastest, self.group.axes[axis].role == Role::Part));
        let store = |&value: &ExprId| Store { access: self.temporary(&order, self.group.lossless_dtype(value)), value };
        values.iter().map(store).collect()
    }

    /// A dense temporary over `axes`, innermost first.
    fn temporary(&mut self, axes: &[usize], dtype: DType) -> Access {
        let (mut address, mut bytes) = (Affine::default(), dtype.bytes());
        for &axis in axes {
            address.add_term(axis, bytes as i64);
            bytes = bytes.saturating_mul(self.group.axes[axis].extent);
        }
        Access { memory: Memory::Global(self.buffers.push(Buffer::Temporary(bytes))), dtype, address }
    }
}
