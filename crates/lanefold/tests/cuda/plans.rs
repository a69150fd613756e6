//! The scheduler's rules, on shapes of real size.

use lanefold::DType::*;
use lanefold::{ErrorKind, Layout, Overrides, Target};
use lanefold_graph::Reducer::*;
use lanefold_plan::gpu::{Gpu, schedule};
use lanefold_plan::{Fused, fuse};

use crate::graphs::Op::*;
use crate::graphs::{Op, channels_last, dense, forced, graph, program, turned};

/// The choices for a graph of one kernel, as `key=value`.
fn choices(op: Op, inputs: &[Layout], gpu: &Gpu) -> Vec<String> {
    let Fused { mut groups, mut buffers, .. } = fuse(&graph(op, inputs), Gpu::FUSION_LIMITS);
    assert_eq!(groups.len(), 1, "{op:?}");
    let kernel = schedule(groups.remove(0), gpu, &Overrides::default(), &mut buffers).unwrap();
    kernel.choices.0.iter().map(|choice| format!("{}={}", choice.key, choice.value)).collect()
}

#[test]
fn vectors_follow_the_widest_operand_then_the_axis_then_alignment() {
    let rows = |dtype, length| vec![dense(dtype, &[4096, length]), dense(dtype, &[length])];
    // With the widths for warps of 32 and of 64.
    let cases = [
        (I8, vec![dense(F16, &[2, 1024, 5120]), dense(F32, &[])], [8, 8]),
        (F64, vec![dense(F64, &[1 << 20]); 2], [2, 2]),
        (F32, vec![dense(F32, &[1 << 20]); 2], [4, 4]),
        (BF16, vec![dense(BF16, &[1 << 20]); 2], [8, 8]),
        (I8, vec![dense(I8, &[1 << 20]); 2], [16, 16]),
        (F32, vec![dense(I8, &[1 << 20]); 2], [4, 4]),
        (F16, vec![dense(F16, &[4096, 1024]), dense(F32, &[1024])], [8, 8]),
        (F16, vec![dense(F16, &[1_000_003]); 2], [8, 8]),
        (F16, rows(F16, 256), [8, 4]),
        (I8, rows(I8, 512), [16, 8]),
        (I8, rows(I8, 32), [4, 4]),
        (F32, rows(F32, 1002), [2, 2]),
        (F32, rows(F32, 1001), [1, 1]),
    ];
    for (result, inputs, widths) in cases {
        for (warp_threads, width) in [32, 64].into_iter().zip(widths) {
            let made = choices(Multiply(result), &inputs, &Gpu { warp_threads, ..Gpu::H100 });
            assert!(made.contains(&format!("vector_width={width}")), "{inputs:?}, warps of {warp_threads}: {made:?}");
        }
    }
}

