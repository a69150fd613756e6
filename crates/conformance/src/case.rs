//! A kernel with its inputs: how one is drafted, and how it is checked.

use std::ops::{Deref, DerefMut};

use lanefold_kernel::*;
use memmap2::MmapMut;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::interpreter::{Launch, interpret};
use crate::lanes::from_float;

/// The bytes that each input and output has in each round.
pub const SLOT: usize = 64;
/// The size of the buffer that a kernel may both read and write, and of its scratch memory.
pub const PLAYGROUND: usize = 256;
/// What output holds before a run.
const POISON: u8 = 0xa5;
/// A multiple of every system's page size.
const GUARD: usize = 1 << 16;

/// A kernel and what to run it on.
pub struct Case {
    /// What it tests.
    pub name: String,
    /// The kernel to compile.
    pub kernel: Kernel,
    launch: Launch,
    /// What each output is.
    labels: Vec<String>,
    rounds: usize,
}

impl Case {
    /// Runs `code`, compiled from this case's kernel, with each buffer ending at a guard page.
    ///
    /// # Panics
    /// If any bit of memory is not what the kernel IR says it must be.
    pub fn check(&self, code: &dyn Code) {
        // A bit is defined if it does not depend on what the interpreter makes up.
        let [expected, alternative] = [0, u64::MAX].map(|undefined| interpret(&self.kernel, &self.launch, undefined));
        for (buffer, actual) in self.run(code).iter().enumerate() {
            let (expected, alternative) = (&expected[buffer], &alternative[buffer]);
            let is_wrong = |&at: &usize| (actual[at] ^ expected[at]) & !(expected[at] ^ alternative[at]) != 0;
            if actual == expected {
                continue;
            }
            let Some(at) = (0..actual.len()).find(is_wrong) else { continue };
            let slot = at / SLOT * SLOT..(at / SLOT + 1) * SLOT;
            let label = if buffer == 1 { &self.labels[at / SLOT / self.rounds] } else { "another buffer" };
            panic!(
                "{}\n{}\n{}: {label} differs at byte {} of buffer {buffer}\nexpected {:02x?}\n  actual {:02x?}",
                self.kernel,
                code.assembly(),
                self.name,
                at,
                &expected[slot.clone()],
                &actual[slot],
            );
        }
    }

    fn run(&self, code: &dyn Code) -> Vec<Vec<u8>> {
        let Launch { buffers, parameters, task } = &self.launch;
        let mut maps: Vec<_> = buffers.iter().map(|bytes| guarded(bytes)).collect();
        let pointers: Vec<_> = maps.iter_mut().map(|(map, start)| map.as_mut_ptr().wrapping_add(*start)).collect();
        // SAFETY: the interpreter has run this kernel with every access inside these buffers. The last is scratch.
        unsafe { code.entry()(pointers.as_ptr(), parameters.as_ptr(), *task, pointers[pointers.len() - 1]) };
        std::iter::zip(maps, buffers).map(|((map, start), bytes)| map[start..][..bytes.len()].to_vec()).collect()
    }
}

/// A copy of `bytes` right before memory that faults, and where it starts.
fn guarded(bytes: &[u8]) -> (MmapMut, usize) {
    let end = bytes.len().next_multiple_of(GUARD);
    let mut map = MmapMut::map_anon(end + GUARD).expect("memory for a test");
    map[end - bytes.len()..end].copy_from_slice(bytes);
    // SAFETY: the range is whole pages of this mapping, and nothing reads it.
    let status = unsafe { libc::mprotect(map[end..].as_mut_ptr().cast(), GUARD, libc::PROT_NONE) };
    assert_eq!(status, 0, "mprotect failed");
    (map, end - bytes.len())
}

/// Builds a case whose body runs for several rounds, each with its own inputs and outputs.
pub struct Draft {
    builder: Builder,
    pub random: SmallRng,
    rounds: usize,
    round: Loop,
    input: Vec<u8>,
    parameters: Vec<i64>,
    labels: Vec<String>,
}

impl Deref for Draft {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Draft {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Draft {
    pub fn new(features: Features, rounds: usize, seed: u64) -> Self {
        let mut builder = Builder::new(features);
        let [start, end, step] = [0, rounds * SLOT, SLOT].map(|number| builder.index(number as i64));
        let round = builder.open_loop(start, end, step, &[]);
        let (input, parameters, labels) = Default::default();
        Self { builder, random: SmallRng::seed_from_u64(seed), rounds, round, input, parameters, labels }
    }

