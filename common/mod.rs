//! What cyclemap shares with the code that it puts into the user's process.
//!
//! cyclemap and the agent both compile this folder as `crate::common`, and the counter compiles
//! `recording/counts_layout.rs`. It imports from none of the three.

#[allow(unsafe_code)]
pub mod cupti;
pub mod recording;
pub mod units;
pub mod warning;
