//! How one process kept one GPU busy, and why it did not in between.

use serde::{Deserialize, Serialize};

use crate::common::recording::bulk;
use crate::common::units::Nanos;

/// Instants are on `CLOCK_MONOTONIC` in a recording, and from the start of the run in a profile.
///
/// It takes in kernels, copies and memsets while the filter is open, whatever their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Utilization {
    /// CUDA's ordinal in a recording, and an index into the run's devices in a profile.
    pub device: u32,
    /// Unlike the ordinal, it is the same in every process.
    pub bus_id: Option<String>,
    /// The start of the first activity, and the end of the last.
    pub first: Nanos,
    pub last: Nanos,
    /// Before the steady state.
    pub start_up: Phase,
    /// The longest run of launches in which no kernel is new. A later run must be twice as long.
    pub steady: Phase,
    pub later: Phase,
    /// The time for which the GPU stood idle in [`Pause`]s, or ran what was not traced.
    pub paused: Nanos,
    /// The sum of [`Pause::kernel_time`].
    pub untraced: Nanos,
    /// The durations of the kernels that the filter on names leaves out.
    pub other_kernels: Nanos,
    pub copies: u64,
    pub copied_bytes: u64,
    pub copy_time: Nanos,
    /// The busy time in each `slice` from `first` on.
    #[serde(with = "bulk")]
    pub busy: Vec<Nanos>,
    pub slice: Nanos,
}

/// Its length is its busy time and its gaps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Phase {
    /// The time in which anything ran.
    pub busy: Nanos,
    pub launches: u64,
    #[serde(with = "bulk")]
    pub gaps: Vec<Gaps>,
    #[serde(default, with = "bulk")]
    pub readings: Vec<Readings>,
}

impl Utilization {
    pub fn phases(&self) -> [&Phase; 3] {
        [&self.start_up, &self.steady, &self.later]
    }
}

impl Phase {
    pub fn stacks(&self) -> impl Iterator<Item = u32> {
        let of_calls = self.gaps.iter().filter_map(|it| it.stack);
        of_calls.chain(self.readings.iter().map(|it| it.stack))
    }
}

/// The gaps of one kind with one stack.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gaps {
    pub host: Host,
    pub count: u64,
    pub time: Nanos,
    /// That of the call which the kind is named for or, with [`Host::Neither`], which ended them.
    /// It is the agent's number in a recording, and an id among the run's stacks in a profile.
    #[serde(default)]
    pub stack: Option<u32>,
}

/// The times that Python was seen in one stack during gaps of the kind [`Host::Neither`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    pub stack: u32,
    /// The sum of the times that they stand for, and of those times' squares.
    pub time: Nanos,
    pub squares: f64,
}

/// What the thread that ended a gap did in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Host {
    /// It was in a launch, or briefly between two.
    Launching,
    /// It had waited for the GPU, which then had nothing queued.
    Synchronising,
    Copying,
    Neither,
    /// It had queued the next work before the gap began.
    Queued,
}

/// A time in which cyclemap held the program up, or had the trace off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub from: Nanos,
    pub to: Nanos,
    /// What the launches that were not traced would have taken.
    pub kernel_time: Nanos,
}

impl Pause {
    pub fn is_window(&self) -> bool {
        self.kernel_time > Nanos(0)
    }
}

/// What the agent knows of a process so far. Each replaces the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub devices: Vec<Utilization>,
    /// The times whose launches and copies are not in the timeline.
    pub unlisted: Vec<(Nanos, Nanos)>,
    /// The calls that copied while the trace was off.
    pub untraced_copies: u64,
}
