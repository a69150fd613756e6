//! Contractions on every CPU target, against the reference: each form of microkernel with ragged edges, every type
//! and layout, fused work on both sides, and forced schedules.

use half::bf16;
use lanefold::DType::{self, *};
use lanefold::check::{Data, check, seeded_inputs, varied_schedule};
use lanefold::{ErrorKind, Graph, Layout, Options, Overrides, Program, Schedule, Sharding, Target, compile};
use lanefold_graph::{Builder, Destination, NodeId, Result};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// How a tensor lies in memory.
#[derive(Clone, Copy, Debug)]
enum Lay {
    Rows,
    Columns,
    /// Every other element of every other row, backwards.
    Sparse,
    /// Contiguous along no axis, and too far apart to shuffle.
    Scattered,
    /// Rows of a matrix that is far wider, and larger than the caches.
    Far,
}
use Lay::*;

/// What is fused into a product.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fused {
    Nothing,
    InPlace,
    BiasGelu,
    /// The right factor is bytes with a scale for each column.
    Dequantise,
    /// The left factor is a quotient, which is not zero past the end of the sum.
    Quotient,
    /// One result is wider than the sum, and one is narrower and lies the other way.
    TwoResults,
}

#[derive(Clone, Debug)]
struct Case {
    subscripts: &'static str,
    /// The extent of each letter, in alphabetical order.
    extents: Vec<usize>,
    /// The factors and the result.
    dtypes: [DType; 3],
    lays: [Lay; 2],
    fused: Fused,
    /// Whether the left factor is the right one too.
    is_square: bool,
}

fn matmul([m, k, n]: [usize; 3], dtypes: [DType; 3], lays: [Lay; 2]) -> Case {
    Case { subscripts: "ab,bc->ac", extents: vec![m, k, n], dtypes, lays, fused: Fused::Nothing, is_square: false }
}

fn layout(dtype: DType, shape: &[usize], lay: Lay) -> Layout {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    if let Columns = lay {
        order.reverse();
    }
    let mut layout = Layout::dense(dtype, shape, &order);
    let step = match lay {
        Rows | Columns | Far => 1,
        Sparse => -2,
        Scattered => 5,
    };
    layout.strides.iter_mut().for_each(|stride| *stride *= step);
    if let Far = lay {
        layout.strides[0] *= 256;
    }
    layout
}

impl Case {
    fn graph(&self) -> Result<Graph> {
        let letters = self.subscripts.split([',', '-', '>']).filter(|letters| !letters.is_empty());
        let shape = |letters: &str| letters.bytes().map(|letter| self.extents[usize::from(letter - b'a')]).collect();
        let shapes: Vec<Vec<usize>> = letters.map(shape).collect();
        let ([left_type, right_type, dtype], mut b) = (self.dtypes, Builder::new());
        let input = |b: &mut Builder, dtype, shape: &[usize]| b.input(Layout::row_major(dtype, shape));
        let apply = |b: &mut Builder, name, x: NodeId, y: NodeId| b.elementwise(name, &[x.into(), y.into()]);

        let stored = if self.fused == Fused::Dequantise { I8 } else { right_type };
        let mut left = b.input(layout(left_type, &shapes[0], self.lays[0]))?;
        let mut right = b.input(layout(stored, &shapes[1], self.lays[1]))?;
        if self.is_square {
            right = left;
        } else if self.fused == Fused::Dequantise {
            let (numbers, scales) = (b.cast(right, right_type)?, input(&mut b, right_type, &shapes[1][1..])?);
            right = apply(&mut b, "multiply", numbers, scales)?;
        } else if self.fused == Fused::Quotient {
            let divisor = input(&mut b, left_type, &shapes[0])?;
            left = apply(&mut b, "divide", left, divisor)?;
        }
        let product = b.einsum(self.subscripts, &[left, right], Some(dtype))?;
        match self.fused {
            Fused::InPlace => {
                let earlier = input(&mut b, dtype, &shapes[2])?;
                let total = apply(&mut b, "add", earlier, product)?;
                b.output(total, Destination::Input(2))?;
            }
            Fused::BiasGelu => {
                let bias = input(&mut b, dtype, &shapes[2][1..])?;
                let biased = apply(&mut b, "add", product, bias)?;
                let activated = b.elementwise("gelu", &[biased.into()])?;
                b.output(activated, Destination::Fresh)?;
            }
            Fused::TwoResults => {
                let (wide, narrow) = if dtype.is_float() { (F64, BF16) } else { (I64, I8) };
                let wider = b.cast(product, wide)?;
                let narrower = b.cast(wider, narrow)?;
                b.output(wider, Destination::Fresh)?;
                b.output(narrower, Destination::Strided(layout(narrow, &shapes[2], Columns).strides))?;
            }
            _ => b.output(product, Destination::Fresh)?,
        }
        Ok(b.finish())
    }

