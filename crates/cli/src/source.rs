//! An MLIR file, and errors that point into it.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use lanefold_mlir::{Function, Module};
use serde::Serialize;

use crate::files;

/// The most names that an error lists.
const LISTED_NAMES: usize = 20;

/// A parsed file.
pub struct Source {
    /// The path as the user wrote it.
    pub path: String,
    pub module: Module,
    text: String,
}

/// A fault at a place in a file.
#[derive(Debug, Serialize)]
pub struct Located {
    message: String,
    file: String,
    line: usize,
    column: usize,
    /// All of that, with the source line and a caret.
    #[serde(skip)]
    pub rendered: String,
}

impl Located {
    fn new(error: lanefold_mlir::Error, path: &str, text: &str) -> Self {
        let ((line, column), rendered) = (error.position(text), error.render(path, text));
        Self { message: error.message, file: path.into(), line, column, rendered }
    }
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rendered)
    }
}

impl std::error::Error for Located {}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let (bytes, path) = (files::read(path)?, path.display().to_string());
        ensure!(!bytes.starts_with(b"ML\xefR"), "{path} is MLIR bytecode; print it as text with iree-opt or mlir-opt");
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        drop(bytes);
        let module = Module::parse(&text).map_err(|error| Located::new(error, &path, &text))?;
        Ok(Self { path, module, text })
    }

    /// `error` with its place in this file.
    pub fn locate(&self, error: lanefold_mlir::Error) -> Located {
        Located::new(error, &self.path, &self.text)
    }

    /// The functions called `name`, or with no name the public ones. There is at least one.
    pub fn functions(&self, name: Option<&str>) -> Result<Vec<&Function>> {
        let (all, path) = (self.module.functions(), &self.path);
        let is_chosen = |function: &&Function| match name {
            Some(name) => function.name == name.trim_start_matches('@'),
            None => function.is_public,
        };
        let chosen: Vec<&Function> = all.iter().filter(is_chosen).collect();
        match name {
            _ if !chosen.is_empty() => Ok(chosen),
            _ if all.is_empty() => bail!("{path} holds no function"),
            Some(name) => bail!("{path} has no function @{name}; it has {}", names(all)),
            None => bail!("{path} has no public function; choose one of {} with --function", names(all)),
        }
    }

    /// The function called `name`, or with no name the only public one.
    pub fn function(&self, name: Option<&str>) -> Result<&Function> {
        let chosen = self.functions(name)?;
        let is_clear = name.is_some() || chosen.len() == 1;
        ensure!(is_clear, "{} has several functions; choose one of {} with --function", self.path, names(chosen));
        Ok(chosen[0])
    }
}

fn names<'a>(functions: impl IntoIterator<Item = &'a Function>) -> String {
    let mut names: Vec<&str> = functions.into_iter().map(|function| &function.name[..]).collect();
    if names.len() > LISTED_NAMES {
        names.splice(LISTED_NAMES.., ["..."]);
    }
    names.join(", ")
}
