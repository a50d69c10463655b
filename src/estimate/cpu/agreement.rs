//! Decides, function by function, whether the timing runs and the counting run did the same work.
//!
//! A measurement in the timing runs decides where there is one. For the rest, two counting runs show
//! whether the work depends on speed or on chance, and the samples can prove the counts wrong.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Withheld;
use super::activity::is_profiler;
use super::counts::{Counted, Origin, containing, is_countable};
use super::interpreted::interpreters;
use super::job::{JobModel, USUAL_GHZ, cpu_ns};
use super::noise::{JobSum, Tally, whole};
use crate::profile::{CodeKind, Function, FunctionId, Module};

/// The share of a function's samples that may land on code that was never counted. One sample on
/// a rare path, such as a hash collision, should not void a whole interpreter loop.
const STRAY_SAMPLES: f64 = 0.02;
/// The share of a row or a function that may be work whose amount depends on speed.
pub(crate) const TOLERATED: f64 = 0.05;
/// How far counting runs may disagree on a function's instructions. Work that goes on until a
/// deadline differs little between them, and much from a timing run's, so once a hot function
/// passes the second figure, that holds for all. Under the third, no more than hashing or addresses differ.
const STEADY: f64 = 0.05;
pub(super) const STEADY_IF_HOT: f64 = 0.003;
const REPEATED: f64 = 3e-4;
/// A function is hot with this share of the samples. A run with fewer than these has no hot code.
pub(super) const HOT: f64 = 0.05;
const FEWEST_IN_A_RUN: f64 = 40.0;
/// Counted code has run three times faster than native, and a busy machine can double that.
const IMPOSSIBLE_SLOWDOWN: f64 = 8.0;
/// No core retires this many instructions in a cycle.
const IMPOSSIBLE_IPC: f64 = 16.0;
/// A short function can retire together with its caller's instructions, and draw no samples.
const UNSEEN_PER_CALL: f64 = 32.0;

#[derive(Default)]
pub(crate) struct Agreement {
    withheld: FxHashMap<FunctionId, Withheld>,
    /// The hot functions whose exact counts are used with nothing to show that they hold.
    pub unproved: Vec<FunctionId>,
    /// The paths of binaries that were not the same in every run, sorted.
    pub changed_binaries: Vec<String>,
    /// The functions that ran the interpreted lines that were counted.
    pub interpreters: Vec<FunctionId>,
    /// Those of them that are withheld only because the counting runs disagree on them.
    pub varying_interpreters: Vec<FunctionId>,
    /// Whether such a program may have paced itself by the clock.
    pub reads_clock: bool,
}

