//! What fusion and the CPU scheduler decide, for machines that need not be this one.

use lanefold_graph::{Builder, DType, Destination, Graph, Layout, NodeId, Operand, Reducer, Result, ScalarOp, View};
use lanefold_plan::cpu::{self, Stage};
use lanefold_plan::{Arena, Buffer, BufferId, Cpu, Fused, Overrides, Schedule, Setting, fuse};

const AVX512: Cpu = Cpu {
    vector_bits: 512,
    vector_registers: 32,
    l1_bytes: 48 << 10,
    l2_bytes: 1 << 20,
    l3_bytes: 32 << 20,
    cores: 8,
    dot_bf16: true,
    dot_u8_i8: true,
    dot_i16: true,
};

type Program = fn(&mut Builder, NodeId) -> Result<Vec<NodeId>>;

fn graph(dtype: DType, shape: &[usize], program: Program) -> Graph {
    let mut b = Builder::new();
    let x = b.input(Layout::row_major(dtype, shape)).unwrap();
    for result in program(&mut b, x).unwrap() {
        b.output(result, Destination::Fresh).unwrap();
    }
    b.finish()
}

fn temporary_bytes(fused: &Fused) -> usize {
    let touched: Vec<Vec<BufferId>> = fused.groups.iter().map(|group| group.buffers().collect()).collect();
    Arena::new(&fused.buffers, touched.iter().map(Vec::as_slice)).bytes
}

fn schedule(graph: &Graph, cpu: &Cpu, overrides: &Overrides) -> Result<cpu::Kernel> {
    let Fused { mut groups, mut buffers, .. } = fuse(graph, Cpu::FUSION_LIMITS);
    assert_eq!(groups.len(), 1);
    cpu::schedule(groups.remove(0), cpu, overrides, &mut buffers)
}

fn choice(kernel: &cpu::Kernel, key: &str) -> Setting {
    kernel.choices.0.iter().find(|choice| choice.key == key).unwrap().value.clone()
}

fn rows(b: &Builder, x: NodeId, start: i64, count: usize) -> View {
    let mut view = View::whole(&b[x].shape);
    (view.shape[0], view.map[0].offset) = (count, start);
    view
}

/// `x[:-2] + x[2:]`.
fn neighbours(b: &mut Builder, x: NodeId) -> Result<NodeId> {
    let [above, below] = [0, 2].map(|start| rows(b, x, start, b[x].shape[0] - 2));
    let sides = [b.view_of(x, &above)?, b.view_of(x, &below)?];
    b.map(ScalarOp::Add, &sides)
}

const ROW_SUM: Program = |b, x| Ok(vec![b.reduce(Reducer::Sum, x, &[1])?]);
const SOFTMAX: Program = |b, x| Ok(vec![b.softmax(x, &[-1])?]);

#[test]
fn graphs_fuse_into_this_many_kernels() {
    let cases: &[(&str, usize, Program)] = &[
        ("softmax", 1, SOFTMAX),
        ("softmax down the columns", 1, |b, x| Ok(vec![b.softmax(x, &[0])?])),
        ("two results of one pass", 1, |b, x| {
            Ok(vec![b.reduce(Reducer::Sum, x, &[1])?, b.reduce(Reducer::Max, x, &[1])?])
        }),
        ("row and column sums", 2, |b, x| Ok(vec![b.reduce(Reducer::Sum, x, &[0])?, b.reduce(Reducer::Sum, x, &[1])?])),
        ("a sum of row maxima", 1, |b, x| {
            let most = b.reduce(Reducer::Max, x, &[1])?;
            Ok(vec![b.reduce(Reducer::Sum, most, &[0])?])
        }),
        ("a norm over groups of columns", 1, |b, x| {
            let groups = b.reshape(x, &[96, 4, 32])?;
            let normed = b.layer_norm(groups, None, None, Operand::Float(1e-5))?;
            let normed = b.reshape(normed, &[96, 128])?;
            Ok(vec![b.map(ScalarOp::Mul, &[normed, x])?])
        }),
        ("a join of computed halves", 1, |b, x| {
            let parts = [b.map(ScalarOp::Exp, &[x])?, b.map(ScalarOp::Sin, &[x])?];
            Ok(vec![b.concat_exact(&parts, 1)?])
        }),
        ("stencil steps, which are never recomputed", 3, |b, x| Ok(vec![(0..3).try_fold(x, |x, _| neighbours(b, x))?])),
        ("a write over the whole of a value", 1, |b, x| {
            let powers = b.map(ScalarOp::Exp, &[x])?;
            let normed = b.rms_norm(powers, None, Operand::Float(1e-6))?;
            Ok(vec![b.assign_view(powers, &View::whole(&[96, 128]), Operand::Node(normed))?])
        }),
        ("a barrier", 2, |b, x| {
            let powers = b.map(ScalarOp::Exp, &[x])?;
            let stored = b.barrier(powers)?;
            Ok(vec![b.map(ScalarOp::Neg, &[stored])?])
        }),
    ];
    for &(name, kernels, program) in cases {
        assert_eq!(fuse(&graph(DType::F32, &[96, 128], program), Cpu::FUSION_LIMITS).groups.len(), kernels, "{name}");
    }
}

