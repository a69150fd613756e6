//! Gives each structured operation its indexing maps and, unless it has a body, its meaning.

use lanefold_graph::{DType, NodeId, Reducer, ScalarOp};

use super::elementwise::{self, promote, read, write};
use super::emit::Emit;
use super::nest::Nest;
use super::pack::are_distinct;
use super::{Frame, Lowering, Site};
use crate::Result;
use crate::affine::{AffineMap, Expression, Step};
use crate::error::{ensure, error};
use crate::ir::{Attribute, Attributes};
use crate::ops::{Elementwise, LinalgOp, Reading};

impl<'m> Lowering<'m> {
    pub(super) fn linalg(&mut self, frame: &mut Frame<'m>, site: &Site<'m>, op: LinalgOp) -> Result<Vec<NodeId>> {
        let stated = site.op.attributes.optional("indexing_maps", |maps| {
            maps.list()?.iter().map(|map| map.map().cloned()).collect::<Option<Vec<_>>>()
        })?;
        let maps = stated.map_or_else(|| self.usual_maps(site, op), Ok)?;
        let nest = self.nest(&site.operands, &maps, site.results.len())?;
        if op == LinalgOp::Generic {
            // The maps alone say which loops reduce, so these are only checked.
            let (found, needed) = (site.op.attributes.required("iterator_types", Attribute::list)?, nest.loops.len());
            ensure!(found.len() == needed, Value, "{needed} loops need {needed} iterator types, not {}", found.len());
            let is_known = |kind: &Attribute| matches!(kind.text(), Some("parallel" | "reduction" | "window"));
            ensure!(found.iter().all(is_known), Value, "each iterator type must be \"parallel\" or \"reduction\"");
        }
        let values = match op {
            LinalgOp::Generic | LinalgOp::Map | LinalgOp::Reduce => self.body(frame, site, &nest)?,
            _ => vec![self.named(site, op, &nest)?],
        };
        nest.outputs.iter().zip(values).map(|(output, value)| self.write_output(output, value)).collect()
    }

    /// The indexing maps of an operation that states none.
    fn usual_maps(&self, site: &Site, op: LinalgOp) -> Result<Vec<AffineMap>> {
        let ranks: Vec<usize> = site.operands.iter().map(|&operand| self.builder[operand].shape.len()).collect();
        let (attributes, rank) = (&site.op.attributes, ranks.iter().copied().max().unwrap_or(0));
        let whole = AffineMap::picking(rank, 0..rank);
        let listed = |name| {
            let axes = attributes.required(name, Attribute::sizes)?;
            ensure!(are_distinct(&axes, rank), Value, "the {name} {axes:?} must be different axes under {rank}");
            Ok(axes)
        };
        let unlisted = |axes: Vec<usize>| AffineMap::picking(rank, (0..rank).filter(|axis| !axes.contains(axis)));
        Ok(match op {
            LinalgOp::Generic | LinalgOp::Contraction("", _) => {
                return Err(error!(Value, "the attribute `indexing_maps` is missing"));
            }
            LinalgOp::Map | LinalgOp::Copy | LinalgOp::Softmax => vec![whole; ranks.len()],
            LinalgOp::Fill => vec![AffineMap::picking(rank, []), whole],
            LinalgOp::Elementwise => {
                ranks.iter().map(|&own| AffineMap::picking(rank, 0..if own == 0 { 0 } else { rank })).collect()
            }
            LinalgOp::Reduce => {
                let outputs = site.results.len();
                [vec![whole; outputs], vec![unlisted(listed("dimensions")?); outputs]].concat()
            }
            LinalgOp::Broadcast => vec![unlisted(listed("dimensions")?), whole],
            LinalgOp::Transpose => vec![whole, AffineMap::picking(rank, listed("permutation")?)],
            LinalgOp::Contraction(letters, _) | LinalgOp::QuantizedContraction(letters) => lettered_maps(letters),
            LinalgOp::Pooling(layout, ..) => pooling_maps(layout, attributes)?,
        })
    }

