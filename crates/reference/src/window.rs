//! Reductions over windows.

use lanefold_graph::{Node, Reducer, Result, Shape, WindowAxis, WindowSpan};

use crate::offsets::{Offsets, row_major};
use crate::reduce::Reduction;
use crate::values::{Column, Values, reserved};

/// The source positions that one result position covers along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Cover {
    pub first: usize,
    count: usize,
    step: usize,
}

/// What result position `i` of `results` covers, among `sources` positions.
pub(crate) fn cover(span: WindowSpan, i: usize, sources: usize, results: usize) -> Cover {
    match span {
        WindowSpan::Sliding { size, stride, dilation, padding } => {
            let taps_before =
                |position: usize| (position + padding).saturating_sub(i * stride).div_ceil(dilation).min(size);
            let (skipped, end) = (taps_before(0), taps_before(sources));
            let first = (i * stride + skipped * dilation).saturating_sub(padding);
            Cover { first, count: end - skipped, step: dilation }
        }
        WindowSpan::Adaptive => {
            let first = i * sources / results;
            Cover { first, count: ((i + 1) * sources).div_ceil(results) - first, step: 1 }
        }
    }
}

pub(crate) fn window(node: &Node, reduction: &Reduction, axes: &[WindowAxis], overflowed: &mut bool) -> Result<Values> {
    if !matches!(reduction.reducer, Reducer::Max | Reducer::Min) {
        return reduce_windows(node, reduction, axes, overflowed);
    }
    // Nothing is rounded, so going axis by axis gives the same set of results for far less work.
    // Among numbers other than zero, which has two signs, a comparison settles each result.
    let is_ordered = |bits: &[u64]| bits.iter().all(|&bits| f64::from_bits(bits).abs() > 0.0);
    let is_plain = reduction.source.plain_floats().is_some_and(is_ordered);
    axes.iter().try_fold(reduction.source.clone(), |source, &axis| match source.plain_floats().filter(|_| is_plain) {
        Some(bits) => extremes(node, (bits, &source.shape), axis, reduction.reducer),
        None => reduce_windows(node, &Reduction { source: &source, ..*reduction }, &[axis], overflowed),
    })
}

/// The greatest or least of each window along one axis of some [`Values::plain_floats`] of this shape.
fn extremes(node: &Node, (bits, shape): (&[u64], &[usize]), window: WindowAxis, reducer: Reducer) -> Result<Values> {
    let (WindowAxis { axis, span }, mut shape) = (window, Shape::from_slice(shape));
    let (sources, results) = (std::mem::replace(&mut shape[axis], node.shape[axis]), node.shape[axis]);
    let covers: Vec<Cover> = (0..results).map(|i| cover(span, i, sources, results)).collect();
    let (planes, inner): (usize, usize) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let sign = if reducer == Reducer::Max { 1.0 } else { -1.0 };
    let mut values = reserved(planes * results * inner)?;
    for plane in 0..planes {
        for &Cover { first, count, step } in &covers {
            let start = (plane * sources + first) * inner;
            values.extend((start..start + inner).map(|at| {
                let taps = (0..count).map(|tap| sign * f64::from_bits(bits[at + tap * step * inner]));
                (sign * taps.fold(f64::NEG_INFINITY, |best, x| if x > best { x } else { best })).to_bits()
            }));
        }
    }
    Ok(Values::dense(node.dtype, &shape, Column::exact(values)))
}

/// Reduces the windows along `axes`, which are some or all of those that `node` has.
fn reduce_windows(node: &Node, reduction: &Reduction, axes: &[WindowAxis], overflowed: &mut bool) -> Result<Values> {
    let source = reduction.source;
    let mut shape = source.shape.clone();
    axes.iter().for_each(|window| shape[window.axis] = node.shape[window.axis]);
    let line = |&WindowAxis { axis, span }: &WindowAxis| {
        (0..shape[axis]).map(|i| cover(span, i, source.shape[axis], shape[axis])).collect()
    };
    let covers: Vec<Vec<Cover>> = axes.iter().map(line).collect();
    let windowed_extents: Vec<usize> = axes.iter().map(|window| source.shape[window.axis]).collect();
    let position_strides = row_major(&windowed_extents);
    let source_strides: Vec<i64> = axes.iter().map(|window| source.strides[window.axis]).collect();
    let windowed: Vec<usize> = axes.iter().map(|window| window.axis).collect();
    let passing = |axis: usize| if windowed.contains(&axis) { 0 } else { source.strides[axis] };
    let origins = Offsets::new(source.start, (0..shape.len()).map(|axis| (shape[axis], passing(axis))));
    let index_along = |axis: usize| Offsets::new(0, (0..shape.len()).map(|i| (shape[i], (i == axis).into())));
    let mut indices: Vec<Offsets> = windowed.iter().map(|&axis| index_along(axis)).collect();

    let mut column = Column::zeros(shape.iter().product())?;
    let mut window = Vec::new();
    for (flat, origin) in origins.enumerate() {
        window.clear();
        window.extend(indices.iter_mut().zip(&covers).filter_map(|(index, line)| Some(line[index.next()? as usize])));
        let walk = |origin: i64, strides: &[i64]| {
            let corner: i64 = window.iter().zip(strides).map(|(cover, stride)| cover.first as i64 * stride).sum();
            Offsets::new(
                origin + corner,
                window.iter().zip(strides).map(|(cover, stride)| (cover.count, cover.step as i64 * stride)),
            )
        };
        // Built only if the reducer asks for positions.
        let positions = std::iter::once(0).flat_map(|origin| walk(origin, &position_strides));
        column.set(flat as i64, reduction.group(walk(origin, &source_strides), positions, overflowed))?;
    }
    Ok(Values::dense(node.dtype, &shape, column))
}
