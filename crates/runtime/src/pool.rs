//! The process's thread pool.
//!
//! A caller deals the tasks into one contiguous share for each thread, invites a worker to each share but the first,
//! and starts on that one itself. A thread that finishes its share takes from the others. At the end the caller
//! withdraws the invitations that nobody has accepted, so it never waits for a thread to wake.

use std::any::Any;
use std::num::NonZeroUsize;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{env, hint, ptr};

use crate::per_process::PerProcess;
use crate::{Executor, Serial};

/// The most threads that the pool uses.
pub const MAX_THREADS: usize = 1024;

/// How long a thread polls before it gives up its processor: several times the cost of waking it again.
const SPIN: Duration = Duration::from_micros(200);

/// How many workers each thread wakes, so that the caller does not make every system call itself.
const WAKE_FANOUT: usize = 4;

/// The count from [`set_num_threads`], or zero.
static CHOSEN_THREADS: AtomicUsize = AtomicUsize::new(0);

static STATE: PerProcess<State> = PerProcess::new();

/// The process's pool. A call that finds it busy, from another thread or from a task, runs on its own thread.
pub fn pool() -> &'static dyn Executor {
    &Pool
}

/// Sets how many threads the pool uses, the caller included, up to [`MAX_THREADS`].
///
/// Zero restores the default: `LANEFOLD_NUM_THREADS`, or else the processors that this process may use.
pub fn set_num_threads(threads: usize) {
    CHOSEN_THREADS.store(threads, Relaxed);
}

struct Pool;

struct State {
    default_threads: usize,
    /// The workers started so far. The lock is held for a whole job.
    workers: Mutex<Vec<Worker>>,
}

impl Default for State {
    fn default() -> Self {
        let named = env::var("LANEFOLD_NUM_THREADS").ok().and_then(|text| text.trim().parse().ok());
        let threads = named.or_else(|| thread::available_parallelism().ok());
        Self { default_threads: threads.map_or(1, NonZeroUsize::get), workers: Mutex::default() }
    }
}

// SAFETY: the shares partition `0..tasks` and hand out each number once. The caller empties every share, and then
// waits for each worker that accepted the job.
unsafe impl Executor for Pool {
    fn threads(&self) -> usize {
        match CHOSEN_THREADS.load(Relaxed) {
            0 => STATE.get().default_threads,
            chosen => chosen,
        }
        .min(MAX_THREADS)
    }

    fn run(&self, tasks: usize, work: &(dyn Fn(usize) + Sync)) {
        let wanted = self.threads().min(tasks).saturating_sub(1);
        let Some(mut workers) = (wanted > 0).then(|| STATE.get().workers.try_lock().ok()).flatten() else {
            return Serial.run(tasks, work);
        };
        // If the system refuses a thread, the ones that exist do the work.
        while workers.len() < wanted
            && let Ok(worker) = Worker::start(workers.len() + 1)
        {
            workers.push(worker);
        }
        let panic = Job::run(&workers[..wanted.min(workers.len())], tasks, work);
        drop(workers);
        if let Some(payload) = panic {
            panic::resume_unwind(payload);
        }
    }
}

/// The tasks that remain of one thread's share. The alignment keeps it off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

impl Share {
    fn take(&self) -> Option<usize> {
        let end = self.end.load(Relaxed);
        // Reading first lets many threads see that a share is empty without each owning its cache line.
        (self.next.load(Relaxed) < end).then(|| self.next.fetch_add(1, Relaxed)).filter(|&task| task < end)
    }
}

/// What a worker has in common with its callers.
#[derive(Default)]
struct Seat {
    /// Null when idle, [`ACCEPTED`] while at work, and otherwise the job that the worker is invited to.
    invitation: AtomicPtr<Job<'static>>,
    parked: AtomicBool,
    share: Share,
}

const ACCEPTED: *mut Job<'static> = ptr::dangling_mut();

