//! Binds a function to the arguments on the command line.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use lanefold::check::{Data, Tensor, ensure_room, seeded_inputs};
use lanefold::{DType, Layout, Options, Program, compile};
use lanefold_mlir::{Argument, Footprint, Function, Lowered, Type};

use crate::arrays::{self, Array, Contents, Reader};
use crate::settings::Settings;
use crate::source::Source;

/// What a `?` extent is when no input gives it. Being odd, it leaves a tail after any vector.
const USUAL_EXTENT: usize = 37;
/// The most choices of `?` extents that are tried.
const MAX_GUESSES: usize = 256;

/// The flags that choose a function and its arguments.
#[derive(clap::Args)]
pub struct CallArgs {
    /// The function, if the file has more than one that is public
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// An argument: `2x3xf32=1 2 3 4 5 6`, `2x3xf32=1`, `2x3xf32=random`, `2x3xf32=@a.bin`, `@a.npy`,
    /// `@a.safetensors` or a scalar. Give one for each, or none for seeded random values
    #[arg(long, value_name = "ARRAY", allow_hyphen_values = true)]
    pub input: Vec<String>,
    /// Run this edited copy of what `explain --emit code` prints, on cuda or cuda:emulated
    #[arg(long, value_name = "FILE")]
    pub kernel_source: Option<PathBuf>,
}

/// A function with the shapes of its arguments settled.
pub struct Call<'a> {
    pub source: &'a Source,
    pub function: &'a Function,
    pub arguments: Vec<Array>,
    pub lowered: Lowered,
    /// The flags that it was made from.
    flags: &'a CallArgs,
}

