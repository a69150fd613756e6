//! The elements of one node while the graph is evaluated.

use std::sync::Arc;

use lanefold_graph::{DType, Error, ErrorKind, Result, Scalar, Shape, Strides};

use crate::integer::{Integer, wrap};
use crate::offsets::{Offsets, row_major};
use crate::real::Real;
use crate::tensor::{decode, encode, load};

/// A packed [`Real`] or [`Integer`], so that code which only moves elements is written once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cell {
    value: u64,
    /// The two ends, and `or_nan` or `excluded`.
    bounds: [u64; 3],
}

impl Cell {
    #[inline]
    fn exact(value: u64) -> Self {
        Self { value, bounds: [value, value, 0] }
    }

    /// The element that is stored as `scalar`.
    #[inline]
    pub fn stored(Scalar { dtype, bits }: Scalar) -> Self {
        Self::exact(if dtype.is_float() { decode(bits, dtype).to_bits() } else { wrap(bits.into(), dtype) as u64 })
    }

    /// The best value as it would be stored.
    #[inline]
    pub fn bits(self, dtype: DType) -> u64 {
        if dtype.is_float() { encode(self.real().value, dtype) } else { self.value }
    }

    #[inline]
    pub fn is_exact(self) -> bool {
        self.bounds[0] == self.value && self.bounds[1] == self.value && self.bounds[2] == 0
    }

    #[inline]
    pub fn real(self) -> Real {
        let [low, high, or_nan] = self.bounds;
        let float = f64::from_bits;
        Real { value: float(self.value), low: float(low), high: float(high), or_nan: or_nan != 0 }
    }

    #[inline]
    pub fn integer(self, dtype: DType) -> Integer {
        let [low, high, excluded] = self.bounds;
        let extend = |bits: u64| if dtype == DType::U64 { bits.into() } else { (bits as i64).into() };
        Integer { value: extend(self.value), low: extend(low), high: extend(high), excluded }
    }

    /// Whether a kernel may give `actual` for this element.
    #[inline]
    pub fn admits(self, Scalar { dtype, bits }: Scalar) -> bool {
        if dtype.is_float() {
            self.real().contains(decode(bits, dtype))
        } else {
            self.integer(dtype).contains(wrap(bits.into(), dtype))
        }
    }

    /// This element, grown to hold whatever `other` may be.
    pub fn or(self, other: Self, dtype: DType) -> Self {
        if dtype.is_float() {
            self.real().or(other.real()).into()
        } else {
            self.integer(dtype).or(other.integer(dtype)).into()
        }
    }

    /// This element, grown to hold every value of its type.
    pub fn or_anything(self, dtype: DType) -> Self {
        if dtype.is_float() {
            Real::anything(self.real().value).into()
        } else {
            Integer::anything(self.integer(dtype).value, dtype).into()
        }
    }
}

impl From<Real> for Cell {
    #[inline]
    fn from(x: Real) -> Self {
        Self { value: x.value.to_bits(), bounds: [x.low.to_bits(), x.high.to_bits(), x.or_nan.into()] }
    }
}

impl From<Integer> for Cell {
    #[inline]
    fn from(x: Integer) -> Self {
        Self { value: x.value as u64, bounds: [x.low as u64, x.high as u64, x.excluded] }
    }
}

/// A list of cells that spends no memory on bounds while all of them are exact.
#[derive(Debug, Default)]
pub(crate) struct Column {
    values: Vec<u64>,
    bounds: Vec<[u64; 3]>,
}

/// An empty vector with room for `count` items, or an error if there is not that much memory.
pub(crate) fn reserved<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    match items.try_reserve_exact(count) {
        Ok(()) => Ok(items),
        Err(_) => Err(Error::new(ErrorKind::Memory, format!("check: no memory for a value of {count} elements"))),
    }
}

impl Column {
    /// `count` zeros.
    pub fn zeros(count: usize) -> Result<Self> {
        let mut values = reserved(count)?;
        values.resize(count, 0);
        Ok(Self::exact(values))
    }

    /// Elements that have only these bits.
    pub fn exact(values: Vec<u64>) -> Self {
        Self { values, bounds: Vec::new() }
    }

    #[inline]
    pub fn get(&self, at: i64) -> Cell {
        let value = self.values[at as usize];
        self.bounds.get(at as usize).map_or(Cell::exact(value), |&bounds| Cell { value, bounds })
    }

    #[inline]
    pub fn set(&mut self, at: i64, cell: Cell) -> Result<()> {
        if self.bounds.is_empty() && !cell.is_exact() {
            self.add_bounds()?;
        }
        self.values[at as usize] = cell.value;
        if let Some(bounds) = self.bounds.get_mut(at as usize) {
            *bounds = cell.bounds;
        }
        Ok(())
    }

    /// Sets the element at each of `places` to the next of `cells`.
    #[inline]
    pub fn scatter(&mut self, places: impl Iterator<Item = i64>, cells: impl Iterator<Item = Cell>) -> Result<()> {
        places.zip(cells).try_for_each(|(at, cell)| self.set(at, cell))
    }

