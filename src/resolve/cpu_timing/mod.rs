//! Turns the sampler's frames into samples by site.
//!
//! The frames are read twice, so that memory follows the code and not the length of the run.

mod behaviour;
mod bursts;
mod placer;
mod stacks;
mod stays;
mod survey;
mod threads;
mod warning;

use std::ops::Range;

use anyhow::Result;

use super::cpu_code::CpuCode;
use crate::profile::Run;
use crate::profile::cpu_timing::{CoreClock, CpuTiming, SampleSource};
use crate::recording::RunFolder;
use crate::recording::cpu::{Event, Source};
use crate::units::Nanos;
use bursts::Scaler;
use placer::{Placer, Sites, Wanted, Windows};
use survey::{Survey, Totals};
use warning::TimingWarning;

/// Shortfalls under this share are within what the intervals allow for.
const NOTABLE_SHARE: f64 = 0.03;
/// The kernel splits user from system time by ticks, so only a wide gap means missing samples.
const NOTABLE_GAP_NS: f64 = 200e6;
const LEAST_COVERAGE: f64 = 0.75;
const NOTABLE_PERIODS: f64 = 4.0;

/// The time in `gpu_windows` is cyclemap's, whichever of the program's lines was waiting for it.
pub fn resolve(
    folder: &RunFolder,
    code: &mut CpuCode,
    gpu_windows: Vec<Range<Nanos>>,
    run: &mut Run,
) -> Result<()> {
    // A run has one sampler. The indices of a second file would mean other things.
    let mut survey = Survey::default();
    folder.read(&mut run.warnings, |file, frame| {
        if file == 0 {
            survey.add(frame);
        }
    })?;
    run.warnings.append(&mut survey.warnings);
    let main_events = survey.main_events();
    let Some(event) = main_events
        .first()
        .map(|index| survey.events[index].clone())
    else {
        return Ok(());
    };
    let (threads, positions) = survey.census.close();
    let wanted = Wanted {
        main_events,
        retired_events: survey.family(survey.events_of(|source| source == Source::Instructions)),
        windows: Windows::over(survey.extent.unwrap_or_default()),
        gpu_windows,
        threads: positions,
        other_threads: threads.len() as u32 - 1,
    };
    let scaler = Scaler::new(std::mem::take(&mut survey.bursts));
    let mut placer = Placer::new(
        Sites::new(&survey, code, &mut run.warnings),
        scaler,
        &wanted,
    );
    folder.read(&mut Vec::new(), |file, frame| {
        if file == 0 {
            placer.add(frame);
        }
    })?;
    let Placer {
        stacks,
        stays,
        retired,
        scaler,
        logs,
        mut sites,
        ..
    } = placer;
    let samples;
    (samples, run.stacks) = stacks.finish();
    let mut scale = Scale {
        event: &event,
        totals: survey.totals(&wanted.main_events),
        clock: survey.clock(),
        burst_factor: 1.0,
    };
    let ns_per_weight = scale.ns_per_weight().filter(|_| survey.is_counting);
    let scaled = ns_per_weight.map(|ns| scaler.finish(ns));
    let measured = scaled.as_ref().map(|it| it.by_function(&mut sites));
    scale.burst_factor = scaled.map_or(1.0, |it| it.factor);
    let mut timing = CpuTiming {
        source: scale.source(),
        ns_per_weight: scale.ns_per_weight(),
        interrupt_cost_ns: event.interrupt_cost_ns,
        clock: scale.clock,
        windows: wanted.windows.count,
        window_length: wanted.windows.length,
        logged: logs.finish(&samples),
        samples,
        threads,
        retired: retired.into_values().collect(),
        lost_samples: scale.totals.lost,
        missed_samples: missed_samples(&scale, &survey),
        measured,
        stays: survey.watches_stays.then(|| stays.finish()),
        processor: survey.processor.clone(),
    };
    split_thread_times(&mut timing, &scale, run);
    let problems = problems(&scale, &survey, run);
    run.warnings.extend(problems.into_iter().map(Into::into));
    run.cpu_timing = Some(timing);
    Ok(())
}

/// What the main event's weights are worth.
struct Scale<'a> {
    event: &'a Event,
    totals: Totals,
    clock: Option<CoreClock>,
    /// Makes up for the work that ran in bursts, which draws no samples.
    burst_factor: f64,
}

