//! Errors that point into the source text.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use lanefold_graph::ErrorKind;

/// A fault in a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The class of error.
    pub kind: ErrorKind,
    /// The text for the user.
    pub message: String,
    /// The bytes of the source that are at fault. Every error that leaves this crate has them.
    pub span: Option<Range<usize>>,
}

/// A result with the reader's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// This error at `span`, unless it already has a more exact place.
    pub(crate) fn at(self, span: Range<usize>) -> Self {
        Self { span: self.span.or(Some(span)), ..self }
    }

    /// This error as a fault of the operation `name` at `span`, unless it already has a more exact place.
    pub(crate) fn within(self, name: &str, span: &Range<usize>) -> Self {
        if self.span.is_some() { self } else { Self { message: format!("{name}: {self}"), ..self }.at(span.clone()) }
    }

    /// The line and the column in characters at which the fault starts, both counted from 1.
    pub fn position(&self, source: &str) -> (usize, usize) {
        let before = &source[..self.span.as_ref().map_or(0, |span| span.start)];
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }

    /// The message with its file, line and column, and the source line with carets under the fault.
    pub fn render(&self, path: &str, source: &str) -> String {
        let marker = AnnotationKind::Primary.span(self.span.clone().unwrap_or_default());
        let snippet = Snippet::source(source).path(path).annotation(marker);
        Renderer::plain().render(&[Level::ERROR.primary_title(&self.message).element(snippet)])
    }
}

impl From<lanefold_graph::Error> for Error {
    fn from(error: lanefold_graph::Error) -> Self {
        Self { kind: error.kind, message: error.message, span: None }
    }
}

/// An [`Error`] of a kind with a formatted message, and as yet no place.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error { kind: lanefold_graph::ErrorKind::$kind, message: format!($($message)+), span: None }
    };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {ensure, error};
