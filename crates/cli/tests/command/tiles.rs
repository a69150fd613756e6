//! What the commands print for a tile array, and for the GPU emulator.

use crate::Folder;

#[test]
fn plans_pictures_and_estimates_are_printed() {
    let cases = [
        ("explain --target=npu4", 0, "the longest row that needs no streaming"),
        ("explain --target=wormhole --emit=svg", 0, "Memory of each core"),
        ("explain --target=wormhole --emit=ttnn", 0, "ttnn.TensorMemoryLayout.HEIGHT_SHARDED"),
        ("explain --target=npu1 --emit=code", 0, "fetch input"),
        ("explain --emit=svg", 2, "needs a tile array"),
        ("explain --target=npu1 --schedule=tile=0", 2, "over the limit of 65536"),
        ("explain --target=absent.toml", 2, "absent.toml"),
        ("bench --target=npu4", 0, "an estimate, not a measurement"),
        ("bench --target=cuda:emulated", 0, "reads 80000 bytes (80000 used)"),
        ("bench --target=cuda:emulated --cold", 2, "only emulated"),
        ("bench --target=npu4 --save=times.json", 2, "only estimated"),
    ];
    let folder = Folder::new();
    for (words, status, expected) in cases {
        folder.expect(&format!("{words} f.mlir --function=sum --input=20000xf32=1"), status, expected);
    }
}
