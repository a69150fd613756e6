//! Random nests of loops and branches, with more live values than there are registers.

use lanefold_kernel::*;
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::Case;
use crate::case::{Draft, PLAYGROUND, SLOT};

const DEPTH_LIMIT: usize = 3;

struct Generator {
    draft: Draft,
    /// Integer vectors of two sizes, masks and `Index`.
    types: [Type; 4],
    /// The values in reach.
    live: Vec<Value>,
    /// The most values that a block defines, or a loop or branch hands on.
    breadth: usize,
}

/// Enough random programs for every run of the tests.
pub fn programs(features: Features) -> Vec<Case> {
    (0..24).map(|seed| program(features, seed)).chain([crowd(features)]).collect()
}

/// So many values live at once that they fill several pages of the stack.
fn crowd(features: Features) -> Case {
    let (mut draft, ty) = (Draft::new(features, 1, 0), Type::new(Elem::I32, features.vector_bits as usize / 32));
    let inputs: Vec<_> = (0..600).map(|_| draft.any_input(ty)).collect();
    inputs.into_iter().rev().for_each(|input| draft.output(input, "read before any store"));
    draft.finish("crowd".into())
}

/// The random program with this `seed`.
pub fn program(features: Features, seed: u64) -> Case {
    let vector = Type::new(Elem::I32, features.vector_bits as usize / 32);
    let types = [vector, vector.with(Elem::I16), vector.mask(), Type::INDEX];
    let breadth = [4, 12, 30, 70][seed as usize % 4];
    let mut generator = Generator { draft: Draft::new(features, 2, seed), types, live: Vec::new(), breadth };
    let task = generator.draft.argument(Argument::Task);
    generator.live.push(task);
    for ty in types {
        let input = generator.draft.any_input(ty);
        generator.live.push(input);
    }
    generator.block(0);
    for value in generator.live {
        generator.draft.output(value, "live at the end");
    }
    generator.draft.finish(format!("program {seed}"))
}

