//! Where each register is defined and used, and what each loop needs.
//!
//! A position is an item's number plus one; what exists before the first item is defined at 0.

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::machine::{Control, Function, Item, Origin, Reg};

/// How many uses in a loop one use in its inner loop is worth.
const INNER_LOOP_WEIGHT: u32 = 8;

/// A loop or a branch.
#[derive(Default)]
pub struct Region {
    pub start: u32,
    pub end: u32,
    /// The values from outside that a loop reads, the most used first.
    pub invariants: Vec<Reg>,
    /// For each class, the most registers that a loop's own values need at once, outside rare cases.
    pub pressure: [usize; 3],
    pub has_inner_loop: bool,
}

#[derive(Default)]
pub struct Liveness {
    pub defined_at: SecondaryMap<Reg, u32>,
    /// In order. A loop's end counts as a use of its invariants.
    uses: SecondaryMap<Reg, SmallVec<[u32; 4]>>,
    /// By their starts.
    pub regions: FxHashMap<u32, Region>,
    /// For each position, how many rare sides of branches it is in.
    rarity: Vec<u32>,
}

/// A loop whose end has not been reached.
#[derive(Default)]
struct OpenLoop {
    start: u32,
    weights: FxHashMap<Reg, u32>,
    has_inner_loop: bool,
}

impl Liveness {
    pub fn new(function: &Function) -> Self {
        let mut this = Self::default();
        this.defined_at.resize(function.regs.len());
        this.uses.resize(function.regs.len());
        let mut loops = Vec::new();
        let mut branches: Vec<(u32, u32)> = Vec::new();
        let mut rarity = 0;
        this.rarity.push(rarity);
        for (position, item) in (1..).zip(&function.items) {
            this.rarity.push(rarity);
            let edge = match item {
                Item::Edge(edge) => edge,
                Item::Inst(inst) => {
                    inst.for_each_use(|reg, from_memory| {
                        this.add_use(reg, position, if from_memory { 1 } else { 2 }, &mut loops)
                    });
                    if let Some((reg, _)) = inst.result {
                        this.defined_at[reg] = position;
                    }
                    continue;
                }
            };
            edge.passed.iter().for_each(|&reg| this.add_use(reg, position, 0, &mut loops));
            edge.defined.iter().for_each(|&reg| this.defined_at[reg] = position);
            match edge.control {
                Control::Enter(_) => loops.push(OpenLoop { start: position, ..OpenLoop::default() }),
                Control::Repeat(_) => this.close_loop(position, &mut loops),
                Control::Branch(_) | Control::RareBranch(_) => {
                    branches.push((position, rarity));
                    rarity += u32::from(matches!(edge.control, Control::RareBranch(_)));
                }
                Control::Otherwise => (_, rarity) = *branches.last().expect("branches nest"),
                Control::Join => {
                    let (start, _) = branches.pop().expect("branches nest");
                    this.regions.insert(start, Region { start, end: position, ..Region::default() });
                }
            }
        }
        this.measure_pressure(function);
        this
    }

    fn add_use(&mut self, reg: Reg, position: u32, weight: u32, loops: &mut [OpenLoop]) {
        self.uses[reg].push(position);
        if let Some(open) = loops.last_mut().filter(|open| self.defined_at[reg] < open.start) {
            let is_usual = self.rarity[position as usize] == self.rarity[open.start as usize];
            let total = open.weights.entry(reg).or_default();
            *total = total.saturating_add(if is_usual { weight } else { 0 });
        }
    }

    fn close_loop(&mut self, end: u32, loops: &mut Vec<OpenLoop>) {
        let OpenLoop { start, weights, has_inner_loop } = loops.pop().expect("loops nest");
        let mut weights: Vec<_> = weights.into_iter().collect();
        weights.sort_unstable_by_key(|&(reg, weight)| (Reverse(weight), reg));
        for &(reg, weight) in &weights {
            self.add_use(reg, end, weight.saturating_mul(INNER_LOOP_WEIGHT), loops);
        }
        if let Some(outer) = loops.last_mut() {
            outer.has_inner_loop |= self.rarity[start as usize] == self.rarity[outer.start as usize];
        }
        // A value that is only handed over at an edge, or only read in rare cases, gains nothing from a register.
        let invariants = weights.into_iter().filter(|&(_, weight)| weight > 0).map(|(reg, _)| reg).collect();
        self.regions.insert(start, Region { start, end, invariants, pressure: [0; 3], has_inner_loop });
    }

    fn measure_pressure(&mut self, function: &Function) {
        let mut live = vec![[0i32; 3]; function.items.len() + 1];
        for (reg, (storage, origin)) in &function.regs {
            if *origin == Origin::Computed {
                live[self.defined_at[reg] as usize][storage.class as usize] += 1;
                live[self.last_use(reg) as usize][storage.class as usize] -= 1;
            }
        }
        for position in 1..live.len() {
            live[position] = std::array::from_fn(|class| live[position - 1][class] + live[position][class]);
        }
        for region in self.regions.values_mut() {
            let Item::Edge(edge) = &function.items[region.start as usize - 1] else { continue };
            let mut outside = live[region.start as usize];
            for &carried in edge.defined.iter().filter(|&&reg| !self.uses[reg].is_empty()) {
                outside[function.storage(carried).class as usize] -= 1;
            }
            let is_usual = |&position: &usize| self.rarity[position] == self.rarity[region.start as usize];
            for counts in (region.start as usize..region.end as usize).filter(is_usual).map(|position| live[position]) {
                for (class, pressure) in region.pressure.iter_mut().enumerate() {
                    *pressure = (counts[class] - outside[class]).max(*pressure as i32) as usize;
                }
            }
        }
    }

    pub fn last_use(&self, reg: Reg) -> u32 {
        self.uses[reg].last().copied().unwrap_or(self.defined_at[reg])
    }

    /// How far it is from `position` to the next use of `reg`.
    pub fn distance(&self, reg: Reg, position: u32) -> u32 {
        let uses = &self.uses[reg];
        uses.get(uses.partition_point(|&at| at <= position)).map_or(u32::MAX, |next| next - position)
    }
}
