//! Records steps, leaving out the work that is the same on every call.

use lanefold_graph::DType;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use super::{Action, ArrayCheck, Check, Load, Source, Step};
use crate::arrays::{Memory, numpy};

/// The number by which the tracer knows an object of a call.
pub type Slot = usize;

/// Steps being recorded. Each method that loads an object returns its slot.
#[pyclass(module = "lanefold._native")]
pub struct Script {
    /// The steps so far.
    pub steps: Vec<Step>,
    /// The objects that they refer to. The first is `None`.
    pub constants: Vec<Py<PyAny>>,
    /// How many arguments a call has, and the names of those passed by keyword.
    pub signature: (usize, Py<PyTuple>),
    /// How many of the steps come before the compiled program, once there is one.
    pub guards: Option<usize>,
    /// Where the object of each slot is.
    pub slots: Vec<Source>,
    /// How many objects the frame has after the steps so far.
    loaded: usize,
    /// The slot that the last step loads, while nothing has used it.
    newest: Option<Slot>,
}

const NONE: Source = Source::Constant(0);

impl Script {
    fn keep(&mut self, object: Py<PyAny>) -> Source {
        self.constants.push(object);
        Source::Constant(self.constants.len() - 1)
    }

    fn name(&mut self, source: Source) -> Slot {
        self.newest = None;
        self.slots.push(source);
        self.slots.len() - 1
    }

    fn sources(&self, slots: &[Slot]) -> Box<[Source]> {
        slots.iter().map(|&slot| self.slots[slot]).collect()
    }

    fn check(&mut self, check: Check, slot: Slot, operand: Source) {
        self.newest = None;
        self.steps.push(Step { action: Action::Check(check), subject: self.slots[slot], operand });
    }

    fn load(&mut self, load: Load, subject: Source, operand: Source) -> Slot {
        self.steps.push(Step { action: Action::Load(load), subject, operand });
        let slot = self.reserve();
        *self.newest.insert(slot)
    }

    /// The slot of the next object in the frame, which no step loads.
    pub fn reserve(&mut self) -> Slot {
        self.loaded += 1;
        self.name(Source::Frame(self.loaded - 1))
    }

    /// Loads a view of the NumPy array in `base`, whose memory must hold it.
    pub fn view(&mut self, base: Slot, layout: lanefold_graph::Layout, offset: i64) -> Slot {
        self.load(Load::View(layout.into(), offset), self.slots[base], NONE)
    }

    /// Checks the array in `slot`, whose first element lies `offset` bytes after that of `input`. Gives the step.
    pub fn array(&mut self, py: Python<'_>, slot: Slot, memory: &Memory, input: usize, offset: isize) -> usize {
        let (library, layout) = (memory.library, memory.layout.clone());
        let class = self.keep(memory.class.clone_ref(py).into_any());
        self.check(Check::Array(ArrayCheck { library, layout, written: false, input, offset }.into()), slot, class);
        self.steps.len() - 1
    }

    /// Makes the array that `step` checks fail the check if it is read-only.
    pub fn require_writable(&mut self, step: usize) {
        if let Action::Check(Check::Array(check)) = &mut self.steps[step].action {
            check.written = true;
        }
    }

    /// Checks that `slot` holds a scalar of `value`'s type, and makes it the next input.
    pub fn scalar(&mut self, slot: Slot, value: &Bound<'_, PyAny>) -> PyResult<DType> {
        let dtype = numpy::scalar_dtype(value).ok_or_else(|| PyTypeError::new_err("scalar: not a real number"))?;
        let class = self.keep(value.get_type().into_any().unbind());
        self.check(Check::Scalar(dtype), slot, class);
        Ok(dtype)
    }
}