impl Seat {
    fn serve(&self, rank: usize) -> ! {
        let is_invited = || !self.invitation.load(SeqCst).is_null();
        loop {
            if !spin_until(is_invited) {
                self.parked.store(true, SeqCst);
                if !is_invited() {
                    thread::park();
                }
                self.parked.store(false, Relaxed);
            }
            if let Ok(job) = self.invitation.fetch_update(Acquire, Relaxed, |job| (!job.is_null()).then_some(ACCEPTED))
            {
                // SAFETY: the caller keeps the job alive until it sees this seat idle again.
                unsafe { &*job }.take_part(rank);
                self.invitation.store(ptr::null_mut(), Release);
            }
        }
    }

    /// Withdraws the invitation, or if it was accepted waits for the worker to finish.
    fn dismiss(&self, job: *mut Job<'static>) {
        let is_idle = || self.invitation.load(Acquire).is_null();
        if !is_idle()
            && self.invitation.compare_exchange(job, ptr::null_mut(), Relaxed, Relaxed).is_err()
            && !spin_until(is_idle)
        {
            while !is_idle() {
                thread::yield_now();
            }
        }
    }
}

struct Worker {
    seat: Arc<Seat>,
    thread: Thread,
}

impl Worker {
    /// Starts the thread that has this rank in every job. The caller has rank zero.
    fn start(rank: usize) -> std::io::Result<Self> {
        let seat = Arc::new(Seat::default());
        let own = Arc::clone(&seat);
        let handle = thread::Builder::new().name(format!("lanefold-{rank}")).spawn(move || own.serve(rank))?;
        Ok(Self { seat, thread: handle.thread().clone() })
    }
}

/// One call of [`Executor::run`]. It lives on the caller's stack.
struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    workers: &'a [Worker],
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    callers_share: Share,
}

impl<'a> Job<'a> {
    /// Runs all tasks, and returns the panic of one of them, if any.
    fn run(workers: &'a [Worker], tasks: usize, work: &'a (dyn Fn(usize) + Sync)) -> Option<Box<dyn Any + Send>> {
        let job = Self { work, workers, panic: Mutex::default(), callers_share: Share::default() };
        let threads = workers.len() + 1;
        let start = |rank: usize| rank * (tasks / threads) + rank.min(tasks % threads);
        for rank in 0..threads {
            job.share(rank).next.store(start(rank), Relaxed);
            job.share(rank).end.store(start(rank + 1), Relaxed);
        }
        let address = ptr::from_ref(&job).cast_mut().cast();
        // Last first, so that whoever a worker must wake is invited before it is.
        workers.iter().rev().for_each(|worker| worker.seat.invitation.store(address, Release));
        job.take_part(0);
        workers.iter().for_each(|worker| worker.seat.dismiss(address));
        job.panic.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn share(&self, rank: usize) -> &Share {
        rank.checked_sub(1).map_or(&self.callers_share, |worker| &self.workers[worker].seat.share)
    }

    fn take_part(&self, rank: usize) {
        // Pairs with the worker's write of `parked`: either it sees its invitation, or this thread sees it parked.
        fence(SeqCst);
        let followers = self.workers.iter().skip(rank * WAKE_FANOUT).take(WAKE_FANOUT);
        followers.filter(|worker| worker.seat.parked.load(Relaxed)).for_each(|worker| worker.thread.unpark());

        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            for owner in (rank..=self.workers.len()).chain(0..rank) {
                while let Some(task) = self.share(owner).take() {
                    (self.work)(task);
                }
            }
        }));
        if let Err(payload) = outcome {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }
}

/// Polls `condition` for at most about [`SPIN`], and says whether it came true.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    const POLLS_PER_CLOCK_READ: usize = 64;
    let mut deadline = None;
    loop {
        for _ in 0..POLLS_PER_CLOCK_READ {
            if condition() {
                return true;
            }
            hint::spin_loop();
        }
        let now = Instant::now();
        if now >= *deadline.get_or_insert(now + SPIN) {
            return false;
        }
    }
}
