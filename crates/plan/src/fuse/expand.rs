//! Inlines one node into a group that needs it, or declines to.

use lanefold_graph::{Affine, DType, GatherAxis, IndexMap, Node, NodeId, Op, Reducer, ScalarOp, WindowAxis};
use smallvec::smallvec;

use super::domain::{AxisState, Side};
use super::draft::{Filling, Slot, Slots};
use super::facts::{RowShape, Upstream};
use super::{Fuser, Use};
use crate::{Anchor, AxisSet, Kind, Role, WindowDim};

/// A chain of at most this cost is computed again for each element that it is broadcast to.
const CHEAP_BROADCAST_COST: usize = 3;
/// The same for a factor of a contraction, which is computed once for each panel that is packed.
const CHEAP_FACTOR_COST: usize = 8;
/// Repeated work below this costs less than another launch.
const LAUNCH_COST: usize = 4096;
/// A loop this long pays for a value that is computed before it.
const HOISTING_EXTENT: usize = 32;
/// A nested reduction is shared out by its outer positions, so it needs this many of them, or else little work.
const NESTED_ROWS: usize = 64;
const NESTED_VOLUME: usize = 1 << 20;

/// Why a group would compute a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Only for its own use.
    Inline,
    /// To store it too.
    Host,
    /// The group was made for it, and cannot decline.
    Root,
}

