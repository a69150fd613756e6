//! The geometry of windows along one axis, for every machine: which source positions a tile of results needs.

use std::ops::Range;

use lanefold_graph::WindowSpan;

use crate::{Group, WindowDim};

/// The windows along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    /// How a result position gives its window.
    pub span: WindowSpan,
    /// The extent of the source.
    pub sources: usize,
    /// The extent of the result.
    pub results: usize,
}

/// One end of the window of result `i`: `(scale * i + offset) / divisor`. It is data so that kernels can compute it too.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub scale: i64,
    pub offset: i64,
    /// One wherever the dividend can be negative.
    pub divisor: i64,
}

impl Edge {
    /// Its source position for `result`.
    pub fn at(self, result: usize) -> i64 {
        (self.scale * result as i64 + self.offset) / self.divisor
    }
}

impl Windows {
    /// The windows of `dim`, an axis of the window reduction in `group`.
    pub fn of(group: &Group, dim: WindowDim) -> Self {
        Self { span: dim.span, sources: group.axes[dim.source].extent, results: group.axes[dim.result].extent }
    }

    /// The first position of a window, and the one after its last.
    pub fn edges(self) -> [Edge; 2] {
        let (scale, divisor, offsets) = match self.span {
            WindowSpan::Sliding { stride, padding, .. } => {
                (stride, 1, [0, self.reach() as i64].map(|tap| tap - padding as i64))
            }
            WindowSpan::Adaptive => (self.sources, self.results, [0, (self.sources + self.results - 1) as i64]),
        };
        offsets.map(|offset| Edge { scale: scale as i64, offset, divisor: divisor as i64 })
    }

    /// The source positions that a tile of `results`, which is not empty, needs. Those outside the source are padding.
    pub fn region(self, results: Range<usize>) -> Range<i64> {
        let [first, end] = self.edges();
        first.at(results.start)..end.at(results.end - 1)
    }

    /// The length of the longest region of `tile` results.
    pub fn region_length(self, tile: usize) -> usize {
        match self.span {
            WindowSpan::Sliding { stride, .. } => (tile - 1) * stride + self.reach(),
            WindowSpan::Adaptive => ((tile * self.sources).div_ceil(self.results) + 1).min(self.sources),
        }
    }

    /// The most elements in a window.
    pub fn size(self) -> usize {
        match self.span {
            WindowSpan::Sliding { size, .. } => size,
            WindowSpan::Adaptive => self.region_length(1),
        }
    }

    /// The step between the elements of a window.
    pub fn dilation(self) -> usize {
        if let WindowSpan::Sliding { dilation, .. } = self.span { dilation } else { 1 }
    }

    /// The step between windows, or for adaptive ones the longest.
    pub fn stride(self) -> usize {
        if let WindowSpan::Sliding { stride, .. } = self.span { stride } else { self.sources.div_ceil(self.results) }
    }

    /// The most positions from the start of a window to its end.
    pub fn reach(self) -> usize {
        (self.size() - 1) * self.dilation() + 1
    }

    /// The positions that neighbouring windows have in common.
    pub fn overlap(self) -> usize {
        self.reach().saturating_sub(self.stride())
    }

    /// The results whose windows hold no padding.
    pub fn interior(self) -> Range<usize> {
        let WindowSpan::Sliding { stride, padding, .. } = self.span else { return 0..self.results };
        let end = (self.sources + padding).checked_sub(self.reach()).map_or(0, |room| room / stride + 1);
        let end = end.min(self.results);
        padding.div_ceil(stride).min(end)..end
    }
}