#[test]
fn a_long_chain_is_cut_into_kernels_that_reuse_two_temporaries() {
    let chain: Program = |b, x| Ok(vec![(0..20_000).try_fold(x, |y, _| b.map(ScalarOp::Mul, &[y, y]))?]);
    let fused = fuse(&graph(DType::F32, &[1024], chain), Cpu::FUSION_LIMITS);
    assert_eq!(fused.groups.len(), 20_000usize.div_ceil(Cpu::FUSION_LIMITS.cost));
    assert_eq!(temporary_bytes(&fused), 2 * 4096);
}

#[test]
fn a_write_to_an_argument_costs_the_slice() {
    // The rows that are read, and the bytes of temporaries: only an overlap needs any.
    for (read, temporaries) in [(50, 0), (10, 0), (11, 4 * 128 * 4)] {
        let mut b = Builder::new();
        let x = b.input(Layout::row_major(DType::F32, &[1000, 128])).unwrap();
        let source = b.view_of(x, &rows(&b, x, read, 4)).unwrap();
        let value = b.map(ScalarOp::Exp, &[source]).unwrap();
        let written = b.assign_view(x, &rows(&b, x, 10, 4), Operand::Node(value)).unwrap();
        b.output(written, Destination::Input(0)).unwrap();
        let fused = fuse(&b.finish(), Cpu::FUSION_LIMITS);
        assert_eq!(temporary_bytes(&fused), temporaries, "reading from row {read}");
        assert!(fused.groups.iter().all(|group| group.bytes(&group.stores[0].access) == 4 * 128 * 4));
    }
}

#[test]
fn a_residual_is_added_in_place_by_the_kernel_that_normalises_it() {
    let mut b = Builder::new();
    let [x, residual] = [(); 2].map(|()| b.input(Layout::row_major(DType::F32, &[96, 128])).unwrap());
    let total = b.map(ScalarOp::Add, &[residual, x]).unwrap();
    let normed = b.rms_norm(total, None, Operand::Float(1e-6)).unwrap();
    b.output(total, Destination::Input(1)).unwrap();
    b.output(normed, Destination::Fresh).unwrap();
    assert_eq!(fuse(&b.finish(), Cpu::FUSION_LIMITS).groups.len(), 1);
}

#[test]
fn vector_width_follows_the_bits_of_an_element_and_steps_down() {
    let negate: Program = |b, x| Ok(vec![b.map(ScalarOp::Neg, &[x])?]);
    let cases =
        [(DType::F64, 999, 8), (DType::F32, 999, 16), (DType::F16, 999, 32), (DType::I8, 999, 64), (DType::F32, 3, 4)];
    for (dtype, length, width) in cases {
        let kernel = schedule(&graph(dtype, &[length], negate), &AVX512, &Overrides::default()).unwrap();
        assert_eq!(choice(&kernel, "vector_width"), Setting::Count(width), "{length} of {dtype}");
    }
}

#[test]
fn rows_are_split_only_when_they_are_few_and_long() {
    for (shape, is_split) in
        [([1, 100_000_000], true), ([3, 1_000_000], true), ([4096, 4096], false), ([2, 100], false)]
    {
        let kernel = schedule(&graph(DType::F32, &shape, ROW_SUM), &AVX512, &Overrides::default()).unwrap();
        assert_eq!(choice(&kernel, "split") != Setting::Count(1), is_split, "{shape:?}");
    }
}

