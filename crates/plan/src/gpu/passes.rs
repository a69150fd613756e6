//! The passes over a row, and what lives from one to the next.

use lanefold_graph::{Affine, DType};
use rustc_hash::FxHashMap;

use super::reduce::is_closed;
use crate::{AxisSet, Combine, ExprId, Group, Kind, Reduction, Store, WindowDim};

/// The passes that some stores need.
#[derive(Clone)]
pub(super) struct Passes {
    /// The states of the reductions that each pass makes.
    pub states: Vec<Vec<ExprId>>,
    /// What each of those evaluates along the row, and then what a last pass stores, if anything.
    roots: Vec<Vec<ExprId>>,
}

impl Passes {
    /// Reductions share a pass if they are as deep.
    pub fn new(group: &mut Group, stores: &[Store], row: AxisSet) -> Self {
        let (depths, exprs) = (group.exprs.depths(), &mut group.exprs);
        let mut reductions = exprs.needed(stores.iter().map(|store| store.value), |_| false);
        reductions.retain(|&id| exprs.reduction(id).is_some());
        reductions.sort_by_key(|&id| depths[id]);
        let states: Vec<_> = reductions.chunk_by(|&a, &b| depths[a] == depths[b]).map(|it| exprs.states(it)).collect();
        let operands = |states: &Vec<ExprId>| states.iter().flat_map(|&id| exprs[id].operands.clone()).collect();
        let stored: Vec<ExprId> = stores.iter().filter(|it| it.covers(row)).map(|store| store.value).collect();
        let roots = states.iter().map(operands).chain((!stored.is_empty()).then_some(stored)).collect();
        Self { states, roots }
    }

    /// How often the row is passed over.
    pub fn count(&self) -> usize {
        self.roots.len()
    }

    /// The most registers for each position of `row` that hold a value from one pass to a later one.
    pub fn live_words(&self, group: &Group, row: AxisSet) -> usize {
        let exprs = &group.exprs;
        let across = |next: usize| {
            let known = exprs.needed(self.roots[..next].concat(), |id| is_closed(group, id));
            let is_known = |id: ExprId| known.binary_search(&id).is_ok();
            let used = exprs.needed(self.roots[next..].concat(), |id| is_known(id) || exprs.reduction(id).is_some());
            let live = used.into_iter().filter(|&id| is_known(id) && exprs.axes(id).meets(row));
            live.map(|id| exprs[id].dtype.bytes().div_ceil(4)).sum()
        };
        (1..self.count()).map(across).max().unwrap_or(0)
    }

    /// The loads along `row` that the first pass makes everywhere, and that a later one needs.
    pub fn repeated_loads(&self, group: &Group, row: AxisSet) -> Vec<ExprId> {
        let needed = |roots: &[Vec<ExprId>]| group.exprs.needed(roots.concat(), |id| is_closed(group, id));
        let (mut loads, later) = (needed(&self.roots[..1]), needed(&self.roots[1..]));
        let is_plain = |id: ExprId| group.exprs.access(id).is_some() && group.exprs[id].operands.is_empty();
        loads.retain(|&id| is_plain(id) && group.exprs.axes(id).meets(row) && later.contains(&id));
        loads
    }
}

/// Restates the window of `group`, if it has one, as a reduction over its source axes, and returns its dimensions.
pub(super) fn open_window(group: &mut Group) -> Vec<WindowDim> {
    let window = group.exprs.iter().find_map(|(id, expr)| match &expr.kind {
        Kind::Window(reducer, dims) => Some((id, *reducer, dims.clone())),
        _ => None,
    });
    let Some((id, reducer, dims)) = window else { return Vec::new() };
    let (mut position, mut results, mut sources) = (Affine::default(), Affine::default(), 1);
    for dim in dims.iter().rev() {
        position.add_term(dim.source, sources);
        results.add_term(dim.result, 1);
        sources *= group.axes[dim.source].extent as i64;
    }
    let (dtype, exprs) = (group.exprs[id].dtype, &mut group.exprs);
    // Each operand stands for a tap of one window, and so depends on which window that is.
    let which = exprs.add(Kind::Index(results), &[], DType::I64);
    let mut operands = vec![exprs[id].operands[0]];
    let positions = if i32::try_from(sources).is_ok() { DType::I32 } else { DType::I64 };
    operands.extend(reducer.gives_positions().then(|| exprs.add(Kind::Index(position), &[], positions)));
    let operands: Vec<ExprId> =
        operands.iter().map(|&it| exprs.add(Kind::After, &[it, which], exprs[it].dtype)).collect();
    let reduction = Reduction { combine: Combine::Merge(reducer), axes: dims.iter().map(|dim| dim.source).collect() };
    let kind = Kind::Reduce { reduction, component: operands.len() - 1 };
    let result = if reducer.gives_positions() {
        let found = exprs.add(kind, &operands, positions);
        if positions == dtype { found } else { exprs.map(lanefold_graph::ScalarOp::Cast, &[found], dtype) }
    } else {
        exprs.add(kind, &operands, dtype)
    };
    let stores = std::mem::take(&mut group.stores);
    group.stores = substituted(group, stores, &FxHashMap::from_iter([(id, result)]));
    dims
}

/// `stores` with each expression in `replacements` replaced.
pub(super) fn substituted(
    group: &mut Group,
    stores: Vec<Store>,
    replacements: &FxHashMap<ExprId, ExprId>,
) -> Vec<Store> {
    let mut values: Vec<ExprId> = stores.iter().map(|store| store.value).collect();
    group.exprs.substitute(&mut values, replacements);
    stores.into_iter().zip(values).map(|(store, value)| Store { value, ..store }).collect()
}
