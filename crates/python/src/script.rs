//! The small programs that run around a compiled one on every call.
//!
//! A trace records each read of an argument or of outside state as a step that loads an object into a numbered slot,
//! and each assumption about an object as a step that checks it. Replaying those steps either gives the addresses of
//! the program's inputs, or shows that the trace does not apply. More steps then build the result and repeat the
//! function's assignments.

use lanefold_graph::{DType, Layout};
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFloat, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, ffi};
use smallvec::SmallVec;

use crate::arrays::{Library, Memory, numpy};

/// The number of an object in a [`Frame`].
pub type Slot = usize;

/// What a step does with its slot and its object.
pub enum Action {
    /// Loads the object.
    Constant,
    /// Loads the attribute that the object names.
    Attribute,
    /// Loads a dict's value for the object, or [`missing`].
    Lookup,
    /// Loads this element of a list or tuple.
    Element(usize),
    /// Loads what the object returns for these arguments.
    Call(Box<[Slot]>),
    /// Loads a tuple of these.
    Tuple(Box<[Slot]>),
    /// Loads a view of a NumPy array, at this offset in bytes.
    View(Box<Layout>, i64),
    /// Checks that the slot holds the object.
    Is,
    /// Checks that the slot holds the object, or else that this function returns true.
    IsOr(Py<PyAny>),
    /// Checks that the slot holds a value that no program could tell from the object.
    Equals,
    /// Checks that the object is the exact type of what the slot holds.
    Type,
    /// Checks the length of a list or tuple.
    Length(usize),
    /// Checks that both slots hold one object.
    Same(Slot),
    /// Checks that these slots hold different objects.
    Distinct(Box<[Slot]>),
    /// Checks an array whose type is the object.
    Array(Box<ArrayCheck>),
    /// Checks a scalar whose type is the object, and makes it the next input.
    Scalar(DType),
}

/// What a trace assumed of one array.
pub struct ArrayCheck {
    library: Library,
    layout: Layout,
    /// Whether the program writes to it.
    written: bool,
    /// The input in whose memory it lies. If that is the next one, this array gives its address.
    input: usize,
    /// Bytes from that input's first element to the array's.
    offset: isize,
}

/// One load or check.
pub struct Step {
    action: Action,
    slot: Slot,
    object: Py<PyAny>,
}

impl Step {
    /// Reports the step's object to the garbage collector.
    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.object)
    }
}

