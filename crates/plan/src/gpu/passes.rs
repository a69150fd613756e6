//! The passes over a row, and what lives from one to the next.

use rustc_hash::FxHashMap;

use super::reduce::is_closed;
use crate::variance::squared_deviation;
use crate::{AxisSet, ExprId, Group, Store};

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

    /// The `(x, c)` of each sum of the second pass, if all are sums of `(x - c)^2`.
    pub fn deviations(&self, group: &Group) -> Option<Vec<(ExprId, ExprId)>> {
        self.states.get(1)?.iter().map(|&id| squared_deviation(&group.exprs, id)).collect()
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
