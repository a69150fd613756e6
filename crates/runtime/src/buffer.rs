//! Memory for results and temporaries. Large blocks are kept for reuse, since fresh pages cost more than a kernel.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;

use crate::per_process::PerProcess;

/// The alignment of every [`Buffer`].
pub const ALIGNMENT: usize = 64;
/// The most memory that is kept from dropped buffers.
pub const MAX_CACHED_BYTES: usize = 512 << 20;

const MAX_CACHED_BLOCKS: usize = 128;
/// Below this size the allocator reuses memory well by itself.
const SMALLEST_MAPPED: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;

static CACHE: PerProcess<Mutex<Cache>> = PerProcess::new();

/// The memory for a [`Buffer`] could not be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("allocate: out of memory for {bytes} bytes")]
pub struct OutOfMemory {
    /// The size that was asked for.
    pub bytes: usize,
}

/// Uninitialised memory, aligned to [`ALIGNMENT`].
#[derive(Debug)]
pub struct Buffer {
    start: NonNull<u8>,
    bytes: usize,
    owner: Owner,
}

#[derive(Debug)]
enum Owner {
    Heap { _memory: Vec<u8> },
    Mapped(Block),
}

// SAFETY: a buffer owns its memory, and never reads or writes it.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer of this size.
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        let (start, owner) = if bytes < SMALLEST_MAPPED {
            // Asking the allocator for the alignment would take it off its fast path.
            let mut memory = Vec::new();
            memory.try_reserve_exact(bytes + ALIGNMENT).map_err(|_| OutOfMemory { bytes })?;
            (align_up(memory.as_mut_ptr(), ALIGNMENT), Owner::Heap { _memory: memory })
        } else {
            let mut block = Block::reuse_or_map(bytes).ok_or(OutOfMemory { bytes })?;
            (align_up(block.map.as_mut_ptr(), Block::alignment(block.capacity)), Owner::Mapped(block))
        };
        Ok(Self { start: NonNull::new(start).ok_or(OutOfMemory { bytes })?, bytes, owner })
    }

    /// The first byte. It stays where it is when the buffer moves.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Owner::Mapped(block) = std::mem::replace(&mut self.owner, Owner::Heap { _memory: Vec::new() })
            && block.capacity <= MAX_CACHED_BYTES
        {
            Cache::lock().keep(block);
        }
    }
}

/// Returns the memory kept from dropped buffers to the system.
pub fn release_cached_buffers() {
    *Cache::lock() = Cache::default();
}

/// An empty vector with room for `count` elements. Like a [`Buffer`], a large one is on huge pages.
pub fn reserve_vec<T>(count: usize) -> Result<Vec<T>, OutOfMemory> {
    let (mut memory, bytes) = (Vec::<T>::new(), count.saturating_mul(size_of::<T>()));
    if (bytes >= SMALLEST_MAPPED && exceeds_physical_memory(bytes)) || memory.try_reserve_exact(count).is_err() {
        return Err(OutOfMemory { bytes });
    }
    prefer_huge_pages(memory.as_mut_ptr().cast(), bytes);
    Ok(memory)
}

/// Asks for huge pages where whole ones fit in this memory. Without them it is only slower.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    let first = align_up(start, HUGE_PAGE);
    let pages = bytes.saturating_sub(first.addr() - start.addr()) / HUGE_PAGE;
    if pages > 0 {
        // SAFETY: this advice changes neither what memory holds nor who may use it.
        unsafe { libc::madvise(first.cast(), pages * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: *mut u8, _: usize) {}

fn align_up(address: *mut u8, alignment: usize) -> *mut u8 {
    address.map_addr(|address| address.next_multiple_of(alignment))
}

/// Pages straight from the system.
#[derive(Debug)]
struct Block {
    map: MmapMut,
    /// The bytes that follow the first aligned address.
    capacity: usize,
}

impl Block {
    fn alignment(bytes: usize) -> usize {
        if bytes >= HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT }
    }

    fn reuse_or_map(bytes: usize) -> Option<Self> {
        // Eight sizes in each power of two, so that a shape that keeps growing still finds its last block.
        let step = (1 << (bytes.ilog2() - 3)).max(Self::alignment(bytes));
        let capacity = bytes.checked_next_multiple_of(step)?;
        let cached = Cache::lock().take(capacity);
        if cached.is_some() || exceeds_physical_memory(bytes) {
            return cached;
        }
        Self::map(capacity).or_else(|| {
            release_cached_buffers();
            Self::map(capacity)
        })
    }

    fn map(capacity: usize) -> Option<Self> {
        let mut map = MmapMut::map_anon(capacity.checked_add(Self::alignment(capacity))?).ok()?;
        prefer_huge_pages(map.as_mut_ptr(), map.len());
        Some(Self { map, capacity })
    }
}

/// A system that overcommits would grant such a request, and kill the process when the pages are written.
#[cfg(unix)]
fn exceeds_physical_memory(bytes: usize) -> bool {
    // SAFETY: `sysconf` has no preconditions.
    let (pages, page) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    pages > 0 && bytes / page as usize > pages as usize
}

#[cfg(not(unix))]
fn exceeds_physical_memory(_: usize) -> bool {
    false
}

/// Dropped blocks, oldest first.
#[derive(Default)]
struct Cache {
    blocks: VecDeque<Block>,
    bytes: usize,
}

impl Cache {
    fn lock() -> MutexGuard<'static, Self> {
        CACHE.get().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The newest block of this capacity, which is the likeliest to be in the processor's caches.
    fn take(&mut self, capacity: usize) -> Option<Block> {
        let at = self.blocks.iter().rposition(|block| block.capacity == capacity)?;
        self.bytes -= capacity;
        self.blocks.remove(at)
    }

    fn keep(&mut self, block: Block) {
        self.bytes += block.capacity;
        self.blocks.push_back(block);
        while (self.bytes > MAX_CACHED_BYTES || self.blocks.len() > MAX_CACHED_BLOCKS)
            && let Some(oldest) = self.blocks.pop_front()
        {
            self.bytes -= oldest.capacity;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_keeps_the_newest_blocks_within_its_bounds() {
        for (capacity, kept) in [(MAX_CACHED_BYTES / 4, 4), (SMALLEST_MAPPED, MAX_CACHED_BLOCKS)] {
            let mut cache = Cache::default();
            let mut newest = std::ptr::null();
            for _ in 0..kept + 3 {
                let block = Block::map(capacity).unwrap();
                newest = block.map.as_ptr();
                cache.keep(block);
            }
            assert_eq!((cache.blocks.len(), cache.bytes), (kept, kept * capacity));
            assert!(cache.take(capacity * 2).is_none());
            assert_eq!(cache.take(capacity).unwrap().map.as_ptr(), newest);
        }
    }
}
