//! `lanefold explain`: the plan, or a stage of compilation.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::call::{Call, CallArgs};
use crate::settings::Settings;
use crate::source::Source;
use crate::{Status, note, print};

/// The arguments of `explain`.
#[derive(clap::Args)]
pub struct ExplainArgs {
    /// The MLIR file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    call: CallArgs,
    /// What to print
    #[arg(long, value_name = "STAGE", default_value = "plan")]
    emit: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Stage {
    /// The kernels, their schedules and the reason for each choice
    Plan,
    /// The tensor graph
    Graph,
    /// The kernel IR
    Kernel,
    /// Assembly, PTX, or the program of a tile array's first core
    Code,
    /// A picture of a tile array's cores, shards, halos and memory
    Svg,
    /// A tile array's sharding and slices, as Python for ttnn
    Ttnn,
}

pub fn explain(args: &ExplainArgs, settings: &Settings) -> Result<Status> {
    let (options, source) = (settings.options()?, Source::read(&args.file)?);
    let functions = source.functions(args.call.function.as_deref())?;
    let mut entries = Vec::new();
    for &function in &functions {
        let call = Call::new(&source, function, &args.call)?;
        let heading = format!("@{}({})", function.name, call.shapes().join(", "));
        if args.call.input.is_empty() && function.arguments.iter().any(|ty| ty.static_shape().is_none()) {
            note(format_args!("note: this is {heading}; --input gives other shapes"));
        }
        let explanation = || call.compile(&options).map(|program| program.explain());
        let text = match args.emit {
            Stage::Plan if settings.json => explanation()?.to_json(),
            Stage::Plan => explanation()?.to_string(),
            Stage::Graph => call.lowered.graph.to_string(),
            Stage::Kernel => explanation()?.kernel_ir(),
            Stage::Code => explanation()?.code(),
            Stage::Svg => explanation()?.svg()?,
            Stage::Ttnn => explanation()?.ttnn()?,
        };
        if settings.json {
            let stage = format!("{:?}", args.emit).to_lowercase();
            let mut entry = if args.emit == Stage::Plan { serde_json::from_str(&text)? } else { json!({stage: text}) };
            (entry["function"], entry["inputs"]) = (json!(function.name), json!(call.shapes()));
            entries.push(entry);
        } else if functions.len() > 1 {
            ensure!(args.emit != Stage::Svg, "explain: a picture shows one function; choose it with --function");
            let comment = if args.emit == Stage::Ttnn { "#" } else { "//" };
            print(format_args!("{comment} {heading}\n{}\n", text.trim_end()))?;
        } else {
            print(text.trim_end())?;
        }
    }
    match &entries[..] {
        [] => {}
        [only] => print(only)?,
        _ => print(Value::from(entries))?,
    }
    Ok(Status::Fine)
}
