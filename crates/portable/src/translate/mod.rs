//! Translates a kernel into a Cranelift function.
//!
//! Every vector fills a 128-bit register, whatever its lane count, and the lanes past that count hold anything. A mask
//! is an integer vector of all ones or all zeros. Only operations that both x86-64 and AArch64 can lower are used.

mod arithmetic;
mod lanes;
mod memory;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{self, AbiParam, BlockArg, Endianness, Function, InstBuilder, MemFlagsData};
use cranelift_codegen::isa::CallConv;
use cranelift_entity::SecondaryMap;
use lanefold_kernel::{Argument, Compare, Condition, Elem, If, Kernel, Loop, Op, Value};
use rustc_hash::FxHashMap;

/// The function, with the signature of [`lanefold_kernel::Entry`], for a verified `kernel`.
pub fn translate(kernel: &Kernel, convention: CallConv) -> Function {
    let mut function = Function::new();
    function.signature.call_conv = convention;
    function.signature.params = vec![AbiParam::new(I64); 4];

    let mut cursor = FuncCursor::new(&mut function);
    let [prologue, body] = [(); 2].map(|()| cursor.func.dfg.make_block());
    let arguments = [(); 4].map(|()| cursor.func.dfg.append_block_param(prologue, I64));
    cursor.insert_block(prologue);
    let prologue_end = cursor.ins().jump(body, &[]);
    cursor.insert_block(body);

    let (values, scalars, constants) = Default::default();
    let mut translator = Translator { kernel, cursor, prologue_end, arguments, values, scalars, constants };
    translator.block(&kernel.body);
    translator.cursor.ins().return_(&[]);
    function
}

/// The register type that holds lanes of `elem`.
fn register(elem: Elem) -> Type {
    match (elem, elem.bits()) {
        (Elem::Index, _) => I64,
        (Elem::F32, _) => F32X4,
        (Elem::F64, _) => F64X2,
        (_, 8) => I8X16,
        (_, 16) => I16X8,
        (_, 32) => I32X4,
        _ => I64X2,
    }
}

struct Translator<'a> {
    kernel: &'a Kernel,
    cursor: FuncCursor<'a>,
    /// Arguments and vector constants are made once, before this instruction.
    prologue_end: ir::Inst,
    arguments: [ir::Value; 4],
    values: SecondaryMap<Value, Option<ir::Value>>,
    /// For a load of one lane, that lane, from which a splat is cheaper.
    scalars: SecondaryMap<Value, Option<ir::Value>>,
    constants: FxHashMap<(Type, u128), ir::Value>,
}

