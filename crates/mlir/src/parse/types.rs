//! Parses types.

use lanefold_graph::MAX_RANK;

use super::Parser;
use crate::error::{ensure, error};
use crate::{Result, Type, element_type};

/// Whether `name` is one of MLIR's own types, which need not be one that Lanefold has.
pub(super) fn is_builtin(name: &str) -> bool {
    let width = ["i", "si", "ui", "f", "bf", "tf"].into_iter().filter_map(|prefix| name.strip_prefix(prefix));
    matches!(name, "tensor" | "vector" | "memref" | "complex" | "tuple" | "index" | "none")
        || width.into_iter().any(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
}

impl Parser<'_> {
    /// The type of a value.
    pub(super) fn ty(&mut self) -> Result<Type> {
        self.shaped_type(&["tensor"])
    }

    /// A type, with each of `containers` read as a tensor.
    pub(super) fn shaped_type(&mut self, containers: &[&str]) -> Result<Type> {
        let start = self.cursor.position;
        if let Some(name) = self.cursor.name(b'!') {
            if !name.contains('.') && !self.cursor.sees("<") {
                let undefined = || error!(Value, "the type {name} is not defined").at(self.cursor.since(start));
                return self.type_aliases.get(name).cloned().ok_or_else(undefined);
            }
            self.cursor.skip_group("<")?;
            return Ok(if name == "!util.ptr" { Type::Pointer } else { Type::Unsupported(name.into()) });
        }
        let before = self.cursor.clone();
        let name = self.cursor.word().filter(|name| is_builtin(name)).ok_or_else(|| before.expected("a type"))?;
        if containers.contains(&name) && !self.cursor.sees("<*") {
            return self.nested(Self::tensor_type).map_err(|error| error.at(self.cursor.since(start)));
        }
        self.cursor.skip_group("<")?;
        let unsupported = || Type::Unsupported(self.cursor.quote(self.cursor.since(start)));
        Ok(element_type(name).map_or_else(unsupported, Type::Scalar))
    }

    fn tensor_type(&mut self) -> Result<Type> {
        self.cursor.expect("<")?;
        let mut extents = Vec::new();
        while self.cursor.peek().is_some_and(|next| next == b'?' || next.is_ascii_digit()) {
            ensure!(extents.len() < MAX_RANK, Limit, "the rank of this tensor is past the limit of {MAX_RANK}");
            extents.push(if self.cursor.eat("?") { None } else { Some(self.cursor.unsigned()?) });
            if self.cursor.peek() != Some(b'x') {
                return Err(self.cursor.expected("`x` and an element type"));
            }
            self.cursor.advance(1);
        }
        let element = self.ty()?;
        if self.cursor.eat(",") {
            self.attribute()?;
        }
        self.cursor.expect(">")?;
        Ok(match element {
            Type::Scalar(dtype) => Type::Tensor(dtype, extents),
            Type::Unsupported(_) => element,
            _ => return Err(error!(Type, "a tensor cannot hold {element}")),
        })
    }

    /// What follows `->`: types with or without parentheses.
    pub(super) fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.cursor.sees("(") { self.bracketed("(", ")", Self::ty) } else { self.separated(Self::ty) }
    }

    /// `(arguments) -> results`.
    pub(super) fn signature(&mut self) -> Result<(Vec<Type>, Vec<Type>)> {
        let arguments = self.bracketed("(", ")", Self::ty)?;
        self.cursor.expect("->")?;
        Ok((arguments, if self.cursor.sees("(") { self.result_types()? } else { vec![self.ty()?] }))
    }
}
