//! The GPU's estimator.
//!
//! For each job and function, [`observed`] gathers samples, counts and launches; [`counts`]
//! decides whether the counts belong with the samples, or else [`scaling`] takes a window's; [`pools`] converts SM time to warp time;
//! and [`blame`] moves each stall to its cause. The result is a [`function`] model. A row is then some of
//! its instructions, with [`intervals`] and its part of the kernel's [`durations`]. Repeats
//! in a job are averaged, and jobs add up.

mod authors;
mod autotuning;
mod blame;
mod calibration;
mod clock;
mod concurrency;
mod costs;
mod counts;
mod detail;
mod durations;
mod equivalence;
mod findings;
mod function;
mod gain;
mod gaps;
mod idle;
mod intervals;
mod joined;
mod kernels;
mod launch_sites;
mod limit;
mod observed;
mod occupancy;
mod pools;
mod queues;
mod scaling;
mod starving;
mod symptoms;
mod traffic;
mod variants;
mod warning;
mod whole_job;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use autotuning::Autotuning;
pub(crate) use detail::{GpuDetail, Link};
pub(crate) use findings::FindingKind;
pub use findings::GpuFinding;
pub(crate) use gaps::Gap;
pub(crate) use kernels::{Counts, Kernel, Shape, Spills};
pub(crate) use launch_sites::{LaunchSite, Launcher};
pub(crate) use limit::{Load, Rate, Unit};
pub(crate) use occupancy::{Limit, Occupancy};
pub use starving::GapFinding;
pub(crate) use variants::{Variant, rank_ns};
pub(crate) use whole_job::WholeJob;

use super::finding::Finding;
use super::{CostModel, Costs, Estimate, Group, Job, Joined, Row, Selection};
use crate::profile::{FunctionId, Profile, Run, Site};
use crate::units::Address;
use crate::warning::Warning;
use calibration::Measurements;
use concurrency::Concurrency;
use counts::Trust;
use durations::Division;
use function::{Context, FunctionModel};

use observed::{JobData, Observed};
use occupancy::Residency;

/// Of the kernels' time.
const NOTABLE_SHARE: f64 = 0.05;

pub struct GpuModel<'p> {
    pub profile: &'p Profile,
    jobs: Vec<JobModel<'p>>,
    variants: BTreeMap<FunctionId, Arc<Variant>>,
    /// Whether GPU work was left out, since it is not kept by process or thread.
    unselectable: bool,
    pub(super) own_paths: Vec<PathBuf>,
    launched: OnceLock<launch_sites::Launched>,
    whole_job: OnceLock<WholeJob>,
}

struct JobModel<'p> {
    data: JobData<'p>,
    measurements: Measurements<'p>,
    models: BTreeMap<FunctionId, FunctionModel<'p>>,
    /// The functions that ran and were never launched, and the kernels that may have called them.
    callees: Vec<FunctionId>,
    callers: Vec<FunctionId>,
    divisions: BTreeMap<FunctionId, (Division, Estimate)>,
}

/// A row's instructions in one job.
struct Part<'a> {
    model: &'a FunctionModel<'a>,
    /// Sorted.
    members: Vec<usize>,
}

impl<'p> GpuModel<'p> {
    pub(crate) fn new(profile: &'p Profile, jobs: &[Job<'p>], selection: &Selection) -> Self {
        let on_gpu = |run: &&Run| run.gpu_timing.is_some() || run.gpu_counts.is_some();
        let uses_gpu = |job: &&Job| job.runs.iter().any(on_gpu);
        let narrowed = selection.process.is_some() || selection.thread.is_some();
        let kept = jobs.iter().filter(uses_gpu).filter(|_| !narrowed);
        let models = Vec::from_iter(kept.map(|job| JobModel::new(profile, job)));
        GpuModel {
            profile,
            variants: variants::of(profile, &models),
            jobs: models,
            own_paths: Vec::new(),
            launched: OnceLock::new(),
            whole_job: OnceLock::new(),
            unselectable: narrowed && jobs.iter().any(|job| uses_gpu(&job)),
        }
    }

    /// What tells a kernel from others with its name, if there are any.
    pub(crate) fn variant(&self, id: FunctionId) -> Option<&Variant> {
        self.variants.get(&id).map(Arc::as_ref)
    }

    /// Whether kernels with a notable share of the time have no counts.
    pub(crate) fn lacks_counts(&self) -> bool {
        self.is_notable(|it| !it.trust.has_counts())
    }

    pub(crate) fn lacks_calibration(&self) -> bool {
        self.is_notable(|it| it.calibration.is_none())
    }

    fn is_notable(&self, wanted: fn(&FunctionModel) -> bool) -> bool {
        let (mut some, mut all) = (0.0, 0.0);
        for job in &self.jobs {
            for (id, model) in &job.models {
                let ns = job.data.functions[id].over_launches(observed::duration_ns);
                (some, all) = (some + ns * f64::from(wanted(model)), all + ns);
            }
        }
        some >= NOTABLE_SHARE * all
    }

    fn models(&self, id: FunctionId) -> impl Iterator<Item = &FunctionModel<'p>> {
        self.jobs.iter().filter_map(move |job| job.models.get(&id))
    }

    /// Sums a figure of one instruction over the jobs.
    fn total(
        &self,
        site: Site,
        figure: impl Fn(&FunctionModel, usize) -> Option<f64>,
    ) -> Option<f64> {
        let of = |model: &FunctionModel| match model.graph.index_of(site.address) {
            Some(index) => figure(model, index),
            None => Some(0.0),
        };
        self.models(site.function)
            .map(of)
            .reduce(|a, b| Some(a? + b?))?
    }
}

