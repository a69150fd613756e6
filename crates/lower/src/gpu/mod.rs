//! The GPU skeletons. Each thread works at a few [`site::Site`]s, whose loads it issues together.

mod guarded;
mod map;
mod product;
mod reduce;
mod site;

use lanefold_kernel::{Address, Argument, Binary, Builder, Features, Gpu, Space, Value};
use lanefold_plan::Group;
use lanefold_plan::gpu::{Body, Launch};

use crate::Lowered;
use crate::emitter::Emitter;

/// The kernel for one launch of `group` on a machine with warps of `warp_threads`.
pub fn lower<'a>(group: &'a Group, launch: &'a Launch, warp_threads: usize, features: Features) -> Lowered {
    let mut emitter = Emitter::new(group, features);
    let (number, thread) = (emitter.b.argument(Argument::Task), emitter.b.gpu(Gpu::Thread));
    let block = Block { launch, warp_threads, number, thread };
    match &launch.body {
        Body::Map(map) => map::lower(&mut emitter, block, map),
        Body::Reduce(reduce) => reduce::lower(&mut emitter, block, reduce),
        Body::Product(product) => product::lower(&mut emitter, block, product),
    }
    emitter.finish()
}

/// The block that a thread is in.
#[derive(Clone, Copy)]
struct Block<'a> {
    launch: &'a Launch,
    warp_threads: usize,
    number: Value,
    /// The thread's number in it.
    thread: Value,
}

/// The quotient and remainder of `value`, which is not negative and is below `end`.
fn divide(b: &mut Builder, value: Value, end: usize, divisor: usize) -> (Value, Value) {
    if end <= divisor {
        return (b.index(0), value);
    }
    let quotient = b.index_op(Binary::Div, value, divisor as i64);
    let remainder = match divisor {
        1 => b.index(0),
        _ if divisor.is_power_of_two() => b.index_op(Binary::And, value, divisor as i64 - 1),
        _ => {
            let whole = b.index_op(Binary::Mul, quotient, divisor as i64);
            b.sub(value, whole)
        }
    };
    (quotient, remainder)
}

/// The sum of `terms`, each a value and its factor.
fn combine(b: &mut Builder, terms: &[(Value, usize)]) -> Value {
    terms.iter().fold(b.index(0), |sum, &(value, factor)| {
        let term = b.index_op(Binary::Mul, value, factor as i64);
        b.add(sum, term)
    })
}

/// The address in shared memory that is `offset` and the sum of `terms` from its start.
fn shared(b: &mut Builder, offset: usize, terms: &[(Value, usize)]) -> Address {
    let scratch = [(b.argument(Argument::Scratch), 1)];
    Address::new(Space::Scratch, combine(b, &[&scratch, terms].concat())).plus(offset as i32)
}
