//! Builds a kernel, sharing equal pure instructions and lifting them out of loops as it goes.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use crate::*;

/// An open block.
#[derive(Default)]
struct Scope {
    block: Block,
    /// The shared instructions that go out of reach when the block closes.
    shared: Vec<Value>,
    /// Work is never lifted out of a branch, which may be rare.
    is_branch: bool,
}

/// Builds one [`Kernel`].
pub struct Builder {
    /// What the back end can do.
    pub features: Features,
    kernel: Kernel,
    scopes: Vec<Scope>,
    depths: SecondaryMap<Value, u16>,
    shared: FxHashMap<Inst, Value>,
}

impl Builder {
    /// An empty kernel for a back end with `features`.
    pub fn new(features: Features) -> Self {
        let (kernel, depths, shared) = Default::default();
        Self { features, kernel, scopes: vec![Scope::default()], depths, shared }
    }

    /// The kernel, without the instructions that nothing needs.
    pub fn finish(mut self) -> Kernel {
        let mut body = self.close();
        sweep_dead(&mut self.kernel, &mut body, &mut EntitySet::new());
        self.kernel.body = body;
        self.kernel
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> Type {
        self.kernel.insts[value].ty
    }

    /// The operation that defines `value`.
    pub fn op(&self, value: Value) -> &Op {
        &self.kernel.insts[value].op
    }

    /// How many loops and branches enclose the definition of `value`.
    pub fn depth(&self, value: Value) -> usize {
        self.depths[value].into()
    }

    /// Adds an instruction with no effect, in the outermost loop that has its operands, unless it is already there.
    pub fn pure(&mut self, op: Op, ty: Type) -> Value {
        let inst = Inst { op, ty };
        if let Some(&value) = self.shared.get(&inst) {
            return value;
        }
        let value = self.kernel.insts.push(inst.clone());
        if !inst.op.is_floating() {
            let mut depth = self.scopes.iter().rposition(|scope| scope.is_branch).unwrap_or(0);
            inst.op.for_each_operand(|operand| depth = depth.max(self.depth(operand)));
            self.depths[value] = depth as u16;
            self.scopes[depth].block.push(value);
            self.scopes[depth].shared.push(value);
        }
        self.shared.insert(inst, value);
        value
    }

    /// Adds an instruction that stays where it is put.
    pub fn pinned(&mut self, op: Op, ty: Type) -> Value {
        let value = self.define(op, ty);
        self.scopes.last_mut().expect("the outermost block stays open").block.push(value);
        value
    }

    fn define(&mut self, op: Op, ty: Type) -> Value {
        let value = self.kernel.insts.push(Inst { op, ty });
        self.depths[value] = self.scopes.len() as u16 - 1;
        value
    }

    fn close(&mut self) -> Block {
        let scope = self.scopes.pop().expect("blocks close in the order that they open");
        for value in scope.shared {
            self.shared.remove(&self.kernel.insts[value]);
        }
        scope.block
    }

    /// How many instructions the innermost open block has.
    pub fn mark(&self) -> usize {
        self.scopes.last().map_or(0, |scope| scope.block.len())
    }

    /// Interleaves the independent runs of the innermost block that lie between consecutive `marks`, as many at a time
    /// as `registers` have room for.
    pub fn interleave(&mut self, marks: &[usize], registers: usize) {
        let block = &mut self.scopes.last_mut().expect("the outermost block stays open").block;
        let runs: Vec<&[Value]> = marks.windows(2).map(|ends| &block[ends[0]..ends[1]]).collect();
        let Some(first) = runs.first() else { return };
        let together = 1 << (registers / interleave::pressure(&self.kernel, first)).max(1).ilog2();
        let woven: Block = runs.chunks(together).flat_map(|runs| interleave::interleave(&self.kernel, runs)).collect();
        block[marks[0]..][..woven.len()].copy_from_slice(&woven);
    }

    /// `bits`, cut to the lane's width, in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        let width = if ty.elem.is_mask() { 1 } else { ty.elem.bits() };
        self.pure(Op::Const(bits & (u64::MAX >> (64 - width))), ty)
    }

