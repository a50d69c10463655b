//! Gives each sample outside the user's own code to the innermost own line on its stack.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::job::JobModel;
use super::noise::{Grain, JobSum, Tally};
use super::stacks::is_unsteady;
use super::tallies::StackKey;
use super::{CpuDetail, CpuModel};
use crate::estimate::allowances::cpu::SAMPLES_PER_READING;
use crate::estimate::interval::Z95;
use crate::estimate::spread::add_to;
use crate::estimate::{Costs, Estimate, Group, OwnCode};
use crate::profile::{CodeKind, FunctionId, Site, StackFrame, StackId};

/// What an interpreter and its extensions both call.
const RUNTIMES: [&str; 5] = ["libc.", "libm.", "libpthread.", "ld-linux", "[vdso]"];

/// One job's samples that are not on an own line.
#[derive(Default)]
pub(crate) struct Beneath {
    /// By the own line's call, or the interpreted line.
    calls: FxHashMap<FunctionId, BTreeMap<u64, Callees>>,
    /// Those without an own line, by the name of their module, with one of its functions.
    unowned: BTreeMap<String, (FunctionId, Tally)>,
    /// How many have a stack that stops short or lacks frames, and so may be any call's.
    pub cut: u64,
    /// Those of them that lack only interpreted frames.
    unsure: u64,
    /// How many have an own line, and are shown on another by `By::Line`.
    hidden: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Callees {
    pub all: Tally,
    /// Under an interpreted line, without the interpreter's own.
    native: Tally,
    /// The samples in code that does other work in a counting run.
    pub unsteady: u64,
    /// Those under other interpreted frames, and of them those that may have another own line between.
    indirect: u64,
    unsure: u64,
}

impl Beneath {
    pub(crate) fn of(job: &JobModel, own: &OwnCode) -> Self {
        let mut beneath = Beneath::default();
        if own.is_empty() {
            return beneath;
        }
        let (table, mut owners) = (&job.tallies.callers, Vec::<Option<(Site, StackId)>>::new());
        for id in table.ids() {
            let outer = |caller: Option<StackId>| owners[caller?.0 as usize];
            let owner = |(frame, caller)| {
                let site = own.site_of(job.profile, frame);
                site.map(|it| (it, id)).or(outer(caller))
            };
            let owner = table.get(id).and_then(owner);
            owners.push(owner);
        }
        let mut hiding = most_hidden(job, &owners);
        for (key, tally) in &job.tallies.stacks {
            let Some(function) = job.profile.functions.get(&key.site.function) else {
                continue;
            };
            if function.kind == CodeKind::System && job.nanoseconds.is_some() {
                continue;
            } else if own.line_at(function, key.site.address).is_some() {
                let is_shown = function
                    .shown_at(key.site.address)
                    .is_some_and(|it| own.has(it));
                beneath.hidden += tally.samples * u64::from(!is_shown);
            } else if let Some((call, node)) = key.caller.and_then(|it| owners[it.0 as usize]) {
                let calls = beneath.calls.entry(call.function).or_default();
                let callees = calls.entry(call.address.0).or_default();
                callees.all += tally;
                if !is_interpreting(job, key, node) {
                    callees.native += tally;
                }
                callees.unsteady += tally.samples * u64::from(is_unsteady(job, key.site));
                beneath.hidden += tally.samples;
                let mut between = (table.ancestors(key.caller).take_while(|&it| it != node))
                    .filter_map(|it| Some(table.get(it)?.0).filter(|it| it.site().is_none()));
                callees.indirect += tally.samples * u64::from(between.clone().next().is_some());
                if let Some(most) = hiding.get_mut(&call).filter(|_| between.any(is_unseen)) {
                    let unsure = tally.samples.min(*most);
                    *most -= unsure;
                    callees.unsure += unsure;
                    beneath.unsure += unsure;
                    beneath.cut += unsure;
                }
            } else {
                let module = beneath.unowned.entry(function.module.name.to_string());
                module.or_insert((key.site.function, Tally::default())).1 += tally;
                let lacks_frames = table.frames(key.caller).any(is_unseen);
                beneath.cut += tally.samples * u64::from(!key.complete || lacks_frames);
                beneath.unsure += tally.samples * u64::from(key.complete && lacks_frames);
            }
        }
        beneath
    }

