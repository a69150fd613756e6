//! Which accesses happen before which, under the PTX memory model.
//!
//! One clock ticks at every synchronising instruction. Blocks run one after another, so a time also tells the block.
//! Barriers need only the time at which they were passed. Releases and acquires pass [`Horizons`] through locations.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::memory::Place;
use super::{coordinates, lanes_of};
use crate::Launch;
use crate::program::{LANES, Scope, Strength, Transfer};

/// Who made an access, and when. The default, at time 0, stands for no access.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    time: u32,
    line: u32,
    thread: u16,
    pub strength: Strength,
}

/// For a block (by its place in the run), and one or all of its threads: the time before which accesses are visible.
type Horizons = FxHashMap<(usize, Option<u16>), u32>;

/// A union of horizons, left unmerged so that an acquire copies nothing.
#[derive(Clone, Default)]
struct Knowledge(Vec<Rc<Horizons>>);

impl Knowledge {
    fn add(&mut self, horizons: &Rc<Horizons>) {
        if !self.0.iter().any(|known| Rc::ptr_eq(known, horizons)) {
            self.0.push(Rc::clone(horizons));
        }
    }

    fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|horizons| self.add(horizons));
    }

    fn covers(&self, block: usize, access: Stamp) -> bool {
        let keys = [(block, None), (block, Some(access.thread))];
        self.0.iter().any(|horizons| keys.iter().any(|key| horizons.get(key).is_some_and(|&time| access.time < time)))
    }
}

/// The scopes that an operation of this scope serves.
fn within(scope: Scope) -> &'static [Scope] {
    &[Scope::Block, Scope::Device][..=scope as usize]
}

/// The arrays are indexed by scope.
#[derive(Default)]
struct Thread {
    acquired: Knowledge,
    /// What its strong reads have seen, for its next fence to acquire.
    observed: [Knowledge; 2],
    /// What it knew at its last fence, for its strong writes to release.
    fenced: [Knowledge; 2],
}

pub(super) struct Ordering {
    block_size: [u32; 3],
    now: u32,
    /// The start time and coordinates of every block so far.
    blocks: Vec<(u32, [u32; 3])>,
    block_start: u32,
    last_barrier: u32,
    /// For each thread, the horizon of each lane of its warp.
    lane_horizons: Vec<[u32; LANES]>,
    /// What barriers have spread to the whole block.
    block_acquired: Knowledge,
    /// Only the threads that have fenced or acquired.
    threads: FxHashMap<usize, Thread>,
    /// By scope, what has been released through each region and offset.
    releases: [FxHashMap<(usize, usize), Rc<Horizons>>; 2],
}

impl Ordering {
    pub fn new(launch: &Launch, threads: usize) -> Self {
        Self {
            block_size: launch.block,
            now: 0,
            blocks: Vec::new(),
            block_start: 0,
            last_barrier: 0,
            lane_horizons: vec![[0; LANES]; threads],
            block_acquired: Knowledge::default(),
            threads: FxHashMap::default(),
            releases: Default::default(),
        }
    }

    pub fn start_block(&mut self, block: [u32; 3]) {
        self.now += 1;
        (self.block_start, self.last_barrier) = (self.now, self.now);
        self.blocks.push((self.now, block));
        self.block_acquired = Knowledge::default();
        self.threads.clear();
        self.releases[Scope::Block as usize].clear();
    }

    pub fn stamp(&self, thread: usize, line: u32, strength: Strength) -> Stamp {
        Stamp { time: self.now, line, thread: thread as u16, strength }
    }

    fn block_of(&self, access: Stamp) -> usize {
        self.blocks.partition_point(|&(start, _)| start <= access.time) - 1
    }

    pub fn describe(&self, access: Stamp) -> String {
        let thread = coordinates(access.thread.into(), self.block_size);
        format!("block {:?}, thread {thread:?} at line {}", self.blocks[self.block_of(access)].1, access.line)
    }

    /// Whether `earlier` happens before what `thread` does now.
    fn precedes(&self, earlier: Stamp, thread: usize) -> bool {
        let other = usize::from(earlier.thread);
        let by_barrier = || {
            earlier.time < self.last_barrier
                || other / LANES == thread / LANES && earlier.time < self.lane_horizons[thread][other % LANES]
        };
        if earlier.time == 0 || earlier.time >= self.block_start && (other == thread || by_barrier()) {
            return true;
        }
        let own = self.threads.get(&thread).map(|state| &state.acquired);
        let mut knowledge = own.into_iter().chain([&self.block_acquired]).filter(|known| !known.0.is_empty());
        knowledge.any(|known| known.covers(self.block_of(earlier), earlier))
    }

    /// Whether two accesses to one byte race, given that one of them writes.
    pub fn conflict(&self, earlier: Stamp, current: Stamp) -> bool {
        match (earlier.strength, current.strength) {
            (Strength::InFlight, _) => true,
            (_, Strength::NonCoherent) => earlier.time != 0,
            (Strength::Strong(Scope::Device), Strength::Strong(Scope::Device)) => false,
            (Strength::Strong(_), Strength::Strong(_)) if earlier.time >= self.block_start => false,
            _ => !self.precedes(earlier, current.thread.into()),
        }
    }

