//! The operations that join, cut, extend and repeat tensors.

use super::Operand;
use super::axes::resolve_axis;
use super::indexing::slice_positions;
use crate::error::{ensure, error};
use crate::layout::without_axes;
use crate::{Builder, MAX_NODES, NodeId, Result, Shape, Tuple};

/// What [`Builder::pad`] puts around a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PadMode {
    /// One value.
    Constant(Operand),
    /// The nearest element.
    Edge,
    /// The mirror image about the outermost element.
    Reflect,
    /// The mirror image about the edge, in which the outermost element repeats.
    Symmetric,
    /// The elements from the other end.
    Wrap,
}

impl Builder {
    /// `parts` joined along an axis, or without one as vectors.
    pub fn concat(&mut self, parts: &[Operand], axis: Option<i64>) -> Result<NodeId> {
        let mut parts = self.promote_parts("concat", parts)?;
        if axis.is_none() {
            parts = parts.into_iter().map(|part| self.ravel(part)).collect::<Result<_>>()?;
        }
        self.join("concat", &parts, axis.unwrap_or(0))
    }

    /// `parts`, which have one shape, joined along a new axis.
    pub fn stack(&mut self, parts: &[Operand], axis: i64) -> Result<NodeId> {
        let parts = self.promote_parts("stack", parts)?;
        let mut shape = self[parts[0]].shape.clone();
        if let Some(other) = parts.iter().map(|&part| &self[part].shape).find(|&other| *other != shape) {
            return Err(error!(Value, "stack: shapes {} and {} differ", Tuple(&shape), Tuple(other)));
        }
        shape.push(1);
        let axis = resolve_axis("stack", axis, &shape)?;
        shape[axis..].rotate_right(1);
        let parts = parts.into_iter().map(|part| self.reshape_exact(part, &shape)).collect::<Result<Vec<_>>>()?;
        self.concat_exact(&parts, axis)
    }

    /// `parts` joined along their second axis, or the only one of vectors.
    pub fn hstack(&mut self, parts: &[Operand]) -> Result<NodeId> {
        let parts = self.promote_parts("hstack", parts)?;
        let parts = parts.into_iter().map(|part| self.at_least(part, 1)).collect::<Result<Vec<_>>>()?;
        self.join("hstack", &parts, (self[parts[0]].shape.len() > 1).into())
    }

    /// `parts` joined along their first axis, with vectors as rows.
    pub fn vstack(&mut self, parts: &[Operand]) -> Result<NodeId> {
        let parts = self.promote_parts("vstack", parts)?;
        let parts = parts.into_iter().map(|part| self.at_least(part, 2)).collect::<Result<Vec<_>>>()?;
        self.join("vstack", &parts, 0)
    }

    /// `x` with leading axes of extent one added until it has `rank` axes.
    fn at_least(&mut self, x: NodeId, rank: usize) -> Result<NodeId> {
        let own = &self[x].shape;
        let shape: Shape = std::iter::repeat_n(1, rank.saturating_sub(own.len())).chain(own.iter().copied()).collect();
        self.reshape_exact(x, &shape)
    }

    /// `x` cut before each of these positions along an axis.
    fn split_at(&mut self, x: NodeId, positions: &[i64], axis: i64) -> Result<Vec<NodeId>> {
        let axis = resolve_axis("split", axis, &self[x].shape)?;
        let bounds = positions.iter().copied().map(Some);
        let pieces = [None].into_iter().chain(bounds.clone()).zip(bounds.chain([None]));
        let cut = |(start, stop)| {
            let (first, count) = slice_positions(start, stop, 1, self[x].shape[axis]);
            self.run_along(x, axis, first, 1, count)
        };
        pieces.map(cut).collect()
    }

    /// `x` cut into equal pieces along an axis.
    pub fn split(&mut self, x: NodeId, pieces: i64, axis: i64) -> Result<Vec<NodeId>> {
        let shape = &self[x].shape;
        let extent = shape[resolve_axis("split", axis, shape)?] as i64;
        let is_even = pieces > 0 && extent % pieces == 0;
        ensure!(is_even, Value, "split: axis {axis} of shape {} does not divide into {pieces} pieces", Tuple(shape));
        self.array_split(x, pieces, axis)
    }

