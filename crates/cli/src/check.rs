//! `lanefold check`: a file's own expectations, the reference's verdict, or a verdict on someone else's output.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use lanefold::check::{Data, Order, Tensor, Verdict, evaluate};
use lanefold::{Options, Program};
use lanefold_mlir::Function;
use serde_json::{Value, json};

use crate::arrays::Reader;
use crate::call::{Call, CallArgs};
use crate::compare::{compares_computed_infinities, failed_expectations};
use crate::execute::execute;
use crate::settings::Settings;
use crate::source::Source;
use crate::suite::{self, SuiteArgs};
use crate::{Status, print, report_error};

/// A function that checks itself is also put to the reference, unless it is more work than this.
const MAX_SECOND_OPINION_WORK: usize = 1 << 27;
const ORDER_NOTE: &str =
    "note: the result agrees with the reference, so the expected value is wrong or assumes one order of summation";

/// The arguments of `check`.
#[derive(clap::Args)]
pub struct CheckArgs {
    /// The MLIR files, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "suite", conflicts_with = "suite")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    call: CallArgs,
    /// Judge this output of another compiler, written as an --input, against the bound for any order of summation.
    /// Give one for each result
    #[arg(long, value_name = "ARRAY", allow_hyphen_values = true)]
    actual: Vec<String>,
    #[command(flatten)]
    suite: SuiteArgs,
}

/// What the checks of one function found.
#[derive(Default)]
pub struct Findings {
    /// What passed, a phrase each.
    pub passed: Vec<String>,
    /// What failed, a report each.
    pub failures: Vec<String>,
    /// Why some inputs proved nothing.
    invalid: Vec<String>,
    /// The reference's first wrong element.
    element: Option<Value>,
}

impl Findings {
    /// Whether nothing failed, and something was proven.
    pub fn is_right(&self) -> bool {
        self.failures.is_empty() && !self.passed.is_empty()
    }

    fn record(&mut self, verdict: Verdict, inputs: &str) {
        match verdict {
            Verdict::Pass(agreement) => self.passed.push(format!("on {inputs}, {agreement}")),
            Verdict::Invalid(reason) => self.invalid.push(format!("on {inputs}, the case is invalid: {reason}")),
            Verdict::Mismatch(mismatch) => {
                self.element = mismatch.element.as_ref().map(|bad| {
                    json!({
                        "output": bad.output, "index": bad.index[..], "expected": bad.expected.to_string(),
                        "actual": bad.actual.to_string(), "bound": bad.bound, "wrong_elements": bad.count,
                    })
                });
                self.failures.push(format!("on {inputs}, {mismatch}"));
            }
        }
    }

    /// The outcome in full, with the command that repeats a failure.
    pub fn report(&self, call: &Call, repeat: &str) -> String {
        let shapes = if call.arguments.is_empty() { String::new() } else { format!("({})", call.shapes().join(", ")) };
        let name = format!("{} @{}{shapes}", call.source.path, call.function.name);
        if self.is_right() {
            return format!("PASSED {name}: {}", [&self.passed[..], &self.invalid].concat().join("; "));
        }
        let reports = if self.failures.is_empty() { &self.invalid } else { &self.failures };
        let reports: Vec<&str> = reports.iter().map(|report| report.trim_end()).collect();
        format!("FAILED {name}\n{}\nto repeat: {repeat}\n", reports.join("\n"))
    }
}

pub fn check(args: &CheckArgs, settings: &Settings) -> Result<Status> {
    if let Some(named) = args.suite.suite {
        return suite::run(named, &args.suite, settings).map(Status::of);
    }
    let options = settings.options()?;
    ensure!(args.actual.is_empty() || args.files.len() == 1, "check: --actual judges one function of one file");
    let (mut entries, mut statuses) = (Vec::new(), Vec::new());
    let mut record = |path: &PathBuf, function: Option<&Function>, outcome: Result<(Status, Value)>| {
        let refused = |error| (Status::BadInput, json!({"status": "error", "error": report_error(&error)}));
        let (status, mut entry) = outcome.unwrap_or_else(refused);
        (entry["file"], entry["function"]) = (json!(path.to_string_lossy()), json!(function.map(|it| &it.name)));
        entries.push(entry);
        statuses.push(status);
    };
    for path in &args.files {
        let checked = Source::read(path).and_then(|source| {
            let name = args.call.function.as_deref();
            let is_one_call = !(args.actual.is_empty() && args.call.input.is_empty());
            for function in if is_one_call { vec![source.function(name)?] } else { source.functions(name)? } {
                record(path, Some(function), args.function(&source, function, &options, settings));
            }
            Ok(())
        });
        checked.unwrap_or_else(|error| record(path, None, Err(error)));
    }

    let count = |wanted: Status| statuses.iter().filter(|&&status| status == wanted).count();
    let [passed, failed, errors] = [Status::Fine, Status::WrongResult, Status::BadInput].map(count);
    if settings.json {
        let (target, seed) = (options.target.name(), settings.seed);
        print(
            json!({"target": target, "seed": seed, "passed": passed, "failed": failed, "errors": errors, "functions": entries}),
        )?;
    } else if errors == 0 {
        print(format_args!("{passed} passed, {failed} failed"))?;
    } else if statuses.len() > 1 {
        print(format_args!("{passed} passed, {failed} failed, {errors} could not be checked"))?;
    }
    Ok(statuses.into_iter().max().unwrap_or(Status::Fine))
}