    fn compile(&self, target: Target, forced: &Overrides) -> Result<Program> {
        compile(self.graph()?, &Options { target, schedule: Schedule::All(forced.clone()) })
    }

    fn explain(&self, forced: &Overrides) -> String {
        self.compile(Target::Cpu, forced).unwrap().explain().to_string()
    }

    /// Checks the case on small integers, which show a dropped element, and on numbers that round or wrap.
    fn check(&self, target: Target, forced: &Overrides) {
        let attempt = || {
            let program = self.compile(target.clone(), forced)?;
            [Data::Integers, Data::Normal].into_iter().try_for_each(|data| {
                let inputs = seeded_inputs(program.graph(), data, 1)?;
                check(&program, &inputs)?.into_result("cargo test -p lanefold --test contraction").map(drop)
            })
        };
        attempt().unwrap_or_else(|error| panic!("{self:?} on {target} with {forced:?}:\n{error}"));
    }
}

/// Checks each case on the best target, and deals them out among the others.
fn check_all(cases: impl IntoIterator<Item = (Case, Overrides)>) {
    let mut targets = vec![Target::Avx512, Target::Avx2, Target::Portable];
    targets.retain(|target| target.limits().is_ok());
    for (number, (case, forced)) in cases.into_iter().enumerate() {
        case.check(targets[0].clone(), &forced);
        if let Some(other) = targets[1..].get(number % 7) {
            case.check(other.clone(), &forced);
        }
    }
}

fn by_default(case: Case) -> (Case, Overrides) {
    (case, Overrides::default())
}

const TYPES: [[DType; 3]; 16] = [
    [F32, F32, F32],
    [F64, F64, F64],
    [F32, F32, F64],
    [F16, F16, F16],
    [BF16, BF16, BF16],
    [BF16, BF16, F32],
    [I8, I8, I32],
    [U8, I8, I32],
    [I8, U8, I32],
    [U8, U8, I32],
    [I8, I8, I8],
    [I16, I16, I32],
    [U16, U16, U16],
    [I32, I32, I32],
    [I64, I64, I64],
    [Bool, Bool, Bool],
];
const LAYS: [[Lay; 2]; 4] = [[Rows, Rows], [Rows, Columns], [Columns, Rows], [Columns, Columns]];

#[test]
fn every_type_in_every_orientation() {
    let cases = TYPES.into_iter().enumerate().flat_map(|(number, dtypes)| {
        let full = [number, number + 3].map(|lays| matmul([31, 71, 83], dtypes, LAYS[lays % 4]));
        full.into_iter().chain(LAYS[..2].iter().map(move |&lays| matmul([3, 203, 45], dtypes, lays)))
    });
    check_all(cases.map(by_default));
}

#[test]
fn shapes_at_the_edges_of_each_form() {
    let shapes =
        [[1, 10, 10], [10, 10, 1], [2, 2, 2], [15, 37, 7], [70, 300, 3], [13, 1100, 40], [2, 9001, 3], [9, 50, 700]];
    let types = [[F32; 3], [BF16, BF16, F32], [I8, I8, I32]];
    let cases = shapes.into_iter().enumerate().flat_map(|(number, shape)| {
        LAYS.into_iter().enumerate().map(move |(at, lays)| matmul(shape, types[(number + at) % 3], lays))
    });
    check_all(cases.map(by_default));
}

#[test]
fn few_rows_against_weights_that_are_streamed() {
    let cases = [(2, [BF16; 3]), (18, [BF16, BF16, F32]), (1, [I8, I8, I32]), (9, [U8, U8, I32])];
    check_all(cases.map(|(rows, dtypes)| by_default(matmul([rows, 70, 37], dtypes, [Rows, Far]))));
}

#[test]
fn strided_factors_and_many_axes() {
    let strided = [[Sparse, Rows], [Rows, Sparse], [Scattered, Scattered]];
    let strided =
        [[F32; 3], [U8, U8, I32]].into_iter().flat_map(|it| strided.map(|lays| matmul([9, 21, 19], it, lays)));
    let einsums: [(_, &[usize]); 7] = [
        ("abc,acd->abd", &[3, 9, 11, 17]),
        ("abc,acd->abd", &[200, 3, 3, 3]),
        ("abc,dce->adbe", &[2, 7, 9, 3, 10]),
        ("abc,cbd->ad", &[9, 13, 40, 18]),
        ("abc,cbd->ad", &[2, 90, 70, 3]),
        ("abc,bd->adc", &[3, 33, 20, 5]),
        ("abc,ac->ab", &[4, 9, 65]),
    ];
    let einsums = einsums.into_iter().flat_map(|(subscripts, extents)| {
        [[F32; 3], [I8, I8, I32]].map(|dtypes| Case {
            subscripts,
            extents: extents.into(),
            ..matmul([0; 3], dtypes, LAYS[0])
        })
    });
    check_all(strided.chain(einsums).map(by_default));
}