    /// The value of a named operation's only output.
    fn named(&mut self, site: &Site, op: LinalgOp, nest: &Nest) -> Result<NodeId> {
        let (attributes, dtype, output) = (&site.op.attributes, site.result()?.1, &nest.outputs[0]);
        let inputs = match op {
            LinalgOp::Elementwise => nest.inputs.len().max(1),
            LinalgOp::Contraction(..) | LinalgOp::Pooling(..) => 2,
            LinalgOp::QuantizedContraction(_) => 4,
            _ => 1,
        };
        ensure!(nest.inputs.len() == inputs, Value, "takes {inputs} inputs, not {}", nest.inputs.len());
        let sign = match (attributes.get("cast").and_then(Attribute::text), op) {
            (Some("cast_unsigned"), _) => Reading::Unsigned,
            (_, LinalgOp::Contraction(_, sign) | LinalgOp::Pooling(_, _, sign)) => sign,
            _ => Reading::Signed,
        };
        let (b, first) = (&mut self.builder, nest.inputs[0]);
        let mut promoted = |number: usize| promote(b, nest.inputs[number], dtype, sign);
        match op {
            LinalgOp::Fill | LinalgOp::Copy => promoted(0),
            LinalgOp::Contraction(..) if dtype == DType::Bool => {
                let factors = [promoted(0)?, promoted(1)?];
                let both = b.zip(ScalarOp::And, &factors)?;
                self.accumulate(Reducer::Max, both, &nest.loops, &output.reduced, output.initial)
            }
            LinalgOp::Contraction(..) => {
                let factors = [promoted(0)?, promoted(1)?];
                self.contract(factors, &nest.loops, &output.reduced, output.initial)
            }
            LinalgOp::QuantizedContraction(_) => {
                let (left, right) = ([promoted(0)?, promoted(2)?], [promoted(1)?, promoted(3)?]);
                let factors = [b.zip(ScalarOp::Sub, &left)?, b.zip(ScalarOp::Sub, &right)?];
                self.contract(factors, &nest.loops, &output.reduced, output.initial)
            }
            LinalgOp::Pooling(_, reducer, _) => {
                let (mut element, mut initial) = (promoted(0)?, output.initial);
                if reducer != Reducer::Sum && !dtype.is_float() {
                    (element, initial) = (read(b, element, sign)?, read(b, initial, sign)?);
                }
                let pooled = self.accumulate(reducer, element, &nest.loops, &output.reduced, initial)?;
                write(&mut self.builder, pooled, dtype)
            }
            LinalgOp::Softmax => {
                let axis = attributes.required("dimension", |axis| axis.integer().filter(|&axis| axis >= 0))?;
                let input = read(b, site.operands[0], Reading::Float)?;
                Ok(b.softmax(input, &[axis])?)
            }
            LinalgOp::Elementwise => {
                let stated = attributes.get("kind").or(attributes.get("fun")).and_then(Attribute::text);
                let name = stated.unwrap_or(&site.op.name["linalg.".len()..]);
                let kind = Elementwise::of_linalg(name, dtype);
                let kind = kind.ok_or_else(|| error!(Unsupported, "the function `{name}` is not supported"))?;
                let conditions = usize::from(kind == Elementwise::Select);
                let operand = |number| if number < conditions { Ok(first) } else { promoted(number) };
                let operands: Vec<NodeId> = (0..inputs).map(operand).collect::<Result<_>>()?;
                elementwise::lower(b, kind, attributes, &operands, dtype)
            }
            _ => Ok(first),
        }
    }
}

/// The maps for `mk,kn,mn`, with the loops in the order that the last operand and then the others name them.
fn lettered_maps(letters: &str) -> Vec<AffineMap> {
    let mut loops: Vec<char> = Vec::new();
    let mut number = |letter| {
        loops.iter().position(|&known| known == letter).unwrap_or_else(|| {
            loops.push(letter);
            loops.len() - 1
        })
    };
    let operands: Vec<Vec<usize>> = letters.rsplit(',').map(|axes| axes.chars().map(&mut number).collect()).collect();
    operands.into_iter().rev().map(|picked| AffineMap::picking(loops.len(), picked)).collect()
}

/// The maps of the input, the window and the output. The window's loops come last.
fn pooling_maps(layout: &str, attributes: &Attributes) -> Result<Vec<AffineMap>> {
    let spatial: Vec<usize> = layout.match_indices(['d', 'h', 'w']).map(|found| found.0).collect();
    let (rank, loops) = (layout.len(), layout.len() + spatial.len());
    let steps = |name| {
        let steps = attributes.optional(name, Attribute::integers)?.unwrap_or_else(|| vec![1; spatial.len()]);
        let is_valid = steps.len() == spatial.len() && steps.iter().all(|&step| step > 0);
        ensure!(is_valid, Value, "needs {} positive {name}, not {steps:?}", spatial.len());
        Ok(steps)
    };
    let (strides, dilations) = (steps("strides")?, steps("dilations")?);
    let output = AffineMap::picking(loops, 0..rank);
    let mut input = output.clone();
    for (number, &axis) in spatial.iter().enumerate() {
        let scaled = |variable, step| [Step::Variable(variable), Step::Number(step), Step::Binary(ScalarOp::Mul)];
        let terms = [scaled(axis, strides[number]), scaled(rank + number, dilations[number])].concat();
        input.results[axis] = Expression(terms.into_iter().chain([Step::Binary(ScalarOp::Add)]).collect());
    }
    Ok(vec![input, AffineMap::picking(loops, rank..loops), output])
}
