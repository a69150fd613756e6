//! Work in the order of a stream. All but waiting and reading can be captured in a graph.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys;
use lanefold_graph::Result;
use smallvec::SmallVec;

use super::{Device, Function, check, get};

/// A stream that something else owns.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    device: &'static Device,
    pub(super) handle: sys::CUstream,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as for `Send`.
unsafe impl Sync for Stream {}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// Blocks, along one axis.
    pub blocks: u32,
    /// Threads in a block, along one axis.
    pub threads: u32,
    /// The shared memory of a block.
    pub shared_bytes: u32,
}

/// Memory for what is launched on one stream before this is dropped. It starts at a multiple of 256.
pub struct Workspace {
    stream: Stream,
    /// Where it starts.
    pub address: u64,
}

/// A point in the work of a stream.
pub struct Event {
    device: &'static Device,
    handle: sys::CUevent,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Event {}

impl Stream {
    /// The stream with this `CUstream` or `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// The stream must belong to the primary context of `device`, and outlive every use of the result.
    pub unsafe fn borrow(device: &'static Device, handle: *mut c_void) -> Self {
        Self { device, handle: handle.cast() }
    }

    /// The device that it runs on.
    pub fn device(self) -> &'static Device {
        self.device
    }

    /// Waits for all that has been launched.
    pub fn synchronize(self) -> Result<()> {
        let _context = self.device.enter()?;
        // SAFETY: the stream is alive.
        check("finish a kernel", unsafe { sys::cuStreamSynchronize(self.handle) })
    }

    /// The point after all that has been launched.
    pub fn mark(self) -> Result<Event> {
        let (_context, flags) = (self.device.enter()?, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: the first call writes its first argument, and the stream is alive.
        unsafe {
            let event =
                Event { device: self.device, handle: get("make an event", |it| sys::cuEventCreate(it, flags))? };
            check("record an event", sys::cuEventRecord(event.handle, self.handle)).map(|()| event)
        }
    }

    /// Makes what is launched from now on follow `event`. The host does not wait.
    pub fn follow(self, event: &Event) -> Result<()> {
        let _context = self.device.enter()?;
        // SAFETY: the stream and the event are alive.
        check("order two streams", unsafe { sys::cuStreamWaitEvent(self.handle, event.handle, 0) })
    }

    /// Fills `bytes` from the device, after all that has been launched.
    ///
    /// # Safety
    /// The device must have that many bytes at `from`.
    pub unsafe fn read(self, from: u64, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.device.outside_capture(|| {
            // SAFETY: both sides have that many bytes, and the destination outlives the wait.
            let copied =
                unsafe { sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, bytes.len(), self.handle) };
            check("copy from the device", copied).and(self.synchronize())
        })
    }

    /// Starts a copy within the device.
    ///
    /// # Safety
    /// The device must have that many bytes at both addresses until the copy has finished.
    pub unsafe fn copy(self, to: u64, from: u64, bytes: usize) -> Result<()> {
        let _context = self.device.enter()?;
        // SAFETY: the caller vouches for the memory.
        check("copy on the device", unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, self.handle) })
    }

    /// This many bytes, which must not be zero, from the device's pool.
    pub fn workspace(self, bytes: usize) -> Result<Workspace> {
        let _context = self.device.enter()?;
        let doing = format_args!("allocate {bytes} bytes of working memory");
        // SAFETY: the pool and the stream are alive, and the call writes its first argument.
        let address =
            unsafe { get(doing, |it| sys::cuMemAllocFromPoolAsync(it, bytes, self.device.pool, self.handle)) }?;
        Ok(Workspace { stream: self, address })
    }

    /// Launches `function`.
    ///
    /// # Safety
    /// The function must be on this stream's device and take these 64-bit `parameters`, and all that it accesses
    /// through them must be valid until it has finished.
    pub unsafe fn launch(self, function: &Function, grid: Grid, parameters: &mut [u64]) -> Result<()> {
        let (_context, Grid { blocks, threads, shared_bytes }) = (self.device.enter()?, grid);
        let mut pointers: SmallVec<[*mut c_void; 16]> =
            parameters.iter_mut().map(|it| ptr::from_mut(it).cast()).collect();
        let (function, pointers, extra) = (function.handle, pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the call copies each parameter before it returns, and the caller vouches for the rest.
        let launched = unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, self.handle, pointers, extra)
        };
        check(format_args!("launch {blocks} blocks of {threads} threads"), launched)
    }
}

impl Event {
    /// Whether its stream has yet to reach it. One that has failed never will, and so has not.
    pub fn is_pending(&self) -> bool {
        // SAFETY: the event is alive.
        let status = self.device.outside_capture(|| Ok(unsafe { sys::cuEventQuery(self.handle) }));
        status == Ok(sys::CUresult::CUDA_ERROR_NOT_READY)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(_context) = self.device.enter() {
            // SAFETY: this is the only owner, and the driver keeps an event for as long as a stream needs it.
            unsafe { sys::cuEventDestroy_v2(self.handle) };
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if let Ok(_context) = self.stream.device.enter() {
            // SAFETY: the memory is freed once, after all that has been launched on its stream.
            unsafe { sys::cuMemFreeAsync(self.address, self.stream.handle) };
        }
    }
}
