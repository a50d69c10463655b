//! The CPU's estimator.
//!
//! Each job goes through the same steps. [`counts`] says how often instructions ran, by a counting run
//! or by the [`work`] that was measured in the timing runs. [`skid`]
//! uses that to move each sample back to the instruction that caused it, [`dataflow`] moves it on
//! along the data, and [`tallies`] adds the samples up by instruction and by call stack. [`noise`] turns any sum of samples into a time
//! with an interval, and [`agreement`] says where that time must not be divided by the counts.
//! [`costs`] then adds the jobs up into a row.

mod activity;
mod agreement;
mod ambiguity;
mod beneath;
mod calls;
mod causes;
mod chain;
mod compute;
mod costs;
mod counts;
mod dataflow;
mod detail;
mod edges;
mod enclosing;
mod interpreted;
mod job;
mod joined;
mod mispredict;
mod noise;
mod pacing;
mod part;
mod processor;
mod relatives;
mod skid;
mod slips;
mod stacks;
mod stays;
mod summary;
mod tail_calls;
mod tallies;
mod traits;
mod warning;
mod within;
mod work;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::OnceLock;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub use activity::Activity;
pub(crate) use activity::is_profiler;
pub use calls::Call;
pub use causes::{CodeCause, CodeFinding, Misses, Rival};
pub use compute::ComputeFinding;
pub(crate) use counts::containing;
pub use detail::Withheld;
pub(crate) use detail::{CpuDetail, RarePart};
pub(super) use job::cpu_ns;
pub(crate) use relatives::Relative;
pub use relatives::{Direction, Family};
pub(crate) use stacks::{Frame, Stack};
pub use stays::{Kind, StayFinding, StayTimes};
pub(crate) use stays::{StayRow, StaySummary};
pub(crate) use summary::{Accounting, Summary, ThreadSummary, UserTime};

use super::finding::Finding;
use super::{
    By, CostModel, Costs, Estimate, Group, Job, Joined, LeastCycles, OwnCode, Row, Selection,
};
use crate::profile::{CodeKind, Function, FunctionId, Profile, Site};
use crate::units::Address;
use crate::warning::Warning;
use counts::{Counted, Origin};
use job::JobModel;

pub struct CpuModel<'p> {
    pub profile: &'p Profile,
    jobs: Vec<JobModel<'p>>,
    /// The functions whose counts in some jobs stand in for those that bursts missed in others,
    /// with the others' share of their time.
    missed_shares: FxHashMap<FunctionId, f64>,
    pub(super) own_paths: Vec<PathBuf>,
    own: OnceLock<OwnCode>,
    stays: OnceLock<stays::Stays>,
}

