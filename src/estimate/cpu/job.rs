//! Everything that is worked out once for a job: which runs to use, and what they showed.

use std::sync::OnceLock;

use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::{Activities, Activity};
use super::agreement::{Agreement, TOLERATED};
use super::beneath::Beneath;
use super::calls::{self, Targets};
use super::counts::{Counted, Counts, Origin};
use super::interpreted::Interpreted;
use super::noise::{Calibration, Gauge, Tally};
use super::pacing::Pacing;
use super::skid::Landed;
use super::stacks::Inclusive;
use super::tallies::{Purpose, Tallies};
use super::traits::AllTraits;
use super::within::Narrowing;
use super::work::Work;
use crate::estimate::allowances::cpu::{
    INTERRUPT_COST, KERNEL_ENTRIES, UNSAMPLED_NS, UNSAMPLED_SHARE,
};
use crate::estimate::spread::mean;
use crate::estimate::{Job, Selection};
use crate::profile::cpu_timing::{CpuTiming, SampleSource, Samples, Thread};
use crate::profile::x86::{Role, X86};
use crate::profile::{FunctionId, Profile, Run, Site};

/// Stands in where the core clock was not measured, for figures that need only its magnitude.
pub(crate) const USUAL_GHZ: f64 = 3.0;

/// A timing run, with the part of it that is selected.
pub(crate) struct TimedRun<'p> {
    pub run: &'p Run,
    pub timing: &'p CpuTiming,
    pub selection: Selection,
}

pub(crate) struct JobModel<'p> {
    pub profile: &'p Profile,
    pub runs: Vec<TimedRun<'p>>,
    /// Runs that observed another part of the program's life than these, and were left out.
    pub other_spans: Vec<&'p Run>,
    pub counts: Counts<'p>,
    /// Where the program was counted more than once: all those counts, for their spread.
    pub recounts: Option<Counts<'p>>,
    pub interpreted: Interpreted<'p>,
    /// The most CPU time that a counting run took.
    pub counting_ns: Option<f64>,
    pub landed: Landed,
    pub targets: Targets<'p>,
    pub tallies: Tallies,
    pub total: Tally,
    pub nanoseconds: Option<Gauge>,
    pub cycles: Option<Gauge>,
    /// The same two for times that are levelled to equal work, where several runs differ in it.
    pub levelled: Option<[Option<Gauge>; 2]>,
    pub agreement: Agreement,
    missed_samples: f64,
    pub narrowing: Option<Narrowing<'p>>,
    functions: FxHashMap<FunctionId, Activities<'p>>,
    /// `None` without a counting run.
    pub pacing: Option<Pacing>,
    inclusive: OnceLock<Inclusive>,
    pub beneath: OnceLock<Beneath>,
    calls: OnceLock<FxHashMap<(Site, FunctionId), f64>>,
}

impl<'p> TimedRun<'p> {
    pub(crate) fn is_whole(&self) -> bool {
        self.selection.process.is_none() && self.selection.thread.is_none()
    }

    pub(crate) fn selects(&self, thread: &Thread) -> bool {
        self.selection.process.is_none_or(|pid| pid == thread.pid)
            && self.selection.thread.is_none_or(|tid| tid == thread.tid)
    }

