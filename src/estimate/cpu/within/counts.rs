//! The counts of the matching calls. Bursts measure the whole program, so they are compared with
//! its counts, and stand in only for code that runs nowhere else.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Narrowing;
use crate::estimate::cpu::counts::{Counts, Origin};
use crate::estimate::cpu::job::TimedRun;
use crate::estimate::cpu::work::Work;
use crate::profile::FunctionId;
use crate::profile::cpu_counts::CpuCounts;

impl<'p> Narrowing<'p> {
    /// Keeps the measurements that tell whether the matching calls did the same work: those of
    /// their callers, and of code that ran mostly inside. Returns the samples that they speak for.
    pub(crate) fn focus(&self, work: &mut FxHashMap<FunctionId, Work>, runs: &[TimedRun]) -> f64 {
        if self.counted.is_empty() {
            return runs.iter().map(TimedRun::sample_count).sum();
        }
        let (mut callers, mut inside) = (FxHashSet::default(), 0.0);
        let mut elsewhere = FxHashMap::<FunctionId, f64>::default();
        for run in runs {
            for samples in run.samples() {
                let calls = run.run.stacks.calls(samples.caller);
                let stack = std::iter::once(samples.site).chain(calls);
                let mut stack = stack.map(|it| it.function);
                if stack.any(|it| self.matching.contains(&it)) {
                    callers.extend(stack);
                    inside += samples.count as f64;
                } else {
                    *elsewhere.entry(samples.site.function).or_default() += samples.count as f64;
                }
            }
        }
        let tells = |id: &FunctionId| {
            self.matching.contains(id) || callers.contains(id) || self.share_inside(*id) >= 0.5
        };
        work.retain(|id, _| tells(id));
        elsewhere.retain(|id, _| work.contains_key(id));
        inside + elsewhere.values().sum::<f64>()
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
    pub(crate) fn counts(&self, mut whole: Counts<'p>) -> Counts<'p> {
        if whole.origin == Origin::Measured {
            whole.functions.retain(|id, _| self.matching.contains(id));
            return whole;
        }
        if !whole.are_counted() || self.counted.is_empty() {
            return Counts::default();
        }
        let mut counts = Counts::counted(self.profile, &self.counted);
        (counts.confirmed, counts.is_uneven) = (whole.confirmed, whole.is_uneven);
        for (id, all) in whole.functions {
            let is_only_inside = || self.matching.contains(&id) || self.share_inside(id) > 0.999;
            if all.work.is_some() && is_only_inside() {
                counts.functions.insert(id, all);
            } else if let Some(inside) = counts.functions.get_mut(&id) {
                inside.discrepancy = all.discrepancy;
                // The runs disagree, and by how much inside is not known.
                if all.work.is_some() {
                    inside.spread = 1.0;
                }
            }
        }
        counts
    }
}
