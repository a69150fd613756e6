//! `lanefold targets`: the targets, their limits, and which run here.

use anyhow::Result;
use lanefold::Target;
use serde_json::{Map, Value, json};

use crate::settings::Settings;
use crate::{Status, print};

pub fn list(settings: &Settings) -> Result<Status> {
    let targets = if settings.target.is_some() { vec![settings.options()?.target] } else { Target::all() };
    if settings.json {
        let entry = |target: &Target| match target.limits() {
            Ok(limits) => {
                let limits: Map<String, Value> =
                    limits.into_iter().map(|(name, it)| (name.into(), it.into())).collect();
                json!({"name": target.name(), "available": true, "limits": limits})
            }
            Err(error) => json!({"name": target.name(), "available": false, "reason": error.message}),
        };
        print(targets.iter().map(entry).collect::<Value>())?;
        return Ok(Status::Fine);
    }
    let width = targets.iter().map(|target| target.name().len()).max().unwrap_or(0);
    for target in &targets {
        let details = match target.limits() {
            Ok(limits) => {
                let how = if matches!(target, Target::TileArray(_)) { "simulated   " } else { "runs here   " };
                limits.iter().fold(how.into(), |line, (name, it)| format!("{line} {name}={it}"))
            }
            Err(error) => format!("unavailable  {}", error.message.trim_start_matches("target: ")),
        };
        print(format_args!("{:width$}  {details}", target.name()))?;
    }
    Ok(Status::Fine)
}
