//! The text of a failure: bounds in words, and windows of tensors around a wrong element.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use lanefold_graph::{Affine, DType, GatherAxis, Graph, Node, NodeId, Op, Scalar, Shape};

use crate::offsets::{flatten, unflatten};
use crate::tensor::{Tensor, encode};
use crate::values::Cell;
use crate::window::cover;

/// Rows and columns in a window.
const WINDOW: usize = 8;
/// The most inputs that are shown.
const MAX_INPUTS: usize = 6;
/// The most integers that a bound lists one by one.
const MAX_LISTED: usize = 8;

/// The values that `cell` admits.
pub(crate) fn bound(cell: Cell, dtype: DType) -> String {
    if cell.is_exact() {
        return "exact".into();
    }
    if !dtype.is_float() {
        let x = cell.integer(dtype);
        let first: Vec<String> = x.candidates().take(MAX_LISTED + 1).map(|x| x.to_string()).collect();
        return if first.len() <= MAX_LISTED { first.join(" or ") } else { format!("{} to {}", x.low, x.high) };
    }
    let x = cell.real();
    let [low, high] = [x.low, x.high].map(|end| Scalar { dtype, bits: encode(end, dtype) });
    let reach = (x.high - x.value).max(x.value - x.low);
    format!("{low} to {high}{}, within {reach:.2e}", if x.or_nan { " or NaN" } else { "" })
}

/// The same window of `expected` and of `actual` around element `first_bad`, with `*` after each bad cell.
///
/// Elements are numbered in row-major order.
pub fn side_by_side(expected: &Tensor, actual: &Tensor, first_bad: usize, is_bad: impl Fn(usize) -> bool) -> String {
    let index = unflatten(first_bad, &expected.shape);
    let windows =
        [("expected", expected), ("actual", actual)].map(|(name, tensor)| Window::new(name, tensor, &index, &is_bad));
    let width = windows[0].width().max(windows[1].width());
    windows.iter().map(|window| window.text(width)).collect()
}

/// A window of each input around the first element that element `index` of `node` is computed from.
pub(crate) fn input_windows(graph: &Graph, inputs: &[Tensor], node: NodeId, index: &[usize]) -> String {
    let mut indices: SecondaryMap<NodeId, Option<Shape>> = SecondaryMap::new();
    indices[node] = Some(index.into());
    let mut reached = Vec::new();
    for (id, node) in graph.nodes.iter().rev() {
        let Some(index) = indices[id].take() else { continue };
        if let Op::Input(number) = node.op {
            reached.push((number, index.clone()));
        }
        for (place, &operand) in node.operands.iter().enumerate() {
            let nearest = source_index(graph, node, place, &index).into_iter().zip(&graph[operand].shape);
            indices[operand]
                .get_or_insert_with(|| nearest.map(|(i, extent)| i.min(extent.saturating_sub(1))).collect());
        }
    }
    reached.sort();
    let shown = reached.iter().filter(|(number, _)| !inputs[*number].is_empty()).take(MAX_INPUTS);
    let windows =
        shown.map(|(number, index)| Window::new(&format!("input {number}"), &inputs[*number], index, |_| false));
    windows.map(|window| window.text(window.width())).collect()
}

/// Where element `index` of `node` first reads its operand number `place`. It may be past the end.
fn source_index(graph: &Graph, node: &Node, place: usize, index: &[usize]) -> Shape {
    let source = &graph[node.operands[place]].shape;
    let with_zeros_at = |axes: &[usize]| {
        let mut kept = index.iter().copied();
        (0..source.len()).map(|axis| if axes.contains(&axis) { 0 } else { kept.next().unwrap_or(0) }).collect()
    };
    let at =
        |affine: &Affine| affine.terms().iter().fold(affine.offset, |sum, &(axis, by)| sum + by * index[axis] as i64);
    let mut moved = Shape::from_slice(index);
    match &node.op {
        Op::View(map) => return map.iter().map(|affine| at(affine) as usize).collect(),
        Op::Reshape => return unflatten(flatten(index, &node.shape), source),
        Op::Reduce(_, axes) | Op::Contract(axes) => return with_zeros_at(axes),
        Op::Fold(fold, _) if place >= fold.step.outputs.len() => return with_zeros_at(&fold.axes),
        Op::Update(_) if place == 1 => return Shape::from_elem(0, source.len()),
        Op::Gather(axes) if place == 0 => {
            return axes.iter().map(|axis| if let GatherAxis::Along(own) = *axis { index[own] } else { 0 }).collect();
        }
        Op::Pad(offsets) => moved.iter_mut().zip(offsets).for_each(|(i, offset)| *i = i.saturating_sub(*offset)),
        Op::Concat(axis) => {
            let before: usize = node.operands[..place].iter().map(|&part| graph[part].shape[*axis]).sum();
            moved[*axis] = index[*axis].saturating_sub(before);
        }
        Op::Window(_, windows) => {
            for window in windows {
                let axis = window.axis;
                moved[axis] = cover(window.span, index[axis], source[axis], node.shape[axis]).first;
            }
        }
        _ => {}
    }
    moved
}

/// A block of a tensor's last two axes, as text.
struct Window {
    caption: String,
    /// Rows of cells, each ending in its mark. The first row and column number the others.
    cells: Vec<Vec<String>>,
}

impl Window {
    /// The block that holds `index`. Blocks start at multiples of their size, so those of two tensors line up.
    fn new(name: &str, tensor: &Tensor, index: &[usize], is_bad: impl Fn(usize) -> bool) -> Self {
        let rank = index.len();
        let block = |axis: usize| {
            let start = index[axis] / WINDOW * WINDOW;
            start..(start + WINDOW).min(tensor.shape[axis])
        };
        let [rows, columns] = [2, 1].map(|back| rank.checked_sub(back).map_or(0..1, block));
        let slice = |axis: usize| match block(axis) {
            Range { start, end } if axis + 2 >= rank => format!("{start}:{end}"),
            _ => index[axis].to_string(),
        };
        let slices: Vec<String> = (0..rank).map(slice).collect();
        let caption = format!("{name}: {}{:?}, at [{}]", tensor.dtype, tensor.shape, slices.join(", "));

        let cell = |row: usize, column: usize| {
            let mut index = Shape::from_slice(index);
            index.iter_mut().rev().zip([column, row]).for_each(|(place, i)| *place = i);
            let flat = flatten(&index, &tensor.shape);
            format!("{}{}", tensor.scalar(flat), if is_bad(flat) { '*' } else { ' ' })
        };
        let numbers = columns.clone().map(|column| format!("{column} "));
        let header = (rank > 0).then(|| std::iter::once(String::new()).chain(numbers).collect());
        let line = |row: usize| {
            let number = if rank > 1 { row.to_string() } else { String::new() };
            std::iter::once(number).chain(columns.clone().map(|column| cell(row, column))).collect()
        };
        Self { caption, cells: header.into_iter().chain(rows.map(line)).collect() }
    }

    fn width(&self) -> usize {
        self.cells.iter().flat_map(|row| &row[1..]).map(String::len).max().unwrap_or(0)
    }

    fn text(&self, width: usize) -> String {
        let line = |row: &Vec<String>| {
            let cells: String = row[1..].iter().map(|cell| format!(" {cell:>width$}")).collect();
            format!("{:>8} |{}\n", row[0], cells.trim_end())
        };
        format!("\n{}\n{}", self.caption, self.cells.iter().map(line).collect::<String>())
    }
}