    /// `number`, rounded to the float type `ty`, in every lane.
    pub fn float(&mut self, ty: Type, number: f64) -> Value {
        self.constant(ty, if ty.elem == Elem::F32 { (number as f32).to_bits().into() } else { number.to_bits() })
    }

    /// An `Index` that the launch supplies.
    pub fn argument(&mut self, argument: Argument) -> Value {
        self.pure(Op::Argument(argument), Type::INDEX)
    }

    /// `op` on each lane.
    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.pure(Op::Unary(op, a), self.ty(a))
    }

    /// `op` on each pair of lanes.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let ty = self.ty(a);
        let b = if ty.elem.is_mask() { self.convert(Convert::Mask, b, ty.elem) } else { b };
        debug_assert_eq!(ty, self.ty(b), "{op:?}");
        self.fold_index(op, a, b).unwrap_or_else(|| self.pure(Op::Binary(op, a, b), ty))
    }

    /// `a + b`.
    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::Add, a, b)
    }

    /// `a - b`.
    pub fn sub(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::Sub, a, b)
    }

    /// `a * b`.
    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::Mul, a, b)
    }

    /// `a * b + c`, fused where the type and the back end allow.
    pub fn mul_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        if self.features.fma && self.ty(a).elem.is_float() {
            return self.pure(Op::Fma(a, b, c), self.ty(a));
        }
        let product = self.mul(a, b);
        self.add(product, c)
    }

    /// The mask of the lanes where `a op b` holds.
    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        self.pure(Op::Compare(op, a, b), self.ty(a).mask())
    }

    /// `a` where `mask`, of any width, is set, and `b` elsewhere.
    pub fn select(&mut self, mask: Value, a: Value, b: Value) -> Value {
        let ty = self.ty(a);
        let mask = self.convert(Convert::Mask, mask, ty.mask().elem);
        if ty.elem.is_mask() {
            let unset = self.unary(Unary::Not, mask);
            let (a, b) = (self.binary(Binary::And, mask, a), self.binary(Binary::And, unset, b));
            return self.binary(Binary::Or, a, b);
        }
        self.pure(Op::Select(mask, a, b), ty)
    }

    /// `value` with lanes of `elem`; unchanged if it has them already.
    pub fn convert(&mut self, kind: Convert, value: Value, elem: Elem) -> Value {
        let from = self.ty(value);
        let lanes = if kind == Convert::Bitcast { from.bits() / elem.bits() } else { from.lanes.into() };
        if from.elem == elem { value } else { self.pure(Op::Convert(kind, value), Type::new(elem, lanes as usize)) }
    }

    /// The bits of `value` as lanes of `elem`.
    pub fn bitcast(&mut self, value: Value, elem: Elem) -> Value {
        self.convert(Convert::Bitcast, value, elem)
    }

    /// Lane 0 of `value`, which may be a mask, in each of `lanes` lanes.
    pub fn splat(&mut self, value: Value, lanes: usize) -> Value {
        let from = self.ty(value);
        let ty = Type::new(from.elem, lanes);
        match *self.op(value) {
            _ if from == ty && lanes == 1 => value,
            Op::Const(bits) => self.constant(ty, bits),
            Op::Splat(source) => self.splat(source, lanes),
            _ if from.elem.is_mask() => {
                // A lone mask may be wider than a register has room for in every lane.
                let int = from.with(Elem::int(from.elem.bits().min(self.features.vector_bits / lanes as u32)));
                let (one, zero) = (self.constant(int, 1), self.constant(int, 0));
                let number = self.select(value, one, zero);
                let (number, one) = (self.splat(number, lanes), self.splat(one, lanes));
                self.compare(Compare::Eq, number, one)
            }
            _ => self.pure(Op::Splat(value), ty),
        }
    }

    /// The lanes that `pattern` picks from `a` and `b` laid end to end.
    pub fn shuffle(&mut self, a: Value, b: Value, pattern: impl IntoIterator<Item = u8>) -> Value {
        let pattern: Box<[u8]> = pattern.into_iter().collect();
        let ty = Type::new(self.ty(a).elem, pattern.len());
        self.pure(Op::Shuffle(a, b, pattern), ty)
    }

    /// Reads the first `lanes` lanes of a `ty`.
    pub fn load(&mut self, ty: Type, address: Address, lanes: usize) -> Value {
        self.pinned(Op::Load(address, lanes as u8), ty)
    }

    /// Writes the first `lanes` lanes of `value`.
    pub fn store(&mut self, address: Address, value: Value, lanes: usize) {
        self.pinned(Op::Store(Store { address, value, lanes: lanes as u8, streaming: false }), Type::INDEX);
    }

    /// Starts the body of a loop from `start` up to `end`, which [`Self::close_loop`] ends.
    pub fn open_loop(&mut self, start: Value, end: Value, step: Value, initial: &[Value]) -> Loop {
        self.scopes.push(Scope::default());
        let counter = self.define(Op::Bound, Type::INDEX);
        let carried = initial.iter().map(|&initial| {
            let current = self.define(Op::Bound, self.ty(initial));
            Carried { initial, current, next: current, result: current }
        });
        Loop { start, end, step, counter, carried: carried.collect(), body: Block::new() }
    }

    /// Ends a loop whose trips hand on `next`, and returns those values after the last.
    pub fn close_loop(&mut self, mut open: Loop, next: &[Value]) -> Vec<Value> {
        debug_assert_eq!(open.carried.len(), next.len());
        open.body = self.close();
        for (carried, &next) in open.carried.iter_mut().zip(next) {
            *carried = Carried { next, result: self.define(Op::Bound, self.ty(next)), ..*carried };
        }
        let results = open.carried.iter().map(|carried| carried.result).collect();
        self.pinned(Op::Loop(Box::new(open)), Type::INDEX);
        results
    }

    /// Starts one side of a branch, which [`Self::close_side`] ends.
    pub fn open_side(&mut self) {
        self.scopes.push(Scope { is_branch: true, ..Scope::default() });
    }

    /// Ends one side of a branch, which yields `values`.
    pub fn close_side(&mut self, values: Vec<Value>) -> (Block, Vec<Value>) {
        (self.close(), values)
    }

    /// Joins two closed sides, and returns the values that the one which ran yields.
    pub fn branch(
        &mut self,
        condition: Condition,
        (then, then_values): (Block, Vec<Value>),
        (otherwise, otherwise_values): (Block, Vec<Value>),
    ) -> Vec<Value> {
        let merged: Vec<Merged> = std::iter::zip(then_values, otherwise_values)
            .map(|(then, otherwise)| Merged { then, otherwise, result: self.define(Op::Bound, self.ty(then)) })
            .collect();
        let results = merged.iter().map(|merged| merged.result).collect();
        self.pinned(Op::If(Box::new(If { condition, then, otherwise, merged })), Type::INDEX);
        results
    }
}

/// Drops from `block` what has no effect and is not in `needed`, walking backwards.
fn sweep_dead(kernel: &mut Kernel, block: &mut Block, needed: &mut EntitySet<Value>) {
    block.reverse();
    block.retain(|&value| {
        let mut op = std::mem::replace(&mut kernel.insts[value].op, Op::Bound);
        let keep = match &mut op {
            Op::Loop(it) => {
                needed.extend(it.carried.iter().map(|carried| carried.next));
                sweep_dead(kernel, &mut it.body, needed);
                true
            }
            Op::If(it) => {
                needed.extend(it.merged.iter().flat_map(|merged| [merged.then, merged.otherwise]));
                sweep_dead(kernel, &mut it.then, needed);
                sweep_dead(kernel, &mut it.otherwise, needed);
                true
            }
            Op::Store(_) | Op::Prefetch(..) => true,
            Op::Gpu(it) if it.is_effect() => true,
            _ => needed.contains(value),
        };
        if keep {
            op.for_each_operand(|operand| _ = needed.insert(operand));
        }
        kernel.insts[value].op = op;
        keep
    });
    block.reverse();
}
