//! The interface through which a program gets threads.

/// Something that runs numbered tasks, on any threads and in any order.
///
/// Implement it to run Lanefold's kernels on a pool of your own.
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
