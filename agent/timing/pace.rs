//! How often samples are decoded and fetched.
//!
//! Each batch slows a host-bound program, even if it holds few samples. Fetching every 20 ms from
//! a decoder that wakes every 10 ms makes a training step a quarter longer.

use std::time::Duration;

use super::period;
use crate::units::Nanos;

/// Fetching takes one part in so many of the time.
const REST_FACTOR: u64 = 100;
/// An overflow, and the clock at which samples were taken, should not go unnoticed for longer.
const LONGEST_REST: Nanos = Nanos(250_000_000);

/// How long CUPTI's threads sleep between batches. A stop waits for them a few times over, which
/// only a long job whose filter stays open can afford.
pub fn decoder_sleep(exponent: u32, has_paused: bool) -> Duration {
    let is_unhurried = exponent >= period::COARSEST && !has_paused;
    Duration::from_millis(if is_unhurried { 100 } else { 10 })
}

/// When to fetch again, after a fetch that lasted from `began` to `ended`.
pub fn next_fetch(began: Nanos, ended: Nanos) -> Nanos {
    let rest = ended.since(began).0.saturating_mul(REST_FACTOR);
    Nanos(ended.0 + rest.min(LONGEST_REST.0))
}

#[test]
fn a_slow_fetch_is_followed_by_a_long_rest_but_never_by_silence() {
    let rest_us = |fetch_us: u64| {
        let (began, ended) = (Nanos(7), Nanos(7 + fetch_us * 1000));
        next_fetch(began, ended).since(ended).0 / 1000
    };
    assert_eq!([20, 1000, 900_000].map(rest_us), [2000, 100_000, 250_000]);
}
