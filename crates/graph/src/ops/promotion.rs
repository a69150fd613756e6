//! NumPy 2's type promotion, in which a Python scalar is weak: it takes the type of the tensors beside it.

use crate::error::ensure;
use crate::{Builder, DType, NodeId, Result, Scalar, ScalarOp};

/// An argument that may be a tensor or a weak scalar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    /// A tensor, whose type counts in full.
    Node(NodeId),
    /// A truth value.
    Bool(bool),
    /// A weak integer.
    Int(i128),
    /// A weak float.
    Float(f64),
    /// A weak scalar that is known only at run time: a rank-0 node, of which only the kind of type counts.
    Weak(NodeId),
}

impl From<NodeId> for Operand {
    fn from(node: NodeId) -> Self {
        Self::Node(node)
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Kind {
    Bool,
    Integer,
    Float,
}

impl DType {
    /// The smallest type that holds the values of both, or `float64` if none does.
    pub fn promote(self, other: DType) -> DType {
        let (narrow, wide) = if self.bytes() <= other.bytes() { (self, other) } else { (other, self) };
        match (self.kind(), other.kind()) {
            _ if self == other => self,
            (Kind::Bool, _) => other,
            (_, Kind::Bool) => self,
            (Kind::Float, Kind::Float) if wide.is_half() => DType::F32,
            (Kind::Float, Kind::Float) => wide,
            (Kind::Integer, Kind::Integer) if narrow.is_signed() == wide.is_signed() => wide,
            (Kind::Integer, Kind::Integer) if wide.is_signed() && narrow.bytes() < wide.bytes() => wide,
            (Kind::Integer, Kind::Integer) => match wide.bytes() {
                1 => DType::I16,
                2 => DType::I32,
                4 => DType::I64,
                _ => DType::F64,
            },
            _ if narrow.bytes() == 1 => wide,
            _ => self.smallest_float().promote(other.smallest_float()),
        }
    }

    /// Whether NumPy's `same_kind` rule, which in-place operators and `out=` follow, allows a cast to `target`.
    pub fn casts_within_kind(self, target: DType) -> bool {
        self.kind() <= target.kind() && !(self.is_signed() && target.is_unsigned())
    }

    /// The type in which NumPy's float functions take this one.
    pub(super) fn smallest_float(self) -> DType {
        match self.bytes() {
            _ if self.is_float() => self,
            1 => DType::F16,
            2 => DType::F32,
            _ => DType::F64,
        }
    }

    /// The type of a mean or a quotient of this one.
    pub(super) fn float_or_double(self) -> DType {
        if self.is_float() { self } else { DType::F64 }
    }

    fn kind(self) -> Kind {
        match self {
            DType::Bool => Kind::Bool,
            _ if self.is_float() => Kind::Float,
            _ => Kind::Integer,
        }
    }
}

impl Builder {
    /// The type that `operands` promote to.
    pub fn result_type(&self, operands: &[Operand]) -> DType {
        // Starting from a float keeps the answer independent of the order: int8 with uint8 alone would give int16.
        let strong = operands.iter().filter_map(|&operand| self.strong_type(operand));
        let first = strong.clone().find(|dtype| dtype.is_float()).unwrap_or(DType::Bool);
        let common = strong.fold(first, DType::promote);
        let defaults = operands.iter().map(|&operand| self.default_type(operand));
        defaults.fold(common, |common, default| if default.kind() > common.kind() { default } else { common })
    }

    /// `operand` as a tensor of type `dtype`, or else of its own. A weak integer must fit.
    pub fn asarray(&mut self, operand: Operand, dtype: Option<DType>) -> Result<NodeId> {
        self.coerce("asarray", operand, dtype.unwrap_or(self.default_type(operand)))
    }

    /// The type of `operand` when it stands alone.
    pub(super) fn default_type(&self, operand: Operand) -> DType {
        match operand {
            Operand::Node(node) | Operand::Weak(node) => self[node].dtype,
            Operand::Bool(_) => DType::Bool,
            Operand::Int(_) => DType::I64,
            Operand::Float(_) => DType::F64,
        }
    }

    pub(super) fn strong_type(&self, operand: Operand) -> Option<DType> {
        if let Operand::Node(node) = operand { Some(self[node].dtype) } else { None }
    }

    pub(super) fn shape_of(&self, operand: Operand) -> &[usize] {
        match operand {
            Operand::Node(node) | Operand::Weak(node) => &self[node].shape,
            _ => &[],
        }
    }

    /// `operand` as a tensor of type `dtype`, on behalf of the operation `name`.
    pub(super) fn coerce(&mut self, name: &str, operand: Operand, dtype: DType) -> Result<NodeId> {
        let value = match operand {
            Operand::Node(node) | Operand::Weak(node) => return self.cast(node, dtype),
            Operand::Bool(value) => Scalar::from_i64(dtype, value.into()),
            Operand::Float(value) => Scalar::from_f64(dtype, value),
            Operand::Int(value) => {
                let fits = dtype == DType::Bool || dtype.range().is_none_or(|range| range.contains(&value));
                ensure!(fits, Overflow, "{name}: the integer {value} is out of bounds for {dtype}");
                Scalar::from_i128(dtype, value)
            }
        };
        self.splat(value, &[])
    }

    /// `x` in the type that its arithmetic is done in, with no rounding on the way.
    pub(super) fn widen(&mut self, x: NodeId) -> Result<NodeId> {
        self.relabel(x, self[x].dtype.compute())
    }

    /// A constant of the type and shape of `like`.
    pub(crate) fn constant(&mut self, like: NodeId, value: f64) -> Result<NodeId> {
        let shape = self[like].shape.clone();
        self.splat(Scalar::from_f64(self[like].dtype, value), &shape)
    }

    /// `op(x, value)`, for a constant of the type of `x`.
    pub(super) fn map_constant(&mut self, op: ScalarOp, x: NodeId, value: f64) -> Result<NodeId> {
        let constant = self.constant(x, value)?;
        self.map(op, &[x, constant])
    }
}
