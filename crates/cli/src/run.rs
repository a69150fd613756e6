//! `lanefold run`, with the flags and the printing of `iree-run-module`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use lanefold::DType;
use lanefold::check::{Data, Tensor};
use lanefold_mlir::{Function, Tolerance, Type};
use serde::Serialize;

use crate::arrays::{self, Contents, JsonValues, Reader, Writer};
use crate::call::{Call, CallArgs};
use crate::compare::{Difference, difference, failed_expectations};
use crate::execute::execute;
use crate::settings::Settings;
use crate::source::Source;
use crate::{Status, note, print};

/// The arguments of `run`.
#[derive(clap::Args)]
pub struct RunArgs {
    /// The MLIR file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    call: CallArgs,
    /// Where a result goes: `-` prints it, `@f.npy`, `@f.bin` or `@f.safetensors` writes it, `+f` appends it, and
    /// nothing drops it. Give one for each, or none to print all
    #[arg(long, value_name = "PLACE", allow_hyphen_values = true)]
    output: Vec<String>,
    /// The most elements that are printed of one result
    #[arg(long = "output_max_element_count", alias = "output-max-element-count", value_name = "COUNT")]
    #[arg(default_value_t = 1024)]
    max_elements: usize,
    #[command(flatten)]
    expected: ExpectedArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Comparing results")]
struct ExpectedArgs {
    /// What a result should be, written as an --input, or `(ignored)`. Give one for each; this replaces --output
    #[arg(long = "expected_output", alias = "expected-output", value_name = "ARRAY", allow_hyphen_values = true)]
    outputs: Vec<String>,
    /// The absolute tolerance for f16
    #[arg(long = "expected_f16_threshold", value_name = "X", default_value_t = 1e-3)]
    f16: f64,
    /// The absolute tolerance for bf16
    #[arg(long = "expected_bf16_threshold", value_name = "X", default_value_t = 1e-2)]
    bf16: f64,
    /// The absolute tolerance for f32
    #[arg(long = "expected_f32_threshold", value_name = "X", default_value_t = 1e-4)]
    f32: f64,
    /// The absolute tolerance for f64
    #[arg(long = "expected_f64_threshold", value_name = "X", default_value_t = 1e-4)]
    f64: f64,
    /// The tolerance relative to the expected value
    #[arg(long = "expected_rtol", value_name = "X", default_value_t = 1e-5)]
    rtol: f64,
    /// `exact` compares the bits of floats
    #[arg(long = "equality_mode", value_name = "MODE", value_parser = ["approximate", "exact"])]
    #[arg(default_value = "approximate")]
    mode: String,
}

impl ExpectedArgs {
    fn tolerance(&self, dtype: DType) -> Option<Tolerance> {
        let atol = match dtype {
            DType::F16 => self.f16,
            DType::BF16 => self.bf16,
            DType::F32 => self.f32,
            _ => self.f64,
        };
        (self.mode != "exact").then_some(Tolerance { atol, rtol: self.rtol })
    }

    /// A report for each of `outputs` that is not as `expected`.
    fn failures(&self, expected: &[Option<Tensor>], outputs: &[Tensor]) -> Vec<String> {
        let report = |(number, (expected, actual)): (usize, (&Option<Tensor>, &Tensor))| {
            let Difference { summary, windows } = difference(expected.as_ref()?, actual, self.tolerance(actual.dtype))?;
            Some(format!("[FAILED] result[{number}]: {summary}\n{windows}"))
        };
        expected.iter().zip(outputs).enumerate().filter_map(report).collect()
    }

    /// The expected value of each result that is not ignored.
    fn read(&self, function: &Function) -> Result<Vec<Option<Tensor>>> {
        if self.outputs.is_empty() {
            return Ok(Vec::new());
        }
        let arrays = Reader::read_results("--expected_output", &self.outputs, function)?;
        arrays
            .iter()
            .map(|array| (!matches!(array.contents, Contents::Ignored)).then(|| array.tensor()).transpose())
            .collect()
    }
}

/// What `--json` prints. It borrows the results, which may be too large to hold as a tree of values.
#[derive(Serialize)]
struct Outcome<'a> {
    function: &'a str,
    target: &'a str,
    inputs: Vec<String>,
    seed: Option<u64>,
    results: Vec<ResultEntry<'a>>,
    passed: bool,
    failures: &'a [String],
}

#[derive(Serialize)]
struct ResultEntry<'a> {
    r#type: String,
    shape: &'a [usize],
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<JsonValues<'a>>,
}

pub fn run(args: &RunArgs, settings: &Settings) -> Result<Status> {
    let (options, source) = (settings.options()?, Source::read(&args.file)?);
    let function = source.function(args.call.function.as_deref())?;
    let call = Call::new(&source, function, &args.call)?;
    let (expected, places) = (args.expected.read(function)?, args.places(function)?);
    if call.is_random() {
        note(format_args!("note: random inputs from seed {}: {}", settings.seed, call.shapes().join(", ")));
    }
    let outputs = execute(&call.compile(&options)?, &call.inputs(Data::Normal, settings.seed)?)?;
    let results = || outputs.iter().zip(places.iter().copied());

    let mut writer = Writer::default();
    for (result, place) in results().filter(|result| !matches!(result.1, "" | "-")) {
        writer.add(place, result)?;
    }
    writer.finish()?;

    let mut failures = failed_expectations(&call, &outputs)?;
    failures.extend(args.expected.failures(&expected, &outputs));
    if settings.json {
        let entries = results().map(|(result, place)| ResultEntry {
            r#type: arrays::type_name(result.dtype, &result.shape),
            shape: &result.shape,
            values: (place == "-").then_some(JsonValues(result)),
        });
        print(serde_json::to_string(&Outcome {
            function: &function.name,
            target: options.target.name(),
            inputs: call.shapes(),
            seed: call.is_random().then_some(settings.seed),
            results: entries.collect(),
            passed: failures.is_empty(),
            failures: &failures,
        })?)?;
        return Ok(Status::of(failures.is_empty()));
    }

    print(format_args!("EXEC @{}", function.name))?;
    for (number, (result, _)) in results().enumerate().filter(|(_, result)| result.1 == "-") {
        let label = if args.output.is_empty() { format!("result[{number}]: ") } else { String::new() };
        let kind = if matches!(function.results[number], Type::Tensor(..)) { "hal.buffer_view\n" } else { "" };
        print(format_args!("{label}{kind}{}", arrays::format(result, args.max_elements)))?;
    }
    if failures.is_empty() && !expected.is_empty() {
        print("[SUCCESS] all function outputs matched their expected values.")?;
    }
    failures.iter().try_for_each(print)?;
    Ok(Status::of(failures.is_empty()))
}

impl RunArgs {
    /// Where each result goes.
    fn places(&self, function: &Function) -> Result<Vec<&str>> {
        let (needed, found) = (function.results.len(), self.output.len());
        if !self.expected.outputs.is_empty() {
            if found > 0 {
                note("note: --output has no effect beside --expected_output");
            }
            return Ok(vec![""; needed]);
        }
        ensure!(
            found == 0 || found == needed,
            "@{} has {needed} results, but there are {found} --output flags",
            function.name
        );
        Ok(if found == 0 { vec!["-"; needed] } else { self.output.iter().map(String::as_str).collect() })
    }
}
