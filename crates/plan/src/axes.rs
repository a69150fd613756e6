//! The loop axes of a kernel.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use lanefold_graph::Affine;

/// What a loop axis runs over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Positions that are independent of each other.
    Kept,
    /// Positions that the group's reductions run over. A norm's result has these axes too.
    Row,
    /// Positions of a reduction nested inside each position of a row.
    Inner,
    /// Positions in the source of a window reduction.
    Source,
    /// The parts into which the scheduler has split a reduced axis.
    Part,
}

/// One loop axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The number of positions.
    pub extent: usize,
    /// What they are.
    pub role: Role,
}

/// A set of axis numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AxisSet(u128);

impl AxisSet {
    /// Axis numbers stay below this.
    pub const CAPACITY: usize = 128;

    /// The set that holds only `axis`.
    pub fn of(axis: usize) -> Self {
        Self(1 << axis)
    }

    /// The axes that `affine` depends on.
    pub fn in_affine(affine: &Affine) -> Self {
        affine.terms().iter().map(|term| term.0).collect()
    }

    /// Whether `axis` is in the set.
    pub fn contains(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    /// Whether the set has no axis.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether every axis is also in `other`.
    pub fn is_within(self, other: Self) -> bool {
        (self - other).is_empty()
    }

    /// Whether some axis is also in `other`.
    pub fn meets(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    /// The axes, rising.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..Self::CAPACITY - self.0.leading_zeros() as usize).filter(move |&axis| self.contains(axis))
    }
}

impl FromIterator<usize> for AxisSet {
    fn from_iter<I: IntoIterator<Item = usize>>(axes: I) -> Self {
        axes.into_iter().fold(Self(0), |set, axis| set | Self::of(axis))
    }
}

impl BitOr for AxisSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for AxisSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for AxisSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for AxisSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
