//! How one array looks at the storage that it shares with its views.

use lanefold_graph::{Affine, Builder, DType, Layout, NodeId, Operand, Result, Shape, Strides, View, reshaped_strides};

/// A view of a storage, reached through any reshapes that merge axes.
#[derive(Clone)]
pub struct Lens {
    stages: Vec<Stage>,
    view: View,
}

/// A view and the shape that it is then given.
#[derive(Clone)]
struct Stage {
    view: View,
    shape: Shape,
}

impl Lens {
    /// A lens that involves no reshape.
    pub fn new(view: View) -> Self {
        Self { stages: Vec::new(), view }
    }

    /// The extents of what it shows.
    pub fn shape(&self) -> &[usize] {
        &self.view.shape
    }

    /// The last view, for the operations that make other views of it.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The lens whose last view is `view` instead.
    pub fn with_view(&self, view: View) -> Self {
        Self { stages: self.stages.clone(), view }.shortened()
    }

    /// The lens that shows the same elements in another shape.
    pub fn reshaped(&self, shape: Shape) -> Self {
        let (mut stages, view) = (self.stages.clone(), View::whole(&shape));
        stages.push(Stage { view: self.view.clone(), shape });
        Self { stages, view }.shortened()
    }

    /// Drops each reshape that the last view no longer needs, so that a write through it costs only what it covers.
    fn shortened(mut self) -> Self {
        while let Some(view) = self.stages.last().and_then(|stage| stage.bypass(&self.view)) {
            self.view = view;
            self.stages.pop();
        }
        self
    }

    /// Whether it shows a storage of this shape as it is.
    pub fn is_whole(&self, shape: &[usize]) -> bool {
        let is_own_axis = |(axis, index): (usize, &Affine)| shape[axis] == 1 || index.terms() == [(axis, 1)];
        self.stages.is_empty() && self.shape() == shape && self.view.map.iter().enumerate().all(is_own_axis)
    }

    /// The offset of its first element, and its strides, in a storage with these strides. `None` if it has none.
    pub fn locate(&self, strides: &[i64]) -> Option<(i64, Strides)> {
        let through = |view: &View, (offset, strides): (i64, Strides)| {
            let address = Affine::address(&view.map, &strides);
            (offset + address.offset, (0..view.shape.len()).map(|axis| address.coefficient(axis)).collect::<Strides>())
        };
        let mut place = (0, strides.into());
        for Stage { view, shape } in &self.stages {
            let (offset, strides) = through(view, place);
            place = (offset, reshaped_strides(&view.shape, &strides, shape)?);
        }
        Some(through(&self.view, place))
    }

    /// What it shows of a storage that holds `base`.
    pub fn read(&self, builder: &mut Builder, base: NodeId) -> Result<NodeId> {
        let last = self.stages.iter().try_fold(base, |node, stage| stage.read(builder, node))?;
        builder.view_of(last, &self.view)
    }

    /// What a storage that held `base` holds once `value` is assigned through the lens.
    pub fn write(&self, builder: &mut Builder, base: NodeId, value: Operand) -> Result<NodeId> {
        let mut parents = Vec::new();
        let mut node = base;
        for stage in &self.stages {
            parents.push(node);
            node = stage.read(builder, node)?;
        }
        node = builder.assign_view(node, &self.view, value)?;
        for (stage, parent) in self.stages.iter().zip(parents).rev() {
            let restored = builder.reshape_exact(node, &stage.view.shape)?;
            node = builder.assign_view(parent, &stage.view, restored.into())?;
        }
        Ok(node)
    }
}

impl Stage {
    fn read(&self, builder: &mut Builder, node: NodeId) -> Result<NodeId> {
        let seen = builder.view_of(node, &self.view)?;
        builder.reshape_exact(seen, &self.shape)
    }

    /// `next`, a view of this stage's result, as a view of its source: possible if no index ever carries.
    fn bypass(&self, next: &View) -> Option<View> {
        let source = &self.view.shape;
        if next.shape.contains(&0) {
            return Some(self.view.then(&next.shape, &vec![Affine::default(); source.len()]));
        }
        let steps = |shape| Layout::row_major(DType::U8, shape).strides;
        let position = Affine::address(&next.map, &steps(&self.shape));
        let digit = |(&step, &extent): (&i64, &usize)| {
            let of = |value: i64| value / step % extent as i64;
            let mut index = Affine::constant(of(position.offset));
            position.terms().iter().for_each(|&(axis, coefficient)| index.add_term(axis, of(coefficient)));
            index.stays_inside(&next.shape, extent).then_some(index)
        };
        let map = steps(source).iter().zip(source).map(digit).collect::<Option<Vec<_>>>()?;
        Some(self.view.then(&next.shape, &map))
    }
}