#[test]
fn factors_that_lie_along_the_batch() {
    let shapes: [&[usize]; 4] = [&[21, 19, 11, 17], &[5, 70, 9, 3], &[37, 1, 600, 67], &[9, 3, 5, 4]];
    let types = [[F32; 3], [F64; 3], [BF16; 3], [I8, I8, I32]];
    let cases = shapes.into_iter().enumerate().flat_map(|(number, extents)| {
        LAYS[1..].iter().enumerate().map(move |(at, &lays)| Case {
            subscripts: "abc,acd->abd",
            extents: extents.into(),
            ..matmul([0; 3], types[(number + at) % 4], lays)
        })
    });
    let cases: Vec<Case> = cases.collect();
    assert!(cases[0].explain(&Overrides::default()).contains("transpose b1"));
    check_all(cases.into_iter().map(by_default));
}

#[test]
fn a_matrix_times_its_transpose_is_computed_once() {
    let none = Overrides::default;
    let kinds = [
        ([F32; 3], Rows, Fused::Nothing, none()),
        ([F64; 3], Columns, Fused::BiasGelu, none()),
        ([BF16; 3], Columns, Fused::Nothing, Overrides { split: Some(3), ..none() }),
        ([I8, I8, I32], Rows, Fused::TwoResults, Overrides { tile: Some(vec![10, 23, 16]), ..none() }),
        ([F32; 3], Rows, Fused::InPlace, none()),
    ];
    check_all(kinds.map(|(dtypes, lay, fused, forced)| {
        let case = Case { subscripts: "ab,cb->ac", fused, is_square: true, ..matmul([101, 67, 101], dtypes, [lay; 2]) };
        assert_eq!(case.explain(&forced).contains("triangle"), fused != Fused::InPlace, "{case:?}");
        (case, forced)
    }));
}

#[test]
fn work_fuses_into_the_factors_and_the_result() {
    let kinds = [
        (Fused::InPlace, [F32; 3]),
        (Fused::InPlace, [I8, I8, I32]),
        (Fused::BiasGelu, [F32; 3]),
        (Fused::Dequantise, [F32; 3]),
        (Fused::Dequantise, [BF16; 3]),
        (Fused::Quotient, [F32; 3]),
        (Fused::TwoResults, [U8, I8, I32]),
    ];
    let shapes = [([20, 37, 35], LAYS[0]), ([2, 75, 21], LAYS[1]), ([7, 900, 18], LAYS[0])];
    let cases: Vec<Case> = (kinds.into_iter())
        .flat_map(|(fused, dtypes)| shapes.map(|(shape, lays)| Case { fused, ..matmul(shape, dtypes, lays) }))
        .collect();
    for case in &cases {
        let plan = case.compile(Target::Cpu, &Overrides::default()).unwrap().explain();
        assert_eq!(plan.kernels.len(), 1, "{case:?}");
    }
    check_all(cases.into_iter().map(by_default));
}

#[test]
fn forced_schedules_are_followed() {
    let none = Overrides::default;
    let schedules = [
        (Overrides { tile: Some(vec![8, 16, 4]), ..none() }, "tile = [8, 16, 4]"),
        (Overrides { tile: Some(vec![5, 3, 7]), ..none() }, "tile = [5, 3, 7]"),
        (Overrides { tile: Some(vec![0, 0, 0]), ..none() }, "tile = [19, 41, 81]"),
        (Overrides { split: Some(3), tile: Some(vec![1, 0, 10]), ..none() }, "split = 3"),
        (Overrides { vector_width: Some(1), ..none() }, "vector_width = 1"),
        (Overrides { vector_width: Some(32), unroll: Some(1), ..none() }, "vector_width = 32"),
        (Overrides { unroll: Some(3), ..none() }, "unroll = 3"),
        (Overrides { sharding: Some(Sharding::Width), ..none() }, "tile = [19, 21, 81]"),
        (Overrides { sharding: Some(Sharding::Height), ..none() }, "tile = [10, 41, 81]"),
    ];
    let mut cases = Vec::new();
    for (forced, shown) in schedules {
        for (dtypes, lays) in [([F32; 3], LAYS[0]), ([I8, I8, I32], LAYS[1])] {
            let case = matmul([19, 81, 41], dtypes, lays);
            let plan = case.explain(&forced);
            assert!(plan.contains(shown), "{forced:?} gave\n{plan}");
            cases.push((case, forced.clone()));
        }
    }
    let as_m_n_k = Overrides { tile: Some(vec![4, 8, 16]), ..none() };
    let batch = Case { subscripts: "abc,acd->abd", extents: vec![3, 9, 20, 17], ..cases[0].0.clone() };
    let fewer_axes = [[1, 40, 30], [9, 1, 30], [9, 0, 30]].map(|shape| matmul(shape, [F32; 3], LAYS[0]));
    cases.extend(fewer_axes.into_iter().chain([batch]).map(|case| (case, as_m_n_k.clone())));
    check_all(cases);
}

