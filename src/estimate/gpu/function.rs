//! One function in one job: what each of its instructions is charged with, and how often it ran.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::blame::Blame;
use super::calibration::Calibration;
use super::clock::Clock;
use super::counts::{self, MeanCounts, Trust};
use super::observed::{JobData, Observed, Sample};
use super::occupancy::Residency;
use super::pools::{Evidence, Factor, Pool, Pools, seems_lonely};
use super::queues::Queues;
use super::{scaling, traffic};
use crate::estimate::allowances::gpu::BRIEF_LAUNCH;
use crate::estimate::interval::Z95;
use crate::profile::flow::FlowGraph;
use crate::profile::sass::{INSTRUCTION_BYTES, Op, Sass};
use crate::profile::{Detail, Flow, Function, Instruction};
use crate::units::Address;

/// If the samples contradict the counts of this share of what issued, no count is trusted.
const MOST_CONTRADICTED: f64 = 0.5;

/// SM cycles in the mean run.
#[derive(Clone, Default)]
pub(crate) struct Charge<'p> {
    pub cycles: f64,
    pub samples: u64,
    /// Empty while `cycles` is zero.
    pub by_slice: Vec<f64>,
    pub by_reason: BTreeMap<&'p str, f64>,
    pub waited: f64,
    /// The other instructions that it waited for, and those that waited for it.
    pub causes: BTreeMap<usize, f64>,
    pub victims: BTreeMap<usize, f64>,
    /// The instructions that issue while its result is on the way, with its share of the wait
    /// that follows them.
    pub shadow: BTreeMap<usize, f64>,
}

impl Charge<'_> {
    /// The cycles in which it issues, and steers its warp.
    pub(crate) fn own_cycles(&self) -> f64 {
        let reasons = ["selected", "wait", "branch_resolving", "no_instructions"];
        reasons.iter().filter_map(|it| self.by_reason.get(it)).sum()
    }
}

/// What a function takes from the rest of its job.
pub(crate) struct Context<'a, 'p> {
    pub job: &'a JobData<'p>,
    pub residency: Option<Residency>,
    pub calibration: Option<Calibration>,
    /// The worst verdict on the counts of the kernels that may have called it.
    pub callers: Trust,
}

pub(crate) struct FunctionModel<'p> {
    pub graph: FlowGraph<'p>,
    pub trust: Trust,
    pub counts: Vec<MeanCounts>,
    /// The relative half-width of counts that were scaled from windows.
    pub scaling: f64,
    /// `None` when it was not sampled.
    pub clock: Option<Clock>,
    pub pools: Vec<Pool>,
    /// The `selected` samples of all pools.
    pub issues: f64,
    /// By instruction, an index into `pools`.
    pub pool_of: Vec<usize>,
    /// By pool and slice, the `selected` SM cycles.
    pub pool_issues: Vec<Vec<f64>>,
    /// By pool, the SM cycles that its instructions are charged with.
    pub pool_cycles: Vec<f64>,
    pub resident: Factor,
    pub residency: Option<Residency>,
    /// The share of its time in which warps only wait for their last stores.
    pub draining: f64,
    pub calibration: Option<Calibration>,
    /// What calibration has multiplied warp time by.
    pub calibrated_by: f64,
    pub traffic: Vec<Option<f64>>,
    pub charges: Vec<Charge<'p>>,
}

