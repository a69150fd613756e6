//! Tests of the pool and of buffers through their public interface.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use crate::*;

fn runs_each_task_once(executor: &dyn Executor, tasks: usize) -> bool {
    let counts: Vec<AtomicUsize> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    executor.run(tasks, &|task| _ = counts[task].fetch_add(1, Relaxed));
    counts.iter().all(|count| count.load(Relaxed) == 1)
}

/// Returns only if this many threads are in the pool's tasks at the same moment.
fn meet(threads: usize) {
    let barrier = Barrier::new(threads);
    pool().run(threads, &|_| _ = barrier.wait());
}

/// Runs `test` while no other test uses the pool.
fn with_threads(threads: usize, test: impl FnOnce()) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    set_num_threads(threads);
    assert_eq!(pool().threads(), threads);
    test();
}

#[test]
fn every_task_runs_once() {
    for threads in [1, 2, 7] {
        with_threads(threads, || (0..40).chain([1000]).for_each(|tasks| assert!(runs_each_task_once(pool(), tasks))));
    }
}

#[test]
fn parked_workers_wake() {
    with_threads(11, || {
        for _ in 0..3 {
            meet(11);
            thread::sleep(Duration::from_millis(5));
        }
    });
}

#[test]
fn calls_nest_and_overlap() {
    let nested = || (0..200).for_each(|_| pool().run(5, &|task| assert!(runs_each_task_once(pool(), task + 2))));
    with_threads(3, || thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(nested)))));
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_pool() {
    with_threads(3, || {
        assert!(catch_unwind(AssertUnwindSafe(|| pool().run(9, &|task| assert_ne!(task, 7)))).is_err());
        meet(3);
    });
}

#[cfg(unix)]
#[test]
fn a_forked_child_has_workers_and_buffers() {
    with_threads(3, || {
        meet(3);
        drop(Buffer::new(1 << 20));
        // SAFETY: the child uses only the allocator, threads and this crate, and leaves without unwinding.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                meet(3);
                libc::_exit(Buffer::new(1 << 20).is_err().into());
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
    });
}

#[test]
fn buffers_are_aligned_and_writable() {
    for bytes in [0, 1, 100, (64 << 10) - 1, 64 << 10, (2 << 20) - 1, 2 << 20, (5 << 20) + 1] {
        let buffer = Buffer::new(bytes).unwrap();
        assert_eq!((buffer.as_ptr().addr() % ALIGNMENT, buffer.bytes()), (0, bytes));
        // SAFETY: the buffer has this many bytes.
        unsafe { buffer.as_ptr().write_bytes(7, bytes) };
    }
}

#[test]
fn absurd_sizes_are_refused() {
    for bytes in [1 << 46, usize::MAX / 2, usize::MAX] {
        assert_eq!(Buffer::new(bytes).unwrap_err(), OutOfMemory { bytes });
        assert_eq!(with_scratch(bytes, drop), Err(OutOfMemory { bytes }));
    }
}

#[test]
fn nested_scratch_is_distinct_and_reused() {
    let addresses = || with_scratch(1000, |outer| (outer, with_scratch(100_000, |inner| inner).unwrap())).unwrap();
    let first = addresses();
    assert_ne!(first.0, first.1);
    assert_eq!(addresses(), first);
}

#[test]
fn an_own_pool_runs_every_task_once_however_often_it_calls() {
    for calls in [0, 1, 3] {
        let executor = OwnPool::new(2, |work| thread::scope(|scope| (0..calls).for_each(|_| _ = scope.spawn(work))));
        assert!(runs_each_task_once(&executor, 100));
    }
}
