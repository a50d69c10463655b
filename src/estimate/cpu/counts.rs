//! How often each instruction ran in one run of a job: counted, or estimated from bursts or the PMU.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::agreement::{HOT, STEADY_IF_HOT};
use super::work::{Comparison, Work};
use crate::estimate::spread::{disagreement, mean};
use crate::profile::cpu_counts::{CpuCounts, FunctionCounts};
use crate::profile::cpu_timing::CpuTiming;
use crate::profile::flow::FlowGraph;
use crate::profile::{CodeKind, Flow, Function, FunctionId, Profile};
use crate::units::Address;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Absent,
    Counted,
    /// Counted, but not in every process or not from the start: lower bounds.
    Incomplete,
    /// From samples of retired instructions, in the very runs that were timed.
    Sampled,
    /// From bursts and anchors, in those runs too.
    Measured,
}

#[derive(Default)]
pub(crate) struct Counts<'p> {
    pub origin: Origin,
    pub(super) functions: FxHashMap<FunctionId, Counted<'p>>,
    /// The functions that were shown to do the counting run's work in the timing runs.
    pub confirmed: FxHashSet<FunctionId>,
    /// Those whose calls fell short there, by no more than an anchor can miss.
    pub lacking_calls: FxHashSet<FunctionId>,
    /// Whether so much of the work was unequal that no count holds unless it is confirmed.
    pub is_uneven: bool,
    /// Whether a hot function's counts were replaced because the counting runs disagree on them.
    pub has_varying: bool,
}

/// One function's counts. Positions are indices into [`Function::instructions`].
///
/// Exact counts are looked up in the profile: a job of many ranks has no room for copies.
pub(crate) struct Counted<'p> {
    pub function: &'p Function,
    /// By counting run. Empty where counts are estimated.
    runs: Box<[Option<&'p FunctionCounts>]>,
    estimated: Option<Box<Estimated>>,
    /// Where the runs are timing runs, and not counting runs.
    pub work: Option<Box<Work<'p>>>,
    /// How far the timing runs seemed to be from exact counts, on a logarithmic scale.
    pub discrepancy: f64,
    /// What the mean of the runs is multiplied by.
    scale: f64,
    /// All that were executed.
    pub instructions: f64,
    /// Those of them in code that has no addresses.
    pub unplaced: f64,
    /// The most that the counting runs disagree on its instructions, as a fraction.
    pub spread: f64,
}

struct Estimated {
    executions: Vec<f64>,
    /// Over each of these, its samples were averaged.
    blocks: Vec<Range<usize>>,
    /// The instructions that one sample adds to the count.
    per_sample: f64,
}

