//! Tells the core clock from samples of cycles, since perf does not record it.
//!
//! While a thread stays on a core, a sample's period over the time since its last sample is the
//! clock. A thread that slept in between gives less, so the ratios near the top count.

use rustc_hash::FxHashMap;

use crate::units::Nanos;

/// Over shorter gaps the interrupt itself matters, and longer ones have mostly held a sleep.
const GAPS_NS: std::ops::Range<u64> = 50_000..20_000_000;
const FEWEST_RATIOS: usize = 20;
const MOST_RATIOS: usize = 200_000;
const TOLERANCE: f32 = 0.15;
/// Neighbouring ratios are not independent, so they are reported as this many means.
const PARTS: usize = 8;

#[derive(Default)]
pub(crate) struct ClockRatios {
    last_sample: FxHashMap<(u16, u32), Nanos>,
    ratios: Vec<f32>,
}

impl ClockRatios {
    pub(crate) fn add(&mut self, event: u16, tid: u32, time: Nanos, cycles: u64) {
        if self.ratios.len().max(self.last_sample.len()) < MOST_RATIOS
            && let Some(last) = self.last_sample.insert((event, tid), time)
            && GAPS_NS.contains(&time.since(last).0)
        {
            self.ratios.push(cycles as f32 / time.since(last).0 as f32);
        }
    }

    /// Measurements in GHz, or `None` if most ratios do not agree.
    pub(crate) fn measurements(mut self) -> Option<Vec<f32>> {
        let mut sorted = self.ratios.clone();
        sorted.sort_by(f32::total_cmp);
        let upper_quartile = *sorted.get(sorted.len() * 3 / 4)?;
        self.ratios
            .retain(|ratio| (ratio / upper_quartile - 1.0).abs() < TOLERANCE);
        let agreed = self.ratios.len() >= FEWEST_RATIOS.max(sorted.len() / 2);
        let mean = |part: &[f32]| part.iter().sum::<f32>() / part.len() as f32;
        agreed.then(|| {
            self.ratios
                .chunks(self.ratios.len().div_ceil(PARTS))
                .map(mean)
                .collect()
        })
    }
}
