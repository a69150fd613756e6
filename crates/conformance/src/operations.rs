//! Every operation, on every type that it takes, at every number of lanes.

use Elem::*;
use lanefold_kernel::*;
use rand::Rng;
use rand::rngs::SmallRng;

use crate::Case;
use crate::case::{Draft, PLAYGROUND, SLOT, awkward};
use crate::lanes::{cut, from_float};

const VECTORS: [Elem; 6] = [I8, I16, I32, I64, F32, F64];
const MASKS: [Elem; 4] = [Mask(8), Mask(16), Mask(32), Mask(64)];
const ROUNDS: usize = 12;

/// Collects a case for each operation and element type.
struct Suite {
    features: Features,
    rounds: usize,
    cases: Vec<Case>,
}

impl Suite {
    fn new(features: Features, rounds: usize) -> Self {
        Self { features, rounds, cases: Vec::new() }
    }

    /// Adds a case that calls `build` for each type of `elem` that leaves room for lanes of `widest`.
    fn add(&mut self, name: &str, elem: Elem, widest: Elem, build: impl Fn(&mut Draft, Type)) {
        let mut draft = Draft::new(self.features, self.rounds, self.cases.len() as u64);
        draft.types(elem, widest).for_each(|ty| build(&mut draft, ty));
        self.cases.push(draft.finish(format!("{name} of {elem}")));
    }
}

fn every_elem() -> impl Iterator<Item = Elem> {
    VECTORS.into_iter().chain(MASKS).chain([Index])
}

/// Outputs `make` of operands from `draws`: first from memory, then with each in turn a constant.
fn with_operands<const N: usize>(
    draft: &mut Draft,
    ty: Type,
    draws: [&dyn Fn(&mut SmallRng) -> u64; N],
    make: impl Fn(&mut Draft, [Value; N]) -> Value,
) {
    let shared = draws.map(|draw| draft.input(ty, draw));
    for constant in 0..N {
        for _ in 0..if ty == Type::INDEX { 12 } else { 1 } {
            let mut operands = shared;
            let bits = draws[constant](&mut draft.random);
            operands[constant] = draft.constant(ty, bits);
            let result = make(draft, operands);
            draft.output(result, &format!("operand {constant} constant"));
        }
    }
    let once = draws.map(|draw| draft.input(ty, draw));
    for (operands, label) in [(once, "operands used once"), (shared, "operands used again")] {
        let result = make(draft, operands);
        draft.output(result, label);
    }
}

/// Operations on each lane alone.
pub fn arithmetic(features: Features) -> Vec<Case> {
    let mut suite = Suite::new(features, ROUNDS);
    for elem in every_elem() {
        let any = move |random: &mut SmallRng| awkward(elem, random);
        for op in Unary::ALL.into_iter().filter(|op| op.takes(elem)) {
            suite.add(&format!("{op:?}"), elem, elem, |draft, ty| {
                with_operands(draft, ty, [&any], |draft, [a]| draft.unary(op, a))
            });
        }
        for op in Binary::ALL.into_iter().filter(|&op| op.takes(elem) && (op != Binary::Scale || features.scale)) {
            let second = |random: &mut SmallRng| match op {
                Binary::Shl | Binary::Shr | Binary::ShrUnsigned => random.random_range(0..elem.bits()).into(),
                Binary::Scale => {
                    from_float(elem, (random.random_range(-1200..1200) >> random.random_range(0..8)).into())
                }
                Binary::Div if elem == Index => any(random).max(1),
                _ if elem == Index && random.random() => random.random_range(0..10),
                _ => any(random),
            };
            suite.add(&format!("{op:?}"), elem, elem, |draft, ty| {
                with_operands(draft, ty, [&any, &second], |draft, [a, b]| draft.pure(Op::Binary(op, a, b), ty))
            });
        }
        for op in Compare::ALL.into_iter().filter(|op| op.takes(elem)) {
            suite.add(&format!("{op:?}"), elem, elem, |draft, ty| {
                with_operands(draft, ty, [&any, &any], |draft, [a, b]| match elem {
                    Index => decide(draft, Condition(op, a, b)),
                    _ => draft.compare(op, a, b),
                })
            });
        }
    }
    for elem in VECTORS {
        let often_zero = move |random: &mut SmallRng| if random.random() { 0 } else { awkward(elem, random) };
        suite.add("Select", elem, elem, |draft, ty| {
            let mask = draft.any_input(ty.mask());
            with_operands(draft, ty, [&often_zero; 2], |draft, [a, b]| draft.select(mask, a, b))
        });
    }
    for elem in MASKS {
        suite.add("Any", elem, elem, |draft, ty| {
            let mask =
                draft.input(ty, |random| if random.random_ratio(1, 2 * u32::from(ty.lanes)) { u64::MAX } else { 0 });
            // Two negations leave the lanes beyond the type set, in a back end that does not clear them.
            let all = draft.constant(ty, 1);
            let clear = draft.binary(Binary::Xor, mask, all);
            for mask in [mask, draft.unary(Unary::Not, clear)] {
                let (any, zero) = (draft.pure(Op::Any(mask), Type::INDEX), draft.index(0));
                let outcome = decide(draft, Condition(Compare::Ne, any, zero));
                draft.output(outcome, "whether any lane is set");
            }
        });
    }
    suite.rounds = 2;
    pairs(&mut suite);
    suite.cases.extend(products(features));
    suite.cases
}

