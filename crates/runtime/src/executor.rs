//! The interface through which a program gets threads.

use std::iter;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Something that runs numbered tasks, on any threads and in any order.
///
/// To run Lanefold's kernels on a pool of your own, use [`OwnPool`] or implement this.
///
/// # Safety
/// Tasks write to memory that they do not lock, and results are read as soon as [`Executor::run`] returns. So `run`
/// must call `work` exactly once with each number in `0..tasks` and with no other, and return only after all those
/// calls have.
pub unsafe trait Executor: Sync {
    /// How many tasks can run at once.
    fn threads(&self) -> usize;

    /// Calls `work` with each number in `0..tasks`.
    fn run(&self, tasks: usize, work: &(dyn Fn(usize) + Sync));

    /// Whether a program should stop with an error. It is asked between launches, on the calling thread.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Runs every task on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

// SAFETY: the loop makes each call once, and has ended when `run` returns.
unsafe impl Executor for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn run(&self, tasks: usize, work: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(work);
    }
}

/// An [`Executor`] on any pool that can run a borrowed closure on its threads. It needs no `unsafe`.
///
/// ```
/// # use lanefold_runtime::{Executor, OwnPool};
/// // With rayon: `OwnPool::new(threads, |work| _ = rayon::broadcast(|_| work()))`.
/// let executor = OwnPool::new(2, |work| {
///     std::thread::scope(|scope| {
///         scope.spawn(work);
///         work();
///     })
/// });
/// executor.run(10, &|task| println!("{task}"));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct OwnPool<F> {
    threads: usize,
    broadcast: F,
}

impl<F: Fn(&(dyn Fn() + Sync)) + Sync> OwnPool<F> {
    /// `broadcast` should call its argument once on each of so many threads. They share the tasks among themselves.
    pub fn new(threads: usize, broadcast: F) -> Self {
        Self { threads: threads.max(1), broadcast }
    }
}

// SAFETY: the counter hands out each number once, and no call outlives the borrow given to `broadcast`. Whatever that
// function did, `run` returns only if every task has finished.
unsafe impl<F: Fn(&(dyn Fn() + Sync)) + Sync> Executor for OwnPool<F> {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, work: &(dyn Fn(usize) + Sync)) {
        let (next, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let take_tasks = || {
            let taken = iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&task| task < tasks);
            finished.fetch_add(taken.inspect(|&task| work(task)).count(), Relaxed);
        };
        if tasks > 1 {
            (self.broadcast)(&take_tasks);
        }
        take_tasks();
        assert_eq!(finished.into_inner(), tasks, "a task panicked on the caller's pool");
    }
}
