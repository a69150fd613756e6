//! Heat spreading over a plate: a stencil that updates the caller's grid in place, with no allocation in the loop.
//!
//! Run it with `cargo run -p lanefold --example heat`.

#![allow(clippy::reversed_empty_ranges, reason = "a negative end counts from the end of the axis")]

use lanefold::{StridedMut, jit};

const SIDE: usize = 256;

fn main() -> lanefold::Result<()> {
    let advance = jit(|[u, rate]| {
        let centre = u.slice((1..-1, 1..-1));
        let around = u.slice((..-2, 1..-1)) + u.slice((2.., 1..-1)) + u.slice((1..-1, ..-2)) + u.slice((1..-1, 2..));
        u.assign((1..-1, 1..-1), centre + rate * (around - 4 * centre))
    });
    let summarise = jit(|[u]| [u.mean(..), u.slice((SIDE / 8, SIDE / 2))]);

    // The top edge is held at 100 degrees, and the others at 0.
    let mut cells = vec![0.0f64; SIDE * SIDE];
    cells[..SIDE].fill(100.0);
    let mut plate = StridedMut::new(&mut cells, [SIDE, SIDE])?;

    for step in 1..=2000 {
        advance.update([&mut plate], [&0.25f64])?;
        if step % 500 == 0 {
            let (mean, probe): (f64, f64) = summarise.call([&plate])?;
            println!("step {step:4}: mean {mean:6.3}, probe {probe:6.3}");
        }
    }
    Ok(())
}
