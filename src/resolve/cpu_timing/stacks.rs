//! Sums samples by site, stack, thread and window, in bounded memory.
//!
//! Recursive programs meet new stacks for as long as they run. Past a budget, rare stacks are
//! thinned as in reservoir sampling: two that share a site, a thread and a window become one,
//! chosen in proportion to weight. Each site's own time stays exact, and each caller's unbiased.

use rustc_hash::FxHashMap;

use crate::profile::cpu_timing::Samples;
use crate::profile::{Site, StackId, StackTable};

/// Callers and stacks together. Each takes some tens of bytes in a profile.
const BUDGET: usize = 400_000;
/// Thinning leaves at least one independent stack for this much of the budget, even if that
/// breaks the budget: beyond that, callers' times would be noisier than their samples suggest.
const BUDGET_PER_DRAW: usize = 20;
/// Stacks that cannot be thinned stop being kept at this many times the budget.
const CEILING: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub site: Site,
    pub thread: u32,
    pub window: u8,
    pub complete: bool,
    pub caller: Option<StackId>,
}

impl Key {
    fn differs_only_in_callers(self, other: Key) -> bool {
        Key {
            caller: other.caller,
            ..self
        } == other
    }
}

#[derive(Clone, Copy, Default)]
struct Sum {
    count: u64,
    weight: u64,
}

impl Sum {
    fn add(&mut self, other: Sum) {
        self.count = self.count.saturating_add(other.count);
        self.weight = self.weight.saturating_add(other.weight);
    }
}

pub(crate) struct Stacks {
    sums: FxHashMap<Key, Sum>,
    pub callers: StackTable,
    budget: usize,
    /// The size at which to thin next.
    limit: usize,
    /// Stacks with fewer samples than this have been thinned.
    rare: u64,
    /// Seeds the choices, so that a recording always gives the same profile.
    draws: u64,
}

impl Default for Stacks {
    fn default() -> Self {
        Self::with_budget(BUDGET)
    }
}

impl Stacks {
    fn with_budget(budget: usize) -> Self {
        Stacks {
            sums: FxHashMap::default(),
            callers: StackTable::default(),
            budget,
            limit: budget,
            rare: 1,
            draws: 0,
        }
    }

    pub(crate) fn add(&mut self, key: Key, count: u64, weight: u64) {
        self.sums.entry(key).or_default().add(Sum { count, weight });
    }

    fn size(&self) -> usize {
        self.sums.len() + self.callers.ids().len()
    }

    /// Whether further samples should be added without their callers.
    pub(crate) fn is_full(&self) -> bool {
        self.callers.ids().len() > CEILING * self.budget
    }

    /// Thins if over budget, and tells whether it did: callers then have new indices.
    pub(crate) fn keep_to_budget(&mut self) -> bool {
        if self.size() <= self.limit {
            return false;
        }
        let mut entries: Vec<_> = self.sums.drain().collect();
        entries.sort_unstable_by_key(|&(key, _)| key);
        let mut used = self.used_callers(&entries);
        let samples = entries
            .iter()
            .fold(0, |all: u64, (_, sum)| all.saturating_add(sum.count));
        let highest_rare = (samples / (self.budget / BUDGET_PER_DRAW) as u64).max(2);
        let mut size = self.size() + entries.len();
        while size > self.budget * 2 / 3 {
            let before = entries.len();
            self.join_rare(&mut entries);
            used = self.used_callers(&entries);
            size = entries.len() + used.iter().filter(|&&is_used| is_used).count();
            if entries.len() >= before - before / 10 {
                if self.rare >= highest_rare {
                    break;
                }
                self.rare = highest_rare.min(self.rare * 2);
            }
        }
        self.rebuild(entries, &used);
        self.limit = self.budget.max(self.size() * 3 / 2);
        true
    }

