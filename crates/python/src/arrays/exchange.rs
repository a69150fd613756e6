//! Tensors through the C exchange table of DLPack 1.3, which costs tens of nanoseconds a tensor.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use lanefold_graph::Layout;
use lanefold_runtime::Buffer;
use pyo3::exceptions::PyMemoryError;
use pyo3::ffi::PyObject;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};

use super::dlpack::{CUDA, Foreign, HOST, Managed, Tensor, VERSION, give};
use super::steps_alike;
use crate::error::Raise;

/// Takes an allocator's context, the kind of its error and the message.
type SetError = unsafe extern "C" fn(*mut String, *const c_char, *const c_char);

unsafe extern "C" fn keep_message(kept: *mut String, _kind: *const c_char, message: *const c_char) {
    // SAFETY: the context is the string that `allocate_on` passed, and the message ends in a zero.
    unsafe { *kept = CStr::from_ptr(message).to_string_lossy().into() };
}

/// `DLPackExchangeAPI`.
#[repr(C)]
pub struct Exchange {
    version: [u32; 2],
    previous: usize,
    allocator: unsafe extern "C" fn(*mut Tensor, *mut *mut Managed, *mut String, SetError) -> c_int,
    export: usize,
    import: unsafe extern "C" fn(*mut Managed, *mut *mut PyObject) -> c_int,
    borrow: Option<unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

impl Exchange {
    /// The table of the tensors of type `class`, if they have one.
    pub(super) fn of(class: &Bound<'_, PyType>) -> PyResult<Option<&'static Self>> {
        let Some(capsule) = class.getattr_opt(intern!(class.py(), "__dlpack_c_exchange_api__"))? else {
            return Ok(None);
        };
        let table = capsule.cast::<PyCapsule>()?.pointer_checked(Some(c"dlpack_exchange_api"))?;
        // SAFETY: the table lives as long as the process, and starts with its version, which decides the rest.
        Ok(unsafe { (table.cast::<u32>().read() == VERSION[0]).then(|| table.cast().as_ref()) })
    }

    /// A description of a tensor, valid until Python runs again.
    #[inline]
    unsafe fn borrow(&self, object: &Bound<'_, PyAny>) -> Option<Tensor> {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the object has the table's type, and a call that succeeds fills the description.
        unsafe {
            if self.borrow?(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
                drop(PyErr::take(object.py()));
                return None;
            }
            Some(tensor.assume_init())
        }
    }

    /// The layout, address and device of a tensor on the host or on an NVIDIA GPU.
    ///
    /// # Safety
    /// `object` has a type whose table this is.
    pub(super) unsafe fn describe(&self, object: &Bound<'_, PyAny>) -> Option<(Layout, *mut u8, [i32; 2])> {
        // SAFETY: the caller vouches for the type.
        unsafe { self.borrow(object) }?.describe()
    }

    /// # Safety
    /// `object` has a type whose table this is.
    #[inline]
    pub(super) unsafe fn address_if(
        &self,
        object: &Bound<'_, PyAny>,
        layout: &Layout,
        device: [i32; 2],
    ) -> Option<*mut u8> {
        // SAFETY: the caller vouches for the type.
        let tensor = unsafe { self.borrow(object) }?;
        let (shape, strides) = tensor.axes();
        let matches = tensor.dtype == layout.dtype.into()
            && (tensor.device == device || [tensor.device[0], device[0]] == [HOST[0]; 2])
            && shape.eq(layout.shape.iter().copied())
            && steps_alike(layout, strides)
            && (!tensor.data.is_null() || layout.elements() == 0);
        matches.then(|| tensor.address())
    }

    /// The stream that the library's work on this GPU now goes to.
    #[inline]
    pub fn current_stream(&self, py: Python<'_>, device: i32) -> PyResult<*mut c_void> {
        let mut stream = ptr::null_mut();
        // SAFETY: the call writes the stream, or else leaves an exception.
        let status = unsafe { (self.current_stream)(CUDA, device, &mut stream) };
        if status == 0 { Ok(stream) } else { Err(PyErr::fetch(py)) }
    }

    /// Memory for `layout` from the library's own allocator, which knows its streams and its captured graphs.
    fn allocate_on(&self, device: [i32; 2], layout: &Layout) -> PyResult<Foreign<Managed>> {
        let ([extent, step], dtype) = ([layout.elements() as i64, 1], layout.dtype.into());
        let (data, shape, strides) = (ptr::null_mut(), &raw const extent, &raw const step);
        let mut wanted = Tensor { data, device, rank: 1, dtype, shape, strides, byte_offset: 0 };
        let (mut managed, mut message) = (ptr::null_mut(), String::new());
        // SAFETY: a call that succeeds gives a tensor, which is ours to delete.
        unsafe {
            match (self.allocator)(&mut wanted, &mut managed, &mut message, keep_message) {
                0 => Ok(Foreign::new(managed)),
                _ => Err(PyMemoryError::new_err(message)),
            }
        }
    }

    pub(super) fn allocate<'py>(
        &self,
        py: Python<'py>,
        layout: &Layout,
        device: [i32; 2],
    ) -> PyResult<(Bound<'py, PyAny>, *mut u8)> {
        let (data, keeper) = if device == HOST {
            let buffer = Buffer::new(layout.bytes()).map_err(|_| layout.out_of_memory("call")).raise()?;
            (buffer.as_ptr(), (Some(buffer), None))
        } else {
            self.allocate_on(device, layout).map(|foreign| (foreign.tensor().address(), (None, Some(foreign))))?
        };
        let mut object = ptr::null_mut();
        // SAFETY: the call takes over the tensor, and gives a new reference or else leaves null and an exception.
        unsafe {
            (self.import)(give(layout, data, device, keeper), &mut object);
            Ok((Bound::from_owned_ptr_or_err(py, object)?, data))
        }
    }
}
