//! A parsed file: functions of operations in MLIR's generic form.

use std::ops::Range;
use std::sync::Arc;

use lanefold_graph::{DType, Scalar};
use rustc_hash::FxHashMap;

use crate::affine::AffineMap;
use crate::error::error;
use crate::ops::Kind;
use crate::{Result, Type};

/// In a list of sizes or offsets, an entry that the next operand supplies.
pub(crate) const DYNAMIC: i64 = i64::MIN;

/// The functions and globals of one file.
#[derive(Debug, Default)]
pub struct Module {
    pub(crate) functions: Vec<Function>,
    /// What each name stands for, by rising section.
    pub(crate) symbols: FxHashMap<String, Vec<(Section, Symbol)>>,
    /// The blobs that `dense_resource` names.
    pub(crate) resources: FxHashMap<Resource, Arc<Vec<u8>>>,
}

/// The number of a `module`, or of a part between `// -----` lines. Each has names of its own.
pub(crate) type Section = usize;

/// The name of a blob, and the number of `// -----` lines before it.
pub(crate) type Resource = (String, usize);

/// What `@name` stands for.
#[derive(Debug)]
pub(crate) enum Symbol {
    Function(usize),
    Global { ty: Type, initial: Option<Attribute> },
}

impl Module {
    /// The functions that have a body, in written order.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The meaning of `@name` in `section`, or failing that its first in the file.
    pub(crate) fn symbol(&self, name: &str, section: Section) -> Option<&Symbol> {
        let meanings = self.symbols.get(name)?;
        Some(&meanings[meanings.binary_search_by_key(&section, |meaning| meaning.0).unwrap_or(0)].1)
    }
}

/// A `func.func` or `util.func`.
#[derive(Debug)]
pub struct Function {
    /// Its name, without the `@`.
    pub name: String,
    /// Whether it can be called from outside the file.
    pub is_public: bool,
    /// The types of its arguments.
    pub arguments: Vec<Type>,
    /// The types of its results.
    pub results: Vec<Type>,
    /// Where its name is in the source.
    pub span: Range<usize>,
    pub(crate) section: Section,
    /// A function that uses something unsupported keeps the error, so that the rest of its file still runs.
    pub(crate) body: Result<Body>,
}

impl Function {
    /// Fails if the function holds an operation or type that Lanefold does not have.
    pub fn ensure_supported(&self) -> Result<()> {
        self.body.as_ref().map(drop).map_err(Clone::clone)
    }
}

/// A value's number within its function.
pub(crate) type Value = usize;

/// A function's code, and the type of each of its values.
#[derive(Debug)]
pub(crate) struct Body {
    pub region: Region,
    pub types: Vec<Type>,
}

/// A single block, without its terminator.
#[derive(Debug)]
pub(crate) struct Region {
    pub arguments: Vec<Value>,
    pub operations: Vec<Operation>,
    /// What it returns or yields.
    pub results: Vec<Value>,
    /// Where the terminator is.
    pub end: Range<usize>,
}

/// One operation.
#[derive(Debug)]
pub(crate) struct Operation {
    pub name: String,
    pub kind: Kind,
    pub operands: Vec<Value>,
    pub results: Range<Value>,
    pub attributes: Attributes,
    pub region: Option<Region>,
    /// Where its name is.
    pub span: Range<usize>,
}

/// A compile-time value. The large ones are shared, so that an alias costs nothing to use.
#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    /// A flag, or something that has no bearing on the result.
    Other,
    Number(Scalar),
    /// A string, a symbol, or the case of an enumeration.
    Text(Arc<str>),
    List(Arc<[Attribute]>),
    Dictionary(Arc<[(String, Attribute)]>),
    Map(Arc<AffineMap>),
    Dense(Arc<Dense>),
    Type(Type),
    Signature(Arc<(Vec<Type>, Vec<Type>)>),
}

/// A constant tensor.
#[derive(Debug)]
pub(crate) struct Dense {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Elements,
}

/// Where a constant tensor's elements are.
#[derive(Debug)]
pub(crate) enum Elements {
    Splat(Scalar),
    /// Row-major and little-endian.
    Bytes(Arc<Vec<u8>>),
    /// In this resource of the module.
    Resource(Resource),
}

impl Attribute {
    pub fn integer(&self) -> Option<i64> {
        if let Self::Number(number) = self { number.to_i128()?.try_into().ok() } else { None }
    }

    pub fn float(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number.to_f64()) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn list(&self) -> Option<&[Attribute]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn map(&self) -> Option<&AffineMap> {
        if let Self::Map(map) = self { Some(map) } else { None }
    }

    /// A list of integers, or a short constant tensor of them.
    pub fn integers(&self) -> Option<Vec<i64>> {
        let Self::Dense(dense) = self else { return self.list()?.iter().map(Self::integer).collect() };
        let integer = |number| Self::Number(number).integer();
        match (&dense.elements, &dense.shape[..]) {
            (&Elements::Splat(number), &[count @ ..=lanefold_graph::MAX_RANK]) => Some(vec![integer(number)?; count]),
            (Elements::Bytes(bytes), [_]) => bytes
                .chunks(dense.dtype.bytes())
                .map(|bytes| integer(Scalar::from_le_bytes(dense.dtype, bytes)))
                .collect(),
            _ => None,
        }
    }

    /// A list of integers, none negative.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.integers()?.into_iter().map(|integer| integer.try_into().ok()).collect()
    }
}

/// An operation's properties and attributes.
#[derive(Debug, Default)]
pub(crate) struct Attributes(pub Vec<(String, Attribute)>);

impl Attributes {
    pub fn set(&mut self, name: &str, value: Attribute) {
        self.0.push((name.into(), value));
    }

    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().find(|entry| entry.0 == name).map(|entry| &entry.1)
    }

    /// The attribute `name`, if there is one, as `read` makes it out.
    pub fn optional<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Attribute) -> Option<T>) -> Result<Option<T>> {
        let read = |value| read(value).ok_or_else(|| error!(Value, "the attribute `{name}` has an invalid value"));
        self.get(name).map(read).transpose()
    }

    /// The attribute `name`, as `read` makes it out.
    pub fn required<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Attribute) -> Option<T>) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| error!(Value, "the attribute `{name}` is missing"))
    }
}
