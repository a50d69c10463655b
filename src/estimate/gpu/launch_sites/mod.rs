//! Kernels' durations by what launched them: the user's own line, and the framework's operator.

mod of_gaps;
mod place;
mod spreading;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use super::{GpuDetail, GpuModel, durations};
use crate::estimate::diff::Series;
use crate::estimate::interval::{Errors, Z95, sampling};
use crate::estimate::{By, Costs, Estimate, Filter, OwnCode, Row, spread};
use crate::profile::{FunctionId, SourceFrame, StackId, StackTable};
use place::{Place, Reader};
use spreading::Amount;

/// Those that a kernel's heading may name.
const MAIN_SITES: usize = 3;

/// What a row of launches has beside its line.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Launcher {
    pub operator: Option<Arc<str>>,
    /// Whether they are all of a backward pass.
    pub backward: bool,
    /// The one that has most of the time.
    pub kernel: String,
    /// The function that has the line.
    #[serde(skip)]
    pub host: Option<FunctionId>,
}

/// One of the places that a kernel was launched from.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LaunchSite {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    pub operator: Option<Arc<str>>,
    pub backward: bool,
    pub time_ns: Option<Estimate>,
}

/// One kernel's launches from one stack, in one run.
struct Part {
    job: usize,
    run: usize,
    kernel: FunctionId,
    place: Place,
    amount: Amount,
}

#[derive(Default)]
pub(super) struct Launched {
    /// Sorted by kernel.
    parts: Vec<Part>,
    /// For each job, how many runs it has.
    runs: Vec<usize>,
    shown: StackTable,
    /// With all that they call: the own lines, and the functions that have them.
    by_line: BTreeMap<(Option<Arc<str>>, Option<u32>), Estimate>,
    by_function: BTreeMap<FunctionId, Estimate>,
}

impl Launched {
    fn new(model: &GpuModel) -> Self {
        let mut launched = Launched::default();
        let mut timings = model.jobs.iter().flat_map(|it| &it.data.timings);
        if !timings.any(|it| it.kernels.iter().any(|it| !it.origins.is_empty())) {
            return launched;
        }
        let mut reader = Reader {
            profile: model.profile,
            own: &OwnCode::of(model.profile, &model.own_paths),
            shown: &mut launched.shown,
        };
        for (job, of_job) in model.jobs.iter().enumerate() {
            let runs = of_job.data.launches_by_run();
            launched.runs.push(runs.len());
            for (run, (kinds, _, stacks)) in runs.into_iter().enumerate() {
                let timed = kinds.iter().filter(|it| it.duration.is_some());
                for (kernel, kinds) in timed.into_group_map_by(|it| it.id()) {
                    for (stack, amount) in spreading::by_stack(&kinds) {
                        let frames = Vec::from_iter(stacks.frames(stack));
                        launched.parts.push(Part {
                            job,
                            run,
                            kernel,
                            place: reader.place(&frames, &kinds[0].name),
                            amount,
                        });
                    }
                }
            }
        }
        launched.parts.sort_by_key(|it| it.kernel);
        launched.by_line = launched.inclusive(|it| (it.1.file.clone(), it.1.line));
        launched.by_function = launched.inclusive(|it| it.0);
        launched
    }

