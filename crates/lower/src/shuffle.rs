//! Rearrangements of lanes over several vectors, as shuffles of two.

use lanefold_kernel::{ANY_LANE, Builder, Value};

/// The vector whose lane `i` is lane `picks[i].1` of `sources[picks[i].0]`; lanes past the picks are undefined.
pub(crate) fn permute(b: &mut Builder, sources: &[Value], picks: &[(usize, usize)]) -> Value {
    let lanes = usize::from(b.ty(sources[0]).lanes);
    let mut result = sources[0];
    for (next, &other) in sources.iter().enumerate().skip(usize::from(sources.len() > 1)) {
        let pattern = (0..lanes).map(|lane| match picks.get(lane) {
            Some(&(0, from)) if next <= 1 => from as u8,
            Some(&(source, from)) if source == next => (lanes + from) as u8,
            Some(&(source, _)) if source < next => lane as u8,
            _ => ANY_LANE,
        });
        result = b.shuffle(result, other, pattern);
    }
    result
}

/// The columns of the square whose leading rows are `rows`; lanes for the missing rows are undefined.
pub(crate) fn transpose(b: &mut Builder, rows: &[Value]) -> Vec<Value> {
    let ty = b.ty(rows[0]);
    let lanes = usize::from(ty.lanes);
    let mut rows: Vec<Option<Value>> = (0..lanes).map(|row| rows.get(row).copied()).collect();
    let mut pair = |a: Option<Value>, other: Option<Value>, pick: &dyn Fn(usize) -> usize| {
        let first = a.or(other)?;
        Some(b.shuffle(first, other.unwrap_or(first), (0..lanes).map(|lane| pick(lane) as u8)))
    };
    // Shuffles that stay within 128 bits are the cheap ones, so squares of that width are turned first.
    let side = lanes.min(128 / ty.elem.bits() as usize);
    for _ in 0..side.ilog2() {
        let interleaved = (0..lanes).map(|row| {
            let (first, half) = (row / side * side + row % side / 2, row % 2 * side / 2);
            let pick = |lane: usize| lane % 2 * lanes + lane / side * side + half + lane % side / 2;
            pair(rows[first], rows[first + side / 2], &pick)
        });
        rows = interleaved.collect();
    }
    for apart in (side.ilog2()..lanes.ilog2()).map(|power| 1 << power) {
        let swapped = (0..lanes).map(|row| {
            let pick = |lane: usize| (lane & !apart | row & apart) + if lane & apart == 0 { 0 } else { lanes };
            pair(rows[row & !apart], rows[row | apart], &pick)
        });
        rows = swapped.collect();
    }
    rows.into_iter().flatten().collect()
}