impl<'p> CpuModel<'p> {
    pub(crate) fn new(profile: &'p Profile, jobs: &[Job<'p>], selection: &Selection) -> Self {
        let traits = traits::of_all(profile);
        let model = |job| JobModel::new(profile, job, selection, &traits);
        let mut model = CpuModel {
            profile,
            jobs: jobs.par_iter().filter_map(model).collect(),
            missed_shares: FxHashMap::default(),
            own_paths: Vec::new(),
            own: OnceLock::new(),
            stays: OnceLock::new(),
        };
        let missed = model
            .measured_jobs()
            .flat_map(|job| job.functions().filter(|&id| job.counts.of(id).is_none()));
        let missed = BTreeSet::from_iter(missed).into_iter();
        model.missed_shares = missed
            .filter_map(|id| Some((id, model.missed_share(id)?)))
            .collect();
        model
    }

    /// The share of a function's time in jobs whose bursts missed it, if the rest hold more and
    /// have counts. Samples are weighed as time, since jobs differ in their rates and their runs.
    fn missed_share(&self, function: FunctionId) -> Option<f64> {
        let (mut counted, mut missed) = (0.0, 0.0);
        for job in self.jobs_of(function) {
            let ns = job.ns(&job.tallies.of_function(function));
            match (job.counts.of(function), job.counts.origin) {
                (_, Origin::Sampled) => return None,
                (Some(_), _) => counted += ns?,
                (None, Origin::Measured) => missed += ns.unwrap_or(0.0),
                (None, _) => return None,
            }
        }
        (missed < counted).then(|| missed / (missed + counted))
    }

    /// The jobs that have nothing but bursts to count by.
    fn measured_jobs(&self) -> impl Iterator<Item = &JobModel<'p>> {
        self.jobs
            .iter()
            .filter(|job| job.counts.origin == Origin::Measured)
    }

    /// Whether some job has counts, and all of them from bursts.
    pub(crate) fn relies_on_bursts(&self) -> bool {
        self.measured_jobs()
            .any(|job| job.counts.iter().next().is_some())
    }

    /// Whether a second counting run would tell if the counts of a notable part of the time hold.
    pub(crate) fn wants_recount(&self) -> bool {
        warning::unproved(self).is_some()
    }

    /// Tells whether a function may have run code that has no row, for want of counts. The function
    /// may be another profile's.
    pub(crate) fn may_have_missed(&self) -> impl Fn(&Function) -> bool {
        let is_partial =
            |job: &JobModel| matches!(job.counts.origin, Origin::Absent | Origin::Measured);
        let everywhere = self.jobs.iter().any(is_partial);
        let counts = self.jobs.iter().flat_map(|job| job.counts.iter());
        let measured = counts.filter(|it| it.1.work.is_some());
        let labels = BTreeSet::from_iter(measured.map(|it| it.1.function.label()));
        move |function| everywhere || labels.contains(&function.label())
    }

    /// The functions that `--within` matches and that ran, by name.
    pub(crate) fn matches_of_within(&self) -> Vec<String> {
        let of_job = self.jobs.iter().flat_map(|job| {
            let matches = |id: &_| {
                job.narrowing
                    .as_ref()
                    .is_some_and(|it| it.matching.contains(id))
            };
            job.functions().filter(matches)
        });
        let labels = of_job.map(|id| self.profile.functions[&id].label());
        labels.sorted().dedup().collect()
    }

    /// The addresses of a function's `most` instructions with the most time.
    pub(super) fn hottest(&self, function: FunctionId, most: usize) -> Vec<Address> {
        let mut times = BTreeMap::<Address, (f64, u64)>::new();
        for job in self.timed_jobs() {
            for (address, tally) in job.tallies.cells_of(function) {
                let (ns, samples) = times.entry(address).or_default();
                *ns += job.ns(tally).unwrap_or(0.0);
                *samples = samples.saturating_add(tally.samples);
            }
        }
        let hottest = times
            .into_iter()
            .sorted_by_key(|&(_, (ns, samples))| Reverse((ns.to_bits(), samples)));
        hottest.take(most).map(|it| it.0).collect()
    }

    fn timed_jobs(&self) -> impl Iterator<Item = &JobModel<'p>> + Clone {
        self.jobs.iter().filter(|job| !job.runs.is_empty())
    }

    /// The jobs in which a function ran.
    fn jobs_of(&self, function: FunctionId) -> impl Iterator<Item = &JobModel<'p>> + Clone {
        self.jobs.iter().filter(move |job| job.has(function))
    }

    /// Adds up a count over the jobs in which a function ran, if all of them counted it or
    /// those that did stand in for the rest.
    fn sum_of_jobs(
        &self,
        function: FunctionId,
        counts: impl Iterator<Item = Option<f64>>,
    ) -> Option<f64> {
        match self.missed_shares.get(&function) {
            Some(share) => Some(counts.flatten().reduce(|sum, more| sum + more)? / (1.0 - share)),
            None => counts.sum(),
        }
    }

    fn count(&self, site: Site, read: impl Fn(&Counted, usize) -> Option<f64>) -> Option<f64> {
        let function = self.profile.functions.get(&site.function)?;
        let index = function.index_of(site.address)?;
        let mut jobs = self.jobs_of(site.function).peekable();
        jobs.peek()?;
        let counts = jobs.map(|job| read(job.counts.of(site.function)?, index));
        self.sum_of_jobs(site.function, counts)
    }
}

