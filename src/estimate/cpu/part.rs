//! One job's part of a row: its samples, its counts, and the error that skid leaves at its edges.

use super::agreement::TOLERATED;
use super::counts::{Counted, Origin};
use super::job::{JobModel, USUAL_GHZ};
use super::noise::{Gauge, Grain, Tally, Term};
use super::{Activity, Withheld};
use crate::estimate::allowances::cpu::{SKID_CYCLES, SKID_REACH};
use crate::estimate::{By, Group};
use crate::profile::x86::X86;
use crate::profile::{Flow, Function, Site};

/// The share of its instructions from which a row counts as vectorised.
const VECTORISED: f64 = 0.125;

pub struct Part<'a, 'p> {
    pub job: &'a JobModel<'p>,
    function: &'a Function,
    group: &'a Group<'a>,
    /// The positions of the row's instructions in the function.
    pub indices: &'a [usize],
    pub counted: Option<&'a Counted>,
    pub tally: Tally,
}

impl<'a, 'p> Part<'a, 'p> {
    pub fn new(
        job: &'a JobModel<'p>,
        function: &'a Function,
        group: &'a Group,
        indices: &'a [usize],
    ) -> Self {
        let mut part = Part {
            job,
            function,
            group,
            indices,
            counted: job.counts.of(group.function),
            tally: Tally::default(),
        };
        part.tally = Tally::sum(part.sites().filter_map(|site| job.tallies.cell(site)));
        part
    }

    fn sites(&self) -> impl Iterator<Item = Site> {
        let function = self.group.function;
        self.group
            .addresses
            .iter()
            .map(move |&address| Site { function, address })
    }

    fn site(&self, index: usize) -> Site {
        Site {
            function: self.group.function,
            address: self.function.instructions[index].address,
        }
    }

    pub fn x86(&self, site: Site) -> X86 {
        self.function
            .instruction(site.address)
            .map(X86::of)
            .unwrap_or_default()
    }

    pub fn samples_where(&self, wanted: impl Fn(Site) -> bool) -> f64 {
        if self.tally.samples == 0 {
            return 0.0;
        }
        let cells = self
            .sites()
            .filter_map(|site| Some((site, self.job.tallies.cell(site)?)));
        let chosen = cells.filter(|&(site, _)| wanted(site));
        chosen.map(|(_, cell)| cell.samples as f64).sum()
    }

    pub fn is_exact(&self) -> bool {
        let is_steady = self.counted.is_some_and(|counted| counted.spread == 0.0);
        self.job.counts.origin == Origin::Counted && is_steady
    }

    pub fn instructions(&self) -> Option<f64> {
        let counted = self.counted?;
        let placed = self.indices.iter().map(|&index| counted.executions(index));
        let is_all = self.group.by == By::Function || self.function.instructions.is_empty();
        Some(placed.sum::<f64>() + if is_all { counted.unplaced } else { 0.0 })
    }

    pub fn withheld(&self) -> Option<Withheld> {
        if !self.job.counts.are_counted() || self.job.runs.is_empty() {
            return None;
        }
        let agreement = &self.job.agreement;
        if self.has_much(|site| self.job.activity(site) == Some(Activity::Spin)) {
            Some(Withheld::BusyWaiting)
        } else if self.has_much(|site| agreement.withheld_at(site) == Some(Withheld::Deadline)) {
            Some(Withheld::Deadline)
        } else {
            agreement.withheld(self.group.function)
        }
    }

    fn has_much(&self, wanted: impl Fn(Site) -> bool) -> bool {
        let chosen = self.indices.iter().filter(|&&it| wanted(self.site(it)));
        let executions = chosen.filter_map(|&it| Some(self.counted?.executions(it)));
        executions.sum::<f64>() > TOLERATED * self.instructions().unwrap_or(0.0)
            || self.samples_where(wanted) > TOLERATED * self.tally.samples as f64
    }

