//! Global state that starts afresh in the child of a `fork`, which has none of the parent's threads but all its locks.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// How many forks lie between the first process and this one.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A value made on first use in each process. An inherited one is leaked, since it may be half changed.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<(usize, T)>,
}

impl<T: Default + Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()) }
    }

    pub(crate) fn get(&'static self) -> &'static T {
        loop {
            let current = self.current.load(Acquire);
            // SAFETY: the pointer is null or comes from a box that is never freed.
            match unsafe { current.as_ref() } {
                Some((generation, value)) if *generation == GENERATION.load(Relaxed) => return value,
                Some(_) => {}
                None => count_forks(),
            }
            let fresh = Box::into_raw(Box::new((GENERATION.load(Relaxed), T::default())));
            if self.current.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another thread's value won, so nothing else has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// Arranges for [`GENERATION`] to change in every child. Doing so more than once is harmless.
#[cfg(unix)]
fn count_forks() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only changes an atomic, which is allowed between `fork` and `exec`.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[cfg(not(unix))]
fn count_forks() {}
