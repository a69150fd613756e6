//! `ndarray`'s arrays and views as inputs, outputs and results.

use lanefold_graph::{DType, Layout, Result};
use ndarray::{Array, ArrayBase, ArrayRef, Data, DataMut, Dimension, ShapeBuilder};

use super::Element;
use super::data::require_rank;
use super::data::sealed::{Allocate, Read, Write};
use super::signature::{Role, Signature};

// SAFETY: `ndarray` keeps the elements of a borrowed array readable.
unsafe impl<T: Element, D: Dimension> Read for ArrayRef<T, D> {
    fn describe(&self, signature: &mut Signature) -> *const u8 {
        signature.push(Role::Input, T::DTYPE, self.shape(), self.strides());
        self.as_ptr().cast()
    }
}

// SAFETY: `ndarray` keeps the elements of a mutably borrowed array distinct and unshared.
unsafe impl<T: Element, D: Dimension> Write for ArrayRef<T, D> {
    fn describe_mut(&mut self, signature: &mut Signature, in_place: bool) -> *mut u8 {
        signature.push(Role::Strided.written(in_place), T::DTYPE, self.shape(), self.strides());
        self.as_mut_ptr().cast()
    }
}

// SAFETY: as for the reference that it dereferences to.
unsafe impl<S: Data<Elem: Element>, D: Dimension> Read for ArrayBase<S, D> {
    fn describe(&self, signature: &mut Signature) -> *const u8 {
        ArrayRef::describe(self, signature)
    }
}

// SAFETY: as for the reference that it dereferences to, which first makes shared storage unique.
unsafe impl<S: DataMut<Elem: Element>, D: Dimension> Write for ArrayBase<S, D> {
    fn describe_mut(&mut self, signature: &mut Signature, in_place: bool) -> *mut u8 {
        ArrayRef::describe_mut(self, signature, in_place)
    }
}

// SAFETY: the memory is that of a vector, and the layout is dense.
unsafe impl<T: Element, D: Dimension> Allocate for Array<T, D> {
    type Memory = Vec<T>;
    const ROLE: Role = Role::Ordered;
    const ELEMENT: DType = T::DTYPE;

    fn allocate(layout: &Layout) -> Result<(Vec<T>, *mut u8)> {
        D::NDIM.map_or(Ok(()), |rank| require_rank(layout, rank))?;
        Vec::allocate(layout)
    }

    unsafe fn assemble(memory: Vec<T>, layout: &Layout) -> Self {
        // SAFETY: the caller's promise is the same.
        let elements = unsafe { Vec::assemble(memory, layout) };
        let (mut shape, mut strides) = (D::zeros(layout.shape.len()), D::zeros(layout.shape.len()));
        for (axis, (&extent, &stride)) in layout.shape.iter().zip(&layout.strides).enumerate() {
            (shape[axis], strides[axis]) =
                (extent, if elements.is_empty() { 0 } else { stride as usize / size_of::<T>() });
        }
        Self::from_shape_vec(shape.strides(strides), elements).expect("a dense layout fits its elements")
    }
}

impl<T: Element> super::Array<T> {
    /// The elements as an `ndarray` view.
    pub fn view(&self) -> ndarray::ArrayViewD<'_, T> {
        let step = |&stride: &isize| if self.as_slice().is_empty() { 0 } else { stride as usize };
        let strides: Vec<usize> = self.strides().iter().map(step).collect();
        let view = ndarray::ArrayView::from_shape(self.shape().strides(&strides), self.as_slice());
        view.expect("a dense layout fits its elements")
    }
}
