//! Operations on integers and truth values.

use lanefold_graph::ScalarOp;
use lanefold_kernel::{Binary, Compare, Convert, Elem, Op, Type};

use crate::cast::int_to_float;
use crate::vector::Vector;

/// `op` on masks. A unary operation ignores `y`.
pub fn apply_to_bools<'a>(op: ScalarOp, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    use ScalarOp::*;
    match op {
        Not => !x,
        And | Min => x & y,
        Or | Max => x | y,
        Xor | Ne => x ^ y,
        Eq => !(x ^ y),
        Lt => !x & y,
        Le => !x | y,
        _ => unreachable!("a verified graph has no {op:?} of bool"),
    }
}

/// `op` on integers. A unary operation ignores `y`.
pub fn apply<'a>(op: ScalarOp, signed: bool, x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    use ScalarOp::*;
    match (op, signed) {
        (Neg, _) => -x,
        (Abs, true) => x.abs(),
        (Abs, false) => x,
        (Sign, true) => x.at_least(-1).at_most(1),
        (Sign, false) => x.binary(Binary::MinUnsigned, 1),
        (Add, _) => x + y,
        (Sub, _) => x - y,
        (Mul, _) => x * y,
        (Div, _) | (FloorDiv, false) => divide(x, y, signed).0,
        (Fmod, _) | (Rem, false) => divide(x, y, signed).1,
        (FloorDiv, true) => floor_divide(x, y).0,
        (Rem, true) => floor_divide(x, y).1,
        (Pow, _) => pow(x, y, signed),
        (Max, true) => x.binary(Binary::Max, y),
        (Min, true) => x.binary(Binary::Min, y),
        (Max, false) => x.binary(Binary::MaxUnsigned, y),
        (Min, false) => x.binary(Binary::MinUnsigned, y),
        (Eq, _) => x.eq(y),
        (Ne, _) => x.ne(y),
        (Lt, true) => x.lt(y),
        (Le, true) => y.ge(x),
        (Lt, false) => x.compare(Compare::LtUnsigned, y),
        (Le, false) => x.compare(Compare::LeUnsigned, y),
        (Not, _) => !x,
        (And, _) => x & y,
        (Or, _) => x | y,
        (Xor, _) => x ^ y,
        (Shl, _) => shift(Binary::Shl, x, y),
        (Shr, true) => shift(Binary::Shr, x, y),
        (Shr, false) => shift(Binary::ShrUnsigned, x, y),
        _ => unreachable!("a verified graph has no {op:?} of integers"),
    }
}

fn shift<'a>(op: Binary, x: Vector<'a>, count: Vector<'a>) -> Vector<'a> {
    let last = x.width() - 1;
    match count.known_bits() {
        Some(bits) if bits <= last as u64 => x.binary(op, count),
        _ if op == Binary::Shr => x.binary(op, count.binary(Binary::MinUnsigned, last)),
        _ => (count & !last).eq(0).select(x.binary(op, count & last), 0),
    }
}

/// The high half of the unsigned product.
pub fn multiply_high<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let half = x.width() / 2;
    let low = (1 << half) - 1;
    let (x0, x1, y0, y1) = (x & low, x >> half, y & low, y >> half);
    let middle = x1 * y0 + ((x0 * y0) >> half);
    x1 * y1 + (middle >> half) + ((x0 * y1 + (middle & low)) >> half)
}

/// The number in `y`, if it is a constant above zero.
fn known_positive(y: Vector<'_>, signed: bool) -> Option<u64> {
    y.known_bits().filter(|&bits| bits != 0 && !(signed && bits >> (y.width() - 1) == 1))
}

/// The quotient rounded towards zero, and its remainder. Both are 0 where `y` is.
fn divide<'a>(x: Vector<'a>, y: Vector<'a>, signed: bool) -> (Vector<'a>, Vector<'a>) {
    let magnitude = |it: Vector<'a>| if signed { it.abs() } else { it };
    let with_sign = |it: Vector<'a>, sign: Vector<'a>| if signed { it.unless(sign.sign_bit(), -it) } else { it };
    if let Some(divisor) = known_positive(y, signed) {
        let quotient = with_sign(divide_by_constant(magnitude(x), divisor), x);
        return (quotient, x - quotient * y);
    }
    let x = x.unless(y.eq(0), 0);
    let quotient = with_sign(divide_unsigned(magnitude(x), magnitude(y).unless(y.eq(0), 1)), x ^ y);
    (quotient, x - quotient * y)
}