    pub fn finish(mut self, name: String) -> Case {
        self.builder.close_loop(self.round, &[]);
        let output = vec![POISON; self.labels.len() * self.rounds * SLOT];
        let [playground, scratch] = [(); 2].map(|()| (0..PLAYGROUND).map(|_| self.random.random()).collect());
        let launch =
            Launch { buffers: vec![self.input, output, playground, scratch], parameters: self.parameters, task: 5 };
        Case { name, kernel: self.builder.finish(), launch, labels: self.labels, rounds: self.rounds }
    }

    /// Every type of `elem` whose lanes would also fit a register as `widest`.
    pub fn types(&self, elem: Elem, widest: Elem) -> impl Iterator<Item = Type> + use<> {
        let most = if elem == Elem::Index { 1 } else { self.features.vector_bits / widest.bits().max(elem.bits()) };
        (0..=most.ilog2()).map(move |power| Type::new(elem, 1 << power))
    }

    fn slot(&mut self, buffer: u32, offset: usize) -> Address {
        let base = self.argument(Argument::Pointer(buffer));
        Address { index: Some((self.round.counter, 1)), ..Address::new(Space::Global, base).plus(offset as i32) }
    }

    /// The start of the buffer that the kernel may read and write.
    pub fn playground(&mut self) -> Address {
        Address::new(Space::Global, self.argument(Argument::Pointer(2)))
    }

    /// An `Index` that the launch supplies.
    pub fn parameter(&mut self, number: i64) -> Value {
        self.parameters.push(number);
        let argument = Argument::Parameter(self.parameters.len() as u32 - 1);
        self.argument(argument)
    }

    /// Where the next input will be.
    pub fn next_input(&mut self) -> Address {
        self.slot(0, self.input.len())
    }

    /// A `ty` that is read from memory, with lanes from `draw`.
    pub fn input(&mut self, ty: Type, mut draw: impl FnMut(&mut SmallRng) -> u64) -> Value {
        let (address, size) = (self.next_input(), ty.elem.bytes());
        for _ in 0..self.rounds {
            let end = self.input.len() + SLOT;
            (0..ty.lanes).for_each(|_| self.input.extend(&draw(&mut self.random).to_le_bytes()[..size]));
            self.input.resize(end, POISON);
        }
        let loaded = self.load(if ty.elem.is_float() { ty } else { ty.int() }, address, ty.lanes.into());
        match ty.elem {
            Elem::Index => self.pure(Op::Extract(loaded, 0), ty),
            Elem::Mask(_) => {
                let zero = self.constant(ty.int(), 0);
                self.compare(Compare::Lt, loaded, zero)
            }
            _ => loaded,
        }
    }

    /// A `ty` of awkward and random lanes.
    pub fn any_input(&mut self, ty: Type) -> Value {
        self.input(ty, |random| awkward(ty.elem, random))
    }

    /// Makes `value` a result.
    pub fn output(&mut self, value: Value, label: &str) {
        let ty = self.ty(value);
        let stored = match ty.elem {
            Elem::Index => self.pure(Op::Convert(Convert::FromIndex, value), ty.int()),
            Elem::Mask(_) => {
                let [set, clear] = [3, 4].map(|bits| self.constant(ty.int(), bits));
                self.select(value, set, clear)
            }
            _ => value,
        };
        let address = self.slot(1, self.labels.len() * self.rounds * SLOT);
        self.store(address, stored, ty.lanes.into());
        self.labels.push(format!("{value} ({ty}, {label})"));
    }
}

/// The bits of a lane, often one at the edge of what `elem` holds.
pub fn awkward(elem: Elem, random: &mut SmallRng) -> u64 {
    const FLOATS: [f64; 14] =
        [0.0, 0.5, 1.0, 1.5, 2.5, 1e-42, 1e-310, 6e-8, 65519.0, 65520.0, 3e38, 1e308, f64::INFINITY, f64::NAN];
    let sign = 1 << (elem.bits() - 1);
    let bits = match (elem.is_float(), random.random_range(0..4)) {
        (true, 0 | 1) => from_float(elem, *FLOATS.choose(random).unwrap_or(&0.0)) ^ (random.random::<u64>() & sign),
        (true, 2) => from_float(elem, random.random_range(-100.0..100.0)),
        (false, 0) => [0, 1, u64::MAX, sign, sign - 1, sign >> 1][random.random_range(0..6)],
        (false, 1) => (random.random::<i64>() >> random.random_range(0..64)) as u64,
        _ => random.random(),
    };
    bits & (u64::MAX >> (64 - elem.bits()))
}
