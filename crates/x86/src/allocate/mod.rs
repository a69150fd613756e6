//! Register allocation in one forward walk.
//!
//! When registers run out, the value whose next use is farthest gives way. A spilled value is stored once, back where
//! it is defined or where the open side of a branch starts, so no store lands in a deeper loop. Constants and arguments
//! are read again from where they came. `edges` decides what stays in registers around loops and branches.

mod edges;
mod liveness;
mod registers;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_entity::SecondaryMap;
use iced_x86::{Code, Register};
use smallvec::SmallVec;

use self::edges::{Branch, Meeting};
use self::liveness::Liveness;
use self::registers::*;
use crate::Isa;
use crate::assemble::{Arg, Assembler, address};
use crate::machine::*;

/// Where a value is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Register(Real),
    /// At this offset in the frame.
    Slot(u32),
    /// Wherever this constant or argument came from.
    Origin(Reg),
}

/// What is known of a virtual register at the current position.
#[derive(Clone, Copy, Default)]
struct Whereabouts {
    real: Option<Real>,
    slot: Option<u32>,
    /// The register that a loop wants it in at the end of a trip.
    hint: Option<Real>,
    /// The assembler's position just after its definition, and its register there.
    definition: (u32, Real),
}

struct Allocator<'a> {
    function: &'a Function,
    liveness: &'a Liveness,
    isa: Isa,
    assembler: Assembler,
    position: u32,
    holdings: Holdings,
    values: SecondaryMap<Reg, Whereabouts>,
    ever_used: RealSet,
    /// For each size, the slots, by the last position at which each is in use.
    slots: [BinaryHeap<Reverse<(u32, u32)>>; 4],
    loops: Vec<Meeting<'a>>,
    branches: Vec<Branch<'a>>,
}

/// Gives `function` real registers.
pub fn allocate(function: &Function, isa: Isa) -> Assembler {
    let mut allocator = Allocator {
        function,
        liveness: &Liveness::new(function),
        isa,
        assembler: Assembler::new(isa, function.items.len() * 3 / 2),
        position: 0,
        holdings: Holdings::new(),
        values: SecondaryMap::new(),
        ever_used: 0,
        slots: Default::default(),
        loops: Vec::new(),
        branches: Vec::new(),
    };
    allocator.values.resize(function.regs.len());
    allocator.define(function.task, REAL_RDX);
    allocator.define(function.scratch, REAL_RCX);
    for item in &function.items {
        allocator.position += 1;
        match item {
            Item::Edge(edge) => allocator.edge(edge),
            Item::Inst(inst) => match inst.form {
                Form::Free | Form::Tied(_) => allocator.inst(inst),
                Form::Fma(form_132, form_213) => allocator.fma(inst, form_132, form_213),
                Form::Divide => allocator.divide(inst),
            },
        }
    }
    allocator.assembler.saved = callee_saved(allocator.ever_used);
    allocator.assembler
}

impl<'a> Allocator<'a> {
    fn inst(&mut self, inst: &Inst) {
        let mut locked = 0;
        inst.for_each_use(|reg, _| locked |= self.values[reg].real.map_or(0, |real| 1 << real));
        inst.for_each_use(|reg, from_memory| {
            if !from_memory && self.values[reg].real.is_none() {
                let real = self.take_register(reg, locked);
                self.copy(self.function.storage(reg), Place::Register(real), self.place(reg));
                self.hold(real, reg);
                locked |= 1 << real;
            }
        });
        let mut args: SmallVec<[Arg; 5]> = inst.operands.iter().map(|&operand| self.arg(operand)).collect();
        let mask = inst.mask.map(|(mask, zeroing)| (self.register(mask, MASK), zeroing));

        let tied = match (inst.form, inst.result) {
            (Form::Tied(tied), Some((result, _))) => Some(self.overwritable(tied, result, locked)),
            _ => None,
        };
        self.release_operands(inst);
        let result = inst.result.map(|(result, view)| {
            let real = tied.unwrap_or_else(|| self.take_register(result, 0));
            args.insert(0, Arg::Register(name(real, view)));
            (result, real)
        });

        let mut instruction = self.assembler.instruction(inst.code, &args);
        if let Some((mask, zeroing)) = mask {
            instruction.set_op_mask(mask);
            instruction.set_zeroing_masking(zeroing);
        }
        self.assembler.push(instruction);
        if let Some((result, real)) = result {
            self.define(result, real);
        }
    }

