//! Which instruction retired just before a given one, and how likely each is to have been slow.
//!
//! At a join, splitting by how often each edge ran is wrong: a `sqrtsd` that falls into the join
//! would lose half of its 20 cycles to a jump that takes one. So each edge is weighed by how often
//! it ran times the cycles that its source can plausibly take.

use super::counts::Counted;
use crate::profile::flow::{Edge, FlowGraph};
use crate::profile::x86::{Pace, Role, X86};
use crate::profile::{Flow, Function};

/// Plausible cycles for each kind of source. Only their ratios matter.
const QUICK: f64 = 1.0;
const INDIRECT: f64 = 5.0;
const MISPREDICT: f64 = 10.0;
const STALL: f64 = 20.0;
const SLOW: f64 = 100.0;
const KERNEL: f64 = 1000.0;
/// The share of a branch's samples that go to a comparison with memory just before it. Intel's
/// cores retire the two as one, so the comparison's cache misses land behind the branch.
const FUSED: f64 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// An instruction of the same function.
    Instruction(usize),
    /// The return from what this instruction called.
    ReturnFrom(usize),
    /// Whatever called the function or jumped into it.
    Outside,
}

/// One function's flow graph with its counts. Positions are indices of its instructions.
pub(crate) struct Edges<'a> {
    pub flow: FlowGraph<'a>,
    pub counted: &'a Counted<'a>,
    indirect_jumps: Vec<usize>,
}

impl<'a> Edges<'a> {
    pub(crate) fn new(function: &'a Function, counted: &'a Counted) -> Self {
        let code = &function.instructions;
        let is_indirect = |&index: &usize| matches!(code[index].flow, Flow::IndirectJump(_));
        Edges {
            flow: FlowGraph::new(code),
            counted,
            indirect_jumps: (0..code.len()).filter(is_indirect).collect(),
        }
    }

    /// What may have retired just before an instruction, each with a positive weight.
    pub(crate) fn sources(&self, index: usize) -> Vec<(Source, f64)> {
        let mut sources = Vec::new();
        self.arriving(index)
            .for_each(|edge| self.weigh(edge, &mut sources));
        let (arrivals, executions) = (self.arrivals(index), self.executions(index));
        let unexplained = match (self.is_exact(), sources.is_empty()) {
            (true, _) => (executions - arrivals).max(0.0),
            (false, true) => executions,
            (false, false) if index == 0 => arrivals / 10.0,
            (false, false) => 0.0,
        };
        sources.extend(self.unseen_sources(index, unexplained * INDIRECT));
        if self.x86(index).role == Role::Repeated {
            sources.push((Source::Instruction(index), executions * KERNEL));
        }
        sources.retain(|&(_, weight)| weight > 0.0);
        sources
    }

    /// The most cycles that can land on an access to memory without being its own page faults.
    ///
    /// An instruction that faults runs again, so the way into the kernel and back lands on it and
    /// not behind it. That can be told only after instructions that are never slow themselves.
    pub(crate) fn most_without_faults(&self, index: usize) -> Option<f64> {
        /// A branch that closes a loop, and any other quick instruction, which may have had to
        /// wait to be fetched.
        const CLOSING: f64 = 4.0;
        const FETCHED: f64 = 60.0;
        let is_quick = |at: usize| self.x86(at).pace == Pace::Quick;
        let most = |edge: Edge| {
            let closes = edge.from > index
                && self
                    .arriving(edge.from)
                    .all(|it| !it.taken && is_quick(it.from));
            let each = if closes { CLOSING } else { FETCHED };
            let is_plain = is_quick(edge.from) && self.fused_with(edge).is_none();
            is_plain.then(|| each * self.traversals(edge) + FETCHED * self.most_surprises(edge))
        };
        let arrivals = self.arrivals(index);
        let is_known =
            self.is_exact() && self.x86(index).memory && arrivals >= self.executions(index);
        is_known.then(|| self.arriving(index).map(most).sum())?
    }

    /// The direct edges that end at an instruction, the jumps first.
    pub(crate) fn arriving(&self, index: usize) -> impl Iterator<Item = Edge> {
        let edges = self.flow.incoming(index);
        let falling = edges.clone().filter(|edge| !edge.taken);
        edges.filter(|edge| edge.taken).chain(falling)
    }

