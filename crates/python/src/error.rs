//! Lanefold's errors as the exceptions that a NumPy user expects.

use lanefold_graph::{Error, ErrorKind};
use pyo3::exceptions::{
    PyAssertionError, PyIndexError, PyMemoryError, PyOverflowError, PyRuntimeError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::{create_exception, import_exception};

import_exception!(numpy.exceptions, AxisError);
create_exception!(lanefold, ScheduleError, PyValueError, "A forced schedule is illegal, or applies to no kernel.");
create_exception!(lanefold, TargetError, PyValueError, "The target is unknown, absent or has failed.");
create_exception!(lanefold, MismatchError, PyAssertionError, "A result differs from the reference.");
create_exception!(lanefold, UnsupportedError, PyTypeError, "The function cannot be compiled.");

/// The exception for `error`.
pub fn exception(Error { kind, message }: Error) -> PyErr {
    match kind {
        ErrorKind::Value => PyValueError::new_err(message),
        ErrorKind::Type => PyTypeError::new_err(message),
        ErrorKind::Axis => AxisError::new_err(message),
        ErrorKind::Index => PyIndexError::new_err(message),
        ErrorKind::Overflow => PyOverflowError::new_err(message),
        ErrorKind::Memory => PyMemoryError::new_err(message),
        ErrorKind::Schedule => ScheduleError::new_err(message),
        ErrorKind::Target => TargetError::new_err(message),
        ErrorKind::Limit | ErrorKind::Unsupported => UnsupportedError::new_err(message),
        ErrorKind::Mismatch => MismatchError::new_err(message),
        ErrorKind::Internal => PyRuntimeError::new_err(message),
    }
}

/// Lets `?` raise a Lanefold result's error.
pub trait Raise<T> {
    /// The value, or the error as an exception.
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for Result<T, Error> {
    fn raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