impl CheckArgs {
    /// Checks one function, and prints the outcome unless JSON is wanted.
    fn function(
        &self,
        source: &Source,
        function: &Function,
        options: &Options,
        settings: &Settings,
    ) -> Result<(Status, Value)> {
        let mut call = Call::new(source, function, &self.call)?;
        let findings = if self.actual.is_empty() {
            call = call.drawing_blanks();
            verify(&call, &call.compile(options)?, settings.seed)?
        } else {
            judge(&call, &self.actual)?
        };
        let repeat = call.command("check", settings, self.actual.iter().map(|actual| format!("--actual={actual}")));
        if !settings.json {
            print(findings.report(&call, &repeat))?;
        }
        let (is_right, Findings { passed, failures, invalid, element }) = (findings.is_right(), findings);
        let entry = json!({
            "status": if is_right { "passed" } else { "failed" }, "inputs": call.shapes(), "checks": passed,
            "failures": failures, "invalid": invalid, "first_wrong": element, "repeat": repeat,
        });
        Ok((Status::of(is_right), entry))
    }
}

/// Runs `program` against the function's own expectations and against the reference.
pub fn verify(call: &Call, program: &Program, seed: u64) -> Result<Findings> {
    let mut findings = Findings::default();
    let expectations = call.lowered.expectations.len();
    let checks_itself = expectations > 0 && call.function.results.is_empty();
    let kinds: &[(Data, &str)] = match (call.is_random(), call.arguments.is_empty()) {
        (true, _) => &[(Data::Integers, "small integers"), (Data::Normal, "normal values")],
        (false, true) => &[(Data::Normal, "its constants")],
        (false, false) => &[(Data::Normal, "the given inputs")],
    };
    for &(data, description) in kinds {
        let inputs = call.inputs(data, seed)?;
        let mut is_suspect = false;
        if expectations > 0 {
            let outputs = execute(program, &inputs)?;
            findings.failures = failed_expectations(call, &outputs)?;
            is_suspect = compares_computed_infinities(call, &outputs);
        }
        let is_judged = !checks_itself || is_suspect || program.work() <= MAX_SECOND_OPINION_WORK;
        match is_judged.then(|| lanefold::check::check(program, &inputs)).transpose()? {
            Some(Verdict::Pass(_)) if !findings.failures.is_empty() => findings.failures.push(ORDER_NOTE.into()),
            Some(verdict @ Verdict::Mismatch(_)) => findings.record(verdict, description),
            Some(verdict @ Verdict::Invalid(_)) if is_suspect => findings.record(verdict, description),
            Some(verdict) if !checks_itself => findings.record(verdict, description),
            _ => {
                findings.passed.push(format!("{expectations} expectation{}", if expectations == 1 { "" } else { "s" }))
            }
        }
        if !findings.failures.is_empty() {
            break;
        }
    }
    Ok(findings)
}

/// Judges the results that another compiler gave.
fn judge(call: &Call, actual: &[String]) -> Result<Findings> {
    ensure!(!call.is_random(), "check: --actual needs the inputs that gave it; pass each with --input");
    let actual = Reader::read_results("--actual", actual, call.function)?;
    let actual: Vec<Tensor> = actual.iter().map(|array| array.tensor()).collect::<Result<_>>()?;
    let (mut graph, inputs) = (call.lowered.graph.clone(), call.inputs(Data::Normal, 0)?);
    graph.outputs.truncate(actual.len());
    let mut findings = Findings::default();
    let verdict = evaluate(&graph, &inputs, Order::Any)?.judge(&actual)?;
    findings.record(verdict, "the given inputs, for any order of summation");
    Ok(findings)
}
