//! Parses a file by recursive descent. This module reads what stands outside functions.

mod affine;
mod attribute;
mod cursor;
mod custom;
mod literal;
mod operation;
mod syntax;
mod types;

use std::ops::Range;
use std::sync::Arc;

use lanefold_graph::ErrorKind;
use rustc_hash::FxHashMap;

use self::cursor::Cursor;
use self::operation::{Parameter, Scopes};
use crate::error::{ensure, error};
use crate::ir::{Attribute, Attributes, Body, Section, Symbol};
use crate::{Function, MAX_NESTING, Module, Result, Type};

/// The bytes of alignment that open a resource's blob.
const RESOURCE_HEADER: usize = 4;

struct Parser<'s> {
    cursor: Cursor<'s>,
    module: Module,
    /// Each alias's value, and how deeply that nests.
    attribute_aliases: FxHashMap<&'s str, (Attribute, usize)>,
    type_aliases: FxHashMap<&'s str, Type>,
    /// The values of the function that is being read.
    scopes: Scopes<'s>,
    /// How many `module` operations have been opened.
    modules: usize,
    /// The nesting here, and the most since the last alias began.
    depth: usize,
    deepest: usize,
}

impl Module {
    /// Reads a file. A function that uses something unsupported fails only when it is lowered.
    pub fn parse(source: &str) -> Result<Self> {
        let (module, attribute_aliases, type_aliases, scopes) = Default::default();
        let cursor = Cursor::new(source);
        let mut parser =
            Parser { cursor, module, attribute_aliases, type_aliases, scopes, modules: 0, depth: 0, deepest: 0 };
        while parser.cursor.peek().is_some() {
            parser.item().map_err(|error| error.at(parser.cursor.end..parser.cursor.end))?;
        }
        Ok(parser.module)
    }
}

