//! Recognises an autotuner's trials by the order of the launches, and tells which one won.
//!
//! An autotuner times kernels of one name in turn, each several times and with next to nothing in
//! between, and from then on launches only the fastest. Programs whose namesakes serve different
//! phases look much like that, and a kernel that is wrongly said to have lost would be overlooked.
//! So a round of trials must also bear one of the marks in [`Trace::is_benchmark`].

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::observed::duration_ns;
use crate::profile::FunctionId;
use crate::profile::gpu::{Geometry, GpuTiming, Starts};
use crate::units::Nanos;

const FEWEST_REPEATS: u64 = 3;
/// Between a trial's launches, other kernels flush the cache and restore the arguments.
const MOST_HELPERS: usize = 3;
/// The tuner timed other launches than ours, so its choice can seem slower by this factor, and by
/// the noise of the events that it timed them with.
const LEEWAY: f64 = 1.15;
const LEEWAY_NS: f64 = 2000.0;
/// Stands for an instant beyond the timeline, in a run that recorded no other starts.
const LATER: Nanos = Nanos(u64::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Autotuning {
    /// It ran in trials only.
    Lost,
    Won,
}

/// The launches of one kernel with one geometry.
struct Stint<'p> {
    id: FunctionId,
    name: &'p str,
    launches: u64,
    ns: f64,
    starts: Starts,
}

/// What one run launched on one device.
struct Trace<'p> {
    /// By their first start.
    stints: Vec<Stint<'p>>,
    /// Every start that is known, in order, with the index of its stint.
    starts: Vec<(Nanos, usize)>,
}

/// Runs can choose differently. A kernel has won if it ever did, and has lost if it did nothing else.
pub fn outcomes<'p>(runs: impl Iterator<Item = &'p GpuTiming>) -> BTreeMap<FunctionId, Autotuning> {
    let (mut outcomes, mut in_use) = (BTreeMap::new(), BTreeSet::new());
    for timing in runs {
        for device in 0..timing.devices.len() as u32 {
            let trace = Trace::of(timing, device);
            for (stint, outcome) in trace.stints.iter().zip(trace.outcomes()) {
                match outcome {
                    Some(new) => {
                        let known = outcomes.entry(stint.id).or_insert(new);
                        *known = new.max(*known);
                    }
                    None => _ = in_use.insert(stint.id),
                }
            }
        }
    }
    outcomes.retain(|id, outcome| *outcome == Autotuning::Won || !in_use.contains(id));
    outcomes
}

impl Stint<'_> {
    fn each_ns(&self) -> f64 {
        self.ns / self.launches as f64
    }
}

impl<'p> Trace<'p> {
    fn of(timing: &'p GpuTiming, device: u32) -> Self {
        let mut listed = vec![Vec::new(); timing.kernels.len()];
        for entry in &timing.timeline {
            if let Some(starts) = listed.get_mut(entry.kernel as usize) {
                starts.push(entry.start);
            }
        }
        let mut stints = BTreeMap::<(FunctionId, Geometry), (Stint, Vec<Nanos>)>::new();
        for (kernel, mut starts) in timing.kernels.iter().zip(listed) {
            if kernel.device != device || kernel.launches == 0 {
                continue;
            }
            match kernel.starts {
                Some(known) => starts.extend([known.first, known.last]),
                None if (starts.len() as u64) < kernel.launches => starts.push(LATER),
                None => {}
            }
            let empty = Stint {
                id: kernel.id(),
                name: &kernel.name,
                launches: 0,
                ns: 0.0,
                starts: Starts::at(starts[0]),
            };
            let stint = stints.entry((kernel.id(), kernel.geometry));
            let (stint, all) = stint.or_insert((empty, Vec::new()));
            stint.launches = stint.launches.saturating_add(kernel.launches);
            stint.ns += duration_ns(kernel);
            for &start in &starts {
                stint.starts.first = stint.starts.first.min(start);
                stint.starts.last = stint.starts.last.max(start);
            }
            all.extend(starts);
        }
        let mut stints = Vec::from_iter(stints.into_values());
        stints.sort_by_key(|(stint, _)| stint.starts.first);
        let mut starts = Vec::new();
        for (index, (_, own)) in stints.iter().enumerate() {
            starts.extend(own.iter().map(|&start| (start, index)));
        }
        starts.sort_unstable();
        let stints = stints.into_iter().map(|(stint, _)| stint).collect();
        Trace { stints, starts }
    }

