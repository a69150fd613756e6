//! A group: the work that fusion has chosen for one kernel, before any choice of how to run it.

use lanefold_graph::DType;
use rustc_hash::FxHashMap;

use crate::{Access, Axis, AxisSet, BufferId, ExprId, Exprs, Kind, Role};

/// Expressions over one set of loop axes, and where their values go.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// Kept axes first, then the others by role; within a role, outermost in memory first.
    pub axes: Vec<Axis>,
    /// Every value.
    pub exprs: Exprs,
    /// The writes. Each covers the kept axes, or the kept and row axes. A buffer that is both written and read is read
    /// only where it is not written, or at the very position being written.
    pub stores: Vec<Store>,
    /// The kind of reduction that the group is built round.
    pub anchor: Anchor,
    /// Whether that is a contraction of bf16, which alone may flush subnormals.
    pub may_flush: bool,
}

/// The kind of reduction that a group is built round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Anchor {
    /// None: the group is elementwise.
    #[default]
    None,
    /// Any number of reductions over the row axes.
    Rows,
    /// One reduction that runs in written order.
    Fold,
    /// One sum over the row axes of a product, with no cut anywhere and no gather in the factors.
    Contraction,
    /// One window reduction, with no cut outside its source.
    Window,
}

/// A write of one value at each position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Store {
    /// Where. The value is rounded if this type is narrower.
    pub access: Access,
    /// What.
    pub value: ExprId,
}

impl Store {
    /// Whether it is made at each position of `row`, and not once for them all.
    pub fn covers(&self, row: AxisSet) -> bool {
        AxisSet::in_affine(&self.access.address).meets(row)
    }
}

impl Group {
    /// The axes that have `role`.
    pub fn axes_of(&self, role: Role) -> AxisSet {
        (0..self.axes.len()).filter(|&axis| self.axes[axis].role == role).collect()
    }

    /// The number of positions in `axes`.
    pub fn volume(&self, axes: AxisSet) -> usize {
        axes.iter().fold(1, |volume, axis| volume.saturating_mul(self.axes[axis].extent))
    }

    /// Adds an axis, and returns its number.
    pub fn add_axis(&mut self, extent: usize, role: Role) -> usize {
        self.axes.push(Axis { extent, role });
        self.axes.len() - 1
    }

    /// Puts each of `replacements` in the place of its expression, and drops what is then unused.
    pub fn replace(&mut self, replacements: &FxHashMap<ExprId, ExprId>) {
        if !replacements.is_empty() {
            let mut values: Vec<ExprId> = self.stores.iter().map(|store| store.value).collect();
            self.exprs.substitute(&mut values, replacements);
            self.exprs = self.exprs.only_needed(&mut values);
            self.stores.iter_mut().zip(values).for_each(|(store, value)| store.value = value);
        }
    }

    /// Every read.
    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.exprs.iter().filter_map(|(id, _)| self.exprs.access(id))
    }

    /// Every read and write.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.loads().chain(self.stores.iter().map(|store| &store.access))
    }

    /// Every buffer that is read or written, perhaps more than once.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.accesses().filter_map(Access::buffer)
    }

    /// The positions at which `axis` is cut, rising.
    pub fn cuts(&self, axis: usize) -> Vec<usize> {
        let mut cuts: Vec<usize> = (self.exprs.iter())
            .filter_map(|(_, expr)| match expr.kind {
                Kind::Cut { axis: cut, at } if cut == axis => Some(at),
                _ => None,
            })
            .collect();
        cuts.sort_unstable();
        cuts.dedup();
        cuts
    }

    /// The bytes of the distinct positions of `access`.
    pub fn bytes(&self, access: &Access) -> usize {
        self.volume(AxisSet::in_affine(&access.address)).saturating_mul(access.dtype.bytes())
    }

    /// The bytes that the loads cover. Those of one buffer are taken to overlap if they can, as a stencil's do.
    pub fn bytes_read(&self) -> usize {
        let mut loads: Vec<&Access> = self.loads().collect();
        loads.sort_by_key(|load| load.buffer());
        let of_one_buffer = |loads: &[&Access]| {
            let ends = loads.iter().map(|load| load.address.bounds(|axis| self.axes[axis].extent));
            let (first, last) = ends.reduce(|all, ends| (all.0.min(ends.0), all.1.max(ends.1))).unwrap_or_default();
            let apart = loads.iter().map(|load| self.bytes(load)).fold(0, usize::saturating_add);
            apart.min((last - first) as usize + loads[0].dtype.bytes())
        };
        loads.chunk_by(|a, b| a.memory == b.memory).map(of_one_buffer).fold(0, usize::saturating_add)
    }

    /// The bytes that the stores cover.
    pub fn bytes_written(&self) -> usize {
        self.stores.iter().map(|store| self.bytes(&store.access)).fold(0, usize::saturating_add)
    }

    /// Roughly the scalar instructions that the whole group takes.
    pub fn work(&self) -> usize {
        let volume = |id: ExprId| {
            let reduced = self.exprs.reduction(id).map_or_else(AxisSet::default, |reduction| reduction.axes);
            self.volume(self.exprs.axes(id) | reduced)
        };
        let computed = self.exprs.iter().map(|(id, expr)| volume(id).saturating_mul(expr.kind.cost()));
        let stored = self.stores.iter().map(|store| self.volume(AxisSet::in_affine(&store.access.address)));
        computed.chain(stored).fold(0, usize::saturating_add)
    }

    /// The type in which `id` is kept in memory without any change to its value.
    pub fn lossless_dtype(&self, id: ExprId) -> DType {
        self.exprs.access(id).map_or(self.exprs[id].dtype.compute(), |access| access.dtype)
    }
}