#[test]
fn each_kind_of_work_gets_its_schedule_and_instructions() {
    let square = |dtype| vec![dense(dtype, &[4096, 4096]); 2];
    let cases: [(Op, Vec<Layout>, &str, &[&str]); _] = [
        (Multiply(F16), square(F16), "vector_width=8", &["ld.global.nc.v4.b32", "st.global.v4.b32"]),
        (Multiply(F32), vec![dense(F32, &[2048, 2048]), turned(F32, &[2048, 2048])], "transposed=1", &["st.shared"]),
        (
            Reduce(Sum, &[1]),
            vec![dense(F16, &[1024, 128])],
            "layout=inner vector_width=8 split=1",
            &["nc.v4.b32", "shfl"],
        ),
        (Reduce(Sum, &[0]), vec![dense(BF16, &[8192, 2048])], "layout=outer vector_width=8", &["nc.v4.b32"]),
        (Reduce(Sum, &[0, 2]), vec![dense(F32, &[32, 64, 3136])], "layout=3-d vector_width=4", &["bar.sync"]),
        (Reduce(Sum, &[0]), vec![dense(F32, &[1 << 26])], "split=528", &["kernel0_1"]),
        (Reduce(Max, &[1]), vec![dense(I8, &[3, 1 << 31])], "vector_width=16", &["mul.lo.s64"]),
        (Softmax(-1), vec![dense(F32, &[2048, 1024])], "row_kept_in=registers", &[]),
        (Softmax(-1), vec![dense(BF16, &[2048, 65536])], "row_kept_in=shared", &["ld.shared.v4.b32"]),
        (Softmax(-1), vec![dense(F32, &[2048, 1 << 18])], "row_kept_in=memory split=1", &[]),
        (Variance(&[0, 2]), vec![dense(F32, &[256, 64, 3136])], "layout=3-d row_kept_in=registers", &[]),
        (MaxPool([13, 1, 6]), vec![dense(F32, &[64, 512, 20, 20])], "window_passes=2", &["max.NaN.f32"]),
        (Softmax(0), vec![dense(F32, &[1000, 2048])], "layout=outer row_kept_in=registers", &[]),
        (MaxPool([3, 2, 1]), vec![channels_last(F16, [8, 64, 112, 112])], "vector_width=8 unroll=9", &[]),
        (AveragePool([3, 1, 1]), vec![dense(F32, &[128, 256, 35, 35])], "vector_width=4 unroll=9", &[]),
        (
            Matmul(BF16),
            square(BF16),
            "instruction=mma stages=3",
            &["cp.async.cg", "ldmatrix", "m16n8k16.row.col.f32.bf16"],
        ),
        (Matmul(F32), square(F16), "instruction=mma", &["m16n8k16.row.col.f32.f16"]),
        (Matmul(I32), square(I8), "instruction=mma", &["cp.async.cg", "m16n8k32.row.col.s32.s8.s8"]),
        (Matmul(F32), square(F32), "instruction=fma", &["fma.rn.f32"]),
    ];
    for (op, inputs, expected, instructions) in cases {
        let made = choices(op, &inputs, &Gpu::H100);
        assert!(expected.split(' ').all(|choice| made.iter().any(|it| it == choice)), "{op:?} {inputs:?}: {made:?}");
        let code = program(Target::CudaEmulated, graph(op, &inputs), &forced("")).unwrap().explain().code();
        assert!(
            instructions.iter().all(|it| code.contains(it)) && !code.contains("atom"),
            "{op:?} {inputs:?}:\n{code}"
        );
    }
}

#[test]
fn an_illegal_schedule_names_a_value_that_works() {
    let (sum, product) = (Reduce(Sum, &[1]), Matmul(F16));
    let cases = [
        (sum, "vector_width", "32"),
        (sum, "vector_width", "3"),
        (sum, "unroll", "100"),
        (sum, "threads_per_block", "2048"),
        (sum, "threads_per_block", "48"),
        (sum, "threads_per_block", "96"),
        (sum, "split", "0"),
        (product, "tile", "[24, 64, 32]"),
        (product, "tile", "[8, 64, 32]"),
        (product, "tile", "[256, 256, 64]"),
        (product, "tile", "[128, 128, 256]"),
        (product, "threads_per_block", "1024"),
    ];
    for (op, key, value) in cases {
        let with = |value: &str| {
            program(
                Target::CudaEmulated,
                graph(op, &vec![dense(F16, &[512, 512]); 2]),
                &forced(&format!("\"{key}\": {value}")),
            )
        };
        let error = with(value).err().unwrap_or_else(|| panic!("{key}={value} is accepted"));
        let remedy = error.message.rsplit_once(&format!("; {key}=")).and_then(|it| it.1.strip_suffix(" works"));
        assert!(error.kind == ErrorKind::Schedule && remedy.is_some_and(|value| with(value).is_ok()), "{error}");
    }
}

#[test]
fn another_batch_size_gets_the_same_code() {
    type Inputs = fn(usize) -> Vec<Layout>;
    let cases: [(Op, Inputs); _] = [
        (Multiply(F16), |rows| vec![dense(F16, &[rows, 1000]), dense(F16, &[1000])]),
        (Multiply(F32), |rows| vec![dense(F32, &[rows * 1000 + 1]); 2]),
        (Softmax(1), |rows| vec![dense(F32, &[rows, 200])]),
        (MaxPool([3, 2, 1]), |rows| vec![channels_last(F32, [rows, 8, 9, 9])]),
        (Matmul(F16), |rows| vec![dense(F16, &[rows, 512]), dense(F16, &[512, 512])]),
    ];
    for (op, inputs) in cases {
        let [first, second] = [40_001, 40_003].map(|rows| {
            let code = program(Target::CudaEmulated, graph(op, &inputs(rows)), &forced("")).unwrap().explain().code();
            code.lines().filter(|line| !line.starts_with("//")).collect::<Vec<_>>().join("\n")
        });
        assert_eq!(first, second, "{op:?}");
    }
}
