//! A profile in other tools' formats. Times are those of one run, and add up to the report's.

pub(crate) mod call_tree;
pub(crate) mod callgrind;
pub(crate) mod folded;
pub mod parquet;
pub(crate) mod perfetto;
pub(crate) mod pprof;
mod quantity;
pub mod stacks;
pub mod timeline;
