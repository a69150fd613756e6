//! Fusion: divides a graph into groups, in one pass from the outputs back to the inputs.
//!
//! When the pass reaches a node, it knows every group that needs it and at which indices. The node is then computed
//! inside those groups, or inside the first of them and stored for the rest, or it becomes the root of a new group.
//! Groups run in the order of their roots, so no choice can make a cycle.

mod domain;
mod draft;
mod expand;
mod facts;
mod finish;
mod place;
mod rewrite;
mod storage;

use cranelift_entity::SecondaryMap;
use lanefold_graph::{Graph, IndexMap, Layout, NodeId, Op};

use self::draft::{Draft, Filling, Slot, Step, Time};
use self::expand::Purpose;
use self::facts::{Facts, Upstream, replacement};
use self::place::Place;
use self::storage::{Overwrite, Request};
use crate::{BufferId, Buffers, Group};

/// A chain of at most this cost, from one tensor, is computed again wherever it is needed.
const CHEAP_REPEAT_COST: usize = 4;
/// How many of the latest groups a new root tries to share its reads with.
const JOIN_CANDIDATES: usize = 4;

/// How much one kernel may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FusionLimits {
    /// Roughly its instructions for one vector.
    pub cost: usize,
    /// The values that it reads.
    pub operands: usize,
    /// The boxes into which pads and joins may cut its domain.
    pub pieces: usize,
    /// Whether a reduction may run inside each step of another.
    pub nested_reductions: bool,
}

/// A graph as groups.
#[derive(Clone, Debug)]
pub struct Fused {
    /// In the order that they run.
    pub groups: Vec<Group>,
    /// What they read and write.
    pub buffers: Buffers,
    /// The layout of each output.
    pub outputs: Vec<Layout>,
}

/// Divides `graph` into groups within `limits`.
pub fn fuse(graph: &Graph, limits: FusionLimits) -> Fused {
    let mut fuser = Fuser {
        graph,
        limits,
        facts: Facts::new(graph),
        drafts: Vec::new(),
        buffers: Buffers::new(),
        uses: SecondaryMap::new(),
        requests: SecondaryMap::new(),
        read_only: SecondaryMap::new(),
        first_writes: vec![None; graph.inputs.len()],
        status: None,
    };
    let outputs = fuser.request_outputs();
    graph.nodes.keys().rev().for_each(|id| fuser.visit(id));
    fuser.serve_inputs();
    fuser.drafts.sort_by_key(|draft| draft.time);
    Fused { groups: fuser.drafts.iter().map(finish::finish).collect(), buffers: fuser.buffers, outputs }
}

/// A group's need for a node's elements.
#[derive(Clone)]
struct Use {
    group: usize,
    slot: Slot,
    /// The node's indices, over the group's axes.
    map: IndexMap,
}

struct Fuser<'a> {
    graph: &'a Graph,
    limits: FusionLimits,
    facts: Facts,
    drafts: Vec<Draft>,
    /// The first are the inputs, in order.
    buffers: Buffers,
    uses: SecondaryMap<NodeId, Vec<Use>>,
    requests: SecondaryMap<NodeId, Vec<Request>>,
    /// The places of literals, of inputs that are never written, and of their views.
    read_only: SecondaryMap<NodeId, Option<Place>>,
    /// For each input, the first store into it.
    first_writes: Vec<Option<Overwrite>>,
    status: Option<BufferId>,
}

