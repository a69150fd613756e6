//! Parses numbers and constant tensors. Their type comes after them, and decides what they mean.

use lanefold_graph::{DType, Scalar, check_shape};

use super::Parser;
use super::cursor::Cursor;
use crate::error::{ensure, error};
use crate::ir::{Attribute, Dense, Elements};
use crate::{Result, Type, element_name};

/// Takes the text of a number or a truth value.
fn token<'s>(cursor: &mut Cursor<'s>) -> Result<&'s str> {
    let (rest, sign) = (cursor.rest().as_bytes(), usize::from(cursor.sees("-")));
    if !(rest.get(sign).is_some_and(u8::is_ascii_digit) || cursor.sees("true") || cursor.sees("false")) {
        return Err(cursor.expected("a number"));
    }
    let is_part = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'.';
    let mut length = cursor.measure(sign, is_part);
    if matches!(rest[length - 1..], [b'e' | b'E', b'+' | b'-', ..]) {
        length = cursor.measure(length + 1, is_part);
    }
    Ok(cursor.advance(length))
}

/// Takes a number as a value of `dtype`.
fn scalar(cursor: &mut Cursor, dtype: DType) -> Result<Scalar> {
    let start = cursor.position;
    let (text, name) = (token(cursor)?, element_name(dtype));
    let width = if dtype == DType::Bool { 1 } else { 8 * dtype.bytes() };
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let integer = match (digits.strip_prefix("0x"), text) {
        (Some(hex), _) => i128::from_str_radix(hex, 16).ok(),
        (None, _) if dtype.is_float() => None,
        (None, "true" | "false") if dtype == DType::Bool => Some((text == "true").into()),
        (None, _) => digits.parse().ok(),
    };
    // An integer has no sign of its own, so it may be written either way.
    let fits = |integer: &i128| (-1 << (width - 1)..1 << width).contains(integer);
    let value = match integer.map(|integer| sign * integer).filter(fits) {
        Some(bits) if dtype.is_float() => (sign > 0).then_some(Scalar { dtype, bits: bits as u64 }),
        Some(integer) => Some(Scalar::from_i128(dtype, integer)),
        None if dtype.is_float() && text.contains('.') => text.parse().ok().map(|value| Scalar::from_f64(dtype, value)),
        None => None,
    };
    value.ok_or_else(|| {
        let span = cursor.since(start);
        let needs_point = dtype.is_float() && text.parse::<f64>().is_ok();
        let remedy = if needs_point { "; a float needs a decimal point" } else { "" };
        error!(Type, "`{}` is not a value of type {name}{remedy}", cursor.quote(span.clone())).at(span)
    })
}

/// Takes nested lists of numbers that have exactly `shape`, as little-endian bytes.
fn nested_lists(cursor: &mut Cursor, dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
    let ty = || Type::of(dtype, shape);
    // Where each open list starts, and how many items it has so far.
    let (mut bytes, mut open) = (Vec::new(), Vec::new());
    loop {
        if open.len() < shape.len() {
            open.push((cursor.position, 0));
            cursor.expect("[").map_err(|error| crate::Error { message: format!("{error} for {}", ty()), ..error })?;
            if !cursor.sees("]") {
                continue;
            }
        } else {
            bytes.extend(scalar(cursor, dtype)?.le_bytes());
            let Some((_, count)) = open.last_mut() else { return Ok(bytes) };
            *count += 1;
        }
        while !cursor.eat(",") {
            cursor.expect("]")?;
            let ((start, count), needed) = (open.pop().unwrap_or_default(), shape[open.len()]);
            if count != needed {
                let error = error!(Value, "this list has {count} items, but {} has {needed} there", ty());
                return Err(error.at(start..start + 1));
            }
            let Some((_, count)) = open.last_mut() else { return Ok(bytes) };
            *count += 1;
        }
    }
}

