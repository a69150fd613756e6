//! Runs one instruction for the lanes of a warp that are at it.

use super::warp::{Path, Status, Warp};
use super::{Checked, Machine, coordinates, first_lane, lanes_of, violation};
use crate::FaultKind;
use crate::program::{Collective, Instruction, LANES, Operation, RegisterId};
use crate::types::low_bits;

impl Machine<'_> {
    pub(super) fn step(&mut self, warp: &mut Warp) -> Checked {
        let Some(index) = warp.paths.iter().position(|path| path.awaited == 0) else {
            let Path { at, lanes, awaited } = warp.paths[0];
            self.line = self.kernel.code[at].line;
            return self.diverged(warp, lanes, awaited, "waits elsewhere");
        };
        let Path { at, lanes, .. } = warp.paths.remove(index);
        let instruction = &self.kernel.code[at];
        self.line = instruction.line;
        self.counters.instructions += 1;
        if self.counters.instructions >= self.launch.instruction_limit.into() {
            let detail = format!("still running after {} warp instructions", self.launch.instruction_limit);
            return violation(FaultKind::InstructionLimit, warp.first_thread + first_lane(lanes), detail);
        }
        let mut active = lanes;
        if let Some((predicate, sense)) = instruction.guard {
            self.require_values(warp, &[predicate], lanes)?;
            active &= if sense { warp.true_lanes(predicate) } else { !warp.true_lanes(predicate) };
        }
        if active == 0 {
            warp.send(lanes, at + 1);
            return Ok(());
        }
        let used = match instruction.operation {
            Operation::Move => &[],
            Operation::Select => &instruction.inputs[2..],
            Operation::Collective(Collective::Shuffle(_)) => &instruction.inputs[1..],
            _ => &instruction.inputs[..],
        };
        self.require_values(warp, used, active)?;
        let absent = self.participants(warp, instruction, active)? & !active;
        if absent & !warp.live != 0 {
            return self.diverged(warp, active, absent & !warp.live, "has exited or was never launched");
        } else if absent & lanes != 0 {
            return self.diverged(warp, active, absent & lanes, "has a false guard");
        } else if absent != 0 {
            warp.join(Path { at, lanes, awaited: absent });
            return Ok(());
        }
        let defined = self.execute(warp, instruction, at, active)?;
        self.write_outputs(warp, instruction, active, defined);
        let leaves = matches!(instruction.operation, Operation::Branch(_) | Operation::Exit);
        warp.send(if leaves { lanes & !active } else { lanes }, at + 1);
        Ok(())
    }

    fn require_values(&self, warp: &Warp, registers: &[RegisterId], lanes: u32) -> Checked {
        let Some(&id) = registers.iter().find(|&&id| lanes & !warp.defined[id] != 0) else { return Ok(()) };
        let name = &self.kernel.registers[id].name;
        let detail = format!("`{name}` was never written, or was copied from a register or lane with no value");
        violation(FaultKind::UninitialisedRegister, warp.first_thread + first_lane(lanes & !warp.defined[id]), detail)
    }

    fn diverged<T>(&self, warp: &Warp, present: u32, absent: u32, reason: &str) -> Checked<T> {
        let absent = coordinates(warp.first_thread + first_lane(absent), self.launch.block);
        let thread = warp.first_thread + first_lane(present);
        violation(FaultKind::DivergentBarrier, thread, format!("thread {absent:?} {reason}"))
    }

    /// The lanes that must execute the instruction together.
    fn participants(&self, warp: &Warp, instruction: &Instruction, active: u32) -> Checked<u32> {
        match instruction.operation {
            Operation::BlockBarrier => Ok(warp.launched),
            Operation::LoadMatrix { .. } | Operation::MatrixMultiply { .. } => Ok(u32::MAX),
            Operation::Collective(_) => {
                let masks = &warp.rows[instruction.inputs[instruction.inputs.len() - 1]];
                lanes_of(active).try_fold(0, |members, lane| match masks[lane] as u32 {
                    mask if mask >> lane & 1 == 0 => {
                        self.diverged(warp, 1 << lane, 1 << lane, "is not in its own mask")
                    }
                    mask => Ok(members | mask & warp.live),
                })
            }
            _ => Ok(active),
        }
    }

    /// Fills `results`, and returns the lanes in which the first of them has a value.
    fn execute(&mut self, warp: &mut Warp, instruction: &Instruction, at: usize, active: u32) -> Checked<u32> {
        let Instruction { inputs, outputs, .. } = instruction;
        match &instruction.operation {
            Operation::Compute(functions) => {
                let rows = std::array::from_fn(|index| &warp.rows[*inputs.get(index).unwrap_or(&inputs[0])]);
                self.results.iter_mut().zip(functions).for_each(|(result, function)| *result = function(rows));
            }
            Operation::Move => {
                self.results[0] = warp.rows[inputs[0]];
                return Ok(warp.defined[inputs[0]]);
            }
            Operation::Select => {
                let [a, b, predicate] = [0, 1, 2].map(|index| &warp.rows[inputs[index]]);
                self.results[0] = std::array::from_fn(|lane| if predicate[lane] != 0 { a[lane] } else { b[lane] });
                let first = warp.true_lanes(inputs[2]);
                return Ok(warp.defined[inputs[0]] & first | warp.defined[inputs[1]] & !first);
            }
            Operation::Branch(target) => warp.send(active, *target),
            Operation::Exit => warp.exit(active),
            Operation::Trap => {
                return violation(FaultKind::Trap, warp.first_thread + first_lane(active), "the kernel aborted".into());
            }
            Operation::Nothing => {}
            Operation::Load(transfer) => self.load(warp, active, transfer, outputs.len())?,
            Operation::Store(transfer) => self.store(warp, active, transfer, &inputs[1..])?,
            Operation::Atomic(transfer, update) => self.atomic(warp, active, transfer, update, instruction)?,
            Operation::Fence(scope) => self.ordering.fence(warp.first_thread, active, *scope),
            Operation::CopyAsync { to, from, bytes } => {
                self.start_copies(warp, active, [*to, *from], *bytes, inputs[2])?
            }
            Operation::CommitCopies => lanes_of(active).for_each(|lane| warp.copies[lane].commit()),
            Operation::WaitForCopies(pending) => self.finish_copies(warp, active, Some(*pending)),
            Operation::WaitForAllCopies => self.finish_copies(warp, active, None),
            Operation::BlockBarrier => warp.status = Status::AtBarrier(at),
            Operation::ActiveMask => self.results[0] = [active.into(); LANES],
            Operation::Collective(collective) => return Ok(self.collective(warp, active, collective, inputs)),
            Operation::LoadMatrix { address, transposed } => {
                self.load_matrix(warp, *address, *transposed, outputs.len())?
            }
            Operation::MatrixMultiply { left, right, saturate } => {
                self.matrix_multiply(warp, inputs, [*left, *right], *saturate);
            }
        }
        Ok(active)
    }

    fn write_outputs(&self, warp: &mut Warp, instruction: &Instruction, active: u32, first_defined: u32) {
        for (index, (&id, result)) in instruction.outputs.iter().zip(&self.results).enumerate() {
            let (row, mask) = (&mut warp.rows[id], low_bits(self.kernel.registers[id].bits));
            if active == u32::MAX {
                row.iter_mut().zip(result).for_each(|(value, result)| *value = result & mask);
            } else {
                lanes_of(active).for_each(|lane| row[lane] = result[lane] & mask);
            }
            warp.defined[id] = warp.defined[id] & !active | active & if index == 0 { first_defined } else { active };
        }
    }
}
