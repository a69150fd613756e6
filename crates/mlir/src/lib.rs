//! Lanefold's reader for MLIR's linalg on tensors.
