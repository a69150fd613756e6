//! Recognises padding and concatenation that are spelt as slices inserted into a blank tensor.

use lanefold_graph::{Node, NodeId, Op, Shape};

use super::Lowering;
use super::emit::Emit;
use crate::Result;

/// A concatenation is rebuilt at each insertion, so longer ones stay updates to keep reading linear.
const MAX_PARTS: usize = 64;

impl Lowering<'_> {
    /// `base` with the block `value` at `offsets`, if that is a pad or a concatenation.
    pub(super) fn assembled(&mut self, base: NodeId, value: NodeId, offsets: &[usize]) -> Result<Option<NodeId>> {
        let (whole, block) = (self.builder[base].shape.clone(), self.builder[value].shape.clone());
        let after = |axis: usize| whole[axis] - offsets[axis] - block[axis];
        if let Some(fill) = self.builder.splat_value(base) {
            let widths: Vec<(usize, usize)> = (0..whole.len()).map(|axis| (offsets[axis], after(axis))).collect();
            let fill = self.builder.splat(fill, &[])?;
            return Ok(Some(self.builder.pad_exact(value, &widths, fill)?));
        }
        let Some(axis) = only_difference(&whole, &block) else { return Ok(None) };
        let (mut parts, mut start) = (self.parts(base, axis)?, 0);
        for (number, &part) in parts.iter().enumerate().filter(|_| parts.len() < MAX_PARTS) {
            let end = start + self.builder[part].shape[axis];
            if self.builder.splat_value(part).is_some() && start <= offsets[axis] && offsets[axis] + block[axis] <= end
            {
                let before = self.resized(part, &whole, axis, offsets[axis] - start)?;
                let after = self.resized(part, &whole, axis, end - offsets[axis] - block[axis])?;
                parts.splice(number..=number, [before, value, after]);
                return Ok(Some(self.builder.concat_exact(&parts, axis)?));
            }
            start = end;
        }
        Ok(None)
    }

    /// The tensors that `node` joins along `axis`, if it is a concatenation or a pad along that one.
    fn parts(&mut self, node: NodeId, axis: usize) -> Result<Vec<NodeId>> {
        let Node { op, operands, shape, .. } = self.builder[node].clone();
        Ok(match op {
            Op::Concat(own) if own == axis => operands.to_vec(),
            Op::Pad(before) if only_difference(&shape, &self.builder[operands[0]].shape) == Some(axis) => {
                let after = shape[axis] - before[axis] - self.builder[operands[0]].shape[axis];
                let [before, after] =
                    [before[axis], after].map(|extent| self.resized(operands[1], &shape, axis, extent));
                vec![before?, operands[0], after?]
            }
            _ => Vec::new(),
        })
    }

    /// The one value of `filler` in `shape`, but with this `extent` along `axis`.
    fn resized(&mut self, filler: NodeId, shape: &[usize], axis: usize, extent: usize) -> Result<NodeId> {
        let (mut shape, value) = (Shape::from(shape), self.builder.narrow(filler)?);
        shape[axis] = extent;
        self.builder.widen(value, &shape)
    }
}

/// The axis along which two shapes differ, if there is exactly one.
fn only_difference(a: &[usize], b: &[usize]) -> Option<usize> {
    let mut axes = (0..a.len()).filter(|&axis| a[axis] != b[axis]);
    axes.next().filter(|_| axes.next().is_none())
}
