//! The factors of a contraction: which of their axes registers cover, the types that they can be multiplied in, and
//! what reading them costs.

use lanefold_graph::{DType, Scalar, ScalarOp};

use crate::cpu::{MAX_SHUFFLED_STRIDE, vector};
use crate::{Access, AxisSet, Contraction, Cpu, ExprId, Factor, Group, Kind, Role};

/// An axis this long fills a tile of registers.
const LONG_AXIS: usize = 32;

/// The axes of a contraction, with one of each kind chosen for the microkernel.
pub(super) struct Axes {
    pub batch: AxisSet,
    /// For the left and the right factor, all of its own axes.
    pub own: [AxisSet; 2],
    /// The one of each that registers cover. A factor that had none is given one of a single position.
    pub main: [usize; 2],
    /// The summed axes, ending with the one that the microkernel steps along.
    pub depth: Vec<usize>,
}

impl Axes {
    pub fn choose(group: &mut Group, contraction: &Contraction) -> Self {
        let loads = contraction.factors.iter().filter_map(|factor| largest_load(group, factor.value));
        let contiguous: Vec<usize> =
            loads.chain([&group.stores[0].access]).filter_map(Access::contiguous_axis).collect();
        let best = |axes: AxisSet| {
            axes.iter().max_by_key(|&axis| {
                let (extent, runs) = (group.axes[axis].extent, contiguous.iter().filter(|&&it| it == axis).count());
                (extent.min(LONG_AXIS) * (1 + 3 * runs), extent)
            })
        };
        let stepped = best(contraction.depth).expect("a contraction with reuse has a summed axis");
        let main = contraction.factors.map(|factor| best(factor.own));
        let main = main.map(|axis| axis.unwrap_or_else(|| group.add_axis(1, Role::Kept)));
        Self {
            batch: contraction.batch,
            own: [0, 1].map(|side| contraction.factors[side].own | AxisSet::of(main[side])),
            main,
            depth: (contraction.depth - AxisSet::of(stepped)).iter().chain([stepped]).collect(),
        }
    }

    /// The summed axis that the microkernel steps along.
    pub fn stepped(&self) -> usize {
        self.depth[self.depth.len() - 1]
    }

    /// All the summed axes.
    pub fn summed(&self) -> AxisSet {
        self.depth.iter().copied().collect()
    }

    /// The other summed axes.
    pub fn outer_depth(&self) -> AxisSet {
        self.summed() - AxisSet::of(self.stepped())
    }
}

/// The load of the most bytes among those that `value` needs.
pub(super) fn largest_load(group: &Group, value: ExprId) -> Option<&Access> {
    let needed = group.exprs.needed([value], |_| false);
    needed.into_iter().filter_map(|id| group.exprs.access(id)).max_by_key(|load| group.bytes(load))
}

/// A way to multiply the rows by the columns.
#[derive(Clone, Copy)]
pub(super) struct Arithmetic {
    /// The elements of the rows and of the columns.
    pub dtypes: [DType; 2],
    pub accumulator: DType,
    /// Whether the rows have the wrong sign for the instruction, and so are moved by 128.
    pub flips_rows: bool,
}

impl Arithmetic {
    /// Each way that `cpu` has to compute `sum`, a product of `rows` and `columns`.
    pub fn all(group: &Group, cpu: &Cpu, sum: ExprId, [rows, columns]: [&Factor; 2]) -> Vec<Self> {
        let total = group.exprs[sum].dtype.compute();
        let narrow = |factor: &Factor| group.exprs[factor.narrow].dtype;
        // A sum of narrow integers wraps, so its low bits are those of a wider one.
        let accumulator = if total.is_integer() && total.bytes() <= 4 { DType::I32 } else { total };
        let fits = |factor: &Factor, dtype: DType| match (narrow(factor).range(), dtype.range()) {
            (Some(from), Some(to)) if accumulator == DType::I32 => {
                total.bytes() <= dtype.bytes() || to.start() <= from.start() && from.end() <= to.end()
            }
            _ => narrow(factor) == dtype && accumulator == DType::F32 && dtype.is_float(),
        };
        let (mixed, opposite) = ([DType::U8, DType::I8], [DType::I8, DType::U8]);
        let dots = [
            (cpu.dot_bf16 && group.may_flush, [DType::BF16; 2]),
            (cpu.dot_i16, [DType::I16; 2]),
            (cpu.dot_u8_i8, mixed),
            (cpu.dot_u8_i8, opposite),
        ];
        let dots = dots.into_iter().filter_map(|(is_present, dtypes)| {
            let flips_rows = !fits(rows, dtypes[0]);
            let takes_rows = !flips_rows || dtypes[0] != dtypes[1] && fits(rows, dtypes[1]);
            (is_present && takes_rows && fits(columns, dtypes[1])).then_some(Self { dtypes, accumulator, flips_rows })
        });
        dots.chain([Self { dtypes: [accumulator; 2], accumulator, flips_rows: false }]).collect()
    }

    /// Elements in a word.
    pub fn word(self) -> usize {
        self.accumulator.bytes() / self.dtypes[0].bytes()
    }

