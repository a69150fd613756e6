//! Runs a kernel on guarded copies of its inputs and on poisoned outputs, and judges all that it did.

use lanefold_graph::{DType, Destination, Layout, Result, Scalar};
use lanefold_reference::{Expected, Mismatch, Tensor, Verdict};

use super::Buffer;

/// Read as a float, this is a NaN, so a stray read that reaches a result spoils it.
const INPUT_GUARD: u8 = 0xff;
/// It differs from the inputs' guard, so that a copy from one zone to another shows.
const OUTPUT_GUARD: u8 = 0xa5;

/// What a kernel left behind, and the verdict on it.
#[derive(Debug)]
pub struct Outcome {
    /// One tensor for each output of the graph.
    pub outputs: Vec<Tensor>,
    /// Whether they are right, and nothing else was written.
    pub verdict: Verdict,
}

/// Judges `kernel` against `expected`, with each output in the matching one of `output_layouts`.
///
/// `kernel` gets a buffer for each input and for each output. That of an output written over an input is empty.
pub fn run_guarded(
    expected: &Expected,
    output_layouts: &[Layout],
    kernel: impl FnOnce(&mut [Buffer], &mut [Buffer]) -> Result<()>,
) -> Result<Outcome> {
    let graph = expected.graph;
    let input_buffer = |(input, layout)| Buffer::new(input, layout, INPUT_GUARD);
    let output_buffer = |(number, layout): (usize, &Layout)| match graph.outputs[number].destination {
        Destination::Input(_) => Buffer::new(
            &Tensor::from_bits(layout.dtype, &[0], []),
            &Layout::row_major(layout.dtype, &[0]),
            OUTPUT_GUARD,
        ),
        _ => Buffer::new(&expected.poison(number), layout, OUTPUT_GUARD),
    };
    let mut inputs = expected.inputs.iter().zip(&graph.inputs).map(input_buffer).collect::<Result<Vec<_>>>()?;
    let mut outputs = output_layouts.iter().enumerate().map(output_buffer).collect::<Result<Vec<_>>>()?;

    kernel(&mut inputs, &mut outputs)?;

    let mut faults = Vec::new();
    let mut contents = |name: &str, buffers: Vec<Buffer>| -> Vec<Tensor> {
        let finish = |(number, buffer): (usize, Buffer)| {
            let (tensor, stray) = buffer.finish();
            faults.extend(stray.map(|place| format!("{name} {number} was written {place}")));
            tensor
        };
        buffers.into_iter().enumerate().map(finish).collect()
    };
    let (inputs, mut outputs) = (contents("input", inputs), contents("output", outputs));
    for (number, (before, after)) in expected.inputs.iter().zip(inputs).enumerate() {
        match graph.outputs.iter().position(|output| output.destination == Destination::Input(number)) {
            Some(output) => outputs[output] = after,
            None => faults.extend(change(before, &after).map(|change| format!("input {number} was changed: {change}"))),
        }
    }
    // NumPy and PyTorch count on a true byte being 1. An input's own odd bytes may be copied through.
    let is_odd = |tensor: &Tensor| tensor.dtype == DType::Bool && tensor.bytes.iter().any(|&byte| byte > 1);
    if let Some(number) = outputs.iter().position(is_odd).filter(|_| !expected.inputs.iter().any(is_odd)) {
        faults.push(format!("output {number} is bool, but holds a byte other than 0 and 1"));
    }
    let verdict = match faults.into_iter().next() {
        Some(summary) => Verdict::Mismatch(Box::new(Mismatch::new(summary))),
        None => expected.judge(&outputs)?,
    };
    Ok(Outcome { outputs, verdict })
}

/// The first element that differs between two tensors, in words.
fn change(before: &Tensor, after: &Tensor) -> Option<String> {
    if before == after {
        return None;
    }
    let flat = (0..before.len()).find(|&flat| before.scalar(flat) != after.scalar(flat))?;
    let [was, is]: [Scalar; 2] = [before, after].map(|tensor| tensor.scalar(flat));
    Some(format!("element {flat}, in row-major order, was {was} and is {is}"))
}
