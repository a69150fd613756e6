//! The `lanefold` executable.

use std::process::ExitCode;

fn main() -> ExitCode {
    lanefold_cli::run(std::env::args_os()).into()
}
