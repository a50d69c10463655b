//! What to sample, how often and when.

use std::ops::Range;

use crate::recording::frames::nonce;
use crate::recording::run::Span;
use crate::units::Nanos;

#[derive(Clone, Debug)]
pub struct Options {
    pub stacks: bool,
    /// Samples per second of a thread's CPU time, roughly. By default it is about 4,000, or
    /// less where interrupts are dear.
    pub rate_hz: Option<u32>,
    /// The part of the run to sample.
    pub span: Option<Span>,
    /// Whether to sample retired instructions as well, where there is a PMU.
    pub retired: bool,
    /// Whether to count by bursts and anchors, unless retired instructions are sampled.
    pub bursts: bool,
    /// Whether cyclemap puts a seccomp filter of its own on the program.
    pub is_guarded: bool,
    /// The file name of a library. Once the program loads it, the CPU is no longer the subject,
    /// and is sampled less often.
    pub relax_after: Option<&'static str>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            stacks: true,
            rate_hz: None,
            span: None,
            retired: false,
            bursts: false,
            is_guarded: false,
            relax_after: None,
        }
    }
}

impl Options {
    pub(super) fn period_ns(&self, default_ns: f64) -> f64 {
        unround(
            self.rate_hz
                .map_or(default_ns, |rate| 1e9 / f64::from(rate.max(1))),
        )
    }

    pub(super) fn is_delayed(&self) -> bool {
        self.span.is_some_and(|span| span.delay > Nanos(0))
    }

    /// The instants between which to sample, for a run that starts at `start`.
    pub(super) fn span_from(&self, start: Nanos) -> Range<Nanos> {
        let Span { delay, duration } = self.span.unwrap_or_default();
        let begin = start.0.saturating_add(delay.0);
        Nanos(begin)..Nanos(duration.map_or(u64::MAX, |length| begin.saturating_add(length.0)))
    }
}

/// Lengthens a period by 1 to 9%, differently each time. A round period keeps step with the
/// program's own timers, and then sees one phase of them only.
pub(super) fn unround(period_ns: f64) -> f64 {
    period_ns * (1.01 + 0.08 * (nonce() as f64 / u64::MAX as f64))
}
