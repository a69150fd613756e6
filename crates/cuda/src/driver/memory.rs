//! Memory on a device.

use cudarc::driver::sys;
use lanefold_graph::Result;

use super::{Device, check, get};

/// Bytes on a device, which are freed when this is dropped. They start at a multiple of 256.
#[derive(Debug)]
pub struct Memory {
    device: &'static Device,
    address: u64,
    bytes: usize,
}

impl Memory {
    /// This many bytes, whose values are not specified.
    pub fn new(device: &'static Device, bytes: usize) -> Result<Self> {
        // SAFETY: the context is current, and the call writes its first argument. It refuses a size of zero.
        let address = device.outside_capture(|| unsafe {
            get(format_args!("allocate {bytes} bytes"), |address| sys::cuMemAlloc_v2(address, bytes.max(1)))
        })?;
        Ok(Self { device, address, bytes })
    }

    /// A copy of `bytes`, which starts `offset` bytes in.
    pub fn holding(device: &'static Device, offset: usize, bytes: &[u8]) -> Result<Self> {
        let (memory, stream) = (Self::new(device, offset + bytes.len())?, device.stream());
        device.outside_capture(|| {
            let to = memory.address + offset as u64;
            // SAFETY: both sides have that many bytes, and the source outlives the wait.
            let copied = unsafe { sys::cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), stream.handle) };
            check("copy to the device", copied).and(stream.synchronize())
        })?;
        Ok(memory)
    }

    /// The device that it is on.
    pub fn device(&self) -> &'static Device {
        self.device
    }

    /// Where it starts.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Fills `bytes` from `offset` bytes in, after all that has been launched on the device's own stream.
    ///
    /// # Panics
    /// If they reach past the end.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        assert!(offset.checked_add(bytes.len()).is_some_and(|end| end <= self.bytes), "a read is past the end");
        // SAFETY: the bytes are within this allocation.
        unsafe { self.device.stream().read(self.address + offset as u64, bytes) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and the call waits for the kernels that may still use the memory.
        _ = self.device.outside_capture(|| check("free memory", unsafe { sys::cuMemFree_v2(self.address) }));
    }
}
