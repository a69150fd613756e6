//! Lanefold's scalar operations and maths functions, expanded into kernel IR.
