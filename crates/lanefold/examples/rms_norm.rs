//! A transformer's residual add and RMS norm in bf16, as one kernel with two results.
//!
//! Run it with `cargo run -p lanefold --example rms_norm`.

use half::bf16;
use lanefold::{Array, Strided, Tensor, jit, keepdims};

fn rms_norm(x: Tensor, weight: Tensor) -> Tensor {
    x / (x.square().mean(keepdims(-1)) + 1e-6).sqrt() * weight
}

fn main() -> lanefold::Result<()> {
    let layer = jit(|[x, residual, weight]| {
        let sum = x + residual;
        [sum, rms_norm(sum, weight)]
    });

    let (tokens, width) = (8, 768);
    let wave = |length, rate: f32| (0..length).map(|at| bf16::from_f32((at as f32 * rate).sin())).collect::<Vec<_>>();
    let (x, residual, weight) = (wave(tokens * width, 0.7), wave(tokens * width, 0.3), wave(width, 0.1));
    let (x, residual) = (Strided::new(&x, [tokens, width])?, Strided::new(&residual, [tokens, width])?);

    println!("{}", layer.explain([&x, &residual, &weight])?);
    layer.check([&x, &residual, &weight])?;
    let [sum, normed]: [Array<bf16>; 2] = layer.call([&x, &residual, &weight])?;
    println!("shape {:?}: the last sum is {}, normed {}", normed.shape(), sum[[7, 767]], normed[[7, 767]]);
    Ok(())
}
