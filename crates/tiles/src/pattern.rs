//! Strided runs of bytes: what a transfer moves, or a compute step touches.

use std::fmt;
use std::ops::Range;

use lanefold_graph::Affine;
use smallvec::SmallVec;

use crate::chip::Descriptor;

/// One dimension of a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim {
    pub count: usize,
    /// In bytes.
    pub stride: i64,
}

/// A run of bytes at each position of some dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub offset: i64,
    pub run: usize,
    /// Innermost first.
    pub dims: SmallVec<[Dim; 3]>,
    /// How many of `dims` one descriptor covers. The core walks the others, and issues a descriptor at each position.
    pub described: usize,
}

impl Pattern {
    /// One run.
    pub fn linear(offset: i64, run: usize) -> Self {
        Self { offset, run, dims: SmallVec::new(), described: 0 }
    }

    /// The same elements, of this many `bytes`, in two layouts and from offset zero. They are visited in the order in
    /// which the first layout holds them, and it must have every axis that either has.
    pub fn pair(layouts: [&Affine; 2], extents: &[usize], bytes: usize) -> [Self; 2] {
        let mut axes: SmallVec<[(usize, i64); 6]> = layouts[0].terms().into();
        axes.retain(|term| extents[term.0] > 1);
        axes.sort_unstable_by_key(|term| term.1.abs());
        let mut pair = [Self::linear(0, bytes), Self::linear(0, bytes)];
        for (axis, _) in axes {
            let (count, strides) = (extents[axis], layouts.map(|layout| layout.coefficient(axis)));
            let continues = pair.iter().zip(strides).all(|(pattern, stride)| pattern.next_stride() == stride);
            for (pattern, stride) in pair.iter_mut().zip(strides) {
                match pattern.dims.last_mut() {
                    Some(dim) if continues => dim.count *= count,
                    None if continues => pattern.run *= count,
                    _ => pattern.dims.push(Dim { count, stride }),
                }
            }
        }
        pair
    }

    /// The stride of a dimension that would only continue the outermost one.
    fn next_stride(&self) -> i64 {
        self.dims.last().map_or(self.run as i64, |dim| dim.count as i64 * dim.stride)
    }

    /// The pattern, `bytes` further on.
    pub fn at(mut self, bytes: i64) -> Self {
        self.offset += bytes;
        self
    }

    /// The same set of bytes, in few and long runs.
    pub fn footprint(&self) -> Self {
        let mut dims = self.dims.clone();
        dims.sort_unstable_by_key(|dim| dim.stride.abs());
        let mut merged = Self::linear(self.bounds().start, self.run);
        for Dim { count, stride } in dims {
            let stride = stride.abs();
            match merged.dims.last_mut() {
                None if stride <= merged.run as i64 => merged.run += (count - 1) * stride as usize,
                Some(last) if stride % last.stride == 0 && stride / last.stride <= last.count as i64 => {
                    last.count += (count - 1) * (stride / last.stride) as usize;
                }
                _ => merged.dims.push(Dim { count, stride }),
            }
        }
        merged
    }

    /// From its lowest byte to its highest.
    pub fn bounds(&self) -> Range<i64> {
        let reaches = self.dims.iter().map(|dim| (dim.count as i64 - 1) * dim.stride);
        reaches.fold(self.offset..self.offset + self.run as i64, |all, by| all.start + by.min(0)..all.end + by.max(0))
    }

    /// Whether `other` has as many runs of the same length, along the same dimensions.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        self.run == other.run && self.dims.iter().map(|dim| dim.count).eq(other.dims.iter().map(|dim| dim.count))
    }

    /// Calls `visit` with the start of each run here, and with that of the same run of `other`, which has this shape.
    pub fn zip_runs(&self, other: &Self, visit: &mut impl FnMut(i64, i64)) {
        fn walk([a, b]: [&[Dim]; 2], [mut x, mut y]: [i64; 2], visit: &mut impl FnMut(i64, i64)) {
            let ([inner_a @ .., a], [inner_b @ .., b]) = (a, b) else { return visit(x, y) };
            for _ in 0..a.count {
                if inner_a.is_empty() {
                    visit(x, y)
                } else {
                    walk([inner_a, inner_b], [x, y], visit)
                }
                (x, y) = (x + a.stride, y + b.stride);
            }
        }
        walk([&self.dims, &other.dims], [self.offset, other.offset], visit);
    }

    /// Whether a DMA can address it: every run starts at a multiple of `alignment`, and each dimension rises.
    pub fn is_aligned(&self, alignment: usize) -> bool {
        let is_multiple = |bytes: i64| bytes % alignment as i64 == 0;
        is_multiple(self.offset) && self.dims.iter().all(|dim| dim.stride > 0 && is_multiple(dim.stride))
    }

    /// The most of its dimensions that one descriptor could cover.
    pub fn describable(&self, limits: Descriptor, word_bytes: usize) -> usize {
        let fits = |dim: &&Dim| dim.count <= limits.size && dim.stride as usize / word_bytes <= limits.stride;
        let most = if self.run.div_ceil(word_bytes) <= limits.size { limits.dimensions - 1 } else { 0 };
        self.dims.iter().take(most).take_while(fits).count()
    }

    /// The pattern, with descriptors that each cover as much as they can.
    pub fn within(self, limits: Descriptor, word_bytes: usize) -> Self {
        Self { described: self.describable(limits, word_bytes), ..self }
    }

    /// The descriptors that it takes.
    pub fn descriptors(&self) -> usize {
        self.dims[self.described..].iter().map(|dim| dim.count).product()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}: ", self.offset)?;
        self.dims.iter().rev().try_for_each(|dim| write!(f, "{} by {} x ", dim.count, dim.stride))?;
        write!(f, "{} bytes]", self.run)
    }
}
