//! Turns a profile's observations into costs with intervals. Nothing here does I/O.

mod allowances;
mod analysis;
pub mod coverage;
pub mod cpu;
pub mod diagnosis;
pub mod diff;
pub mod gpu;
mod grouping;
mod inlined;
pub mod interval;
mod loops;
mod model;
pub mod ranks;
mod row;
mod selection;
pub mod selftest;
pub mod spread;
mod stride;
mod subroutines;
mod widening;

pub use analysis::{Analysis, sorted};
pub use inlined::Inlined;
pub use interval::Estimate;
pub use model::{CostModel, Group};
pub use row::{By, Costs, LoopShape, Row};
pub use selection::{Job, Selection};
