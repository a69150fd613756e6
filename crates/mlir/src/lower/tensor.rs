//! The operations that make, measure, reshape and pad tensors.

use lanefold_graph::{Affine, DType, NodeId, Reducer, Scalar, ScalarOp, Shape};

use super::elementwise::integer_type;
use super::emit::Emit;
use super::{Frame, Lowering, Site, sizes};
use crate::error::{ensure, error};
use crate::ir::Attribute;
use crate::ops::TensorOp;
use crate::{Result, Type};

impl<'m> Lowering<'m> {
    pub(super) fn tensor(&mut self, frame: &mut Frame<'m>, site: &Site<'m>, op: TensorOp) -> Result<NodeId> {
        let (ty, dtype) = site.result()?;
        Ok(match op {
            TensorOp::Empty => {
                let shape = self.bound_shape(ty, &site.operands)?;
                self.builder.splat(Scalar::zero(dtype), &shape)?
            }
            TensorOp::Init => {
                let shape = sizes(&self.mixed(site, "static_sizes", &mut &site.operands[..])?)?;
                self.builder.splat(Scalar::zero(dtype), &shape)?
            }
            TensorOp::Splat => {
                let ([value], extents) = site.leading()?;
                let shape = self.bound_shape(ty, extents)?;
                self.builder.view(value, &shape, Vec::new())?
            }
            TensorOp::FromElements => {
                let parts = site.operands.iter().map(|&element| self.builder.view(element, &[1], Vec::new()));
                let parts = parts.collect::<Result<Vec<_>, _>>()?;
                let (joined, shape) = (self.builder.concat_exact(&parts, 0)?, self.bound_shape(ty, &[])?);
                self.builder.reshape_exact(joined, &shape)?
            }
            TensorOp::Generate => {
                let shape = self.bound_shape(ty, &site.operands)?;
                let value = self.tabulate(frame, site, &shape)?;
                self.builder.widen(value, &shape)?
            }
            TensorOp::Dim => {
                let [source, axis] = site.exactly()?;
                let axis = self.integer(axis)?;
                let missing = || error!(Axis, "a {} has no dimension {axis}", self.builder.type_of(source));
                let extent = *self.builder[source].shape.get(axis as usize).ok_or_else(missing)?;
                self.builder.index_number(extent as i64)?
            }
            TensorOp::Cast => site.exactly::<1>()?[0],
            TensorOp::TieShape => {
                let ([source], extents) = site.leading()?;
                let (tied, found) = (Type::of(dtype, &self.bound_shape(ty, extents)?), self.builder.type_of(source));
                ensure!(tied == found, Value, "the operand is a {found}, not a {tied}");
                source
            }
            TensorOp::Bitcast | TensorOp::Reshape => {
                let ([source], extents) = site.leading()?;
                // The source's dynamic extents come before the result's.
                let own = ty.extents().iter().filter(|extent| extent.is_none()).count();
                let shape = match extents.len().checked_sub(own) {
                    Some(others) => self.bound_shape(ty, &extents[others..])?,
                    None => self.builder[source].shape.clone(),
                };
                let elements = if op == TensorOp::Bitcast { self.reinterpret(source, dtype)? } else { source };
                self.builder.reshape_exact(elements, &shape)?
            }
            TensorOp::ReshapeTo => {
                let [source, list] = site.exactly()?;
                let extent = |axis| {
                    let entry = self.builder.view(list, &[], vec![Affine::constant(axis as i64)])?;
                    self.integer(entry)
                };
                let extents: Vec<i64> = (0..ty.extents().len()).map(extent).collect::<Result<_>>()?;
                self.builder.reshape_exact(source, &sizes(&extents)?)?
            }
            TensorOp::Expand => self.expand(site, ty)?,
            TensorOp::Collapse => {
                let [source] = site.exactly()?;
                let shape = collapsed(&self.builder[source].shape, &groups(site)?)?;
                self.builder.reshape_exact(source, &shape)?
            }
            TensorOp::Concat => {
                let axis = site.op.attributes.required("dim", Attribute::integer)?;
                self.builder.concat_exact(&site.operands, axis as usize)?
            }
            TensorOp::Pad => self.pad(frame, site)?,
            TensorOp::Extract => {
                let ([source], indices) = site.leading()?;
                self.gather(source, indices)?
            }
            TensorOp::Insert => self.insert(site)?,
            TensorOp::ExtractSlice => self.extract_slice(site, ty)?,
            TensorOp::InsertSlice => self.insert_slice(site)?,
            TensorOp::Pack => self.pack(site)?,
            TensorOp::Unpack => self.unpack(site)?,
        })
    }

    /// The extents of `ty`, with an operand for each `?`.
    fn bound_shape(&mut self, ty: &Type, mut operands: &[NodeId]) -> Result<Shape> {
        let (needed, found) = (ty.extents().iter().filter(|extent| extent.is_none()).count(), operands.len());
        ensure!(needed == found, Value, "a {ty} needs {needed} sizes, not {found}");
        let extent =
            |stated: &Option<usize>| stated.map_or_else(|| self.next_integer(&mut operands), |it| Ok(it as i64));
        sizes(&ty.extents().iter().map(extent).collect::<Result<Vec<_>>>()?)
    }

