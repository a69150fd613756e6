//! Turns a finished draft into a group: merges axes that are contiguous everywhere, orders them as they lie in memory,
//! and shares equal expressions.

use cranelift_entity::SecondaryMap;
use lanefold_graph::{Affine, DType, Reducer, Scalar, ScalarOp};

use super::domain::AxisState;
use super::draft::{Draft, Filling, Slot};
use crate::{
    Access, Anchor, Axis, AxisSet, Combine, Expr, ExprId, Group, Kind, Operands, Reduction, Role, Store, WindowDim,
};

pub(super) fn finish(draft: &Draft) -> Group {
    let role = |axis| draft.domain.role(axis).expect("only loop axes are in order");
    let anchor = if draft.rows.is_some() { Anchor::Rows } else { draft.anchor };
    let mut axes: Vec<(usize, Axis)> = (draft.domain.order.iter())
        .map(|&axis| (axis, Axis { extent: draft.domain.extent(axis), role: role(axis) }))
        .collect();
    let functions = functions_of_position(draft);
    order_axes(draft, &mut axes, &functions);
    merge_axes(draft, &mut axes, &functions);

    let mut renamed = vec![None; draft.domain.axes.len()];
    axes.iter().enumerate().for_each(|(new, &(old, _))| renamed[old] = Some(new));
    let axes = axes.into_iter().map(|axis| axis.1).collect();
    let group = Group { axes, anchor, may_flush: draft.may_flush, ..Group::default() };
    let mut finisher = Finisher { draft, renamed, group, done: SecondaryMap::new() };
    for store in &draft.stores {
        let access = store.place.access(&store.map);
        let access = Access { address: finisher.split_gathered(&access.address).0, ..access };
        let mut value = finisher.expr(store.value);
        // Storing in 16 bits rounds anyway.
        if finisher.group.exprs[value].kind == Kind::Round && access.dtype == finisher.group.exprs[value].dtype {
            value = finisher.group.exprs[value].operands[0];
        }
        finisher.group.stores.push(Store { access, value });
    }
    super::rewrite::rewrite(&mut finisher.group);
    finisher.group
}

/// Every address, those that cover the most positions first and stores ahead of loads, and then every index.
fn functions_of_position(draft: &Draft) -> (Vec<Affine>, usize) {
    let stores = draft.stores.iter().map(|store| draft.domain.resolve(&store.place.access(&store.map).address));
    let mut functions: Vec<Affine> = stores.collect();
    let mut indices = Vec::new();
    for filling in draft.slots.values() {
        match filling {
            Filling::Expr(Kind::Load(access), ..) => functions.push(draft.domain.resolve(&access.address)),
            Filling::Expr(Kind::Index(index), ..) => indices.push(draft.domain.resolve(index)),
            _ => {}
        }
    }
    functions.sort_by_cached_key(|address| std::cmp::Reverse(draft.domain.volume(AxisSet::in_affine(address))));
    let addresses = functions.len();
    functions.extend(indices);
    (functions, addresses)
}

/// Sorts by role, and within a role by the strides of the first address that has both axes.
fn order_axes(draft: &Draft, axes: &mut [(usize, Axis)], (functions, addresses): &(Vec<Affine>, usize)) {
    axes.sort_by_key(|axis| axis.1.role as u8);
    let is_inside = |a: usize, b: usize| {
        let strides = functions[..*addresses].iter().map(|at| (at.coefficient(a).abs(), at.coefficient(b).abs()));
        strides.into_iter().find(|&(a, b)| a != 0 && b != 0).map(|(a, b)| a < b)
    };
    // An insertion sort, because some pairs have no order.
    for next in 1..axes.len() {
        let (moving, Axis { role, .. }) = axes[next];
        if draft.anchor == Anchor::Fold && role == Role::Row {
            continue;
        }
        let mut to = next;
        for before in (0..next).rev().take_while(|&before| axes[before].1.role == role) {
            match is_inside(axes[before].0, moving) {
                Some(true) => to = before,
                Some(false) => break,
                None => {}
            }
        }
        axes[to..=next].rotate_right(1);
    }
}

/// Folds each axis into the next wherever every function steps through the two as through one.
fn merge_axes(draft: &Draft, axes: &mut Vec<(usize, Axis)>, (functions, _): &(Vec<Affine>, usize)) {
    for at in (1..axes.len()).rev() {
        let ((outer, outer_axis), (inner, inner_axis)) = (axes[at - 1], axes[at]);
        let continues = |function: &Affine| {
            function.coefficient(inner).checked_mul(inner_axis.extent as i64) == Some(function.coefficient(outer))
        };
        let pinned = draft.domain.axes[outer].pinned || draft.domain.axes[inner].pinned;
        if outer_axis.role == inner_axis.role && !pinned && functions.iter().all(continues) {
            axes[at].1.extent *= outer_axis.extent;
            axes.remove(at - 1);
        }
    }
}

struct Finisher<'a> {
    draft: &'a Draft,
    /// The group's number for each of the draft's axes; none for one that was merged into another.
    renamed: Vec<Option<usize>>,
    group: Group,
    done: SecondaryMap<Slot, Option<ExprId>>,
}

