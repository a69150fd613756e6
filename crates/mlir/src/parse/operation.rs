//! Parses regions and operations in generic form, and resolves the names of values.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Parser;
use crate::error::{ensure, error};
use crate::ir::{Attributes, Operation, Region, Value};
use crate::ops::Kind;
use crate::{Result, Type};

/// An argument of a function or block.
pub(super) struct Parameter<'s> {
    pub name: Option<&'s str>,
    pub ty: Type,
    pub span: Range<usize>,
}

/// The values of one function.
#[derive(Default)]
pub(super) struct Scopes<'s> {
    pub types: Vec<Type>,
    /// For each open region, the values under each name.
    names: Vec<FxHashMap<&'s str, Range<Value>>>,
}

impl<'s> Scopes<'s> {
    /// Numbers new values, and refuses a type that Lanefold does not have.
    pub fn create(&mut self, types: impl IntoIterator<Item = Type>) -> Result<Range<Value>> {
        let first = self.types.len();
        for ty in types {
            ty.ensure_supported()?;
            self.types.push(ty);
        }
        Ok(first..self.types.len())
    }

    fn bind(&mut self, name: &'s str, values: Range<Value>) -> Result<()> {
        let innermost = self.names.last_mut().expect("values are defined inside a region");
        ensure!(innermost.insert(name, values).is_none(), Value, "{name} is defined twice");
        Ok(())
    }
}

/// The parts of an operation, as they are read.
#[derive(Default)]
pub(super) struct Draft {
    pub operands: Vec<Value>,
    pub results: Vec<Type>,
    pub attributes: Attributes,
    pub region: Option<Region>,
}

impl<'s> Parser<'s> {
    /// `%name: type`, or the type alone.
    pub(super) fn parameter(&mut self) -> Result<Parameter<'s>> {
        let name = self.cursor.name(b'%');
        if name.is_some() {
            self.cursor.expect(":")?;
        }
        let start = self.cursor.position;
        let ty = self.ty()?;
        let span = self.cursor.since(start);
        self.cursor.skip_group("{")?;
        self.cursor.skip_location()?;
        Ok(Parameter { name, ty, span })
    }

    /// A block in braces, whose arguments are `parameters` unless it has a label that lists them.
    pub(super) fn region(&mut self, mut parameters: Vec<Parameter<'s>>) -> Result<Region> {
        self.cursor.expect("{")?;
        if self.cursor.name(b'^').is_some() {
            if self.cursor.sees("(") {
                parameters = self.bracketed("(", ")", Self::parameter)?;
            }
            self.cursor.expect(":")?;
        }
        self.scopes.names.push(FxHashMap::default());
        let mut arguments = Vec::new();
        for Parameter { name, ty, span } in parameters {
            let name = name.ok_or_else(|| error!(Value, "this argument needs a name").at(span.clone()))?;
            let values = self.scopes.create([ty]).map_err(|error| error.at(span.clone()))?;
            arguments.push(values.start);
            self.scopes.bind(name, values).map_err(|error| error.at(span))?;
        }
        let mut operations = Vec::new();
        let terminator = loop {
            if self.cursor.sees("}") {
                return Err(self.cursor.expected("`return` or a `yield`"));
            }
            let operation = self.nested(Self::operation)?;
            if operation.kind == Kind::Terminator {
                break operation;
            }
            operations.push(operation);
        };
        self.scopes.names.pop();
        self.cursor.expect("}")?;
        Ok(Region { arguments, operations, results: terminator.operands, end: terminator.span })
    }

    fn operation(&mut self) -> Result<Operation> {
        let mut names = Vec::new();
        if self.cursor.sees("%") {
            names = self.separated(Self::result_name)?;
            self.cursor.expect("=")?;
        }
        let (start, is_generic) = (self.cursor.position, self.cursor.sees("\""));
        let name = self.cursor.word_or_string("an operation")?;
        let span = self.cursor.since(start);
        let within = |error: crate::Error| error.within(name, &span);
        let kind = Kind::named(name).ok_or_else(|| within(error!(Unsupported, "this operation is not supported")))?;
        let mut draft = Draft::default();
        if is_generic { self.generic_form(&mut draft) } else { self.custom_form(kind, &mut draft) }.map_err(within)?;
        self.cursor.skip_location()?;

        let Draft { operands, results, attributes, region } = draft;
        let results = self.scopes.create(results).map_err(within)?;
        let named = names.iter().fold(0, |total: usize, name| total.saturating_add(name.1));
        if !names.is_empty() && named != results.len() {
            return Err(within(error!(Value, "gives {} results, but {named} are named", results.len())));
        }
        let mut next = results.start;
        for (name, count, span) in names {
            self.scopes.bind(name, next..next + count).map_err(|error| error.at(span))?;
            next += count;
        }
        Ok(Operation { name: name.into(), kind, operands, results, attributes, region, span })
    }

    /// `%name` or `%name:count`.
    fn result_name(&mut self) -> Result<(&'s str, usize, Range<usize>)> {
        let start = self.cursor.position;
        let name = self.cursor.name(b'%').ok_or_else(|| self.cursor.expected("the name of a result"))?;
        let count = if self.cursor.eat(":") { self.cursor.unsigned()? } else { 1 };
        Ok((name, count, self.cursor.since(start)))
    }

    /// `%name` or `%name#number`.
    pub(super) fn operand(&mut self) -> Result<Value> {
        let start = self.cursor.position;
        let name = self.cursor.name(b'%').ok_or_else(|| self.cursor.expected("a value such as `%0`"))?;
        let is_numbered = self.cursor.position == self.cursor.end && self.cursor.eat("#");
        let number = if is_numbered { self.cursor.unsigned()? } else { 0 };
        let values = self.scopes.names.iter().rev().find_map(|names| names.get(name));
        values.and_then(|values| values.clone().nth(number)).ok_or_else(|| {
            let span = self.cursor.since(start);
            error!(Value, "{} is not defined", self.cursor.quote(span.clone())).at(span)
        })
    }

    /// Checks that `values` have the types that were read since `start`.
    pub(super) fn confirm_types(&self, values: &[Value], stated: &[Type], start: usize) -> Result<()> {
        let found = values.iter().map(|&value| &self.scopes.types[value]);
        if found.clone().eq(stated) {
            return Ok(());
        }
        stated.iter().try_for_each(Type::ensure_supported)?;
        let error = match (values, stated) {
            (&[value], [stated]) => error!(Type, "the operand is a {}, not a {stated}", self.scopes.types[value]),
            _ => error!(Type, "the operands are {}, not {}", Type::list(found), Type::list(stated)),
        };
        Err(error.at(self.cursor.since(start)))
    }

    /// `(operand types) -> result types`.
    pub(super) fn functional_type(&mut self, draft: &mut Draft) -> Result<()> {
        let (start, operands);
        (start, (operands, draft.results)) = (self.cursor.position, self.signature()?);
        self.confirm_types(&draft.operands, &operands, start)
    }

    /// What follows a quoted name: `(operands) <{properties}> ({region}) {attributes} : signature`.
    fn generic_form(&mut self, draft: &mut Draft) -> Result<()> {
        draft.operands = self.bracketed("(", ")", Self::operand)?;
        self.properties(&mut draft.attributes)?;
        if self.cursor.eat("(") {
            draft.region = Some(self.region(Vec::new())?);
            self.cursor.expect(")")?;
        }
        self.dictionary(&mut draft.attributes)?;
        self.cursor.expect(":")?;
        self.functional_type(draft)
    }
}
