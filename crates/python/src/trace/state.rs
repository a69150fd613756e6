//! NumPy's mutable arrays on top of a graph of immutable values.
//!
//! A storage stands for one allocation, and names the node that it holds at present. An array is a lens on a storage,
//! so an assignment through any view gives the storage a new node, which every other view then reads.

use std::sync::Arc;

use lanefold_graph::{
    Axes, Builder, DType, Error, ErrorKind, Layout, Node, NodeId, Op, Operand, Result, Strides, Tuple, View,
    stride_order,
};
use smallvec::{SmallVec, smallvec};

use super::array::{Alias, Kind, Value};
use super::lens::Lens;
use super::regions::{Placed, may_overlap_itself};
use crate::arrays::Library;
use crate::script::Slot;

/// One allocation.
pub struct Storage {
    /// What it holds at present.
    pub node: NodeId,
    /// How NumPy would lay it out.
    pub layout: Layout,
    /// Where its memory comes from.
    pub origin: Origin,
}

/// Where a storage's memory comes from.
pub enum Origin {
    /// The function made it.
    Local,
    /// It is the caller's.
    Input(Box<Input>),
    /// It is a copy of part of this storage while that held this node, where NumPy would have given a view.
    Snapshot(usize, NodeId),
}

/// Memory of the caller's.
pub struct Input {
    /// The graph's input.
    pub number: usize,
    /// That input's node.
    pub node: NodeId,
    /// Where it lay during the trace.
    pub place: Placed,
    /// The library of the first array found in it, the slot of that array, and its offset in bytes.
    pub anchor: (Library, Slot, i64),
    /// For each writable array in it, its slot and the step that checks it.
    pub writable: Vec<(Slot, usize)>,
}

/// The order in memory of a new array's axes.
pub enum Order {
    /// The last axis is innermost.
    RowMajor,
    /// NumPy's order "K": that of the operands, as far as they agree.
    OfOperands,
    /// These axes, outermost first.
    Given(Axes),
}

/// A graph under construction, with its storages.
pub struct State {
    /// Tells this graph's arrays from any that outlived another trace.
    pub id: u64,
    /// The graph.
    pub builder: Builder,
    /// Every allocation so far.
    pub storages: Vec<Storage>,
    /// For a prefix of the nodes, whether an input reaches each.
    varies: Vec<bool>,
}

impl State {
    /// An empty graph.
    pub fn new(id: u64) -> Self {
        Self { id, builder: Builder::new(), storages: Vec::new(), varies: Vec::new() }
    }

    /// The storage of `array`.
    pub fn storage(&self, array: &Alias) -> Result<&Storage> {
        if array.graph != self.id {
            return Err(Error::new(ErrorKind::Value, "jit: a traced value was used after its function returned"));
        }
        Ok(&self.storages[array.storage])
    }

    /// The elements that `array` has now.
    pub fn read(&mut self, array: &Alias) -> Result<NodeId> {
        let Storage { node, layout, origin } = self.storage(array)?;
        if matches!(*origin, Origin::Snapshot(source, seen) if self.storages[source].node != seen) {
            return Err(untracked_view());
        }
        let (base, is_whole) = (*node, array.lens.is_whole(&layout.shape));
        if is_whole { Ok(base) } else { array.lens.read(&mut self.builder, base) }
    }

    /// `value` as the builder takes it.
    pub fn operand(&mut self, value: &Value) -> Result<Operand> {
        match value {
            Value::Array(array) if array.kind == Kind::Weak => self.read(array).map(Operand::Weak),
            Value::Array(array) => self.read(array).map(Operand::Node),
            &Value::Constant(constant) => Ok(constant),
        }
    }

