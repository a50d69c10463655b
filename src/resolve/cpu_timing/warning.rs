//! The ways in which samples can fall short of a run's CPU time.

use super::threads::Brief;
use crate::recording::bursts::Obstacle;
use crate::warning::Warning;

pub(crate) enum TimingWarning<'a> {
    Lost {
        lost: u64,
        kept: u64,
    },
    BriefThreads {
        brief: Brief,
        period_ns: f64,
    },
    Unsampled {
        /// Of user time, that the samples account for.
        share: f64,
        traced: bool,
    },
    /// With the CPU time on them, in ns.
    OtherCores(f64),
    EndedBeforeSpan,
    IdleSpan,
    SpanWithoutPmu,
    NoBursts(Obstacle),
    NoTimeEvent(&'a str),
    NoClock,
    InterruptCostUnknown,
}

impl From<TimingWarning<'_>> for Warning {
    fn from(problem: TimingWarning) -> Warning {
        match problem {
            TimingWarning::Lost { lost, kept } => Warning::new(
                "lost-samples",
                format!(
                    "Linux dropped {lost} of {} CPU samples. Times are scaled up to make up for \
                     them, as if they were like the rest. Record with --no-stacks, at a lower --rate \
                     or on a less busy machine to lose none.",
                    lost.saturating_add(kept)
                ),
            ),
            TimingWarning::BriefThreads { brief, period_ns } => Warning::new(
                "short-threads",
                format!(
                    "{} threads or processes ran too briefly for a sample every {:.0} µs, so \
                     about {:.0}% of the CPU time is in no row. Times read low, and costs per \
                     execution are withheld. Sample at a higher --rate, or give each more work.",
                    brief.threads,
                    period_ns / 1e3,
                    brief.share * 100.0
                ),
            ),
            TimingWarning::Unsampled { share, traced } => Warning::new(
                "unsampled-time",
                format!(
                    "The samples cover only {:.0}% of the user time that Linux counted, so \
                     some code is missing or reads too cheap. {}",
                    share * 100.0,
                    match traced {
                        true =>
                            "The fallback timer misses the last microseconds before each \
                                 system call; allow perf events to see them.",
                        false =>
                            "Setuid programs cannot be sampled, nor can those that switch \
                                  perf events off.",
                    }
                ),
            ),
            TimingWarning::OtherCores(ns) => Warning::new(
                "unsampled-cores",
                format!(
                    "The program ran for {:.0} ms outside the cores that cyclemap was bound to, \
                     where it is not sampled. Times read low, and costs per execution are withheld \
                     where that may matter. Let cyclemap use all cores that the program does.",
                    ns / 1e6
                ),
            ),
            TimingWarning::EndedBeforeSpan => Warning::new(
                "empty-span",
                "The program ended before --delay was over, so nothing was timed. Give a shorter \
                 delay.",
            ),
            TimingWarning::IdleSpan => Warning::new(
                "empty-span",
                "No thread ran its own code for long enough to be sampled: they waited, or were in \
                 system calls. Time it while it has work, or for a longer --duration.",
            ),
            TimingWarning::SpanWithoutPmu => Warning::new(
                "no-pmu",
                "There are times, but no CPI or costs per execution. No PMU could be used here, as \
                 in most virtual machines and containers. Without one, they come from bursts: \
                 `attach --count`, or `run` without --untouched.",
            ),
            TimingWarning::NoBursts(obstacle) => Warning::new(
                "no-bursts",
                format!(
                    "The work of a process could not be measured while it was timed, because {}. \
                     Its costs per execution need a counting run that does the same work.",
                    reason(obstacle)
                ),
            ),
            TimingWarning::NoTimeEvent(name) => Warning::new(
                "no-time-event",
                format!(
                    "No event in this recording measures time, so rows show samples of {name} \
                     and no costs. Record with `perf record -e cycles` or `-e cpu-clock`."
                ),
            ),
            TimingWarning::NoClock => Warning::new(
                "no-clock",
                "The core clock is not known, so cycles cannot be turned into time. Record for \
                 longer, or with `cyclemap run`.",
            ),
            TimingWarning::InterruptCostUnknown => Warning::new(
                "interrupt-cost-unknown",
                "Times include the sampling interrupts, whose cost was not measured. At 4,000 \
                 samples a second they read up to 4% high; `cyclemap run` takes that out.",
            ),
        }
    }
}

fn reason(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Denied => {
            "ptrace is denied (with kernel.yama.ptrace_scope at 1, only the program that \
             cyclemap itself starts may be traced, and not its children)"
        }
        Obstacle::Debugger => "a debugger or another tracer has it",
        Obstacle::LeakSanitizer => "its sanitizer fails under ptrace",
        Obstacle::Seccomp => "its seccomp filter might forbid what bursts need",
        Obstacle::ShadowStack => "it has a shadow stack",
        Obstacle::NoRoom => "its address space is limited, or it may not map code",
        Obstacle::Format => "it is not a 64-bit program",
        Obstacle::ManyStops => {
            "it takes too many signals, or starts too many threads, to be traced"
        }
        Obstacle::NoPerfEvents => "perf events are denied",
        Obstacle::Gone => "it ended",
    }
}
