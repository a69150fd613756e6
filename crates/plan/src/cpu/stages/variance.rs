//! The stages of a split variance that takes one pass over memory, as [`crate::variance`] describes.

use lanefold_graph::{Affine, DType, Scalar, ScalarOp};

use super::Stager;
use crate::variance::{self, squared_deviation};
use crate::{AxisSet, ExprId, Kind, Store};

impl Stager<'_> {
    /// Runs the `first` pass together with the `second`, if that has only squared deviations, and says whether it did.
    pub(super) fn reduce_with_variances(&mut self, first: &[ExprId], second: &[ExprId]) -> bool {
        let deviations = second.iter().map(|&id| squared_deviation(&self.group.exprs, id)).collect::<Option<Vec<_>>>();
        let Some(deviations) = deviations.filter(|_| self.is_split) else { return false };
        let parts: AxisSet = self.parts.iter().map(|part| part.1).collect();
        let (mut totals, mut moments, mut shares) = (first.to_vec(), Vec::new(), Vec::new());
        for &(x, _) in &deviations {
            let dtype = self.group.exprs[x].dtype.compute();
            let count = self.part_length(dtype);
            let (total, [pivot, linear, quadratic]) = variance::moments(&mut self.group.exprs, x, count, self.row);
            totals.push(total);
            moments.extend([linear, quadratic]);
            shares.push((count, [pivot, linear, quadratic]));
        }

        self.depths = self.group.exprs.depths();
        self.is_split = false;
        self.reduce(&totals, &[], Vec::new());
        self.reduce(&moments, &[], Vec::new());
        self.is_split = true;
        let states = self.group.exprs.states(first);
        let values = states.iter().copied().chain(shares.iter().flat_map(|share| share.1));
        let mut partial =
            |value| Store { access: self.temporary(self.kept | parts, self.group.lossless_dtype(value)), value };
        let partials: Vec<Store> = values.map(&mut partial).collect();
        self.map(self.kept, partials.clone());
        self.end_launch(self.kept | self.row);

        self.known.clear();
        let (of_first, of_shares) = partials.split_at(states.len());
        self.merge_parts(of_first, parts);
        let mut results = Vec::new();
        for ((&(count, _), stored), &(_, centre)) in shares.iter().zip(of_shares.chunks(3)).zip(&deviations) {
            let (dtype, exprs) = (stored[0].access.dtype, &mut self.group.exprs);
            let moments = [0, 1, 2].map(|at| exprs.load(stored[at].access.clone(), dtype));
            let value = variance::from_moments(exprs, count, moments, centre, parts);
            results.push(Store { access: self.temporary(self.kept, dtype), value });
        }
        self.nest(self.kept, parts, Vec::new(), results.clone());
        let results = results.into_iter().zip(second).map(|(result, &value)| Store { value, ..result });
        self.remember(&results.collect::<Vec<_>>());
        true
    }

    /// The number of positions in a part, as a float: the last along each axis may be short.
    fn part_length(&mut self, dtype: DType) -> ExprId {
        let whole: AxisSet = self.row - self.parts.iter().map(|part| part.0).collect();
        let (group, int) = (&mut self.group, |value: usize| Scalar::from_i64(DType::I64, value as i64));
        let mut length = group.exprs.constant(int(group.volume(whole)));
        for &(axis, part) in &self.parts {
            let left = Affine::stepped(part, -(self.tile[axis] as i64), group.axes[axis].extent as i64);
            let exprs = &mut group.exprs;
            let (left, tile) = (exprs.add(Kind::Index(left), &[], DType::I64), exprs.constant(int(self.tile[axis])));
            let along = exprs.map(ScalarOp::Min, &[left, tile], DType::I64);
            length = exprs.map(ScalarOp::Mul, &[length, along], DType::I64);
        }
        group.exprs.map(ScalarOp::Cast, &[length], dtype)
    }
}
