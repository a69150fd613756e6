//! Decides where stored nodes lie, and keeps writes in place from destroying what is still to be read.

use cranelift_entity::EntityRef;
use lanefold_graph::{Affine, Destination, IndexMap, Layout, NodeId, Op};
use smallvec::smallvec;

use super::draft::{Draft, DraftStore, Filling, Step, Time};
use super::place::{Place, is_one_to_one};
use super::{Fuser, Use};
use crate::{Buffer, BufferId, Kind};

/// A join of more parts than this is stored part by part.
const MAX_FUSED_PARTS: usize = 8;
/// A part of fewer neighbouring elements is better copied into a join than stored there.
const SHORTEST_RUN: usize = 32;
/// A part that lies across its join has a kernel of its own, which can transpose it, from this many elements on.
const LEAST_TURNED: usize = 1024;

/// A demand that a node be stored at a place.
#[derive(Clone)]
pub(super) struct Request {
    place: Place,
    /// It must be there before this time.
    due: Time,
    /// The store that then writes over part of it.
    overwrite: Option<Overwrite>,
}

/// A store that destroys an earlier value.
#[derive(Clone, Copy)]
pub(super) struct Overwrite {
    group: usize,
    store: usize,
}

impl Fuser<'_> {
    fn end(&self) -> Time {
        Time(Some(self.graph.nodes.next_key()), Step::Compute)
    }

    pub(super) fn status(&mut self) -> BufferId {
        *self.status.get_or_insert_with(|| self.buffers.push(Buffer::Status))
    }

    fn temporary(&mut self, layout: &Layout) -> Place {
        Place::new(self.buffers.push(Buffer::Temporary(layout.span().end as usize)), layout)
    }

    pub(super) fn temporary_request(&mut self, id: NodeId) -> Request {
        let place = self.temporary(&self.facts.natural_layout(self.graph, id));
        Request { place, due: self.end(), overwrite: None }
    }

    fn input_place(&self, input: usize) -> Place {
        Place::new(BufferId::new(input), &self.graph.inputs[input])
    }

    fn written_input(&self, place: &Place) -> Option<usize> {
        if let Buffer::Input(input) = self.buffers[place.buffer] { Some(input) } else { None }
    }

    /// Whether the place holds nothing before the node is stored, and nothing else afterwards.
    fn is_plain(&self, request: &Request) -> bool {
        request.overwrite.is_none() && self.written_input(&request.place).is_none()
    }

    /// Whether `draft`, which runs after the node's own time, can meet `request` at `map`. A write over an input has to
    /// be in the last stage of its kernel, where no read can follow it.
    pub(super) fn can_store_later(&self, request: &Request, draft: &Draft, map: &[Affine]) -> bool {
        let is_last = || (draft.is_plain() || draft.rows.is_some()) && draft.domain.free(map) == draft.domain.all();
        draft.time < request.due && request.overwrite.is_none() && (self.is_plain(request) || is_last())
    }

    /// Sets up the caller's buffers, and returns the layouts of the outputs.
    pub(super) fn request_outputs(&mut self) -> Vec<Layout> {
        let graph = self.graph;
        self.buffers = (0..graph.inputs.len()).map(Buffer::Input).collect();
        let mut is_written = vec![false; graph.inputs.len()];
        let mut layouts = Vec::new();
        for output in &graph.outputs {
            let node = &graph[output.node];
            let mut layout = Layout::dense(node.dtype, &node.shape, &self.facts.orders[output.node]);
            let place = if let Destination::Input(input) = output.destination {
                is_written[input] = true;
                layout = graph.inputs[input].clone();
                self.input_place(input)
            } else {
                if let Destination::Strided(strides) = &output.destination {
                    layout.strides = strides.clone();
                }
                let buffer =
                    Buffer::Output { number: layouts.len(), aligned: output.destination == Destination::Fresh };
                Place::new(self.buffers.push(buffer), &layout)
            };
            layouts.push(layout);
            if node.elements() > 0 {
                let request = Request { place, due: self.end(), overwrite: None };
                self.requests[output.node].push(request);
            }
        }
        for (id, node) in graph.nodes.iter() {
            let source = || self.read_only[node.operands[0]].as_ref();
            self.read_only[id] = match &node.op {
                &Op::Input(input) if !is_written[input] => Some(self.input_place(input)),
                Op::View(map) => source().map(|place| place.viewed(map, node.shape.len())),
                Op::Reshape => source().and_then(|place| place.reshaped(&graph[node.operands[0]].shape, &node.shape)),
                Op::Literal(bytes) => {
                    let buffer = self.buffers.push(Buffer::Literal(bytes.clone()));
                    Some(Place::new(buffer, &Layout::row_major(node.dtype, &node.shape)))
                }
                _ => None,
            };
        }
        layouts
    }

    /// Hands a request on to the source of a view that only rearranges it, and returns whether that was possible.
    pub(super) fn pass_request(&mut self, id: NodeId, request: &Request) -> bool {
        let node = &self.graph[id];
        let source_shape = || &self.graph[node.operands[0]].shape;
        let place = match &node.op {
            _ if !self.is_plain(request) => None,
            Op::View(map) if is_one_to_one(map, source_shape(), |axis| node.shape[axis]) => request
                .place
                .unviewed(map, &node.shape)
                .filter(|_| source_shape().iter().product::<usize>() == node.elements()),
            Op::Reshape => request.place.reshaped(&node.shape, source_shape()),
            _ => None,
        };
        place.map(|place| self.requests[node.operands[0]].push(Request { place, ..request.clone() })).is_some()
    }

    fn store(&mut self, at: &Use, place: Place, map: IndexMap) -> Overwrite {
        let this = Overwrite { group: at.group, store: self.drafts[at.group].stores.len() };
        if let Some(input) = self.written_input(&place) {
            self.drafts[at.group].in_place = true;
            let time = |write: Overwrite| self.drafts[write.group].time;
            if self.first_writes[input].is_none_or(|first| time(this) < time(first)) {
                self.first_writes[input] = Some(this);
            }
        }
        self.drafts[at.group].stores.push(DraftStore { place, map, value: at.slot });
        this
    }

    /// Stores the value that `host` computes wherever it is requested, and lets `readers` read it back.
    pub(super) fn store_all(&mut self, id: NodeId, host: &Use, readers: Vec<Use>, requests: Vec<Request>) {
        for request in &requests {
            self.store(host, request.place.clone(), host.map.clone());
        }
        let home = requests.iter().find(|request| request.overwrite.is_none()).unwrap_or(&requests[0]);
        self.serve(id, &home.place, home.overwrite, readers);
    }

    /// Whether `id` reaches memory in some other way than as the root of a group.
    pub(super) fn is_assembled(&self, id: NodeId) -> bool {
        let node = &self.graph[id];
        match &node.op {
            Op::Literal(_) | Op::Update(_) => true,
            Op::Reshape => self.read_only[id].is_none(),
            &Op::Concat(axis) => {
                let innermost = self.facts.innermost(self.graph, id);
                // In one kernel, such a part would be copied twice, or read element by element.
                let is_better_apart = |&part: &NodeId| {
                    let is_turned = self.facts.innermost(self.graph, part) != innermost
                        && self.graph[part].elements() >= LEAST_TURNED;
                    let has_runs = innermost != Some(axis) || self.graph[part].shape[axis] >= SHORTEST_RUN;
                    has_runs && (is_turned || self.facts.nodes[part].is_stored_anyway)
                };
                node.operands.len() > MAX_FUSED_PARTS.min(self.limits.pieces)
                    || node.operands.iter().any(is_better_apart)
            }
            Op::Pad(low) => {
                let inner = &self.graph[node.operands[0]].shape;
                let pieces = |axis: usize| {
                    1 + usize::from(low[axis] > 0) + usize::from(low[axis] + inner[axis] < node.shape[axis])
                };
                (0..low.len()).map(pieces).fold(1, usize::saturating_mul) > self.limits.pieces
            }
            _ => false,
        }
    }

    /// Gives `id` one home, has its operands fill that, and copies it to the other places that are requested.
    pub(super) fn assemble(&mut self, id: NodeId, mut readers: Vec<Use>, mut requests: Vec<Request>) {
        let node = &self.graph[id];
        let chosen = match node.op {
            Op::Update(_) => {
                (0..requests.len()).rev().max_by_key(|&at| self.written_input(&requests[at].place).is_some())
            }
            Op::Concat(_) | Op::Pad(_) => requests.iter().position(|request| self.is_plain(request)),
            _ => None,
        };
        let (home, overwrite) = match (chosen.map(|at| requests.remove(at)), &node.op) {
            (Some(request), _) => (request.place, request.overwrite),
            (None, Op::Literal(_)) => (self.read_only[id].clone().expect("literals are read only"), None),
            (None, Op::Reshape) => {
                (self.temporary(&Layout::row_major(self.facts.stored_dtype(self.graph, id), &node.shape)), None)
            }
            (None, _) => (self.temporary_request(id).place, None),
        };
        let due = Time(Some(id), Step::Compute);
        match &node.op {
            Op::Update(map) => {
                let overwrite = Some(self.write_part(node.operands[1], &home, map, due));
                self.requests[node.operands[0]].push(Request { place: home.clone(), due, overwrite });
            }
            Op::Reshape => {
                let source = Layout::row_major(home.dtype, &self.graph[node.operands[0]].shape);
                let place = Place::new(home.buffer, &source);
                self.requests[node.operands[0]].push(Request { place, due, overwrite: None });
            }
            &Op::Concat(axis) => {
                let mut place = home.clone();
                for &part in &node.operands {
                    self.requests[part].push(Request { place: place.clone(), due, overwrite: None });
                    place.offset += place.strides[axis] * self.graph[part].shape[axis] as i64;
                }
            }
            Op::Pad(low) => {
                let fill = self.new_group(id, due);
                self.store(&fill, home.clone(), fill.map.clone());
                self.drafts[fill.group].in_place = true;
                self.uses[node.operands[1]].push(Use { map: Vec::new(), ..fill });
                let inside: IndexMap = (0..low.len()).map(|axis| Affine::stepped(axis, 1, low[axis] as i64)).collect();
                self.write_part(node.operands[0], &home, &inside, Time(Some(id), Step::Complete));
            }
            _ => {}
        }
        readers.extend(requests.into_iter().map(|request| self.copy(id, request.place, Time(Some(id), Step::After))));
        self.serve(id, &home, overwrite, readers);
    }

    /// A new group that computes `value` into the elements of `place` that `map` gives.
    fn write_part(&mut self, value: NodeId, place: &Place, map: &[Affine], time: Time) -> Overwrite {
        let at = self.new_group(value, time);
        self.drafts[at.group].in_place = true;
        let overwrite = self.store(&at, place.clone(), map.iter().map(|index| index.compose(&at.map)).collect());
        self.uses[value].push(at);
        overwrite
    }

    /// A new group that copies `id` to `place`, and its read, which is still to be served.
    fn copy(&mut self, id: NodeId, place: Place, time: Time) -> Use {
        let at = self.new_group(id, time);
        self.drafts[at.group].sources = 0;
        self.store(&at, place, at.map.clone());
        at
    }

    /// Serves the inputs last, when every store into them is known.
    pub(super) fn serve_inputs(&mut self) {
        let inputs: Vec<(NodeId, usize)> = (self.graph.nodes.iter())
            .filter_map(|(id, node)| if let Op::Input(input) = node.op { Some((id, input)) } else { None })
            .collect();
        for &(id, input) in &inputs {
            for request in std::mem::take(&mut self.requests[id]) {
                if self.written_input(&request.place) != Some(input) {
                    // A copy over another input waits as long as it can, and any other goes before this input changes.
                    let when = self.written_input(&request.place).and(request.due.0);
                    let read = self.copy(id, request.place, Time(when, Step::Before));
                    self.uses[id].push(read);
                }
            }
        }
        for (id, input) in inputs {
            let readers = self.take_uses(id);
            self.serve(id, &self.input_place(input), self.first_writes[input], readers);
        }
    }

    /// Lets `readers` load `id` from `home`, or from a copy if `overwrite` would have spoilt what they read.
    fn serve(&mut self, id: NodeId, home: &Place, overwrite: Option<Overwrite>, readers: Vec<Use>) {
        let mut late = Vec::new();
        let mut clashes = false;
        for reader in readers {
            match overwrite {
                Some(write) if write.group == reader.group => clashes |= self.clashes(write, &reader),
                Some(write) if self.drafts[reader.group].time >= self.drafts[write.group].time => {
                    late.push(reader);
                    continue;
                }
                _ => {}
            }
            self.load(id, home, &reader);
        }
        if let Some(write) = overwrite.filter(|_| clashes) {
            self.delay(write);
        }
        if !late.is_empty() {
            let snapshot = self.temporary_request(id).place;
            let when = Some(id).filter(|_| !matches!(self.graph[id].op, Op::Input(_)));
            let read = self.copy(id, snapshot.clone(), Time(when, Step::After));
            self.load(id, home, &read);
            late.iter().for_each(|reader| self.load(id, &snapshot, reader));
        }
    }

    fn load(&mut self, id: NodeId, place: &Place, at: &Use) {
        let load = Filling::Expr(Kind::Load(place.access(&at.map)), smallvec![], self.graph[id].dtype);
        self.drafts[at.group].slots[at.slot] = load;
    }

    /// Whether a group may read, at one position, an element that it writes at another.
    fn clashes(&self, write: Overwrite, reader: &Use) -> bool {
        let draft = &self.drafts[write.group];
        let resolved = |map: &IndexMap| map.iter().map(|index| draft.domain.resolve(index)).collect::<IndexMap>();
        let (written, read) = (resolved(&draft.stores[write.store].map), resolved(&reader.map));
        let are_apart = written.iter().zip(&read).any(|(written, read)| {
            let (written, read) = (draft.domain.bounds(written), draft.domain.bounds(read));
            written.1 < read.0 || read.1 < written.0
        });
        written != read && !are_apart
    }

    /// Sends a store through a temporary of its own size, which a further group copies into place.
    fn delay(&mut self, write: Overwrite) {
        let draft = &self.drafts[write.group];
        let DraftStore { place, mut map, .. } = draft.stores[write.store].clone();
        draft.domain.refresh(&mut map);
        let address = place.access(&map).address;
        let mut axes: Vec<usize> = draft.domain.free(&map).iter().collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(address.coefficient(axis).abs()));
        let shape: Vec<usize> = axes.iter().map(|&axis| draft.domain.extent(axis)).collect();
        let step = if draft.time.1 == Step::Compute { Step::Complete } else { draft.time.1 };
        let (mut copy, whole) = Draft::new(Time(draft.time.0, step), &shape);
        let mut renamed = vec![Affine::default(); draft.domain.axes.len()];
        axes.iter().zip(&whole).for_each(|(&axis, index)| renamed[axis] = index.clone());

        let held = self.temporary(&Layout::row_major(place.dtype, &shape));
        let value = copy.expr(Kind::Load(held.access(&whole)), &[], place.dtype);
        copy.stores.push(DraftStore { place, map: map.iter().map(|index| index.compose(&renamed)).collect(), value });
        copy.in_place = true;
        let store = &mut self.drafts[write.group].stores[write.store];
        (store.place, store.map) = (held, axes.into_iter().map(Affine::axis).collect());
        self.drafts.push(copy);
    }
}
