//! Everything that people and other programs read. A view computes no cost of its own.

pub mod annotate;
pub mod callers;
pub(crate) mod columns;
mod cpu_findings;
pub(crate) mod cpu_summary;
pub mod diff;
pub mod doctor;
pub(crate) mod export;
mod fields;
pub mod findings;
pub(crate) mod format;
mod gpu_findings;
mod gpu_limits;
pub mod gpu_summary;
pub mod html;
mod launch_sites;
mod markdown;
pub mod metrics;
mod names;
pub(crate) mod nvprof;
pub mod report;
pub mod selftest;
mod stays;
pub mod table;
mod totals;
pub mod watch;
mod whole_job;
