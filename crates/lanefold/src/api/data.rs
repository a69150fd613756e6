//! What a compiled function reads, writes and returns, with the cases for scalars, slices and vectors.
//!
//! The traits are sealed, because kernels trust what their implementations say of memory.

use half::{bf16, f16};
use lanefold_graph::{DType, Error, ErrorKind, Layout, Result, Tuple};
use lanefold_runtime::reserve_vec;

use super::signature::{Role, Signature};
use crate::check;

/// A type of element: `bool`, a fixed-size integer, `f32`, `f64`, or the `half` crate's `f16` or `bf16`.
pub trait Element: Copy + Send + Sync + 'static + sealed::Element {
    /// Its name at run time.
    const DTYPE: DType;
}

/// Data that a function can read: a [`Strided`](super::Strided) slice, an [`Array`](super::Array), an `ndarray` array
/// or view, one [`Element`] as a scalar, or a slice, array or `Vec` of them as a vector.
pub trait Input: sealed::Read {}
impl<T: sealed::Read + ?Sized> Input for T {}

/// Memory that a function can write a result to: a [`StridedMut`](super::StridedMut) slice, an
/// [`Array`](super::Array), an `ndarray` array or mutable view, or one [`Element`], each of the result's shape; or a
/// slice, array or `Vec` with as many elements, which it fills in row-major order.
pub trait Output: sealed::Write {}
impl<T: sealed::Write + ?Sized> Output for T {}

/// A type that a result can be returned as, with no copy: an [`Array`](super::Array), an `ndarray::Array`, a `Vec` in
/// row-major order, or for a result of rank zero its [`Element`].
pub trait Owned: sealed::Allocate {}
impl<T: sealed::Allocate> Owned for T {}

/// `M` results: one [`Owned`] value, or a tuple or array of them.
pub trait Results<const M: usize>: sealed::AllocateAll<M> {}
impl<T: sealed::AllocateAll<M>, const M: usize> Results<M> for T {}

pub(super) mod sealed {
    use super::*;

    pub trait Element {}

    /// # Safety
    /// `describe` must push exactly one entry, whose elements may be read from the returned address while `self` is
    /// borrowed.
    pub unsafe trait Read {
        fn describe(&self, signature: &mut Signature) -> *const u8;
    }

    /// # Safety
    /// As for [`Read`], but the elements must be distinct, and may also be written.
    pub unsafe trait Write {
        /// Pushes the entry with the role `Input` if `in_place`, or else with that of a destination.
        fn describe_mut(&mut self, signature: &mut Signature, in_place: bool) -> *mut u8;
    }

    /// # Safety
    /// The address from `allocate` must suit `ROLE` and have room for `layout`, for as long as the memory lives.
    pub unsafe trait Allocate: Sized {
        type Memory;
        const ROLE: Role;
        const ELEMENT: DType;

        fn allocate(layout: &Layout) -> Result<(Self::Memory, *mut u8)>;

        /// # Safety
        /// Every element of `memory`, which was allocated for `layout`, must have been written.
        unsafe fn assemble(memory: Self::Memory, layout: &Layout) -> Self;
    }

    pub trait AllocateAll<const M: usize>: Sized {
        const ENTRIES: [(Role, DType); M];

        /// # Safety
        /// If `write` succeeds, it must have written every element of each layout at the address that it was given.
        unsafe fn produce(layouts: &[Layout], write: impl FnOnce([*mut u8; M]) -> Result<()>) -> Result<Self>;
    }
}

use sealed::{Allocate, AllocateAll, Read, Write};

impl Role {
    /// The role of memory that receives a result.
    pub(super) fn written(self, in_place: bool) -> Role {
        if in_place { Role::Input } else { self }
    }
}

