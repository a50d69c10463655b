//! cyclemap tells what one execution of an instruction or a source line costs, on x86-64 CPUs
//! and NVIDIA GPUs.
//!
//! Data flows one way, and each stage knows only those before it and the data they hand over:
//!
//! [`collect`] → [`recording`] → [`resolve`] → [`profile`] → [`estimate`] → [`views`]
//!
//! `runner` drives the stages, and [`cli`] parses, calls and prints.
//!
//! The stable interface is the command line and its JSON. This library exists for the binary,
//! the tests and the benchmarks.

pub mod catalog;
pub mod cli;
#[allow(unsafe_code)]
pub mod collect;
#[path = "../common/mod.rs"]
pub mod common;
pub mod estimate;
mod meter;
pub mod profile;
pub mod recording;
pub mod resolve;
mod runner;
pub mod text;
pub mod views;

pub use common::{units, warning};