impl<'p> JobModel<'p> {
    fn has_sampled_callees(&self) -> bool {
        self.callees
            .iter()
            .any(|id| !self.data.functions[id].samples.is_empty())
    }

    fn new(profile: &'p Profile, job: &Job<'p>) -> Self {
        let data = JobData::of(job);
        let measurements = Measurements::of(profile, job);
        let is_launched = |observed: &Observed| {
            !observed.launches.is_empty()
                || observed.counted.iter().any(|it| it.launched_warps() > 0.0)
        };
        let (kernels, called): (Vec<_>, Vec<_>) =
            data.functions.iter().partition(|it| is_launched(it.1));
        let mut models = BTreeMap::new();
        let mut callers = Vec::new();
        for (&id, observed) in kernels {
            let function = profile.functions.get(&id);
            let runs = data.timings.len();
            let mut context = Context {
                job: &data,
                residency: Residency::of(&observed.launches, observed.concurrency),
                calibration: measurements.calibration(id, observed, runs),
                callers: Trust::Exact,
            };
            let mut model = FunctionModel::new(function, observed, &context);
            if model.calls_out() {
                callers.push(id);
                // The hardware's counter takes in the callees, which have models of their own.
                if context.calibration.take().is_some() {
                    model = FunctionModel::new(function, observed, &context);
                }
            }
            models.insert(id, model);
        }
        let launches = callers.iter().flat_map(|id| &data.functions[id].launches);
        let launches = Vec::from_iter(launches.copied());
        let trusts = callers.iter().map(|id| models[id].trust);
        let context = Context {
            job: &data,
            residency: Residency::of(&launches, Concurrency::Unknown),
            calibration: None,
            callers: trusts.max().unwrap_or(Trust::Exact),
        };
        for &(id, observed) in &called {
            let function = profile.functions.get(id);
            models.insert(*id, FunctionModel::new(function, observed, &context));
        }
        let callees = Vec::from_iter(called.into_iter().map(|(&id, _)| id));
        JobModel {
            divisions: durations::divisions(&data, &models, &callers, &callees),
            data,
            measurements,
            models,
            callees,
            callers,
        }
    }
}

impl CostModel for GpuModel<'_> {
    fn functions(&self) -> Vec<FunctionId> {
        let known = self.jobs.iter().flat_map(|job| {
            let is_timed = |id| !job.data.functions[id].launches.is_empty();
            let all = job.models.iter();
            all.filter(move |&(id, model)| model.is_observed() || is_timed(id))
        });
        Vec::from_iter(BTreeSet::from_iter(known.map(|(&id, _)| id)))
    }

    fn addresses(&self, function: FunctionId) -> Vec<Address> {
        let observed = self.models(function).filter(|it| it.is_observed());
        let ran = observed.flat_map(|model| {
            let ran = (0..model.charges.len()).filter(|&it| model.ran(it));
            ran.map(|index| model.graph.code[index].address)
        });
        ran.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn executions(&self, site: Site) -> Option<f64> {
        self.total(site, |model, index| model.executions(index))
    }

    fn taken(&self, site: Site) -> Option<f64> {
        self.total(site, |model, index| {
            model.executions(index)?;
            let taken = model.graph.outgoing(index).filter(|edge| edge.taken);
            taken.map(|edge| model.traffic[edge.id]).sum()
        })
    }

    fn costs(&self, group: &Group) -> Costs {
        let part = |model| Part {
            model,
            members: model.members(group.addresses),
        };
        let parts = Vec::from_iter(self.models(group.function).map(part));
        let sampled = self.jobs.iter().filter(|job| job.data.slices > 0);
        let runs = sampled.map(|job| job.data.timings.len()).min().unwrap_or(0);
        let mut costs = costs::costs(&parts, group, runs);
        costs.gpu.variant = self.variants.get(&group.function).cloned();
        self.add_duration(group, &mut costs);
        costs
    }

    fn joined(&self, rows: &[&Row]) -> Joined {
        joined::join(rows)
    }

    fn findings(&self) -> Vec<Finding> {
        self.diagnose()
    }

    fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.function_warnings();
        if self.unselectable {
            let message =
                "GPU work is not kept by process or thread, so this selection leaves it out.";
            warnings.insert(0, Warning::new("gpu-not-selected", message));
        }
        warnings
    }
}
