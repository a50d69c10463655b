//! Predicts where a branch goes from where it went after the same history of branches.
//!
//! There is a prediction for each length of history, which falls back on the shorter ones. A branch
//! is judged by the length that suits it best, so it is unpredictable only if all of them fail.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// In bits of history.
const LENGTHS: [u32; ORDERS] = [0, 4, 12, 32];
pub const ORDERS: usize = 4;
const ENTRIES: usize = 1 << 16;
const MOST_CONFIDENCE: u8 = 2;

#[derive(Clone, Copy, Default)]
struct Entry {
    tag: u32,
    outcome: u32,
    confidence: u8,
}

#[derive(Default)]
pub struct Predictor {
    history: u64,
    entries: Vec<Entry>,
}

impl Predictor {
    /// Tells which lengths got it wrong. An outcome is 0 or 1, or the target of an indirect branch.
    pub fn add(&mut self, rip: u64, outcome: u64) -> [bool; ORDERS] {
        self.entries.resize(ENTRIES, Entry::default());
        let mut predicted = outcome as u32;
        let wrong = LENGTHS.map(|length| {
            let hash = FxBuildHasher.hash_one((rip, length, self.history % (1 << length)));
            let (entry, tag) = (&mut self.entries[hash as usize % ENTRIES], hash >> 32);
            let new = Entry {
                tag: tag as u32,
                outcome: outcome as u32,
                confidence: 0,
            };
            let is_known = entry.tag == new.tag;
            if is_known {
                predicted = entry.outcome;
            }
            match entry.confidence {
                it if is_known && entry.outcome == new.outcome => {
                    entry.confidence = MOST_CONFIDENCE.min(it + 1)
                }
                1.. if is_known => entry.confidence -= 1,
                _ => *entry = new,
            }
            predicted != new.outcome
        });
        self.history = match outcome {
            0 | 1 => self.history << 1 | outcome,
            target => self.history << 4 | FxBuildHasher.hash_one(target) >> 60,
        };
        wrong
    }
}
