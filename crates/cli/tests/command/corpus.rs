//! Whole files pass `check`: the reader's own, and those of other projects where they are at hand.

use std::path::{Path, PathBuf};

use crate::Folder;

/// Files that take seconds in an unoptimised build. `LANEFOLD_HEAVY=1` checks them too.
const HEAVY: [&str; 1] = ["matmul_elem_2.mlir"];

fn mlir_files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "mlir")).collect()
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(path.to_str().unwrap()).unwrap().into()
}

fn check_all(files: &[PathBuf], target: &str) {
    let files: Vec<String> = files.iter().map(|path| quoted(path)).collect();
    Folder::new().expect(&format!("check {} --target={target}", files.join(" ")), 0, " passed, 0 failed");
}

#[test]
fn the_readers_files_pass() {
    let files = mlir_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../mlir/tests/files"));
    ["cpu", "cpu:portable"].into_iter().for_each(|target| check_all(&files, target));
}

#[test]
fn outside_files_pass_and_fuse() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus");
    if !corpus.exists() {
        return eprintln!("skipped: there is no ../shared/corpus");
    }
    let is_wanted =
        |path: &PathBuf| std::env::var_os("LANEFOLD_HEAVY").is_some() || !HEAVY.iter().any(|name| path.ends_with(name));
    let files = ["iree", "aie", "produced"].into_iter().flat_map(|source| mlir_files(&corpus.join(source)));
    check_all(&files.filter(is_wanted).collect::<Vec<_>>(), "cpu");

    for name in ["jax_softmax", "jax_layernorm", "jax_argmax", "jax_maxpool", "onnx_softmax_dynamic", "onnx_maxpool"] {
        let path = corpus.join(format!("produced/{name}.mlir"));
        let plan = Folder::new().json(&format!("explain {}", quoted(&path)), 0);
        assert_eq!(plan["kernels"].as_array().unwrap().len(), 1, "{}", path.display());
    }
}

#[test]
fn outside_files_pass_on_tile_arrays() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus/aie");
    if !folder.exists() {
        return eprintln!("skipped: there is no ../shared/corpus");
    }
    let files = ["matmul_int32", "reduction_sum", "three_matmuls"].map(|name| folder.join(format!("{name}.mlir")));
    ["npu1", "npu4", "wormhole", "blackhole"].into_iter().for_each(|target| check_all(&files, target));
}
