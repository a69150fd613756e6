//! The work on a contraction's finished sums, and whether it can be done in registers.

use lanefold_graph::{DType, ScalarOp};

use super::Form;
use super::microkernel::{LARGE_TILE, Microkernel};
use crate::cpu::vector;
use crate::{Access, Contraction, Cpu, ExprId, Group, Kind, Store};

/// An epilogue of more instructions than this is not copied for every accumulator, but runs as a loop of its own.
pub(super) const MAX_UNROLLED_COST: usize = 14;
/// Beside a sum of this many steps, a pass over the results takes no time to speak of.
const LONG_SUM_STEPS: usize = 128;

/// What happens to the finished sums.
pub(super) struct Epilogue {
    /// The sum, in the type of the accumulators.
    pub sum: ExprId,
    /// The group's stores, as functions of it.
    pub stores: Vec<Store>,
    /// The most lanes that they can be computed with.
    pub lanes: usize,
    /// Roughly their instructions for one vector.
    pub cost: usize,
    /// Whether they can be computed straight from the accumulators.
    pub fits_registers: bool,
}

impl Epilogue {
    pub fn new(group: &mut Group, contraction: &Contraction, kernel: &Microkernel, cpu: &Cpu) -> Self {
        let (mut sum, mut stores) = (contraction.sum, group.stores.clone());
        let (total, accumulator) = (group.exprs[sum].clone(), kernel.arithmetic.accumulator);
        if total.dtype.compute() != accumulator {
            sum = group.exprs.add(total.kind, &total.operands, accumulator);
            let wrapped = group.exprs.map(ScalarOp::Cast, &[sum], total.dtype);
            stores = substituted(group, &stores, contraction.sum, wrapped);
        }
        let needed = group.exprs.needed(stores.iter().map(|store| store.value), |id| id == sum);
        let axis = kernel.result_axis;
        let targets = || stores.iter().map(|store| &store.access);
        let register = cpu.vector_bits / 8 / accumulator.bytes();
        let lanes = match group.axes[axis].extent {
            1 => register,
            _ => vector::lanes(group, cpu, needed.iter().copied(), targets(), axis).min(register),
        };
        let scatters = |access: &Access| access.stride(axis).unsigned_abs() > access.dtype.bytes() as u64;
        let moved_lanes = if kernel.form == Form::Outer { kernel.lanes } else { 1 };
        let accesses = needed.iter().filter_map(|&id| group.exprs.access(id)).chain(targets());
        let cost = needed.iter().map(|&id| group.exprs[id].kind.cost()).sum::<usize>()
            + targets().map(|access| if access.dtype == DType::BF16 { Kind::Round.cost() } else { 1 }).sum::<usize>()
            + accesses.filter(|access| scatters(access)).count() * 2 * moved_lanes;
        // After a long sum a loop of its own costs nothing, and is quicker to compile than many copies.
        let copies = kernel.registers[0] * kernel.registers[1];
        let is_long = kernel.form == Form::Outer && group.volume(contraction.depth) >= LONG_SUM_STEPS * kernel.step();
        let most = if is_long && copies > LARGE_TILE { MAX_UNROLLED_COST / 3 } else { MAX_UNROLLED_COST };
        Self { sum, lanes, cost, fits_registers: lanes >= kernel.lanes && cost <= most, stores }
    }
}

/// `stores`, with `new` in place of `old`.
pub(super) fn substituted(group: &mut Group, stores: &[Store], old: ExprId, new: ExprId) -> Vec<Store> {
    let mut values: Vec<ExprId> = stores.iter().map(|store| store.value).collect();
    group.exprs.substitute(&mut values, &[(old, new)].into_iter().collect());
    stores.iter().zip(values).map(|(store, value)| Store { access: store.access.clone(), value }).collect()
}
