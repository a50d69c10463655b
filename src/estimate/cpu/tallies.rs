//! A job's samples after the correction for skid, added up by instruction and by call stack.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::is_profiler;
use super::ambiguity::Ambiguities;
use super::calls::Targets;
use super::counts::{Counts, containing};
use super::dataflow::Dataflow;
use super::job::TimedRun;
use super::noise::Tally;
use super::processor::Core;
use super::skid::{self, Cause, Landed, Skid, Step};
use super::tail_calls::TailCalls;
use super::within::Narrowing;
use crate::profile::cpu_timing::{SampleSource, Samples};
use crate::profile::x86::{Role, X86};
use crate::profile::{Flow, FunctionId, Profile, Site, StackFrame, StackId, StackTable};
use crate::units::Address;

/// A stack in [`Tallies::callers`], or `None` outside the outermost frame.
type Node = Option<StackId>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StackKey {
    pub site: Site,
    pub caller: Node,
    pub complete: bool,
}

/// The cause of some samples, and the call that they served: the outermost on their stack that
/// only reads the clock or is in the profiler, or else the innermost.
pub(crate) type Purpose = (Site, Option<Site>);

#[derive(Default)]
pub(crate) struct Tallies {
    pub has_stacks: bool,
    pub by_purpose: BTreeMap<Purpose, Tally>,
    /// The same for each thread of the last run, by its index.
    pub by_thread: BTreeMap<u32, BTreeMap<Purpose, Tally>>,
    pub ambiguities: Ambiguities,
    /// Of the functions that were counted, and drew more than a few samples.
    pub dataflow: FxHashMap<FunctionId, Dataflow>,
    cells: FxHashMap<FunctionId, BTreeMap<Address, Tally>>,
    /// The part of each branch's samples that was inferred to be mispredictions.
    inferred: FxHashMap<Site, Tally>,
    pub stacks: BTreeMap<StackKey, Tally>,
    /// The stacks of all runs. A call is at the start of its instruction here.
    pub callers: StackTable,
    /// For each node: the outermost call up to it that reads the clock or is in the profiler.
    errands: Vec<Option<Site>>,
    /// For each call that was asked about: where its instruction starts, and whether it is one such.
    calls: FxHashMap<Site, (Site, bool)>,
}

impl Tallies {
    pub(crate) fn new(
        profile: &Profile,
        runs: &[TimedRun],
        counts: &Counts,
        landed: &Landed,
        targets: &Targets,
        mut narrowing: Option<&mut Narrowing>,
    ) -> Self {
        if let Some(narrowing) = &mut narrowing {
            narrowing.follow_jumps(runs, targets);
        }
        let guesses = skid::guesses(profile, counts, landed);
        let varying = varying_calls(profile, runs);
        let processors = runs.iter().filter_map(|it| it.timing.processor.as_ref());
        let core = processors.max_by_key(|it| it.chain.len()).map(Core::of);
        let mut skid = Skid::new(profile, counts, &guesses, landed, targets, varying, core);
        let mut tail_calls = TailCalls::new(profile, counts, targets);
        let mut tallies = Tallies {
            has_stacks: !runs.is_empty() && runs.iter().all(TimedRun::has_stacks),
            ..Tallies::default()
        };
        for (index, run) in runs.iter().enumerate() {
            let nodes = tallies.add_callers(profile, run, &mut tail_calls);
            let is_precise = run.timing.source == SampleSource::Cycles { precise: true };
            for samples in run.samples() {
                let site = instruction_start(profile, samples.site);
                let node = samples.caller.and_then(|it| *nodes.get(it.0 as usize)?);
                let node = tallies.leading_to(site, node, &mut tail_calls);
                let caller = tallies.callers.innermost_call(node).map(|(call, _)| call);
                let causes = match is_precise {
                    true => vec![(skid::same_stack(site), samples.count)],
                    false => skid.shift(site, caller, samples.count),
                };
                for (cause, count) in causes {
                    let replicate = Tally::replicate(runs.len(), index, samples.window);
                    let weight = samples.weight as f64 * count as f64 / samples.count as f64;
                    let credit = |tally: &mut Tally| tally.add(replicate, count, weight);
                    let mut key = Some(tallies.key(cause, node, samples));
                    if let (Some(narrowing), Some(whole)) = (&mut narrowing, key) {
                        let thread = run.timing.threads.get(samples.thread as usize);
                        let stacks = &mut tallies.callers;
                        key = narrowing.admit(whole, (count, thread), stacks, targets);
                    }
                    let Some(key) = key else { continue };
                    tallies.credit(cause, key, credit);
                    let purpose = (cause.site, tallies.served(profile, key.caller));
                    credit(tallies.by_purpose.entry(purpose).or_default());
                    if index + 1 == runs.len() {
                        let thread = tallies.by_thread.entry(samples.thread).or_default();
                        credit(thread.entry(purpose).or_default());
                    }
                }
            }
        }
        tallies.ambiguities = skid.ambiguities();
        tallies.dataflow = skid.dataflow;
        tallies
    }