    pub fn measure(&self, gauge: &'a Option<Gauge>) -> Option<Term<'a>> {
        let gauge = gauge.as_ref()?;
        let grain = match self.group.by {
            By::Function | By::Loop => Grain::Coarse,
            By::Line | By::CallingLine | By::Instruction => Grain::Fine,
        };
        let (loss, gain) = match self.group.by {
            By::Function => [self.skid_at_entry(); 2].into(),
            By::Loop => (0.0, 0.0),
            _ => self.skid_at_edges(),
        };
        let ambiguous = self.job.tallies.ambiguities.of(self.sites());
        let [loss, gain] = [loss, gain].map(|it: f64| it.hypot(ambiguous) * gauge.quantum());
        let measured = gauge.measure(&self.tally, grain);
        Some((gauge, measured.allowing(loss, gain)))
    }

    /// The samples that [`SKID_CYCLES`] on each of some executions come to.
    fn slipping_samples(&self, executions: f64) -> f64 {
        let from_time = || Some(self.job.nanoseconds.as_ref()?.quantum() * USUAL_GHZ);
        let per_sample = self
            .job
            .cycles
            .as_ref()
            .map(Gauge::quantum)
            .or_else(from_time);
        per_sample.map_or(0.0, |cycles| SKID_CYCLES * executions / cycles.max(1.0))
    }

    /// The samples that a function may have lost to its callers, or gained from them.
    fn skid_at_entry(&self) -> f64 {
        let Some(counted) = self.counted else {
            return 0.0;
        };
        let recursive = |&&index: &&usize| {
            self.function.instructions[index].flow == Flow::Call(Some(self.function.entry))
        };
        let recursions = self.indices.iter().filter(recursive);
        let recursions: f64 = recursions.map(|&index| counted.executions(index)).sum();
        let calls = counted.calls(self.function).unwrap_or(0.0);
        self.slipping_samples((calls - recursions).max(0.0))
    }

    /// The samples that the row may have wrongly got or missed: those that slip across the edges
    /// of each stretch of its instructions. A stretch cannot have got more than it has, nor missed
    /// more than its neighbours have.
    fn skid_at_edges(&self) -> (f64, f64) {
        let samples = |index| {
            self.job
                .tallies
                .cell(self.site(index))
                .map_or(0.0, |it| it.samples as f64)
        };
        let (mut loss, mut gain) = (0.0_f64, 0.0_f64);
        for stretch in self.indices.chunk_by(|&a, &b| a + 1 == b) {
            let (first, after) = (stretch[0], stretch[stretch.len() - 1] + 1);
            let crossings = self
                .counted
                .map(|it| it.executions(first).max(it.executions(after - 1)));
            let slipping = self.slipping_samples(crossings.unwrap_or(0.0));
            let end = (after + SKID_REACH).min(self.function.instructions.len());
            let near = (first.saturating_sub(SKID_REACH)..first).chain(after..end);
            let others = near.filter(|index| self.indices.binary_search(index).is_err());
            loss = loss.hypot(slipping.min((first..after).map(samples).sum()));
            gain = gain.hypot(slipping.min(others.map(samples).sum()));
        }
        (loss, gain)
    }

    pub fn inclusive(&self) -> Option<Term<'a>> {
        if self.group.by != By::Function || !self.job.tallies.has_stacks {
            return None;
        }
        let gauge = self.job.nanoseconds.as_ref()?;
        let slipping = self.skid_at_entry() * gauge.quantum();
        let inclusive = self.job.inclusive();
        let measured = inclusive.measure(self.group.function, self.function, gauge);
        Some((gauge, measured.allowing(slipping, slipping)))
    }

    pub fn mispredict_ns(&self) -> Option<f64> {
        let inferred = Tally::sum(self.sites().filter_map(|it| self.job.tallies.inferred(it)));
        let gauge = self
            .job
            .nanoseconds
            .as_ref()
            .filter(|_| inferred.samples > 0)?;
        Some(gauge.value(&inferred))
    }

    /// The widest vectors, if a notable share of the row's instructions computes on vectors.
    pub fn vector_bits(&self) -> Option<u16> {
        let (mut all, mut vector, mut widest) = (0.0, 0.0, 0);
        for &index in self.indices {
            let executions = self.counted.map_or(1.0, |it| it.executions(index));
            let bits = X86::of(&self.function.instructions[index]).vector_bits;
            all += executions;
            if bits > 0 && executions > 0.0 {
                vector += executions;
                widest = widest.max(bits);
            }
        }
        (widest > 0 && vector >= VECTORISED * all).then_some(widest)
    }
}