impl Fuser<'_> {
    /// A slot of `group` that will hold `id` at the indices `map`.
    fn need(&mut self, id: NodeId, group: usize, map: IndexMap) -> Slot {
        let known = self.uses[id].iter().rev().take(4).find(|other| other.group == group && other.map == map);
        if let Some(known) = known {
            return known.slot;
        }
        let draft = &mut self.drafts[group];
        let slot = draft.slot();
        draft.open_slots += usize::from(!self.facts.nodes[id].is_constant);
        self.uses[id].push(Use { group, slot, map });
        slot
    }

    /// The distinct uses of `id`, earliest group first.
    fn take_uses(&mut self, id: NodeId) -> Vec<Use> {
        let mut uses = std::mem::take(&mut self.uses[id]);
        uses.sort_by_key(|it| (self.drafts[it.group].time, it.group));
        let mut distinct: Vec<Use> = Vec::with_capacity(uses.len());
        for mut it in uses {
            let draft = &mut self.drafts[it.group];
            draft.domain.refresh(&mut it.map);
            match distinct.iter().rev().take_while(|other| other.group == it.group).find(|other| other.map == it.map) {
                Some(same) => draft.slots[it.slot] = Filling::Same(same.slot),
                None => distinct.push(it),
            }
        }
        distinct
    }

    fn visit(&mut self, id: NodeId) {
        let node = &self.graph[id];
        if matches!(node.op, Op::Input(_)) || self.uses[id].is_empty() && self.requests[id].is_empty() {
            return;
        }
        if let Some(value) = replacement(self.graph, id) {
            let (uses, requests) = (std::mem::take(&mut self.uses[id]), std::mem::take(&mut self.requests[id]));
            self.uses[value].extend(uses);
            return self.requests[value].extend(requests);
        }
        let mut uses = self.take_uses(id);
        let mut requests = std::mem::take(&mut self.requests[id]);
        requests.retain(|request| !self.pass_request(id, request));
        let spread = self.should_spread(id, &uses, !requests.is_empty());
        if spread {
            uses.retain(|at| !self.expand(id, at, Purpose::Inline));
        }
        if uses.is_empty() && requests.is_empty() {
            return;
        }
        if self.is_assembled(id) {
            return self.assemble(id, uses, requests);
        }
        if requests.is_empty() {
            requests.push(self.temporary_request(id));
        }
        let host = if spread { None } else { self.host_among_users(id, &mut uses, &requests) };
        let host = host.or_else(|| self.join(id, &uses, &requests)).unwrap_or_else(|| self.new_root(id));
        self.store_all(id, &host, uses, requests);
    }

    /// Whether to compute `id` in every group that needs it, and store it for none.
    fn should_spread(&self, id: NodeId, uses: &[Use], is_requested: bool) -> bool {
        let (node, facts) = (&self.graph[id], self.facts.nodes[id]);
        match node.op {
            Op::Splat(_) | Op::Iota(_) | Op::View(_) | Op::Reshape => true,
            _ if is_requested => false,
            _ if uses.len() == 1 => true,
            Op::Map(_) | Op::Pad(_) | Op::Concat(_) => {
                let volumes = uses.iter().map(|at| {
                    let domain = &self.drafts[at.group].domain;
                    domain.in_range(domain.volume(domain.free(&at.map)), &at.map, &node.shape)
                });
                let is_cheap = facts.chain_cost <= CHEAP_REPEAT_COST && facts.chain_reads <= 1;
                (is_cheap && facts.upstream == Upstream::None)
                    || volumes.fold(0, usize::saturating_add) <= node.elements() + node.elements() / 8
            }
            _ => false,
        }
    }

    /// Computes `id` in the first group that needs it, if that group can store it for the others in time.
    fn host_among_users(&mut self, id: NodeId, uses: &mut Vec<Use>, requests: &[Request]) -> Option<Use> {
        let (first, others) = uses.split_first()?;
        let domain = &self.drafts[first.group].domain;
        if let (Upstream::Rows(rows), free) = (self.facts.nodes[id].upstream, domain.free(&first.map))
            && free != domain.all()
        {
            self.divide_axes(first.group, free, rows);
        }
        let hosts =
            self.can_host(id, first.group, &first.map, others, requests) && self.expand(id, first, Purpose::Host);
        hosts.then(|| uses.remove(0))
    }

    fn can_host(&self, id: NodeId, group: usize, map: &IndexMap, readers: &[Use], requests: &[Request]) -> bool {
        let draft = &self.drafts[group];
        draft.can_store(map, &self.graph[id].shape)
            && readers.iter().all(|reader| self.drafts[reader.group].time > draft.time)
            && requests.iter().all(|request| self.can_store_later(request, draft, map))
    }

    /// Computes `id` in a group that does not need it but reads the same tensors.
    fn join(&mut self, id: NodeId, readers: &[Use], requests: &[Request]) -> Option<Use> {
        let (facts, shape) = (self.facts.nodes[id], &self.graph[id].shape);
        (0..self.drafts.len()).rev().take(JOIN_CANDIDATES).find_map(|group| {
            let draft = &self.drafts[group];
            let axes = match (facts.upstream, draft.upstream) {
                _ if facts.sources & draft.sources == 0 => return None,
                (Upstream::None, Upstream::None | Upstream::Rows(_)) => draft.kept_and_row(),
                (Upstream::Rows(rows), Upstream::Rows(same)) if rows == same => draft.kept(),
                (Upstream::Rows(rows), _) if draft.rows == Some(rows) => draft.kept(),
                _ => return None,
            };
            let map = draft.domain.spread(axes, shape)?;
            let innermost = self.facts.innermost(self.graph, id).map(|axis| &map[axis]);
            let same_order = facts.upstream != Upstream::None || innermost == Some(&draft.innermost);
            if !same_order || !self.can_host(id, group, &map, readers, requests) {
                return None;
            }
            let at = Use { group, slot: self.drafts[group].slot(), map };
            self.expand(id, &at, Purpose::Host).then_some(at)
        })
    }

    /// A new group over the shape of `id`, with the slot for its value still pending.
    fn new_group(&mut self, id: NodeId, time: Time) -> Use {
        let (mut draft, map) = Draft::new(time, &self.graph[id].shape);
        if let Some(axis) = self.facts.innermost(self.graph, id) {
            draft.innermost = map[axis].clone();
        }
        (draft.upstream, draft.sources) = (self.facts.nodes[id].upstream, self.facts.nodes[id].sources);
        let at = Use { group: self.drafts.len(), slot: draft.slot(), map };
        self.drafts.push(draft);
        at
    }

    fn new_root(&mut self, id: NodeId) -> Use {
        let at = self.new_group(id, Time(Some(id), Step::Compute));
        assert!(self.expand(id, &at, Purpose::Root), "{id} cannot be computed even in a group of its own");
        at
    }
}
