//! Joins the pieces in which samples arrived into a few windows of about equal weight.

use std::collections::BTreeMap;

use crate::profile::gpu::{PcSamples, SampleWindow};

const WINDOWS: u64 = 24;

/// Pieces are joined in order, and only with those of the same device and period.
pub fn join(pieces: Vec<SampleWindow>) -> Vec<SampleWindow> {
    let total = pieces.iter().map(cycles).fold(0, u64::saturating_add);
    let mut windows: Vec<(SampleWindow, u64)> = Vec::new();
    let mut open = BTreeMap::<_, usize>::new();
    for piece in pieces {
        let (key, weight) = ((piece.device, piece.period_cycles), cycles(&piece));
        match open.get(&key).and_then(|&index| windows.get_mut(index)) {
            Some((window, filled)) if *filled < total / WINDOWS => {
                window.samples.extend(piece.samples);
                *filled = weight.saturating_add(*filled);
            }
            _ => {
                open.insert(key, windows.len());
                windows.push((piece, weight));
            }
        }
    }
    windows
        .into_iter()
        .map(|(window, _)| sorted(window))
        .collect()
}

/// The SM cycles that the samples stand for.
pub(crate) fn cycles(window: &SampleWindow) -> u64 {
    let samples = window
        .samples
        .iter()
        .map(|pc| pc.count)
        .fold(0, u64::saturating_add);
    samples.saturating_mul(window.period_cycles)
}

fn sorted(mut window: SampleWindow) -> SampleWindow {
    let key = |pc: &PcSamples| (pc.site, pc.reason);
    window.samples.sort_unstable_by_key(key);
    window.samples.dedup_by(|next, kept| {
        let same = key(next) == key(kept);
        if same {
            kept.count = kept.count.saturating_add(next.count);
        }
        same
    });
    window
}
