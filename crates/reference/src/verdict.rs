//! Judges a kernel's outputs against the reference.

use std::fmt;

use lanefold_graph::{DType, Error, ErrorKind, Graph, NodeId, Result, Scalar, Shape};

use crate::integer::range;
use crate::offsets::unflatten;
use crate::report;
use crate::tensor::{Tensor, encode};
use crate::values::{Cell, Values};

/// What a correct kernel may give for one graph and its inputs.
#[derive(Debug)]
pub struct Expected<'a> {
    /// The graph that was evaluated.
    pub graph: &'a Graph,
    /// Its inputs.
    pub inputs: &'a [Tensor],
    pub(crate) outputs: Vec<Values>,
    /// The first node at which finite values overflow.
    pub(crate) overflow: Option<NodeId>,
}

/// The outcome of a check.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// Every element is one that a correct kernel may give.
    Pass(Agreement),
    /// The kernel is wrong.
    Mismatch(Box<Mismatch>),
    /// Nothing is seen to be wrong, but these inputs prove nothing, for this reason.
    Invalid(String),
}

/// How strict a check that passed was.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Agreement {
    /// The elements compared.
    pub elements: usize,
    /// Those that have only one correct value, apart from the sign of a zero.
    pub exact: usize,
    /// Those that have no finite bound, and so were not really checked.
    pub unbounded: usize,
}

/// What a kernel did wrong.
#[derive(Clone, Debug)]
pub struct Mismatch {
    /// One line that says what is wrong and where.
    pub summary: String,
    /// The first wrong element, unless the fault is a write to the wrong place.
    pub element: Option<BadElement>,
    /// Aligned windows of the inputs, expected and actual values around it.
    pub windows: String,
}

/// An element outside its bound.
#[derive(Clone, Debug)]
pub struct BadElement {
    /// The number of its output.
    pub output: usize,
    /// Its index there.
    pub index: Shape,
    /// The reference's best value.
    pub expected: Scalar,
    /// The kernel's value.
    pub actual: Scalar,
    /// The values that would have been correct, in words.
    pub bound: String,
    /// How many elements of that output are wrong.
    pub count: usize,
}

impl Expected<'_> {
    /// The best value of each output.
    pub fn tensors(&self) -> Vec<Tensor> {
        self.outputs.iter().map(best).collect()
    }

    /// Output number `output` with every element wrong, wherever some value is: what to fill its buffer with.
    pub fn poison(&self, output: usize) -> Tensor {
        let Values { dtype, ref shape, .. } = self.outputs[output];
        let choices = match dtype {
            DType::Bool => [0, 1, 0],
            _ if dtype.is_float() => [f64::NAN, -12288.0, 12288.0].map(|x| encode(x, dtype)),
            _ => [0xa5a5_a5a5_a5a5_a5a5, range(dtype).0 as u64, range(dtype).1 as u64],
        };
        let wrong = |cell: Cell| choices.into_iter().find(|&bits| !cell.admits(Scalar { dtype, bits }));
        Tensor::from_bits(dtype, shape, self.outputs[output].cells().map(|cell| wrong(cell).unwrap_or(choices[0])))
    }

    /// Compares `actual`, which has one tensor for each output. The wrong number, type or shape is an error.
    pub fn judge(&self, actual: &[Tensor]) -> Result<Verdict> {
        if actual.len() != self.outputs.len() {
            let message = format!("check: the function has {} outputs, not {}", self.outputs.len(), actual.len());
            return Err(Error::new(ErrorKind::Value, message));
        }
        let mut agreement = Agreement::default();
        for (output, (values, actual)) in self.outputs.iter().zip(actual).enumerate() {
            actual.require(values.dtype, &values.shape, format_args!("output {output}"))?;
            for (flat, cell) in values.cells().enumerate() {
                if !cell.admits(actual.scalar(flat)) {
                    return Ok(Verdict::Mismatch(Box::new(self.mismatch(output, flat, actual))));
                }
                agreement.count(cell, values.dtype);
            }
        }
        Ok(if let Some(id) = self.overflow {
            let (name, tensor) = (self.graph[id].op.name(), self.graph[id].tensor_type());
            Verdict::Invalid(format!("finite values overflow in {id} ({name}, {tensor}); use smaller inputs"))
        } else if agreement.elements > 0 && agreement.unbounded == agreement.elements {
            Verdict::Invalid("the result is so ill-conditioned that no element has a finite bound".into())
        } else {
            Verdict::Pass(agreement)
        })
    }

    fn mismatch(&self, output: usize, flat: usize, actual: &Tensor) -> Mismatch {
        let values = &self.outputs[output];
        let index = unflatten(flat, &values.shape);
        let is_bad = |flat: usize| !values.get(&unflatten(flat, &values.shape)).admits(actual.scalar(flat));
        let expected = best(values);
        let element = BadElement {
            output,
            expected: expected.scalar(flat),
            actual: actual.scalar(flat),
            bound: report::bound(values.get(&index), values.dtype),
            count: values.cells().enumerate().filter(|&(flat, cell)| !cell.admits(actual.scalar(flat))).count(),
            index,
        };
        let summary = format!(
            "output {output} is wrong at index {:?}: expected {}, got {} (bound: {}); {} of {} elements are wrong",
            element.index,
            element.expected,
            element.actual,
            element.bound,
            element.count,
            actual.len()
        );
        let inputs = report::input_windows(self.graph, self.inputs, self.graph.outputs[output].node, &element.index);
        let windows = inputs + &report::side_by_side(&expected, actual, flat, is_bad);
        Mismatch { summary, element: Some(element), windows }
    }
}

fn best(values: &Values) -> Tensor {
    Tensor::from_bits(values.dtype, &values.shape, values.cells().map(|cell| cell.bits(values.dtype)))
}

impl Agreement {
    #[inline]
    fn count(&mut self, cell: Cell, dtype: DType) {
        self.elements += 1;
        if cell.is_exact() || (dtype.is_float() && cell.real().low == cell.real().high) {
            self.exact += 1;
        } else if dtype.is_float() {
            self.unbounded += usize::from(cell.real().magnitude().is_infinite());
        } else {
            let x = cell.integer(dtype);
            self.unbounded += usize::from(dtype != DType::Bool && x.excluded == 0 && (x.low, x.high) == range(dtype));
        }
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { elements, exact, unbounded } = *self;
        write!(f, "{elements} elements: {exact} exact, {} within derived bounds", elements - exact - unbounded)?;
        if unbounded > 0 { write!(f, ", {unbounded} with no finite bound") } else { Ok(()) }
    }
}

impl Mismatch {
    /// A fault that no single element shows.
    pub fn new(summary: String) -> Self {
        Self { summary, element: None, windows: String::new() }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.summary, self.windows)
    }
}

impl Verdict {
    /// The agreement, or else a [`ErrorKind::Mismatch`] with the full report. `repeat` is how to run the check again.
    pub fn into_result(self, repeat: &str) -> Result<Agreement> {
        let report = match self {
            Self::Pass(agreement) => return Ok(agreement),
            Self::Mismatch(mismatch) => mismatch.to_string(),
            Self::Invalid(reason) => format!("the case is invalid: {reason}\n"),
        };
        Err(Error::new(ErrorKind::Mismatch, format!("check: {report}\nto repeat: {repeat}")))
    }
}
