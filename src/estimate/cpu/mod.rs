//! The CPU's estimator.
//!
//! Each job goes through the same steps. [`counts`] says how often instructions ran, by a counting run
//! or by the [`work`] that was measured in the timing runs. [`skid`]
//! uses that to move each sample back to the instruction that caused it, and [`tallies`] adds the
//! samples up by instruction and by call stack. [`noise`] turns any sum of samples into a time
//! with an interval, and [`agreement`] says where that time must not be divided by the counts.
//! [`costs`] then adds the jobs up into a row.

mod activity;
mod agreement;
mod ambiguity;
mod calls;
mod costs;
mod counts;
mod deadlines;
mod detail;
mod edges;
mod job;
mod mispredict;
mod noise;
mod part;
mod relatives;
mod skid;
mod stacks;
mod summary;
mod tail_calls;
mod tallies;
mod warning;
mod work;

use std::collections::BTreeSet;

use rayon::prelude::*;

pub use activity::Activity;
pub use calls::Call;
pub(crate) use detail::CpuDetail;
pub use detail::Withheld;
pub(super) use job::cpu_ns;
pub(crate) use relatives::Relative;
pub use relatives::{Direction, Family};
pub(crate) use stacks::{Frame, Stack};
pub(crate) use summary::{Accounting, Summary, ThreadSummary, UserTime};

use super::{CostModel, Costs, Group, Job, Selection};
use crate::profile::{FunctionId, Profile, Site};
use crate::units::Address;
use crate::warning::Warning;
use counts::Counted;
use job::JobModel;

pub struct CpuModel<'p> {
    pub profile: &'p Profile,
    jobs: Vec<JobModel<'p>>,
}

impl<'p> CpuModel<'p> {
    pub(crate) fn new(profile: &'p Profile, jobs: &[Job<'p>], selection: &Selection) -> Self {
        let model = |job| JobModel::new(profile, job, selection);
        CpuModel {
            profile,
            jobs: jobs.par_iter().filter_map(model).collect(),
        }
    }

    fn timed_jobs(&self) -> impl Iterator<Item = &JobModel<'p>> + Clone {
        self.jobs.iter().filter(|job| !job.runs.is_empty())
    }

    /// The jobs in which a function ran.
    fn jobs_of(&self, function: FunctionId) -> impl Iterator<Item = &JobModel<'p>> + Clone {
        self.jobs.iter().filter(move |job| job.has(function))
    }

    /// Adds up a count over the jobs in which a function ran, if all of them counted it.
    fn count(&self, site: Site, read: impl Fn(&Counted, usize) -> Option<f64>) -> Option<f64> {
        let function = self.profile.functions.get(&site.function)?;
        let index = function.index_of(site.address)?;
        let mut jobs = self.jobs_of(site.function).peekable();
        jobs.peek()?;
        jobs.map(|job| read(job.counts.of(site.function)?, index))
            .sum()
    }
}

impl CostModel for CpuModel<'_> {
    fn functions(&self) -> Vec<FunctionId> {
        let ids: BTreeSet<_> = self.jobs.iter().flat_map(JobModel::functions).collect();
        ids.into_iter().collect()
    }

    fn addresses(&self, id: FunctionId) -> Vec<Address> {
        let Some(function) = self.profile.functions.get(&id) else {
            return Vec::new();
        };
        let (mut addresses, mut ran) = (Vec::new(), vec![false; function.instructions.len()]);
        for job in self.jobs_of(id) {
            addresses.extend(job.tallies.cells_of(id).map(|(address, _)| address));
            if let Some(counted) = job.counts.of(id) {
                counted.ran().for_each(|range| ran[range].fill(true));
                // Code without addresses stands at the function's entry.
                addresses
                    .extend((counted.unplaced > 0.0 && ran.is_empty()).then_some(function.entry));
            }
        }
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

    fn costs(&self, group: &Group) -> Costs {
        match self.profile.functions.get(&group.function) {
            Some(function) => costs::of(self, function, group),
            None => Costs::default(),
        }
    }

    fn warnings(&self) -> Vec<Warning> {
        warning::all(self).into_iter().map(Warning::from).collect()
    }
}
