//! Window reductions agree with the reference, and have the same bits under every tile and sharding.
//!
//! `LANEFOLD_WINDOW_ROUNDS` repeats the table with other types, layouts, data and tiles.

use lanefold::check::{Buffer, Data, Order, Verdict, evaluate, run_guarded, seeded_inputs};
use lanefold::{DType, Graph, Layout, Options, Overrides, Result, Schedule, Sharding, compile};
use lanefold_graph::{Builder, Destination, NodeId, Reducer, Scalar, ScalarOp, WindowAxis, WindowSpan};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// The extent of the source, how it is windowed, and the extent of the result.
type Axis = (usize, WindowSpan, usize);

fn dilated(extent: usize, size: usize, stride: usize, padding: usize, dilation: usize) -> Axis {
    let results = (extent + 2 * padding - (size - 1) * dilation - 1).div_ceil(stride) + 1;
    (extent, WindowSpan::Sliding { size, stride, dilation, padding }, results)
}

fn sliding(extent: usize, size: usize, stride: usize, padding: usize) -> Axis {
    dilated(extent, size, stride, padding, 1)
}

fn adaptive(extent: usize, results: usize) -> Axis {
    (extent, WindowSpan::Adaptive, results)
}

/// Channels and windowed axes, with a case for each way of reducing an axis and for their mixes.
fn geometries() -> Vec<(usize, Vec<Axis>)> {
    vec![
        (19, vec![sliding(21, 3, 2, 1), sliding(75, 3, 2, 1)]),
        (3, vec![sliding(9, 3, 1, 1), sliding(131, 3, 1, 1)]),
        (3, vec![sliding(12, 2, 2, 0), sliding(90, 5, 2, 2)]),
        (40, vec![sliding(7, 3, 1, 1), sliding(7, 3, 1, 1)]),
        (17, vec![sliding(20, 13, 1, 6), sliding(20, 13, 1, 6)]),
        (2, vec![sliding(110, 9, 1, 4), sliding(70, 11, 2, 3)]),
        (9, vec![dilated(16, 5, 1, 2, 3), dilated(45, 6, 3, 3, 2)]),
        (5, vec![sliding(28, 7, 7, 0), sliding(100, 12, 12, 0)]),
        (6, vec![sliding(7, 7, 7, 0), sliding(7, 7, 7, 0)]),
        (1024, vec![sliding(5, 3, 1, 1), sliding(6, 3, 1, 1)]),
        (4, vec![sliding(5, 2, 1, 4), sliding(9, 2, 3, 7)]),
        (2, vec![sliding(700, 301, 1, 150)]),
        (11, vec![sliding(300, 97, 2, 0)]),
        (3, vec![sliding(2600, 2203, 1, 9)]),
        (2, vec![sliding(10, 2_000_000_000, 1, 1_000_000_000)]),
        (1, vec![dilated(400, 70, 3, 20, 2)]),
        (9, vec![sliding(1500, 300, 280, 100)]),
        (2, vec![sliding(50, 37, 1, 18), sliding(90, 67, 1, 30)]),
        (3, vec![sliding(60, 40, 1, 5), sliding(12, 3, 2, 1)]),
        (8, vec![sliding(6, 3, 2, 1), sliding(7, 2, 1, 1), sliding(19, 3, 1, 1)]),
        (2, vec![sliding(8, 5, 1, 2), sliding(9, 5, 2, 2), sliding(11, 5, 1, 0)]),
        (10, vec![adaptive(13, 7), adaptive(13, 6)]),
        (3, vec![adaptive(5, 8), adaptive(10, 17)]),
        (9, vec![adaptive(101, 7), adaptive(150, 11)]),
    ]
}

/// `x`, of channels and then `axes`, made in one of the ways that fuse into a window.
fn source(b: &mut Builder, random: &mut SmallRng, dtype: DType, shape: &[usize], fill: Scalar) -> Result<NodeId> {
    let is_padded = random.random_bool(0.3);
    let widths = |(axis, &extent): (usize, &usize)| if is_padded && axis > 0 { (extent / 5, 1) } else { (0, 0) };
    let widths: Vec<(usize, usize)> = shape.iter().enumerate().map(widths).collect();
    let inner: Vec<usize> = shape.iter().zip(&widths).map(|(extent, (low, high))| extent - low - high).collect();
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.rotate_left(random.random_range(0..2));
    let mut x = b.input(Layout::dense(dtype, &inner, &order))?;
    if random.random_bool(0.2) {
        let scale = b.input(Layout::row_major(dtype, &shape[..1]))?;
        let scale = b.view(scale, &inner, vec![lanefold_graph::Affine::axis(0)])?;
        x = b.map(ScalarOp::Mul, &[x, scale])?;
    }
    let fill = b.splat(if random.random() { fill } else { Scalar::one(dtype) }, &[])?;
    b.pad_exact(x, &widths, fill)
}

