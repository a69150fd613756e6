//! Arrays as they are written on the command line and kept in files.

mod npy;
mod read;
mod safetensors;
mod text;
mod write;

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use lanefold::check::Tensor;
use lanefold::{DType, Layout};
use lanefold_graph::{Scalar, Shape};
use lanefold_mlir::Constant;

pub use self::read::Reader;
pub use self::text::{format, json_values, type_name};
pub use self::write::Writer;

/// An array whose elements take no memory until they are needed.
pub struct Array {
    pub dtype: DType,
    pub shape: Shape,
    pub contents: Contents,
}

/// What an [`Array`] holds.
pub enum Contents {
    /// Row-major, little-endian elements, or one that stands for all.
    Bytes(Vec<u8>),
    /// Only the shape was given, which means zeros.
    Blank,
    Random,
    /// A result that is not compared.
    Ignored,
}

impl Array {
    /// Fails for a shape past the limits on a tensor.
    pub fn new(dtype: DType, shape: &[usize], contents: Contents) -> lanefold::Result<Self> {
        Layout { dtype, shape: shape.into(), strides: shape.iter().map(|_| 0).collect() }.verify("array")?;
        Ok(Self { dtype, shape: shape.into(), contents })
    }

    /// The bytes that all its elements take.
    fn size(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bytes()
    }

    /// The one value that all elements were given.
    pub fn splat(&self) -> Option<Scalar> {
        match &self.contents {
            Contents::Bytes(bytes) if bytes.len() == self.dtype.bytes() => {
                Some(Tensor { dtype: self.dtype, shape: Shape::new(), bytes: bytes.clone() }.scalar(0))
            }
            _ => None,
        }
    }

    pub fn tensor(&self) -> Result<Tensor> {
        match &self.contents {
            Contents::Bytes(bytes) => repeated(self.dtype, &self.shape, bytes),
            Contents::Blank => repeated(self.dtype, &self.shape, &[0]),
            Contents::Random | Contents::Ignored => bail!("this {} needs values", type_name(self.dtype, &self.shape)),
        }
    }
}

pub fn from_constant(constant: &Constant) -> Result<Tensor> {
    repeated(constant.dtype, &constant.shape, &constant.bytes)
}

/// The tensor whose bytes are `pattern`, again and again if it is short.
pub fn repeated(dtype: DType, shape: &[usize], pattern: &[u8]) -> Result<Tensor> {
    let (size, mut bytes) = (shape.iter().product::<usize>() * dtype.bytes(), Vec::new());
    bytes
        .try_reserve_exact(size)
        .map_err(|_| anyhow!("out of memory for a {} of {size} bytes", type_name(dtype, shape)))?;
    bytes.extend_from_slice(&pattern[..pattern.len().min(size)]);
    while bytes.len() < size {
        bytes.extend_from_within(..bytes.len().min(size - bytes.len()));
    }
    Ok(Tensor { dtype, shape: shape.into(), bytes })
}

/// How a file keeps arrays, which its name says.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Npy,
    Safetensors,
    /// The elements alone.
    Raw,
}

impl Format {
    fn of(path: &Path) -> Self {
        match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "npy" => Self::Npy,
            Some(extension) if extension == "safetensors" => Self::Safetensors,
            _ => Self::Raw,
        }
    }
}
