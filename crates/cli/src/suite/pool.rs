//! The pool suite: windows small and large, crossed with layouts and with each way of sharding the work.

use std::path::Path;

use anyhow::{Context, bail};
use itertools::{Itertools, iproduct};
use lanefold::{Overrides, Sharding};
use lanefold_graph::{Builder, DType, Layout, NodeId, Operand, PadMode, Pool, Result};

use super::case::{Case, Forced, Placement, Scale, fitted};

const SHARDINGS: [(&str, Option<Sharding>); 4] = [
    ("auto", None),
    ("height", Some(Sharding::Height)),
    ("width", Some(Sharding::Width)),
    ("block", Some(Sharding::Block)),
];
const PLACEMENTS: [Placement; 2] = [Placement::Dense, Placement::ChannelsLast];

/// The outputs of a pooling of `x` over its last `dims` axes.
type Body = fn(&mut Builder, NodeId, usize, &Pool) -> Result<Vec<NodeId>>;

const MAX: (&str, Body) = ("max", |b, x, dims, pool| Ok(vec![b.max_pool(x, dims, pool)?]));
const AVERAGE: (&str, Body) = ("avg", |b, x, dims, pool| Ok(vec![b.avg_pool(x, dims, pool)?]));
const UNEVEN: (&str, Body) = ("max_uneven_padding", |b, x, dims, pool| {
    let widths = [&[(0, 0); 2][..], &[(1, 4), (3, 2), (0, 1)][..dims]].concat();
    let padded = b.pad(x, &widths, PadMode::Constant(Operand::Float(f64::NEG_INFINITY)))?;
    Ok(vec![b.max_pool(padded, dims, pool)?])
});
const VARIANTS: [(&str, Body); 5] = [
    UNEVEN,
    ("max_indices", |b, x, dims, pool| Ok(vec![b.max_pool(x, dims, pool)?, b.max_pool_indices(x, dims, pool)?])),
    ("max_of_negatives", |b, x, dims, pool| {
        let sizes = b.elementwise("abs", &[x.into()])?;
        let negatives = b.elementwise("negative", &[sizes.into()])?;
        Ok(vec![b.max_pool(negatives, dims, pool)?])
    }),
    ("scale_relu_max", |b, x, dims, pool| {
        let scale = b.input(Layout::row_major(b[x].dtype, &[&b[x].shape[1..2], &[1; 3][..dims]].concat()))?;
        let scaled = b.elementwise("multiply", &[x.into(), scale.into()])?;
        let positive = b.elementwise("relu", &[scaled.into()])?;
        Ok(vec![b.max_pool(positive, dims, pool)?])
    }),
    ("avg_without_padding", |b, x, dims, pool| {
        Ok(vec![b.avg_pool(x, dims, &Pool { count_include_pad: false, ..pool.clone() })?])
    }),
];
/// These take the kernel's size as the size of the result.
const ADAPTIVE: [(&str, Body); 2] = [
    ("adaptive_max", |b, x, dims, pool| {
        Ok(vec![b.adaptive_max_pool(x, dims, &vec![Some(pool.kernel_size[0]); dims])?])
    }),
    ("adaptive_avg", |b, x, dims, pool| {
        Ok(vec![b.adaptive_avg_pool(x, dims, &vec![Some(pool.kernel_size[0]); dims])?])
    }),
];

/// The tensor that is pooled, and how the work is sharded.
struct Operands<'a> {
    dtype: DType,
    shape: &'a [usize],
    placement: Placement,
    sharding: (&'static str, Option<Sharding>),
}

/// The case, unless the windows do not suit the tensor.
fn case((kind, body): (&str, Body), operands: &Operands, pool: Pool) -> Option<Case> {
    let Operands { dtype, shape, placement, sharding: (scheme, sharding) } = *operands;
    let lists = [&pool.kernel_size, &pool.stride, &pool.padding, &pool.dilation];
    let [kernel, stride, padding, dilation] = lists.map(|list| list.iter().join("x"));
    let rounding = if pool.ceil_mode { "ceil" } else { "floor" };
    let tensor = placement.describe(dtype, shape);
    let name = format!("{kind}/{tensor}/k{kernel}s{stride}p{padding}d{dilation}/{rounding}/{scheme}");

    let (layout, dims) = (placement.layout(dtype, shape), shape.len() - 2);
    let sizes = pool.kernel_size.iter().cycle().take(dims).map(|&size| size as usize);
    let overlap = (pool.stride.first().map_or(pool.kernel_size[0], |&stride| stride) as usize).pow(dims as u32);
    let taps: usize = if kind.contains("avg") || kind.contains("indices") { sizes.product() } else { sizes.sum() };
    let case = Case::built(name, layout.elements() * (3 + (8 + taps / 3) / overlap), move |b| {
        let x = b.input(layout.clone())?;
        body(b, x, dims, &pool)
    });
    let forced = if sharding.is_some() {
        Forced::These(Overrides { sharding, ..Overrides::default() })
    } else {
        Forced::Nothing
    };
    case.graph().is_ok().then_some(Case { forced, ..case })
}

fn square(kernel: i64, stride: i64, padding: i64, ceil_mode: bool) -> Pool {
    Pool { stride: vec![stride], padding: vec![padding], ceil_mode, ..Pool::new([kernel]) }
}

/// Square windows of these sizes, with and without overlap, padding and `ceil_mode`.
fn squares(sizes: &[i64]) -> impl Iterator<Item = Pool> + Clone {
    let paddings = |size: i64| [0, 1, size / 2].into_iter().dedup();
    let sized = sizes.iter().flat_map(move |&size| paddings(size).map(move |padding| (size, padding)));
    iproduct!(sized, [(1, false), (2, false), (2, true)])
        .map(|((size, padding), (stride, ceil_mode))| square(size, stride, padding, ceil_mode))
}