    /// `x` cut into pieces along an axis, of which the first may be longer by one.
    pub fn array_split(&mut self, x: NodeId, pieces: i64, axis: i64) -> Result<Vec<NodeId>> {
        let extent = self[x].shape[resolve_axis("array_split", axis, &self[x].shape)?] as i64;
        ensure!(pieces > 0, Value, "array_split: the number of pieces must be positive, not {pieces}");
        ensure!(
            pieces < MAX_NODES as i64,
            Limit,
            "array_split: {pieces} pieces are past the limit of {MAX_NODES} operations"
        );
        let positions: Vec<i64> =
            (1..pieces).map(|piece| piece * (extent / pieces) + piece.min(extent % pieces)).collect();
        self.split_at(x, &positions, axis)
    }

    /// `x` extended before and after each axis. One pair of widths serves for every axis.
    pub fn pad(&mut self, x: NodeId, widths: &[(i64, i64)], mode: PadMode) -> Result<NodeId> {
        let (shape, count) = (self[x].shape.clone(), widths.len());
        ensure!(count == 1 || count == shape.len(), Value, "pad: {count} pairs of widths for shape {}", Tuple(&shape));
        ensure!(
            widths.iter().all(|width| width.0.min(width.1) >= 0),
            Value,
            "pad: widths {widths:?} must not be negative"
        );
        let widths: Vec<_> =
            widths.iter().cycle().take(shape.len()).map(|width| (width.0 as usize, width.1 as usize)).collect();
        if let PadMode::Constant(fill) = mode {
            let fill = self.coerce("pad", fill, self[x].dtype)?;
            return self.pad_exact(x, &widths, fill);
        }
        let mut padded = widths.into_iter().enumerate().filter(|axis| axis.1 != (0, 0));
        padded.try_fold(x, |x, (axis, (before, after))| {
            let extent = shape[axis] as i64;
            ensure!(
                extent > 0,
                Value,
                "pad: only a constant can extend the empty axis {axis} of shape {}",
                Tuple(&shape)
            );
            let (left, last) = (before as i64, extent - 1);
            // Where each border starts in `x`, its step, and the widest that one piece of `x` can make it.
            let (starts, step, widest) = match mode {
                PadMode::Reflect if extent > 1 => ([left, last - 1], -1, last),
                PadMode::Symmetric => ([left - 1, last], -1, extent),
                PadMode::Wrap => ([extent - left, 0], 1, extent),
                _ => ([0, last], 0, i64::MAX),
            };
            if before.max(after) as i64 > widest {
                return self.pad_periodically(x, axis, (before, after), mode);
            }
            let parts = [
                self.run_along(x, axis, starts[0], step, before)?,
                x,
                self.run_along(x, axis, starts[1], step, after)?,
            ];
            self.concat_exact(&parts, axis)
        })
    }

    /// `x` with each element repeated along an axis, or without one as a vector.
    ///
    /// `counts` has one entry for all elements, or one for each.
    pub fn repeat(&mut self, x: NodeId, counts: &[i64], axis: Option<i64>) -> Result<NodeId> {
        let (x, axis) = self.along_or_ravelled("repeat", x, axis)?;
        let shape = &self[x].shape;
        ensure!(counts.iter().all(|&count| count >= 0), Value, "repeat: counts must not be negative");
        if let &[count] = counts {
            return self.repeat_axis(x, axis, axis + 1, count as usize);
        }
        let given = counts.len();
        ensure!(given == shape[axis], Value, "repeat: {given} counts for axis {axis} of shape {}", Tuple(shape));
        let runs = counts.iter().enumerate().map(|(at, &count)| self.run_along(x, axis, at as i64, 0, count as usize));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        if runs.is_empty() { Ok(x) } else { self.concat_exact(&runs, axis) }
    }

