//! Measures what this processor can do at best: its bandwidth for a given amount of memory, and its peak arithmetic.
//!
//! The probes are kernel IR, so they use the instructions of the target that is being judged.

use std::time::{Duration, Instant};

use lanefold_kernel::{Address, Argument, Binary, Builder, Dot, Elem, Features, Kernel, Op, Space, Store, Type, Value};
use lanefold_runtime::{ALIGNMENT, Buffer, Executor, Serial, pool};

use crate::cpu::CpuTarget;
use crate::{DType, Error, ErrorKind, Result, Target};

/// How long each probe is timed for.
const PROBE_TIME: Duration = Duration::from_millis(50);
/// A sample holds enough calls to last this long, so that reading the clock does not count.
const SAMPLE_TIME: Duration = Duration::from_micros(100);
const LEAST_SAMPLES: usize = 5;
/// The vectors in one trip of a memory probe's loop.
const UNROLL: usize = 4;
/// The trips of an arithmetic probe, which then lasts about a millisecond.
const ARITHMETIC_TRIPS: usize = 1 << 18;

/// How long one call takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// The seconds of the fastest sample.
    pub best: f64,
    /// The seconds of the middle sample.
    pub median: f64,
    /// The calls that were timed.
    pub calls: usize,
}

/// Times `call` for about `duration`, after a call that warms it up.
pub fn time(duration: Duration, mut call: impl FnMut()) -> Timing {
    let mut sample = |calls: usize| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed()
    };
    sample(1);
    let mut batch = 1;
    while sample(batch) < SAMPLE_TIME {
        batch *= 2;
    }
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < LEAST_SAMPLES || start.elapsed() < duration {
        samples.push(sample(batch).as_secs_f64() / batch as f64);
    }
    samples.sort_by(f64::total_cmp);
    Timing { best: samples[0], median: samples[samples.len() / 2], calls: batch * samples.len() }
}

/// A plain way to move memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Every byte is read.
    Read,
    /// Half the bytes are read, and written to the other half.
    Copy,
    /// A copy whose stores bypass the cache.
    StreamingCopy,
}

/// The bytes read or written each second when `traffic` passes over `bytes` of memory again and again.
///
/// It is the better of one thread and all of them, since waking threads can cost more than small work does. A read is
/// also tried as several streams, which some processors fetch faster than one. On `cuda` it is always that of a copy.
pub fn bandwidth(target: &Target, traffic: Traffic, bytes: usize) -> Result<f64> {
    if *target == Target::Cuda {
        return crate::cuda::limits::bandwidth(bytes);
    }
    let cpu = processor(target)?;
    let (sides, trip) = (if traffic == Traffic::Read { 1 } else { 2 }, UNROLL * ALIGNMENT);
    let memory = Probe::memory(bytes + sides * trip * pool().threads())?;
    let rate = |probe: &Probe, executor: &dyn Executor| {
        let share = (bytes / sides).div_ceil(executor.threads()).max(1).next_multiple_of(trip);
        let moved = sides * share * executor.threads();
        let destination = memory.as_ptr().wrapping_add(moved / 2);
        // SAFETY: the tasks read `share` bytes each from the start of `memory`, which has room for `moved`. A copy
        // writes as many from the middle, and a read writes at most one vector for each task, over its own share.
        let seconds = unsafe { probe.seconds(executor, [memory.as_ptr(), destination], share) };
        moved as f64 / seconds
    };
    let streams: &[usize] = if traffic == Traffic::Read { &[1, UNROLL] } else { &[1] };
    streams.iter().try_fold(0.0, |best: f64, &streams| {
        let probe = Probe::new(cpu, memory_kernel(cpu.features(), traffic, streams))?;
        Ok(best.max(rate(&probe, &Serial)).max(rate(&probe, pool())))
    })
}

