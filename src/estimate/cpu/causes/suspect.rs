//! Reads from an instruction's behaviour what may make it dear.

use std::collections::BTreeMap;

use super::cause::{CodeCause, Misses, Rival};
use crate::estimate::CostModel;
use crate::estimate::cpu::CpuModel;
use crate::estimate::finding::Place;
use crate::profile::Site;
use crate::profile::cpu_timing::Shared;
use crate::recording::behaviour::Behaviour;

const FEWEST_EXECUTIONS: u32 = 100;
/// The models start cold, so a lesser rate of anything may be their own.
const LEAST_RATE: f64 = 0.1;
/// One meeting on a cache line may be a hand-over.
const FEWEST_MEETINGS: u32 = 2;
/// An access is strided if it keeps its stride this often, and wastes most of each line.
const STEADY: f64 = 0.6;
const MOST_USED_BYTES: f64 = 24.0;
const SHORTEST_STRIDE: u64 = 32;
/// At that stride, every other access comes to a new line.
const LEAST_STRIDED_MISSES: f64 = 0.4;

pub(super) struct Suspect {
    pub site: Site,
    pub cause: CodeCause,
    /// How often that happened in one run.
    pub events: Option<f64>,
    pub is_atomic: bool,
}

/// The logs of all timing runs.
#[derive(Default)]
pub(super) struct Evidence {
    cache_bytes: Vec<u64>,
    instructions: BTreeMap<Site, Behaviour>,
    shared: BTreeMap<(Site, bool), Shared>,
}

impl Evidence {
    pub(super) fn of(model: &CpuModel) -> Evidence {
        let mut all = Evidence::default();
        let runs = model.timed_jobs().flat_map(|job| &job.runs);
        for logged in runs.map(|it| &it.timing.logged) {
            all.cache_bytes = all.cache_bytes.max(logged.cache_bytes.clone());
            for (site, behaviour) in &logged.instructions {
                all.instructions.entry(*site).or_default().add(behaviour);
            }
            for it in &logged.shared {
                let sum = all.shared.entry((it.site, it.overlaps));
                sum.and_modify(|sum| sum.add(it.logs, it.accesses))
                    .or_insert_with(|| it.clone());
            }
        }
        all
    }

    pub(super) fn suspects(&self, model: &CpuModel) -> Vec<Suspect> {
        let suspect = |(&site, it): (&Site, &Behaviour)| {
            let function = model.profile.functions.get(&site.function)?;
            (function.instruction(site.address)).filter(|_| it.executions >= FEWEST_EXECUTIONS)?;
            // Nobody can change an installed library, but the data that it is given is the program's.
            let own = || {
                self.own_cause(it)
                    .filter(|_| !function.module.is_installed())
            };
            let (cause, rate) = self.sharing(model, site, it).or_else(own)?;
            let events = model.executions(site).map(|it| it * rate);
            Some(Suspect {
                site,
                cause,
                events,
                is_atomic: it.is_atomic,
            })
        };
        self.instructions.iter().filter_map(suspect).collect()
    }

    /// A log shows only the rivals that had one before it, so all executions count as shared.
    fn sharing(&self, model: &CpuModel, site: Site, it: &Behaviour) -> Option<(CodeCause, f64)> {
        let both = self.shared.range((site, false)..=(site, true));
        let shared = both.map(|it| it.1).max_by_key(|it| it.accesses)?;
        (shared.logs >= FEWEST_MEETINGS).then_some(())?;
        notable(shared.accesses, it)?;
        let function = model.profile.functions.get(&shared.other.function)?;
        let rival = Rival {
            variable: shared.variable.clone(),
            other_function: function.label(),
            other: Place::of(function, Some(shared.other.address)),
        };
        match shared.overlaps {
            false => Some((CodeCause::FalseSharing(rival), 1.0)),
            true => it
                .is_atomic
                .then_some((CodeCause::ContendedAtomic(rival), 1.0)),
        }
    }

    /// With the share of its executions that it concerns.
    fn own_cause(&self, it: &Behaviour) -> Option<(CodeCause, f64)> {
        let denormals =
            notable(it.denormal, it).map(|it| (CodeCause::Denormals { denormal_rate: it }, it));
        let mispredicted = notable(it.mispredicted, it).map(|it| {
            (
                CodeCause::MispredictedBranch {
                    mispredict_rate: it,
                },
                it,
            )
        });
        let element_bytes = it.bytes;
        let scalar = (rate(it.vectorisable, it) >= STEADY)
            .then_some((CodeCause::ScalarLoop { element_bytes }, 1.0));
        denormals
            .or(strided(it))
            .or(self.scattered(it))
            .or(mispredicted)
            .or(scalar)
    }

    fn scattered(&self, it: &Behaviour) -> Option<(CodeCause, f64)> {
        notable(it.scattered, it)?;
        let miss_rate = rate(it.misses, it);
        let exceeded = (1..)
            .zip(&self.cache_bytes)
            .take_while(|cache| it.span > *cache.1);
        let (cache_level, &cache_bytes) = exceeded.last()?;
        let misses = Misses {
            is_load: it.loads,
            miss_rate,
            span_bytes: it.span,
            cache_level,
            cache_bytes,
        };
        let cause = match it.loads && it.chained >= it.scattered / 2 {
            true => CodeCause::DependentLoads(misses),
            // The core overlaps independent hits in the second level.
            false => (cache_level > 1).then_some(CodeCause::CacheMisses(misses))?,
        };
        Some((cause, miss_rate))
    }
}

fn strided(it: &Behaviour) -> Option<(CodeCause, f64)> {
    let miss_rate = Some(rate(it.misses, it)).filter(|&it| it >= LEAST_STRIDED_MISSES)?;
    let used_bytes = f64::from(it.used_bytes) / f64::from(it.misses);
    let cause = CodeCause::StridedAccess {
        is_load: it.loads,
        stride_bytes: it.stride,
        used_bytes,
    };
    let is_steady = rate(it.strided, it) >= STEADY && it.stride.unsigned_abs() >= SHORTEST_STRIDE;
    (is_steady && used_bytes <= MOST_USED_BYTES).then_some((cause, miss_rate))
}

fn rate(count: u32, of: &Behaviour) -> f64 {
    (f64::from(count) / f64::from(of.executions)).min(1.0)
}

fn notable(count: u32, of: &Behaviour) -> Option<f64> {
    Some(rate(count, of)).filter(|&it| it >= LEAST_RATE)
}