/// The object that stands for a key that a dict lacks.
pub fn missing(py: Python<'_>) -> &Bound<'_, PyAny> {
    static MISSING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    MISSING.get_or_init(py, || PyList::empty(py).into_any().unbind()).bind(py)
}

/// The state of one call.
pub struct Frame<'py> {
    py: Python<'py>,
    /// The arguments, and then each object loaded.
    pub slots: SmallVec<[Bound<'py, PyAny>; 32]>,
    /// The address of each input found.
    pub inputs: SmallVec<[*mut u8; 8]>,
    /// The bytes of the scalar inputs. It never grows past its first capacity, because `inputs` points into it.
    scalars: SmallVec<[u64; 8]>,
}

impl<'py> Frame<'py> {
    /// An empty frame.
    #[inline]
    pub fn new(py: Python<'py>) -> Self {
        Self { py, slots: SmallVec::new(), inputs: SmallVec::new(), scalars: SmallVec::new() }
    }

    /// Fills the first slots with a call's arguments, and counts them.
    #[inline]
    pub fn load_arguments(&mut self, args: &Bound<'py, PyTuple>, kwargs: Option<&Bound<'py, PyDict>>) -> usize {
        args.iter().for_each(|argument| self.slots.push(argument));
        kwargs.into_iter().flatten().for_each(|(_, argument)| self.slots.push(argument));
        self.slots.len()
    }

    /// Drops all but the first `arguments` slots, and makes room for a program with this many inputs.
    #[inline]
    pub fn reset(&mut self, arguments: usize, inputs: usize) {
        self.slots.truncate(arguments);
        self.inputs.clear();
        self.scalars.clear();
        self.scalars.reserve(inputs);
    }

    /// Whether every step loads and every check holds.
    #[inline]
    pub fn passes(&mut self, steps: &[Step]) -> PyResult<bool> {
        match self.run(steps) {
            Err(error) if error.is_instance_of::<PyException>(self.py) => Ok(false),
            outcome => outcome,
        }
    }

    /// Runs the steps up to the first check that fails, and says whether none did.
    pub fn run(&mut self, steps: &[Step]) -> PyResult<bool> {
        for Step { action, slot, object } in steps {
            let (slots, object) = (&self.slots, object.bind(self.py));
            let pack = |items: &[Slot]| PyTuple::new(self.py, items.iter().map(|&item| &slots[item]));
            let loaded = match action {
                Action::Constant => object.clone(),
                Action::Attribute => slots[*slot].getattr(object.cast::<PyString>()?)?,
                Action::Lookup => lookup(&slots[*slot], object)?,
                &Action::Element(index) => match slots[*slot].cast::<PyTuple>() {
                    Ok(tuple) => tuple.get_item(index)?,
                    Err(_) => slots[*slot].cast::<PyList>()?.get_item(index)?,
                },
                Action::Call(arguments) => object.call1(pack(arguments)?)?,
                Action::Tuple(items) => pack(items)?.into_any(),
                // SAFETY: only the tracer records views, which stay within the memory of arrays that it checks.
                Action::View(layout, offset) => unsafe { numpy::view(&slots[*slot], layout, *offset) }?,
                _ if self.check(action, *slot, object)? => continue,
                _ => return Ok(false),
            };
            self.slots.push(loaded);
        }
        Ok(true)
    }

    #[inline]
    fn check(&mut self, action: &Action, slot: Slot, object: &Bound<'py, PyAny>) -> PyResult<bool> {
        let value = &self.slots[slot];
        let has_type = value.get_type_ptr() == object.as_ptr().cast();
        Ok(match action {
            Action::Is => value.is(object),
            Action::IsOr(predicate) => value.is(object) || predicate.bind(self.py).call0()?.is_truthy()?,
            Action::Equals => indistinguishable(value, object)?,
            Action::Type => has_type,
            &Action::Length(length) => match value.cast::<PyTuple>() {
                Ok(tuple) => tuple.len() == length,
                Err(_) => value.cast::<PyList>()?.len() == length,
            },
            &Action::Same(other) => value.is(&self.slots[other]),
            Action::Distinct(slots) => {
                let mut objects: SmallVec<[_; 16]> = slots.iter().map(|&slot| self.slots[slot].as_ptr()).collect();
                objects.sort_unstable();
                objects.windows(2).all(|pair| pair[0] != pair[1])
            }
            Action::Array(check) if has_type => {
                // SAFETY: the value has the type that the library was found for.
                let address = unsafe { check.library.address_if(value, &check.layout, check.written) };
                let Some(start) = address.map(|address| address.wrapping_offset(-check.offset)) else {
                    return Ok(false);
                };
                if check.input == self.inputs.len() {
                    self.inputs.push(start);
                }
                self.inputs[check.input] == start
            }
            &Action::Scalar(dtype) if has_type => {
                // SAFETY: the value has the type that `dtype` was found for.
                self.scalars.push(unsafe { numpy::read_scalar(value, dtype) });
                self.inputs.push(self.scalars.as_mut_ptr().wrapping_add(self.scalars.len() - 1).cast());
                true
            }
            _ => false,
        })
    }
}

fn lookup<'py>(dict: &Bound<'py, PyAny>, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = dict.py();
    // SAFETY: the call checks that it has a dict, and gives a borrowed value, or null with or without an exception.
    match unsafe { Borrowed::from_ptr_or_opt(py, ffi::PyDict_GetItemWithError(dict.as_ptr(), key.as_ptr())) } {
        Some(value) => Ok(value.to_owned()),
        None => PyErr::take(py).map_or_else(|| Ok(missing(py).clone()), Err),
    }
}

/// Equality that tells `1` from `1.0` and `True`, and `0.0` from `-0.0`, and under which NaN equals itself.
fn indistinguishable(left: &Bound<'_, PyAny>, right: &Bound<'_, PyAny>) -> PyResult<bool> {
    if left.is(right) || left.get_type_ptr() != right.get_type_ptr() {
        return Ok(left.is(right));
    }
    if let (Ok(left), Ok(right)) = (left.cast::<PyFloat>(), right.cast::<PyFloat>()) {
        return Ok(left.value().to_bits() == right.value().to_bits());
    }
    if let (Ok(left), Ok(right)) = (left.cast::<PyTuple>(), right.cast::<PyTuple>()) {
        let mut pairs = left.iter().zip(right);
        return pairs.try_fold(left.len() == right.len(), |all, pair| Ok(all && indistinguishable(&pair.0, &pair.1)?));
    }
    left.eq(right)
}

