//! The error that is left where several instructions could have caused the same samples.

use rustc_hash::FxHashMap;

use crate::profile::Site;

/// The samples that landed in one place, and the share of them that each cause got.
pub struct Split {
    pub samples: f64,
    pub shares: Vec<(Site, f64)>,
}

#[derive(Default)]
pub struct Ambiguities {
    samples: Vec<f64>,
    /// Each cause's splits, by their index, with its share.
    shares: FxHashMap<Site, Vec<(usize, f64)>>,
}

impl Ambiguities {
    pub fn new(splits: impl Iterator<Item = Split>) -> Self {
        let mut all = Ambiguities::default();
        for (index, split) in splits.enumerate() {
            all.samples.push(split.samples);
            for (site, share) in split.shares {
                all.shares.entry(site).or_default().push((index, share));
            }
        }
        all
    }

    /// By how many samples a row may be off. With a share `p` of a split, that is `2p(1 − p)` of
    /// its samples: all of the row's when `p` is a half, and none when the split is within the row.
    pub fn of(&self, row: impl Iterator<Item = Site>) -> f64 {
        let shares = row.filter_map(|site| self.shares.get(&site)).flatten();
        let mut shares: Vec<_> = shares.copied().collect();
        shares.sort_by_key(|&(split, _)| split);
        let error = |shares: &[(usize, f64)]| {
            let share: f64 = shares.iter().map(|&(_, share)| share).sum();
            2.0 * share * (1.0 - share).max(0.0) * self.samples[shares[0].0]
        };
        shares.chunk_by(|a, b| a.0 == b.0).map(error).sum()
    }
}