    /// Keeps the two reads that a later write is least likely to follow both of: those furthest apart.
    pub fn remember_read(&self, reads: &mut [Stamp; 2], current: Stamp) {
        let first = reads[0];
        let distance = |other: Stamp| {
            let other_block = first.time < self.block_start && other.time >= self.block_start;
            (other_block, usize::from(first.thread) / LANES != usize::from(other.thread) / LANES)
        };
        if let Some(superseded) = reads.iter_mut().find(|read| self.precedes(**read, current.thread.into())) {
            *superseded = current;
        } else if distance(current) > distance(reads[1]) {
            reads[1] = current;
        }
    }

    pub fn block_barrier(&mut self) {
        self.now += 1;
        self.last_barrier = self.now;
        for state in self.threads.values_mut() {
            self.block_acquired.extend(&std::mem::take(&mut state.acquired));
        }
    }

    /// Each of the `active` lanes meets its `members`.
    pub fn warp_barrier(&mut self, first_thread: usize, mut active: u32, members: impl Fn(usize) -> u32) {
        self.now += 1;
        while let Some(leader) = lanes_of(active).next() {
            let group = members(leader);
            let (mut horizons, mut acquired) = ([0; LANES], Knowledge::default());
            for lane in lanes_of(group) {
                let known = &self.lane_horizons[first_thread + lane];
                horizons = std::array::from_fn(|other| horizons[other].max(known[other]));
                horizons[lane] = self.now;
                if let Some(state) = self.threads.get(&(first_thread + lane)) {
                    acquired.extend(&state.acquired);
                }
            }
            for lane in lanes_of(group) {
                self.lane_horizons[first_thread + lane] = horizons;
                if !acquired.0.is_empty() {
                    self.threads.entry(first_thread + lane).or_default().acquired = acquired.clone();
                }
            }
            active &= !group;
        }
    }

    /// Everything that happens before this moment in `thread`.
    fn snapshot(&self, thread: usize) -> Knowledge {
        let block = self.blocks.len() - 1;
        let lanes =
            (thread - thread % LANES..).zip(self.lane_horizons[thread]).filter(|&(_, time)| time > self.last_barrier);
        let threads = lanes.chain([(thread, self.now)]).map(|(other, time)| ((block, Some(other as u16)), time));
        let mut knowledge = self.block_acquired.clone();
        knowledge.add(&Rc::new(threads.chain([((block, None), self.last_barrier)]).collect()));
        if let Some(state) = self.threads.get(&thread) {
            knowledge.extend(&state.acquired);
        }
        knowledge
    }

    pub fn fence(&mut self, first_thread: usize, active: u32, scope: Scope) {
        self.now += 1;
        for thread in lanes_of(active).map(|lane| first_thread + lane) {
            let state = self.threads.entry(thread).or_default();
            for &scope in within(scope) {
                state.acquired.extend(&std::mem::take(&mut state.observed[scope as usize]));
            }
            let snapshot = self.snapshot(thread);
            self.threads.entry(thread).or_default().fenced[..=scope as usize].fill(snapshot);
        }
    }

    /// Comes once before the lanes of a store or atomic, so that a release covers the accesses up to it.
    pub fn prepare(&mut self, transfer: &Transfer) {
        self.now += u32::from(transfer.release);
    }

    /// A store, unlike an atomic, ends the chain of releases through its location.
    pub fn forget_releases(&mut self, place: Place) {
        for releases in self.releases.iter_mut().filter(|releases| !releases.is_empty()) {
            releases.remove(&(place.region, place.offset));
        }
    }

    /// The release, if any, that a write makes.
    pub fn publish(&mut self, place: Place, transfer: &Transfer) {
        let Strength::Strong(scope) = transfer.strength else { return };
        let own = transfer.release.then(|| self.snapshot(place.thread));
        for &scope in scopes_at(place, scope) {
            let fenced = self.threads.get(&place.thread).map(|state| &state.fenced[scope as usize]);
            for horizons in own.as_ref().or(fenced).iter().flat_map(|knowledge| &knowledge.0) {
                let released = self.releases[scope as usize].entry((place.region, place.offset)).or_default();
                let released = Rc::make_mut(released);
                for (&key, &time) in horizons.iter() {
                    released.entry(key).and_modify(|known| *known = time.max(*known)).or_insert(time);
                }
            }
        }
    }

    /// The acquire, if any, that a read makes or prepares.
    pub fn observe(&mut self, place: Place, transfer: &Transfer) {
        let Strength::Strong(scope) = transfer.strength else { return };
        for &scope in scopes_at(place, scope) {
            if let Some(released) = self.releases[scope as usize].get(&(place.region, place.offset)) {
                let state = self.threads.entry(place.thread).or_default();
                if transfer.acquire { &mut state.acquired } else { &mut state.observed[scope as usize] }.add(released);
            }
        }
    }
}

/// Only global memory carries a release to other blocks.
fn scopes_at(place: Place, scope: Scope) -> &'static [Scope] {
    within(if place.global_address.is_some() { scope } else { Scope::Block })
}