/// Steps being recorded. Each method that loads an object returns its slot.
#[pyclass(module = "lanefold._native")]
pub struct Script {
    /// The steps so far.
    pub steps: Vec<Step>,
    /// How many arguments a call has, and the names of those passed by keyword.
    pub signature: (usize, Py<PyTuple>),
    /// How many of the steps come before the compiled program, once there is one.
    pub guards: Option<usize>,
    slots: usize,
}

impl Script {
    fn check(&mut self, action: Action, slot: Slot, object: Py<PyAny>) {
        self.steps.push(Step { action, slot, object });
    }

    /// Records a step that loads an object.
    pub fn load(&mut self, action: Action, slot: Slot, object: Py<PyAny>) -> Slot {
        self.check(action, slot, object);
        self.reserve()
    }

    /// The slot of an object that no step loads.
    pub fn reserve(&mut self) -> Slot {
        self.slots += 1;
        self.slots - 1
    }

    /// Checks the array in `slot`, whose first element lies `offset` bytes after that of `input`. Gives the step.
    pub fn array(&mut self, py: Python<'_>, slot: Slot, memory: &Memory, input: usize, offset: isize) -> usize {
        let check =
            ArrayCheck { library: memory.library, layout: memory.layout.clone(), written: false, input, offset };
        self.check(Action::Array(Box::new(check)), slot, memory.class.clone_ref(py).into_any());
        self.steps.len() - 1
    }

    /// Makes the array that `step` checks fail the check if it is read-only.
    pub fn require_writable(&mut self, step: usize) {
        if let Action::Array(check) = &mut self.steps[step].action {
            check.written = true;
        }
    }

    /// Checks that `slot` holds a scalar of `value`'s type, and makes it the next input.
    pub fn scalar(&mut self, slot: Slot, value: &Bound<'_, PyAny>) -> PyResult<DType> {
        let dtype = numpy::scalar_dtype(value).ok_or_else(|| PyTypeError::new_err("scalar: not a real number"))?;
        self.check(Action::Scalar(dtype), slot, value.get_type().into_any().unbind());
        Ok(dtype)
    }
}

#[pymethods]
impl Script {
    /// A script whose first slots hold these positional arguments, and then the values of these keyword arguments.
    #[new]
    fn new(args: &Bound<'_, PyTuple>, kwargs: &Bound<'_, PyDict>) -> Self {
        let slots = args.len() + kwargs.len();
        Self { steps: Vec::new(), signature: (slots, kwargs.keys().to_tuple().unbind()), guards: None, slots }
    }

    fn constant(&mut self, value: Py<PyAny>) -> Slot {
        self.load(Action::Constant, 0, value)
    }

    fn attribute(&mut self, slot: Slot, name: Py<PyString>) -> Slot {
        self.load(Action::Attribute, slot, name.into_any())
    }

    fn lookup(&mut self, slot: Slot, key: Py<PyAny>) -> Slot {
        self.load(Action::Lookup, slot, key)
    }

    fn element(&mut self, py: Python<'_>, slot: Slot, index: usize) -> Slot {
        self.load(Action::Element(index), slot, py.None())
    }

    #[pyo3(signature = (function, *arguments))]
    fn call(&mut self, function: Py<PyAny>, arguments: Vec<Slot>) -> Slot {
        self.load(Action::Call(arguments.into()), 0, function)
    }

    fn pack(&mut self, py: Python<'_>, items: Vec<Slot>) -> Slot {
        self.load(Action::Tuple(items.into()), 0, py.None())
    }

    fn require_is(&mut self, slot: Slot, value: Py<PyAny>) {
        self.check(Action::Is, slot, value);
    }

    fn require_is_or(&mut self, slot: Slot, value: Py<PyAny>, predicate: Py<PyAny>) {
        self.check(Action::IsOr(predicate), slot, value);
    }

    fn require_equal(&mut self, slot: Slot, value: Py<PyAny>) {
        self.check(Action::Equals, slot, value);
    }

    fn require_type(&mut self, slot: Slot, class: Py<PyAny>) {
        self.check(Action::Type, slot, class);
    }

    fn require_length(&mut self, py: Python<'_>, slot: Slot, length: usize) {
        self.check(Action::Length(length), slot, py.None());
    }

    fn require_same(&mut self, py: Python<'_>, slot: Slot, other: Slot) {
        self.check(Action::Same(other), slot, py.None());
    }

    fn require_distinct(&mut self, py: Python<'_>, slots: Vec<Slot>) {
        if let [first, _, ..] = slots[..] {
            self.check(Action::Distinct(slots.into()), first, py.None());
        }
    }
}
