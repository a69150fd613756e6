//! `lanefold check --suite`: built-in sweeps over shapes, types, axes, layouts and schedules.

mod case;
#[cfg(test)]
mod cuda_tests;
mod elementwise;
mod emit;
mod matmul;
mod norm;
mod pool;
mod reduce;
mod run;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use lanefold::Target;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use self::case::{Case, Scale};
use crate::settings::Settings;

/// The elements that the reference visits in a sample; with compiling, about two minutes of one core.
const SAMPLE_WORK: usize = 2_000_000_000;
/// What compiling and starting one case costs, in the same unit.
const WORK_PER_CASE: usize = 100_000;
/// The same where NVIDIA's driver compiles it, which its assembler does in 30 to 100 ms.
const WORK_PER_DRIVER_CASE: usize = 1_500_000;
/// How many times the reference's work an emulator or simulator does.
const SIMULATION_SLOWDOWN: usize = 20;

/// Lists the cases of a suite.
type Cases = fn(Scale) -> Vec<Case>;

const SUITES: [(Suite, Cases); 5] = [
    (Suite::Elementwise, elementwise::cases),
    (Suite::Reduce, reduce::cases),
    (Suite::Norm, norm::cases),
    (Suite::Pool, pool::cases),
    (Suite::Matmul, matmul::cases),
];

/// The arguments of `check` that choose built-in cases.
#[derive(clap::Args)]
#[command(next_help_heading = "Suites")]
pub struct SuiteArgs {
    /// Run a built-in sweep: a seeded sample of about two minutes
    #[arg(long, value_name = "NAME", conflicts_with_all = ["function", "input", "actual", "kernel_source"])]
    pub suite: Option<Suite>,
    /// Run every case of the suite, not a sample
    #[arg(long, requires = "suite")]
    full: bool,
    /// Run only the cases whose names hold this text; may be repeated
    #[arg(long, value_name = "TEXT", requires = "suite")]
    filter: Vec<String>,
    /// Run no more than this many cases
    #[arg(long, value_name = "COUNT", requires = "suite")]
    max_cases: Option<usize>,
    /// Print the names of the chosen cases, and run none
    #[arg(long, requires = "suite")]
    list: bool,
    /// Also write each matmul case to this folder, as MLIR with inputs and expected results
    #[arg(long, value_name = "DIR", requires = "suite")]
    emit_mlir: Option<PathBuf>,
    /// Add max pools of the shapes in this CSV file, whose columns are sharding,n,c,h,w
    #[arg(long, value_name = "FILE", requires = "suite")]
    pool_cases: Option<PathBuf>,
}

/// A built-in sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    Elementwise,
    Reduce,
    Norm,
    Pool,
    Matmul,
    All,
}

impl Suite {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Runs a suite, prints the outcome, and says whether every case that ran was right.
pub fn run(named: Suite, args: &SuiteArgs, settings: &Settings) -> Result<bool> {
    let options = &settings.options()?;
    options.target.limits()?;
    let holds = |suite: Suite| named == suite || named == Suite::All;
    ensure!(args.emit_mlir.is_none() || holds(Suite::Matmul), "check: --emit-mlir needs the matmul suite");
    ensure!(args.pool_cases.is_none() || holds(Suite::Pool), "check: --pool-cases needs the pool suite");

    let pace @ Pace { scale, .. } = Pace::of(&options.target);
    let mut suites = Vec::new();
    for (suite, cases) in SUITES {
        if holds(suite) {
            suites.push(selected(suite, cases(scale), &args.filter));
        }
    }
    if let Some(path) = &args.pool_cases {
        suites.push(selected(Suite::Pool, pool::listed_cases(path, scale)?, &args.filter));
    }
    suites.retain(|cases| !cases.is_empty());
    ensure!(!suites.is_empty(), "check: no case of suite {} has {:?} in its name", named.name(), args.filter);

    let listed = suites.iter().map(Vec::len).sum();
    let share = |whole: usize| whole.div_ceil(suites.len());
    let work = if args.full { usize::MAX } else { share(SAMPLE_WORK) };
    let count = args.max_cases.map_or(usize::MAX, share);
    let mut random = SmallRng::seed_from_u64(settings.seed);
    let mut cases: Vec<Case> =
        suites.into_iter().flat_map(|cases| sample(cases, work, count, pace, &mut random)).collect();
    cases.truncate(args.max_cases.unwrap_or(usize::MAX));
    run::Run { args, suite: &named.name(), options, settings }.cases(&cases, listed)
}

/// What cases cost on one target.
#[derive(Clone, Copy)]
struct Pace {
    scale: Scale,
    /// How much slower than the reference it runs them.
    slowdown: usize,
    work_per_case: usize,
}

impl Pace {
    fn of(target: &Target) -> Self {
        let scale = Scale { chosen: usize::MAX, listed: usize::MAX };
        let native = Self { scale, slowdown: 1, work_per_case: WORK_PER_CASE };
        let simulated =
            |chosen, listed| Self { scale: Scale { chosen, listed }, slowdown: SIMULATION_SLOWDOWN, ..native };
        match target.name() {
            name if name.starts_with("cpu") => native,
            "cuda" => Self { work_per_case: WORK_PER_DRIVER_CASE, ..native },
            "cuda:emulated" => simulated(1 << 16, 1 << 17),
            // Whether a real shape fits in a tile array's memories is part of what is checked.
            _ => simulated(1 << 18, usize::MAX),
        }
    }
}

/// The cases whose full names hold every one of `filters`. Scaling may have made two cases one.
fn selected(suite: Suite, mut cases: Vec<Case>, filters: &[String]) -> Vec<Case> {
    let prefix = suite.name() + "/";
    cases.iter_mut().for_each(|case| case.name.insert_str(0, &prefix));
    cases.sort_by_key(|case| !case.essential);
    let mut seen = HashSet::new();
    cases.retain(|case| filters.iter().all(|filter| case.name.contains(filter)) && seen.insert(case.name.clone()));
    cases
}

/// The essential cases, and then others at random, up to `count` in all and for as long as `work` lasts.
fn sample(mut cases: Vec<Case>, mut work: usize, count: usize, pace: Pace, random: &mut SmallRng) -> Vec<Case> {
    // As they are listed, neighbours share their inputs.
    if work.min(count) < usize::MAX {
        cases.shuffle(random);
    }
    cases.sort_by_key(|case| !case.essential);
    let mut taken = 0;
    cases.retain(|case| {
        let cost = case.work.saturating_mul(pace.slowdown).saturating_add(pace.work_per_case);
        // No single case may use much of the sample, unless it is the only one.
        let is_taken = taken < count && (taken == 0 || case.essential || cost <= work / 8 || work == usize::MAX);
        if is_taken {
            taken += 1;
            work = if work == usize::MAX { work } else { work.saturating_sub(cost) };
        }
        is_taken
    });
    cases
}
