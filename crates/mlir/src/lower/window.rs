//! Recognises a reduction over `position * stride + k * dilation` as a window, and gives it the padding before it.

use lanefold_graph::{
    Affine, Axes, IndexMap, Node, NodeId, Op, Reducer, Scalar, ScalarOp, View, WindowAxis, WindowSpan,
};

use super::Lowering;
use super::emit::Emit;
use super::reduction::is_identity;
use crate::Result;

/// How a window moves along one axis of its source.
struct Slide {
    axis: usize,
    /// The loop over the window's positions, and the loop within it.
    position: usize,
    within: usize,
    count: usize,
    size: usize,
    stride: usize,
    dilation: usize,
    /// Where the first window starts.
    start: i64,
}

impl Slide {
    /// The slide that `map[axis]` is, if it has one loop of each kind and no other index has either.
    fn find(map: &[Affine], axis: usize, loops: &[usize], reduced: &[usize]) -> Option<Self> {
        let ((position, stride), (within, dilation)) = match *map[axis].terms() {
            [a, b] if !reduced.contains(&a.0) && reduced.contains(&b.0) => (a, b),
            [a, b] if reduced.contains(&a.0) && !reduced.contains(&b.0) => (b, a),
            _ => return None,
        };
        let users = map.iter().filter(|index| index.coefficient(position) != 0 || index.coefficient(within) != 0);
        let (stride, dilation) = (stride.try_into().ok()?, dilation.try_into().ok()?);
        let (count, size, start) = (loops[position], loops[within], map[axis].offset);
        (users.count() == 1).then_some(Self { axis, position, within, count, size, stride, dilation, start })
    }

    /// Whether every window holds one of the `extent` elements that lie after `before` of padding.
    fn always_meets(&self, before: usize, extent: usize) -> bool {
        let start = self.start as usize;
        start + (self.size - 1) * self.dilation >= before
            && start + (self.count - 1) * self.stride < before + extent
            && self.dilation <= extent
    }
}

impl Lowering<'_> {
    /// `element` reduced over `axes`, by a window for those that slide. The caller applies `initial` afterwards.
    pub(super) fn windowed_reduce(
        &mut self,
        reducer: Reducer,
        element: NodeId,
        axes: &[usize],
        initial: Option<Scalar>,
    ) -> Result<NodeId> {
        let Node { dtype, shape: loops, .. } = self.builder[element].clone();
        let is_cast = self.builder[element].op == Op::Map(ScalarOp::Cast);
        let view = &self.builder[if is_cast { self.builder[element].operands[0] } else { element }];
        let mut map: IndexMap = if let Op::View(map) = &view.op { map.clone() } else { Vec::new() };
        let mut slides: Vec<Slide> = (0..map.len()).filter_map(|axis| Slide::find(&map, axis, &loops, axes)).collect();
        if slides.is_empty() {
            return Ok(self.builder.reduce(reducer, element, axes)?);
        }

        // Padding with the initial value changes no maximum or minimum.
        let harmless = initial.filter(|_| matches!(reducer, Reducer::Max | Reducer::Min));
        let is_neutral = |fill: Scalar| is_identity(reducer, fill.cast(dtype)) || Some(fill) == harmless;
        let source = self.without_padding(view.operands[0], &mut slides, is_neutral);
        let source = self.builder.cast(source, dtype)?;

        let mut cropped = View::whole(&self.builder[source].shape);
        for slide in slides.iter().filter(|slide| slide.start > 0) {
            cropped.map[slide.axis].offset = slide.start;
            cropped.shape[slide.axis] -= slide.start as usize;
        }
        let source = self.builder.view_of(source, &cropped)?;

        let (mut windows, mut shape, mut remaining) = (Vec::new(), cropped.shape, loops);
        for &Slide { axis, position, within, count, size, stride, dilation, start } in &slides {
            let padding = start.min(0).unsigned_abs() as usize;
            windows.push(WindowAxis { axis, span: WindowSpan::Sliding { size, stride, dilation, padding } });
            (shape[axis], map[axis], remaining[within]) = (count, Affine::axis(position), 1);
        }
        let pooled = self.builder.window(reducer, source, windows, &shape)?;
        let pooled = self.builder.view(pooled, &remaining, map)?;
        Ok(self.builder.reduce(reducer, pooled, axes)?)
    }

    /// What `source` pads, with `slides` moved to match, if the windows can do that padding themselves.
    fn without_padding(&self, source: NodeId, slides: &mut [Slide], is_neutral: impl Fn(Scalar) -> bool) -> NodeId {
        let Node { op: Op::Pad(before), operands, shape, .. } = &self.builder[source] else { return source };
        let inner = &self.builder[operands[0]].shape;
        let sliding: Axes = slides.iter().map(|slide| slide.axis).collect();
        let is_absorbed = self.builder.splat_value(operands[1]).is_some_and(is_neutral)
            && (0..shape.len()).all(|axis| sliding.contains(&axis) || shape[axis] == inner[axis])
            && slides.iter().all(|slide| slide.always_meets(before[slide.axis], inner[slide.axis]));
        if !is_absorbed {
            return source;
        }
        slides.iter_mut().for_each(|slide| slide.start -= before[slide.axis] as i64);
        operands[0]
    }
}
