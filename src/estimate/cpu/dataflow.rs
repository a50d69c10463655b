//! Moves a function's cost along the data, after [`super::skid`] has moved it along the flow.
//!
//! 1. An instruction that retires before its result is ready takes that much from its consumer, and
//!    one that retires late gives as much to those that follow from it. See [`Core`] for the lags.
//! 2. A loop whose time is on its longest [`Chain`] says more. Each link takes at least its
//!    latency, so only the rest of the loop's time is left for the samples to place.
//!
//! Cycles are those of all of an instruction's executions in a run, and positions are indices of
//! the function's instructions.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::chain::Chain;
use super::edges::Edges;
use super::processor::Core;
use crate::estimate::allowances::cpu::{
    LAG, LEAST_SKID_CYCLES, SKID_CYCLES, SKID_REACH, STEADY_LOOP,
};
use crate::estimate::loops::{self, Loop};
use crate::profile::Flow;
use crate::profile::flow::Edge;
use crate::profile::operation::Operation;
use crate::recording::processor::Class;
use crate::recording::registers::FLAGS;

/// A function or a loop with fewer samples is left as it is. Their own error is the greater.
const FEWEST_SAMPLES: f64 = 20.0;
/// A result is followed through this many instructions.
const FOLLOWED: usize = 12;
/// A chain sets a loop's pace if the loop takes this nearly its cycles, or longer with so much of the
/// time on its links. It must be this much longer than the instructions take to issue, and the loop
/// must go round this often, since the chains of successive entries overlap.
const NEAR: std::ops::Range<f64> = 0.88..1.15;
const ON_LINKS: f64 = 0.9;
const BEYOND_ISSUE: f64 = 1.25;
const FEWEST_TRIPS: f64 = 16.0;

#[derive(Default)]
pub(crate) struct Dataflow {
    /// Who gets which share of an instruction's samples, if it does not keep them all.
    pub shares: FxHashMap<usize, Vec<(usize, f64)>>,
    /// For each instruction: the cycles that it may have wrongly got from another, or lost to it.
    pub doubts: FxHashMap<usize, Vec<(usize, f64)>>,
    /// The cycles of each execution that can slip past any instruction, if that was measured.
    pub skid_cycles: Option<f64>,
    /// A loop comes before those inside it.
    pub loops: Vec<HotLoop>,
}

pub(crate) struct HotLoop {
    pub shape: Loop,
    pub cycles: f64,
    /// The least cycles in which an iteration's instructions can issue.
    pub issue_cycles: Option<f64>,
    pub chain: Option<Chain>,
    /// Set if the chain sets its pace.
    pub rest: Option<Rest>,
}

/// A loop's cycles less its chain's.
pub(crate) struct Rest {
    /// What each of the loop's instructions gets of them.
    pub shares: FxHashMap<usize, f64>,
    /// Those that are more than an error of the clock, in either direction.
    pub unexplained: f64,
}

struct Mover<'a> {
    edges: &'a Edges<'a>,
    core: &'a Core,
    held: BTreeMap<usize, f64>,
    dataflow: Dataflow,
}

impl Dataflow {
    /// `held` is the cycles for which each instruction held up retirement, mispredictions aside.
    pub(crate) fn new(
        edges: &Edges,
        held: BTreeMap<usize, f64>,
        samples: f64,
        core: Option<&Core>,
    ) -> Option<Self> {
        let per_sample = held.values().sum::<f64>() / samples;
        if held.is_empty() || samples < FEWEST_SAMPLES {
            return None;
        }
        let core = core.filter(|_| !edges.counted.function.machine_code.is_empty());
        let hot = |shape: Loop| {
            let blocks = shape.body.iter().flat_map(|it| held.range(it.clone()));
            let cycles = Some(blocks.map(|it| it.1).sum())
                .filter(|&it| it >= FEWEST_SAMPLES * per_sample)?;
            let core = core.filter(|_| edges.executions(shape.header) > 0.0);
            Some(HotLoop {
                cycles,
                issue_cycles: core.map(|it| issued(edges, &shape) / it.width),
                chain: core.and_then(|it| Chain::longest(&shape, edges.counted, it)),
                shape,
                rest: None,
            })
        };
        let mut loops = Vec::from_iter(loops::find(&edges.flow).into_iter().filter_map(hot));
        let Some(core) = core else {
            let empty = Dataflow::default();
            return Some(Dataflow { loops, ..empty });
        };
        let mut mover = Mover {
            edges,
            core,
            held: held.clone(),
            dataflow: Dataflow::default(),
        };
        if core.skid_cycles.is_some() {
            let near = held
                .keys()
                .flat_map(|&it| it.saturating_sub(SKID_REACH)..=it);
            BTreeSet::from_iter(near)
                .into_iter()
                .for_each(|it| _ = mover.undo_lag(it));
        }
        for hot in &mut loops {
            hot.rest = mover.settle(hot, hot.cycles / per_sample);
        }
        Some(Dataflow {
            shares: shares(&held, &mover.held),
            skid_cycles: core.skid_cycles.map(|it| {
                if is_regular(edges) {
                    it
                } else {
                    LEAST_SKID_CYCLES
                }
            }),
            loops,
            ..mover.dataflow
        })
    }

