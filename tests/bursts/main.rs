//! Bursts and anchors never harm the program.

#[path = "../support/mod.rs"]
pub mod support;

mod attach;
mod behaviours;
mod differential;
#[path = "../counting/generator.rs"]
mod generator;
mod obstacles;
mod rig;
mod software;