/// 1 if `condition` holds, and otherwise 0.
fn decide(draft: &mut Draft, condition: Condition) -> Value {
    let [then, otherwise] = [1, 0].map(|number| {
        draft.open_side();
        let outcome = draft.index(number);
        draft.close_side(vec![outcome])
    });
    draft.branch(condition, then, otherwise)[0]
}

/// Operations that feed each other, which a back end may make one instruction.
fn pairs(suite: &mut Suite) {
    const BITWISE: [Binary; 3] = [Binary::And, Binary::Or, Binary::Xor];
    for elem in [I16, I64, F32, Mask(32)] {
        let any = move |random: &mut SmallRng| awkward(elem, random);
        for outer in BITWISE {
            suite.add(&format!("{outer:?} of bitwise operations"), elem, elem, |draft, ty| {
                for inner in BITWISE {
                    with_operands(draft, ty, [&any; 3], |draft, [a, b, c]| {
                        let is_negation = inner == outer && !elem.is_float();
                        let first = if is_negation { draft.unary(Unary::Not, a) } else { draft.binary(inner, a, b) };
                        if inner == Binary::Or { draft.binary(outer, c, first) } else { draft.binary(outer, first, c) }
                    });
                }
            });
        }
    }
    for elem in [I32, F32] {
        let any = move |random: &mut SmallRng| awkward(elem, random);
        suite.add("Not of a comparison", elem, elem, |draft, ty| {
            for op in Compare::ALL.into_iter().filter(|op| op.takes(elem)) {
                with_operands(draft, ty, [&any; 2], |draft, [a, b]| {
                    let mask = draft.compare(op, a, b);
                    draft.unary(Unary::Not, mask)
                });
            }
        });
    }
    for elem in [I16, I32, I64, F32, F64] {
        let often_zero = move |random: &mut SmallRng| if random.random() { 0 } else { awkward(elem, random) };
        suite.add("Select of an operation", elem, elem, |draft, ty| {
            for op in [Binary::Min, Binary::Xor, Binary::Mul] {
                with_operands(draft, ty, [&often_zero; 3], |draft, [a, b, c]| {
                    let (mask, result) = (draft.any_input(ty.mask()), draft.binary(op, a, b));
                    let negated = draft.unary(Unary::Not, mask);
                    if op == Binary::Min { draft.select(negated, c, result) } else { draft.select(mask, result, c) }
                });
            }
        });
    }
}

/// The part of [`arithmetic`] that has fused and packed sums of products.
pub fn products(features: Features) -> Vec<Case> {
    let mut suite = Suite::new(features, ROUNDS);
    for elem in [F32, F64].into_iter().filter(|_| features.fma) {
        let any = move |random: &mut SmallRng| awkward(elem, random);
        for negated in [None, Some(0), Some(1), Some(2)] {
            suite.add(&format!("Fma with operand {negated:?} negated"), elem, elem, |draft, ty| {
                with_operands(draft, ty, [&any; 3], |draft, mut operands| {
                    negated.inspect(|&number| operands[number] = draft.unary(Unary::Neg, operands[number]));
                    draft.mul_add(operands[0], operands[1], operands[2])
                })
            });
        }
    }
    let dots = [(Dot::BF16, features.dot_bf16), (Dot::U8I8, features.dot_u8_i8), (Dot::I16, features.dot_i16)];
    for (dot, _) in dots.into_iter().filter(|&(_, is_present)| is_present) {
        // Sums of small integers are exact in any order.
        let small = |random: &mut SmallRng| from_float(F32, random.random_range(1..100).into());
        let packed = |random: &mut SmallRng| match dot {
            Dot::BF16 => small(random) | small(random) >> 16,
            _ => awkward(I16, random) << 16 | awkward(I16, random),
        };
        suite.add(&format!("Dot {dot:?}"), I32, I32, |draft, ty| {
            let sum = if dot == Dot::BF16 { draft.input(ty.with(F32), small) } else { draft.any_input(ty) };
            let result = draft.ty(sum);
            with_operands(draft, ty, [&packed; 2], |draft, [a, b]| draft.pure(Op::Dot(dot, sum, a, b), result))
        });
    }
    suite.cases
}