    /// In a loop whose chain sets the pace: an instruction's cycles that latencies do not explain.
    pub(crate) fn unexplained(&self, index: usize) -> Option<f64> {
        let mut rests = self.loops.iter().filter_map(|it| it.rest.as_ref());
        rests.find_map(|it| Some(it.shares.get(&index)? * it.unexplained))
    }
}

/// Whether a function goes the same way for a thousand instructions on end. Only then can an
/// instruction get the same unit each time, and so the same error. Otherwise those average out.
fn is_regular(edges: &Edges) -> bool {
    const LEAST_STRETCH: f64 = 1000.0;
    let branches = edges.flow.edges().filter(|it| it.taken);
    let rarer = |it: Edge| {
        Some(
            edges
                .traversals(it)
                .min(edges.traversals(edges.alternative(it)?)),
        )
    };
    branches.filter_map(rarer).sum::<f64>() * LEAST_STRETCH <= edges.counted.instructions
}

/// The instructions of a mean iteration. A branch issues with the comparison before it.
fn issued(edges: &Edges, shape: &Loop) -> f64 {
    let is_apart = |&it: &usize| !matches!(edges.flow.code[it].flow, Flow::Branch(_));
    let all = shape
        .in_order()
        .filter(is_apart)
        .map(|it| edges.executions(it));
    all.sum::<f64>() / edges.executions(shape.header)
}

