//! Lanefold's lowering from plans to kernel IR.