impl Translator<'_> {
    fn block(&mut self, block: &[Value]) {
        for &value in block {
            let lanefold_kernel::Inst { ref op, ty } = self.kernel.insts[value];
            let result = match *op {
                Op::Const(_) | Op::Lanes(_) | Op::Argument(_) | Op::Bound => unreachable!("no block lists {op:?}"),
                Op::Gpu(_) => unreachable!("the verifier refuses {op:?} on a CPU"),
                Op::Unary(op, a) => self.unary(op, a),
                Op::Binary(op, a, b) => self.binary(op, a, b),
                Op::Fma(a, b, c) => {
                    let [a, b, c] = self.all([a, b, c]);
                    self.cursor.ins().fma(a, b, c)
                }
                Op::Compare(op, a, b) => self.compare(op, a, b),
                Op::Select(mask, a, b) => {
                    let [mask, a, b] = self.all([mask, a, b]);
                    self.select(mask, a, b)
                }
                Op::Dot(_, sum, a, b) => self.dot_i16(sum, a, b),
                Op::Convert(kind, a) => self.convert(kind, a, ty),
                Op::Splat(a) => self.splat(a),
                Op::Shuffle(a, b, ref pattern) => self.shuffle(a, b, pattern),
                Op::Extract(a, lane) => self.extract(a, lane),
                Op::Any(mask) => self.any(mask),
                Op::Load(address, lanes) => self.load(value, address, lanes),
                Op::Gather(address, offsets) => self.gather(ty, address, offsets),
                _ => {
                    self.effect(op);
                    continue;
                }
            };
            self.values[value] = Some(result);
        }
    }

    fn effect(&mut self, op: &Op) {
        match op {
            Op::Store(store) => self.store(store),
            Op::Loop(it) => self.counted_loop(it),
            Op::If(it) => self.branch(it),
            // Cranelift has no such instruction, and it is only a hint.
            Op::Prefetch(..) => {}
            _ => unreachable!("a verified kernel has no {op:?}"),
        }
    }

    /// Tests the counter before the first trip and after each one.
    fn counted_loop(&mut self, it: &Loop) {
        let body = self.new_block(it.carried.iter().map(|carried| carried.current).chain([it.counter]));
        let exit = self.new_block(it.carried.iter().map(|carried| carried.result));
        let go_on = |this: &mut Self, counter: ir::Value, mut state: Vec<BlockArg>| {
            let end = this.get(it.end);
            let is_inside = this.cursor.ins().icmp(IntCC::SignedLessThan, counter, end);
            state.push(counter.into());
            this.cursor.ins().brif(is_inside, body, &state, exit, &state[..it.carried.len()]);
        };

        let (start, initial) = (self.get(it.start), self.block_args(it.carried.iter().map(|carried| carried.initial)));
        go_on(self, start, initial);
        self.cursor.insert_block(body);
        self.block(&it.body);
        let [counter, step] = self.all([it.counter, it.step]);
        let counter = self.cursor.ins().iadd(counter, step);
        let next = self.block_args(it.carried.iter().map(|carried| carried.next));
        go_on(self, counter, next);
        self.cursor.insert_block(exit);
    }

    fn branch(&mut self, it: &If) {
        let Condition(compare, a, b) = it.condition;
        let holds = self.compare(compare, a, b);
        let [then, otherwise] = [(); 2].map(|()| self.new_block([]));
        let join = self.new_block(it.merged.iter().map(|merged| merged.result));
        self.cursor.ins().brif(holds, then, &[], otherwise, &[]);
        if compare == Compare::Ne && matches!(self.kernel.insts[a].op, Op::Any(_)) {
            self.cursor.func.layout.set_cold(then);
        }

        for (block, body) in [(then, &it.then), (otherwise, &it.otherwise)] {
            self.cursor.insert_block(block);
            self.block(body);
            let yielded = it.merged.iter().map(|merged| if block == then { merged.then } else { merged.otherwise });
            let yielded = self.block_args(yielded);
            self.cursor.ins().jump(join, &yielded);
        }
        self.cursor.insert_block(join);
    }

    /// A block whose parameters define the `bound` values.
    fn new_block(&mut self, bound: impl IntoIterator<Item = Value>) -> ir::Block {
        let block = self.cursor.func.dfg.make_block();
        for value in bound {
            let ty = register(self.ty(value).elem);
            self.values[value] = Some(self.cursor.func.dfg.append_block_param(block, ty));
        }
        block
    }

    fn block_args(&mut self, values: impl Iterator<Item = Value>) -> Vec<BlockArg> {
        values.map(|value| self.get(value).into()).collect()
    }

    fn ty(&self, value: Value) -> lanefold_kernel::Type {
        self.kernel.insts[value].ty
    }

    fn type_of(&self, value: ir::Value) -> Type {
        self.cursor.func.dfg.value_type(value)
    }

    fn all<const N: usize>(&mut self, values: [Value; N]) -> [ir::Value; N] {
        values.map(|value| self.get(value))
    }

    fn get(&mut self, value: Value) -> ir::Value {
        if let Some(known) = self.values[value] {
            return known;
        }
        let elem = self.ty(value).elem;
        let lane = |bits: u64| if elem.is_mask() { bits.wrapping_neg() } else { bits };
        match self.kernel.insts[value].op {
            Op::Const(bits) if elem == Elem::Index => self.cursor.ins().iconst(I64, bits as i64),
            Op::Const(bits) => self.constant(register(elem), |_| lane(bits)),
            Op::Lanes(ref lanes) => self.constant(register(elem), |i| lane(lanes[i % lanes.len()])),
            Op::Argument(argument) => {
                let loaded = self.argument(argument);
                *self.values[value].insert(loaded)
            }
            _ => unreachable!("a verified kernel defines {value} before it is read"),
        }
    }

    fn argument(&mut self, argument: Argument) -> ir::Value {
        let [pointers, parameters, task, scratch] = self.arguments;
        let (table, index) = match argument {
            Argument::Pointer(index) => (pointers, index),
            Argument::Parameter(index) => (parameters, index),
            Argument::Task => return task,
            Argument::Scratch => return scratch,
        };
        self.prologue().ins().load(I64, MemFlagsData::trusted(), table, 8 * index as i32)
    }

    fn prologue(&mut self) -> FuncCursor<'_> {
        FuncCursor::new(self.cursor.func).at_inst(self.prologue_end)
    }

    /// The vector whose lane `i` has the low bits of `lane(i)`.
    fn constant(&mut self, ty: Type, lane: impl Fn(usize) -> u64) -> ir::Value {
        let (width, unused) = (ty.lane_bits() as usize, 64 - ty.lane_bits());
        let bits = (0..128 / width).map(|i| u128::from(lane(i) << unused >> unused) << (i * width)).sum();
        if let Some(&known) = self.constants.get(&(ty, bits)) {
            return known;
        }
        let data = self.cursor.func.dfg.constants.insert(bits.to_le_bytes().as_slice().into());
        let value = self.prologue().ins().vconst(ty, data);
        self.constants.insert((ty, bits), value);
        value
    }

    fn zero(&mut self, ty: Type) -> ir::Value {
        self.constant(ty, |_| 0)
    }

    /// The bits of `value` as a `ty`.
    fn bitcast(&mut self, value: ir::Value, ty: Type) -> ir::Value {
        if self.type_of(value) == ty {
            return value;
        }
        self.cursor.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }
}
