//! Runs recorded steps for one call.

use std::ptr;

use pyo3::exceptions::PyException;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use super::{Action, Check, Load, Source, Step, missing};
use crate::arrays::numpy;

type Object<'py> = Bound<'py, PyAny>;

/// The state of one call.
pub struct Frame<'py> {
    py: Python<'py>,
    /// The arguments, and then each object loaded.
    pub objects: SmallVec<[Object<'py>; 32]>,
    /// The address of each input found.
    pub inputs: SmallVec<[*mut u8; 8]>,
    /// The bytes of the scalar inputs. It never grows past its first capacity, because `inputs` points into it.
    scalars: SmallVec<[u64; 8]>,
}

impl<'py> Frame<'py> {
    /// An empty frame.
    #[inline]
    pub fn new(py: Python<'py>) -> Self {
        Self { py, objects: SmallVec::new(), inputs: SmallVec::new(), scalars: SmallVec::new() }
    }

    /// Starts the frame with a call's arguments, and counts them.
    #[inline]
    pub fn load_arguments(&mut self, args: &Bound<'py, PyTuple>, kwargs: Option<&Bound<'py, PyDict>>) -> usize {
        args.iter().for_each(|argument| self.objects.push(argument));
        if let Some(kwargs) = kwargs {
            kwargs.iter().for_each(|(_, argument)| self.objects.push(argument));
        }
        self.objects.len()
    }

    /// Drops all but the first `arguments` objects, and makes room for a program with this many inputs.
    #[inline]
    pub fn reset(&mut self, arguments: usize, inputs: usize) {
        self.objects.truncate(arguments);
        self.inputs.clear();
        self.scalars.clear();
        self.scalars.reserve(inputs);
    }