    /// `target[...] = value`.
    pub fn write(&mut self, target: &Alias, value: Operand) -> Result<()> {
        let Storage { node, layout, origin } = self.storage(target)?;
        if !target.writable {
            let shape = Tuple(&target.layout.shape);
            return Err(Error::new(
                ErrorKind::Value,
                format!("assign: the destination, of shape {shape}, is read-only"),
            ));
        }
        match origin {
            Origin::Snapshot(..) => return Err(untracked_view()),
            Origin::Input(_) if may_overlap_itself(&target.layout) || may_overlap_itself(layout) => {
                let message = "assign: the destination's elements share memory. Write to a copy of it";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            _ => {}
        }
        // An update rounds a 16-bit value, as storing it must. Any other that replaces the old one needs no update.
        let (base, replaces) = (*node, target.lens.is_whole(&layout.shape) && !layout.dtype.is_half());
        let updated = target.lens.write(&mut self.builder, base, value)?;
        self.storages[target.storage].node = match &self.builder[updated] {
            Node { op: Op::Update(_), operands, .. } if replaces => operands[1],
            _ => updated,
        };
        Ok(())
    }

    /// Adds a storage, and gives the array that shows all of it.
    pub fn allocate(&mut self, node: NodeId, layout: Layout, origin: Origin, kind: Kind) -> Alias {
        let (graph, storage, lens) = (self.id, self.storages.len(), Lens::new(View::whole(&layout.shape)));
        self.storages.push(Storage { node, layout: layout.clone(), origin });
        Alias { graph, storage, lens, layout, offset: 0, kind, writable: true, slot: None }
    }

    /// A new array that holds `node`, which was computed from `operands`. At rank zero it has the kind `rank_zero`.
    pub fn result(&mut self, node: NodeId, operands: &[Value], order: Order, rank_zero: Kind) -> Alias {
        let arrays = || operands.iter().filter_map(Value::alias);
        let (dtype, shape) = (self.builder[node].dtype, &self.builder[node].shape);
        let layout = match order {
            Order::Given(order) => Layout::dense(dtype, shape, &order),
            Order::OfOperands if shape.len() > 1 => {
                Layout::dense(dtype, shape, &common_order(shape.len(), arrays().map(|array| &array.layout)))
            }
            _ => Layout::row_major(dtype, shape),
        };
        let kind = match shape.len() {
            _ if arrays().any(|array| array.kind == Kind::Tensor) => Kind::Tensor,
            0 => rank_zero,
            _ => Kind::Array,
        };
        self.allocate(node, layout, Origin::Local, kind)
    }

    /// Another array on the storage of `source`, or a copy if no strides can express `lens`.
    pub fn view(&mut self, source: &Arc<Alias>, lens: Lens) -> Result<Alias> {
        let storage = self.storage(source)?;
        let is_shared = matches!(source.kind, Kind::Array | Kind::Tensor);
        let Some((offset, strides)) = lens.locate(&storage.layout.strides).filter(|_| is_shared) else {
            self.read(source)?;
            let node = lens.read(&mut self.builder, self.storages[source.storage].node)?;
            return Ok(self.result(node, &[Value::Array(source.clone())], Order::RowMajor, Kind::Scalar));
        };
        let layout = Layout { dtype: source.layout.dtype, shape: lens.shape().into(), strides };
        let Alias { graph, storage, kind, writable, .. } = **source;
        Ok(Alias { graph, storage, lens, layout, offset, kind, writable, slot: None })
    }

    /// Marks `copy` as standing for a view of `source`, so that a write to either ends its use.
    pub fn tie(&mut self, copy: &Alias, source: &Alias) {
        let seen = self.storages[source.storage].node;
        self.storages[copy.storage].origin = match self.storages[source.storage].origin {
            Origin::Snapshot(first, seen) => Origin::Snapshot(first, seen),
            _ => Origin::Snapshot(source.storage, seen),
        };
    }

    /// Whether `node` has the same value on every call.
    pub fn is_constant(&mut self, node: NodeId) -> bool {
        for node in self.builder.graph().nodes.values().skip(self.varies.len()) {
            let varies = node.operands.iter().any(|operand| self.varies[operand.as_u32() as usize]);
            self.varies.push(varies || matches!(node.op, Op::Input(_)));
        }
        !self.varies[node.as_u32() as usize]
    }

    /// The storages of the caller's, each with whether the function has written to it.
    pub fn inputs(&self) -> impl Iterator<Item = (&Storage, &Input, bool)> {
        self.storages.iter().filter_map(|storage| match &storage.origin {
            Origin::Input(input) => Some((storage, &**input, storage.node != input.node)),
            _ => None,
        })
    }
}

fn untracked_view() -> Error {
    let message = "index: a view whose place depends on an array's value cannot share later writes. Use a copy of it";
    Error::new(ErrorKind::Unsupported, message)
}

/// NumPy's order "K" for a result of this rank, from operands that broadcast to it.
pub fn common_order<'a>(rank: usize, operands: impl Iterator<Item = &'a Layout>) -> Axes {
    let aligned = |layout: &Layout| {
        let mut strides: Strides = smallvec![0; rank];
        let axes = layout.shape.iter().zip(&layout.strides).rev();
        strides.iter_mut().rev().zip(axes).filter(|(_, axis)| *axis.0 > 1).for_each(|(own, axis)| *own = *axis.1);
        strides
    };
    let strides: SmallVec<[Strides; 3]> = operands.map(aligned).collect();
    stride_order(rank, &strides.iter().collect::<SmallVec<[_; 3]>>())
}

/// A layout without gaps, with the axes in the order that they have in `like`.
pub fn dense_like(dtype: DType, like: &Layout) -> Layout {
    Layout::dense(dtype, &like.shape, &common_order(like.shape.len(), [like].into_iter()))
}

/// Whether the elements fill the memory that follows the first of them, each place once.
pub fn is_dense(layout: &Layout) -> bool {
    let dense = dense_like(layout.dtype, layout);
    let mut axes = layout.shape.iter().zip(&layout.strides).zip(&dense.strides);
    layout.strides.len() == layout.shape.len()
        && (layout.elements() == 0 || axes.all(|((&extent, own), other)| own == other || extent == 1))
}