    /// How often they were taken.
    pub(crate) fn arrivals(&self, index: usize) -> f64 {
        self.arriving(index).map(|edge| self.traversals(edge)).sum()
    }

    /// A conditional branch's other edge.
    pub(crate) fn alternative(&self, edge: Edge) -> Option<Edge> {
        let mut edges = self.flow.outgoing(edge.from);
        edges.find(|other| other.taken != edge.taken)
    }

    /// The most mispredictions that can plausibly have ended in an edge: all of a branch's rarer
    /// outcomes, and as many of the commoner ones when the two are evenly matched.
    pub(crate) fn most_surprises(&self, edge: Edge) -> f64 {
        let other = self.alternative(edge).map_or(0.0, |it| self.traversals(it));
        match self.traversals(edge) {
            this if this <= other => this,
            this => other * (other / this).sqrt(),
        }
    }

    /// The function's indirect jump that ran far more often than all the others together.
    pub(crate) fn dispatcher(&self) -> Option<usize> {
        let mut jumps = self.indirect_jumps.iter().copied();
        let total: f64 = jumps.clone().map(|jump| self.executions(jump)).sum();
        jumps.find(|&jump| self.executions(jump) > 0.8 * total)
    }

    pub(crate) fn x86(&self, index: usize) -> X86 {
        X86::of(&self.flow.code[index])
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.counted.taken(0).is_some()
    }

    /// Without exact counts, code that drew no sample may still have run.
    pub(crate) fn executions(&self, index: usize) -> f64 {
        const SELDOM: f64 = 0.01;
        self.counted.executions(index) + if self.is_exact() { 0.0 } else { SELDOM }
    }

    pub(crate) fn traversals(&self, Edge { from, taken, .. }: Edge) -> f64 {
        let instruction = &self.flow.code[from];
        let executions = self.executions(from);
        let Flow::Branch(target) = instruction.flow else {
            return executions;
        };
        let is_backward = target <= instruction.address;
        let usual_ratio = if is_backward { 0.9 } else { 0.5 };
        let jumps = self.counted.taken(from).unwrap_or(executions * usual_ratio);
        if taken { jumps } else { executions - jumps }
    }

    fn weigh(&self, edge: Edge, sources: &mut Vec<(Source, f64)>) {
        let (from, traversals) = (edge.from, self.traversals(edge));
        if let Flow::Call(_) = self.flow.code[from].flow {
            return sources.push((Source::ReturnFrom(from), traversals * INDIRECT));
        }
        let own = match self.x86(from) {
            x86 if x86.role == Role::SystemCall => KERNEL,
            x86 if x86.pace == Pace::Slow => SLOW,
            x86 if x86.pace == Pace::Moderate => STALL,
            _ => QUICK,
        };
        // The first instruction after a mispredicted branch is the one that waits for the refill.
        let surprises: f64 = self.arriving(from).map(|it| self.most_surprises(it)).sum();
        let refill = MISPREDICT * surprises / self.executions(from).max(f64::MIN_POSITIVE);
        let mut weight = traversals * (own + refill.min(MISPREDICT));
        if let Some(comparison) = self.fused_with(edge) {
            sources.push((Source::Instruction(comparison), weight * FUSED));
            weight *= 1.0 - FUSED;
        }
        sources.push((Source::Instruction(from), weight));
    }

    fn fused_with(&self, edge: Edge) -> Option<usize> {
        self.alternative(edge)
            .filter(|_| !self.flow.is_target(edge.from))?;
        let before = edge.from.checked_sub(1)?;
        let x86 = self.x86(before);
        (x86.role == Role::Comparison && x86.pace != Pace::Quick).then_some(before)
    }

    /// Arrivals that no direct edge explains come from the function's indirect jumps, in
    /// proportion to how often those ran. At the entry, they come from its callers.
    fn unseen_sources(&self, index: usize, weight: f64) -> Vec<(Source, f64)> {
        let jumps = self.indirect_jumps.iter();
        let total: f64 = jumps.clone().map(|&jump| self.executions(jump)).sum();
        if index == 0 || total <= 0.0 {
            return vec![(Source::Outside, weight)];
        }
        let share = |jump| weight * self.executions(jump) / total;
        Vec::from_iter(jumps.map(|&it| (Source::Instruction(it), share(it))))
    }
}
