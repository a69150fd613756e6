//! Tensors through the C exchange table of DLPack 1.3, which costs tens of nanoseconds a tensor.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use lanefold_graph::{DType, Layout};
use lanefold_runtime::Buffer;
use pyo3::ffi::PyObject;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};

use super::steps_alike;
use crate::error::Raise;

const VERSION: [u32; 2] = [1, 3];
/// `kDLCPU`, device 0.
const HOST: [i32; 2] = [1, 0];

/// `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl From<DType> for DataType {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::Bool => 6,
            DType::BF16 => 4,
            _ if dtype.is_float() => 2,
            _ => dtype.is_unsigned().into(),
        };
        Self { code, bits: 8 * dtype.bytes() as u8, lanes: 1 }
    }
}

/// `DLTensor`. Its strides count elements.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

impl Tensor {
    fn address(&self) -> *mut u8 {
        self.data.wrapping_add(self.byte_offset as usize)
    }

    /// The extents, and the strides in bytes.
    fn axes(&self) -> (impl Iterator<Item = usize>, impl Iterator<Item = i64>) {
        // SAFETY: since DLPack 1.2, both pointers hold `rank` values unless the rank is zero.
        let read =
            |values| if self.rank == 0 { &[][..] } else { unsafe { slice::from_raw_parts(values, self.rank as _) } };
        let bytes = i64::from(self.dtype.bits / 8);
        (
            read(self.shape).iter().map(|&extent| extent as usize),
            read(self.strides).iter().map(move |step| step * bytes),
        )
    }
}

/// A `DLManagedTensorVersioned`, followed by what it points to.
#[repr(C)]
struct Managed {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    flags: u64,
    tensor: Tensor,
    axes: Vec<i64>,
    buffer: Buffer,
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: the consumer calls this once, with the box that `allocate` gave away.
    drop(unsafe { Box::from_raw(managed) });
}

/// `DLPackExchangeAPI`.
#[repr(C)]
pub struct Exchange {
    version: [u32; 2],
    previous: usize,
    allocator: usize,
    export: usize,
    import: unsafe extern "C" fn(*mut Managed, *mut *mut PyObject) -> c_int,
    borrow: Option<unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int>,
    current_stream: usize,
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

    /// A description of a tensor in host memory, valid until Python runs again.
    #[inline]
    unsafe fn borrow(&self, object: &Bound<'_, PyAny>) -> Option<Tensor> {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the object has the table's type, and a call that succeeds fills the description.
        unsafe {
            if self.borrow?(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
                drop(PyErr::take(object.py()));
                return None;
            }
            Some(tensor.assume_init()).filter(|tensor: &Tensor| tensor.device[0] == HOST[0])
        }
    }

    /// # Safety
    /// `object` has a type whose table this is.
    pub(super) unsafe fn describe(&self, object: &Bound<'_, PyAny>) -> Option<(Layout, *mut u8)> {
        // SAFETY: the caller vouches for the type.
        let tensor = unsafe { self.borrow(object) }?;
        let dtype = DType::ALL.into_iter().find(|&dtype| tensor.dtype == dtype.into())?;
        let (shape, strides) = tensor.axes();
        let layout = Layout { dtype, shape: shape.collect(), strides: strides.collect() };
        (layout.elements() == 0 || !tensor.data.is_null()).then(|| (layout, tensor.address()))
    }

    /// # Safety
    /// `object` has a type whose table this is.
    #[inline]
    pub(super) unsafe fn address_if(&self, object: &Bound<'_, PyAny>, layout: &Layout) -> Option<*mut u8> {
        // SAFETY: the caller vouches for the type.
        let tensor = unsafe { self.borrow(object) }?;
        let (shape, strides) = tensor.axes();
        let matches = tensor.dtype == layout.dtype.into()
            && shape.eq(layout.shape.iter().copied())
            && steps_alike(layout, strides)
            && (!tensor.data.is_null() || layout.elements() == 0);
        matches.then(|| tensor.address())
    }

    pub(super) fn allocate<'py>(&self, py: Python<'py>, layout: &Layout) -> PyResult<(Bound<'py, PyAny>, *mut u8)> {
        let (rank, bytes) = (layout.shape.len(), layout.dtype.bytes());
        let buffer = Buffer::new(layout.elements() * bytes).raise()?;
        let steps = layout.strides.iter().map(|stride| stride / bytes as i64);
        let axes: Vec<i64> = layout.shape.iter().map(|&extent| extent as i64).chain(steps).collect();
        let (data, shape, strides) = (buffer.as_ptr(), axes.as_ptr(), axes[rank..].as_ptr());
        let tensor = Tensor {
            data,
            device: HOST,
            rank: rank as i32,
            dtype: layout.dtype.into(),
            shape,
            strides,
            byte_offset: 0,
        };
        let managed =
            Managed { version: VERSION, context: ptr::null_mut(), deleter: delete, flags: 0, tensor, axes, buffer };
        let mut object = ptr::null_mut();
        // SAFETY: the call takes over the box, and gives a new reference or else leaves null and an exception.
        unsafe {
            (self.import)(Box::into_raw(Box::new(managed)), &mut object);
            Ok((Bound::from_owned_ptr_or_err(py, object)?, data))
        }
    }
}
