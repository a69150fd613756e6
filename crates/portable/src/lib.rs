//! Lanefold's portable back end, on Cranelift.
