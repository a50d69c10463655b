//! What `selftest` knows of its built-in loops without a profiler.

use crate::units::Address;

pub struct Truth {
    /// The CPU's or the GPU's model name.
    pub hardware: String,
    pub cases: Vec<Case>,
}

/// One thing whose cost is known.
pub struct Case {
    pub name: String,
    pub subject: Subject,
    /// How many equal instructions one execution of the subject covers.
    pub links: u32,
    /// Of the subject, by construction.
    pub executions: u64,
    /// Of one of the instructions, measured without a profiler.
    pub cycles: f64,
}

/// The row of a report that should show a case's cost.
pub enum Subject {
    /// By its first instruction.
    CpuLoop(Address),
    CpuInstruction(Address),
    GpuLine {
        kernel: String,
        line: u32,
    },
}