    /// Merges a run's table of stacks into the job's, and gives the node of each.
    fn add_callers(
        &mut self,
        profile: &Profile,
        run: &TimedRun,
        tails: &mut TailCalls,
    ) -> Vec<Node> {
        let mut nodes = Vec::<Node>::new();
        for id in run.run.stacks.ids() {
            let (frame, caller) = run.run.stacks.get(id).unzip();
            let mut node = caller.flatten().and_then(|it| nodes[it.0 as usize]);
            match frame {
                Some(&StackFrame::Native(call)) => {
                    let caller = self.leading_to(call, node, tails);
                    let (start, _) = self.call(profile, call);
                    node = self.node(start, caller);
                }
                Some(frame) => node = Some(self.callers.push(node, frame.clone())),
                None => {}
            }
            nodes.push(node);
        }
        nodes
    }

    /// Extends a stack by the tail calls that lie between it and a site beneath it.
    fn leading_to(&mut self, site: Site, caller: Node, tails: &mut TailCalls) -> Node {
        let call = self.callers.innermost_call(caller);
        let jumps = call.map_or(Vec::new(), |(call, _)| tails.between(call, site.function));
        let extend = |caller, jump| self.node(jump, caller);
        jumps.into_iter().fold(caller, extend)
    }

    fn served(&mut self, profile: &Profile, node: Node) -> Option<Site> {
        for id in (self.errands.len()..self.callers.ids().len()).map(|it| StackId(it as u32)) {
            let call = self.callers.innermost_call(Some(id));
            let errand = call.and_then(|(site, caller)| {
                let outer = caller.and_then(|caller| self.errands[caller.0 as usize]);
                outer.or_else(|| self.call(profile, site).1.then_some(site))
            });
            self.errands.push(errand);
        }
        self.errands[node?.0 as usize].or(self.callers.calls(node).next())
    }

    fn call(&mut self, profile: &Profile, site: Site) -> (Site, bool) {
        *self.calls.entry(site).or_insert_with(|| {
            let function = profile.functions.get(&site.function);
            let call = function.and_then(|it| it.instruction(site.address));
            let reads = call.is_some_and(|it| X86::of(it).role == Role::ClockRead);
            (
                instruction_start(profile, site),
                reads || function.is_some_and(is_profiler),
            )
        })
    }

    fn node(&mut self, site: Site, caller: Node) -> Node {
        Some(self.callers.push(caller, StackFrame::Native(site)))
    }

    fn key(&mut self, cause: Cause, node: Node, samples: &Samples) -> StackKey {
        let caller = match cause.step {
            _ if !self.has_stacks => None,
            Step::Same => node,
            Step::Out => self.callers.without_innermost_call(node),
            Step::Into(call) => self.node(call, node),
        };
        StackKey {
            site: cause.site,
            caller,
            complete: self.has_stacks && samples.stack_complete,
        }
    }

    fn credit(&mut self, cause: Cause, key: StackKey, add: impl Fn(&mut Tally)) {
        add(self.stacks.entry(key).or_default());
        let cells = self.cells.entry(cause.site.function).or_default();
        add(cells.entry(cause.site.address).or_default());
        if cause.inferred {
            add(self.inferred.entry(cause.site).or_default());
        }
    }

    /// The samples at their causes, in place of where they landed.
    pub(crate) fn as_landed(&self) -> Landed {
        let mut landed = Landed::default();
        for (site, tally) in self.cells() {
            let function = landed.entry(site.function).or_default();
            function.entry(site.address).or_default().samples = tally.samples as f64;
        }
        landed
    }

