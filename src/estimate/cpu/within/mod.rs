//! Narrows a job to the calls that `--within` matches.
//!
//! Skid and tail calls are worked out for the whole program. Then a sample is kept if a matching
//! function is on its stack, which is cut off there. A stack cannot tell if it stops short, or if a
//! matching function may have left it by a jump. The counting run then decides, by a frame that ran
//! only inside or only outside. What is left is *unplaced*: it is in no time, and in upper bounds.

mod counts;
mod jumps;
mod warning;

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::Targets;
use super::job::TimedRun;
use super::tallies::StackKey;
use crate::profile::cpu_counts::CpuCounts;
use crate::profile::cpu_timing::Thread;
use crate::profile::{FunctionId, Profile, Run, Site, StackFrame, StackId, StackTable, Within};
use jumps::Jumps;
pub(super) use warning::warnings;

pub(crate) struct Narrowing<'p> {
    profile: &'p Profile,
    within: Within,
    pub matching: FxHashSet<FunctionId>,
    /// The counting runs that had the pattern.
    counted: Vec<&'p CpuCounts>,
    /// Shared code that did other work in the timing runs, on which side is not known.
    pub disputed: FxHashSet<FunctionId>,
    jumps: Jumps,
    only_named_outside: FxHashSet<FunctionId>,
    /// For each stack: its side if it stops short, and if it is complete.
    sides: Vec<[Side; 2]>,
    unplaced: FxHashMap<FunctionId, FxHashMap<Site, f64>>,
    /// The samples outside, by their cause.
    outside: FxHashMap<Site, f64>,
    /// For each thread but a process's first: its samples, and whether any was kept.
    workers: FxHashMap<u32, (f64, bool)>,
}

#[derive(Clone, Copy)]
enum Side {
    Outside,
    Unknown,
    /// With what is kept of the stack, and whether that starts at a matching function.
    Inside(Option<StackId>, bool),
}

impl<'p> Narrowing<'p> {
    pub(crate) fn of(profile: &'p Profile, runs: &[&'p Run]) -> Option<Self> {
        let within: Within = runs.first()?.start.within.as_ref()?.parse().ok()?;
        let matching = profile.functions.iter().filter(|it| within.matches(it.1));
        let counted = runs.iter().filter_map(|run| run.cpu_counts.as_ref());
        Some(Narrowing {
            profile,
            matching: matching.map(|it| *it.0).collect(),
            within,
            counted: Vec::from_iter(counted.filter(|it| it.complete || !it.functions.is_empty())),
            disputed: FxHashSet::default(),
            jumps: Jumps::default(),
            only_named_outside: FxHashSet::default(),
            sides: Vec::new(),
            unplaced: FxHashMap::default(),
            outside: FxHashMap::default(),
            workers: FxHashMap::default(),
        })
    }

    /// Must come before [`Narrowing::admit`].
    pub(crate) fn follow_jumps(&mut self, runs: &[TimedRun], targets: &Targets) {
        self.jumps = Jumps::from(self.profile, &self.matching, runs, targets);
        self.only_named_outside = self.only_named_outside(targets);
    }

    /// What is kept of some samples' stack, if they are inside. `stacks` gains it.
    pub(crate) fn admit(
        &mut self,
        key: StackKey,
        (samples, thread): (u64, Option<&Thread>),
        stacks: &mut StackTable,
        targets: &Targets,
    ) -> Option<StackKey> {
        let known = key.caller.map_or(0, |id| id.0 as usize + 1);
        for id in (self.sides.len()..known).map(|id| StackId(id as u32)) {
            let (frame, caller) = stacks.get(id).map(|it| (it.0.clone(), it.1))?;
            let sides = [false, true].map(|complete| {
                let side = match frame {
                    StackFrame::Native(site) => self.side(site, caller, complete, stacks, targets),
                    _ => self.side_of(caller, complete),
                };
                match side {
                    Side::Inside(kept, is_rooted) => {
                        Side::Inside(Some(stacks.push(kept, frame.clone())), is_rooted)
                    }
                    other => other,
                }
            });
            self.sides.push(sides);
        }
        let side = self.side(key.site, key.caller, key.complete, stacks, targets);
        if let Some(thread) = thread.filter(|it| it.tid != it.pid) {
            let worker = self.workers.entry(thread.tid).or_default();
            *worker = (
                worker.0 + samples as f64,
                worker.1 || !matches!(side, Side::Outside),
            );
        }
        let left_out = match side {
            Side::Inside(caller, complete) => {
                return Some(StackKey {
                    caller,
                    complete,
                    ..key
                });
            }
            Side::Unknown => self.unplaced.entry(key.site.function).or_default(),
            Side::Outside => &mut self.outside,
        };
        *left_out.entry(key.site).or_default() += samples as f64;
        None
    }

    fn side_of(&self, stack: Option<StackId>, complete: bool) -> Side {
        match stack {
            Some(id) => self.sides[id.0 as usize][usize::from(complete)],
            None if complete => Side::Outside,
            None => Side::Unknown,
        }
    }

    /// That of a frame beneath `caller`. What is kept does not have the frame yet.
    fn side(
        &self,
        site: Site,
        caller: Option<StackId>,
        complete: bool,
        stacks: &mut StackTable,
        targets: &Targets,
    ) -> Side {
        let call = stacks.calls(caller).next();
        let call = call.filter(|&it| !jumps::leads_to(self.profile, targets, it, site.function));
        let is_cut = match self.side_of(caller, complete) {
            rooted @ Side::Inside(_, true) => return rooted,
            _ if self.matching.contains(&site.function) => return Side::Inside(None, true),
            inside @ Side::Inside(..) => return inside,
            Side::Outside if call.is_none() => return Side::Outside,
            outer => matches!(outer, Side::Unknown),
        };
        let came_unnamed = call.is_some() && self.only_named_outside.contains(&site.function);
        match self.ran_only_inside(site).or(came_unnamed.then_some(true)) {
            Some(true) => {
                let jump = self.jumps.only_way_to(site.function).filter(|_| !is_cut);
                let root = jump.map(|it| stacks.push(None, StackFrame::Native(it)));
                Side::Inside(root, root.is_some())
            }
            None if is_cut || call.is_some_and(|it| self.jumps.may_hide(it, site.function)) => {
                Side::Unknown
            }
            _ => Side::Outside,
        }
    }

    /// `None` if it ran on both sides, or on neither.
    fn ran_only_inside(&self, site: Site) -> Option<bool> {
        let inside = self.counted.iter().find(|it| it.complete)?;
        let executions =
            |it: &CpuCounts| it.functions.get(&site.function)?.executions(site.address);
        let all = executions(inside.whole())?;
        executions(inside).map_or(Some(false), |it| (it == all).then_some(true))
    }

    /// A function's unplaced samples, at the sites that are wanted.
    pub(crate) fn unplaced_in(&self, function: FunctionId, wanted: impl Fn(Site) -> bool) -> f64 {
        let sites = self.unplaced.get(&function).into_iter().flatten();
        sites.filter(|it| wanted(*it.0)).map(|it| it.1).sum()
    }

    pub(crate) fn unplaced(&self) -> f64 {
        self.unplaced.values().flat_map(|it| it.values()).sum()
    }
}