    /// A function's calls that have samples beneath them.
    pub(crate) fn calls_in(&self, function: FunctionId) -> impl Iterator<Item = u64> {
        self.calls
            .get(&function)
            .into_iter()
            .flat_map(|it| it.keys().copied())
    }

    /// `None` if no sample is beneath any of these addresses.
    pub(crate) fn at(
        &self,
        function: FunctionId,
        addresses: impl Iterator<Item = u64>,
    ) -> Option<Callees> {
        let calls = self.calls.get(&function)?;
        addresses
            .filter_map(|it| calls.get(&it).cloned())
            .reduce(|mut sum, more| {
                sum.all += &more.all;
                sum.native += &more.native;
                sum.unsteady += more.unsteady;
                sum.indirect += more.indirect;
                sum.unsure += more.unsure;
                sum
            })
    }
}

/// For each own call, the most samples in which unseen frames may hide another own line. Readings
/// find such a line in proportion to its time, so that goes by the samples that do have one.
fn most_hidden(job: &JobModel, owners: &[Option<(Site, StackId)>]) -> FxHashMap<Site, u64> {
    let owner = |stack: Option<StackId>| owners[stack?.0 as usize];
    let mut samples = vec![0; owners.len()];
    for (key, tally) in &job.tallies.stacks {
        owner(key.caller).inspect(|it| samples[it.1.0 as usize] += tally.samples);
    }
    let mut most = FxHashMap::default();
    // A stack's callers come before it.
    for index in (0..owners.len()).rev() {
        let caller = job
            .tallies
            .callers
            .get(StackId(index as u32))
            .and_then(|it| it.1);
        if let Some((call, outer)) = owner(caller).filter(|_| samples[index] > 0) {
            samples[outer.0 as usize] += samples[index];
            let weight = SAMPLES_PER_READING as u64;
            *most.entry(call).or_insert(3 * weight) += weight * samples[index];
        }
    }
    most
}

pub(super) fn is_runtime(module: &str) -> bool {
    RUNTIMES.iter().any(|it| module.starts_with(it))
}

fn is_unseen(frame: &StackFrame) -> bool {
    matches!(frame, StackFrame::Range(_))
}

/// Whether a sample is in the binary that interprets the line at `owner`, or in a runtime for it.
fn is_interpreting(job: &JobModel, key: &StackKey, owner: StackId) -> bool {
    let table = &job.tallies.callers;
    let module = |site: Site| Some(&job.profile.functions.get(&site.function)?.module.name);
    let Some((StackFrame::Interpreted { .. }, outer)) = table.get(owner) else {
        return false;
    };
    let modules = std::iter::once(key.site).chain(table.calls(key.caller));
    let mut modules = modules.filter_map(module);
    let working = modules.find(|name| !is_runtime(name));
    table
        .calls(outer)
        .next()
        .and_then(module)
        .is_none_or(|it| Some(it) == working)
}

impl CpuModel<'_> {
    pub(crate) fn own(&self) -> &OwnCode {
        self.own
            .get_or_init(|| OwnCode::of(self.profile, &self.own_paths))
    }

