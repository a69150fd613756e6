//! Scalar expressions over loop axes: what a group computes at each position.

use std::sync::Arc;

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use lanefold_graph::{Affine, DType, Fold, Reducer, Scalar, ScalarOp, WindowSpan};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Access, AxisSet, BufferId};

/// An expression's place in its table. Operands come before their users.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExprId(u32);
cranelift_entity::entity_impl!(ExprId, "e");

/// The operands of an expression.
pub type Operands = SmallVec<[ExprId; 3]>;

/// One scalar value for each position of the axes that it depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr {
    /// How it is computed.
    pub kind: Kind,
    /// From what; each [`Kind`] lists its own.
    pub operands: Operands,
    /// Its type. A 16-bit float is held as an f32, and is rounded only by [`Kind::Round`].
    pub dtype: DType,
}

/// How an expression is computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A constant.
    Const(Scalar),
    /// A function of the position in the whole domain, as a signed integer.
    Index(Affine),
    /// A read. The operand, if there is one, is an `int64` number of bytes that is added to the address.
    Load(Access),
    /// A scalar operation.
    Map(ScalarOp),
    /// `[x]`, rounded to the expression's 16-bit type.
    Round,
    /// `exp` of `[x]`, which is known to be NaN or at most zero.
    ExpNonPositive,
    /// `[index]` along an axis, counted from the end if negative. One out of range is reported and gives zero.
    Checked {
        /// The extent of the indexed axis.
        extent: usize,
        /// Where to report.
        status: BufferId,
    },
    /// `[value, checks...]`: the value, with the checks made even if it does not need them.
    After,
    /// `[below, above]`, by the position along one axis. Each is valid, and is computed, only on its own side.
    Cut {
        /// The axis.
        axis: usize,
        /// The first position of the second side.
        at: usize,
    },
    /// One component of a reduction's final state. The components of one reduction have the same operands.
    Reduce {
        /// What is computed.
        reduction: Reduction,
        /// Which of its states this is.
        component: usize,
    },
    /// `[source]`, a function of the source axes, reduced over a window.
    Window(Reducer, Vec<WindowDim>),
}

/// A reduction over whole axes, or over as much of them as lies in the tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    /// How elements are combined.
    pub combine: Combine,
    /// The axes.
    pub axes: AxisSet,
}

/// How a reduction combines elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    /// In any fixed order. The operands are one whole state, `[value]` or `[value, position]`, so the same reducer
    /// merges the results of parts.
    Merge(Reducer),
    /// The greatest of `[value]` that is not NaN, for where a NaN is known to reach every result by another way.
    MaxOfNumbers,
    /// In the order of the axes, from the operands `[initial states..., elements...]`.
    InOrder(Arc<Fold>),
}

/// One windowed axis of [`Kind::Window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    /// The kept axis of result positions.
    pub result: usize,
    /// The axis of source positions.
    pub source: usize,
    /// How one gives a range of the other.
    pub span: WindowSpan,
}

/// A table in which equal expressions are one entry.
#[derive(Clone, Debug, Default)]
pub struct Exprs {
    table: PrimaryMap<ExprId, (Expr, AxisSet)>,
    ids: FxHashMap<Expr, ExprId>,
}

impl Exprs {
    /// The entry for an expression, which is added if it is new.
    pub fn add(&mut self, kind: Kind, operands: &[ExprId], dtype: DType) -> ExprId {
        let expr = Expr { kind, operands: operands.into(), dtype };
        if let Some(&id) = self.ids.get(&expr) {
            return id;
        }
        let inherited = operands.iter().fold(AxisSet::default(), |axes, &operand| axes | self.axes(operand));
        let axes = match &expr.kind {
            Kind::Index(affine) | Kind::Load(Access { address: affine, .. }) => inherited | AxisSet::in_affine(affine),
            Kind::Cut { axis, .. } => inherited | AxisSet::of(*axis),
            Kind::Reduce { reduction, .. } => inherited - reduction.axes,
            Kind::Window(_, dims) => {
                dims.iter().fold(inherited, |axes, dim| (axes - AxisSet::of(dim.source)) | AxisSet::of(dim.result))
            }
            _ => inherited,
        };
        let id = self.table.push((expr.clone(), axes));
        self.ids.insert(expr, id);
        id
    }

    /// `op` on `operands`, giving `dtype`.
    pub fn map(&mut self, op: ScalarOp, operands: &[ExprId], dtype: DType) -> ExprId {
        self.add(Kind::Map(op), operands, dtype)
    }

    /// A constant.
    pub fn constant(&mut self, value: Scalar) -> ExprId {
        self.add(Kind::Const(value), &[], value.dtype)
    }

    /// A read of `access` that stands for `dtype`.
    pub fn load(&mut self, access: Access, dtype: DType) -> ExprId {
        self.add(Kind::Load(access), &[], dtype)
    }

    /// The axes that `id` depends on.
    pub fn axes(&self, id: ExprId) -> AxisSet {
        self.table[id].1
    }

