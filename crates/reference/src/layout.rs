//! The primitives that move elements without changing them.

use lanefold_graph::{Affine, DType, Error, ErrorKind, GatherAxis, Node, Result, Scalar, Shape, Strides};

use crate::integer::Integer;
use crate::offsets::{Offsets, row_major};
use crate::values::{Cell, Column, Values};

/// The most positions that an uncertain gather is followed to; past it the element may be anything.
const MAX_GATHER_CANDIDATES: i128 = 1 << 16;

pub(crate) fn splat(node: &Node, scalar: Scalar) -> Result<Values> {
    let ones = Shape::from_elem(1, node.shape.len());
    Ok(Values::collect(node.dtype, &ones, [Cell::stored(scalar)].into_iter())?.broadcast(&node.shape))
}

pub(crate) fn iota(node: &Node, axis: usize) -> Result<Values> {
    let mut line = Shape::from_elem(1, node.shape.len());
    line[axis] = node.shape[axis];
    let cells = (0..line[axis]).map(|i| Integer::exact(i as i128).into());
    Ok(Values::collect(node.dtype, &line, cells)?.broadcast(&node.shape))
}

/// The offset and strides with which a tensor of `rank` axes reaches through `map` into one with `strides`.
fn through(map: &[Affine], strides: &[i64], rank: usize) -> (i64, Strides) {
    let along = |part: &dyn Fn(&Affine) -> i64| map.iter().zip(strides).map(|(index, step)| part(index) * step).sum();
    (along(&|index| index.offset), (0..rank).map(|axis| along(&|index| index.coefficient(axis))).collect())
}

pub(crate) fn view(node: &Node, source: &Values, map: &[Affine]) -> Values {
    let (offset, strides) = through(map, &source.strides, node.shape.len());
    Values { shape: node.shape.clone(), strides, start: source.start + offset, ..source.clone() }
}

pub(crate) fn reshape(node: &Node, source: &Values) -> Result<Values> {
    if source.strides == row_major(&source.shape) {
        return Ok(Values { shape: node.shape.clone(), strides: row_major(&node.shape), ..source.clone() });
    }
    Values::collect(node.dtype, &node.shape, source.cells())
}

pub(crate) fn pad(node: &Node, source: &Values, fill: &Values, offsets: &[usize]) -> Result<Values> {
    let strides = row_major(&node.shape);
    let corner = offsets.iter().zip(&strides).map(|(&offset, stride)| offset as i64 * stride).sum();
    let mut column = Column::zeros(node.elements())?;
    column.scatter(0.., std::iter::repeat_n(fill.get(&[]), node.elements()))?;
    column.scatter(Offsets::over(corner, &source.shape, &strides), source.cells())?;
    Ok(Values::dense(node.dtype, &node.shape, column))
}

pub(crate) fn concat(node: &Node, parts: &[&Values], axis: usize) -> Result<Values> {
    let strides = row_major(&node.shape);
    let mut column = Column::zeros(node.elements())?;
    let mut corner = 0;
    for part in parts {
        column.scatter(Offsets::over(corner, &part.shape, &strides), part.cells())?;
        corner += part.shape[axis] as i64 * strides[axis];
    }
    Ok(Values::dense(node.dtype, &node.shape, column))
}

pub(crate) fn update(node: &Node, base: &Values, value: &Values, map: &[Affine]) -> Result<Values> {
    let (corner, strides) = through(map, &row_major(&node.shape), value.shape.len());
    let mut column = Column::zeros(node.elements())?;
    column.scatter(0.., base.cells())?;
    column.scatter(Offsets::over(corner, &value.shape, &strides), value.cells())?;
    Ok(Values::dense(node.dtype, &node.shape, column))
}

pub(crate) fn gather(node: &Node, source: &Values, indices: &[&Values], axes: &[GatherAxis]) -> Result<Values> {
    let mut strides = Strides::from_elem(0, node.shape.len());
    let mut indexed = Vec::new();
    for (axis, kind) in axes.iter().enumerate() {
        match *kind {
            GatherAxis::Along(along) => strides[along] += source.strides[axis],
            GatherAxis::Indexed => indexed.push((axis, indices[indexed.len()].cells())),
        }
    }
    let mut column = Column::zeros(node.elements())?;
    // Every place that the element may come from, the best first.
    let mut places = Vec::new();
    for (flat, origin) in Offsets::over(source.start, &node.shape, &strides).enumerate() {
        places.clear();
        places.push(origin);
        let mut followed = true;
        for (axis, cells) in &mut indexed {
            let index = cells.next().expect("indices have the node's shape").integer(DType::I64);
            let extent = source.shape[*axis] as i128;
            let step =
                |i: i128| (-extent..extent).contains(&i).then(|| i.rem_euclid(extent) as i64 * source.strides[*axis]);
            let Some(best) = step(index.value) else {
                let message = format!("gather: index {} is out of range for axis {axis} of size {extent}", index.value);
                return Err(Error::new(ErrorKind::Index, message));
            };
            followed &= (index.high - index.low) * places.len() as i128 <= MAX_GATHER_CANDIDATES;
            if index.is_exact() || !followed {
                places.iter_mut().for_each(|place| *place += best);
            } else {
                let steps = std::iter::once(best).chain(index.candidates().filter_map(step));
                places = steps.flat_map(|step| places.iter().map(move |place| place + step)).collect();
            }
        }
        let others = source.at(places[1..].iter().copied());
        let cell = others.fold(source.column.get(places[0]), |cell, other| cell.or(other, node.dtype));
        column.set(flat as i64, if followed { cell } else { cell.or_anything(node.dtype) })?;
    }
    Ok(Values::dense(node.dtype, &node.shape, column))
}
