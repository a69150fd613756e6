//! Chooses the axis that vectors run along, their width, and the unrolling.

use lanefold_graph::{DType, Result};

use crate::{Access, Anchor, AxisSet, Choices, Cpu, ExprId, Group, Kind, Overrides, Role, Setting};

/// A read that steps at most this many elements takes whole vectors and shuffles them.
pub const MAX_SHUFFLED_STRIDE: usize = 4;
/// The most elements in one forced access: the bytes of the widest register.
pub(super) const MAX_WIDTH: usize = 64;
/// The most vectors in one forced trip.
pub(super) const MAX_UNROLL: usize = 32;
/// The instructions that one trip should have, so that independent work hides latency and the loop's overhead.
const TRIP_COST: usize = 96;
/// Independent accumulators that hide the latency of an addition.
pub(super) const ACCUMULATORS: usize = 4;
/// The most registers that hold the states of reductions.
pub(super) const STATE_REGISTERS: usize = 2 * ACCUMULATORS;
/// The most positions of axes that cannot be tiled which are transposed through scratch.
const LONGEST_STAGED: usize = 2048;
/// The cost, in instructions, of starting a loop.
const LOOP_COST: usize = 3;

/// How a group's positions are put into vectors.
pub(super) struct Vector {
    pub axis: Option<usize>,
    /// Positions in one register.
    pub lanes: usize,
    /// Registers of positions in one trip.
    pub unroll: usize,
    /// Whether the schedule gives the width or the unrolling, which then hold for every stage.
    pub is_forced: bool,
    /// See [`super::Nest::pairs_vectors`].
    pub is_paired: bool,
    /// Accesses that lie along another axis, and so are transposed through scratch.
    pub staged: Vec<Access>,
    /// The other axes along which operands are contiguous. A tile spans their cache lines, so that each is read once.
    pub turned: AxisSet,
}

/// How an access meets vectors along an axis.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Broadcast,
    Contiguous,
    /// Read as this many vectors, and shuffled.
    Shuffled(usize),
    /// Transposed from this axis.
    Staged(usize),
    /// Moved lane by lane.
    Scattered,
}

/// An access, and whether it is a store or depends on a gathered index.
#[derive(Clone, Copy)]
struct Operand<'a> {
    access: &'a Access,
    is_store: bool,
    gathered: Option<AxisSet>,
}

fn operands(group: &Group) -> impl Iterator<Item = Operand<'_>> {
    let loads = group.exprs.iter().filter_map(|(id, expr)| {
        let gathered = expr.operands.first().map(|&offset| group.exprs.axes(offset));
        Some(Operand { access: group.exprs.access(id)?, is_store: false, gathered })
    });
    loads.chain(group.stores.iter().map(|store| Operand { access: &store.access, is_store: true, gathered: None }))
}

fn fit(group: &Group, cut: AxisSet, Operand { access, is_store, gathered }: Operand<'_>, axis: usize) -> Fit {
    let (stride, bytes) = (access.stride(axis).unsigned_abs() as usize, access.dtype.bytes());
    let axes = AxisSet::in_affine(&access.address);
    // A load under a cut may be out of range on the other side, so it cannot be copied ahead.
    let unsplittable = group.axes_of(if group.anchor == Anchor::Fold { Role::Row } else { Role::Inner });
    let fits_scratch = group.volume(axes & unsplittable) <= LONGEST_STAGED;
    let can_stage =
        fits_scratch && gathered.is_none() && !axes.meets(if is_store { cut & AxisSet::of(axis) } else { cut });
    let other = access.contiguous_axis().filter(|&other| can_stage && group.axes[other].extent > 1);
    match other {
        _ if gathered.is_some_and(|axes| axes.contains(axis)) => Fit::Scattered,
        _ if stride == 0 => Fit::Broadcast,
        _ if stride == bytes => Fit::Contiguous,
        _ if !is_store && stride.is_multiple_of(bytes) && stride / bytes <= MAX_SHUFFLED_STRIDE => {
            Fit::Shuffled(stride / bytes)
        }
        Some(other) => Fit::Staged(other),
        None => Fit::Scattered,
    }
}

/// The lanes that a register holds of the widest type among `exprs` and `accesses` that varies along `axis`.
pub(super) fn lanes<'a>(
    group: &Group,
    cpu: &Cpu,
    exprs: impl Iterator<Item = ExprId>,
    accesses: impl Iterator<Item = &'a Access>,
    axis: usize,
) -> usize {
    let varies = |id| group.exprs.axes(id).contains(axis);
    let is_reduced = |id| group.exprs.reduction(id).is_some_and(|reduction| reduction.axes.contains(axis));
    let expr_bytes = |id: ExprId| {
        let expr = &group.exprs[id];
        // A gathered index that is the same in every lane stays in one, and so does its check.
        let is_gather = matches!(expr.kind, Kind::Load(_) | Kind::After);
        let operands = expr.operands.iter().filter(|&&operand| !is_gather || varies(operand));
        let operands = operands.map(|&operand| group.exprs[operand].dtype.compute().bytes());
        let offsets = group.exprs.access(id).map_or(0, |access| {
            let (stride, bytes) = (access.stride(axis).unsigned_abs() as usize, access.dtype.bytes());
            let is_near = stride.is_multiple_of(bytes) && stride / bytes <= MAX_SHUFFLED_STRIDE;
            // Lanes that are read one by one need their offsets in a vector too.
            if is_near {
                0
            } else if stride < (1 << 31) / MAX_WIDTH {
                4
            } else {
                8
            }
        });
        operands.fold(expr.dtype.compute().bytes().max(offsets), usize::max)
    };
    let computed = exprs.filter(|&id| varies(id) || is_reduced(id)).map(expr_bytes);
    let widest = computed.chain(accesses.filter(|it| it.stride(axis) != 0).map(|it| it.dtype.compute().bytes())).max();
    cpu.vector_bits / 8 / widest.unwrap_or(8)
}

