//! A kernel value with operators, so that an expansion reads as its formula.

use std::cell::RefCell;
use std::ops;

use lanefold_kernel::{Binary, Builder, Compare, Condition, Convert, Elem, Features, Op, Type, Unary, Value};

/// A value and the builder that it lives in. Operators add one instruction each, and never fuse.
#[derive(Clone, Copy)]
pub struct Vector<'a> {
    builder: &'a RefCell<&'a mut Builder>,
    pub value: Value,
}

/// Runs `formula` on `args`.
pub fn expand(b: &mut Builder, args: &[Value], formula: impl for<'a> FnOnce(&[Vector<'a>]) -> Vector<'a>) -> Value {
    let builder = RefCell::new(b);
    let args: Vec<Vector> = args.iter().map(|&value| Vector { builder: &builder, value }).collect();
    formula(&args).value
}

/// A second operand: a vector, a float (`f64`), or a lane's bits (`i64`).
pub trait Operand<'a>: Copy {
    /// The operand as a vector. A number takes the type of `like`.
    fn like(self, like: Vector<'a>) -> Vector<'a>;
}

impl<'a> Operand<'a> for Vector<'a> {
    fn like(self, _: Vector<'a>) -> Vector<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn like(self, like: Vector<'a>) -> Vector<'a> {
        like.build(|b| b.float(b.ty(like.value), self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn like(self, like: Vector<'a>) -> Vector<'a> {
        like.build(|b| b.constant(b.ty(like.value), self as u64))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Vector<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }

        impl<'a> ops::$trait<Vector<'a>> for f64 {
            type Output = Vector<'a>;
            fn $method(self, other: Vector<'a>) -> Vector<'a> {
                self.like(other).binary(Binary::$op, other)
            }
        }
    )*};
}
// `>>` fills with zeros.
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr ShrUnsigned);

impl ops::Neg for Vector<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Vector<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

/// Types and constants.
impl<'a> Vector<'a> {
    /// The value that `build` adds to this one's kernel.
    pub fn build(self, build: impl FnOnce(&mut Builder) -> Value) -> Self {
        Self { value: build(&mut self.builder.borrow_mut()), ..self }
    }

    fn with(self, value: Value) -> Self {
        Self { value, ..self }
    }

    pub fn features(self) -> Features {
        self.builder.borrow().features
    }

    pub fn ty(self) -> Type {
        self.builder.borrow().ty(self.value)
    }

    /// Bits in a lane.
    pub fn width(self) -> i64 {
        self.ty().elem.bits().into()
    }

