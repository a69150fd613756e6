//! Arrays as text, as IREE's tools write them: `2x2xf32=[1 2][3 4]`.

use anyhow::{Context, Result, ensure};
use lanefold::DType;
use lanefold::check::Tensor;
use lanefold_graph::Scalar;
use lanefold_mlir::{element_name, element_type};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::{Array, Contents};

const SIGNIFICANT_DIGITS: i32 = 6;

/// `2x3xf32`.
pub fn type_name(dtype: DType, shape: &[usize]) -> String {
    shape.iter().map(|extent| format!("{extent}x")).chain([element_name(dtype).into()]).collect()
}

/// A blank array of the type `2x3xf32`.
pub(super) fn parse_type(text: &str) -> Result<Array> {
    let (mut shape, mut rest) = (Vec::new(), text.trim());
    while let Some((extent, after)) = rest.split_once('x')
        && let Ok(extent) = extent.parse()
    {
        shape.push(extent);
        rest = after;
    }
    let dtype = element_type(rest).with_context(|| {
        match rest.starts_with(['i', 'f', 'u', 's', 'b']) && !rest.contains('.') {
            true => format!("the type {rest} is not supported; use {}", DType::ALL.map(element_name).join(", ")),
            false => "expected a type and values such as 2x3xf32=1, or @ and a file's name".into(),
        }
    })?;
    Ok(Array::new(dtype, &shape, Contents::Blank)?)
}

/// The text of each element.
pub(super) fn elements(text: &str) -> impl Iterator<Item = &str> {
    text.split(|next: char| next.is_whitespace() || matches!(next, ',' | '[' | ']')).filter(|piece| !piece.is_empty())
}

pub(super) fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok()
}

/// `array` with the elements in `text`: all of them, or one for all.
pub(super) fn with_elements(array: Array, text: &str) -> Result<Array> {
    let (dtype, mut bytes) = (array.dtype, Vec::new());
    for element in elements(text) {
        let value = scalar(element, dtype)
            .with_context(|| format!("`{element}` is not a value of type {}", element_name(dtype)))?;
        bytes.extend(value.le_bytes());
    }
    let (found, needed) = (bytes.len() / dtype.bytes(), array.size() / dtype.bytes());
    let ty = type_name(dtype, &array.shape);
    ensure!(found == 1 || found == needed, "a {ty} needs {needed} values or one for all, but there are {found}");
    Ok(Array { contents: Contents::Bytes(bytes), ..array })
}

fn scalar(text: &str, dtype: DType) -> Option<Scalar> {
    if dtype.is_float() {
        // Going through `f64` could round twice.
        let value = if dtype == DType::F32 { text.parse::<f32>().ok()?.into() } else { text.parse().ok()? };
        return Some(Scalar::from_f64(dtype, value));
    }
    let value: i128 = match (text, text.strip_prefix("0x")) {
        ("true" | "false", _) if dtype == DType::Bool => (text == "true").into(),
        (_, Some(hex)) => i128::from_str_radix(hex, 16).ok()?,
        _ => text.parse().ok()?,
    };
    let range = dtype.range()?;
    // A signless integer may be written as an unsigned one.
    (*range.start()..=range.end() - range.start()).contains(&value).then(|| Scalar::from_i128(dtype, value))
}

/// `tensor` with at most `limit` of its elements.
pub fn format(tensor: &Tensor, limit: usize) -> String {
    let mut text = type_name(tensor.dtype, &tensor.shape) + "=";
    format_block(&mut text, tensor, &tensor.shape, 0, limit);
    text
}

/// Appends the block of this shape that starts at element `first`.
fn format_block(text: &mut String, tensor: &Tensor, shape: &[usize], first: usize, limit: usize) {
    if let [count, inner @ ..] = shape
        && !inner.is_empty()
    {
        let step: usize = inner.iter().product();
        for number in 0..*count {
            if first + number * step >= limit || number >= limit {
                return text.push_str("[...]");
            }
            text.push('[');
            format_block(text, tensor, inner, first + number * step, limit);
            text.push(']');
        }
        return;
    }
    let end = first + shape.first().unwrap_or(&1);
    let shown: Vec<String> = (first..end.min(limit)).map(|flat| format_element(tensor.scalar(flat))).collect();
    *text += &shown.join(" ");
    *text += if end > limit { "..." } else { "" };
}

/// A float comes out as C's `%G` prints it.
fn format_element(value: Scalar) -> String {
    let number = match value.to_i128() {
        Some(flag) if value.dtype == DType::Bool => return format!("{flag:02}"),
        Some(integer) => return integer.to_string(),
        None => value.to_f64(),
    };
    let scientific = format!("{number:.*e}", SIGNIFICANT_DIGITS as usize - 1);
    let Some((digits, Ok(exponent))) = scientific.split_once('e').map(|(digits, it)| (digits, it.parse::<i32>()))
    else {
        return scientific.to_uppercase();
    };
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    if (-4..SIGNIFICANT_DIGITS).contains(&exponent) {
        trimmed(&format!("{number:.*}", (SIGNIFICANT_DIGITS - 1 - exponent) as usize))
    } else {
        format!("{}E{exponent:+03}", trimmed(digits))
    }
}

/// A tensor's elements as a JSON list in row-major order. JSON has no NaN or infinity, so those are strings.
pub struct JsonValues<'a>(pub &'a Tensor);

impl Serialize for JsonValues<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let element = |value: Scalar| match value.to_i128() {
            Some(flag) if value.dtype == DType::Bool => json!(flag != 0),
            Some(integer) => json!(integer),
            None if value.to_f64().is_finite() => json!(value.to_f64()),
            None => json!(value.to_string().to_lowercase()),
        };
        serializer.collect_seq((0..self.0.len()).map(|flat| element(self.0.scalar(flat))))
    }
}
