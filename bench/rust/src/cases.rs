//! The cases, each written as a user of each library would write it.

use candle_core::{D, DType, Tensor};
use lanefold::{Function, jit, keepdims};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut1, Axis, Zip, concatenate, s};

/// A function of two matrices `x` and `y` of one shape, and a vector `w` as long as their rows.
pub struct Case {
    pub name: &'static str,
    pub lanefold: Function<3>,
    pub ndarray: fn(&Array2<f32>, &Array2<f32>, &Array1<f32>) -> Array2<f32>,
    pub candle: fn(&Tensor, &Tensor, &Tensor) -> candle_core::Result<Tensor>,
}

const EPS: f32 = 1e-5;

/// A copy of `x` in which `change` has been applied to each row.
fn each_row(x: &Array2<f32>, change: impl Fn(ArrayViewMut1<f32>)) -> Array2<f32> {
    let mut result = x.clone();
    result.rows_mut().into_iter().for_each(change);
    result
}

fn greatest(row: ArrayView1<f32>) -> f32 {
    row.fold(f32::NEG_INFINITY, |best, &value| best.max(value))
}

fn first_greatest(row: ArrayView1<f32>) -> f32 {
    let better = |best: (usize, f32), (at, &value): (usize, &f32)| if value > best.1 { (at, value) } else { best };
    row.iter().enumerate().fold((0, f32::NEG_INFINITY), better).0 as f32
}

fn gelu(x: f32) -> f32 {
    0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044715 * x * x * x)).tanh())
}

fn pooled(x: &Array2<f32>, window: fn(ArrayView2<f32>) -> f32) -> Array2<f32> {
    Zip::from(x.exact_chunks((2, 2))).map_collect(window)
}