    /// `single` for 32-bit lanes, and `double` for 64-bit ones.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.width() == 32 { single } else { double }
    }

    /// Bits after the point in a float of this width.
    pub fn fraction_bits(self) -> i64 {
        self.by_width(23, 52)
    }

    /// The exponent field of 1.0 at this width, which is also the largest exponent.
    pub fn bias(self) -> i64 {
        self.by_width(127, 1023)
    }

    /// `number` as this float type holds it.
    pub fn rounded(self, number: f64) -> f64 {
        self.by_width(f64::from(number as f32), number)
    }

    /// A constant of this type.
    pub fn constant(self, number: impl Operand<'a>) -> Self {
        number.like(self)
    }

    /// Zeros of `elem`, with this many lanes.
    pub fn zeros(self, elem: Elem) -> Self {
        self.build(|b| b.constant(b.ty(self.value).with(elem), 0))
    }

    /// The bits in every lane, if this is a constant.
    pub fn known_bits(self) -> Option<u64> {
        match *self.builder.borrow().op(self.value) {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// The float in every lane, if this is a constant.
    pub fn known_float(self) -> Option<f64> {
        self.known_bits().map(|bits| self.by_width(f32::from_bits(bits as u32).into(), f64::from_bits(bits)))
    }

    /// The first operand of the conversion or binary operation that made this value, then that one's, and so on.
    pub fn sources(self) -> impl Iterator<Item = Self> {
        let source = |it: &Self| match *it.builder.borrow().op(it.value) {
            Op::Convert(_, first) | Op::Binary(_, first, _) => Some(it.with(first)),
            Op::Gpu(ref op) if let lanefold_kernel::Gpu::FromBF16(first) = **op => Some(it.with(first)),
            _ => None,
        };
        std::iter::successors(source(&self), source)
    }
}

/// Operations on each lane.
impl<'a> Vector<'a> {
    /// Whether arithmetic made this float, so that it is not a signalling NaN.
    pub fn is_quiet(self) -> bool {
        use Binary::{Add, Div, Mul, Sub};
        matches!(self.builder.borrow().op(self.value), Op::Binary(Add | Sub | Mul | Div, ..) | Op::Fma(..))
    }

    pub fn unary(self, op: Unary) -> Self {
        self.build(|b| b.unary(op, self.value))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Self {
        let other = other.like(self);
        self.build(|b| b.binary(op, self.value, other.value))
    }

    /// `self * factor + addend`, rounded once where the target can.
    pub fn mul_add(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        let (factor, addend) = (factor.like(self), addend.like(self));
        self.build(|b| b.mul_add(self.value, factor.value, addend.value))
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    /// The smaller of the two, or `self` if either is NaN.
    pub fn at_most(self, limit: impl Operand<'a>) -> Self {
        limit.like(self).binary(Binary::Min, self)
    }

    /// The larger of the two, or `self` if either is NaN.
    pub fn at_least(self, limit: impl Operand<'a>) -> Self {
        limit.like(self).binary(Binary::Max, self)
    }

    /// A zero with this float's sign.
    pub fn sign(self) -> Self {
        self & -0.0
    }

    /// This float with the sign of `other`.
    pub fn copysign(self, other: Self) -> Self {
        self.abs() | other.sign()
    }

    pub fn compare(self, op: Compare, other: impl Operand<'a>) -> Self {
        let other = other.like(self);
        self.build(|b| b.compare(op, self.value, other.value))
    }

    pub fn eq(self, other: impl Operand<'a>) -> Self {
        self.compare(Compare::Eq, other)
    }

    pub fn ne(self, other: impl Operand<'a>) -> Self {
        self.compare(Compare::Ne, other)
    }

    pub fn lt(self, other: impl Operand<'a>) -> Self {
        self.compare(Compare::Lt, other)
    }

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        other.like(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'a>) -> Self {
        other.like(self).compare(Compare::Le, self)
    }

    pub fn is_nan(self) -> Self {
        self.compare(Compare::Unordered, self)
    }

    /// The lanes whose top bit is set.
    pub fn sign_bit(self) -> Self {
        self.to_bits().lt(0)
    }

    /// `if_true` where this mask is set, and `if_false` elsewhere.
    pub fn select(self, if_true: Self, if_false: impl Operand<'a>) -> Self {
        let if_false = if_false.like(if_true);
        self.build(|b| b.select(self.value, if_true.value, if_false.value))
    }

    /// This value, but `replacement` where `mask` is set.
    pub fn unless(self, mask: Self, replacement: impl Operand<'a>) -> Self {
        mask.select(replacement.like(self), self)
    }

    pub fn convert(self, kind: Convert, elem: Elem) -> Self {
        self.build(|b| b.convert(kind, self.value, elem))
    }

    /// The same bits as integers.
    pub fn to_bits(self) -> Self {
        self.convert(Convert::Bitcast, self.ty().int().elem)
    }

    /// The same bits as floats.
    pub fn as_float(self) -> Self {
        self.convert(Convert::Bitcast, self.by_width(Elem::F32, Elem::F64))
    }

    /// This integer at another width, extended by its sign or with zeros.
    pub fn resize(self, elem: Elem, signed: bool) -> Self {
        let widen = if signed { Convert::SignExtend } else { Convert::ZeroExtend };
        self.convert(if elem.bits() < self.ty().elem.bits() { Convert::Truncate } else { widen }, elem)
    }
}

/// Control flow, and work across lanes.
impl<'a> Vector<'a> {
    /// `rare()` in the lanes where this mask is set and `usual` in the others. It runs only if some lane needs it.
    pub fn rarely<const N: usize>(self, usual: [Self; N], rare: impl FnOnce() -> [Self; N]) -> [Self; N] {
        let any = self.build(|b| b.pure(Op::Any(self.value), Type::INDEX));
        self.builder.borrow_mut().open_side();
        let mixed = std::iter::zip(rare(), usual).map(|(rare, usual)| self.select(rare, usual).value).collect();
        let mut b = self.builder.borrow_mut();
        let then = b.close_side(mixed);
        b.open_side();
        let otherwise = b.close_side(usual.map(|it| it.value).to_vec());
        let condition = Condition(Compare::Ne, any.value, b.index(0));
        let merged = b.branch(condition, then, otherwise);
        std::array::from_fn(|i| self.with(merged[i]))
    }

    /// The state after a loop of `trips` steps.
    pub fn repeat<const N: usize>(
        trips: i64,
        state: [Self; N],
        step: impl FnOnce([Self; N]) -> [Self; N],
    ) -> [Self; N] {
        let first = state[0];
        let open = {
            let mut b = first.builder.borrow_mut();
            let [start, end, one] = [0, trips, 1].map(|number| b.index(number));
            b.open_loop(start, end, one, &state.map(|it| it.value))
        };
        let next = step(std::array::from_fn(|i| first.with(open.carried[i].current)));
        let results = first.builder.borrow_mut().close_loop(open, &next.map(|it| it.value));
        std::array::from_fn(|i| first.with(results[i]))
    }

    /// `formula(self, other)`, on as many lanes at a time as fit a register at `width` bits each.
    pub fn in_pieces(self, other: Self, width: u32, formula: &impl Fn(Self, Self) -> Self) -> Self {
        let lanes = self.ty().lanes;
        if u32::from(lanes) * width <= self.features().vector_bits {
            return formula(self, other);
        }
        let [low, high] = [0..lanes / 2, lanes / 2..lanes].map(|half| {
            let [a, b] = [self, other].map(|it| it.build(|b| b.shuffle(it.value, it.value, half.clone())));
            a.in_pieces(b, width, formula)
        });
        low.join(high)
    }

    /// The lanes of `self`, and then those of `other`.
    pub fn join(self, other: Self) -> Self {
        self.build(|b| b.shuffle(self.value, other.value, 0..2 * b.ty(self.value).lanes))
    }
}
