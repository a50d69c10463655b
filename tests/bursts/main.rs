//! Bursts and anchors never harm the program, and their counts give the right costs.

#[path = "../support/mod.rs"]
pub mod support;

mod attach;
mod behaviours;
mod differential;
#[path = "../counting/generator.rs"]
mod generator;
mod logs;
mod obstacles;
mod replayed;
mod rig;
mod software;
mod views;
