//! The description of CPU code, and the estimator that turns samples and counts into costs.
//!
//! Nothing here depends on the machine's speed: samples are invented, seeded or replayed, and
//! live runs are asked only for what is counted or decided.

#[path = "../support/mod.rs"]
pub mod support;

mod agreement;
mod binaries;
mod callers;
mod damage;
mod dataflow;
mod debug_info;
mod hostile;
mod interpreted;
mod intervals;
mod invented;
mod live;
mod objdump;
mod own_lines;
mod replayed;
mod skid;
mod stays;
mod within;