    /// Every entry, operands first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (ExprId, &Expr)> {
        self.table.iter().map(|(id, entry)| (id, &entry.0))
    }

    /// What `roots` need, operands first, without looking past the expressions for which `is_leaf` holds.
    pub fn needed(&self, roots: impl IntoIterator<Item = ExprId>, is_leaf: impl Fn(ExprId) -> bool) -> Vec<ExprId> {
        let mut wanted = EntitySet::with_capacity(self.table.len());
        wanted.extend(roots);
        let mut needed = Vec::new();
        for (id, expr) in self.iter().rev() {
            if wanted.contains(id) {
                needed.push(id);
                if !is_leaf(id) {
                    wanted.extend(expr.operands.iter().copied());
                }
            }
        }
        needed.reverse();
        needed
    }

    /// `roots` with each expression in `replacements` replaced wherever they need it.
    pub fn substitute(&mut self, roots: &mut [ExprId], replacements: &FxHashMap<ExprId, ExprId>) {
        if replacements.is_empty() {
            return;
        }
        let mut new = replacements.clone();
        for id in self.needed(roots.iter().copied(), |id| replacements.contains_key(&id)) {
            if !new.contains_key(&id) && self[id].operands.iter().any(|operand| new.contains_key(operand)) {
                let Expr { kind, operands, dtype } = self[id].clone();
                let operands: Operands = operands.iter().map(|old| *new.get(old).unwrap_or(old)).collect();
                new.insert(id, self.add(kind, &operands, dtype));
            }
        }
        roots.iter_mut().for_each(|root| *root = *new.get(root).unwrap_or(root));
    }

    /// A table of only what `roots` need, into which they are renumbered.
    pub fn only_needed(&self, roots: &mut [ExprId]) -> Self {
        let (mut table, mut new) = (Self::default(), FxHashMap::default());
        for id in self.needed(roots.iter().copied(), |_| false) {
            let operands: Operands = self[id].operands.iter().map(|old| new[old]).collect();
            new.insert(id, table.add(self[id].kind.clone(), &operands, self[id].dtype));
        }
        roots.iter_mut().for_each(|root| *root = new[root]);
        table
    }

    /// Whether `id` can be computed with no reduction.
    pub fn is_direct(&self, id: ExprId) -> bool {
        self.needed([id], |_| false).into_iter().all(|id| self.reduction(id).is_none())
    }

    /// For each expression, the reductions that must run one after another before it is known.
    pub fn depths(&self) -> SecondaryMap<ExprId, usize> {
        let mut depths = SecondaryMap::new();
        for (id, expr) in self.iter() {
            let deepest = expr.operands.iter().map(|&operand| depths[operand]).max().unwrap_or(0);
            depths[id] = deepest + usize::from(self.reduction(id).is_some());
        }
        depths
    }

    /// Each of `reductions` once, with the other components that merging it needs.
    pub fn states(&mut self, reductions: &[ExprId]) -> Vec<ExprId> {
        let mut states = Vec::new();
        for &id in reductions {
            let expr = self[id].clone();
            let Kind::Reduce { reduction, component } = expr.kind else { unreachable!("{id} is a reduction") };
            let is_fold = matches!(reduction.combine, Combine::InOrder(_));
            for at in if is_fold { component..component + 1 } else { 0..expr.operands.len() } {
                let dtype = if at == component { expr.dtype } else { self[expr.operands[at]].dtype };
                let state =
                    self.add(Kind::Reduce { reduction: reduction.clone(), component: at }, &expr.operands, dtype);
                if !states.contains(&state) {
                    states.push(state);
                }
            }
        }
        states
    }

    /// The access that `id` reads, if it is a load.
    pub fn access(&self, id: ExprId) -> Option<&Access> {
        match &self[id].kind {
            Kind::Load(access) => Some(access),
            _ => None,
        }
    }

    /// The reduction that `id` is a component of.
    pub fn reduction(&self, id: ExprId) -> Option<&Reduction> {
        match &self[id].kind {
            Kind::Reduce { reduction, .. } => Some(reduction),
            _ => None,
        }
    }
}

impl std::ops::Index<ExprId> for Exprs {
    type Output = Expr;

    fn index(&self, id: ExprId) -> &Expr {
        &self.table[id].0
    }
}

impl Kind {
    /// Roughly the instructions that one vector of it takes.
    pub fn cost(&self) -> usize {
        match self {
            Kind::Const(_) | Kind::After | Kind::Cut { .. } => 0,
            Kind::Load(access) => 1 + usize::from(access.dtype.is_half()),
            Kind::Reduce { reduction: Reduction { combine: Combine::Merge(reducer), .. }, .. } => match reducer {
                Reducer::Sum | Reducer::Prod => 1,
                Reducer::Max | Reducer::Min => 2,
                Reducer::ArgMax | Reducer::ArgMin => 5,
            },
            Kind::Index(_) | Kind::Reduce { .. } => 1,
            Kind::Map(op) => op.cost() as usize,
            Kind::ExpNonPositive => ScalarOp::Exp.cost() as usize,
            Kind::Round | Kind::Checked { .. } | Kind::Window(..) => 5,
        }
    }
}
