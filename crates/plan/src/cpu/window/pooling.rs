//! A group's window reduction, and the rewrites that make it simpler to run.

use lanefold_graph::{Affine, Reducer, WindowSpan};
use rustc_hash::FxHashMap;

use super::stage::Dim;
use crate::cpu::streaming::outgrows_cache;
use crate::{Access, Cpu, ExprId, Group, Kind, Operands, Windows};

/// A group, with its window reduction picked out.
pub(super) struct Pooling {
    pub group: Group,
    pub reducer: Reducer,
    /// The reduction.
    pub window: ExprId,
    /// The element at each source position.
    pub source: ExprId,
    /// In the order in which positions count.
    pub dims: Vec<Dim>,
}

impl Pooling {
    pub fn new(group: Group) -> Self {
        let found = group.exprs.iter().find_map(|(id, expr)| match &expr.kind {
            Kind::Window(reducer, dims) => Some((id, expr.operands[0], *reducer, dims)),
            _ => None,
        });
        let (window, source, reducer, dims) = found.expect("the group is anchored on a window");
        let dims = (dims.iter())
            .map(|&dim| Dim { result: dim.result, source: dim.source, windows: Windows::of(&group, dim), channels: 1 })
            .collect();
        let mut pooling = Self { group, reducer, window, source, dims };
        pooling.absorb_padding();
        pooling
    }

    /// The windowed axis whose results lie along `axis`.
    pub fn dim(&self, axis: usize) -> Option<Dim> {
        self.dims.iter().copied().find(|dim| dim.result == axis)
    }

    /// The source's axis for the kept `axis`.
    pub fn source_axis(&self, axis: usize) -> usize {
        self.dim(axis).map_or(axis, |dim| dim.source)
    }

    /// What the source is computed from.
    pub fn producer(&self) -> Vec<ExprId> {
        self.group.exprs.needed([self.source], |_| false)
    }

    /// What the stores make of the reduction.
    pub fn epilogue(&self) -> Vec<ExprId> {
        self.group.exprs.needed(self.group.stores.iter().map(|store| store.value), |id| id == self.window)
    }

    /// The instructions that one vector of `exprs` takes, apart from the reduction.
    pub fn cost(&self, exprs: &[ExprId]) -> usize {
        exprs.iter().filter(|&&id| id != self.window).map(|&id| self.group.exprs[id].kind.cost()).sum()
    }

    /// The largest read of the source.
    pub fn main_read(&self) -> Option<&Access> {
        let reads = self.producer().into_iter().filter_map(|id| self.group.exprs.access(id));
        reads.max_by_key(|access| self.group.bytes(access))
    }

    /// Whether the tensors are too large to stay in the last-level cache from one call to the next.
    pub fn outgrows(&self, cpu: &Cpu) -> bool {
        let producer = self.producer().into_iter().filter_map(|id| self.group.exprs.access(id));
        let accesses = producer.chain(self.group.stores.iter().map(|store| &store.access));
        outgrows_cache(accesses.map(|access| self.group.bytes(access)).fold(0, usize::saturating_add), cpu)
    }

    /// Whether the source is computed in different ways in different places.
    pub fn has_cuts(&self) -> bool {
        self.is_cut(self.source)
    }

    fn is_cut(&self, root: ExprId) -> bool {
        let exprs = &self.group.exprs;
        exprs.needed([root], |_| false).into_iter().any(|id| matches!(exprs[id].kind, Kind::Cut { .. }))
    }

