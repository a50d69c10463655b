//! When a window is due: once the launches have been steady for longer than an autotuner's trial,
//! if some of them have not had one, and while there is time for it.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::history::{History, Pattern};
use super::rehearsal::{Rehearsal, settles, signature};
use crate::launch::{self, Kernel, KernelLaunch, LaunchCall, streams};
use crate::process;
use crate::units::Nanos;

/// Triton times a configuration for 100 ms.
const STEADY_NS: u64 = 130_000_000;
/// Launches without a period get a window over so many, once no kernel has been new for so long.
const IRREGULAR: (usize, Nanos) = (300, Nanos(2_000_000_000));
/// A short period is taken several times, since launches that look alike may do different work in
/// turn. These numbers have many divisors.
const ROUNDS: [usize; 4] = [60, 12, 4, 2];
/// The most launches, and time, for that.
pub const SHORT: (usize, u64) = (64, 2_000_000);
/// The time for all windows is this, and a hundredth of the run.
const BUDGET_NS: u64 = 5_500_000_000;
/// A window needs so much of that, and leaves some for later ones.
const WINDOW_NS: (u64, u64) = (1_000_000_000, 4_000_000_000);
/// The program may be held until the GPU is idle so many times, and once more each second.
const HOLDS: u64 = 32;
/// No window follows so many waits in vain.
const MOST_TIMEOUTS: u32 = 3;
/// The signature of any graph's launch.
const GRAPH: u64 = 0;

pub const GRAPHS: &str = "they ran among CUDA graphs, which might not survive one. For JAX, \
                          XLA_FLAGS=--xla_gpu_enable_command_buffer= turns graphs off";

#[derive(Default)]
pub struct Schedule {
    history: History,
    /// The signatures and kernels that have had their chance.
    signatures: FxHashSet<u64>,
    kernels: FxHashSet<Arc<Kernel>>,
    /// The other kernels, and the launches and the time since the last of them was new.
    waiting: FxHashSet<Arc<Kernel>>,
    quiet: (usize, Nanos),
    began: Option<Nanos>,
    pub spent_ns: u64,
    holds: u64,
    timeouts: u32,
}

impl Schedule {
    /// Takes note of a launch, and tells whether a rehearsal should begin with it. The GPU is idle
    /// then. The error says why launches that were due get none. `is_alone` is whether no other
    /// thread is launching.
    pub fn next(
        &mut self,
        (launch, kernel): (&LaunchCall, &KernelLaunch),
        is_alone: bool,
        obstacle: Option<&'static str>,
    ) -> Result<Option<Rehearsal>, &'static str> {
        let now = process::now();
        let age = now.since(*self.began.get_or_insert(now));
        let own = (!launch.is_graph).then(|| signature(kernel));
        self.history.push(own.unwrap_or(GRAPH), now);
        let is_overdue = launch.is_candidate && self.is_overdue(&kernel.kernel, now);
        let is_new = |it| !self.signatures.contains(&it);
        let pattern = self.history.search();
        let pattern = pattern.filter(|it| self.history.last(it.period).any(is_new));
        if !(pattern.is_some() || is_overdue) || !is_alone || launch::capturing() {
            return Ok(None);
        }
        let period = pattern.map_or(IRREGULAR.0, |it| it.period);
        let has_graphs = self.history.last(period).any(|it| it == GRAPH);
        let obstacle = (obstacle.or(has_graphs.then_some(GRAPHS)))
            .or((self.timeouts >= MOST_TIMEOUTS).then_some("the GPU did not fall idle"))
            .or((self.budget().0 < WINDOW_NS.0).then_some("windows had used up their time"));
        if let Some(obstacle) = obstacle {
            self.take_new(period, pattern.is_some());
            return Err(obstacle);
        }
        let is_young = |now: Nanos| pattern.filter(|it| now.since(it.since).0 < STEADY_NS);
        if is_young(now).is_some() && self.holds > HOLDS + age.0 / 1_000_000_000 {
            return Ok(None);
        }
        // The host may be far ahead, so only an idle GPU tells for how long the pattern has lasted.
        self.holds += 1;
        if !settles(launch.context, streams::PATIENCE) {
            self.timeouts += 1;
            return Ok(None);
        }
        let now = process::now();
        let each_ns = |it: Pattern| (now.since(it.since).0 / it.repeated as u64).max(1);
        if let Some(young) = is_young(now) {
            let launches = STEADY_NS.div_ceil(each_ns(young)) as usize;
            (self.history).put_off(launches.saturating_sub(young.repeated));
            return Ok(None);
        }
        let is_short = |length: &usize| {
            *length <= SHORT.0 && pattern.is_some_and(|it| *length as u64 * each_ns(it) <= SHORT.1)
        };
        let length = ROUNDS.map(|it| it * period).into_iter().find(is_short);
        Ok(Some(Rehearsal {
            length: length.unwrap_or(period),
            new: self.take_new(period, pattern.is_some()),
            launches: Vec::new(),
            began: now,
        }))
    }

    fn is_overdue(&mut self, kernel: &Arc<Kernel>, now: Nanos) -> bool {
        self.quiet.0 += 1;
        if self.kernels.contains(kernel) {
            return false;
        }
        if !self.waiting.contains(kernel) {
            self.waiting.insert(kernel.clone());
            self.quiet = (0, now);
        }
        self.quiet.0 >= IRREGULAR.0 && now.since(self.quiet.1) > IRREGULAR.1
    }

    /// Gives the last launches their chance, and returns what is new about them.
    fn take_new(&mut self, launches: usize, is_periodic: bool) -> New {
        let last = self.history.last(launches).filter(|_| is_periodic);
        let signatures = last.filter(|&it| self.signatures.insert(it)).collect();
        let kernels = std::mem::take(&mut self.waiting);
        self.kernels.extend(kernels.iter().cloned());
        match is_periodic {
            true => New::Signatures(signatures),
            false => New::Kernels(kernels),
        }
    }

    /// The next launches do not follow those so far.
    pub fn interrupt(&mut self) {
        self.history = History::default();
    }

    /// The time that a window may add to the program's.
    pub fn budget(&self) -> Nanos {
        let now = process::now();
        let age = now.since(self.began.unwrap_or(now));
        let left = (BUDGET_NS + age.0 / 100).saturating_sub(self.spent_ns);
        Nanos(left.min(WINDOW_NS.1))
    }
}

/// What no earlier window had. Without a period, geometries seldom come again.
pub enum New {
    Signatures(FxHashSet<u64>),
    Kernels(FxHashSet<Arc<Kernel>>),
}

impl New {
    pub fn holds(&self, launch: &KernelLaunch) -> bool {
        match self {
            New::Signatures(new) => new.contains(&signature(launch)),
            New::Kernels(new) => new.contains(&launch.kernel),
        }
    }
}
