//! The choices that users may force, and the record of the choices that were made.

use std::fmt;

use lanefold_graph::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// How the positions of a result are shared out over cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sharding {
    /// By batch and positions.
    Height,
    /// By channels or columns.
    Width,
    /// By both.
    Block,
}

/// The forced choices of one kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overrides {
    /// Elements in one thread's access.
    pub vector_width: Option<usize>,
    /// Vectors in one trip of the loop.
    pub unroll: Option<usize>,
    /// Extents in the plan's axis order; 0 is the whole axis.
    pub tile: Option<Vec<usize>>,
    /// Parts into which the reduced axis is cut.
    pub split: Option<usize>,
    /// How positions are shared out over cores.
    pub sharding: Option<Sharding>,
    /// Threads in a GPU block.
    pub threads_per_block: Option<usize>,
    /// Cores of a tile array.
    pub cores: Option<usize>,
    /// The stack of each core of a tile array.
    pub stack_bytes: Option<usize>,
}

impl Overrides {
    /// The name of each choice that can be forced.
    pub const KEYS: [&str; 8] =
        ["vector_width", "unroll", "tile", "split", "sharding", "threads_per_block", "cores", "stack_bytes"];

    fn keys(&self) -> impl Iterator<Item = &'static str> {
        let Self { vector_width, unroll, tile, split, sharding, threads_per_block, cores, stack_bytes } = self;
        let (tile, sharding) = (&tile.as_ref().map(Vec::len), &sharding.map(|it| it as usize));
        let forced = [vector_width, unroll, tile, split, sharding, threads_per_block, cores, stack_bytes];
        Self::KEYS.into_iter().zip(forced.map(Option::is_some)).filter(|key| key.1).map(|key| key.0)
    }

    /// The error for a forced choice that cannot be followed, in the user's own syntax.
    pub fn refuse(key: &str, value: impl fmt::Debug, why: impl fmt::Display, works: impl fmt::Debug) -> Error {
        Error::new(ErrorKind::Schedule, format!("schedule: {key}={value:?} {why}; {key}={works:?} works"))
    }

    /// A forced count, which must lie in `1..=limit`; `unit` says what the limit counts.
    pub fn count(key: &str, forced: Option<usize>, limit: usize, unit: &str) -> Result<Option<usize>> {
        match forced {
            Some(0) => Err(Self::refuse(key, 0, "is 1 under the least value, 1", 1)),
            Some(count) if count > limit => {
                Err(Self::refuse(key, count, format!("is {} over the limit of {limit} {unit}", count - limit), limit))
            }
            _ => Ok(forced),
        }
    }

    /// The forced vector width, which must be a power of two up to `limit`.
    pub fn width_up_to(&self, limit: usize) -> Result<Option<usize>> {
        match Self::count("vector_width", self.vector_width, limit, "elements in one access")? {
            Some(width) if !width.is_power_of_two() => {
                Err(Self::refuse("vector_width", width, "is not a power of two", 1 << width.ilog2()))
            }
            width => Ok(width),
        }
    }

    /// The forced tile for axes of these extents, with each entry between 1 and its extent.
    pub fn tile_within(&self, extents: &[usize]) -> Result<Option<Vec<usize>>> {
        let Some(tile) = &self.tile else { return Ok(None) };
        if tile.len() != extents.len() {
            let why = format!("has {} extents, but the kernel has {} axes, {extents:?}", tile.len(), extents.len());
            return Err(Self::refuse("tile", tile, why, vec![0; extents.len()]));
        }
        Ok(Some(
            tile.iter().zip(extents).map(|(&tile, &whole)| if tile == 0 { whole } else { tile.min(whole) }).collect(),
        ))
    }
}

/// The forced choices of a whole program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Schedule {
    /// For every kernel that has the choice.
    All(Overrides),
    /// One entry for each kernel.
    Each(Vec<Overrides>),
}

impl Default for Schedule {
    fn default() -> Self {
        Self::All(Overrides::default())
    }
}

impl Schedule {
    /// Reads an object of choices, or an array with one for each kernel.
    pub fn from_json(text: &str) -> Result<Self> {
        let read = match serde_json::from_str(text) {
            Ok(list @ serde_json::Value::Array(_)) => serde_json::from_value(list).map(Self::Each),
            other => other.and_then(serde_json::from_value).map(Self::All),
        };
        read.map_err(|error| Error::new(ErrorKind::Schedule, format!("schedule: {error}, in {text}")))
    }

    /// Schedules each of `groups` under its overrides, and refuses a forced key that applied to no kernel.
    pub fn apply<G, K>(
        &self,
        groups: Vec<G>,
        mut schedule: impl FnMut(G, &Overrides) -> Result<K>,
        choices: impl Fn(&K) -> &Choices,
    ) -> Result<Vec<K>> {
        let refuse = |text: String| Err(Error::new(ErrorKind::Schedule, format!("schedule: {text}")));
        let (each, kernels_for_each) = match self {
            Self::All(all) => (std::slice::from_ref(all), groups.len()),
            Self::Each(each) if each.len() == groups.len() => (&each[..], 1),
            Self::Each(each) => {
                return refuse(format!(
                    "the list has {} entries, but the plan has {} kernels",
                    each.len(),
                    groups.len()
                ));
            }
        };
        let scheduled = groups.into_iter().enumerate().map(|(at, group)| schedule(group, &each[at / kernels_for_each]));
        let kernels = scheduled.collect::<Result<Vec<K>>>()?;
        for (at, overrides) in each.iter().enumerate() {
            let made = || kernels.iter().skip(at).take(kernels_for_each).flat_map(|kernel| &choices(kernel).0);
            if let Some(key) = overrides.keys().find(|&key| made().all(|choice| choice.key != key)) {
                let known: Vec<&str> =
                    Overrides::KEYS.into_iter().filter(|&key| made().any(|it| it.key == key)).collect();
                return refuse(format!("{key} applies to no kernel here; the keys that do are {known:?}"));
            }
        }
        Ok(kernels)
    }
}

/// The value of a choice.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Setting {
    Count(usize),
    Extents(Vec<usize>),
    Sharding(Sharding),
    Word(&'static str),
}

/// One decision of a scheduler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// Its name; for those that can be forced, the key of [`Overrides`].
    pub key: &'static str,
    /// What was chosen.
    pub value: Setting,
    /// Why.
    pub reason: &'static str,
}

/// The decisions for one kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choices(pub Vec<Choice>);

impl Choices {
    /// Records a decision, whose `reason` holds unless `overrides` forced it.
    pub fn note(&mut self, overrides: &Overrides, key: &'static str, value: Setting, reason: &'static str) {
        let reason = if overrides.keys().any(|forced| forced == key) { "forced by the schedule" } else { reason };
        self.0.push(Choice { key, value, reason });
    }
}