    pub(crate) fn samples(&self) -> impl Iterator<Item = &'p Samples> {
        self.timing.samples.iter().filter(|samples| {
            let thread = self.timing.threads.get(samples.thread as usize);
            samples.count > 0 && (self.is_whole() || thread.is_some_and(|it| self.selects(it)))
        })
    }

    pub(crate) fn has_stacks(&self) -> bool {
        let mut samples = self.timing.samples.iter();
        samples.any(|samples| samples.caller.is_some() || samples.stack_complete)
    }

    /// All of the run's samples, selected or not.
    pub(crate) fn sample_count(&self) -> f64 {
        self.timing.samples.iter().map(|it| it.count as f64).sum()
    }

    pub(crate) fn weight(&self) -> f64 {
        self.timing.samples.iter().map(|it| it.weight as f64).sum()
    }

    /// The time that the interrupts added to the run.
    pub(crate) fn interrupts_ns(&self) -> Option<f64> {
        Some(self.timing.interrupt_cost_ns? * self.sample_count())
    }

    fn ns_per_weight(&self) -> Option<f64> {
        self.timing
            .ns_per_weight
            .filter(|&ns| ns.is_normal() && ns > 0.0)
    }

    fn cycles_per_weight(&self, usual_ghz: Option<f64>) -> Option<f64> {
        let ghz = self.timing.clock.map(|clock| clock.ghz).or(usual_ghz);
        match self.timing.source {
            SampleSource::Cycles { .. } => Some(1.0),
            _ => Some(self.ns_per_weight()? * ghz?),
        }
    }

    /// The user time that the kernel accounted, and the part of it that samples account for.
    fn user_and_sampled_ns(&self) -> Option<(f64, f64)> {
        let user = self.run.end.as_ref()?.user.as_f64();
        let sampled = self.weight() * self.ns_per_weight()? + self.interrupts_ns().unwrap_or(0.0);
        self.run.start.span.is_none().then_some((user, sampled))
    }
}

impl<'p> JobModel<'p> {
    /// `None` when the job has nothing of the CPU, or not the selected process or thread.
    pub(crate) fn new(
        profile: &'p Profile,
        job: &Job<'p>,
        selection: &Selection,
        traits: &AllTraits,
    ) -> Option<Self> {
        let observed = job.runs.iter().copied().filter(|run| run.observes_cpu());
        let span = observed.clone().next()?.start.span;
        // A span is set by the clock, so it holds other work in a counting run, which is slower.
        let (used, other_spans): (Vec<&Run>, Vec<&Run>) = observed.partition(|run| {
            run.start.span == span && (run.cpu_timing.is_some() || span.is_none())
        });
        let runs = timed_runs(&used, selection);
        let mut narrowing = Narrowing::of(profile, &used);
        let every = used
            .iter()
            .flat_map(|run| run.cpu_counts.iter().chain(&run.cpu_recount));
        let every = Vec::from_iter(every.filter(|it| it.complete));
        let recounts =
            (every.len() > 1 && !runs.is_empty()).then(|| Counts::counted(profile, &every));
        let is_whole = selection.process.or(selection.thread).is_none();
        let interpreted = Interpreted::of(if is_whole { &used } else { &[] });
        // Python's lines have counts of their own, which a vague measurement would only disturb.
        let disputing = recounts.as_ref().filter(|_| !interpreted.is_counted());
        let mut counts = match is_whole {
            true => counts(profile, &used, &runs, narrowing.as_ref(), disputing),
            false => runs.first().map(|_| Counts::default())?,
        };
        let counting = used.iter().filter(|run| run.cpu_counts.is_some());
        let counting_ns = counting.filter_map(|run| cpu_ns(run)).reduce(f64::max);
        let mut landed = landed(&runs);
        let callers = runs.iter().flat_map(|it| it.run.stacks.sites());
        let seen = callers
            .map(|site| site.function)
            .chain(landed.keys().copied())
            .chain(narrowing.iter().flat_map(|it| it.matching.iter().copied()));
        let ids = seen.chain(counts.iter().map(|(id, _)| id)).collect();
        let targets = Targets::among(profile, &counts, ids);
        let tallies = Tallies::new(
            profile,
            &runs,
            &counts,
            &landed,
            &targets,
            narrowing.as_mut(),
        );
        if let Some(narrowing) = &mut narrowing {
            (counts, landed) = (narrowing.counts(counts), tallies.as_landed());
        }
        let mut model = JobModel {
            profile,
            total: Tally::sum(tallies.cells().map(|(_, tally)| tally)),
            functions: functions(profile, traits, &counts, &tallies),
            missed_samples: missed_samples(&runs),
            runs,
            other_spans,
            counts,
            recounts,
            interpreted,
            counting_ns,
            landed,
            targets,
            tallies,
            nanoseconds: None,
            cycles: None,
            levelled: None,
            agreement: Agreement::default(),
            narrowing,
            pacing: None,
            inclusive: OnceLock::new(),
            beneath: OnceLock::new(),
            calls: OnceLock::new(),
        };
        model.calibrate();
        model.agreement = Agreement::of(&model);
        model.pacing = model
            .counts
            .are_counted()
            .then(|| Pacing::of(&model, traits));
        Some(model)
    }

