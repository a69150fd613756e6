//! Tests the checker: it must pass a correct kernel written by hand, and catch each fault planted in it.

use half::f16;
use lanefold_graph::{Builder, DType, Destination, Graph, Layout, Reducer, ScalarOp, WindowAxis, WindowSpan};

use super::{Buffer, Data, Order, Tensor, Verdict, evaluate, run_guarded, seeded_inputs};

const ROWS: usize = 24;
const COLUMNS: usize = 515;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    DroppedTail,
    NarrowAccumulator,
    ZeroPadding,
    IgnoredInitialValue,
    DoubledInitialValue,
    UnwrittenOutput,
    WritePastTheEnd,
    WriteBeforeTheStart,
    WriteInAGap,
    ChangedInput,
}

/// The sum of each row plus an initial value, with gaps; and the maximum of each element and its two neighbours.
fn graph(dtype: DType) -> lanefold_graph::Result<(Graph, [Layout; 2])> {
    let mut b = Builder::new();
    let x = b.input(Layout::row_major(dtype, &[ROWS, COLUMNS]))?;
    let initial = b.input(Layout::row_major(dtype, &[ROWS]))?;
    let sums = b.reduce(Reducer::Sum, x, &[1])?;
    let sums = b.map(ScalarOp::Add, &[initial, sums])?;
    let span = WindowSpan::Sliding { size: 3, stride: 1, dilation: 1, padding: 1 };
    let maxima = b.window(Reducer::Max, x, vec![WindowAxis { axis: 1, span }], &[ROWS, COLUMNS])?;
    let gapped = Layout { strides: [2 * dtype.bytes() as i64][..].into(), ..Layout::row_major(dtype, &[ROWS]) };
    b.output(sums, Destination::Strided(gapped.strides.clone()))?;
    b.output(maxima, Destination::Fresh)?;
    Ok((b.finish(), [gapped, Layout::row_major(dtype, &[ROWS, COLUMNS])]))
}

fn load(buffer: &mut Buffer) -> Vec<f32> {
    let tensor = Tensor::read(&buffer.layout().clone(), buffer.span_mut());
    (0..tensor.len()).map(|flat| tensor.float(flat) as f32).collect()
}

fn store(buffer: &mut Buffer, values: &[f32]) {
    let layout = buffer.layout().clone();
    Tensor::from_floats(layout.dtype, &layout.shape, values.iter().map(|&x| x.into()))
        .write(&layout, buffer.span_mut());
}

fn kernel(inputs: &mut [Buffer], outputs: &mut [Buffer], fault: Fault) {
    let (x, initial) = (load(&mut inputs[0]), load(&mut inputs[1]));
    let narrow = |sum: f32| if fault == Fault::NarrowAccumulator { f16::from_f32(sum).to_f32() } else { sum };
    let row_sum = |(row, initial): (&[f32], &f32)| {
        let terms = &row[..COLUMNS - usize::from(fault == Fault::DroppedTail)];
        let sum: f32 = terms.chunks(256).map(|block| block.iter().fold(0.0, |sum, term| narrow(sum + term))).sum();
        match fault {
            Fault::IgnoredInitialValue => sum,
            Fault::DoubledInitialValue => 2.0 * initial + sum,
            _ => initial + sum,
        }
    };
    store(&mut outputs[0], &x.chunks(COLUMNS).zip(&initial).map(row_sum).collect::<Vec<_>>());

    let padding = if fault == Fault::ZeroPadding { 0.0 } else { f32::NEG_INFINITY };
    let padded = x.chunks(COLUMNS).map(|row| [&[padding], row, &[padding]].concat());
    let mut maxima: Vec<f32> =
        padded.flat_map(|row| (0..COLUMNS).map(move |i| row[i].max(row[i + 1]).max(row[i + 2]))).collect();
    maxima.truncate(maxima.len() - usize::from(fault == Fault::UnwrittenOutput));
    store(&mut outputs[1], &maxima);

    let (address, offset) = match fault {
        Fault::WritePastTheEnd => (outputs[1].address(), outputs[1].layout().span().end),
        Fault::WriteBeforeTheStart => (outputs[1].address(), -1),
        Fault::WriteInAGap => (outputs[0].address(), outputs[0].layout().dtype.bytes() as i64),
        Fault::ChangedInput => (inputs[1].address(), 0),
        _ => return,
    };
    // SAFETY: the byte is within the buffer's own allocation, which has a guard zone at each end.
    unsafe { *address.offset(offset as isize) ^= 1 };
}

fn verdict(dtype: DType, inputs: impl FnOnce(&Graph) -> Vec<Tensor>, order: Order, fault: Fault) -> Verdict {
    let (graph, layouts) = graph(dtype).unwrap();
    let inputs = inputs(&graph);
    let expected = evaluate(&graph, &inputs, order).unwrap();
    let run = |inputs: &mut [Buffer], outputs: &mut [Buffer]| {
        kernel(inputs, outputs, fault);
        Ok(())
    };
    run_guarded(&expected, &layouts, run).unwrap().verdict
}

#[test]
fn each_planted_fault_is_caught_and_the_correct_kernel_passes() {
    let cases = [
        (Fault::None, Data::Integers, None),
        (Fault::None, Data::Normal, None),
        (Fault::DroppedTail, Data::Integers, Some("output 0 is wrong at index [0]")),
        (Fault::NarrowAccumulator, Data::Normal, Some("output 0 is wrong")),
        (Fault::ZeroPadding, Data::Integers, Some("output 1 is wrong")),
        (Fault::IgnoredInitialValue, Data::Integers, Some("output 0 is wrong at index [0]")),
        (Fault::DoubledInitialValue, Data::Integers, Some("output 0 is wrong at index [0]")),
        (Fault::UnwrittenOutput, Data::Normal, Some("output 1 is wrong at index [23, 514]")),
        (Fault::WritePastTheEnd, Data::Normal, Some("output 1 was written 0 bytes past its end")),
        (Fault::WriteBeforeTheStart, Data::Normal, Some("output 1 was written 1 bytes before its start")),
        (Fault::WriteInAGap, Data::Normal, Some("output 0 was written in a gap")),
        (Fault::ChangedInput, Data::Normal, Some("input 1 was changed: element 0")),
    ];
    for dtype in [DType::F32, DType::F16] {
        for order in [Order::Blocked, Order::Any] {
            for (fault, data, summary) in cases {
                match (verdict(dtype, |graph| seeded_inputs(graph, data, 1).unwrap(), order, fault), summary) {
                    (Verdict::Pass(_), None) => {}
                    (Verdict::Mismatch(found), Some(summary)) if found.summary.starts_with(summary) => {}
                    (verdict, _) => panic!("{fault:?} in {dtype}, in order {order:?}: {verdict:?}"),
                }
            }
        }
    }
}

#[test]
fn sums_that_agree_only_as_infinities_do_not_pass() {
    let large = |graph: &Graph| {
        let filled = |input: &Layout| Tensor::from_floats(input.dtype, &input.shape, vec![200.0; input.elements()]);
        graph.inputs.iter().map(filled).collect()
    };
    for fault in [Fault::None, Fault::DroppedTail] {
        let verdict = verdict(DType::F16, large, Order::Blocked, fault);
        assert!(matches!(verdict, Verdict::Invalid(_)), "{fault:?}: {verdict:?}");
    }
}