impl Fuser<'_> {
    /// Computes `id` inside the group of `at`, and returns whether that was possible and worth while.
    pub(super) fn expand(&mut self, id: NodeId, at: &Use, purpose: Purpose) -> bool {
        let (node, is_root) = (&self.graph[id], purpose == Purpose::Root);
        let mut at = at.clone();
        self.drafts[at.group].domain.refresh(&mut at.map);
        if !is_root && !self.may_inline(id, &at) {
            return false;
        }
        let filling = match &node.op {
            Op::Input(_) | Op::Literal(_) | Op::Update(_) => None,
            Op::Barrier => is_root.then(|| self.pass(node.operands[0], &at, at.map.clone())),
            Op::Splat(value) => Some(Filling::Expr(Kind::Const(*value), smallvec![], node.dtype)),
            Op::Iota(axis) => Some(Filling::Expr(Kind::Index(at.map[*axis].clone()), smallvec![], node.dtype)),
            Op::Map(op) => (is_root || self.is_worth_inlining(id, &at)).then(|| self.map(*op, node, &at)),
            Op::View(map) => {
                let map = map.iter().map(|index| index.compose(&at.map)).collect();
                Some(self.pass(node.operands[0], &at, map))
            }
            Op::Reshape => self.reshape(id, &at),
            Op::Pad(low) => self.pad(node, low, &at),
            Op::Concat(axis) => self.concat(node, *axis, &at),
            Op::Gather(axes) => self.gather(node, axes, &at, is_root),
            Op::Reduce(reducer, axes) => self.reduce(id, *reducer, axes, &at, purpose),
            Op::Fold(..) => self.fold(id, &at),
            Op::Window(reducer, axes) => self.window(node, *reducer, axes, &at),
            Op::Contract(axes) => self.contract(node, axes, &at),
        };
        let Some(mut filling) = filling else { return false };
        let draft = &mut self.drafts[at.group];
        let computes = matches!(node.op, Op::Map(_) | Op::Reduce(..) | Op::Fold(..) | Op::Window(..) | Op::Contract(_));
        if computes && node.dtype.is_half() && self.facts.rounded.contains(id) {
            filling = Filling::Expr(Kind::Round, smallvec![draft.slots.push(filling)], node.dtype);
        }
        draft.slots[at.slot] = filling;
        draft.open_slots = draft.open_slots.saturating_sub(usize::from(!self.facts.nodes[id].is_constant));
        draft.cost += if let Op::Map(op) = node.op { op.cost().max(1) as usize } else { usize::from(computes) };
        true
    }

    /// Whether the group has room for more, and still finds what `id` reads when it runs.
    fn may_inline(&self, id: NodeId, at: &Use) -> bool {
        let (draft, node) = (&self.drafts[at.group], &self.graph[id]);
        let is_free = matches!(node.op, Op::Splat(_) | Op::Iota(_) | Op::View(_) | Op::Reshape);
        let has_room = draft.cost * draft.pieces(&[]).min(4) < self.limits.cost
            && draft.open_slots + node.operands.len() <= self.limits.operands + 1;
        (is_free || has_room) && self.facts.nodes[id].deadline.is_none_or(|deadline| draft.time.0 <= Some(deadline))
    }

    /// Whether inlining a map repeats little work.
    fn is_worth_inlining(&mut self, id: NodeId, at: &Use) -> bool {
        let (draft, facts) = (&self.drafts[at.group], self.facts.nodes[id]);
        let free = draft.domain.free(&at.map);
        let evaluations = draft.domain.in_range(draft.evaluations(free), &at.map, &self.graph[id].shape);
        if evaluations <= self.graph[id].elements() {
            return true;
        }
        match facts.upstream {
            Upstream::Rows(rows) => return self.divide_axes(at.group, free, rows),
            Upstream::Exclusive => return false,
            Upstream::None => {}
        }
        let innermost = draft.domain.resolve(&draft.innermost);
        let innermost = innermost.terms().iter().find(|term| term.1 == 1).map(|term| term.0);
        let is_hoisted = matches!(draft.anchor, Anchor::None | Anchor::Rows)
            && innermost.is_some_and(|axis| !free.contains(axis) && draft.domain.extent(axis) >= HOISTING_EXTENT);
        let is_factor = draft.anchor == Anchor::Contraction && !free.is_within(draft.kept());
        is_hoisted
            || facts.chain_cost <= if is_factor { CHEAP_FACTOR_COST } else { CHEAP_BROADCAST_COST }
            || evaluations.saturating_mul(facts.chain_cost) <= LAUNCH_COST
    }

    /// Makes `kept` the kept axes of a plain group and the others its row, if they have the row's length.
    pub(super) fn divide_axes(&mut self, group: usize, kept: AxisSet, rows: RowShape) -> bool {
        let draft = &mut self.drafts[group];
        let row = draft.domain.all() - kept;
        let fits = draft.is_plain() && draft.domain.volume(row) == rows.length;
        if fits {
            draft.domain.set_role(row, Role::Row);
            draft.rows = Some(rows);
        }
        fits
    }

    fn pass(&mut self, source: NodeId, at: &Use, map: IndexMap) -> Filling {
        Filling::Same(self.need(source, at.group, map))
    }

    fn map(&mut self, op: ScalarOp, node: &Node, at: &Use) -> Filling {
        let operands = node.operands.iter().map(|&operand| self.need(operand, at.group, at.map.clone())).collect();
        Filling::Expr(Kind::Map(op), operands, node.dtype)
    }

    fn reshape(&mut self, id: NodeId, at: &Use) -> Option<Filling> {
        let node = &self.graph[id];
        if let Some(place) = &self.read_only[id] {
            self.drafts[at.group].open_slots += 1;
            return Some(Filling::Expr(Kind::Load(place.access(&at.map)), smallvec![], node.dtype));
        }
        let draft = &mut self.drafts[at.group];
        let may_split = draft.anchor != Anchor::Contraction;
        let map = draft.domain.unreshape(&at.map, &node.shape, &self.graph[node.operands[0]].shape, may_split)?;
        Some(self.pass(node.operands[0], at, map))
    }

    /// Finds where each `index < bound`, and records the cuts if the group can take them all.
    fn cut(&mut self, group: usize, tests: &[(&Affine, i64)]) -> Option<Vec<Side>> {
        let draft = &mut self.drafts[group];
        let sides: Vec<Side> = tests.iter().map(|test| draft.domain.side(test.0, test.1)).collect::<Option<_>>()?;
        let cuts: Vec<_> = (sides.iter())
            .filter_map(|side| if let Side::Cut { axis, at, .. } = *side { Some((axis, at)) } else { None })
            .collect();
        let allowed = |axis| match draft.anchor {
            Anchor::Contraction => false,
            Anchor::Window => draft.domain.role(axis) == Some(Role::Source),
            _ => true,
        };
        if !cuts.iter().all(|cut| allowed(cut.0)) || draft.pieces(&cuts) > self.limits.pieces {
            return None;
        }
        cuts.iter().for_each(|cut| draft.domain.axes[cut.0].pinned = true);
        draft.cuts.extend(cuts);
        Some(sides)
    }

    fn pad(&mut self, node: &Node, low: &[usize], at: &Use) -> Option<Filling> {
        let source = &self.graph[node.operands[0]];
        let ends = |axis: usize| [low[axis], low[axis] + source.shape[axis]].map(|end| (&at.map[axis], end as i64));
        let sides = self.cut(at.group, &(0..low.len()).flat_map(ends).collect::<Vec<_>>())?;
        let fill = self.need(node.operands[1], at.group, Vec::new());
        if sides.chunks(2).any(|ends| matches!(ends, [Side::Everywhere, _] | [_, Side::Nowhere])) {
            return Some(Filling::Same(fill));
        }
        let mut map = at.map.clone();
        map.iter_mut().zip(low).for_each(|(index, &low)| index.offset -= low as i64);
        let mut value = self.need(node.operands[0], at.group, map);
        for ends in sides.chunks(2) {
            value = self.choose(at.group, &ends[0], fill, value, node.dtype);
            value = self.choose(at.group, &ends[1], value, fill, node.dtype);
        }
        Some(Filling::Same(value))
    }

    fn concat(&mut self, node: &Node, axis: usize, at: &Use) -> Option<Filling> {
        let mut end = 0;
        let ends = node.operands.iter().map(|&part| {
            end += self.graph[part].shape[axis] as i64;
            (&at.map[axis], end)
        });
        let ends: Vec<_> = ends.collect();
        let sides = self.cut(at.group, &ends)?;
        let last = sides.iter().position(|side| matches!(side, Side::Everywhere)).unwrap_or(sides.len() - 1);
        let mut value = None;
        for part in (0..=last).rev().take_while(|&part| part == last || !matches!(sides[part], Side::Nowhere)) {
            let mut map = at.map.clone();
            map[axis].offset -= ends[part].1 - self.graph[node.operands[part]].shape[axis] as i64;
            let below = self.need(node.operands[part], at.group, map);
            value = Some(value.map_or(below, |above| self.choose(at.group, &sides[part], below, above, node.dtype)));
        }
        value.map(Filling::Same)
    }

    fn choose(&mut self, group: usize, side: &Side, below: Slot, above: Slot, dtype: DType) -> Slot {
        match *side {
            Side::Everywhere => below,
            Side::Nowhere => above,
            Side::Cut { axis, at, rising } => {
                let sides = if rising { [below, above] } else { [above, below] };
                self.drafts[group].expr(Kind::Cut { axis, at }, &sides, dtype)
            }
        }
    }

    fn gather(&mut self, node: &Node, axes: &[GatherAxis], at: &Use, is_root: bool) -> Option<Filling> {
        let draft = &self.drafts[at.group];
        let is_factor = draft.anchor == Anchor::Contraction && !draft.domain.free(&at.map).is_within(draft.kept());
        if !is_root && (is_factor || !draft.domain.has_room()) {
            return None;
        }
        let (source, status) = (&self.graph[node.operands[0]], self.status());
        let mut indices = node.operands[1..].iter();
        let mut checks = Slots::new();
        let mut map = IndexMap::new();
        for (&axis, &extent) in axes.iter().zip(&source.shape) {
            if let GatherAxis::Along(axis) = axis {
                map.push(at.map[axis].clone());
                continue;
            }
            let indices = *indices.next()?;
            let depends = self.varying(indices, &at.map);
            let index = self.need(indices, at.group, at.map.clone());
            let draft = &mut self.drafts[at.group];
            let index = draft.expr(Kind::Checked { extent, status }, &[index], DType::I64);
            checks.push(index);
            map.push(Affine::axis(draft.domain.push(extent, AxisState::Gathered { index, depends })));
        }
        checks.insert(0, self.need(node.operands[0], at.group, map));
        Some(Filling::Expr(Kind::After, checks, node.dtype))
    }

    /// The indices in `map` that the value of `id` varies with: a broadcast ignores some.
    fn varying(&self, id: NodeId, map: &[Affine]) -> IndexMap {
        match &self.graph[id].op {
            Op::View(view) => view.iter().map(|index| index.compose(map)).collect(),
            _ => map.to_vec(),
        }
    }

    /// Whether a plain group would compute each element of `node` at most once if it reduced at every position.
    fn can_anchor(&self, node: &Node, at: &Use) -> bool {
        let draft = &self.drafts[at.group];
        draft.is_plain() && draft.domain.free(&at.map) == draft.domain.all() && self.can_reduce(node, at)
    }

    /// Whether `node` can be computed ahead of its users: at indices that are known and valid on both sides of every
    /// cut, and that are no more than its elements.
    fn can_reduce(&self, node: &Node, at: &Use) -> bool {
        let domain = &self.drafts[at.group].domain;
        let is_in_range = |(index, &extent): (&Affine, &usize)| {
            let (least, greatest) = domain.bounds(index);
            least >= 0 && greatest < extent as i64
        };
        !domain.is_gathered(&at.map)
            && at.map.iter().zip(&node.shape).all(is_in_range)
            && domain.volume(domain.free(&at.map)) <= node.elements()
    }

    /// The indices into `source`: those of `at`, and new axes of `role` for the reduced `axes`.
    fn open_axes(&mut self, source: NodeId, axes: &[usize], at: &Use, role: Role) -> IndexMap {
        let (domain, shape) = (&mut self.drafts[at.group].domain, &self.graph[source].shape);
        interleave(&at.map, axes, axes.iter().map(|&axis| domain.new_index(shape[axis], role)).collect())
    }

    fn reduce(&mut self, id: NodeId, reducer: Reducer, axes: &[usize], at: &Use, purpose: Purpose) -> Option<Filling> {
        let (node, source) = (&self.graph[id], self.graph[id].operands[0]);
        let Upstream::Rows(rows) = self.facts.nodes[id].upstream else { return None };
        let shape: Vec<usize> = axes.iter().map(|&axis| self.graph[source].shape[axis]).collect();
        let draft = &self.drafts[at.group];
        let free = draft.domain.free(&at.map);
        if !self.can_reduce(node, at) {
            return None;
        }
        let (role, map) = if self.can_anchor(node, at) {
            self.drafts[at.group].rows = Some(rows);
            (Role::Row, self.open_axes(source, axes, at, Role::Row))
        } else if draft.is_plain() || free == draft.kept() && draft.rows == Some(rows) && !draft.is_nested() {
            let along = draft.domain.spread(draft.kept_and_row() - free, &shape)?;
            self.divide_axes(at.group, free, rows);
            (Role::Row, interleave(&at.map, axes, along))
        } else if purpose == Purpose::Host || !self.can_nest(at.group, free, rows) {
            return None;
        } else if draft.is_nested() {
            (Role::Inner, interleave(&at.map, axes, draft.domain.spread(draft.domain.with_role(Role::Inner), &shape)?))
        } else {
            (Role::Inner, self.open_axes(source, axes, at, Role::Inner))
        };
        let draft = &mut self.drafts[at.group];
        draft.anchor = Anchor::Rows;
        draft.reductions += usize::from(role == Role::Row);
        if let Some(innermost) = self.facts.innermost(self.graph, source) {
            draft.innermost = map[innermost].clone();
        }
        let mut position = Affine::default();
        axes.iter().rev().fold(1, |step, &axis| {
            position.add_scaled(&map[axis], step);
            step * self.graph[source].shape[axis] as i64
        });
        let value = self.need(source, at.group, map);
        if !reducer.gives_positions() {
            return Some(Filling::Reduce(reducer, role, smallvec![value], node.dtype));
        }
        // Narrow positions keep the vector as wide as the values allow.
        let narrow = self.graph[source].dtype.bytes() < 8 && i32::try_from(rows.length).is_ok();
        let dtype = if narrow { DType::I32 } else { DType::I64 };
        let draft = &mut self.drafts[at.group];
        let position = draft.expr(Kind::Index(position), &[], dtype);
        let found = draft.slots.push(Filling::Reduce(reducer, role, smallvec![value, position], dtype));
        Some(Filling::Expr(Kind::Map(ScalarOp::Cast), smallvec![found], DType::I64))
    }

    /// Whether a reduction can run at each position of the row of the group's only other reduction.
    fn can_nest(&self, group: usize, free: AxisSet, rows: RowShape) -> bool {
        let draft = &self.drafts[group];
        let outer = draft.domain.volume(free);
        self.limits.nested_reductions
            && draft.anchor == Anchor::Rows
            && draft.reductions == 1
            && rows.length > 1
            && free == draft.kept_and_row()
            && draft.domain.has_room()
            && draft.stores.iter().all(|store| draft.domain.free(&store.map).is_within(draft.kept()))
            && (outer >= NESTED_ROWS || outer * rows.length <= NESTED_VOLUME)
    }

    fn fold(&mut self, id: NodeId, at: &Use) -> Option<Filling> {
        let node = &self.graph[id];
        let Op::Fold(fold, result) = &node.op else { return None };
        let states = fold.step.outputs.len();
        let is_sibling =
            |other: &Node| matches!(&other.op, Op::Fold(same, _) if same == fold) && other.operands == node.operands;
        let operands = match &self.drafts[at.group].fold {
            Some((other, map, operands)) if is_sibling(&self.graph[*other]) && *map == at.map => operands.clone(),
            _ if self.can_anchor(node, at) => {
                let map = self.open_axes(*node.operands.get(states)?, &fold.axes, at, Role::Row);
                let maps = (0..).map(|operand| if operand < states { at.map.clone() } else { map.clone() });
                let operands: Slots =
                    node.operands.iter().zip(maps).map(|(&operand, map)| self.need(operand, at.group, map)).collect();
                let draft = &mut self.drafts[at.group];
                (draft.anchor, draft.fold) = (Anchor::Fold, Some((id, at.map.clone(), operands.clone())));
                operands
            }
            _ => return None,
        };
        Some(Filling::Fold(fold.clone(), *result, operands, node.dtype))
    }

    fn window(&mut self, node: &Node, reducer: Reducer, axes: &[WindowAxis], at: &Use) -> Option<Filling> {
        let draft = &self.drafts[at.group];
        let is_whole_axis = |&WindowAxis { axis, .. }: &WindowAxis| match *at.map[axis].terms() {
            [] => node.shape[axis] == 1,
            [(result, 1)] => {
                let appearances = at.map.iter().filter(|index| index.coefficient(result) != 0).count();
                draft.domain.extent(result) == node.shape[axis] && appearances == 1
            }
            _ => false,
        };
        if !self.can_anchor(node, at) || !draft.cuts.is_empty() || !axes.iter().all(is_whole_axis) {
            return None;
        }
        let (draft, shape) = (&mut self.drafts[at.group], &self.graph[node.operands[0]].shape);
        draft.anchor = Anchor::Window;
        let mut map = at.map.clone();
        let dims = axes.iter().map(|&WindowAxis { axis, span }| {
            let result = map[axis].terms().first().map(|term| term.0);
            let result = result.unwrap_or_else(|| draft.domain.push(1, AxisState::Loop(Role::Kept)));
            let source = draft.domain.push(shape[axis], AxisState::Loop(Role::Source));
            (draft.domain.axes[result].pinned, draft.domain.axes[source].pinned) = (true, true);
            map[axis] = if shape[axis] == 1 { Affine::default() } else { Affine::axis(source) };
            WindowDim { result, source, span }
        });
        let kind = Kind::Window(reducer, dims.collect());
        Some(Filling::Expr(kind, smallvec![self.need(node.operands[0], at.group, map)], node.dtype))
    }

    fn contract(&mut self, node: &Node, axes: &[usize], at: &Use) -> Option<Filling> {
        if !self.can_anchor(node, at) || !self.drafts[at.group].cuts.is_empty() {
            return None;
        }
        self.drafts[at.group].anchor = Anchor::Contraction;
        self.drafts[at.group].may_flush = self.graph[node.operands[0]].dtype == DType::BF16;
        let map = self.open_axes(node.operands[0], axes, at, Role::Row);
        let dtype = node.dtype.compute();
        let factors = [0, 1].map(|side| {
            let factor = self.need(node.operands[side], at.group, map.clone());
            self.drafts[at.group].expr(Kind::Map(ScalarOp::Cast), &[factor], dtype)
        });
        let (times, plus) =
            if dtype == DType::Bool { (ScalarOp::And, Reducer::Max) } else { (ScalarOp::Mul, Reducer::Sum) };
        let product = self.drafts[at.group].expr(Kind::Map(times), &factors, dtype);
        Some(Filling::Reduce(plus, Role::Row, smallvec![product], node.dtype))
    }
}

/// The indices into a reduction's source: `along` at the rising `axes`, and `kept` at the others.
fn interleave(kept: &[Affine], axes: &[usize], along: IndexMap) -> IndexMap {
    let mut map = kept.to_vec();
    axes.iter().zip(along).for_each(|(&axis, index)| map.insert(axis, index));
    map
}
