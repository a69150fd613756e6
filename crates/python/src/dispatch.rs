//! The path of a call: find a specialisation whose checks hold, and run it.

use std::hash::{Hash, Hasher};
use std::mem::take;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use rustc_hash::FxHasher;

use crate::arrays::numpy;
use crate::program::Compiled;
use crate::script::{Frame, Script, Slot, Source, Step, missing};

type Keywords<'a, 'py> = Option<&'a Bound<'py, PyDict>>;

/// The outcome of one trace, with the checks that say which calls it serves.
#[pyclass(frozen, module = "lanefold._native")]
pub struct Specialisation {
    arguments: usize,
    keywords: Vec<Py<PyAny>>,
    fingerprint: u64,
    steps: Vec<Step>,
    constants: Vec<Py<PyAny>>,
    /// How many of the steps come before the program.
    guards: usize,
    /// The program, and where the last steps leave the result; none if the function runs as plain Python.
    body: Option<(Py<Compiled>, Source)>,
}

impl Specialisation {
    /// Whether this serves the call whose `arguments` start the frame. If so, the frame has the program's inputs.
    #[inline]
    fn accepts<'py>(&self, frame: &mut Frame<'py>, arguments: usize, kwargs: Keywords<'_, 'py>) -> PyResult<bool> {
        if arguments != self.arguments || kwargs.map_or(0, |kwargs| kwargs.len()) != self.keywords.len() {
            return Ok(false);
        }
        for ((name, _), expected) in kwargs.into_iter().flatten().zip(&self.keywords) {
            if !name.is(expected) && name.ne(expected)? {
                return Ok(false);
            }
        }
        let compiled = self.body.as_ref().map(|body| body.0.get());
        frame.reset(arguments, compiled.map_or(self.guards, Compiled::inputs));
        Ok(frame.passes(&self.steps[..self.guards], &self.constants)?
            && compiled.is_none_or(|code| code.is_disjoint(&frame.inputs)))
    }

    /// The result of a call that [`Specialisation::accepts`], unless it must run as plain Python.
    #[inline]
    fn complete<'py>(&self, py: Python<'py>, frame: &mut Frame<'py>) -> Option<PyResult<Bound<'py, PyAny>>> {
        let (compiled, result) = self.body.as_ref()?;
        let outcome =
            compiled.get().run(py, frame).and_then(|()| frame.run(&self.steps[self.guards..], &self.constants));
        Some(outcome.map(|_| frame.get(*result, &self.constants).clone()))
    }
}

#[pymethods]
impl Specialisation {
    /// Takes the steps of `script`, which traced a call with these positional arguments.
    #[new]
    fn new(script: &mut Script, args: &Bound<'_, PyTuple>, body: Option<(Py<Compiled>, Slot)>) -> Self {
        let (steps, constants) = (take(&mut script.steps), take(&mut script.constants));
        let body = body.map(|(compiled, result)| (compiled, script.slots[result]));
        let (arguments, guards) = (script.signature.0, script.guards.unwrap_or(steps.len()));
        let keywords = script.signature.1.bind(args.py()).iter().map(Bound::unbind).collect();
        Self { arguments, keywords, fingerprint: fingerprint(args), steps, constants, guards, body }
    }

    /// The program, unless the function runs as plain Python.
    #[getter]
    fn compiled(&self) -> Option<&Py<Compiled>> {
        self.body.as_ref().map(|body| &body.0)
    }

    /// Runs the program for these arguments, or gives `MISSING` if it does not serve them.
    fn run<'py>(&self, args: &Bound<'py, PyTuple>, kwargs: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut frame) = (args.py(), Frame::new(args.py()));
        let arguments = frame.load_arguments(args, Some(kwargs));
        let result =
            if self.accepts(&mut frame, arguments, Some(kwargs))? { self.complete(py, &mut frame) } else { None };
        result.unwrap_or_else(|| Ok(missing(py).clone()))
    }

    /// Compares the program with the reference on copies of these arguments, and says whether it serves them.
    fn check(&self, args: &Bound<'_, PyTuple>, kwargs: &Bound<'_, PyDict>, repeat: &str) -> PyResult<bool> {
        let mut frame = Frame::new(args.py());
        let arguments = frame.load_arguments(args, Some(kwargs));
        match &self.body {
            Some((compiled, _)) if self.accepts(&mut frame, arguments, Some(kwargs))? => {
                compiled.get().check(args.py(), &frame, repeat).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.constants.iter().try_for_each(|constant| visit.call(constant))
    }
}

/// A hash that calls with equal signatures share, so that a search can pass over most other specialisations.
fn fingerprint(args: &Bound<'_, PyTuple>) -> u64 {
    let mut hasher = FxHasher::default();
    for argument in args.iter_borrowed() {
        if let Some(shape) = numpy::shape_of(&argument) {
            shape.hash(&mut hasher);
        } else if argument.is_exact_instance_of::<PyInt>() {
            argument.hash().ok().hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// The native base of a jitted function. Its subclass has `_call_new` for new signatures, and `_call_plain`.
#[pyclass(frozen, subclass, module = "lanefold._native")]
pub struct Dispatcher {
    /// Most recently used first.
    #[pyo3(get, name = "_specialisations")]
    specialisations: Py<PyList>,
}

impl Dispatcher {
    #[inline]
    fn find<'py>(
        &self,
        frame: &mut Frame<'py>,
        args: &Bound<'py, PyTuple>,
        kwargs: Keywords<'_, 'py>,
    ) -> PyResult<Option<Bound<'py, Specialisation>>> {
        let (list, arguments) = (self.specialisations.bind(args.py()), frame.load_arguments(args, kwargs));
        let mut wanted = None;
        for (place, candidate) in list.iter().enumerate() {
            let candidate = candidate.cast_into_exact::<Specialisation>()?;
            let is_likely =
                place == 0 || candidate.get().fingerprint == *wanted.get_or_insert_with(|| fingerprint(args));
            if is_likely && candidate.get().accepts(frame, arguments, kwargs)? {
                // A check can run Python code, during which another thread may have moved it.
                if place > 0 && list.get_item(place).is_ok_and(|item| item.is(&candidate)) {
                    list.del_item(place)?;
                    list.insert(0, &candidate)?;
                }
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }
}

#[pymethods]
impl Dispatcher {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(py: Python<'_>, _args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self { specialisations: PyList::empty(py).unbind() }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut frame) = (this.py(), Frame::new(this.py()));
        let method = match this.get().find(&mut frame, args, kwargs)? {
            Some(found) => match found.get().complete(py, &mut frame) {
                Some(result) => return result,
                None => intern!(py, "_call_plain"),
            },
            None => intern!(py, "_call_new"),
        };
        drop(frame);
        this.call_method1(method, (args, kwargs.cloned().unwrap_or_else(|| PyDict::new(py))))
    }

    /// The specialisation that serves these arguments, if there is one.
    fn _find<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<Option<Bound<'py, Specialisation>>> {
        self.find(&mut Frame::new(args.py()), args, Some(kwargs))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.specialisations)
    }
}
