//! What is known of integers before a kernel runs: ranges, which allow 32-bit arithmetic, and alignments.

use cranelift_entity::SecondaryMap;
use lanefold_kernel::{Address, Argument, Binary, Convert, Gpu, Kernel, Op, Type, Value};

use super::{ACCESS_BYTES, Pointer, Signature};

/// No shared-memory address is greater.
const SCRATCH_END: i64 = 1 << 24;
const ANY: (i64, i64) = (i64::MIN, i64::MAX);

/// What holds for every lane of a value.
#[derive(Clone, Copy)]
pub(super) struct Fact {
    /// The least and greatest value of an `Index`.
    pub range: (i64, i64),
    /// The low bits that are zero.
    pub zeros: u32,
    /// The pointer that it is an offset from.
    pub pointer: Option<u32>,
}

impl Default for Fact {
    fn default() -> Self {
        Self { range: ANY, zeros: 0, pointer: None }
    }
}

pub(super) struct Facts {
    values: SecondaryMap<Value, Fact>,
    /// For each pointer, whether the kernel writes through it.
    pub is_written: Vec<bool>,
}

impl std::ops::Index<Value> for Facts {
    type Output = Fact;

    fn index(&self, value: Value) -> &Fact {
        &self.values[value]
    }
}

fn counter(count: u32) -> Fact {
    Fact { range: (0, i64::from(count) - 1), ..Fact::default() }
}

impl Facts {
    pub fn new(kernel: &Kernel, signature: &Signature) -> Self {
        let mut facts = Self { values: SecondaryMap::new(), is_written: vec![false; signature.pointers.len()] };
        for (value, inst) in kernel.insts.iter() {
            let aligned = |bytes: u8| Fact { zeros: bytes.trailing_zeros(), ..Fact::default() };
            facts.values[value] = match inst.op {
                Op::Const(bits) => {
                    let range = if inst.ty == Type::INDEX { (bits as i64, bits as i64) } else { ANY };
                    Fact { range, zeros: bits.trailing_zeros(), pointer: None }
                }
                Op::Lanes(ref lanes) => {
                    Fact { zeros: lanes.iter().fold(0, |all, bits| all | bits).trailing_zeros(), ..Fact::default() }
                }
                Op::Argument(Argument::Pointer(number)) => {
                    let pointer = signature.pointers[number as usize];
                    let bytes = if let Pointer::Aligned(bytes) = pointer { bytes } else { ACCESS_BYTES };
                    Fact { pointer: Some(number), ..aligned(bytes) }
                }
                Op::Argument(Argument::Scratch) => Fact { range: (0, SCRATCH_END), ..aligned(ACCESS_BYTES) },
                Op::Argument(Argument::Task) => counter(signature.blocks),
                Op::Gpu(ref it) if **it == Gpu::Thread => counter(signature.threads),
                _ => continue,
            };
        }
        facts.block(kernel, &kernel.body);
        facts
    }

    fn block(&mut self, kernel: &Kernel, block: &[Value]) {
        for &value in block {
            match kernel.insts[value].op {
                Op::Binary(op, a, b) => {
                    let range = if kernel.insts[value].ty == Type::INDEX { self.range(kernel, op, a, b) } else { None };
                    let (a, b) = (self[a], self[b]);
                    let zeros = match op {
                        Binary::Add | Binary::Sub | Binary::Min | Binary::Max | Binary::Or | Binary::Xor => {
                            a.zeros.min(b.zeros)
                        }
                        Binary::Mul => (a.zeros + b.zeros).min(64),
                        Binary::And => a.zeros.max(b.zeros),
                        _ => 0,
                    };
                    self.values[value] = Fact { range: range.unwrap_or(ANY), zeros, pointer: a.pointer.or(b.pointer) };
                }
                Op::Extract(a, _) | Op::Splat(a) | Op::Convert(Convert::FromIndex, a) => {
                    self.values[value].zeros = self[a].zeros;
                }
                Op::Any(_) => self.values[value] = counter(2),
                Op::Store(store) => {
                    if let Some(pointer) = self[store.address.base].pointer {
                        self.is_written[pointer as usize] = true;
                    }
                }
                Op::Loop(ref it) => {
                    let (start, end, step) = (self[it.start], self[it.end], self[it.step]);
                    let range = (start.range.0, start.range.1.max(end.range.1.saturating_add(step.range.1)));
                    self.values[it.counter] = Fact { range, zeros: start.zeros.min(step.zeros), pointer: None };
                    self.block(kernel, &it.body);
                }
                Op::If(ref it) => [&it.then, &it.otherwise].into_iter().for_each(|side| self.block(kernel, side)),
                _ => {}
            }
        }
    }

    /// The range of `a op b` on `Index`, if it cannot wrap.
    fn range(&self, kernel: &Kernel, op: Binary, a: Value, b: Value) -> Option<(i64, i64)> {
        let ((a0, a1), (b0, b1)) = (self[a].range, self[b].range);
        Some(match op {
            Binary::Sub if let Some(divisor) = remainder_of(kernel, a, b).filter(|_| a0 >= 0) => {
                (0, self[divisor].range.1.checked_sub(1)?)
            }
            Binary::Add => (a0.checked_add(b0)?, a1.checked_add(b1)?),
            Binary::Sub => (a0.checked_sub(b1)?, a1.checked_sub(b0)?),
            Binary::Mul => {
                let ends = [a0.checked_mul(b0)?, a0.checked_mul(b1)?, a1.checked_mul(b0)?, a1.checked_mul(b1)?];
                (ends.into_iter().min()?, ends.into_iter().max()?)
            }
            Binary::Min => (a0.min(b0), a1.min(b1)),
            Binary::Max => (a0.max(b0), a1.max(b1)),
            Binary::Div if a0 >= 0 && b0 > 0 => (a0 / b1, a1 / b0),
            Binary::ShrUnsigned if a0 >= 0 && b0 == b1 => (a0 >> b0, a1 >> b0),
            Binary::And if b0 >= 0 => (0, b1),
            _ => return None,
        })
    }

    /// The greatest power of two, up to the widest access, that divides `address` without its constant offset.
    pub fn alignment(&self, address: Address) -> usize {
        let index = address.index.map_or(u32::MAX, |(index, scale)| self[index].zeros + scale.trailing_zeros());
        1 << self[address.base].zeros.min(index).min(ACCESS_BYTES.trailing_zeros())
    }

    /// Whether the `Index` in `value` always fits 32 bits, with a sign.
    pub fn is_narrow(&self, value: Value) -> bool {
        let (least, greatest) = self[value].range;
        i32::try_from(least).is_ok() && i32::try_from(greatest).is_ok()
    }
}

/// `d`, if `whole` is `x / d * d`.
fn remainder_of(kernel: &Kernel, x: Value, whole: Value) -> Option<Value> {
    let Op::Binary(Binary::Mul, quotient, divisor) = kernel.insts[whole].op else { return None };
    (kernel.insts[quotient].op == Op::Binary(Binary::Div, x, divisor)).then_some(divisor)
}
