//! Tries each facility of this machine for real, and notes what it sees.

mod cpu;
pub(super) mod driver;
pub mod gpu;
mod interfaces;
pub mod system;
mod timers;
mod trial;

use std::path::{Path, PathBuf};

use crate::recording::probes::Probes;

/// `cyclemap` is this program, of which copies run the trials that could crash or hang.
pub fn probe(cyclemap: &Path, nvdisasm_candidates: &[PathBuf]) -> Probes {
    let mut timers = timers::measure();
    let gpu = gpu::probe(cyclemap, nvdisasm_candidates);
    timers.extend((0..).zip(&gpu.devices).filter_map(timers::of_gpu));
    Probes {
        system: system::probe(),
        cpu: cpu::probe(cyclemap),
        gpu,
        timers,
    }
}
