//! `watch`, `doctor` and `selftest`, and CUPTI's host API beneath them.

#[path = "../support/mod.rs"]
pub mod support;

mod cupti;
mod diagnosis;
mod doctor;
mod host_api;
mod plan;
mod replay;
mod selftest;
mod series;
mod watch;

/// What a view wrote, without its styles.
fn plain(written: &[u8]) -> String {
    anstream::adapter::strip_str(std::str::from_utf8(written).unwrap()).to_string()
}
