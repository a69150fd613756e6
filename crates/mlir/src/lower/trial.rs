//! Finds out what a reduction's step computes, if all that it does is compare and select.
//!
//! Every producer spells a maximum or an argmax differently, so no pattern is matched. Such a step can tell few
//! situations apart: the new element is better, worse, equal or NaN. It is tried on each, and its answers say what it
//! computes, down to how it treats NaN and ties.

use lanefold_graph::{DType, Graph, Op, Reducer, ScalarOp};

use self::Side::{Kept, New};

/// The accumulator or the element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Kept,
    New,
}

/// What a node of the step holds in one situation.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    Flag(bool),
    Value(Side),
    Position(Side),
}

/// The `[kept, new]` values and positions that the step is tried on.
#[derive(Clone, Copy)]
struct Situation {
    values: [f64; 2],
    positions: [f64; 2],
}

/// How an accumulator chooses between itself and an element.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    /// `Max` or `Min`.
    pub reducer: Reducer,
    /// The type in which values are ordered.
    pub dtype: DType,
    /// Whether a NaN element replaces a number.
    pub takes_nan: bool,
    /// Whether a NaN accumulator stays when it meets a number.
    pub keeps_nan: bool,
}

/// Tries one result of a step.
pub(super) struct Trial<'a> {
    step: &'a Graph,
    /// The step's inputs that are the `[kept, new]` values, and those that are the positions if the result is one.
    values: [usize; 2],
    positions: Option<[usize; 2]>,
    /// The types in which the step has ordered values.
    orders: Vec<DType>,
}

impl<'a> Trial<'a> {
    /// A trial of the position's accumulator, or with no `positions` of the value's.
    pub fn new(step: &'a Graph, values: [usize; 2], positions: Option<[usize; 2]>) -> Self {
        Self { step, values, positions, orders: Vec::new() }
    }

    /// How the result chooses, if it follows the greater value or the lesser.
    pub fn rule(&mut self) -> Option<Rule> {
        let reducer = match (self.choice([1.0, 2.0])?, self.choice([2.0, 1.0])?) {
            (New, Kept) => Reducer::Max,
            (Kept, New) => Reducer::Min,
            _ => return None,
        };
        let dtype = *self.orders.first().filter(|first| self.orders.iter().all(|order| order == *first))?;
        if !dtype.is_float() {
            return Some(Rule { reducer, dtype, takes_nan: true, keeps_nan: true });
        }
        let (takes_nan, keeps_nan) = (self.choice([1.0, f64::NAN])? == New, self.choice([f64::NAN, 1.0])? == Kept);
        (keeps_nan || !takes_nan).then_some(Rule { reducer, dtype, takes_nan, keeps_nan })
    }

    /// The side that the result takes for these values, if it does not depend on the positions.
    pub fn choice(&mut self, values: [f64; 2]) -> Option<Side> {
        let orders = [[0.0, 1.0], [0.0, 0.0], [1.0, 0.0]];
        let [later, same, earlier] = orders.map(|positions| self.run(Situation { values, positions }));
        later.filter(|_| later == same && later == earlier)
    }

    /// Whether the result stays when the same value comes again later.
    pub fn keeps_first(&mut self, value: f64) -> bool {
        self.run(Situation { values: [value; 2], positions: [0.0, 1.0] }) == Some(Kept)
    }

    fn run(&mut self, situation: Situation) -> Option<Side> {
        let mut held: Vec<Option<Held>> = Vec::new();
        for node in self.step.nodes.values() {
            let operands: Option<Vec<Held>> = node.operands.iter().map(|id| held[id.as_u32() as usize]).collect();
            let source = node.operands.first().map_or(node.dtype, |&first| self.step[first].dtype);
            held.push(match (&node.op, operands) {
                (&Op::Input(input), _) => self.input(input),
                (&Op::Map(ScalarOp::Cast), Some(operands)) => {
                    let keeps_bits =
                        source.is_integer() && node.dtype.is_integer() && source.bytes() == node.dtype.bytes();
                    Some(operands[0]).filter(|held| keeps_bits && matches!(held, Held::Value(_)))
                }
                (&Op::Map(op), Some(operands)) => self.apply(op, source, &operands, situation),
                _ => None,
            });
        }
        let result = self.step.outputs[self.positions.unwrap_or(self.values)[0]].node;
        match (held[result.as_u32() as usize]?, self.positions) {
            (Held::Value(side), None) | (Held::Position(side), Some(_)) => Some(side),
            _ => None,
        }
    }

    fn input(&self, input: usize) -> Option<Held> {
        let side = |inputs: [usize; 2]| inputs.iter().position(|&known| known == input).map(|at| [Kept, New][at]);
        side(self.values).map(Held::Value).or_else(|| side(self.positions?).map(Held::Position))
    }

    fn apply(&mut self, op: ScalarOp, dtype: DType, operands: &[Held], situation: Situation) -> Option<Held> {
        use ScalarOp::*;
        let [a, b] = match (op, operands) {
            (Select, &[Held::Flag(flag), then, otherwise]) => return Some(if flag { then } else { otherwise }),
            (Not, &[Held::Flag(flag)]) => return Some(Held::Flag(!flag)),
            (And, &[Held::Flag(a), Held::Flag(b)]) => return Some(Held::Flag(a & b)),
            (Or, &[Held::Flag(a), Held::Flag(b)]) => return Some(Held::Flag(a | b)),
            (_, &[Held::Position(a), Held::Position(b)]) => [a, b].map(|side| situation.positions[side as usize]),
            (_, &[Held::Value(a), Held::Value(b)]) => {
                self.orders.extend(matches!(op, Lt | Le | Max | Min).then_some(dtype));
                [a, b].map(|side| situation.values[side as usize])
            }
            _ => return None,
        };
        Some(match op {
            Eq => Held::Flag(a == b),
            Ne => Held::Flag(a != b),
            Lt => Held::Flag(a < b),
            Le => Held::Flag(a <= b),
            Max => operands[usize::from(!(a.is_nan() || a >= b))],
            Min => operands[usize::from(!(a.is_nan() || a <= b))],
            _ => return None,
        })
    }
}