impl<'p> Counts<'p> {
    /// The mean of some counting runs. Incomplete ones are used only if there are no others.
    pub(crate) fn counted(profile: &'p Profile, runs: &[&'p CpuCounts]) -> Self {
        let complete = runs.iter().any(|run| run.complete);
        let runs: Vec<_> = runs.iter().filter(|run| run.complete == complete).collect();
        let mut ids = Vec::from_iter(runs.iter().flat_map(|run| run.functions.keys()));
        ids.sort();
        ids.dedup();
        let counted = ids.into_par_iter().with_min_len(1000).filter_map(|id| {
            let each = runs
                .iter()
                .map(|run| run.functions.get(id).map(|it| &**it))
                .collect();
            Some((*id, Counted::mean(profile.functions.get(id)?, each)))
        });
        let functions = counted.collect();
        let origin = match complete {
            true => Origin::Counted,
            false => Origin::Incomplete,
        };
        Counts {
            origin,
            functions,
            ..Counts::default()
        }
    }

    pub(crate) fn measured(profile: &'p Profile, work: FxHashMap<FunctionId, Work<'p>>) -> Self {
        let counted = |(id, work)| (id, Counted::measured(&profile.functions[&id], work));
        Counts {
            origin: Origin::Measured,
            functions: work.into_iter().map(counted).collect(),
            ..Counts::default()
        }
    }

    /// Gives the functions that did other work in the timing runs the counts of those. `samples`
    /// are all of the job's. Code that spins always does other work, and says nothing of the rest.
    /// Where `recounts` disagree on a hot function, even a vague measurement is better than they.
    pub(crate) fn check(
        &mut self,
        profile: &'p Profile,
        work: FxHashMap<FunctionId, Work<'p>>,
        samples: f64,
        recounts: Option<&Counts>,
    ) {
        /// Among thousands of functions a few small ones can seem unequal by chance.
        const LEAST_SHARE: f64 = 0.03;
        const UNEVEN_SHARE: f64 = 0.1;
        let judge = |(id, work): (FunctionId, Work<'p>)| {
            let verdict = work.compare(
                self.of(id).map_or(0.0, |it| it.instructions),
                (profile.functions[&id].entry, self.entries(id)),
            );
            (!work.spins(&profile.functions[&id])).then_some((id, work, verdict))
        };
        let judged = Vec::from_iter(work.into_iter().filter_map(judge));
        let unequal = judged
            .iter()
            .filter(|it| matches!(it.2, Comparison::Unequal(_)));
        let share = unequal.map(|it| it.1.samples()).sum::<f64>() / samples;
        self.is_uneven = share > UNEVEN_SHARE;
        for (id, work, verdict) in judged {
            let (discrepancy, keeps_exact) = match verdict {
                Comparison::Equal(discrepancy) => (discrepancy, self.confirmed.insert(id)),
                Comparison::Unequal(discrepancy) => (discrepancy, share < LEAST_SHARE),
                Comparison::Unknown(discrepancy) => {
                    let spread = recounts.and_then(|it| Some(it.of(id)?.spread));
                    let varies = work.samples() > HOT * samples && spread > Some(STEADY_IF_HOT);
                    self.has_varying |= varies;
                    (discrepancy, !self.is_uneven && !varies)
                }
                Comparison::FewerCalls(discrepancy) => {
                    self.lacking_calls.insert(id);
                    (discrepancy, !self.is_uneven)
                }
            };
            if !keeps_exact {
                let measured = Counted::measured(&profile.functions[&id], work);
                self.functions.insert(id, measured);
            } else if let Some(counted) = self.functions.get_mut(&id) {
                counted.discrepancy = discrepancy;
            }
        }
    }

    /// Estimates from the PMU, if every timing run has them.
    pub(crate) fn sampled(profile: &'p Profile, runs: &[&CpuTiming]) -> Self {
        if runs.is_empty() || runs.iter().any(|run| run.retired.is_empty()) {
            return Counts::default();
        }
        let mut retired = FxHashMap::<_, Vec<_>>::default();
        for sample in runs.iter().flat_map(|run| &run.retired) {
            retired
                .entry(sample.site.function)
                .or_default()
                .push(sample);
        }
        let estimated = retired.into_iter().filter_map(|(id, retired)| {
            let share = |instructions: u64| instructions as f64 / runs.len() as f64;
            let landed = retired
                .iter()
                .map(|it| (it.site.address, share(it.instructions)));
            let mut counted = Counted::spread(profile.functions.get(&id)?, landed);
            let samples: f64 = retired.iter().map(|it| it.count as f64).sum();
            counted.estimated.as_mut()?.per_sample = counted.instructions / samples.max(1.0);
            Some((id, counted))
        });
        Counts {
            origin: Origin::Sampled,
            functions: estimated.collect(),
            ..Counts::default()
        }
    }

    pub(crate) fn of(&self, function: FunctionId) -> Option<&Counted<'p>> {
        self.functions.get(&function)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (FunctionId, &Counted<'p>)> {
        self.functions.iter().map(|(&id, counted)| (id, counted))
    }

    /// How often a function's first instruction ran.
    pub(crate) fn entries(&self, function: FunctionId) -> f64 {
        self.of(function).map_or(0.0, |it| it.executions(0))
    }

    /// Whether they come from a run of their own.
    pub(crate) fn are_counted(&self) -> bool {
        matches!(self.origin, Origin::Counted | Origin::Incomplete)
    }
}