impl<'s> Parser<'s> {
    /// Runs `parse` one level further in.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.reach(self.depth + 1)?;
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn reach(&mut self, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_NESTING, Limit, "nesting is past the limit of {MAX_NESTING} levels");
        self.deepest = self.deepest.max(depth);
        Ok(())
    }

    /// One or more items with commas between them.
    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.cursor.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between two brackets.
    fn bracketed<T>(&mut self, open: &str, close: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.cursor.expect(open)?;
        let items = if self.cursor.sees(close) { Vec::new() } else { self.separated(item)? };
        self.cursor.expect(close)?;
        Ok(items)
    }

    fn section(&self) -> Section {
        self.modules + self.cursor.splits
    }

    fn item(&mut self) -> Result<()> {
        if self.cursor.eat("{-#") {
            self.separated(|parser| parser.resource())?;
            return self.cursor.expect("#-}");
        }
        if let Some(name) = self.cursor.name(b'#') {
            self.cursor.expect("=")?;
            self.deepest = self.depth;
            let value = self.attribute()?;
            self.attribute_aliases.insert(name, (value, self.deepest - self.depth));
            return Ok(());
        }
        if let Some(name) = self.cursor.name(b'!') {
            self.cursor.expect("=")?;
            self.cursor.eat("type");
            let ty = self.ty()?;
            self.type_aliases.insert(name, ty);
            return Ok(());
        }
        let (start, is_generic) = (self.cursor.position, self.cursor.sees("\""));
        let name = self.cursor.word_or_string("a function or a module")?;
        let span = self.cursor.since(start);
        match (name, is_generic) {
            ("module" | "builtin.module", false) => {
                if self.cursor.sees("@") {
                    self.cursor.symbol()?;
                }
                self.keyword_attributes()?;
                self.module_body()?;
            }
            ("func.func" | "util.func" | "func", false) => self.function()?,
            ("util.global", false) => self.global()?,
            ("builtin.module" | "func.func" | "util.func" | "util.global", true) => self.generic_item(name, span)?,
            _ if name.contains('.') => {
                return Err(error!(Unsupported, "{name}: this operation is not supported outside a function").at(span));
            }
            _ => return Err(error!(Value, "expected a function or a module, but found `{name}`").at(span)),
        }
        self.cursor.skip_location()
    }

    fn module_body(&mut self) -> Result<()> {
        self.modules += 1;
        self.cursor.expect("{")?;
        if self.cursor.name(b'^').is_some() {
            self.cursor.expect(":")?;
        }
        while !self.cursor.eat("}") {
            self.nested(Self::item)?;
        }
        Ok(())
    }

    /// Skips `attributes {...}`.
    fn keyword_attributes(&mut self) -> Result<()> {
        if self.cursor.eat("attributes") { self.cursor.skip_group("{") } else { Ok(()) }
    }

    fn visibility(&mut self) -> bool {
        self.cursor.eat("public") || !(self.cursor.eat("private") || self.cursor.eat("nested"))
    }

    fn function(&mut self) -> Result<()> {
        let (section, is_public, start) = (self.section(), self.visibility(), self.cursor.position);
        let name = self.cursor.symbol()?.to_owned();
        let span = self.cursor.since(start);
        let parameters = self.bracketed("(", ")", Self::parameter)?;
        let results = match self.cursor.eat("->") {
            true if self.cursor.sees("(") => self.bracketed("(", ")", |parser| Ok(parser.parameter()?.ty))?,
            true => vec![self.ty()?],
            false => Vec::new(),
        };
        self.keyword_attributes()?;
        if !self.cursor.sees("{") || self.cursor.sees("{-#") {
            let is_declaration = !is_public || parameters.first().is_some_and(|first| first.name.is_none());
            return if is_declaration { Ok(()) } else { Err(self.cursor.expected("`{`")) };
        }
        let arguments = parameters.iter().map(|parameter| parameter.ty.clone()).collect();
        let body = self.body(parameters)?;
        self.add_function(Function { name, is_public, arguments, results, span, section, body })
    }

    /// A function's body, or within that the reason why it is unsupported.
    fn body(&mut self, parameters: Vec<Parameter<'s>>) -> Result<Result<Body>> {
        let start = self.cursor.clone();
        let region = self.region(parameters);
        let types = std::mem::take(&mut self.scopes).types;
        match region {
            Ok(region) => Ok(Ok(Body { region, types })),
            Err(error) if error.kind == ErrorKind::Unsupported => {
                self.cursor = start;
                self.cursor.skip_brackets().map_err(|_| error.clone())?;
                Ok(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    fn add_function(&mut self, function: Function) -> Result<()> {
        if let Ok(Body { region, types }) = &function.body {
            for (values, stated, what) in
                [(&region.arguments, &function.arguments, "takes"), (&region.results, &function.results, "returns")]
            {
                let found: Vec<&Type> = values.iter().map(|&value| &types[value]).collect();
                if !found.iter().copied().eq(stated) {
                    let (name, found, stated) = (&function.name, Type::list(found), Type::list(stated));
                    let error = error!(Type, "@{name} {what} {found}, but its signature has {stated}");
                    return Err(error.at(region.end.clone()));
                }
            }
        }
        let symbol = Symbol::Function(self.module.functions.len());
        self.add_symbol(&function.name, function.section, symbol, function.span.clone())?;
        self.module.functions.push(function);
        Ok(())
    }

    fn add_symbol(&mut self, name: &str, section: Section, symbol: Symbol, span: Range<usize>) -> Result<()> {
        let meanings = self.module.symbols.entry(name.into()).or_default();
        if meanings.last().is_some_and(|last| last.0 == section) {
            return Err(error!(Value, "@{name} is defined twice").at(span));
        }
        meanings.push((section, symbol));
        Ok(())
    }

    fn global(&mut self) -> Result<()> {
        self.visibility();
        self.cursor.eat("mutable");
        let (section, start) = (self.section(), self.cursor.position);
        let name = self.cursor.symbol()?;
        let span = self.cursor.since(start);
        self.cursor.skip_group("<")?;
        self.cursor.skip_group("{")?;
        let stated = if self.cursor.eat(":") { Some(self.ty()?) } else { None };
        let initial = if self.cursor.eat("=") { Some(self.attribute()?) } else { None };
        let ty = match (stated, &initial) {
            (Some(ty), _) => ty,
            (None, Some(Attribute::Dense(dense))) => Type::of(dense.dtype, &dense.shape),
            (None, Some(Attribute::Number(number))) => Type::Scalar(number.dtype),
            (None, Some(_)) => Type::Unsupported(format!("of @{name}")),
            (None, None) => return Err(self.cursor.expected("`:` or `=`")),
        };
        self.add_symbol(name, section, Symbol::Global { ty, initial }, span)
    }

    /// A module, function or global in generic form, after its quoted name.
    fn generic_item(&mut self, name: &str, span: Range<usize>) -> Result<()> {
        let (section, mut attributes, mut body) = (self.section(), Attributes::default(), None);
        self.cursor.expect("(")?;
        self.cursor.expect(")")?;
        self.properties(&mut attributes)?;
        if self.cursor.eat("(") {
            if name == "builtin.module" {
                self.module_body()?;
            } else if !self.eat_empty_region() {
                body = Some(self.body(Vec::new())?);
            }
            self.cursor.expect(")")?;
        }
        self.dictionary(&mut attributes)?;
        self.cursor.expect(":")?;
        self.signature()?;

        let within = |error: crate::Error| error.within(name, &span);
        let symbol = || attributes.required("sym_name", Attribute::text).map_err(within);
        if name == "util.global" {
            let ty = attributes.required("type", |ty| if let Attribute::Type(ty) = ty { Some(ty) } else { None });
            let (ty, initial) = (ty.map_err(within)?.clone(), attributes.get("initial_value").cloned());
            return self.add_symbol(symbol()?, section, Symbol::Global { ty, initial }, span.clone());
        }
        let Some(body) = body else { return Ok(()) };
        let signature =
            |value: &Attribute| if let Attribute::Signature(types) = value { Some(types.clone()) } else { None };
        let (arguments, results) =
            Arc::unwrap_or_clone(attributes.required("function_type", signature).map_err(within)?);
        let is_public = attributes.get("sym_visibility").and_then(Attribute::text).is_none_or(|text| text == "public");
        let name = symbol()?.into();
        self.add_function(Function { name, is_public, arguments, results, span, section, body })
    }

    fn eat_empty_region(&mut self) -> bool {
        let mut ahead = self.cursor.clone();
        let is_empty = ahead.eat("{") && ahead.eat("}");
        if is_empty {
            self.cursor = ahead;
        }
        is_empty
    }

    /// One entry of the closing `{-# ... #-}`: a group of entries, a blob, or a setting for some other tool.
    fn resource(&mut self) -> Result<()> {
        let name = self.cursor.word_or_string("the name of a resource")?;
        self.cursor.expect(":")?;
        if self.cursor.sees("{") {
            self.nested(|parser| parser.bracketed("{", "}", Self::resource))?;
        } else if self.cursor.sees("\"0x") {
            let (splits, mut bytes) = (self.cursor.splits, self.hex_blob()?);
            bytes.drain(..RESOURCE_HEADER.min(bytes.len()));
            self.module.resources.insert((name.into(), splits), bytes.into());
        } else {
            self.cursor.word_or_string("a resource")?;
        }
        Ok(())
    }
}