    /// A register with the value of `reg`, which `result` may overwrite.
    fn overwritable(&mut self, reg: Reg, result: Reg, locked: RealSet) -> Real {
        self.values[reg].real.filter(|_| self.is_dead(reg)).unwrap_or_else(|| {
            let real = self.take_register(result, locked);
            self.copy(self.function.storage(result), Place::Register(real), self.place(reg));
            real
        })
    }

    /// Picks the form of `a * b + c` that overwrites an operand which is no longer needed.
    fn fma(&mut self, inst: &Inst, form_132: Code, form_213: Code) {
        let ([a, b, c], Some((result, view))) = (&inst.operands[..], inst.result) else { unreachable!("an FMA") };
        let real = |operand: &Operand| operand.reg().and_then(|reg| self.values[reg].real);
        let cost = |operand: &Operand| match (operand.reg(), real(operand)) {
            (Some(reg), Some(real)) if self.is_dead(reg) => u8::from(self.values[result].hint != Some(real)),
            (Some(_), None) => 2,
            (Some(_), Some(_)) => 3,
            (None, _) => 4,
        };
        // Only the last operand can be in memory.
        let belongs_last = |operand: &Operand| (operand.reg().is_none(), real(operand).is_none());
        let (a, b) = if cost(b) < cost(a) { (b, a) } else { (a, b) };
        let (code, tied, second, last) = match cost(c) <= cost(a) {
            true if belongs_last(a) > belongs_last(b) => (inst.code, c, b, a),
            true => (inst.code, c, a, b),
            false if belongs_last(b) > belongs_last(c) => (form_132, a, c, b),
            false => (form_213, a, b, c),
        };
        let [tied, second] = [tied, second].map(|operand| operand.reg().expect("one operand at most is an address"));
        let operands = [Operand::Reg(second, view), *last];
        self.inst(&Inst { form: Form::Tied(tied), result: inst.result, ..Inst::new(code, &operands) });
    }

    fn divide(&mut self, inst: &Inst) {
        let (&[Operand::Any(dividend, _), divisor], Some((result, _))) = (&inst.operands[..], inst.result) else {
            unreachable!("a division")
        };
        let from = self.place(dividend);
        self.evict(REAL_RAX);
        self.evict(REAL_RDX);
        self.copy(Storage::GENERAL, Place::Register(REAL_RAX), from);
        self.assembler.emit(Code::Xor_r32_rm32, &[Arg::Register(Register::EDX); 2]);
        let divisor = self.arg(divisor);
        self.assembler.emit(inst.code, &[divisor]);
        self.release_operands(inst);
        self.define(result, REAL_RAX);
    }

    fn is_dead(&self, reg: Reg) -> bool {
        self.liveness.last_use(reg) <= self.position
    }

    fn release_operands(&mut self, inst: &Inst) {
        inst.for_each_use(|reg, _| self.release_if_dead(reg));
    }

    fn release_if_dead(&mut self, reg: Reg) {
        if self.is_dead(reg)
            && let Some(real) = self.values[reg].real.take()
        {
            self.holdings.clear(real);
        }
    }

    fn hold(&mut self, real: Real, reg: Reg) {
        self.holdings.set(real, reg);
        self.values[reg].real = Some(real);
        self.ever_used |= 1 << real;
    }

    /// Records that the code so far has just put `reg` in `real`.
    fn define(&mut self, reg: Reg, real: Real) {
        self.values[reg].definition = (self.assembler.position() as u32, real);
        self.hold(real, reg);
        self.release_if_dead(reg);
    }

    /// An empty register for `reg` that is not in `locked`.
    fn take_register(&mut self, reg: Reg, locked: RealSet) -> Real {
        let candidates = of_class(self.function.storage(reg).class, self.isa) & !locked;
        let free = candidates & !self.holdings.occupied;
        let hinted = self.values[reg].hint.map_or(0, |real| 1 << real);
        let innermost = self.loops.last();
        let unclaimed = innermost.map_or(RealSet::MAX, |meeting| !meeting.claimed);
        if let Some(real) = [free & hinted, free & unclaimed, free].into_iter().flat_map(members).next() {
            return real;
        }
        let victim = self.holdings.within(candidates).max_by_key(|&(real, held)| {
            let is_visitor = innermost.is_some_and(|meeting| {
                self.liveness.defined_at[held] < meeting.region.start && meeting.kept.get(real) != Some(held)
            });
            let distance = self.liveness.distance(held, self.position);
            (is_visitor, if self.home(held).is_some() { distance.saturating_mul(2) } else { distance })
        });
        let (real, _) = victim.expect("no instruction reads every register");
        self.evict(real);
        real
    }

