//! The names that people know counters and GPUs by. It needs neither a GPU nor CUPTI.

pub mod chips;
pub mod cpu;
pub mod explain;
mod formula;
mod metric;
pub(crate) mod search;

pub(crate) use formula::Formula;
pub use metric::{Kind, Metric, NameError, Removed};
pub(crate) use metric::{Unit, is_modern};

/// The rows of a built-in table of `N` tab-separated columns.
pub(crate) fn rows<const N: usize>(table: &'static str) -> impl Iterator<Item = [&'static str; N]> {
    let lines = table.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| {
        let columns: Vec<_> = line.split('\t').collect();
        columns.try_into().expect("a built-in table is ragged")
    })
}
