//! `.safetensors` files, which unlike `.npy` have a bf16 type.

use anyhow::{Context, Result};
use lanefold::DType;
use lanefold::check::Tensor;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::{Array, Contents};

fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}

/// The file's tensors in the order of their names, where `x2` comes before `x10`.
fn entries(file: &[u8]) -> Result<Vec<(String, TensorView<'_>)>> {
    let mut entries =
        SafeTensors::deserialize(file).context("the .safetensors file is truncated or damaged")?.tensors();
    entries.sort_by_cached_key(|(name, _)| {
        (name.trim_end_matches(|last: char| last.is_ascii_digit()).to_owned(), name.len(), name.clone())
    });
    Ok(entries)
}

fn array(view: &TensorView) -> Result<Array> {
    let dtype = DType::ALL.into_iter().find(|&dtype| stored_type(dtype) == view.dtype());
    let dtype = dtype.with_context(|| format!("the type {} is not supported", view.dtype()))?;
    Ok(Array::new(dtype, view.shape(), Contents::Bytes(view.data().to_vec()))?)
}

pub(super) fn read_nth(file: &[u8], number: usize) -> Result<Option<Array>> {
    entries(file)?.get(number).map(|entry| array(&entry.1)).transpose()
}

pub(super) fn read_named(file: &[u8], name: &str) -> Result<Array> {
    let entries = entries(file)?;
    let names = || entries.iter().map(|entry| &entry.0[..]).collect::<Vec<_>>().join(", ");
    let entry = entries.iter().find(|entry| entry.0 == name);
    array(&entry.with_context(|| format!("the file has no tensor `{name}`; it has {}", names()))?.1)
}

/// Adds `tensor` to the bytes of a file, as the first of `result0`, `result1` and so on that is free.
pub(super) fn append(file: &mut Vec<u8>, tensor: &Tensor) -> Result<()> {
    let mut entries = if file.is_empty() { Vec::new() } else { entries(file)? };
    let mut names = (0..=entries.len()).map(|number| format!("result{number}"));
    let name = names.find(|name| entries.iter().all(|entry| entry.0 != *name)).unwrap_or_default();
    entries.push((name, TensorView::new(stored_type(tensor.dtype), tensor.shape.to_vec(), &tensor.bytes)?));
    *file = safetensors::serialize(entries, None)?;
    Ok(())
}
