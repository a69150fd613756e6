//! Weaves independent runs of instructions together, so that a processor sees several dependency chains at once.

use cranelift_entity::EntitySet;

use crate::{Block, Kernel, Op, Value};

/// `runs`, which lay one after another, with an instruction taken from each in turn. A run may use values of those
/// before it, but its effects must not depend on theirs.
pub(crate) fn interleave(kernel: &Kernel, runs: &[&[Value]]) -> Block {
    let mut waiting = EntitySet::new();
    runs.iter()
        .flat_map(|run| run.iter())
        .for_each(|&value| for_each_defined(kernel, value, |it| _ = waiting.insert(it)));
    let (mut runs, mut woven) = (runs.to_vec(), Block::new());
    while runs.iter().any(|run| !run.is_empty()) {
        for run in &mut runs {
            // A load goes with the next instruction, which may be able to read memory itself.
            while let [value, rest @ ..] = *run
                && !reads_any(kernel, *value, &waiting)
            {
                for_each_defined(kernel, *value, |it| _ = waiting.remove(it));
                woven.push(*value);
                *run = rest;
                if !matches!(kernel.insts[*value].op, Op::Load(..)) {
                    break;
                }
            }
        }
    }
    woven
}

/// The most values of `run` that are alive at once.
pub(crate) fn pressure(kernel: &Kernel, run: &[Value]) -> usize {
    let (mut own, mut alive, mut count, mut most) = (EntitySet::new(), EntitySet::new(), 0, 1);
    own.extend(run.iter().copied());
    for &value in run.iter().rev() {
        count -= usize::from(alive.contains(value));
        kernel.insts[value].op.for_each_operand(|operand| {
            count += usize::from(
                own.contains(operand) && kernel.insts[operand].ty != crate::Type::INDEX && alive.insert(operand),
            );
        });
        most = most.max(count);
    }
    most
}

fn for_each_defined(kernel: &Kernel, value: Value, mut visit: impl FnMut(Value)) {
    match &kernel.insts[value].op {
        Op::Loop(it) => it.carried.iter().for_each(|carried| visit(carried.result)),
        Op::If(it) => it.merged.iter().for_each(|merged| visit(merged.result)),
        _ => visit(value),
    }
}

fn reads_any(kernel: &Kernel, value: Value, values: &EntitySet<Value>) -> bool {
    let op = &kernel.insts[value].op;
    let within = |block: &Block| block.iter().any(|&inner| reads_any(kernel, inner, values));
    let mut found = match op {
        Op::Loop(it) => within(&it.body) || it.carried.iter().any(|carried| values.contains(carried.next)),
        Op::If(it) => {
            let yields =
                it.merged.iter().any(|merged| values.contains(merged.then) || values.contains(merged.otherwise));
            yields || within(&it.then) || within(&it.otherwise)
        }
        _ => false,
    };
    op.for_each_operand(|operand| found |= values.contains(operand));
    found
}
