//! Runs a kernel one lane at a time, with every access checked.

use cranelift_entity::SecondaryMap;
use lanefold_kernel::*;

use crate::lanes::{self, Semantics, cut, signed};

/// An address has its buffer's number above this many bits of offset.
const OFFSET_BITS: u32 = 32;

/// What a kernel is called with. The last buffer is its scratch memory.
pub struct Launch {
    pub buffers: Vec<Vec<u8>>,
    pub parameters: Vec<i64>,
    pub task: usize,
}

struct Interpreter<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch,
    semantics: Semantics,
    buffers: Vec<Vec<u8>>,
    values: SecondaryMap<Value, Vec<u64>>,
}

/// The buffers after a run in which all that the IR leaves open comes from the bits of `undefined`.
pub fn interpret(kernel: &Kernel, launch: &Launch, undefined: u64) -> Vec<Vec<u8>> {
    let (semantics, buffers) = (Semantics { undefined }, launch.buffers.clone());
    let mut interpreter = Interpreter { kernel, launch, semantics, buffers, values: SecondaryMap::new() };
    let floating: Vec<_> = kernel.insts.keys().filter(|&value| kernel.insts[value].op.is_floating()).collect();
    interpreter.block(&floating);
    interpreter.block(&kernel.body);
    interpreter.buffers
}

fn to_bytes(elem: Elem, lanes: &[u64]) -> Vec<u8> {
    lanes.iter().flat_map(|lane| lane.to_le_bytes().into_iter().take(elem.bytes())).collect()
}

fn from_bytes(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

impl Interpreter<'_> {
    fn block(&mut self, block: &[Value]) {
        for &value in block {
            let Inst { op, ty } = &self.kernel.insts[value];
            match op {
                Op::Store(store) => {
                    let bytes = to_bytes(self.elem(store.value), &self.values[store.value][..store.lanes.into()]);
                    let (buffer, offset) = self.locate(store.address, 0);
                    self.buffers[buffer][offset..][..bytes.len()].copy_from_slice(&bytes);
                }
                Op::Prefetch(..) => {}
                Op::Loop(it) => self.counted_loop(it),
                Op::If(it) => {
                    let Condition(compare, a, b) = it.condition;
                    let holds = lanes::compare(compare, Elem::Index, self.values[a][0], self.values[b][0]);
                    self.block(if holds { &it.then } else { &it.otherwise });
                    self.assign(it.merged.iter().map(|it| (it.result, if holds { it.then } else { it.otherwise })));
                }
                _ => {
                    let lanes = (0..ty.lanes.into()).map(|lane| cut(ty.elem, self.lane(op, ty.elem, lane)));
                    self.values[value] = lanes.collect();
                }
            }
        }
    }

    fn counted_loop(&mut self, it: &Loop) {
        let [start, end, step] = [it.start, it.end, it.step].map(|value| self.values[value][0] as i64);
        self.assign(it.carried.iter().map(|it| (it.current, it.initial)));
        for counter in (start..end).step_by(step as usize) {
            self.values[it.counter] = vec![counter as u64];
            self.block(&it.body);
            self.assign(it.carried.iter().map(|it| (it.current, it.next)));
        }
        self.assign(it.carried.iter().map(|it| (it.result, it.current)));
    }

    /// Copies each `(to, from)`, all at once.
    fn assign(&mut self, pairs: impl Iterator<Item = (Value, Value)>) {
        let copies: Vec<_> = pairs.map(|(to, from)| (to, self.values[from].clone())).collect();
        copies.into_iter().for_each(|(to, lanes)| self.values[to] = lanes);
    }

    fn elem(&self, value: Value) -> Elem {
        self.kernel.insts[value].ty.elem
    }

    /// The buffer and offset that are `bytes` past `address`.
    fn locate(&self, address: Address, bytes: i64) -> (usize, usize) {
        let index = address.index.map_or(0, |(index, scale)| self.values[index][0].wrapping_mul(scale.into()));
        let sum =
            self.values[address.base][0].wrapping_add(index).wrapping_add_signed(i64::from(address.offset) + bytes);
        ((sum >> OFFSET_BITS) as usize, sum as u32 as usize)
    }

    fn read(&self, elem: Elem, address: Address, bytes: i64) -> u64 {
        let (buffer, offset) = self.locate(address, bytes);
        from_bytes(&self.buffers[buffer][offset..][..elem.bytes()])
    }

    /// One lane of the result of `op`, which has lanes of `elem`.
    fn lane(&self, op: &Op, elem: Elem, lane: usize) -> u64 {
        let (semantics, of) = (self.semantics, |value: Value| self.values[value][lane]);
        match *op {
            Op::Const(bits) => bits,
            Op::Lanes(ref lanes) => lanes[lane],
            Op::Argument(Argument::Pointer(buffer)) => u64::from(buffer) << OFFSET_BITS,
            Op::Argument(Argument::Scratch) => (self.buffers.len() as u64 - 1) << OFFSET_BITS,
            Op::Argument(Argument::Parameter(number)) => self.launch.parameters[number as usize] as u64,
            Op::Argument(Argument::Task) => self.launch.task as u64,
            Op::Unary(op, a) => semantics.unary(op, elem, of(a)),
            Op::Binary(op, a, b) => semantics.binary(op, elem, of(a), of(b)),
            Op::Fma(a, b, c) => semantics.fma(elem, [a, b, c].map(of)),
            Op::Dot(kind, sum, a, b) => lanes::dot(kind, [sum, a, b].map(of)),
            Op::Compare(op, a, b) => lanes::compare(op, self.elem(a), of(a), of(b)).into(),
            Op::Select(mask, a, b) => of(if of(mask) == 1 { a } else { b }),
            Op::Convert(Convert::Bitcast, a) => {
                from_bytes(&to_bytes(self.elem(a), &self.values[a])[lane * elem.bytes()..][..elem.bytes()])
            }
            Op::Convert(Convert::FromIndex, a) | Op::Splat(a) => self.values[a][0],
            Op::Convert(kind, a) => semantics.convert(kind, self.elem(a), elem, of(a)),
            Op::Shuffle(a, b, ref pattern) => {
                let picked = self.values[a].iter().chain(&self.values[b]).nth(pattern[lane].into());
                picked.copied().unwrap_or(semantics.undefined)
            }
            Op::Extract(a, lane) => signed(self.elem(a), self.values[a][usize::from(lane)]) as u64,
            Op::Any(mask) => self.values[mask].contains(&1).into(),
            Op::Load(_, lanes) if lane >= lanes.into() => 0,
            Op::Load(address, _) => self.read(elem, address, (lane * elem.bytes()) as i64),
            Op::Gather(address, offsets) => self.read(elem, address, signed(self.elem(offsets), of(offsets))),
            _ => unreachable!("{op:?} has no lanes on a CPU"),
        }
    }
}
