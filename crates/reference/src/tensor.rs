//! Dense tensors in host memory: what goes into the reference and what it judges.

use half::{bf16, f16};
use lanefold_graph::{DType, Error, ErrorKind, Layout, Result, Scalar, Shape};

use crate::format::Format;
use crate::integer::wrap;
use crate::offsets::{Offsets, unflatten};

/// A tensor that owns its elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// The element type.
    pub dtype: DType,
    /// The extents.
    pub shape: Shape,
    /// The elements, row-major and little-endian.
    pub bytes: Vec<u8>,
}

impl Tensor {
    /// A tensor of `values` in row-major order, each rounded once to a float type or truncated to an integer type.
    pub fn from_floats(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        let bits = |x: f64| if dtype.is_float() { encode(x, dtype) } else { wrap(x as i128, dtype) as u64 };
        Self::from_bits(dtype, shape, values.into_iter().map(bits))
    }

    /// A tensor of the low bits of each of `values`, in row-major order.
    pub fn from_bits(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = u64>) -> Self {
        let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * dtype.bytes());
        for bits in values {
            match dtype.bytes() {
                1 => bytes.push(bits as u8),
                2 => bytes.extend_from_slice(&(bits as u16).to_le_bytes()),
                4 => bytes.extend_from_slice(&(bits as u32).to_le_bytes()),
                _ => bytes.extend_from_slice(&bits.to_le_bytes()),
            }
        }
        Self { dtype, shape: shape.into(), bytes }
    }

    /// Copies the tensor that lies in `span`, which is the bytes of [`Layout::span`].
    pub fn read(layout: &Layout, span: &[u8]) -> Self {
        if is_row_major(layout) {
            return Self { dtype: layout.dtype, shape: layout.shape.clone(), bytes: span.to_vec() };
        }
        let mut bytes = vec![0; layout.elements() * layout.dtype.bytes()];
        for_each_element(layout, |own, at| copy_element(layout.dtype, &span[at..], &mut bytes[own..]));
        Self { dtype: layout.dtype, shape: layout.shape.clone(), bytes }
    }

    /// Copies the elements into `span`, which is the bytes of [`Layout::span`]. Gaps are left as they are.
    pub fn write(&self, layout: &Layout, span: &mut [u8]) {
        if is_row_major(layout) {
            return span[..self.bytes.len()].copy_from_slice(&self.bytes);
        }
        for_each_element(layout, |own, at| copy_element(self.dtype, &self.bytes[own..], &mut span[at..]));
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The element that is number `flat` in row-major order.
    #[inline]
    pub fn scalar(&self, flat: usize) -> Scalar {
        Scalar { dtype: self.dtype, bits: load(&self.bytes[flat * self.dtype.bytes()..], self.dtype) }
    }

    /// The index of that element.
    pub fn index_of(&self, flat: usize) -> Shape {
        unflatten(flat, &self.shape)
    }

    /// That element as the nearest `f64`.
    pub fn float(&self, flat: usize) -> f64 {
        let bits = self.scalar(flat).bits;
        if self.dtype.is_float() { decode(bits, self.dtype) } else { wrap(bits.into(), self.dtype) as f64 }
    }

    /// Refuses a tensor that is not of this type and shape, calling it `name`.
    pub(crate) fn require(&self, dtype: DType, shape: &[usize], name: std::fmt::Arguments) -> Result<()> {
        let (kind, problem) = if self.dtype != dtype {
            (ErrorKind::Type, format!("is {}, not {dtype}", self.dtype))
        } else if self.shape[..] != *shape {
            (ErrorKind::Value, format!("has shape {:?}, not {shape:?}", self.shape))
        } else if self.bytes.len() != self.len() * dtype.bytes() {
            (ErrorKind::Value, format!("has {} bytes, not {}", self.bytes.len(), self.len() * dtype.bytes()))
        } else {
            return Ok(());
        };
        Err(Error::new(kind, format!("check: {name} {problem}")))
    }
}

pub(crate) fn is_row_major(layout: &Layout) -> bool {
    *layout == Layout::row_major(layout.dtype, &layout.shape)
}

/// Calls `visit` with the offset of each element in a tensor's own bytes, and in the span of `layout`.
///
/// It goes by strips of the axis that is innermost in the layout, so that both sides stay in the cache.
#[inline]
fn for_each_element(layout: &Layout, mut visit: impl FnMut(usize, usize)) {
    const STRIP: usize = 32;
    let (Layout { dtype, shape, strides }, start) = (layout, -layout.span().start);
    let long_axes = (0..shape.len()).filter(|&axis| shape[axis] != 1);
    let Some(inner) = long_axes.min_by_key(|&axis| strides[axis].abs()) else { return visit(0, 0) };
    let (dense, mut others) = (Layout::row_major(*dtype, shape).strides, shape.clone());
    let (extent, [own_step, step]) = (std::mem::replace(&mut others[inner], 1), [dense[inner], strides[inner]]);
    for first in (0..extent).step_by(STRIP) {
        let strip = first as i64..extent.min(first + STRIP) as i64;
        for (own, at) in Offsets::over(0, &others, &dense).zip(Offsets::over(start, &others, strides)) {
            strip.clone().for_each(|i| visit((own + i * own_step) as usize, (at + i * step) as usize));
        }
    }
}

/// Copies the element at the start of `from`, with a move of a constant size.
#[inline]
fn copy_element(dtype: DType, from: &[u8], to: &mut [u8]) {
    match dtype.bytes() {
        1 => to[0] = from[0],
        2 => to[..2].copy_from_slice(&from[..2]),
        4 => to[..4].copy_from_slice(&from[..4]),
        _ => to[..8].copy_from_slice(&from[..8]),
    }
}

/// The stored bits of the element at the start of `bytes`.
#[inline]
pub(crate) fn load(bytes: &[u8], dtype: DType) -> u64 {
    #[inline]
    fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
        *bytes.first_chunk().expect("the bytes hold every element")
    }
    match dtype.bytes() {
        1 => bytes[0].into(),
        2 => u16::from_le_bytes(first(bytes)).into(),
        4 => u32::from_le_bytes(first(bytes)).into(),
        _ => u64::from_le_bytes(first(bytes)),
    }
}

/// The float of type `dtype` that has these bits.
#[inline]
pub(crate) fn decode(bits: u64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).to_f64_const(),
        DType::BF16 => f32::from_bits((bits as u32) << 16).into(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// The bits of the float of type `dtype` that is nearest to `x`.
#[inline]
pub(crate) fn encode(x: f64, dtype: DType) -> u64 {
    // After this rounding the narrowing conversions are exact, so nothing is rounded twice.
    let x = Format::of(dtype).round(x);
    match dtype {
        DType::F16 => f16::from_f32_const(x as f32).to_bits().into(),
        DType::BF16 => bf16::from_f32_const(x as f32).to_bits().into(),
        DType::F32 => (x as f32).to_bits().into(),
        _ => x.to_bits(),
    }
}
