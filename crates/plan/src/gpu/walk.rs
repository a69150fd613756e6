//! Makes walks, and shares the positions of results out over blocks.

use lanefold_graph::Result;

use super::{Digit, Vector, Walk};
use crate::{AxisSet, Choices, Group, Overrides, Role, Setting, Sharding};

/// Units of the innermost axis in a tile of width or block sharding, and positions of the others in the latter.
const BLOCK_WIDTH: usize = 32;
const BLOCK_HEIGHT: usize = 8;

impl Walk {
    /// The walk over `axes` in their own order, but with `fastest` innermost and in vectors of `lanes`.
    pub fn new(group: &Group, axes: AxisSet, fastest: Option<usize>, lanes: usize) -> Self {
        let fastest = fastest.filter(|&axis| axes.contains(axis));
        let digit = |axis: usize| Digit { axis, count: group.axes[axis].extent, step: 1 };
        let digits = axes.iter().filter(|&axis| Some(axis) != fastest).chain(fastest).map(digit).collect();
        Self { digits, ..Self::default() }.in_vectors(fastest, lanes)
    }

    /// This walk of single positions, in vectors of `lanes` along `axis` if it has that axis.
    pub(super) fn in_vectors(mut self, axis: Option<usize>, lanes: usize) -> Self {
        if let Some(digit) = self.digits.iter_mut().find(|digit| lanes > 1 && Some(digit.axis) == axis) {
            (digit.count, digit.step) = (digit.count.div_ceil(lanes), lanes);
            self.vector = Some(Vector { axis: digit.axis, lanes });
        }
        self
    }

    /// The number of units.
    pub fn units(&self) -> usize {
        self.tiles.iter().chain(&self.digits).fold(1, |units, digit| units.saturating_mul(digit.count))
    }

    /// The axes that it visits.
    pub fn axes(&self) -> AxisSet {
        self.digits.iter().map(|digit| digit.axis).collect()
    }

    /// Positions in a unit.
    pub fn lanes(&self) -> usize {
        self.vector.map_or(1, |vector| vector.lanes)
    }

    /// This walk, going tile by tile. An extent is rounded up to whole units.
    pub(super) fn tiled(mut self, extent: impl Fn(usize) -> usize) -> Self {
        for digit in &mut self.digits {
            let count = extent(digit.axis).div_ceil(digit.step);
            self.tiles.push(Digit { count: digit.count.div_ceil(count), step: count * digit.step, ..*digit });
            digit.count = count;
        }
        self
    }

    /// This walk in the order that a forced `tile` or sharding asks for. Records that, and the extents that a run of
    /// `units` covers along these axes and `others` gives along the rest.
    pub(super) fn sharded(
        self,
        group: &Group,
        (units, others): (usize, impl Fn(usize) -> usize),
        tile: Option<&[usize]>,
        forced: &Overrides,
        choices: &mut Choices,
    ) -> Self {
        let (sharding, fastest) = (forced.sharding.unwrap_or(Sharding::Height), self.digits.last().copied());
        let run = |axis: usize, height: usize| match fastest {
            Some(digit) if digit.axis == axis => (BLOCK_WIDTH * digit.step).min(group.axes[axis].extent),
            _ => height.min(group.axes[axis].extent),
        };
        let walk = match (tile, sharding) {
            (Some(tile), _) => self.tiled(|axis| tile.get(axis).copied().unwrap_or(1)),
            (None, Sharding::Height) => self,
            (None, Sharding::Width) => self.tiled(|axis| run(axis, usize::MAX)),
            (None, Sharding::Block) => self.tiled(|axis| run(axis, BLOCK_HEIGHT)),
        };
        let mut covered: Vec<usize> = (0..group.axes.len()).map(others).collect();
        let mut left = if walk.tiles.is_empty() { units } else { usize::MAX };
        for digit in walk.digits.iter().rev() {
            covered[digit.axis] = (left.min(digit.count) * digit.step).min(group.axes[digit.axis].extent);
            left = left.div_ceil(digit.count.max(1));
        }
        covered.truncate(own_axes(group));
        choices.note(
            forced,
            "tile",
            Setting::Extents(covered),
            "a block takes the next run of positions, of about this shape",
        );
        choices.note(forced, "sharding", Setting::Sharding(sharding), "runs follow the order of memory");
        walk
    }
}

/// How many axes the group had before any was split into parts.
fn own_axes(group: &Group) -> usize {
    group.axes.iter().filter(|axis| axis.role != Role::Part).count()
}

/// The forced tile, over the group's own axes.
pub(super) fn forced_tile(group: &Group, forced: &Overrides) -> Result<Option<Vec<usize>>> {
    forced.tile_within(&group.axes[..own_axes(group)].iter().map(|axis| axis.extent.max(1)).collect::<Vec<_>>())
}