fn graph(random: &mut SmallRng, reducer: Reducer, channels: usize, axes: &[Axis]) -> Result<Graph> {
    use DType::*;
    let dtype = *[F32, F32, F32, F64, BF16, F16, I8, U8, I16, U32, I64].choose(random).expect("there are types");
    let shape = |extent: fn(&Axis) -> usize| [channels].into_iter().chain(axes.iter().map(extent)).collect::<Vec<_>>();
    let mut b = Builder::new();
    let x = source(&mut b, random, dtype, &shape(|axis| axis.0), reducer.identity(dtype))?;
    let windows = axes.iter().zip(1..).map(|(&(_, span, _), axis)| WindowAxis { axis, span }).collect();
    let mut y = b.window(reducer, x, windows, &shape(|axis| axis.2))?;
    if random.random_bool(0.3) {
        y = b.map(ScalarOp::Add, &[y, y])?;
    }
    b.output(y, Destination::Fresh)?;
    Ok(b.finish())
}

/// The default schedule, and others that must not change a bit.
fn schedules(random: &mut SmallRng, axes: usize) -> [Overrides; 3] {
    let tile = (0..axes).map(|_| *[0, 1, 2, 5, 8, 16, 33].choose(random).expect("there are extents")).collect();
    let sharding = [Sharding::Height, Sharding::Width, Sharding::Block].choose(random).copied();
    [(None, None), (None, sharding), (Some(tile), None)].map(|(tile, sharding)| Overrides {
        tile,
        sharding,
        ..Overrides::default()
    })
}

fn check(random: &mut SmallRng, graph: &Graph) -> Result<()> {
    let data = *[Data::Integers, Data::Normal, Data::Special].choose(random).expect("there are kinds");
    let inputs = seeded_inputs(graph, data, random.random())?;
    let expected = evaluate(graph, &inputs, Order::Blocked)?;
    let with = |forced| compile(graph.clone(), &Options { schedule: Schedule::All(forced), ..Options::default() });
    let kernels = with(Overrides::default())?.explain().kernels;
    assert_eq!(kernels.len(), 1, "{graph}");
    let mut first = None;
    for forced in schedules(random, kernels[0].axes.len()) {
        let program = with(forced.clone())?;
        let outcome = run_guarded(&expected, program.outputs(), |inputs, outputs| {
            let [inputs, outputs] = [inputs, outputs].map(|it| it.iter_mut().map(Buffer::address).collect::<Vec<_>>());
            // SAFETY: each buffer is a separate, aligned allocation of the layout that the program was built for.
            unsafe { program.run(&inputs, &outputs, lanefold::pool()) }
        })?;
        let case = || format!("{data:?} data, {forced:?}\n{graph}\n{}", program.explain());
        if let Verdict::Mismatch(mismatch) = outcome.verdict {
            panic!("{mismatch}\n{}", case());
        }
        // Which of several NaNs a result carries is left open.
        let result = &outcome.outputs[0];
        let bits = |at| Some(result.scalar(at)).filter(|value| !value.to_f64().is_nan());
        let bits: Vec<Option<Scalar>> = (0..result.len()).map(bits).collect();
        assert!(*first.get_or_insert_with(|| bits.clone()) == bits, "the bits differ with {}", case());
    }
    Ok(())
}

#[test]
fn every_method_is_right_and_keeps_its_bits() -> Result<()> {
    let rounds = std::env::var("LANEFOLD_WINDOW_ROUNDS").map_or(1, |text| text.parse().expect("a number of rounds"));
    let mut random = SmallRng::seed_from_u64(rounds);
    for (channels, axes) in (0..rounds).flat_map(|_| geometries()) {
        let rare = *[Reducer::Min, Reducer::ArgMin, Reducer::Prod].choose(&mut random).expect("there are reducers");
        for reducer in [Reducer::Max, Reducer::Sum, Reducer::ArgMax, rare] {
            let graph = graph(&mut random, reducer, channels, &axes)?;
            check(&mut random, &graph)?;
        }
    }
    Ok(())
}
