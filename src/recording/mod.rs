//! What collectors write while a program runs: a folder per run, holding append-only files of
//! checksummed frames. Each file has one writer and one kind of frame, so nothing is locked and
//! a crash loses only the tail.

pub mod behaviour;
pub mod bursts;
pub mod counts;
pub mod cpu;
mod folder;
pub mod probes;
pub mod processor;
pub(crate) mod registers;
pub mod stays;
pub mod truth;
pub(crate) mod v1;

pub use crate::common::recording::{binary, bulk, frames, gpu, gpu_counters, run, watch};
pub use folder::RunFolder;
