//! Lanefold's thread pool and buffer cache.
