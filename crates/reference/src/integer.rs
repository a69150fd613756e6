//! The set of integers or booleans that an element may be.

use lanefold_graph::DType;

/// A best value, and the values around it that are correct too. They differ only downstream of a float.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Integer {
    pub value: i128,
    pub low: i128,
    pub high: i128,
    /// Bit `r` rules out the values that are `r` modulo 64, so that "3 or 900" does not admit all between them.
    pub excluded: u64,
}

/// The least and greatest values of an integer or boolean type.
pub(crate) fn range(dtype: DType) -> (i128, i128) {
    dtype.range().expect("the type is not a float").into_inner()
}

/// `x` reduced into the range of `dtype`; for `bool`, whether it is non-zero.
#[inline]
pub(crate) fn wrap(x: i128, dtype: DType) -> i128 {
    match dtype {
        DType::Bool => (x != 0).into(),
        DType::I8 => (x as i8).into(),
        DType::I16 => (x as i16).into(),
        DType::I32 => (x as i32).into(),
        DType::U8 => (x as u8).into(),
        DType::U16 => (x as u16).into(),
        DType::U32 => (x as u32).into(),
        DType::U64 => (x as u64).into(),
        _ => (x as i64).into(),
    }
}

#[inline]
fn residue(x: i128) -> u64 {
    1 << (x & 63)
}

impl Integer {
    #[inline]
    pub fn exact(value: i128) -> Self {
        Self::between(value, value, value)
    }

    #[inline]
    pub fn between(value: i128, low: i128, high: i128) -> Self {
        Self { value, low, high, excluded: 0 }
    }

    /// A boolean whose best value is `value`.
    pub fn truth(value: bool, may_be_false: bool, may_be_true: bool) -> Self {
        Self::between(value.into(), (!may_be_false).into(), may_be_true.into())
    }

    /// An element of which only the type is known.
    pub fn anything(value: i128, dtype: DType) -> Self {
        let (low, high) = range(dtype);
        Self::between(value, low, high)
    }

    #[inline]
    pub fn is_exact(self) -> bool {
        self.low == self.high
    }

    #[inline]
    pub fn contains(self, x: i128) -> bool {
        (self.low..=self.high).contains(&x) && self.excluded & residue(x) == 0
    }

    /// Every value in the set, rising.
    pub fn candidates(self) -> impl Iterator<Item = i128> + Clone {
        (self.low..=self.high).filter(move |&x| self.contains(x))
    }

    /// This element, grown to hold whatever `other` may be.
    pub fn or(self, other: Self) -> Self {
        let (low, high) = (self.low.min(other.low), self.high.max(other.high));
        let excluded = |x: Self| if x.is_exact() { !residue(x.value) } else { x.excluded };
        Self { value: self.value, low, high, excluded: if low == high { 0 } else { excluded(self) & excluded(other) } }
    }

    /// This element converted to `dtype`.
    pub fn wrapped(self, dtype: DType) -> Self {
        let value = wrap(self.value, dtype);
        if dtype == DType::Bool {
            return Self::truth(value != 0, self.contains(0), self.low != 0 || self.high != 0);
        }
        let (low, high) = (wrap(self.low, dtype), wrap(self.high, dtype));
        // Wrapping moves a value by a multiple of 256, which keeps its residue.
        let in_one_piece = self.high.checked_sub(self.low) == Some(high - low);
        let interval = if in_one_piece { Self::between(value, low, high) } else { Self::anything(value, dtype) };
        Self { excluded: self.excluded, ..interval }
    }
}
