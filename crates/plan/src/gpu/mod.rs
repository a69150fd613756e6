//! Schedules a group for a GPU: how threads and blocks lie over its positions, and what passes through shared memory.

mod launch;
mod machine;
mod map;
mod passes;
mod product;
mod reduce;
mod vector;
mod walk;

use lanefold_graph::{Affine, Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

pub use self::launch::{Body, Digit, Launch, Map, Panel, Product, Reduce, Residence, Staging, Tile, Vector, Walk};
pub use self::machine::Gpu;
use self::passes::{Passes, open_window, substituted};
use self::reduce::Rows;
pub use self::reduce::row_lanes;
use crate::{
    Access, AxisSet, Buffer, Buffers, Choices, Contraction, ExprId, Group, Kind, Memory, Operands, Overrides,
    Reduction, Role, Store, WindowDim,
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
        Some(it) => scheduler.rows(&it.restate(&scheduler.group, forced), &mut choices),
        None => scheduler.rows(forced, &mut choices),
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

    fn rows_for(&mut self, row: AxisSet, windows: &[WindowDim], stores: Vec<Store>) -> Rows {
        let passes = Passes::new(&mut self.group, &stores, row);
        Rows { kept: self.kept, row, windows: windows.into(), passes, stores }
    }

    /// Any group, as rows that may have no axes and no reductions.
    fn rows(&mut self, forced: &Overrides, choices: &mut Choices) -> Result<()> {
        let windows = open_window(&mut self.group);
        let row = self.group.axes_of(Role::Row) | self.group.axes_of(Role::Source);
        let rows = self.rows_for(row, &windows, self.group.stores.clone());
        if rows.passes.states.is_empty() && row.is_empty() {
            return self.map(self.kept, rows.stores, forced, choices);
        }
        let arrangement = rows.arrange(&self.group, self.gpu, forced, choices)?;
        if arrangement.parts == 1 {
            self.launches.push(rows.launch(&self.group, self.gpu, (&arrangement, None), forced, choices)?);
            return Ok(());
        }

        // Each pass leaves the states of its parts in memory, and another launch merges them.
        let part = self.group.add_axis(arrangement.parts, Role::Part);
        let fastest = arrangement.fastest.filter(|&axis| self.kept.contains(axis)).unwrap_or(part);
        let (row_stores, mut kept_stores): (Vec<_>, Vec<_>) = rows.stores.into_iter().partition(|it| it.covers(row));
        let (mut known, mut unrecorded) = (FxHashMap::default(), Choices::default());
        for (number, states) in rows.passes.states.iter().enumerate() {
            let partials = self.temporaries(states, self.kept | AxisSet::of(part), Some(fastest));
            let stores = substituted(&mut self.group, partials.clone(), &known);
            let pass = self.rows_for(row, &windows, stores);
            let choices = if number == 0 { &mut *choices } else { &mut unrecorded };
            self.launches.push(pass.launch(&self.group, self.gpu, (&arrangement, Some(part)), forced, choices)?);
            let is_last = number + 1 == rows.passes.states.len() && row_stores.is_empty();
            let stores = if is_last {
                std::mem::take(&mut kept_stores)
            } else {
                self.temporaries(states, self.kept, Some(fastest))
            };
            self.merge(&partials, part, stores.clone(), known.clone())?;
            for store in stores.into_iter().filter(|_| !is_last) {
                known.insert(store.value, self.group.exprs.load(store.access, self.group.exprs[store.value].dtype));
            }
        }
        for (axes, stores) in [(self.kept | row, row_stores), (self.kept, kept_stores)] {
            let stores = substituted(&mut self.group, stores, &known);
            self.map(axes, stores, &Overrides::default(), &mut unrecorded)?;
        }
        Ok(())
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
        let store = |&value: &ExprId| {
            let dtype = self.group.lossless_dtype(value);
            let (mut address, mut bytes) = (Affine::default(), dtype.bytes());
            for &axis in &order {
                address.add_term(axis, bytes as i64);
                bytes = bytes.saturating_mul(self.group.axes[axis].extent);
            }
            Store {
                access: Access { memory: Memory::Global(self.buffers.push(Buffer::Temporary(bytes))), dtype, address },
                value,
            }
        };
        values.iter().map(store).collect()
    }

    /// The launch that merges `partials` along `part` and makes `stores`, given the values that are `known`.
    fn merge(
        &mut self,
        partials: &[Store],
        part: usize,
        stores: Vec<Store>,
        mut known: FxHashMap<ExprId, ExprId>,
    ) -> Result<()> {
        let exprs = &mut self.group.exprs;
        for partial in partials {
            let expr = exprs[partial.value].clone();
            let Kind::Reduce { reduction, component } = expr.kind else { unreachable!("partials are reductions") };
            let is_sibling = |it: &&Store| {
                exprs.reduction(it.value) == Some(&reduction) && exprs[it.value].operands == expr.operands
            };
            let siblings: Vec<&Store> = partials.iter().filter(is_sibling).collect();
            let operands: Operands = siblings.iter().map(|it| exprs.load(it.access.clone(), it.access.dtype)).collect();
            let reduction = Reduction { axes: AxisSet::of(part), ..reduction };
            known.insert(partial.value, exprs.add(Kind::Reduce { reduction, component }, &operands, expr.dtype));
        }
        let stores = substituted(&mut self.group, stores, &known);
        let rows = self.rows_for(AxisSet::of(part), &[], stores);
        let (whole, unrecorded) = (Overrides { split: Some(1), ..Overrides::default() }, &mut Choices::default());
        let arrangement = rows.arrange(&self.group, self.gpu, &whole, unrecorded)?;
        self.launches.push(rows.launch(&self.group, self.gpu, (&arrangement, None), &whole, unrecorded)?);
        Ok(())
    }
}
