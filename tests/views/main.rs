//! `annotate`, `html`, `diff`, `export` and `completions`.

#[path = "../support/mod.rs"]
pub mod support;

mod annotate;
mod completions;
mod diff;
mod durations;
mod exports;
mod findings;
mod first_screen;
mod html;
mod profiles;
mod stacks;
mod statistics;
mod totals;
