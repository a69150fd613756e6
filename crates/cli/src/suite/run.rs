//! Compiles and checks the chosen cases, and reports on them.

use std::hash::BuildHasher;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use lanefold::check::{Data, Sampler, Tensor, Verdict, check, varied_schedule};
use lanefold::{ErrorKind, Options, Schedule, compile};
use rustc_hash::FxBuildHasher;
use serde_json::json;

use super::case::{Case, Forced, Source};
use super::{SuiteArgs, emit};
use crate::call::quoted;
use crate::print;
use crate::settings::Settings;

/// The failures that are printed in full; later ones get a line each.
const FULL_REPORTS: usize = 5;
/// Above this much work a case is spared special values, which test nothing that depends on size.
const MAX_SPECIAL_WORK: usize = 1 << 20;

enum Outcome {
    Passed,
    /// The forced schedule is not legal for this case.
    Refused,
    /// Every kind of data overflowed or left no finite bound.
    Invalid,
    Failed(String),
}

/// The inputs that have been drawn for a run of cases that differ only in what they compute.
#[derive(Default)]
struct Drawn {
    sampler: Option<Sampler>,
    /// For each kind of data.
    inputs: [Option<Vec<Tensor>>; 3],
}

impl Drawn {
    fn get(&mut self, sampler: &Sampler, data: Data, seed: u64) -> lanefold::Result<&[Tensor]> {
        if self.sampler.as_ref() != Some(sampler) {
            *self = Self { sampler: Some(sampler.clone()), ..Self::default() };
        }
        Ok(match &mut self.inputs[data as usize] {
            Some(inputs) => inputs,
            absent => absent.insert(sampler.draw(data, seed)?),
        })
    }
}

pub struct Run<'a> {
    pub args: &'a SuiteArgs,
    pub suite: &'a str,
    pub options: &'a Options,
    pub settings: &'a Settings,
}

impl Run<'_> {
    /// Runs `cases`, which were chosen from `listed`, and says whether none failed and some passed.
    pub fn cases(&self, cases: &[Case], listed: usize) -> Result<bool> {
        if self.args.list {
            let names: Vec<&str> = cases.iter().map(|case| case.name.as_str()).collect();
            print(if self.settings.json { json!({"cases": names}).to_string() } else { names.join("\n") })?;
            return Ok(true);
        }
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
        let bar = ProgressBar::new(cases.len() as u64).with_style(style);
        let (mut passed, mut refused, mut drawn) = (0, 0, Drawn::default());
        let (mut invalid, mut failures) = (Vec::new(), Vec::new());
        for case in cases {
            bar.set_message(case.name.clone());
            if let (Some(folder), Source::Mlir(product)) = (&self.args.emit_mlir, &case.source) {
                emit::write(folder, &case.name, product, self.settings.seed)?;
            }
            match self.outcome(case, &mut drawn).unwrap_or_else(|error| Outcome::Failed(format!("{error:#}\n"))) {
                Outcome::Passed => passed += 1,
                Outcome::Refused => refused += 1,
                Outcome::Invalid => invalid.push(&case.name),
                Outcome::Failed(report) => {
                    let repeat = self.repeat_command(case);
                    let text = match failures.len() < FULL_REPORTS {
                        true => format!("{report}\nto repeat: {repeat}\n"),
                        false => report.lines().next().unwrap_or_default().into(),
                    };
                    if !self.settings.json {
                        bar.suspend(|| print(format_args!("FAILED {}: {text}", case.name)))?;
                    }
                    failures.push(json!({"case": case.name, "report": report, "repeat": repeat}));
                }
            }
            bar.inc(1);
        }
        bar.finish_and_clear();

        let (suite, seed, target) = (self.suite, self.settings.seed, &self.options.target);
        let (count, failed) = (cases.len(), failures.len());
        if self.settings.json {
            let summary = json!({
                "suite": suite, "target": target.name(), "seed": seed, "listed": listed, "cases": count,
                "passed": passed, "failed": failed, "refused": refused, "invalid": invalid, "failures": failures,
            });
            print(summary)?;
        } else {
            invalid
                .iter()
                .try_for_each(|name| print(format_args!("INVALID {name}: no kind of data gave finite bounds")))?;
            let others = format!("{} invalid, {refused} with a schedule that is not legal for them", invalid.len());
            print(format_args!(
                "{suite} on {target}, seed {seed}, {count} of {listed} cases: {passed} passed, {failed} failed, {others}"
            ))?;
        }
        anyhow::ensure!(failed > 0 || passed > 0, "check: no case had a legal plan and valid data");
        Ok(failed == 0)
    }

    fn outcome(&self, case: &Case, drawn: &mut Drawn) -> Result<Outcome> {
        let graph = case.graph()?;
        let is_forced_by_user = self.options.schedule != Schedule::default();
        let schedule = match &case.forced {
            Forced::These(overrides) if !is_forced_by_user => Schedule::All(overrides.clone()),
            Forced::Varied if !is_forced_by_user => varied_schedule(
                &compile(graph.clone(), self.options)?,
                FxBuildHasher.hash_one((&case.name, self.settings.seed)),
            ),
            _ => self.options.schedule.clone(),
        };
        let options = Options { schedule, ..self.options.clone() };
        let program = match compile(graph, &options) {
            Err(error) if error.kind == ErrorKind::Schedule && options.schedule != Schedule::default() => {
                return Ok(Outcome::Refused);
            }
            program => program?,
        };
        let kinds = [Data::Integers, Data::Normal, Data::Special];
        let (sampler, mut outcome) = (Sampler::new(program.graph()), Outcome::Invalid);
        for data in kinds.into_iter().filter(|&data| data != Data::Special || case.work <= MAX_SPECIAL_WORK) {
            match check(&program, drawn.get(&sampler, data, self.settings.seed)?)? {
                Verdict::Pass(_) => outcome = Outcome::Passed,
                Verdict::Invalid(_) => {}
                Verdict::Mismatch(mismatch) => return Ok(Outcome::Failed(format!("on {data:?} data, {mismatch}"))),
            }
        }
        Ok(outcome)
    }

    fn repeat_command(&self, case: &Case) -> String {
        let pool_cases = self.args.pool_cases.iter().map(|path| format!("--pool-cases={}", path.display()));
        let chosen = [format!("--suite={}", self.suite), "--full".into(), format!("--filter={}", case.name)];
        let flags = chosen.into_iter().chain(pool_cases).chain(self.settings.flags());
        format!("lanefold check {}", flags.map(|flag| quoted(&flag)).join(" "))
    }
}
