//! Runs the `lanefold` executable as a user would.

mod arrays;
mod corpus;
mod tiles;
mod verdicts;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const FUNCTIONS: &str = r#"
func.func @same(%a: tensor<?x?xf32>) -> tensor<?x?xf32> { return %a : tensor<?x?xf32> }
func.func @half(%a: tensor<2xbf16>) -> tensor<2xbf16> { return %a : tensor<2xbf16> }
func.func @mixed(%a: tensor<3xi1>, %b: tensor<2x1x2xi8>, %n: i32) -> (tensor<3xi1>, tensor<2x1x2xi8>, i32) {
  %twice = arith.addi %n, %n : i32
  return %a, %b, %twice : tensor<3xi1>, tensor<2x1x2xi8>, i32
}
func.func @sized(%n: index) -> tensor<?xf32> {
  %one = arith.constant 1.0 : f32
  %0 = tensor.splat %one[%n] : tensor<?xf32>
  return %0 : tensor<?xf32>
}
func.func @sum(%a: tensor<?xf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %0 = linalg.reduce { arith.addf } ins(%a : tensor<?xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  return %0 : tensor<f32>
}
func.func @"<product> & more"(%a: tensor<?x?xf32>, %b: tensor<4x8xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<4x8xf32>) outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}
"#;

/// A folder to run in, which starts with `f.mlir`.
struct Folder(TempDir);

/// The exit status, and what was printed.
#[derive(Debug)]
struct Outcome {
    status: i32,
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("f.mlir", FUNCTIONS);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Runs a command line that is split as a shell would split it.
    fn run(&self, line: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lanefold"));
        let output = command.args(shlex::split(line).unwrap()).current_dir(self.0.path()).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code().unwrap(), out, err }
    }

    /// Runs a command line, and checks its status and that it printed `text` somewhere.
    #[track_caller]
    fn expect(&self, line: &str, status: i32, text: &str) -> Outcome {
        let outcome = self.run(line);
        let is_printed = outcome.out.contains(text) || outcome.err.contains(text);
        assert!(outcome.status == status && is_printed, "{line}: wanted {status} and {text:?}, got {outcome:#?}");
        outcome
    }

    #[track_caller]
    fn json(&self, line: &str, status: i32) -> Value {
        serde_json::from_str(&self.expect(&format!("{line} --json"), status, "").out).unwrap()
    }
}

#[test]
fn results_are_printed_as_iree_prints_them() {
    let cases = [
        (
            "same '--input=2x4xf32=[1 -0 1e-7 0.0001][nan -inf 123456789 100000]'",
            "result[0]: hal.buffer_view\n2x4xf32=[1 -0 1E-07 0.0001][NAN -INF 1.23457E+08 100000]",
        ),
        ("same --input=2x2xf32=0.1", "result[0]: hal.buffer_view\n2x2xf32=[0.1 0.1][0.1 0.1]"),
        ("same --input=2x0xf32", "result[0]: hal.buffer_view\n2x0xf32=[][]"),
        ("same --input=3x2xf32 --output_max_element_count=3", "result[0]: hal.buffer_view\n3x2xf32=[0 0][0...][...]"),
        ("half --input=2xbf16=1.1,+2", "result[0]: hal.buffer_view\n2xbf16=1.10156 2"),
        ("sum --input=3xf32=1,2,4.5", "result[0]: hal.buffer_view\nf32=7.5"),
        ("sized --input=3 --output=-", "hal.buffer_view\n3xf32=1 1 1"),
        (
            "mixed --input='3xi1=01 00 01' --input=2x1x2xi8=1,-2,255,4 --input -7",
            "result[0]: hal.buffer_view\n3xi1=01 00 01\nresult[1]: hal.buffer_view\n2x1x2xi8=[[1 -2]][[-1 4]]\nresult[2]: i32=-14",
        ),
    ];
    let folder = Folder::new();
    for (flags, printed) in cases {
        let outcome = folder.expect(&format!("run f.mlir --function={flags}"), 0, "");
        assert_eq!(outcome.out, format!("EXEC @{}\n{printed}\n", flags.split(' ').next().unwrap()));
    }
    let json = folder.json("run f.mlir --function=same --input=1x2xf32=1.5,nan", 0);
    assert_eq!(json["results"][0]["values"], serde_json::json!([1.5, "nan"]));
}

