//! Measurements as they are printed, saved and compared.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::files;

/// All that one `bench` measured.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub target: String,
    pub threads: usize,
    pub results: Vec<Measurement>,
}

/// The time of one function, and the limits that were measured beside it.
#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub function: String,
    pub inputs: Vec<String>,
    pub cold: bool,
    pub kernels: usize,
    pub calls: usize,
    /// The median, which the rates are worked out from.
    pub seconds: f64,
    pub best_seconds: f64,
    /// The bytes of inputs and results.
    pub bytes: usize,
    pub operations: usize,
    pub gb_per_second: f64,
    pub gflop_per_second: f64,
    pub limit_gb_per_second: f64,
    pub limit_gflop_per_second: f64,
    /// The element type that the peak is for.
    pub limit_type: String,
    pub limit_seconds: f64,
    /// `memory` or `arithmetic`.
    pub limited_by: String,
    pub share_of_limit: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

/// How a time compares with a saved one.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub saved_seconds: f64,
    /// The saved time over the new one.
    pub speedup: f64,
    /// The target, threads and caches that the saved time had.
    pub conditions: String,
}

impl Record {
    pub fn read(path: &Path) -> Result<Self> {
        serde_json::from_slice(&files::read(path)?)
            .with_context(|| format!("{} was not written by --save", path.display()))
    }

    /// `new` against the measurement of the same call, if there is one.
    pub fn compare(&self, new: &Measurement) -> Option<Comparison> {
        let saved =
            self.results.iter().find(|saved| (&saved.function, &saved.inputs) == (&new.function, &new.inputs))?;
        let conditions = format!("{}, {} threads, {}", self.target, self.threads, saved.caches());
        Some(Comparison { saved_seconds: saved.seconds, speedup: saved.seconds / new.seconds, conditions })
    }
}

impl Measurement {
    fn caches(&self) -> &'static str {
        if self.cold { "cold caches" } else { "warm caches" }
    }
}

/// Seconds, in the unit that suits them.
fn readable(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")];
    let (scale, unit) = units.into_iter().find(|unit| seconds >= unit.0).unwrap_or((1e-9, "ns"));
    format!("{:.2} {unit}", seconds / scale)
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls, kernels, bytes, operations, limit_type, limited_by, .. } = self;
        let [median, best, limit] = [self.seconds, self.best_seconds, self.limit_seconds].map(readable);
        let (plural, caches) = (if *kernels == 1 { "" } else { "s" }, self.caches());
        writeln!(
            f,
            "  time        {median} (median of {calls} calls, best {best}; {kernels} kernel{plural}, {caches})"
        )?;
        let (rate, most) = (self.gb_per_second, self.limit_gb_per_second);
        writeln!(f, "  memory      {rate:.2} GB/s of {most:.1} measured ({bytes} bytes)")?;
        let (rate, most) = (self.gflop_per_second, self.limit_gflop_per_second);
        writeln!(f, "  arithmetic  {rate:.2} GFLOP/s of {most:.1} measured in {limit_type} ({operations} operations)")?;
        write!(
            f,
            "  limit       {:.1}% of the limit, which is {limit}, set by {limited_by}",
            100.0 * self.share_of_limit
        )?;
        if let Some(Comparison { saved_seconds, speedup, conditions }) = &self.comparison {
            write!(
                f,
                "\n  saved       {} ({conditions}); this run is {speedup:.2}x as fast",
                readable(*saved_seconds)
            )?;
        }
        Ok(())
    }
}