/// The signed quotient rounded down, and its remainder.
fn floor_divide<'a>(x: Vector<'a>, y: Vector<'a>) -> (Vector<'a>, Vector<'a>) {
    match known_positive(y, true) {
        Some(divisor) if divisor.is_power_of_two() => {
            (x.binary(Binary::Shr, i64::from(divisor.ilog2())), x & (divisor as i64 - 1))
        }
        Some(divisor) => {
            // For a negative x, floor(x / y) = !(!x / y).
            let flip = x.binary(Binary::Shr, x.width() - 1);
            let quotient = divide_by_constant(x ^ flip, divisor) ^ flip;
            (quotient, x - quotient * y)
        }
        None => {
            let (quotient, remainder) = divide(x, y, true);
            let is_above = remainder.ne(0) & (remainder ^ y).sign_bit();
            (quotient.unless(is_above, quotient - 1), remainder.unless(is_above, remainder + y))
        }
    }
}

/// Unsigned division as a product with a rounded-up reciprocal, one bit wider than a lane.
fn divide_by_constant(x: Vector<'_>, divisor: u64) -> Vector<'_> {
    let shift = i64::from(divisor.ilog2());
    if divisor.is_power_of_two() {
        return x >> shift;
    }
    let excess = (2u128 << shift) - u128::from(divisor);
    let reciprocal = (excess << x.width()) / u128::from(divisor) + 1;
    let high = multiply_high(x, x.constant(reciprocal as i64));
    (((x - high) >> 1) + high) >> shift
}

/// Unsigned division by lanes that are not zero.
fn divide_unsigned<'a>(x: Vector<'a>, y: Vector<'a>) -> Vector<'a> {
    let Type { elem, lanes } = x.ty();
    if elem == Elem::I64 {
        return divide_each_lane(x, y, 0, lanes);
    }
    // A float with more bits than the operands never rounds a quotient up to the next integer.
    let float = if elem == Elem::I32 { Elem::F64 } else { Elem::F32 };
    x.in_pieces(y, float.bits(), &|x, y| {
        let quotient = int_to_float(x, false, float) / int_to_float(y, false, float);
        let int = quotient.convert(Convert::FloatToInt, Elem::I32).resize(elem, false);
        // Only a quotient by 1 can be too large for the signed conversion.
        if elem == Elem::I32 { int.unless(y.eq(1), x) } else { int }
    })
}

fn divide_each_lane<'a>(x: Vector<'a>, y: Vector<'a>, first: u8, lanes: u8) -> Vector<'a> {
    if lanes > 1 {
        let half = lanes / 2;
        return divide_each_lane(x, y, first, half).join(divide_each_lane(x, y, first + half, half));
    }
    let [x, y] = [x, y].map(|it| it.build(|b| b.pure(Op::Extract(it.value, first), Type::INDEX)));
    (x / y).convert(Convert::FromIndex, Elem::I64)
}

/// Squares and multiplies. A negative exponent is read without its sign, which keeps the parity that -1 needs.
fn pow<'a>(x: Vector<'a>, y: Vector<'a>, signed: bool) -> Vector<'a> {
    if let Some(exponent) = known_positive(y, signed) {
        let step =
            |power: Vector<'a>, bit: u32| if exponent >> bit & 1 == 1 { power * power * x } else { power * power };
        return (0..exponent.ilog2()).rev().fold(x, step);
    }
    const USUAL_BITS: i64 = 4;
    let step = |[power, square, rest]: [Vector<'a>; 3]| {
        [power.unless((rest & 1).eq(1), power * square), square * square, rest >> 1]
    };
    let state @ [power, _, rest] = Vector::repeat(USUAL_BITS, [x.constant(1), x, y], step);
    let [power] = rest.ne(0).rarely([power], || {
        let [power, ..] = Vector::repeat(x.width() - USUAL_BITS, state, step);
        [if signed { power.unless(y.sign_bit() & x.abs().ne(1), 0) } else { power }]
    });
    power
}