/// Changes of type, and moves between lanes and `Index`.
pub fn conversions(features: Features) -> Vec<Case> {
    let mut suite = Suite::new(features, ROUNDS);
    for (from, to) in every_elem().flat_map(|from| every_elem().map(move |to| (from, to))) {
        let any = move |random: &mut SmallRng| awkward(from, random);
        for kind in Convert::ALL.into_iter().filter(|kind| from != to && kind.takes(from, to)) {
            let name = format!("{kind:?} to {to}");
            match kind {
                Convert::FromF16 | Convert::ToF16 if !features.f16_convert => {}
                Convert::FromIndex => suite.add(&name, to, to, |draft, ty| {
                    with_operands(draft, Type::INDEX, [&any], |draft, [a]| draft.pure(Op::Convert(kind, a), ty))
                }),
                _ => suite.add(&name, from, if kind == Convert::Bitcast { from } else { to }, |draft, ty| {
                    if kind != Convert::Bitcast || ty.bits() >= to.bits() {
                        with_operands(draft, ty, [&any], |draft, [a]| draft.convert(kind, a, to))
                    }
                }),
            }
        }
    }
    suite.rounds = 2;
    for elem in VECTORS {
        suite.add("Splat", elem, elem, |draft, ty| {
            for result in draft.types(elem, elem) {
                let lanes = (0..ty.lanes).map(|_| awkward(elem, &mut draft.random)).collect();
                let (listed, loaded) = (draft.pure(Op::Lanes(lanes), ty), draft.any_input(ty));
                for source in [loaded, draft.binary(Binary::Xor, listed, listed), listed] {
                    let splat = draft.pure(Op::Splat(source), result);
                    draft.output(splat, "splat");
                }
                draft.output(listed, "lanes");
            }
        });
    }
    for elem in [I8, I16, I32, I64] {
        suite.add("Extract", elem, elem, |draft, ty| {
            let vector = draft.any_input(ty);
            for lane in 0..ty.lanes {
                let extracted = draft.pure(Op::Extract(vector, lane), Type::INDEX);
                draft.output(extracted, "lane");
            }
        });
    }
    suite.cases
}

