//! Instruction selection: one walk over the kernel, which expands what the instruction set lacks.

mod arithmetic;
mod combine;
mod compare;
mod convert;
mod emit;
mod index;
mod memory;
mod shuffle;
mod sinking;

use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use iced_x86::{Code, Register};
use lanefold_kernel::{Argument, Binary, Compare, Condition, Elem, If, Kernel, Loop, Op, Type, Value};
use rustc_hash::FxHashMap;

use self::emit::Shape;
use self::sinking::Sinking;
use crate::Isa;
use crate::machine::*;
use crate::opcodes as op;

struct Selector<'a> {
    kernel: &'a Kernel,
    isa: Isa,
    function: Function,
    sinking: Sinking,
    regs: SecondaryMap<Value, PackedOption<Reg>>,
    constants: FxHashMap<(Storage, Constant), Reg>,
    /// Loads of this many bytes that wait to see whether their user can read memory itself.
    deferred: FxHashMap<Reg, (Memory, usize)>,
    has_streaming_stores: bool,
}

/// The instructions for `kernel`.
pub fn select(kernel: &Kernel, isa: Isa) -> Function {
    let mut regs = PrimaryMap::with_capacity(2 * kernel.insts.len());
    let [task, scratch] = [(); 2].map(|()| regs.push((Storage::GENERAL, Origin::Computed)));
    let mut selector = Selector {
        kernel,
        isa,
        function: Function { regs, items: Vec::with_capacity(kernel.insts.len()), task, scratch },
        sinking: Sinking::new(kernel),
        regs: SecondaryMap::with_capacity(kernel.insts.len()),
        constants: FxHashMap::default(),
        deferred: FxHashMap::default(),
        has_streaming_stores: false,
    };
    selector.block(&kernel.body);
    if selector.has_streaming_stores {
        selector.effect(Code::Sfence, &[]);
    }
    remove_unused(&mut selector.function.items);
    selector.function
}

/// Drops the instructions that were folded into all of their users.
fn remove_unused(items: &mut Vec<Item>) {
    let mut used = EntitySet::new();
    let is_needed = |item: &Item, used: &EntitySet<Reg>| match item {
        Item::Inst(Inst { result: Some((reg, _)), .. }) => used.contains(*reg),
        _ => true,
    };
    for item in items.iter().rev() {
        match item {
            Item::Edge(edge) => used.extend(edge.passed.iter().copied()),
            Item::Inst(inst) if is_needed(item, &used) => inst.for_each_use(|reg, _| _ = used.insert(reg)),
            Item::Inst(_) => {}
        }
    }
    items.retain(|item| is_needed(item, &used));
}

