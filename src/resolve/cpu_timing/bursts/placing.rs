//! Names code by one number while it is scaled, and then finds its functions.

use std::collections::{BTreeMap, BTreeSet};

use super::Scaled;
use crate::profile::cpu_counts::{CountedRange, MeasuredCounts};
use crate::profile::{FunctionId, Site};
use crate::recording::cpu::Place;
use crate::resolve::cpu_timing::placer::Sites;
use crate::units::{Address, FileOffset};

const OFFSET_BITS: u32 = 40;

/// A binary's index above an offset in it.
pub fn key(place: Place) -> Option<u64> {
    let Place::File { binary, offset } = place else {
        return None;
    };
    let fits = offset.0 >> OFFSET_BITS == 0 && binary >> (62 - OFFSET_BITS) == 0;
    fits.then(|| u64::from(binary) << OFFSET_BITS | offset.0)
}

fn place(key: u64) -> Place {
    Place::File {
        binary: (key >> OFFSET_BITS) as u32,
        offset: FileOffset(key % (1 << OFFSET_BITS)),
    }
}

impl Scaled {
    pub(crate) fn by_function(&self, sites: &mut Sites) -> BTreeMap<FunctionId, MeasuredCounts> {
        let mut functions = BTreeMap::<FunctionId, MeasuredCounts>::new();
        // Copies of one binary have the same functions, and anchors that know nothing of each other.
        let mut copied = BTreeSet::new();
        for (&first, range) in &self.ranges {
            let (mut start, (executions, error)) = (first, range.count);
            // A range can run on into the next function.
            while start < range.end
                && let (Site { function, address }, rest) = sites.with_rest(place(start))
                && address != Address(0)
            {
                let end = start.saturating_add(rest.max(1)).min(range.end);
                let at = |key: u64| Address(address.0.saturating_add(key - start));
                let MeasuredCounts { counts, errors } = functions.entry(function).or_default();
                let is_copy = counts.ranges.last().is_some_and(|it| it.end > address);
                copied.extend(is_copy.then_some(function));
                let scaled = |taken: f64| (taken * executions / range.weighted).round() as u64;
                let taken = self.taken.range(start..end);
                counts
                    .taken
                    .extend(taken.map(|(&key, &it)| (at(key), scaled(it))));
                counts.ranges.push(CountedRange {
                    start: address,
                    end: at(end),
                    executions: executions.round().max(1.0) as u64,
                });
                errors.push(error);
                start = end;
            }
        }
        functions.retain(|id, _| !copied.contains(id));
        functions
    }
}
