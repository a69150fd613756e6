//! Arrays as they are written on the command line and kept in files.

mod npy;
mod read;
mod safetensors;
mod text;
mod write;

use std::path::Path;

use anyhow::{Result, bail};
use lanefold::check::Tensor;
use lanefold::{DType, Layout};
use lanefold_graph::{Scalar, Shape, check_shape};
use lanefold_mlir::Constant;
use lanefold_runtime::reserve_vec;

pub use self::read::Reader;
pub use self::text::{JsonValues, format, type_name};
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
        check_shape("array", dtype, shape)?;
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
                Some(Scalar::from_le_bytes(self.dtype, bytes))
            }
            _ => None,
        }
    }

    /// All its elements. Fails if it has none of its own.
    pub fn tensor(&self) -> Result<Tensor> {
        match &self.contents {
            Contents::Bytes(bytes) => repeated(self.dtype, &self.shape, bytes),
            Contents::Blank => repeated(self.dtype, &self.shape, &[0]),
            Contents::Random | Contents::Ignored => bail!("this {} needs values", type_name(self.dtype, &self.shape)),
        }
    }
}

/// All the elements of `constant`.
pub fn from_constant(constant: &Constant) -> Result<Tensor> {
    repeated(constant.dtype, &constant.shape, &constant.bytes)
}

/// The tensor whose bytes are `pattern`, again and again if it is short.
pub fn repeated(dtype: DType, shape: &[usize], pattern: &[u8]) -> Result<Tensor> {
    let layout = Layout::row_major(dtype, shape);
    let size = layout.bytes();
    let mut bytes = reserve_vec(size).map_err(|_| layout.out_of_memory("array"))?;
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
    /// Fails for a format that would be mistaken for raw bytes.
    fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match &extension[..] {
            "npy" => Ok(Self::Npy),
            "safetensors" => Ok(Self::Safetensors),
            "npz" | "csv" | "tsv" | "json" | "pt" | "pth" | "pkl" | "mat" | "h5" | "pb" => {
                bail!("a .{extension} file is not supported; use .npy, .safetensors, or raw bytes in .bin")
            }
            _ => Ok(Self::Raw),
        }
    }
}
