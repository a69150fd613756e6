//! The matmul suite: plain products as MLIR text, and batched, strided and fused ones from the builder.

use std::fmt;

use itertools::{Itertools, iproduct};
use lanefold::Overrides;
use lanefold_graph::{Builder, DType, Graph, Layout, NodeId, Operand, Result};
use lanefold_mlir::{Argument, Module, element_name};

use super::case::{Case, Forced, Placement, Scale, Source, fitted};

/// The M x K x N shapes of IREE's end-to-end matmul tests, from 2023 and from 2026.
#[rustfmt::skip]
const LISTED: [[usize; 3]; 26] = [
    [1, 1, 1], [2, 2, 2], [4, 4, 4], [8, 8, 8], [9, 9, 9], [6, 13, 3], [15, 37, 7], [81, 19, 41],
    [1, 10, 10], [10, 1, 10], [10, 10, 1], [1, 1000, 1000], [1000, 1000, 1],
    [123, 456, 789], [654, 321, 234], [256, 128, 512],
    [457, 330, 512], [438, 331, 513], [540, 332, 516], [1000, 4, 512], [4, 1000, 512], [512, 1000, 4],
    [513, 128, 55], [7, 160, 31], [512, 330, 33], [512, 128, 512],
];
/// Nothing to add, nothing to store, and K next to the size of a block of the sum.
const EDGES: [[usize; 3]; 5] = [[4, 0, 4], [0, 3, 5], [17, 1023, 33], [13, 1025, 65], [3, 4099, 18]];

/// The types of the left and right operands and of the result.
const TYPES: [[DType; 3]; 12] = {
    use DType::*;
    [
        [F32; 3],
        [F64; 3],
        [F16; 3],
        [F16, F16, F32],
        [BF16; 3],
        [BF16, BF16, F32],
        [I8, I8, I32],
        [U8, I8, I32],
        [I8, U8, I32],
        [U8, U8, I32],
        [I32; 3],
        [I64; 3],
    ]
};

/// Forced tiles, as M, N and K.
const TILES: [Option<[usize; 3]>; 5] = [None, Some([8, 16, 32]), Some([32, 64, 0]), Some([0, 0, 16]), Some([5, 24, 7])];

/// The reference multiplies this many times faster than it does anything else.
const PRODUCTS_PER_ELEMENT: usize = 32;

/// One product of two matrices. It displays as an MLIR function.
#[derive(Clone, Copy)]
pub struct Product {
    /// M, K and N.
    extents: [usize; 3],
    types: [DType; 3],
    /// It is added to a third argument, not to zeros.
    accumulates: bool,
    /// Extents are written `?`.
    dynamic: bool,
    /// The right operand is N x K.
    transposed: bool,
}

impl Product {
    /// The left operand, the right one and the result. MLIR's integers have no sign; the operation gives them one.
    fn tensors(&self) -> [Layout; 3] {
        let [m, k, n] = self.extents;
        let shapes = [[m, k], if self.transposed { [n, k] } else { [k, n] }, [m, n]];
        let signless = |dtype| if dtype == DType::U8 { DType::I8 } else { dtype };
        [0, 1, 2].map(|i| Layout::row_major(signless(self.types[i]), &shapes[i]))
    }

    pub fn graph(&self) -> anyhow::Result<Graph> {
        let module = Module::parse(&self.to_string())?;
        let arguments: Vec<Argument> =
            self.tensors().into_iter().take(2 + usize::from(self.accumulates)).map(Argument::from).collect();
        Ok(module.lower(&module.functions()[0], &arguments)?.graph)
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [lhs, rhs, result] = self.tensors().map(|Layout { dtype, shape, .. }| {
            let extents = if self.dynamic { "?x?".into() } else { shape.iter().join("x") };
            format!("tensor<{extents}x{}>", element_name(dtype))
        });
        let element = element_name(self.types[2]);
        let initial = if self.accumulates { format!(", %acc: {result}") } else { String::new() };
        writeln!(f, "func.func @matmul(%lhs: {lhs}, %rhs: {rhs}{initial}) -> {result} {{")?;
        if !self.accumulates {
            if self.dynamic {
                writeln!(f, "  %c0 = arith.constant 0 : index\n  %c1 = arith.constant 1 : index")?;
                writeln!(f, "  %m = tensor.dim %lhs, %c0 : {lhs}")?;
                writeln!(f, "  %n = tensor.dim %rhs, %c{} : {rhs}", u8::from(!self.transposed))?;
            }
            writeln!(f, "  %empty = tensor.empty({}) : {result}", if self.dynamic { "%m, %n" } else { "" })?;
            writeln!(f, "  %zero = arith.constant {} : {element}", if self.types[2].is_float() { "0.0" } else { "0" })?;
            writeln!(f, "  %acc = linalg.fill ins(%zero : {element}) outs(%empty : {result}) -> {result}")?;
        }
        let maps = ["m, k", if self.transposed { "n, k" } else { "k, n" }, "m, n"];
        let maps = maps.map(|map| format!("affine_map<(m, n, k) -> ({map})>")).join(", ");
        let operands = format!("ins(%lhs, %rhs : {lhs}, {rhs}) outs(%acc : {result})");
        if self.types.contains(&DType::U8) {
            let [left, right] = [0, 1].map(|i| if self.types[i] == DType::U8 { "extui" } else { "extsi" });
            writeln!(f, "  %result = linalg.generic {{indexing_maps = [{maps}],")?;
            writeln!(f, "      iterator_types = [\"parallel\", \"parallel\", \"reduction\"]}}\n      {operands} {{")?;
            writeln!(f, "  ^bb0(%a: i8, %b: i8, %sum: i32):")?;
            writeln!(f, "    %wide_a = arith.{left} %a : i8 to i32\n    %wide_b = arith.{right} %b : i8 to i32")?;
            writeln!(f, "    %product = arith.muli %wide_a, %wide_b : i32")?;
            writeln!(f, "    %next = arith.addi %sum, %product : i32\n    linalg.yield %next : i32\n  }} -> {result}")?;
        } else if self.transposed {
            writeln!(f, "  %result = linalg.matmul indexing_maps = [{maps}]\n      {operands} -> {result}")?;
        } else {
            writeln!(f, "  %result = linalg.matmul {operands} -> {result}")?;
        }
        writeln!(f, "  return %result : {result}\n}}")
    }
}

