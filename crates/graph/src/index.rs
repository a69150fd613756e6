//! Affine index arithmetic, shared by views in the graph and by loop nests.

use smallvec::{SmallVec, smallvec};

/// For each axis of a source tensor, its index as a function of the reader's axes.
pub type IndexMap = Vec<Affine>;

/// `offset + Σ coefficient * axis`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affine {
    /// The constant part.
    pub offset: i64,
    /// Sorted by axis, with no zero coefficient, so that equal functions compare equal.
    terms: SmallVec<[(usize, i64); 2]>,
}

impl Affine {
    /// The function that is always `offset`.
    pub fn constant(offset: i64) -> Self {
        Self { offset, terms: SmallVec::new() }
    }

    /// The index along `axis` itself.
    pub fn axis(axis: usize) -> Self {
        Self { offset: 0, terms: smallvec![(axis, 1)] }
    }

    /// `offset + step * axis`.
    pub fn stepped(axis: usize, step: i64, offset: i64) -> Self {
        let mut affine = Self::constant(offset);
        affine.add_term(axis, step);
        affine
    }

    /// Where the element at `map` lies in a tensor with these strides.
    pub fn address(map: &[Affine], strides: &[i64]) -> Self {
        let mut address = Self::default();
        map.iter().zip(strides).for_each(|(index, &stride)| address.add_scaled(index, stride));
        address
    }

    /// The `(axis, coefficient)` pairs, by rising axis.
    pub fn terms(&self) -> &[(usize, i64)] {
        &self.terms
    }

    /// The coefficient of `axis`, zero where it does not appear.
    pub fn coefficient(&self, axis: usize) -> i64 {
        self.terms.iter().find(|term| term.0 == axis).map_or(0, |term| term.1)
    }

    /// Adds `coefficient * axis`.
    pub fn add_term(&mut self, axis: usize, coefficient: i64) {
        match self.terms.binary_search_by_key(&axis, |term| term.0) {
            Ok(at) if self.terms[at].1 == -coefficient => drop(self.terms.remove(at)),
            Ok(at) => self.terms[at].1 += coefficient,
            Err(at) if coefficient != 0 => self.terms.insert(at, (axis, coefficient)),
            Err(_) => {}
        }
    }

    /// Adds `scale * other`.
    pub fn add_scaled(&mut self, other: &Affine, scale: i64) {
        self.offset += other.offset * scale;
        for &(axis, coefficient) in other.terms() {
            self.add_term(axis, coefficient * scale);
        }
    }

    /// This function with each axis `a` replaced by `axes[a]`.
    pub fn compose(&self, axes: &[Affine]) -> Affine {
        let mut result = Self::constant(self.offset);
        for &(axis, coefficient) in self.terms() {
            result.add_scaled(&axes[axis], coefficient);
        }
        result
    }

    /// Whether every value is in `0..extent` while the axes run over `domain`. No coefficient makes this overflow.
    pub fn stays_inside(&self, domain: &[usize], extent: usize) -> bool {
        let reaches = self.terms.iter().map(|&(axis, step)| i128::from(step) * (domain[axis] as i128 - 1));
        let end = |side: fn(i128, i128) -> i128| {
            reaches.clone().fold(i128::from(self.offset), |end, reach| end.saturating_add(side(reach, 0)))
        };
        domain.contains(&0) || (end(i128::min) >= 0 && end(i128::max) < extent as i128)
    }

    /// The least and greatest values while each axis runs over `0..extent(axis)`.
    pub fn bounds(&self, extent: impl Fn(usize) -> usize) -> (i64, i64) {
        self.terms.iter().fold((self.offset, self.offset), |(least, greatest), &(axis, coefficient)| {
            let reach = coefficient * extent(axis).saturating_sub(1) as i64;
            (least + reach.min(0), greatest + reach.max(0))
        })
    }
}
