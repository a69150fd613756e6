//! Allocation where control flow meets: every path moves its values to places agreed beforehand.

use iced_x86::Code;
use rustc_hash::FxHashMap;

use super::liveness::Region;
use super::registers::*;
use super::{Allocator, Place};
use crate::assemble::Label;
use crate::machine::{Class, Control, Edge, Item, Reg, Storage};

/// For each class, the registers left for fetching invariants when not all of those can stay in registers.
const FETCH_REGISTERS: [usize; 3] = [2, 1, 1];
/// The registers left for working in when a loop carries more values than fit.
const WORKING_REGISTERS: usize = 4;

/// What the paths to a loop's head, or to the end of a branch, agree on.
pub struct Meeting<'a> {
    pub region: &'a Region,
    /// The values from outside that are in registers.
    pub kept: Holdings,
    /// The registers of `kept` and `places`.
    pub claimed: RealSet,
    /// Where the values handed over go.
    places: Vec<(Storage, Place)>,
    /// A loop's head, or a branch's second side.
    inner: Label,
    exit: Label,
}

/// A branch with one side open.
pub struct Branch<'a> {
    pub meeting: Meeting<'a>,
    is_out_of_line: bool,
    /// The registers at the start of each side.
    pub before: Holdings,
    /// Where the innermost loop around it starts.
    pub loop_start: u32,
    /// The assembler's position at the start of the side.
    pub side_start: usize,
    /// The values whose slots are valid only on this side.
    pub spilled: Vec<Reg>,
}

struct Move {
    storage: Storage,
    to: Place,
    from: Place,
}

impl<'a> Allocator<'a> {
    pub(super) fn edge(&mut self, edge: &Edge) {
        match edge.control {
            Control::Enter(skip) => {
                let meeting = self.plan_loop(edge);
                self.arrive(&meeting, &edge.passed);
                if let Some(jump) = skip {
                    self.assembler.jump(jump, meeting.exit);
                }
                if !meeting.region.has_inner_loop {
                    self.assembler.align_loop();
                }
                self.assembler.bind(meeting.inner);
                self.resume(&meeting, &edge.defined);
                self.loops.push(meeting);
            }
            Control::Repeat(jump) => {
                let meeting = self.loops.pop().expect("loops nest");
                self.arrive(&meeting, &edge.passed);
                self.assembler.jump(jump, meeting.inner);
                self.assembler.bind(meeting.exit);
                self.resume(&meeting, &edge.defined);
            }
            Control::Branch(jump) => self.open_branch(jump, false),
            Control::RareBranch(jump) => self.open_branch(jump, !self.branches.iter().any(|it| it.is_out_of_line)),
            Control::Otherwise => {
                let mut branch = self.branches.pop().expect("branches nest");
                self.plan_join(&mut branch.meeting, &branch.before, &edge.passed);
                self.close_side(&mut branch, &edge.passed);
                self.assembler.jump(Code::Jmp_rel32_64, branch.meeting.exit);
                if std::mem::take(&mut branch.is_out_of_line) {
                    self.assembler.switch_section();
                }
                self.assembler.bind(branch.meeting.inner);
                self.restore(&branch.before);
                self.branches.push(Branch { side_start: self.assembler.position(), ..branch });
            }
            Control::Join => {
                let mut branch = self.branches.pop().expect("branches nest");
                self.close_side(&mut branch, &edge.passed);
                self.assembler.bind(branch.meeting.exit);
                self.resume(&branch.meeting, &edge.defined);
            }
        }
    }

    fn open_branch(&mut self, to_second_side: Code, is_out_of_line: bool) {
        let mut meeting = self.meeting();
        for (real, reg) in self.holdings.within(RealSet::MAX) {
            if self.liveness.last_use(reg) > meeting.region.end {
                meeting.keep(real, reg);
            }
        }
        if is_out_of_line {
            let first_side = self.assembler.label();
            self.assembler.jump(to_second_side.negate_condition_code(), first_side);
            self.assembler.switch_section();
            self.assembler.bind(first_side);
        } else {
            self.assembler.jump(to_second_side, meeting.inner);
        }
        self.branches.push(Branch {
            meeting,
            is_out_of_line,
            before: self.holdings.clone(),
            loop_start: self.loops.last().map_or(0, |it| it.region.start),
            side_start: self.assembler.position(),
            spilled: Vec::new(),
        });
    }

