//! Checks that a kernel is one that back ends can take.

use cranelift_entity::EntitySet;

use crate::*;

/// A rule that every kernel keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rule {
    /// Blocks list each instruction once, and nothing floating or bound. Loops and branches bind each value once.
    #[error("is not defined once, in the way that its operation requires")]
    DefinedOnce,
    /// A value is read only after its definition, and inside the block that defines it.
    #[error("reads a value that is out of reach")]
    InReach,
    /// A type has a power of two of lanes and fits a register. `Index` has one lane.
    #[error("has a type that no register holds")]
    FitsRegister,
    /// Operands and results have the types that the operation's documentation gives.
    #[error("has types that its operation does not take")]
    Types,
    /// Lane numbers, lane counts and scales are within their ranges.
    #[error("has a lane number, lane count or scale out of range")]
    InRange,
    /// Optional operations are among the back end's [`Features`].
    #[error("needs a feature that the back end lacks")]
    Supported,
}

/// The first value that breaks a rule.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("verify: `{text}` {rule}")]
pub struct VerifyError {
    pub value: Value,
    pub rule: Rule,
    /// The value's definition, as it is printed.
    pub text: String,
}

impl Kernel {
    /// Checks every [`Rule`], for a back end with `features`.
    pub fn verify(&self, features: Features) -> Result<(), VerifyError> {
        let (defined, in_reach) =
            (EntitySet::with_capacity(self.insts.len()), EntitySet::with_capacity(self.insts.len()));
        let mut verifier = Verifier { kernel: self, features, defined, in_reach };
        verifier.kernel().map_err(|(value, rule)| VerifyError { value, rule, text: self.definition(value).to_string() })
    }
}

type Verdict = Result<(), (Value, Rule)>;

fn require(holds: bool, value: Value, rule: Rule) -> Verdict {
    if holds { Ok(()) } else { Err((value, rule)) }
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    features: Features,
    defined: EntitySet<Value>,
    in_reach: EntitySet<Value>,
}

