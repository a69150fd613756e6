//! Reads and writes of single elements and of slices.

use lanefold_graph::{Affine, DType, GatherAxis, IndexMap, NodeId, ScalarOp, Shape};

use super::emit::Emit;
use super::{Lowering, Site, sizes};
use crate::error::{ensure, error};
use crate::ir::{Attribute, DYNAMIC};
use crate::{Result, Type};

/// A strided part of a tensor.
struct Slice {
    shape: Shape,
    offsets: Vec<NodeId>,
    strides: Vec<i64>,
    /// Where its elements are, if the offsets are known before the run.
    map: Option<IndexMap>,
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
            let is_outside = function.as_ref().is_some_and(|function| !function.stays_inside(&shape, extent));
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
        let pairs = self.builder.counters(&shape)?.into_iter().zip(indices);
        let hits = pairs.map(|(counter, &index)| self.builder.zip(ScalarOp::Eq, &[counter, index]));
        let hits: Vec<NodeId> = hits.collect::<Result<_>>()?;
        self.where_all(&hits, value, base)
    }

    pub(super) fn extract_slice(&mut self, site: &Site, ty: &Type) -> Result<NodeId> {
        let ([source], bounds) = site.leading()?;
        let Slice { shape, offsets, strides, map } = self.slice(site, source, bounds)?;
        let slice = if let Some(map) = map {
            self.builder.view(source, &shape, map)?
        } else {
            let (b, mut indices) = (&mut self.builder, Vec::new());
            for (axis, counter) in b.counters(&shape)?.into_iter().enumerate() {
                let stride = b.index_number(strides[axis])?;
                let distance = b.zip(ScalarOp::Mul, &[counter, stride])?;
                indices.push(b.zip(ScalarOp::Add, &[offsets[axis], distance])?);
            }
            self.gather(source, &indices)?
        };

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
        let slice = self.slice(site, base, bounds)?;
        let is_not_unit = |extent: &&usize| **extent != 1;
        let (sizes, ty) = (&slice.shape, self.builder.type_of(value));
        let fits = self.builder[value].shape.iter().filter(is_not_unit).eq(sizes.iter().filter(is_not_unit));
        ensure!(fits, Value, "a {ty} does not fill a slice of sizes {sizes:?}");
        let value = self.builder.reshape_exact(value, sizes)?;
        if self.builder[value].elements() == 0 {
            return Ok(base);
        }
        let Some(map) = slice.map else { return self.overlay(base, value, &slice.offsets, &slice.strides) };
        let updated = self.builder.update(base, value, map.clone())?;
        let is_block = slice.strides.iter().all(|&stride| stride == 1);
        let Some(fill) = self.builder.splat_value(base).filter(|_| is_block) else {
            return Ok(self.builder.joined(updated)?);
        };
        // Producers spell padding in this way, and a pad can fuse into the window that reads it.
        let margins = map.iter().zip(sizes).zip(&self.builder[base].shape);
        let widths: Vec<_> = margins
            .map(|((index, size), whole)| (index.offset as usize, whole - size - index.offset as usize))
            .collect();
        let fill = self.builder.splat(fill, &[])?;
        Ok(self.builder.pad_exact(value, &widths, fill)?)
    }

    /// `base` with `value` at offsets that only the run knows.
    fn overlay(&mut self, base: NodeId, value: NodeId, offsets: &[NodeId], strides: &[i64]) -> Result<NodeId> {
        use ScalarOp::*;
        let (whole, sizes) = (self.builder[base].shape.clone(), self.builder[value].shape.clone());
        let b = &mut self.builder;
        // For each axis, the nearest index into `value`, and whether that is exact.
        let (mut nearest, mut hits) = (Vec::new(), Vec::new());
        for (axis, counter) in b.counters(&whole)?.into_iter().enumerate() {
            let [first, last, stride] = [0, sizes[axis] as i64 - 1, strides[axis]].map(|number| b.index_number(number));
            let (distance, stride) = (b.zip(Sub, &[counter, offsets[axis]])?, stride?);
            let steps = b.zip(FloorDiv, &[distance, stride])?;
            let steps = b.zip(Max, &[steps, first?])?;
            let steps = b.zip(Min, &[steps, last?])?;
            let reached = b.zip(Mul, &[steps, stride])?;
            hits.push(b.zip(Eq, &[reached, distance])?);
            nearest.push(steps);
        }
        let spread = self.gather(value, &nearest)?;
        self.where_all(&hits, spread, base)
    }

    /// `value` where every one of `conditions` holds, and `base` elsewhere.
    fn where_all(&mut self, conditions: &[NodeId], value: NodeId, base: NodeId) -> Result<NodeId> {
        conditions.iter().try_fold(value, |so_far, &holds| self.builder.zip(ScalarOp::Select, &[holds, so_far, base]))
    }

    /// Reads `[offsets] [sizes] [strides]` as a slice of `whole`.
    fn slice(&mut self, site: &Site, whole: NodeId, mut operands: &[NodeId]) -> Result<Slice> {
        let mut offset = |written| match written {
            DYNAMIC => operands.split_off_first().copied().ok_or_else(|| error!(Value, "an offset has no operand")),
            _ => self.builder.index_number(written),
        };
        let written = site.op.attributes.required("static_offsets", Attribute::integers)?;
        let offsets: Vec<NodeId> = written.into_iter().map(&mut offset).collect::<Result<_>>()?;
        self.ensure_indices(whole, &offsets)?;
        let shape = sizes(&self.mixed(site, "static_sizes", &mut operands)?)?;
        let strides = self.mixed(site, "static_strides", &mut operands)?;
        let (extents, ty, rank) = (&self.builder[whole].shape, self.builder.type_of(whole), offsets.len());
        ensure!([shape.len(), strides.len()] == [rank; 2], Value, "a {ty} needs {rank} sizes and strides");

        let starts: Option<Vec<i64>> = offsets.iter().map(|&it| self.known.integer(&self.builder, it)).collect();
        let Some(starts) = starts else { return Ok(Slice { shape, offsets, strides, map: None }) };
        let map: IndexMap = (0..rank).map(|axis| Affine::stepped(axis, strides[axis], starts[axis])).collect();
        let is_inside = map.iter().zip(extents).all(|(index, &extent)| index.stays_inside(&shape, extent));
        ensure!(is_inside, Index, "the slice {starts:?} {shape:?} {strides:?} is out of range for a {ty}");
        Ok(Slice { shape, offsets, strides, map: Some(map) })
    }
}
