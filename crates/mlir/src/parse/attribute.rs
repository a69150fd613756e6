//! Parses attributes, and skips those that have no bearing on a result.

use super::Parser;
use super::types::is_builtin;
use crate::Result;
use crate::error::error;
use crate::ir::{Attribute, Attributes};

impl Parser<'_> {
    pub(super) fn attribute(&mut self) -> Result<Attribute> {
        self.nested(Self::unnested_attribute)
    }

    fn unnested_attribute(&mut self) -> Result<Attribute> {
        let before = self.cursor.clone();
        Ok(match self.cursor.peek().unwrap_or_default() {
            b'"' => Attribute::Text(self.cursor.string()?.into()),
            b'[' => Attribute::List(self.bracketed("[", "]", Self::attribute)?.into()),
            b'{' => Attribute::Dictionary(self.bracketed("{", "}", Self::named_attribute)?.into()),
            b'(' => Attribute::Signature(self.signature()?.into()),
            b'!' => Attribute::Type(self.ty()?),
            b'#' => self.alias_or_dialect_attribute()?,
            b'-' | b'0'..=b'9' => self.number()?,
            b'@' => {
                let name = self.cursor.symbol()?;
                while self.cursor.eat("::") {
                    self.cursor.symbol()?;
                }
                Attribute::Text(name.into())
            }
            _ if self.cursor.sees("true") || self.cursor.sees("false") => self.number()?,
            _ => match self.cursor.word().unwrap_or_default() {
                "affine_map" => Attribute::Map(self.affine_map()?.into()),
                "dense" => self.dense()?,
                "dense_resource" => self.dense_resource()?,
                "array" => self.array()?,
                "unit" => Attribute::Other,
                "loc" => self.cursor.skip_group("(").map(|()| Attribute::Other)?,
                "affine_set" | "strided" => self.cursor.skip_group("<").map(|()| Attribute::Other)?,
                name if is_builtin(name) => {
                    self.cursor = before;
                    Attribute::Type(self.ty()?)
                }
                _ => return Err(before.expected("an attribute")),
            },
        })
    }

    fn alias_or_dialect_attribute(&mut self) -> Result<Attribute> {
        let start = self.cursor.position;
        let name = self.cursor.name(b'#').ok_or_else(|| self.cursor.expected("an attribute"))?;
        if !name.contains('.') && !self.cursor.sees("<") {
            let undefined = || error!(Value, "the attribute {name} is not defined").at(self.cursor.since(start));
            let (value, depth) = self.attribute_aliases.get(name).cloned().ok_or_else(undefined)?;
            return self.reach(self.depth + depth - 1).map(|()| value);
        }
        let value = self.enumeration_case()?;
        if self.cursor.eat(":") {
            self.ty()?;
        }
        Ok(value)
    }

    /// `<word>`. Anything else in angle brackets is skipped.
    pub(super) fn enumeration_case(&mut self) -> Result<Attribute> {
        let mut ahead = self.cursor.clone();
        let case = ahead.eat("<").then(|| ahead.word()).flatten().filter(|_| ahead.sees(">"));
        self.cursor.skip_group("<")?;
        Ok(case.map_or(Attribute::Other, |case| Attribute::Text(case.into())))
    }

    /// What follows `array`: `<i64: 1, 2>`.
    fn array(&mut self) -> Result<Attribute> {
        self.cursor.expect("<")?;
        self.ty()?;
        let items = if self.cursor.eat(":") { self.separated(Self::number)? } else { Vec::new() };
        self.cursor.expect(">")?;
        Ok(Attribute::List(items.into()))
    }

    /// `name = value`, or a name alone.
    pub(super) fn named_attribute(&mut self) -> Result<(String, Attribute)> {
        let name = self.cursor.word_or_string("the name of an attribute")?;
        Ok((name.into(), if self.cursor.eat("=") { self.attribute()? } else { Attribute::Other }))
    }

    /// Adds `{name = value, ...}` to `attributes`, if it is next.
    pub(super) fn dictionary(&mut self, attributes: &mut Attributes) -> Result<()> {
        if self.cursor.sees("{") {
            attributes.0.extend(self.bracketed("{", "}", Self::named_attribute)?);
        }
        Ok(())
    }

    /// Adds `<{name = value, ...}>` or `<name = value, ...>` to `attributes`, if it is next.
    pub(super) fn properties(&mut self, attributes: &mut Attributes) -> Result<()> {
        if self.cursor.eat("<") {
            if self.cursor.sees("{") {
                self.dictionary(attributes)?;
            } else {
                attributes.0.extend(self.separated(Self::named_attribute)?);
            }
            self.cursor.expect(">")?;
        }
        Ok(())
    }
}
