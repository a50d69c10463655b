//! The first pass over the frames: everything that must be known before samples can be placed.

use std::collections::{BTreeMap, BTreeSet};

use super::bursts::Observed;
use super::threads::Census;
use crate::profile::cpu_timing::CoreClock;
use crate::recording::binary::Binary;
use crate::recording::bursts::Obstacle;
use crate::recording::cpu::{CpuFrame, Event, Place, Source};
use crate::recording::processor::Processor;
use crate::resolve::cpu_code::PerfMap;
use crate::units::Nanos;
use crate::warning::Warning;

/// How far a burst of multiplications can be off, however many are averaged.
const CLOCK_METHOD_ERROR: f64 = 0.012;
/// How far the clock wanders, assumed while there are too few bursts to tell.
const CLOCK_WANDER: f64 = 0.08;

#[derive(Default)]
pub(crate) struct Survey {
    pub events: BTreeMap<u16, Event>,
    totals: BTreeMap<u16, Totals>,
    pub binaries: BTreeMap<u32, Binary>,
    /// The indices of those that a sample or its stack fell in.
    pub sampled_binaries: BTreeSet<u32>,
    pub perf_maps: BTreeMap<u32, PerfMap>,
    pub census: Census,
    /// The times of the first batch and the last.
    pub extent: Option<(Nanos, Nanos)>,
    /// The sums of the clock's measurements to the powers 0, 1 and 2.
    clock_moments: [f64; 3],
    /// The CPU time on cores that were not sampled.
    pub elsewhere: Nanos,
    pub processor: Option<Processor>,
    pub is_counting: bool,
    pub watches_stays: bool,
    pub bursts: Observed,
    pub obstacles: BTreeSet<Obstacle>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub samples: u64,
    pub weight: u64,
    pub lost: u64,
}

impl Totals {
    fn add(&mut self, other: Totals) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
        self.lost = self.lost.saturating_add(other.lost);
    }

    pub(crate) fn mean_period(&self) -> Option<f64> {
        (self.weight > 0).then(|| self.weight as f64 / self.samples as f64)
    }

    /// What to multiply by, to make up for the lost samples.
    pub(crate) fn loss_factor(&self) -> f64 {
        1.0 + self.lost as f64 / self.samples.max(1) as f64
    }
}

impl Survey {
    pub(crate) fn add(&mut self, frame: CpuFrame) {
        match frame {
            CpuFrame::Event { index, event } => _ = self.events.insert(index, event),
            CpuFrame::Binary { index, binary } => _ = self.binaries.insert(index, binary),
            CpuFrame::Thread(thread) => self.census.add(thread),
            CpuFrame::Samples(batch) => {
                if !batch.tallies.is_empty() {
                    let (first, last) = self.extent.unwrap_or((batch.time, batch.time));
                    self.extent = Some((first.min(batch.time), last.max(batch.time)));
                }
                for node in batch.nodes {
                    if let Place::File { binary, .. } = node.place {
                        self.sampled_binaries.insert(binary);
                    }
                }
                for tally in batch.tallies {
                    let (samples, weight) = (tally.count.into(), tally.weight);
                    let totals = self.totals.entry(tally.event).or_default();
                    totals.add(Totals {
                        samples,
                        weight,
                        lost: 0,
                    });
                    self.census.sampled(tally.thread, samples);
                }
            }
            CpuFrame::ForgetNodes | CpuFrame::Lines(_) => {}
            CpuFrame::Log { .. } | CpuFrame::Caches(_) => {}
            CpuFrame::WatchingStays => self.watches_stays = true,
            CpuFrame::Processor(processor) => self.processor = Some(processor),
            CpuFrame::Counting(is_counting) => self.is_counting = is_counting,
            CpuFrame::Burst { weight, pieces } => self.bursts.add_burst(weight, &pieces),
            CpuFrame::Anchors {
                pid,
                tid,
                from,
                to,
                hits,
            } => self.bursts.add_hits((pid, tid), from..to, &hits),
            CpuFrame::Obstacle(obstacle) => _ = self.obstacles.insert(obstacle),
            CpuFrame::Elsewhere(time) => self.elsewhere = time,
            CpuFrame::Clock(bursts) => {
                for ghz in bursts.into_iter().filter(|ghz| (0.1..10.0).contains(ghz)) {
                    for (power, sum) in (0..).zip(&mut self.clock_moments) {
                        *sum += f64::from(ghz).powi(power);
                    }
                }
            }
            CpuFrame::Lost { event, samples } => {
                let totals = self.totals.entry(event).or_default();
                totals.add(Totals {
                    lost: samples,
                    ..Totals::default()
                });
            }
            CpuFrame::PerfMap { pid, text } => {
                _ = self.perf_maps.insert(pid, PerfMap::parse(&text))
            }
            CpuFrame::Warning(warning) => self.warnings.push(warning),
        }
    }