impl CostModel for CpuModel<'_> {
    fn functions(&self) -> Vec<FunctionId> {
        let mut ids: BTreeSet<_> = self.jobs.iter().flat_map(JobModel::functions).collect();
        let is_native = |id: &_| self.profile.functions[id].kind != CodeKind::Interpreted;
        ids.extend(self.functions_with_stays().filter(is_native));
        ids.into_iter().collect()
    }

    fn addresses(&self, id: FunctionId) -> Vec<Address> {
        let Some(function) = self.profile.functions.get(&id) else {
            return Vec::new();
        };
        let (mut addresses, mut ran) = (Vec::new(), vec![false; function.instructions.len()]);
        let mut previous = None;
        for job in self.jobs_of(id) {
            addresses.extend(job.tallies.cells_of(id).map(|(address, _)| address));
            addresses.extend(self.beneath(job).calls_in(id).map(Address));
            if let Some(counted) = job.counts.of(id) {
                if !previous
                    .replace(counted)
                    .is_some_and(|it| counted.shares_runs_with(it))
                {
                    counted.ran().for_each(|range| ran[range].fill(true));
                }
                // Code without addresses stands at the function's entry.
                addresses
                    .extend((counted.unplaced > 0.0 && ran.is_empty()).then_some(function.entry));
            }
        }
        addresses.extend(self.calls_with_stays(id).map(Address));
        let code = function.instructions.iter().zip(ran);
        addresses.extend(code.filter(|&(_, ran)| ran).map(|(it, _)| it.address));
        addresses.sort();
        addresses.dedup();
        addresses.shrink_to_fit();
        addresses
    }

    fn executions(&self, site: Site) -> Option<f64> {
        self.count(site, |counted, index| Some(counted.executions(index)))
    }

    fn taken(&self, site: Site) -> Option<f64> {
        self.count(site, |counted, index| counted.taken(index))
    }

    fn is_from_bursts(&self, function: FunctionId) -> bool {
        let mut counts = self.jobs.iter().filter_map(|job| job.counts.of(function));
        self.missed_shares.contains_key(&function) || counts.any(|it| it.work.is_some())
    }

    /// A bound that the loop beats is none: the core overlaps short loops, or knows a trick.
    fn least_cycles(&self, header: Site, cycles: Estimate) -> Option<LeastCycles> {
        let (hot, holds) = (self.hot_loop(header)?, |&it: &f64| it <= cycles.high);
        Some(LeastCycles {
            chain: hot.chain.as_ref().map(|it| it.cycles()).filter(holds),
            instructions: Some(hot.issue_cycles?).filter(holds),
        })
    }

    fn costs(&self, group: &Group) -> Costs {
        let sites = group.addresses.iter().map(|it| it.0);
        let stays = self.stays_at(group.function, sites, group.by == By::OwnLine);
        let mut costs = match self.profile.functions.get(&group.function) {
            Some(it) if it.kind == CodeKind::Interpreted => self.interpreted_costs(group),
            Some(_) if stays.is_some() && self.jobs_of(group.function).next().is_none() => {
                self.costs_of(|_| Default::default())
            }
            Some(function) => costs::of(self, function, group),
            None => Costs::default(),
        };
        costs.cpu.stays = stays;
        costs
    }

    fn joined(&self, rows: &[&Row]) -> Joined {
        self.join(rows)
    }

    fn findings(&self) -> Vec<Finding> {
        self.with_code_findings([self.stay_findings(), self.compute_findings()].concat())
    }

    fn warnings(&self) -> Vec<Warning> {
        let own = warning::all(self).into_iter().map(Warning::from);
        let of_narrowing = self.jobs.iter().flat_map(within::warnings);
        of_narrowing
            .unique_by(|it| it.code.clone())
            .chain(own)
            .collect()
    }
}
