//! Finds the driver and its devices, and makes a device's context current.

use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use lanefold_graph::{Error, ErrorKind, Result};

use super::{Stream, check, get};

/// The oldest driver, in the driver's own numbering, that has every call used here.
const LEAST_VERSION: i32 = 11040;
/// The oldest major compute capability that runs the printed PTX.
const LEAST_CAPABILITY: usize = 8;
/// The freed working memory that a device keeps for later launches.
const KEPT_BYTES: u64 = 256 << 20;
/// The most devices that a process may use.
const MAX_DEVICES: usize = 64;
/// The 64-bit words that kernels and the host share.
const MAILBOX_WORDS: usize = 32;

fn unavailable(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Target, format!("cuda: {why}; the target cuda:emulated needs no GPU"))
}

/// Loads and starts the driver. Every other call comes after this, since cudarc panics where there is none.
fn start_driver() -> Result<()> {
    static STARTED: OnceLock<Result<()>> = OnceLock::new();
    let start = || {
        // SAFETY: loading NVIDIA's library runs only its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err(unavailable("no NVIDIA driver was found"));
        }
        // SAFETY: every driver has both calls, and the second writes its argument.
        let version = unsafe {
            check("start the driver", sys::cuInit(0))?;
            get("read the driver's version", |version| sys::cuDriverGetVersion(version))?
        };
        let name = |version: i32| format!("{}.{}", version / 1000, version % 1000 / 10);
        match version {
            LEAST_VERSION.. => Ok(()),
            _ => Err(unavailable(format!(
                "the driver is for CUDA {}, and {} is the least",
                name(version),
                name(LEAST_VERSION)
            ))),
        }
    };
    STARTED.get_or_init(start).clone()
}

/// What a device has. Asking makes no context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Properties {
    /// The device's number.
    pub ordinal: usize,
    /// Its compute capability, as 90 for sm_90.
    pub capability: usize,
    /// Threads in a warp.
    pub warp_threads: usize,
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// The threads that one multiprocessor holds at once.
    pub resident_threads: usize,
    /// The most shared memory that one block may have.
    pub shared_bytes: usize,
    /// Bytes in the second-level cache.
    pub l2_bytes: usize,
}

fn handle(ordinal: usize) -> Result<sys::CUdevice> {
    start_driver()?;
    let number = i32::try_from(ordinal).unwrap_or(-1);
    // SAFETY: the call writes its first argument.
    unsafe { get(format_args!("find device {ordinal}"), |device| sys::cuDeviceGet(device, number)) }
}

impl Properties {
    /// Those of the device whose context is current, or else of the first.
    pub fn current() -> Result<Self> {
        start_driver()?;
        let mut device = 0;
        // SAFETY: the call writes its argument, or fails where no context is current.
        let found = unsafe { sys::cuCtxGetDevice(&mut device) };
        Self::of(if found == CUresult::CUDA_SUCCESS { device as usize } else { 0 })
    }

