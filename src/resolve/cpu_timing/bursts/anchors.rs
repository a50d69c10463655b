//! Extends what an anchor counted while it was armed to the whole run, by samples.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::profile::cpu_counts::CountError;
use crate::recording::cpu::Tally;
use crate::units::Nanos;

/// A sample counts towards an anchor's time by its code's likeness to this power.
const KINSHIP_POWER: i32 = 10;

/// A pid, and a tid if only that thread is meant.
pub type Scope = (u32, Option<u32>);

/// A count, with what it rests on.
pub type Count = (f64, CountError);

#[derive(Default)]
pub struct Anchor {
    hits: f64,
    /// The most that they can have taken.
    overhead_ns: f64,
    /// When it was armed, in order of time, and whether it was hit then.
    armed: FxHashMap<Scope, Vec<(Range<Nanos>, bool)>>,
    /// The samples that go with it, from when it was armed and when not.
    watched: Samples,
    unwatched: Samples,
}

/// Sums over some samples, each counted by its kinship.
#[derive(Clone, Copy, Default)]
struct Samples {
    weight: f64,
    squares: f64,
    /// Their weight by likeness alone: the time among which the anchor's own is spread.
    company: f64,
}

impl Samples {
    fn add(&mut self, tally: &Tally, likeness: f64) {
        let weight = likeness.powi(KINSHIP_POWER) * tally.weight as f64;
        self.weight += weight;
        self.squares += weight * weight / f64::from(tally.count.max(1));
        self.company += likeness * tally.weight as f64;
    }
}

impl Anchor {
    pub fn add_hits(&mut self, scope: Scope, time: Range<Nanos>, hits: u64, hit_ns: f32) {
        self.hits += hits as f64;
        self.overhead_ns += hits as f64 * f64::from(hit_ns.abs());
        self.armed.entry(scope).or_default().push((time, hits > 0));
    }

    /// Whether it was hit in the stretch around a time. `None` if it was not armed.
    fn was_hit(&self, (pid, tid): (u32, u32), time: Nanos) -> Option<bool> {
        let scopes = [None, Some(tid)].map(|tid| self.armed.get(&(pid, tid)));
        scopes.into_iter().flatten().find_map(|times| {
            let (stretch, was_hit) = times.get(times.partition_point(|it| it.0.end <= time))?;
            stretch.contains(&time).then_some(*was_hit)
        })
    }

    /// Samples in code that keeps step with it, with a `likeness` of 1 less their mismatch.
    pub fn add_kin(&mut self, thread: (u32, u32), time: Nanos, tally: &Tally, likeness: f64) {
        match self.was_hit(thread, time) {
            Some(true) => self.watched.add(tally, likeness),
            None => self.unwatched.add(tally, likeness),
            // That was another phase of the program, which shares the sampled code.
            Some(false) => {}
        }
    }

    /// Samples in the function whose calls it counts. One call can outlast many stretches.
    pub fn add_own(&mut self, thread: (u32, u32), time: Nanos, tally: &Tally) {
        match self.was_hit(thread, time) {
            Some(_) => self.watched.add(tally, 1.0),
            None => self.unwatched.add(tally, 1.0),
        }
    }

    /// Each hit is taken to go with as many samples when it was not armed as when it was.
    pub fn executions(&self, ns_per_weight: f64) -> Option<Count> {
        let (on, off) = (self.watched, self.unwatched);
        if self.hits == 0.0 || on.weight <= 0.0 {
            return None;
        }
        // While it was armed, each hit took longer. Half of what it may cost is taken out.
        let distortion = (self.overhead_ns / (on.company * ns_per_weight)).min(0.5);
        let beyond = off.weight / on.weight / (1.0 - distortion / 2.0);
        let unwatched = beyond / (1.0 + beyond);
        // No sample beyond it still allows for one.
        let one = on.squares / on.weight;
        let variance = (off.squares + one * one) / (on.weight + off.weight).powi(2)
            + unwatched.powi(2) * on.squares / on.weight.powi(2);
        let error = CountError {
            deviation: variance.sqrt() as f32,
            mismatch: 0.0,
            unwatched: unwatched as f32,
            distortion: (unwatched * distortion) as f32,
        };
        Some((self.hits * (1.0 + beyond), error))
    }

    /// The same for calls, which may be few. Those that were missed are taken to have come at
    /// random, and the one that made the function look hot is among them.
    pub fn calls(&self, ns_per_weight: f64) -> Option<Count> {
        let (calls, mut error) = self.executions(ns_per_weight)?;
        let calls = calls.max(self.hits + 1.0);
        error.deviation = error
            .deviation
            .hypot(((1.0 - self.hits / calls) / self.hits).sqrt() as f32);
        Some((calls, error))
    }
}