impl Finisher<'_> {
    fn axis(&self, old: usize) -> usize {
        self.renamed[old].expect("pinned axes are never merged")
    }

    /// `function` as an affine part over the group's axes, and an expression for its gathered part.
    fn split_gathered(&mut self, function: &Affine) -> (Affine, Option<ExprId>) {
        let function = self.draft.domain.resolve(function);
        let (mut affine, mut gathered) = (Affine::constant(function.offset), None);
        for &(axis, step) in function.terms() {
            if let AxisState::Gathered { index, .. } = self.draft.domain.axes[axis].state {
                let index = self.expr(index);
                let exprs = &mut self.group.exprs;
                let step = exprs.constant(Scalar::from_i64(DType::I64, step));
                let term = exprs.map(ScalarOp::Mul, &[index, step], DType::I64);
                gathered = Some(gathered.map_or(term, |sum| exprs.map(ScalarOp::Add, &[sum, term], DType::I64)));
            } else if let Some(axis) = self.renamed[axis] {
                affine.add_term(axis, step);
            }
        }
        (affine, gathered)
    }

    /// Recurses no deeper than a group is large.
    fn expr(&mut self, mut slot: Slot) -> ExprId {
        while let Filling::Same(same) = self.draft.slots[slot] {
            slot = same;
        }
        if let Some(done) = self.done[slot] {
            return done;
        }
        let id = match &self.draft.slots[slot] {
            Filling::Pending | Filling::Same(_) => unreachable!("every slot is filled when its node is reached"),
            Filling::Expr(kind, operands, dtype) => {
                let operands: Operands = operands.iter().map(|&operand| self.expr(operand)).collect();
                self.simplified(kind, &operands, *dtype)
            }
            Filling::Reduce(reducer, role, operands, dtype) => {
                let reduction = Reduction { combine: Combine::Merge(*reducer), axes: self.group.axes_of(*role) };
                self.reduction(reduction, operands.len() - 1, operands, *dtype)
            }
            Filling::Fold(fold, result, operands, dtype) => {
                let axes = self.group.axes_of(Role::Row);
                self.reduction(Reduction { combine: Combine::InOrder(fold.clone()), axes }, *result, operands, *dtype)
            }
        };
        self.done[slot] = Some(id);
        id
    }

    fn reduction(&mut self, reduction: Reduction, component: usize, operands: &[Slot], dtype: DType) -> ExprId {
        let operands: Operands = operands.iter().map(|&operand| self.expr(operand)).collect();
        self.group.exprs.add(Kind::Reduce { reduction, component }, &operands, dtype)
    }

    fn simplified(&mut self, kind: &Kind, operands: &[ExprId], dtype: DType) -> ExprId {
        let exprs = &self.group.exprs;
        let is_rounded = |it: &Expr| matches!(it.kind, Kind::Round | Kind::Map(ScalarOp::Cast)) && it.dtype == dtype;
        let kind =
            match *kind {
                Kind::Load(ref access) => {
                    let (address, gathered) = self.split_gathered(&access.address);
                    return self.group.exprs.add(Kind::Load(Access { address, ..*access }), gathered.as_slice(), dtype);
                }
                Kind::Index(ref index) => {
                    let (index, gathered) = self.split_gathered(index);
                    let exprs = &mut self.group.exprs;
                    let index = exprs.add(Kind::Index(index), &[], dtype);
                    return gathered.map_or(index, |gathered| exprs.map(ScalarOp::Add, &[index, gathered], dtype));
                }
                Kind::Cut { .. } if operands[0] == operands[1] => return operands[0],
                Kind::Cut { axis, at } => Kind::Cut { axis: self.axis(axis), at },
                Kind::Window(reducer, ref dims) => {
                    let dim = |dim: &WindowDim| WindowDim {
                        result: self.axis(dim.result),
                        source: self.axis(dim.source),
                        ..*dim
                    };
                    Kind::Window(reducer, dims.iter().map(dim).collect())
                }
                Kind::Round if is_rounded(&exprs[operands[0]]) => {
                    return operands[0];
                }
                Kind::Map(ScalarOp::Cast) if exprs[operands[0]].dtype == dtype => return operands[0],
                Kind::Map(ScalarOp::Cast) if exprs[operands[0]].dtype.compute() == dtype.compute() => {
                    if dtype.is_half() { Kind::Round } else { Kind::Map(ScalarOp::Relabel) }
                }
                Kind::Map(ScalarOp::Exp) if self.is_less_its_maximum(operands[0]) => Kind::ExpNonPositive,
                ref kind => kind.clone(),
            };
        self.group.exprs.add(kind, operands, dtype)
    }

    /// Whether `id` is `x - max(x)`.
    fn is_less_its_maximum(&self, id: ExprId) -> bool {
        let exprs = &self.group.exprs;
        let (Kind::Map(ScalarOp::Sub), &[x, most]) = (&exprs[id].kind, &exprs[id].operands[..]) else { return false };
        exprs.reduction(most).is_some_and(|reduction| reduction.combine == Combine::Merge(Reducer::Max))
            && exprs[most].operands[0] == x
    }
}