    fn inclusive<K: Ord>(
        &self,
        key: impl Fn(&(FunctionId, SourceFrame)) -> K,
    ) -> BTreeMap<K, Estimate> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for part in &self.parts {
            for key in part.place.lines.iter().map(&key).sorted().dedup() {
                groups.entry(key).or_default().push(part);
            }
        }
        let time = |(key, parts): (_, Vec<_>)| Some((key, self.costs(&parts).time_ns?));
        groups.into_iter().filter_map(time).collect()
    }

    fn of_kernel(&self, id: FunctionId) -> &[Part] {
        let end = self.parts.partition_point(|it| it.kernel <= id);
        &self.parts[self.parts.partition_point(|it| it.kernel < id)..end]
    }

    /// Repeats are averaged, and jobs add up.
    fn costs(&self, parts: &[&Part]) -> Costs {
        let mut jobs = BTreeMap::<_, Vec<Amount>>::new();
        for part in parts {
            let none = || vec![Amount::default(); self.runs[part.job]];
            jobs.entry(part.job).or_insert_with(none)[part.run].add(&part.amount);
        }
        let time = |runs: &Vec<Amount>| {
            let seen = durations::estimate(&Vec::from_iter(runs.iter().map(|it| it.ns)));
            let squares: f64 = runs.iter().map(|it| it.half_width().powi(2)).sum();
            let error = sampling(squares.sqrt() / runs.len() as f64);
            Estimate::around(seen.value, error).at_least(seen.half_width())
        };
        let time_ns = Estimate::sum(jobs.values().map(time), Errors::Independent);
        let launches = jobs
            .values()
            .map(|runs| spread::mean(&Vec::from_iter(runs.iter().map(|it| it.launches))));
        let launches: f64 = launches.sum();
        let runs = self.runs.iter().copied().filter(|&it| it > 0).min();
        let mut by_run_ns = vec![0.0; runs.unwrap_or(0)];
        (jobs.values())
            .for_each(|runs| spread::add_to(&mut by_run_ns, runs.iter().map(|it| it.ns)));
        // The step with which counting would scatter as much as the sampling of stacks does.
        let sum = |of: fn(&Amount) -> f64| jobs.values().flatten().map(of).sum::<f64>();
        let step_ns = sum(|it| (it.half_width() / Z95).powi(2)) / sum(|it| it.ns);
        let series = Series {
            by_run_ns,
            sample_ns: step_ns.max(durations::TICK_NS),
        };
        Costs {
            executions: Some(launches.round().max(1.0) as u64),
            exact: !parts.iter().any(|it| it.amount.is_estimated),
            time_ns,
            ns_per_execution: time_ns.and_then(|it| it.per(Some(launches))),
            gpu: GpuDetail {
                duration_ns: time_ns,
                durations: series,
                ..GpuDetail::default()
            },
            ..Costs::default()
        }
    }

    /// The most time first.
    fn rows<'a, 'p>(
        &'a self,
        model: &GpuModel<'p>,
        by: By,
        parts: impl Iterator<Item = &'a Part>,
    ) -> Vec<Row<'p>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for part in parts {
            let place = &part.place;
            let line = place.lines.last().and_then(|it| it.1.position());
            let site = (line.ok_or(place.function), place.backward);
            let key = (&place.operator, (by == By::LaunchSite).then_some(site));
            groups.entry(key).or_default().push(part);
        }
        let row = |parts: Vec<&Part>| {
            let kernels = parts.chunk_by(|a, b| a.kernel == b.kernel);
            let ns = |parts: &[&Part]| parts.iter().map(|it| it.amount.ns).sum::<f64>();
            let main = kernels.max_by(|a, b| ns(a).total_cmp(&ns(b)))?[0];
            let function = model.profile.functions.get(&main.kernel)?;
            let place = Some(&main.place).filter(|_| by == By::LaunchSite);
            let line = place.and_then(|it| it.lines.last());
            let host = line.map(|it| it.0);
            let frames = host
                .and_then(|id| model.profile.functions.get(&id))
                .map(|it| &it.frames);
            let frame = frames
                .zip(line)
                .and_then(|(all, line)| all.iter().find(|&it| *it == line.1));
            let mut costs = self.costs(&parts);
            costs.gpu.launcher = Some(Box::new(Launcher {
                operator: main.place.operator.clone(),
                backward: parts.iter().all(|it| it.place.backward),
                kernel: function.label(),
                host,
            }));
            Some(Row {
                by,
                id: main.kernel,
                function,
                inlined: (frame.and_then(|it| it.function.as_deref()))
                    .or_else(|| model.name(host.or(place?.function)?)),
                frame,
                addresses: Vec::new(),
                instruction: None,
                shape: None,
                widened: false,
                costs,
            })
        };
        let mut rows = Vec::from_iter(groups.into_values().filter_map(row));
        rows.sort_by(|a, b| b.spent_ns().total_cmp(&a.spent_ns()));
        rows
    }
}