    /// Turns a source that is padded with the reducer's identity into windows that reach past its ends.
    fn absorb_padding(&mut self) {
        let exprs = &self.group.exprs;
        let is_identity = |id: ExprId| exprs[id].kind == Kind::Const(self.reducer.identity(exprs[id].dtype));
        let mut inside: Vec<_> = self.dims.iter().map(|dim| 0..dim.windows.sources).collect();
        let mut source = self.source;
        while let Kind::Cut { axis, at } = exprs[source].kind
            && let Some(dim) = self.dims.iter().position(|it| it.source == axis)
            && self.dims[dim].windows.span != WindowSpan::Adaptive
        {
            match exprs[source].operands[..] {
                [below, above] if is_identity(below) => {
                    (source, inside[dim].start) = (above, at.max(inside[dim].start))
                }
                [below, above] if is_identity(above) => (source, inside[dim].end) = (below, at.min(inside[dim].end)),
                _ => return,
            }
        }
        let changes_nothing = source == self.source || self.is_cut(source);
        if changes_nothing || self.reducer.gives_positions() || inside.iter().any(|range| range.is_empty()) {
            return;
        }
        self.source = source;
        let mut shifted: Vec<Affine> = (0..self.group.axes.len()).map(Affine::axis).collect();
        for (dim, inside) in self.dims.iter_mut().zip(inside) {
            if let WindowSpan::Sliding { padding, .. } = &mut dim.windows.span {
                *padding += inside.start;
            }
            (dim.windows.sources, self.group.axes[dim.source].extent) = (inside.len(), inside.len());
            shifted[dim.source].offset = inside.start as i64;
        }
        self.reindex(|function| function.compose(&shifted));
    }

    /// Whether everything steps through `dim` and then the kept axis `channels` as through one axis.
    pub fn can_absorb_channels(&self, dim: Dim, channels: usize) -> bool {
        let (exprs, count) = (&self.group.exprs, self.group.axes[channels].extent as i64);
        let continues = |function: &Affine, axis| function.coefficient(axis) == count * function.coefficient(channels);
        let all_continue = |ids: Vec<ExprId>, axis: usize| {
            ids.into_iter().all(|id| match &exprs[id].kind {
                Kind::Index(function) | Kind::Load(Access { address: function, .. }) => continues(function, axis),
                &Kind::Cut { axis, .. } => axis != channels && axis != dim.source,
                _ => true,
            })
        };
        !self.reducer.gives_positions()
            && all_continue(self.producer(), dim.source)
            && all_continue(self.epilogue(), dim.result)
            && self.group.stores.iter().all(|store| continues(&store.access.address, dim.result))
    }

    /// Makes `channels` part of both axes of `dim`, and returns what that becomes.
    pub fn absorb_channels(&mut self, dim: Dim, channels: usize) -> Dim {
        let count = std::mem::replace(&mut self.group.axes[channels].extent, 1);
        let absorbed = Dim { channels: count, ..dim };
        self.dims.iter_mut().filter(|it| **it == dim).for_each(|it| *it = absorbed);
        [dim.result, dim.source].into_iter().for_each(|axis| self.group.axes[axis].extent *= count);
        self.reindex(|function| {
            let mut merged = Affine::constant(function.offset);
            for &(axis, step) in function.terms().iter().filter(|term| term.0 != channels) {
                merged
                    .add_term(axis, if axis == dim.result || axis == dim.source { step / count as i64 } else { step });
            }
            merged
        });
        absorbed
    }

    /// Applies `change` to every address and index.
    fn reindex(&mut self, change: impl Fn(&Affine) -> Affine) {
        let Group { exprs, stores, .. } = &mut self.group;
        let mut new = FxHashMap::default();
        for id in exprs.needed(stores.iter().map(|store| store.value), |_| false) {
            let mut expr = exprs[id].clone();
            if let Kind::Index(function) | Kind::Load(Access { address: function, .. }) = &mut expr.kind {
                *function = change(function);
            }
            let operands: Operands = expr.operands.iter().map(|operand| new[operand]).collect();
            new.insert(id, exprs.add(expr.kind, &operands, expr.dtype));
        }
        for store in stores {
            (store.access.address, store.value) = (change(&store.access.address), new[&store.value]);
        }
        (self.window, self.source) = (new[&self.window], new[&self.source]);
    }
}
