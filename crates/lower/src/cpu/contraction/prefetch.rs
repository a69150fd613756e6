//! Fetches the next block of a factor while this one is multiplied.
//!
//! The microkernel reads a block across its runs, but memory is fastest along them. So a cursor goes through the next
//! block in the order of its addresses, at the pace that finishes it together with the tiles of registers.

use lanefold_kernel::{Address, Binary, CacheLevel, Compare, Condition, Op, Space, Type, Value};
use lanefold_plan::cpu::{Operand, Prefetch};
use lanefold_plan::{Access, Cpu};

use super::Lowering;
use crate::emitter::Emitter;
use crate::loops::State;

/// The path of a cursor through a block.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    /// The bytes from one run to the next.
    across: i64,
    /// The runs that one tile fetches, and the tiles that share one run. One of the two is 1.
    runs: usize,
    pieces: usize,
    /// The bytes of a run that one tile fetches.
    piece: i64,
    /// The runs that one trip fetches from, the bytes of each, and how far it then moves on.
    trip_runs: usize,
    trip_bytes: i64,
    trip_step: i64,
    /// Whether the trips of a tile would go on into the runs of the next.
    overruns: bool,
}

impl<'a> Lowering<'a> {
    /// The sweep over `positions` of `operand` and a block of depth, shared by this many `tiles`.
    pub(super) fn sweep(
        &self,
        emitter: &Emitter<'a>,
        operand: &Operand,
        positions: usize,
        tiles: usize,
    ) -> Option<Sweep> {
        let (source, length) = (&operand.prefetch.as_ref()?.source, emitter.positions[self.depth].span.longest);
        let mut sides =
            [(operand.axis, positions), (self.depth, length)].map(|(axis, extent)| (source.stride(axis), extent));
        sides.sort_by_key(|&(stride, _)| (stride == 0, stride.unsigned_abs()));
        let [(along, run), (across, runs)] = sides;
        let runs = if across == 0 { 1 } else { runs };
        let pieces = (tiles / runs).max(1);
        let piece = (along.unsigned_abs() as usize * run).div_ceil(pieces);
        let (runs, trips) = (runs.div_ceil(tiles), (length / (self.it.step * self.it.unroll)).max(1));
        let signed = |bytes: usize| bytes as i64 * along.signum();
        // Trips go along a tile's runs side by side, unless there are many short ones. Then they go across.
        let lines = |bytes: usize| bytes.div_ceil(Cpu::LINE_BYTES);
        let (few_runs, few_bytes) = (runs.div_ceil(trips), piece.div_ceil(trips));
        let goes_across = few_runs * lines(piece) < runs * lines(few_bytes);
        let overruns = goes_across && few_runs * trips > runs * 3 / 2;
        let (trip_runs, trip_bytes, trip_step) = match goes_across {
            true => (few_runs, signed(piece), across * few_runs as i64),
            false => (runs, signed(few_bytes), signed(few_bytes)),
        };
        Some(Sweep { across, runs, pieces, piece: signed(piece), trip_runs, trip_bytes, trip_step, overruns })
    }

    /// A cursor at the next block of rows.
    pub(super) fn rows_cursor(&self, emitter: &mut Emitter<'a>) -> State {
        let Some(prefetch) = &self.it.rows.prefetch else { return State::new() };
        let ahead = emitter.parameter(prefetch.next);
        cursor(emitter, &prefetch.source, ahead)
    }

    /// A cursor at the columns of the next block of depth, or if this one `is_last` at those of the next tile.
    pub(super) fn columns_cursor(&self, emitter: &mut Emitter<'a>, is_last: Condition) -> State {
        let Some(Prefetch { source, next }) = &self.it.columns.prefetch else { return State::new() };
        let next = emitter.parameter(*next);
        let (span, b) = (&emitter.positions[self.depth].span, &mut emitter.b);
        let [start, end] = [span.start, span.end].map(|at| b.index_op(Binary::Mul, at, source.stride(self.depth)));
        let (deeper, next_tile) = (b.sub(end, start), b.sub(next, start));
        let ahead = emitter.when(is_last, vec![deeper], |_, _| vec![next_tile])[0];
        cursor(emitter, source, ahead)
    }
}

/// A cursor `ahead` bytes from where `source` is at the counters, or along an axis that has none at its open span.
fn cursor(emitter: &mut Emitter<'_>, source: &Access, ahead: Value) -> State {
    let pointer = emitter.pointer(source.buffer().expect("a factor reads tensors"));
    let mut terms = vec![pointer, emitter.parameter(source.address.offset), ahead];
    for &(axis, bytes) in source.address.terms() {
        let (stride, position) = (emitter.stride(axis, bytes), &emitter.positions[axis]);
        let parts = [position.origin, position.local.unwrap_or(position.span.start)];
        terms.extend(parts.map(|part| emitter.b.mul(part, stride)));
    }
    vec![emitter.sum(&mut terms), emitter.b.index(0)]
}

impl Sweep {
    /// The fetches of one trip from `address`, which is then moved on, in a tile that started at `first`.
    pub fn fetch(self, emitter: &mut Emitter<'_>, first: Value, address: &mut Value) {
        for run in 0..self.trip_runs as i64 {
            for line in (0..self.trip_bytes.abs()).step_by(Cpu::LINE_BYTES) {
                let bytes = run * self.across + line * self.trip_bytes.signum();
                let address = emitter.displaced(Address::new(Space::Global, *address), bytes);
                emitter.b.pinned(Op::Prefetch(address, CacheLevel::L2), Type::INDEX);
            }
        }
        *address = emitter.b.index_op(Binary::Add, *address, self.trip_step);
        if self.overruns {
            let last = emitter.b.index_op(Binary::Add, first, self.across * (self.runs - self.trip_runs) as i64);
            *address = emitter.b.binary(if self.across < 0 { Binary::Max } else { Binary::Min }, *address, last);
        }
    }

    /// `cursor`, an address and the number of its piece, after one more tile.
    pub fn advance(self, emitter: &mut Emitter<'_>, cursor: &[Value]) -> State {
        let b = &mut emitter.b;
        let next_run = self.across * self.runs as i64 - self.piece * (self.pieces as i64 - 1);
        let next_run = vec![b.index_op(Binary::Add, cursor[0], next_run), b.index(0)];
        if self.pieces == 1 {
            return next_run;
        }
        let next_piece = vec![b.index_op(Binary::Add, cursor[0], self.piece), b.index_op(Binary::Add, cursor[1], 1)];
        let is_done = Condition(Compare::Eq, next_piece[1], b.index(self.pieces as i64));
        emitter.when(is_done, next_piece, |_, _| next_run)
    }
}
