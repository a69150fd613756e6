//! The ways in which a kernel may compute a sum other than as written, and the error that each may add.

use cranelift_entity::{EntitySet, SecondaryMap};
use lanefold_graph::{Graph, NodeId, Op, Reducer, Result, ScalarOp, WindowAxis, WindowSpan};

use crate::format::{Format, lowest_bit, power_of_two};
use crate::real::Real;
use crate::scalar::FUNCTION_ULPS;
use crate::sum::{Order, Summation};
use crate::values::{Cell, Values};

pub(crate) struct Rewrites<'a> {
    graph: &'a Graph,
    order: Order,
    /// For each value, the one that it only moves or relabels.
    origins: SecondaryMap<NodeId, Option<NodeId>>,
    /// The values that are a reduction's result, or elementwise work on one: a mean, or a maximum.
    statistics: EntitySet<NodeId>,
    /// The values that hold a rounded product, which a fused multiply-add would not round.
    rounded_products: EntitySet<NodeId>,
}

impl<'a> Rewrites<'a> {
    pub fn new(graph: &'a Graph, order: Order) -> Self {
        let mut origins: SecondaryMap<NodeId, Option<NodeId>> = SecondaryMap::new();
        let mut statistics = EntitySet::new();
        for (id, node) in &graph.nodes {
            if matches!(node.op, Op::View(_) | Op::Reshape | Op::Map(ScalarOp::Relabel)) {
                origins[id] = origins[node.operands[0]].or(Some(node.operands[0]));
            }
            let is_elementwise = matches!(node.op, Op::Map(_) | Op::View(_) | Op::Reshape);
            if matches!(node.op, Op::Reduce(..))
                || (is_elementwise && node.operands.iter().any(|&x| statistics.contains(x)))
            {
                statistics.insert(id);
            }
        }
        Self { graph, order, origins, statistics, rounded_products: EntitySet::new() }
    }

    fn origin(&self, id: NodeId) -> NodeId {
        self.origins[id].unwrap_or(id)
    }

