//! The reasons for which a run's counts can be incomplete.

use serde::{Deserialize, Serialize};

use super::layout::reason;
use crate::warning::Warning;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Omission {
    /// The counter let a program, or the rest of one, run natively.
    Uncounted {
        reason: u8,
        subject: String,
    },
    NotStored,
    CounterFailed,
    /// With what is wrong with the ledger.
    Unreadable(String),
    /// A process was still at work when the program ended.
    Outlived,
}

impl From<&Omission> for Warning {
    fn from(omission: &Omission) -> Warning {
        let (code, cause, advice) = match omission {
            Omission::Uncounted {
                reason: reason::SWITCHED_STACKS,
                ..
            } => {
                let message = "The program switched stacks in a matching call, as coroutines and \
                     goroutines do. --within cannot follow that, so its counts may be too low or \
                     too high. Name a function that returns before the program switches.";
                return Warning::new("within-switched-stacks", message);
            }
            Omission::Uncounted { reason, subject } => explain(*reason, subject),
            Omission::NotStored => (
                "counts-not-stored",
                "A process could not store its counts".into(),
                "Check for a full disk, and for low limits on file size, open files or memory.",
            ),
            Omission::CounterFailed => (
                "counter-failed",
                "The counter failed, and ended a process with status 70".into(),
                "This is a bug in cyclemap; please report it.",
            ),
            Omission::Outlived => (
                "process-outlived",
                "A process was still running when the program ended, and is observed only up to \
                 then"
                    .into(),
                "Have the program wait for it.",
            ),
            Omission::Unreadable(error) => (
                "recording-damaged",
                format!("One process's counts cannot be read, because {error}"),
                "Record again for complete figures.",
            ),
        };
        Warning::new(
            code,
            format!("{cause}. The counts are lower bounds; the timing is not affected. {advice}"),
        )
    }
}

fn explain(reason: u8, subject: &str) -> (&'static str, String, &'static str) {
    const TIME_ONLY: &str = "Use --once to skip the counting run.";
    let whole = |why| format!("{subject} ran without being counted, because {why}");
    let rest =
        |why| format!("A process ran on without being counted from {subject}, because {why}");
    match reason {
        reason::PRIVILEGED => (
            "uncounted-setuid",
            whole("it is setuid or setgid, or has capabilities"),
            "To count it, run a copy that has no such rights.",
        ),
        reason::FOREIGN_FORMAT => (
            "uncounted-format",
            whole("it is a 32-bit program, or not an x86-64 one"),
            "To count it, build it for x86-64.",
        ),
        reason::NO_ACCESS => (
            "uncounted-no-access",
            whole("its process could not read it, or could not reach the counter or the recording"),
            "Start cyclemap as the user, and in the root folder, that the program runs with.",
        ),
        reason::NOT_LOADED => (
            "uncounted-not-loaded",
            whole("the counter could not load it"),
            TIME_ONLY,
        ),
        reason::UNKNOWN_INSTRUCTION => (
            "uncounted-instruction",
            rest("the counter cannot translate the instruction there"),
            TIME_ONLY,
        ),
        reason::USES_GS => (
            "uncounted-gs",
            rest("it uses the GS register, which the counter needs"),
            TIME_ONLY,
        ),
        reason::SINGLE_STEPS => (
            "uncounted-trap-flag",
            rest("it single-steps itself"),
            TIME_ONLY,
        ),
        reason::TOO_MUCH_CODE => (
            "uncounted-too-much-code",
            rest("it has run more code than the counter can hold"),
            "Count a shorter run.",
        ),
        reason::EXECUTES_DATA => (
            "uncounted-executable-data",
            rest("it has set READ_IMPLIES_EXEC, and jumped to memory that it mapped as data"),
            "To count it, have it map its code with PROT_EXEC.",
        ),
        reason::TOO_MANY_THREADS => (
            "uncounted-too-many-threads",
            rest("there was no room to count another thread"),
            "Raise vm.max_map_count to 8 for each thread alive at once, and lift `ulimit -v`.",
        ),
        reason::TRACED => (
            "uncounted-traced",
            whole("a debugger started it"),
            "To count it, run it without the debugger.",
        ),
        reason::NO_ANSWER => (
            "uncounted-no-answer",
            format!("A process could not ask cyclemap which code of {subject} --within matches"),
            "Have the program wait for its children, and keep its user and root folder.",
        ),
        reason::NOT_STARTED => (
            "not-started",
            format!("{subject} could not be started"),
            "Check that it is a program, and that its interpreter or dynamic loader is there.",
        ),
        _ => (
            "uncounted",
            whole("of something that only a newer cyclemap knows"),
            "Upgrade cyclemap.",
        ),
    }
}
