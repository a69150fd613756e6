//! The Rust values that operations accept as numbers, lists of integers, axes and subscripts.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use lanefold_graph::{DType, Error, ErrorKind, Index, ReduceOptions, Result, Shape, Tuple};

use super::Tensor;
use super::trace::TraceId;

/// A tensor or a number. A number is weak, as in Python: it takes the type of the tensors beside it.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug)]
pub enum Value {
    Tensor(Tensor),
    Bool(bool),
    Int(i128),
    Float(f64),
}

macro_rules! values {
    ($($variant:ident: $($source:ty),+;)*) => {$($(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)*};
}

values! {
    Tensor: Tensor;
    Bool: bool;
    Int: i8, i16, i32, i64, u8, u16, u32, u64;
    Float: f32, f64;
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self::Int(value as i128)
    }
}

/// An axis, an extent or a position.
pub trait Int: Copy {
    /// The value, or the nearest one that fits.
    fn to_i64(self) -> i64;
}

macro_rules! ints {
    ($($source:ty),*) => {$(
        impl Int for $source {
            fn to_i64(self) -> i64 {
                self.try_into().unwrap_or(i64::MAX)
            }
        }
    )*};
}

ints!(i32, i64, isize, usize);

/// One [`Int`], or an array, slice or vector of them.
pub trait Ints {
    /// The values.
    fn to_list(&self) -> Vec<i64>;
}

impl<I: Int> Ints for I {
    fn to_list(&self) -> Vec<i64> {
        vec![self.to_i64()]
    }
}

impl<I: Int> Ints for &[I] {
    fn to_list(&self) -> Vec<i64> {
        self.iter().map(|value| value.to_i64()).collect()
    }
}

impl<I: Int, const N: usize> Ints for [I; N] {
    fn to_list(&self) -> Vec<i64> {
        self.as_slice().to_list()
    }
}

impl<I: Int> Ints for Vec<I> {
    fn to_list(&self) -> Vec<i64> {
        self.as_slice().to_list()
    }
}

/// `extents` as a shape, for the operation `name`.
pub(super) fn to_shape(name: &str, extents: &[i64]) -> Result<Shape> {
    let shape = extents.iter().map(|&extent| usize::try_from(extent)).collect::<Result<_, _>>();
    shape.map_err(|_| Error::new(ErrorKind::Value, format!("{name}: shape {} has a negative extent", Tuple(extents))))
}

/// What a reduction runs over: an axis, a list of them, or `..` for all.
#[derive(Clone, Debug)]
#[must_use]
pub struct Over(pub(super) ReduceOptions);

/// These axes, to be given options: `x.var(over(0).correction(1.0))`.
pub fn over(axes: impl Into<Over>) -> Over {
    axes.into()
}

/// These axes, kept in the result with extent one: `x - x.max(keepdims(-1))`.
pub fn keepdims(axes: impl Into<Over>) -> Over {
    Over(ReduceOptions { keepdims: true, ..axes.into().0 })
}

impl Over {
    /// Sets the type to compute in and to return.
    pub fn dtype(self, dtype: DType) -> Self {
        Self(ReduceOptions { dtype: Some(dtype), ..self.0 })
    }

    /// Sets what a variance takes off the count before it divides: 1 for a sample's.
    pub fn correction(self, correction: f64) -> Self {
        Self(ReduceOptions { correction, ..self.0 })
    }
}

impl<A: Ints> From<A> for Over {
    fn from(axes: A) -> Self {
        Self(ReduceOptions { axes: Some(axes.to_list()), ..Default::default() })
    }
}

impl From<RangeFull> for Over {
    fn from(_: RangeFull) -> Self {
        Self(ReduceOptions::default())
    }
}

/// One item of a subscript: an integer, a range, a [`step`], a tensor of positions, or one of the two marks.
///
/// Negative positions count from the end, and ranges are clamped as in Python.
#[derive(Clone, Copy, Debug)]
pub enum Item {
    /// One position, which drops the axis.
    At(i64),
    /// The start, the stop and the step of a slice.
    Slice(Option<i64>, Option<i64>, i64),
    /// A new axis of extent one.
    NewAxis,
    /// All of every axis that no other item names.
    Ellipsis,
    /// A tensor of positions, or in an assignment a mask.
    Tensor(Tensor),
}

/// A range that may have either end open.
pub trait Span {
    /// The start and the stop.
    fn ends(self) -> (Option<i64>, Option<i64>);
}

/// Python's `start:stop:step`; `step(.., -1)` reverses an axis.
pub fn step(range: impl Span, step: i64) -> Item {
    let (start, stop) = range.ends();
    Item::Slice(start, stop, step)
}

macro_rules! spans {
    ($($range:ident$(<$int:ident>)?: $ends:expr;)*) => {$(
        impl$(<$int: Int>)? Span for $range$(<$int>)? {
            fn ends(self) -> (Option<i64>, Option<i64>) {
                let ends: fn(Self) -> _ = $ends;
                ends(self)
            }
        }

        impl$(<$int: Int>)? From<$range$(<$int>)?> for Item {
            fn from(range: $range$(<$int>)?) -> Self {
                step(range, 1)
            }
        }
    )*};
}

spans! {
    Range<I>: |range| (Some(range.start.to_i64()), Some(range.end.to_i64()));
    RangeFrom<I>: |range| (Some(range.start.to_i64()), None);
    RangeTo<I>: |range| (None, Some(range.end.to_i64()));
    RangeFull: |_| (None, None);
}

impl<I: Int> From<I> for Item {
    fn from(position: I) -> Self {
        Self::At(position.to_i64())
    }
}

impl From<Tensor> for Item {
    fn from(positions: Tensor) -> Self {
        Self::Tensor(positions)
    }
}

/// One [`Item`], or a tuple or vector of them.
pub trait Subscript {
    /// The items.
    fn into_items(self) -> Vec<Item>;
}

impl<A: Into<Item>> Subscript for A {
    fn into_items(self) -> Vec<Item> {
        vec![self.into()]
    }
}

impl Subscript for Vec<Item> {
    fn into_items(self) -> Vec<Item> {
        self
    }
}

macro_rules! subscripts {
    ($(($($item:ident $at:tt),+))*) => {$(
        impl<$($item: Into<Item>),+> Subscript for ($($item,)+) {
            fn into_items(self) -> Vec<Item> {
                vec![$(self.$at.into()),+]
            }
        }
    )*};
}

subscripts! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

pub(super) fn to_indices(trace: TraceId, items: Vec<Item>) -> Result<Vec<Index>> {
    let index = |item| {
        Ok(match item {
            Item::At(position) => Index::At(position),
            Item::Slice(start, stop, step) => Index::Slice { start, stop, step },
            Item::NewAxis => Index::NewAxis,
            Item::Ellipsis => Index::Ellipsis,
            Item::Tensor(positions) => Index::Array(trace.node(positions)?),
        })
    };
    items.into_iter().map(index).collect()
}
