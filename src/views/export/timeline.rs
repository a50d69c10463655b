//! What happened when in one run: kernels, copies, API calls and counters.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use itertools::Itertools;
use serde::Serialize;

use crate::estimate::Analysis;
use crate::profile::cpu_timing::CpuTiming;
use crate::profile::gpu::{GpuTiming, Queue, Utilization};
use crate::profile::gpu_counters::{ProcessTrace, Subject, TRANSFERS};
use crate::profile::watch::Watch;
use crate::profile::{Device, FunctionId, Pass, Profile, Run};
use crate::resolve::names::demangle;
use crate::units::Nanos;
use crate::views::format::short_name;

/// So many of the CPU's busiest functions get a track.
const BUSY_FUNCTIONS: usize = 4;

/// Instants count from the start of the run.
#[derive(Debug, Serialize)]
pub(crate) struct Timeline {
    pub title: String,
    pub names: Vec<String>,
    /// For each name, its kernel if the run says which it is.
    #[serde(skip)]
    pub kernels: Vec<Option<FunctionId>>,
    pub lanes: Vec<Lane>,
    pub counters: Vec<Counter>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Lane {
    pub title: String,
    /// Sorted, and never overlapping.
    pub spans: Vec<Span>,
}

/// A start, a duration, and an index into [`Timeline::names`].
pub type Span = (Nanos, Nanos, usize);

#[derive(Debug, Serialize)]
pub struct Counter {
    pub title: String,
    pub unit: String,
    /// The start and end of each interval, and the value over it.
    pub points: Vec<(Nanos, Nanos, f64)>,
}

/// A timeline for each job and pass that has one. Of repeated runs, the first is taken.
pub fn all(analysis: &Analysis) -> Vec<Timeline> {
    let jobs = analysis.jobs.iter();
    let repeats = jobs.flat_map(|job| job.runs.chunk_by(|a, b| a.start.pass == b.start.pass));
    let timelines = repeats.map(|runs| Timeline::of(runs[0], analysis.profile));
    timelines
        .filter(|timeline| !timeline.lanes.is_empty() || !timeline.counters.is_empty())
        .collect()
}

impl Timeline {
    pub(crate) fn of(run: &Run, profile: &Profile) -> Self {
        let mut builder = Builder::default();
        run.gpu_timing.iter().for_each(|it| builder.add_timing(it));
        let processes = run.gpu_trace.iter().flat_map(|trace| &trace.processes);
        let several = processes.clone().count() > 1;
        processes.for_each(|process| builder.add_trace(process, several));
        run.watch.iter().for_each(|watch| builder.add_watch(watch));
        if let Some(timing) = &run.cpu_timing {
            builder.counters.extend(busy_functions(timing, profile));
        }

        let rank = run.start.rank.map(|it| format!(" of rank {}", it.index));
        let pass = match run.start.pass {
            Pass::Time => "timing",
            other => other.name(),
        };
        Timeline {
            title: format!("{pass} run{}", rank.unwrap_or_default()),
            names: builder.symbols.iter().map(|it| demangle(&it.0)).collect(),
            kernels: builder.symbols.iter().map(|it| it.1).collect(),
            lanes: builder.spans.into_iter().flat_map(lanes).collect(),
            counters: builder.counters,
        }
    }
}

#[derive(Default)]
struct Builder {
    counters: Vec<Counter>,
    symbols: IndexSet<(String, Option<FunctionId>)>,
    spans: BTreeMap<String, Vec<Span>>,
}

impl Builder {
    fn add(&mut self, lane: String, start: Nanos, duration: Nanos, name: &str) {
        let index = self.symbols.insert_full((name.to_owned(), None)).0;
        let spans = self.spans.entry(lane).or_default();
        spans.push((start, duration, index));
    }

    fn add_timing(&mut self, timing: &GpuTiming) {
        let mut indices = vec![None; timing.kernels.len()];
        for entry in &timing.timeline {
            if let Some(kernel) = timing.kernels.get(entry.kernel as usize) {
                let mut queue = entry.queue;
                queue.device = kernel.device;
                let index = *indices[entry.kernel as usize].get_or_insert_with(|| {
                    let symbol = (kernel.name.clone(), kernel.function);
                    self.symbols.insert_full(symbol).0
                });
                let spans = self.spans.entry(stream(queue)).or_default();
                spans.push((entry.start, entry.duration, index));
            }
        }
        for it in &timing.transfers {
            let name = TRANSFERS.get(it.name as usize).unwrap_or(&TRANSFERS[0]);
            self.add(stream(it.queue), it.start, it.duration, name);
        }
        let mut pauses = Vec::from_iter(timing.pauses.iter().map(|it| (it.from, it.to)));
        pauses.sort_unstable();
        let join = |a: (_, Nanos), b: (_, _)| {
            if b.0 <= a.1 {
                Ok((a.0, a.1.max(b.1)))
            } else {
                Err((a, b))
            }
        };
        for (from, to) in pauses.into_iter().coalesce(join) {
            self.add("paused by cyclemap".into(), from, to.since(from), "pause");
        }
        for (index, load) in timing.loads.iter().enumerate() {
            let owner = (timing.loads.len() > 1).then(|| format!(", process {}", index + 1));
            let owner = owner.unwrap_or_default();
            for &(from, to) in &load.unlisted {
                let lane = format!("work that is not shown{owner}");
                self.add(lane, from, to.since(from), "not shown");
            }
            let busy = load.devices.iter().map(|it| busy_share(it, &owner));
            self.counters.extend(busy);
        }
    }

