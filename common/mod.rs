//! What cyclemap shares with the code that it puts into the user's process.
//!
//! cyclemap and the agent both compile this folder as `crate::common`, and the counter compiles
//! `recording/counts_layout.rs`. It imports from none of the three.

#[allow(unsafe_code)]
pub mod cupti;
pub mod python;
pub mod recording;
pub mod units;
pub mod warning;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Poison does not matter: a panic ends the agent's observation, and cyclemap's command.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