    fn calibrate(&mut self) {
        let clocks: Vec<_> = self.runs.iter().filter_map(|it| it.timing.clock).collect();
        let speeds: Vec<_> = clocks.iter().map(|clock| clock.ghz).collect();
        let ghz = (!speeds.is_empty()).then(|| mean(&speeds));
        let errors: Vec<_> = clocks.iter().map(|clock| clock.relative_error).collect();
        let counts_cycles =
            |run: &TimedRun| matches!(run.timing.source, SampleSource::Cycles { .. });
        let (ns_error, cycle_error) = match self.runs.iter().all(counts_cycles) {
            true => (mean(&errors), 0.0),
            false => (0.0, mean(&errors)),
        };
        let cells: Vec<_> = self.tallies.cells().map(|(_, tally)| tally).collect();
        let functions = Vec::from_iter(self.landed.keys().map(|&id| self.tallies.of_function(id)));
        let rows = [&cells[..], &functions.iter().collect::<Vec<_>>()];
        let gauges = |total: &Tally, rows: [&[&Tally]; 2]| {
            let nanoseconds = self.calibration(TimedRun::ns_per_weight, ns_error);
            let cycles = self.calibration(|run| run.cycles_per_weight(ghz), cycle_error);
            [nanoseconds, cycles].map(|it| Some(Gauge::new(it?, total, rows)))
        };
        let is_known = |(id, counted): &(FunctionId, &Counted)| {
            counted.work.is_some() || self.counts.confirmed.contains(id)
        };
        let known = self
            .counts
            .iter()
            .filter(is_known)
            .filter(|it| self.tallies.is_sampled(it.0));
        let levelled =
            Vec::from_iter(known.map(|(id, _)| self.level(id, &self.tallies.of_function(id))));
        let each = Vec::from_iter(&levelled);
        let differs = self.runs.len() > 1 && self.counts.iter().any(|it| it.1.work.is_some());
        let of_levelled =
            (differs && !each.is_empty()).then(|| gauges(&Tally::sum(&levelled), [&each, &each]));
        [self.nanoseconds, self.cycles] = gauges(&self.total, rows);
        self.levelled = of_levelled;
    }

    /// Some samples of a function as they would be if every run had done the mean run's work.
    pub(crate) fn level(&self, function: FunctionId, tally: &Tally) -> Tally {
        let work = self.counts.of(function).and_then(|it| it.work.as_ref());
        work.map_or_else(|| tally.clone(), |work| tally.levelled(&work.levels()))
    }