impl Parser<'_> {
    /// A number with or without its type.
    pub(super) fn number(&mut self) -> Result<Attribute> {
        let mut start = self.cursor.clone();
        let usual = match token(&mut self.cursor)? {
            "true" | "false" => DType::Bool,
            text if text.contains('.') => DType::F64,
            _ => DType::I64,
        };
        Ok(match if self.cursor.eat(":") { self.ty()? } else { Type::Scalar(usual) } {
            Type::Scalar(dtype) => Attribute::Number(scalar(&mut start, dtype)?),
            unsupported @ Type::Unsupported(_) => Attribute::Type(unsupported),
            ty => {
                return Err(
                    error!(Type, "a number cannot be a {ty}; write dense<...>").at(self.cursor.since(start.position))
                );
            }
        })
    }

    /// `"0x..."`.
    pub(super) fn hex_blob(&mut self) -> Result<Vec<u8>> {
        let start = self.cursor.position;
        let digits = self.cursor.string()?.strip_prefix("0x");
        let bytes = digits.and_then(|digits| faster_hex::hex_decode_vec(digits.as_bytes()).ok());
        bytes.ok_or_else(|| error!(Value, "expected `0x` and pairs of hex digits in this string").at(start..start + 1))
    }

    /// What follows `dense`.
    pub(super) fn dense(&mut self) -> Result<Attribute> {
        let (start, mut contents) = (self.cursor.position, self.cursor.clone());
        contents.expect("<")?;
        let blob = if contents.sees("\"") {
            self.cursor = contents.clone();
            let blob = self.hex_blob()?;
            self.cursor.expect(">")?;
            Some(blob)
        } else {
            self.cursor.skip_brackets()?;
            None
        };
        self.typed_elements(|dtype, shape| {
            let count: usize = shape.iter().product();
            if let Some(blob) = blob {
                return blob_elements(blob, dtype, count).map_err(|error| error.at(start..start + 1));
            }
            let elements = match contents.peek() {
                Some(b'>') if count == 0 => Elements::Bytes(Default::default()),
                Some(b'[') => Elements::Bytes(nested_lists(&mut contents, dtype, shape)?.into()),
                _ => Elements::Splat(scalar(&mut contents, dtype)?),
            };
            contents.expect(">")?;
            Ok(elements)
        })
    }

    /// What follows `dense_resource`.
    pub(super) fn dense_resource(&mut self) -> Result<Attribute> {
        self.cursor.expect("<")?;
        let name = self.cursor.word_or_string("the name of a resource")?;
        let resource = (name.into(), self.cursor.splits);
        self.cursor.expect(">")?;
        self.typed_elements(|_, _| Ok(Elements::Resource(resource)))
    }

    /// Takes `: type`, and makes a constant of it. One of an unsupported type is only that type.
    fn typed_elements(&mut self, elements: impl FnOnce(DType, &[usize]) -> Result<Elements>) -> Result<Attribute> {
        self.cursor.expect(":")?;
        let start = self.cursor.position;
        let ty = self.shaped_type(&["tensor", "vector"])?;
        let span = self.cursor.since(start);
        let (dtype, shape) = match (&ty, ty.static_shape()) {
            (Type::Unsupported(_), _) => return Ok(Attribute::Type(ty)),
            (&Type::Tensor(dtype, _), Some(shape)) => (dtype, shape),
            _ => return Err(error!(Type, "a dense constant needs a tensor type with no `?`, not {ty}").at(span)),
        };
        check_shape("dense", dtype, &shape).map_err(|error| crate::Error::from(error).at(span))?;
        Ok(Attribute::Dense(Dense { elements: elements(dtype, &shape)?, dtype, shape }.into()))
    }
}

/// The elements in a blob, which may hold all of them, one for all, or for `i1` a bit for each.
fn blob_elements(mut blob: Vec<u8>, dtype: DType, count: usize) -> Result<Elements> {
    if dtype == DType::Bool {
        let is_packed = blob.len() != count && blob.len() == count.div_ceil(8);
        let flag = |at: usize| if is_packed { blob[at / 8] >> (at % 8) & 1 } else { blob[at].min(1) };
        blob = (0..if is_packed { count } else { blob.len() }).map(flag).collect();
    }
    if blob.len() == dtype.bytes() {
        return Ok(Elements::Splat(Scalar::from_le_bytes(dtype, &blob)));
    }
    let (found, needed) = (blob.len(), count * dtype.bytes());
    ensure!(found == needed, Value, "this constant has {found} bytes, but its type needs {needed}");
    Ok(Elements::Bytes(blob.into()))
}
