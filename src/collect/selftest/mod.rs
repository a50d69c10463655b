//! Built-in loops of known cost. cyclemap profiles itself running them, as it would any program.

pub mod cpu_loops;
pub mod gpu_loops;
