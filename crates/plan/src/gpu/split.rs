//! Rows that several blocks share. Each pass leaves the states of its parts in memory, and another launch merges them
//! in the order of the parts, so nothing depends on which block finishes first.

use lanefold_graph::{Result, Scalar, ScalarOp};
use rustc_hash::FxHashMap;

use super::Scheduler;
use super::passes::substituted;
use super::reduce::{Arrangement, Rows};
use crate::{AxisSet, Choices, ExprId, Kind, Operands, Overrides, Reduction, Role, Store, variance};

/// What stands for each of some values.
type Replacements = FxHashMap<ExprId, ExprId>;

impl Scheduler<'_> {
    pub(super) fn split(
        &mut self,
        rows: Rows,
        it: &Arrangement,
        forced: &Overrides,
        choices: &mut Choices,
    ) -> Result<()> {
        let (part, row) = (self.group.add_axis(it.parts, Role::Part), rows.row);
        let fastest = Some(it.fastest.filter(|&axis| self.kept.contains(axis)).unwrap_or(part));
        let (row_stores, mut kept_stores): (Vec<_>, Vec<_>) = rows.stores.into_iter().partition(|it| it.covers(row));
        let (mut known, mut unrecorded) = (Replacements::default(), Choices::default());
        let mut passes = rows.passes.states.iter();
        while let Some(states) = passes.next() {
            let partials = self.temporaries(states, self.kept | AxisSet::of(part), fastest);
            let mut stores = substituted(&mut self.group, partials.clone(), &known);
            let (mut results, mut variances) = (states.clone(), Replacements::default());
            if let Some(deviations) = it.deviations.as_ref().filter(|_| known.is_empty()) {
                for (&id, &deviation) in passes.next().into_iter().flatten().zip(deviations) {
                    variances.insert(id, self.variance(deviation, (row, part, fastest), &mut stores));
                    results.push(id);
                }
            }
            let pass = self.rows_for([self.kept, row], &rows.windows, stores);
            let choices = if known.is_empty() { &mut *choices } else { &mut unrecorded };
            self.launches.push(pass.launch(&self.group, self.gpu, (it, Some(part)), forced, choices)?);

            let is_last = passes.len() == 0 && row_stores.is_empty();
            let stores =
                if is_last { std::mem::take(&mut kept_stores) } else { self.temporaries(&results, self.kept, fastest) };
            let merged = substituted(&mut self.group, stores.clone(), &variances);
            self.merge(&partials, part, merged, known.clone())?;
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

    /// The sum of `(x - centre)^2` from the moments of each `part` of `row`, whose stores are added to `stores`.
    fn variance(
        &mut self,
        (x, centre): (ExprId, ExprId),
        (row, part, fastest): (AxisSet, usize, Option<usize>),
        stores: &mut Vec<Store>,
    ) -> ExprId {
        let (dtype, exprs) = (self.group.exprs[x].dtype.compute(), &mut self.group.exprs);
        let one = exprs.constant(Scalar::one(dtype));
        let count = variance::sum(exprs, one, row);
        // The last parts may be empty.
        let divisor = exprs.map(ScalarOp::Max, &[count, one], dtype);
        let (_, [pivot, linear, quadratic]) = variance::moments(exprs, x, divisor, row);
        let stored = self.temporaries(&[count, pivot, linear, quadratic], self.kept | AxisSet::of(part), fastest);
        let [count, moments @ ..] = [0, 1, 2, 3].map(|at| self.group.exprs.load(stored[at].access.clone(), dtype));
        stores.extend(stored);
        variance::from_moments(&mut self.group.exprs, count, moments, centre, AxisSet::of(part))
    }

    /// The launch that merges `partials` along `part` and makes `stores`, given the values that are `known`.
    pub(super) fn merge(
        &mut self,
        partials: &[Store],
        part: usize,
        stores: Vec<Store>,
        mut known: Replacements,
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
        let rows = self.rows_for([self.kept, AxisSet::of(part)], &[], stores);
        self.unsplit(rows)
    }
}