/// A product with `x`, which has a batch axis, on the left. The right operand is to have `n` columns.
type Body = fn(&mut Builder, NodeId, usize) -> Result<NodeId>;

const FUSED: [(&str, Body); 4] = [
    ("batched", |b, x, n| {
        let y = b.input(Placement::Gapped.layout(b[x].dtype, &[b[x].shape[0], b[x].shape[2], n]))?;
        b.matmul(x, y, None)
    }),
    ("bias_relu", |b, x, n| {
        let (dtype, k) = (b[x].dtype, b[x].shape[2]);
        let (weights, bias) = (b.input(Layout::row_major(dtype, &[k, n]))?, b.input(Layout::row_major(dtype, &[n]))?);
        let product = b.matmul(x, weights, None)?;
        let biased = b.elementwise("add", &[product.into(), bias.into()])?;
        b.elementwise("relu", &[biased.into()])
    }),
    ("dequantised", |b, x, n| {
        let weights = b.input(Placement::Transposed.layout(DType::I8, &[b[x].shape[2], n]))?;
        let wide = b.cast(weights, b[x].dtype)?;
        let scaled = b.elementwise("multiply", &[wide.into(), Operand::Float(0.125)])?;
        b.matmul(x, scaled, None)
    }),
    ("gram", |b, x, _| b.einsum("bik,bjk->bij", &[x, x], None)),
];

fn work([m, k, n]: [usize; 3]) -> usize {
    2 * (m * k + k * n + 2 * m * n) + m * k * n / PRODUCTS_PER_ELEMENT
}

pub fn cases(scale: Scale) -> Vec<Case> {
    let fit = |extents: [usize; 3]| {
        let extents = fitted(&extents, scale.chosen.saturating_mul(4));
        [0, 1, 2].map(|axis| extents[axis])
    };
    let mut cases = Vec::new();
    let (shapes, both) = (LISTED.into_iter().chain(EDGES).map(fit), [false, true]);
    for (extents, types, accumulates, dynamic, transposed, tile) in iproduct!(shapes, TYPES, both, both, both, TILES) {
        let mut name = format!("{}/{}", types.iter().join("_"), extents.iter().join("x"));
        name += if accumulates { "/accumulate" } else { "/zero" };
        name += if dynamic { "/dynamic" } else { "/static" };
        name += if transposed { "/transposed" } else { "/plain" };
        name += &tile.map_or("/auto".into(), |tile| format!("/tile={}", tile.iter().join(",")));
        let forced = tile.map_or(Forced::Nothing, |tile| {
            Forced::These(Overrides { tile: Some(tile.into()), ..Overrides::default() })
        });
        let essential = types[0] == DType::F32 && accumulates && !dynamic && !transposed && tile.is_none();
        let source = Source::Mlir(Product { extents, types, accumulates, dynamic, transposed });
        cases.push(Case { name, work: work(extents), essential, forced, source });
    }
    let shapes = iproduct!([1, 3, 7, 33], [1, 18, 129], [1, 15, 17, 100]).map(|(m, k, n)| fit([m, k, n]));
    let dtypes = [DType::F32, DType::F16, DType::BF16];
    for ((name, body), dtype, [m, k, n], placement) in iproduct!(FUSED, dtypes, shapes, Placement::GENERAL) {
        let name = format!("{name}/{}/n={n}", placement.describe(dtype, &[3, m, k]));
        cases.push(Case::built(name, 3 * work([m, k, n]), move |b| {
            let x = b.input(placement.layout(dtype, &[3, m, k]))?;
            Ok(vec![body(b, x, n)?])
        }));
    }
    cases
}
