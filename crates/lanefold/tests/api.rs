//! The Rust front end, used as a caller would.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;

use half::{bf16, f16};
use lanefold::DType::*;
use lanefold::{
    Array, ErrorKind, Function, Item, MAX_SIGNATURES, OwnPool, Result, Schedule, Strided, StridedMut, Tensor, Window,
    jit, keepdims, math, over, step,
};

/// Counts each thread's allocations.
struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn counting(length: usize) -> Vec<f32> {
    (0..length).map(|at| at as f32).collect()
}

/// A function of one tensor, and how often it has been traced.
fn counted(body: fn(Tensor) -> Tensor) -> (Function<1>, impl Fn() -> usize) {
    let traces = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&traces);
    let function = jit(move |[x]| {
        traces.fetch_add(1, Relaxed);
        body(x)
    });
    (function, move || seen.load(Relaxed))
}

#[test]
fn operations_give_numpys_values() -> Result<()> {
    type Case = (fn(Tensor) -> Tensor, &'static [f32]);
    // The input is [[0, 1, 2], [3, 4, 5]].
    let cases: &[Case] = &[
        (|x| (1 - x) * 2.0 / 4 + -x % 2, &[0.5, 1.0, -0.5, 0.0, -1.5, -1.0]),
        (|x| ((1 << x.astype(I32)) & !x.astype(I32) ^ 1).astype(F32), &[0.0, 3.0, 5.0, 9.0, 17.0, 33.0]),
        (|x| math::pow(2, x).clip(2, 8.5), &[2.0, 2.0, 4.0, 8.0, 8.5, 8.5]),
        (|x| lanefold::r#where(x.greater(2), x, -1), &[-1.0, -1.0, -1.0, 3.0, 4.0, 5.0]),
        (|x| x - x.mean(keepdims(-1)), &[-1.0, 0.0, 1.0, -1.0, 0.0, 1.0]),
        (|x| x.var(over(1).correction(1.0)) + x.sum(..) / x.extent(-1), &[6.0, 6.0]),
        (|x| x.argmax([0, 1]).astype(F32), &[5.0]),
        (|x| x.slice((.., ..2)).layer_norm(None, None, 0), &[-1.0, 1.0, -1.0, 1.0]),
        (|x| x.ones_like().softmax(0), &[0.5; 6]),
        (|x| x.t().reshape(-1).flip(..), &[5.0, 2.0, 4.0, 1.0, 3.0, 0.0]),
        (|x| x.slice((-1, Item::NewAxis, step(.., -2))).broadcast_to([2, 2]), &[5.0, 3.0, 5.0, 3.0]),
        (|x| x.assign((.., 1..), 9), &[0.0, 9.0, 9.0, 3.0, 9.0, 9.0]),
        (|x| x.take(lanefold::constant(&[2i64, 0]), 1), &[2.0, 0.0, 5.0, 3.0]),
        (|x| x.slice(0).pad(&[(1, 0)], 7), &[7.0, 0.0, 1.0, 2.0]),
        (|x| lanefold::stack(&[x.slice(1), lanefold::arange(0, 6, 2, F32)], 1), &[3.0, 0.0, 4.0, 2.0, 5.0, 4.0]),
        (|x| lanefold::concat(&[x.max(1), lanefold::zeros(1, F32)], 0), &[2.0, 5.0, 0.0]),
        (|x| x.matmul(x.mt()), &[5.0, 14.0, 14.0, 50.0]),
        (|x| lanefold::einsum("ij,ij->j", &[x, x]), &[9.0, 17.0, 29.0]),
        (|x| x.max_pool1d(Window::new(2).padding(1)), &[0.0, 2.0, 3.0, 5.0]),
        (|x| x.expand_dims(0).avg_pool2d([2, 1]), &[1.5, 2.5, 3.5]),
    ];
    let data = counting(6);
    let x = Strided::new(&data, [2, 3])?;
    for (at, &(body, expected)) in cases.iter().enumerate() {
        assert_eq!(jit(move |[x]| body(x)).call::<Vec<f32>>([&x]).as_deref(), Ok(expected), "case {at}");
    }
    Ok(())
}

#[test]
fn results_take_the_type_that_the_caller_names() -> Result<()> {
    let data = [1.0, 5.0, 2.0, 0.5].map(f16::from_f32);
    let columns = Strided::with_strides(&data, [2, 2], [1, 2], 0)?;
    let f = jit(|[x]| [x * 2, x * 2, x.astype(BF16).max(0), x.argmax(..)]);
    let (array, row_major, greatest, position): (Array<f16>, Vec<f16>, Vec<bf16>, i64) = f.call([&columns])?;
    assert_eq!((array.shape(), array.strides(), array[[1, 0]]), (&[2, 2][..], &[1, 2][..], f16::from_f32(10.0)));
    assert_eq!(array.get(&[2, 0]), None);
    assert_eq!(row_major, [2.0, 4.0, 10.0, 1.0].map(f16::from_f32));
    assert_eq!((greatest, position), ([5.0, 2.0].map(bf16::from_f32).to_vec(), 2));
    let [low, high]: [f16; 2] = jit(|[x]| [x.min(..), x.max(..)]).call([&array])?;
    assert_eq!((low.to_f32(), high.to_f32()), (1.0, 10.0));
    Ok(())
}

#[test]
fn any_strides_are_read_and_only_the_destination_is_written() -> Result<()> {
    let (data, mut memory) = (counting(5), [-1.0f32; 9]);
    let backwards = Strided::with_strides(&data, [2, 2], [0, -3], 4)?;
    let mut gapped = StridedMut::with_strides(&mut memory, [2, 2], [-4, 2], 5)?;
    jit(|[x]| x + 1).call_into([&backwards], [&mut gapped])?;
    assert_eq!(memory, [-1.0, 5.0, -1.0, 2.0, -1.0, 5.0, -1.0, 2.0, -1.0]);

    let empty = Strided::with_strides(&data, [0, 2], [isize::MAX, isize::MIN], usize::MAX)?;
    assert_eq!(jit(|[x]| x.sum(0)).call::<Vec<f32>>([&empty])?, [0.0; 2]);
    Ok(())
}

#[test]
fn geometry_that_could_be_unsound_is_refused() {
    let mut data = [0u8; 6];
    let outside: [(&[usize], &[isize], usize); 6] = [
        (&[2, 3], &[3, 1], 1),
        (&[2], &[-1], 0),
        (&[], &[], 6),
        (&[2, 3], &[1], 0),
        (&[3], &[isize::MIN], 0),
        (&[usize::MAX, 2], &[1, 2], 0),
    ];
    for (shape, strides, offset) in outside {
        assert!(Strided::with_strides(&data, shape, strides, offset).is_err(), "{shape:?} {strides:?}");
        assert!(StridedMut::with_strides(&mut data, shape, strides, offset).is_err(), "{shape:?} {strides:?}");
    }
    for strides in [[0, 1], [1, 1], [2, -1]] {
        assert!(Strided::with_strides(&data, [2, 3], strides, 2).is_ok());
        assert!(StridedMut::with_strides(&mut data, [2, 3], strides, 2).is_err(), "{strides:?}");
    }
    assert!(Strided::new(&data, [usize::MAX / 2 + 4, 2]).is_err());
    for extent in [1 << 50, usize::MAX] {
        let vast = Strided::with_strides(&data, [extent], [0], 0).unwrap();
        let increment = jit(|[x]| x + 1);
        let errors = [increment.call::<Vec<u8>>([&vast]).err(), increment.call::<lanefold::Array<u8>>([&vast]).err()];
        for error in errors.map(Option::unwrap) {
            assert!(error.kind == ErrorKind::Memory && error.message.contains(&format!("({extent},)")), "{error}");
        }
    }
}

#[test]
fn updates_in_place_match_separate_memory() -> Result<()> {
    let (mut x, mut total) = (counting(100), 0.0f32);
    jit(|[x, total, step]| [x.flip(0) + x + step, total + x.sum(0)]).update([&mut x, &mut total], [&1.0f32])?;
    assert_eq!((x, total), (vec![100.0; 100], 4950.0));
    Ok(())
}

#[test]
fn the_first_error_comes_back_from_the_call() {
    static LEAKED: OnceLock<Tensor> = OnceLock::new();
    type Case = (fn(Tensor) -> Tensor, &'static str);
    let cases: [Case; 7] = [
        (|x| (x + x.slice(1..)).sum(7), "add: shapes (3,) and (2,) cannot be broadcast together"),
        (|x| x / x.sum(1).shape()[0], "sum: axis 1 is out of bounds for shape (3,) of rank 1"),
        (|x| x.broadcast_to(-1), "broadcast_to: shape (-1,) has a negative extent"),
        (|x| x.take(x.astype(I64) + 1, 0), "take: index 3 is out of bounds for an axis with size 3"),
        (|x| x.astype(F64), "call: result 0 is float64[3], but its destination holds float32"),
        (|x| LEAKED.get_or_init(|| x).slice(1..), "call: result 0 is float32[2], but its destination has shape [3]"),
        (|x| x + *LEAKED.wait(), "jit: a tensor was used outside the call or the thread that made it"),
    ];
    for (body, expected) in cases {
        let error = jit(move |[x]| body(x)).call_into([&counting(3)], [&mut [0.0f32; 3]]).unwrap_err();
        assert_eq!(error.message, expected);
    }
    let error = jit(|[x]| x).call::<f32>([&counting(3)]).unwrap_err();
    assert_eq!(error.message, "call: a result of shape (3,) cannot be returned with rank 0");
}

#[test]
fn each_signature_is_traced_once_until_it_is_the_oldest_of_too_many() -> Result<()> {
    let (f, traces) = counted(|x| x.slice(0));
    let data = counting(MAX_SIGNATURES + 2);
    let first_of = |length: usize| f.call::<f32>([&&data[..length]]);
    for length in 2..MAX_SIGNATURES + 2 {
        first_of(length)?;
        first_of(1)?;
    }
    assert_eq!(traces(), MAX_SIGNATURES + 1);
    first_of(2)?;
    assert_eq!(traces(), MAX_SIGNATURES + 2);
    Ok(())
}

#[test]
fn a_repeated_call_into_the_callers_memory_allocates_nothing() -> Result<()> {
    let f = jit(|[x]| x.softmax(-1) - x.mean(0));
    for shape in [&[3, 5][..], &[2, 2, 2, 2, 3], &[300, 1000]] {
        let data = counting(shape.iter().product());
        let mut result = data.clone();
        let mut call = || {
            f.call_into([&Strided::new(&data, shape)?], [&mut result])?;
            f.update([&mut StridedMut::new(&mut result, shape)?], [])
        };
        call()?;
        call()?;
        let before = ALLOCATIONS.get();
        call()?;
        assert_eq!(ALLOCATIONS.get(), before, "{shape:?}");
    }
    Ok(())
}

#[test]
fn threads_share_a_function_and_it_can_run_on_their_pool() {
    static BROADCASTS: AtomicUsize = AtomicUsize::new(0);
    let own = OwnPool::new(2, |work| {
        BROADCASTS.fetch_add(1, Relaxed);
        thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(work)));
    });
    let f = Arc::new(jit(|[x]| x.sum(..)).executor(Arc::new(own)));
    let callers = [1, 2, 3].map(|value: i32| {
        let f = Arc::clone(&f);
        thread::spawn(move || assert_eq!(f.call::<i64>([&vec![value; 1 << 21]]), Ok(i64::from(value) << 21)))
    });
    callers.into_iter().for_each(|caller| caller.join().unwrap());
    assert!(BROADCASTS.load(Relaxed) >= 3);
}

#[test]
fn functions_nest_explain_and_check_on_every_target() -> Result<()> {
    let data = counting(120);
    let x = Strided::with_strides(&data, [3, 20], [-40, 2], 80)?;
    for target in lanefold::targets() {
        let (softmax, total) = (jit(|[x]| x.softmax(-1)), jit(|[x]| x.sum(0)));
        let f = jit(move |[x]| softmax.apply([x])[0] / total.call::<i64>([&[1, 2]]).unwrap()).target(target);
        assert_eq!(f.explain([&x])?.kernels.len(), 1);
        f.check([&x])?;
    }
    let forced = jit(|[x]| x + 1).schedule(Schedule::from_json(r#"{"vector_width": 3}"#)?);
    assert_eq!(forced.call::<Vec<f32>>([&x]).unwrap_err().kind, ErrorKind::Schedule);
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_arrays_go_in_and_come_out() -> Result<()> {
    use ndarray::{Array1, Array2, ArrayD, array, s};
    let (x, twice) = (array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], jit(|[x]| x * 2));
    let transposed: Array2<f64> = twice.call([&x.t()])?;
    assert_eq!((transposed.strides(), &transposed), (&[1, 3][..], &(&x.t() * 2.0)));
    assert_eq!(twice.call::<Array<f64>>([&x.t()])?.view(), transposed.into_dyn());
    assert_eq!(twice.call::<ArrayD<f64>>([&x.slice(s![..0, ..])])?.shape(), [0, 3]);
    assert_eq!(twice.call::<Array1<f64>>([&x]).unwrap_err().kind, ErrorKind::Value);

    let shared = x.to_shared();
    let mut written = shared.clone();
    twice.update([&mut written], [])?;
    twice.call_into([&x.slice(s![0, ..;-1])], [&mut written.row_mut(1)])?;
    assert_eq!((written.view(), shared.view()), (array![[2.0, 4.0, 6.0], [6.0, 4.0, 2.0]].view(), x.view()));
    Ok(())
}