impl<'p> Counted<'p> {
    fn mean(function: &'p Function, runs: Box<[Option<&'p FunctionCounts>]>) -> Self {
        let unplaced =
            |run: &Option<&FunctionCounts>| run.map_or(0, |it| it.unplaced_instructions) as f64;
        let totals = Vec::from_iter(runs.iter().map(|run| {
            let ranges = run.iter().flat_map(|run| ranges(function, run));
            let placed = ranges.map(|(range, executions)| range.len() as f64 * executions as f64);
            placed.fold(unplaced(run), |sum, more| sum + more)
        }));
        // While the code is in the cache, and on this thread.
        let _ = function.landmarks();
        Counted {
            function,
            estimated: None,
            work: None,
            discrepancy: 0.0,
            scale: 1.0,
            instructions: mean(&totals),
            unplaced: runs.iter().map(unplaced).sum::<f64>() / runs.len() as f64,
            spread: disagreement(&totals),
            runs,
        }
    }

    fn measured(function: &'p Function, work: Work<'p>) -> Self {
        let mean = Counted::mean(
            function,
            work.measured().map(|it| Some(&it.counts)).collect(),
        );
        Counted {
            instructions: mean.instructions * work.scale(),
            spread: 0.0,
            scale: work.scale(),
            work: Some(Box::new(work)),
            ..mean
        }
    }

    /// Spreads what landed in each basic block evenly over it. A block's instructions all run
    /// equally often, while samples crowd behind the slow ones.
    fn spread(function: &'p Function, landed: impl Iterator<Item = (Address, f64)>) -> Self {
        let (mut executions, mut unplaced) = (vec![0.0; function.instructions.len()], 0.0);
        for (address, amount) in landed {
            match containing(function, address) {
                Some(index) => executions[index] += amount,
                None => unplaced += amount,
            }
        }
        let blocks = FlowGraph::new(&function.instructions).blocks();
        for block in &blocks {
            let block = &mut executions[block.clone()];
            block.fill(block.iter().sum::<f64>() / block.len() as f64);
        }
        Counted {
            function,
            runs: Box::default(),
            work: None,
            discrepancy: 0.0,
            scale: 1.0,
            instructions: executions.iter().sum::<f64>() + unplaced,
            unplaced,
            spread: 0.0,
            estimated: Some(Box::new(Estimated {
                executions,
                blocks,
                per_sample: 1.0,
            })),
        }
    }

    /// Relative counts, from where time samples landed. A short block can run often and draw none,
    /// since its samples land behind it, so it inherits from a branch that can fall into it.
    pub(crate) fn guess(
        function: &'p Function,
        landed: impl Iterator<Item = (Address, f64)>,
    ) -> Self {
        let mut guess = Counted::spread(function, landed);
        if let Some(Estimated {
            executions, blocks, ..
        }) = guess.estimated.as_deref_mut()
        {
            for block in blocks.iter().filter(|block| block.start > 0) {
                if let Flow::Branch(_) = function.instructions[block.start - 1].flow {
                    let inherited = executions[block.start - 1] / 2.0 / block.len() as f64;
                    let most = executions[block.start].max(inherited);
                    executions[block.clone()].fill(most);
                }
            }
        }
        guess
    }

    /// The mean over the counting runs of what each has for an instruction.
    fn look_up(&self, index: usize, find: fn(&FunctionCounts, Address) -> Option<u64>) -> f64 {
        let address = self.function.instructions.get(index).map(|it| it.address);
        let found = self.runs.iter().filter_map(|&run| find(run?, address?));
        found.fold(0.0, |sum, count| sum + count as f64) / self.runs.len() as f64 * self.scale
    }

    pub(crate) fn executions(&self, index: usize) -> f64 {
        match &self.estimated {
            Some(estimated) => estimated.executions.get(index).copied().unwrap_or(0.0),
            None => self.look_up(index, FunctionCounts::executions),
        }
    }

    /// `None` where counts are estimated.
    pub(crate) fn taken(&self, index: usize) -> Option<f64> {
        let taken = || self.look_up(index, FunctionCounts::times_taken);
        self.estimated
            .is_none()
            .then(|| taken().min(self.executions(index)))
    }

    /// How often a jump, a branch or a call went to its target.
    pub(crate) fn transfers(&self, index: usize) -> Option<f64> {
        match self.function.instructions[index].flow {
            Flow::Branch(_) => self.taken(index),
            _ => Some(self.executions(index)),
        }
    }

    /// How often the function was entered from outside.
    pub(crate) fn calls(&self) -> Option<f64> {
        let (code, entry) = (&self.function.instructions, self.function.entry);
        let is_back =
            |flow: &Flow| matches!(*flow, Flow::Jump(to) | Flow::Branch(to) if to == entry);
        let jumps_back = self.function.landmarks().filter(|it| is_back(&it.1.flow));
        let repeats = jumps_back.map(|(index, _)| self.transfers(index));
        let entries = code.first().map(|_| self.executions(0))?;
        Some((entries - repeats.sum::<Option<f64>>()?).max(0.0))
    }

    /// The most that the counting runs disagree on its entries, as a fraction.
    pub(crate) fn spread_of_entries(&self) -> f64 {
        let entries =
            |run: &Option<&FunctionCounts>| run.and_then(|it| it.executions(self.function.entry));
        let entries = self.runs.iter().map(|it| Some(entries(it)? as f64));
        (entries.collect::<Option<Vec<_>>>()).map_or(1.0, |it| disagreement(&it))
    }

    /// Whether both rest on the very same counts, as most of two ranks' do.
    pub(crate) fn shares_runs_with(&self, other: &Counted) -> bool {
        let place = |run: &Option<&FunctionCounts>| run.map(std::ptr::from_ref);
        !self.runs.is_empty() && self.runs.iter().map(place).eq(other.runs.iter().map(place))
    }

    /// The instructions that ran, in ranges that may overlap.
    pub(crate) fn ran(&self) -> impl Iterator<Item = Range<usize>> {
        let runs = self.runs.iter().flatten();
        let counted = runs.flat_map(|run| ranges(self.function, run).filter(|it| it.1 > 0));
        let blocks = self
            .estimated
            .iter()
            .flat_map(|it| it.blocks.iter().cloned());
        let estimated = blocks.filter(|block| self.executions(block.start) > 0.0);
        counted.map(|it| it.0).chain(estimated)
    }

    /// Where counts are estimated: the samples on which those of some sorted instructions rest.
    pub(crate) fn samples_behind(&self, indices: &[usize]) -> Option<f64> {
        let Estimated {
            blocks, per_sample, ..
        } = self.estimated.as_deref()?;
        let block_of = |&index: &usize| blocks.partition_point(|block| block.end <= index);
        let mut own: Vec<_> = indices.iter().map(block_of).collect();
        own.dedup();
        let own = own.iter().filter_map(|&block| blocks.get(block));
        let placed = own.map(|block| self.executions(block.start) * block.len() as f64);
        Some((placed.sum::<f64>() + self.unplaced) / per_sample)
    }
}

/// The instructions of each counted range, and their executions.
pub(crate) fn ranges(
    function: &Function,
    run: &FunctionCounts,
) -> impl Iterator<Item = (Range<usize>, u64)> {
    let mut index = 0;
    run.ranges.iter().map(move |range| {
        let [start, end] = [range.start, range.end].map(|address| {
            let rest = function.instructions[index..].iter();
            index += rest.take_while(|it| it.address < address).count();
            index
        });
        (start..end, range.executions)
    })
}

/// Whether counts can be expected for a function, had it run in the counting run.
pub(crate) fn is_countable(function: &Function) -> bool {
    function.kind == CodeKind::Compiled && !function.instructions.is_empty()
}

/// The instruction that an address lies in.
pub(crate) fn containing(function: &Function, address: Address) -> Option<usize> {
    let code = &function.instructions;
    let index = code
        .partition_point(|it| it.address <= address)
        .checked_sub(1)?;
    (address < code[index].end()).then_some(index)
}
