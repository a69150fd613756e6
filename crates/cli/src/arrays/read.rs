//! Reads the forms that `--input` takes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use lanefold::DType;
use lanefold_mlir::{Function, Type};

use super::{Array, Contents, Format, npy, repeated, safetensors, text, type_name};
use crate::{files, note};

/// The most characters of a flag that an error repeats.
const QUOTED_CHARACTERS: usize = 60;

/// Reads arrays, and remembers how far it has come in each file.
#[derive(Default)]
pub struct Reader<'a> {
    files: BTreeMap<&'a str, OpenFile>,
}

struct OpenFile {
    format: Format,
    bytes: Vec<u8>,
    /// The bytes that have been read, or for safetensors the arrays.
    position: usize,
}

impl OpenFile {
    /// The next array, unless the file ends. `stated` gives a raw one its type.
    fn next(&mut self, stated: Option<&Array>) -> Result<Option<Array>> {
        if self.format == Format::Safetensors {
            self.position += 1;
            return safetensors::read_nth(&self.bytes, self.position - 1);
        }
        let mut rest = &self.bytes[self.position..];
        let array = match (self.format, stated) {
            (Format::Raw, Some(stated)) => {
                let bytes = repeated(stated.dtype, &stated.shape, take_elements(&mut rest, stated)?)?.bytes;
                Array::new(stated.dtype, &stated.shape, Contents::Bytes(bytes))?
            }
            _ if rest.is_empty() => return Ok(None),
            (Format::Raw, None) => bail!("a raw file needs its type, as in 2x3xf32=@a.bin"),
            _ => npy::read(&mut rest)?,
        };
        self.position = self.bytes.len() - rest.len();
        Ok(Some(array))
    }
}

/// Takes as many bytes as `array` needs.
pub(super) fn take_elements<'b>(bytes: &mut &'b [u8], array: &Array) -> Result<&'b [u8]> {
    let (ty, needed, found) = (type_name(array.dtype, &array.shape), array.size(), bytes.len());
    bytes
        .split_off(..needed)
        .with_context(|| format!("the file is truncated: a {ty} needs {needed} bytes, but {found} remain"))
}

impl<'a> Reader<'a> {
    /// The arrays that `values` give. `types` settles what their text leaves open.
    pub fn read_all(flag: &str, values: &'a [String], types: &[Type]) -> Result<Vec<Array>> {
        let (mut reader, mut arrays) = (Self::default(), Vec::new());
        for value in values {
            let context = || format!("{flag}={}", value.chars().take(QUOTED_CHARACTERS).collect::<String>());
            reader.read(value.trim(), types, &mut arrays).with_context(context)?;
        }
        for (path, OpenFile { format, bytes, position }) in reader.files {
            if format == Format::Raw && position < bytes.len() {
                note(format_args!("warning: only {position} of the {} bytes in {path} were read", bytes.len()));
            }
        }
        for (array, wanted) in arrays.iter_mut().zip(types.iter().filter_map(Type::dtype)) {
            if are_alike(array.dtype, wanted) {
                array.dtype = wanted;
            }
        }
        Ok(arrays)
    }

    /// One array for each result of `function`.
    pub fn read_results(flag: &str, values: &'a [String], function: &Function) -> Result<Vec<Array>> {
        let arrays = Self::read_all(flag, values, &function.results)?;
        let (name, needed, found) = (&function.name, function.results.len(), arrays.len());
        ensure!(needed == found, "@{name} has {needed} results, but {flag} gives {found}");
        Ok(arrays)
    }

    fn read(&mut self, value: &'a str, types: &[Type], arrays: &mut Vec<Array>) -> Result<()> {
        let ty = types.get(arrays.len());
        // What the signature alone says of the array.
        let implied = || ty.and_then(|ty| Array::new(ty.dtype()?, &ty.static_shape()?, Contents::Blank).ok());
        if let Some(path) = value.strip_prefix('*') {
            let file = self.open(path)?;
            while let Some(array) = file.next(None)? {
                arrays.push(array);
            }
            return Ok(());
        }
        let array = if value == "(ignored)" {
            Array::new(DType::Bool, &[], Contents::Ignored)?
        } else if names_file(value) {
            self.next(value, implied().as_ref())?
        } else if let Some(scalar) = implied().filter(|array| array.shape.is_empty() && text::is_number(value)) {
            text::with_elements(scalar, value)?
        } else {
            // `&` marks storage for a result, which is an argument like any other here.
            let (stated, elements) = value.split_once('=').unwrap_or((value, ""));
            let (stated, elements) = (text::parse_type(stated.trim_start_matches('&'))?, elements.trim());
            match elements {
                "" => stated,
                "random" => Array { contents: Contents::Random, ..stated },
                _ if names_file(elements) => {
                    let array = self.next(elements, Some(&stated))?;
                    let fits = array.shape == stated.shape && are_alike(array.dtype, stated.dtype);
                    ensure!(fits, "the file holds a {}", type_name(array.dtype, &array.shape));
                    array
                }
                _ => text::with_elements(stated, elements)?,
            }
        };
        arrays.push(array);
        Ok(())
    }

    /// The first array of `@path`, the next of `+path`, or the one that `@path.safetensors:name` names.
    fn next(&mut self, reference: &'a str, stated: Option<&Array>) -> Result<Array> {
        let (sigil, path) = reference.split_at(1);
        if let Some((path, name)) = path.rsplit_once(':')
            && matches!(Format::of(Path::new(path)), Ok(Format::Safetensors))
        {
            return safetensors::read_named(&self.open(path)?.bytes, name);
        }
        let file = self.open(path)?;
        if sigil == "@" {
            file.position = 0;
        }
        file.next(stated)?.context(if sigil == "@" {
            "the file holds no array"
        } else {
            "the file holds no more arrays"
        })
    }

    fn open(&mut self, path: &'a str) -> Result<&mut OpenFile> {
        Ok(match self.files.entry(path) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => {
                let (format, bytes) = (Format::of(Path::new(path))?, files::read(Path::new(path))?);
                new.insert(OpenFile {
                    format: if npy::starts(&bytes) { Format::Npy } else { format },
                    bytes,
                    position: 0,
                })
            }
        })
    }
}

fn names_file(text: &str) -> bool {
    text.starts_with('@') || (text.starts_with('+') && !text::elements(text).all(text::is_number))
}

/// Whether two types differ at most in sign, which MLIR's integers do not have.
fn are_alike(a: DType, b: DType) -> bool {
    a == b || (a.is_integer() && b.is_integer() && a.bytes() == b.bytes())
}
