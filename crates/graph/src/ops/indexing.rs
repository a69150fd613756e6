//! Subscripts: basic and integer-array indexing, `take`, and assignment to a slice.

use smallvec::SmallVec;

use super::axes::{from_either_end, resolve_axis};
use super::{Operand, View, broadcast_shapes};
use crate::error::{ensure, error};
use crate::{Affine, Axes, Builder, DType, GatherAxis, IndexMap, NodeId, Op, Result, ScalarOp, Shape, Tuple};

/// One item of a subscript.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    /// One position, which drops the axis.
    At(i64),
    /// `start:stop:step`, with Python's defaults and clamping.
    #[allow(missing_docs)]
    Slice { start: Option<i64>, stop: Option<i64>, step: i64 },
    /// A new axis of extent one.
    NewAxis,
    /// All of every axis that no other item names.
    Ellipsis,
    /// A tensor of positions, or in an assignment a mask.
    Array(NodeId),
}

impl Index {
    /// The whole axis.
    pub const ALL: Index = Index::Slice { start: None, stop: None, step: 1 };
}

/// What the basic items of a subscript select. An axis under an array is kept whole.
#[derive(Default)]
struct Selection {
    shape: Shape,
    map: IndexMap,
    /// Each array, with the axis of `shape` that it indexes.
    arrays: SmallVec<[(usize, NodeId); 2]>,
}

impl Selection {
    fn new(shape: &[usize], items: &[Index]) -> Result<Self> {
        let named = items.iter().filter(|item| !matches!(item, Index::NewAxis | Index::Ellipsis)).count();
        let ellipses = items.iter().filter(|&&item| item == Index::Ellipsis).count();
        ensure!(named <= shape.len(), Index, "index: {named} indices are too many for shape {}", Tuple(shape));
        ensure!(ellipses <= 1, Index, "index: a subscript can have only one ellipsis");
        let mut selection = Self::default();
        for &item in items.iter().chain((ellipses == 0).then_some(&Index::Ellipsis)) {
            let axis = selection.map.len();
            match item {
                Index::At(index) => selection.map.push(Affine::constant(position("index", index, axis, shape)? as i64)),
                Index::Slice { start, stop, step } => {
                    ensure!(step != 0, Value, "index: a slice's step cannot be zero");
                    let (first, count) = slice_positions(start, stop, step, shape[axis]);
                    selection.keep(first, step, count);
                }
                Index::NewAxis => selection.shape.push(1),
                Index::Ellipsis => {
                    shape[axis..][..shape.len() - named].iter().for_each(|&all| selection.keep(0, 1, all))
                }
                Index::Array(positions) => {
                    selection.arrays.push((selection.shape.len(), positions));
                    selection.keep(0, 1, shape[axis]);
                }
            }
        }
        Ok(selection)
    }

    fn keep(&mut self, first: i64, step: i64, count: usize) {
        self.map.push(Affine::stepped(self.shape.len(), step, first));
        self.shape.push(count);
    }
}

fn position(name: &str, index: i64, axis: usize, shape: &[usize]) -> Result<usize> {
    from_either_end(index, shape[axis]).ok_or_else(|| {
        error!(Index, "{name}: index {index} is out of bounds for axis {axis} of shape {}", Tuple(shape))
    })
}

/// The first position of a slice, and how many it has.
pub(super) fn slice_positions(start: Option<i64>, stop: Option<i64>, step: i64, extent: usize) -> (i64, usize) {
    let extent = extent as i64;
    let (low, high) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
    let clamp = |bound: i64| (if bound < 0 { bound + extent } else { bound }).clamp(low, high);
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (first, end) = (start.map_or(from, clamp), stop.map_or(to, clamp));
    let distance = ((end - first) * step.signum()).max(0) as u64;
    (first, distance.div_ceil(step.unsigned_abs()) as usize)
}

impl View {
    /// `view[items]`, for a subscript without arrays.
    pub fn index(&self, items: &[Index]) -> Result<Self> {
        let Selection { shape, map, arrays } = Selection::new(&self.shape, items)?;
        ensure!(
            arrays.is_empty(),
            Unsupported,
            "index: an array of positions gives a copy, and cannot be written through"
        );
        Ok(self.then(&shape, &map))
    }
}