impl Agreement {
    pub(crate) fn of(job: &JobModel) -> Self {
        let changed_binaries = changed_binaries(job);
        let mut unproved = hot_and_unmeasured(job);
        let spread = |id| {
            let counted = job.recounts.as_ref()?.of(id)?;
            // Equal work can come in batches whose size depends on speed.
            let of_calls = job
                .counts
                .lacking_calls
                .contains(&id)
                .then(|| counted.spread_of_entries());
            Some(counted.spread.max(of_calls.unwrap_or(0.0)))
        };
        // Where Python ran the same lines, only its hashes were seeded differently.
        let is_rehashed = job.interpreted.repeats_within(STEADY_IF_HOT);
        let varies =
            job.counts.has_varying || unproved.iter().any(|&id| spread(id) > Some(STEADY_IF_HOT));
        let steady = match varies && !is_rehashed {
            true => STEADY_IF_HOT,
            false => STEADY,
        };
        let waiting = serving_spin(job);
        let verdict = |id| {
            let function = &job.profile.functions[&id];
            let path = function.module.path.as_deref();
            let is_confirmed = job.counts.confirmed.contains(&id);
            let is_unsampled = || may_lack_samples(job, job.tallies.of_function(id).samples as f64);
            let reason = match function.kind {
                _ if job.counts.of(id).is_some_and(|it| it.work.is_some()) => {
                    return is_unsampled().then_some((id, Withheld::Unsampled));
                }
                CodeKind::Jit if job.counts.origin == Origin::Measured => Withheld::Jit,
                _ if !job.counts.are_counted() || job.runs.is_empty() => return None,
                CodeKind::System | CodeKind::Unknown | CodeKind::Interpreted => return None,
                _ if is_profiler(function) => return None,
                CodeKind::Jit => Withheld::Jit,
                _ if job.counts.origin == Origin::Incomplete => Withheld::CountsIncomplete,
                _ if changed_binaries.iter().any(|it| Some(&**it) == path) => {
                    Withheld::BinaryChanged
                }
                _ if waiting.contains(&id) => Withheld::BusyWaiting,
                _ if is_unsampled() => Withheld::Unsampled,
                _ if job.lacks_unplaced(id) => Withheld::Unplaced,
                _ if job.narrowing.iter().any(|it| it.disputed.contains(&id)) => {
                    Withheld::RunsDiffer
                }
                _ if is_confirmed => return None,
                _ if job.counts.is_uneven => Withheld::RunsDiffer,
                _ if !is_countable(function) => return None,
                _ if spread(id) > Some(steady) || is_disproved(job, id, function) => {
                    Withheld::RunsDiffer
                }
                _ => return None,
            };
            Some((id, reason))
        };
        let withheld: FxHashMap<_, _> = job.functions().filter_map(verdict).collect();
        let is_repeated = |id| spread(id).is_some_and(|it| it < REPEATED);
        unproved.retain(|&id| !withheld.contains_key(&id) && !is_repeated(id));
        let (interpreters, reads_clock) = interpreters(job);
        // Work that is equal on the whole can hide a line that runs until a deadline.
        let is_disputed = |&id: &FunctionId| job.counts.of(id).is_some_and(|it| it.work.is_some());
        let needs_recount = reads_clock || interpreters.iter().any(is_disputed);
        if needs_recount && job.recounts.is_none() && !job.runs.is_empty() {
            unproved.retain(|it| !interpreters.contains(it));
            unproved.extend(interpreters.iter().filter(|it| !withheld.contains_key(it)));
        }
        let only_varies = |&id: &FunctionId| {
            withheld.get(&id) == Some(&Withheld::RunsDiffer)
                && !job.counts.is_uneven
                && job.narrowing.is_none()
                && !is_disproved(job, id, &job.profile.functions[&id])
        };
        Agreement {
            varying_interpreters: interpreters.iter().copied().filter(only_varies).collect(),
            interpreters,
            reads_clock,
            withheld,
            unproved,
            changed_binaries,
        }
    }

    pub(crate) fn withheld(&self, function: FunctionId) -> Option<Withheld> {
        self.withheld.get(&function).copied()
    }
}

/// The hot functions with exact counts that the timing runs' own did not confirm. Where they
/// confirmed nothing, that is every function with a sample.
fn hot_and_unmeasured(job: &JobModel) -> Vec<FunctionId> {
    let (counts, total) = (&job.counts, job.total.samples as f64);
    if counts.origin != Origin::Counted || total < FEWEST_IN_A_RUN * job.runs.len() as f64 {
        return Vec::new();
    }
    let least = HOT * total * f64::from(!counts.confirmed.is_empty());
    let is_open = |&id: &FunctionId| {
        counts.of(id).is_some_and(|it| it.work.is_none())
            && !counts.confirmed.contains(&id)
            && job.tallies.of_function(id).samples as f64 > least
            && !job.spins_in(id)
    };
    job.landed.keys().copied().filter(is_open).collect()
}

/// The functions that spent a notable part of their time in the service of loops that spin.
fn serving_spin(job: &JobModel) -> FxHashSet<FunctionId> {
    let mut samples = FxHashMap::<FunctionId, (f64, f64)>::default();
    for (&purpose @ (site, _), tally) in &job.tallies.by_purpose {
        let (serving, all) = samples.entry(site.function).or_default();
        *all += tally.samples as f64;
        if job.serves_spin(purpose) {
            *serving += tally.samples as f64;
        }
    }
    samples.retain(|_, &mut (serving, all)| serving > TOLERATED * all);
    samples.into_keys().collect()
}

