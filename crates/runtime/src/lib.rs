//! What compiled programs run on: threads and memory. Both keep working in the child of a `fork`.

mod buffer;
mod executor;
mod per_process;
mod pool;
mod scratch;
#[cfg(test)]
mod tests;

pub use buffer::{ALIGNMENT, Buffer, MAX_CACHED_BYTES, OutOfMemory, release_cached_buffers, reserve_vec};
pub use executor::{Executor, OwnPool, Serial};
pub use pool::{MAX_THREADS, pool, set_num_threads};
pub use scratch::with_scratch;
