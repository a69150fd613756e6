//! NumPy's arrays, scalars and element types, through its C API.

use std::ffi::c_int;
use std::{ptr, slice};

use lanefold_graph::{DType, Layout};
use lanefold_runtime::Buffer;
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, PyArray_Descr, PyArrayObject_fields};
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyFloat, PyString};

use super::steps_alike;
use crate::error::{Raise, UnsupportedError};

/// Results up to this size come from NumPy's allocator, which is the quickest for them but aligns to only 16 bytes.
pub const NUMPY_OWNED_BYTES: usize = 16 << 10;

/// An element type, which Python sees as a `numpy.dtype` and may also give as a `torch.dtype`.
#[derive(Clone, Copy)]
pub struct Dtype(pub DType);

impl<'py> FromPyObject<'_, 'py> for Dtype {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyString>() || object.get_type().module()? == "torch" {
            let name = object.to_string();
            if let Some(dtype) = DType::ALL.into_iter().find(|dtype| dtype.name() == name.trim_start_matches("torch."))
            {
                return Ok(Self(dtype));
            }
        }
        let descr = PyArrayDescr::new(object.py(), object)?;
        // SAFETY: `descr` is a live descriptor.
        let dtype = unsafe { dtype_of(object.py(), descr.as_ptr().cast()) };
        dtype.map(Self).ok_or_else(|| {
            UnsupportedError::new_err(format!(
                "jit: dtype {descr} is not supported. Use a real type in native byte order"
            ))
        })
    }
}

impl<'py> IntoPyObject<'py> for Dtype {
    type Target = PyArrayDescr;
    type Output = Borrowed<'py, 'py, PyArrayDescr>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(descriptor(py, self.0)?.bind_borrowed(py))
    }
}

static DESCRIPTORS: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; _];

/// NumPy's descriptor for `dtype`. Only `bfloat16` imports `ml_dtypes`.
#[inline]
fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&'static Py<PyArrayDescr>> {
    DESCRIPTORS[dtype as usize].get_or_try_init(py, || {
        if dtype == DType::BF16 {
            py.import("ml_dtypes")?;
        }
        Ok(PyArrayDescr::new(py, dtype.name())?.unbind())
    })
}

/// # Safety
/// `descr` is a live descriptor.
unsafe fn dtype_of(py: Python<'_>, descr: *mut PyArray_Descr) -> Option<DType> {
    // SAFETY: the caller vouches for the pointer.
    let (fields, bytes) = unsafe { (&(*descr).fields, npyffi::PyDataType_ELSIZE(py, descr) as usize) };
    let swapped = if cfg!(target_endian = "little") { b'>' } else { b'<' };
    if fields.byteorder as u8 == swapped {
        return None;
    }
    if fields.type_num >= npyffi::NPY_TYPES::NPY_USERDEF as c_int {
        let bfloat16 = descriptor(py, DType::BF16).ok()?.as_ptr().cast::<PyArray_Descr>();
        // SAFETY: the table keeps its descriptors alive.
        return (fields.type_num == unsafe { (*bfloat16).fields.type_num }).then_some(DType::BF16);
    }
    DType::ALL.into_iter().filter(|dtype| dtype.bytes() == bytes).find(|&dtype| match fields.kind as u8 {
        b'b' => dtype == DType::Bool,
        b'i' => dtype.is_signed(),
        b'u' => dtype.is_unsigned(),
        b'f' => dtype.is_float() && dtype != DType::BF16,
        _ => false,
    })
}

/// The header, shape and strides of an array.
///
/// # Safety
/// `array` is an `ndarray`.
#[inline]
unsafe fn parts<'a>(array: &'a Bound<'_, PyAny>) -> (&'a PyArrayObject_fields, &'a [usize], &'a [isize]) {
    // SAFETY: an array has `nd` extents, none negative, and `nd` strides; both pointers are null at rank zero.
    unsafe {
        let fields = &*npyffi::_PyArray_GET_ITEM_DATA(array.as_ptr().cast());
        match fields.nd as usize {
            0 => (fields, &[], &[]),
            rank => (
                fields,
                slice::from_raw_parts(fields.dimensions.cast(), rank),
                slice::from_raw_parts(fields.strides, rank),
            ),
        }
    }
}

/// The extents of `object`, if it is an `ndarray`.
pub fn shape_of<'a>(object: &'a Bound<'_, PyAny>) -> Option<&'a [usize]> {
    // SAFETY: the type is checked first.
    object.is_instance_of::<PyUntypedArray>().then(|| unsafe { parts(object).1 })
}

/// The layout and address of `array`, and whether it allows writes.
///
/// # Safety
/// `array` is an `ndarray`.
pub(super) unsafe fn describe(array: &Bound<'_, PyAny>) -> Option<(Layout, *mut u8, bool)> {
    // SAFETY: the caller vouches for the type, and an array keeps its descriptor alive.
    let ((fields, shape, strides), dtype) = unsafe { (parts(array), dtype_of(array.py(), parts(array).0.descr)?) };
    let layout = Layout { dtype, shape: shape.into(), strides: strides.iter().map(|&stride| stride as i64).collect() };
    Some((layout, fields.data.cast(), fields.flags & NPY_ARRAY_WRITEABLE != 0))
}

