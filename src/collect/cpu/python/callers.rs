//! Finds the Python callers of a sampled frame, where they have no native frames of their own.
//!
//! From 3.11 they are only in the program's heap, which is read some milliseconds after the sample.
//! So a sample takes the callers from the last reading before it that had the same code at the same
//! frame address, and if possible on the same line. Looking back and not ahead keeps shares
//! unbiased: each reading then stands for the CPU time until the next, whether or not the thread
//! sleeps in between.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::common::python::Frame;
use crate::units::Nanos;

/// A line that so many readings in a row have found is not one that comes and goes between them.
const STEADY_READINGS: u32 = 5;
/// Closer readings count as one.
const DISTINCT_READINGS: Nanos = Nanos(500_000);
const MOST_VISITS: usize = 500_000;
/// Stands for the address of a generator's frame, which says nothing about its callers.
const ANYWHERE: u64 = 0;

/// A frame's stay on one line.
struct Visit {
    address: u64,
    line: u32,
    /// `None` if native code called it.
    caller: Option<usize>,
    readings: u32,
    /// From the first reading that found it to the last.
    seen: Range<Nanos>,
    /// From the reading before those to the one after.
    possible: Range<Nanos>,
}

/// The id of some code, a frame's address, and a line or any.
type Key = (u64, u64, Option<u32>);

#[derive(Clone, Copy)]
struct Sightings {
    earlier: usize,
    latest: usize,
    latest_time: Nanos,
}

#[derive(Default)]
struct Thread {
    /// Outermost first.
    visits: Vec<usize>,
    time: Nanos,
}

/// The readings of one process. Lines are indices, as in `Place::Interpreted`.
#[derive(Default)]
pub(super) struct Readings {
    visits: Vec<Visit>,
    sightings: FxHashMap<Key, Sightings>,
    threads: FxHashMap<u32, Thread>,
}

impl Readings {
    /// Adds a thread's frames, outermost first and each with its line. They were read at `now`,
    /// for the samples from `sampled` on. Tells whether anything has changed.
    pub(super) fn add<'f>(
        &mut self,
        tid: u32,
        frames: impl Iterator<Item = (&'f Frame, u32)>,
        sampled: Nanos,
        now: Nanos,
    ) -> bool {
        if self.visits.len() > MOST_VISITS {
            *self = Readings::default();
        }
        let thread = self.threads.entry(tid).or_default();
        let is_distinct = now.since(thread.time) > DISTINCT_READINGS;
        let (mut current, mut kept) = (Vec::<usize>::new(), 0);
        for (depth, (frame, line)) in frames.enumerate() {
            let old = thread.visits.get(depth).filter(|_| kept == depth);
            let is_same = |it: &Visit| (it.address, it.line) == (frame.address, line);
            let latest = match old.filter(|&&old| is_same(&self.visits[old])) {
                Some(&old) => {
                    kept += 1;
                    self.visits[old].readings += u32::from(is_distinct);
                    self.visits[old].seen.end = now;
                    old
                }
                None => {
                    self.visits.push(Visit {
                        address: frame.address,
                        line,
                        caller: current.last().copied().filter(|_| !frame.is_entry),
                        readings: 1,
                        seen: now..now,
                        possible: thread.time..Nanos(u64::MAX),
                    });
                    self.visits.len() - 1
                }
            };
            current.push(latest);
            let address = if frame.is_generator {
                ANYWHERE
            } else {
                frame.address
            };
            for line in [Some(line), None] {
                let new = Sightings {
                    earlier: latest,
                    latest,
                    latest_time: now,
                };
                let known = self.sightings.entry((frame.code.id, address, line));
                let known = known.or_insert(new);
                let is_before = known.latest_time <= sampled;
                let earlier = if is_before {
                    known.latest
                } else {
                    known.earlier
                };
                *known = Sightings { earlier, ..new };
            }
        }
        for &ended in &thread.visits[kept..] {
            self.visits[ended].possible.end = now;
        }
        let has_changed = current != thread.visits;
        (thread.visits, thread.time) = (current, now);
        has_changed
    }

    pub(super) fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    /// The callers, innermost first, of a frame that ran `line` of `code` at `time`, and whose
    /// address is one of `words`.
    pub(super) fn callers(
        &self,
        code: u64,
        line: u32,
        words: &[u64],
        time: Nanos,
    ) -> Option<Vec<u32>> {
        let addresses = words.iter().copied().filter(|&it| it != ANYWHERE);
        let mut addresses = addresses.chain([ANYWHERE]);
        let address = addresses.find(|&it| self.sightings.contains_key(&(code, it, None)))?;
        let sightings = [Some(line), None].into_iter();
        let sightings = sightings.filter_map(|line| self.sightings.get(&(code, address, line)));
        let visits = sightings.flat_map(|it| match it.latest_time <= time {
            true => [it.latest, it.earlier],
            false => [it.earlier, it.latest],
        });
        let callers = |visit: usize| {
            let caller = |visit: &Visit| Some(&self.visits[visit.caller?]);
            std::iter::successors(caller(&self.visits[visit]), move |it| caller(it))
        };
        let fits = |it: &Visit| it.readings < STEADY_READINGS || it.possible.contains(&time);
        let visit = { visits }.find(|&visit| callers(visit).all(fits))?;
        Some(callers(visit).map(|it| it.line).collect())
    }

    /// The lines, innermost first, that a thread stayed on from before `time` until after it, in the
    /// evaluation that has `depth` others outside it.
    pub(super) fn steady(&self, tid: u32, depth: usize, time: Nanos) -> Vec<u32> {
        let visits = self.threads.get(&tid).map_or(&[][..], |it| &it.visits);
        let mut evaluations = visits.chunk_by(|_, &inner| self.visits[inner].caller.is_some());
        let visits = evaluations.nth(depth).unwrap_or_default().iter();
        let is_steady = |it: &&Visit| it.readings >= STEADY_READINGS && it.seen.contains(&time);
        let steady = visits.map(|&it| &self.visits[it]).filter(is_steady);
        steady.rev().map(|it| it.line).collect()
    }
}