#[pymethods]
impl Script {
    /// A script whose first slots hold these positional arguments, and then the values of these keyword arguments.
    #[new]
    fn new(args: &Bound<'_, PyTuple>, kwargs: &Bound<'_, PyDict>) -> Self {
        let loaded = args.len() + kwargs.len();
        let (signature, slots) =
            ((loaded, kwargs.keys().to_tuple().unbind()), (0..loaded).map(Source::Frame).collect());
        Self {
            steps: Vec::new(),
            constants: vec![args.py().None()],
            signature,
            guards: None,
            slots,
            loaded,
            newest: None,
        }
    }

    fn constant(&mut self, value: Py<PyAny>) -> Slot {
        let source = self.keep(value);
        self.name(source)
    }

    fn attribute(&mut self, slot: Slot, name: Py<PyString>) -> Slot {
        let name = self.keep(name.into_any());
        self.load(Load::Attribute, self.slots[slot], name)
    }

    /// As `attribute`, given the descriptor, which saves a search of the class on each call.
    fn field(&mut self, slot: Slot, descriptor: Bound<'_, PyAny>) -> PyResult<Slot> {
        // SAFETY: the slot holds a `descrgetfunc` or null.
        let read: Option<ffi::descrgetfunc> =
            unsafe { std::mem::transmute(ffi::PyType_GetSlot(descriptor.get_type_ptr(), ffi::Py_tp_descr_get)) };
        let read = read.ok_or_else(|| PyTypeError::new_err("field: not a descriptor"))?;
        let descriptor = self.keep(descriptor.unbind());
        Ok(self.load(Load::Field(read), self.slots[slot], descriptor))
    }

    fn lookup(&mut self, slot: Slot, key: Py<PyAny>) -> Slot {
        let key = self.keep(key);
        self.load(Load::Lookup, self.slots[slot], key)
    }

    fn element(&mut self, slot: Slot, index: usize) -> Slot {
        self.load(Load::Element(index), self.slots[slot], NONE)
    }

    /// Loads what `function` returns for the objects in these slots.
    #[pyo3(signature = (function, *arguments))]
    pub fn call(&mut self, function: Py<PyAny>, arguments: Vec<Slot>) -> Slot {
        let function = self.keep(function);
        self.load(Load::Call(self.sources(&arguments)), NONE, function)
    }

    fn pack(&mut self, items: Vec<Slot>) -> Slot {
        self.load(Load::Tuple(self.sources(&items)), NONE, NONE)
    }

    fn require_is(&mut self, slot: Slot, value: Py<PyAny>) {
        let value = self.keep(value);
        let is_newest = self.newest.take() == Some(slot);
        match self.steps.pop_if(|_| is_newest) {
            Some(Step { action: Action::Load(load), subject, operand }) => {
                self.steps.push(Step { action: Action::Expect(load, value), subject, operand });
                self.loaded -= 1;
            }
            _ => self.check(Check::Is, slot, value),
        }
        self.slots[slot] = value;
    }

    fn require_is_or(&mut self, slot: Slot, value: Py<PyAny>, predicate: Py<PyAny>) {
        let (value, predicate) = (self.keep(value), self.keep(predicate));
        self.check(Check::IsOr(predicate), slot, value);
    }

    fn require_equal(&mut self, slot: Slot, value: Py<PyAny>) {
        let value = self.keep(value);
        self.check(Check::Equals, slot, value);
    }

    fn require_type(&mut self, slot: Slot, class: Py<PyAny>) {
        if let Source::Frame(_) = self.slots[slot] {
            let class = self.keep(class);
            self.check(Check::Type, slot, class);
        }
    }

    fn require_length(&mut self, slot: Slot, length: usize) {
        self.check(Check::Length(length), slot, NONE);
    }

    fn require_same(&mut self, slot: Slot, other: Slot) {
        self.check(Check::Is, slot, self.slots[other]);
    }

    fn require_distinct(&mut self, slots: Vec<Slot>) {
        let sources = self.sources(&slots);
        if sources.len() > 1 && sources.iter().any(|source| matches!(source, Source::Frame(_))) {
            self.check(Check::Distinct(sources), slots[0], NONE);
        }
    }
}
