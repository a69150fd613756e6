//! Lanefold's AVX2 and AVX-512 back end.
