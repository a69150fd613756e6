//! Runs small samples of the suites through the command line.

use std::path::Path;

use super::*;
use crate::call::quoted;

/// The exit status of `lanefold` with these words.
fn status(words: &str) -> u8 {
    crate::run(shlex::split(&format!("lanefold {words}")).expect("the quotes are balanced"))
}

#[test]
fn a_small_sample_of_each_suite_passes_and_bad_requests_are_refused() {
    let cases = [
        ("elementwise --max-cases 30", 0),
        ("reduce --filter x17/ --max-cases 30", 0),
        ("reduce --filter sum/ --filter /8x1024/", 0),
        ("norm --filter /19x --max-cases 20", 0),
        ("pool --filter /3x17x7x7/ --max-cases 30", 0),
        ("pool --filter /1x512x10x10/ --filter k13 --max-cases 4", 0),
        ("matmul --filter 15x37x7 --max-cases 30", 0),
        ("all --filter no_such_case", 2),
        ("reduce --emit-mlir unused", 2),
        ("reduce --filter /8x512/ --schedule unroll=0", 2),
        ("pool --pool-cases Cargo.toml", 2),
        ("softmax", 2),
    ];
    for (arguments, expected) in cases {
        assert_eq!(status(&format!("check --suite {arguments}")), expected, "{arguments}");
    }
}

#[test]
fn a_sample_holds_every_essential_case_and_depends_only_on_its_seed() {
    let names = |seed: u64| -> Vec<String> {
        let cases = selected(Suite::Reduce, reduce::cases(Pace::of(&Target::Cpu).scale), &["sum/".into()]);
        let chosen =
            sample(cases, SAMPLE_WORK / 5, usize::MAX, Pace::of(&Target::Cpu), &mut SmallRng::seed_from_u64(seed));
        chosen.into_iter().map(|case| case.name).collect()
    };
    let first = names(1);
    assert!(first == names(1) && first != names(2));
    for (dtype, shape) in
        itertools::iproduct!(["float32", "float16", "bfloat16"], ["8x512", "1024x128", "8x1024", "65536x256"])
    {
        assert!(first.contains(&format!("reduce/sum/{dtype}/{shape}/dense/axes=1")), "{dtype} {shape}");
    }
}

#[test]
fn emitted_cases_run_with_the_flags_that_head_them() {
    let folder = tempfile::tempdir().unwrap();
    let shown = folder.path().display().to_string();
    let filters = "--filter 6x13x3/ --filter /dynamic/transposed/auto";
    assert_eq!(status(&format!("check --suite matmul {filters} --emit-mlir {}", quoted(&shown))), 0);
    let paths = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<PathBuf> =
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "mlir")).collect();
    assert_eq!(files.len(), 24);
    for file in files {
        let text = std::fs::read_to_string(&file).unwrap();
        let flags = text
            .lines()
            .filter_map(|line| line.strip_prefix("// "))
            .map(|flag| flag.replace('@', &format!("@{shown}/")));
        let words = ["lanefold".into(), "run".into(), file.display().to_string()].into_iter().chain(flags);
        assert_eq!(crate::run(words), 0, "{text}");
    }
}

#[test]
fn every_shape_in_the_outside_list_of_pools_has_cases() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus/pool_cases.csv");
    let Ok(text) = std::fs::read_to_string(&path) else {
        return eprintln!("skipped: {} is absent", path.display());
    };
    let cases = pool::listed_cases(&path, Pace::of(&Target::Cpu).scale).unwrap();
    for (sharding, shape) in text.lines().skip(1).filter_map(|line| line.split_once(',')) {
        for window in ["k2s2p0", "k3s2p1", "k5s1p2", "k9s1p4", "k13s1p6"] {
            let name = format!("max/bfloat16/{}/channelslast/{window}d1/floor/{sharding}", shape.replace(',', "x"));
            assert!(cases.iter().any(|case| case.name == name), "{name}");
        }
    }
    let sample = format!("--pool-cases {} --filter /1x1024x6x6/ --max-cases 12", quoted(&path.display().to_string()));
    assert_eq!(status(&format!("check --suite pool {sample}")), 0);
}

#[test]
fn a_sample_of_the_outside_list_of_pools_passes_on_tile_arrays() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus/pool_cases.csv");
    if !path.exists() {
        return eprintln!("skipped: {} is absent", path.display());
    }
    let listed = format!("--pool-cases {} --max-cases 4", quoted(&path.display().to_string()));
    for (chip, shape) in
        [("npu1", "1x32x10x10"), ("npu4", "1x512x8x6"), ("wormhole", "1x280x10x10"), ("blackhole", "1x1024x6x6")]
    {
        assert_eq!(status(&format!("check --suite pool {listed} --filter /{shape}/ --target {chip}")), 0, "{chip}");
    }
}
