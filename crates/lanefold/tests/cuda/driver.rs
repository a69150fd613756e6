//! The `cuda` target against a stand-in for the driver. That is loaded once for a process, so each test runs in its own.

#![cfg(target_os = "linux")]

use std::process::Command;
use std::ptr;

use lanefold::DType::*;
use lanefold::check::{Data, check, seeded_inputs};
use lanefold::cuda::{self, Device, Input, Memory, Stream};
use lanefold::{DeviceArray, ErrorKind, Strided, Target, jit};

use crate::graphs::Op::*;
use crate::graphs::{dense, forced, graph, program};

const MARK: &str = "LANEFOLD_MOCK_DRIVER";

/// Whether this process has the stand-in. If not, runs the calling test in one that has, for each of `settings`.
fn has_mock(settings: &[(&str, &str)]) -> bool {
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let (this, folder) = (std::env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(this.with_file_name("liblanefold_mock_driver.so"), folder.path().join("libcuda.so"))
        .unwrap();
    for &(name, value) in settings {
        let mut command = Command::new(&this);
        command.args(["--exact", std::thread::current().name().unwrap()]).env(name, value).env(MARK, value);
        let output = command.env("LD_LIBRARY_PATH", folder.path()).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(text.contains("1 passed"), "{text}");
    }
    false
}

const USUAL: &[(&str, &str)] = &[("MOCK_CAPABILITY", "86")];

/// Calls one of the stand-in's own functions.
fn mock(name: &std::ffi::CStr, stream: usize) {
    // SAFETY: the library is loaded, and these functions take at most one integer.
    unsafe {
        let symbol = libc::dlsym(libc::dlopen(c"libcuda.so".as_ptr(), libc::RTLD_NOW), name.as_ptr());
        assert_eq!(
            std::mem::transmute::<*mut libc::c_void, extern "C" fn(usize) -> u32>(symbol)(stream),
            0,
            "{name:?}"
        );
    }
}

#[test]
fn with_no_driver_the_error_says_so() {
    if let Err(error) = Target::Cuda.limits() {
        assert!(error.kind == ErrorKind::Target && !lanefold::targets().contains(&Target::Cuda), "{error}");
        assert_eq!(DeviceArray::from_host(&1.0f32).unwrap_err(), error);
    }
}

#[test]
fn an_old_card_or_driver_is_refused_by_name() {
    if has_mock(&[("MOCK_CAPABILITY", "75"), ("MOCK_DRIVER_VERSION", "11020")]) {
        let expected = if std::env::var(MARK).unwrap() == "75" { "sm_75, and sm_80" } else { "CUDA 11.2, and 11.4" };
        assert!(Target::Cuda.limits().unwrap_err().message.contains(expected));
    }
}

#[test]
fn host_memory_is_copied_over_and_back() {
    if !has_mock(USUAL) {
        return;
    }
    for (op, inputs, schedule) in crate::emulated::cases().into_iter().step_by(4) {
        let program = program(Target::Cuda, graph(op, &inputs), &forced(schedule)).unwrap();
        let verdict = check(&program, &seeded_inputs(program.graph(), Data::Integers, 1).unwrap());
        verdict.and_then(|it| it.into_result("")).unwrap_or_else(|error| panic!("{op:?} {inputs:?}: {error}"));
    }
    let (double, mut pairs) =
        (jit(|[x]| x + lanefold::constant(&[1.0f32, 2.0, 3.0])).target(Target::Cuda), [0.0f32; 6]);
    let reversed = Strided::with_strides(&[10.0f32, 20.0, 30.0], [3], [-1], 2).unwrap();
    double.call_into([&reversed], [&mut lanefold::StridedMut::with_strides(&mut pairs, [3], [2], 1).unwrap()]).unwrap();
    assert_eq!(pairs, [0.0, 31.0, 0.0, 22.0, 0.0, 13.0]);
    let take = jit(|[x, at]| x.take(at, 0)).target(Target::Cuda);
    assert_eq!(take.call::<Vec<i32>>([&[1, 2], &[0i64, 9]]).unwrap_err().kind, ErrorKind::Index);
}

#[test]
fn device_arrays_stay_there_and_a_bad_index_is_reported_later() {
    if !has_mock(USUAL) {
        return;
    }
    let upload = |host: &dyn lanefold::Input| DeviceArray::from_host(host).unwrap();
    let (take, values) = (jit(|[x, at]| x.take(at, 0) * 2).target(Target::Cuda), upload(&[5i32, 6, 7]));
    let [mut doubled] = take.launch([&values, &upload(&[2i64, 0])]).unwrap();
    assert_eq!(doubled.to_vec::<i32>().unwrap(), [14, 10]);
    assert_eq!(doubled.to_vec::<f32>().unwrap_err().kind, ErrorKind::Type);

    let outside = upload(&[1i64, 3]);
    take.launch_into([&values, &outside], [&mut doubled]).unwrap();
    assert!(doubled.to_vec::<i32>().unwrap_err().message.contains("index 3 is out of bounds for an axis with size 3"));
    assert_eq!(doubled.to_vec::<i32>().unwrap(), [12, 10]);
    assert_eq!(jit(|[x]| x + 1).launch([&values]).unwrap_err().kind, ErrorKind::Target);
}

#[test]
fn a_first_launch_can_be_captured_and_replayed() {
    if !has_mock(USUAL) {
        return;
    }
    let (device, handle) = (Device::current().unwrap(), 7);
    let mut b = lanefold_graph::Builder::new();
    let [x, scale] = [&[4096][..], &[]].map(|shape| b.input(dense(F32, shape)).unwrap());
    let weights =
        b.literal(F32, &[4096], (0..4096).flat_map(|at| ((at % 2) as f32).to_le_bytes()).collect::<Vec<u8>>()).unwrap();
    let product =
        [scale, weights].into_iter().fold(x, |x, y| b.elementwise("multiply", &[x.into(), y.into()]).unwrap());
    let sum = b.reduce(lanefold_graph::Reducer::Sum, product, &[0]).unwrap();
    b.output(sum, lanefold_graph::Destination::Fresh).unwrap();
    let program = program(Target::Cuda, b.finish(), &forced(r#""split": 4"#)).unwrap();
    let input = Memory::holding(device, 4, bytemuck::cast_slice(&[1.5f32; 4096])).unwrap();
    let output = Memory::holding(device, 0, &[0; 4]).unwrap();
    let result = || {
        let mut bytes = [0; 4];
        output.read(0, &mut bytes).map(|()| f32::from_le_bytes(bytes)).unwrap()
    };

    mock(c"mockBeginCapture", handle);
    let inputs = [Input::Address(input.address() + 4), Input::Scalar(2f32.to_bits().into())];
    // SAFETY: the stand-in takes any number as a stream, and the memory has the program's layouts.
    unsafe {
        program.launch(&inputs, &[output.address()], Stream::borrow(device, ptr::without_provenance_mut(handle)))
    }
    .unwrap();
    mock(c"mockEndCapture", handle);
    assert_eq!(result(), 0.0);
    mock(c"mockReplay", handle);
    assert_eq!(result(), 6144.0);
}

#[test]
fn failures_of_the_driver_are_errors() {
    if !has_mock(USUAL) {
        return;
    }
    let device = Device::current().unwrap();
    assert_eq!(Memory::new(device, 1 << 40).unwrap_err().kind, ErrorKind::Memory);
    assert_eq!(Device::get(3).unwrap_err().kind, ErrorKind::Target);
    let original = || program(Target::Cuda, graph(Multiply(F32), &vec![dense(F32, &[100]); 2]), &forced("")).unwrap();
    // SAFETY: the stand-in runs kernels in the emulator.
    let edited = |from, to| unsafe { original().with_source(&original().explain().code().replace(from, to)) };
    let error = edited("mul.rn.f32", "frobnicate").err().unwrap();
    assert!(error.message.contains("cannot compile PTX") && error.message.contains("frobnicate"), "{error}");

    let inputs = seeded_inputs(original().graph(), Data::Normal, 0).unwrap();
    let error = check(&edited("ret;", "trap;").unwrap(), &inputs).unwrap_err();
    assert!(error.message.contains("launch failure"), "{error}");
    assert!(cuda::synchronize(device.stream()).is_err());
}