    /// By stint. A round ends where a kernel comes again with another geometry, for another size.
    fn outcomes(&self) -> Vec<Option<Autotuning>> {
        let mut rounds = BTreeMap::<&str, Vec<Vec<usize>>>::new();
        for (index, stint) in self.stints.iter().enumerate() {
            let rounds = rounds.entry(stint.name).or_default();
            match rounds.last_mut() {
                Some(round) if round.iter().all(|&it| self.stints[it].id != stint.id) => {
                    round.push(index);
                }
                _ => rounds.push(vec![index]),
            }
        }
        let mut outcomes = vec![None; self.stints.len()];
        for round in rounds.values().flatten() {
            if let Some((winner, losers)) = self.judge(round) {
                outcomes[winner] = Some(Autotuning::Won);
                for loser in losers {
                    outcomes[loser] = Some(Autotuning::Lost);
                }
            }
        }
        outcomes
    }

    /// The winner of a round, and the losers. Namesakes that were in use beside them are neither.
    fn judge(&self, round: &[usize]) -> Option<(usize, Vec<usize>)> {
        let stint = |index: usize| &self.stints[index];
        let trials = Vec::from_iter(round.iter().copied().filter(|&it| self.is_trial(it)));
        let tried = stint(*trials.first()?).starts.first;
        let ended = |&it: &usize| stint(it).starts.last;
        let outlasts = |winner: &usize| {
            let others = trials.iter().filter(|&it| it != winner);
            others.map(ended).max().is_some_and(|it| it < ended(winner))
        };
        // The winner is the last trial, or one that came back. That one's own trial is next to
        // the others, though compiling can part them by seconds.
        let distance = |&it: &usize| stint(it).starts.first.0.abs_diff(tried.0);
        let last = trials.iter().copied().find(outlasts);
        let others = round.iter().copied().filter(|it| !trials.contains(it));
        let came_back = others.filter(outlasts).min_by_key(distance);
        last.into_iter().chain(came_back).find_map(|winner| {
            let losers = Vec::from_iter(trials.iter().copied().filter(|&it| it != winner));
            let is_slower =
                |&it: &usize| stint(winner).each_ns() <= LEEWAY * stint(it).each_ns() + LEEWAY_NS;
            (losers.iter().all(is_slower) && self.is_benchmark(winner, &losers))
                .then_some((winner, losers))
        })
    }

    /// Whether it was launched several times in a row, with no namesake and few others in between.
    fn is_trial(&self, index: usize) -> bool {
        let stint = &self.stints[index];
        let from = self.starts.partition_point(|it| it.0 <= stint.starts.first);
        let meanwhile = self.starts[from..].iter();
        let meanwhile = meanwhile.take_while(|it| it.0 < stint.starts.last);
        let mut others = meanwhile.filter(|it| it.1 != index);
        let mut helpers = BTreeSet::new();
        stint.launches >= FEWEST_REPEATS
            && stint.starts.last != LATER
            && others.all(|&(_, other)| {
                helpers.insert(other);
                self.stints[other].name != stint.name && helpers.len() <= MOST_HELPERS
            })
    }

    /// The marks are that the program went back to the winner after trying several others; that
    /// several were launched equally often, and the winner more often; or that a kernel ran along
    /// with all the trials, as one that flushes the cache does, and the winner went on without it.
    fn is_benchmark(&self, winner: usize, losers: &[usize]) -> bool {
        let winner = &self.stints[winner];
        let losers = Vec::from_iter(losers.iter().map(|&it| &self.stints[it]));
        let (Some(first), Some(last)) = (losers.first(), losers.last()) else {
            return false;
        };
        let went_back = winner.starts.first < last.starts.first;
        let evenly = losers.iter().all(|it| it.launches == first.launches)
            && winner.launches > first.launches;
        let lost: f64 = losers.iter().map(|it| it.launches as f64).sum();
        let trials = [first, winner].map(|it| it.starts.first);
        let flushes = |other: &Stint| {
            let alone_ns = winner.starts.last.since(other.starts.last).as_f64();
            other.name != winner.name
                && (lost / 2.0..=lost + winner.launches as f64).contains(&(other.launches as f64))
                && other.starts.first < trials[0].max(trials[1])
                && other.starts.last > last.starts.first.max(winner.starts.first)
                && alone_ns > 2.0 * other.each_ns() + winner.each_ns() / 2.0
                && (other.starts.last <= last.starts.last || !went_back)
        };
        (losers.len() > 1 && (went_back || evenly)) || self.stints.iter().any(flushes)
    }
}
