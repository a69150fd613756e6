//! `linalg.pack` and `linalg.unpack`, as padding, views and a reshape.

use lanefold_graph::{Affine, NodeId, Shape, View};

use super::emit::Emit;
use super::{Lowering, Site, sizes};
use crate::Result;
use crate::error::{ensure, error};
use crate::ir::{Attribute, DYNAMIC};

/// Where one axis of a plain tensor is in its packed form.
struct PackedAxis {
    /// The axis that counts its tiles.
    outer: usize,
    /// The axis within a tile, if it is tiled.
    inner: Option<usize>,
    tile: usize,
    /// The extent of all its tiles together.
    padded: usize,
}

/// Whether `axes` are all different and under `rank`.
pub(super) fn are_distinct(axes: &[usize], rank: usize) -> bool {
    axes.iter().enumerate().all(|(at, axis)| *axis < rank && !axes[..at].contains(axis))
}

impl Lowering<'_> {
    pub(super) fn pack(&mut self, site: &Site) -> Result<NodeId> {
        let ([mut source, destination], mut rest) = site.leading()?;
        let tiles = site.op.attributes.required("static_inner_tiles", Attribute::integers)?;
        let has_fill = rest.len() > tiles.iter().filter(|&&tile| tile == DYNAMIC).count();
        let fill = if has_fill { rest.split_off_first() } else { None };
        let axes = self.packing(site, source, destination, rest)?;

        let widths = axes.iter().zip(&self.builder[source].shape).map(|(axis, extent)| (0, axis.padded - extent));
        let widths: Vec<(usize, usize)> = widths.collect();
        if widths.iter().any(|width| width.1 > 0) {
            let ty = self.builder.type_of(source);
            let fill = *fill.ok_or_else(|| error!(Value, "a {ty} has partial tiles, so it needs a padding_value"))?;
            source = self.builder.pad_exact(source, &widths, fill)?;
        }
        let index = |axis: &PackedAxis| {
            let mut index = Affine::stepped(axis.outer, axis.tile as i64, 0);
            axis.inner.inspect(|&inner| index.add_term(inner, 1));
            index
        };
        let shape = self.builder[destination].shape.clone();
        Ok(self.builder.view(source, &shape, axes.iter().map(index).collect())?)
    }

    pub(super) fn unpack(&mut self, site: &Site) -> Result<NodeId> {
        let ([source, destination], tiles) = site.leading()?;
        let axes = self.packing(site, destination, source, tiles)?;
        let order = axes.iter().flat_map(|axis| [Some(axis.outer), axis.inner]).flatten();
        let order: Vec<i64> = order.map(|axis| axis as i64).collect();
        let interleaved = self.builder.rearrange(source, |view| view.permute_dims(&order))?;
        let padded =
            self.builder.reshape_exact(interleaved, &axes.iter().map(|axis| axis.padded).collect::<Shape>())?;
        Ok(self.builder.view_of(padded, &View::whole(&self.builder[destination].shape))?)
    }

    fn packing(&mut self, site: &Site, plain: NodeId, packed: NodeId, mut tiles: &[NodeId]) -> Result<Vec<PackedAxis>> {
        let tiles = sizes(&self.mixed(site, "static_inner_tiles", &mut tiles)?)?;
        let (extents, shape) = (&self.builder[plain].shape, &self.builder[packed].shape);
        let (attributes, rank) = (&site.op.attributes, extents.len());
        let tiled = attributes.required("inner_dims_pos", Attribute::sizes)?;
        let order = attributes.optional("outer_dims_perm", Attribute::sizes)?.filter(|order| !order.is_empty());
        let order = order.unwrap_or_else(|| (0..rank).collect());
        let is_valid = are_distinct(&tiled, rank) && tiled.len() == tiles.len();
        ensure!(is_valid, Value, "inner_dims_pos {tiled:?} must name a different axis under {rank} for each tile");
        ensure!(are_distinct(&order, rank) && order.len() == rank, Value, "{order:?} is no order of {rank} axes");

        let mismatch = || {
            let (plain, packed) = (self.builder.type_of(plain), self.builder.type_of(packed));
            error!(Value, "a {packed} is not a {plain} in tiles of {tiles:?}")
        };
        if shape.get(rank..) != Some(&tiles) {
            return Err(mismatch());
        }
        let packed_axis = |axis: usize| {
            let outer = order.iter().position(|&placed| placed == axis)?;
            let inner = tiled.iter().position(|&placed| placed == axis).map(|at| rank + at);
            let tile = inner.map_or(1, |inner| shape[inner]);
            let padded = shape[outer] * tile;
            (padded >= extents[axis]).then_some(PackedAxis { outer, inner, tile, padded })
        };
        (0..rank).map(packed_axis).collect::<Option<_>>().ok_or_else(mismatch)
    }
}
