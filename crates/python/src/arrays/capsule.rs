//! Arrays through DLPack's Python protocol, which every array library has: `__dlpack__` gives a capsule.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use lanefold::cuda::{Device, Stream};
use lanefold_graph::{Layout, Tuple};
use lanefold_runtime::Buffer;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use super::Dtype;
use super::dlpack::{CUDA, Foreign, HOST, Header, Legacy, Managed, VERSION, give};
use crate::error::Raise;

/// CUDA's legacy default stream, as DLPack and the driver both number it.
const LEGACY_STREAM: i64 = 1;
/// A consumer's way of saying that it needs no ordering.
const NO_STREAM: i64 = -1;

/// What keeps an array's memory alive.
pub type Keeper = Arc<dyn Send + Sync>;

/// How the call that has borrowed an array runs.
pub struct Loan {
    /// Gives a capsule of that many bytes on the array's GPU, if its library's allocator follows the call's stream.
    allocate: Option<Py<PyAny>>,
    /// Whether its library works on other streams, and so may reuse the memory as soon as that is given back.
    pub is_guest: bool,
}

/// An array on the host or on a GPU, which any library's `from_dlpack` takes with no copy.
#[pyclass(frozen, module = "lanefold._native")]
pub struct DLPackArray {
    pub(super) layout: Layout,
    pub(super) address: usize,
    pub(super) device: [i32; 2],
    pub(super) writable: bool,
    /// On a GPU, the stream in whose order its elements are ready.
    stream: i64,
    /// What keeps its memory alive.
    pub keeper: Keeper,
    /// Present if it is another library's array.
    pub loan: Option<Loan>,
}

/// Takes over the tensor in `capsule`, if that is an unused one of this kind.
fn consume<H: Header>(capsule: &Bound<'_, PyCapsule>) -> Option<Foreign<H>> {
    let [name, used] = H::NAMES;
    let tensor = capsule.is_valid_checked(Some(name)).then(|| capsule.pointer_checked(Some(name)).ok())??;
    // SAFETY: the name is static. A capsule that had the first name holds an `H`, which the second makes ours.
    unsafe {
        ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr());
        Some(Foreign::new(tensor.as_ptr().cast()))
    }
}

unsafe extern "C" fn delete_unused<H: Header>(capsule: *mut ffi::PyObject) {
    let name: &CStr = H::NAMES[0];
    // SAFETY: Python passes a capsule that `export` made, which still owns its `H` if it still has its name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, name.as_ptr()) == 1 {
            drop(Foreign::<H>::new(ffi::PyCapsule_GetPointer(capsule, name.as_ptr()).cast()));
        }
    }
}

/// # Safety
/// The stream must belong to the primary context of the GPU of this `number`, and outlive every use of the result.
unsafe fn stream_on(number: i32, handle: i64) -> PyResult<Stream> {
    let device = Device::get(number as usize).raise()?;
    // SAFETY: the caller vouches for the stream.
    Ok(unsafe { Stream::borrow(device, ptr::without_provenance_mut(handle as usize)) })
}

impl DLPackArray {
    fn holding<H: Header>(foreign: Foreign<H>, stream: i64) -> PyResult<Self> {
        let refusal = || PyBufferError::new_err("DLPack: only real numbers on the host or on CUDA are supported");
        let (layout, address, device) = foreign.tensor().describe().ok_or_else(refusal)?;
        let (address, writable) = (address as usize, foreign.is_writable());
        Ok(Self { layout, address, device, writable, stream, keeper: Arc::new(foreign), loan: None })
    }

    fn of(capsule: &Bound<'_, PyCapsule>, stream: i64) -> PyResult<Self> {
        match consume::<Managed>(capsule) {
            Some(foreign) if foreign.version()[0] == VERSION[0] => Self::holding(foreign, stream),
            Some(foreign) => {
                Err(PyBufferError::new_err(format!("DLPack: version {} is unknown", foreign.version()[0])))
            }
            None => {
                let refusal = || PyBufferError::new_err("DLPack: the capsule is used, or holds no tensor");
                Self::holding(consume::<Legacy>(capsule).ok_or_else(refusal)?, stream)
            }
        }
    }

