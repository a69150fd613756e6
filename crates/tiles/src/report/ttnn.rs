//! A plan as Python for Tenstorrent's `ttnn`.

use lanefold_plan::Sharding;

use super::Report;

/// For each kernel, a `MemoryConfig` for its input and its slice count.
pub fn ttnn(kernels: &[&Report]) -> String {
    let configs = kernels
        .iter()
        .enumerate()
        .map(|(number, kernel)| config(kernel, &if kernels.len() > 1 { format!("_{number}") } else { String::new() }));
    format!("import ttnn\n\n{}", configs.collect::<Vec<_>>().join("\n"))
}

/// The rectangles that the cores fill, as `[x, y]` of two corners. Cores that only share reductions are left out.
fn core_ranges(kernel: &Report) -> Vec<[[usize; 2]; 2]> {
    let [rows, columns, _] = kernel.grid;
    let width = if kernel.sharding == Sharding::Block && rows <= kernel.chip[0] { columns } else { kernel.chip[1] };
    let (full, rest) = (rows * columns / width, rows * columns % width);
    let ranges =
        [(full > 0).then(|| [[0, 0], [width - 1, full - 1]]), (rest > 0).then(|| [[0, full], [rest - 1, full]])];
    ranges.into_iter().flatten().collect()
}

fn config(kernel: &Report, suffix: &str) -> String {
    let range = |[[x0, y0], [x1, y1]]: [[usize; 2]; 2]| {
        format!("ttnn.CoreRange(ttnn.CoreCoord({x0}, {y0}), ttnn.CoreCoord({x1}, {y1}))")
    };
    let cores = core_ranges(kernel).into_iter().map(range).collect::<Vec<_>>().join(", ");
    let (scheme, summary) = (format!("{:?}", kernel.sharding).to_uppercase(), kernel.summary());
    let (Report { shard, slices, .. }, [rows, columns]) = (kernel, kernel.table);
    let rows = kernel.source_rows.unwrap_or(rows);
    let mut text = format!(
        "# {summary}, of a tensor seen as [{rows}, {columns}].
memory_config{suffix} = ttnn.MemoryConfig(
    ttnn.TensorMemoryLayout.{scheme}_SHARDED,
    ttnn.BufferType.L1,
    ttnn.ShardSpec(
        ttnn.CoreRangeSet({{{cores}}}),
        {shard:?},
        ttnn.ShardOrientation.ROW_MAJOR,
    ),
)
num_slices{suffix} = {slices}
"
    );
    if *slices > 1 {
        text += "# The shards are those of one slice: the whole tensor stays in DRAM.\n";
    }
    if *slices > 1 && kernel.source_rows.is_some() {
        text += &format!(
            "# ttnn cuts every image along its height, where this plan cuts the batch first, so it may need more slices.
dram_slice_config{suffix} = ttnn.Op2DSliceConfig(slice_type=ttnn.Op2DDRAMSliceHeight, num_slices=num_slices{suffix})
"
        );
    }
    text
}
