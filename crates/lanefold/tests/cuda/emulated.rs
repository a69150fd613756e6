//! Runs each schedule's PTX in the emulator.

use lanefold::DType::*;
use lanefold::check::{Data, Tensor, check, seeded_inputs};
use lanefold::cuda::count_traffic;
use lanefold::{ErrorKind, Layout, Program, Serial, Target};
use lanefold_cuda::ptx;
use lanefold_graph::Reducer::*;
use lanefold_plan::gpu::Gpu;
use lanefold_ptx_emulator::{Allocation, Launch, Module};

use crate::graphs::Op::*;
use crate::graphs::{Op, channels_last, dense, forced, graph, program, turned};

fn emulated(op: Op, inputs: &[Layout], schedule: &str) -> Program {
    program(Target::CudaEmulated, graph(op, inputs), &forced(schedule)).unwrap()
}

/// A case for each path through the scheduler that small random graphs seldom take.
pub fn cases() -> Vec<(Op, Vec<Layout>, &'static str)> {
    let norm =
        |dtype, rows, length| vec![dense(dtype, &[rows, length]), dense(dtype, &[length]), dense(dtype, &[length])];
    let (one_warp, whole) = (r#""threads_per_block": 32"#, r#""threads_per_block": 32, "split": 1"#);
    vec![
        (Multiply(F16), vec![dense(F16, &[1003]); 2], r#""unroll": 3, "threads_per_block": 96"#),
        (Multiply(F32), vec![dense(F32, &[2, 70, 45]), turned(F32, &[2, 70, 45])], ""),
        (Multiply(I8), vec![dense(I8, &[144, 80]), turned(I8, &[144, 80]), turned(I16, &[144, 80])], ""),
        (Multiply(F64), vec![dense(F64, &[3, 301]), turned(F64, &[3, 301])], ""),
        (Multiply(F32), vec![dense(F32, &[21, 50]), dense(F32, &[50])], r#""tile": [8, 12], "vector_width": 8"#),
        (Update, vec![dense(BF16, &[515]); 2], ""),
        (Pad(4), vec![dense(F32, &[9, 24])], ""),
        (Pad(3), vec![dense(F16, &[9, 24])], r#""vector_width": 4"#),
        (Take, vec![dense(F16, &[50, 264]), dense(I64, &[7])], ""),
        (Reduce(Sum, &[0]), vec![dense(F16, &[70_001])], ""),
        (Reduce(Sum, &[0]), vec![dense(F32, &[33_001])], r#""split": 1, "threads_per_block": 32, "vector_width": 1"#),
        (Reduce(Sum, &[0]), vec![dense(F32, &[17_000, 1, 2])], r#""split": 1, "threads_per_block": 32, "unroll": 3"#),
        (Reduce(ArgMax, &[1]), vec![dense(BF16, &[3, 5000])], r#""split": 3"#),
        (Reduce(ArgMin, &[0]), vec![dense(F64, &[300, 38])], ""),
        (Reduce(Max, &[0]), vec![dense(Bool, &[200, 48])], ""),
        (Reduce(Sum, &[0, 2]), vec![dense(I64, &[9, 5, 44])], ""),
        (Softmax(1), vec![dense(F32, &[5, 1000])], ""),
        (Softmax(1), vec![dense(F16, &[2, 4104])], one_warp),
        (Softmax(1), vec![dense(F32, &[2, 3001])], r#""split": 4"#),
        (Softmax(0), vec![dense(F32, &[100, 36])], ""),
        (Softmax(0), vec![dense(F32, &[700, 12])], whole),
        (LayerNorm, norm(BF16, 9, 768), ""),
        (LayerNorm, norm(F32, 1, 30_001), whole),
        (Variance(&[0, 2]), vec![dense(F32, &[40, 1, 2051])], ""),
        (Variance(&[0]), vec![dense(F16, &[50, 24])], r#""split": 7"#),
        (MaxPool([7, 1, 3]), vec![channels_last(F16, [1, 8, 9, 11])], ""),
        (AveragePool([9, 1, 4]), vec![dense(BF16, &[2, 1, 12, 10])], ""),
        (MaxPool([3, 2, 1]), vec![channels_last(BF16, [2, 24, 9, 11])], r#""sharding": "block""#),
        (AveragePool([3, 1, 1]), vec![dense(F16, &[1, 7, 5, 9])], r#""vector_width": 4"#),
        (PoolIndices([3, 2, 1]), vec![dense(F32, &[2, 3, 9, 11])], r#""vector_width": 4, "sharding": "block""#),
        (PoolIndices([9, 1, 4]), vec![dense(F32, &[1, 2, 10, 12])], r#""sharding": "width""#),
        (AveragePool([20, 20, 0]), vec![dense(F16, &[1, 3, 20, 40])], r#""split": 2"#),
        (
            Matmul(F32),
            vec![dense(F16, &[128, 200]), dense(F16, &[200, 128]), dense(F32, &[128])],
            r#""tile": [128, 128, 64]"#,
        ),
        (Matmul(BF16), vec![turned(BF16, &[2, 40, 72]), turned(BF16, &[2, 72, 24])], ""),
        (Matmul(F16), vec![dense(F16, &[33, 51]), dense(F16, &[51, 19])], r#""split": 2, "tile": [16, 16, 16]"#),
        (Matmul(F32), vec![dense(BF16, &[16, 16_500]), turned(BF16, &[16_500, 16])], r#""split": 1"#),
        (Matmul(I32), vec![dense(I8, &[48, 160]), dense(U8, &[160, 80])], ""),
        (Matmul(I8), vec![turned(I8, &[37, 70]), turned(I8, &[70, 22])], ""),
        (Matmul(F32), vec![dense(F32, &[70, 52]), dense(F32, &[52, 68]), turned(F32, &[70, 68])], ""),
        (Matmul(F32), vec![turned(F32, &[16, 1100]), turned(F32, &[1100, 17])], r#""split": 1"#),
        (Matmul(F64), vec![dense(F64, &[20, 300]), dense(I16, &[300, 30])], ""),
    ]
}

#[test]
fn every_schedule_agrees_with_the_reference() {
    for (op, inputs, schedule) in cases() {
        let program = emulated(op, &inputs, schedule);
        for data in [Data::Integers, Data::Normal] {
            let verdict = check(&program, &seeded_inputs(program.graph(), data, 1).unwrap());
            let outcome = verdict.and_then(|verdict| verdict.into_result(""));
            outcome.unwrap_or_else(|error| panic!("{op:?} {inputs:?}: {error}\n{}", program.explain()));
        }
    }
}

#[test]
fn contiguous_kernels_use_what_they_fetch_and_read_it_once() {
    let cases = [
        (Multiply(F16), vec![dense(F16, &[40_003]); 2], ""),
        (Multiply(F32), vec![dense(I8, &[1 << 14]); 2], ""),
        (Multiply(F32), vec![dense(F32, &[128, 128]), turned(F32, &[128, 128])], ""),
        (Reduce(Sum, &[1]), vec![dense(F16, &[64, 512])], ""),
        (Reduce(Sum, &[0]), vec![dense(F32, &[128, 256])], ""),
        (Reduce(Max, &[0, 2]), vec![dense(F32, &[8, 4, 784])], ""),
        (Softmax(1), vec![dense(F32, &[16, 1024])], ""),
        (Softmax(1), vec![dense(BF16, &[2, 8192])], r#""threads_per_block": 32"#),
        (Softmax(0), vec![dense(F32, &[128, 128])], ""),
        (Matmul(F16), vec![dense(F16, &[64, 128]), dense(F16, &[128, 64])], ""),
    ];
    for (op, inputs, schedule) in cases {
        let program = emulated(op, &inputs, schedule);
        let tensors = seeded_inputs(program.graph(), Data::Normal, 2).unwrap();
        let [counters] = count_traffic(&program, &tensors).unwrap()[..] else { panic!("{op:?} is one launch") };
        assert_eq!(
            counters.loads.bytes_used,
            tensors.iter().map(|it| it.bytes.len() as u64).sum::<u64>(),
            "{op:?} {inputs:?}"
        );
        let (loads, stores) = (counters.loads, counters.stores);
        let used = (loads.bytes_used + stores.bytes_used) as f64 / (32 * (loads.sectors + stores.sectors)) as f64;
        assert!(loads.efficiency() >= 0.95 && used >= 0.95, "{op:?} {inputs:?}: {counters:?}");
    }
}

/// The bytes of the only output, with every tensor `shift` bytes past a multiple of 16.
fn run_shifted(program: &Program, inputs: &[Tensor], shift: usize) -> Vec<u8> {
    let bytes = program.outputs()[0].span().count();
    let mut memory =
        vec![vec![0u128; inputs.iter().map(|it| it.bytes.len()).fold(bytes, usize::max) / 16 + 2]; inputs.len() + 1];
    let mut pointers = Vec::new();
    for (at, words) in memory.iter_mut().enumerate() {
        let place = &mut bytemuck::cast_slice_mut(words)[shift..];
        inputs.get(at).into_iter().for_each(|input| place[..input.bytes.len()].copy_from_slice(&input.bytes));
        pointers.push(place.as_mut_ptr());
    }
    // SAFETY: each tensor is dense and has a buffer of its own; no GPU kernel relies on the alignment of an output.
    unsafe { program.run(&pointers[..inputs.len()], &pointers[inputs.len()..], &Serial) }.unwrap();
    bytemuck::cast_slice(&memory[inputs.len()])[shift..][..bytes].to_vec()
}

#[test]
fn results_have_the_same_bits_at_every_alignment() {
    let cases = [
        (Softmax(1), vec![dense(F16, &[3, 264])]),
        (Reduce(Sum, &[0]), vec![dense(F64, &[1001])]),
        (Matmul(F32), vec![dense(BF16, &[16, 32]), dense(BF16, &[32, 16])]),
    ];
    for (op, inputs) in cases {
        let program = emulated(op, &inputs, "");
        let tensors = seeded_inputs(program.graph(), Data::Normal, 3).unwrap();
        let aligned = run_shifted(&program, &tensors, 0);
        assert!([1, 2, 4, 8].into_iter().all(|shift| run_shifted(&program, &tensors, shift) == aligned), "{op:?}");
    }
}

#[test]
fn pooling_indices_give_the_first_tie_and_the_last_nan() {
    let (nan, lowest) = (f32::NAN, f32::NEG_INFINITY);
    let rows = [[nan, 1.0, 5.0, 5.0, lowest, lowest], [nan, 9.0, 2.0, 5.0, lowest, lowest]];
    let input = Tensor::from_bits(F32, &[1, 1, 2, 6], rows.as_flattened().iter().map(|it| it.to_bits().into()));
    for schedule in ["", r#""split": 2"#] {
        let program = emulated(PoolIndices([2, 2, 0]), &[dense(F32, &[1, 1, 2, 6])], schedule);
        assert_eq!(run_shifted(&program, std::slice::from_ref(&input), 0), [6i64, 2, 4].map(i64::to_le_bytes).concat());
    }
}

#[test]
fn positions_past_two_to_the_thirty_two_reach_their_elements() {
    let length = (1usize << 32) + 77;
    let fused = lanefold_plan::fuse(&graph(Multiply(I8), &[dense(U8, &[length])]), Gpu::FUSION_LIMITS);
    let (mut buffers, group) = (fused.buffers, fused.groups.into_iter().next().unwrap());
    let kernel = lanefold_plan::gpu::schedule(group, &Gpu::H100, &forced(""), &mut buffers).unwrap();
    let (launch, pointers) = (&kernel.launches[0], vec![ptx::Pointer::Aligned(16); 2]);
    let lowered = lanefold_lower::gpu::lower(&kernel.group, launch, 32, ptx::FEATURES);
    let signature = ptx::Signature {
        blocks: launch.blocks as u32,
        threads: launch.threads as u32,
        pointers,
        bounds: lowered.parameters.len(),
    };
    // Only the last block runs, and each pointer is so far back that the memory holds just that block's elements.
    let entry =
        ptx::entry("last", &lowered.kernel, &signature).unwrap().replace("%ctaid.x", &(launch.blocks - 1).to_string());
    let (input, mut output): (Vec<u8>, _) = ((0..77).collect(), vec![0; 77]);
    let addresses = [0, 1].map(|at| Allocation::address(at) as i64 - (1 << 32));
    let parameters: Vec<u8> = addresses.iter().chain(&lowered.parameters).flat_map(|it| it.to_le_bytes()).collect();
    let launch = Launch { block: [signature.threads, 1, 1], parameters: &parameters, ..Launch::default() };
    let module = Module::parse(&(ptx::HEADER.to_owned() + &entry)).unwrap();
    module
        .launch("last", &launch, &mut [Allocation::read_only(&input), Allocation::uninitialised(&mut output)])
        .unwrap();
    assert_eq!(output, input);
}

#[test]
fn edited_code_goes_through_the_same_checks() {
    let original = || emulated(Multiply(F32), &vec![dense(F32, &[100]); 2], "");
    let (code, inputs) = (original().explain().code(), seeded_inputs(original().graph(), Data::Normal, 4).unwrap());
    let cases = [
        (code.replace("ld.global.nc", "ld.global"), None),
        (code.replace("mul.rn.f32", "add.rn.f32"), Some(ErrorKind::Mismatch)),
        (code.replace("setp.lt", "setp.le"), Some(ErrorKind::Mismatch)),
        (code.replace("mul.rn.f32", "frobnicate"), Some(ErrorKind::Value)),
        (code.replace("kernel0_0", "other"), Some(ErrorKind::Target)),
    ];
    for (edited, expected) in cases {
        // SAFETY: the emulator checks every access.
        let program = unsafe { original().with_source(&edited) };
        let outcome = program.and_then(|program| check(&program, &inputs)?.into_result(""));
        assert_eq!(outcome.as_ref().err().map(|error| error.kind), expected, "{outcome:?}\n{edited}");
    }
}
