//! Adds up what the bursts' logs showed of each instruction, and names the variables that threads share.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::placer::Sites;
use crate::profile::cpu_timing::{Logged, Samples, Shared};
use crate::profile::{FunctionId, Site};
use crate::recording::behaviour::{Behaviour, Conflict};
use crate::recording::cpu::Place;

/// A function with a lesser share of the samples is left out.
const LEAST_SHARE: f64 = 0.01;

#[derive(Default)]
pub(crate) struct Logs {
    pub cache_bytes: Vec<u64>,
    instructions: BTreeMap<Site, Behaviour>,
    /// By instruction, and whether the threads met on the same bytes.
    shared: BTreeMap<(Site, bool), Shared>,
}

impl Logs {
    pub(crate) fn add(
        &mut self,
        instructions: &[(Place, Behaviour)],
        conflicts: &[Conflict<Place>],
        sites: &mut Sites,
    ) {
        for (place, behaviour) in instructions {
            let site = sites.of(*place);
            self.instructions.entry(site).or_default().add(behaviour);
        }
        for conflict in conflicts {
            let (site, overlaps) = (sites.of(conflict.place), conflict.overlaps);
            let shared = self
                .shared
                .entry((site, overlaps))
                .or_insert_with(|| Shared {
                    site,
                    other: sites.of(conflict.other),
                    overlaps,
                    variable: sites.variable(conflict.place, conflict.distance),
                    logs: 0,
                    accesses: 0,
                });
            shared.add(1, conflict.accesses);
        }
    }

    pub(crate) fn finish(self, samples: &[Samples]) -> Logged {
        let mut weights = FxHashMap::<FunctionId, f64>::default();
        for it in samples {
            *weights.entry(it.site.function).or_default() += it.weight as f64;
        }
        let least = LEAST_SHARE * weights.values().sum::<f64>();
        let is_hot = |site: Site| weights.get(&site.function).is_some_and(|&it| it >= least);
        Logged {
            cache_bytes: self.cache_bytes,
            instructions: Vec::from_iter(self.instructions.into_iter().filter(|it| is_hot(it.0))),
            shared: Vec::from_iter(self.shared.into_values().filter(|it| is_hot(it.site))),
        }
    }
}
