//! Einstein summation: parses the subscripts, then contracts the operands in pairs.

use rustc_hash::FxHashMap;

use crate::error::{ensure, error};
use crate::{Axes, Builder, DType, NodeId, Reducer, Result, Shape, Tuple};

/// The most operands of one `einsum`, as in NumPy.
const MAX_OPERANDS: usize = 64;

/// The name of an axis. The order is that of an implicit result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Label {
    /// An axis under the ellipsis, counted back from its end.
    Batch(isize),
    Letter(char),
}

/// A tensor with a label on each axis.
struct Term {
    node: NodeId,
    labels: Vec<Label>,
}

/// The labels in `text`, where an ellipsis stands for `batch_axes(letters)` axes.
fn parse_labels(text: &str, batch_axes: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
    let letter = |letter: char| {
        ensure!(
            letter.is_ascii_alphabetic(),
            Value,
            "einsum: {letter:?} in {text:?} is neither a letter nor one ellipsis"
        );
        Ok(Label::Letter(letter))
    };
    let mut labels = before.chars().chain(after.unwrap_or("").chars()).map(letter).collect::<Result<Vec<_>>>()?;
    if after.is_some() {
        let count = batch_axes(labels.len()) as isize;
        labels.splice(before.len()..before.len(), (-count..0).map(Label::Batch));
    }
    Ok(labels)
}

/// The labels of the result: those in `text`, or without it the ellipsis and the letters that appear once.
fn result_labels(text: Option<&str>, terms: &[Term]) -> Result<Vec<Label>> {
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.iter().copied()).collect();
    all.sort_unstable();
    let runs = all.chunk_by(|a, b| a == b);
    let is_batch = |run: &[Label]| matches!(run[0], Label::Batch(_));
    let Some(text) = text else {
        return Ok(runs.filter(|run| run.len() == 1 || is_batch(run)).map(|run| run[0]).collect());
    };
    let batch_axes = runs.filter(|run| is_batch(run)).count();
    ensure!(batch_axes == 0 || text.contains("..."), Value, "einsum: the result {text:?} needs an ellipsis");
    let labels = parse_labels(text, |_| batch_axes)?;
    for (at, label) in labels.iter().enumerate() {
        ensure!(all.contains(label), Value, "einsum: the result {text:?} has a letter that no operand has");
        ensure!(!labels[..at].contains(label), Value, "einsum: the result {text:?} repeats a letter");
    }
    Ok(labels)
}

/// The distinct labels of `terms`, by first appearance.
fn distinct<'a>(terms: impl IntoIterator<Item = &'a Term>) -> Vec<Label> {
    let mut labels = Vec::new();
    for label in terms.into_iter().flat_map(|term| &term.labels) {
        if !labels.contains(label) {
            labels.push(*label);
        }
    }
    labels
}

/// The labels of the terms at `chosen` that the result or another term still needs.
fn needed(terms: &[Term], chosen: &[usize], result: &[Label]) -> Vec<Label> {
    let others = (0..terms.len()).filter(|at| !chosen.contains(at)).map(|at| &terms[at].labels);
    let mut labels = distinct(chosen.iter().map(|&at| &terms[at]));
    labels.retain(|label| result.contains(label) || others.clone().any(|other| other.contains(label)));
    labels
}

/// The axes of a sum over `terms` that keeps `kept`: those first, then the others.
struct Domain {
    labels: Vec<Label>,
    shape: Shape,
}

impl Domain {
    fn new(terms: &[&Term], kept: &[Label], extents: &FxHashMap<Label, usize>) -> Self {
        let summed = distinct(terms.iter().copied()).into_iter().filter(|label| !kept.contains(label));
        let labels: Vec<Label> = kept.iter().copied().chain(summed).collect();
        Self { shape: labels.iter().map(|label| extents[label]).collect(), labels }
    }

    fn places(&self, term: &Term) -> Axes {
        term.labels.iter().filter_map(|label| self.labels.iter().position(|other| other == label)).collect()
    }
}