/// The lanes of the stages that pass over the whole domain. What is computed once for each row has its own.
fn group_lanes(group: &Group, cpu: &Cpu, axis: usize) -> usize {
    let row = group.axes_of(Role::Row);
    let is_inside = |axes: AxisSet| row.is_empty() || axes.meets(row | group.axes_of(Role::Inner));
    let exprs = group.exprs.iter().map(|entry| entry.0);
    let exprs = exprs.filter(|&id| is_inside(group.exprs.axes(id)) || group.exprs.reduction(id).is_some());
    let stores = group.stores.iter().map(|store| &store.access);
    lanes(group, cpu, exprs, stores.filter(|access| is_inside(AxisSet::in_affine(&access.address))), axis)
}

/// The instructions that the group takes with vectors along `axis`.
fn cost(group: &Group, cpu: &Cpu, cut: AxisSet, axis: usize) -> f64 {
    let (extent, lanes) = (group.axes[axis].extent, group_lanes(group, cpu, axis));
    let vectors = |axes: AxisSet| {
        let runs = group.volume(axes - AxisSet::of(axis)) as f64;
        if axes.contains(axis) { runs * extent.div_ceil(lanes) as f64 } else { runs }
    };
    let everything: AxisSet = (0..group.axes.len()).collect();
    let reducible = everything - group.axes_of(Role::Kept);
    let has_tail = !extent.is_multiple_of(lanes.min(extent.next_power_of_two()));
    let looping = if extent > lanes { LOOP_COST } else { 1 };
    let mut total = group.volume(everything - AxisSet::of(axis)) as f64 * looping as f64;
    for (id, expr) in group.exprs.iter() {
        let axes = group.exprs.axes(id);
        let reduced = group.exprs.reduction(id).map(|reduction| reduction.axes).unwrap_or_default();
        // What is computed once for each row has a stage of its own, whatever this axis is.
        if reducible.is_empty() || (axes | reduced).meets(reducible) {
            total += vectors(axes | reduced) * expr.kind.cost() as f64;
        }
        if reduced.contains(axis) {
            // Rows side by side take one merge each, after two shuffles of each component.
            let merge = 2 * expr.kind.cost() - 1 + (2 + usize::from(has_tail)) * expr.operands.len();
            total += group.volume(axes) as f64 * merge as f64;
        }
    }
    for operand in operands(group) {
        let axes = AxisSet::in_affine(&operand.access.address) | operand.gathered.unwrap_or_default();
        let each = match fit(group, cut, operand, axis) {
            Fit::Broadcast => 0,
            // A store that does not fill its vector is made in pieces.
            Fit::Contiguous => {
                usize::from(operand.is_store) * if extent < lanes { extent.count_ones() as usize * 2 } else { 1 }
            }
            Fit::Shuffled(vectors) => 2 * vectors,
            Fit::Staged(other) => {
                let across = group.axes[other].extent;
                5 + (lanes.ilog2() as usize * across.next_multiple_of(lanes) / across).min(2 * across)
            }
            // Each lane may be on a cache line of its own.
            Fit::Scattered => 4 * lanes,
        };
        total += vectors(axes) * each as f64;
        if has_tail && operand.access.stride(axis).abs() < 4 && axes.contains(axis) {
            // There are no masks for narrow lanes, so a tail moves in pieces.
            total += group.volume(axes - AxisSet::of(axis)) as f64 * (2 * (extent % lanes).count_ones()) as f64;
        }
    }
    total
}

/// The axes that `access` runs through, from its innermost, until it has crossed a few cache lines or met `vector`.
fn line_axes(group: &Group, access: &Access, vector: usize) -> AxisSet {
    let (mut axes, mut run) = (AxisSet::default(), access.dtype.bytes());
    while run < 2 * Cpu::LINE_BYTES
        && let Some(&(axis, _)) = access.address.terms().iter().rfind(|term| term.1 == run as i64)
        && axis != vector
        && !axes.contains(axis)
    {
        (axes, run) = (axes | AxisSet::of(axis), run * group.axes[axis].extent);
    }
    axes
}

