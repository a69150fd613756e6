//! Finds the whole cache lines of a row at run time, so that a store of any alignment can bypass the cache.

use lanefold_kernel::{Binary, CacheLevel, Value};
use lanefold_plan::cpu::Loop;
use lanefold_plan::{Access, Cpu};
use smallvec::smallvec;

use crate::emitter::{Emitter, Point, Span};

/// How many rows ahead the line that two rows share is fetched.
const AHEAD_ROWS: i64 = 4;

/// One piece of a row.
pub(super) struct Piece {
    pub span: Span,
    /// The vectors in one of its trips.
    pub unroll: usize,
    /// Whether it is whole lines.
    pub is_aligned: bool,
}

/// Divides the span of the `vector` loop into a head, the lines that `access` fills, and a tail. The next loop out runs
/// along `rows`.
pub(super) fn divide(emitter: &mut Emitter<'_>, access: &Access, rows: Option<usize>, vector: Loop) -> Vec<Piece> {
    let Loop::Each { axis, lanes, unroll } = vector else { unreachable!("vectors are not blocks") };
    let (Span { start, end, longest, .. }, line) =
        (emitter.positions[axis].span.clone(), Cpu::LINE_BYTES / access.dtype.bytes());
    let ragged = |start, end| {
        let span = Span { start, end, lengths: smallvec![], longest: longest.min(line - 1) };
        Piece { span, unroll: 1, is_aligned: false }
    };
    emitter.positions[axis].local = Some(start);
    let head = head_length(emitter, access, longest);
    if let Some(rows) = rows {
        // A plain store that waits for its line holds up the streaming ones behind it.
        emitter.prefetch(&access.moved(AHEAD_ROWS * access.stride(rows)), &Point::origin(), CacheLevel::L1);
    }
    emitter.positions[axis].local = None;
    let reached = emitter.b.add(start, head);
    let mut reached = emitter.b.binary(Binary::Min, reached, end);
    let mut pieces = vec![ragged(start, reached)];
    let shorter = Some(line / lanes).filter(|&vectors| vectors < unroll);
    for unroll in std::iter::once(unroll).chain(shorter) {
        let stop = emitter.whole_trips(reached, end, &[], lanes * unroll);
        // Any length that takes a loop and leaves no remainder stands for them all.
        let span = Span { start: reached, end: stop, lengths: smallvec![2 * lanes * unroll], longest };
        pieces.push(Piece { span, unroll, is_aligned: true });
        reached = stop;
    }
    pieces.push(ragged(reached, end));
    pieces
}

/// The positions from where the loops stand to where `access` meets a line, or at least `longest` if it never does.
fn head_length(emitter: &mut Emitter<'_>, access: &Access, longest: usize) -> Value {
    let (address, bytes) = (emitter.address(access, &Point::origin()), access.dtype.bytes() as i64);
    let b = &mut emitter.b;
    let (index, scale) = address.index.unwrap_or((b.index(0), 1));
    let (scaled, before) = (b.index_op(Binary::Mul, index, scale.into()), b.index(-i64::from(address.offset)));
    let at = b.add(address.base, scaled);
    let gap = b.sub(before, at);
    let gap = b.index_op(Binary::And, gap, Cpu::LINE_BYTES as i64 - 1);
    // Elements that straddle lines never meet one, so they are all head.
    let stray = b.index_op(Binary::And, gap, bytes - 1);
    let (head, all) =
        (b.index_op(Binary::Div, gap, bytes), b.index_op(Binary::Mul, stray, longest.next_power_of_two() as i64));
    b.add(head, all)
}
