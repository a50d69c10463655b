//! Moves each sample from where it landed back to the instruction that caused it.
//!
//! An interrupt is taken when an instruction retires, and reports the address of the next one. So
//! a sample belongs to whatever retired just before: the previous instruction, a jump, the call
//! when it lands on a function's entry, or the callee's `ret` when it lands after a call.
//!
//! Where several could have, they share the samples by the weights of [`Edges`]. Each sample goes
//! whole to the one that is furthest behind its share, so that rows keep whole samples.
//! They are then shared out again in the same way, as [`Dataflow`] says.

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::ambiguity::Ambiguities;
use super::calls::Targets;
use super::counts::{Counted, Counts, containing};
use super::dataflow::Dataflow;
use super::edges::{Edges, Source};
use super::mispredict::Mispredicts;
use super::processor::Core;
use crate::estimate::Estimate;
use crate::profile::x86::{Role, X86};
use crate::profile::{Flow, Function, FunctionId, Instruction, Profile, Site};
use crate::units::Address;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cause {
    pub site: Site,
    pub step: Step,
    /// Whether it is a branch that is taken to have been mispredicted.
    pub inferred: bool,
}

/// How the call stack of the cause differs from that of the sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Same,
    /// It is in the caller.
    Out,
    /// It is in what this instruction called.
    Into(Site),
}

/// What landed on a function's addresses in one run.
pub(crate) type Landed = FxHashMap<FunctionId, FxHashMap<Address, Landing>>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Landing {
    pub samples: f64,
    pub cycles: f64,
}

struct Candidate {
    cause: Cause,
    share: f64,
    /// The samples that it is owed, less those that it got.
    owed: f64,
}

pub(crate) struct Skid<'a> {
    profile: &'a Profile,
    counts: &'a Counts<'a>,
    /// Stand-ins for counts, from where samples landed, for functions that were not counted.
    guesses: &'a FxHashMap<FunctionId, Counted<'a>>,
    landed: &'a Landed,
    targets: &'a Targets<'a>,
    /// The indirect calls that were seen to have several targets.
    varying_calls: FxHashSet<Site>,
    arrivals: OnceCell<FxHashMap<FunctionId, Vec<(Site, f64)>>>,
    edges: FxHashMap<FunctionId, Rc<(Edges<'a>, Mispredicts)>>,
    /// By where a sample landed and, near an entry, the call on its stack.
    candidates: FxHashMap<(Site, Option<Site>), (Vec<Candidate>, u64)>,
    core: Option<Core>,
    pub dataflow: FxHashMap<FunctionId, Dataflow>,
    /// By the instruction that held up retirement. Empty where that keeps all.
    along_data: FxHashMap<Site, Vec<Candidate>>,
}

/// Guesses how often the code of each sampled function ran, where it was not counted.
pub(crate) fn guesses<'p>(
    profile: &'p Profile,
    counts: &Counts,
    landed: &Landed,
) -> FxHashMap<FunctionId, Counted<'p>> {
    let uncounted = landed.iter().filter(|(id, _)| counts.of(**id).is_none());
    let guessed = uncounted.filter_map(|(&id, landings)| {
        let samples = landings.iter().map(|(&address, it)| (address, it.samples));
        Some((id, Counted::guess(profile.functions.get(&id)?, samples)))
    });
    guessed.collect()
}

impl<'a> Skid<'a> {
    pub(crate) fn new(
        profile: &'a Profile,
        counts: &'a Counts<'a>,
        guesses: &'a FxHashMap<FunctionId, Counted<'a>>,
        landed: &'a Landed,
        targets: &'a Targets<'a>,
        varying_calls: FxHashSet<Site>,
        core: Option<Core>,
    ) -> Self {
        Skid {
            profile,
            counts,
            guesses,
            landed,
            targets,
            varying_calls,
            arrivals: OnceCell::new(),
            edges: FxHashMap::default(),
            candidates: FxHashMap::default(),
            core,
            dataflow: FxHashMap::default(),
            along_data: FxHashMap::default(),
        }
    }

    /// Hands out `count` samples that landed on a site, with `caller` next on their stack.
    pub(crate) fn shift(
        &mut self,
        site: Site,
        caller: Option<Site>,
        count: u64,
    ) -> Vec<(Cause, u64)> {
        let function = self.profile.functions.get(&site.function);
        let index = || containing(function?, site.address);
        let caller = caller.filter(|_| index().is_some_and(|index| index <= 1));
        if !self.candidates.contains_key(&(site, caller)) {
            let candidates = self.weigh(site, caller);
            self.candidates.insert((site, caller), (candidates, 0));
        }
        let (candidates, total) = self.candidates.entry((site, caller)).or_default();
        *total = total.saturating_add(count);
        let causes = apportion(candidates, count).into_iter();
        causes.flat_map(|it| self.follow_data(it)).collect()
    }

