//! One job's part of a row: its samples, its counts, and the error that skid leaves at its edges.

use std::borrow::Cow;

use super::agreement::TOLERATED;
use super::beneath::Beneath;
use super::counts::{Counted, Origin};
use super::enclosing::Enclosing;
use super::job::{JobModel, USUAL_GHZ};
use super::noise::{Gauge, Grain, Tally, Term};
use super::slips::Slips;
use super::stacks::is_mostly_steady;
use super::work::mean_error;
use super::{Activity, Withheld};
use crate::estimate::allowances::cpu::{
    OVERLAP_CYCLES, OVERLAP_REACH, SKID_CYCLES, UNSAMPLED_SHARE,
};
use crate::estimate::interval::{HalfWidth, allowance};
use crate::estimate::{By, Group};
use crate::profile::x86::X86;
use crate::profile::{Flow, Function, Site};

/// The share of its instructions from which a row counts as vectorised.
const VECTORISED: f64 = 0.125;

pub(crate) struct Part<'a, 'p> {
    pub job: &'a JobModel<'p>,
    function: &'a Function,
    group: &'a Group<'a>,
    /// The positions of the row's instructions in the function.
    pub indices: &'a [usize],
    pub counted: Option<&'a Counted<'a>>,
    pub tally: Tally,
    pub instructions: Option<f64>,
    /// The row's instructions that were given samples.
    cells: Vec<(Site, &'a Tally)>,
    /// The samples that it may have wrongly got, and missed, by skid.
    skid: (f64, f64),
    /// By how many samples it may be off, where several instructions could have caused them.
    ambiguous: f64,
    /// Whether the code that it calls did other work in the counting run.
    has_unsteady_callees: bool,
    enclosing: Option<Enclosing>,
}

impl<'a, 'p> Part<'a, 'p> {
    pub(crate) fn new(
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
            instructions: None,
            cells: Vec::new(),
            skid: (0.0, 0.0),
            ambiguous: 0.0,
            has_unsteady_callees: false,
            enclosing: None,
        };
        // Most code ran and drew no sample.
        let is_sampled = job.tallies.is_sampled(group.function);
        if is_sampled {
            let cell = |site| Some((site, job.tallies.cell(site)?));
            part.cells = match group.by {
                By::Function => {
                    let cells = job.tallies.cells_of(group.function);
                    cells
                        .map(|(address, tally)| (group.function.at(address), tally))
                        .collect()
                }
                _ => part.sites().filter_map(cell).collect(),
            };
            part.tally = Tally::sum(part.cells.iter().map(|it| it.1));
        }
        part.instructions = part.counted.map(|counted| match group.by {
            By::Function => counted.instructions,
            _ if function.instructions.is_empty() => counted.unplaced,
            _ => part.executions_where(|_| true),
        });
        part.skid = match group.by {
            By::Function => [part.skid_at_entry(); 2].into(),
            By::Line | By::CallingLine | By::OwnLine | By::Instruction if is_sampled => {
                part.enclosing = part.enclosing_loop();
                part.skid_at_edges().unwrap_or_default()
            }
            _ => (0.0, 0.0),
        };
        part.skid.1 = part.skid.1.max(part.overlap().unwrap_or(0.0));
        part.ambiguous = job.tallies.ambiguities.of(group.function, group.addresses);
        part
    }

    /// Adds the samples beneath its calls. Those whose stack stops short may be its own too.
    pub(crate) fn with_callees(mut self, beneath: &Beneath) -> Self {
        let addresses = self.group.addresses.iter().map(|it| it.0);
        if let Some(callees) = beneath.at(self.group.function, addresses) {
            self.tally += &callees.all;
            self.enclosing = None;
            // Counts from the timing runs are of the very work that was timed.
            self.has_unsteady_callees = self.counted.is_some_and(|it| it.work.is_none())
                && !self.job.counts.confirmed.contains(&self.group.function)
                && !is_mostly_steady(callees.unsteady, self.tally.samples);
        }
        let calls =
            |&index: &usize| matches!(self.function.instructions[index].flow, Flow::Call(_));
        self.skid.1 += beneath.cut as f64 * f64::from(self.indices.iter().any(calls));
        self
    }

    fn sites(&self) -> impl Iterator<Item = Site> {
        let addresses = self.group.addresses.iter();
        addresses.map(|&address| self.group.function.at(address))
    }