impl Mover<'_> {
    fn held(&self, index: usize) -> f64 {
        self.held.get(&index).copied().unwrap_or(0.0)
    }

    fn operation(&self, index: usize) -> Option<Operation> {
        self.edges.counted.function.operation(index)
    }

    fn transfer(&mut self, from: usize, to: usize, cycles: f64) -> f64 {
        let cycles = cycles.min(self.held(from)).max(0.0);
        *self.held.entry(from).or_default() -= cycles;
        *self.held.entry(to).or_default() += cycles;
        cycles
    }

    fn doubt(&mut self, a: usize, b: usize, cycles: f64) {
        for (one, other) in [(a, b), (b, a)] {
            let doubts = self.dataflow.doubts.entry(one).or_default();
            doubts.push((other, cycles));
        }
    }

    fn leaves(&self, index: usize) -> bool {
        matches!(
            self.edges.flow.code[index].flow,
            Flow::Call(_) | Flow::Leave
        )
    }

    /// The instructions that run next on the likeliest path, each with how often it follows.
    fn path(&self, from: usize) -> impl Iterator<Item = (usize, f64)> {
        let edges = self.edges;
        let next = move |&(at, times): &(usize, f64)| {
            (!self.leaves(at)).then_some(())?;
            let ways = edges
                .flow
                .outgoing(at)
                .map(|it| (it.to, edges.traversals(it)));
            let (to, traversals) = ways.max_by(|a, b| a.1.total_cmp(&b.1))?;
            Some((to?, times * traversals / edges.executions(at))).filter(|it| it.1 > 0.0)
        };
        let path = std::iter::successors(Some((from, edges.executions(from))), next);
        path.skip(1)
            .take(FOLLOWED)
            .take_while(move |it| it.0 != from)
    }

    /// The chain that goes on from an instruction's result: its first consumer that takes any time,
    /// the first of that one, and so on.
    fn consumers(&self, index: usize, operation: &Operation) -> Vec<(usize, Operation, f64)> {
        let (mut results, mut found) = (operation.writes, Vec::new());
        for (at, times) in self.path(index) {
            let Some(next) = self.operation(at) else {
                break;
            };
            if next.reads & results == 0 {
                results &= !next.writes;
            } else if self.core.whole_latency(&next) == 0.0 || next.writes & !FLAGS == 0 {
                results |= next.writes;
                found.extend((next.writes & FLAGS != 0).then_some((at, next, times)));
            } else {
                results = next.writes;
                found.push((at, next, times));
            }
        }
        found
    }

    fn undo_lag(&mut self, index: usize) -> Option<()> {
        let (core, operation) = (
            self.core,
            self.operation(index).filter(|it| it.writes != 0)?,
        );
        (core.lag(&operation) != Some(0.0)).then_some(())?;
        let consumers = self.consumers(index, &operation);
        let first = consumers.first();
        let (partner, times) = first.map(|it| (it.0, it.2)).or(self.path(index).next())?;
        // Floating point has lags of its own, from a start that is not known.
        let is_alike = |it: &Operation| it.uses_vectors() == operation.uses_vectors();
        let lag = core
            .lag(&operation)
            .filter(|_| first.is_none_or(|it| is_alike(&it.1)));
        let Some(lag) = lag else {
            self.doubt(index, partner, SKID_CYCLES * times);
            return None;
        };
        // It can have held up retirement only so often, and shows its lag only then.
        let shown = |it: &Operation| core.whole_latency(it) + core.lag(it).unwrap_or(0.0);
        let times = times.min(self.held(index) / shown(&operation).max(0.5));
        let mut left = lag.abs() * times;
        // Behind a call or a return, the other party is out of sight.
        let is_cut = first.is_none() && self.path(index).any(|it| self.leaves(it.0));
        (left > 0.0).then(|| self.doubt(index, partner, if is_cut { left } else { LAG * left }))?;
        if lag < 0.0 {
            let &(consumer, next, _) = first?;
            let beyond = self.held(consumer) - times * shown(&next);
            self.transfer(consumer, index, left.min(beyond));
            return None;
        }
        for (consumer, next, most) in consumers {
            let lacking = times.min(most) * shown(&next) - self.held(consumer);
            left -= self.transfer(index, consumer, left.min(lacking));
        }
        None
    }

    /// Gives each link of the chain that sets a loop's pace its latency. The rest of the loop's time
    /// goes to what has more than skid and chance explain, which is less for a link whose latency varies.
    fn settle(&mut self, hot: &HotLoop, samples: f64) -> Option<Rest> {
        let (chain, shape) = (hot.chain.as_ref().filter(|it| !it.has_rival)?, &hot.shape);
        let iterations = self.edges.executions(shape.header);
        let latches = self
            .edges
            .arriving(shape.header)
            .filter(|it| shape.contains(it.from));
        let entries = iterations - latches.map(|it| self.edges.traversals(it)).sum::<f64>();
        let total: f64 = shape.in_order().map(|it| self.held(it)).sum();
        let on_links: f64 = chain.links.keys().map(|&it| self.held(it)).sum();
        let least = chain.cycles() * iterations;
        let noise = 1.0 / samples.sqrt();
        let is_on_chain = NEAR.contains(&(total / least))
            || (on_links >= ON_LINKS * total && total / least >= NEAR.start - 2.0 * noise);
        let sets_pace = is_on_chain
            && chain.cycles() >= BEYOND_ISSUE * hot.issue_cycles?
            && iterations >= FEWEST_TRIPS * entries;
        sets_pace.then_some(())?;

        let floor = |index| chain.links.get(&index).map_or(0.0, |it| it * iterations);
        let claim = |index: usize| {
            let skid = match self.operation(index).is_none_or(|it| latency_varies(&it)) {
                true => self.core.skid_cycles.unwrap_or(0.0),
                false => SKID_CYCLES,
            };
            let by_chance = (floor(index) * total / samples).sqrt();
            let beyond =
                self.held(index) - floor(index) - by_chance - skid * self.edges.executions(index);
            let alike = STEADY_LOOP.hypot(noise) * floor(index);
            (index, alike + beyond.max(0.0) * f64::from(total > least))
        };
        let mut shares = FxHashMap::from_iter(shape.in_order().map(claim));
        let claimed: f64 = shares.values().sum();
        for (&index, share) in &mut shares {
            *share /= claimed;
            self.held
                .insert(index, floor(index) + *share * (total - least));
        }
        let unexplained = ((total - least).abs() - STEADY_LOOP * least).max(0.0);
        Some(Rest {
            shares,
            unexplained,
        })
    }
}

/// Whether it can take far longer than its class was measured to.
fn latency_varies(operation: &Operation) -> bool {
    use Class::*;
    operation.access.is_some()
        || matches!(
            operation.class,
            Other | Divide32 | Divide64 | DivideSingle | DivideDouble | RootSingle | RootDouble
        )
}

/// Pairs off those that have less than before with those that have more, in the order of the code.
fn shares(
    before: &BTreeMap<usize, f64>,
    after: &BTreeMap<usize, f64>,
) -> FxHashMap<usize, Vec<(usize, f64)>> {
    let gain = |(&at, cycles): (&usize, &f64)| (at, cycles - before.get(&at).unwrap_or(&0.0));
    let mut gains = after.iter().map(gain).filter(|it| it.1 > 0.0).peekable();
    let mut all = FxHashMap::default();
    for (&index, &had) in before.iter().filter(|it| after[it.0] < *it.1) {
        let (mut shares, mut left) = (vec![(index, after[&index] / had)], had - after[&index]);
        while let Some((to, wanted)) = gains.peek_mut().filter(|_| left > 0.0) {
            let given = left.min(*wanted);
            shares.push((*to, given / had));
            (left, *wanted) = (left - given, *wanted - given);
            gains.next_if(|it| it.1 <= 0.0);
        }
        all.insert(index, shares);
    }
    all
}