impl Builder {
    /// `x[items]`.
    pub fn index(&mut self, x: NodeId, items: &[Index]) -> Result<NodeId> {
        for item in items {
            let is_mask = matches!(*item, Index::Array(array) if self[array].dtype == DType::Bool);
            ensure!(!is_mask, Unsupported, "index: the shape of a selection by mask depends on its values");
        }
        let Selection { shape, map, arrays } = Selection::new(&self[x].shape, items)?;
        let source = self.view(x, &shape, map)?;
        let Some(&(first_axis, _)) = arrays.first() else { return Ok(source) };
        // The arrays' axes replace the indexed ones if arrays and integers stand together, and otherwise come first.
        let picks = |item: &Index| matches!(item, Index::At(_) | Index::Array(_));
        let are_together = !items.iter().skip_while(|item| !picks(item)).skip_while(|item| picks(item)).any(picks);
        self.pick("index", source, &arrays, if are_together { first_axis } else { 0 })
    }

    /// `base` after `base[items] = value`. The value is cast and broadcast.
    ///
    /// The only array allowed is a lone mask, with a value that is the same for every selected position.
    pub fn assign(&mut self, base: NodeId, items: &[Index], value: Operand) -> Result<NodeId> {
        let whole = View::whole(&self[base].shape);
        match *items {
            [Index::Array(mask)] if self[mask].dtype == DType::Bool => {
                let blended = self.blend(base, mask, value)?;
                self.assign_view(base, &whole, blended.into())
            }
            _ => self.assign_view(base, &whole.index(items)?, value),
        }
    }

    /// `base` after `value`, cast and broadcast, is written to all that `view` sees of it.
    pub fn assign_view(&mut self, base: NodeId, view: &View, value: Operand) -> Result<NodeId> {
        let value = self.fit_assigned(value, self[base].dtype, &view.shape)?;
        let updated = self.update(base, value, view.map.clone())?;
        // Whole rows are quickest written in place. Parts of rows are quicker joined, so that each is stored at once.
        let row = view.map.last().zip(self[base].shape.last());
        let is_whole_row =
            row.is_none_or(|(index, &extent)| index.terms().iter().any(|term| view.shape[term.0] == extent));
        if is_whole_row { Ok(updated) } else { self.joined(updated) }
    }

    /// The elements of `x` at `indices` along `axis`, or without one in row-major order.
    pub fn take(&mut self, x: NodeId, indices: NodeId, axis: Option<i64>) -> Result<NodeId> {
        let (x, axis) = self.along_or_ravelled("take", x, axis)?;
        let indices = if self[indices].dtype == DType::Bool { self.cast(indices, DType::I64)? } else { indices };
        self.pick("take", x, &[(axis, indices)], axis)
    }

    /// For each position in `indices`, the element of `x` that it names along `axis`. Other axes broadcast.
    pub fn take_along_axis(&mut self, x: NodeId, indices: NodeId, axis: Option<i64>) -> Result<NodeId> {
        let name = "take_along_axis";
        let (x, axis) = self.along_or_ravelled(name, x, axis)?;
        let (mut source, own) = (self[x].shape.clone(), &self[indices].shape);
        let shapes = format!("shapes {} and {}", Tuple(&source), Tuple(own));
        ensure!(own.len() == source.len(), Value, "{name}: {shapes} differ in rank");
        let extent = std::mem::replace(&mut source[axis], 1);
        let shape = broadcast_shapes(name, &[&source, own])
            .map_err(|_| error!(Index, "{name}: {shapes} cannot be broadcast together outside axis {axis}"))?;
        source.clone_from(&shape);
        source[axis] = extent;
        let x = self.stretch(name, x, &source)?;
        let indices = self.as_positions(name, indices, axis, &source)?;
        let indices = self.stretch(name, indices, &shape)?;
        let read = |other| if other == axis { GatherAxis::Indexed } else { GatherAxis::Along(other) };
        self.gather(x, (0..shape.len()).map(read).collect(), &[indices])
    }

