//! Runs PTX text on the CPU, checking bounds and races.