    fn site(&self, index: usize) -> Site {
        let address = self.function.instructions[index].address;
        self.group.function.at(address)
    }

    pub(crate) fn samples_where(&self, wanted: impl Fn(Site) -> bool) -> f64 {
        let chosen = self.cells.iter().filter(|it| wanted(it.0));
        chosen.fold(0.0, |sum, (_, cell)| sum + cell.samples as f64)
    }

    /// The executions of some of its instructions, added up.
    fn executions_where(&self, wanted: impl Fn(usize) -> bool) -> f64 {
        let chosen = self.indices.iter().filter(|&&index| wanted(index));
        let executions = chosen.filter_map(|&index| Some(self.counted?.executions(index)));
        executions.fold(0.0, |sum, more| sum + more)
    }

    /// Those of its instructions whose number depends on speed.
    pub(crate) fn speed_dependent(&self) -> Option<f64> {
        let (pacing, counted) = (self.job.pacing.as_ref()?, self.counted?);
        let paced = pacing.function(self.group.function).into_iter();
        let each = paced.flat_map(|it| self.indices.iter().map(|&at| it.executions(counted, at)));
        // Whole numbers, so that every kind of row adds up to the same.
        Some(each.fold(0.0, |sum, more| sum + more.round()))
    }

    /// The most samples that it may have wrongly got or missed.
    pub(crate) fn slipping(&self) -> f64 {
        self.skid.0.max(self.skid.1).hypot(self.ambiguous)
    }

    pub(crate) fn is_exact(&self) -> bool {
        let is_steady = self
            .counted
            .is_some_and(|it| it.spread == 0.0 && it.work.is_none());
        self.job.counts.origin == Origin::Counted && is_steady
    }

    pub(crate) fn withheld(&self) -> Option<Withheld> {
        if self.counted.is_some() && self.unplaced_samples() > TOLERATED * self.tally.samples as f64
        {
            return Some(Withheld::Unplaced);
        }
        let is_measured = self.counted.is_some_and(|it| it.work.is_some());
        let is_compared =
            !is_measured && self.job.counts.are_counted() && !self.job.runs.is_empty();
        let spins = is_compared
            && self.job.may_spin(self.group.function)
            && self.has_much(|site| self.job.activity(site) == Some(Activity::Spin));
        (spins.then_some(Withheld::BusyWaiting))
            .or(self.job.agreement.withheld(self.group.function))
            .or(self.has_unsteady_callees.then_some(Withheld::RunsDiffer))
    }

    fn has_much(&self, wanted: impl Fn(Site) -> bool) -> bool {
        self.executions_where(|it| wanted(self.site(it)))
            > TOLERATED * self.instructions.unwrap_or(0.0)
            || self.samples_where(wanted) > TOLERATED * self.tally.samples as f64
    }

    /// The error of exact counts that the timing runs did not quite bear out.
    pub(crate) fn discrepancy(&self) -> Option<HalfWidth> {
        Some(allowance(self.counted?.discrepancy)).filter(|it| it.total() > 0.0)
    }

    /// The error of a measured count at one of its instructions, on a logarithmic scale.
    fn error_at(&self, index: usize) -> Option<HalfWidth> {
        let address = self.function.instructions.get(index)?.address;
        self.counted?.work.as_ref()?.error_at(address)
    }

    /// That of its instructions.
    pub(crate) fn instructions_error(&self) -> Option<HalfWidth> {
        let counted = self.counted.filter(|it| it.work.is_some())?;
        let each = self
            .indices
            .iter()
            .filter_map(|&it| Some((self.error_at(it)?, counted.executions(it))));
        Some(mean_error(each)? + self.unseen_error(counted))
    }

    /// For the part of its time that is in instructions to which no burst came.
    fn unseen_error(&self, counted: &Counted) -> HalfWidth {
        let index = |site: Site| self.function.index_of(site.address);
        let unseen =
            self.samples_where(|site| index(site).is_none_or(|it| counted.executions(it) == 0.0));
        allowance(-(-unseen / (self.tally.samples as f64 + 1.0)).ln_1p())
    }

