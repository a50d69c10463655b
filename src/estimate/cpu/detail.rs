//! The figures of a row that only the CPU has.

use serde::Serialize;

use super::{Activity, StayTimes};
use crate::estimate::Estimate;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CpuDetail {
    /// For a function: its time with its callees', divided by its calls.
    #[serde(skip)]
    pub inclusive_ns_per_call: Option<Estimate>,
    /// For a line or a call in the user's own code: the time in other native code that it calls.
    #[serde(skip)]
    pub callees_ns: Option<Estimate>,
    /// For the same, and for every own line: the system time and the waiting that it leads to.
    #[serde(skip)]
    pub stays: Option<Box<StayTimes>>,
    /// For one function's part of an own line: the time of the whole line, where that is much more.
    #[serde(skip)]
    pub whole_line_ns: Option<f64>,
    /// For a conditional branch: the share of its executions in which it jumped.
    pub taken_ratio: Option<f64>,
    /// Whether some of its function's counts are from bursts.
    #[serde(skip)]
    pub from_bursts: bool,
    /// The part of the row's time that is put down to mispredicted branches.
    pub mispredict_ns: Option<f64>,
    /// Whether that part is large. It is inferred from the time before a branch's successors, and
    /// not read from a counter.
    pub inferred: bool,
    /// Whether much of the row's time is the cost of entering and leaving the kernel.
    pub system_call: bool,
    /// The width of its vectors, if the row is vectorised.
    pub vector_bits: Option<u16>,
    /// What most of its time goes on, if that is not the program's own work.
    pub activity: Option<Activity>,
    /// Those of its instructions whose number depends on speed. It takes a counting run.
    #[serde(skip)]
    pub speed_dependent_instructions: Option<u64>,
    /// Why it has no costs per execution, although it was both timed and counted.
    pub withheld: Option<Withheld>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rare_part: Option<Box<RarePart>>,
    /// The iterations of the source that one execution covers, where there are known to be several.
    #[serde(skip)]
    pub source_iterations: Option<u32>,
}

/// Instructions that take much of a line's time, and run far less often than the line does.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RarePart {
    /// Of the line's time, from 0 to 1.
    pub share: f64,
    pub executions: u64,
    pub cycles_per_execution: Estimate,
}

/// A reason not to divide a time by a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Withheld {
    RunsDiffer,
    BusyWaiting,
    Jit,
    BinaryChanged,
    CountsIncomplete,
    Unsampled,
    FewCounts,
    Unplaced,
}

impl Withheld {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Withheld::RunsDiffer => "runs differ",
            Withheld::BusyWaiting => "busy-waiting",
            Withheld::Jit => "JIT code",
            Withheld::BinaryChanged => "binary changed",
            Withheld::CountsIncomplete => "counts incomplete",
            Withheld::Unsampled => "samples may be missing",
            Withheld::FewCounts => "too rare in bursts",
            Withheld::Unplaced => "callers unknown",
        }
    }
}

impl CpuDetail {
    /// See [`StayTimes::weight_ns`].
    pub(crate) fn stay_weight_ns(&self) -> f64 {
        self.stays.as_ref().map_or(0.0, |it| it.weight_ns)
    }

    /// Whether any system time or waiting was seen.
    pub(crate) fn has_stays(&self) -> bool {
        let times = self
            .stays
            .iter()
            .flat_map(|it| [Some(it.system_ns), it.waiting_ns, it.idle_ns]);
        times.flatten().any(|it| it.value > 0.0)
    }

    /// A few words for beside the row, if there is something to say.
    pub fn note(&self) -> Option<String> {
        let taken = self.taken_ratio.map(|ratio| match 100.0 * ratio {
            percent if self.from_bursts => format!("taken ~{percent:.0}%"),
            percent if percent > 0.0 && percent < 0.5 => "taken <1%".to_owned(),
            percent if (99.5..100.0).contains(&percent) => "taken >99%".to_owned(),
            percent => format!("taken {percent:.0}%"),
        });
        let activity = self.activity.map(|activity| match activity {
            Activity::Spin => Withheld::BusyWaiting.reason(),
            Activity::Overhead => "threading overhead",
            Activity::Profiler => "added by cyclemap",
        });
        let withheld = self.withheld.map(Withheld::reason);
        let words = [
            self.inferred.then_some("mispredicted (inferred)"),
            self.system_call.then_some("system call entry and exit"),
            activity,
            withheld.filter(|&reason| Some(reason) != activity),
        ];
        let notes: Vec<_> = taken
            .into_iter()
            .chain(self.vector_bits.map(|bits| format!("{bits}-bit vectors")))
            .chain(words.into_iter().flatten().map(str::to_owned))
            .collect();
        (!notes.is_empty()).then(|| notes.join(", "))
    }
}
