//! Finds the work that goes on until a deadline. A counting run is slower, so it does less of it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::agreement::TOLERATED;
use super::counts::Counted;
use super::edges::Edges;
use super::job::JobModel;
use crate::estimate::loops::{self, Loop};
use crate::profile::x86::{Role, X86};
use crate::profile::{Function, FunctionId, Site};

#[derive(Default)]
pub(crate) struct Deadlines {
    /// The instructions of the loops that the clock ended.
    pub loops: FxHashSet<Site>,
    /// The functions that did a notable part of their work for those loops.
    pub callees: FxHashSet<FunctionId>,
}

impl Deadlines {
    pub(crate) fn of(job: &JobModel) -> Self {
        let mut deadlines = Deadlines::default();
        for (id, counted) in job.counts.iter() {
            let function = counted.function;
            // A threading runtime runs the program's tasks while it waits for its timeout.
            if job.activity(id.at(function.entry)).is_some() || job.counts.confirmed.contains(&id) {
                continue;
            }
            let blocks = ended_by_clock(function, counted).flat_map(|it| it.body);
            let instructions = blocks.flat_map(|block| &function.instructions[block]);
            let sites = instructions.map(|it| id.at(it.address));
            deadlines.loops.extend(sites);
        }
        if !deadlines.loops.is_empty() {
            deadlines.add_sampled_callees(job);
            deadlines.add_counted_callees(job);
        }
        deadlines
    }

    fn add_sampled_callees(&mut self, job: &JobModel) {
        let mut samples = FxHashMap::<FunctionId, (f64, f64)>::default();
        job.tallies.for_each_stack(|stack, _, tally| {
            let outermost = stack.iter().rposition(|site| self.loops.contains(site));
            for (depth, site) in stack.iter().enumerate() {
                let (beneath, all) = samples.entry(site.function).or_default();
                *all += tally.samples as f64;
                if outermost.is_some_and(|outermost| depth < outermost) {
                    *beneath += tally.samples as f64;
                }
            }
        });
        samples.retain(|_, &mut (beneath, all)| beneath > TOLERATED * all);
        self.callees.extend(samples.into_keys());
    }

    /// Counted calls reach what drew no sample, and work without stacks.
    fn add_counted_callees(&mut self, job: &JobModel) {
        loop {
            let mut calls = FxHashMap::<FunctionId, f64>::default();
            for (&(site, callee), times) in job.counted_calls() {
                if self.loops.contains(&site) || self.callees.contains(&site.function) {
                    *calls.entry(callee).or_default() += times;
                }
            }

            calls.retain(|&id, &mut times| {
                times > TOLERATED * job.counts.entries(id) && !self.callees.contains(&id)
            });
            if calls.is_empty() {
                return;
            }
            self.callees.extend(calls.into_keys());
        }
    }
}

/// The loops that read the clock, went round, and were mostly left because of what they read. A
/// timeout that never came does not count.
fn ended_by_clock(function: &Function, counted: &Counted) -> impl Iterator<Item = Loop> {
    let with_role = |role| -> Vec<usize> {
        let found = function.landmarks().filter(|it| X86::of(it.1).role == role);
        found.map(|(index, _)| index).collect()
    };
    let tests = with_role(Role::ClockTest);
    let mut found = Vec::new();
    if tests.iter().any(|&test| counted.executions(test) > 1.0) {
        let (edges, reads) = (Edges::new(function, counted), with_role(Role::ClockRead));
        found = loops::find(&edges.flow);
        found.retain(|shape| {
            let inside = |&&index: &&usize| shape.contains(index);
            let exits = tests
                .iter()
                .filter(inside)
                .flat_map(|&it| edges.flow.outgoing(it));
            let exits = exits.filter(|edge| !edge.to.is_some_and(|to| shape.contains(to)));
            let timeouts: f64 = exits.map(|edge| edges.traversals(edge)).sum();
            let repeats = edges
                .arriving(shape.header)
                .filter(|it| shape.contains(it.from));
            let repeats: f64 = repeats.map(|edge| edges.traversals(edge)).sum();
            let entries = counted.executions(shape.header) - repeats;
            reads.iter().any(|it| inside(&it)) && repeats > 0.0 && timeouts > TOLERATED * entries
        });
    }
    found.into_iter()
}
