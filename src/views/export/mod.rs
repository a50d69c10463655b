//! A profile in other tools' formats. Times are those of one run, and add up to the report's.

pub mod call_tree;
pub mod callgrind;
pub mod parquet;
pub mod perfetto;
pub mod pprof;
mod quantity;
pub mod stacks;
pub mod timeline;
