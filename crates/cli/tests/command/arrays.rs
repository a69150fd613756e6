//! Array files, in and out.

use crate::Folder;

/// An `.npy` file as NumPy writes it.
fn npy(descr: &str, order: &str, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let header = format!("{:117}\n", format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}"));
    [&b"\x93NUMPY\x01\x00\x76\x00"[..], header.as_bytes()].concat().into_iter().chain(data).collect()
}

fn little(values: [f32; 6]) -> Vec<u8> {
    values.into_iter().flat_map(f32::to_le_bytes).collect()
}

const ROWS: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
const COLUMNS: [f32; 6] = [1.0, 4.0, 2.0, 5.0, 3.0, 6.0];
const SAME: &str = "run f.mlir --function=same";

#[test]
fn every_layout_of_a_file_reads_alike() {
    let folder = Folder::new();
    let plain = npy("<f4", "False", "(2, 3)", little(ROWS));
    folder.write("c.npy", &plain);
    folder.write("fortran.npy", npy("<f4", "True", "(2, 3)", little(COLUMNS)));
    folder.write("big.npy", npy(">f4", "True", "(2, 3)", COLUMNS.into_iter().flat_map(f32::to_be_bytes)));
    folder.write("raw.bin", little(ROWS));
    for input in ["@c.npy", "@fortran.npy", "@big.npy", "*c.npy", "2x3xf32=@c.npy", "2x3xf32=@raw.bin"] {
        folder.expect(&format!("{SAME} --input={input} --output=@out.npy"), 0, "");
        assert_eq!(folder.read("out.npy"), plain, "{input}");
    }
    folder.write("half.npy", npy("<V2", "False", "(2,)", [0x80, 0x3f, 0x00, 0xc0]));
    folder.expect("run f.mlir --function=half --input=@half.npy", 0, "2xbf16=1 -2");
}

#[test]
fn several_arrays_share_a_file() {
    let folder = Folder::new();
    let run = "run f.mlir --function=mixed";
    let readers = [
        ("npy", "--input=*a.npy"),
        ("npy", "--input=@a.npy --input=+a.npy --input=+a.npy"),
        ("bin", "--input=3xi1=@a.bin --input=2x1x2xi8=+a.bin --input=+a.bin"),
        ("safetensors", "--input=*a.safetensors"),
        ("safetensors", "--input=@a.safetensors --input=+a.safetensors --input=@a.safetensors:result2"),
    ];
    for (format, inputs) in readers {
        let outputs = format!("--output=@a.{format} --output=+a.{format} --output=+a.{format}");
        folder.expect(&format!("{run} --input=3xi1=1,0,1 --input=2x1x2xi8=1,2,3,-4 --input=5 {outputs}"), 0, "");
        let expected = "--expected_output=3xi1=1,0,1 --expected_output=2x1x2xi8=1,2,3,-4 --expected_output=20";
        folder.expect(&format!("{run} {inputs} {expected}"), 0, "[SUCCESS]");
    }
    folder.expect("run f.mlir --function=half --input=2xbf16=1,-2 --output=@h.safetensors", 0, "");
    folder.expect("run f.mlir --function=half --input=@h.safetensors", 0, "2xbf16=1 -2");
}

#[test]
fn damaged_files_are_refused() {
    let folder = Folder::new();
    let whole = npy("<f4", "False", "(2, 3)", little(ROWS));
    folder.expect(&format!("{SAME} --input=2x3xf32 --output=@whole.safetensors"), 0, "");
    let tensors = folder.read("whole.safetensors");
    let cases = [
        ("a.npy", whole[..whole.len() - 1].to_vec(), "needs 24 bytes, but 23 remain"),
        ("a.npy", whole[..40].to_vec(), "truncated in its header"),
        ("a.npy", Vec::new(), "holds no array"),
        ("a.npy", b"1,2,3\n4,5,6\n".to_vec(), "not an .npy file"),
        ("a.npy", npy("<f4", "False", "(4294967296, 4294967296)", []), "past the limit"),
        ("a.npy", npy("<f4", "False", "(1000000, 1000000)", []), "truncated"),
        ("a.npy", npy("<f4", "False", &"(".repeat(50), []), "not that of a plain array"),
        ("a.npy", npy("<c8", "False", "(0, 0)", []), "<c8 is not supported"),
        ("a.npy", npy("<f4", "False", "(3, 2)", little(ROWS)), "the file holds a 3x2xf32"),
        ("a.csv", b"1,2,3\n4,5,6\n7,8,9\n1,2,3\n".to_vec(), "a .csv file is not supported"),
        ("a.bin", vec![0; 20], "needs 24 bytes, but 20 remain"),
        ("a.safetensors", tensors[..tensors.len() - 1].to_vec(), "truncated or damaged"),
    ];
    for (name, contents, cause) in cases {
        folder.write(name, contents);
        folder.expect(&format!("{SAME} --input=2x3xf32=@{name}"), 2, cause);
    }
}

#[test]
fn a_refused_output_leaves_files_as_they_were() {
    let folder = Folder::new();
    folder.write("old.npy", "precious");
    folder.expect("run f.mlir --function=half --output=@old.npy", 2, "use .safetensors or .bin");
    folder.expect("run f.mlir --function=mixed --output=@old.npy --output=- --output=nowhere", 2, "--output=nowhere");
    folder.expect("run f.mlir --function=half --output=@no/such/folder.bin", 2, "cannot write no/such/folder.bin");
    folder.expect("run f.mlir --function=half --output=@new.npz", 2, "a .npz file is not supported");
    assert_eq!(folder.read("old.npy"), b"precious");
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 2);
}
