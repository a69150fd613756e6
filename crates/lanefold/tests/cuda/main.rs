//! The CUDA targets, with no GPU: their plans, their PTX in the emulator, and the driver's calls against a stand-in.

mod driver;
mod emulated;
mod graphs;
mod plans;