    fn follow_data(&mut self, (cause, count): (Cause, u64)) -> Vec<(Cause, u64)> {
        let Site { function, address } = cause.site;
        let find = || {
            let (shares, code) = (
                &self.dataflow.get(&function)?.shares,
                &self.profile.functions[&function],
            );
            let shares = shares.get(&code.index_of(address)?)?.iter();
            let candidate = |&(to, share): &(usize, f64)| Candidate {
                cause: same_stack(function.at(code.instructions[to].address)),
                share,
                owed: 0.0,
            };
            Some(shares.map(candidate).collect())
        };
        if cause == same_stack(cause.site) {
            let candidates = self.along_data.entry(cause.site);
            let candidates = candidates.or_insert_with(|| find().unwrap_or_default());
            if !candidates.is_empty() {
                return apportion(candidates, count);
            }
        }
        vec![(cause, count)]
    }

    pub(crate) fn ambiguities(&self) -> Ambiguities {
        let mut all = Ambiguities::default();
        for (candidates, total) in self.candidates.values().filter(|it| it.0.len() > 1) {
            let shares = candidates.iter().map(|it| (it.cause.site, it.share));
            all.add(*total as f64, shares);
        }
        all
    }

    fn weigh(&mut self, site: Site, caller: Option<Site>) -> Vec<Candidate> {
        let mut causes = self.causes(site, caller).unwrap_or_default();
        if causes.is_empty() {
            causes.push((same_stack(site), 1.0));
        }
        let total: f64 = causes.iter().map(|&(_, weight)| weight).sum();
        let candidate = |(cause, weight): (Cause, f64)| Candidate {
            cause,
            share: weight / total,
            owed: 0.0,
        };
        causes.into_iter().map(candidate).collect()
    }

    fn causes(&mut self, site: Site, caller: Option<Site>) -> Option<Vec<(Cause, f64)>> {
        let function = self.profile.functions.get(&site.function)?;
        let index = containing(function, site.address)?;
        let counted = self.counted(site.function)?;
        let graph = self.edges.entry(site.function).or_insert_with(|| {
            let landings = self.landed.get(&site.function).into_iter().flatten();
            let samples = landings.clone().map(|it| it.1.samples).sum();
            let cycles = landings.filter_map(|(&at, it)| Some((function.index_of(at)?, it.cycles)));
            let edges = Edges::new(function, counted);
            let mispredicts = Mispredicts::new(&edges, cycles);
            let held = mispredicts.kept(&edges);
            let dataflow = Dataflow::new(&edges, held, samples, self.core.as_ref());
            self.dataflow.extend(dataflow.map(|it| (site.function, it)));
            Rc::new((edges, mispredicts))
        });
        let (edges, mispredicts) = &*Rc::clone(graph);
        let here = |index: usize| site.function.at(function.instructions[index].address);
        let inferred = |site, step| Cause {
            site,
            step,
            inferred: true,
        };
        let varying_call = caller.filter(|call| self.varying_calls.contains(call));
        let mut causes = Vec::new();
        for (source, weight) in edges.sources(index) {
            // What is not given elsewhere stays at the second of each pair.
            let (elsewhere, keeper) = match source {
                Source::Instruction(from) => {
                    let branches = mispredicts.behind(edges, from).into_iter();
                    let branches =
                        branches.map(|(at, share)| (inferred(here(at), Step::Same), share));
                    let mut shares: Vec<_> = branches.collect();
                    if let Some(call) = varying_call.filter(|_| from == 0 && shares.is_empty()) {
                        shares.push((inferred(call, Step::Out), mispredicts.behind_entry(edges)));
                    }
                    (Some(shares), here(from))
                }
                Source::ReturnFrom(call) => (self.returns(here(call)), here(call)),
                Source::Outside if index == 0 => (self.entrances(site, caller), site),
                Source::Outside => (None, here(index)),
            };
            let mut shares = elsewhere.unwrap_or_default();
            let rest = 1.0 - shares.iter().map(|&(_, share)| share).sum::<f64>();
            shares.extend((rest > 1e-9).then_some((same_stack(keeper), rest)));
            causes.extend(shares.iter().map(|&(cause, share)| (cause, weight * share)));
        }
        let most = edges.most_without_faults(index);
        if let Some(faults) = most.and_then(|most| self.faulted_share(site, most)) {
            let others: f64 = causes.iter().map(|&(_, weight)| weight).sum();
            causes.push((same_stack(site), others * faults / (1.0 - faults)));
        }
        Some(causes)
    }

    /// The share of what landed on a site that is beyond `most` cycles, if that is not by chance.
    fn faulted_share(&self, site: Site, most: f64) -> Option<f64> {
        let landing = self.landed.get(&site.function)?.get(&site.address)?;
        let surely = Estimate::poisson(landing.samples).low / landing.samples;
        let is_beyond = most > 0.0 && landing.samples >= 4.0 && landing.cycles * surely > most;
        is_beyond.then(|| 1.0 - most / landing.cycles)
    }

