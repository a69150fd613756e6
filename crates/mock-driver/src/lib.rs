//! A stand-in for `libcuda`, so that the code which calls the driver can be tested with no GPU.
//!
//! It has the calls that Lanefold makes, with the contracts that NVIDIA documents, and runs kernels in the PTX emulator.
//! It refuses a call with no current context, shared memory that was not asked for, and during a capture the calls
//! that a capture forbids. `MOCK_CAPABILITY` and `MOCK_DRIVER_VERSION` make it an older device or driver. The calls
//! whose names start with `mock` do what other users of a GPU would.

#![allow(missing_docs, non_snake_case, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

mod machine;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::slice;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use lanefold_ptx_emulator::Module;

use self::machine::*;

const CONTEXT: usize = 0xc0;
const RELAXED: u32 = 2;
const ERROR_LOG: u32 = 5;
const ERROR_LOG_SIZE: u32 = 6;
const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const SHARED_BYTES: u32 = 99 << 10;

thread_local! {
    /// How often the context has been pushed.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

fn machine() -> MutexGuard<'static, Machine> {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);
    MACHINE.lock().expect("no call has panicked")
}

/// The machine, for a call that needs a context.
fn current() -> Result<MutexGuard<'static, Machine>, Code> {
    if DEPTH.get() > 0 { Ok(machine()) } else { Err(INVALID_CONTEXT) }
}

/// The same, for a call that no thread may make during a capture unless it has relaxed its mode.
fn uncaptured() -> Result<MutexGuard<'static, Machine>, Code> {
    let machine = current()?;
    if machine.capturing.is_none() || CAPTURE_MODE.get() == RELAXED { Ok(machine) } else { Err(CAPTURE_UNSUPPORTED) }
}

fn setting(name: &str, default: i32) -> i32 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a setting is a number"))
}

fn require(holds: bool, code: Code) -> Result<(), Code> {
    if holds { Ok(()) } else { Err(code) }
}

/// Exports functions that give zero unless their bodies fail with a code.
macro_rules! calls {
    ($(fn $name:ident($($parameter:ident: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::redundant_closure_call)]
        pub unsafe extern "C" fn $name($($parameter: $ty),*) -> Code {
            let outcome: Result<(), Code> = (|| unsafe {
                $body;
                Ok(())
            })();
            outcome.err().unwrap_or(0)
        }
    )*};
}

