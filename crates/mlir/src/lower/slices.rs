//! Reads and writes of single elements and of slices.

use lanefold_graph::{Affine, DType, GatherAxis, IndexMap, NodeId, ScalarOp, Shape};

use super::emit::Emit;
use super::{Lowering, Site, sizes};
use crate::error::ensure;
use crate::ir::Attribute;
use crate::{Result, Type};

/// Whether `index` stays under `extent` while each axis runs over `domain`.
pub(super) fn stays_inside(index: &Affine, domain: &[usize], extent: usize) -> bool {
    let reaches = index.terms().iter().map(|&(axis, step)| i128::from(step) * (domain[axis] as i128 - 1));
    let start = (index.offset.into(), index.offset.into());
    let (least, greatest): (i128, i128) =
        reaches.fold(start, |(least, greatest), reach| (least + reach.min(0), greatest + reach.max(0)));
    domain.contains(&0) || (least >= 0 && greatest < extent as i128)
}

impl Lowering<'_> {
    fn ensure_indices(&self, tensor: NodeId, indices: &[NodeId]) -> Result<()> {
        let (rank, ty) = (self.builder[tensor].shape.len(), self.builder.type_of(tensor));
        ensure!(indices.len() == rank, Value, "a {ty} needs {rank} indices, not {}", indices.len());
        let are_indices = indices.iter().all(|&index| self.builder[index].dtype == DType::I64);
        ensure!(are_indices, Type, "needs indices of type index");
        Ok(())
    }

    /// `source` read at `indices`: a view where they are affine, and a gather where they are not.
    pub(super) fn gather(&mut self, source: NodeId, indices: &[NodeId]) -> Result<NodeId> {
        self.ensure_indices(source, indices)?;
        let indices = self.builder.widen_together(indices)?;
        let Some(&first) = indices.first() else { return Ok(source) };
        let (shape, extents) = (self.builder[first].shape.clone(), self.builder[source].shape.clone());
        let mut known = Vec::new();
        for (&index, &extent) in indices.iter().zip(&extents) {
            let function = self.known.affine(&self.builder, index);
            let is_outside = function.as_ref().is_some_and(|function| !stays_inside(function, &shape, extent));
            ensure!(!is_outside, Index, "an index is out of range for a {}", self.builder.type_of(source));
            known.push(function);
        }
        if let Some(map) = known.iter().cloned().collect() {
            return Ok(self.builder.view(source, &shape, map)?);
        }
        let along = |function: &Option<Affine>| (0..shape.len()).find(|&axis| *function == Some(Affine::axis(axis)));
        let axes = known.iter().map(|function| along(function).map_or(GatherAxis::Indexed, GatherAxis::Along));
        let indexed = indices.iter().zip(&known).filter(|index| along(index.1).is_none());
        Ok(self.builder.gather(source, axes.collect(), &indexed.map(|index| *index.0).collect::<Vec<_>>())?)
    }

    pub(super) fn insert(&mut self, site: &Site) -> Result<NodeId> {
        let ([value, base], indices) = site.leading()?;
        self.ensure_indices(base, indices)?;
        ensure!(self.builder[value].shape.is_empty(), Type, "inserts a scalar, not a {}", self.builder.type_of(value));
        let shape = self.builder[base].shape.clone();
        let known: Option<Vec<i64>> = indices.iter().map(|&index| self.known.integer(&self.builder, index)).collect();
        if let Some(at) = known {
            let is_inside = at.iter().zip(&shape).all(|(index, &extent)| (0..extent as i64).contains(index));
            ensure!(is_inside, Index, "the index {at:?} is out of range for a {}", self.builder.type_of(base));
            return Ok(self.builder.update(base, value, at.into_iter().map(Affine::constant).collect())?);
        }
        self.builder.counters(&shape)?.into_iter().zip(indices).try_fold(value, |so_far, (counter, &index)| {
            let is_there = self.builder.zip(ScalarOp::Eq, &[counter, index])?;
            self.builder.zip(ScalarOp::Select, &[is_there, so_far, base])
        })
    }

    pub(super) fn extract_slice(&mut self, site: &Site, ty: &Type) -> Result<NodeId> {
        let ([source], bounds) = site.leading()?;
        let (shape, map) = self.slice(site, source, bounds)?;
        let slice = self.builder.view(source, &shape, map)?;

        // The result may leave out axes whose size is written as 1.
        let written = site.op.attributes.required("static_sizes", Attribute::integers)?;
        let (mut stated, mut spare) = (ty.extents().iter().peekable(), shape.len().saturating_sub(ty.extents().len()));
        let mut kept = Shape::new();
        for (written, extent) in written.into_iter().zip(shape) {
            if written == 1 && spare > 0 && stated.peek() != Some(&&Some(1)) {
                spare -= 1;
            } else {
                stated.next();
                kept.push(extent);
            }
        }
        Ok(self.builder.reshape_exact(slice, &kept)?)
    }

    pub(super) fn insert_slice(&mut self, site: &Site) -> Result<NodeId> {
        let ([value, base], bounds) = site.leading()?;
        let (shape, map) = self.slice(site, base, bounds)?;
        let is_not_unit = |extent: &&usize| **extent != 1;
        let fits = self.builder[value].shape.iter().filter(is_not_unit).eq(shape.iter().filter(is_not_unit));
        ensure!(fits, Value, "a {} does not fill a slice of sizes {shape:?}", self.builder.type_of(value));
        let value = self.builder.reshape_exact(value, &shape)?;
        Ok(self.builder.update(base, value, map)?)
    }

    /// The shape of `[offsets] [sizes] [strides]`, and where its elements are in `whole`.
    fn slice(&mut self, site: &Site, whole: NodeId, mut operands: &[NodeId]) -> Result<(Shape, IndexMap)> {
        let offsets = self.mixed(site, "static_offsets", &mut operands)?;
        let shape = sizes(&self.mixed(site, "static_sizes", &mut operands)?)?;
        let strides = self.mixed(site, "static_strides", &mut operands)?;
        let (extents, ty) = (&self.builder[whole].shape, self.builder.type_of(whole));
        let (rank, ranks) = (extents.len(), [offsets.len(), shape.len(), strides.len()]);
        ensure!(ranks == [rank; 3], Value, "a {ty} needs {rank} offsets, sizes and strides");
        let map: IndexMap = (0..rank).map(|axis| Affine::stepped(axis, strides[axis], offsets[axis])).collect();
        let is_inside = map.iter().zip(extents).all(|(index, &extent)| stays_inside(index, &shape, extent));
        ensure!(is_inside, Index, "the slice {offsets:?} {shape:?} {strides:?} is out of range for a {ty}");
        Ok((shape, map))
    }
}
