//! A bounded cache of compiled code, which all threads share.

use std::hash::Hash;
use std::sync::Mutex;

use lanefold_graph::Result;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// Keeps the entries that were used lately: when the young generation is full it becomes the old one, and the old one
/// is dropped.
pub(crate) struct Cache<K, V> {
    generation_size: usize,
    /// The young and the old.
    generations: Mutex<[FxHashMap<K, V>; 2]>,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    /// A cache of at most `entries`.
    pub const fn new(entries: usize) -> Self {
        let generations = [FxHashMap::with_hasher(FxBuildHasher), FxHashMap::with_hasher(FxBuildHasher)];
        Self { generation_size: entries / 2, generations: Mutex::new(generations) }
    }

    /// The entry for `key`, which `make` provides if there is none.
    ///
    /// Nothing waits for the lock: in the child of a `fork` its holder may not exist, and a miss is only slower.
    pub fn get_or_make(&self, key: K, make: impl FnOnce(&K) -> Result<V>) -> Result<V> {
        let mut found = None;
        if let Ok(mut generations) = self.generations.try_lock() {
            if let Some(young) = generations[0].get(&key) {
                return Ok(young.clone());
            }
            found = generations[1].remove(&key);
        }
        let value = found.map_or_else(|| make(&key), Ok)?;
        if let Ok(mut generations) = self.generations.try_lock() {
            if generations[0].len() >= self.generation_size {
                generations[1] = std::mem::take(&mut generations[0]);
            }
            generations[0].insert(key, value.clone());
        }
        Ok(value)
    }
}