impl<'p> FunctionModel<'p> {
    pub(crate) fn new(
        function: Option<&'p Function>,
        observed: &Observed<'p>,
        context: &Context,
    ) -> Self {
        let job = context.job;
        let graph = FlowGraph::new(code(function, observed));
        let launched_warps = counts::timed_warps(observed, job.timings.len());
        let traced = job.timings.iter().any(|timing| !timing.kernels.is_empty());
        let (mut trust, runs) = counts::best_runs(observed, launched_warps, traced);
        if trust == Trust::Exact && counts::work_varies(observed, job.timings.len()) {
            trust = Trust::WorkDiffers;
        }
        let (mut counts, mut scaling) = (MeanCounts::of(&graph, &runs), 0.0);
        let instructions = context.calibration.map(|it| it.instructions);
        let scale = || scaling::scale(&graph, observed, job.timings.len(), instructions);
        if let Some(scaled) = (trust != Trust::Exact).then(scale).flatten() {
            (counts, scaling) = (scaled.counts, scaled.half_width.unwrap_or(0.0));
            trust = scaled
                .half_width
                .map_or(Trust::Untypical, |_| Trust::Scaled);
        }
        let clock = Clock::of(observed, job, context.calibration.and_then(|it| it.active));
        // With no clock there are no samples, and none are expected.
        let quantum = clock.as_ref().map_or(f64::INFINITY, |clock| clock.quantum);
        let mut issues = vec![0.0; graph.code.len()];
        for (index, sample) in issue_samples(&graph, observed) {
            issues[index] += sample.cycles / quantum;
        }
        let evidence = Evidence {
            graph: &graph,
            issues: &issues,
            quantum,
            launched_warps,
            residency: context.residency,
            seems_lonely: context
                .residency
                .is_some_and(|it| seems_lonely(observed, it)),
            instructions: context.calibration.map(|it| Factor {
                value: it.instructions,
                variance: (it.unseen / Z95).powi(2),
            }),
        };
        let (trust, pools) = choose_pools(&evidence, trust.max(context.callers), &counts);
        let mut pool_of = vec![0; graph.code.len()];
        for (pool, members) in pools.list.iter().map(|it| &it.members).enumerate() {
            members.iter().for_each(|&index| pool_of[index] = pool);
        }
        let mut pool_issues = vec![vec![0.0; job.slices]; pools.list.len()];
        for (index, sample) in issue_samples(&graph, observed) {
            pool_issues[pool_of[index]][sample.slice] += sample.cycles;
        }
        let mut model = FunctionModel {
            charges: vec![Charge::default(); graph.code.len()],
            pool_cycles: vec![0.0; pools.list.len()],
            traffic: Vec::new(),
            graph,
            trust,
            counts,
            scaling,
            clock,
            issues: pools.list.iter().map(|pool| pool.issues).sum(),
            pools: pools.list,
            pool_of,
            pool_issues,
            resident: pools.resident,
            residency: context.residency,
            draining: observed.share(|reason| reason == "drain"),
            calibration: None,
            calibrated_by: 1.0,
        };
        model.charge(&observed.samples, job.slices);
        if let Some(calibration) = context.calibration {
            model.calibrate(calibration);
        }
        model
    }

    pub(crate) fn pool(&self, index: usize) -> &Pool {
        &self.pools[self.pool_of[index]]
    }

    /// Whether anything is known of its instructions.
    pub(crate) fn is_observed(&self) -> bool {
        self.clock.is_some() || self.trust.has_counts()
    }

    pub(crate) fn members(&self, addresses: &[Address]) -> Vec<usize> {
        Vec::from_iter(addresses.iter().filter_map(|&it| self.graph.index_of(it)))
    }

    /// `None` when there are neither counts nor samples to go by.
    pub(crate) fn executions(&self, index: usize) -> Option<f64> {
        let pool = self.pool(index);
        (pool.exact || self.clock.is_some()).then_some(pool.executions)
    }

    pub(crate) fn ran(&self, index: usize) -> bool {
        let charge = &self.charges[index];
        self.pool(index).executions > 0.0 || charge.cycles > 0.0 || charge.waited > 0.0
    }

    pub(crate) fn calls_out(&self) -> bool {
        (0..self.charges.len()).any(|index| self.graph.op(index) == Op::CallOut && self.ran(index))
    }

