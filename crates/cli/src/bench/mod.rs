//! `lanefold bench`: checks a function, times it, and sets the time against this machine's limits.

mod chart;
mod device;
mod estimate;
mod record;
mod traffic;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lanefold::check::Data;
use lanefold::limits::{self, Timing};
use lanefold::{DType, Graph, Program, Target, pool};
use lanefold_graph::Op;
use serde::Serialize;
use serde_json::json;

use self::estimate::Estimated;
use self::record::{Measurement, Record};
use self::traffic::Counted;
use crate::call::{Call, CallArgs};
use crate::check::verify;
use crate::execute::Bound;
use crate::settings::Settings;
use crate::source::Source;
use crate::{Status, files, print};

/// Cold runs go round buffers that together are this many times the processor's caches.
const COLD_CACHE_MULTIPLE: usize = 4;
/// The most sets of buffers that they go round.
const MAX_COLD_SETS: usize = 1 << 18;

/// The arguments of `bench`.
#[derive(clap::Args)]
pub struct BenchArgs {
    /// The MLIR file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    call: CallArgs,
    /// Rotate through enough buffers that no call finds its data in a cache
    #[arg(long)]
    cold: bool,
    /// How long to time each function for
    #[arg(long, value_name = "SECONDS", default_value_t = 0.5)]
    time: f64,
    /// Save the measurements as JSON
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare with measurements that --save wrote
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Draw a roofline chart as SVG
    #[arg(long, value_name = "FILE", visible_alias = "svg")]
    roofline: Option<PathBuf>,
}

pub fn bench(args: &BenchArgs, settings: &Settings) -> Result<Status> {
    let (options, source) = (settings.options()?, Source::read(&args.file)?);
    let duration = Duration::try_from_secs_f64(args.time).with_context(|| format!("--time={}", args.time))?;
    // For a target that has no clock: what stands in for measurements, and what it is.
    let stand_in = match options.target {
        Target::TileArray(_) => Some(("estimates", "estimated")),
        Target::CudaEmulated => Some(("counts", "emulated")),
        _ => None,
    };
    let needs_timing = args.cold || args.save.is_some() || args.compare.is_some() || args.roofline.is_some();
    if let Some((_, only)) = stand_in.filter(|_| needs_timing) {
        bail!(
            "bench: --cold, --save, --compare and --roofline need measurements, and {} is only {only}",
            options.target
        );
    }
    let mut untimed = Vec::new();
    let saved = args.compare.as_deref().map(Record::read).transpose()?;
    let mut record = Record { target: options.target.to_string(), threads: pool().threads(), results: Vec::new() };
    let mut failures = Vec::new();
    for function in source.functions(args.call.function.as_deref())? {
        let call = Call::new(&source, function, &args.call)?.drawing_blanks();
        let program = call.compile(&options)?;
        ensure!(!program.outputs().is_empty(), "bench: @{} computes nothing", function.name);
        let findings = verify(&call, &program, settings.seed)?;
        let report = findings.report(&call, &call.command("check", settings, []));
        if !settings.json {
            print(&report)?;
        }
        if !findings.is_right() {
            failures.push(report);
            continue;
        }
        if stand_in.is_some() {
            untimed.push(match options.target {
                Target::CudaEmulated => shown(Counted::new(&call, &program, settings.seed)?, settings)?,
                _ => shown(Estimated::new(&call, &program)?, settings)?,
            });
            continue;
        }
        let mut measurement = measure(&call, &program, args.cold, duration, settings.seed)?;
        measurement.comparison = saved.as_ref().and_then(|saved| saved.compare(&measurement));
        if !settings.json {
            print(&measurement)?;
            if saved.is_some() && measurement.comparison.is_none() {
                print("  saved       nothing for this function and these shapes")?;
            }
        }
        record.results.push(measurement);
    }

    if let Some(path) = args.save.as_ref().filter(|_| !record.results.is_empty()) {
        files::write(path, &serde_json::to_vec_pretty(&record)?)?;
    }
    if let Some(path) = args.roofline.as_ref().filter(|_| !record.results.is_empty()) {
        files::write(path, chart::roofline(&record)?.as_bytes())?;
    }
    if settings.json {
        let mut summary = json!(record);
        summary["failures"] = json!(failures);
        if let Some((key, _)) = stand_in {
            summary[key] = json!(untimed);
        }
        print(summary)?;
    }
    Ok(Status::of(failures.is_empty()))
}

