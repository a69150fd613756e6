//! The `arith` and `math` operations, in terms of the graph's scalar operations.

use lanefold_graph::{Builder, DType, NodeId, ScalarOp};

use super::emit::Emit;
use crate::error::{ensure, error};
use crate::ir::{Attribute, Attributes};
use crate::ops::{Elementwise, Reading};
use crate::{Result, element_name};

/// The predicates of the two comparisons, in the order that the generic form numbers them.
const FLOAT_PREDICATES: [&str; 16] =
    ["false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"];
const INTEGER_PREDICATES: [&str; 10] = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"];

/// Adds the operation `kind`, whose result has the element type `dtype`.
pub(super) fn lower(
    b: &mut Builder,
    kind: Elementwise,
    attributes: &Attributes,
    operands: &[NodeId],
    dtype: DType,
) -> Result<NodeId> {
    use ScalarOp::*;
    ensure!(operands.len() == kind.arity(), Value, "takes {} operands, not {}", kind.arity(), operands.len());
    let rounds_to_even = attributes.get("roundingmode").is_none_or(|mode| mode.integer() == Some(0));
    ensure!(rounds_to_even, Unsupported, "only rounding to nearest even is supported");
    // The first operand, and the second if there is one.
    let (x, y) = (operands[0], operands[operands.len().min(2) - 1]);
    let read_all =
        |b: &mut Builder, reading| operands.iter().map(|&it| read(b, it, reading)).collect::<Result<Vec<_>>>();
    if kind.takes_floats() {
        ensure_reads(b[x].dtype, Reading::Float)?;
    }
    match kind {
        Elementwise::Plain(op @ (And | Or | Xor), _) if dtype == DType::Bool => b.zip(op, operands),
        Elementwise::Plain(op, reading) => {
            let operands = read_all(b, reading)?;
            let result = b.zip(op, &operands)?;
            write(b, result, b[x].dtype)
        }
        Elementwise::CeilDiv(reading) => {
            let operands = read_all(b, reading)?;
            let (floor, remainder) = (b.zip(FloorDiv, &operands)?, b.zip(Fmod, &operands)?);
            let is_inexact = b.cast(remainder, DType::Bool)?;
            let carry = b.cast(is_inexact, b[floor].dtype)?;
            let ceiling = b.zip(Add, &[floor, carry])?;
            write(b, ceiling, b[x].dtype)
        }
        Elementwise::CompareIntegers => {
            let predicate = predicate(attributes, &INTEGER_PREDICATES)?;
            let (reading, relation) = match predicate.split_at(1) {
                ("s", relation) => (Reading::Signed, relation),
                ("u", relation) => (Reading::Unsigned, relation),
                _ => (Reading::Bits, predicate),
            };
            let operands = read_all(b, reading)?;
            compare(b, relation, operands[0], operands[1])
        }
        Elementwise::CompareFloats => compare_floats(b, predicate(attributes, &FLOAT_PREDICATES)?, x, y),
        Elementwise::Convert(from, to) => convert(b, x, from, dtype, to),
        Elementwise::Bitcast => Ok(b.bitcast(x, dtype)?),
        Elementwise::Select => b.zip(Select, operands),
        Elementwise::IgnoringNan(op) => {
            let (x_is_nan, y_is_nan, extreme) = (b.nan_mask(x)?, b.nan_mask(y)?, b.zip(op, &[x, y])?);
            let unless_y = b.zip(Select, &[y_is_nan, x, extreme])?;
            b.zip(Select, &[x_is_nan, y, unless_y])
        }
        Elementwise::RoundAway => round_away(b, x),
        Elementwise::Fma => {
            // In a type twice as wide the product is exact.
            let (own, wide) = (b[x].dtype, if b[x].dtype.is_half() { DType::F32 } else { DType::F64 });
            let (x, y, z) = (b.cast(x, wide)?, b.cast(y, wide)?, b.cast(operands[2], wide)?);
            let product = b.zip(Mul, &[x, y])?;
            let sum = b.zip(Add, &[product, z])?;
            Ok(b.cast(sum, own)?)
        }
        Elementwise::IntegerPower => {
            let (own, wide, exponent) = (b[x].dtype, b[x].dtype.compute(), read(b, y, Reading::Signed)?);
            let operands = [b.cast(x, wide)?, b.cast(exponent, wide)?];
            let power = b.zip(Pow, &operands)?;
            Ok(b.cast(power, own)?)
        }
        Elementwise::Clamp => {
            let capped = b.zip(Min, &[x, operands[2]])?;
            b.zip(Max, &[capped, y])
        }
        Elementwise::IsNan => b.nan_mask(x),
        Elementwise::IsInfinite | Elementwise::IsFinite => {
            let (magnitude, infinity) = (b.zip(Abs, &[x])?, b.number(x, f64::INFINITY)?);
            b.zip(if kind == Elementwise::IsFinite { Lt } else { Eq }, &[magnitude, infinity])
        }
        Elementwise::Reciprocal => {
            let one = b.number(x, 1.0)?;
            b.zip(Div, &[one, x])
        }
        Elementwise::Square => b.zip(Mul, &[x, x]),
    }
}

/// The integer type of this size and sign.
pub(super) fn integer_type(bytes: usize, is_signed: bool) -> DType {
    let fits = |dtype: &DType| dtype.is_integer() && dtype.bytes() == bytes && dtype.is_signed() == is_signed;
    DType::ALL.into_iter().find(fits).expect("there are integers of every element's size")
}

