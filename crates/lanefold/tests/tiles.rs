//! Tile arrays: results agree with the reference, plans agree with the vendors' figures, and limits are refused.

use lanefold::check::{Data, Verdict, check, seeded_inputs};
use lanefold::tiles::Report;
use lanefold::{DType, ErrorKind, Graph, Layout, Options, Program, Result, Schedule, compile, jit};
use lanefold_graph::{Builder, Destination, NodeId, Operand, PadMode, Pool, Reducer, WindowAxis, WindowSpan};

const CHIPS: [&str; 4] = ["npu1", "npu4", "wormhole", "blackhole"];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

fn graph(inputs: &[Layout], body: impl FnOnce(&mut Builder, &[NodeId]) -> Result<NodeId>) -> Graph {
    let mut b = Builder::new();
    let inputs: Vec<NodeId> = inputs.iter().map(|layout| b.input(layout.clone()).unwrap()).collect();
    let result = body(&mut b, &inputs).unwrap();
    b.output(result, Destination::Fresh).unwrap();
    b.finish()
}

fn image(shape: [usize; 4]) -> Layout {
    Layout::dense(DType::BF16, &shape, &CHANNELS_LAST)
}

fn window(size: i64, stride: i64, padding: i64) -> Pool {
    Pool { stride: vec![stride], padding: vec![padding], ..Pool::new([size]) }
}

fn max_pool(source: Layout, pool: Pool) -> Graph {
    graph(&[source], |b, x| b.max_pool(x[0], 2, &pool))
}

fn sum(dtype: DType, shape: &[usize], axis: usize) -> Graph {
    graph(&[Layout::row_major(dtype, shape)], |b, x| b.reduce(Reducer::Sum, x[0], &[axis]))
}

fn matmul(dtype: DType, [m, k, n]: [usize; 3]) -> Graph {
    graph(&[[m, k], [k, n]].map(|shape| Layout::row_major(dtype, &shape)), |b, x| b.matmul(x[0], x[1], None))
}

fn planned(graph: &Graph, target: &str, schedule: &str) -> Result<Program> {
    compile(graph.clone(), &Options { target: target.parse()?, schedule: Schedule::from_json(schedule)? })
}

fn report(graph: &Graph, target: &str, schedule: &str) -> Report {
    planned(graph, target, schedule).unwrap().explain().kernels.remove(0).tile_array.unwrap()
}

fn bytes(report: &Report, buffer: &str) -> usize {
    report.memory.iter().find(|it| it.name == buffer).map_or(0, |it| it.bytes)
}

fn assert_right(graph: &Graph, target: &str, schedule: &str, data: Data) {
    let program = planned(graph, target, schedule).unwrap_or_else(|error| panic!("{error}\n{graph}"));
    match check(&program, &seeded_inputs(graph, data, 1).unwrap()) {
        Ok(Verdict::Pass(_)) => {}
        Ok(Verdict::Mismatch(mismatch)) => panic!("{mismatch}\n{}", program.explain()),
        Ok(Verdict::Invalid(_)) => panic!("the data prove nothing for\n{graph}"),
        Err(error) => panic!("{error}\n{}", program.explain()),
    }
}