    /// The whole of `x`, repeated so many times along each trailing axis.
    pub fn tile(&mut self, x: NodeId, counts: &[i64]) -> Result<NodeId> {
        ensure!(counts.iter().all(|&count| count >= 0), Value, "tile: counts {} must not be negative", Tuple(counts));
        let x = self.at_least(x, counts.len())?;
        let mut axes = (self[x].shape.len() - counts.len()..).zip(counts);
        axes.try_fold(x, |x, (axis, &count)| self.repeat_axis(x, axis, axis, count as usize))
    }

    /// `x` shifted along each `(shift, axis)`, with what leaves one end entering at the other.
    ///
    /// Without an axis, the shift is along the row-major order.
    pub fn roll(&mut self, x: NodeId, shifts: &[(i64, Option<i64>)]) -> Result<NodeId> {
        let shape = self[x].shape.clone();
        shifts.iter().try_fold(x, |x, &(shift, axis)| {
            let (x, axis) = self.along_or_ravelled("roll", x, axis)?;
            let extent = self[x].shape[axis];
            let moved = shift.rem_euclid(extent.max(1) as i64) as usize;
            let stays = extent - moved;
            let parts = [self.run_along(x, axis, stays as i64, 1, moved)?, self.run_along(x, axis, 0, 1, stays)?];
            let rolled = self.concat_exact(&parts, axis)?;
            self.reshape_exact(rolled, &shape)
        })
    }

    /// Borders so wide that they repeat the axis, read through computed positions.
    fn pad_periodically(
        &mut self,
        x: NodeId,
        axis: usize,
        (before, after): (usize, usize),
        mode: PadMode,
    ) -> Result<NodeId> {
        let extent = self[x].shape[axis];
        // The period, and the sum of two positions in it that mirror each other.
        let (period, mirror) = match mode {
            PadMode::Reflect => (2 * extent - 2, Some(2 * extent - 2)),
            PadMode::Symmetric => (2 * extent, Some(2 * extent - 1)),
            _ => (extent, None),
        };
        let int = |value: usize| Operand::Int(value as i128);
        let places = self.iota(&[extent.saturating_add(before).saturating_add(after)], 0)?;
        let unbounded = self.elementwise("subtract", &[places.into(), int(before)])?;
        let mut positions = self.elementwise("remainder", &[unbounded.into(), int(period)])?;
        if let Some(mirror) = mirror {
            let mirrored = self.elementwise("subtract", &[int(mirror), positions.into()])?;
            positions = self.elementwise("minimum", &[positions.into(), mirrored.into()])?;
        }
        self.take(x, positions, Some(axis as i64))
    }

    /// Makes `axis` longer by the factor `count`, through a new axis at `place` that merges with it.
    fn repeat_axis(&mut self, x: NodeId, axis: usize, place: usize, count: usize) -> Result<NodeId> {
        let (mut wide, mut merged) = (self[x].shape.clone(), self[x].shape.clone());
        wide.insert(place, count);
        let repeated = self.unreduce(x, &[place], &wide)?;
        merged[axis] *= count;
        self.reshape_exact(repeated, &merged)
    }

    fn promote_parts(&mut self, name: &str, parts: &[Operand]) -> Result<Vec<NodeId>> {
        ensure!(!parts.is_empty(), Value, "{name}: needs at least one tensor");
        let dtype = self.result_type(parts);
        parts.iter().map(|&part| self.coerce(name, part, dtype)).collect()
    }

    fn join(&mut self, name: &str, parts: &[NodeId], axis: i64) -> Result<NodeId> {
        let first = &self[parts[0]].shape;
        ensure!(!first.is_empty(), Value, "{name}: a tensor of shape () has no axis to join along");
        let axis = resolve_axis(name, axis, first)?;
        for other in parts.iter().map(|&part| &self[part].shape) {
            let fits = other.len() == first.len() && without_axes(other, &[axis]) == without_axes(first, &[axis]);
            ensure!(fits, Value, "{name}: shapes {} and {} differ outside axis {axis}", Tuple(first), Tuple(other));
        }
        self.concat_exact(parts, axis)
    }
}