calls! {
    fn cuInit(flags: u32) { require(flags == 0, INVALID_VALUE)? }
    fn cuDriverGetVersion(version: *mut i32) { *version = setting("MOCK_DRIVER_VERSION", 12040) }
    fn cuGetErrorName(_code: Code, name: *mut *const c_char) { *name = c"MOCK_ERROR".as_ptr() }
    fn cuGetErrorString(code: Code, text: *mut *const c_char) {
        *text = match code {
            OUT_OF_MEMORY => c"out of memory",
            INVALID_CONTEXT => c"no context",
            INVALID_PTX => c"invalid PTX",
            NOT_FOUND => c"not found",
            LAUNCH_FAILED => c"launch failure",
            CAPTURE_UNSUPPORTED => c"not permitted in a capture",
            _ => c"invalid argument",
        }.as_ptr()
    }

    fn cuDeviceGet(device: *mut i32, ordinal: i32) { require(ordinal == 0, INVALID_DEVICE)?; *device = 0 }
    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, _device: i32) {
        *value = match attribute {
            10 => 32,
            16 => 2,
            38 => 1 << 16,
            39 => 1536,
            75 => setting("MOCK_CAPABILITY", 86) / 10,
            76 => setting("MOCK_CAPABILITY", 86) % 10,
            97 => SHARED_BYTES as i32,
            _ => return Err(INVALID_VALUE),
        }
    }
    fn cuDevicePrimaryCtxRetain(context: *mut usize, _device: i32) { *context = CONTEXT }
    fn cuCtxGetCurrent(context: *mut usize) { *context = if DEPTH.get() > 0 { CONTEXT } else { 0 } }
    fn cuCtxGetDevice(device: *mut i32) { drop(current()?); *device = 0 }
    fn cuCtxPushCurrent_v2(context: usize) { require(context == CONTEXT, INVALID_CONTEXT)?; DEPTH.set(DEPTH.get() + 1) }
    fn cuCtxPopCurrent_v2(context: *mut usize) { drop(current()?); DEPTH.set(DEPTH.get() - 1); *context = CONTEXT }
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) { *mode = CAPTURE_MODE.replace(*mode) }
    fn cuStreamCreate(stream: *mut usize, _flags: u32) { drop(current()?); *stream = 0x57 }
    fn cuStreamSynchronize(stream: usize) { uncaptured()?.finish(Some(stream))? }
    fn cuEventCreate(event: *mut usize, _flags: u32) {
        let mut machine = current()?;
        machine.events += 1;
        *event = machine.events
    }
    fn cuEventRecord(event: usize, stream: usize) { current()?.enqueue(stream, Work::Mark(event)) }
    fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) { current()?.enqueue(stream, Work::Follow(event)) }
    fn cuEventQuery(event: usize) { require(uncaptured()?.heading_for(event).is_none(), NOT_READY)? }
    fn cuEventDestroy_v2(_event: usize) { drop(current()?) }

    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) { *address = uncaptured()?.allocate(bytes)? }
    fn cuMemFree_v2(address: u64) {
        let mut machine = uncaptured()?;
        machine.finish(None)?;
        machine.run(&Work::Free(address))?
    }
    fn cuMemPoolCreate(pool: *mut usize, properties: *const [u32; 4]) {
        // Pinned memory, with no shareable handle, on device zero.
        require(*properties == [1, 0, 1, 0], INVALID_VALUE)?;
        *pool = 1
    }
    fn cuMemPoolSetAttribute(_pool: usize, _attribute: u32, _value: *mut c_void) {}
    fn cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, _pool: usize, _stream: usize) {
        *address = current()?.allocate(bytes)?
    }
    fn cuMemFreeAsync(address: u64, stream: usize) {
        // A graph owns its allocations, which have the same addresses each time that it runs.
        let mut machine = current()?;
        if machine.capturing != Some(stream) {
            machine.enqueue(stream, Work::Free(address))
        }
    }
    fn cuMemHostAlloc(host: *mut *mut u8, bytes: usize, _flags: u32) {
        let memory = vec![u64::MAX; bytes.div_ceil(8)].leak();
        *host = memory.as_mut_ptr().cast();
        uncaptured()?.map(slice::from_raw_parts_mut(*host, bytes));
    }
    fn cuMemHostGetDevicePointer_v2(address: *mut u64, host: *mut u8, _flags: u32) {
        let index = current()?.memory.iter().position(|memory| memory.as_ptr() == host).ok_or(INVALID_VALUE)?;
        *address = lanefold_ptx_emulator::Allocation::address(index)
    }
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: usize) {
        let mut machine = current()?;
        machine.finish(Some(stream))?;
        machine.bytes(to, bytes)?.copy_from_slice(slice::from_raw_parts(from, bytes))
    }
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: usize) {
        let mut machine = current()?;
        machine.finish(Some(stream))?;
        to.copy_from_nonoverlapping(machine.bytes(from, bytes)?.as_ptr(), bytes)
    }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) {
        current()?.enqueue(stream, Work::Copy { to, from, bytes })
    }

    fn cuModuleLoadDataEx(
        handle: *mut *mut (Arc<Module>, String), image: *const c_char, count: u32, options: *const u32, values: *const usize
    ) {
        drop(uncaptured()?);
        let option = |wanted| (0..count as usize).find(|&at| *options.add(at) == wanted).map(|at| *values.add(at));
        let text = CStr::from_ptr(image).to_string_lossy();
        let module = Module::parse(&text).map_err(|error| {
            if let (Some(log), Some(size)) = (option(ERROR_LOG), option(ERROR_LOG_SIZE)) {
                let message = format!("{error}\0");
                (log as *mut u8).copy_from_nonoverlapping(message.as_ptr(), message.len().min(size));
            }
            INVALID_PTX
        })?;
        *handle = Box::into_raw(Box::new((Arc::new(module), text.into())))
    }
    fn cuModuleUnload(handle: *mut (Arc<Module>, String)) { drop(uncaptured()?); drop(Box::from_raw(handle)) }
    fn cuModuleGetFunction(function: *mut *mut Function, handle: *const (Arc<Module>, String), name: *const c_char) {
        drop(current()?);
        let ((module, text), name) = (&*handle, CStr::from_ptr(name).to_string_lossy());
        let (_, entry) = text.split_once(&format!(".entry {name}(")).ok_or(NOT_FOUND)?;
        let parameters = entry.split(')').next().map_or(0, |list| list.matches(".param").count());
        let found = Function { module: module.clone(), name: name.into(), parameters, shared_limit: 48 << 10 };
        *function = Box::into_raw(Box::new(found))
    }
    fn cuFuncSetAttribute(function: *mut Function, attribute: u32, value: u32) {
        require(attribute == MAX_DYNAMIC_SHARED_BYTES && value <= SHARED_BYTES, INVALID_VALUE)?;
        (*function).shared_limit = value
    }
    fn cuLaunchKernel(
        function: *const Function, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: usize, parameters: *const *const [u8; 8], extra: usize
    ) {
        let function = (*function).clone();
        require(shared <= function.shared_limit && extra == 0, INVALID_VALUE)?;
        let parameters = (0..function.parameters).flat_map(|at| **parameters.add(at)).collect();
        current()?.enqueue(stream, Work::Launch { function, sizes: [gx, gy, gz, bx, by, bz, shared], parameters })
    }

    fn mockMap(address: *mut u64, host: *mut u8, bytes: usize) {
        *address = machine().map(slice::from_raw_parts_mut(host, bytes))
    }
    fn mockRead(to: *mut u8, from: u64, bytes: usize) {
        to.copy_from_nonoverlapping(machine().bytes(from, bytes)?.as_ptr(), bytes)
    }
    fn mockSynchronize(stream: usize) { machine().finish(Some(stream))? }
    fn mockBeginCapture(stream: usize) { machine().capturing = Some(stream) }
    fn mockEndCapture() { machine().capturing = None }
    fn mockReplay() {
        let mut machine = machine();
        machine.graph.clone().iter().try_for_each(|work| machine.run(work))?
    }
}
