//! Boxes of positions, and ways to divide them.

use std::ops::Range;

use lanefold_graph::Affine;
use lanefold_plan::AxisSet;
use smallvec::SmallVec;

/// A range along each axis.
pub type Region = SmallVec<[Range<usize>; 8]>;
/// A count along each axis.
pub type Extents = SmallVec<[usize; 8]>;

pub fn extents(region: &[Range<usize>]) -> Extents {
    region.iter().map(Range::len).collect()
}

pub fn volume(extents: &[usize], axes: AxisSet) -> usize {
    axes.iter().fold(1, |volume, axis| volume.saturating_mul(extents[axis]))
}

/// `function` at the first position of `region`.
pub fn at_origin(function: &Affine, region: &[Range<usize>]) -> i64 {
    function.terms().iter().fold(function.offset, |sum, &(axis, step)| sum + step * region[axis].start as i64)
}

/// The row-major layout of `axes`, given innermost first, for elements of this many `bytes`.
pub fn dense(axes: impl Iterator<Item = usize>, extents: &[usize], mut bytes: usize) -> Affine {
    let mut address = Affine::default();
    for axis in axes {
        address.add_term(axis, bytes as i64);
        bytes *= extents[axis];
    }
    address
}

/// The `number`th of `parts` runs of nearly equal length in `0..count`.
pub fn even_part(count: usize, parts: usize, number: usize) -> Range<usize> {
    let edge = |at: usize| at * (count / parts) + at.min(count % parts);
    edge(number)..edge(number + 1)
}

/// The `number`th run of `length` in `whole`, which is short or empty at the end.
pub fn nth_run(whole: &Range<usize>, length: usize, number: usize) -> Range<usize> {
    let edge = |at: usize| (whole.start + at * length).min(whole.end);
    edge(number)..edge(number + 1)
}

/// Sets `tile` along `axes` to one run of at most `most` positions in row-major order.
pub fn fill(tile: &mut [usize], extents: &[usize], axes: AxisSet, mut most: usize) {
    for axis in axes.iter().rev() {
        tile[axis] = most.clamp(1, extents[axis]);
        most /= extents[axis];
    }
}

/// The common part of two boxes, if they have one.
pub fn intersection(a: &[Range<usize>], b: &[Range<usize>]) -> Option<Region> {
    a.iter().zip(b).map(|(a, b)| Some(a.start.max(b.start)..a.end.min(b.end)).filter(|it| !it.is_empty())).collect()
}

/// Boxes that cover `outer` but for `inner`, which lies within it.
pub fn difference(outer: &[Range<usize>], inner: &[Range<usize>]) -> Vec<Region> {
    let (mut rest, mut boxes) = (Region::from(outer), Vec::new());
    for (axis, kept) in inner.iter().enumerate() {
        for side in [outer[axis].start..kept.start, kept.end..outer[axis].end].into_iter().filter(|it| !it.is_empty()) {
            rest[axis] = side;
            boxes.push(rest.clone());
        }
        rest[axis] = kept.clone();
    }
    boxes
}

/// The boxes, in order, that cover the positions `run` of a row-major grid of these `extents`.
pub fn covering(mut run: Range<usize>, extents: &[usize]) -> Vec<Region> {
    let mut boxes = Vec::new();
    while !run.is_empty() {
        let (mut region, mut inner, mut covered) = (Region::new(), 1, 0);
        for &extent in extents.iter().rev() {
            let start = run.start / inner % extent;
            let is_growing = region.is_empty() || covered == inner;
            let count = if is_growing { (run.len() / inner).min(extent - start) } else { 1 };
            region.insert(0, start..start + count);
            covered = if is_growing { count * inner } else { covered };
            inner *= extent;
        }
        run.start += covered;
        boxes.push(region);
    }
    boxes
}

/// The tiles of a region along some axes, in row-major order. None straddles a cut.
pub struct Tiling(SmallVec<[AxisTiles; 4]>);

struct AxisTiles {
    axis: usize,
    tile: usize,
    count: usize,
    segments: SmallVec<[Range<usize>; 1]>,
}

impl Tiling {
    pub fn new(region: &[Range<usize>], axes: AxisSet, tile: &[usize], cuts: &[Vec<usize>]) -> Self {
        let along = |axis: usize| {
            let (Range { mut start, end }, tile) = (region[axis].clone(), tile[axis]);
            let inside = cuts[axis].iter().copied().filter(|cut| (region[axis].start + 1..end).contains(cut));
            let segments: SmallVec<_> =
                inside.chain([end]).map(|cut| std::mem::replace(&mut start, cut)..cut).collect();
            AxisTiles {
                axis,
                tile,
                count: segments.iter().map(|it: &Range<_>| it.len().div_ceil(tile)).sum(),
                segments,
            }
        };
        Self(axes.iter().map(along).collect())
    }

    pub fn count(&self) -> usize {
        self.0.iter().fold(1, |count, along| count.saturating_mul(along.count))
    }

    /// Narrows `region` to the tile of this `number`.
    pub fn enter(&self, mut number: usize, region: &mut Region) {
        for along in self.0.iter().rev() {
            let mut at = number % along.count;
            number /= along.count;
            for segment in &along.segments {
                region[along.axis] = nth_run(segment, along.tile, at);
                let Some(rest) = at.checked_sub(segment.len().div_ceil(along.tile)) else { break };
                at = rest;
            }
        }
    }
}
