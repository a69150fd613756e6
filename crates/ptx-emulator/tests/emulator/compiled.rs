//! PTX that NVRTC and Triton made from the sources in `fixtures`, against the same sums done on the host.

use std::sync::LazyLock;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use lanefold_ptx_emulator::{Allocation, Counters, FaultKind, Launch, LaunchError, Module, Traffic};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{parameters, shape};

static KERNELS: LazyLock<Module> = LazyLock::new(|| Module::parse(include_str!("../fixtures/kernels.ptx")).unwrap());

fn input<T: Pod>(values: &[T]) -> Allocation<'_> {
    Allocation::read_only(cast_slice(values))
}

fn in_place<T: Pod>(values: &mut [T]) -> Allocation<'_> {
    Allocation::writable(cast_slice_mut(values))
}

fn output<T: Pod>(values: &mut [T]) -> Allocation<'_> {
    Allocation::uninitialised(cast_slice_mut(values))
}

/// Runs a kernel whose parameters are the allocations and then `words`.
fn launch(name: &str, launch: Launch, allocations: &mut [Allocation], words: &[u32]) -> Result<Counters, LaunchError> {
    KERNELS.launch(name, &Launch { parameters: &parameters(allocations.len(), words), ..launch }, allocations)
}

fn fault_kind(result: Result<Counters, LaunchError>) -> Option<FaultKind> {
    match result {
        Ok(_) => None,
        Err(LaunchError::Fault(fault)) => Some(fault.kind),
        Err(error) => panic!("{error}"),
    }
}

fn ramp(length: usize) -> Vec<f32> {
    (0..length).map(|index| (index * 37 % 101) as f32 / 8.0).collect()
}

#[test]
fn axpy_pads_parameters_and_masks_its_tail() {
    let (x, mut y) = (ramp(400), vec![1f32; 400]);
    let parameters = [&3f32.to_le_bytes()[..], &[0; 4], &parameters(2, &[100])].concat();
    let launch = Launch { parameters: &parameters, ..shape(3, 48, 0) };
    KERNELS.launch("axpy", &launch, &mut [input(&x), in_place(&mut y)]).unwrap();
    assert_eq!(y, x.iter().map(|x| 3.0 * x + 1.0).collect::<Vec<_>>());
}

#[test]
fn sectors_follow_the_stride() {
    for (stride, sectors, bytes_used, efficiency) in
        [(0, 2, 8, 0.125), (1, 8, 256, 1.0), (2, 16, 256, 0.5), (9, 64, 256, 0.125)]
    {
        let (x, mut y) = (ramp(1024), [0f32; 64]);
        let counters = launch("gather_strided", shape(1, 64, 0), &mut [input(&x), output(&mut y)], &[stride]).unwrap();
        assert_eq!(counters.loads, Traffic { requests: 2, sectors, bytes_used });
        assert_eq!((counters.loads.efficiency(), counters.stores.efficiency()), (efficiency, 1.0));
        assert_eq!(y, std::array::from_fn(|index| x[index * stride as usize]));
    }
}

#[test]
fn allocations_remember_what_was_written() {
    let (mut x, mut y) = ([0f32; 64], [0f32; 64]);
    let source = ramp(64);
    let mut allocations = [input(&source), output(&mut x)];
    launch("gather_strided", shape(1, 40, 0), &mut allocations, &[1]).unwrap();
    let [_, partly_written] = allocations;
    assert_eq!(partly_written.first_uninitialised(), Some(160));
    let mut allocations = [partly_written, output(&mut y)];
    for (threads, expected) in [(40, None), (41, Some(FaultKind::UninitialisedMemory))] {
        assert_eq!(fault_kind(launch("gather_strided", shape(1, threads, 0), &mut allocations, &[1])), expected);
    }
}

fn check_softmax(rows: usize, columns: usize) -> Counters {
    let (x, mut y) = (ramp(rows * columns), vec![0f32; rows * columns]);
    let shape = Launch { dynamic_shared_bytes: 32, ..shape(rows as u32, 256, 1) };
    let counters = launch("softmax", shape, &mut [input(&x), output(&mut y)], &[columns as u32]).unwrap();
    for (x, y) in x.chunks(columns).zip(y.chunks(columns)) {
        let total: f64 = x.iter().map(|&x| f64::from(x).exp()).sum();
        assert!(x.iter().zip(y).all(|(&x, &y)| (f64::from(y) * total / f64::from(x).exp() - 1.0).abs() < 1e-6));
    }
    counters
}

