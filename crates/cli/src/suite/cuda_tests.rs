//! The suites on CUDA with no GPU: NVIDIA's assembler judges their PTX at full size, and the emulator runs it.

use std::path::PathBuf;
use std::process::Command;

use lanefold::{Options, compile};

use super::*;

/// The assembler on the path, or in the `nvidia-cuda-nvcc` package of the Python there.
fn ptxas() -> Option<PathBuf> {
    let find = "import nvidia, pathlib; print(*(p for root in nvidia.__path__ for p in pathlib.Path(root).glob('*/bin/ptxas')), sep='\\n')";
    let packaged =
        Command::new("python3").args(["-c", find]).output().ok().and_then(|it| String::from_utf8(it.stdout).ok());
    let candidates = packaged.iter().flat_map(|paths| paths.lines()).chain(["ptxas"]).map(PathBuf::from);
    candidates.into_iter().find(|path| Command::new(path).arg("--version").output().is_ok())
}

/// `LANEFOLD_PTXAS_CASES` is how many cases to take from each suite.
#[test]
fn ptxas_assembles_a_sample_of_each_suite_with_no_spills() {
    let Some(ptxas) = ptxas() else { return eprintln!("skipped: ptxas is absent; pip install nvidia-cuda-nvcc") };
    let count = std::env::var("LANEFOLD_PTXAS_CASES").map_or(8, |count| count.parse().unwrap());
    let (folder, options) =
        (tempfile::tempdir().unwrap(), Options { target: Target::CudaEmulated, ..Options::default() });
    let (path, mut random) = (folder.path().join("kernels.ptx"), SmallRng::seed_from_u64(0));
    let mut failures = Vec::new();
    for (suite, cases) in SUITES {
        let mut cases = selected(suite, cases(Pace::of(&Target::Cuda).scale), &[]);
        cases.shuffle(&mut random);
        // Half are the largest of a larger sample, since those have the most demanding schedules.
        cases.truncate(20 * count);
        let rest = (count / 2).min(cases.len());
        cases[rest..].sort_by_key(|case| std::cmp::Reverse(case.work));
        for case in cases.iter().take(count) {
            let code = compile(case.graph().unwrap(), &options).unwrap().explain().code();
            std::fs::write(&path, &code).unwrap();
            for card in ["sm_80", "sm_90"].into_iter().filter(|_| !code.is_empty()) {
                let strict = ["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"];
                let mut command = Command::new(&ptxas);
                let output =
                    command.args(strict).args(["--gpu-name", card]).arg(&path).current_dir(&folder).output().unwrap();
                if !output.status.success() {
                    failures.push(format!("{} for {card}: {}", case.name, String::from_utf8_lossy(&output.stderr)));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.concat());
}

#[test]
fn a_sample_of_each_suite_passes_in_the_emulator() {
    let words = "lanefold check --suite all --target cuda:emulated --max-cases 50";
    assert_eq!(crate::run(words.split(' ').map(String::from)), 0);
}
