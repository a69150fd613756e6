//! Conversions between types.

use lanefold_graph::{DType, Scalar};

use crate::format::Format;
use crate::integer::Integer;
use crate::real::Real;
use crate::values::Cell;

#[inline]
pub(crate) fn cast(cell: Cell, from: DType, to: DType) -> Cell {
    match (from.is_float(), to.is_float()) {
        (true, true) => cell.real().rounded(Format::of(to)).into(),
        (true, false) => truncate(cell.real(), to).into(),
        (false, true) => to_float(cell.integer(from), Format::of(to)).into(),
        (false, false) => cell.integer(from).wrapped(to).into(),
    }
}

fn truncate(x: Real, to: DType) -> Integer {
    if to == DType::Bool {
        return Integer::truth(
            x.value != 0.0,
            x.low <= 0.0 && 0.0 <= x.high,
            x.or_nan || x.low != 0.0 || x.high != 0.0,
        );
    }
    // Rust's conversion saturates, and gives 0 for NaN. Only `uint64` has values past the end of `int64`.
    let whole = |x: f64| if to == DType::U64 && x > 0.0 { i128::from(x as u64) } else { i128::from(x as i64) };
    let best = Integer::exact(whole(x.value));
    let result = best.or(Integer::between(whole(x.low), whole(x.low), whole(x.high)));
    (if x.or_nan { result.or(Integer::exact(0)) } else { result }).wrapped(to)
}

fn to_float(x: Integer, format: Format) -> Real {
    let once = |x: i128| {
        // Dropped bits leave a sticky last bit, so that the only rounding that matters is the final one.
        let dropped = if format == Format::F64 || x.unsigned_abs() < 1 << 53 { 0 } else { 0x7ff };
        let kept = (x.unsigned_abs() as u64 & !dropped) | if x as u64 & dropped != 0 { dropped + 1 } else { 0 };
        format.round(if x < 0 { -(kept as f64) } else { kept as f64 })
    };
    let result = Real { value: once(x.value), low: once(x.low), high: once(x.high), or_nan: false };
    if format.precision >= Format::F32.precision || x.low.abs().max(x.high.abs()) < 1 << Format::F32.precision {
        return result;
    }
    // The 16-bit types compute in `f32`, so an integer may pass through that on its way.
    result.or(to_float(x, Format::F32).rounded(format))
}

pub(super) fn bitcast(cell: Cell, from: DType, to: DType) -> Cell {
    let cell = cast(cell, from, from);
    let reread = |cell: Cell| Cell::stored(Scalar { dtype: to, bits: cell.bits(from) });
    let result = reread(cell);
    if !from.is_float() {
        return match to.is_float() {
            false => cast(cell, from, to),
            true if cell.is_exact() => result,
            true => result.or_anything(to),
        };
    }
    // A NaN has no fixed bits. The floats of one sign are in the order of their bits.
    let x = cell.real();
    if x.may_be_nan() || x.low.is_sign_negative() != x.high.is_sign_negative() {
        return result.or_anything(to);
    }
    let ends = [x.low, x.high].map(|end| reread(Real::exact(end).into()));
    if to.is_float() {
        return result.or(ends[0], to).or(ends[1], to);
    }
    let [a, b] = ends.map(|end| end.integer(to).value);
    Integer::between(result.integer(to).value, a.min(b), a.max(b)).into()
}
