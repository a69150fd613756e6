//! Working memory that each thread keeps from one task to the next.

use std::cell::RefCell;

use crate::{Buffer, OutOfMemory};

/// Larger scratch goes back to the shared cache, whose size is bounded.
const MAX_KEPT_BYTES: usize = 8 << 20;

thread_local! {
    /// One buffer for each depth of nesting, the outermost last.
    static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// Lends `work` this many uninitialised bytes, aligned as a [`Buffer`] is. Calls may nest.
///
/// A thread that repeats the same requests allocates only the first time.
pub fn with_scratch<R>(bytes: usize, work: impl FnOnce(*mut u8) -> R) -> Result<R, OutOfMemory> {
    if bytes > MAX_KEPT_BYTES {
        return Buffer::new(bytes).map(|buffer| work(buffer.as_ptr()));
    }
    // The spares are gone if the thread is ending, and then the buffer is simply made and dropped.
    let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
    let buffer = match spare {
        Some(buffer) if buffer.bytes() >= bytes => buffer,
        _ => Buffer::new(bytes.next_power_of_two())?,
    };
    let result = work(buffer.as_ptr());
    let _ = SPARE.try_with(|spare| spare.borrow_mut().push(buffer));
    Ok(result)
}