/// Whether all that varies along `axis` is contiguous bf16 that is computed with, so that lanes may be in any order.
fn can_pair(group: &Group, axis: usize) -> bool {
    let is_plain_bf16 = |Operand { access, gathered, .. }: Operand<'_>| {
        gathered.is_none() && (access.stride(axis) == 0 || access.stride(axis) == 2 && access.dtype == DType::BF16)
    };
    let is_innermost_role = (group.axes.iter()).all(|other| other.role as u8 <= group.axes[axis].role as u8);
    // The results of reductions are stored lane by lane, so they cannot lie along the vector.
    is_innermost_role
        && (group.anchor == Anchor::None || group.axes[axis].role != Role::Kept)
        && operands(group).all(is_plain_bf16)
        && group.cuts(axis).is_empty()
        // A pair is written only once both are computed, which could overtake another store's read of it.
        && (group.stores.len() == 1 || group.stores.iter().all(|it| group.loads().all(|load| load.memory != it.access.memory)))
        && group.stores.iter().all(|store| group.exprs.access(store.value).is_none())
}

/// The registers of positions that one trip should take, if each takes `cost` instructions.
pub(super) fn registers_in_trip(cost: usize) -> usize {
    1 << (TRIP_COST / cost.max(1)).clamp(1, ACCUMULATORS).ilog2()
}

pub(super) fn choose(group: &Group, cpu: &Cpu, overrides: &Overrides, choices: &mut Choices) -> Result<Vector> {
    let cut: AxisSet = (0..group.axes.len()).filter(|&axis| !group.cuts(axis).is_empty()).collect();
    let candidates: Vec<usize> = (0..group.axes.len())
        .filter(|&axis| group.anchor != Anchor::Fold || group.axes[axis].role == Role::Kept)
        .collect();
    let axis = match candidates[..] {
        [] => None,
        [only] => Some(only),
        _ => {
            let costs = candidates.iter().rev().map(|&axis| (axis, cost(group, cpu, cut, axis)));
            costs.min_by(|a, b| a.1.total_cmp(&b.1)).map(|best| best.0)
        }
    };
    let forced_width = overrides.width_up_to(MAX_WIDTH)?;
    let forced_unroll = Overrides::count("unroll", overrides.unroll, MAX_UNROLL, "vectors in one trip")?;
    let Some(axis) = axis else {
        choices.note(overrides, "vector_width", Setting::Count(1), "no axis can be a vector");
        choices.note(overrides, "unroll", Setting::Count(1), "no axis can be a vector");
        return Ok(Vector {
            axis: None,
            lanes: 1,
            unroll: 1,
            is_forced: true,
            is_paired: false,
            staged: Vec::new(),
            turned: AxisSet::default(),
        });
    };

    let extent = group.axes[axis].extent;
    let register = group_lanes(group, cpu, axis);
    let stored = group.accesses().filter(|access| access.stride(axis) != 0).map(|access| access.dtype.bytes()).max();
    let full_width = register.max(cpu.vector_bits / 8 / stored.unwrap_or(8));
    let width = forced_width.unwrap_or(full_width.min(extent.next_power_of_two()));
    let lanes = width.min(register);
    let varying = group.exprs.iter().filter(|entry| group.exprs.axes(entry.0).contains(axis));
    let body: usize = varying.map(|entry| entry.1.kind.cost()).sum::<usize>() * (1 + group.cuts(axis).len());
    let registers = registers_in_trip(body);
    let unroll = forced_unroll.unwrap_or((registers * lanes / width).clamp(1, extent.div_ceil(width)));
    if width / lanes * unroll > 2 * MAX_UNROLL {
        let (registers, limit) = (width / lanes * unroll, 2 * MAX_UNROLL);
        let why = format!("makes a trip of {registers} registers, {} over the limit of {limit}", registers - limit);
        return Err(Overrides::refuse("unroll", unroll, why, limit * lanes / width));
    }

    let mut staged: Vec<Access> = Vec::new();
    for operand in operands(group).filter(|&it| lanes > 1 && matches!(fit(group, cut, it, axis), Fit::Staged(_))) {
        if !staged.contains(operand.access) {
            staged.push(operand.access.clone());
        }
    }
    let across = group.accesses().filter(|access| access.stride(axis) != 0);
    let turned = across.fold(AxisSet::default(), |turned, access| turned | line_axes(group, access, axis));
    let reason = if staged.is_empty() {
        "it needs the fewest instructions"
    } else {
        "it needs the fewest instructions, with the operands that lie across it transposed"
    };
    choices.note(overrides, "vector_axis", Setting::Count(axis), reason);
    let reason = if width < full_width { "the axis is short" } else { "the widest operand fills a register" };
    choices.note(overrides, "vector_width", Setting::Count(width), reason);
    let reason = match registers {
        ACCUMULATORS => "independent vectors hide latency",
        _ => "the body is long already, though a short stage unrolls further",
    };
    choices.note(overrides, "unroll", Setting::Count(unroll), reason);
    let is_paired = width == 2 * lanes && lanes == cpu.vector_bits / 32 && can_pair(group, axis);
    let is_forced = forced_unroll.is_some() || forced_width.is_some();
    Ok(Vector { axis: Some(axis), lanes, unroll: width / lanes * unroll, is_forced, is_paired, staged, turned })
}
