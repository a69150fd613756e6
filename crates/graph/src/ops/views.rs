//! The operations that rearrange axes and move no data.

use super::axes::{resolve_axes, resolve_axis};
use crate::error::{ensure, error};
use crate::layout::{place_without, without_axes};
use crate::verify::check_shape;
use crate::{Affine, Axes, Builder, DType, IndexMap, NodeId, Result, Shape, Tuple};

/// A way of looking at a base tensor, apart from any graph.
///
/// [`Builder::view_of`] reads through one and [`Builder::assign_view`] writes through it, so a front end can keep one
/// for each alias of an array that changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The view's extents.
    pub shape: Shape,
    /// The base's index for each index of the view.
    pub map: IndexMap,
}

impl View {
    /// All of a tensor of this shape, as it is.
    pub fn whole(shape: &[usize]) -> Self {
        Self { shape: shape.into(), map: (0..shape.len()).map(Affine::axis).collect() }
    }

    /// The view of the same base that has this shape and reads this view at `map`.
    pub fn then(&self, shape: &[usize], map: &[Affine]) -> Self {
        // Terms that are never used are left out, since their coefficients have no bound.
        let map = crate::simplify::without_unit_terms(map, shape);
        let index = |index: &Affine| if shape.contains(&0) { Affine::default() } else { index.compose(&map) };
        Self { shape: shape.into(), map: self.map.iter().map(index).collect() }
    }

    /// Repeated along new leading axes and along axes of extent one.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        self.stretch("broadcast_to", shape)
    }

    /// The view whose axis `i` is axis `axes[i]` of this one.
    pub fn permute_dims(&self, axes: &[i64]) -> Result<Self> {
        let fits = axes.len() == self.shape.len();
        ensure!(fits, Value, "permute_dims: axes {} do not match shape {}", Tuple(axes), Tuple(&self.shape));
        Ok(self.permute(&resolve_axes("permute_dims", axes, &self.shape)?))
    }

    /// With the axes reversed: `x.T`.
    pub fn transpose(&self) -> Self {
        self.permute(&(0..self.shape.len()).rev().collect::<Axes>())
    }

    /// With the last two axes swapped: `x.mT`.
    pub fn matrix_transpose(&self) -> Result<Self> {
        ensure!(self.shape.len() >= 2, Value, "matrix_transpose: shape {} has fewer than two axes", Tuple(&self.shape));
        self.swapaxes(-2, -1)
    }

    /// With two axes swapped.
    pub fn swapaxes(&self, first: i64, second: i64) -> Result<Self> {
        let mut order: Axes = (0..self.shape.len()).collect();
        order.swap(resolve_axis("swapaxes", first, &self.shape)?, resolve_axis("swapaxes", second, &self.shape)?);
        Ok(self.permute(&order))
    }

    /// With the axes `sources` moved to `destinations`, and the others in their order.
    pub fn moveaxis(&self, sources: &[i64], destinations: &[i64]) -> Result<Self> {
        let from = resolve_axes("moveaxis", sources, &self.shape)?;
        let to = resolve_axes("moveaxis", destinations, &self.shape)?;
        ensure!(from.len() == to.len(), Value, "moveaxis: axes {} and {} differ in number", Tuple(&from), Tuple(&to));
        let mut order: Axes = (0..self.shape.len()).filter(|axis| !from.contains(axis)).collect();
        let mut moves: Vec<_> = to.into_iter().zip(from).collect();
        moves.sort_unstable();
        moves.into_iter().for_each(|(place, axis)| order.insert(place, axis));
        Ok(self.permute(&order))
    }

    /// With new axes of extent one, at these places in the result.
    pub fn expand_dims(&self, axes: &[i64]) -> Result<Self> {
        let mut shape: Shape = self.shape.iter().copied().chain(axes.iter().map(|_| 1)).collect();
        check_shape("expand_dims", DType::U8, &shape)?;
        let mut places = resolve_axes("expand_dims", axes, &shape)?;
        places.sort_unstable();
        places.iter().for_each(|&place| shape[place..].rotate_right(1));
        Ok(self.spread(&shape, (0..shape.len()).filter(|axis| !places.contains(axis))))
    }

    /// Without these axes of extent one; `None` drops all such axes.
    pub fn squeeze(&self, axes: Option<&[i64]>) -> Result<Self> {
        let shape = &self.shape;
        let axes = match axes {
            Some(axes) => resolve_axes("squeeze", axes, shape)?,
            None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
        };
        let are_units = axes.iter().all(|&axis| shape[axis] == 1);
        ensure!(are_units, Value, "squeeze: axes {} of shape {} must have extent one", Tuple(&axes), Tuple(shape));
        Ok(self.spread(&without_axes(shape, &axes), (0..shape.len()).map(|axis| place_without(&axes, axis))))
    }

    /// Reversed along these axes; `None` is all of them.
    pub fn flip(&self, axes: Option<&[i64]>) -> Result<Self> {
        let axes = match axes {
            Some(axes) => resolve_axes("flip", axes, &self.shape)?,
            None => (0..self.shape.len()).collect(),
        };
        let reverse = |view: Self, axis| view.run_along(axis, self.shape[axis] as i64 - 1, -1, self.shape[axis]);
        Ok(axes.into_iter().fold(self.clone(), reverse))
    }

    /// The elements `[i, i + offset]` over two axes, as a new last axis.
    pub fn diagonal(&self, offset: i64, axes: [i64; 2]) -> Result<Self> {
        ensure!(self.shape.len() >= 2, Value, "diagonal: shape {} has fewer than two axes", Tuple(&self.shape));
        let axes = resolve_axes("diagonal", &axes, &self.shape)?;
        let starts = [offset.saturating_neg().max(0), offset.max(0)];
        let reach = |side: usize| self.shape[axes[side]].saturating_sub(starts[side] as usize);
        let mut shape = without_axes(&self.shape, &axes);
        let index = |axis| match axes.iter().position(|&other| other == axis) {
            Some(side) => Affine::stepped(shape.len(), 1, starts[side]),
            None => Affine::axis(place_without(&axes, axis)),
        };
        let map: IndexMap = (0..self.shape.len()).map(index).collect();
        shape.push(reach(0).min(reach(1)));
        Ok(self.then(&shape, &map))
    }

    /// [`View::broadcast_to`] on behalf of the operation `name`.
    pub(super) fn stretch(&self, name: &str, shape: &[usize]) -> Result<Self> {
        let own = &self.shape;
        let fits = own.len() <= shape.len()
            && own.iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == 1 || from == to);
        ensure!(fits, Value, "{name}: cannot broadcast shape {} to {}", Tuple(own), Tuple(shape));
        check_shape(name, DType::U8, shape)?;
        Ok(self.spread(shape, shape.len() - own.len()..shape.len()))
    }

    /// The view of this shape in which this one's axes lie at `places`; those of extent one repeat.
    pub(super) fn spread(&self, shape: &[usize], places: impl IntoIterator<Item = usize>) -> Self {
        let index = |(place, &extent)| if extent == 1 { Affine::constant(0) } else { Affine::axis(place) };
        self.then(shape, &places.into_iter().zip(&self.shape).map(index).collect::<IndexMap>())
    }

    /// The `count` positions `start + i * step` along one axis.
    pub(super) fn run_along(&self, axis: usize, start: i64, step: i64, count: usize) -> Self {
        let Self { mut shape, mut map } = Self::whole(&self.shape);
        (shape[axis], map[axis]) = (count, Affine::stepped(axis, step, start));
        self.then(&shape, &map)
    }

    fn permute(&self, order: &[usize]) -> Self {
        let mut places = Axes::from(order);
        order.iter().enumerate().for_each(|(place, &axis)| places[axis] = place);
        self.spread(&order.iter().map(|&axis| self.shape[axis]).collect::<Shape>(), places)
    }
}

