//! Built-in loops of known cost. cyclemap profiles itself running them, as it would any program.

pub(crate) mod cpu_loops;
pub mod gpu_loops;
