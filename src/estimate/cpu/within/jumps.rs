//! Where a matching function may be missing from a stack, since it ended in a jump and the call
//! before it does not name it.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::estimate::cpu::calls::Targets;
use crate::estimate::cpu::job::TimedRun;
use crate::estimate::cpu::tallies::instruction_start;
use crate::profile::{Flow, Function, FunctionId, Profile, Site};

#[derive(Default)]
pub(super) struct Jumps {
    /// The functions that matching ones lead to by direct jumps, with a matching one's own jump if
    /// that is the only way.
    reached: FxHashMap<FunctionId, Option<Site>>,
    /// If one of all these jumps to an unknown place: the calls that were seen to lead to a match.
    open_calls: FxHashSet<Site>,
}

impl Jumps {
    pub(super) fn from(
        profile: &Profile,
        matching: &FxHashSet<FunctionId>,
        runs: &[TimedRun],
        targets: &Targets,
    ) -> Self {
        let (mut jumps, mut is_open) = (Jumps::default(), false);
        let mut pending = Vec::from_iter(matching.iter().copied());
        while let Some(id) = pending.pop() {
            let function = &profile.functions[&id];
            for (index, instruction) in function.instructions.iter().enumerate() {
                match instruction.flow {
                    Flow::Jump(to) | Flow::Branch(to) if function.index_of(to).is_none() => {
                        let next = targets.at(function, to);
                        let next = next.map(|it| targets.behind_stub(it).unwrap_or(it));
                        match next
                            .filter(|it| !matching.contains(it))
                            .map(|it| jumps.reached.entry(it))
                        {
                            Some(Entry::Vacant(first)) => {
                                pending.push(*first.key());
                                first.insert(
                                    matching.contains(&id).then_some(id.at(instruction.address)),
                                );
                            }
                            Some(Entry::Occupied(mut other)) => _ = other.insert(None),
                            None => {}
                        }
                    }
                    Flow::IndirectJump(_) => is_open |= !is_switch(function, index),
                    _ => {}
                }
            }
        }
        for run in runs.iter().filter(|_| is_open) {
            let stacks = &run.run.stacks;
            let frames = stacks
                .ids()
                .filter_map(|id| stacks.innermost_call(Some(id)));
            let frames = frames.chain(run.samples().map(|it| (it.site, it.caller)));
            let callers = frames.filter(|it| matching.contains(&it.0.function));
            let calls = callers.filter_map(|it| stacks.calls(it.1).next());
            let start = |call| instruction_start(profile, call);
            jumps.open_calls.extend(calls.map(start));
        }
        jumps
    }

    /// For a call that does not name the function beneath it.
    pub(super) fn may_hide(&self, call: Site, callee: FunctionId) -> bool {
        self.reached.contains_key(&callee) || self.open_calls.contains(&call)
    }

    pub(super) fn only_way_to(&self, callee: FunctionId) -> Option<Site> {
        *self.reached.get(&callee)?
    }
}

/// Whether a call or a jump names a function.
pub(super) fn leads_to(profile: &Profile, targets: &Targets, from: Site, to: FunctionId) -> bool {
    let target = || match profile.instruction(from)?.flow {
        Flow::Call(Some(target)) | Flow::Jump(target) | Flow::Branch(target) => {
            targets.at(&profile.functions[&from.function], target)
        }
        _ => None,
    };
    target().is_some_and(|it| it == to || targets.behind_stub(it) == Some(to))
}

/// A `switch` indexes a table of addresses, or adds an offset from one just before it jumps.
fn is_switch(function: &Function, jump: usize) -> bool {
    let text = |index: usize| function.text(&function.instructions[index]).unwrap_or("");
    let before = text(jump.saturating_sub(1));
    text(jump).contains("*8") || (before.starts_with("add") && !before.contains("rsp"))
}
