//! Recognises a blank tensor that is filled slice by slice as a concatenation, which needs no kernel for each slice.

use smallvec::SmallVec;

use crate::{Affine, Builder, Node, NodeId, Op, Result, Shape, View};

/// The most slices that are joined. Each update looks back over this many, which keeps building linear.
const MAX_SLICES: usize = 64;

/// A value that is written to the positions `start + i * step` along one axis, and to all of every other.
struct Slice {
    value: NodeId,
    axis: usize,
    start: usize,
    step: usize,
    count: usize,
}

impl Builder {
    /// `node`, as a concatenation if it is the last of some updates that tile a splat along one axis.
    pub fn joined(&mut self, node: NodeId) -> Result<NodeId> {
        let Some(mut slices) = self.slices_that_fill(&self[node]) else { return Ok(node) };
        let update = self[node].clone();
        slices.sort_unstable_by_key(|slice| slice.start);
        let (axis, ends) = (slices[0].axis, slices.iter().map(|slice| slice.start + slice.count));
        let are_adjacent = slices.iter().all(|slice| slice.axis == axis && (slice.step == 1 || slice.count == 1))
            && slices[1..].iter().zip(ends).all(|(slice, end)| slice.start == end);
        let are_interleaved = slices.iter().enumerate().all(|(turn, slice)| {
            (slice.axis, slice.start, slice.step, slice.count) == (axis, turn, slices.len(), slices[0].count)
        });
        if !(are_adjacent || (are_interleaved && update.shape.len() < crate::MAX_RANK)) {
            return Ok(node);
        }

        // Interleaved slices are joined along a new axis, which then merges with their own.
        let part = |slice: &Slice| {
            let mut shape = update.shape.clone();
            shape[axis] = slice.count;
            if !are_adjacent {
                shape.insert(axis + 1, 1);
            }
            self.reshape_exact(slice.value, &shape)
        };
        let parts: Vec<NodeId> = slices.iter().map(part).collect::<Result<_>>()?;
        let joined = self.concat_exact(&parts, axis + usize::from(!are_adjacent))?;
        let joined = self.reshape_exact(joined, &update.shape)?;
        if !update.dtype.is_half() {
            return Ok(joined);
        }
        // An update rounds 16-bit values, and a concatenation does not.
        let blank = self.constant(joined, 0.0)?;
        self.update(blank, joined, View::whole(&update.shape).map)
    }

    /// The slices that are written up to `last`, if they have as many elements as it and nothing read it meanwhile.
    fn slices_that_fill(&self, last: &Node) -> Option<Vec<Slice>> {
        let mut writes: SmallVec<[&Node; 8]> = SmallVec::new();
        let (mut write, mut unwritten) = (last, last.elements());
        loop {
            let (value, background) = match (&write.op, &write.operands[..]) {
                (Op::Update(_), &[base, value]) => (value, base),
                (Op::Pad(_), &[value, fill]) => (value, fill),
                _ => return None,
            };
            // A contraction stores straight into its slice, but would be copied into a concatenation.
            if matches!(self[value].op, Op::Contract(_)) {
                return None;
            }
            writes.push(write);
            unwritten = unwritten.checked_sub(self[value].elements())?;
            write = &self[background];
            if matches!(write.op, Op::Splat(_)) {
                break;
            }
            if self.is_read(background) || writes.len() == MAX_SLICES {
                return None;
            }
        }
        (unwritten == 0).then(|| writes.into_iter().map(|write| self.slice_of(write)).collect())?
    }

    /// What the update or pad `write` puts in place, if that is a slice with its axes in their order.
    fn slice_of(&self, write: &Node) -> Option<Slice> {
        let (value, map) = match &write.op {
            Op::Update(map) => (write.operands[1], map.clone()),
            Op::Pad(offsets) => {
                let moved = |(axis, &offset)| Affine::stepped(axis, 1, offset as i64);
                (write.operands[0], offsets.iter().enumerate().map(moved).collect())
            }
            _ => return None,
        };
        let own = &self[value].shape;
        let axes = map.iter().flat_map(Affine::terms).map(|term| term.0);
        let is_in_order =
            axes.is_sorted_by(|a, b| a < b) && map.iter().all(|index| matches!(index.terms(), [] | [(_, 1..)]));
        let counts: Shape = map.iter().map(|index| index.terms().first().map_or(1, |term| own[term.0])).collect();
        let mut partial = (0..map.len()).filter(|&axis| counts[axis] != write.shape[axis]);
        let axis = partial.next().filter(|_| is_in_order && partial.next().is_none())?;
        let step = map[axis].terms().first().map_or(1, |term| term.1 as usize);
        Some(Slice { value, axis, start: map[axis].offset as usize, step, count: counts[axis] })
    }
}
