//! The whole job on the GPU: its span, how much of that was busy, and the gaps.
//!
//! Repeats are averaged. Kernels and copies add up over processes, GPUs and ranks. The span is the
//! longest rank's, and busy time and gaps are the mean GPU's part of it.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::GpuModel;
use super::gaps::{self, Gap, OwnLines};
use crate::profile::gpu::{GpuTiming, Phase, Utilization};
use crate::units::Nanos;

/// A steady state has at least so many launches, and this share of all.
const FEWEST_STEADY: u64 = 16;
const LEAST_STEADY_SHARE: f64 = 0.25;

#[derive(Debug, Default, Serialize)]
pub(crate) struct WholeJob {
    pub kernel_ns: Option<f64>,
    pub launches: Option<u64>,
    pub span_ns: Option<f64>,
    /// Unknown if processes shared a GPU for longer than the timeline tells.
    pub busy_ns: Option<f64>,
    pub copy_ns: Option<f64>,
    pub copies: Option<u64>,
    pub copied_bytes: Option<u64>,
    /// Those that fell in pauses, and are missing from the three figures above.
    pub untraced_copies: Option<u64>,
    /// Of the kernels that the filter on names leaves out. They count as busy.
    pub other_kernel_ns: Option<f64>,
    /// What cyclemap's pauses would have added to the span.
    pub paused_ns: Option<f64>,
    pub devices: Option<u64>,
    /// Whether processes used one GPU at the same time, so that one's gaps need not be the GPU's.
    pub shared: Option<bool>,
    pub gaps: Option<Vec<Gap>>,
    pub steady: Option<Steady>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Steady {
    pub start_up_ns: f64,
    pub span_ns: f64,
    pub busy_ns: f64,
    pub launches: u64,
    pub gaps: Vec<Gap>,
}

/// Timing runs, each with its weight: one over the repeats of its job.
struct Runs<'p>(Vec<(f64, &'p GpuTiming, &'p OwnLines)>);

impl<'p> Runs<'p> {
    /// `None` if a job has none.
    fn of(jobs: impl Iterator<Item = Vec<&'p (&'p GpuTiming, OwnLines)>>) -> Option<Self> {
        let mut all = Vec::new();
        for runs in jobs {
            runs.first()?;
            all.extend(
                runs.iter()
                    .map(|&it| (1.0 / runs.len() as f64, it.0, &it.1)),
            );
        }
        (!all.is_empty()).then_some(Runs(all))
    }

    fn sum(&self, figure: impl Fn(&GpuTiming) -> f64) -> f64 {
        self.0.iter().map(|it| it.0 * figure(it.1)).sum()
    }

    fn parts(&self) -> impl Iterator<Item = (f64, &'p Utilization, &'p OwnLines)> + Clone {
        (self.0.iter()).flat_map(|&(weight, run, own)| parts(run).map(move |it| (weight, it, own)))
    }

    fn sum_parts(&self, figure: impl Fn(&Utilization) -> u64) -> f64 {
        self.parts().map(|it| it.0 * figure(it.1) as f64).sum()
    }
}

impl GpuModel<'_> {
    pub(crate) fn whole_job(&self) -> &WholeJob {
        self.whole_job.get_or_init(|| self.add_up_job())
    }

    fn add_up_job(&self) -> WholeJob {
        let jobs = self.lines_of_gaps();
        let timed = || jobs.iter().map(Vec::from_iter);
        let Some(runs) = Runs::of(timed()) else {
            return WholeJob::default();
        };
        let durations = |run: &GpuTiming| {
            let kernels = run.kernels.iter();
            kernels
                .filter_map(|it| it.duration)
                .map(Nanos::as_f64)
                .sum()
        };
        let launches = |run: &GpuTiming| run.kernels.iter().map(|it| it.launches as f64).sum();
        let kernels = WholeJob {
            kernel_ns: Some(runs.sum(durations)),
            launches: Some(whole(runs.sum(launches))),
            ..WholeJob::default()
        };
        let has_load = |run: &&(&GpuTiming, _)| parts(run.0).next().is_some();
        let loaded = || timed().map(|runs| Vec::from_iter(runs.into_iter().filter(has_load)));
        let Some(runs) = Runs::of(loaded()) else {
            return kernels;
        };
        let longest = |figure: fn(&GpuTiming) -> f64| {
            let jobs = loaded().filter_map(|job| Runs::of([job].into_iter()));
            jobs.map(|job| job.sum(figure)).fold(0.0, f64::max)
        };
        let devices = |run: &GpuTiming| by_device(run).len() as f64;
        // Turns a sum over all GPUs into the mean one's part of the span.
        let scale = longest(span) / runs.sum(|run| span(run) * devices(run)).max(1.0);
        let busy = runs.0.iter().map(|it| Some(it.0 * busy(it.1)?));
        let is_shared = |run| by_device(run).iter().any(|it| overlap(it));
        let shared = runs.0.iter().any(|it| is_shared(it.1));
        let all_phases = (runs.parts())
            .flat_map(|(weight, it, own)| it.phases().map(|it| (scale * weight, it, own)));
        let untraced = |run: &GpuTiming| run.loads.iter().map(|it| it.untraced_copies as f64).sum();
        let paused = |run: &GpuTiming| left_out(run, |it| it.paused.since(it.untraced).as_f64());
        WholeJob {
            span_ns: Some(longest(span)),
            busy_ns: busy.sum::<Option<f64>>().map(|it| it * scale),
            copy_ns: Some(runs.sum_parts(|it| it.copy_time.0)),
            copies: Some(whole(runs.sum_parts(|it| it.copies))),
            copied_bytes: Some(whole(runs.sum_parts(|it| it.copied_bytes))),
            untraced_copies: Some(whole(runs.sum(untraced))),
            other_kernel_ns: Some(runs.sum_parts(|it| it.other_kernels.0)),
            paused_ns: Some(longest(paused)),
            devices: Some(whole(runs.sum(devices))),
            shared: Some(shared),
            gaps: (!shared).then(|| gaps::kinds(all_phases)),
            steady: steady(&runs, scale).filter(|_| !shared),
            ..kernels
        }
    }
}

