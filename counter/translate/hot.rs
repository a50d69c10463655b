//! Replaces a hot trace by a path, as in Bala, Duesterwald and Banerjia's Dynamo, but chosen from
//! the counters that are kept anyway.
//!
//! A path takes each branch its usual way, and runs through jumps and through short functions.
//! The figures here are one thread's and only roughly right. They decide the layout, never a count.

use alloc::vec::Vec;

use super::decode::{Kind, Plan};
use super::traces::Stage;
use super::{Cache, Entrance, Exit, ExitKind, Key};
use crate::layout::NONE;
use crate::thread::Thread;

/// A trace is hot when an entry stub's counter reaches this bit. Lower bits make so many paths in a
/// compiler that they cost more than they save.
pub const HOT_BIT: usize = 15;
const MAX_LEGS: usize = 16;
const MAX_BYTES: u64 = 768;
/// How much code that is in other paths already a path may copy, to save a jump or a call.
const MAX_COPIED_BYTES: u64 = 256;
/// How far back to follow the counts that traces pass on.
const MAX_FLOWS: usize = 6;

/// The part of a trial that a path runs through.
#[derive(Clone, Copy)]
struct Leg {
    trial: u32,
    start: u64,
    end: u64,
    way: Way,
}

/// How control usually leaves a trial.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Branch(u64),
    Jump(u64),
    Call(u64),
    Return,
    Unknown,
}

impl Cache {
    /// Whether an exit needs an entry stub that notices when `to` gets hot. Paths start only at the
    /// tops of loops, at the exits of other paths, and at the targets of indirect branches.
    pub(super) fn watches(&self, exit: &Exit, to: u32) -> bool {
        let from = &self.traces[exit.trace as usize];
        let is_call = exit.kind == ExitKind::Jump && from.last_kind == Kind::Call;
        let goes_back = !is_call && exit.target < from.start + u64::from(exit.position);
        self.traces[to as usize].is_watched() && (goes_back || from.stage != Stage::Trial)
    }

    pub(super) fn is_hot(&self, thread: &Thread, trace: u32, counter: u32) -> bool {
        self.traces[trace as usize].is_watched()
            && counter != NONE
            && thread.counted(counter) >> HOT_BIT != 0
    }

    /// Retires the trial. If its code has changed meanwhile, nothing takes its place.
    pub(super) fn replace_by_path(&mut self, thread: &Thread, trial: u32, entrance: Entrance) {
        let legs = self.usual_path(thread, trial);
        self.close_trial(thread, trial);
        if self.is_closed || self.is_nearly_full() {
            return;
        }
        self.with_plans(|cache, plans| {
            plans.resize_with(plans.len().max(legs.len()), Plan::default);
            let mut planned = legs.iter().zip(plans.iter_mut());
            let failed = planned.position(|(leg, plan)| !cache.plan_leg(leg, legs[0].start, plan));
            let plans = &plans[..failed.unwrap_or(legs.len())];
            if !plans.is_empty() {
                let head = cache.translate(plans, Stage::Head { trial }, entrance);
                cache.activate(head);
                (head + 1..head + plans.len() as u32).for_each(|trace| cache.list_in_page(trace));
            }
        });
    }

    /// Keeps the figures that later paths need, since its entry stubs will be used no more.
    fn close_trial(&mut self, thread: &Thread, trial: u32) {
        let entries = self.entries(thread, trial, MAX_FLOWS);
        let mut linked = self.traces[trial as usize].first_linked;
        while let Some(&exit) = self.exits.get(linked as usize) {
            let closed = &mut self.exits[linked as usize];
            (closed.earlier_uses, closed.entry_stub) = (uses(thread, &exit), None);
            linked = exit.next_linked;
        }
        let trace = &mut self.traces[trial as usize];
        trace.stage = Stage::Replaced { entries };
        self.replaced.insert(trace.fingerprint);
        self.retire(trial);
    }

    /// Returns whether the code is still the trial's.
    fn plan_leg(&mut self, leg: &Leg, path_start: u64, plan: &mut Plan) -> bool {
        let trial = &self.traces[leg.trial as usize];
        let is_unchanged = plan.decode(trial.key(), &mut self.regions).is_ok()
            && plan.fingerprint == trial.fingerprint;
        if is_unchanged && let Way::Branch(target) = leg.way {
            plan.cut(plan.position(leg.end), target != path_start);
        }
        is_unchanged
    }

