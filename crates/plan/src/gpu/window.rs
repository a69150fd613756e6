//! Windows as rows of taps, taken one axis at a time where that saves enough of them.

use lanefold_graph::{Affine, DType, Reducer, Result, Scalar, ScalarOp};
use rustc_hash::FxHashMap;

use super::Scheduler;
use super::passes::substituted;
use crate::{
    AxisSet, Choices, Combine, ExprId, Exprs, Group, Kind, Overrides, Reduction, Setting, Store, WindowDim, Windows,
};

/// An axis gets a launch of its own if that leaves at most one tap in this many.
const LEAST_SAVING: usize = 3;

impl Scheduler<'_> {
    /// The group, which is built round the window reduction `id`.
    pub(super) fn window(&mut self, id: ExprId, forced: &Overrides, choices: &mut Choices) -> Result<()> {
        let Kind::Window(reducer, mut dims) = self.group.exprs[id].kind.clone() else {
            unreachable!("{id} is a window")
        };
        let (mut source, dtype) = (self.group.exprs[id].operands[0], self.group.exprs[id].dtype);
        let mut launches = 1;
        while !reducer.gives_positions() && is_separable(&self.group, &dims) {
            let dim = dims.pop().expect("a separable window has several axes");
            let value = reduce_taps(&mut self.group, reducer, &[dim], source, dtype);
            // An extreme is one of the elements, and so fits their type.
            let is_element = matches!(reducer, Reducer::Max | Reducer::Min);
            let stored = self.group.lossless_dtype(if is_element { source } else { value });
            let unreduced = |axis| dims.iter().find(|dim| dim.result == axis).map_or(axis, |dim| dim.source);
            let order: Vec<usize> = self.kept.iter().rev().map(unreduced).collect();
            let access = self.temporary(&order, stored);
            source = self.group.exprs.load(access.clone(), dtype);
            let (kept, stores) = (order.into_iter().collect(), vec![Store { access, value }]);
            let rows = self.rows_for([kept, AxisSet::of(dim.source)], &[dim], stores);
            self.unsplit(rows)?;
            launches += 1;
        }
        if launches > 1 {
            choices.note(
                forced,
                "window_passes",
                Setting::Count(launches),
                "large windows overlap, so axes take turns",
            );
        }
        let value = reduce_taps(&mut self.group, reducer, &dims, source, dtype);
        let stores = self.group.stores.clone();
        let stores = substituted(&mut self.group, stores, &FxHashMap::from_iter([(id, value)]));
        let rows = self.rows_for([self.kept, dims.iter().map(|dim| dim.source).collect()], &dims, stores);
        self.reduce(rows, forced, choices)
    }
}

/// Whether to reduce along the last of `dims` before the others.
fn is_separable(group: &Group, dims: &[WindowDim]) -> bool {
    let Some((&last, others)) = dims.split_last() else { return false };
    let (size, others) = (Windows::of(group, last).size(), others.iter().map(|&dim| Windows::of(group, dim)));
    let taps: usize = others.clone().map(Windows::size).product();
    // The first pass is made for each source position of the other axes.
    let repeats: usize = others.map(|it| it.sources.div_ceil(it.results.max(1))).product();
    taps.saturating_mul(size) >= LEAST_SAVING * (repeats * size + taps)
}

/// `source` reduced over the windows of `dims`, as a reduction over their source axes that gives `dtype`.
fn reduce_taps(group: &mut Group, reducer: Reducer, dims: &[WindowDim], source: ExprId, dtype: DType) -> ExprId {
    let (mut position, mut results, mut sources) = (Affine::default(), Affine::default(), 1);
    for dim in dims.iter().rev() {
        position.add_term(dim.source, sources);
        results.add_term(dim.result, 1);
        sources *= group.axes[dim.source].extent as i64;
    }
    let exprs = &mut group.exprs;
    let positions = if i32::try_from(sources).is_ok() { DType::I32 } else { DType::I64 };
    // The lower position wins a tie, but PyTorch gives a window's last NaN. So a NaN's position is mirrored below zero.
    let mirrored = |exprs: &mut Exprs, position: ExprId| {
        let minus_one = exprs.constant(Scalar::from_i64(positions, -1));
        exprs.map(ScalarOp::Sub, &[minus_one, position], positions)
    };
    let mut operands = vec![source];
    if reducer.gives_positions() {
        let position = exprs.add(Kind::Index(position), &[], positions);
        let choice = [exprs.map(ScalarOp::Ne, &[source, source], DType::Bool), mirrored(exprs, position), position];
        operands.push(exprs.map(ScalarOp::Select, &choice, positions));
    }
    // Each operand stands for a tap of one window, and so depends on which window that is.
    let which = exprs.add(Kind::Index(results), &[], DType::I64);
    operands.iter_mut().for_each(|it| *it = exprs.add(Kind::After, &[*it, which], exprs[*it].dtype));
    let reduction = Reduction { combine: Combine::Merge(reducer), axes: dims.iter().map(|dim| dim.source).collect() };
    let found = if reducer.gives_positions() { positions } else { dtype };
    let mut result = exprs.add(Kind::Reduce { reduction, component: operands.len() - 1 }, &operands, found);
    if reducer.gives_positions() {
        let sides = [result, mirrored(exprs, result)];
        result = exprs.map(ScalarOp::Max, &sides, positions);
    }
    if found == dtype { result } else { exprs.map(ScalarOp::Cast, &[result], dtype) }
}
