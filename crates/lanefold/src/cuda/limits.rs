//! Times work on a GPU, and measures what the device can do at best.

use std::sync::Arc;
use std::time::Duration;

use lanefold_cuda::driver::{Device, Grid, Memory, Module, Properties, Stream};
use lanefold_cuda::ptx::{self, Pointer, Signature};
use lanefold_graph::{DType, Error, ErrorKind, Result};
use lanefold_kernel::{Address, Argument, Builder, Elem, Gpu, Kernel, MmaFactor, Space, Type, Value};

use crate::limits::{self, Timing};

/// The launches between waits, which makes the cost of a wait small.
const BATCH: usize = 32;
/// How long each probe is timed for.
const PROBE_TIME: Duration = Duration::from_millis(100);
/// The independent sums of a thread in an arithmetic probe, and the steps of each.
const CHAINS: usize = 8;
const TRIPS: usize = 1024;
const THREADS: usize = 256;

/// The time of the work that each call of `launch` starts on `stream`, timed for about `duration`.
pub fn time(stream: Stream, duration: Duration, mut launch: impl FnMut() -> Result<()>) -> Result<Timing> {
    let mut outcome = Ok(());
    let Timing { best, median, calls } = limits::time(duration, || {
        outcome = outcome
            .clone()
            .and_then(|()| (0..BATCH).try_for_each(|_| launch()))
            .and_then(|()| super::synchronize(stream));
    });
    outcome.map(|()| Timing { best: best / BATCH as f64, median: median / BATCH as f64, calls: calls * BATCH })
}

/// The bytes read and written each second by the driver's own copy of one half of `bytes` to the other.
pub(crate) fn bandwidth(bytes: usize) -> Result<f64> {
    let (device, half) = (Device::current()?, (bytes / 2).max(1));
    let (from, to, stream) = (Memory::new(device, half)?, Memory::new(device, half)?, device.stream());
    // SAFETY: both allocations have that many bytes, and outlive the timing.
    let timing = time(stream, PROBE_TIME, || unsafe { stream.copy(to.address(), from.address(), half) })?;
    Ok(2.0 * half as f64 / timing.best)
}

/// The operations each second of multiplying and adding `dtype`, with `mma` where that takes the type.
pub(crate) fn peak(dtype: DType) -> Result<f64> {
    // With the products that one instruction makes for each thread.
    let (factor, elem, products) = match dtype {
        DType::F16 => (Some(MmaFactor::F16), Elem::F32, 64),
        DType::BF16 => (Some(MmaFactor::BF16), Elem::F32, 64),
        DType::I8 | DType::U8 => (Some(MmaFactor::S8), Elem::I32, 128),
        DType::F32 => (None, Elem::F32, 1),
        DType::F64 => (None, Elem::F64, 1),
        _ => (None, Elem::int(32.max(8 * dtype.bytes() as u32)), 1),
    };
    let (device, properties) = (Device::current()?, Properties::current()?);
    let blocks = properties.multiprocessors * properties.resident_threads / THREADS;
    let grid = Grid { blocks: blocks as u32, threads: THREADS as u32, shared_bytes: 0 };
    let signature =
        Signature { blocks: grid.blocks, threads: grid.threads, pointers: vec![Pointer::Contended], bounds: 0 };
    let entry = ptx::entry("probe", &arithmetic_kernel(factor, elem), &signature);
    let text = ptx::HEADER.to_owned() + &entry.map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?;
    let function = Arc::new(Module::load(device, &text)?).function("probe", 0)?;
    let (memory, stream) = (Memory::holding(device, 0, &[0; 16 * CHAINS])?, device.stream());
    // SAFETY: the kernel takes one pointer, and stays within a vector for each chain.
    let timing = time(stream, PROBE_TIME, || unsafe { stream.launch(&function, grid, &mut [memory.address()]) })?;
    Ok((2 * products * CHAINS * TRIPS * THREADS * blocks) as f64 / timing.best)
}

/// Independent chains of multiply-adds, whose operands come from memory so that none can be folded away.
fn arithmetic_kernel(factor: Option<MmaFactor>, elem: Elem) -> Kernel {
    let mut b = Builder::new(ptx::FEATURES);
    let (start, lanes) =
        (Address::new(Space::Global, b.argument(Argument::Pointer(0))), if factor.is_some() { 4 } else { 1 });
    let sums: Vec<Value> =
        (0..CHAINS as i32).map(|chain| b.load(Type::new(elem, lanes), start.plus(16 * chain), lanes)).collect();
    let [left, right] = [4, 2].map(|lanes| b.load(Type::new(Elem::I32, lanes), start, lanes));
    let [first, end, step] = [0, TRIPS, CHAINS].map(|number| b.index(number as i64));
    let open = b.open_loop(first, end, step, &sums);
    let mut next: Vec<Value> = open.carried.iter().map(|carried| carried.current).collect();
    for chain in (0..CHAINS * CHAINS).map(|at| at % CHAINS) {
        next[chain] = match factor {
            Some(factor) => b.gpu(Gpu::Mma([factor; 2], [next[chain], left, right])),
            None => b.mul_add(next[chain], next[chain], sums[0]),
        };
    }
    for (chain, sum) in b.close_loop(open, &next).into_iter().enumerate() {
        b.store(start.plus(16 * chain as i32), sum, lanes);
    }
    b.finish()
}