    fn calibration(
        &self,
        per_weight: impl Fn(&TimedRun<'p>) -> Option<f64>,
        clock_error: f64,
    ) -> Option<Calibration> {
        let first = self.runs.first()?;
        let per_weight: Vec<_> = self.runs.iter().map(per_weight).collect::<Option<_>>()?;
        let sum = |of: &dyn Fn(&TimedRun) -> f64| self.runs.iter().map(of).sum::<f64>();
        let (samples, weight) = (sum(&|run| run.sample_count()), sum(&|run| run.weight()));
        let per_sample = if samples > 0.0 {
            mean(&per_weight) * weight / samples
        } else {
            cpu_ns(first.run)? * per_weight[0] / first.ns_per_weight()?
        };
        if per_sample <= 0.0 {
            return None;
        }
        let sampled_ns = sum(&|run| run.weight() * run.ns_per_weight().unwrap_or(0.0));
        let interrupts = sum(&|run| run.interrupts_ns().unwrap_or(0.0)) / sampled_ns.max(1.0);
        let unsampled = self.unsampled_share().unwrap_or(0.0);
        Some(Calibration {
            per_weight,
            error: clock_error
                .hypot(INTERRUPT_COST * interrupts.min(1.0))
                .hypot(KERNEL_ENTRIES * self.busy_system_share()),
            shortfall: unsampled / (1.0 - unsampled),
            per_sample,
        })
    }

    /// The share of system time, if a timer's samples show that the program keeps entering the kernel.
    fn busy_system_share(&self) -> f64 {
        const LEAST_SHARE: f64 = 0.02;
        const FEWEST_SAMPLES: f64 = 50.0;
        let enters = |site| {
            self.profile
                .instruction(site)
                .is_some_and(|it| X86::of(it).role == Role::SystemCall)
        };
        let entries = self.tallies.cells().filter(|it| enters(it.0));
        let entries: f64 = entries.map(|it| it.1.samples as f64).sum();
        let timed = self
            .runs
            .iter()
            .filter(|it| it.timing.source == SampleSource::Timer);
        let ends = timed.filter_map(|it| it.run.end.as_ref());
        let (system, user) = ends.fold((0.0, 1.0), |sum, it| {
            (sum.0 + it.system.as_f64(), sum.1 + it.user.as_f64())
        });
        let is_busy = entries > FEWEST_SAMPLES.max(LEAST_SHARE * self.total.samples as f64);
        system / (system + user) * f64::from(is_busy)
    }

    /// The share of user time that drew no samples, if it is more than the kernel's accounting
    /// could be off by.
    fn unsampled_share(&self) -> Option<f64> {
        let pairs = self.runs.iter().filter_map(TimedRun::user_and_sampled_ns);
        let (user, sampled) = pairs.fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let slack = (UNSAMPLED_NS * self.runs.len() as f64).max(UNSAMPLED_SHARE * user);
        (user - sampled > slack).then(|| (1.0 - sampled / user).min(0.999))
    }

    /// The samples that short threads and unsampled cores missed, or 0 if every interval holds them.
    pub(crate) fn missed_samples(&self) -> f64 {
        self.missed_samples
    }

    /// The samples that may or may not be in the calls that `--within` keeps.
    pub(crate) fn unplaced_samples(&self) -> f64 {
        self.narrowing.as_ref().map_or(0.0, Narrowing::unplaced)
    }

    /// Whether those could distort a function's time.
    pub(crate) fn lacks_unplaced(&self, id: FunctionId) -> bool {
        let unplaced = self
            .narrowing
            .as_ref()
            .map(|it| it.unplaced_in(id, |_| true));
        unplaced.is_some_and(|it| it > TOLERATED * self.tallies.of_function(id).samples as f64)
    }

    /// The functions that ran, were given a sample, or were on a stack.
    pub(crate) fn functions(&self) -> impl Iterator<Item = FunctionId> {
        self.functions.keys().copied()
    }

    pub(crate) fn has(&self, function: FunctionId) -> bool {
        self.functions.contains_key(&function)
    }

    pub(crate) fn activity(&self, site: Site) -> Option<Activity> {
        self.functions.get(&site.function)?.at(site.address)
    }

    /// What some samples went on, with the call that they served taken into account.
    pub(crate) fn activity_for(&self, purpose @ (site, call): Purpose) -> Option<Activity> {
        let caller = call.and_then(|call| self.activity(call));
        let spin = || self.serves_spin(purpose).then_some(Activity::Spin);
        caller
            .filter(|&it| it == Activity::Profiler)
            .or_else(spin)
            .or(self.activity(site))
    }

    /// Whether some samples were in the clock or in a threading runtime, for a loop that spins.
    pub(crate) fn serves_spin(&self, (site, call): Purpose) -> bool {
        let Some(call) = call.filter(|&call| self.activity(call) == Some(Activity::Spin)) else {
            return false;
        };
        let instruction = self.profile.instruction(call);
        self.activity(site).is_some()
            || instruction.is_some_and(|it| X86::of(it).role == Role::ClockRead)
    }

    /// Whether a function ran a loop that waits on the CPU.
    pub(crate) fn spins_in(&self, function: FunctionId) -> bool {
        let counted = self.counts.of(function).filter(|_| self.may_spin(function));
        let code = &self.profile.functions[&function].instructions;
        let ran = counted.iter().flat_map(|it| it.ran().flatten());
        let mut ran = ran.map(|index| code[index].address);
        ran.any(|address| self.activity(Site { function, address }) == Some(Activity::Spin))
    }

    pub(crate) fn may_spin(&self, function: FunctionId) -> bool {
        self.functions
            .get(&function)
            .is_some_and(Activities::may_spin)
    }

    /// The time of some samples in the mean run.
    pub(crate) fn ns(&self, tally: &Tally) -> Option<f64> {
        Some(self.nanoseconds.as_ref()?.value(tally))
    }

    pub(crate) fn inclusive(&self) -> &Inclusive {
        self.inclusive.get_or_init(|| Inclusive::of(self))
    }

    /// How often each site called each function, where that was counted exactly.
    pub(crate) fn counted_calls(&self) -> &FxHashMap<(Site, FunctionId), f64> {
        self.calls.get_or_init(|| match self.counts.origin {
            Origin::Counted => calls::counted(self),
            _ => FxHashMap::default(),
        })
    }
}

pub(crate) fn cpu_ns(run: &Run) -> Option<f64> {
    let end = run.end.as_ref()?;
    Some(end.user.as_f64() + end.system.as_f64())
}

fn missed_samples(runs: &[TimedRun]) -> f64 {
    /// An interval reaches about this far above no samples at all.
    const WITHIN_INTERVALS: f64 = 4.0;
    let missed = runs.iter().filter_map(|it| it.timing.missed_samples);
    let is_notable = |&missed: &f64| missed > WITHIN_INTERVALS * runs.len() as f64;
    Some(missed.sum()).filter(is_notable).unwrap_or(0.0)
}

fn timed_runs<'p>(runs: &[&'p Run], &selection: &Selection) -> Vec<TimedRun<'p>> {
    let timed = runs.iter().filter_map(|&run| {
        let timed = TimedRun {
            run,
            timing: run.cpu_timing.as_ref()?,
            selection,
        };
        let has_selected = timed.timing.threads.iter().any(|it| timed.selects(it));
        (timed.is_whole() || has_selected).then_some(timed)
    });
    timed.collect()
}