impl Builder {
    /// NumPy's `einsum`. `dtype` is the result's type.
    pub fn einsum(&mut self, subscripts: &str, operands: &[NodeId], dtype: Option<DType>) -> Result<NodeId> {
        let text = subscripts.replace(' ', "");
        let (inputs, output) =
            text.split_once("->").map_or((&text[..], None), |(inputs, output)| (inputs, Some(output)));
        let (named, given) = (inputs.split(',').count(), operands.len());
        ensure!(named == given, Value, "einsum: {subscripts:?} names {named} operands, but there are {given}");
        ensure!(given <= MAX_OPERANDS, Limit, "einsum: {given} operands are past the limit of {MAX_OPERANDS}");
        let terms = inputs.split(',').zip(operands).map(|(text, &node)| self.term(text, node));
        let mut terms = terms.collect::<Result<Vec<_>>>()?;
        let (extents, result) = (self.label_extents(subscripts, &terms)?, result_labels(output, &terms)?);
        let dtype = self.product_type("einsum", operands, dtype)?;

        // A label that only one operand has is summed before anything is multiplied.
        for at in 0..terms.len() {
            let kept = if terms.len() == 1 { result.clone() } else { needed(&terms, &[at], &result) };
            let domain = Domain::new(&[&terms[at]], &kept, &extents);
            if terms.len() == 1 || kept.len() < domain.labels.len() {
                let converted = self.cast(terms[at].node, dtype)?;
                let spread = self.spread(converted, &domain.shape, domain.places(&terms[at]))?;
                let summed: Axes = (kept.len()..domain.labels.len()).collect();
                terms[at] = Term { node: self.reduce_any_type(Reducer::Sum, spread, &summed)?, labels: kept };
            }
        }
        while let Some(pair @ [first, second]) = cheapest_pair(&terms, &result, &extents) {
            let kept = if terms.len() == 2 { result.clone() } else { needed(&terms, &pair, &result) };
            let domain = Domain::new(&[&terms[first], &terms[second]], &kept, &extents);
            let factors = pair.map(|at| (terms[at].node, domain.places(&terms[at])));
            terms[first] =
                Term { node: self.product("einsum", factors, &domain.shape, kept.len(), dtype)?, labels: kept };
            terms.remove(second);
        }
        Ok(terms[0].node)
    }

    fn term(&self, text: &str, node: NodeId) -> Result<Term> {
        let shape = &self[node].shape;
        let labels = parse_labels(text, |letters| shape.len().saturating_sub(letters))?;
        ensure!(labels.len() == shape.len(), Value, "einsum: {text:?} does not match shape {}", Tuple(shape));
        let is_square = (0..shape.len()).all(|a| (0..a).all(|b| labels[a] != labels[b] || shape[a] == shape[b]));
        ensure!(is_square, Value, "einsum: {text:?} takes a diagonal over unequal axes of shape {}", Tuple(shape));
        Ok(Term { node, labels })
    }

    /// Each label's extent, to which an extent of one broadcasts.
    fn label_extents(&self, subscripts: &str, terms: &[Term]) -> Result<FxHashMap<Label, usize>> {
        let mut extents = FxHashMap::default();
        for (&label, &extent) in terms.iter().flat_map(|term| term.labels.iter().zip(&self[term.node].shape)) {
            let common = extents.entry(label).or_insert(1);
            if *common == 1 {
                *common = extent;
            } else if extent != 1 && extent != *common {
                let shapes: Vec<String> = terms.iter().map(|term| Tuple(&self[term.node].shape).to_string()).collect();
                return Err(error!(Value, "einsum: shapes {} do not agree under {subscripts:?}", shapes.join(" and ")));
            }
        }
        Ok(extents)
    }
}

/// The two terms whose product is smallest, if there are two.
fn cheapest_pair(terms: &[Term], result: &[Label], extents: &FxHashMap<Label, usize>) -> Option<[usize; 2]> {
    let pairs = (0..terms.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    pairs.min_by_key(|pair| {
        needed(terms, pair, result).iter().map(|label| extents[label]).fold(1, usize::saturating_mul)
    })
}
