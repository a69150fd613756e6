//! The arrays that traced code holds, and their conversion to and from Python.

use std::sync::Arc;

use lanefold_graph::{Index, Layout, Operand, Tuple};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PySlice, PyTuple};
use pyo3::{ffi, intern};

use super::lens::Lens;
use crate::arrays::Dtype;
use crate::script::Slot;

/// What an array would be if the function ran as plain Python.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A `numpy.ndarray`.
    Array,
    /// A NumPy scalar.
    Scalar,
    /// A `torch.Tensor`.
    Tensor,
    /// A Python float.
    Weak,
}

/// What never changes about a traced array. Its elements are those of its storage at the time they are read.
pub struct Alias {
    /// The number of the graph that it belongs to.
    pub graph: u64,
    /// The storage's number there.
    pub storage: usize,
    /// Which of the storage's elements it shows.
    pub lens: Lens,
    /// The layout that NumPy would give it.
    pub layout: Layout,
    /// Bytes from the storage's first element to its own.
    pub offset: i64,
    /// What it stands for.
    pub kind: Kind,
    /// Whether it can be assigned to.
    pub writable: bool,
    /// Where each call finds the caller's array, if it stands for that very object.
    pub slot: Option<Slot>,
}

/// A traced array. Subclasses in Python give it the operators and methods of its kind.
#[pyclass(frozen, subclass, module = "lanefold._native")]
pub struct Array(pub Arc<Alias>);

#[pymethods]
impl Array {
    #[new]
    fn new(other: &Self) -> Self {
        Self(other.0.clone())
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.layout.shape)
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.0.layout.shape.len()
    }

    #[getter]
    fn _dtype(&self) -> Dtype {
        Dtype(self.0.layout.dtype)
    }

    /// The dtype's name, which unlike NumPy's `bfloat16` needs no package.
    #[getter]
    fn _type(&self) -> &'static str {
        self.0.layout.dtype.name()
    }

    #[getter]
    fn _itemsize(&self) -> usize {
        self.0.layout.dtype.bytes()
    }

    #[getter]
    fn _strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.layout.strides)
    }

    #[getter]
    fn _writable(&self) -> bool {
        self.0.writable
    }
}

/// An item of `lanefold._array`, which defines the Python side of traced arrays.
pub fn python_side<'py>(py: Python<'py>, name: &Bound<'py, pyo3::types::PyString>) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE.get_or_try_init(py, || py.import("lanefold._array").map(Bound::unbind))?.bind(py).getattr(name)
}

impl<'py> IntoPyObject<'py> for Alias {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let class = match self.kind {
            Kind::Array => python_side(py, intern!(py, "Tracer"))?,
            Kind::Scalar | Kind::Weak => python_side(py, intern!(py, "ScalarTracer"))?,
            Kind::Tensor => py.import(intern!(py, "lanefold._torch"))?.getattr(intern!(py, "TensorTracer"))?,
        };
        class.call1((Array(Arc::new(self)),))
    }
}

/// An operand, as Python gives it.
#[derive(Clone)]
pub enum Value {
    /// A traced array.
    Array(Arc<Alias>),
    /// A Python number.
    Constant(Operand),
}

impl Value {
    fn direct(object: &Bound<'_, PyAny>) -> Option<PyResult<Self>> {
        let constant = if let Ok(array) = object.cast::<Array>() {
            return Some(Ok(Self::Array(array.get().0.clone())));
        } else if let Ok(float) = object.cast_exact::<PyFloat>() {
            Ok(Operand::Float(float.value()))
        } else if let Ok(truth) = object.cast_exact::<PyBool>() {
            Ok(Operand::Bool(truth.is_true()))
        } else {
            let integer = object.cast_exact::<PyInt>().ok()?;
            integer.extract::<i64>().map(i128::from).or_else(|_| integer.extract()).map(Operand::Int)
        };
        Some(constant.map(Self::Constant))
    }

    /// The array, unless this is a Python number.
    pub fn alias(&self) -> Option<&Arc<Alias>> {
        if let Self::Array(alias) = self { Some(alias) } else { None }
    }
}

impl<'py> FromPyObject<'_, 'py> for Value {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let py = object.py();
        Self::direct(&object).unwrap_or_else(|| python_side(py, intern!(py, "operand"))?.call1((object,))?.extract())
    }
}

/// An operand that must be an array: a Python number becomes one.
pub struct Tensor(pub Arc<Alias>);

impl<'py> FromPyObject<'_, 'py> for Tensor {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let py = object.py();
        match object.cast::<Array>() {
            Ok(array) => Ok(Self(array.get().0.clone())),
            Err(_) => python_side(py, intern!(py, "asarray"))?.call1((object,))?.extract(),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Array(tensor.0)
    }
}

/// The items of `x[...]`.
pub struct Subscript(pub Vec<Item>);

/// One item of a subscript.
pub enum Item {
    /// Anything but an array.
    Basic(Index),
    /// Positions.
    Array(Arc<Alias>),
}

impl<'py> FromPyObject<'_, 'py> for Subscript {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast::<PyTuple>() {
            Ok(items) => items.iter().map(|item| Item::new(&item)).collect::<PyResult<_>>().map(Self),
            Err(_) => Ok(Self(vec![Item::new(&object)?])),
        }
    }
}

impl Item {
    fn new(item: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = item.py();
        Ok(Self::Basic(if item.is_exact_instance_of::<PyInt>() {
            Index::At(item.extract().map_err(|_| PyIndexError::new_err(format!("index: {item} is out of bounds")))?)
        } else if item.is_exact_instance_of::<PySlice>() {
            let (mut start, mut stop, mut step) = (0, 0, 0);
            // SAFETY: the item is a slice. An absent end comes back as an extreme, which is clamped like any other.
            if unsafe { ffi::PySlice_Unpack(item.as_ptr(), &mut start, &mut stop, &mut step) } != 0 {
                return Err(PyErr::fetch(py));
            }
            Index::Slice { start: Some(start as i64), stop: Some(stop as i64), step: step as i64 }
        } else if item.is_none() {
            Index::NewAxis
        } else if item.is(py.Ellipsis()) {
            Index::Ellipsis
        } else {
            return Ok(Self::Array(item.cast::<Array>()?.get().0.clone()));
        }))
    }
}

/// One integer, or a sequence of them.
pub struct Integers<T = i64>(pub Vec<T>);

impl<'py, T: for<'a> FromPyObject<'a, 'py, Error = PyErr>> FromPyObject<'_, 'py> for Integers<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let items = if object.is_exact_instance_of::<PyInt>() { None } else { object.try_iter().ok() };
        match items {
            Some(items) => items.map(|item| item?.extract()).collect::<PyResult<_>>().map(Self),
            None => Ok(Self(vec![object.extract()?])),
        }
    }
}

/// A shape: one extent, or a sequence of them.
pub struct Extents(pub Vec<usize>);

impl<'py> FromPyObject<'_, 'py> for Extents {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let Integers::<i64>(extents) = object.extract()?;
        let negative = |_| PyValueError::new_err(format!("shape: {} has a negative extent", Tuple(&extents)));
        extents.iter().map(|&extent| usize::try_from(extent).map_err(negative)).collect::<PyResult<_>>().map(Self)
    }
}
