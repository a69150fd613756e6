//! Constants, optimisation barriers and globals.

use std::sync::Arc;

use lanefold_graph::{DType, Layout, NodeId, Op, Scalar, Shape};

use super::emit::Emit;
use super::{Frame, Lowering, Site};
use crate::error::{ensure, error};
use crate::ir::{Attribute, Elements, Symbol};
use crate::ops::Kind;
use crate::{Result, Type};

/// A tensor whose elements are in the file.
#[derive(Clone, Debug)]
pub struct Constant {
    /// The element type.
    pub dtype: DType,
    /// The extents.
    pub shape: Shape,
    /// The elements, row-major and little-endian, or one element that stands for all.
    pub bytes: Arc<Vec<u8>>,
}

impl Constant {
    /// The same value everywhere.
    pub fn splat(value: Scalar, shape: &[usize]) -> Self {
        Self { dtype: value.dtype, shape: shape.into(), bytes: Arc::new(value.le_bytes().collect()) }
    }

    fn splat_value(&self) -> Option<Scalar> {
        (self.bytes.len() == self.dtype.bytes()).then(|| Scalar::from_le_bytes(self.dtype, &self.bytes))
    }
}

impl<'m> Lowering<'m> {
    pub(super) fn constant(&self, attribute: &Attribute) -> Result<Constant> {
        let dense = match attribute {
            &Attribute::Number(value) => return Ok(Constant::splat(value, &[])),
            Attribute::Dense(dense) => dense,
            _ => return Err(error!(Unsupported, "only numbers and dense tensors of supported types can be constants")),
        };
        let bytes = match &dense.elements {
            &Elements::Splat(value) => return Ok(Constant::splat(value, &dense.shape)),
            Elements::Bytes(bytes) => bytes,
            Elements::Resource(resource @ (name, _)) => {
                let missing = || error!(Value, "the file has no resource `{name}`");
                let bytes = self.module.resources.get(resource).ok_or_else(missing)?;
                let (found, needed) = (bytes.len(), dense.shape.iter().product::<usize>() * dense.dtype.bytes());
                ensure!(found == needed, Value, "the resource `{name}` has {found} bytes, but its type needs {needed}");
                bytes
            }
        };
        Ok(Constant { dtype: dense.dtype, shape: dense.shape[..].into(), bytes: bytes.clone() })
    }

    pub(super) fn constant_node(&mut self, attribute: &Attribute) -> Result<NodeId> {
        let constant = self.constant(attribute)?;
        Ok(match constant.splat_value() {
            Some(value) => self.builder.splat(value, &constant.shape)?,
            None => self.builder.literal(constant.dtype, &constant.shape, constant.bytes)?,
        })
    }

    /// A constant that the compiler may not see.
    pub(super) fn hidden_input(&mut self, constant: Constant) -> Result<NodeId> {
        let input = self.builder.input(Layout::row_major(constant.dtype, &constant.shape))?;
        self.known.assume(&self.builder, input, constant.splat_value().filter(|_| constant.shape.is_empty()));
        self.constants.push(constant);
        Ok(input)
    }

    pub(super) fn barrier(&mut self, operand: NodeId) -> Result<NodeId> {
        let node = &self.builder[operand];
        match &node.op {
            &Op::Splat(value) => self.hidden_input(Constant::splat(value, &node.shape)),
            Op::Literal(bytes) => {
                self.hidden_input(Constant { dtype: node.dtype, shape: node.shape.clone(), bytes: bytes.clone() })
            }
            _ => Ok(self.builder.barrier(operand)?),
        }
    }

    /// Loads, stores or points at a global. Every run starts from the initial values.
    pub(super) fn global(&mut self, frame: &mut Frame<'m>, site: &Site<'m>) -> Result<Option<NodeId>> {
        let op = site.op;
        let name = match op.kind {
            Kind::LoadIndirect | Kind::StoreIndirect => {
                let name = op.operands.last().and_then(|pointer| frame.pointers.get(pointer));
                *name.ok_or_else(|| error!(Unsupported, "the address must come from `util.global.address`"))?
            }
            _ => op.attributes.required("global", Attribute::text)?,
        };
        let Some(Symbol::Global { ty, initial }) = self.module.symbol(name, frame.section) else {
            return Err(error!(Value, "there is no global @{name}"));
        };
        let key = (name, frame.section);
        let value = match op.kind {
            Kind::GlobalAddress => {
                frame.pointers.insert(op.results.start, name);
                return self.builder.index_number(0).map(Some);
            }
            Kind::GlobalStore | Kind::StoreIndirect => site.leading::<1>()?.0[0],
            _ => match self.globals.get(&key) {
                Some(&value) => value,
                None => self.initial_value(ty, initial.as_ref())?,
            },
        };
        let fits = ty.admits(self.builder[value].dtype, &self.builder[value].shape);
        ensure!(fits, Type, "@{name} is a {ty}, not a {}", self.builder.type_of(value));
        self.globals.insert(key, value);
        Ok(matches!(op.kind, Kind::GlobalLoad | Kind::LoadIndirect).then_some(value))
    }

    fn initial_value(&mut self, ty: &Type, initial: Option<&Attribute>) -> Result<NodeId> {
        let value = match (initial, ty.dtype(), ty.static_shape()) {
            (Some(initial), ..) => self.constant_node(initial)?,
            (None, Some(dtype), Some(shape)) => self.builder.splat(Scalar::zero(dtype), &shape)?,
            _ => return Err(error!(Unsupported, "a {ty} with no initial value is not supported")),
        };
        self.barrier(value)
    }
}