/// Prints `figures`, unless JSON is wanted, and gives them as that.
fn shown(figures: impl Display + Serialize, settings: &Settings) -> Result<serde_json::Value> {
    if !settings.json {
        print(&figures)?;
    }
    Ok(json!(figures))
}

fn measure(call: &Call, program: &Program, is_cold: bool, duration: Duration, seed: u64) -> Result<Measurement> {
    let (target, graph, explanation) = (&program.options().target, program.graph(), program.explain());
    let dtype = arithmetic_type(graph);
    let peak = limits::peak(target, dtype)?;
    let (Timing { best, median, calls }, footprint) = time(call, program, is_cold, duration, seed)?;

    // What any plan must move. Intermediate tensors are this plan's own doing, so they do not count.
    let live = graph.live();
    let is_read = |(id, node): &(_, &lanefold_graph::Node)| {
        live.contains(*id) && matches!(node.op, Op::Input(_) | Op::Literal(_))
    };
    let given: usize = graph.nodes.iter().filter(is_read).map(|(_, node)| node.elements() * node.dtype.bytes()).sum();
    let read = given.min(explanation.kernels.iter().map(|kernel| kernel.bytes_read).sum());
    let written: usize = program.outputs().iter().map(lanefold::Layout::bytes).sum();
    let bytes = read + written;
    let bandwidth = limits::best_bandwidth(target, read, written, if is_cold { footprint } else { bytes })?;

    let operations: usize = explanation.kernels.iter().map(|kernel| kernel.operations).sum();
    let (memory_seconds, arithmetic_seconds) = (bytes as f64 / bandwidth, operations as f64 / peak);
    let limit_seconds = memory_seconds.max(arithmetic_seconds);
    Ok(Measurement {
        function: call.function.name.clone(),
        inputs: call.shapes(),
        cold: is_cold,
        kernels: explanation.kernels.len(),
        calls,
        seconds: median,
        best_seconds: best,
        bytes,
        operations,
        gb_per_second: bytes as f64 / median / 1e9,
        gflop_per_second: operations as f64 / median / 1e9,
        limit_gb_per_second: bandwidth / 1e9,
        limit_gflop_per_second: peak / 1e9,
        limit_type: lanefold_mlir::element_name(dtype).into(),
        limit_seconds,
        limited_by: if memory_seconds >= arithmetic_seconds { "memory" } else { "arithmetic" }.into(),
        share_of_limit: limit_seconds / median,
        comparison: None,
    })
}

/// The time of a call, and the bytes in all the buffers that the calls went round.
fn time(call: &Call, program: &Program, is_cold: bool, duration: Duration, seed: u64) -> Result<(Timing, usize)> {
    let inputs = call.inputs(Data::Normal, seed)?;
    let mut sets = vec![Bound::new(program, &inputs)?];
    let bytes = sets[0].bytes().max(1);
    let limits = program.options().target.limits()?;
    let limit = |wanted: &str| limits.iter().find(|limit| limit.0 == wanted).map_or(0, |limit| limit.1);
    let cached = limit("l3_bytes") + limit("l2_bytes") * limit("threads").max(1);
    let count = if is_cold { (COLD_CACHE_MULTIPLE * cached).div_ceil(bytes).clamp(1, MAX_COLD_SETS) } else { 1 };
    if program.options().target == Target::Cuda {
        return Ok((device::time(program, &inputs, count, duration)?, bytes * count));
    }
    for _ in 1..count {
        sets.push(Bound::new(program, &inputs)?);
    }
    let (mut turns, mut outcome) = ((0..sets.len()).cycle(), Ok(()));
    let timing = limits::time(duration, || {
        if let Err(error) = sets[turns.next().unwrap_or(0)].run() {
            outcome = Err(error);
        }
    });
    outcome.map(|()| (timing, bytes * sets.len()))
}

/// The type whose peak applies: that of the largest contraction's operands, or else of the largest computed value.
fn arithmetic_type(graph: &Graph) -> DType {
    let live = graph.live();
    let candidates = graph.nodes.iter().filter(|node| live.contains(node.0)).filter_map(|(_, node)| {
        let operand = &graph[*node.operands.last()?];
        match node.op {
            Op::Contract(_) => Some((2, operand.elements(), operand.dtype)),
            Op::Map(_) | Op::Reduce(..) | Op::Window(..) | Op::Fold(..) => {
                Some((operand.dtype.is_float().into(), operand.elements(), operand.dtype.compute()))
            }
            _ => None,
        }
    });
    candidates.max().map_or(DType::F32, |largest| largest.2)
}
