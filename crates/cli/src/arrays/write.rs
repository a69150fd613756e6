//! Writes arrays to the places that `--output` names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use lanefold::check::Tensor;
use lanefold_runtime::reserve_vec;

use super::{Format, npy, safetensors};
use crate::files;

/// Room for this much more than the elements spares a large file from being moved as it grows.
const USUAL_HEADER_BYTES: usize = 4096;

/// The new contents of files. None is touched until all are ready.
#[derive(Default)]
pub struct Writer {
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Writer {
    /// Makes `tensor` the contents of `@path`, or the end of `+path`.
    pub fn add(&mut self, place: &str, tensor: &Tensor) -> Result<()> {
        let (path, mut contents) = match place.split_at_checked(1).map(|(sigil, path)| (sigil, Path::new(path))) {
            Some(("@", path)) => (path, reserve_vec(tensor.bytes.len() + USUAL_HEADER_BYTES)?),
            Some(("+", path)) => match self.files.remove(path) {
                Some(pending) => (path, pending),
                None => (path, if path.is_file() { files::read(path)? } else { Vec::new() }),
            },
            _ => bail!("--output={place}: expected `-`, nothing, or @ or + and a file's name"),
        };
        let context = || format!("cannot write {}", path.display());
        match Format::of(path).with_context(context)? {
            Format::Npy => npy::append(&mut contents, tensor).with_context(context)?,
            Format::Safetensors => safetensors::append(&mut contents, tensor).with_context(context)?,
            Format::Raw => contents.extend_from_slice(&tensor.bytes),
        }
        self.files.insert(path.into(), contents);
        Ok(())
    }

    /// Writes the files.
    pub fn finish(self) -> Result<()> {
        self.files.iter().try_for_each(|(path, contents)| files::write(path, contents))
    }
}