/// A row-major copy of `input`.
pub(super) fn copy_of(input: &dyn Input) -> Result<check::Tensor> {
    let mut signature = Signature::default();
    let origin = input.describe(&mut signature);
    let (_, layout) = signature.entries().next().expect("an input has one entry");
    layout.verify("copy")?;
    let mut bytes = reserve("copy", &layout)?;
    // The last axes, for as long as they are dense, are copied as one run.
    let mut axes: Vec<_> = layout.shape.iter().copied().zip(layout.strides.iter().copied()).collect();
    let mut run = layout.dtype.bytes();
    while let Some((extent, _)) = axes.pop_if(|&mut (extent, stride)| extent == 1 || stride == run as i64) {
        run *= extent;
    }
    for number in 0..layout.bytes() / run {
        let (_, offset) = axes.iter().rfold((number, 0), |(rest, offset), &(extent, stride)| {
            (rest / extent, offset + (rest % extent) as i64 * stride)
        });
        // SAFETY: the run holds only elements. The gaps between runs may be someone else's, and stay unread.
        bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(origin.offset(offset as isize), run) });
    }
    Ok(check::Tensor { dtype: layout.dtype, shape: layout.shape, bytes })
}

/// An empty vector with room for the bytes of `layout`.
pub(super) fn reserve<T>(operation: &str, layout: &Layout) -> Result<Vec<T>> {
    reserve_vec(layout.bytes() / size_of::<T>()).map_err(|_| layout.out_of_memory(operation))
}

/// Refuses to return a result as a type of another rank.
pub(super) fn require_rank(layout: &Layout, rank: usize) -> Result<()> {
    if layout.shape.len() == rank {
        return Ok(());
    }
    let shape = Tuple(&layout.shape);
    Err(Error::new(ErrorKind::Value, format!("call: a result of shape {shape} cannot be returned with rank {rank}")))
}

macro_rules! elements {
    ($($element:ty: $dtype:ident),*) => {$(
        impl sealed::Element for $element {}

        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }

        // SAFETY: the one element is `self`.
        unsafe impl Read for $element {
            fn describe(&self, signature: &mut Signature) -> *const u8 {
                signature.push(Role::Input, Self::DTYPE, &[], &[]);
                std::ptr::from_ref(self).cast()
            }
        }

        // SAFETY: the one element is `self`.
        unsafe impl Write for $element {
            fn describe_mut(&mut self, signature: &mut Signature, in_place: bool) -> *mut u8 {
                signature.push(Role::Strided.written(in_place), Self::DTYPE, &[], &[]);
                std::ptr::from_mut(self).cast()
            }
        }

        // SAFETY: the memory is that of a vector.
        unsafe impl Allocate for $element {
            type Memory = Vec<Self>;
            const ROLE: Role = Role::RowMajor;
            const ELEMENT: DType = Self::DTYPE;

            fn allocate(layout: &Layout) -> Result<(Vec<Self>, *mut u8)> {
                require_rank(layout, 0)?;
                Vec::allocate(layout)
            }

            unsafe fn assemble(memory: Vec<Self>, layout: &Layout) -> Self {
                // SAFETY: the caller's promise is the same.
                let elements = unsafe { Vec::assemble(memory, layout) };
                elements[0]
            }
        }
    )*};
}

elements! {
    bool: Bool, i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64,
    f16: F16, bf16: BF16, f32: F32, f64: F64
}

macro_rules! vectors {
    ($([$($parameters:tt)*] $vector:ty;)*) => {$(
        // SAFETY: the elements are those of the slice.
        unsafe impl<T: Element, $($parameters)*> Read for $vector {
            fn describe(&self, signature: &mut Signature) -> *const u8 {
                signature.push(Role::Input, T::DTYPE, &[self.len()], &[1]);
                self.as_ptr().cast()
            }
        }

        // SAFETY: the elements are those of the slice.
        unsafe impl<T: Element, $($parameters)*> Write for $vector {
            fn describe_mut(&mut self, signature: &mut Signature, in_place: bool) -> *mut u8 {
                signature.push(Role::Flat.written(in_place), T::DTYPE, &[self.len()], &[1]);
                self.as_mut_ptr().cast()
            }
        }
    )*};
}

