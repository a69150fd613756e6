//! Lanefold's fusion and scheduling.
