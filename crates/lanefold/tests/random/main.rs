//! Compiles seeded random graphs, with random layouts and schedules, and compares every target with the reference.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `LANEFOLD_RANDOM_CASES` | How many graphs | 200 |
//! | `LANEFOLD_RANDOM_SEED` | The seed of the first; the others follow on | 0 |
//! | `LANEFOLD_RANDOM_TARGETS` | Target names, with commas between | All that run here on host memory |
//! | `LANEFOLD_RANDOM_KINDS` | The kinds of step, as named in `steps.rs` | All |
//! | `LANEFOLD_RANDOM_DTYPES` | The types of inputs and casts, such as `float32,int8` | All |
//! | `LANEFOLD_RANDOM_FAILURES` | How many different failures to report before stopping | 3 |
//!
//! A list that starts with `-`, such as `-fold,window`, names what to leave out.

#![cfg(unix)]

mod case;
mod generate;
mod isolate;
mod pages;
mod shapes;
mod shrink;
mod steps;

use std::ops::Range;

use lanefold::check::Data;
use lanefold::{DType, Target};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use case::Case;
use generate::Recipe;
use isolate::isolated;
use steps::{KINDS, Kind};

/// Cases that run in one process, and so share its caches of code and buffers.
const BATCH: u64 = 20;

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("LANEFOLD_RANDOM_{name}")).ok()
}

fn number(name: &str, default: u64) -> u64 {
    variable(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name}: {text:?} is not a number")))
}

/// Those of `all` that the variable names, or after a `-` those that it does not; every one if it is not set.
fn chosen<T: Clone>(name: &str, all: Vec<T>, name_of: impl Fn(&T) -> &str) -> Vec<T> {
    let Some(names) = variable(name) else { return all };
    let known: Vec<&str> = all.iter().map(name_of).collect();
    let find = |wanted: &str| match known.iter().position(|&own| own == wanted) {
        Some(at) => at,
        None => panic!("{name}: {wanted:?} is not one of {known:?}"),
    };
    let named: Vec<usize> = names.trim_start_matches('-').split(',').map(find).collect();
    (0..all.len()).filter(|at| named.contains(at) != names.starts_with('-')).map(|at| all[at].clone()).collect()
}

struct Sweep {
    kinds: Vec<&'static Kind>,
    dtypes: Vec<DType>,
    targets: Vec<Target>,
}

impl Sweep {
    fn case(&self, seed: u64) -> (Recipe, Case) {
        let mut random = SmallRng::seed_from_u64(seed);
        let recipe = Recipe::random(&mut random, &self.kinds, &self.dtypes);
        let data =
            shapes::pick(&mut random, &[Data::Integers, Data::Integers, Data::Normal, Data::Normal, Data::Special]);
        let variation = random.random_bool(0.3).then(|| random.random());
        // The tile arrays share one planner, so they take the cases in turn.
        let (chips, mut targets): (Vec<Target>, Vec<Target>) =
            self.targets.iter().cloned().partition(|target| matches!(target, Target::TileArray(_)));
        targets.extend((seed as usize).checked_rem(chips.len()).map(|turn| chips[turn].clone()));
        let case = Case { graph: recipe.graph(), data, seed, variation, targets };
        (recipe, case)
    }

    /// How many of these cases proved something, or the text of the first failure.
    fn run(&self, seeds: Range<u64>) -> Result<u64, String> {
        let proved = || seeds.map(|seed| self.case(seed).1.run().map(u64::from)).sum::<Result<u64, String>>();
        Ok(isolated(|| Ok(proved()?.to_string()))?.parse().expect("the child gave a count"))
    }

    /// Shrinks the case of this seed, which fails with `fault`, and describes it.
    fn report(&self, seed: u64, fault: &str) -> String {
        let fault_of = |case: &Case| isolated(|| case.run().map(|_| String::new())).err();
        let fails_alike = |case: &Case| fault_of(case).is_some_and(|found| signature(&found) == signature(fault));
        let (recipe, case) = self.case(seed);
        let alone = self.targets.iter().map(|target| Case { targets: vec![target.clone()], ..case.clone() });
        let failing: Vec<Case> = alone.filter(fails_alike).collect();
        let names: Vec<&str> = failing.iter().map(|case| case.targets[0].name()).collect();
        let small = shrink::shrink(recipe, failing.first().unwrap_or(&case).clone(), fails_alike);
        let schedule = if small.variation.is_some() { "a varied" } else { "the default" };
        format!(
            "seed {seed} fails on {names:?}. Shrunk, with {:?} data and {schedule} schedule:\n\n{}\n{}\n\n{}",
            small.data,
            small.graph,
            fault_of(&small).as_deref().unwrap_or(fault),
            repeat_command(seed..seed + 1)
        )
    }
}

/// What two failures with one cause are likely to share: the start of the first line, without its numbers.
fn signature(fault: &str) -> String {
    let line = fault.lines().next().unwrap_or_default();
    match line.starts_with("panicked") {
        true => line.into(),
        false => line.chars().filter(char::is_ascii_alphabetic).take(20).collect(),
    }
}

fn repeat_command(seeds: Range<u64>) -> String {
    let setting = |name: &&str| Some(format!("LANEFOLD_RANDOM_{name}={} ", variable(name)?));
    let kept: String = ["TARGETS", "KINDS", "DTYPES"].iter().filter_map(setting).collect();
    let (first, count) = (seeds.start, seeds.end - seeds.start);
    format!(
        "to repeat: {kept}LANEFOLD_RANDOM_SEED={first} LANEFOLD_RANDOM_CASES={count} cargo test -p lanefold --test random"
    )
}

#[test]
fn random_graphs_agree_with_the_reference() {
    // `cpu` is another name for one of the others, and `cuda` does not survive a fork.
    let mut targets = Target::all();
    targets.retain(|target| !["cpu", "cuda"].contains(&target.name()) && target.limits().is_ok());
    let sweep = Sweep {
        kinds: chosen("KINDS", KINDS.iter().collect(), |kind| kind.name),
        dtypes: chosen("DTYPES", DType::ALL.into(), |dtype| dtype.name()),
        targets: chosen("TARGETS", targets, Target::name),
    };
    let (first, count, most_reports) = (number("SEED", 0), number("CASES", 200), number("FAILURES", 3) as usize);

    let (mut proved, mut failed) = (0, Vec::new());
    let mut reported: Vec<String> = Vec::new();
    for start in (first..first + count).step_by(BATCH as usize) {
        let batch = start..(start + BATCH).min(first + count);
        let batch_fault = match sweep.run(batch.clone()) {
            Ok(count) => {
                proved += count;
                continue;
            }
            Err(fault) => fault,
        };
        let faults: Vec<_> = batch.clone().filter_map(|seed| Some((seed, sweep.run(seed..seed + 1).err()?))).collect();
        assert!(!faults.is_empty(), "these cases fail only together:\n{batch_fault}\n{}", repeat_command(batch));
        for (seed, fault) in faults {
            failed.push(seed);
            // Wrong values and crashes look alike whatever their cause, so each is reported.
            let is_new = !fault.starts_with("panicked") || !reported.contains(&signature(&fault));
            if is_new && reported.len() < most_reports {
                println!("{}\n", sweep.report(seed, &fault));
                reported.push(signature(&fault));
            }
        }
        if !failed.is_empty() && reported.len() >= most_reports {
            break;
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    println!("{proved} of {count} cases passed; the others overflowed or had no finite bound");
    assert!(count < 100 || proved * 10 >= count * 9, "too few cases proved anything");
}