#[test]
fn every_kind_of_kernel_is_right_when_streamed_split_and_sliced() {
    use DType::*;
    let rows = |dtype, shape: [usize; 2]| [Layout::row_major(dtype, &shape)];
    let softmax = graph(&rows(BF16, [3, 901]), |b, x| b.softmax(x[0], &[-1]));
    let argmax = graph(&rows(F32, [5, 333]), |b, x| b.reduce(Reducer::ArgMax, x[0], &[1]));
    let padded_norm = graph(&rows(F32, [7, 45]), |b, x| {
        let padded = b.pad(x[0], &[(1, 0), (2, 3)], PadMode::Constant(Operand::Int(1)))?;
        b.layer_norm(padded, None, None, Operand::Float(1e-5))
    });
    // The table is larger than an NPU core's memory.
    let take = graph(&[Layout::row_major(F32, &[2, 20_000]), Layout::row_major(I32, &[2, 70])], |b, x| {
        b.take_along_axis(x[0], x[1], Some(-1))
    });
    let cases = [
        (sum(F32, &[8, 512], 1), "{}"),
        (sum(BF16, &[8, 1024], 1), "{}"),
        (sum(F32, &[2, 40_000], 1), r#"{"cores": 1}"#),
        // More chunks than one level of partial sums takes.
        (sum(F32, &[600, 3], 0), r#"{"tile": [0, 2], "split": 1}"#),
        (sum(I8, &[301, 35], 0), r#"{"split": 7}"#),
        (softmax.clone(), "{}"),
        (softmax, r#"{"tile": [2, 100], "split": 3}"#),
        (argmax, r#"{"tile": [2, 32], "split": 2}"#),
        (padded_norm, "{}"),
        (take, "{}"),
        (matmul(BF16, [33, 70, 45]), r#"{"tile": [16, 32, 32], "sharding": "block"}"#),
        (matmul(I32, [9, 130, 5]), r#"{"split": 2}"#),
    ];
    for (at, (graph, schedule)) in cases.iter().enumerate() {
        for (chip, data) in [(at % 2, Data::Integers), (2 + at % 2, Data::Normal)] {
            assert_right(graph, CHIPS[chip], schedule, data);
        }
    }
}

#[test]
fn pools_are_right_under_every_sharding() {
    let nchw = Layout::row_major(DType::F32, &[2, 3, 9, 11]);
    let graphs = [
        max_pool(image([1, 512, 10, 10]), window(13, 1, 6)),
        // Wide channels with a short last block, a large window, and uneven last shards.
        max_pool(image([2, 290, 7, 9]), window(9, 1, 4)),
        max_pool(image([1, 1, 13, 13]), Pool { ceil_mode: true, ..window(2, 2, 0) }),
        graph(&[image([1, 150, 8, 8])], |b, x| {
            b.avg_pool(x[0], 2, &Pool { count_include_pad: false, ..window(7, 2, 3) })
        }),
        graph(std::slice::from_ref(&nchw), |b, x| b.max_pool_indices(x[0], 2, &window(7, 2, 3))),
        graph(&[nchw], |b, x| b.adaptive_avg_pool(x[0], 2, &[Some(4)])),
    ];
    for (at, graph) in graphs.iter().enumerate() {
        for (turn, sharding) in ["height", "width", "block"].into_iter().enumerate() {
            assert_right(graph, CHIPS[(at + turn) % 4], &format!(r#"{{"sharding": "{sharding}"}}"#), Data::Normal);
        }
    }
    // Where an adaptive pooling makes more rows than it has, the next row of results goes back in the source.
    for chip in CHIPS {
        let volume = Layout::row_major(DType::F32, &[1, 1, 2, 2, 37]);
        let enlarged = graph(&[volume], |b, x| b.adaptive_max_pool(x[0], 3, &[Some(3), Some(5), Some(31)]));
        assert_right(&enlarged, chip, r#"{"sharding": "height"}"#, Data::Normal);
    }
    // Not even one window's halo fits.
    let wide = graph(&[image([1, 2, 7, 1500])], |b, x| b.max_pool_indices(x[0], 2, &window(7, 7, 3)));
    assert_eq!(planned(&wide, "npu4", "{}").unwrap().explain().kernels.len(), 2);
    assert_right(&wide, "npu4", "{}", Data::Special);
    let sliced = max_pool(image([3, 32, 20, 30]), window(3, 2, 1));
    assert!(report(&sliced, "npu1", r#"{"cores": 2}"#).slices > 1);
    assert_right(&sliced, "npu1", r#"{"cores": 2}"#, Data::Special);
}

#[test]
fn ones_in_bfloat16_do_not_stick_at_256() -> Result<()> {
    let ones = vec![half::bf16::ONE; 512];
    let total = jit(|[x]| x.sum(0)).target("npu4".parse()?).call::<Vec<half::bf16>>([&ones])?;
    assert_eq!(total[0].to_f32(), 512.0);
    Ok(())
}

#[test]
fn shards_have_the_vendors_sizes_and_slices_are_fewest() {
    let table = [
        ([6, 64, 192, 320], [737_280, 865_408, 184_320]),
        ([6, 64, 240, 400], [1_152_000, 1_350_784, 288_000]),
        ([6, 64, 464, 800], [4_454_400, 4_902_016, 1_113_600]),
    ];
    for (shape, [input, halo, output]) in table {
        for source in [image(shape), Layout::row_major(DType::BF16, &shape)] {
            let plan = report(&max_pool(source, window(3, 2, 1)), "wormhole", r#"{"sharding": "height"}"#);
            let unsliced = &plan.rejected[0];
            assert!(unsliced.contains(&format!("input shard {input}, halo {halo},")), "{unsliced}");
            assert!(unsliced.contains(&format!("output shard {output})")), "{unsliced}");
        }
        let pool = max_pool(image(shape), window(3, 2, 1));
        let slices = report(&pool, "wormhole", r#"{"sharding": "height"}"#).slices;
        let fewer =
            format!(r#"{{"sharding": "height", "tile": [0, {}, 0, 0, 0, 0]}}"#, (shape[2] / 2).div_ceil(slices - 1));
        assert!(planned(&pool, "wormhole", &fewer).is_err(), "{fewer}");
    }
    for (side, sticks) in [(56, 13), (64, 16)] {
        let plan =
            report(&max_pool(image([1, 192, side, side]), window(2, 2, 0)), "wormhole", r#"{"sharding": "height"}"#);
        assert_eq!(bytes(&plan, "output shard"), sticks * 192 * 2);
    }
    // Partials hold one step's results in 32 bits, and only for a window that takes several steps.
    for (size, partials) in [(5, 0), (9, 10 * 64 * 4)] {
        let pool = max_pool(image([1, 512, 10, 10]), window(size, 1, size / 2));
        assert_eq!(bytes(&report(&pool, "wormhole", r#"{"sharding": "block"}"#), "partials"), partials);
    }
}

#[test]
fn the_host_packs_only_what_no_plan_can_address() {
    let shapes = [[8, 512], [8, 1024], [1024, 128], [7, 512]];
    for (chip, [rows, length]) in CHIPS.into_iter().flat_map(|chip| shapes.map(|shape| (chip, shape))) {
        let plan = report(&sum(DType::BF16, &[rows, length], 1), chip, "{}");
        assert_eq!(plan.estimate.packing > 0.0, rows % 2 == 1, "{chip}: {:#?}", plan.lines());
    }
}

#[test]
fn the_longest_row_is_exactly_the_longest_that_fits() {
    for dtype in [DType::F32, DType::BF16] {
        let longest = report(&sum(dtype, &[8, 512], 1), "npu4", "{}").longest_row.unwrap();
        let whole = |length| planned(&sum(dtype, &[8, length], 1), "npu4", r#"{"tile": [1, 0]}"#);
        assert!(whole(longest).is_ok() && whole(longest + 1).is_err(), "{longest}");
    }
}

#[test]
fn forced_plans_that_break_a_limit_are_refused_with_one_that_works() {
    let (rows, pool) = (sum(DType::BF16, &[64, 1024], 1), max_pool(image([6, 64, 192, 320]), window(3, 2, 1)));
    let cases = [
        (&rows, "npu4", "tile", "[0, 0]", "over the limit of 65536"),
        (&rows, "npu4", "unroll", "512", "bytes of program memory, by estimate"),
        (&rows, "npu4", "vector_width", "15", "is not one of the legal widths, [16, 32]"),
        (&rows, "npu4", "vector_width", "1024", "over the limit of 16384"),
        (&rows, "npu4", "stack_bytes", "64", "bytes of stack"),
        (&rows, "npu4", "stack_bytes", "65536", "over the limit of 65536"),
        (&rows, "npu1", "cores", "17", "1 over the limit of 16"),
        (&rows, "npu1", "split", "17", "1 over the limit of 16"),
        (&pool, "wormhole", "tile", "[0, 0, 0, 0, 0, 0]", "over the limit of 1499136"),
    ];
    for (graph, chip, key, value, expected) in cases {
        let error = planned(graph, chip, &format!(r#"{{"{key}": {value}}}"#)).err().expect(key);
        assert!(error.kind == ErrorKind::Schedule && error.message.contains(expected), "{error}");
        let remedy = error.message.split(" works").next().and_then(|it| it.rsplit('=').next()).unwrap();
        planned(graph, chip, &format!(r#"{{"{key}": {remedy}}}"#)).unwrap_or_else(|again| panic!("{error}\n{again}"));
    }
    let huge = graph(&[image([1, 2, 301, 9001])], |b, x| b.adaptive_max_pool(x[0], 2, &[Some(2)]));
    let error = planned(&huge, "npu1", "{}").err().unwrap();
    assert!(error.kind == ErrorKind::Limit && error.message.contains("over the limit of 65536"), "{error}");
}

#[test]
fn a_description_file_is_a_target_and_a_bad_one_names_its_field() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("chip.toml");
    let write = |from: &str, to: &str| {
        std::fs::write(&path, include_str!("../../tiles/chips/npu1.toml").replacen(from, to, 1)).unwrap();
        path.to_str().unwrap()
    };
    let rows = sum(DType::F32, &[4, 3000], 1);
    let small = write("bytes = 65536", "bytes = 4096");
    assert!(report(&rows, small, "{}").memory_bytes <= 4096);
    assert_right(&rows, small, "{}", Data::Integers);
    let picture = planned(&rows, write("\"npu1\"", "\"<a & b>\""), "{}").unwrap().explain().svg().unwrap();
    assert!(picture.contains("&lt;a &amp; b&gt;"));
    for (from, to, field) in [
        ("rows = 4", "rows = 0", "rows is 0"),
        ("rows = 4", "rows = \"four\"", "rows = "),
        ("rows = 4", "", "missing field `rows`"),
        ("descriptors", "descripters", "unknown field `descripters`"),
        ("alignment = 32", "alignment = 24", "memory.alignment is 24"),
        ("size = 255", "size = 0", "dma.core.size is 0"),
        ("reserved_bytes = 0", "reserved_bytes = 65536", "memory.reserved_bytes is 65536"),
        ("[[64], ", "[[], ", "vector.reduction_lanes"),
    ] {
        let error = planned(&rows, write(from, to), "{}").err().expect(field);
        assert!(error.kind == ErrorKind::Target && error.message.contains(field), "{error}");
    }
}

/// The docs' table of published timings has the model's present figure for each.
#[test]
fn the_docs_state_the_models_error_on_each_published_timing() {
    let average = |shape, size| graph(&[image(shape)], |b, x| b.avg_pool(x[0], 2, &window(size, size, 0)));
    // The builder would make a window that covers the whole image into a plain reduction.
    let global = graph(&[image([10, 1280, 7, 7])], |b, x| {
        let span = WindowSpan::Sliding { size: 7, stride: 7, dilation: 1, padding: 0 };
        b.window(Reducer::Sum, x[0], [2, 3].map(|axis| WindowAxis { axis, span }).into(), &[10, 1280, 1, 1])
    });
    let pools = [
        (max_pool(image([16, 64, 112, 112]), window(3, 2, 1)), "height", 124.7),
        (max_pool(image([1, 64, 224, 224]), window(2, 2, 0)), "height", 31.4),
        (average([1, 1152, 64, 64], 4), "block", 17.6),
        (global, "width", 8.4),
    ];
    let pools = pools.map(|(graph, sharding, published)| {
        (report(&graph, "wormhole", &format!(r#"{{"sharding": "{sharding}"}}"#)).estimate.compute, published)
    });
    let means = [
        ([51264, 32], 1, 1, 816.8),
        ([12544, 32], 1, 1, 200.7),
        ([8192, 256], 8, 1, 152.8),
        ([4096, 1024], 32, 1, 81.6),
        ([51264, 32], 64, 64, 29.4),
        ([12544, 32], 64, 64, 17.4),
        ([8192, 256], 64, 8, 31.5),
        ([4096, 1024], 64, 2, 52.1),
    ];
    let means = means.map(|(shape, cores, split, published)| {
        let schedule = format!(r#"{{"cores": {cores}, "split": {split}}}"#);
        (report(&sum(DType::BF16, &shape, 0), "wormhole", &schedule).estimate.seconds, published)
    });
    let rows = pools.into_iter().chain(means).map(|(seconds, published): (f64, f64)| {
        format!("| {published:.1} | {:.1} | {:+.1}% |", seconds * 1e6, 100.0 * (seconds * 1e6 / published - 1.0))
    });
    let docs = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tile-arrays.md")).unwrap();
    let missing: Vec<String> = rows.filter(|row| !docs.contains(row)).collect();
    assert!(missing.is_empty(), "docs/tile-arrays.md lacks\n{}", missing.join("\n"));
}