#[test]
fn softmax_of_odd_rows() {
    check_softmax(3, 1001);
}

#[test]
fn softmax_of_a_million_elements() {
    let counters = check_softmax(256, 4096);
    assert_eq!((counters.loads.bytes_used, counters.loads.efficiency()), (12 << 20, 1.0));
}

#[test]
fn a_ticket_needs_both_fences() {
    let x = ramp(20 * 64);
    for (fences, expected) in [([1, 1], None), ([0, 1], Some(FaultKind::Race)), ([1, 0], Some(FaultKind::Race))] {
        for seed in 0..4 {
            let (mut partials, mut tickets, mut sum) = ([0f32; 20], [0u32], [0f32]);
            let mut allocations = [input(&x), output(&mut partials), in_place(&mut tickets), output(&mut sum)];
            assert_eq!(fault_kind(launch("ticket_sum", shape(20, 64, seed), &mut allocations, &fences)), expected);
            assert!(expected.is_some() || (sum, tickets) == ([x.iter().sum()], [0]));
        }
    }
}

#[test]
fn a_transpose_needs_its_barrier() {
    let (x, mut y) = ((0..1024).collect::<Vec<i16>>(), [0i16; 1024]);
    let shape = Launch { grid: [2, 2, 1], block: [16, 16, 1], ..Launch::default() };
    let unsynchronised = fault_kind(launch("transpose", shape, &mut [input(&x), output(&mut y)], &[0]));
    assert!(matches!(unsynchronised, Some(FaultKind::Race | FaultKind::UninitialisedMemory)));
    launch("transpose", shape, &mut [input(&x), output(&mut y)], &[1]).unwrap();
    assert_eq!(y, std::array::from_fn(|index| x[index % 32 * 32 + index / 32]));
}

#[test]
fn atomics_build_a_histogram() {
    let (x, mut counts) = ((0..500).map(|index| (index * index % 251) as u8).collect::<Vec<_>>(), [0u32; 16]);
    launch("histogram", shape(5, 100, 0), &mut [input(&x), in_place(&mut counts)], &[]).unwrap();
    assert_eq!(counts, std::array::from_fn(|bin| x.iter().filter(|&&x| usize::from(x) % 16 == bin).count() as u32));
}

#[test]
fn lanes_meet_again_after_loops_of_different_lengths() {
    let (seeds, mut y) = ((1..=32).collect::<Vec<u32>>(), [0i32; 32]);
    launch("collatz_scan", shape(1, 32, 0), &mut [input(&seeds), output(&mut y)], &[]).unwrap();
    let mut total = 0;
    for (lane, actual) in y.into_iter().enumerate() {
        let orbit = std::iter::successors(Some(lane + 1), |n| Some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 }));
        let visits = orbit.take_while(|&n| n != 1).filter(|n| n % 8 == lane % 8);
        total += visits.map(|n| [2, 3, 5, 7, 11, 13, 17][n % 7]).sum::<i32>();
        assert_eq!(actual, total);
    }
}

#[test]
fn generic_addresses_reach_either_space() {
    for (use_shared, store_sectors) in [(0, 16), (1, 8)] {
        let (mut x, mut spill) = ((0..64).collect::<Vec<i32>>(), [0i32; 64]);
        let counters =
            launch("reverse_through", shape(1, 64, 0), &mut [in_place(&mut x), output(&mut spill)], &[use_shared]);
        assert_eq!((x, counters.unwrap().stores.sectors), ((0..64).rev().collect(), store_sectors));
    }
}

#[test]
fn cudas_maths_library_keeps_its_accuracy() {
    let x: Vec<f32> = (1..=128).map(|index| (index * index) as f32 / 1000.0).collect();
    let (mut singles, mut doubles) = ([[0f32; 4]; 128], [[0f64; 3]; 128]);
    launch("maths", shape(1, 128, 0), &mut [input(&x), output(&mut singles), output(&mut doubles)], &[]).unwrap();
    for ((x, singles), doubles) in x.into_iter().map(f64::from).zip(singles).zip(doubles) {
        let close = |actual: f64, exact: f64, epsilon: f64| (actual - exact).abs() <= 2.0 * epsilon * exact.abs();
        for (actual, exact) in singles.into_iter().zip([x.ln(), x.tanh(), (x * 1048576.0).sin(), x.cbrt()]) {
            assert!(close(actual.into(), exact, f32::EPSILON.into()), "{x}: {actual} for {exact}");
        }
        for (actual, exact) in doubles.into_iter().zip([x.exp(), x.ln(), x.sqrt().recip()]) {
            assert!(close(actual, exact, f64::EPSILON), "{x}: {actual} for {exact}");
        }
    }
}

