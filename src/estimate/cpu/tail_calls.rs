//! Puts the functions that ended in a jump back on the call stacks.
//!
//! After `g` jumps to `f`, a stack shows `f` beneath the call of `g`. That call names `g`, so `g`
//! was there for certain, and `f`'s time is part of what a call of `g` costs.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::calls::Targets;
use super::counts::Counts;
use crate::profile::{Flow, Function, FunctionId, Profile, Site};

/// The most functions that are put between two frames.
const LONGEST_CHAIN: usize = 4;

pub(crate) struct TailCalls<'a> {
    profile: &'a Profile,
    counts: &'a Counts<'a>,
    targets: &'a Targets<'a>,
    /// The function that each call names.
    called: FxHashMap<Site, Option<FunctionId>>,
    /// By the function that was called and the one on the stack.
    chains: FxHashMap<(FunctionId, FunctionId), Vec<Site>>,
}

impl<'a> TailCalls<'a> {
    pub(crate) fn new(
        profile: &'a Profile,
        counts: &'a Counts<'a>,
        targets: &'a Targets<'a>,
    ) -> Self {
        TailCalls {
            profile,
            counts,
            targets,
            called: FxHashMap::default(),
            chains: FxHashMap::default(),
        }
    }

    /// The jumps that led from a call to the function beneath it, outermost first.
    pub(crate) fn between(&mut self, call: Site, callee: FunctionId) -> Vec<Site> {
        let called = self
            .called
            .entry(call)
            .or_insert_with(|| self.targets.called_from(call));
        let called = called.filter(|&it| it != callee);
        let called = called.and_then(|it| self.targets.behind_stub(it));
        let Some(called) = called.filter(|&it| it != callee) else {
            return Vec::new();
        };
        if !self.chains.contains_key(&(called, callee)) {
            let chain = self.chain(called, callee).unwrap_or_default();
            self.chains.insert((called, callee), chain);
        }
        self.chains[&(called, callee)].clone()
    }

    /// The shortest way by direct jumps, or else the first function's busiest jump elsewhere.
    fn chain(&self, from: FunctionId, to: FunctionId) -> Option<Vec<Site>> {
        let goal = self.profile.functions.get(&to)?;
        let mut pending = VecDeque::from([(from, Vec::new())]);
        let (mut seen, mut unknown) = (vec![from], None);
        while let Some((id, chain)) = pending.pop_front() {
            let function = self.profile.functions.get(&id)?;
            for (site, flow) in self.jumps_out(id, function) {
                let longer = || [&chain[..], &[site]].concat();
                let (Flow::Jump(target) | Flow::Branch(target)) = *flow else {
                    unknown.get_or_insert_with(|| vec![longer()[0]]);
                    continue;
                };
                let next = self.targets.at(function, target);
                let next = next.and_then(|it| self.targets.behind_stub(it));
                let is_inside = function.module == goal.module && goal.index_of(target).is_some();
                match next {
                    _ if is_inside || next == Some(to) => return Some(longer()),
                    Some(next) if seen.contains(&next) => {}
                    Some(next) if chain.len() + 1 < LONGEST_CHAIN => {
                        seen.push(next);
                        pending.push_back((next, longer()));
                    }
                    _ => drop(unknown.get_or_insert_with(|| vec![longer()[0]])),
                }
            }
        }
        unknown
    }

    /// The jumps that may leave a function, the busiest first. Counts rule out those never taken.
    fn jumps_out(&self, id: FunctionId, function: &'a Function) -> Vec<(Site, &'a Flow)> {
        let counted = self.counts.of(id).filter(|_| self.counts.are_counted());
        let mut jumps = Vec::new();
        for (index, instruction) in function.instructions.iter().enumerate() {
            let may_leave = match instruction.flow {
                Flow::Jump(to) | Flow::Branch(to) => function.index_of(to).is_none(),
                ref flow => matches!(flow, Flow::IndirectJump(_)),
            };
            if may_leave {
                let times = counted.and_then(|it| it.transfers(index)).unwrap_or(1.0);
                jumps.push((times, (id.at(instruction.address), &instruction.flow)));
            }
        }
        jumps.retain(|jump| jump.0 > 0.0);
        jumps.sort_by(|a, b| b.0.total_cmp(&a.0));
        jumps.into_iter().map(|jump| jump.1).collect()
    }
}