    fn usual_path(&self, thread: &Thread, first: u32) -> Vec<Leg> {
        let mut legs = alloc::vec![self.usual_leg(thread, first)];
        // The legs that end with a call from which the path has not returned.
        let mut calls = Vec::new();
        let (mut bytes, mut copied_bytes) = (0, 0);
        while legs.len() < MAX_LEGS {
            let (index, way) = (legs.len() - 1, legs[legs.len() - 1].way);
            calls.extend(matches!(way, Way::Call(_)).then_some(index));
            let target = match (way, calls.last()) {
                (Way::Branch(target) | Way::Jump(target) | Way::Call(target), _) => target,
                (Way::Return, Some(&call)) => legs[call].end,
                _ => break,
            };
            let is_covered = legs
                .iter()
                .any(|leg| (leg.start..leg.end).contains(&target));
            let key = (target, self.traces[first as usize].zone.runs_inside());
            let Some(trial) = self.trial_at(key).filter(|_| !is_covered) else {
                break;
            };
            let leg = self.usual_leg(thread, trial);
            let is_copy = !calls.is_empty() || self.traces[trial as usize].stage != Stage::Trial;
            bytes += leg.end - leg.start;
            copied_bytes += if is_copy && way != Way::Return {
                leg.end - leg.start
            } else {
                0
            };
            if bytes > MAX_BYTES || copied_bytes > MAX_COPIED_BYTES {
                break;
            }
            if way == Way::Return {
                calls.pop();
            }
            legs.push(leg);
        }
        legs.truncate(calls.first().map_or(MAX_LEGS, |&call| call + 1));
        legs
    }

    fn trial_at(&self, key: Key) -> Option<u32> {
        let trace = *self.by_start.get(&key)?;
        match self.traces[trace as usize].stage {
            Stage::Trial => Some(trace),
            Stage::Head { trial } => Some(trial),
            _ => None,
        }
    }

    fn usual_leg(&self, thread: &Thread, trial: u32) -> Leg {
        let trace = &self.traces[trial as usize];
        let (start, mut end) = (trace.start, trace.end());
        let mut way = if trace.last_kind == Kind::Return {
            Way::Return
        } else {
            Way::Unknown
        };
        let mut remaining = self.entries(thread, trial, MAX_FLOWS);
        for exit in self.exits_of(trial).map(|exit| self.exit(exit)) {
            let uses = uses(thread, &exit);
            match exit.kind {
                ExitKind::Branch if exit.is_jcc && uses > remaining / 2 => {
                    (end, way) = (start + u64::from(exit.position), Way::Branch(exit.target));
                    break;
                }
                ExitKind::Jump if trace.last_kind == Kind::Call => way = Way::Call(exit.target),
                ExitKind::Jump => way = Way::Jump(exit.target),
                _ => remaining = remaining.saturating_sub(uses),
            }
        }
        Leg {
            trial,
            start,
            end,
            way,
        }
    }

    fn entries(&self, thread: &Thread, trace: u32, flows: usize) -> u32 {
        let trace = &self.traces[trace as usize];
        if let Stage::Replaced { entries } = trace.stage {
            return entries;
        }
        let mut entries = value(thread, trace.arrivals);
        let mut linked = trace.first_linked;
        while let Some(exit) = self.exits.get(linked as usize) {
            let mut through_exit = uses(thread, exit);
            if exit.entry_stub.is_none() && flows > 0 {
                let exits = self.exits_of(exit.trace);
                let others = exits.map(|other| uses(thread, &self.exit(other)));
                let source = self.entries(thread, exit.trace, flows - 1);
                through_exit = others.fold(source, u32::saturating_sub);
            }
            entries = entries.saturating_add(through_exit);
            linked = exit.next_linked;
        }
        entries
    }
}

/// How often the thread has gone through an exit's entry stubs.
fn uses(thread: &Thread, exit: &Exit) -> u32 {
    let counter = exit
        .entry_stub
        .map_or(NONE, |entry_stub| entry_stub.counter);
    exit.earlier_uses.saturating_add(value(thread, counter))
}

fn value(thread: &Thread, counter: u32) -> u32 {
    match counter {
        NONE => 0,
        _ => thread.counted(counter).try_into().unwrap_or(u32::MAX),
    }
}
