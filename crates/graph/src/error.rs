//! The one error type that reaches users.

/// What went wrong, in the classes that front ends map to their own exceptions and exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Shapes or arguments that the operation refuses.
    Value,
    /// An element type that the operation refuses.
    Type,
    /// An axis that the tensor does not have.
    Axis,
    /// An index out of range.
    Index,
    /// A number that does not fit its type.
    Overflow,
    /// A stated limit was passed.
    Limit,
    /// Memory could not be had.
    Memory,
    /// A forced schedule is illegal or applies to no kernel.
    Schedule,
    /// The target is unknown, absent or failed.
    Target,
    /// A valid request that Lanefold cannot compile.
    Unsupported,
    /// A result differs from the reference.
    Mismatch,
    /// A fault in Lanefold itself.
    Internal,
}

/// An error whose message starts with the operation's name and gives the offending shapes or types.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The class of error.
    pub kind: ErrorKind,
    /// The text for the user.
    pub message: String,
}

impl Error {
    /// An error of `kind` with the text `message`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// A result with Lanefold's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An [`Error`] of the named [`ErrorKind`], with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] of the named [`ErrorKind`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};
