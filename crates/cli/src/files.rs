//! Reads files, and writes them whole or not at all.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// The contents of `path`; `-` is standard input.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut piped = Vec::new();
    let bytes = if path == "-" { std::io::stdin().read_to_end(&mut piped).map(|_| piped) } else { std::fs::read(path) };
    bytes.with_context(|| format!("cannot read {}", path.display()))
}

/// Gives `path` the contents `bytes`. If that fails, what was there stays.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        // Renaming would put a file in the place of a device or a pipe.
        return std::fs::write(path, bytes);
    }
    let path = if existing.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::Builder::new().make_in(folder, |name| std::fs::File::create_new(name))?;
    file.write_all(bytes)?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions())?;
    }
    Ok(file.persist(&path).map(drop)?)
}
