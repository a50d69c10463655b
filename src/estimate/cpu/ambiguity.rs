//! The error that is left where several instructions could have caused the same samples.

use rustc_hash::FxHashMap;

use crate::profile::{FunctionId, Site};
use crate::units::Address;

#[derive(Default)]
pub(crate) struct Ambiguities {
    samples: Vec<f64>,
    /// Each cause's splits, by their index, with its share.
    shares: FxHashMap<FunctionId, FxHashMap<Address, Vec<(usize, f64)>>>,
}

impl Ambiguities {
    /// Adds the samples that landed in one place, and the share of them that each cause got.
    pub(crate) fn add(&mut self, samples: f64, shares: impl Iterator<Item = (Site, f64)>) {
        for (site, share) in shares {
            let function = self.shares.entry(site.function).or_default();
            let splits = function.entry(site.address).or_default();
            splits.push((self.samples.len(), share));
        }
        self.samples.push(samples);
    }

    /// By how many samples a row may be off. With a share `p` of a split, that is `2p(1 − p)` of
    /// its samples: all of the row's when `p` is a half, and none when the split is within the row.
    pub(crate) fn of(&self, function: FunctionId, row: &[Address]) -> f64 {
        let Some(shares) = self.shares.get(&function) else {
            return 0.0;
        };
        let shares = row.iter().filter_map(|it| shares.get(it)).flatten();
        let mut shares: Vec<_> = shares.copied().collect();
        shares.sort_by_key(|&(split, _)| split);
        let error = |shares: &[(usize, f64)]| {
            let share: f64 = shares.iter().map(|&(_, share)| share).sum();
            2.0 * share * (1.0 - share).max(0.0) * self.samples[shares[0].0]
        };
        shares.chunk_by(|a, b| a.0 == b.0).map(error).sum()
    }
}
