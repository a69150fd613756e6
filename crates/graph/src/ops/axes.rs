//! Axis numbers and broadcasting.

use smallvec::smallvec;

use crate::error::{ensure, error};
use crate::{Axes, Result, Shape, Tuple};

/// The axis of `shape` that `axis` names, for the operation `name`.
pub fn resolve_axis(name: &str, axis: i64, shape: &[usize]) -> Result<usize> {
    let rank = shape.len();
    from_either_end(axis, rank)
        .ok_or_else(|| error!(Axis, "{name}: axis {axis} is out of bounds for shape {} of rank {rank}", Tuple(shape)))
}

/// The position in `0..count` of an index that counts from the end when it is negative.
pub(super) fn from_either_end(index: i64, count: usize) -> Option<usize> {
    let position = if index < 0 { index + count as i64 } else { index };
    usize::try_from(position).ok().filter(|&position| position < count)
}

/// As [`resolve_axis`], for several axes that must differ. They keep their order.
pub(super) fn resolve_axes(name: &str, axes: &[i64], shape: &[usize]) -> Result<Axes> {
    let mut resolved = Axes::new();
    for &axis in axes {
        let axis = resolve_axis(name, axis, shape)?;
        ensure!(!resolved.contains(&axis), Value, "{name}: axis {axis} is repeated in {}", Tuple(axes));
        resolved.push(axis);
    }
    Ok(resolved)
}

/// The shape that all of `shapes` broadcast to, for the operation `name`.
pub fn broadcast_shapes(name: &str, shapes: &[&[usize]]) -> Result<Shape> {
    let mut result: Shape = smallvec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (common, &extent) in result.iter_mut().rev().zip(shape.iter().rev()) {
            if *common == 1 {
                *common = extent;
            } else if extent != 1 && extent != *common {
                let shapes: Vec<String> = shapes.iter().map(|shape| Tuple(shape).to_string()).collect();
                return Err(error!(Value, "{name}: shapes {} cannot be broadcast together", shapes.join(" and ")));
            }
        }
    }
    Ok(result)
}