/// Runs a fixture whose parameters are the allocations and one extent. Its first line ends with its shared bytes.
fn launch_triton(text: &str, grid: [u32; 3], allocations: &mut [Allocation], extent: usize) {
    let shared_bytes = text.lines().next().unwrap().rsplit(' ').next().unwrap().trim_end_matches('.');
    let launch = Launch {
        grid,
        dynamic_shared_bytes: shared_bytes.parse().unwrap(),
        // Triton adds two scratch pointers, which these kernels do not use.
        parameters: &parameters(allocations.len(), &[extent as u32, 0, 0, 0, 0, 0]),
        ..shape(1, 64, 0)
    };
    let module = Module::parse(text).unwrap();
    module.launch(module.kernel_names().next().unwrap(), &launch, allocations).unwrap();
}

#[test]
fn tritons_row_reduction_is_exact() {
    const COLUMNS: usize = 1008;
    let mut random = SmallRng::seed_from_u64(3);
    let x: Vec<_> =
        (0..3 * COLUMNS).map(|_| f16::from_f32(random.random_range(-9.0..9.0f32).powi(3)).to_bits()).collect();
    let mut y = vec![0u16; x.len()];
    launch_triton(include_str!("../fixtures/centre.ptx"), [3, 1, 1], &mut [input(&x), output(&mut y)], COLUMNS);
    for (x, y) in x.chunks(COLUMNS).zip(y.chunks(COLUMNS)) {
        let row = x.iter().map(|&bits| f16::from_bits(bits).to_f32());
        let greatest = row.clone().fold(f32::MIN, f32::max);
        assert_eq!(y, row.map(|value| bf16::from_f32(value - greatest).to_bits()).collect::<Vec<_>>());
    }
}

/// Triton chose the fragment layouts, so exact products prove `mma` and both forms of `ldmatrix`.
#[test]
fn tritons_matmuls_are_exact() {
    // Not a multiple of the tile's 32, so the last copies are filled with zeros.
    const DEPTH: usize = 112;
    type Encode = fn(i8) -> Vec<u8>;
    let float_sum: fn(i32) -> u32 = |sum| (sum as f32).to_bits();
    let cases: [(&str, bool, Encode, _); 3] = [
        (include_str!("../fixtures/matmul_f16.ptx"), false, |x| f16::from(x).to_le_bytes().into(), float_sum),
        (include_str!("../fixtures/matmul_bf16.ptx"), true, |x| bf16::from(x).to_le_bytes().into(), float_sum),
        (include_str!("../fixtures/matmul_i8.ptx"), true, |x| x.to_le_bytes().into(), i32::cast_unsigned),
    ];
    let mut random = SmallRng::seed_from_u64(2);
    for (case, (text, b_transposed, encode, encode_sum)) in cases.into_iter().enumerate() {
        let [a, b] = [(); 2].map(|()| (0..64 * DEPTH).map(|_| random.random()).collect::<Vec<i8>>());
        let [a_bytes, b_bytes] = [&a, &b].map(|matrix| matrix.iter().copied().flat_map(encode).collect::<Vec<_>>());
        let mut c = [[0u32; 64]; 64];
        launch_triton(text, [2, 2, 1], &mut [input(&a_bytes), input(&b_bytes), output(&mut c)], DEPTH);
        for (row, column) in (0..64 * 64).map(|index| (index / 64, index % 64)) {
            let right = |k: usize| b[if b_transposed { column * DEPTH + k } else { k * 64 + column }];
            let sum = (0..DEPTH).map(|k| i32::from(a[row * DEPTH + k]) * i32::from(right(k))).sum();
            assert_eq!(c[row][column], encode_sum(sum), "case {case} at {row}, {column}");
        }
    }
}