    fn close_side(&mut self, branch: &mut Branch, yielded: &[Reg]) {
        self.arrive(&branch.meeting, yielded);
        branch.spilled.drain(..).for_each(|reg| self.values[reg].slot = None);
    }

    /// An empty agreement for the region that starts here.
    fn meeting(&mut self) -> Meeting<'a> {
        let region = &self.liveness.regions[&self.position];
        let (inner, exit) = (self.assembler.label(), self.assembler.label());
        Meeting { region, kept: Holdings::new(), claimed: 0, places: Vec::new(), inner, exit }
    }

    fn closing_edge(&self, region: &Region) -> &'a Edge {
        match &self.function.items[region.end as usize - 1] {
            Item::Edge(edge) => edge,
            Item::Inst(_) => unreachable!("a region ends at an edge"),
        }
    }

    /// Gives registers to the carried values, then to the most used invariants, then to whatever already has one.
    fn plan_loop(&mut self, enter: &Edge) -> Meeting<'a> {
        let mut meeting = self.meeting();
        let region = meeting.region;
        let repeat = self.closing_edge(region);
        let mut to_load = Vec::new();
        let mut carried_room = [0; 3];
        for class in Class::ALL {
            let registers = of_class(class, self.isa);
            let (count, pressure) = (registers.count_ones() as usize, region.pressure[class as usize]);
            let is_of_class = |reg: &Reg| self.function.storage(*reg).class == class;
            let carried = enter.defined.iter().filter(|reg| is_of_class(reg)).count();
            let mut staying: Vec<Reg> = region.invariants.iter().copied().filter(is_of_class).collect();
            let mut room = count.saturating_sub(pressure.max(carried));
            if staying.len() > room {
                room = room.saturating_sub(FETCH_REGISTERS[class as usize]);
            } else {
                let held = self.holdings.within(registers).map(|(_, reg)| reg);
                let mut idle: Vec<Reg> =
                    held.filter(|&reg| self.liveness.last_use(reg) > region.end && !staying.contains(&reg)).collect();
                idle.sort_by_key(|&reg| self.liveness.distance(reg, region.end));
                staying.extend(idle);
            }
            for reg in staying.into_iter().take(room) {
                match self.values[reg].real {
                    Some(real) => meeting.keep(real, reg),
                    None => to_load.push(reg),
                }
            }
            carried_room[class as usize] =
                if pressure.max(carried) <= count { count } else { count - WORKING_REGISTERS };
        }

        // Values that can stay where they are choose first.
        let wishes: Vec<_> = std::iter::zip(&enter.defined, &enter.passed)
            .map(|(&current, &initial)| {
                let room = &mut carried_room[self.function.storage(current).class as usize];
                *room = room.checked_sub(1)?;
                Some(self.values[initial].real.and_then(|real| meeting.claim(1 << real)))
            })
            .collect();
        for (number, wish) in wishes.into_iter().enumerate() {
            let (next, result) = (repeat.passed[number], repeat.defined[number]);
            let storage = self.function.storage(result);
            let real = wish.and_then(|real| real.or_else(|| meeting.claim(of_class(storage.class, self.isa))));
            self.values[next].hint = real;
            self.add_place(&mut meeting, result, real);
        }
        for reg in to_load {
            let real = meeting.claim(of_class(self.function.storage(reg).class, self.isa));
            meeting.keep(real.expect("room was counted"), reg);
        }
        meeting
    }

    /// Places a branch's results, if possible where one side has them already. The first side yields `yielded`.
    fn plan_join(&mut self, meeting: &mut Meeting, before: &Holdings, yielded: &[Reg]) {
        let join = self.closing_edge(meeting.region);
        for ((&result, &first), &second) in join.defined.iter().zip(yielded).zip(&join.passed) {
            let wishes = [before.find(second), self.values[result].hint, self.values[first].real];
            let any = of_class(self.function.storage(result).class, self.isa);
            let real =
                wishes.into_iter().flatten().map(|real| 1 << real).chain([any]).find_map(|set| meeting.claim(set));
            self.values[second].hint = real;
            self.add_place(meeting, result, real);
        }
    }

    fn add_place(&mut self, meeting: &mut Meeting, result: Reg, real: Option<Real>) {
        let storage = self.function.storage(result);
        let place = match real {
            Some(real) => Place::Register(real),
            None => Place::Slot(self.take_slot(storage, self.position, self.liveness.last_use(result))),
        };
        meeting.places.push((storage, place));
    }

    /// Moves everything to where `meeting` expects it.
    fn arrive(&mut self, meeting: &Meeting, passed: &[Reg]) {
        // What only the other side of a branch reads is still where that side expects it.
        let is_entering = self.position == meeting.region.start;
        let horizon = if is_entering { self.position } else { meeting.region.end };
        for (_, reg) in self.holdings.clone().within(RealSet::MAX) {
            if self.liveness.last_use(reg) > horizon && meeting.kept.find(reg).is_none() {
                self.spill(reg);
            }
        }
        let kept = meeting.kept.within(RealSet::MAX);
        let kept = kept.map(|(real, reg)| (reg, (self.function.storage(reg), Place::Register(real))));
        let moves = kept.chain(passed.iter().copied().zip(meeting.places.iter().copied()));
        let moves = moves.map(|(reg, (storage, to))| Move { storage, to, from: self.place(reg) });
        self.move_at_once(moves.filter(|it| it.to != it.from).collect(), meeting.claimed);
    }

    /// Carries on from `meeting`, whose places now hold `defined`.
    fn resume(&mut self, meeting: &Meeting, defined: &[Reg]) {
        self.restore(&meeting.kept);
        for (&reg, &(_, place)) in defined.iter().zip(&meeting.places) {
            match place {
                Place::Register(real) => self.define(reg, real),
                Place::Slot(slot) => self.values[reg].slot = Some(slot),
                Place::Origin(_) => unreachable!("nothing is written to an origin"),
            }
        }
    }

    fn restore(&mut self, holdings: &Holdings) {
        for (_, reg) in std::mem::replace(&mut self.holdings, Holdings::new()).within(RealSet::MAX) {
            self.values[reg].real = None;
        }
        for (real, reg) in holdings.within(RealSet::MAX) {
            self.hold(real, reg);
            self.release_if_dead(reg);
        }
    }

    /// Makes `moves` as if all read before any wrote. Of the other registers, only those in `claimed` matter.
    fn move_at_once(&mut self, mut moves: Vec<Move>, claimed: RealSet) {
        let sources = moves.iter().filter_map(|it| if let Place::Register(real) = it.from { Some(real) } else { None });
        let spare = !sources.fold(claimed, |set, real| set | 1 << real);
        let mut readers = FxHashMap::<Place, usize>::default();
        moves.iter().for_each(|it| *readers.entry(it.from).or_default() += 1);
        while !moves.is_empty() {
            let waiting = moves.len();
            moves.retain(|it| {
                let is_blocked = readers.get(&it.to).is_some_and(|&count| count > 0);
                if !is_blocked {
                    self.copy_anywhere(it, spare);
                    readers.entry(it.from).and_modify(|count| *count -= 1);
                }
                is_blocked
            });
            if moves.len() == waiting {
                // Only cycles are left, and setting one value aside opens one.
                let Move { storage, from, .. } = moves[0];
                let aside = self.temporary_slot(storage);
                self.copy_anywhere(&Move { storage, to: aside, from }, spare);
                readers.remove(&from);
                moves[0].from = aside;
            }
        }
    }

    /// Makes a move that may go from memory to memory, through one of the `spare` registers or a borrowed one.
    fn copy_anywhere(&mut self, &Move { storage, to, from }: &Move, spare: RealSet) {
        if matches!(to, Place::Register(_)) || matches!(from, Place::Register(_)) {
            return self.copy(storage, to, from);
        }
        let registers = of_class(storage.class, self.isa);
        let real = members(registers & spare).chain(members(registers)).next().expect("every class has registers");
        let via = Place::Register(real);
        let whole = Storage { width: self.isa.widest(), ..storage };
        let backup = (spare & 1 << real == 0).then(|| self.temporary_slot(whole));
        backup.inspect(|&backup| self.copy(whole, backup, via));
        self.copy(storage, via, from);
        self.copy(storage, to, via);
        backup.inspect(|&backup| self.copy(whole, via, backup));
    }

    fn temporary_slot(&mut self, storage: Storage) -> Place {
        Place::Slot(self.take_slot(storage, self.position, self.position))
    }
}

impl Meeting<'_> {
    fn keep(&mut self, real: Real, reg: Reg) {
        self.kept.set(real, reg);
        self.claimed |= 1 << real;
    }

    /// Takes one of `candidates` that nothing else has claimed.
    fn claim(&mut self, candidates: RealSet) -> Option<Real> {
        members(candidates & !self.claimed).next().inspect(|real| self.claimed |= 1 << real)
    }
}
