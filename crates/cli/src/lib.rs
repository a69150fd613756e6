//! The lanefold command.