    /// The first of a call's `objects` that has been borrowed on a GPU, whose stream and allocator the call uses.
    pub fn leader<'a>(objects: &'a [Bound<'_, PyAny>]) -> &'a Self {
        Self::borrowed_on_gpu(objects).next().expect("a call on borrowed arrays has loaded them")
    }

    /// Those of a call's `objects` that have been borrowed on a GPU.
    pub fn borrowed_on_gpu<'a>(objects: &'a [Bound<'_, PyAny>]) -> impl Iterator<Item = &'a Self> {
        let arrays = objects.iter().filter_map(|object| object.cast_exact::<Self>().ok()).map(Bound::get);
        arrays.filter(|array| array.loan.is_some() && array.device[0] == CUDA)
    }

    /// The stream of an array that is on a GPU.
    pub fn stream(&self) -> PyResult<Stream> {
        // SAFETY: libraries on the CUDA runtime use the primary context. Only the legacy stream is used after the call
        // for which it was current, since a result on any other goes straight to its library.
        unsafe { stream_on(self.device[1], self.stream) }
    }

    /// A result with this dense `layout` and its address, on the host or else beside the leader among `objects`.
    pub(super) fn allocate<'py>(
        py: Python<'py>,
        layout: &Layout,
        device: [i32; 2],
        objects: &[Bound<'py, PyAny>],
    ) -> PyResult<(Bound<'py, PyAny>, *mut u8)> {
        let (address, stream, keeper): (_, _, Keeper) = if device == HOST {
            let buffer = Buffer::new(layout.bytes()).map_err(|_| layout.out_of_memory("call")).raise()?;
            (buffer.as_ptr() as usize, NO_STREAM, Arc::new(buffer))
        } else {
            let leader = Self::leader(objects);
            let (address, keeper) = leader.allocate_beside(py, layout.bytes().max(1))?;
            (address, leader.stream, keeper)
        };
        let array = Self { layout: layout.clone(), address, device, writable: true, stream, keeper, loan: None };
        Ok((Bound::new(py, array)?.into_any(), address as *mut u8))
    }

    fn allocate_beside(&self, py: Python<'_>, bytes: usize) -> PyResult<(usize, Keeper)> {
        let Some(allocate) = self.loan.as_ref().and_then(|loan| loan.allocate.as_ref()) else {
            let memory = self.stream()?.workspace(bytes).raise()?;
            return Ok((memory.address as usize, Arc::new(memory)));
        };
        let memory = Self::of(allocate.bind(py).call1((bytes,))?.cast()?, self.stream)?;
        if memory.device != self.device || memory.layout.span() != (0..bytes as i64) {
            let number = self.device[1];
            let text = format!("jit: an array is on cuda:{number}, but its library allocates on another device");
            return Err(PyValueError::new_err(text));
        }
        Ok((memory.address, memory.keeper))
    }

    fn export<'py, H: Header>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let tensor = give::<H, _>(&self.layout, self.address as *mut u8, self.device, self.keeper.clone());
        let tensor = NonNull::new(tensor.cast::<c_void>()).expect("a box is not null");
        // SAFETY: the tensor lives until its consumer, or else the destructor, deletes it.
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, tensor, H::NAMES[0], Some(delete_unused::<H>)) }
    }
}

#[pymethods]
impl DLPackArray {
    /// Takes over the tensor in `capsule` for one call, which runs on `stream`.
    #[staticmethod]
    fn _borrow(
        capsule: &Bound<'_, PyCapsule>,
        stream: Option<i64>,
        allocate: Option<Py<PyAny>>,
        is_guest: bool,
        is_mutable: bool,
    ) -> PyResult<Self> {
        let array = Self::of(capsule, stream.unwrap_or(NO_STREAM))?;
        Ok(Self { writable: array.writable && is_mutable, loan: Some(Loan { allocate, is_guest }), ..array })
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.layout.shape)
    }

    #[getter]
    fn dtype(&self) -> Dtype {
        Dtype(self.layout.dtype)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.device.into()
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        if copy == Some(true) || dl_device.is_some_and(|device| device != self.device.into()) {
            return Err(PyBufferError::new_err("__dlpack__: a result can be shared, but not copied"));
        }
        let consumer = stream.unwrap_or(LEGACY_STREAM);
        if self.device[0] == CUDA && ![NO_STREAM, self.stream].contains(&consumer) {
            // SAFETY: by the protocol, the consumer's stream is on the array's device and lives through this call.
            let consumer = unsafe { stream_on(self.device[1], consumer) }?;
            consumer.follow(&self.stream()?.mark().raise()?).raise()?;
        }
        match max_version {
            Some((1.., _)) => self.export::<Managed>(py),
            _ => self.export::<Legacy>(py),
        }
    }

    /// Whether its only element has a bit set. On a GPU this waits for it.
    fn __bool__(&self) -> PyResult<bool> {
        let Layout { dtype, ref shape, .. } = self.layout;
        if self.layout.elements() != 1 || dtype.is_float() || self.device[0] != CUDA {
            let text = format!("bool: a {dtype} DLPackArray of shape {} has no truth value", Tuple(shape));
            return Err(PyValueError::new_err(text));
        }
        let mut bytes = [0; 8];
        // SAFETY: the element is at that address, and is alive.
        unsafe { self.stream()?.read(self.address as u64, &mut bytes[..dtype.bytes()]) }.raise()?;
        Ok(bytes != [0; 8])
    }

    fn __repr__(&self) -> String {
        let place = if self.device[0] == CUDA { format!("cuda:{}", self.device[1]) } else { "the host".into() };
        format!("<DLPackArray of {} and shape {} on {place}>", self.layout.dtype, Tuple(&self.layout.shape))
    }
}
