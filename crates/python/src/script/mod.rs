//! The small programs that run around a compiled one on every call.
//!
//! A trace records each read of an argument or of outside state as a step that loads an object into a numbered slot,
//! and each assumption about an object as a step that checks it. Replaying those steps either gives the addresses of
//! the program's inputs, or shows that the trace does not apply. More steps then build the result and repeat the
//! function's assignments.

mod record;
mod replay;

use lanefold_graph::{DType, Layout};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;

pub use self::record::{Script, Slot};
pub use self::replay::Frame;
use crate::arrays::Library;

/// Where a step finds an object.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// Among the call's arguments and the objects loaded after them.
    Frame(usize),
    /// Among the script's constants.
    Constant(usize),
}

/// How a step gets an object from its subject and its operand.
pub enum Load {
    /// The attribute that the operand names.
    Attribute,
    /// The attribute that the operand, a descriptor written in C, reads with this function.
    Field(ffi::descrgetfunc),
    /// A dict's value for the operand, or [`missing`].
    Lookup,
    /// This element of a list or tuple.
    Element(usize),
    /// What the operand returns for these arguments.
    Call(Box<[Source]>),
    /// A tuple of these.
    Tuple(Box<[Source]>),
    /// A view of a NumPy array, at this offset in bytes.
    View(Box<Layout>, i64),
}

/// What a step demands of its subject.
pub enum Check {
    /// That it is the operand.
    Is,
    /// That it is the operand, or else that this function returns true.
    IsOr(Source),
    /// That no program could tell its value from the operand's.
    Equals,
    /// That the operand is its exact type.
    Type,
    /// That it is a list or tuple of this length.
    Length(usize),
    /// That these are all different objects.
    Distinct(Box<[Source]>),
    /// That it is such an array, and the operand its type.
    Array(Box<ArrayCheck>),
    /// That the operand is its type. It becomes the next input.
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

enum Action {
    /// Adds an object to the frame.
    Load(Load),
    /// Demands that the load gives this very object, which later steps then take as a constant.
    Expect(Load, Source),
    Check(Check),
}

/// One load or check.
pub struct Step {
    action: Action,
    subject: Source,
    operand: Source,
}

/// The object that stands for a key that a dict lacks.
pub fn missing(py: Python<'_>) -> &Bound<'_, PyAny> {
    static MISSING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    MISSING.get_or_init(py, || PyList::empty(py).into_any().unbind()).bind(py)
}
