//! Reads and makes the arrays of other libraries, with no copy.

mod capsule;
mod dlpack;
mod exchange;
pub mod numpy;

use lanefold_graph::Layout;
use pyo3::prelude::*;
use pyo3::types::PyType;

pub use self::capsule::{DLPackArray, Keeper};
use self::dlpack::{CUDA, HOST};
pub use self::exchange::Exchange;
pub use self::numpy::{Dtype, NUMPY_OWNED_BYTES};

/// The library that an array belongs to.
#[derive(Clone, Copy)]
pub enum Library {
    /// A `numpy.ndarray`.
    NumPy,
    /// A tensor in host memory whose type has DLPack's C exchange table, as PyTorch's has.
    Exchange(&'static Exchange),
    /// Such a tensor on the GPU of this number.
    Cuda(&'static Exchange, i32),
    /// A [`DLPackArray`] on this device, which stands for the array of any other library.
    Capsule([i32; 2]),
}

impl Library {
    /// The library of the arrays of type `class`, if it is one that can be read.
    pub fn of(class: &Bound<'_, PyType>) -> PyResult<Option<Self>> {
        if class.is(class.py().get_type::<::numpy::PyUntypedArray>()) {
            return Ok(Some(Self::NumPy));
        }
        if class.is(class.py().get_type::<DLPackArray>()) {
            return Ok(Some(Self::Capsule(HOST)));
        }
        Ok(Exchange::of(class)?.map(Self::Exchange))
    }

    /// Whether its arrays follow PyTorch's rules.
    pub fn is_torch(self) -> bool {
        matches!(self, Self::Exchange(_) | Self::Cuda(..))
    }

    /// The number of the GPU that its arrays are on, unless they are on the host.
    pub fn gpu(self) -> Option<i32> {
        if let Self::Cuda(_, number) | Self::Capsule([CUDA, number]) = self { Some(number) } else { None }
    }

    /// The address of `array`'s first element, provided that it has this layout.
    ///
    /// # Safety
    /// `array` has a type for which [`Library::of`] gave `self`.
    #[inline]
    pub unsafe fn address_if(self, array: &Bound<'_, PyAny>, layout: &Layout, writable: bool) -> Option<*mut u8> {
        // SAFETY: the caller vouches for the type.
        unsafe {
            match self {
                Self::NumPy => numpy::address_if(array, layout, writable),
                Self::Exchange(exchange) => exchange.address_if(array, layout, HOST),
                Self::Cuda(exchange, device) => exchange.address_if(array, layout, [CUDA, device]),
                Self::Capsule(device) => {
                    let own = array.cast_unchecked::<DLPackArray>().get();
                    let matches = (own.device, own.layout.dtype, &own.layout.shape)
                        == (device, layout.dtype, &layout.shape)
                        && steps_alike(layout, own.layout.strides.iter().copied());
                    (matches && (own.writable || !writable)).then_some(own.address as *mut u8)
                }
            }
        }
    }

    /// A new array with this dense layout, for a call with these `objects`, and the address of its unwritten elements.
    #[inline]
    pub fn allocate<'py>(
        self,
        py: Python<'py>,
        layout: &Layout,
        objects: &[Bound<'py, PyAny>],
    ) -> PyResult<(Bound<'py, PyAny>, *mut u8)> {
        match self {
            Self::NumPy => numpy::allocate(py, layout),
            Self::Exchange(exchange) => exchange.allocate(py, layout, HOST),
            Self::Cuda(exchange, device) => exchange.allocate(py, layout, [CUDA, device]),
            Self::Capsule(device) => DLPackArray::allocate(py, layout, device, objects),
        }
    }
}

/// Where the elements of one array lie.
#[pyclass(frozen, module = "lanefold._native")]
pub struct Memory {
    /// The array's own type.
    pub class: Py<PyType>,
    /// How to read arrays of that type.
    pub library: Library,
    /// The type, shape and strides.
    pub layout: Layout,
    /// The address of the element at index zero.
    pub address: usize,
    /// Whether the array allows writes.
    pub writable: bool,
}

#[pymethods]
impl Memory {
    /// Describes `array`, or gives `None` if its elements cannot be read as a plain buffer.
    #[staticmethod]
    pub fn of(array: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let class = array.get_type();
        let Some(mut library) = Library::of(&class)? else { return Ok(None) };
        // SAFETY: the library is the one for this array's type.
        let described = unsafe {
            match library {
                Library::NumPy => numpy::describe(array),
                Library::Capsule(_) => {
                    let own = array.cast_unchecked::<DLPackArray>().get();
                    library = Library::Capsule(own.device);
                    Some((own.layout.clone(), own.address as *mut u8, own.writable))
                }
                Library::Exchange(exchange) | Library::Cuda(exchange, _) => {
                    exchange.describe(array).map(|(layout, data, device)| {
                        if let [CUDA, number] = device {
                            library = Library::Cuda(exchange, number);
                        }
                        (layout, data, true)
                    })
                }
            }
        };
        let class = class.unbind();
        Ok(described.map(|(layout, data, writable)| Self { class, library, layout, address: data as usize, writable }))
    }
}

/// Whether `strides` step as `layout`'s do. The stride of an axis with one element means nothing.
#[inline]
fn steps_alike(layout: &Layout, strides: impl Iterator<Item = i64>) -> bool {
    layout.shape.iter().zip(&layout.strides).zip(strides).all(|((&extent, &own), other)| own == other || extent <= 1)
}
