//! Scales the counts of bursts to the whole of a timing run.
//!
//! ```text
//! executions of x = hits of an anchor × (x per hit of that anchor, in the bursts)
//! ```
//!
//! Each segment of code takes the anchor that gives it the smallest error, which is that of a ratio
//! estimator over the bursts (Cochran, *Sampling Techniques*, chapter 6). An anchor's hits are
//! extended to the time when it was not armed by the samples in the code that keeps step with it.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::placer::Sites;
use crate::profile::cpu_counts::{CountError, CountedRange, MeasuredCounts};
use crate::profile::{FunctionId, Site};
use crate::recording::bursts::{Hits, LEAST_WORK, Mix, Piece, mismatch};
use crate::recording::cpu::{Place, Tally};
use crate::units::{Address, FileOffset, Nanos};

/// A place is a binary's index above an offset of this many bits.
const OFFSET_BITS: u32 = 40;
/// A sample counts towards an anchor's time by (1 − mismatch) to this power.
const KINSHIP_POWER: i32 = 10;
/// How a mismatch, and time without an anchor, weigh against a standard deviation.
const MISMATCH_WEIGHT: f64 = 0.25;
const UNWATCHED_WEIGHT: f64 = 0.1;

fn key(place: Place) -> Option<u64> {
    let Place::File { binary, offset } = place else {
        return None;
    };
    let fits = offset.0 >> OFFSET_BITS == 0 && binary >> (63 - OFFSET_BITS) == 0;
    fits.then(|| u64::from(binary) << OFFSET_BITS | offset.0)
}

fn place(key: u64) -> Place {
    let (binary, offset) = (
        (key >> OFFSET_BITS) as u32,
        FileOffset(key % (1 << OFFSET_BITS)),
    );
    Place::File { binary, offset }
}

/// What the first pass over the frames collects.
#[derive(Default)]
pub(crate) struct Observed {
    bursts: Vec<Vec<(Range<u64>, f64)>>,
    weights: Vec<f64>,
    /// For each branch, how often it was taken, by the bursts' weights.
    taken: BTreeMap<u64, f64>,
    anchors: BTreeMap<u64, Counted>,
    /// The anchors that count calls, by their functions' entries.
    calls: BTreeMap<u64, Calls>,
}

#[derive(Default)]
struct Counted {
    hits: f64,
    overhead_ns: f64,
    /// When it was armed, in order of time, by pid or by tid, and whether it was hit then.
    armed: FxHashMap<Scope, Vec<(Range<Nanos>, bool)>>,
}

/// The calls of one function, and the weight of its samples when they were counted and in all.
#[derive(Default)]
struct Calls {
    counted: Counted,
    end: u64,
    watched: f64,
    all: f64,
    samples: f64,
}

impl Counted {
    /// Whether it was hit in the stretch around a time. `None` if it was not armed.
    fn was_hit(&self, (pid, tid): (u32, u32), time: Nanos) -> Option<bool> {
        let scopes = [None, Some(tid)].map(|tid| self.armed.get(&(pid, tid)));
        scopes.into_iter().flatten().find_map(|times| {
            let (stretch, was_hit) = times.get(times.partition_point(|it| it.0.end <= time))?;
            stretch.contains(&time).then_some(*was_hit)
        })
    }
}

impl Calls {
    /// Those that were not counted are taken to be as long as the others, and to come at random.
    /// The call during which the anchor came is among them.
    fn total(&self) -> Option<(f64, CountError)> {
        let hits = Some(self.counted.hits).filter(|&it| it > 0.0 && self.watched > 0.0)?;
        let beyond = (hits * (self.all / self.watched - 1.0)).max(1.0);
        let (unwatched, watched_samples) = (
            beyond / (hits + beyond),
            self.samples * self.watched / self.all,
        );
        let of_samples = (1.0 - self.watched / self.all + 1.0 / self.samples) / watched_samples;
        let error = CountError {
            deviation: (unwatched / hits + of_samples).sqrt() as f32,
            unwatched: unwatched as f32,
            ..CountError::default()
        };
        Some((hits + beyond, error))
    }
}

type Scope = (u32, Option<u32>);

impl Observed {
    pub(crate) fn add_burst(&mut self, weight: u64, pieces: &[Piece<Place>]) {
        let work: f64 = pieces.iter().map(|it| it.work() as f64).sum();
        let weight = weight.max(1) as f64 / work.max(LEAST_WORK);
        let mut ranges = Vec::new();
        for (start, piece) in pieces.iter().filter_map(|it| Some((key(it.start)?, it))) {
            ranges.push((piece.range(start), piece.executions.into()));
            if let Some((position, taken)) = piece.branch {
                *self.taken.entry(start + u64::from(position)).or_default() +=
                    weight * f64::from(taken);
            }
        }
        self.bursts.push(ranges);
        self.weights.push(weight);
    }