impl<'a> Selector<'a> {
    fn op(&self, value: Value) -> &'a Op {
        &self.kernel.insts[value].op
    }

    fn ty(&self, value: Value) -> Type {
        self.kernel.insts[value].ty
    }

    fn storage(&self, ty: Type) -> Storage {
        match ty.elem {
            Elem::Index => Storage::GENERAL,
            Elem::Mask(_) if self.isa.avx512 => Storage::MASK,
            _ => Storage::vector(Shape::of(ty).width),
        }
    }

    /// The register of `value`. Floating and bound values get theirs when they are first asked for.
    fn reg(&mut self, value: Value) -> Reg {
        if let Some(reg) = self.regs[value].expand() {
            return reg;
        }
        let ty = self.ty(value);
        let mut argument = |array, number| self.function.regs.push((Storage::GENERAL, Origin::Argument(array, number)));
        let reg = match self.kernel.insts[value].op {
            Op::Argument(Argument::Pointer(number)) => argument(Register::RDI, number),
            Op::Argument(Argument::Parameter(number)) => argument(Register::RSI, number),
            Op::Argument(Argument::Task) => self.function.task,
            Op::Argument(Argument::Scratch) => self.function.scratch,
            Op::Const(bits) => self.literal(ty, &[bits]),
            Op::Lanes(ref lanes) => self.literal(ty, lanes),
            _ => self.fresh(self.storage(ty)),
        };
        self.regs[value] = reg.into();
        reg
    }

    fn literal(&mut self, ty: Type, lanes: &[u64]) -> Reg {
        if ty.elem.is_mask() {
            let is_set = lanes.iter().cycle().map(|&lane| lane != 0);
            return self.mask_constant(Shape::of(ty), is_set);
        }
        self.intern(self.storage(ty), Constant::new(lanes, ty.elem.bytes()))
    }

    fn block(&mut self, block: &[Value]) {
        for &value in block {
            if let Some(reg) = self.instruction(value) {
                self.regs[value] = reg.into();
                if self.sinking.only_user(value).is_none() {
                    self.undefer(reg);
                }
            }
        }
    }

    /// Selects one instruction, and returns the register of its result, if it has one.
    fn instruction(&mut self, value: Value) -> Option<Reg> {
        let ty = self.ty(value);
        let shape = Shape::of(ty);
        match *self.op(value) {
            Op::Store(store) => self.store(store),
            Op::Prefetch(address, level) => self.prefetch(address, level),
            Op::Loop(ref it) => self.counted_loop(it),
            Op::If(ref it) => self.branch(it),
            Op::Convert(..) if self.narrows_in_store(value) => {}
            _ => return Some(self.expression(value, ty, shape)),
        }
        None
    }

    fn expression(&mut self, value: Value, ty: Type, shape: Shape) -> Reg {
        if let Some(combined) = self.combined(value) {
            return combined;
        }
        let class = self.storage(ty).class;
        match *self.op(value) {
            Op::Unary(op, a) => {
                let a = self.reg(a);
                match class {
                    Class::General => self.index_unary(op, a),
                    Class::Vector => self.unary(op, shape, a),
                    Class::Mask => self.mask_not(a),
                }
            }
            Op::Binary(op, a, b) => {
                let [a, b] = self.regs([a, b]);
                match class {
                    Class::General => self.index_binary(op, a, b),
                    Class::Vector => self.binary(op, shape, a, b),
                    Class::Mask => self.mask_binary(op, a, b),
                }
            }
            Op::Fma(a, b, c) => {
                let operands = self.regs([a, b, c]);
                self.fma(&op::FMA, shape, operands)
            }
            Op::Dot(dot, sum, a, b) => {
                let operands = self.regs([sum, a, b]);
                self.dot(dot, shape, operands)
            }
            Op::Compare(compare, a, b) => {
                let shape = Shape::of(self.ty(a));
                let [a, b] = self.regs([a, b]);
                self.compare(compare, shape, a, b)
            }
            Op::Select(mask, a, b) => {
                let [mask, a, b] = self.regs([mask, a, b]);
                self.select(shape, mask, a, b)
            }
            Op::Convert(kind, a) => {
                let reg = self.reg(a);
                self.convert(kind, self.ty(a), ty, reg)
            }
            Op::Splat(a) => {
                let a = self.reg(a);
                self.broadcast(ty, a)
            }
            Op::Shuffle(a, b, ref pattern) => {
                let regs = self.regs([a, b]);
                self.shuffle_lanes(self.ty(a), regs, pattern)
            }
            Op::Extract(a, lane) => {
                let reg = self.reg(a);
                self.extract(reg, self.ty(a).elem.bytes(), lane.into())
            }
            Op::Any(mask) => {
                let reg = self.reg(mask);
                self.any(self.ty(mask), reg)
            }
            Op::Load(address, lanes) => self.load(ty, address, lanes.into()),
            Op::Gather(address, offsets) => self.gather(ty, address, offsets),
            ref op => unreachable!("{op:?} is not an expression"),
        }
    }

    fn regs<const N: usize>(&mut self, values: [Value; N]) -> [Reg; N] {
        values.map(|value| self.reg(value))
    }

    fn edge(&mut self, control: Control, passed: Vec<Reg>, defined: Vec<Reg>) {
        self.function.items.push(Item::Edge(Edge { control, passed, defined }));
    }

    /// `first`, then the registers of `values`.
    fn list(&mut self, first: Option<Reg>, values: impl Iterator<Item = Value>) -> Vec<Reg> {
        first.into_iter().chain(values.map(|value| self.reg(value))).collect()
    }

    /// A loop that tests its counter at the bottom, and carries it like any other value.
    fn counted_loop(&mut self, it: &Loop) {
        let [start, end, step, counter] = self.regs([it.start, it.end, it.step, it.counter]);
        let always_runs = self.known(start).zip(self.known(end)).is_some_and(|(start, end)| start < end);
        let skip = (!always_runs).then(|| self.jump_unless(Condition(Compare::Lt, it.start, it.end)));
        let initial = self.list(Some(start), it.carried.iter().map(|carried| carried.initial));
        let current = self.list(Some(counter), it.carried.iter().map(|carried| carried.current));
        self.edge(Control::Enter(skip), initial, current);

        self.block(&it.body);

        let stepped = self.index_binary(Binary::Add, counter, step);
        self.index_compare(stepped, end);
        let last = self.fresh(Storage::GENERAL);
        let next = self.list(Some(stepped), it.carried.iter().map(|carried| carried.next));
        let results = self.list(Some(last), it.carried.iter().map(|carried| carried.result));
        self.edge(Control::Repeat(Code::Jl_rel32_64), next, results);
    }

    fn branch(&mut self, it: &If) {
        // Kernels ask whether any lane is set in order to handle special cases and errors.
        let is_rare = it.condition.0 == Compare::Ne && matches!(self.op(it.condition.1), Op::Any(_));
        let jump = self.jump_unless(it.condition);
        self.edge(if is_rare { Control::RareBranch(jump) } else { Control::Branch(jump) }, Vec::new(), Vec::new());
        self.block(&it.then);
        let yielded = self.list(None, it.merged.iter().map(|merged| merged.then));
        self.edge(Control::Otherwise, yielded, Vec::new());
        self.block(&it.otherwise);
        let yielded = self.list(None, it.merged.iter().map(|merged| merged.otherwise));
        let results = self.list(None, it.merged.iter().map(|merged| merged.result));
        self.edge(Control::Join, yielded, results);
    }

    /// Sets the flags, and returns the jump that is taken unless `condition` holds.
    fn jump_unless(&mut self, Condition(compare, a, b): Condition) -> Code {
        let [a, b] = self.regs([a, b]);
        self.index_compare(a, b);
        match compare {
            Compare::Eq => Code::Jne_rel32_64,
            Compare::Ne => Code::Je_rel32_64,
            Compare::Lt => Code::Jge_rel32_64,
            Compare::Le => Code::Jg_rel32_64,
            Compare::LtUnsigned => Code::Jae_rel32_64,
            Compare::LeUnsigned => Code::Ja_rel32_64,
            Compare::Unordered => Code::Jmp_rel32_64,
        }
    }
}