#[test]
fn a_schedule_that_would_lose_accuracy_is_refused() {
    let forced = Overrides { split: Some(1), tile: Some(vec![0, 0, 1]), ..Overrides::default() };
    let error = matmul([2, 100_000, 2], [F32; 3], LAYS[0]).compile(Target::Cpu, &forced).err().unwrap();
    assert_eq!(error.kind, ErrorKind::Schedule);
    assert!(error.to_string().contains("split=1 adds 100000 blocks in a row"), "{error}");
}

#[test]
fn a_long_sum_of_ones_does_not_stick() {
    // The factors are two elements each, repeated along the sum.
    let length = 3 << 23;
    let mut b = Builder::new();
    let factors = [([2, length], [1, 0]), ([length, 2], [0, 1])].map(|(shape, steps)| {
        let mut layout = Layout::row_major(F32, &[2]);
        let unit = layout.strides[0];
        (layout.shape, layout.strides) = (shape[..].into(), steps.iter().map(|step| step * unit).collect());
        b.input(layout).unwrap()
    });
    let product = b.matmul(factors[0], factors[1], None).unwrap();
    b.output(product, Destination::Strided(Layout::row_major(F32, &[2, 2]).strides)).unwrap();
    let program = compile(b.finish(), &Options::default()).unwrap();
    let (mut ones, mut sums) = ([1f32; 2], [0f32; 4]);
    let inputs = [ones.as_mut_ptr().cast(); 2];
    // SAFETY: both inputs span the two ones, which are only read, and the output spans the four sums.
    unsafe { program.run(&inputs, &[sums.as_mut_ptr().cast()], lanefold::pool()) }.unwrap();
    assert_eq!(sums, [length as f32; 4]);
}

#[test]
fn bf16_that_is_cast_to_f32_keeps_its_subnormals() {
    const SIDE: usize = 32;
    let mut b = Builder::new();
    let [left, right] = [0, 1].map(|_| {
        let factor = b.input(Layout::row_major(BF16, &[SIDE; 2])).unwrap();
        b.cast(factor, F32).unwrap()
    });
    let product = b.matmul(left, right, None).unwrap();
    b.output(product, Destination::Strided(Layout::row_major(F32, &[SIDE; 2]).strides)).unwrap();
    let program = compile(b.finish(), &Options::default()).unwrap();
    let mut factors = [bf16::MIN_POSITIVE_SUBNORMAL, bf16::ONE].map(|element| [element; SIDE * SIDE]);
    let (inputs, mut sums) = (factors.each_mut().map(|it| it.as_mut_ptr().cast()), [0f32; SIDE * SIDE]);
    // SAFETY: each buffer holds the whole of its matrix.
    unsafe { program.run(&inputs, &[sums.as_mut_ptr().cast()], lanefold::pool()) }.unwrap();
    assert_eq!(sums, [SIDE as f32 * bf16::MIN_POSITIVE_SUBNORMAL.to_f32(); SIDE * SIDE]);
}

#[test]
#[ignore = "takes a minute"]
fn random_products_under_random_schedules() {
    let lays = [Rows, Rows, Rows, Columns, Columns, Columns, Sparse, Scattered, Far];
    let kinds = [Fused::Nothing, Fused::Nothing, Fused::InPlace, Fused::BiasGelu, Fused::Dequantise, Fused::TwoResults];
    let cases = (0..600).filter_map(|seed| {
        let random = &mut SmallRng::seed_from_u64(seed);
        let subscripts =
            *["ab,bc->ac", "ab,bc->ac", "ab,bc->ca", "dab,dbc->dac", "dab,bc->adc", "adb,bdc->ac"].choose(random)?;
        let extents = [70f64, 1500.0, 130.0, 4.0].map(|most| most.powf(random.random()).round() as usize).into();
        let dtypes = *TYPES[..14].choose(random)?;
        let fused = Some(*kinds.choose(random)?).filter(|_| dtypes[0].is_float()).unwrap_or(Fused::InPlace);
        let case = Case {
            subscripts,
            extents,
            fused,
            ..matmul([0; 3], dtypes, [*lays[..8].choose(random)?, *lays.choose(random)?])
        };
        let program = case.compile(Target::Cpu, &Overrides::default()).unwrap();
        let forced = match varied_schedule(&program, seed) {
            Schedule::Each(mut each) if each.len() == 1 && seed % 2 == 1 => each.pop()?,
            _ => Overrides::default(),
        };
        case.compile(Target::Cpu, &forced).is_ok().then_some((case, forced))
    });
    check_all(cases);
}
