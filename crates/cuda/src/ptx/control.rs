//! Loops and branches.

use lanefold_kernel::{If, Loop, Op, Store, Value};

use super::Printer;
use super::registers::{Class, Held, Operand, packs};

impl Printer<'_> {
    fn fresh_registers(&mut self, value: Value, count: usize) -> Vec<Operand> {
        let class = self.class(value);
        (0..count).map(|_| self.text.fresh(class)).collect()
    }

    /// Makes each `(destination, source)` move, all as if at once.
    fn assign(&mut self, mut moves: Vec<(Operand, Operand)>) {
        moves.retain(|(to, from)| to != from);
        for at in 0..moves.len() {
            let (to, from) = moves[at];
            if moves[..at].iter().any(|earlier| earlier.0 == from) {
                moves[at].1 = self.text.fresh(from.class());
                self.text.line(format_args!("mov.{} {}, {from}", from.class().suffix(), moves[at].1));
            }
            moves[at].1 = self.text.resized(moves[at].1, to.class(), true);
        }
        for (to, from) in moves {
            self.text.line(format_args!("mov.{} {to}, {from}", to.class().suffix()));
        }
    }

    pub(super) fn counted_loop(&mut self, it: &Loop) -> Held {
        let class = if self.facts.is_narrow(it.end) { self.class(it.counter) } else { Class::B64 };
        let [start, end, step] = [it.start, it.end, it.step].map(|value| self.index(value, class));
        let counter = self.text.fresh(class);
        self.held[it.counter] = Held::Lanes(vec![counter]);
        let (mut moves, mut state) = (vec![(counter, start)], Vec::new());
        for carried in &it.carried {
            let initial = self.lanes(carried.initial);
            let registers = self.fresh_registers(carried.current, initial.len());
            moves.extend(registers.iter().copied().zip(initial));
            state.extend(&registers);
            self.held[carried.current] = Held::Lanes(registers.clone());
            self.held[carried.result] = Held::Lanes(registers);
        }
        self.assign(moves);

        let (again, done, more) = (self.text.label(), self.text.label(), self.text.fresh(Class::Predicate));
        let test = format!("setp.lt.s{} {more}, {counter}, {end}", class.bits());
        if self.facts[it.start].range.1 >= self.facts[it.end].range.0 {
            self.text.line(format_args!("{test}"));
            self.text.line(format_args!("@!{more} bra {done}"));
        }
        self.text.place(&again);
        // The plan has unrolled as far as it has registers for.
        self.text.line(format_args!(".pragma \"nounroll\""));
        self.scoped(|this| {
            this.block(&it.body);
            let next: Vec<Operand> = it.carried.iter().flat_map(|carried| this.lanes(carried.next)).collect();
            this.assign(state.into_iter().zip(next).collect());
        });
        self.text.line(format_args!("add.s{} {counter}, {counter}, {step}", class.bits()));
        self.text.line(format_args!("{test}"));
        self.text.line(format_args!("@{more} bra {again}"));
        self.text.place(&done);
        Held::Nothing
    }

    pub(super) fn branch(&mut self, it: &If) -> Held {
        // Narrow lanes stay packed, so that nothing in the branch has to wait for a load.
        let mut results = Vec::new();
        for merged in &it.merged {
            let ty = self.ty(merged.result);
            let count = if packs(ty) { ty.bits() as usize / 32 } else { ty.lanes.into() };
            let registers = self.fresh_registers(merged.result, count);
            results.extend(&registers);
            self.held[merged.result] = Held::dense(ty, registers);
        }
        let side = |this: &mut Self, block: &[Value], is_then: bool| {
            this.scoped(|this| {
                this.block(block);
                let yielded = it.merged.iter().map(|merged| if is_then { merged.then } else { merged.otherwise });
                let yielded: Vec<Operand> = yielded.flat_map(|value| this.dense(value)).collect();
                this.assign(results.iter().copied().zip(yielded).collect());
            })
        };
        // Guarded accesses share their addresses if those are made outside.
        for &value in &it.then {
            if let Op::Load(address, _) | Op::Store(Store { address, .. }) = self.kernel.insts[value].op
                && address.index.is_some_and(|(index, _)| {
                    [address.base, index].iter().all(|&it| !matches!(self.held[it], Held::Nothing))
                })
            {
                self.place(address);
            }
        }
        let (holds, skip) = (self.condition(it.condition), self.text.label());
        if it.otherwise.is_empty() {
            side(self, &[], false);
        }
        self.text.line(format_args!("@!{holds} bra {skip}"));
        side(self, &it.then, true);
        if it.otherwise.is_empty() {
            self.text.place(&skip);
        } else {
            let done = self.text.label();
            self.text.line(format_args!("bra {done}"));
            self.text.place(&skip);
            side(self, &it.otherwise, false);
            self.text.place(&done);
        }
        Held::Nothing
    }
}