    fn join_rare(&mut self, entries: &mut Vec<(Key, Sum)>) {
        let mut kept: Vec<(Key, Sum)> = Vec::new();
        // The rare stack that the next one of its site, thread and window is joined to.
        let mut open = None::<usize>;
        for (key, sum) in entries.drain(..) {
            match open.filter(|&index| kept[index].0.differs_only_in_callers(key)) {
                Some(index) if sum.count < self.rare => {
                    let (chosen, total) = &mut kept[index];
                    total.add(sum);
                    self.draws += 1;
                    let draw = xxhash_rust::xxh3::xxh3_64(&self.draws.to_le_bytes());
                    if draw % total.weight.max(1) < sum.weight {
                        *chosen = key;
                    }
                    open = None;
                }
                _ => {
                    if sum.count < self.rare {
                        open = Some(kept.len());
                    }
                    kept.push((key, sum));
                }
            }
        }
        *entries = kept;
    }

    fn used_callers(&self, entries: &[(Key, Sum)]) -> Vec<bool> {
        let mut used = vec![false; self.callers.ids().len()];
        for (key, _) in entries {
            let mut next = key.caller;
            while let Some(id) = next.filter(|id| !used[id.0 as usize]) {
                used[id.0 as usize] = true;
                next = self.callers.get(id).and_then(|(_, caller)| caller);
            }
        }
        used
    }

    fn rebuild(&mut self, entries: Vec<(Key, Sum)>, used: &[bool]) {
        let old = std::mem::take(&mut self.callers);
        let mut moved: Vec<Option<StackId>> = Vec::with_capacity(used.len());
        for (id, &used) in old.ids().zip(used) {
            moved.push(old.get(id).filter(|_| used).map(|(frame, caller)| {
                let caller = caller.and_then(|id| moved[id.0 as usize]);
                self.callers.push(caller, frame.clone())
            }));
        }
        for (key, sum) in entries {
            let caller = key.caller.and_then(|id| moved[id.0 as usize]);
            self.add(Key { caller, ..key }, sum.count, sum.weight);
        }
    }

    /// The samples, sorted by site, and the callers that they point into.
    pub(crate) fn finish(self) -> (Vec<Samples>, StackTable) {
        let mut entries: Vec<_> = self.sums.into_iter().collect();
        entries.sort_unstable_by_key(|&(key, _)| key);
        let samples = entries.into_iter().map(|(key, sum)| Samples {
            site: key.site,
            caller: key.caller,
            stack_complete: key.complete,
            thread: key.thread,
            window: key.window,
            count: sum.count,
            weight: sum.weight,
        });
        (samples.collect(), self.callers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::FunctionId;
    use crate::profile::StackFrame::Native;
    use crate::units::Address;

    fn site(address: u64) -> Site {
        Site {
            function: FunctionId(0),
            address: Address(address),
        }
    }

    #[test]
    fn thinning_keeps_own_time_exact_and_callers_unbiased() {
        let mut stacks = Stacks::with_budget(6000);
        for sample in 0..100_000 {
            let root = stacks
                .callers
                .push(None, Native(site(u64::from(sample % 10 < 3))));
            let caller = Some(stacks.callers.push(Some(root), Native(site(100 + sample))));
            let key = Key {
                site: site(sample % 7),
                thread: 0,
                window: 0,
                complete: true,
                caller,
            };
            stacks.add(key, 1, 10);
            stacks.keep_to_budget();
        }
        let (samples, callers) = stacks.finish();
        assert!(samples.len() + callers.ids().len() <= 6000);
        let count = |wanted: &dyn Fn(&Samples) -> bool| -> u64 {
            samples
                .iter()
                .filter(|entry| wanted(entry))
                .map(|entry| entry.count)
                .sum()
        };
        assert_eq!(count(&|entry| entry.site == site(6)), 100_000 / 7);
        let root = |entry: &Samples| callers.frames(entry.caller).last().cloned();
        let under_one = count(&|entry| root(entry) == Some(Native(site(1))));
        assert!(under_one.abs_diff(30_000) < 2500, "{under_one}");
    }
}