    /// That of its executions, which are those of its entry, or of one of its instructions.
    pub(crate) fn executions_error(&self) -> Option<HalfWidth> {
        let (counted, executions) = (
            self.counted.filter(|it| it.work.is_some())?,
            self.group.executions?,
        );
        if self.group.by == By::Function {
            return Some(
                self.error_at(0)? * (counted.executions(0) / executions.max(1.0)).max(1.0),
            );
        }
        let distance = |&&index: &&usize| (counted.executions(index) - executions).abs();
        let nearest = self
            .indices
            .iter()
            .min_by(|a, b| distance(a).total_cmp(&distance(b)));
        let error = self.error_at(*nearest?)?;
        Some(if self.group.by == By::Loop {
            error
        } else {
            error + self.unseen_error(counted)
        })
    }

    /// Its time, or with `in_cycles` its cycles, for the work that its counts stand for.
    pub(crate) fn measure_for_counts(&self, in_cycles: bool) -> Option<Term<'a>> {
        match &self.job.levelled {
            Some(gauges) => self.measure_as(&gauges[usize::from(in_cycles)], |tally| {
                Cow::Owned(self.job.level(self.group.function, tally))
            }),
            None => self.measure(if in_cycles {
                &self.job.cycles
            } else {
                &self.job.nanoseconds
            }),
        }
    }

    pub(crate) fn measure(&self, gauge: &'a Option<Gauge>) -> Option<Term<'a>> {
        self.measure_as(gauge, |tally| Cow::Borrowed(tally))
    }

    fn measure_as(
        &self,
        gauge: &'a Option<Gauge>,
        levelled: impl Fn(&Tally) -> Cow<Tally>,
    ) -> Option<Term<'a>> {
        let gauge = gauge.as_ref()?;
        let grain = match self.group.by {
            By::Function | By::Loop | By::File | By::Module => Grain::Coarse,
            By::OwnLine if self.samples_where(|_| true) < self.tally.samples as f64 / 2.0 => {
                Grain::Coarse
            }
            _ => Grain::Fine,
        };
        let [loss, gain] =
            [self.skid.0, self.skid.1].map(|it| it.hypot(self.ambiguous) * gauge.quantum());
        let unseen = (self.missed_samples() + self.unplaced_samples()) * gauge.quantum();
        let own = gauge.measure(&levelled(&self.tally), grain);
        let Some(enclosing) = &self.enclosing else {
            return Some((gauge, own.allowing(loss, gain + unseen)));
        };
        let whole = gauge.measure(&levelled(&enclosing.tally), Grain::Coarse);
        let own = enclosing.narrowed(own, whole, gauge.quantum());
        let most = whole.allowing(0.0, unseen).high;
        Some((gauge, own.allowing(loss, gain + unseen).at_most(most)))
    }

    /// Any row may have been due all that were missed. Unless those are many, only the bound of a
    /// function without samples says so, since it may have run in none but the missed threads.
    fn missed_samples(&self) -> f64 {
        let missed = self.job.missed_samples();
        let is_unseen = self.group.by == By::Function && self.tally.samples == 0;
        match is_unseen || missed > UNSAMPLED_SHARE * self.job.total.samples as f64 {
            true => missed,
            false => 0.0,
        }
    }

    /// Its samples that may or may not be in the calls that `--within` keeps.
    fn unplaced_samples(&self) -> f64 {
        let is_own = |site: Site| {
            self.group.by == By::Function || self.group.addresses.contains(&site.address)
        };
        let narrowing = self.job.narrowing.as_ref();
        narrowing.map_or(0.0, |it| it.unplaced_in(self.group.function, is_own))
    }

    /// The samples that so many cycles in each run come to.
    fn samples_in(&self, cycles: f64) -> f64 {
        let from_time = || Some(self.job.nanoseconds.as_ref()?.quantum() * USUAL_GHZ);
        let from_cycles = self.job.cycles.as_ref().map(Gauge::quantum);
        let per_sample = from_cycles.or_else(from_time);
        per_sample.map_or(0.0, |it| cycles / it.max(1.0))
    }

    /// The samples that a function may have lost to its callers, or gained from them.
    fn skid_at_entry(&self) -> f64 {
        let Some(counted) = self.counted else {
            return 0.0;
        };
        let recursive = Flow::Call(Some(self.function.entry));
        let recursions = self
            .function
            .landmarks()
            .filter(|it| it.1.flow == recursive);
        let recursions: f64 = recursions.map(|it| counted.executions(it.0)).sum();
        let calls = counted.calls().unwrap_or(0.0);
        self.samples_in(SKID_CYCLES * (calls - recursions).max(0.0))
    }

    /// The samples that it may lack because a function starts while its caller's work is still
    /// retiring. That shows as first instructions that are cheaper than the rest, and it hides only
    /// latency: code that issues in every cycle would have had to share the core.
    fn overlap(&self) -> Option<f64> {
        let (counted, tallies) = (self.counted?, &self.job.tallies);
        self.indices
            .first()
            .filter(|&&it| it < OVERLAP_REACH && self.tally.samples > 0)?;
        let per_cycle = self.samples_in(1.0);
        let each = tallies.of_function(self.group.function).samples as f64 / counted.instructions;
        let each = (each > per_cycle).then(|| each.min(OVERLAP_CYCLES * per_cycle))?;
        let first = 0..OVERLAP_REACH.min(self.function.instructions.len());
        let lacking = first.map(|it| {
            let due = each * counted.executions(it).min(counted.executions(0));
            (it, due - tallies.samples_at(self.site(it)))
        });
        let lacking = lacking.take_while(|it| it.1 > 0.0);
        Some(
            lacking
                .filter(|it| self.indices.contains(&it.0))
                .map(|it| it.1)
                .sum(),
        )
    }

    fn skid_at_edges(&self) -> Option<(f64, f64)> {
        let slips = Slips {
            row: self.indices,
            counted: self.counted?,
            dataflow: self.job.tallies.dataflow.get(&self.group.function),
            samples_per_cycle: self.samples_in(1.0),
            samples_at: |index| self.job.tallies.samples_at(self.site(index)),
        };
        Some(slips.loss_and_gain())
    }

    /// The innermost that holds all of the row's samples, if it can narrow the row's interval.
    fn enclosing_loop(&self) -> Option<Enclosing> {
        let (tallies, per_cycle) = (&self.job.tallies, self.samples_in(1.0));
        let dataflow = tallies.dataflow.get(&self.group.function);
        let loops = &dataflow.filter(|_| self.tally.samples > 0)?.loops;
        let index = |cell: &(Site, _)| self.function.index_of(cell.0.address);
        let sampled: Vec<_> = self.cells.iter().map(index).collect::<Option<_>>()?;
        let hot = (loops.iter()).rfind(|hot| sampled.iter().all(|&it| hot.shape.contains(it)))?;
        let has_most = self.tally.samples as f64 > hot.cycles * per_cycle / 2.0;
        let cells = hot
            .shape
            .in_order()
            .filter_map(|it| tallies.cell(self.site(it)));
        (has_most || hot.rest.is_some())
            .then(|| Enclosing::new(hot, Tally::sum(cells), self.indices, per_cycle))
    }

    pub(crate) fn inclusive(&self) -> Option<Term<'a>> {
        if self.group.by != By::Function || !self.job.tallies.has_stacks {
            return None;
        }
        let gauge = self.job.nanoseconds.as_ref()?;
        let slipping = self.skid.0 * gauge.quantum();
        let inclusive = self.job.inclusive();
        let measured = inclusive.measure(self.group.function, self.function, gauge);
        let unplaced = self.job.unplaced_samples() * gauge.quantum();
        Some((gauge, measured.allowing(slipping, slipping + unplaced)))
    }

    pub(crate) fn mispredict_ns(&self) -> Option<f64> {
        let sites = self.cells.iter().map(|cell| cell.0);
        let inferred = Tally::sum(sites.filter_map(|it| self.job.tallies.inferred(it)));
        (inferred.samples > 0).then(|| self.job.ns(&inferred))?
    }

    /// The widest vectors, if a notable share of the row's instructions computes on vectors.
    pub(crate) fn vector_bits(&self) -> Option<u16> {
        let bits = |index: usize| X86::of(&self.function.instructions[index]).vector_bits;
        let executions = |&index: &usize| self.counted.map_or(1.0, |it| it.executions(index));
        let mut candidates = Cow::from(self.indices);
        if self.group.by == By::Function {
            let landmarks = self.function.landmarks().map(|(index, _)| index);
            let ran = landmarks.filter(|index| self.indices.binary_search(index).is_ok());
            candidates = ran.collect();
        }
        let vectors = candidates
            .iter()
            .filter(|&it| bits(*it) > 0 && executions(it) > 0.0);
        let widest = vectors.clone().map(|&it| bits(it)).max()?;
        let all = self.instructions.unwrap_or(self.indices.len() as f64);
        (vectors.map(executions).sum::<f64>() >= VECTORISED * all).then_some(widest)
    }
}