impl<'a> Call<'a> {
    /// Takes the arguments from `flags`, or draws them if those give none.
    pub fn new(source: &'a Source, function: &'a Function, flags: &'a CallArgs) -> Result<Self> {
        function.ensure_supported().map_err(|error| source.locate(error))?;
        let lower = |arguments: Vec<Array>| {
            let bound = |(array, ty): (&Array, &Type)| Argument {
                layout: Layout::row_major(array.dtype, &array.shape),
                value: array.splat().filter(|_| matches!(ty, Type::Scalar(_))),
            };
            let bound: Vec<Argument> = arguments.iter().zip(&function.arguments).map(bound).collect();
            let lowered = source.module.lower(function, &bound)?;
            Ok(Self { source, function, arguments, lowered, flags })
        };
        if !flags.input.is_empty() {
            let arguments = read_arguments(function, &flags.input)?;
            return Ok(lower(arguments).map_err(|error| source.locate(error))?);
        }
        let mut first_error = None;
        for arguments in guessed_arguments(function) {
            match arguments.map_err(lanefold_mlir::Error::from).and_then(lower) {
                Ok(call) => return Ok(call),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let mut error = first_error.context("no shapes were tried")?;
        error.span.get_or_insert(function.span.clone());
        if function.arguments.iter().any(|ty| ty.static_shape().is_none()) {
            error.message += &format!(" (with {USUAL_EXTENT} for each `?`; --input gives other shapes)");
        }
        if error.kind == lanefold::ErrorKind::Unsupported
            && function.arguments.iter().any(|ty| matches!(ty, Type::Scalar(_)))
        {
            error.message += " (a size may depend on a scalar argument that --input gives)";
        }
        Err(source.locate(error).into())
    }

    /// This call with random values in place of zeros for each argument that was given only a shape.
    pub fn drawing_blanks(mut self) -> Self {
        let blanks = self.arguments.iter_mut().filter(|array| matches!(array.contents, Contents::Blank));
        blanks.for_each(|array| array.contents = Contents::Random);
        self
    }

    /// Whether any argument is drawn at random.
    pub fn is_random(&self) -> bool {
        self.arguments.iter().any(|array| matches!(array.contents, Contents::Random))
    }

    /// The arguments' types, as `--input` writes them.
    pub fn shapes(&self) -> Vec<String> {
        self.arguments.iter().map(|array| arrays::type_name(array.dtype, &array.shape)).collect()
    }

    /// The program, with the edited kernels if there are any.
    pub fn compile(&self, options: &Options) -> Result<Program> {
        let program = compile(self.lowered.graph.clone(), options)
            .with_context(|| format!("{} @{}", self.source.path, self.function.name))?;
        let Some(path) = &self.flags.kernel_source else { return Ok(program) };
        let name = || format!("--kernel-source={}", path.display());
        let source = std::fs::read_to_string(path).with_context(name)?;
        // SAFETY: running this code is what the user has asked for.
        unsafe { program.with_source(&source) }.with_context(name)
    }

    /// The graph's inputs, with `data` for the random ones.
    pub fn inputs(&self, data: Data, seed: u64) -> Result<Vec<Tensor>> {
        self.ensure_room()?;
        let drawn = if self.is_random() { seeded_inputs(&self.lowered.graph, data, seed)? } else { Vec::new() };
        let mut drawn = drawn.into_iter();
        let argument = |array: &Array| match (&array.contents, drawn.next()) {
            (Contents::Random, Some(drawn)) => Ok(drawn),
            _ => array.tensor(),
        };
        self.arguments.iter().map(argument).chain(self.lowered.constants.iter().map(arrays::from_constant)).collect()
    }

    /// Refuses a function with a tensor that memory cannot hold. Fused, it might never be stored, and run for hours.
    fn ensure_room(&self) -> Result<()> {
        let Some(Footprint { layout, span }) = &self.lowered.largest else { return Ok(()) };
        let locate = |error| self.source.locate(lanefold_mlir::Error { span: Some(span.clone()), ..error });
        Ok(ensure_room("run", layout).map_err(|error| locate(error.into()))?)
    }

    /// The command that makes this call again, with `extra` flags.
    pub fn command(&self, name: &str, settings: &Settings, extra: impl IntoIterator<Item = String>) -> String {
        let start =
            ["lanefold".into(), name.into(), self.source.path.clone(), format!("--function={}", self.function.name)];
        let inputs = self.flags.input.iter().map(|input| format!("--input={input}"));
        let edited = self.flags.kernel_source.iter().map(|path| format!("--kernel-source={}", path.display()));
        let words = start.into_iter().chain(inputs).chain(edited).chain(extra).chain(settings.flags());
        words.map(|word| quoted(&word)).collect::<Vec<_>>().join(" ")
    }
}

/// `word` as a shell needs it, with a flag's name left bare.
pub fn quoted(word: &str) -> String {
    let (flag, value) = word.split_at(word.find('=').filter(|_| word.starts_with("--")).map_or(0, |at| at + 1));
    format!("{flag}{}", shlex::try_quote(value).unwrap_or(value.into()))
}

fn read_arguments(function: &Function, flags: &[String]) -> Result<Vec<Array>> {
    let (name, types) = (&function.name, &function.arguments);
    let arrays = Reader::read_all("--input", flags, types)?;
    let (needed, found) = (types.len(), arrays.len());
    ensure!(!arrays.iter().any(|array| matches!(array.contents, Contents::Ignored)), "--input cannot be (ignored)");
    ensure!(needed == found, "@{name} takes {needed} arguments {}, but --input gives {found}", Type::list(types));
    for (number, (array, ty)) in arrays.iter().zip(types).enumerate() {
        let found = Type::of(array.dtype, &array.shape);
        ensure!(
            ty.admits(array.dtype, &array.shape),
            "argument {number} of @{name} is a {ty}, but --input gives a {found}"
        );
    }
    Ok(arrays)
}

/// Random arguments for each likely choice of the `?` extents: first all alike, and then mixed.
///
/// A `?` may have to equal a stated extent elsewhere in the signature, or to be a multiple of a tile.
fn guessed_arguments(function: &Function) -> impl Iterator<Item = lanefold::Result<Vec<Array>>> {
    let mut extents = vec![USUAL_EXTENT];
    for &stated in function.arguments.iter().chain(&function.results).flat_map(Type::extents).flatten().chain(&[64]) {
        if stated > 1 && !extents.contains(&stated) {
            extents.push(stated);
        }
    }
    let unknown = function.arguments.iter().flat_map(Type::extents).filter(|extent| extent.is_none()).count();
    let (choices, mixes) = (extents.len(), extents.len().saturating_pow(unknown as u32));
    let alike = if unknown > 1 { choices } else { 0 };
    (0..alike.saturating_add(mixes).min(MAX_GUESSES)).map(move |guess| {
        let mut digits = guess.saturating_sub(alike);
        let mut next_extent = || {
            let digit = if guess < alike { guess } else { digits % choices };
            digits /= choices;
            extents[digit]
        };
        let argument = |ty: &Type| {
            let shape: Vec<usize> = ty.extents().iter().map(|stated| stated.unwrap_or_else(&mut next_extent)).collect();
            Array::new(ty.dtype().unwrap_or(DType::I64), &shape, Contents::Random)
        };
        function.arguments.iter().map(argument).collect()
    })
}
