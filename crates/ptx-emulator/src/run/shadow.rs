//! A record for every byte of a region, kept only as finely as the accesses require.

use std::ops::Range;

const PAGE_BYTES: usize = 1024;

/// Each cell stands for `1 << shift` bytes. A page that was never changed has no cells.
#[derive(Default)]
struct Page<T> {
    shift: u32,
    cells: Vec<T>,
}

impl<T> Page<T> {
    fn indices(&self, bytes: Range<usize>) -> Range<usize> {
        (bytes.start % PAGE_BYTES) >> self.shift..(((bytes.end - 1) % PAGE_BYTES) >> self.shift) + 1
    }
}

/// Ranges must not be empty or cross a page, which holds for any aligned access.
#[derive(Default)]
pub(super) struct Shadow<T> {
    pages: Vec<Page<T>>,
}

impl<T: Copy + Default> Shadow<T> {
    /// The records that overlap `bytes`.
    pub fn get(&self, bytes: Range<usize>) -> &[T] {
        self.pages.get(bytes.start / PAGE_BYTES).and_then(|page| page.cells.get(page.indices(bytes))).unwrap_or(&[])
    }

    /// Records that cover exactly `bytes`.
    pub fn get_mut(&mut self, bytes: Range<usize>) -> &mut [T] {
        let index = bytes.start / PAGE_BYTES;
        if self.pages.len() <= index {
            self.pages.resize_with(index + 1, Page::default);
        }
        let (page, shift) = (&mut self.pages[index], (bytes.start | bytes.end).trailing_zeros());
        if page.cells.is_empty() {
            *page = Page { shift, cells: vec![T::default(); PAGE_BYTES >> shift] };
        } else if shift < page.shift {
            let cells = page.cells.iter().flat_map(|&cell| std::iter::repeat_n(cell, 1 << (page.shift - shift)));
            *page = Page { shift, cells: cells.collect() };
        }
        let indices = page.indices(bytes);
        &mut page.cells[indices]
    }
}