fn ensure_reads(dtype: DType, reading: Reading) -> Result<()> {
    let needed = if reading == Reading::Float { "a float" } else { "an integer" };
    ensure!(dtype.is_float() == (reading == Reading::Float), Type, "needs {needed} type, not {}", element_name(dtype));
    Ok(())
}

/// `node` in the graph's type for that reading of its bits. An `i1` becomes a byte, and is -1 when read as signed.
pub(super) fn read(b: &mut Builder, node: NodeId, reading: Reading) -> Result<NodeId> {
    let dtype = b[node].dtype;
    ensure_reads(dtype, reading)?;
    if reading == Reading::Float || (reading == Reading::Bits && dtype != DType::Bool) {
        return Ok(node);
    }
    let number = b.cast(node, integer_type(dtype.bytes(), reading == Reading::Signed))?;
    if dtype == DType::Bool && reading == Reading::Signed { b.zip(ScalarOp::Neg, &[number]) } else { Ok(number) }
}

/// `node` as a `dtype`. Integers keep their low bits, of which an `i1` has one.
pub(super) fn write(b: &mut Builder, mut node: NodeId, dtype: DType) -> Result<NodeId> {
    if dtype == DType::Bool && b[node].dtype.is_integer() {
        let one = b.number(node, 1.0)?;
        node = b.zip(ScalarOp::And, &[node, one])?;
    }
    Ok(b.cast(node, dtype)?)
}

fn convert(b: &mut Builder, node: NodeId, from: Reading, dtype: DType, to: Reading) -> Result<NodeId> {
    ensure_reads(dtype, to)?;
    let mut node = read(b, node, from)?;
    if from == Reading::Float && to != Reading::Float {
        node = b.cast(node, integer_type(dtype.bytes(), to == Reading::Signed))?;
    }
    write(b, node, dtype)
}

/// `node` as a `dtype`, as a named operation converts its inputs: integers are read with this sign.
pub(super) fn promote(b: &mut Builder, node: NodeId, dtype: DType, sign: Reading) -> Result<NodeId> {
    let reading = |dtype: DType| match dtype {
        _ if dtype.is_float() => Reading::Float,
        _ if dtype.is_unsigned() => Reading::Unsigned,
        _ => sign,
    };
    if b[node].dtype == dtype { Ok(node) } else { convert(b, node, reading(b[node].dtype), dtype, reading(dtype)) }
}

fn predicate(attributes: &Attributes, names: &[&'static str]) -> Result<&'static str> {
    let name = match attributes.required("predicate", Some)? {
        Attribute::Text(text) => names.iter().find(|name| ***name == **text),
        number => number.integer().and_then(|number| names.get(number as usize)),
    };
    name.copied().ok_or_else(|| error!(Value, "the predicate must be one of {}", names.join(", ")))
}

/// `eq`, `ne`, `lt`, `le`, `gt` or `ge`.
fn compare(b: &mut Builder, relation: &str, x: NodeId, y: NodeId) -> Result<NodeId> {
    match relation {
        "eq" => b.zip(ScalarOp::Eq, &[x, y]),
        "lt" => b.zip(ScalarOp::Lt, &[x, y]),
        "le" => b.zip(ScalarOp::Le, &[x, y]),
        "gt" => b.zip(ScalarOp::Lt, &[y, x]),
        "ge" => b.zip(ScalarOp::Le, &[y, x]),
        _ => b.zip(ScalarOp::Ne, &[x, y]),
    }
}

fn compare_floats(b: &mut Builder, predicate: &str, x: NodeId, y: NodeId) -> Result<NodeId> {
    // The predicates that the graph lacks are the opposites of those that it has.
    let opposite = match predicate {
        "une" | "oeq" | "ogt" | "oge" | "olt" | "ole" => return compare(b, &predicate[1..], x, y),
        "false" => return compare(b, "lt", x, x),
        "one" | "uno" => {
            let either = match predicate {
                "one" => [compare(b, "lt", x, y)?, compare(b, "gt", x, y)?],
                _ => [b.nan_mask(x)?, b.nan_mask(y)?],
            };
            return b.zip(ScalarOp::Or, &either);
        }
        "ueq" => "one",
        "ugt" => "ole",
        "uge" => "olt",
        "ult" => "oge",
        "ule" => "ogt",
        "ord" => "uno",
        _ => "false",
    };
    let holds = compare_floats(b, opposite, x, y)?;
    b.zip(ScalarOp::Not, &[holds])
}

fn round_away(b: &mut Builder, x: NodeId) -> Result<NodeId> {
    use ScalarOp::*;
    let (own, x) = (b[x].dtype, b.cast(x, b[x].dtype.compute())?);
    let whole = b.zip(Trunc, &[x])?;
    // The fraction is exact, and twice it truncates to the step away from zero. An infinity has none.
    let fraction = b.zip(Sub, &[x, whole])?;
    let doubled = b.zip(Add, &[fraction, fraction])?;
    let step = b.zip(Trunc, &[doubled])?;
    let (is_whole, rounded) = (b.zip(Eq, &[x, whole])?, b.zip(Add, &[whole, step])?);
    let result = b.zip(Select, &[is_whole, x, rounded])?;
    Ok(b.cast(result, own)?)
}
