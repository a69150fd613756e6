//! The graph of a trace, as Python builds it.

mod aliasing;
mod array;
mod finish;
mod lens;
mod operations;
mod regions;
mod state;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use lanefold_graph::{ErrorKind, Layout, Result, View};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

pub use self::aliasing::views;
pub use self::array::Array;
use self::array::{Alias, Kind, python_side};
use self::lens::Lens;
pub use self::operations::ops;
use self::regions::Placed;
pub use self::regions::Regions;
use self::state::{Input, Origin, State};
use crate::arrays::Memory;
use crate::error::{Raise, exception};
use crate::program::{Compiled, Options};
use crate::script::{Script, Slot};

/// A graph under construction. [`ops`] and [`views`] add to it.
#[pyclass(frozen, module = "lanefold._native")]
pub struct Graph {
    state: Mutex<State>,
    script: Py<Script>,
    /// Each region, with its storage once an array has been found in it.
    regions: Mutex<Vec<(Placed, Option<usize>)>>,
    refusal: Mutex<Option<Py<PyAny>>>,
}

fn lock<'a, T>(py: Python<'_>, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
    mutex.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
}

impl Graph {
    /// Changes the state. An operation that cannot be compiled is remembered, in case the traced code catches it.
    fn change<T>(&self, py: Python<'_>, change: impl FnOnce(&mut State) -> Result<T>) -> PyResult<T> {
        let outcome = change(&mut lock(py, &self.state));
        outcome.map_err(|error| {
            let is_refusal = matches!(error.kind, ErrorKind::Unsupported | ErrorKind::Limit);
            let error = exception(error);
            if is_refusal {
                let value = error.value(py).clone().into_any().unbind();
                lock(py, &self.refusal).get_or_insert(value);
            }
            error
        })
    }
}

/// Changes the graph of the trace in progress.
fn change<T>(py: Python<'_>, change: impl FnOnce(&mut State) -> Result<T>) -> PyResult<T> {
    python_side(py, intern!(py, "graph"))?.call0()?.cast_into::<Graph>()?.get().change(py, change)
}

#[pymethods]
impl Graph {
    /// An empty graph whose inputs `script` will find. Arrays that lie in one of `regions` share an input.
    #[new]
    fn new(script: Py<Script>, regions: Option<&Regions>) -> Self {
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        let regions = regions.iter().flat_map(|regions| &regions.0).map(|region| (region.clone(), None)).collect();
        let state = Mutex::new(State::new(GRAPHS.fetch_add(1, Ordering::Relaxed)));
        Self { state, script, regions: Mutex::new(regions), refusal: Mutex::default() }
    }

    /// The first sign that the function cannot be compiled.
    #[getter]
    fn get_refusal(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        lock(py, &self.refusal).as_ref().map(|error| error.clone_ref(py))
    }

    #[setter]
    fn set_refusal(&self, py: Python<'_>, error: Option<Py<PyAny>>) {
        let _replaced = std::mem::replace(&mut *lock(py, &self.refusal), error);
    }

    /// The array that each call finds in `slot`.
    fn input(&self, py: Python<'_>, slot: Slot, memory: &Memory) -> PyResult<Alias> {
        let own = Placed { address: memory.address as i64, layout: memory.layout.clone() };
        let kind = if memory.library.is_torch() { Kind::Tensor } else { Kind::Array };
        let (mut script, mut regions, mut alone) = (self.script.borrow_mut(py), lock(py, &self.regions), None);
        let (place, view, storage) = regions
            .iter_mut()
            .find_map(|(region, storage)| Some((&*region, region.view_of(&own)?, storage)))
            .unwrap_or_else(|| (&own, View::whole(&own.layout.shape), &mut alone));
        let offset = own.address - place.address;
        self.change(py, |state| {
            if storage.is_none() {
                let (number, node) = (state.builder.graph().inputs.len(), state.builder.input(place.layout.clone())?);
                let anchor = (memory.library, slot, offset);
                let input = Input { number, node, place: place.clone(), anchor, writable: Vec::new() };
                *storage = Some(state.allocate(node, place.layout.clone(), Origin::Input(input.into()), kind).storage);
            }
            let storage = storage.expect("set above");
            if let Origin::Input(input) = &mut state.storages[storage].origin {
                let step = script.array(py, slot, memory, input.number, offset as isize);
                input.writable.extend(memory.writable.then_some((slot, step)));
            }
            let (lens, layout, writable) = (Lens::new(view), own.layout.clone(), memory.writable);
            Ok(Alias { graph: state.id, storage, lens, layout, offset, kind, writable, slot: Some(slot) })
        })
    }

    /// The Python float or NumPy scalar, of `value`'s type, that each call finds in `slot`.
    fn scalar(&self, py: Python<'_>, slot: Slot, value: &Bound<'_, PyAny>) -> PyResult<Alias> {
        let layout = Layout::row_major(self.script.borrow_mut(py).scalar(slot, value)?, &[]);
        let kind = if value.is_exact_instance_of::<pyo3::types::PyFloat>() { Kind::Weak } else { Kind::Scalar };
        self.change(py, |state| {
            let node = state.builder.input(layout.clone())?;
            Ok(state.allocate(node, layout, Origin::Local, kind))
        })
    }

    /// A number that two arrays share if they are known to have the same elements.
    fn value_id(&self, py: Python<'_>, array: &Array) -> PyResult<u32> {
        self.change(py, |state| Ok(state.read(&array.0)?.as_u32()))
    }

    /// Whether `array` has the same elements on every call.
    fn is_constant(&self, py: Python<'_>, array: &Array) -> PyResult<bool> {
        self.change(py, |state| state.read(&array.0).map(|node| state.is_constant(node)))
    }

    /// Whether a run can fail half way, on an index that is out of range.
    fn may_fail(&self, py: Python<'_>) -> bool {
        let state = lock(py, &self.state);
        state.builder.graph().nodes.values().any(|node| matches!(node.op, lanefold_graph::Op::Gather(_)))
    }

    /// The regions in which a written array overlaps another, if there are any.
    fn overlaps(&self, py: Python<'_>) -> PyResult<Option<Regions>> {
        let state = lock(py, &self.state);
        let regions =
            Regions::find(state.inputs().map(|(_, input, written)| (&input.place, written)).collect()).raise()?;
        Ok((!regions.0.is_empty()).then_some(regions))
    }

    /// See [`Graph::finish`].
    fn compile(
        &self,
        py: Python<'_>,
        results: Vec<Bound<'_, Array>>,
        options: &Options,
        exported: bool,
    ) -> PyResult<(Compiled, Vec<Slot>, Vec<Slot>)> {
        self.finish(py, results, options, exported)
    }

    /// See [`Graph::compute_constant`].
    fn evaluate<'py>(&self, py: Python<'py>, array: &Array) -> PyResult<Bound<'py, PyAny>> {
        self.compute_constant(py, array)
    }
}
