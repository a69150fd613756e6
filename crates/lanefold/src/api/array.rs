//! A result in Lanefold's own memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Index;

use lanefold_graph::{DType, Layout, Result};
use lanefold_runtime::Buffer;

use super::Element;
use super::data::sealed::{Allocate, Read, Write};
use super::signature::{Role, Signature};
use super::strided::Geometry;

/// A result with its shape, in the memory order that NumPy would give it.
///
/// Its memory is reused after it is dropped, which makes it the fastest type to return a large result as.
pub struct Array<T> {
    buffer: Buffer,
    geometry: Geometry,
    element: PhantomData<T>,
}

impl<T: Element> Array<T> {
    /// The extents.
    pub fn shape(&self) -> &[usize] {
        &self.geometry.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.geometry.strides
    }

    /// The elements in memory order, which is row-major unless the inputs were not.
    pub fn as_slice(&self) -> &[T] {
        // SAFETY: the buffer is aligned, and every element was written before the array was made.
        unsafe { std::slice::from_raw_parts(self.buffer.as_ptr().cast(), self.buffer.bytes() / size_of::<T>()) }
    }

    /// As [`Array::as_slice`].
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: as for `as_slice`, and the buffer has no other owner.
        unsafe { std::slice::from_raw_parts_mut(self.buffer.as_ptr().cast(), self.buffer.bytes() / size_of::<T>()) }
    }

    /// The element at `index`, if there is one.
    pub fn get(&self, index: &[usize]) -> Option<&T> {
        let is_inside = index.len() == self.shape().len() && index.iter().zip(self.shape()).all(|(at, end)| at < end);
        let steps = index.iter().zip(self.strides()).map(|(&at, &stride)| at * stride as usize);
        is_inside.then(|| &self.as_slice()[steps.sum::<usize>()])
    }
}

impl<T: Element, const N: usize> Index<[usize; N]> for Array<T> {
    type Output = T;

    fn index(&self, index: [usize; N]) -> &T {
        self.get(&index).unwrap_or_else(|| panic!("index {index:?} is out of bounds for shape {:?}", self.shape()))
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Array");
        fields
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .field("elements", &self.as_slice())
            .finish()
    }
}

// SAFETY: the geometry is that of the dense layout that the buffer was allocated for.
unsafe impl<T: Element> Read for Array<T> {
    fn describe(&self, signature: &mut Signature) -> *const u8 {
        self.geometry.push(signature, Role::Input, T::DTYPE);
        self.buffer.as_ptr()
    }
}

// SAFETY: as for reading, and the buffer has no other owner.
unsafe impl<T: Element> Write for Array<T> {
    fn describe_mut(&mut self, signature: &mut Signature, in_place: bool) -> *mut u8 {
        self.geometry.push(signature, Role::Strided.written(in_place), T::DTYPE);
        self.buffer.as_ptr()
    }
}

// SAFETY: a buffer has the alignment of a fresh output, and a dense layout needs room for its elements.
unsafe impl<T: Element> Allocate for Array<T> {
    type Memory = Buffer;
    const ROLE: Role = Role::Fresh;
    const ELEMENT: DType = T::DTYPE;

    fn allocate(layout: &Layout) -> Result<(Buffer, *mut u8)> {
        let buffer = Buffer::new(layout.bytes()).map_err(|_| layout.out_of_memory("call"))?;
        let address = buffer.as_ptr();
        Ok((buffer, address))
    }

    unsafe fn assemble(buffer: Buffer, layout: &Layout) -> Self {
        Self { buffer, geometry: Geometry::of(layout), element: PhantomData }
    }
}
