//! Times Lanefold's Rust API beside `ndarray` and `candle`, and prints a Markdown table for each shape.
//!
//! The arguments are shapes, such as `8x64 2048x1024`. Every result is compared with `ndarray`'s before it is timed.

mod cases;

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use ndarray::{Array1, Array2};

/// The libraries take turns this many times, so that a noisy moment does not favour one.
const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_millis(10);

fn main() -> Result<()> {
    for shape in std::env::args().skip(1) {
        let (rows, columns) = shape.split_once('x').context("a shape is written as 2048x1024")?;
        println!("\n| {shape}, µs | First call | `call_into` | `Array` | `Vec` | ndarray | candle |");
        println!("|---|---|---|---|---|---|---|");
        time_cases((rows.parse()?, columns.parse()?))?;
    }
    Ok(())
}

fn time_cases(shape: (usize, usize)) -> Result<()> {
    let [x, y] = [1, 2].map(|seed| Array2::from_shape_fn(shape, |(row, at)| noise(seed, row * shape.1 + at)));
    let w = Array1::from_shape_fn(shape.1, |at| noise(3, at));
    let [candle_x, candle_y] = [&x, &y].map(|it| Tensor::from_iter(it.iter().copied(), &Device::Cpu)?.reshape(shape));
    let (candle_x, candle_y, candle_w) = (candle_x?, candle_y?, Tensor::from_iter(w.iter().copied(), &Device::Cpu)?);

    for case in cases::all() {
        let (ours, inputs) = (&case.lanefold, [&x as &dyn lanefold::Input, &y, &w]);
        let ndarray = || (case.ndarray)(black_box(&x), &y, &w);
        let candle = || (case.candle)(&candle_x, &candle_y, &candle_w);

        let (expected, start) = (ndarray(), Instant::now());
        let (mut output, first_call) = (ours.call::<Vec<f32>>(inputs)?, start.elapsed().as_micros());
        ensure!(agrees(&output, &expected), "{}: Lanefold differs from ndarray", case.name);
        ensure!(agrees(&candle()?.flatten_all()?.to_vec1()?, &expected), "{}: candle differs from ndarray", case.name);

        let times = median_times([
            &mut || ours.call_into(inputs, [&mut output]).unwrap(),
            &mut || drop(black_box(ours.call::<lanefold::Array<f32>>(inputs).unwrap())),
            &mut || drop(black_box(ours.call::<Vec<f32>>(inputs).unwrap())),
            &mut || drop(black_box(ndarray())),
            &mut || drop(black_box(candle().unwrap())),
        ]);
        let cells = times.map(|time| format!("{time:.*}", if time < 10.0 { 2 } else { 0 }));
        println!("| {} | {first_call} | {} |", case.name, cells.join(" | "));
    }
    Ok(())
}

/// A fixed, irregular number from -1 to 1.
fn noise(seed: usize, at: usize) -> f32 {
    ((seed + at) as f64 * at as f64).sin() as f32
}

fn agrees(actual: &[f32], expected: &Array2<f32>) -> bool {
    let tolerance = 1e-4 * expected.fold(0.0f32, |largest, value| largest.max(value.abs()));
    actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance)
}

/// The microseconds that each of `calls` takes.
fn median_times<const N: usize>(mut calls: [&mut dyn FnMut(); N]) -> [f64; N] {
    let rounds = [(); ROUNDS].map(|()| calls.each_mut().map(|call| mean_time(call)));
    std::array::from_fn(|which| {
        let mut times = rounds.map(|round| round[which]);
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    })
}

/// After one call to warm up, doubles the number of calls until they fill a turn.
fn mean_time(call: &mut dyn FnMut()) -> f64 {
    call();
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < TURN {
        (0..=count).for_each(|_| call());
        count += count + 1;
    }
    start.elapsed().as_secs_f64() * 1e6 / f64::from(count)
}