    pub(crate) fn add_hits(&mut self, scope: Scope, time: Range<Nanos>, hits: &[Hits<Place>]) {
        for (key, hits) in hits.iter().filter_map(|it| Some((key(it.place)?, it))) {
            let counted = match hits.function_bytes {
                None => self.anchors.entry(key).or_default(),
                Some(bytes) => {
                    let calls = self.calls.entry(key).or_default();
                    calls.end = key + u64::from(bytes);
                    &mut calls.counted
                }
            };
            counted.hits += hits.hits as f64;
            counted.overhead_ns += hits.hits as f64 * f64::from(hits.hit_ns.abs());
            counted
                .armed
                .entry(scope)
                .or_default()
                .push((time.clone(), hits.hits > 0));
        }
    }
}

struct Anchor {
    counted: Counted,
    segment: usize,
    shares: Vec<f64>,
    sum_of_squares: f64,
    /// The samples that keep step with it, when it was armed and when not.
    watched: Kin,
    unwatched: Kin,
}

/// Sums over some samples, each counted by its kinship.
#[derive(Clone, Copy, Default)]
struct Kin {
    weight: f64,
    squares: f64,
    /// Their weight by (1 − mismatch) alone: the time among which the anchor's own is spread.
    company: f64,
}

/// An anchor's executions in the whole run.
struct Total<'a> {
    anchor: &'a Anchor,
    executions: f64,
    error: CountError,
}

pub(crate) struct Scaler {
    mix: Mix,
    taken: BTreeMap<u64, f64>,
    anchors: Vec<Anchor>,
    calls: BTreeMap<u64, Calls>,
    /// For each segment that has drawn a sample, 1 − its mismatch with each anchor.
    likeness: FxHashMap<usize, Vec<f64>>,
    /// By index: the pid and the tid.
    pub threads: FxHashMap<u32, (u32, u32)>,
}

impl Scaler {
    pub(crate) fn new(observed: Observed) -> Scaler {
        let bursts = Vec::from_iter(observed.bursts.iter().map(Vec::as_slice));
        let mix = Mix::new(&bursts, observed.weights);
        let anchors = observed.anchors.into_iter().filter_map(|(key, counted)| {
            let segment = mix.segment_at(key).filter(|&it| mix.weighted(it) > 0.0)?;
            let shares = mix.dense_shares(segment);
            Some(Anchor {
                counted,
                segment,
                sum_of_squares: shares.iter().map(|it| it * it).sum(),
                shares,
                watched: Kin::default(),
                unwatched: Kin::default(),
            })
        });
        Scaler {
            anchors: anchors.collect(),
            mix,
            taken: observed.taken,
            calls: observed.calls,
            likeness: FxHashMap::default(),
            threads: FxHashMap::default(),
        }
    }

    pub(crate) fn add_samples(&mut self, time: Nanos, place: Place, tally: &Tally) {
        let (key, &thread) = (
            key(place).unwrap_or(u64::MAX),
            self.threads.get(&tally.thread).unwrap_or(&(0, 0)),
        );
        if let Some((_, calls)) = self
            .calls
            .range_mut(..=key)
            .next_back()
            .filter(|it| key < it.1.end)
        {
            calls.all += tally.weight as f64;
            calls.samples += f64::from(tally.count);
            calls.watched +=
                tally.weight as f64 * f64::from(calls.counted.was_hit(thread, time).is_some());
        }
        let Some(segment) = self.mix.segment_at(key) else {
            return;
        };
        let likeness = self.likeness.entry(segment).or_insert_with(|| {
            let shares = self.mix.shares(segment);
            Vec::from_iter(
                self.anchors
                    .iter()
                    .map(|it| 1.0 - mismatch(&shares, &it.shares)),
            )
        });
        for (anchor, &likeness) in self.anchors.iter_mut().zip(&*likeness) {
            let kin = match anchor.counted.was_hit(thread, time) {
                Some(true) => &mut anchor.watched,
                None => &mut anchor.unwatched,
                // That was another phase of the program, which shares the sampled code.
                Some(false) => continue,
            };
            let weight = likeness.powi(KINSHIP_POWER) * tally.weight as f64;
            kin.weight += weight;
            kin.squares += weight * weight / f64::from(tally.count.max(1));
            kin.company += likeness * tally.weight as f64;
        }
    }