impl<'p> GpuModel<'p> {
    fn launched(&self) -> &Launched {
        self.launched.get_or_init(|| Launched::new(self))
    }

    fn name(&self, id: FunctionId) -> Option<&'p str> {
        self.profile.functions.get(&id)?.name.as_deref()
    }

    /// By launch site or by operator. A filter on names takes a kernel, an operator or an own function.
    pub(crate) fn launch_rows(&self, by: By, filter: &Filter) -> Vec<Row<'p>> {
        let launched = self.launched();
        let kernels = launched.parts.chunk_by(|a, b| a.kernel == b.kernel);
        let parts = kernels.flat_map(|parts| {
            let kernel = self.profile.functions.get(&parts[0].kernel);
            let is_named = kernel.is_some_and(|it| filter.accepts_name(&it.label()));
            parts.iter().filter(move |Part { place, .. }| {
                let own = place.lines.last().map(|it| &it.1);
                let function = own
                    .and_then(|it| it.function.as_deref())
                    .or_else(|| self.name(place.function?));
                let mut names = function.into_iter().chain(place.operator.as_deref());
                (is_named || names.any(|it| filter.accepts_name(it)))
                    && filter.accepts_path(own.and_then(|it| it.file.as_deref()))
            })
        });
        launched.rows(self, by, parts)
    }

    /// One kernel's launches by launch site, the most time first.
    pub(crate) fn launch_rows_of(&self, kernel: FunctionId) -> Vec<Row<'p>> {
        let launched = self.launched();
        launched.rows(self, By::LaunchSite, launched.of_kernel(kernel).iter())
    }

    /// The main ones of which something is known.
    pub(super) fn launch_sites(&self, kernel: FunctionId) -> Vec<LaunchSite> {
        let sites = self.launch_rows_of(kernel).into_iter().filter_map(|row| {
            let launcher = row.costs.gpu.launcher.as_ref()?;
            (row.inlined.is_some() || launcher.operator.is_some()).then(|| LaunchSite {
                file: row.file().map(str::to_owned),
                line: row.line(),
                function: row.inlined.map(str::to_owned),
                operator: launcher.operator.clone(),
                backward: launcher.backward,
                time_ns: row.costs.time_ns,
            })
        });
        sites.take(MAIN_SITES).collect()
    }

    /// The stacks that a kernel was launched from, each with its share of the duration.
    pub(crate) fn callers(&self, kernel: FunctionId) -> Vec<(Option<(&StackTable, StackId)>, f64)> {
        let (launched, mut times) = (self.launched(), BTreeMap::<_, f64>::new());
        for part in launched.of_kernel(kernel) {
            let ns = part.amount.ns / launched.runs[part.job] as f64;
            *times.entry(part.place.shown).or_default() += ns;
        }
        let all: f64 = times.values().sum();
        let share =
            |(stack, ns): (Option<_>, f64)| (stack.map(|it| (&launched.shown, it)), ns / all);
        match all > 0.0 {
            true => times.into_iter().map(share).collect(),
            false => vec![(None, 1.0)],
        }
    }

    /// The duration of the kernels that an own line on the host launched, itself or by what it calls.
    pub(crate) fn launched_by_line(&self, line: &SourceFrame) -> Option<Estimate> {
        self.launched()
            .by_line
            .get(&(line.file.clone(), line.line))
            .copied()
    }

    /// The same for each function that has such lines.
    pub(crate) fn launched_by_function(&self) -> &BTreeMap<FunctionId, Estimate> {
        &self.launched().by_function
    }
}