/// The best bandwidth for work that reads and writes these bytes, in a working set of `footprint` bytes.
///
/// Work that writes little is held to a read, and any other to the faster kind of copy.
pub fn best_bandwidth(target: &Target, read: usize, written: usize, footprint: usize) -> Result<f64> {
    if written <= read / 8 {
        return bandwidth(target, Traffic::Read, footprint);
    }
    Ok(bandwidth(target, Traffic::Copy, footprint)?.max(bandwidth(target, Traffic::StreamingCopy, footprint)?))
}

/// The operations each second, on all threads, of multiplying and adding `dtype`. A multiply-add counts as two.
///
/// A type with no instruction of its own has the peak of the type that it is widened to.
pub fn peak(target: &Target, dtype: DType) -> Result<f64> {
    if *target == Target::Cuda {
        return crate::cuda::limits::peak(dtype);
    }
    let cpu = processor(target)?;
    let features = cpu.features();
    let (elem, dot, products) = match dtype {
        DType::BF16 if features.dot_bf16 => (Elem::F32, Some(Dot::BF16), 2),
        DType::I8 | DType::U8 if features.dot_u8_i8 => (Elem::I32, Some(Dot::U8I8), 4),
        DType::I8 | DType::U8 | DType::I16 if features.dot_i16 => (Elem::I32, Some(Dot::I16), 2),
        DType::F64 => (Elem::F64, None, 1),
        DType::I64 | DType::U64 => (Elem::I64, None, 1),
        _ => (if dtype.is_float() { Elem::F32 } else { Elem::I32 }, None, 1),
    };
    let (ty, chains) = (vector(features, elem), cpu.description().vector_registers * 3 / 4);
    let probe = Probe::new(cpu, arithmetic_kernel(features, ty, dot, chains))?;
    let memory = Probe::memory(pool().threads() * ALIGNMENT)?;
    // SAFETY: each task reads and writes one vector in its own line of `memory`.
    let seconds = unsafe { probe.seconds(pool(), [memory.as_ptr(); 2], ALIGNMENT) };
    Ok((2 * products * usize::from(ty.lanes) * chains * ARITHMETIC_TRIPS * pool().threads()) as f64 / seconds)
}

fn processor(target: &Target) -> Result<CpuTarget> {
    if !target.name().starts_with("cpu") {
        return Err(Error::new(
            ErrorKind::Target,
            format!("limits: only real processors and GPUs are measured, not {target}"),
        ));
    }
    CpuTarget::new(target)
}

/// A kernel whose task `t` works from `t * share` bytes into each of two buffers.
struct Probe(std::sync::Arc<dyn lanefold_kernel::Code>);

/// The buffers of a probe.
struct Pointers([*mut u8; 2]);

// SAFETY: the addresses are only handed to tasks, each of which writes its own share.
unsafe impl Sync for Pointers {}

impl Probe {
    fn new(cpu: CpuTarget, kernel: Kernel) -> Result<Self> {
        cpu.code(kernel).map(Self)
    }

    /// Zeros that are written, so that every page is one of its own.
    fn memory(bytes: usize) -> Result<Buffer> {
        let memory = Buffer::new(bytes).map_err(|error| Error::new(ErrorKind::Memory, error.to_string()))?;
        // SAFETY: the buffer has `bytes` bytes, and nothing else refers to it.
        unsafe { memory.as_ptr().write_bytes(0, bytes) };
        Ok(memory)
    }

    /// The best time of one task for each of the executor's threads.
    ///
    /// # Safety
    /// The pointers must be aligned to [`ALIGNMENT`], and cover all that the kernel's tasks touch.
    unsafe fn seconds(&self, executor: &dyn Executor, pointers: [*mut u8; 2], share: usize) -> f64 {
        let (entry, pointers, share) = (self.0.entry(), &Pointers(pointers), share as i64);
        // SAFETY: the caller vouches for the memory, and probes use one parameter and no scratch.
        let task = move |task| unsafe { entry(pointers.0.as_ptr(), &share, task, std::ptr::null_mut()) };
        time(PROBE_TIME, || executor.run(executor.threads(), &task)).best
    }
}