    /// The counts, and the factor that makes up for the work that ran in bursts and so drew no
    /// samples. The counts have it, and the times need it.
    pub(crate) fn finish(
        self,
        ns_per_weight: f64,
        sites: &mut Sites,
    ) -> (BTreeMap<FunctionId, MeasuredCounts>, f64) {
        let totals = Vec::from_iter(self.anchors.iter().filter_map(|it| it.total(ns_per_weight)));
        let segments = Vec::from_iter(self.mix.ran());
        let scaled = segments
            .into_par_iter()
            .with_min_len(1000)
            .filter_map(|it| Some((it, self.scale(it, &totals)?)));
        let scaled: Vec<_> = scaled.collect();
        let work = |executions: &dyn Fn(usize, f64) -> f64| -> f64 {
            scaled
                .iter()
                .map(|&(it, (native, _))| self.mix.bytes(it) * executions(it, native))
                .sum()
        };
        let in_bursts = work(&|it, _| self.mix.executions(it)) / work(&|_, native| native).max(1.0);
        let factor = 1.0 + in_bursts.min(1.0);
        // Each function's first instruction takes the better of its two counts.
        let mut ranges = BTreeMap::new();
        for &(segment, (executions, error)) in &scaled {
            let (range, weighted) = (self.mix.range(segment), self.mix.weighted(segment));
            ranges.insert(
                range.start,
                (range.end, executions * factor, error, weighted),
            );
        }
        for (&entry, (calls, error)) in self
            .calls
            .iter()
            .filter_map(|it| Some((it.0, it.1.total()?)))
        {
            let first = ranges
                .entry(entry)
                .or_insert((entry + 1, calls, error, 1.0));
            if size(&error) <= size(&first.2) {
                (first.1, first.2) = ((calls * factor).floor().max(calls), error);
            }
        }
        let mut functions = BTreeMap::<FunctionId, MeasuredCounts>::new();
        for (start, (end, executions, error, weighted)) in ranges {
            let range = start..end;
            let mut start = range.start;
            // A segment can run on into the next function.
            while start < range.end {
                let (Site { function, address }, rest) = sites.with_rest(place(start));
                let end = start.saturating_add(rest.max(1)).min(range.end);
                if address == Address(0) {
                    break;
                }
                let at = |key: u64| Address(address.0.saturating_add(key - start));
                let measured = functions.entry(function).or_default();
                let per_weight = executions / weighted;
                let taken = self.taken.range(start..end);
                let taken =
                    taken.map(|(&key, taken)| (at(key), (taken * per_weight).round() as u64));
                measured.counts.taken.extend(taken);
                let (range, executions) =
                    ((at(start), at(end)), executions.round().max(1.0) as u64);
                // Two paths may lead to copies of one binary. The first copy stands for it.
                if measured
                    .counts
                    .ranges
                    .last()
                    .is_none_or(|last| last.end <= range.0)
                {
                    let (start, end) = range;
                    measured.counts.ranges.push(CountedRange {
                        start,
                        end,
                        executions,
                    });
                    measured.errors.push(error);
                }
                start = end;
            }
        }
        (functions, factor)
    }

    /// A segment's executions outside the bursts.
    fn scale(&self, segment: usize, totals: &[Total]) -> Option<(f64, CountError)> {
        let shares = self.mix.shares(segment);
        let squares: f64 = shares.iter().map(|it| it.1 * it.1).sum();
        let by_anchor = totals.iter().map(|total| {
            let (anchor, mut error) = (total.anchor, total.error);
            if anchor.segment != segment {
                let products: f64 = shares
                    .iter()
                    .map(|&(burst, it)| it * anchor.shares[burst])
                    .sum();
                let residuals = (squares - 2.0 * products + anchor.sum_of_squares).max(0.0);
                // Few bursts show too little of their spread, and a single one shows none.
                let concentration = squares.max(anchor.sum_of_squares);
                let unseen = (0.1 * concentration).powi(2)
                    + concentration
                        / self
                            .mix
                            .executions(segment)
                            .min(self.mix.executions(anchor.segment));
                let variance = residuals * (1.0 + 2.0 * concentration) + unseen;
                error.deviation = error.deviation.hypot(variance.sqrt() as f32);
                error.mismatch = mismatch(&shares, &anchor.shares) as f32;
            }
            let ratio = self.mix.weighted(segment) / self.mix.weighted(anchor.segment);
            (total.executions * ratio, error)
        });
        by_anchor.min_by(|a, b| size(&a.1).total_cmp(&size(&b.1)))
    }
}

impl Anchor {
    fn total(&self, ns_per_weight: f64) -> Option<Total<'_>> {
        let (on, off) = (self.watched, self.unwatched);
        if self.counted.hits == 0.0 || on.weight <= 0.0 {
            return None;
        }
        // While it was armed, each hit took longer. Half of what it may cost is taken out.
        let distortion = (self.counted.overhead_ns / (on.company * ns_per_weight)).min(0.5);
        let beyond = off.weight / on.weight / (1.0 - distortion / 2.0);
        let unwatched = beyond / (1.0 + beyond);
        // No sample beyond it still allows for one.
        let one = on.squares / on.weight;
        let variance = (off.squares + one * one) / (on.weight + off.weight).powi(2)
            + unwatched.powi(2) * on.squares / on.weight.powi(2);
        Some(Total {
            anchor: self,
            executions: self.counted.hits * (1.0 + beyond),
            error: CountError {
                deviation: variance.sqrt() as f32,
                mismatch: 0.0,
                unwatched: unwatched as f32,
                distortion: (unwatched * distortion) as f32,
            },
        })
    }
}

/// To choose between two counts of the same code.
fn size(error: &CountError) -> f64 {
    let parts = [
        error.deviation,
        error.mismatch,
        error.unwatched,
        error.distortion,
    ];
    let weighted = parts
        .into_iter()
        .zip([1.0, MISMATCH_WEIGHT, UNWATCHED_WEIGHT, 0.5]);
    weighted
        .map(|(part, weight)| (f64::from(part) * weight).powi(2))
        .sum()
}
