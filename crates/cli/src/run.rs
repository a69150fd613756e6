//! `lanefold run`, with the flags and the printing of `iree-run-module`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use lanefold::DType;
use lanefold::check::{Data, Tensor};
use lanefold_mlir::{Function, Tolerance, Type};
use serde_json::{Value, json};

use crate::arrays::{self, Contents, Reader, Writer};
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

pub fn run(args: &RunArgs, settings: &Settings) -> Result<Status> {
    let (options, source) = (settings.options()?, Source::read(&args.file)?);
    let function = source.function(args.call.function.as_deref())?;
    let call = Call::new(&source, function, &args.call)?;
    let (expected, places) = (args.expected.read(function)?, args.places(function)?);
    if call.is_random() {
        note(format_args!("note: random inputs from seed {}: {}", settings.seed, call.shapes().join(", ")));
    }
    let outputs = execute(&call.compile(&options)?, &call.inputs(Data::Normal, settings.seed)?)?;

    let (mut writer, mut lines, mut results) =
        (Writer::default(), vec![format!("EXEC @{}", function.name)], Vec::new());
    for (number, ((result, ty), place)) in outputs.iter().zip(&function.results).zip(places).enumerate() {
        let mut details = json!({"type": arrays::type_name(result.dtype, &result.shape), "shape": result.shape[..]});
        match place {
            "" => {}
            "-" if settings.json => details["values"] = arrays::json_values(result),
            "-" => {
                let label = if args.output.is_empty() { format!("result[{number}]: ") } else { String::new() };
                let kind = if matches!(ty, Type::Tensor(..)) { "hal.buffer_view\n" } else { "" };
                lines.push(format!("{label}{kind}{}", arrays::format(result, args.max_elements)));
            }
            _ => writer.add(place, result)?,
        }
        results.push(details);
    }
    writer.finish()?;

    let mut failures = failed_expectations(&call, &outputs)?;
    for (number, (actual, expected)) in outputs.iter().zip(&expected).enumerate() {
        let tolerance = args.expected.tolerance(actual.dtype);
        if let Some(Difference { summary, windows }) =
            expected.as_ref().and_then(|it| difference(it, actual, tolerance))
        {
            failures.push(format!("[FAILED] result[{number}]: {summary}\n{windows}"));
        }
    }
    if settings.json {
        let seed = if call.is_random() { json!(settings.seed) } else { Value::Null };
        print(json!({
            "function": function.name, "target": options.target.name(), "inputs": call.shapes(), "seed": seed,
            "results": results, "passed": failures.is_empty(), "failures": failures,
        }))?;
    } else {
        let succeeded = failures.is_empty() && !expected.is_empty();
        lines.extend(succeeded.then(|| "[SUCCESS] all function outputs matched their expected values.".into()));
        lines.iter().chain(&failures).try_for_each(print)?;
    }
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