    fn add_trace(&mut self, trace: &ProcessTrace, name_process: bool) {
        let owner = name_process.then(|| format!("process {}, ", trace.process.pid));
        let owner = owner.unwrap_or_default();
        let (work, calls) = (trace.activities(true, false), trace.activities(false, true));
        for it in work.into_iter().chain(calls) {
            let lane = match it.subject {
                Subject::Launch(it) => stream(it.queue),
                Subject::Transfer(it) => stream(it.queue),
                Subject::Call(call) => format!("API calls of thread {}", call.thread),
            };
            let lane = owner.clone() + &lane;
            self.add(lane, it.start, it.duration, trace.name(it.name));
        }
    }

    fn add_watch(&mut self, watch: &Watch) {
        for it in &watch.launches {
            if let Some(name) = watch.kernel_names.get(it.kernel as usize) {
                self.add(stream(it.queue), it.start, it.duration, name);
            }
        }
        for series in &watch.series {
            // Intervals differ in length, so a count is shown as a rate.
            let point = |(start, end, value): (Nanos, Nanos, f64)| match series.additive {
                true => (start, end, value * 1e9 / end.since(start).as_f64()),
                false => (start, end, value),
            };
            let points = series.intervals().map(point);
            self.counters.push(Counter {
                title: match series.device {
                    Device::Cpu => series.name.clone(),
                    Device::Gpu => format!("{} on GPU {}", series.name, series.index),
                },
                unit: format!("{}{}", series.unit, if series.additive { "/s" } else { "" }),
                points: points.filter(|point| point.2.is_finite()).collect(),
            });
        }
    }
}

/// It covers the whole run, also where no launches are shown.
fn busy_share(part: &Utilization, owner: &str) -> Counter {
    let edge = |slice: u64| {
        Nanos(
            part.first
                .0
                .saturating_add(part.slice.0.saturating_mul(slice)),
        )
        .min(part.last)
    };
    let point = |(slice, busy): (u64, &Nanos)| {
        let (from, to) = (edge(slice), edge(slice + 1));
        (from < to).then(|| (from, to, 100.0 * busy.as_f64() / to.since(from).as_f64()))
    };
    Counter {
        title: format!("GPU {} busy{owner}", part.device),
        unit: "%".to_owned(),
        points: (0..).zip(&part.busy).filter_map(point).collect(),
    }
}

fn stream(queue: Queue) -> String {
    format!("GPU {}, stream {}", queue.device, queue.stream)
}

/// Work can overlap within a stream, as in a graph, so a stream may take several lanes.
fn lanes((title, mut spans): (String, Vec<Span>)) -> Vec<Lane> {
    spans.sort_unstable();
    let mut lanes: Vec<Lane> = Vec::new();
    for span in spans {
        let is_free = |lane: &&mut Lane| {
            let last = lane.spans.last();
            last.is_none_or(|&(start, duration, _)| span.0.since(start) >= duration)
        };
        match lanes.iter_mut().find(is_free) {
            Some(lane) => lane.spans.push(span),
            None => lanes.push(Lane {
                title: title.clone(),
                spans: vec![span],
            }),
        }
    }
    lanes
}

/// How many cores all sampled code, and the busiest functions, kept busy in each window.
fn busy_functions(timing: &CpuTiming, profile: &Profile) -> Vec<Counter> {
    let (windows, length) = (usize::from(timing.windows), timing.window_length);
    let Some(ns_per_weight) = timing.ns_per_weight.filter(|_| windows > 1 && length.0 > 0) else {
        return Vec::new();
    };
    let mut cores = BTreeMap::<Option<FunctionId>, Vec<f64>>::new();
    for samples in timing
        .samples
        .iter()
        .filter(|it| usize::from(it.window) < windows)
    {
        for key in [None, Some(samples.site.function)] {
            let by_window = cores.entry(key).or_insert_with(|| vec![0.0; windows]);
            by_window[usize::from(samples.window)] +=
                samples.weight as f64 * ns_per_weight / length.as_f64();
        }
    }
    let mut cores = Vec::from_iter(cores);
    cores.sort_by(|a, b| b.1.iter().sum::<f64>().total_cmp(&a.1.iter().sum()));
    let counter = |(id, by_window): (Option<FunctionId>, Vec<f64>)| {
        let edge = |window: u64| Nanos(length.0.saturating_mul(window));
        let point = |(window, cores)| (edge(window), edge(window + 1), cores);
        let function = id.and_then(|id| profile.functions.get(&id));
        let name = function.map_or("all sampled code".to_owned(), |function| function.label());
        Counter {
            title: format!("CPU in {}", short_name(&name, 80)),
            unit: "cores".to_owned(),
            points: (0..).zip(by_window).map(point).collect(),
        }
    };
    cores
        .into_iter()
        .take(1 + BUSY_FUNCTIONS)
        .map(counter)
        .collect()
}
