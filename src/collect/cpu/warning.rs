//! What can go wrong with sampling short of failure.

use crate::common::python::MINOR_VERSIONS;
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
    WaitsUnreadable,
    PythonUnsupported {
        interpreter: String,
        path: std::path::PathBuf,
    },
    PythonUnreadable,
    /// This share of the samples under the interpreter has no Python frame.
    PythonLinesMissing(f64),
    /// This share has a line, but not all its callers.
    PythonCallersMissing(f64),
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
            SamplingWarning::PythonUnsupported { interpreter, path } => Warning::new(
                "python-unsupported",
                format!(
                    "{} is {interpreter}, so stacks have its native frames but no Python lines. \
                     Use CPython 3.{} to 3.{}, built with the GIL.",
                    path.display(),
                    MINOR_VERSIONS.start(),
                    MINOR_VERSIONS.end(),
                ),
            ),
            SamplingWarning::WaitsUnreadable => Warning::new(
                "waits-unreadable",
                "Linux does not let cyclemap see where the process's threads are blocked, so their \
                 waits are on no line. Start the program with `cyclemap run`, set \
                 kernel.yama.ptrace_scope to 0, or profile as root.",
            ),
            SamplingWarning::PythonUnreadable => Warning::new(
                "python-unreadable",
                "Linux does not let cyclemap read a Python process's memory, so its stacks have no \
                 Python lines. Start the program with `cyclemap run`, set kernel.yama.ptrace_scope \
                 to 0, or profile as root.",
            ),
            SamplingWarning::PythonLinesMissing(share) => Warning::new(
                "python-lines-missing",
                format!(
                    "{:.0}% of the samples in Python have no Python line, so lines' times read low. \
                     Either processes ended before their code was read, which a less busy machine \
                     helps with, or the program does little but make calls, or the interpreter was \
                     built with tail calls or a JIT.",
                    100.0 * share
                ),
            ),
            SamplingWarning::PythonCallersMissing(share) => Warning::new(
                "python-callers-missing",
                format!(
                    "{:.0}% of the samples in Python have their own line but lack some of its \
                     callers, so Python functions' times with callees read low by up to that. \
                     Stacks show them as [unseen Python calls]. A longer run has fewer.",
                    100.0 * share
                ),
            ),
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