    /// The events whose source is `wanted`.
    pub(crate) fn events_of(&self, wanted: impl Fn(Source) -> bool) -> Vec<u16> {
        let events = self.events.iter().filter(|(_, event)| wanted(event.source));
        events.map(|(&index, _)| index).collect()
    }

    pub(crate) fn totals(&self, events: &[u16]) -> Totals {
        let mut sum = Totals::default();
        for totals in events.iter().filter_map(|event| self.totals.get(event)) {
            sum.add(*totals);
        }
        sum
    }

    /// The events that together count one thing once: the busiest of `candidates`, and its like
    /// on a hybrid processor's other PMUs, which perf names `cpu_core/…` and `cpu_atom/…`.
    pub(crate) fn family(&self, mut candidates: Vec<u16>) -> Vec<u16> {
        candidates.sort_by_key(|&event| std::cmp::Reverse(self.totals(&[event]).samples));
        let pmu = |event| {
            let (pmu, _) = self.events[&event].name.split_once('/')?;
            pmu.starts_with("cpu_").then_some(pmu)
        };
        let mut family = Vec::new();
        for event in candidates {
            if family
                .iter()
                .all(|&member| pmu(member).zip(pmu(event)).is_some_and(|(a, b)| a != b))
            {
                family.push(event);
            }
        }
        family
    }

    /// The events whose samples are the profile's. Cycles win if there are instructions to
    /// divide them by, else the measure of time with more samples, else any event.
    pub(crate) fn main_events(&self) -> Vec<u16> {
        /// A brief program can draw so many samples of instructions, and none of cycles.
        const BY_CHANCE: u64 = 20;
        let cycles = self.family(self.events_of(|source| matches!(source, Source::Cycles { .. })));
        let timer =
            self.family(self.events_of(|source| matches!(source, Source::Timer | Source::Tracer)));
        let samples = |events: &[u16]| self.totals(events).samples;
        let retired = samples(&self.events_of(|source| source == Source::Instructions));
        if samples(&cycles) > samples(&timer) || (samples(&cycles) > 0 && retired > 0) {
            return cycles;
        }
        match samples(&timer) {
            0 if !cycles.is_empty() && (1..BY_CHANCE).contains(&retired) => cycles,
            0 => self.family(self.events_of(|_| true)),
            _ => timer,
        }
    }

    /// The mean of the measurements. Its error is two standard errors, with the method's own
    /// added in quadrature, and the variance leans on [`CLOCK_WANDER`] as on one more measurement.
    pub(crate) fn clock(&self) -> Option<CoreClock> {
        let [count, sum, squares] = self.clock_moments;
        let ghz = (count > 0.0).then(|| sum / count)?;
        let scatter = (squares / (ghz * ghz) - count).max(0.0);
        let variance = (scatter + (CLOCK_WANDER / 2.0).powi(2)) / count;
        let relative_error = (2.0 * (variance / count).sqrt()).hypot(CLOCK_METHOD_ERROR);
        Some(CoreClock {
            ghz,
            relative_error,
        })
    }
}
