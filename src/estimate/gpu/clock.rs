//! How a function's samples convert to time.

use super::concurrency::Concurrency;
use super::observed::{
    JobData, Launches, Observed, duration_ns, ns_per_sm_cycle, product, sampled_duration_ns,
};
use crate::estimate::allowances::gpu::{RAMP_NS, UNSTARTED};

/// An SM clock that wanders can make samples seem to take this many times the duration.
const MOST_OVERSAMPLED: f64 = 1.15;
/// A smaller gap between samples and duration is left by any kernel's last blocks.
const LEAST_UNSTARTED: f64 = 0.15;

pub(crate) struct Clock {
    /// The SM cycles that one sample stands for.
    pub quantum: f64,
    pub ghz: f64,
    /// By slice, the kernel time of one SM cycle.
    pub ns_per_cycle: Vec<f64>,
    /// Empty unless the slices are runs.
    pub runs: Vec<RunCoverage>,
    /// The longest that the kernel took in any run.
    pub most_ns: Option<f64>,
    /// Whether the samples come to more than the kernel's duration, beyond chance.
    pub is_oversampled: bool,
    /// The share by which its time may be too low, where no counter has made up for [`unstarted`] warps.
    pub unstarted: f64,
}

/// How much of a function one of several runs saw.
pub(crate) struct RunCoverage {
    /// The share of its duration during which it was sampled.
    pub sampled: f64,
    /// The rest, as a share of its duration in the mean run.
    pub missed: f64,
}

impl Clock {
    pub(super) fn of(observed: &Observed, job: &JobData, active: Option<f64>) -> Option<Self> {
        let (device, coarsest) = job.coarsest_sampling()?;
        let own = observed.launches.iter().find_map(|it| it.device);
        let device = own.unwrap_or(device);
        let duration = observed.over_launches(duration_ns);
        let all_lost = duration > 0.0 && observed.over_launches(sampled_duration_ns) == 0.0;
        if all_lost && observed.samples.is_empty() {
            return None;
        }
        let mut cycles = vec![0.0; job.slices];
        let mut squares = 0.0;
        for sample in &observed.samples {
            cycles[sample.slice] += sample.cycles;
            squares += sample.cycles * sample.cycles / sample.count as f64;
        }
        let [all_cycles, all_ns] = [&cycles, &observed.sampled_ns].map(|it| it.iter().sum::<f64>());
        let runs = job.timings.len();
        // All SMs are sampled at once, so each launch can gain or lose up to a whole period.
        let launches = observed.over_launches(|it| it.launches as f64) / runs as f64;
        let chance_ns = 3.0 * coarsest * runs as f64 / device.clock_ghz * launches.sqrt();
        let unstarted = unstarted(observed, active, chance_ns * runs as f64 / duration);
        let measured = active.map_or(0.0, |_| unstarted);
        // By chance the samples can come to more than the kernel took, which the trace knows.
        let cap = if duration > 0.0 {
            (duration / runs as f64 / all_ns).min(1.0 + measured)
        } else {
            1.0
        };
        let usual = if all_cycles > 0.0 {
            all_ns / all_cycles
        } else {
            ns_per_sm_cycle(device)
        };
        let rate =
            |(ns, &cycles): (&f64, &f64)| cap * if cycles > 0.0 { ns / cycles } else { usual };
        let launches_in = |run| observed.launches.iter().filter(move |it| it.run == run);
        let in_run = |run| -> f64 { launches_in(run).map(|it| duration_ns(it.of)).sum() };
        let coverage = |run: usize| RunCoverage {
            sampled: observed.coverage[run],
            missed: (1.0 - observed.coverage[run]) * in_run(run) * runs as f64 / duration.max(1.0),
        };
        Some(Clock {
            is_oversampled: duration > 0.0
                && all_ns > MOST_OVERSAMPLED * duration / runs as f64 + chance_ns,
            unstarted: unstarted - measured,
            quantum: if all_cycles > 0.0 {
                squares / all_cycles
            } else {
                coarsest
            },
            ghz: 1.0 / (usual * f64::from(device.sm_count)),
            ns_per_cycle: observed.sampled_ns.iter().zip(&cycles).map(rate).collect(),
            runs: (0..runs).filter(|_| runs > 1).map(coverage).collect(),
            most_ns: (0..runs)
                .map(in_run)
                .reduce(f64::max)
                .filter(|&ns| ns > 0.0),
        })
    }
}

/// The time in which warps may have waited for their first instruction, over the sampled time.
///
/// A scheduler prefers its older warps, so in a kernel that issues all the time, new ones stay in
/// the driver's code before it. CUPTI gives those samples to no kernel, and the SMs seem idle.
/// `active` is the share of the duration in which they held a warp, if that was measured.
fn unstarted(observed: &Observed, active: Option<f64>, chance: f64) -> f64 {
    let filled_ns = |Launches { of, device, .. }: &Launches| {
        let fill = product(of.geometry.grid) / f64::from(device.map_or(1, |it| it.sm_count));
        (duration_ns(of) - RAMP_NS * of.launches as f64).max(0.0) * fill.min(1.0)
    };
    let filled_ns: f64 = observed.launches.iter().map(filled_ns).sum();
    let busy = (filled_ns / observed.over_launches(duration_ns)).min(active.unwrap_or(1.0));
    let sampled = observed.sampled_share();
    let is_gap = busy - sampled > chance.max(LEAST_UNSTARTED);
    match is_gap && observed.concurrency != Concurrency::Concurrent {
        true => (busy / sampled - 1.0).min(UNSTARTED * observed.share(|it| it == "not_selected")),
        false => 0.0,
    }
}
