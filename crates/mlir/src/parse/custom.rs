//! Parses the custom forms of operations into the same parts that the generic form has.

use std::ops::Range;

use lanefold_graph::{DType, Scalar};

use super::Parser;
use super::operation::Draft;
use super::syntax::{Inferred, Piece, syntax};
use crate::error::{ensure, error};
use crate::ir::{Attribute, Attributes, DYNAMIC, Operation, Region, Value};
use crate::ops::{Elementwise, Kind, LinalgOp};
use crate::{Result, Type};

const INDEX: Type = Type::Scalar(DType::I64);

/// The operation in the braces of `linalg.map { arith.addf }`.
struct Payload {
    name: String,
    op: Elementwise,
    attributes: Attributes,
    span: Range<usize>,
}

fn integer(value: i64) -> Attribute {
    Attribute::Number(Scalar::from_i64(DType::I64, value))
}

impl Parser<'_> {
    /// What follows the name of an operation that is not in quotes.
    pub(super) fn custom_form(&mut self, kind: Kind, draft: &mut Draft) -> Result<()> {
        match kind {
            Kind::Constant | Kind::OpaqueConstant => self.constant(draft),
            Kind::Elementwise(op) => self.elementwise(op, draft),
            Kind::Linalg(op) => self.linalg(op, draft),
            Kind::LoopIndex => {
                draft.attributes.set("dim", integer(self.cursor.unsigned()? as i64));
                self.pieces(&[Piece::Colon, Piece::ResultType], draft)
            }
            _ => self.pieces(syntax(kind), draft),
        }
    }

    fn pieces(&mut self, pieces: &[Piece], draft: &mut Draft) -> Result<()> {
        pieces.iter().try_for_each(|&piece| self.piece(piece, draft))
    }

    fn piece(&mut self, piece: Piece, draft: &mut Draft) -> Result<()> {
        let start = self.cursor.position;
        match piece {
            Piece::Text(text) => self.cursor.expect(text)?,
            Piece::Optional(pieces @ [Piece::Text(text), ..]) if self.cursor.sees(text) => {
                self.pieces(pieces, draft)?
            }
            Piece::Operand => draft.operands.push(self.operand()?),
            Piece::Destination => draft.operands.insert(1, self.operand()?),
            Piece::Operands if self.cursor.sees("%") => draft.operands.extend(self.separated(Self::operand)?),
            Piece::Attribute(name) => draft.attributes.set(name, self.attribute()?),
            Piece::Number(name) if self.cursor.peek().is_some_and(|next| next.is_ascii_digit()) => {
                draft.attributes.set(name, self.number()?);
            }
            Piece::Mixed(name) => {
                let items = self.bracketed("[", "]", |parser| {
                    if !parser.cursor.sees("%") {
                        return parser.number();
                    }
                    draft.operands.push(parser.operand()?);
                    Ok(integer(DYNAMIC))
                })?;
                draft.attributes.set(name, Attribute::List(items.into()));
            }
            Piece::Colon => {
                self.properties(&mut draft.attributes)?;
                self.pieces(&[Piece::Dictionary, Piece::Text(":")], draft)?;
            }
            Piece::Dictionary => self.dictionary(&mut draft.attributes)?,
            Piece::Region => draft.region = Some(self.region(Vec::new())?),
            Piece::TypeOf(operand) => {
                let stated = self.ty()?;
                self.confirm_types(&draft.operands[operand..=operand], &[stated], start)?;
            }
            Piece::OperandTypes if !draft.operands.is_empty() => {
                self.piece(Piece::Colon, draft)?;
                self.operand_types(&draft.operands)?;
            }
            Piece::Signature => self.functional_type(draft)?,
            Piece::ResultType => draft.results.push(self.ty()?),
            Piece::Infer(rule) => {
                let types = &self.scopes.types;
                draft.results = match rule {
                    Inferred::Index => vec![INDEX],
                    Inferred::Like(operand) => vec![types[draft.operands[operand]].clone()],
                    Inferred::Element => vec![self.element_of(draft.operands[0])?],
                    Inferred::Operands => draft.operands.iter().map(|&operand| types[operand].clone()).collect(),
                }
            }
            Piece::Optional(_) | Piece::Number(_) | Piece::Operands | Piece::OperandTypes => {}
        }
        Ok(())
    }

    fn operand_types(&mut self, operands: &[Value]) -> Result<()> {
        let start = self.cursor.position;
        let stated = self.separated(Self::ty)?;
        self.confirm_types(operands, &stated, start)
    }

    fn element_of(&self, value: Value) -> Result<Type> {
        let ty = &self.scopes.types[value];
        ty.dtype().map(Type::Scalar).ok_or_else(|| error!(Type, "needs numbers, not {ty}"))
    }

    fn constant(&mut self, draft: &mut Draft) -> Result<()> {
        self.dictionary(&mut draft.attributes)?;
        let value = self.attribute()?;
        draft.results.push(match &value {
            _ if self.cursor.eat("->") => self.ty()?,
            Attribute::Number(number) => Type::Scalar(number.dtype),
            Attribute::Dense(dense) => Type::of(dense.dtype, &dense.shape),
            Attribute::Type(unsupported @ Type::Unsupported(_)) => unsupported.clone(),
            _ => return Err(error!(Unsupported, "only numbers and dense tensors are supported")),
        });
        draft.attributes.set("value", value);
        Ok(())
    }

    /// `predicate, operands flags : types to type`, with the parts that `op` has.
    fn elementwise(&mut self, op: Elementwise, draft: &mut Draft) -> Result<()> {
        use Piece::{Colon, Operands, Optional, Text};
        if matches!(op, Elementwise::CompareFloats | Elementwise::CompareIntegers) {
            draft.attributes.set("predicate", Attribute::Text(self.cursor.word_or_string("a predicate")?.into()));
            self.cursor.expect(",")?;
        }
        self.pieces(&[Operands, Optional(&[Text("to"), Text("["), Operands, Text("]")])], draft)?;
        let (found, needed) = (draft.operands.len(), op.arity());
        ensure!(found == needed, Value, "takes {needed} operands, not {found}");
        for flag in ["exact", "nneg", "to_nearest_even", "overflow", "fastmath"] {
            if self.cursor.eat(flag) {
                self.cursor.skip_group("<")?;
            }
        }
        if let Some(mode) =
            ["downward", "upward", "toward_zero", "to_nearest_away"].iter().find(|mode| self.cursor.eat(mode))
        {
            draft.attributes.set("roundingmode", Attribute::Text((*mode).into()));
        }
        self.piece(Colon, draft)?;

        let start = self.cursor.position;
        let mut stated = self.separated(Self::ty)?;
        let ty = stated[if op == Elementwise::Select { stated.len() - 1 } else { 0 }].clone();
        if op == Elementwise::Select && stated.len() == 1 {
            stated.insert(0, Type::Scalar(DType::Bool));
        }
        stated.resize(needed.max(stated.len()), ty.clone());
        self.confirm_types(&draft.operands, &stated, start)?;
        match op {
            Elementwise::Convert(..) | Elementwise::Bitcast => self.pieces(&[Text("to"), Piece::ResultType], draft)?,
            _ if op.is_predicate() => draft.results.push(ty.with_element(DType::Bool)),
            _ => draft.results.push(ty),
        }
        Ok(())
    }

    /// The clauses of a structured operation, whose order varies with the operation and the release.
    fn linalg(&mut self, op: LinalgOp, draft: &mut Draft) -> Result<()> {
        let payload = self.payload(op)?;
        if op == LinalgOp::Generic && self.cursor.sees("#") {
            // A trait: an alias for the whole dictionary.
            let Attribute::Dictionary(entries) = self.attribute()? else {
                return Err(self.cursor.expected("attributes"));
            };
            draft.attributes.0.extend(entries.iter().cloned());
        }
        self.linalg_attributes(draft)?;
        if self.cursor.eat("ins") {
            draft.operands = self.typed_operands()?;
        }
        self.cursor.expect("outs")?;
        let outputs = self.typed_operands()?;
        draft.operands.extend(&outputs);

        let has_region = matches!(op, LinalgOp::Generic | LinalgOp::Map | LinalgOp::Reduce);
        if op == LinalgOp::Generic {
            self.piece(Piece::Optional(&[Piece::Text("attrs"), Piece::Text("="), Piece::Dictionary]), draft)?;
        } else {
            self.linalg_attributes(draft)?;
        }
        draft.region = match payload {
            Some(payload) => Some(self.payload_region(op, payload, &draft.operands, outputs.len())?),
            None if has_region => {
                let has_list = self.cursor.sees("(");
                let parameters = if has_list { self.bracketed("(", ")", Self::parameter)? } else { Vec::new() };
                Some(self.region(parameters)?)
            }
            None => None,
        };
        if self.cursor.eat("->") {
            let start = self.cursor.position;
            let stated = self.result_types()?;
            self.confirm_types(&outputs, &stated, start)?;
        }
        self.dictionary(&mut draft.attributes)?;
        draft.results = outputs.iter().map(|&output| self.scopes.types[output].clone()).collect();
        Ok(())
    }

    /// Any run of `{...}`, `<...>`, `name = value` and `dimension(n)`.
    fn linalg_attributes(&mut self, draft: &mut Draft) -> Result<()> {
        loop {
            let mut ahead = self.cursor.clone();
            if ahead.word().is_some() && ahead.sees("=") {
                draft.attributes.0.push(self.named_attribute()?);
            } else if self.cursor.eat("dimension") {
                self.pieces(&[Piece::Text("("), Piece::Attribute("dimension"), Piece::Text(")")], draft)?;
            } else if self.cursor.sees("{") {
                self.dictionary(&mut draft.attributes)?;
            } else if !self.cursor.sees("<") {
                return Ok(());
            } else if ahead.eat("<") && ahead.word().is_some() && ahead.sees(">") {
                draft.attributes.set("kind", self.enumeration_case()?);
            } else {
                self.properties(&mut draft.attributes)?;
            }
        }
    }

    /// `(%a, %b : type, type)`.
    fn typed_operands(&mut self) -> Result<Vec<Value>> {
        let mut group = Draft::default();
        self.pieces(&[Piece::Text("("), Piece::Operands, Piece::OperandTypes, Piece::Text(")")], &mut group)?;
        Ok(group.operands)
    }

    fn payload(&mut self, op: LinalgOp) -> Result<Option<Payload>> {
        if !(matches!(op, LinalgOp::Map | LinalgOp::Reduce) && self.cursor.eat("{")) {
            return Ok(None);
        }
        let start = self.cursor.position;
        let name = self.cursor.word_or_string("an operation")?;
        let (span, mut attributes) = (self.cursor.since(start), Attributes::default());
        let Some(Kind::Elementwise(op)) = Kind::named(name) else {
            return Err(error!(Unsupported, "this operation is not supported here").within(name, &span));
        };
        self.properties(&mut attributes)?;
        self.dictionary(&mut attributes)?;
        self.cursor.expect("}")?;
        Ok(Some(Payload { name: name.into(), op, attributes, span }))
    }

    /// The region that a payload stands for.
    fn payload_region(
        &mut self,
        owner: LinalgOp,
        payload: Payload,
        operands: &[Value],
        outputs: usize,
    ) -> Result<Region> {
        ensure!(outputs == 1, Value, "the short form takes one output, not {outputs}");
        let Payload { name, op, attributes, span } = payload;
        let elements = operands.iter().map(|&operand| self.element_of(operand)).collect::<Result<Vec<_>>>()?;
        let result = elements.last().cloned();
        let arguments: Vec<Value> = self.scopes.create(elements)?.collect();
        let (inputs, accumulator) = arguments.split_at(arguments.len() - 1);
        let operands = if owner == LinalgOp::Reduce { [accumulator, inputs].concat() } else { inputs.to_vec() };
        let results = self.scopes.create(result)?;
        let (kind, yielded, end) = (Kind::Elementwise(op), results.clone().collect(), span.clone());
        let operations = vec![Operation { name, kind, operands, results, attributes, region: None, span }];
        Ok(Region { arguments, operations, results: yielded, end })
    }
}
