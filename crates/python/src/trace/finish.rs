//! Decides where each result of a trace lives, and compiles the graph.

use std::collections::HashMap;

use lanefold_graph::{Destination, Layout, NodeId, Op, Result};
use pyo3::prelude::*;

use super::array::{Alias, Array, Kind};
use super::state::{Origin, State, dense_like, is_dense};
use super::{Graph, lock};
use crate::arrays::{Library, NUMPY_OWNED_BYTES};
use crate::error::Raise;
use crate::program::{Compiled, Options, Sink};
use crate::script::{Frame, Script, Slot};

/// The outputs of a graph, as they are chosen.
#[derive(Default)]
struct Outputs {
    list: Vec<(NodeId, Layout, Sink)>,
    /// The library in which results of the kind [`Kind::Tensor`] are made.
    tensors: Option<Library>,
    /// That in which the others are, if it is not NumPy.
    exported: Option<Library>,
    /// The number and library of each input that is an array.
    inputs: Vec<(usize, Library)>,
}

impl Outputs {
    /// Adds a new array or scalar, and gives the slot in which a run leaves it.
    fn fresh(&mut self, script: &mut Script, node: NodeId, layout: Layout, kind: Kind) -> Slot {
        let sink = match kind {
            Kind::Scalar if self.exported.is_none() => Sink::Scalar,
            Kind::Weak => Sink::Scalar,
            _ => Sink::Array(self.library(kind)),
        };
        self.list.push((node, layout, sink));
        script.reserve()
    }

    fn library(&self, kind: Kind) -> Library {
        self.tensors.filter(|_| kind == Kind::Tensor).or(self.exported).unwrap_or(Library::NumPy)
    }

    fn compile(self, mut graph: lanefold_graph::Graph, options: &Options) -> Result<Compiled> {
        let orders = graph.memory_orders();
        for (node, layout, sink) in &self.list {
            let is_aligned = || layout.bytes() > NUMPY_OWNED_BYTES;
            let destination = match sink {
                &Sink::Input(number) => Destination::Input(number),
                _ if is_aligned() && *layout == Layout::dense(layout.dtype, &layout.shape, &orders[*node]) => {
                    Destination::Fresh
                }
                _ => Destination::Strided(layout.strides.clone()),
            };
            graph.outputs.push(lanefold_graph::Output { node: *node, destination });
        }
        Compiled::new(
            graph,
            &self.inputs,
            self.list.into_iter().map(|(_, layout, sink)| (layout, sink)).collect(),
            options,
        )
    }
}

/// Where a call finds one result: in a slot, or this many bytes into the array that is in one.
enum Place {
    Slot(Slot),
    Within(Library, Slot, i64),
}

/// Results that share memory in NumPy share it here, except for a broadcast, and a reversal, which no tensor can be.
/// With arrays that are borrowed through DLPack, none does.
fn place_results(
    state: &mut State,
    script: &mut Script,
    outputs: &mut Outputs,
    arrays: &[&Alias],
) -> Result<Vec<Place>> {
    let has_loans = outputs.inputs.iter().any(|input| matches!(input.1, Library::Capsule(_)));
    let is_copied = |array: &Alias| {
        let is_reversed = array.layout.strides.iter().any(|&stride| stride < 0);
        let is_broadcast = array.layout.strides.iter().zip(&array.layout.shape).any(|axis| *axis.0 == 0 && *axis.1 > 1);
        has_loans || (is_broadcast && !array.writable) || (is_reversed && array.kind == Kind::Tensor)
    };
    let mut uses: HashMap<usize, (usize, Option<Slot>)> = HashMap::new();
    arrays.iter().filter(|array| !is_copied(array)).for_each(|array| uses.entry(array.storage).or_default().0 += 1);
    let place = |array: &&Alias| {
        let (node, storage) = (state.read(array)?, state.storage(array)?);
        if let Some(slot) = array.slot {
            return Ok(Place::Slot(slot));
        }
        Ok(match (&storage.origin, uses.get_mut(&array.storage).filter(|_| !is_copied(array))) {
            (Origin::Input(input), Some(_)) => {
                Place::Within(input.anchor.0, input.anchor.1, array.offset - input.anchor.2)
            }
            (_, Some((2.., base))) => {
                let base = *base
                    .get_or_insert_with(|| outputs.fresh(script, storage.node, storage.layout.clone(), array.kind));
                let is_base = array.offset == 0 && array.layout == storage.layout;
                if is_base { Place::Slot(base) } else { Place::Within(outputs.library(array.kind), base, array.offset) }
            }
            // PyTorch's users can see the stride of an axis with one element.
            _ if array.kind == Kind::Tensor && is_dense(&array.layout) => {
                Place::Slot(outputs.fresh(script, node, array.layout.clone(), array.kind))
            }
            _ => Place::Slot(outputs.fresh(script, node, dense_like(array.layout.dtype, &array.layout), array.kind)),
        })
    };
    arrays.iter().map(place).collect()
}

