//! A fusing tensor-kernel compiler.
