//! Counters over time. cyclemap reads the CPU's itself, and the CUDA agent samples the GPU's.

mod cpu;
pub mod events;
pub mod plan;
mod tail;

pub(crate) use cpu::CpuWatch;
pub(crate) use tail::Tail;