    fn charge(&mut self, samples: &[Sample<'p>], slices: usize) {
        let executions = Vec::from_iter(self.pool_of.iter().map(|&it| self.pools[it].executions));
        let counted = f64::from(self.trust.has_counts());
        let leaving = executions.iter().zip(&self.counts);
        let departures: Vec<_> = leaving
            .map(|(ran, it)| ran + counted * it.divergent_branches)
            .collect();
        self.traffic = traffic::solve(&self.graph, &executions, &departures);
        let queues = Queues::new(&self.graph, &executions, &self.counts, samples);
        let blame = Blame::new(&self.graph, &executions, &self.traffic, queues);
        for group in samples.chunk_by(|a, b| (a.address, a.reason) == (b.address, b.reason)) {
            let Some(at) = self.graph.index_of(group[0].address) else {
                continue;
            };
            let reason = blame.meaning(at, group[0].reason);
            let cycles: f64 = group.iter().map(|sample| sample.cycles).sum();
            let warp_cycles = cycles * self.pools[self.pool_of[at]].scale.value;
            let verdict = blame.judge(at, reason, warp_cycles / executions[at].max(1.0));
            let count: f64 = group.iter().map(|sample| sample.count as f64).sum();
            let mut shared_out = 0.0;
            for (cause, share) in verdict.causes {
                let waiter = verdict.misplaced.filter(|&it| it == cause).unwrap_or(at);
                let charge = &mut self.charges[cause];
                // Rounding the running total keeps whole samples, and loses none.
                let whole = ((shared_out + share) * count).round() - (shared_out * count).round();
                shared_out += share;
                charge.samples = charge.samples.saturating_add(whole as u64);
                charge.cycles += cycles * share;
                *charge.by_reason.entry(reason).or_default() += cycles * share;
                charge.by_slice.resize(slices, 0.0);
                group
                    .iter()
                    .for_each(|it| charge.by_slice[it.slice] += it.cycles * share);
                if reason.ends_with("_scoreboard") {
                    for hidden in blame.shadow(cause, at) {
                        let known = charge.shadow.entry(hidden).or_default();
                        *known = known.max(share);
                    }
                }
                self.pool_cycles[self.pool_of[cause]] += cycles * share;
                self.charges[waiter].waited += cycles * share;
                if waiter != cause {
                    *self.charges[cause].victims.entry(waiter).or_default() += cycles * share;
                    *self.charges[waiter].causes.entry(cause).or_default() += cycles * share;
                }
            }
        }
    }

    pub(crate) fn sm_cycles(&self) -> f64 {
        self.pool_cycles.iter().sum()
    }

    pub(crate) fn warp_cycles(&self) -> f64 {
        let pools = self.pools.iter().zip(&self.pool_cycles);
        pools.map(|(pool, cycles)| pool.scale.value * cycles).sum()
    }

    /// Scales warp time so that the function's CPI is the hardware's.
    fn calibrate(&mut self, mut calibration: Calibration) {
        let of_pool = |pool: &Pool| pool.executions * pool.members.len() as f64;
        let instructions: f64 = self.pools.iter().map(of_pool).sum();
        let factor = calibration.cpi * instructions / self.warp_cycles();
        if factor.is_normal() {
            self.pools
                .iter_mut()
                .for_each(|pool| pool.scale.value *= factor);
            // Launches that did other work than the rest may not have their CPI either.
            let edges = self.residency.map_or(0.0, |it| it.edges().min(1.0));
            let mismatch = (calibration.instructions / instructions).ln().abs();
            calibration.half_width = calibration
                .half_width
                .hypot(mismatch.max(self.scaling))
                .hypot(BRIEF_LAUNCH * edges);
            (self.calibration, self.calibrated_by) = (Some(calibration), factor);
        }
    }
}

fn choose_pools(evidence: &Evidence, trust: Trust, counts: &[MeanCounts]) -> (Trust, Pools) {
    if !trust.has_counts() {
        return (trust, evidence.uncounted());
    }
    let pools = evidence.counted(&counts.iter().map(|it| it.warps).collect::<Vec<_>>());
    match contradicted_share(&pools.list) > MOST_CONTRADICTED {
        true if trust == Trust::Scaled => (Trust::Untypical, evidence.uncounted()),
        true => (Trust::WorkDiffers, evidence.uncounted()),
        false => (trust, pools),
    }
}

/// The share of the `selected` samples that are in pools without an exact count.
fn contradicted_share(pools: &[Pool]) -> f64 {
    let issues = |exact| pools.iter().filter(move |it| it.exact == exact);
    let [exact, inexact] = [true, false].map(|it| issues(it).map(|it| it.issues).sum::<f64>());
    // A handful of samples says too little.
    inexact / (exact + inexact + 10.0)
}

/// The instruction that a `selected` sample saw issue is the one before its address.
fn issuer(sample: &Sample) -> Option<Address> {
    let before = sample.address.0.saturating_sub(INSTRUCTION_BYTES.into());
    (sample.reason == "selected").then_some(Address(before))
}

fn issue_samples<'a, 'p>(
    graph: &'a FlowGraph<'a>,
    observed: &'a Observed<'p>,
) -> impl Iterator<Item = (usize, &'a Sample<'p>)> {
    observed
        .samples
        .iter()
        .filter_map(|it| Some((graph.index_of(issuer(it)?)?, it)))
}

/// The function's instructions, and an undecoded one for any other address that was observed.
fn code<'p>(function: Option<&'p Function>, observed: &Observed) -> Cow<'p, [Instruction]> {
    let sampled = observed
        .samples
        .iter()
        .flat_map(|it| issuer(it).into_iter().chain([it.address]));
    let counted = observed.counted.iter().chain(&observed.windows);
    let counted = counted.flat_map(|it| &it.instructions);
    let entry = (!observed.launches.is_empty()).then_some(Address(0));
    let seen = sampled.chain(counted.map(|it| it.0)).chain(entry);
    let unknown =
        BTreeSet::from_iter(seen.filter(|&at| function.and_then(|it| it.index_of(at)).is_none()));
    let mut code = Cow::from(function.map_or(&[][..], |it| &it.instructions));
    if !unknown.is_empty() {
        let detail = Detail::Sass(Sass::default());
        let undecoded = |at: Address| Instruction::new(at.0, INSTRUCTION_BYTES, Flow::Next, detail);
        code.to_mut().extend(unknown.into_iter().map(undecoded));
        code.to_mut().sort_by_key(|it| it.address);
    }
    code
}