fn whole(mean: f64) -> u64 {
    mean.round() as u64
}

/// One for each process on each GPU.
fn parts(run: &GpuTiming) -> impl Iterator<Item = &Utilization> + Clone {
    run.loads.iter().flat_map(|load| &load.devices)
}

fn by_device(run: &GpuTiming) -> Vec<Vec<&Utilization>> {
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    for part in parts(run).sorted_by_key(|it| it.first) {
        let device = part.bus_id.as_ref().ok_or(part.device);
        devices.entry(device).or_default().push(part);
    }
    devices.into_values().collect()
}

fn overlap(sorted: &[&Utilization]) -> bool {
    sorted.windows(2).any(|it| it[1].first < it[0].last)
}

fn length(phase: &Phase) -> f64 {
    phase.busy.as_f64() + phase.gaps.iter().map(|it| it.time.as_f64()).sum::<f64>()
}

/// From the first activity to the last, less the pauses and the time for which the filter was closed.
fn span(run: &GpuTiming) -> f64 {
    let first = parts(run).map(|it| it.first).min().unwrap_or_default();
    let last = parts(run).map(|it| it.last).max().unwrap_or_default();
    let unobserved = |part: &Utilization| {
        let own = part.phases().map(length).iter().sum::<f64>() + part.untraced.as_f64();
        part.last.since(part.first).as_f64() - own
    };
    last.since(first).as_f64() - left_out(run, unobserved)
}

/// Adds up a time that each part leaves out. Of parts that ran at once, only the least counts.
fn left_out(run: &GpuTiming, time: impl Fn(&Utilization) -> f64) -> f64 {
    let (mut groups, mut end) = (Vec::<f64>::new(), Nanos(0));
    for part in parts(run).sorted_by_key(|it| it.first) {
        match groups.last_mut().filter(|_| part.first < end) {
            Some(least) => *least = least.min(time(part)),
            None => groups.push(time(part)),
        }
        end = end.max(part.last);
    }
    groups.iter().sum()
}

/// The sum over the GPUs.
fn busy(run: &GpuTiming) -> Option<f64> {
    let untraced: f64 = parts(run).map(|it| it.untraced.as_f64()).sum();
    let traced = |parts: &Vec<&Utilization>| {
        let phases = parts.iter().flat_map(|it| it.phases());
        match overlap(parts) {
            false => Some(phases.map(|it| it.busy.as_f64()).sum()),
            true => listed_busy(run, parts),
        }
    };
    let devices = by_device(run);
    let all = devices.iter().map(traced).sum::<Option<f64>>()? + untraced;
    Some(all.min(span(run) * devices.len() as f64))
}

/// The time in which any of one GPU's processes kept it busy, if the timeline has all of their work.
fn listed_busy(run: &GpuTiming, own: &[&Utilization]) -> Option<f64> {
    let device = own[0].device;
    let is_own = |it: &Utilization| it.bus_id == own[0].bus_id;
    let is_whole = run.loads.iter().all(|it| it.unlisted.is_empty())
        && own.iter().all(|it| it.other_kernels == Nanos(0))
        && parts(run).all(|it| is_own(it) == (it.device == device));
    let launches = run.timeline.iter().filter_map(|it| {
        let kernel = run.kernels.get(it.kernel as usize)?;
        Some((it.start, it.duration, kernel.device))
    });
    let transfers = (run.transfers.iter()).map(|it| (it.start, it.duration, it.queue.device));
    let (mut busy, mut edge) = (0.0, 0.0_f64);
    for (start, duration, _) in launches.merge(transfers).filter(|it| it.2 == device) {
        let end = edge.max(start.as_f64() + duration.as_f64());
        busy += end - edge.max(start.as_f64());
        edge = end;
    }
    is_whole.then_some(busy)
}

fn steady(runs: &Runs, scale: f64) -> Option<Steady> {
    let parts = (runs.parts()).filter(|it| it.1.steady.launches >= FEWEST_STEADY);
    let sum = |figure: &dyn Fn(&Utilization) -> f64| -> f64 {
        parts.clone().map(|it| it.0 * figure(it.1)).sum()
    };
    let launches = sum(&|it| it.steady.launches as f64);
    let all = |it: &Utilization| {
        it.phases()
            .iter()
            .fold(0, |sum, it| it.launches.saturating_add(sum))
    };
    (launches > LEAST_STEADY_SHARE * runs.sum_parts(all)).then(|| Steady {
        start_up_ns: scale * sum(&|it| length(&it.start_up)),
        span_ns: scale * sum(&|it| length(&it.steady)),
        busy_ns: scale * sum(&|it| it.steady.busy.as_f64()),
        launches: whole(launches),
        gaps: gaps::kinds(parts.clone().map(|it| (scale * it.0, &it.1.steady, it.2))),
    })
}