vectors! {
    [] [T];
    [] Vec<T>;
    [const N: usize] [T; N];
}

// SAFETY: borrowing the reference borrows what it refers to.
unsafe impl<R: Read + ?Sized> Read for &R {
    fn describe(&self, signature: &mut Signature) -> *const u8 {
        R::describe(self, signature)
    }
}

// SAFETY: as for a shared reference.
unsafe impl<R: Read + ?Sized> Read for &mut R {
    fn describe(&self, signature: &mut Signature) -> *const u8 {
        R::describe(self, signature)
    }
}

// SAFETY: as for a shared reference.
unsafe impl<W: Write + ?Sized> Write for &mut W {
    fn describe_mut(&mut self, signature: &mut Signature, in_place: bool) -> *mut u8 {
        W::describe_mut(self, signature, in_place)
    }
}

// SAFETY: a dense layout needs room for its elements, and this role asks for no alignment.
unsafe impl<T: Element> Allocate for Vec<T> {
    type Memory = Self;
    const ROLE: Role = Role::RowMajor;
    const ELEMENT: DType = T::DTYPE;

    fn allocate(layout: &Layout) -> Result<(Self, *mut u8)> {
        let mut memory = reserve::<T>("call", layout)?;
        let address = memory.as_mut_ptr().cast();
        Ok((memory, address))
    }

    unsafe fn assemble(mut memory: Self, layout: &Layout) -> Self {
        // SAFETY: this many elements were reserved, and the caller has written them.
        unsafe { memory.set_len(layout.elements()) };
        memory
    }
}

impl<O: Allocate> AllocateAll<1> for O {
    const ENTRIES: [(Role, DType); 1] = <[O; 1]>::ENTRIES;

    unsafe fn produce(layouts: &[Layout], write: impl FnOnce([*mut u8; 1]) -> Result<()>) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        unsafe { <[O; 1]>::produce(layouts, write) }.map(|[only]| only)
    }
}

impl<O: Allocate, const M: usize> AllocateAll<M> for [O; M] {
    const ENTRIES: [(Role, DType); M] = [(O::ROLE, O::ELEMENT); M];

    unsafe fn produce(layouts: &[Layout], write: impl FnOnce([*mut u8; M]) -> Result<()>) -> Result<Self> {
        let allocations: [_; M] = std::array::from_fn(|at| O::allocate(&layouts[at]));
        let mut addresses = [std::ptr::null_mut(); M];
        for (address, allocation) in addresses.iter_mut().zip(&allocations) {
            *address = allocation.as_ref().map_err(Error::clone)?.1;
        }
        write(addresses)?;
        let mut written = allocations.into_iter().flatten().zip(layouts);
        Ok(std::array::from_fn(|_| {
            let ((memory, _), layout) = written.next().expect("every allocation succeeded");
            // SAFETY: `write` has succeeded.
            unsafe { O::assemble(memory, layout) }
        }))
    }
}

macro_rules! tuples {
    ($($count:literal: $($owned:ident $at:tt),+;)*) => {$(
        impl<$($owned: Allocate),+> AllocateAll<$count> for ($($owned,)+) {
            const ENTRIES: [(Role, DType); $count] = [$(($owned::ROLE, $owned::ELEMENT)),+];

            unsafe fn produce(layouts: &[Layout], write: impl FnOnce([*mut u8; $count]) -> Result<()>) -> Result<Self> {
                let allocations = ($($owned::allocate(&layouts[$at])?,)+);
                write([$(allocations.$at.1),+])?;
                // SAFETY: `write` has succeeded.
                Ok(unsafe { ($($owned::assemble(allocations.$at.0, &layouts[$at]),)+) })
            }
        }
    )*};
}

tuples! {
    2: A 0, B 1;
    3: A 0, B 1, C 2;
    4: A 0, B 1, C 2, D 3;
    5: A 0, B 1, C 2, D 3, E 4;
    6: A 0, B 1, C 2, D 3, E 4, F 5;
}