    pub(super) fn beneath<'j>(&self, job: &'j JobModel) -> &'j Beneath {
        job.beneath.get_or_init(|| Beneath::of(job, self.own()))
    }

    /// The own code, if most of the time is in other code that it calls or inlines, or if there is
    /// no time and it is interpreted. Views then lead with it.
    pub(crate) fn leading_own_code(&self) -> Option<&OwnCode> {
        let (hidden, all) = (self.timed_jobs()).fold((0, 0), |sum, job| {
            (sum.0 + self.beneath(job).hidden, sum.1 + job.total.samples)
        });
        let is_counted = self.jobs.iter().any(|job| job.interpreted.is_counted());
        let is_script = all == 0 && is_counted && self.own().interpreted().next().is_some();
        let (stays_ns, owned_ns) = self.stay_weights_ns();
        (2 * hidden > all || is_script || (owned_ns > stays_ns / 2.0 && self.is_mostly_outside()))
            .then(|| self.own())
    }

    /// The sampled user time.
    pub(crate) fn user_ns(&self) -> f64 {
        let of_job = |job: &JobModel| job.ns(&job.total);
        self.timed_jobs().filter_map(of_job).sum::<f64>() - self.kernel_samples_ns()
    }

    /// What own lines' shares are of.
    pub(crate) fn whole_ns(&self) -> f64 {
        self.user_ns() + self.stay_weights_ns().0
    }

    /// Whether the program mostly waits, or is mostly in the kernel. Views then open with that.
    pub(crate) fn is_mostly_outside(&self) -> bool {
        /// Any program takes some of this to start.
        const LEAST_NS: f64 = 20e6;
        self.stay_weights_ns().0 > LEAST_NS.max(self.user_ns())
    }

    /// The time in the native code that some sites of a function call, outside the user's own.
    pub(super) fn callees_ns(
        &self,
        function: FunctionId,
        sites: impl Iterator<Item = u64> + Clone,
    ) -> Option<Estimate> {
        let of_job = |job: &JobModel| self.beneath(job).at(function, sites.clone());
        self.timed_jobs().find_map(of_job)?;
        self.costs_of(|job| (of_job(job).unwrap_or_default().native, [0.0; 2]))
            .time_ns
    }

    /// Those of some lines that an interpreter ran.
    pub(super) fn interpreted_costs(&self, lines: &Group) -> Costs {
        let at = lines.addresses.iter().map(|it| it.0);
        let of_job = |job: &JobModel| {
            let beneath = self.beneath(job);
            let callees = beneath.at(lines.function, at.clone()).unwrap_or_default();
            let scatter = Z95 * ((SAMPLES_PER_READING - 1.0) * callees.indirect as f64).sqrt();
            let mut others = beneath.cut - callees.unsure;
            // Had such a line spent longer in Python's functions, some reading would have seen it.
            if callees.indirect == 0 && callees.all.samples > 0 {
                others -= beneath
                    .unsure
                    .saturating_sub((3.0 * SAMPLES_PER_READING) as u64);
            }
            (
                callees.all,
                [callees.unsure, others].map(|it| it as f64 + scatter),
            )
        };
        let callees_ns = self.callees_ns(lines.function, at.clone());
        let costs = Costs {
            cpu: CpuDetail {
                callees_ns,
                ..CpuDetail::default()
            },
            ..self.costs_of(of_job)
        };
        self.per_interpreted(lines, costs)
    }

    /// For each module with samples that have no own line: one of its functions, and their costs.
    pub(crate) fn unowned(&self) -> Vec<(FunctionId, Costs)> {
        let modules = self.timed_jobs().flat_map(|job| &self.beneath(job).unowned);
        let stays = self.unowned_stays();
        let modules = modules.map(|(name, it)| (&**name, it.0));
        let modules = BTreeMap::from_iter(stays.iter().map(|it| (*it.0, it.1.0)).chain(modules));
        let costs = |name: &str| {
            let of_job =
                |job: &JobModel| self.beneath(job).unowned.get(name).map(|it| it.1.clone());
            let mut costs = self.costs_of(|job| (of_job(job).unwrap_or_default(), [0.0; 2]));
            costs.cpu.stays = self.stay_times(stays.get(name).map_or(&[], |it| &it.1));
            costs
        };
        modules
            .into_iter()
            .map(|(name, id)| (id, costs(name)))
            .collect()
    }

    /// Those of some samples in each job, given with how many fewer and more there may be.
    pub(super) fn costs_of(&self, of_job: impl Fn(&JobModel) -> (Tally, [f64; 2])) -> Costs {
        let (mut costs, mut time) = (Costs::default(), JobSum::default());
        let runs = self.timed_jobs().map(|job| job.runs.len()).min();
        costs.time_by_run_ns = vec![0.0; runs.unwrap_or(0)];
        for job in self.timed_jobs() {
            let (tally, [fewer, more]) = of_job(job);
            costs.samples += tally.samples;
            if let Some(gauge) = &job.nanoseconds {
                let more = (more + job.missed_samples()) * gauge.quantum();
                time.add(Some((
                    gauge,
                    gauge
                        .measure(&tally, Grain::Coarse)
                        .allowing(fewer * gauge.quantum(), more),
                )));
                add_to(&mut costs.time_by_run_ns, gauge.by_run(&tally));
            }
        }
        Costs {
            time_ns: time.estimate(),
            ..costs
        }
    }
}