    /// `x` and the axis that `axis` names, or without one `x` as a vector.
    pub(super) fn along_or_ravelled(&mut self, name: &str, x: NodeId, axis: Option<i64>) -> Result<(NodeId, usize)> {
        match axis {
            Some(axis) => Ok((x, resolve_axis(name, axis, &self[x].shape)?)),
            None => Ok((self.ravel(x)?, 0)),
        }
    }

    /// Gathers along each `(axis, positions)`. The positions' common shape starts at axis `place` of the result.
    fn pick(&mut self, name: &str, x: NodeId, arrays: &[(usize, NodeId)], place: usize) -> Result<NodeId> {
        let source = self[x].shape.clone();
        let indexed: Axes = arrays.iter().map(|array| array.0).collect();
        let shapes: Vec<&[usize]> = arrays.iter().map(|array| &self[array.1].shape[..]).collect();
        let common = broadcast_shapes(name, &shapes).map_err(|error| error!(Index, "{error}"))?;
        let mut shape = crate::layout::without_axes(&source, &indexed);
        shape.insert_from_slice(place, &common);
        let end = place + common.len();
        let mut others = (0..place).chain(end..shape.len()).map(GatherAxis::Along);
        let mut read = |axis| if indexed.contains(&axis) { Some(GatherAxis::Indexed) } else { others.next() };
        let axes = (0..source.len()).filter_map(&mut read).collect();
        let mut indices = Vec::new();
        for &(axis, positions) in arrays {
            let positions = self.as_positions(name, positions, axis, &source)?;
            indices.push(self.spread(positions, &shape, end - self[positions].shape.len()..end)?);
        }
        self.gather(x, axes, &indices)
    }

    /// `indices` as `int64`. Constants are checked here and now against `axis` of `shape`.
    fn as_positions(&mut self, name: &str, indices: NodeId, axis: usize, shape: &[usize]) -> Result<NodeId> {
        let dtype = self[indices].dtype;
        ensure!(dtype.is_integer(), Index, "{name}: indices must be integers, not {dtype}");
        let indices = self.cast(indices, DType::I64)?;
        let check = |index| position(name, index, axis, shape).map(drop);
        match &self[indices].op {
            Op::Splat(value) if self[indices].elements() > 0 => check(value.bits as i64)?,
            Op::Literal(bytes) => bytes.as_chunks().0.iter().try_for_each(|&index| check(i64::from_le_bytes(index)))?,
            _ => {}
        }
        Ok(indices)
    }

    /// `x` with `value` wherever `mask`, which covers its leading axes, is true.
    fn blend(&mut self, x: NodeId, mask: NodeId, value: Operand) -> Result<NodeId> {
        let (shape, own) = (self[x].shape.clone(), &self[mask].shape);
        let covered = own.len();
        ensure!(
            shape.starts_with(own),
            Index,
            "assign: a mask of shape {} does not match shape {}",
            Tuple(own),
            Tuple(&shape)
        );
        let is_uniform = self.shape_of(value).iter().rev().skip(shape.len() - covered).all(|&extent| extent == 1);
        ensure!(is_uniform, Unsupported, "assign: writing a list of values under a mask is a scatter");
        let value = self.fit_assigned(value, self[x].dtype, &shape[covered..])?;
        let operands = [self.spread(mask, &shape, 0..covered)?, self.stretch("assign", value, &shape)?, x];
        self.map(ScalarOp::Select, &operands)
    }

    /// Casts and broadcasts an assigned value, which may have extra leading axes of extent one.
    fn fit_assigned(&mut self, value: Operand, dtype: DType, shape: &[usize]) -> Result<NodeId> {
        let value = self.coerce("assign", value, dtype)?;
        let own = self[value].shape.clone();
        let extra = own[..own.len().saturating_sub(shape.len())].iter().take_while(|&&extent| extent == 1).count();
        let value = self.reshape_exact(value, &own[extra..])?;
        self.stretch("assign", value, shape)
    }
}