    fn evict(&mut self, real: Real) {
        if let Some(reg) = self.holdings.get(real) {
            self.spill(reg);
            self.values[reg].real = None;
            self.holdings.clear(real);
        }
    }

    /// Sees to it that `reg` is also in memory.
    fn spill(&mut self, reg: Reg) {
        if self.home(reg).is_some() {
            return;
        }
        let (storage, defined_at) = (self.function.storage(reg), self.liveness.defined_at[reg]);
        let (position, real, first, last) = match self.branches.last_mut() {
            // Only the side that runs out of registers pays for it.
            Some(branch)
                if defined_at >= branch.loop_start
                    && let Some(real) = branch.before.find(reg) =>
            {
                branch.spilled.push(reg);
                (branch.side_start, real, branch.meeting.region.start, branch.meeting.region.end)
            }
            _ => {
                let (position, real) = self.values[reg].definition;
                (position as usize, real, defined_at, self.liveness.last_use(reg))
            }
        };
        let slot = self.take_slot(storage, first, last);
        let [to, from] = [Place::Slot(slot), Place::Register(real)].map(|at| self.locate(at, storage.view()));
        let store = self.assembler.copy(storage, to, from);
        self.assembler.insert(position, store);
        self.values[reg].slot = Some(slot);
    }

    /// A slot that nothing else uses from position `first` to `last`.
    fn take_slot(&mut self, storage: Storage, first: u32, last: u32) -> u32 {
        let slots = &mut self.slots[storage.bytes().ilog2() as usize - 3];
        let slot = match slots.peek() {
            Some(&Reverse((busy_until, slot))) if busy_until < first => {
                slots.pop();
                slot
            }
            _ => self.assembler.grow_frame(storage.bytes()),
        };
        slots.push(Reverse((last, slot)));
        slot
    }

    /// The memory that holds `reg`.
    fn home(&self, reg: Reg) -> Option<Place> {
        match self.function.origin(reg) {
            Origin::Computed => self.values[reg].slot.map(Place::Slot),
            _ => Some(Place::Origin(reg)),
        }
    }

    fn place(&self, reg: Reg) -> Place {
        self.values[reg].real.map(Place::Register).or_else(|| self.home(reg)).expect("a live value is somewhere")
    }

    fn register(&self, reg: Reg, view: View) -> Register {
        name(self.values[reg].real.expect("operands are loaded first"), view)
    }

    fn locate(&self, place: Place, view: View) -> Arg<'a> {
        match place {
            Place::Register(real) => Arg::Register(name(real, view)),
            Place::Slot(offset) => Arg::Memory(address(Register::RSP, None, offset.into())),
            Place::Origin(reg) => match *self.function.origin(reg) {
                Origin::Constant(ref constant) => Arg::Constant(constant),
                Origin::Argument(array, number) => Arg::Memory(address(array, None, 8 * i64::from(number))),
                Origin::Computed => unreachable!("a computed value has a slot"),
            },
        }
    }

    fn arg(&self, operand: Operand) -> Arg<'a> {
        match operand {
            Operand::Reg(reg, view) | Operand::Any(reg, view) => self.locate(self.place(reg), view),
            Operand::Memory(Memory { base, index, offset }) => {
                let index = index.map(|(index, scale)| (self.register(index, GENERAL), scale));
                Arg::Memory(address(self.register(base, GENERAL), index, offset))
            }
            Operand::Byte(byte) => Arg::Byte(byte),
            Operand::Immediate(immediate) => Arg::Immediate(immediate),
        }
    }

    /// Copies between two places, of which one at least is a register.
    fn copy(&mut self, storage: Storage, to: Place, from: Place) {
        if let Place::Register(real) = to {
            self.ever_used |= 1 << real;
        }
        if to != from {
            let [to, from] = [to, from].map(|place| self.locate(place, storage.view()));
            let instruction = self.assembler.copy(storage, to, from);
            self.assembler.push(instruction);
        }
    }
}