impl Scale<'_> {
    fn source(&self) -> SampleSource {
        match self.event.source {
            Source::Timer => SampleSource::Timer,
            Source::Tracer => SampleSource::SignalTimer,
            Source::Cycles { precise } => SampleSource::Cycles { precise },
            Source::Instructions | Source::Other => SampleSource::Other(self.event.name.clone()),
        }
    }

    fn is_timer(&self) -> bool {
        matches!(self.event.source, Source::Timer | Source::Tracer)
    }

    /// The CPU time in a unit of weight.
    fn gross_ns(&self) -> Option<f64> {
        match self.event.source {
            Source::Timer | Source::Tracer => Some(1.0),
            Source::Cycles { .. } => self.clock.map(|clock| 1.0 / clock.ghz),
            Source::Instructions | Source::Other => None,
        }
    }

    fn period_ns(&self) -> Option<f64> {
        let period = self.event.period.map(|period| period as f64);
        Some(self.totals.mean_period().or(period)? * self.gross_ns()?)
    }

    /// A timer runs on through its own interrupt, so each period holds one interrupt that is not
    /// the program's time. The cycle counter stops in the kernel.
    fn ns_per_weight(&self) -> Option<f64> {
        let cost = self
            .event
            .interrupt_cost_ns
            .filter(|cost| self.is_timer() && *cost >= 0.0);
        let interrupts = cost
            .zip(self.period_ns())
            .map_or(0.0, |(cost, period)| cost / period);
        Some(
            self.gross_ns()?
                * (1.0 - interrupts.min(0.9))
                * self.totals.loss_factor()
                * self.burst_factor,
        )
    }

    /// The CPU time that `weight` stands for, with its interrupts and its share of lost samples.
    fn covered_ns(&self, weight: u64) -> Option<f64> {
        Some(weight as f64 * self.gross_ns()? * self.totals.loss_factor() * self.burst_factor)
    }

    /// The share of the kernel's user time that the samples stand for, if it is notably small.
    fn poor_coverage(&self, run: &Run) -> Option<f64> {
        let end = run.end.as_ref().filter(|_| run.start.span.is_none())?;
        let (covered, user) = (self.covered_ns(self.totals.weight)?, end.user.as_f64());
        (covered < user * LEAST_COVERAGE && covered < user - NOTABLE_GAP_NS).then(|| covered / user)
    }
}

fn split_thread_times(timing: &mut CpuTiming, scale: &Scale, run: &Run) {
    let user_share = run.end.as_ref().and_then(|end| {
        let cpu = end.user.as_f64() + end.system.as_f64();
        (cpu > 0.0).then(|| end.user.as_f64() / cpu)
    });
    let mut weights = vec![0u64; timing.threads.len()];
    for samples in &timing.samples {
        let weight = &mut weights[samples.thread as usize];
        *weight = weight.saturating_add(samples.weight);
    }
    // Where samples are missing, no thread is long enough to be split by them.
    let is_covered = scale.poor_coverage(run).is_none();
    let period_ns = scale.period_ns().filter(|_| is_covered);
    let period_ns = period_ns.unwrap_or(f64::INFINITY);
    for (thread, weight) in timing.threads.iter_mut().zip(weights) {
        threads::split(
            thread,
            scale.covered_ns(weight).unwrap_or(0.0),
            period_ns,
            user_share,
        );
    }
}

fn missed_samples(scale: &Scale, survey: &Survey) -> Option<f64> {
    let period_ns = scale.period_ns().filter(|&ns| ns > 0.0)?;
    Some((survey.census.unsampled(period_ns).missed_ns + survey.elsewhere.as_f64()) / period_ns)
}

fn problems<'a>(scale: &Scale<'a>, survey: &Survey, run: &Run) -> Vec<TimingWarning<'a>> {
    let Totals { samples, lost, .. } = scale.totals;
    let obstacles = survey.obstacles.iter().filter(|_| survey.is_counting);
    let mut problems = Vec::from_iter(obstacles.map(|&it| TimingWarning::NoBursts(it)));
    match scale.event.source {
        Source::Instructions | Source::Other => {
            problems.push(TimingWarning::NoTimeEvent(&scale.event.name))
        }
        Source::Cycles { .. } if scale.clock.is_none() => problems.push(TimingWarning::NoClock),
        Source::Timer if scale.event.interrupt_cost_ns.is_none() => {
            problems.push(TimingWarning::InterruptCostUnknown);
        }
        _ => {}
    }
    if let (Some(span), Some(end)) = (run.start.span, &run.end) {
        problems.extend(match samples {
            0 if end.wall <= span.delay => Some(TimingWarning::EndedBeforeSpan),
            0 => Some(TimingWarning::IdleSpan),
            _ => (scale.is_timer() && !survey.is_counting).then_some(TimingWarning::SpanWithoutPmu),
        });
    }
    if lost > 0 {
        problems.push(TimingWarning::Lost {
            lost,
            kept: samples,
        });
    }
    let period_ns = scale.period_ns().unwrap_or(0.0);
    let brief = survey.census.unsampled(period_ns);
    if survey.elsewhere.as_f64() > NOTABLE_PERIODS * period_ns {
        problems.push(TimingWarning::OtherCores(survey.elsewhere.as_f64()));
    } else if brief.missed_ns > NOTABLE_PERIODS * period_ns && brief.share > NOTABLE_SHARE {
        problems.push(TimingWarning::BriefThreads { brief, period_ns });
    } else if let Some(share) = scale.poor_coverage(run) {
        let traced = scale.event.source == Source::Tracer;
        problems.push(TimingWarning::Unsampled { share, traced });
    }
    problems
}