fn vector(features: Features, elem: Elem) -> Type {
    Type::new(elem, (features.vector_bits / elem.bits()) as usize)
}

/// Where the task's share of a buffer starts.
fn share_start(b: &mut Builder, buffer: u32) -> Value {
    let [base, task, share] =
        [Argument::Pointer(buffer), Argument::Task, Argument::Parameter(0)].map(|it| b.argument(it));
    let offset = b.mul(task, share);
    b.add(base, offset)
}

/// Keeps `values` alive, by storing their combination at `start`.
fn store_combined(b: &mut Builder, start: Value, values: Vec<Value>) {
    if let Some(combined) = values.into_iter().reduce(|all, next| b.binary(Binary::Or, all, next)) {
        b.store(Address::new(Space::Global, start), combined, b.ty(combined).lanes.into());
    }
}

/// Passes over a share as this many equal `streams`, side by side.
fn memory_kernel(features: Features, traffic: Traffic, streams: usize) -> Kernel {
    let (mut b, ty) = (Builder::new(features), vector(features, Elem::I32));
    let (source, destination, bytes) = (share_start(&mut b, 0), share_start(&mut b, 1), ty.bits() as i32 / 8);
    let (share, in_stream) = (b.argument(Argument::Parameter(0)), UNROLL / streams);
    let length = b.index_op(Binary::Div, share, streams as i64);
    let (zero, step) = (b.index(0), b.index(in_stream as i64 * i64::from(bytes)));
    let initial = vec![b.constant(ty, 0); if traffic == Traffic::Read { UNROLL } else { 0 }];
    let open = b.open_loop(zero, length, step, &initial);
    let mut next = Vec::new();
    for number in 0..UNROLL {
        let passed = b.index_op(Binary::Mul, length, (number / in_stream) as i64);
        let [source, destination] = [source, destination].map(|start| b.add(start, passed));
        let at = |base| Address {
            space: Space::Global,
            base,
            index: Some((open.counter, 1)),
            offset: (number % in_stream) as i32 * bytes,
        };
        let value = b.load(ty, at(source), ty.lanes.into());
        if let Some(sum) = open.carried.get(number) {
            next.push(b.binary(Binary::Or, sum.current, value));
        } else {
            let streaming = traffic == Traffic::StreamingCopy;
            b.pinned(Op::Store(Store { address: at(destination), value, lanes: ty.lanes, streaming }), Type::INDEX);
        }
    }
    let sums = b.close_loop(open, &next);
    store_combined(&mut b, source, sums);
    b.finish()
}

/// Independent chains of multiply-adds, enough to hide their latency.
fn arithmetic_kernel(features: Features, ty: Type, dot: Option<Dot>, chains: usize) -> Kernel {
    let mut b = Builder::new(features);
    let start = share_start(&mut b, 0);
    let load = |b: &mut Builder, ty: Type| b.load(ty, Address::new(Space::Global, start), ty.lanes.into());
    let factor = load(&mut b, if dot.is_some() { ty.int() } else { ty });
    let initial: Vec<Value> = (0..chains).map(|_| load(&mut b, ty)).collect();
    let (zero, trips, one) = (b.index(0), b.index(ARITHMETIC_TRIPS as i64), b.index(1));
    let open = b.open_loop(zero, trips, one, &initial);
    let step = |sum: Value| match dot {
        Some(dot) => b.pure(Op::Dot(dot, sum, factor, factor), ty),
        None if features.fma && ty.elem.is_float() => b.mul_add(factor, factor, sum),
        // A product of two invariants would be lifted out of the loop.
        None => b.mul_add(sum, factor, factor),
    };
    let next: Vec<Value> = open.carried.iter().map(|carried| carried.current).map(step).collect();
    let sums = b.close_loop(open, &next);
    store_combined(&mut b, start, sums);
    b.finish()
}