impl Generator {
    fn below(&mut self, limit: usize) -> usize {
        self.draft.random.random_range(0..limit)
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.draft.random).expect("there are choices")
    }

    fn some_types(&mut self) -> Vec<Type> {
        let [vector, narrow, mask, index] = self.types;
        (0..self.below(self.breadth)).map(|_| self.one_of(&[vector, vector, vector, narrow, mask, index])).collect()
    }

    /// A live value, or now and then a floating one.
    fn pick(&mut self, ty: Type) -> Value {
        let bits = self.draft.random.random::<i64>() >> self.below(64);
        match self.below(12) {
            0 => self.draft.constant(ty, bits as u64),
            1 if ty == Type::INDEX => self.draft.parameter(bits),
            recent => {
                let candidates = self.live.iter().rev().copied().filter(|&value| self.draft.ty(value) == ty);
                let candidates: Vec<_> = candidates.take(if recent < 6 { 3 } else { usize::MAX }).collect();
                self.one_of(&candidates)
            }
        }
    }

    fn picks(&mut self, types: &[Type]) -> Vec<Value> {
        types.iter().map(|&ty| self.pick(ty)).collect()
    }

    /// A live value with only the bits of `mask`.
    fn bounded(&mut self, ty: Type, mask: u64) -> Value {
        let (value, mask) = (self.pick(ty), self.draft.constant(ty, mask));
        self.draft.binary(Binary::And, value, mask)
    }

    fn address(&mut self) -> Address {
        let scratch = Address::new(Space::Scratch, self.draft.argument(Argument::Scratch));
        let playground = self.draft.playground();
        let (start, index, term) = (self.one_of(&[scratch, playground]), self.bounded(Type::INDEX, 7), self.below(3));
        let index = self.draft.index_op(Binary::Add, index, term as i64);
        let (scale, offset) = (self.one_of(&[1, 2, 4, 8]), self.below(PLAYGROUND - SLOT - 9 * 8));
        Address { index: Some((index, scale)), ..start.plus(offset as i32) }
    }

    fn block(&mut self, depth: usize) {
        let regions = if depth < DEPTH_LIMIT { self.below(3) + usize::from(depth == 0) } else { 0 };
        for region in 0..=regions {
            for ty in self.some_types() {
                let value = self.expression(ty);
                self.live.push(value);
            }
            let (address, value) = (self.address(), self.pick(self.types[0]));
            let lanes = 1 + self.below(self.types[0].lanes.into());
            self.draft.store(address, value, lanes);
            let results = match self.below(3) {
                _ if region == regions => break,
                0 => self.branch(depth),
                _ => self.counted_loop(depth),
            };
            self.live.extend(results);
        }
    }

    /// Builds an inner block, which can also read `bound`, and returns values of `types` from it.
    fn inner_block(&mut self, depth: usize, bound: &[Value], types: &[Type]) -> Vec<Value> {
        let outer = self.live.len();
        self.live.extend(bound);
        self.block(depth + 1);
        let yielded = self.picks(types);
        self.live.truncate(outer);
        yielded
    }

    fn counted_loop(&mut self, depth: usize) -> Vec<Value> {
        let types = self.some_types();
        let (start, end, initial) = (self.bounded(Type::INDEX, 1), self.bounded(Type::INDEX, 3), self.picks(&types));
        let step = self.bounded(Type::INDEX, 1);
        let [end, step] = [end, step].map(|number| self.draft.index_op(Binary::Add, number, 1));
        let open = self.draft.open_loop(start, end, step, &initial);
        let bound: Vec<_> = open.carried.iter().map(|carried| carried.current).chain([open.counter]).collect();
        let mut next = self.inner_block(depth, &bound, &types);
        for (next, &current) in next.iter_mut().zip(&bound) {
            let alike: Vec<_> =
                bound.iter().copied().filter(|&it| self.draft.ty(it) == self.draft.ty(current)).collect();
            match self.below(3) {
                0 => *next = self.draft.binary(Binary::Xor, current, *next),
                1 => *next = self.one_of(&alike),
                _ => {}
            }
        }
        self.draft.close_loop(open, &next)
    }

    fn branch(&mut self, depth: usize) -> Vec<Value> {
        let types = self.some_types();
        let compare = self.one_of(&[Compare::Ne, Compare::Lt, Compare::LeUnsigned]);
        let condition = if self.below(2) == 0 {
            Condition(compare, self.pick(Type::INDEX), self.pick(Type::INDEX))
        } else {
            let (low_bits, zero) = (self.bounded(self.types[0], 7), self.draft.constant(self.types[0], 0));
            let mask = self.draft.compare(Compare::Eq, low_bits, zero);
            Condition(Compare::Ne, self.draft.pure(Op::Any(mask), Type::INDEX), self.draft.index(0))
        };
        let [then, otherwise] = [(); 2].map(|()| {
            self.draft.open_side();
            let yielded = if self.below(4) == 0 { self.picks(&types) } else { self.inner_block(depth, &[], &types) };
            self.draft.close_side(yielded)
        });
        self.draft.branch(condition, then, otherwise)
    }

    fn expression(&mut self, ty: Type) -> Value {
        use Binary::*;
        let [vector, narrow, mask, index] = self.types;
        let (a, b) = (self.pick(ty), self.pick(ty));
        match (ty.elem, self.below(8)) {
            (Elem::Mask(_), 0..4) => {
                let (a, b) = (self.pick(vector), self.pick(vector));
                self.draft.compare(Compare::Lt, a, b)
            }
            (Elem::Mask(_), _) => self.draft.binary(Xor, a, b),
            (Elem::Index, 0) => {
                let divisor = self.draft.index_op(Or, b, 1);
                self.draft.binary(Div, a, divisor)
            }
            (Elem::Index, 1) => {
                let op = Op::Extract(self.pick(vector), self.below(vector.lanes.into()) as u8);
                self.draft.pure(op, ty)
            }
            (Elem::I16, 0) => {
                let wide = self.pick(vector);
                self.draft.convert(Convert::Truncate, wide, ty.elem)
            }
            (Elem::I32, 0) => {
                let (kind, source) = self.one_of(&[(Convert::SignExtend, narrow), (Convert::FromIndex, index)]);
                let op = Op::Convert(kind, self.pick(source));
                self.draft.pure(op, ty)
            }
            (Elem::I32, 1) => {
                let [a, b, c] = [(); 3].map(|()| {
                    let small = self.bounded(ty, 0x7ff);
                    self.draft.convert(Convert::IntToFloat, small, Elem::F32)
                });
                let sum = self.draft.mul_add(a, b, c);
                self.draft.convert(Convert::FloatToInt, sum, ty.elem)
            }
            (Elem::I16 | Elem::I32, 2) => {
                let mask = self.pick(mask);
                self.draft.select(mask, a, b)
            }
            (Elem::I16 | Elem::I32, 3) => {
                let (address, lanes) = (self.address(), self.one_of(&[ty.lanes, ty.lanes - 1]));
                let loaded = self.draft.load(ty, address, lanes.into());
                self.draft.add(loaded, a)
            }
            (Elem::I16 | Elem::I32, 4) => {
                let pattern: Vec<_> = (0..ty.lanes).map(|_| self.below(2 * usize::from(ty.lanes)) as u8).collect();
                self.draft.shuffle(a, b, pattern)
            }
            _ => {
                let op = self.one_of(&[Add, Add, Sub, Xor, Xor, Or, Mul, Min]);
                self.draft.binary(op, a, b)
            }
        }
    }
}