impl Verifier<'_> {
    fn kernel(&mut self) -> Verdict {
        for (value, _) in self.kernel.insts.iter().filter(|(_, inst)| inst.op.is_floating()) {
            self.operation(value)?;
            self.define(value)?;
        }
        self.block(&self.kernel.body)
    }

    fn ty(&self, value: Value) -> Type {
        self.kernel.insts[value].ty
    }

    fn define(&mut self, value: Value) -> Verdict {
        let ty = self.ty(value);
        let widest = if ty.elem == Elem::Index { 64 } else { self.features.vector_bits };
        let is_whole = ty.lanes.is_power_of_two() && matches!(ty.elem.bits(), 8 | 16 | 32 | 64);
        require(is_whole && ty.bits() <= widest, value, Rule::FitsRegister)?;
        self.in_reach.insert(value);
        require(self.defined.insert(value), value, Rule::DefinedOnce)
    }

    /// Defines `bound`, which `region` sets to `source`.
    fn bind(&mut self, region: Value, bound: Value, source: Value) -> Verdict {
        require(self.kernel.insts[bound].op == Op::Bound, bound, Rule::DefinedOnce)?;
        require(self.ty(bound) == self.ty(source), region, Rule::Types)?;
        self.define(bound)
    }

    fn block(&mut self, block: &[Value]) -> Verdict {
        for &value in block {
            let op = &self.kernel.insts[value].op;
            require(*op != Op::Bound, value, Rule::DefinedOnce)?;
            let mut is_in_reach = true;
            op.for_each_operand(|operand| is_in_reach &= self.in_reach.contains(operand));
            require(is_in_reach, value, Rule::InReach)?;
            self.operation(value)?;
            match op {
                Op::Loop(it) => {
                    self.bind(value, it.counter, it.start)?;
                    it.carried.iter().try_for_each(|it| self.bind(value, it.current, it.initial))?;
                    self.inner_block(value, &it.body, it.carried.iter().map(|it| (it.next, it.current)).collect())?;
                    self.in_reach.remove(it.counter);
                    it.carried.iter().for_each(|it| _ = self.in_reach.remove(it.current));
                    it.carried.iter().try_for_each(|it| self.bind(value, it.result, it.next))?;
                }
                Op::If(it) => {
                    self.inner_block(value, &it.then, it.merged.iter().map(|it| (it.then, it.result)).collect())?;
                    let yielded = it.merged.iter().map(|it| (it.otherwise, it.result)).collect();
                    self.inner_block(value, &it.otherwise, yielded)?;
                    it.merged.iter().try_for_each(|it| self.bind(value, it.result, it.then))?;
                }
                _ => {}
            }
            self.define(value)?;
        }
        Ok(())
    }

    /// Checks a block of `region` that yields each `(value, destination)`, and takes its values out of reach.
    fn inner_block(&mut self, region: Value, block: &[Value], yielded: Vec<(Value, Value)>) -> Verdict {
        self.block(block)?;
        for (value, destination) in yielded {
            require(self.in_reach.contains(value), region, Rule::InReach)?;
            require(self.ty(value) == self.ty(destination), region, Rule::Types)?;
        }
        for &value in block {
            self.in_reach.remove(value);
            match &self.kernel.insts[value].op {
                Op::Loop(it) => it.carried.iter().for_each(|it| _ = self.in_reach.remove(it.result)),
                Op::If(it) => it.merged.iter().for_each(|it| _ = self.in_reach.remove(it.result)),
                _ => {}
            }
        }
        Ok(())
    }

    fn operation(&self, value: Value) -> Verdict {
        let Inst { op, ty } = &self.kernel.insts[value];
        require(self.has_right_types(op, *ty), value, Rule::Types)?;
        require(self.is_in_range(op, *ty), value, Rule::InRange)?;
        require(self.features.has(op), value, Rule::Supported)
    }

    fn has_right_types(&self, op: &Op, ty: Type) -> bool {
        let all = |values: &[Value], ty: Type| values.iter().all(|&value| self.ty(value) == ty);
        let is_address = |at: Address| all(&[at.base, at.index.map_or(at.base, |index| index.0)], Type::INDEX);
        match *op {
            Op::Const(_) | Op::Lanes(_) | Op::Bound => true,
            Op::Argument(_) => ty == Type::INDEX,
            Op::Unary(op, a) => op.takes(ty.elem) && all(&[a], ty),
            Op::Binary(op, a, b) => op.takes(ty.elem) && all(&[a, b], ty),
            Op::Fma(a, b, c) => ty.elem.is_float() && all(&[a, b, c], ty),
            Op::Compare(op, a, b) => {
                self.ty(a).elem.is_number()
                    && op.takes(self.ty(a).elem)
                    && all(&[b], self.ty(a))
                    && self.ty(a).mask() == ty
            }
            Op::Select(mask, a, b) => ty.elem.is_number() && all(&[mask], ty.mask()) && all(&[a, b], ty),
            Op::Convert(kind, a) => {
                let fits = match kind {
                    Convert::Bitcast => self.ty(a).bits() == ty.bits(),
                    Convert::FromIndex => true,
                    _ => self.ty(a).lanes == ty.lanes,
                };
                fits && kind.takes(self.ty(a).elem, ty.elem)
            }
            Op::Splat(a) => ty.elem.is_number() && self.ty(a).elem == ty.elem,
            Op::Shuffle(a, b, _) => ty.elem.is_number() && self.ty(a).elem == ty.elem && all(&[b], self.ty(a)),
            Op::Dot(dot, sum, a, b) => {
                let elem = if dot == Dot::BF16 { Elem::F32 } else { Elem::I32 };
                ty.elem == elem && all(&[sum], ty) && all(&[a, b], ty.int())
            }
            Op::Extract(a, _) => ty == Type::INDEX && self.ty(a).elem.is_int(),
            Op::Any(mask) => ty == Type::INDEX && self.ty(mask).elem.is_mask(),
            Op::Load(at, _) => is_address(at) && !ty.elem.is_mask(),
            Op::Gather(at, offsets) => {
                is_address(at)
                    && ty.elem.is_number()
                    && [Elem::I32, Elem::I64].map(|it| ty.with(it)).contains(&self.ty(offsets))
            }
            Op::Store(store) => is_address(store.address) && !self.ty(store.value).elem.is_mask(),
            Op::Prefetch(at, _) => is_address(at),
            Op::Gpu(ref it) => it.operands().0.into_iter().all(is_address) && it.has_right_types(ty, |it| self.ty(it)),
            Op::Loop(ref it) => all(&[it.start, it.end, it.step], Type::INDEX),
            Op::If(ref it) => it.condition.0.takes(Elem::Index) && all(&[it.condition.1, it.condition.2], Type::INDEX),
        }
    }

    fn is_in_range(&self, op: &Op, ty: Type) -> bool {
        let has_scale = |at: Address| at.index.is_none_or(|(_, scale)| matches!(scale, 1 | 2 | 4 | 8));
        match *op {
            Op::Lanes(ref lanes) => lanes.len() == ty.lanes.into(),
            Op::Shuffle(a, _, ref pattern) => {
                pattern.len() == ty.lanes.into()
                    && pattern.iter().all(|&at| at == ANY_LANE || at / 2 < self.ty(a).lanes)
            }
            Op::Extract(a, lane) => lane < self.ty(a).lanes,
            Op::Load(at, lanes) => has_scale(at) && lanes <= ty.lanes,
            Op::Store(store) => has_scale(store.address) && store.lanes <= self.ty(store.value).lanes,
            Op::Gather(at, _) | Op::Prefetch(at, _) => has_scale(at),
            _ => true,
        }
    }
}