/// Every case.
pub fn all() -> Vec<Case> {
    vec![
        Case { name: "add", lanefold: jit(|[x, y, _]| x + y), ndarray: |x, y, _| x + y, candle: |x, y, _| x + y },
        Case {
            name: "relu(x * w + y)",
            lanefold: jit(|[x, y, w]| (x * w + y).relu()),
            ndarray: |x, y, w| Zip::from(x).and(y).and_broadcast(w).map_collect(|x, y, w| (x * w + y).max(0.0)),
            candle: |x, y, w| (x.broadcast_mul(w)? + y)?.relu(),
        },
        Case {
            name: "gelu",
            lanefold: jit(|[x, _, _]| x.gelu_tanh()),
            ndarray: |x, _, _| x.mapv(gelu),
            candle: |x, _, _| x.gelu(),
        },
        Case {
            name: "sum of rows",
            lanefold: jit(|[x, _, _]| x.sum(keepdims(1))),
            ndarray: |x, _, _| x.sum_axis(Axis(1)).insert_axis(Axis(1)),
            candle: |x, _, _| x.sum_keepdim(1),
        },
        Case {
            name: "sum of columns",
            lanefold: jit(|[x, _, _]| x.sum(keepdims(0))),
            ndarray: |x, _, _| x.sum_axis(Axis(0)).insert_axis(Axis(0)),
            candle: |x, _, _| x.sum_keepdim(0),
        },
        Case {
            name: "argmax of rows",
            lanefold: jit(|[x, _, _]| x.argmax(keepdims(1)).astype(x.dtype())),
            ndarray: |x, _, _| x.map_axis(Axis(1), first_greatest).insert_axis(Axis(1)),
            candle: |x, _, _| x.argmax_keepdim(1)?.to_dtype(DType::F32),
        },
        Case {
            name: "softmax",
            lanefold: jit(|[x, _, _]| x.softmax(-1)),
            ndarray: |x, _, _| {
                each_row(x, |mut row| {
                    let max = greatest(row.view());
                    row.mapv_inplace(|value| (value - max).exp());
                    row /= row.sum();
                })
            },
            candle: |x, _, _| candle_nn::ops::softmax_last_dim(x),
        },
        Case {
            name: "rms_norm",
            lanefold: jit(|[x, _, w]| x.rms_norm(w, EPS)),
            ndarray: |x, _, w| {
                each_row(x, |mut row| {
                    let scale = (row.dot(&row) / row.len() as f32 + EPS).sqrt().recip();
                    row.zip_mut_with(w, |value, weight| *value *= scale * weight);
                })
            },
            candle: |x, _, w| candle_nn::ops::rms_norm(x, w, EPS),
        },
        Case {
            name: "layer_norm",
            lanefold: jit(|[x, _, w]| x.layer_norm(w, w, EPS)),
            ndarray: |x, _, w| {
                each_row(x, |mut row| {
                    row -= row.sum() / row.len() as f32;
                    let scale = (row.dot(&row) / row.len() as f32 + EPS).sqrt().recip();
                    row.zip_mut_with(w, |value, weight| *value = *value * scale * weight + weight);
                })
            },
            candle: |x, _, w| candle_nn::ops::layer_norm(x, w, w, EPS),
        },
        Case {
            name: "transposed copy",
            lanefold: jit(|[x, _, _]| x.t().reshape(-1)),
            ndarray: |x, _, _| x.t().as_standard_layout().into_owned(),
            candle: |x, _, _| x.t()?.contiguous(),
        },
        Case {
            name: "concat",
            lanefold: jit(|[x, y, _]| lanefold::concat(&[x, y], 0)),
            ndarray: |x, y, _| concatenate![Axis(0), *x, *y],
            candle: |x, y, _| Tensor::cat(&[x, y], 0),
        },
        Case {
            name: "pad",
            lanefold: jit(|[x, _, _]| x.pad(&[(1, 1)], 0)),
            ndarray: |x, _, _| {
                let mut padded = Array2::zeros((x.nrows() + 2, x.ncols() + 2));
                padded.slice_mut(s![1..-1, 1..-1]).assign(x);
                padded
            },
            candle: |x, _, _| x.pad_with_zeros(1, 1, 1)?.pad_with_zeros(0, 1, 1),
        },
        Case {
            name: "take of rows",
            lanefold: jit(|[x, _, _]| x.take(lanefold::arange(0, x.extent(0), 2, lanefold::DType::I64), 0)),
            ndarray: |x, _, _| x.select(Axis(0), &Vec::from_iter((0..x.nrows()).step_by(2))),
            candle: |x, _, _| x.index_select(&Tensor::arange_step(0, x.dim(0)? as u32, 2, x.device())?, 0),
        },
        Case {
            name: "difference of neighbours",
            lanefold: jit(|[x, _, _]| x.slice((.., 1..)) - x.slice((.., ..-1))),
            ndarray: |x, _, _| &x.slice(s![.., 1..]) - &x.slice(s![.., ..-1]),
            candle: |x, _, _| {
                let length = x.dim(D::Minus1)? - 1;
                x.narrow(1, 1, length)? - x.narrow(1, 0, length)?
            },
        },
        Case {
            name: "max_pool2d, 2x2",
            lanefold: jit(|[x, _, _]| x.expand_dims(0).max_pool2d(2).squeeze(0)),
            ndarray: |x, _, _| pooled(x, |it| it[[0, 0]].max(it[[0, 1]]).max(it[[1, 0]].max(it[[1, 1]]))),
            candle: |x, _, _| x.unsqueeze(0)?.unsqueeze(0)?.max_pool2d(2)?.squeeze(0)?.squeeze(0),
        },
        Case {
            name: "matrix times vector",
            lanefold: jit(|[x, _, w]| x.matmul(w.expand_dims(1))),
            ndarray: |x, _, w| x.dot(w).insert_axis(Axis(1)),
            candle: |x, _, w| x.matmul(&w.unsqueeze(1)?),
        },
        Case {
            name: "matmul, xᵀy",
            lanefold: jit(|[x, y, _]| x.t().matmul(y)),
            ndarray: |x, y, _| x.t().dot(y),
            candle: |x, y, _| x.t()?.matmul(y),
        },
    ]
}
