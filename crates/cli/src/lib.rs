//! The `lanefold` command: runs, checks, benchmarks and explains MLIR.

mod arrays;
mod bench;
mod call;
mod check;
mod compare;
mod execute;
mod explain;
mod files;
mod run;
mod settings;
mod source;
mod suite;
mod targets;

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use clap::{Parser, Subcommand};
use serde_json::{Value, json};

use crate::settings::Settings;
use crate::source::Located;

/// A fusing tensor-kernel compiler: runs, checks, benchmarks and explains MLIR's linalg on tensors
#[derive(Parser)]
#[command(name = "lanefold", bin_name = "lanefold", version)]
#[command(after_help = "Exit status: 0 fine, 1 a wrong result, 2 bad input or no legal plan.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Run a function and print its results
    Run(run::RunArgs),
    /// Run a file's check.expect_* functions, and compare its other functions with the reference
    Check(check::CheckArgs),
    /// Check a function, then time it against this machine's measured limit
    Bench(bench::BenchArgs),
    /// Print a function's plan, or a stage of its compilation
    Explain(explain::ExplainArgs),
    /// List the targets, their limits, and which run here
    Targets,
}

/// How a command ended, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Fine = 0,
    WrongResult = 1,
    BadInput = 2,
}

impl Status {
    fn of(is_right: bool) -> Self {
        if is_right { Self::Fine } else { Self::WrongResult }
    }
}

/// Runs the command line `args`, whose first item is the program's name, and returns its exit status.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    let Arguments { command, settings } = match Arguments::try_parse_from(&args) {
        Ok(arguments) => arguments,
        Err(error) => {
            _ = error.print();
            if error.use_stderr() && args.iter().any(|arg| arg == "--json") {
                _ = print(json!({"error": {"message": error.to_string()}}));
            }
            return error.exit_code() as u8;
        }
    };
    let outcome = match &command {
        Command::Run(args) => run::run(args, &settings),
        Command::Check(args) => check::check(args, &settings),
        Command::Bench(args) => bench::bench(args, &settings),
        Command::Explain(args) => explain::explain(args, &settings),
        Command::Targets => targets::list(&settings),
    };
    let status = outcome.unwrap_or_else(|error| {
        let details = report_error(&error);
        if settings.json {
            _ = print(json!({"error": details}));
        }
        Status::BadInput
    });
    status as u8
}

/// Prints `error` on standard error, and returns it as JSON.
fn report_error(error: &anyhow::Error) -> Value {
    if let Some(located) = error.downcast_ref::<Located>() {
        note(&located.rendered);
        return json!(located);
    }
    // A reader that has seen enough is not told so.
    if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        note(format_args!("error: {error:#}"));
    }
    json!({"message": format!("{error:#}")})
}

/// Writes a line to standard output.
fn print(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Writes a line to standard error.
fn note(line: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{line}");
}
