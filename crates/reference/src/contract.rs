//! Contractions, as batches of matrix products over the operands' strides.

use std::num::Wrapping;
use std::ops::{Add, Mul};

use lanefold_graph::{DType, Node, Result, ScalarOp};

use crate::format::{Format, NO_BIT, lowest_bit, power_of_two};
use crate::integer::{Integer, wrap};
use crate::offsets::{Offsets, row_major};
use crate::real::Real;
use crate::scalar::{arithmetic, cast, integer_op};
use crate::sum::{Order, Summation, Total};
use crate::values::{Cell, Column, Values, reserved};

/// Rows of each operand that are multiplied together, so that they stay in the cache.
const PANEL_ROWS: usize = 64;
/// Products in one of the reference's own partial sums.
const OWN_BLOCK: usize = 256;

pub(crate) fn contract(
    node: &Node,
    [left, right]: [&Values; 2],
    axes: &[usize],
    order: Order,
    overflowed: &mut bool,
) -> Result<Values> {
    let kept: Vec<usize> = (0..left.shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let result_strides = row_major(&node.shape);
    // For the kept axes along which the operands vary or not as `wanted` says: steps in left, right and the result.
    let walks = |wanted: fn(bool, bool) -> bool| {
        let chosen = || kept.iter().enumerate().filter(|&(_, &a)| wanted(left.strides[a] != 0, right.strides[a] != 0));
        let in_result = Offsets::new(0, chosen().map(|(i, _)| (node.shape[i], result_strides[i])));
        (left.steps(chosen().map(|(_, &a)| a)), right.steps(chosen().map(|(_, &a)| a)), in_result)
    };
    let (left_batches, right_batches, result_batches) = walks(|left, right| left && right);
    let (left_rows, _, result_rows) = walks(|_, right| !right);
    let (_, right_rows, result_columns) = walks(|left, right| !left && right);
    let (result_rows, result_columns): (Vec<i64>, Vec<i64>) = (result_rows.collect(), result_columns.collect());

    let product = Product::new(node.dtype, [left, right], axes, order);
    let mut column = Column::zeros(node.elements())?;
    for ((left_at, right_at), result_at) in left_batches.zip(right_batches).zip(result_batches) {
        let left_panels = product.panels(left, left_rows.shifted(left.start + left_at), axes)?;
        let right_panels = product.panels(right, right_rows.shifted(right.start + right_at), axes)?;
        for (left, rows) in left_panels.iter().zip(result_rows.chunks(PANEL_ROWS)) {
            for (right, columns) in right_panels.iter().zip(result_columns.chunks(PANEL_ROWS)) {
                let places = rows.iter().flat_map(|row| columns.iter().map(move |column| result_at + row + column));
                column.scatter(places, product.of(left, right, overflowed).into_iter())?;
            }
        }
    }
    Ok(Values::dense(node.dtype, &node.shape, column))
}

/// Some rows of an operand, converted to the compute type and laid one after another.
struct Panel {
    rows: usize,
    cells: Values,
    packed: Packed,
}

/// A panel's elements in a form that multiplies quickly.
enum Packed {
    Integers(Vec<Wrapping<i64>>),
    Floats(Floats),
    /// Infinities, NaNs or uncertain integers, which go one product at a time.
    Irregular,
}

struct Floats {
    values: Vec<f64>,
    /// The greatest absolute value that each element may have.
    sizes: Vec<f64>,
    /// How far each element may be from its value; none if all are exact.
    radii: Option<Vec<f64>>,
    greatest: f64,
    lowest_bit: i32,
}

/// How one node multiplies and adds.
struct Product {
    dtype: DType,
    length: usize,
    summation: Summation,
    flushes_subnormals: bool,
}

impl Product {
    fn new(dtype: DType, operands: [&Values; 2], axes: &[usize], order: Order) -> Self {
        let dtype = dtype.compute();
        let format = Format::of(dtype);
        let length = axes.iter().map(|&axis| operands[0].shape[axis]).product::<usize>();
        let flushes_subnormals = operands.iter().any(|operand| operand.dtype == DType::BF16);
        // The reference's own roundings count only where it is no more precise than the kernel.
        let own_depth = if format == Format::F64 { length.min(OWN_BLOCK) + length / OWN_BLOCK } else { 1 };
        let least_bit = if flushes_subnormals { format.min_exponent() } else { format.least_bit() };
        let summation =
            Summation::new(format, length, order.contraction_depth(length)).of_rounded_terms(1 + own_depth, least_bit);
        Self { dtype, length, summation, flushes_subnormals }
    }

    /// Packs the rows of `operand` that start at `origins`.
    fn panels(&self, operand: &Values, origins: Offsets, axes: &[usize]) -> Result<Vec<Panel>> {
        let steps = operand.steps(axes.iter().copied());
        let origins: Vec<i64> = origins.collect();
        let panel = |origins: &[i64]| {
            let cells = origins.iter().flat_map(|&origin| operand.at(steps.shifted(origin)));
            let cells = cells.map(|cell| self.converted(cell, operand.dtype));
            let cells = Values::collect(self.dtype, &[origins.len(), self.length], cells)?;
            Ok(Panel { rows: origins.len(), packed: Packed::of(&cells)?, cells })
        };
        origins.chunks(PANEL_ROWS).map(panel).collect()
    }

    fn converted(&self, cell: Cell, from: DType) -> Cell {
        let cell = cast(cell, from, self.dtype);
        let x = cell.real();
        let is_subnormal = |end: f64| end != 0.0 && end.abs() < power_of_two(Format::F32.min_exponent());
        let may_flush = self.flushes_subnormals && (is_subnormal(x.low) || is_subnormal(x.high));
        if may_flush { x.or(Real::exact(0.0)).into() } else { cell }
    }

    /// The dot product of each row of `left` with each row of `right`.
    fn of(&self, left: &Panel, right: &Panel, overflowed: &mut bool) -> Vec<Cell> {
        let shape = [left.rows, right.rows, self.length];
        match (&left.packed, &right.packed) {
            (Packed::Integers(a), Packed::Integers(b)) => {
                dots(a, b, shape).iter().map(|sum| Integer::exact(wrap(sum.0.into(), self.dtype)).into()).collect()
            }
            (Packed::Floats(a), Packed::Floats(b)) => self.of_floats(a, b, shape, overflowed),
            _ => {
                let pairs = (0..left.rows).flat_map(|i| (0..right.rows).map(move |j| (i, j)));
                pairs.map(|(i, j)| self.term_by_term(left.row(i).zip(right.row(j)), overflowed)).collect()
            }
        }
    }

    fn of_floats(&self, a: &Floats, b: &Floats, shape: [usize; 3], overflowed: &mut bool) -> Vec<Cell> {
        let sums = dots(&a.values, &b.values, shape);
        let exact_terms = a.radii.is_none() && b.radii.is_none();
        let lowest_bit = if exact_terms { a.lowest_bit + b.lowest_bit } else { -NO_BIT };
        if self.summation.is_exact(a.greatest * b.greatest * self.length as f64, lowest_bit) {
            return sums.iter().map(|&sum| Real::exact(sum).with_either_zero().into()).collect();
        }
        let magnitudes = dots(&a.sizes, &b.sizes, shape);
        let spread_by_a = a.radii.as_ref().map(|radii| dots(radii, &b.sizes, shape));
        let spread_by_b = b.radii.as_ref().map(|radii| dots(&a.sizes, radii, shape));
        let element = |i: usize| {
            let spread: f64 = spread_by_a.iter().chain(&spread_by_b).map(|spread| spread[i]).sum();
            let [best, low, high] =
                [0.0, -spread, spread].map(|by| Total::of_finite(sums[i] + by, magnitudes[i], lowest_bit));
            self.summation.bound(&best, &low, &high, overflowed).into()
        };
        (0..sums.len()).map(element).collect()
    }

    fn term_by_term(&self, pairs: impl Iterator<Item = (Cell, Cell)>, overflowed: &mut bool) -> Cell {
        let dtype = self.dtype;
        if !dtype.is_float() {
            let terms = pairs.map(|(a, b)| integer_op(ScalarOp::Mul, a.integer(dtype), b.integer(dtype), dtype));
            return terms.fold(Integer::exact(0), |sum, term| integer_op(ScalarOp::Add, sum, term, dtype)).into();
        }
        let mut term_overflowed = false;
        let terms = pairs.map(|(a, b)| {
            let term = arithmetic(a.real(), b.real(), Format::F64, |a, b| a * b);
            term_overflowed |= term.value.is_infinite() && a.real().value.is_finite() && b.real().value.is_finite();
            term
        });
        let summation = if dtype == DType::F64 { self.summation.never_exact() } else { self.summation };
        let sum = summation.add(terms, false, overflowed);
        *overflowed |= term_overflowed;
        (if term_overflowed { Real::anything(sum.value) } else { sum }).into()
    }
}

impl Panel {
    fn row(&self, row: usize) -> impl Iterator<Item = Cell> {
        let length = self.cells.shape[1] as i64;
        self.cells.at(row as i64 * length..(row as i64 + 1) * length)
    }
}

impl Packed {
    fn of(cells: &Values) -> Result<Self> {
        fn packed<T>(cells: &Values, f: impl Fn(Cell) -> T) -> Result<Vec<T>> {
            let mut items = reserved(cells.shape.iter().product())?;
            items.extend(cells.cells().map(f));
            Ok(items)
        }
        let dtype = cells.dtype;
        if !dtype.is_float() && cells.is_exact() {
            return Ok(Self::Integers(packed(cells, |cell| Wrapping(cell.integer(dtype).value as i64))?));
        }
        if !dtype.is_float() || !cells.cells().all(|cell| cell.real().is_finite()) {
            return Ok(Self::Irregular);
        }
        let values = packed(cells, |cell| cell.real().value)?;
        let sizes = packed(cells, |cell| cell.real().magnitude())?;
        let radius = |x: Real| (x.high - x.value).max(x.value - x.low);
        let radii = if cells.is_exact() { None } else { Some(packed(cells, |cell| radius(cell.real()))?) };
        Ok(Self::Floats(Floats {
            radii: radii.filter(|radii| radii.iter().any(|&radius| radius > 0.0)),
            greatest: sizes.iter().copied().fold(0.0, f64::max),
            lowest_bit: values.iter().map(|&x| lowest_bit(x)).min().unwrap_or(NO_BIT),
            values,
            sizes,
        }))
    }
}

/// The dot product of each of the `rows` of `a` with each of the `columns` rows of `b`, all `length` long.
fn dots<T>(a: &[T], b: &[T], [rows, columns, length]: [usize; 3]) -> Vec<T>
where
    T: Copy + Default + Add<Output = T> + Mul<Output = T>,
{
    let mut sums = vec![T::default(); rows * columns];
    for start in (0..length).step_by(OWN_BLOCK) {
        let size = OWN_BLOCK.min(length - start);
        for (row, sums) in sums.chunks_exact_mut(columns).enumerate() {
            let a = &a[row * length + start..][..size];
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum = *sum + dot(a, &b[column * length + start..][..size]);
            }
        }
    }
    sums
}

#[inline]
fn dot<T: Copy + Default + Add<Output = T> + Mul<Output = T>>(a: &[T], b: &[T]) -> T {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut lanes = [T::default(); 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).map(|(&a, &b)| a * b).chain(lanes).fold(T::default(), Add::add)
}