    #[cold]
    fn add_bounds(&mut self) -> Result<()> {
        self.bounds = reserved(self.values.len())?;
        self.bounds.extend(self.values.iter().map(|&value| Cell::exact(value).bounds));
        Ok(())
    }
}

/// A strided view of a shared column. Strides count elements.
#[derive(Clone, Debug)]
pub(crate) struct Values {
    pub dtype: DType,
    pub shape: Shape,
    pub strides: Strides,
    pub start: i64,
    pub column: Arc<Column>,
}

impl Values {
    /// Views `column` in row-major order.
    pub fn dense(dtype: DType, shape: &[usize], column: Column) -> Self {
        Self { dtype, shape: shape.into(), strides: row_major(shape), start: 0, column: Arc::new(column) }
    }

    /// Stores `cells`, which come in row-major order.
    #[inline]
    pub fn collect(dtype: DType, shape: &[usize], cells: impl Iterator<Item = Cell>) -> Result<Self> {
        let mut column = Column::zeros(shape.iter().product())?;
        column.scatter(0.., cells)?;
        Ok(Self::dense(dtype, shape, column))
    }

    /// Decodes row-major, little-endian elements.
    pub fn decode(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let mut values = reserved(bytes.len() / dtype.bytes())?;
        let scalars = bytes.chunks_exact(dtype.bytes()).map(|element| Scalar { dtype, bits: load(element, dtype) });
        values.extend(scalars.map(|scalar| Cell::stored(scalar).value));
        Ok(Self::dense(dtype, shape, Column::exact(values)))
    }

    /// Repeats the axes of extent 1 up to `shape`, which has the same rank.
    pub fn broadcast(mut self, shape: &[usize]) -> Self {
        for (stride, _) in self.strides.iter_mut().zip(&self.shape).filter(|(_, extent)| **extent == 1) {
            *stride = 0;
        }
        Self { shape: shape.into(), ..self }
    }

    /// Whether every element is known to the bit.
    pub fn is_exact(&self) -> bool {
        self.column.bounds.is_empty()
    }

    /// The bits of the elements as `f64`, if they are floats that are exact and stored in row-major order.
    pub fn plain_floats(&self) -> Option<&[u64]> {
        let is_plain = self.dtype.is_float() && self.is_exact() && self.strides == row_major(&self.shape);
        self.column.values.get(self.start as usize..)?.get(..self.shape.iter().product()).filter(|_| is_plain)
    }

    /// The steps from an element to those that differ from it only along `axes`.
    pub fn steps(&self, axes: impl IntoIterator<Item = usize>) -> Offsets {
        Offsets::new(0, axes.into_iter().map(|axis| (self.shape[axis], self.strides[axis])))
    }

    /// The place in the column of each element whose index is zero along `axes`.
    pub fn origins(&self, axes: &[usize]) -> Offsets {
        self.steps((0..self.shape.len()).filter(|axis| !axes.contains(axis))).shifted(self.start)
    }

    /// The elements at these places in the column.
    #[inline]
    pub fn at(&self, places: impl Iterator<Item = i64> + Clone) -> impl Iterator<Item = Cell> + Clone {
        let column = &*self.column;
        places.map(move |at| column.get(at))
    }

    /// Every element, in row-major order.
    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = Cell> + Clone {
        self.at(self.origins(&[]))
    }

    /// The element at `index`.
    pub fn get(&self, index: &[usize]) -> Cell {
        let steps = index.iter().zip(&self.strides).map(|(&place, stride)| place as i64 * stride);
        self.column.get(self.start + steps.sum::<i64>())
    }

    /// Applies `f` to the elements of one to three `operands` of one shape, once only along an axis where all repeat.
    ///
    /// `f` gets the last operand again in place of any that are missing.
    #[inline]
    pub fn map(operands: &[&Values], dtype: DType, mut f: impl FnMut([Cell; 3]) -> Cell) -> Result<Self> {
        let shape = &operands[0].shape;
        let varies = |axis: usize| operands.iter().any(|operand| operand.strides[axis] != 0);
        let distinct: Shape = (0..shape.len()).map(|i| if varies(i) { shape[i] } else { shape[i].min(1) }).collect();
        let cells = |i: usize| operands[i].at(Offsets::over(operands[i].start, &distinct, &operands[i].strides));
        let result = match operands.len() {
            1 => Self::collect(dtype, &distinct, cells(0).map(|a| f([a, a, a]))),
            2 => Self::collect(dtype, &distinct, cells(0).zip(cells(1)).map(|(a, b)| f([a, b, b]))),
            _ => Self::collect(dtype, &distinct, cells(0).zip(cells(1)).zip(cells(2)).map(|((a, b), c)| f([a, b, c]))),
        };
        Ok(result?.broadcast(shape))
    }
}