impl Graph {
    /// Compiles the writes to the caller's arrays, and `results`, which are distinct arrays.
    ///
    /// Gives the program, the slot of each result after a run, and the slots of the tensors that a run writes to.
    /// New results are `exported` through DLPack if they are for a library other than NumPy and PyTorch.
    pub(super) fn finish(
        &self,
        py: Python<'_>,
        results: Vec<Bound<'_, Array>>,
        options: &Options,
        exported: bool,
    ) -> PyResult<(Compiled, Vec<Slot>, Vec<Slot>)> {
        let (mut state, mut script) = (lock(py, &self.state), self.script.borrow_mut(py));
        let (mut outputs, mut written_tensors) = (Outputs::default(), Vec::new());
        for (storage, input, is_written) in state.inputs() {
            let (library, is_tensor) = (input.anchor.0, input.anchor.0.is_torch());
            let follower = match library {
                Library::NumPy => None,
                Library::Capsule(_) => exported.then_some(&mut outputs.exported),
                _ => Some(&mut outputs.tensors),
            };
            if let Some(follower) = follower.filter(|it| it.is_none() || library.gpu().is_some()) {
                *follower = Some(library);
            }
            outputs.inputs.push((input.number, library));
            if is_written {
                outputs.list.push((storage.node, storage.layout.clone(), Sink::Input(input.number)));
                input.writable.iter().for_each(|&(_, step)| script.require_writable(step));
                written_tensors.extend(input.writable.iter().filter(|_| is_tensor).map(|&(slot, _)| slot));
            }
        }
        let arrays: Vec<&Alias> = results.iter().map(|array| &*array.get().0).collect();
        let places = place_results(&mut state, &mut script, &mut outputs, &arrays).raise()?;
        let graph = std::mem::take(&mut state.builder).finish();
        state.id = u64::MAX;
        drop(state);
        let compiled = py.detach(|| outputs.compile(graph, options)).raise()?;

        script.guards = Some(script.steps.len());
        let slot = |(place, Alias { layout, .. }): (Place, &Alias)| match place {
            Place::Slot(slot) => Ok(slot),
            Place::Within(Library::NumPy, base, offset) => Ok(script.view(base, layout.clone(), offset)),
            Place::Within(_, base, offset) => {
                let view = py.import("lanefold._torch")?.getattr("viewer")?;
                let view = view.call1((&layout.shape[..], &layout.strides[..], offset))?;
                Ok(script.call(view.unbind(), vec![base]))
            }
        };
        let slots = places.into_iter().zip(arrays).map(slot).collect::<PyResult<_>>()?;
        Ok((compiled, slots, written_tensors))
    }

    /// The elements of an array that is the same on every call.
    pub(super) fn compute_constant<'py>(&self, py: Python<'py>, array: &Array) -> PyResult<Bound<'py, PyAny>> {
        let Alias { layout, kind, .. } = &*array.0;
        let (graph, node) = self.change(py, |state| {
            let node = state.read(&array.0)?;
            assert!(state.is_constant(node), "only a constant can be evaluated without inputs");
            Ok(ancestry(state.builder.graph(), node))
        })?;
        let sink = if *kind == Kind::Scalar { Sink::Scalar } else { Sink::Array(Library::NumPy) };
        let outputs = Outputs { list: vec![(node, dense_like(layout.dtype, layout), sink)], ..Outputs::default() };
        let mut frame = Frame::new(py);
        outputs.compile(graph, &Options::default()).raise()?.run(py, &mut frame)?;
        Ok(frame.objects.remove(0))
    }
}

/// The graph of just `root`, which no input reaches, and what it is made from; and its number there.
fn ancestry(graph: &lanefold_graph::Graph, root: NodeId) -> (lanefold_graph::Graph, NodeId) {
    let (mut needed, mut pending) = (std::collections::BTreeMap::new(), vec![root]);
    while let Some(id) = pending.pop() {
        debug_assert!(!matches!(graph[id].op, Op::Input(_)));
        if needed.insert(id, id).is_none() {
            pending.extend(&graph[id].operands);
        }
    }
    let mut part = lanefold_graph::Graph::default();
    for id in needed.keys().copied().collect::<Vec<_>>() {
        let operands = graph[id].operands.iter().map(|operand| needed[operand]).collect();
        needed.insert(id, part.nodes.push(lanefold_graph::Node { operands, ..graph[id].clone() }));
    }
    (part, needed[&root])
}
