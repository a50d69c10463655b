//! What can go wrong with sampling short of failure.

use crate::recording::cpu::CpuFrame;
use crate::units::Nanos;
use crate::warning::Warning;

pub(crate) enum SamplingWarning {
    LostChanges(u64),
    Throttled,
    NoRoomForStacks,
    /// Perf events were refused, so each sample stopped its thread for `pause_ns`.
    Traced {
        refusal: String,
        period: Nanos,
        pause_ns: Option<f64>,
    },
    NotWritten(std::io::Error),
}

impl SamplingWarning {
    pub(crate) fn frame(self) -> CpuFrame {
        CpuFrame::Warning(self.into())
    }
}

impl From<SamplingWarning> for Warning {
    fn from(warning: SamplingWarning) -> Warning {
        match warning {
            SamplingWarning::LostChanges(records) => Warning::new(
                "lost-mappings",
                format!(
                    "Linux dropped {records} notes of new threads and libraries, so some CPU \
                     samples may show as unknown code. Record again on a less busy machine."
                ),
            ),
            SamplingWarning::Throttled => Warning::new(
                "sampling-throttled",
                "Linux paused CPU sampling because interrupts took too long, so times read low. \
                 Sample at a lower --rate, or raise kernel.perf_event_max_sample_rate.",
            ),
            SamplingWarning::NoRoomForStacks => Warning::new(
                "no-room-for-stacks",
                "Call stacks were not sampled, for lack of locked memory. Raise `ulimit -l` or \
                 kernel.perf_event_mlock_kb to get them.",
            ),
            SamplingWarning::Traced {
                refusal,
                period,
                pause_ns,
            } => {
                let rate = 1e9 / period.as_f64();
                let cost = pause_ns.map_or("some percent".to_owned(), |pause| {
                    format!("about {:.0}%", (100.0 * pause / period.as_f64()).max(1.0))
                });
                Warning::new(
                    "timer-fallback",
                    format!(
                        "Perf events are denied, so running threads were stopped with ptrace \
                         {rate:.0} times a second instead. That gives fewer samples, slows the \
                         program by {cost}, counts page faults as the code's own time, and keeps \
                         debuggers and setuid from working in it. {refusal}."
                    ),
                )
            }
            SamplingWarning::NotWritten(error) => Warning::new(
                "samples-not-written",
                format!(
                    "The samples could not all be written ({error}), so times cover only the \
                     first part of the run. Make room, or record elsewhere with -o."
                ),
            ),
        }
    }
}