    fn expand(&mut self, site: &Site, ty: &Type) -> Result<NodeId> {
        let (([source], mut extents), groups) = (site.leading()?, groups(site)?);
        let source_shape = self.builder[source].shape.clone();
        let shape = if site.op.attributes.get("static_output_shape").is_some() {
            sizes(&self.mixed(site, "static_output_shape", &mut extents)?)?
        } else {
            // The older form has at most one `?` in a group, which takes what the others leave.
            let mut shape: Shape = ty.extents().iter().map(|extent| extent.unwrap_or(1)).collect();
            for ((group, fixed), &whole) in groups.iter().zip(collapsed(&shape, &groups)?).zip(&source_shape) {
                if let Some(&axis) = group.iter().find(|&&axis| ty.extents()[axis].is_none()) {
                    shape[axis] = whole / fixed.max(1);
                }
            }
            shape
        };
        let (from, to) = (self.builder.type_of(source), Type::of(self.builder[source].dtype, &shape));
        ensure!(collapsed(&shape, &groups)? == source_shape, Value, "cannot split a {from} into a {to} by {groups:?}");
        Ok(self.builder.reshape_exact(source, &shape)?)
    }

    fn pad(&mut self, frame: &mut Frame<'m>, site: &Site<'m>) -> Result<NodeId> {
        let ([source], mut widths) = site.leading()?;
        let low = sizes(&self.mixed(site, "static_low", &mut widths)?)?;
        let high = sizes(&self.mixed(site, "static_high", &mut widths)?)?;
        let rank = self.builder[source].shape.len();
        let is_complete = low.len() == rank && high.len() == rank;
        ensure!(is_complete, Value, "a {} needs {rank} low and high widths", self.builder.type_of(source));
        let widths: Vec<(usize, usize)> = low.iter().copied().zip(high).collect();
        let padded = |(&extent, &(low, high)): (&usize, &(usize, usize))| extent.saturating_add(low + high);
        let shape: Shape = self.builder[source].shape.iter().zip(&widths).map(padded).collect();

        let fill = self.tabulate(frame, site, &shape)?;
        if self.builder[fill].shape.is_empty() {
            return Ok(self.builder.pad_exact(source, &widths, fill)?);
        }
        let background = self.builder.widen(fill, &shape)?;
        let placed = low.iter().enumerate().map(|(axis, &low)| Affine::stepped(axis, 1, low as i64));
        Ok(self.builder.update(background, source, placed.collect())?)
    }

    /// What a region yields for each index of `shape`.
    fn tabulate(&mut self, frame: &mut Frame<'m>, site: &Site<'m>, shape: &Shape) -> Result<NodeId> {
        let (region, indices) = (site.region()?, self.builder.counters(shape)?);
        frame.loops = Some(shape.clone());
        let yielded = self.region(frame, region, &indices)?;
        frame.loops = None;
        match (&yielded[..], &region.results[..]) {
            (&[node], &[value]) if matches!(frame.types[value], Type::Scalar(_)) => Ok(node),
            _ => Err(error!(Value, "the region must yield one scalar")),
        }
    }

    /// The bytes of `source` as elements of `dtype`, in some shape.
    fn reinterpret(&mut self, source: NodeId, dtype: DType) -> Result<NodeId> {
        let b = &mut self.builder;
        let (from, to, count) = (b[source].dtype.bytes(), dtype.bytes(), b[source].elements());
        if from == to {
            return Ok(b.bitcast(source, dtype)?);
        }
        // Each row of this shape is the pieces of one wide element.
        let (narrow, wide) = (from.min(to), from.max(to));
        let rows = [count * from / wide, wide / narrow];
        let bits = b.bitcast(source, integer_type(from, false))?;
        let bits = b.reshape_exact(bits, &[rows[0], if from < to { rows[1] } else { 1 }])?;
        let (piece, width) = (b.counter(&rows, 1)?, b.index_number(8 * narrow as i64)?);
        let shift = b.zip(ScalarOp::Mul, &[piece, width])?;
        let operands = [b.cast(bits, integer_type(wide, false))?, b.cast(shift, integer_type(wide, false))?];
        let bits = if from < to {
            let placed = b.zip(ScalarOp::Shl, &operands)?;
            b.reduce(Reducer::Sum, placed, &[1])?
        } else {
            let pieces = b.zip(ScalarOp::Shr, &operands)?;
            b.cast(pieces, integer_type(to, false))?
        };
        Ok(b.bitcast(bits, dtype)?)
    }
}

/// The runs of axes that a reshape merges or splits.
fn groups(site: &Site) -> Result<Vec<Vec<usize>>> {
    site.op.attributes.required("reassociation", |groups| groups.list()?.iter().map(Attribute::sizes).collect())
}

/// `shape` with each group of axes merged.
fn collapsed(shape: &[usize], groups: &[Vec<usize>]) -> Result<Shape> {
    let covers = groups.iter().flatten().copied().eq(0..shape.len());
    let drops_units = groups.is_empty() && shape.iter().all(|&extent| extent == 1);
    ensure!(covers || drops_units, Value, "the groups {groups:?} do not list the {} axes in order", shape.len());
    Ok(groups.iter().map(|group| group.iter().fold(1, |product, &axis| shape[axis].saturating_mul(product))).collect())
}
