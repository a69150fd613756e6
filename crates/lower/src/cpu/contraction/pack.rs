//! Fills a panel from its factor, turning squares of words in registers where the two lie along different axes.

use lanefold_kernel::Value;
use lanefold_plan::cpu::{Operand, Panel};

use super::words::Place;
use super::{Lowering, each_position};
use crate::emitter::Emitter;
use crate::loops::State;
use crate::shuffle::transpose;

/// Vectors that one trip of a copy reads side by side, and along each run.
const COPIED_RUNS: usize = 4;
const COPIED_VECTORS: usize = 2;

impl<'a> Lowering<'a> {
    /// Packs the open block of `operand`, if it has a panel.
    pub(super) fn pack(&self, emitter: &mut Emitter<'a>, operand: &Operand) {
        let Some(panel) = &operand.panel else { return };
        let is_turned = panel.axis != operand.read_axis;
        let across = if operand.read_axis == self.depth { operand.axis } else { self.depth };
        let positions = |axis: usize, words: usize| words * if axis == self.depth { self.it.word } else { 1 };
        let (outer, inner) = match is_turned {
            true => ((positions(across, panel.lanes), 1), 1),
            false if across == self.depth => ((self.it.word, COPIED_RUNS), COPIED_VECTORS),
            false => ((1, 1), COPIED_RUNS),
        };
        let inner = (positions(operand.read_axis, panel.lanes), inner);
        each_position(emitter, &self.outer_depth(), State::new(), &mut |emitter, (), state| {
            emitter.for_vectors(across, outer, &[], state, &mut |emitter, runs, state| {
                emitter.for_vectors(operand.read_axis, inner, &[], state, &mut |emitter, vectors, state| {
                    for ((number, &vector), &run) in
                        vectors.iter().enumerate().flat_map(|it| runs.iter().map(move |run| (it, run)))
                    {
                        let (own, depth) = if across == self.depth { (vector, run) } else { (run, vector) };
                        let parity = self.parity(vectors, number);
                        self.pack_vectors(emitter, operand, panel, Place { own, depth, parity });
                    }
                    state
                })
            })
        });
    }

    /// Packs one vector, or one square.
    fn pack_vectors(&self, emitter: &mut Emitter<'a>, operand: &Operand, panel: &Panel, at: Place) {
        let put = |emitter: &mut Emitter<'a>, at: Place, words: Value| {
            let address = self.panel_address(emitter, operand, at).expect("the operand has a panel");
            emitter.b.store(address, words, panel.lanes);
        };
        if panel.axis == operand.read_axis {
            let words = self.compute(emitter, operand, at, panel.lanes);
            return put(emitter, at, words);
        }
        // The square as vectors along the depth, and as vectors along the operand's own axis.
        let each_own = (0..at.own.1).map(|own| Place { own: (at.own.0 + own, 1), ..at });
        let each_word = (0..at.depth.1).step_by(self.it.word);
        let each_word = each_word.map(|k| Place { depth: (at.depth.0 + k, self.it.word.min(at.depth.1 - k)), ..at });
        let (mut reads, mut writes): (Vec<Place>, Vec<Place>) = (each_own.collect(), each_word.collect());
        if panel.axis == self.depth {
            std::mem::swap(&mut reads, &mut writes);
        }
        let mut rows: Vec<Value> =
            reads.into_iter().map(|at| self.compute(emitter, operand, at, panel.lanes)).collect();
        if panel.axis == self.depth {
            rows.resize(panel.lanes, emitter.b.constant(self.word_type(operand, panel.lanes), 0));
        }
        for (at, words) in writes.into_iter().zip(transpose(&mut emitter.b, &rows)) {
            put(emitter, at, words);
        }
    }
}