/// The shape with as many elements as `from` that `to` describes, in which one extent may be -1 for "the rest".
pub fn resolve_shape(from: &[usize], to: &[i64]) -> Result<Shape> {
    let elements: usize = from.iter().product();
    let given = to.iter().filter_map(|&extent| usize::try_from(extent).ok());
    let known = given.clone().fold(1, usize::saturating_mul);
    let rest = match to.len() - given.count() {
        0 if known == elements => 1,
        1 if known != 0 && elements.is_multiple_of(known) => elements / known,
        _ => return Err(error!(Value, "reshape: cannot reshape {} into {}", Tuple(from), Tuple(to))),
    };
    Ok(to.iter().map(|&extent| usize::try_from(extent).unwrap_or(rest)).collect())
}

impl Builder {
    /// `base` as seen through `view`.
    pub fn view_of(&mut self, base: NodeId, view: &View) -> Result<NodeId> {
        self.view(base, &view.shape, view.map.clone())
    }

    /// `x` under one or more of the operations of [`View`]: `rearrange(x, |view| view.flip(None))`.
    pub fn rearrange(&mut self, x: NodeId, operation: impl FnOnce(&View) -> Result<View>) -> Result<NodeId> {
        let View { shape, map } = operation(&View::whole(&self[x].shape))?;
        self.view(x, &shape, map)
    }

    /// The elements of `x` in row-major order, in a shape of which one extent may be -1 for "the rest".
    pub fn reshape(&mut self, x: NodeId, shape: &[i64]) -> Result<NodeId> {
        self.reshape_exact(x, &resolve_shape(&self[x].shape, shape)?)
    }

    /// The elements of `x` in row-major order, as a vector.
    pub fn ravel(&mut self, x: NodeId) -> Result<NodeId> {
        self.reshape_exact(x, &[self[x].elements()])
    }

    pub(super) fn stretch(&mut self, name: &str, x: NodeId, shape: &[usize]) -> Result<NodeId> {
        if self[x].shape[..] == *shape {
            return Ok(x);
        }
        check_shape(name, self[x].dtype, shape)?;
        self.rearrange(x, |view| view.stretch(name, shape))
    }

    pub(super) fn spread(
        &mut self,
        x: NodeId,
        shape: &[usize],
        places: impl IntoIterator<Item = usize>,
    ) -> Result<NodeId> {
        self.rearrange(x, |view| Ok(view.spread(shape, places)))
    }

    /// Repeats the result of a reduction over `axes` back to `shape`.
    pub(super) fn unreduce(&mut self, reduced: NodeId, axes: &[usize], shape: &[usize]) -> Result<NodeId> {
        self.spread(reduced, shape, (0..shape.len()).filter(|axis| !axes.contains(axis)))
    }

    pub(super) fn run_along(&mut self, x: NodeId, axis: usize, start: i64, step: i64, count: usize) -> Result<NodeId> {
        self.rearrange(x, |view| Ok(view.run_along(axis, start, step, count)))
    }
}
