//! Why hot code is dear, from the bursts' logs.
//!
//! The logs make an instruction a `suspect`, and the samples must bear that out: the suspects of one
//! kind in one loop take a notable share of the run, and more cycles each than healthy code does.

mod cause;
mod suspect;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

pub use cause::{CodeCause, CodeFinding, Misses, Rival};

use super::CpuModel;
use super::compute::ComputeFinding;
use crate::estimate::allowances::cpu::LOOP_GAIN;
use crate::estimate::finding::{Cause, Finding, Place};
use crate::estimate::loops::{self, Loop};
use crate::estimate::{By, CostModel, Costs, Group};
use crate::profile::flow::FlowGraph;
use crate::profile::{Device, Flow, Function, FunctionId};
use crate::recording::processor::Class;
use crate::units::Address;
use suspect::{Evidence, Suspect};

/// A finding takes this share of the program's time, and this much.
const LEAST_SHARE: f64 = 0.1;
const LEAST_NS: f64 = 5e6;
/// What a suspect is taken to cost when it hits the cache, or is predicted.
const UNEVENTFUL_CYCLES: f64 = 2.0;
/// A cost is not taken to spread over more than this share of its loop.
const MOST_SPREAD: f64 = 0.8;
/// What an uncontended atomic operation takes where it was not measured. Cores take from 8 to 23.
const ATOMIC_CYCLES: f64 = 20.0;

/// A function's innermost loop, or its code outside all loops.
struct Scene<'a> {
    model: &'a CpuModel<'a>,
    id: FunctionId,
    function: &'a Function,
    /// Those that ran, sorted.
    addresses: Vec<Address>,
    suspects: Vec<Suspect>,
}

impl CpuModel<'_> {
    /// `others` are the findings that need no logs.
    pub(super) fn with_code_findings(&self, mut others: Vec<Finding>) -> Vec<Finding> {
        let is_of_loop =
            |it: &Finding| matches!(&it.cause, Cause::Code(it) if it.cause.is_of_loop());
        let (mut scalar, rest): (Vec<_>, Vec<_>) = self
            .code_findings(&others)
            .into_iter()
            .partition(is_of_loop);
        others.extend(rest);
        // Vectors would not help a loop that something else holds up.
        scalar.retain(|it| others.iter().all(|other| other.id != it.id));
        [others, scalar].concat()
    }

    fn code_findings(&self, others: &[Finding]) -> Vec<Finding> {
        let least_ns = LEAST_NS.max(LEAST_SHARE * self.whole_ns());
        let is_hot = |id| {
            let times = (self.jobs_of(id)).filter_map(|job| job.ns(&job.tallies.of_function(id)));
            times.sum::<f64>() >= least_ns
        };
        let suspects = Evidence::of(self).suspects(self).into_iter();
        let by_function = suspects
            .into_group_map_by(|it| it.site.function)
            .into_iter();
        let hot = by_function
            .filter(|it| is_hot(it.0))
            .sorted_by_key(|it| it.0);
        let scenes = hot.flat_map(|(id, suspects)| self.scenes(id, suspects));
        scenes
            .flat_map(|it| it.findings(least_ns, others))
            .collect()
    }

    fn atomic_cycles(&self) -> f64 {
        let runs = self.timed_jobs().flat_map(|job| &job.runs);
        let processors = runs.filter_map(|it| it.timing.processor.as_ref());
        let mut latencies = processors.flat_map(|it| &it.latencies);
        let measured = latencies.find(|it| it.0 == Class::Atomic && it.1 >= 1.0);
        measured.map_or(ATOMIC_CYCLES, |it| it.1.into())
    }

    fn scenes(&self, id: FunctionId, suspects: Vec<Suspect>) -> Vec<Scene<'_>> {
        let function = &self.profile.functions[&id];
        let loops = loops::find(&FlowGraph::new(&function.instructions));
        let header = |address| {
            let index = function.index_of(address)?;
            let around = loops.iter().filter(|it| it.contains(index));
            around.max_by_key(|it| it.depth).map(|it: &Loop| it.header)
        };
        let mut ran = (self.addresses(id).into_iter()).into_group_map_by(|&it| header(it));
        let by_loop = (suspects.into_iter()).into_group_map_by(|it| header(it.site.address));
        let scene = |(header, suspects)| Scene {
            model: self,
            id,
            function,
            addresses: ran.remove(&header).unwrap_or_default(),
            suspects,
        };
        Vec::from_iter(by_loop.into_iter().sorted_by_key(|it| it.0).map(scene))
    }
}

