//! The `lanefold` command: runs, checks, benchmarks and explains MLIR.

use std::ffi::OsString;

use clap::Parser;

/// A fusing tensor-kernel compiler.
#[derive(Parser)]
#[command(name = "lanefold", version, arg_required_else_help = true)]
struct Arguments {}

/// Runs the command line `args`, whose first item is the program's name, and returns its exit status.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    match Arguments::try_parse_from(args) {
        Ok(Arguments {}) => 0,
        Err(error) => {
            _ = error.print();
            error.exit_code() as u8
        }
    }
}
