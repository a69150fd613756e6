//! NumPy's `.npy` files.

use anyhow::{Context, Result, bail, ensure};
use lanefold::check::Tensor;
use lanefold::{DType, Layout};
use lanefold_graph::Tuple;
use npyz::{Endianness, NpyHeader, Order};

use super::read::take_elements;
use super::{Array, Contents, repeated};

const MAGIC: &[u8] = b"\x93NUMPY";
const DATA_ALIGNMENT: usize = 64;
/// The magic string, the version and the longest form of the header's length.
const PREAMBLE_BYTES: usize = 12;
/// A plain array's header has two brackets. More are refused unread, since parsing them can take exponential time.
const MAX_HEADER_BRACKETS: usize = 8;

pub(super) fn starts(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// NumPy's kind and size for `dtype`. It saves the bf16 of `ml_dtypes` as two opaque bytes.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::BF16 => 'V',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.bytes())
}

/// Takes one array from the front of `bytes`.
pub(super) fn read(bytes: &mut &[u8]) -> Result<Array> {
    ensure!(starts(bytes), "this is not an .npy file");
    let line = bytes.iter().skip(PREAMBLE_BYTES).position(|&byte| byte == b'\n');
    let text = line
        .and_then(|line| bytes.split_off(..=PREAMBLE_BYTES + line))
        .context("the file is truncated in its header")?;
    let brackets = text.iter().filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= MAX_HEADER_BRACKETS, "the .npy header is not that of a plain array");
    let header = NpyHeader::from_reader(text).context("the .npy header is damaged")?;

    let npyz::DType::Plain(stated) = header.dtype() else { bail!("an array of records is not supported") };
    let is_stated = |&dtype: &DType| stated.to_string()[1..] == type_code(dtype);
    let dtype =
        DType::ALL.into_iter().find(is_stated).with_context(|| format!("the type {stated} is not supported"))?;
    let shape: Vec<usize> = header.shape().iter().map(|&extent| extent.try_into().unwrap_or(usize::MAX)).collect();
    let array = Array::new(dtype, &shape, Contents::Blank)?;

    let stored = take_elements(bytes, &array)?;
    let mut elements = match header.order() {
        Order::C => repeated(dtype, &shape, stored)?.bytes,
        Order::Fortran => {
            Tensor::read(&Layout::dense(dtype, &shape, &Vec::from_iter((0..shape.len()).rev())), stored).bytes
        }
    };
    if stated.endianness() == Endianness::Big {
        elements.chunks_exact_mut(dtype.bytes()).for_each(<[u8]>::reverse);
    }
    Ok(Array { contents: Contents::Bytes(elements), ..array })
}

/// Appends `tensor` to the bytes of a file.
pub(super) fn append(file: &mut Vec<u8>, tensor: &Tensor) -> Result<()> {
    ensure!(tensor.dtype != DType::BF16, "an .npy file has no bf16 type; use .safetensors or .bin");
    let byte_order = if tensor.dtype.bytes() == 1 { '|' } else { '<' };
    // The shape is spelt exactly as NumPy spells it, because IREE's reader refuses the trailing comma that `npyz` writes.
    let (code, shape) = (type_code(tensor.dtype), Tuple(&tensor.shape));
    let text = format!("{{'descr': '{byte_order}{code}', 'fortran_order': False, 'shape': {shape}, }}");
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(DATA_ALIGNMENT) - before;
    file.extend([MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat());
    file.extend(format!("{text:0$}\n", length - 1).bytes());
    file.extend_from_slice(&tensor.bytes);
    Ok(())
}