    fn counted(&self, id: FunctionId) -> Option<&'a Counted<'a>> {
        self.counts.of(id).or_else(|| self.guesses.get(&id))
    }

    /// A function's instructions of some kind that ran, each with its share of their executions.
    fn exits(
        &self,
        id: FunctionId,
        wanted: impl Fn(&Instruction) -> bool,
    ) -> Option<Vec<(Site, f64)>> {
        let (function, counted) = (self.profile.functions.get(&id)?, self.counted(id)?);
        let code = function.instructions.iter().enumerate();
        let ran = code.filter(|&(index, it)| counted.executions(index) > 0.0 && wanted(it));
        let ran = Vec::from_iter(ran.map(|(at, it)| (id.at(it.address), counted.executions(at))));
        let total: f64 = ran.iter().map(|&(_, executions)| executions).sum();
        let shares = ran.into_iter().map(|(site, times)| (site, times / total));
        (total > 0.0).then(|| shares.collect())
    }

    /// The returns of a direct call's callee. Behind other calls, the call keeps that cost.
    fn returns(&self, call: Site) -> Option<Vec<(Cause, f64)>> {
        let callee = self.targets.called_from(call)?;
        let returns = self.exits(callee, |it| X86::of(it).role == Role::Return)?;
        let cause = |(site, share)| (Cause::new(site, Step::Into(call)), share);
        Some(returns.into_iter().map(cause).collect())
    }

    /// What led to a function's entry: the call or tail call on the stack, or the stub that it called.
    fn entrances(&self, entry: Site, caller: Option<Site>) -> Option<Vec<(Cause, f64)>> {
        let Some(call) = caller else {
            return self.counted_entrances(entry);
        };

        let called = self.targets.called_from(call);
        let Some(between) = called.filter(|&it| it != entry.function) else {
            let flow = &self.profile.instruction(call)?.flow;
            return (*flow != Flow::Next).then(|| vec![(Cause::new(call, Step::Out), 1.0)]);
        };
        let function = self.profile.functions.get(&between)?;
        let jumps = self.exits(between, |it| self.may_jump_to(function, it, entry))?;
        let cause = |(site, share)| (same_stack(site), share);
        Some(jumps.into_iter().map(cause).collect())
    }

    fn may_jump_to(&self, function: &Function, instruction: &Instruction, entry: Site) -> bool {
        let symbol = function.symbol.as_deref().unwrap_or_default();
        match instruction.flow {
            Flow::IndirectJump(_) => symbol.ends_with("@plt"),
            Flow::Jump(target) => self.targets.at(function, target) == Some(entry.function),
            _ => false,
        }
    }

    /// Without a stack, the direct calls share by their counts, and the entry keeps the rest.
    fn counted_entrances(&self, entry: Site) -> Option<Vec<(Cause, f64)>> {
        let executions = self.counts.of(entry.function)?.executions(0);
        let arrivals = self
            .arrivals
            .get_or_init(|| self.targets.arrivals(self.counts));
        let arrivals = arrivals.get(&entry.function)?;
        let direct: f64 = arrivals.iter().map(|&(_, times)| times).sum();
        let rest = Some((entry, executions - direct)).filter(|&(_, rest)| rest > 0.0);
        let all = arrivals.iter().copied().chain(rest);
        let cause = |(site, times)| (same_stack(site), times / executions.max(direct));
        Some(all.map(cause).collect())
    }
}

impl Cause {
    fn new(site: Site, step: Step) -> Self {
        Cause {
            site,
            step,
            inferred: false,
        }
    }
}

pub(crate) fn same_stack(site: Site) -> Cause {
    Cause::new(site, Step::Same)
}

/// The largest-remainder method, with the remainders carried from one call to the next.
fn apportion(candidates: &mut [Candidate], count: u64) -> Vec<(Cause, u64)> {
    let mut left = count;
    let mut given = vec![0; candidates.len()];
    for (candidate, given) in candidates.iter_mut().zip(&mut given) {
        candidate.owed += candidate.share * count as f64;
        *given = (candidate.owed as u64).min(left);
        candidate.owed -= *given as f64;
        left -= *given;
    }
    while left > 0 {
        let owed = |&index: &usize| candidates[index].owed;
        let all = 0..candidates.len();
        let Some(most_owed) = all.max_by(|a, b| owed(a).total_cmp(&owed(b))) else {
            break;
        };
        // More than one each is left only where `count` is too large for a float.
        let more = (left / candidates.len() as u64).max(1);
        candidates[most_owed].owed -= more as f64;
        given[most_owed] += more;
        left -= more;
    }
    let shares = candidates.iter().map(|it| it.cause).zip(given);
    shares.filter(|&(_, given)| given > 0).collect()
}