/// # Safety
/// `array` is an `ndarray`.
#[inline]
pub(super) unsafe fn address_if(array: &Bound<'_, PyAny>, layout: &Layout, writable: bool) -> Option<*mut u8> {
    let py = array.py();
    // SAFETY: the caller vouches for the type.
    let (fields, shape, strides) = unsafe { parts(array) };
    let usual = DESCRIPTORS[layout.dtype as usize].get(py).is_some_and(|descr| descr.as_ptr() == fields.descr.cast());
    let matches = shape.iter().eq(&layout.shape)
        && steps_alike(layout, strides.iter().map(|&stride| stride as i64))
        // SAFETY: an array keeps its descriptor alive.
        && (usual || unsafe { dtype_of(py, fields.descr) } == Some(layout.dtype))
        && (!writable || fields.flags & NPY_ARRAY_WRITEABLE != 0);
    matches.then_some(fields.data.cast())
}

/// An array over `data`, or over memory of its own if that is null.
///
/// # Safety
/// `data` is null and the layout dense, or the elements lie in memory that `owner` keeps alive.
#[inline]
unsafe fn new_array<'py>(
    py: Python<'py>,
    layout: &Layout,
    data: *mut u8,
    flags: c_int,
    owner: Option<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    const { assert!(size_of::<npyffi::npy_intp>() == size_of::<i64>()) };
    let descr = descriptor(py, layout.dtype)?.clone_ref(py);
    // SAFETY: NumPy only reads the extents and strides, and both calls take over the references that they are given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_ptr().cast(),
            layout.shape.len() as c_int,
            layout.shape.as_ptr().cast_mut().cast(),
            layout.strides.as_ptr().cast_mut().cast(),
            data.cast(),
            flags,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match owner.map(|owner| PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr())) {
            Some(-1) => Err(PyErr::fetch(py)),
            _ => Ok(array),
        }
    }
}

#[inline]
pub(super) fn allocate<'py>(py: Python<'py>, layout: &Layout) -> PyResult<(Bound<'py, PyAny>, *mut u8)> {
    let bytes = layout.bytes();
    if bytes <= NUMPY_OWNED_BYTES {
        // SAFETY: the layout is dense, and the result is an array.
        return unsafe {
            let array = new_array(py, layout, ptr::null_mut(), 0, None)?;
            let data = parts(&array).0.data.cast();
            Ok((array, data))
        };
    }
    let buffer = Buffer::new(bytes).map_err(|_| layout.out_of_memory("call")).raise()?;
    let data = buffer.as_ptr();
    let owner = PyCapsule::new_with_value(py, buffer, c"lanefold.buffer")?.into_any();
    // SAFETY: the buffer holds a dense layout's bytes, and lives as long as its capsule.
    Ok((unsafe { new_array(py, layout, data, NPY_ARRAY_WRITEABLE, Some(owner)) }?, data))
}

/// A view whose first element lies `offset` bytes after that of `base`.
///
/// # Safety
/// The view's elements lie in memory that `base` keeps alive.
pub unsafe fn view<'py>(base: &Bound<'py, PyAny>, layout: &Layout, offset: i64) -> PyResult<Bound<'py, PyAny>> {
    base.cast::<PyUntypedArray>()?;
    // SAFETY: `base` is an array, and the caller vouches for the range.
    unsafe {
        let fields = parts(base).0;
        let data = fields.data.wrapping_offset(offset as isize).cast();
        new_array(base.py(), layout, data, fields.flags & NPY_ARRAY_WRITEABLE, Some(base.clone()))
    }
}

/// The NumPy scalar whose bytes start `word`.
pub fn new_scalar<'py>(py: Python<'py>, dtype: DType, word: &u64) -> PyResult<Bound<'py, PyAny>> {
    let (data, descr) = (ptr::from_ref(word).cast_mut().cast(), descriptor(py, dtype)?.as_ptr().cast());
    // SAFETY: NumPy copies one element, of at most eight bytes, and borrows the descriptor.
    unsafe { Bound::from_owned_ptr_or_err(py, PY_ARRAY_API.PyArray_Scalar(py, data, descr, ptr::null_mut())) }
}

/// The element type of `value`, if it is a Python float or a NumPy scalar that [`read_scalar`] can read.
pub fn scalar_dtype(value: &Bound<'_, PyAny>) -> Option<DType> {
    let py = value.py();
    if value.is_exact_instance_of::<PyFloat>() {
        return Some(DType::F64);
    }
    // SAFETY: a descriptor is asked only of a NumPy scalar, and it comes as a new reference.
    unsafe {
        let generic = npyffi::get_type_object(py, NpyTypes::PyGenericArrType_Type);
        if pyo3::ffi::PyObject_TypeCheck(value.as_ptr(), generic) == 0 {
            return None;
        }
        let descr = PY_ARRAY_API.PyArray_DescrFromScalar(py, value.as_ptr());
        let _owner = Bound::from_owned_ptr_or_err(py, descr.cast()).ok()?;
        dtype_of(py, descr).filter(|_| (*descr).fields.typeobj == value.get_type_ptr())
    }
}

/// Copies the bytes of a Python float or a NumPy scalar to the start of a word.
///
/// # Safety
/// [`scalar_dtype`] gave `dtype` for `value`'s type.
#[inline]
pub unsafe fn read_scalar(value: &Bound<'_, PyAny>, dtype: DType) -> u64 {
    let mut word = 0;
    // SAFETY: `numpy.float64` derives from `float`, and no other accepted scalar is larger than a word.
    unsafe {
        if dtype == DType::F64 {
            return pyo3::ffi::PyFloat_AsDouble(value.as_ptr()).to_bits();
        }
        PY_ARRAY_API.PyArray_ScalarAsCtype(value.py(), value.as_ptr(), (&raw mut word).cast());
    }
    word
}
