//! Lays temporary buffers out in one block of memory, reusing the space of those that are no longer needed.

use cranelift_entity::SecondaryMap;

use crate::{BUFFER_ALIGNMENT, Buffer, BufferId, Buffers};

/// Where each temporary lies within one allocation.
#[derive(Clone, Debug, Default)]
pub struct Arena {
    /// The size of the allocation.
    pub bytes: usize,
    /// The start of each temporary.
    pub offsets: SecondaryMap<BufferId, usize>,
}

impl Arena {
    /// Places the temporaries among `buffers`, given the buffers that each step touches, in the order of the steps.
    pub fn new<'a>(buffers: &Buffers, steps: impl Iterator<Item = &'a [BufferId]> + Clone) -> Self {
        let mut last_steps = SecondaryMap::<BufferId, usize>::new();
        for (step, touched) in steps.clone().enumerate() {
            touched.iter().for_each(|&buffer| last_steps[buffer] = step);
        }
        let size = |buffer| match buffers[buffer] {
            Buffer::Temporary(bytes) => Some(bytes.next_multiple_of(BUFFER_ALIGNMENT)),
            _ => None,
        };
        let mut arena = Self::default();
        let mut is_placed = SecondaryMap::<BufferId, bool>::new();
        // Free `(start, end)` ranges, rising and never adjacent.
        let mut free = vec![(0, usize::MAX)];
        for (step, touched) in steps.enumerate() {
            for &buffer in touched {
                let Some(bytes) = size(buffer).filter(|_| !is_placed[buffer]) else { continue };
                let gap = free.iter().position(|gap| gap.1 - gap.0 >= bytes).unwrap_or(free.len() - 1);
                (arena.offsets[buffer], is_placed[buffer]) = (free[gap].0, true);
                free[gap].0 = free[gap].0.saturating_add(bytes);
                arena.bytes = arena.bytes.max(free[gap].0);
                if free[gap].0 == free[gap].1 && gap + 1 < free.len() {
                    free.remove(gap);
                }
            }
            for &buffer in touched {
                let Some(bytes) = size(buffer).filter(|_| last_steps[buffer] == step) else { continue };
                last_steps[buffer] = usize::MAX;
                release(&mut free, arena.offsets[buffer], arena.offsets[buffer].saturating_add(bytes));
            }
        }
        arena
    }
}

fn release(free: &mut Vec<(usize, usize)>, start: usize, end: usize) {
    let first = free.partition_point(|gap| gap.1 < start);
    let after = free.partition_point(|gap| gap.0 <= end);
    let joined = free[first..after].iter().fold((start, end), |all, gap| (all.0.min(gap.0), all.1.max(gap.1)));
    free.splice(first..after, [joined]);
}