#[test]
fn random_inputs_are_seeded_and_announced() {
    let folder = Folder::new();
    let [first, again, other] = [1, 1, 2]
        .map(|seed| folder.expect(&format!("run f.mlir --function=sum --seed={seed}"), 0, "random inputs").out);
    assert!(first == again && first != other);
    folder.expect("run f.mlir '--function=<product> & more'", 0, "37x4xf32, 4x8xf32, 37x8xf32");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let folder = Folder::new();
    folder.write("syntax.mlir", "func.func @f() {\r\n  %0 = oops\r\n}");
    folder.write("empty.mlir", b"// caf\xe9\n");
    let cases = [
        ("run missing.mlir", "cannot read missing.mlir"),
        ("run syntax.mlir", "syntax.mlir:2:8"),
        ("check empty.mlir", "holds no function"),
        ("run f.mlir", "choose one of same, half"),
        ("run f.mlir --function=nope", "no function @nope"),
        ("run f.mlir --function=sum --input=2xf32 --input=2xf32", "takes 1 arguments"),
        ("run f.mlir --function=sum --input=2xf64", "is a tensor<?xf32>, but --input gives a tensor<2xf64>"),
        ("run f.mlir --function=sum --input=3xf32=1,2", "needs 3 values or one for all, but there are 2"),
        ("run f.mlir --function=sum --input=1xf32=one", "`one` is not a value of type f32"),
        ("run f.mlir --function=sum --input=2xi4", "the type i4 is not supported"),
        ("run f.mlir --function=same --input=9999999999x9999999999xf32", "past the limit"),
        ("run f.mlir --function=sum --input=9999999999999999xf32=1", "memory"),
        ("check f.mlir --function=sized --input=1000000000000000", "out of memory for"),
        ("run f.mlir --function=sum --output=- --output=-", "has 1 results"),
        ("run f.mlir --function=sum --target=abacus", "abacus"),
        ("run f.mlir --function=sum --schedule=vector_width=3", "vector_width=2 works"),
        ("run f.mlir --function=sum --schedule=colour=red", "colour"),
        ("run f.mlir '--function=<product> & more' --input=2x3xf32 --input=4x8xf32 --input=2x8xf32", "f.mlir:19:8"),
        ("check f.mlir --function=sum --actual=f32=1", "needs the inputs"),
        ("frobnicate", "Usage"),
    ];
    for (line, cause) in cases {
        folder.expect(line, 2, cause);
    }
    assert!(folder.json("run f.mlir --no-such-flag", 2)["error"]["message"].is_string());
    let error = &folder.json("explain syntax.mlir", 2)["error"];
    assert_eq!((&error["line"], &error["column"]), (&2.into(), &8.into()));
}

#[test]
fn explain_prints_each_stage_under_a_schedule() {
    let folder = Folder::new();
    let line = "explain f.mlir --function=sum --input=4096xf32";
    for (stage, text) in [("plan", "1 kernel"), ("graph", "reduce %0 sum"), ("kernel", "load"), ("code", "ret")] {
        folder.expect(&format!("{line} --emit={stage}"), 0, text);
    }
    for schedule in [
        "--schedule unroll=2 --schedule split=3",
        "--schedule unroll=2,split=3",
        r#"--schedule '[{"unroll": 2, "split": 3}]'"#,
    ] {
        let forced = &folder.json(&format!("{line} {schedule}"), 0)["kernels"][0]["schedule"];
        assert_eq!((&forced["unroll"], &forced["split"]), (&2.into(), &3.into()));
    }
}

#[test]
fn targets_say_whether_they_run_here() {
    let targets = Folder::new().json("targets", 0);
    let portable = targets.as_array().unwrap().iter().find(|target| target["name"] == "cpu:portable").unwrap();
    assert_eq!((&portable["available"], &portable["limits"]["vector_bits"]), (&true.into(), &128.into()));
}

#[test]
fn bench_saves_compares_and_draws() {
    let folder = Folder::new();
    let line = "bench f.mlir '--function=<product> & more' --input=16x4xf32 --input=4x8xf32 --input=16x8xf32 --time=0";
    let result = &folder.json(&format!("{line} --save=saved.json --roofline=chart.svg"), 0)["results"][0];
    assert_eq!(result["bytes"], 4 * (16 * 4 + 4 * 8 + 2 * 16 * 8));
    assert_eq!(result["operations"], 16 * 8 * (2 * 4 + 1));
    assert!(String::from_utf8(folder.read("chart.svg")).unwrap().contains("&lt;product&gt; &amp; more"));
    folder.expect(&format!("{line} --compare=saved.json --cold"), 0, "warm caches); this run is");
    folder.expect(&format!("{line} --compare=f.mlir"), 2, "was not written by --save");
}
