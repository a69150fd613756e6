//! Writes a matmul case out, so that it can test another compiler.

use std::path::Path;

use anyhow::{Context, Result};
use lanefold::DType;
use lanefold::check::{Data, Order, Tensor, evaluate, seeded_inputs};

use super::matmul::Product;
use crate::arrays::{Writer, type_name};
use crate::files;

/// Writes the function, small-integer inputs on which every order of summation agrees, and their result.
///
/// The file starts with the flags that `iree-run-module` or `lanefold run` needs, from inside `folder`.
pub fn write(folder: &Path, name: &str, product: &Product, seed: u64) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let stem = name.replace(['/', '=', ','], "_");
    let graph = product.graph()?;
    let inputs = seeded_inputs(&graph, Data::Integers, seed)?;
    let results = evaluate(&graph, &inputs, Order::Any)?.tensors();

    let mut writer = Writer::default();
    let mut heading = String::from("// --function=matmul\n");
    let mut add = |flag: &str, role: &str, tensor: &Tensor| {
        // The .npy format has no name for bfloat16.
        let (prefix, extension) = match tensor.dtype {
            DType::BF16 => (type_name(tensor.dtype, &tensor.shape) + "=", "bin"),
            _ => (String::new(), "npy"),
        };
        let file = format!("{stem}.{role}.{extension}");
        heading += &format!("// --{flag}={prefix}@{file}\n");
        writer.add(&format!("@{}", folder.join(file).display()), tensor)
    };
    ["lhs", "rhs", "acc"].into_iter().zip(&inputs).try_for_each(|(role, input)| add("input", role, input))?;
    add("expected_output", "expected", &results[0])?;
    writer.finish()?;
    files::write(&folder.join(stem + ".mlir"), format!("{heading}{product}").as_bytes())
}