#[test]
fn rows_of_a_few_elements_are_transposed() {
    let kernel = schedule(&graph(DType::F32, &[100_000, 6], SOFTMAX), &AVX512, &Overrides::default()).unwrap();
    let transposes = kernel.launches[0].stages.iter().filter(|stage| matches!(stage, Stage::Transpose(_)));
    assert_eq!((choice(&kernel, "vector_axis"), transposes.count()), (Setting::Count(0), 2));
}

#[test]
fn the_order_of_sums_does_not_depend_on_caches_or_cores() {
    let other = Cpu { l1_bytes: 1 << 10, l2_bytes: 2 << 10, l3_bytes: 4 << 10, cores: 1, ..AVX512 };
    let squares_of_softmax: Program = |b, x| {
        let shares = b.softmax(x, &[-1])?;
        let squares = b.map(ScalarOp::Mul, &[shares, shares])?;
        Ok(vec![b.reduce(Reducer::Sum, squares, &[1])?])
    };
    let order_of_sums = |kernel: cpu::Kernel| {
        let stages = kernel.launches.into_iter().flat_map(|launch| launch.stages);
        let sums = stages.filter_map(|stage| match stage {
            Stage::Nest(nest) if nest.reduced_loops > 0 => Some((nest.loops, nest.is_serial)),
            _ => None,
        });
        (kernel.choices, sums.collect::<Vec<_>>())
    };
    let layer_norm: Program = |b, x| Ok(vec![b.layer_norm(x, None, None, Operand::Float(0.0))?]);
    for shape in [[7, 3_000_000], [100_000, 5], [1000, 100], [3000, 3000], [64, 50_000]] {
        for program in [ROW_SUM, SOFTMAX, layer_norm, squares_of_softmax] {
            let graph = graph(DType::F32, &shape, program);
            let [ours, theirs] = [AVX512, other].map(|cpu| schedule(&graph, &cpu, &Overrides::default()).unwrap());
            assert_eq!(order_of_sums(ours), order_of_sums(theirs), "{shape:?}");
        }
    }
}

#[test]
fn a_norm_needs_no_temporary_of_its_own_size() {
    for shape in [[1, 50_000_000], [50_000, 1000], [10_000_000, 5]] {
        let Fused { mut groups, mut buffers, .. } = fuse(&graph(DType::F32, &shape, SOFTMAX), Cpu::FUSION_LIMITS);
        let kernel = cpu::schedule(groups.remove(0), &AVX512, &Overrides::default(), &mut buffers).unwrap();
        assert!(kernel.launches.iter().all(|launch| launch.scratch_bytes <= AVX512.l2_bytes), "{shape:?}");
        assert!(buffers.values().all(|buffer| !matches!(buffer, Buffer::Temporary(4096..))), "{shape:?}");
    }
}

#[test]
fn an_illegal_schedule_names_the_limit_and_a_value_that_works() {
    let cases = [
        (r#"{"unroll": 40}"#, "unroll=40 is 8 over the limit of 32 vectors in one trip; unroll=32 works"),
        (r#"{"vector_width": 12}"#, "vector_width=12 is not a power of two; vector_width=8 works"),
        (r#"{"split": 200}"#, "split=200 is 72 over the limit of 128 reduced positions; split=128 works"),
        (r#"{"tile": [8]}"#, "tile=[8] has 1 extents, but the kernel has 2 axes, [96, 128]; tile=[0, 0] works"),
        (r#"{"cores": 4}"#, "cores applies to no kernel here"),
        (r#"[{}, {}]"#, "the list has 2 entries, but the plan has 1 kernels"),
        (r#"{"unrol": 4}"#, "unknown field `unrol`"),
    ];
    for (text, message) in cases {
        let Fused { groups, mut buffers, .. } = fuse(&graph(DType::F32, &[96, 128], ROW_SUM), Cpu::FUSION_LIMITS);
        let each = |group, forced: &Overrides| cpu::schedule(group, &AVX512, forced, &mut buffers);
        let outcome = Schedule::from_json(text).and_then(|it| it.apply(groups, each, |kernel| &kernel.choices));
        let error = outcome.expect_err(text);
        assert!(error.message.contains(message), "{error}");
    }
}
