//! The structures of DLPack, and the two directions in which a tensor changes hands.

use std::ffi::{CStr, c_void};
use std::{ptr, slice};

use lanefold_graph::{DType, Layout, Shape};

pub const VERSION: [u32; 2] = [1, 3];
/// `kDLCPU`, device 0.
pub const HOST: [i32; 2] = [1, 0];
/// `kDLCUDA`.
pub const CUDA: i32 = 2;
/// `DLPACK_FLAG_BITMASK_READ_ONLY` and `DLPACK_FLAG_BITMASK_IS_COPIED`: either way, no write reaches the caller.
const UNWRITABLE: u64 = 0b11;

/// `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct DataType {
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

/// `DLTensor`. Its strides count elements, and before version 1.2 may be null for row-major order.
#[repr(C)]
pub struct Tensor {
    pub data: *mut u8,
    pub device: [i32; 2],
    pub rank: i32,
    pub dtype: DataType,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

impl Tensor {
    pub fn address(&self) -> *mut u8 {
        self.data.wrapping_add(self.byte_offset as usize)
    }

    /// The extents, and the strides in bytes if there are any.
    pub fn axes(&self) -> (impl Iterator<Item = usize>, impl Iterator<Item = i64>) {
        let read = |values: *const i64| match self.rank {
            // SAFETY: a pointer that is not null holds `rank` values.
            rank @ 1.. if !values.is_null() => unsafe { slice::from_raw_parts(values, rank as usize) },
            _ => &[][..],
        };
        let bytes = i64::from(self.dtype.bits / 8);
        (
            read(self.shape).iter().map(|&extent| extent as usize),
            read(self.strides).iter().map(move |step| step * bytes),
        )
    }

    /// The layout, address and device of a tensor of real numbers on the host or on an NVIDIA GPU.
    pub fn describe(&self) -> Option<(Layout, *mut u8, [i32; 2])> {
        let device = [HOST, [CUDA, self.device[1]]].into_iter().find(|device| device[0] == self.device[0])?;
        let dtype = DType::ALL.into_iter().find(|&dtype| self.dtype == dtype.into())?;
        let (shape, strides) = self.axes();
        let shape: Shape = shape.collect();
        let layout = match self.strides.is_null() {
            true => Layout::row_major(dtype, &shape),
            false => Layout { dtype, shape, strides: strides.collect() },
        };
        (layout.elements() == 0 || !self.data.is_null()).then(|| (layout, self.address(), device))
    }
}

type Deleter<H> = Option<unsafe extern "C" fn(*mut H)>;

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub struct Managed {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter<Self>,
    flags: u64,
    tensor: Tensor,
}

/// `DLManagedTensor`, which came before it.
#[repr(C)]
pub struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Deleter<Self>,
}

/// A tensor together with the means to delete it.
pub trait Header: Sized + 'static {
    /// The name of a capsule that holds one, before and after it is consumed.
    const NAMES: [&CStr; 2];

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self;

    /// Its tensor, its deleter and its flags.
    fn parts(&self) -> (&Tensor, Deleter<Self>, u64);
}

impl Header for Managed {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self {
        Self { version: VERSION, context: ptr::null_mut(), deleter, flags: 0, tensor }
    }

    fn parts(&self) -> (&Tensor, Deleter<Self>, u64) {
        (&self.tensor, self.deleter, self.flags)
    }
}

impl Header for Legacy {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(tensor: Tensor, deleter: Deleter<Self>) -> Self {
        Self { tensor, context: ptr::null_mut(), deleter }
    }

    fn parts(&self) -> (&Tensor, Deleter<Self>, u64) {
        (&self.tensor, self.deleter, 0)
    }
}

/// A tensor that its library has handed over, and that is deleted when this is dropped.
pub struct Foreign<H: Header>(*mut H);

// SAFETY: a tensor's description never changes, and its deleter may be called from any thread.
unsafe impl<H: Header> Send for Foreign<H> {}
// SAFETY: as for `Send`.
unsafe impl<H: Header> Sync for Foreign<H> {}

impl<H: Header> Foreign<H> {
    /// # Safety
    /// The tensor must be alive, and have no other owner.
    pub unsafe fn new(tensor: *mut H) -> Self {
        Self(tensor)
    }

    fn header(&self) -> &H {
        // SAFETY: the tensor is alive until this is dropped.
        unsafe { &*self.0 }
    }

    pub fn tensor(&self) -> &Tensor {
        self.header().parts().0
    }

    pub fn is_writable(&self) -> bool {
        self.header().parts().2 & UNWRITABLE == 0
    }
}

impl Foreign<Managed> {
    /// Under another major version, only this and the deleter are where they are expected.
    pub fn version(&self) -> [u32; 2] {
        self.header().version
    }
}

impl<H: Header> Drop for Foreign<H> {
    fn drop(&mut self) {
        // SAFETY: this is the tensor's only owner.
        self.header().parts().1.inspect(|deleter| unsafe { deleter(self.0) });
    }
}

/// A new tensor, followed by what it points to: its axes, and what keeps its memory.
#[repr(C)]
struct Owner<H, K>(H, Vec<i64>, K);

unsafe extern "C" fn delete<H, K>(tensor: *mut H) {
    // SAFETY: the consumer calls this once, with the box that `give` gave away.
    drop(unsafe { Box::from_raw(tensor.cast::<Owner<H, K>>()) });
}

/// A tensor for a consumer to take over. `keeper` is dropped when that deletes it.
#[inline]
pub fn give<H: Header, K: Send>(layout: &Layout, data: *mut u8, device: [i32; 2], keeper: K) -> *mut H {
    let (rank, bytes) = (layout.shape.len(), layout.dtype.bytes() as i64);
    let steps = layout.strides.iter().map(|stride| stride / bytes);
    let axes: Vec<i64> = layout.shape.iter().map(|&extent| extent as i64).chain(steps).collect();
    let (shape, strides, dtype) = (axes.as_ptr(), axes[rank..].as_ptr(), layout.dtype.into());
    let tensor = Tensor { data, device, rank: rank as i32, dtype, shape, strides, byte_offset: 0 };
    Box::into_raw(Box::new(Owner(H::new(tensor, Some(delete::<H, K>)), axes, keeper))).cast()
}