    /// The multiplications, and the other instructions, that one step of one accumulator takes.
    pub fn instructions(self, cpu: &Cpu) -> (f64, f64) {
        match self.dtypes[0] {
            DType::I16 if !cpu.dot_u8_i8 => (1.0, 1.0),
            DType::I32 => (2.0, 1.0),
            DType::I64 | DType::U64 => (3.0, 6.0),
            _ => (1.0, 0.0),
        }
    }
}

/// One factor, in the type that it is multiplied in.
#[derive(Clone)]
pub(super) struct Side {
    /// 0 for the left factor, 1 for the right.
    pub number: usize,
    pub value: ExprId,
    pub dtype: DType,
    pub axis: usize,
    /// What it mostly reads.
    pub source: Option<Access>,
    /// Whether its elements are in memory as they are multiplied.
    pub is_stored: bool,
    /// Whether they are there as bf16, and are multiplied as f32.
    pub is_widened_bf16: bool,
    /// The axis along which it is cheapest to read: its own, or the depth.
    pub read_axis: usize,
    pub read_lanes: usize,
    /// The loads, and the other instructions, that make one register of words.
    pub loads: f64,
    pub operations: f64,
}

impl Side {
    /// Factor `number`, as the rows (`role` 0) or the columns (1) of `arithmetic`.
    pub fn new(
        group: &mut Group,
        cpu: &Cpu,
        axes: &Axes,
        (number, factor): (usize, &Factor),
        (role, arithmetic): (usize, Arithmetic),
    ) -> Self {
        let dtype = arithmetic.dtypes[role];
        let is_flipped = role == 0 && arithmetic.flips_rows;
        let exprs = &mut group.exprs;
        let is_stored =
            !is_flipped && exprs.access(factor.narrow).is_some_and(|load| load.dtype.bytes() == dtype.bytes());
        let is_widened_bf16 =
            dtype == DType::F32 && exprs.access(factor.narrow).is_some_and(|load| load.dtype == DType::BF16);
        let mut value = match [factor.narrow, factor.value].into_iter().find(|&id| exprs[id].dtype == dtype) {
            Some(value) => value,
            None => exprs.map(ScalarOp::Cast, &[factor.narrow], dtype),
        };
        if is_flipped {
            let top_bit = exprs.constant(Scalar::from_i64(dtype, 0x80));
            value = exprs.map(ScalarOp::Xor, &[value, top_bit], dtype);
        }

        let (axis, depth, source) = (axes.main[number], axes.stepped(), largest_load(group, value).cloned());
        let distance = |axis| source.as_ref().map(|it| it.stride(axis).unsigned_abs()).filter(|&stride| stride != 0);
        let is_across = distance(axis).is_some_and(|own| distance(depth).is_none_or(|depth| own < depth));
        let read_axis = if is_across { axis } else { depth };
        let needed = group.exprs.needed([value], |_| false);
        let in_register = cpu.vector_bits / 8 / dtype.bytes();
        let read_lanes = match distance(read_axis) {
            Some(stride) if is_stored && stride == dtype.bytes() as u64 => in_register,
            _ => vector::lanes(group, cpu, needed.iter().copied(), [].iter(), read_axis),
        };

        let (loads, operations) = read_cost(group, &needed, (read_axis, read_lanes), is_stored);
        let in_one_read = if is_across { in_register / arithmetic.word() } else { in_register };
        let pieces = (in_register / read_lanes.min(in_one_read)) as f64;
        let (loads, operations) = (loads as f64 * pieces, operations as f64 * pieces + 2.0 * (pieces - 1.0));
        Self {
            number,
            value,
            dtype,
            axis,
            source,
            is_stored,
            is_widened_bf16,
            read_axis,
            read_lanes,
            loads,
            operations,
        }
    }

    /// The bytes between neighbours along `axis` of what it mostly reads.
    pub fn stride(&self, axis: usize) -> usize {
        self.source.as_ref().map_or(0, |source| source.stride(axis).unsigned_abs() as usize)
    }
}

/// The loads, and the other instructions, that compute one vector of `needed`. What `is_stored` is not widened.
fn read_cost(group: &Group, needed: &[ExprId], (axis, lanes): (usize, usize), is_stored: bool) -> (usize, usize) {
    let (mut loads, mut operations) = (0, 0);
    for &id in needed {
        let expr = &group.exprs[id];
        match &expr.kind {
            Kind::Load(load) => {
                let (reads, shuffles) = match load.stride(axis) / load.dtype.bytes() as i64 {
                    0 | 1 => (1, 0),
                    step if step.unsigned_abs() as usize <= MAX_SHUFFLED_STRIDE => {
                        (step.unsigned_abs() as usize, 2 * step.unsigned_abs() as usize)
                    }
                    _ => (2 * lanes, 3 * lanes),
                };
                let widening = if is_stored { 0 } else { usize::from(load.dtype.is_half()) * 2 };
                (loads, operations) = (loads + reads, operations + shuffles + widening);
            }
            Kind::Map(ScalarOp::Cast) => {
                let from = group.exprs[expr.operands[0]].dtype;
                operations += usize::from(from.bytes() != expr.dtype.bytes());
                operations += usize::from(from.is_float() != expr.dtype.is_float());
            }
            kind => operations += kind.cost(),
        }
    }
    (loads, operations)
}