/// Whether the samples that short threads and unsampled cores missed could distort a function's
/// time. Counts do not tell which threads ran it, so any function may have been due all of them.
/// While they are a small part of the run, only functions that they could more than double are held.
pub(super) fn may_lack_samples(job: &JobModel, samples: f64) -> bool {
    const NOTABLE_SHARE: f64 = 0.03;
    let missed = job.missed_samples();
    let is_notable = missed > NOTABLE_SHARE * job.total.samples as f64;
    missed > samples * if is_notable { TOLERATED } else { 1.0 }
}

/// Whether the samples show work that the counts cannot stand for.
fn is_disproved(job: &JobModel, id: FunctionId, function: &Function) -> bool {
    let Some(counted) = job.counts.of(id) else {
        return true;
    };
    let (mut all, mut stray) = (0.0, 0.0);
    for (&address, landing) in job.landed.get(&id).into_iter().flatten() {
        all += landing.samples;
        if containing(function, address).is_none_or(|index| counted.executions(index) == 0.0) {
            stray += landing.samples;
        }
    }
    let tally = job.tallies.of_function(id);
    stray > STRAY_SAMPLES * all || is_too_fast(job, counted, &tally) || is_too_slow(job, &tally)
}

/// Whether a function alone took many times longer in a timing run than the whole counting run.
fn is_too_slow(job: &JobModel, tally: &Tally) -> bool {
    let Some((gauge, counting_ns)) = job.nanoseconds.as_ref().zip(job.counting_ns) else {
        return false;
    };
    let mut runs = gauge.by_run(tally).into_iter().zip(&job.runs);
    runs.any(|(ns, it)| ns.min(cpu_ns(it.run).unwrap_or(ns)) > IMPOSSIBLE_SLOWDOWN * counting_ns)
}

/// Whether the counted instructions could not have run in the sampled time.
fn is_too_fast(job: &JobModel, counted: &Counted, tally: &Tally) -> bool {
    let gauges = [(&job.cycles, 1.0), (&job.nanoseconds, 2.0 * USUAL_GHZ)];
    let most_cycles = gauges.into_iter().find_map(|(gauge, cycles_per_unit)| {
        Some(JobSum::of([whole(gauge, tally)])?.high * cycles_per_unit)
    });
    let calls = counted.calls().unwrap_or(0.0);
    let visible = counted.instructions - UNSEEN_PER_CALL * calls;
    most_cycles.is_some_and(|cycles| visible > IMPOSSIBLE_IPC * cycles)
}

/// A path counts as changed when two runs saw it with no content in common. One run may see
/// several, as when `make` builds a tool and runs it.
fn changed_binaries(job: &JobModel) -> Vec<String> {
    let sampled = job.runs.iter().map(|run| {
        let samples = run.timing.samples.iter();
        samples.map(|it| it.site.function).collect::<FxHashSet<_>>()
    });
    let counted = job.counts.iter().map(|(id, _)| id).collect();
    let mut first_seen = FxHashMap::<&str, FxHashSet<&str>>::default();
    let mut changed = BTreeSet::new();
    for functions in std::iter::once(counted).chain(sampled) {
        let mut seen = FxHashMap::<&str, FxHashSet<&str>>::default();
        let known = functions
            .iter()
            .filter_map(|id| job.profile.functions.get(id));
        // The functions of a module mostly share its names, and pointers are quick to compare.
        let mut distinct = FxHashSet::default();
        let modules = known.map(|function| &function.module);
        let names = |it: &Module| (it.key.as_ptr(), it.path.as_deref().map(str::as_ptr));
        for module in modules.filter(|it| distinct.insert(names(it))) {
            if let Some(path) = &module.path {
                seen.entry(path).or_default().insert(&module.key);
            }
        }
        for (path, keys) in seen {
            let first = first_seen.entry(path).or_insert_with(|| keys.clone());
            changed.extend(first.is_disjoint(&keys).then_some(path));
        }
    }
    changed.into_iter().map(str::to_owned).collect()
}
