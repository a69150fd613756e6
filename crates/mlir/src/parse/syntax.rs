//! The custom syntax of each operation that is regular enough to be data.

use self::Piece::*;
use crate::ops::{CheckOp, Kind, TensorOp};

/// One part of an operation's syntax.
#[derive(Clone, Copy)]
pub(super) enum Piece {
    /// A keyword or punctuation.
    Text(&'static str),
    /// These pieces, if the text that opens them is next.
    Optional(&'static [Piece]),
    Operand,
    /// An operand that is written last, but comes second.
    Destination,
    /// Any number of operands, with commas between them.
    Operands,
    /// The value of the attribute with this name.
    Attribute(&'static str),
    /// That, if a number is next.
    Number(&'static str),
    /// `[1, %a]`: the numbers go to the attribute with this name, and the values to the operands.
    Mixed(&'static str),
    /// A dictionary of attributes, if there is one, and a colon.
    Colon,
    /// A dictionary of attributes, if there is one.
    Dictionary,
    Region,
    /// The type of the operand with this number.
    TypeOf(usize),
    /// A colon and the types of all operands, if there are any.
    OperandTypes,
    /// `(operand types) -> result types`.
    Signature,
    ResultType,
    /// No text: the types of the results follow from a rule.
    Infer(Inferred),
}

/// Result types that the syntax leaves out.
#[derive(Clone, Copy)]
pub(super) enum Inferred {
    Index,
    /// That of the operand with this number.
    Like(usize),
    /// The element type of the first operand.
    Element,
    /// One for each operand, and the same.
    Operands,
}

const INDICES: Piece = Optional(&[Text("["), Operands, Text("]")]);
const EXTENTS: Piece = Optional(&[Text("{"), Operands, Text("}")]);
const SLICE: [Piece; 3] = [Mixed("static_offsets"), Mixed("static_sizes"), Mixed("static_strides")];
const TOLERANCES: Piece = Optional(&[
    Text(","),
    Number("atol"),
    Optional(&[Text("atol"), Attribute("atol"), Optional(&[Text(",")])]),
    Optional(&[Text("rtol"), Attribute("rtol")]),
]);

/// The syntax that follows an operation's name; it is empty for those that have a parser of their own.
pub(super) fn syntax(kind: Kind) -> &'static [Piece] {
    match kind {
        Kind::Terminator => &[Dictionary, Operands, OperandTypes],
        Kind::Call => &[Attribute("callee"), Text("("), Operands, Text(")"), Colon, Signature],
        Kind::Assert => &[Operand, Text(","), Attribute("msg"), Dictionary],
        Kind::Barrier => &[
            Dictionary,
            Optional(&[Text("(")]),
            Operands,
            Optional(&[Text(")")]),
            OperandTypes,
            Infer(Inferred::Operands),
        ],
        Kind::GlobalLoad | Kind::GlobalAddress => {
            &[Optional(&[Text("immutable")]), Attribute("global"), Colon, ResultType]
        }
        Kind::GlobalStore => &[Operand, Text(","), Attribute("global"), Colon, TypeOf(0)],
        Kind::LoadIndirect => &[Optional(&[Text("immutable")]), Operand, Colon, TypeOf(0), Text("->"), ResultType],
        Kind::StoreIndirect => &[Operand, Text(","), Operand, Colon, TypeOf(0), Text("->"), TypeOf(1)],
        Kind::Affine(_) => {
            &[Attribute("map"), Text("("), Operands, Text(")"), INDICES, Dictionary, Infer(Inferred::Index)]
        }
        Kind::Check(CheckOp::Truth(_)) => &[Text("("), Operand, Text(")"), Colon, TypeOf(0)],
        Kind::Check(CheckOp::Equal { constant: false, .. }) => {
            &[Text("("), Operand, Text(","), Operand, TOLERANCES, Text(")"), Colon, TypeOf(0)]
        }
        Kind::Check(CheckOp::Equal { constant: true, .. }) => {
            &[Text("("), Operand, Text(","), Attribute("value"), TOLERANCES, Text(")"), Colon, TypeOf(0)]
        }
        Kind::Tensor(op) => tensor_syntax(op),
        Kind::Constant | Kind::OpaqueConstant | Kind::LoopIndex | Kind::Elementwise(_) | Kind::Linalg(_) => &[],
    }
}

fn tensor_syntax(op: TensorOp) -> &'static [Piece] {
    const OUTER_ORDER: Piece = Optional(&[Text("outer_dims_perm"), Text("="), Attribute("outer_dims_perm")]);
    const TILED_AXES: Piece = Optional(&[Text("inner_dims_pos"), Text("="), Attribute("inner_dims_pos")]);
    const TILES: Piece = Optional(&[Text("inner_tiles"), Text("="), Mixed("static_inner_tiles")]);
    match op {
        TensorOp::Empty => &[Text("("), Operands, Text(")"), Colon, ResultType],
        TensorOp::Init => &[Mixed("static_sizes"), Colon, ResultType],
        TensorOp::Splat => &[Operand, INDICES, Colon, ResultType],
        TensorOp::FromElements => &[Operands, Colon, ResultType],
        TensorOp::Generate => &[Operands, Region, Colon, ResultType],
        TensorOp::Dim => &[Dictionary, Operand, Text(","), Operand, Colon, TypeOf(0), Infer(Inferred::Index)],
        TensorOp::Cast => &[Operand, Colon, TypeOf(0), Text("to"), ResultType],
        TensorOp::TieShape => &[Operand, Colon, TypeOf(0), EXTENTS, Infer(Inferred::Like(0))],
        TensorOp::Bitcast | TensorOp::Reshape => {
            &[Operand, Colon, TypeOf(0), EXTENTS, Optional(&[Text("->")]), Optional(&[Text("to")]), ResultType, EXTENTS]
        }
        TensorOp::ReshapeTo => &[Operand, Text("("), Operand, Text(")"), Colon, Signature],
        TensorOp::Expand | TensorOp::Collapse => &[
            Operand,
            Attribute("reassociation"),
            Optional(&[Text("output_shape"), Mixed("static_output_shape")]),
            Colon,
            TypeOf(0),
            Text("into"),
            ResultType,
        ],
        TensorOp::Extract => &[Operand, INDICES, Colon, TypeOf(0), Infer(Inferred::Element)],
        TensorOp::Insert => &[Operand, Text("into"), Operand, INDICES, Colon, TypeOf(1), Infer(Inferred::Like(1))],
        TensorOp::ExtractSlice => &[Operand, SLICE[0], SLICE[1], SLICE[2], Colon, TypeOf(0), Text("to"), ResultType],
        TensorOp::InsertSlice => &[
            Operand,
            Text("into"),
            Operand,
            SLICE[0],
            SLICE[1],
            SLICE[2],
            Colon,
            TypeOf(0),
            Text("into"),
            TypeOf(1),
            Infer(Inferred::Like(1)),
        ],
        TensorOp::Pad => &[
            Operand,
            Optional(&[Text("nofold")]),
            Text("low"),
            Mixed("static_low"),
            Text("high"),
            Mixed("static_high"),
            Region,
            Colon,
            TypeOf(0),
            Text("to"),
            ResultType,
        ],
        TensorOp::Concat => &[Text("dim"), Text("("), Attribute("dim"), Text(")"), Operands, Colon, Signature],
        TensorOp::Pack | TensorOp::Unpack => &[
            Operand,
            Optional(&[Text("padding_value"), Text("("), Operand, Text(":"), TypeOf(1), Text(")")]),
            OUTER_ORDER,
            TILED_AXES,
            TILES,
            Text("into"),
            Destination,
            Colon,
            TypeOf(0),
            Text("->"),
            TypeOf(1),
            Infer(Inferred::Like(1)),
        ],
    }
}