fn counts<'p>(
    profile: &'p Profile,
    runs: &[&'p Run],
    timed: &[TimedRun<'p>],
    narrowing: Option<&Narrowing<'p>>,
    recounts: Option<&Counts>,
) -> Counts<'p> {
    let counted = Vec::from_iter(
        runs.iter()
            .filter_map(|run| Some(run.cpu_counts.as_ref()?.whole())),
    );
    let mut work = Work::of_all(profile, timed);
    let samples = match narrowing {
        Some(narrowing) => narrowing.focus(&mut work, timed),
        None => timed.iter().map(TimedRun::sample_count).sum(),
    };
    let counted = Some(counted).filter(|it| it.iter().any(|counts| !counts.functions.is_empty()));
    match counted.map(|it| Counts::counted(profile, &it)) {
        Some(mut counts) if counts.origin == Origin::Counted || work.is_empty() => {
            counts.check(profile, work, samples, recounts);
            counts
        }
        _ if timed.iter().any(|it| it.timing.measured.is_some()) => Counts::measured(profile, work),
        _ => Counts::sampled(profile, &Vec::from_iter(timed.iter().map(|it| it.timing))),
    }
}

fn landed(runs: &[TimedRun]) -> Landed {
    let mut landed = Landed::default();
    for run in runs {
        let cycles_per_weight = run.cycles_per_weight(Some(USUAL_GHZ)).unwrap_or(0.0);
        for samples in run.samples() {
            let function = landed.entry(samples.site.function).or_default();
            let landing = function.entry(samples.site.address).or_default();
            landing.samples += samples.count as f64;
            landing.cycles += samples.weight as f64 * cycles_per_weight / runs.len() as f64;
        }
    }
    landed
}

fn functions<'p>(
    profile: &'p Profile,
    traits: &AllTraits,
    counts: &Counts,
    tallies: &Tallies,
) -> FxHashMap<FunctionId, Activities<'p>> {
    let ran = counts.iter().filter(|it| it.1.instructions > 0.0);
    let mut ids: FxHashSet<_> = ran.map(|(id, _)| id).collect();
    tallies.for_each_stack(|stack, _, _| ids.extend(stack.iter().map(|site| site.function)));
    let described = |id| {
        let function = profile.functions.get(&id)?;
        let nature = traits[&id].nature;
        Some((
            id,
            Activities::of(id, function, nature, counts.of(id), tallies),
        ))
    };
    ids.into_iter().filter_map(described).collect()
}