impl Scene<'_> {
    fn findings(&self, least_ns: f64, others: &[Finding]) -> Vec<Finding> {
        let is_slow = |it: &&Finding| {
            it.id == self.id
                && matches!(
                    it.cause,
                    Cause::Compute(ComputeFinding::SlowInstruction { .. })
                )
        };
        let slow = Vec::from_iter(
            others
                .iter()
                .filter(is_slow)
                .filter_map(|it| it.place.address),
        );
        // A slow instruction's own cycles are not those of the access that feeds it.
        let is_hidden = |it: &Suspect| {
            it.cause.is_of_misses() && self.reach(it).iter().any(|at| slow.contains(at))
        };
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for suspect in self.suspects.iter().filter(|it| !is_hidden(it)) {
            kinds.entry(suspect.cause.name()).or_default().push(suspect);
        }
        let found = kinds.values().filter_map(|it| self.finding(it));
        found.filter(|it| it.time_ns >= least_ns).collect()
    }

    /// Of suspects of one kind.
    fn finding(&self, suspects: &[&Suspect]) -> Option<Finding> {
        let ns = |costs: Costs| costs.time_ns.map_or(0.0, |it| it.value);
        let own_ns = |it: &Suspect| ns(self.costs(self.reach(it), None));
        let (main, _) =
            (suspects.iter().map(|&it| (it, own_ns(it)))).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let events = suspects.iter().map(|it| it.events).sum();
        let costs = self.costs(suspects.iter().flat_map(|it| self.reach(it)), events);
        let gross = costs.cycles_per_execution.map(|it| it.value);
        let executions = suspects.iter().map(|it| self.model.executions(it.site));
        let uneventful = executions.sum::<Option<f64>>().zip(events);
        let uneventful = uneventful.map_or(0.0, |(all, events)| all / events - 1.0);
        let cycles = gross.map(|it| it - UNEVENTFUL_CYCLES * uneventful);
        let uncontended = main.is_atomic.then(|| self.model.atomic_cycles());
        let share = main.cause.explained(cycles, uncontended)?
            * cycles.zip(gross).map_or(1.0, |(net, gross)| net / gross);
        let own = costs.time_ns?.scaled(share);
        let whole_ns = ns(self.costs(self.addresses.iter().copied(), None));
        let spread = main
            .cause
            .spread(cycles)
            .min(MOST_SPREAD * whole_ns / own.value)
            .max(1.0);
        let (time_ns, cycles) = (own.scaled(spread), cycles.map(|it| it * spread));
        let [least, usual] = main.cause.gain();
        let rest_ns = whole_ns - time_ns.value;
        let gain_ns = time_ns.scaled(usual).allowing(
            (usual - least) * time_ns.low,
            time_ns.high - usual * time_ns.value + LOOP_GAIN * rest_ns.clamp(0.0, time_ns.value),
        );
        Some(Finding {
            device: Device::Cpu,
            id: self.id,
            function: self.function.label(),
            place: Place::of(self.function, Some(main.site.address)),
            share: time_ns.value / self.model.whole_ns(),
            time_ns: time_ns.value,
            advice: main.cause.advice().to_owned(),
            gain_ns: Some(gain_ns.at_most(time_ns.high + rest_ns)),
            cause: Cause::Code(CodeFinding {
                cause: main.cause.clone(),
                cycles_each: cycles,
            }),
        })
    }

    /// The instructions on which a suspect's cost can lie: itself, and what waits right behind it.
    fn reach(&self, suspect: &Suspect) -> Vec<Address> {
        let address = suspect.site.address;
        let instruction = self.function.instruction(address);
        let Some(instruction) = instruction.filter(|_| !suspect.cause.is_of_loop()) else {
            return self.addresses.clone();
        };
        let behind = match instruction.flow {
            Flow::Next => vec![instruction.end()],
            Flow::Branch(target) => vec![instruction.end(), target],
            _ => Vec::new(),
        };
        let is_free = |&it: &Address| self.suspects.iter().all(|other| other.site.address != it);
        let ran = |&it: &Address| self.model.executions(self.id.at(it)) != Some(0.0);
        let behind = behind.into_iter().filter(is_free).filter(ran);
        behind.chain([address]).collect()
    }

    fn costs(&self, addresses: impl IntoIterator<Item = Address>, events: Option<f64>) -> Costs {
        let addresses = Vec::from_iter(BTreeSet::from_iter(addresses));
        self.model.costs(&Group {
            by: if addresses == self.addresses {
                By::Loop
            } else {
                By::Line
            },
            function: self.id,
            addresses: &addresses,
            executions: events,
        })
    }
}