    /// The object at `source`.
    #[inline]
    pub fn get<'a>(&'a self, source: Source, constants: &'a [Py<PyAny>]) -> &'a Object<'py> {
        match source {
            Source::Frame(place) => &self.objects[place],
            Source::Constant(place) => constants[place].bind(self.py),
        }
    }

    /// Whether every step loads and every check holds.
    #[inline]
    pub fn passes(&mut self, steps: &[Step], constants: &[Py<PyAny>]) -> PyResult<bool> {
        match self.run(steps, constants) {
            Err(error) if error.is_instance_of::<PyException>(self.py) => Ok(false),
            outcome => outcome,
        }
    }

    /// Runs the steps up to the first check that fails, and says whether none did.
    pub fn run(&mut self, steps: &[Step], constants: &[Py<PyAny>]) -> PyResult<bool> {
        for step in steps {
            let holds = match &step.action {
                Action::Check(check) => self.check(check, step, constants)?,
                Action::Load(load) | Action::Expect(load, _) => {
                    let loaded = self.load(load, step, constants)?;
                    if let Action::Expect(_, expected) = step.action {
                        loaded.is(self.get(expected, constants))
                    } else {
                        self.objects.push(loaded);
                        true
                    }
                }
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn load(&self, load: &Load, step: &Step, constants: &[Py<PyAny>]) -> PyResult<Object<'py>> {
        let (py, get) = (self.py, |&source: &Source| self.get(source, constants));
        let (subject, operand) = (get(&step.subject), get(&step.operand));
        match load {
            Load::Attribute => subject.getattr(operand.cast::<PyString>()?),
            // SAFETY: the function is the descriptor's own, and checks the subject's type.
            Load::Field(read) => unsafe {
                Bound::from_owned_ptr_or_err(py, read(operand.as_ptr(), subject.as_ptr(), ptr::null_mut()))
            },
            Load::Lookup => lookup(subject, operand),
            &Load::Element(index) => match subject.cast::<PyTuple>() {
                Ok(tuple) => tuple.get_item(index),
                Err(_) => subject.cast::<PyList>()?.get_item(index),
            },
            Load::Call(arguments) if arguments.is_empty() => operand.call0(),
            Load::Call(arguments) => operand.call1(PyTuple::new(py, arguments.iter().map(get))?),
            Load::Tuple(items) => PyTuple::new(py, items.iter().map(get)).map(Bound::into_any),
            // SAFETY: only the tracer records views, which stay within the memory of arrays that it checks.
            Load::View(layout, offset) => unsafe { numpy::view(subject, layout, *offset) },
        }
    }

    #[inline(always)]
    fn check(&mut self, check: &Check, step: &Step, constants: &[Py<PyAny>]) -> PyResult<bool> {
        let (subject, operand) = (self.get(step.subject, constants), self.get(step.operand, constants));
        let has_type = subject.get_type_ptr() == operand.as_ptr().cast();
        Ok(match check {
            Check::Is => subject.is(operand),
            &Check::IsOr(predicate) => subject.is(operand) || self.get(predicate, constants).call0()?.is_truthy()?,
            Check::Equals => subject.is(operand) || indistinguishable(subject, operand)?,
            Check::Type => has_type,
            &Check::Length(length) => match subject.cast::<PyTuple>() {
                Ok(tuple) => tuple.len() == length,
                Err(_) => subject.cast::<PyList>()?.len() == length,
            },
            Check::Distinct(sources) => {
                let address = |&source: &Source| self.get(source, constants).as_ptr();
                let mut addresses: SmallVec<[_; 16]> = sources.iter().map(address).collect();
                addresses.sort_unstable();
                addresses.windows(2).all(|pair| pair[0] != pair[1])
            }
            Check::Array(_) | Check::Scalar(_) if !has_type => false,
            Check::Array(array) => {
                // SAFETY: the subject has the type that the library was found for.
                let address = unsafe { array.library.address_if(subject, &array.layout, array.written) };
                let Some(start) = address.map(|address| address.wrapping_offset(-array.offset)) else {
                    return Ok(false);
                };
                if array.input == self.inputs.len() {
                    self.inputs.push(start);
                }
                self.inputs[array.input] == start
            }
            &Check::Scalar(dtype) => {
                // SAFETY: the subject has the type that `dtype` was found for.
                let word = unsafe { numpy::read_scalar(subject, dtype) };
                self.scalars.push(word);
                self.inputs.push(self.scalars.as_mut_ptr().wrapping_add(self.scalars.len() - 1).cast());
                true
            }
        })
    }
}

#[inline]
fn lookup<'py>(dict: &Object<'py>, key: &Object<'py>) -> PyResult<Object<'py>> {
    let py = dict.py();
    // SAFETY: the call checks that it has a dict, and gives a borrowed value, or null with or without an exception.
    unsafe {
        match Borrowed::from_ptr_or_opt(py, ffi::PyDict_GetItemWithError(dict.as_ptr(), key.as_ptr())) {
            Some(value) => Ok(value.to_owned()),
            None if ffi::PyErr_Occurred().is_null() => Ok(missing(py).clone()),
            None => Err(PyErr::fetch(py)),
        }
    }
}

/// Equality that tells `1` from `1.0` and `True`, and `0.0` from `-0.0`, and under which NaN equals itself.
fn indistinguishable(left: &Object<'_>, right: &Object<'_>) -> PyResult<bool> {
    if left.is(right) || left.get_type_ptr() != right.get_type_ptr() {
        return Ok(left.is(right));
    }
    if let Some(dtype) = numpy::scalar_dtype(left) {
        // SAFETY: both have the type that `dtype` was found for.
        return Ok(unsafe { numpy::read_scalar(left, dtype) == numpy::read_scalar(right, dtype) });
    }
    if let (Ok(left), Ok(right)) = (left.cast::<PyTuple>(), right.cast::<PyTuple>()) {
        let mut pairs = left.iter().zip(right);
        return pairs.try_fold(left.len() == right.len(), |all, pair| Ok(all && indistinguishable(&pair.0, &pair.1)?));
    }
    left.eq(right)
}
