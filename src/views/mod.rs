//! Everything that people and other programs read. A view computes no cost of its own.

pub mod annotate;
pub mod callers;
pub mod columns;
pub mod cpu_summary;
pub mod diff;
pub mod doctor;
pub mod export;
mod fields;
pub mod format;
pub mod gpu_summary;
pub mod html;
pub mod metrics;
pub mod nvprof;
pub mod report;
pub mod selftest;
pub mod table;
pub mod watch;
