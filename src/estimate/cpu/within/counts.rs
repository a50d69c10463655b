//! The counts of the matching calls. Bursts measure the whole program, so they are compared with
//! its counts, and stand in only for code that runs nowhere else.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Narrowing;
use crate::estimate::cpu::calls::Targets;
use crate::estimate::cpu::counts::{Counts, Origin};
use crate::estimate::cpu::job::TimedRun;
use crate::estimate::cpu::work::Work;
use crate::profile::cpu_counts::CpuCounts;
use crate::profile::{Flow, FunctionId};

impl<'p> Narrowing<'p> {
    /// Keeps the measurements that tell whether the matching calls did the same work: those of
    /// their callers, and of code with a notable part inside. Returns the samples that they speak for.
    pub(crate) fn focus(&self, work: &mut FxHashMap<FunctionId, Work>, runs: &[TimedRun]) -> f64 {
        const NOTABLE_SHARE: f64 = 0.1;
        let mut callers = FxHashSet::default();
        // Each function's samples beneath a matching one, and all of them.
        let mut sampled = FxHashMap::<FunctionId, (f64, f64)>::default();
        for run in runs {
            for samples in run.samples() {
                let calls = run.run.stacks.calls(samples.caller);
                let stack = std::iter::once(samples.site).chain(calls);
                let mut stack = stack.map(|it| it.function);
                let (inside, all) = sampled.entry(samples.site.function).or_default();
                *all += samples.count as f64;
                if stack.any(|it| self.matching.contains(&it)) {
                    callers.extend(stack);
                    *inside += samples.count as f64;
                }
            }
        }
        work.retain(|id, _| {
            let (inside, all) = sampled.get(id).copied().unwrap_or_default();
            let is_notable = inside > NOTABLE_SHARE * all || self.share_inside(*id) > NOTABLE_SHARE;
            is_notable || self.matching.contains(id) || callers.contains(id)
        });
        let told = |(id, (inside, all))| if work.contains_key(&id) { all } else { inside };
        sampled.into_iter().map(told).sum()
    }

    /// The functions that, outside, only direct calls led to. Any other way to one is inside.
    pub(super) fn only_named_outside(&self, targets: &Targets) -> FxHashSet<FunctionId> {
        let Some(&inside) = self.counted.iter().find(|it| it.complete) else {
            return FxHashSet::default();
        };
        let is_call = |site| {
            let instruction = self.profile.instruction(site);
            instruction.is_some_and(|it| matches!(it.flow, Flow::Call(_)))
        };
        let [inside, all] = [inside, inside.whole()].map(|run| {
            let counts = Counts::counted(self.profile, &[run]);
            let arrivals = targets.arrivals(&counts);
            let unnamed = counts.iter().filter_map(|(id, counted)| {
                let calls = arrivals.get(&id).into_iter().flatten();
                let named: f64 = calls.filter(|it| is_call(it.0)).map(|it| it.1).sum();
                Some((id, counted.calls()? - named))
            });
            FxHashMap::from_iter(unnamed)
        });
        let same = inside
            .iter()
            .filter(|it| *it.1 > 0.0 && all.get(it.0) == Some(it.1));
        same.map(|it| *it.0).collect()
    }

    /// Of a function's counted blocks.
    fn share_inside(&self, id: FunctionId) -> f64 {
        let blocks = |run: &CpuCounts| -> f64 {
            let ranges = run.functions.get(&id).into_iter().flat_map(|it| &it.ranges);
            let bytes = ranges.map(|it| (it.end.0.saturating_sub(it.start.0), it.executions));
            bytes.map(|it| it.0 as f64 * it.1 as f64).sum()
        };
        let runs = self.counted.iter();
        let sums = runs.fold((0.0, 0.0), |(inside, all), run| {
            (inside + blocks(run), all + blocks(run.whole()))
        });
        sums.0 / f64::max(sums.1, 1.0)
    }

    /// `whole` are the whole program's, once they have been compared with the timing runs.
    pub(crate) fn counts(&mut self, mut whole: Counts<'p>) -> Counts<'p> {
        if whole.origin == Origin::Measured {
            whole.functions.retain(|id, _| self.matching.contains(id));
            return whole;
        }
        if !whole.are_counted() || self.counted.is_empty() {
            return Counts::default();
        }
        let mut counts = Counts::counted(self.profile, &self.counted);
        (counts.confirmed, counts.is_uneven) = (whole.confirmed, whole.is_uneven);
        counts.confirmed.retain(|&id| self.share_inside(id) > 0.5);
        for (id, all) in whole.functions {
            let is_only_inside = || self.matching.contains(&id) || self.share_inside(id) > 0.999;
            if all.work.is_some() && is_only_inside() {
                counts.functions.insert(id, all);
            } else if let Some(inside) = counts.functions.get_mut(&id) {
                inside.discrepancy = all.discrepancy;
                self.disputed.extend(all.work.is_some().then_some(id));
            }
        }
        counts
    }
}