    /// Sorted.
    pub(crate) fn cells(&self) -> impl Iterator<Item = (Site, &Tally)> {
        let mut functions = Vec::from_iter(self.cells.keys().copied());
        functions.sort_unstable();
        functions.into_iter().flat_map(|function| {
            let cells = self.cells_of(function);
            cells.map(move |(address, tally)| (function.at(address), tally))
        })
    }

    pub(crate) fn cell(&self, site: Site) -> Option<&Tally> {
        self.cells.get(&site.function)?.get(&site.address)
    }

    pub(crate) fn is_sampled(&self, function: FunctionId) -> bool {
        self.cells.contains_key(&function)
    }

    /// A function's instructions that were given samples, sorted.
    pub(crate) fn cells_of(&self, function: FunctionId) -> impl Iterator<Item = (Address, &Tally)> {
        let cells = self.cells.get(&function).into_iter().flatten();
        cells.map(|(&address, tally)| (address, tally))
    }

    pub(crate) fn of_function(&self, function: FunctionId) -> Tally {
        Tally::sum(self.cells_of(function).map(|(_, tally)| tally))
    }

    pub(crate) fn samples_at(&self, site: Site) -> f64 {
        self.cell(site).map_or(0.0, |tally| tally.samples as f64)
    }

    pub(crate) fn inferred(&self, site: Site) -> Option<&Tally> {
        self.inferred.get(&site)
    }

    /// Visits the machine code of each distinct stack, innermost site first, with whether it is complete.
    pub(crate) fn for_each_stack(&self, mut visit: impl FnMut(&[Site], bool, &Tally)) {
        let mut stack = Vec::new();
        for (key, tally) in &self.stacks {
            stack.clear();
            stack.push(key.site);
            stack.extend(self.callers.calls(key.caller));
            visit(&stack, key.complete, tally);
        }
    }

    /// Adds each stack's samples to the keys that `keys_of` lists for it. A key that is listed
    /// twice gets them once, which is how recursion is counted once.
    pub(crate) fn tally_by<K: Clone + Eq + Hash>(
        &self,
        mut keys_of: impl FnMut(&[Site], &mut Vec<K>),
    ) -> FxHashMap<K, Tally> {
        let mut sums = FxHashMap::<K, (usize, Tally)>::default();
        let (mut keys, mut serial) = (Vec::new(), 0);
        self.for_each_stack(|stack, _, tally| {
            serial += 1;
            keys_of(stack, &mut keys);
            for key in keys.drain(..) {
                let (last_added, sum) = sums.entry(key).or_default();
                if std::mem::replace(last_added, serial) != serial {
                    *sum += tally;
                }
            }
        });
        sums.into_iter().map(|(key, (_, sum))| (key, sum)).collect()
    }
}

/// The indirect calls beneath which no one function drew nearly all of the samples.
fn varying_calls(profile: &Profile, runs: &[TimedRun]) -> FxHashSet<Site> {
    const NEARLY_ALL: f64 = 0.95;
    let mut beneath = FxHashMap::<Site, FxHashMap<FunctionId, f64>>::default();
    for run in runs {
        for samples in run.samples() {
            if let Some(call) = run.run.stacks.calls(samples.caller).next() {
                let callees = beneath.entry(call).or_default();
                *callees.entry(samples.site.function).or_default() += samples.count as f64;
            }
        }
    }
    let varying = beneath.into_iter().filter(|(_, callees)| {
        let all: f64 = callees.values().sum();
        callees.values().all(|&samples| samples < NEARLY_ALL * all)
    });
    let is_indirect = |&site: &Site| {
        profile
            .instruction(site)
            .is_some_and(|it| it.flow == Flow::Call(None))
    };
    let calls = varying.map(|(site, _)| instruction_start(profile, site));
    calls.filter(is_indirect).collect()
}

/// The start of the instruction that a site lies in. A caller's site is inside its call.
pub(super) fn instruction_start(profile: &Profile, site: Site) -> Site {
    let function = profile.functions.get(&site.function);
    let start =
        function.and_then(|it| Some(it.instructions[containing(it, site.address)?].address));
    site.function.at(start.unwrap_or(site.address))
}