    /// The operands of the `op` that `id` comes from, if it comes from one.
    fn operands_of(&self, op: ScalarOp, id: NodeId) -> Option<&'a [NodeId]> {
        let node = &self.graph[self.origin(id)];
        (node.op == Op::Map(op)).then_some(&node.operands[..])
    }

    /// The `m` of `x - m`, where `m` is a statistic.
    fn centre(&self, difference: NodeId) -> Option<NodeId> {
        self.operands_of(ScalarOp::Sub, difference)?.iter().rev().copied().find(|&x| self.statistics.contains(x))
    }

    /// The most terms that one element of the sum, window or contraction `id` adds.
    fn term_count(&self, id: NodeId) -> Option<usize> {
        let node = &self.graph[id];
        let extent = |axis: usize| self.graph[node.operands[0]].shape[axis];
        let taps = |&WindowAxis { axis, span }: &WindowAxis| match span {
            WindowSpan::Sliding { size, .. } => size.min(extent(axis)),
            WindowSpan::Adaptive => extent(axis).div_ceil(node.shape[axis]) + 1,
        };
        match &node.op {
            Op::Reduce(Reducer::Sum, axes) | Op::Contract(axes) => {
                Some(axes.iter().map(|&axis| extent(axis)).product())
            }
            Op::Window(Reducer::Sum, axes) => Some(axes.iter().map(taps).product()),
            _ => None,
        }
    }

    /// How the reduction or window `id` adds its terms, if it is a sum.
    pub fn summation(&self, id: NodeId) -> Summation {
        let node = &self.graph[id];
        let (terms, count) = (node.operands[0], self.term_count(id).unwrap_or(0));
        let format = Format::of(node.dtype.compute());
        // A window is added in whatever order suits its size.
        let order = if matches!(node.op, Op::Window(..)) { Order::Any } else { self.order };
        let depth = order.reduction_depth(count);
        let summation = Summation::new(format, count, depth);
        if self.operands_of(ScalarOp::Exp, terms).and_then(|x| self.centre(x[0])).is_some() {
            // Blocks of `exp(x - max)` may use their own maxima. Each merge then scales by an exponential, and the
            // rounded exponents of a term `exp(-t)` are off by `t` roundings, where `t` averages under `ln(count)`.
            let per_merge = 2 * FUNCTION_ULPS as usize + 1;
            let exponents = 2 * (count.max(1).ilog2() as usize + 1);
            summation.of_rounded_terms((depth + 1) * per_merge + exponents, format.least_bit()).never_exact()
        } else if self.rounded_products.contains(terms) {
            summation.of_rounded_terms(1, format.least_bit()).never_exact()
        } else {
            summation
        }
    }

    /// Records whether `id`, just computed from `operands`, holds a product that was rounded.
    pub fn note_rounded_products(&mut self, id: NodeId, operands: &[&Values], values: &Values) {
        let node = &self.graph[id];
        let is_rounded = |((a, b), product): ((Cell, Cell), Cell)| {
            let residual = a.real().value.mul_add(b.real().value, -product.real().value);
            !(a.is_exact() && b.is_exact()) || (residual != 0.0 && residual.is_finite())
        };
        let holds_one = match node.op {
            Op::Map(ScalarOp::Mul) if node.dtype.is_float() => {
                operands[0].cells().zip(operands[1].cells()).zip(values.cells()).any(is_rounded)
            }
            Op::View(_) | Op::Reshape | Op::Pad(_) | Op::Concat(_) | Op::Map(ScalarOp::Relabel) => {
                node.operands.iter().any(|&operand| self.rounded_products.contains(operand))
            }
            _ => false,
        };
        if holds_one {
            self.rounded_products.insert(id);
        }
    }

    /// The mean `m`, if `id` is a float sum of `(x - m)^2`.
    pub fn variance_centre(&self, id: NodeId) -> Option<NodeId> {
        let node = &self.graph[id];
        if !(node.dtype.is_float() && matches!(node.op, Op::Reduce(Reducer::Sum, _))) {
            return None;
        }
        let &[a, b] = self.operands_of(ScalarOp::Mul, node.operands[0])? else { return None };
        self.centre(a).filter(|&centre| a == b && self.graph[centre].shape == self.graph[node.operands[0]].shape)
    }

    /// Widens `sums` of squared deviations from `centre`, for a kernel that merges blocks which use their own means.
    pub fn allow_merged_variance(&self, id: NodeId, centre: &Values, axes: &[usize], sums: &Values) -> Result<Values> {
        let count = self.term_count(id).unwrap_or(0);
        let format = Format::of(sums.dtype.compute());
        let relative = format.error_of(self.order.reduction_depth(count) + 4);
        let widen = |(sum, centre): (Cell, Cell)| {
            let (sum, count) = (sum.real(), count as f64);
            if !sum.is_finite() {
                // A block's mean of infinities is NaN sooner than the whole row's is.
                return sum.or(Real::exact(f64::NAN)).into();
            }
            // Moving every deviation by `drift` moves the sum by at most this, by the Cauchy-Schwarz inequality.
            let drift = relative * (centre.real().magnitude() + (sum.high / count).sqrt());
            let wide = sum.widened(2.0 * drift * (count * sum.high).sqrt() + count * drift * drift);
            Real { low: wide.low.max(0.0), ..wide }.rounded(format).with_either_zero().into()
        };
        Values::collect(sums.dtype, &sums.shape, sums.cells().zip(centre.at(centre.origins(axes))).map(widen))
    }

    /// Widens `values` if `id` adds an initial value to a sum, which another compiler may have started from it.
    pub fn allow_initial_value_first(&self, id: NodeId, operands: &[&Values], values: Values) -> Result<Values> {
        let node = &self.graph[id];
        if !(self.order == Order::Any && node.dtype.is_float() && node.op == Op::Map(ScalarOp::Add)) {
            return Ok(values);
        }
        let Some((sum, count)) = (0..2).find_map(|i| Some((i, self.term_count(self.origin(node.operands[i]))?))) else {
            return Ok(values);
        };
        let format = Format::of(node.dtype.compute());
        let relative = format.error_of(count);
        let is_small_integer =
            |x: Real| x.low == x.high && x.magnitude() < power_of_two(format.precision - 2) && lowest_bit(x.value) >= 0;
        Values::map(&[&values, operands[sum], operands[1 - sum]], node.dtype, |cells| {
            let [total, sum, initial] = cells.map(Cell::real);
            if !initial.is_finite()
                || initial.magnitude() == 0.0
                || (is_small_integer(sum) && is_small_integer(initial))
            {
                return total.into();
            }
            total.widened(relative * (initial.magnitude() + sum.magnitude())).rounded(format).into()
        })
    }
}
