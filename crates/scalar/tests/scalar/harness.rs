//! Wraps an expansion in a loop over arrays, and runs it.

use std::iter::zip;

use lanefold_graph::{DType, Scalar, ScalarOp};
use lanefold_kernel::{Address, Argument, Binary, Builder, Code, Features, Space, Type, Value};
use lanefold_scalar::{apply, constant, elem, from_stored, stored_elem, to_stored};
use lanefold_x86::Isa;

/// A back end, and the features that expansions are told it has.
#[derive(Clone, Copy)]
pub struct Target {
    pub name: &'static str,
    pub features: Features,
    isa: Option<Isa>,
}

/// Every back end that runs here, the widest first, and then that one with no optional instruction and room for
/// only one f64.
pub fn targets() -> Vec<Target> {
    let x86 = |name, isa: Option<Isa>| isa.map(|it| Target { name, features: it.features(), isa });
    let portable = Target { name: "portable", features: lanefold_portable::features(), isa: None };
    let mut targets: Vec<_> =
        [x86("avx512", Isa::avx512()), x86("avx2", Isa::avx2()), Some(portable)].into_iter().flatten().collect();
    let features = Features { fma: false, f16_convert: false, scale: false, vector_bits: 64, ..portable.features };
    targets.push(Target { name: "bare", features, ..targets[0] });
    targets
}

/// A compiled loop over arrays of `inputs`.
pub struct Map {
    code: Box<dyn Code>,
    inputs: Vec<DType>,
    result: DType,
}

impl Target {
    /// `op` on arrays, with a constant as its last operand if one is given.
    pub fn op(self, op: ScalarOp, operand: DType, result: DType, last: Option<u64>) -> Map {
        let mut inputs = vec![operand; op.arity() - usize::from(last.is_some())];
        if op == ScalarOp::Select {
            inputs[0] = DType::Bool;
        }
        self.map(inputs, result, |b, args| {
            let lanes = b.ty(args[0]).lanes.into();
            let last = last.map(|bits| constant(b, Scalar { dtype: operand, bits }, lanes));
            apply(b, op, operand, result, &args.iter().copied().chain(last).collect::<Vec<_>>())
        })
    }

    /// `body` on held values, with as many lanes as the types allow.
    pub fn map(self, inputs: Vec<DType>, result: DType, body: impl FnOnce(&mut Builder, &[Value]) -> Value) -> Map {
        let widest = inputs.iter().chain([&result]).map(|&dtype| elem(dtype).bits()).max().unwrap();
        let lanes = (self.features.vector_bits / widest) as usize;
        let b = &mut Builder::new(self.features);
        let (start, end, step) = (b.index(0), b.argument(Argument::Parameter(0)), b.index(lanes as i64));
        let trips = b.open_loop(start, end, step, &[]);
        let address = |b: &mut Builder, buffer: usize, dtype: DType| {
            let base = b.argument(Argument::Pointer(buffer as u32));
            let offset = b.index_op(Binary::Mul, trips.counter, dtype.bytes() as i64);
            Address::new(Space::Global, b.add(base, offset))
        };

        let load = |(buffer, &dtype)| {
            let address = address(b, buffer, dtype);
            let raw = b.load(Type::new(stored_elem(dtype), lanes), address, lanes);
            from_stored(b, dtype, raw)
        };
        let args: Vec<Value> = inputs.iter().enumerate().map(load).collect();
        let held = body(b, &args);
        let (address, stored) = (address(b, inputs.len(), result), to_stored(b, result, held));
        b.store(address, stored, lanes);
        b.close_loop(trips, &[]);

        let kernel = std::mem::replace(b, Builder::new(self.features)).finish();
        kernel.verify(self.features).unwrap();
        let code: Box<dyn Code> = match self.isa {
            Some(isa) => Box::new(lanefold_x86::compile(&kernel, isa).unwrap()),
            None => Box::new(lanefold_portable::compile(&kernel).unwrap()),
        };
        Map { code, inputs, result }
    }
}

impl Map {
    /// The stored bits of the result for each row of stored bits. Columns past the loop's inputs are left out.
    pub fn run<const N: usize>(&self, rows: &[[u64; N]]) -> Vec<u64> {
        let padded = rows.len().next_multiple_of(64);
        let mut buffers: Vec<Vec<u8>> =
            self.inputs.iter().chain([&self.result]).map(|dtype| vec![0; padded * dtype.bytes()]).collect();
        for (column, (buffer, dtype)) in zip(&mut buffers, &self.inputs).enumerate() {
            for (bytes, row) in zip(buffer.chunks_exact_mut(dtype.bytes()), rows) {
                bytes.copy_from_slice(&row[column].to_le_bytes()[..bytes.len()]);
            }
        }
        let pointers: Vec<*mut u8> = buffers.iter_mut().map(Vec::as_mut_ptr).collect();
        // SAFETY: the kernel touches `padded` elements of each buffer, a whole number of vectors, and no scratch.
        unsafe { self.code.entry()(pointers.as_ptr(), &(padded as i64), 0, std::ptr::null_mut()) };
        let results = buffers[self.inputs.len()].chunks_exact(self.result.bytes()).take(rows.len());
        results.map(|bytes| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))).collect()
    }
}
