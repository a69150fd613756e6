//! Arguments that overlap. Where one of them is written, they must all become views of a single input.

use std::ops::Range;

use lanefold_graph::{Affine, Error, ErrorKind, Layout, Result, View, steps_are_nested};
use pyo3::prelude::*;

/// An array of the caller's.
#[derive(Clone, PartialEq)]
pub struct Placed {
    /// The address of its first element.
    pub address: i64,
    /// How it lies around that address.
    pub layout: Layout,
}

impl Placed {
    fn span(&self) -> Range<i64> {
        let span = self.layout.span();
        self.address + span.start..self.address + span.end
    }

    /// `array` as a view of this region, if it lies there.
    pub fn view_of(&self, array: &Placed) -> Option<View> {
        if self == array {
            return Some(View::whole(&array.layout.shape));
        }
        let (own, other, bytes) = (self.span(), array.span(), self.layout.dtype.bytes() as i64);
        let is_inside = !other.is_empty() && own.start <= other.start && other.end <= own.end;
        (is_inside && self.layout.shape.len() == 1 && self.layout.dtype == array.layout.dtype).then(|| {
            let mut position = Affine::constant((array.address - self.address) / bytes);
            array.layout.strides.iter().enumerate().for_each(|(axis, stride)| position.add_term(axis, stride / bytes));
            View::whole(&self.layout.shape).then(&array.layout.shape, &[position])
        })
    }

    /// The one array that holds all of `arrays`: any of them if they coincide, and else a vector.
    fn around(arrays: &[&Placed], span: Range<i64>) -> Result<Self> {
        let (first, dtype) = (arrays[0], arrays[0].layout.dtype);
        if arrays.iter().all(|&array| array == first) {
            return Ok(first.clone());
        }
        let bytes = dtype.bytes() as i64;
        let is_in_step = |array: &&Placed| {
            let mut steps = array.layout.strides.iter().copied().chain([array.address - span.start]);
            array.layout.dtype == dtype && steps.all(|step| step % bytes == 0)
        };
        if !arrays.iter().all(is_in_step) {
            let message = "jit: a written array overlaps one whose elements lie differently. Pass a copy of one";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self {
            address: span.start,
            layout: Layout::row_major(dtype, &[((span.end - span.start) / bytes) as usize]),
        })
    }
}

/// The stretches of memory that several arrays of one call share, and that the function writes to.
#[pyclass(frozen, module = "lanefold._native")]
pub struct Regions(pub Vec<Placed>);

impl Regions {
    /// The regions of these arrays, each given with whether it is written.
    pub fn find(mut arrays: Vec<(&Placed, bool)>) -> Result<Self> {
        arrays.retain(|(array, _)| array.layout.elements() > 0);
        arrays.sort_by_key(|(array, _)| array.span().start);
        let (mut regions, mut rest) = (Vec::new(), arrays.into_iter().peekable());
        while let Some((first, mut is_written)) = rest.next() {
            let (mut group, mut span) = (vec![first], first.span());
            while let Some((next, written)) = rest.next_if(|(next, _)| next.span().start < span.end) {
                (span.end, is_written) = (span.end.max(next.span().end), is_written || written);
                group.push(next);
            }
            if is_written && group.len() > 1 {
                regions.push(Placed::around(&group, span)?);
            }
        }
        Ok(Self(regions))
    }
}

/// Whether two elements of an array with this layout may share a byte.
pub fn may_overlap_itself(layout: &Layout) -> bool {
    !steps_are_nested(layout.strides.iter().copied().zip(layout.shape.iter().copied()), layout.dtype.bytes() as u64)
}