fn oblong(kernel: [i64; 2], padding: [i64; 2], dilation: [i64; 2]) -> Pool {
    Pool { stride: vec![1], padding: padding.into(), dilation: dilation.into(), ..Pool::new(kernel) }
}

/// Windows whose two axes differ, or that are dilated.
fn irregular() -> Vec<Pool> {
    let dilated = iproduct!([3, 5, 7, 9], [1, 2])
        .map(|(size, stride)| Pool { dilation: vec![2], ..square(size, stride, 1, false) });
    let sized =
        [([5, 5], [1, 2]), ([9, 9], [4, 2]), ([6, 6], [3, 2]), ([10, 10], [4, 5]), ([1, 7], [0, 3]), ([4, 1], [1, 0])];
    let oblongs =
        iproduct!(sized, [[1, 1], [3, 1], [4, 3]]).map(|((size, padding), dilation)| oblong(size, padding, dilation));
    dilated.chain(oblongs).collect()
}

pub fn cases(scale: Scale) -> Vec<Case> {
    use DType::*;
    let planes = [
        [1, 1, 33, 65],
        [2, 3, 31, 17],
        [3, 17, 7, 7],
        [1, 40, 14, 15],
        [2, 64, 28, 28],
        [1, 130, 10, 10],
        [1, 16, 112, 113],
    ];
    let (sliding, irregular): (Vec<Pool>, _) = (squares(&[2, 3, 5, 7, 9, 13]).collect(), irregular());
    let mut cases = Vec::new();
    for (shape, placement, sharding) in iproduct!(planes, PLACEMENTS, SHARDINGS) {
        let shape = &fitted(&shape, scale.chosen);
        let mut add = |kinds: &[(&str, Body)], dtypes: &[DType], pools: &[Pool]| {
            for (&kind, &dtype, pool) in iproduct!(kinds, dtypes, pools) {
                cases.extend(case(kind, &Operands { dtype, shape, placement, sharding }, pool.clone()));
            }
        };
        add(&[MAX, AVERAGE], &[F32, BF16], &sliding);
        add(&[MAX], &[F32, F16], &irregular);
        let common = [square(2, 2, 0, true), square(3, 2, 1, false), square(3, 1, 1, false), square(9, 1, 4, false)];
        add(&[MAX, AVERAGE], &[F16, F64, I8, U8, I32, I64], &common);
        add(&VARIANTS, &[F32, F16], &common);
        add(&ADAPTIVE, &[F32, BF16], &[1, 3, 7].map(|size| Pool::new([size])));
    }
    let rolling = [10, 100, 1000].map(|size| square(size, 1, 0, false));
    let others: [(&[usize], Vec<Pool>); 3] = [
        (&[2, 3, 4099], squares(&[2, 3, 13]).chain(rolling).collect()),
        (&[2, 18, 9, 10, 11], squares(&[2, 3, 5]).collect()),
        (&[1, 32_768, 10, 10], vec![square(2, 2, 0, false), square(5, 1, 2, false), square(9, 1, 4, false)]),
    ];
    for ((shape, pools), kind, placement, sharding) in iproduct!(&others, [MAX, AVERAGE], PLACEMENTS, SHARDINGS) {
        let operands = Operands { dtype: F32, shape: &fitted(shape, scale.chosen), placement, sharding };
        cases.extend(pools.iter().filter_map(|pool| case(kind, &operands, pool.clone())));
    }
    // Large windows under width or block sharding are where halos go wrong, so every sample has them.
    for (size, placement, sharding) in iproduct!([5, 9, 13], PLACEMENTS, SHARDINGS) {
        let operands = Operands { dtype: BF16, shape: &fitted(&[1, 512, 10, 10], scale.listed), placement, sharding };
        let case = case(MAX, &operands, square(size, 1, size / 2, false));
        cases.extend(case.map(|case| Case { essential: true, ..case }));
    }
    cases
}

/// Max pools in `bfloat16` of the shapes in a file whose lines, after a heading, are `sharding,n,c,h,w`.
pub fn listed_cases(path: &Path, scale: Scale) -> anyhow::Result<Vec<Case>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("check: cannot read {}", path.display()))?;
    let pools: Vec<Pool> = squares(&[2, 3, 5, 7, 9, 13]).chain(irregular()).collect();
    let mut cases = Vec::new();
    for (number, line) in text.lines().enumerate().skip(1).filter(|(_, line)| !line.trim().is_empty()) {
        let mut fields = line.split(',').map(str::trim);
        let sharding = fields.next().and_then(|name| SHARDINGS.into_iter().find(|known| known.0 == name));
        let extents = fields.map(str::parse).collect::<Result<Vec<usize>, _>>();
        let (Some(sharding), Ok(shape @ &[_, _, _, _])) = (sharding, extents.as_deref()) else {
            bail!(
                "check: {}:{}: expected `auto`, `height`, `width` or `block`, and four extents",
                path.display(),
                number + 1
            );
        };
        let ones = Layout { dtype: DType::BF16, shape: shape.into(), strides: [0; 4].into() };
        ones.verify("check").with_context(|| format!("check: {}:{}", path.display(), number + 1))?;
        let shape = &fitted(shape, scale.listed);
        let operands = Operands { dtype: DType::BF16, shape, placement: Placement::ChannelsLast, sharding };
        cases.extend(pools.iter().filter_map(|pool| case(MAX, &operands, pool.clone())));
        cases.extend([3, 5, 7, 9].into_iter().filter_map(|size| case(UNEVEN, &operands, square(size, 1, 0, false))));
    }
    Ok(cases)
}