/// Loads, stores and gathers, of which the partial ones end at a guard page.
pub fn memory(features: Features) -> Vec<Case> {
    let mut suite = Suite::new(features, 1);
    suite.add("Loads and stores", Index, Index, |draft, ty| {
        let (address, number) = (draft.playground().plus(3), draft.any_input(ty));
        draft.store(address, number, 1);
        let loaded = draft.load(ty, address.plus(1), 1);
        draft.output(loaded, "shifted by a byte");
    });
    for elem in VECTORS {
        suite.add("Partial loads and stores", elem, elem, |draft, ty| {
            let (end, whole) = (draft.playground().plus(PLAYGROUND as i32), usize::from(ty.lanes));
            for lanes in 1..=whole {
                let last = end.plus(-((lanes * elem.bytes()) as i32));
                let loaded = draft.load(ty, last, lanes);
                draft.output(loaded, &format!("{lanes} lanes loaded"));
                let [first, second] = [(); 2].map(|()| draft.any_input(ty));
                let unaligned = end.plus(-1 - SLOT as i32);
                draft.store(last, first, lanes);
                draft.store(unaligned, second, lanes);
                let around = draft.load(ty, unaligned, whole);
                draft.output(around, &format!("{lanes} lanes stored"));
            }
        });
        suite.add("Loads that a store follows", elem, elem, |draft, ty| {
            let (address, lanes, other) = (draft.playground(), ty.lanes.into(), draft.any_input(ty));
            let before = draft.load(ty, address, lanes);
            draft.pinned(Op::Prefetch(address.plus(1 << 20), CacheLevel::L1), Type::INDEX);
            draft.pinned(Op::Prefetch(address, CacheLevel::L2), Type::INDEX);
            draft.pinned(Op::Store(Store { address, value: other, lanes: ty.lanes, streaming: true }), Type::INDEX);
            let after = draft.load(ty, address, lanes);
            let difference = draft.binary(Binary::Xor, after, before);
            draft.output(difference, "old and new bits");
        });
        for offset_elem in [I32, I64] {
            suite.add(&format!("Gather by {offset_elem}"), elem, offset_elem, |draft, ty| {
                let reach = (PLAYGROUND / 2) as i64;
                let draw = |random: &mut SmallRng| random.random_range(-reach..=reach - elem.bytes() as i64) as u64;
                let offsets = draft.input(ty.with(offset_elem), draw);
                let index = Some((draft.parameter(reach / 4 - 2), 4));
                let middle = Address { index, ..draft.playground().plus(8) };
                let known = (0..ty.lanes).map(|_| cut(offset_elem, draw(&mut draft.random))).collect();
                for offsets in [offsets, draft.pure(Op::Lanes(known), ty.with(offset_elem))] {
                    let gathered = draft.pinned(Op::Gather(middle, offsets), ty);
                    draft.output(gathered, "gathered");
                }
            });
        }
    }
    suite.cases
}

/// Patterns for `lanes` picks from two sources of `count`: those that lowering uses, and random ones.
fn patterns(count: usize, lanes: usize, random: &mut SmallRng) -> Vec<Vec<u8>> {
    let mut patterns = Vec::new();
    let mut add = |pick: &mut dyn FnMut(usize) -> usize| {
        patterns.push((0..lanes).map(|at| (pick(at) % (2 * count)) as u8).collect());
    };
    add(&mut |at| count - 1 - at % count);
    add(&mut |at| 3 * at);
    add(&mut |at| if at < lanes / 2 { at } else { count + 3 * at % count });
    for unit in (0..=count.ilog2()).map(|power| 1 << power) {
        add(&mut |at| at + unit);
        if lanes < count {
            add(&mut |at| (at * unit + 1) % count);
            continue;
        }
        add(&mut |at| (at ^ unit) % count);
        add(&mut |at| at % unit);
        add(&mut |at| at / unit % 2 * count + at);
        for side in 0..2 {
            add(&mut |at| at / unit % 2 * count + side * count / 2 + at / unit / 2 * unit + at % unit);
            add(&mut |at| (at / unit * 2 + side) * unit + at % unit);
            add(&mut |at| at / unit % 2 * count + (at & !unit) + side * unit);
            add(&mut |at| at % 2 * count + at / unit * unit + side * unit / 2 + at % unit / 2);
        }
        let mut draw = |sources: usize| Vec::from_iter((0..lanes).map(|_| random.random_range(0..sources * count)));
        let (one, two) = (draw(1), draw(2));
        for picks in [one, two] {
            add(&mut |at| picks[at / unit] / unit * unit + at % unit);
            add(&mut |at| picks[at % unit] / count * count + at / unit * unit + picks[at % unit] % unit);
        }
    }
    add(&mut |_| random.random_range(0..2 * count));
    patterns
}

/// Shuffles between every two numbers of lanes.
pub fn shuffles(features: Features) -> Vec<Case> {
    let mut suite = Suite::new(features, 1);
    for elem in VECTORS {
        suite.add("Shuffle", elem, elem, |draft, ty| {
            let [a, b] = [(); 2].map(|()| draft.input(ty, |random| random.random()));
            for result in draft.types(elem, elem).filter(|result| result.lanes <= 2 * ty.lanes) {
                for mut pattern in patterns(ty.lanes.into(), result.lanes.into(), &mut draft.random) {
                    if draft.random.random_ratio(1, 4) {
                        pattern.iter_mut().filter(|_| draft.random.random()).for_each(|pick| *pick = ANY_LANE);
                    }
                    let label = format!("{pattern:?}");
                    let shuffled = draft.shuffle(a, b, pattern);
                    draft.output(shuffled, &label);
                }
            }
        });
    }
    suite.cases
}
