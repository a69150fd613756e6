//! Prints kernel IR as PTX.
//!
//! Each lane becomes a register, and each access becomes the widest pieces that its alignment allows. So the same
//! kernel, with the same results, can be printed again for pointers that are less well aligned.

#![forbid(unsafe_code)]

mod arithmetic;
mod control;
mod facts;
mod index;
mod memory;
mod registers;
mod warp;

use cranelift_entity::SecondaryMap;
use lanefold_kernel::{Elem, Features, Kernel, Op, Type, Value, VerifyError};

use self::facts::Facts;
use self::registers::{Held, Text};

/// What [`entry`] takes. A vector is as many as 16 lanes of any type.
pub const FEATURES: Features = Features { gpu: true, ..Features::plain(1024) };

/// What a module has ahead of its entries. Later cards run this version too.
pub const HEADER: &str = ".version 7.1\n.target sm_80\n.address_size 64\n\n.extern .shared .align 16 .b8 scratch[];\n";

/// The bytes of the widest access, and so the most alignment that a pointer can make use of.
pub const ACCESS_BYTES: u8 = 16;

/// What is fixed about every launch of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// Blocks in the grid, which has one axis.
    pub blocks: u32,
    /// Threads in a block, which has one axis.
    pub threads: u32,
    /// The first parameters, one for each `Argument::Pointer`.
    pub pointers: Vec<Pointer>,
    /// How many follow them, one for each `Argument::Parameter`.
    pub bounds: usize,
}

/// What is known of a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pointer {
    /// A multiple of this power of two, which is at most [`ACCESS_BYTES`].
    Aligned(u8),
    /// Fully aligned, to memory in which several threads may write the same place.
    Contended,
    /// To one element that is only read. The parameter holds that element, and no address.
    Inline,
}

/// `kernel` as the entry called `name`.
pub fn entry(name: &str, kernel: &Kernel, signature: &Signature) -> Result<String, VerifyError> {
    kernel.verify(FEATURES)?;
    let facts = Facts::new(kernel, signature);
    let mut printer = Printer { kernel, signature, facts, text: Text::default(), held: SecondaryMap::new() };
    printer.floating();
    printer.block(&kernel.body);

    let pointers = (0..signature.pointers.len()).map(|number| format!(".param .u64 pointer{number}"));
    let bounds = (0..signature.bounds).map(|number| format!(".param .u64 bound{number}"));
    let parameters = pointers.chain(bounds).collect::<Vec<_>>().join(", ");
    // Asking for one block lets the assembler use every register before it spills any.
    let directives = format!(".reqntid {}\n.minnctapersm 1", signature.threads);
    Ok(format!("\n.visible .entry {name}({parameters})\n{directives}\n{{\n{}\tret;\n}}\n", printer.text))
}

struct Printer<'a> {
    kernel: &'a Kernel,
    signature: &'a Signature,
    facts: Facts,
    text: Text,
    held: SecondaryMap<Value, Held>,
}

impl Printer<'_> {
    fn ty(&self, value: Value) -> Type {
        self.kernel.insts[value].ty
    }

    /// Defines the values that no block lists.
    fn floating(&mut self) {
        for (value, inst) in self.kernel.insts.iter() {
            let lanes = match inst.op {
                Op::Argument(argument) => vec![self.argument(argument)],
                Op::Const(bits) => vec![self.constant(value, bits); inst.ty.lanes.into()],
                Op::Lanes(ref lanes) => lanes.iter().map(|&bits| self.constant(value, bits)).collect(),
                _ => continue,
            };
            self.held[value] = Held::Lanes(lanes);
        }
    }

    fn block(&mut self, block: &[Value]) {
        for &value in block {
            let inst = &self.kernel.insts[value];
            self.held[value] = match inst.op {
                Op::Loop(ref it) => self.counted_loop(it),
                Op::If(ref it) => self.branch(it),
                Op::Gpu(ref it) => self.gpu(it, inst.ty),
                Op::Load(address, lanes) => self.load(address, inst.ty, lanes.into()),
                Op::Gather(address, offsets) => self.gather(address, offsets, inst.ty),
                Op::Store(store) => self.store(store.address, store.value, store.lanes.into()),
                Op::Prefetch(..) => continue,
                _ if inst.ty.elem == Elem::Index => Held::Lanes(vec![self.index_operation(value)]),
                _ => self.lane_operation(&inst.op, inst.ty),
            };
        }
    }
}
