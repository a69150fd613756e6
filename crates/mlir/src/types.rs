//! The types of MLIR values.

use std::fmt;

use lanefold_graph::DType;

use crate::Result;
use crate::error::ensure;

/// The type of a value. Signless integers are read as signed, and `index` as `i64`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// A single number.
    Scalar(DType),
    /// A ranked tensor, with `None` for each `?` extent.
    Tensor(DType, Vec<Option<usize>>),
    /// The address of a global.
    Pointer,
    /// Any other type, by the name under which it is refused.
    Unsupported(String),
}

impl Type {
    /// The type of a tensor with no `?` extent.
    pub fn of(dtype: DType, shape: &[usize]) -> Self {
        Self::Tensor(dtype, shape.iter().copied().map(Some).collect())
    }

    /// The element type of a scalar or tensor.
    pub fn dtype(&self) -> Option<DType> {
        match *self {
            Self::Scalar(dtype) | Self::Tensor(dtype, _) => Some(dtype),
            Self::Pointer | Self::Unsupported(_) => None,
        }
    }

    /// The extents of a tensor; other types have none.
    pub fn extents(&self) -> &[Option<usize>] {
        if let Self::Tensor(_, extents) = self { extents } else { &[] }
    }

    /// The extents, if none is `?`.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.extents().iter().copied().collect()
    }

    /// Whether a value with this element type and shape is of this type.
    pub fn admits(&self, dtype: DType, shape: &[usize]) -> bool {
        self.dtype() == Some(dtype)
            && self.extents().len() == shape.len()
            && self.extents().iter().zip(shape).all(|(stated, actual)| stated.is_none_or(|stated| stated == *actual))
    }

    /// `(a, b)`, for a message.
    pub fn list<'a>(types: impl IntoIterator<Item = &'a Type>) -> String {
        format!("({})", types.into_iter().map(Type::to_string).collect::<Vec<_>>().join(", "))
    }

    pub(crate) fn ensure_supported(&self) -> Result<()> {
        ensure!(!matches!(self, Self::Unsupported(_)), Unsupported, "the type {self} is not supported");
        Ok(())
    }

    /// The same shape with other elements.
    pub(crate) fn with_element(&self, dtype: DType) -> Self {
        if let Self::Tensor(_, extents) = self { Self::Tensor(dtype, extents.clone()) } else { Self::Scalar(dtype) }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(dtype) => f.write_str(element_name(*dtype)),
            Self::Tensor(dtype, extents) => {
                f.write_str("tensor<")?;
                for extent in extents {
                    match extent {
                        Some(extent) => write!(f, "{extent}x")?,
                        None => f.write_str("?x")?,
                    }
                }
                write!(f, "{}>", element_name(*dtype))
            }
            Self::Pointer => f.write_str("!util.ptr"),
            Self::Unsupported(name) => f.write_str(name),
        }
    }
}

/// MLIR's name for an element type.
pub fn element_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "i1",
        DType::I8 => "i8",
        DType::I16 => "i16",
        DType::I32 => "i32",
        DType::I64 => "i64",
        DType::U8 => "ui8",
        DType::U16 => "ui16",
        DType::U32 => "ui32",
        DType::U64 => "ui64",
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::F32 => "f32",
        DType::F64 => "f64",
    }
}

/// The element type that MLIR calls `name`, if Lanefold has it.
pub fn element_type(name: &str) -> Option<DType> {
    let name = match name {
        "index" => "i64",
        "si8" | "si16" | "si32" | "si64" => &name[1..],
        _ => name,
    };
    DType::ALL.into_iter().find(|&dtype| element_name(dtype) == name)
}