    /// Those of the device of this number, which must be new enough.
    pub fn of(ordinal: usize) -> Result<Self> {
        let device = handle(ordinal)?;
        let read = |attribute| {
            // SAFETY: the call writes its first argument.
            let value =
                unsafe { get("describe the device", |value| sys::cuDeviceGetAttribute(value, attribute, device)) };
            value.map(|value| value as usize)
        };
        let major = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let capability = 10 * major + read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if major < LEAST_CAPABILITY {
            return Err(unavailable(format!(
                "device {ordinal} is sm_{capability}, and sm_{LEAST_CAPABILITY}0 is the least"
            )));
        }
        Ok(Self {
            ordinal,
            capability,
            warp_threads: read(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            multiprocessors: read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            resident_threads: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            shared_bytes: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            l2_bytes: read(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
        })
    }
}

/// A GPU with its primary context, which is the one that PyTorch uses. It lives as long as the process.
#[derive(Debug)]
pub struct Device {
    ordinal: usize,
    context: sys::CUcontext,
    /// Ordered with no other, so that copies on it neither wait for the caller's streams nor disturb a capture.
    stream: sys::CUstream,
    pub(super) pool: sys::CUmemoryPool,
    /// The mailbox's address on the host and on the device.
    mailbox: (*mut [i64; MAILBOX_WORDS], u64),
}

// SAFETY: the driver's handles may be used from any thread, and the mailbox is only accessed as volatile.
unsafe impl Send for Device {}
// SAFETY: as for `Send`.
unsafe impl Sync for Device {}

/// Puts back the context or the capture mode that the thread had.
pub(super) struct Restore<F: FnMut()>(F);

impl<F: FnMut()> Drop for Restore<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Makes `context` current until the result is dropped.
fn enter(context: sys::CUcontext) -> Result<Restore<impl FnMut()>> {
    // SAFETY: the first call writes its argument, the context is never released, and a pop follows a push.
    unsafe {
        let is_pushed = get("find the current context", |current| sys::cuCtxGetCurrent(current))? != context;
        if is_pushed {
            check("make the device current", sys::cuCtxPushCurrent_v2(context))?;
        }
        Ok(Restore(move || _ = is_pushed.then(|| sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()))))
    }
}

/// Runs `work` in `context`, allowing it the calls that are otherwise refused while some stream is captured.
fn outside_capture<T>(context: sys::CUcontext, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (_context, mut mode) = (enter(context)?, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
    // SAFETY: the call swaps its argument with the thread's mode, so a second call undoes the first.
    let mut exchange = move || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
    check("relax the capture mode", exchange())?;
    let _mode = Restore(move || _ = exchange());
    work()
}

impl Device {
    /// The device of this number.
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static DEVICES: [OnceLock<Device>; MAX_DEVICES] = [const { OnceLock::new() }; MAX_DEVICES];
        static OPENING: Mutex<()> = Mutex::new(());
        let slot = DEVICES
            .get(ordinal)
            .ok_or_else(|| unavailable(format!("device {ordinal} is past the limit of {MAX_DEVICES}")))?;
        if let Some(device) = slot.get() {
            return Ok(device);
        }
        let _alone = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
        slot.get().map_or_else(|| Self::open(ordinal).map(|device| slot.get_or_init(|| device)), Ok)
    }

    /// The device whose context is current, or else the first.
    pub fn current() -> Result<&'static Self> {
        Self::get(Properties::current()?.ordinal)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let device = handle(Properties::of(ordinal)?.ordinal)?;
        // SAFETY: the call writes its first argument.
        let context = unsafe { get("make a context", |context| sys::cuDevicePrimaryCtxRetain(context, device)) }?;
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: ordinal as i32,
            },
            win32SecurityAttributes: ptr::null_mut(),
            reserved: [0; _],
        };
        // SAFETY: the context is current, each call writes its first argument, the threshold is the 64-bit number that
        // its attribute takes, and the mailbox has the size that is cleared.
        outside_capture(context, || unsafe {
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            let stream = get("make a stream", |stream| sys::cuStreamCreate(stream, flags))?;
            let pool = get("make a memory pool", |pool| sys::cuMemPoolCreate(pool, &properties))?;
            let (threshold, mut kept) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, KEPT_BYTES);
            check("make a memory pool", sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))?;
            let host =
                get("pin memory", |host| sys::cuMemHostAlloc(host, 8 * MAILBOX_WORDS, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            host.write_bytes(0, 8 * MAILBOX_WORDS);
            let mapped = get("map memory", |mapped| sys::cuMemHostGetDevicePointer_v2(mapped, host, 0))?;
            Ok(Self { ordinal, context, stream, pool, mailbox: (host.cast(), mapped) })
        })
    }

    /// The device's number.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Lanefold's own stream on this device.
    pub fn stream(&'static self) -> Stream {
        // SAFETY: the stream belongs to this context, and is never destroyed.
        unsafe { Stream::borrow(self, self.stream.cast()) }
    }

    /// The device address of some words of host memory, which kernels may write and the host reads without waiting.
    pub fn mailbox(&self) -> u64 {
        self.mailbox.1
    }

    /// The first words of the mailbox, which are then cleared, if the very first is not zero.
    pub fn take_mail<const WORDS: usize>(&self) -> Option<[i64; WORDS]> {
        const { assert!(WORDS <= MAILBOX_WORDS) };
        let words = self.mailbox.0.cast::<[i64; WORDS]>();
        // SAFETY: the mailbox has that many words and is never freed.
        unsafe {
            (words.cast::<i64>().read_volatile() != 0).then(|| {
                let mail = words.read_volatile();
                words.write_volatile([0; WORDS]);
                mail
            })
        }
    }

    /// Makes the device's context current until the result is dropped.
    pub(super) fn enter(&self) -> Result<Restore<impl FnMut() + use<>>> {
        enter(self.context)
    }

    /// Runs `work`, which is no part of any graph that is being captured, in the device's context.
    pub(super) fn outside_capture<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        outside_capture(self.context, work)
    }
}
