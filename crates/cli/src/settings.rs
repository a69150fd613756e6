//! The flags that every command takes.

use anyhow::{Result, bail};
use lanefold::{Options, Schedule};
use serde_json::{Map, Value};

/// What to compile for, and how to report.
#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Settings {
    /// What to compile for; `lanefold targets` lists the choices [default: cpu]
    #[arg(long, global = true, value_name = "NAME")]
    pub target: Option<String>,
    /// Force a choice of the scheduler, such as unroll=4 or tile=8,64; may be repeated. Or JSON: a list has an object
    /// for each kernel
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    schedule: Vec<String>,
    /// The seed of random inputs
    #[arg(long, global = true, default_value_t = 0)]
    pub seed: u64,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    pub json: bool,
}

impl Settings {
    /// The compiler's options.
    pub fn options(&self) -> Result<Options> {
        let target = self.target.as_deref().map(str::parse).transpose()?.unwrap_or_default();
        let schedule = match &self.schedule[..] {
            [json] if json.starts_with(['[', '{']) => Schedule::from_json(json)?,
            pairs => Schedule::from_json(&schedule_object(pairs)?.to_string())?,
        };
        Ok(Options { target, schedule })
    }

    /// The flags that make another command behave as this one does.
    pub fn flags(&self) -> impl Iterator<Item = String> {
        let target = self.target.iter().map(|target| format!("--target={target}"));
        let schedule = self.schedule.iter().map(|choice| format!("--schedule={choice}"));
        target.chain(schedule).chain([format!("--seed={}", self.seed)])
    }
}

/// `unroll=2,tile=8,64` as a JSON object.
fn schedule_object(flags: &[String]) -> Result<Value> {
    let mut choices: Vec<(&str, Vec<&str>)> = Vec::new();
    for piece in flags.iter().flat_map(|flag| flag.split(',')) {
        match (piece.split_once('='), choices.last_mut()) {
            (Some((key, value)), _) => choices.push((key.trim(), vec![value])),
            (None, Some(("tile", extents))) => extents.push(piece),
            (None, _) => bail!("schedule: expected KEY=VALUE, but found `{piece}`"),
        }
    }
    let item = |text: &str| {
        let text = text.trim_matches([' ', '[', ']', '(', ')', '"']);
        text.parse::<i64>().map_or_else(|_| text.into(), Value::from)
    };
    let entry = |(key, pieces): (&str, Vec<&str>)| match key {
        "tile" => (key.into(), pieces.iter().flat_map(|piece| piece.split('x')).map(item).collect()),
        _ => (key.into(), item(pieces[0])),
    };
    Ok(choices.into_iter().map(entry).collect::<Map<String, Value>>().into())
}
