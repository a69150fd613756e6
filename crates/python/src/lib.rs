//! Lanefold's Python extension module.
