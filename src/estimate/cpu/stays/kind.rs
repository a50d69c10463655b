//! Tells what a thread waited for, and whether it was only idle.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::Entry;
use crate::estimate::cpu::Frame;
use crate::estimate::cpu::activity::is_profiler;
use crate::profile::cpu_timing::Thread;
use crate::profile::{Profile, StackFrame};
use crate::recording::stays::{Cause, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The kernel ran for it.
    System,
    Lock,
    Io,
    Sleep,
    /// For another thread or process: a condition, a barrier, a queue, a signal or an exit.
    Thread,
    Core,
    /// It had nothing to do, and held nothing up. So are the waits of cyclemap's own libraries.
    Idle,
}

/// A thread with under this share of the busiest one's CPU time has next to nothing to do.
const IDLE_SHARE: f64 = 0.05;
/// The same for one that woke no more often.
const FEW_WAKINGS: f64 = 3.0;
/// How many frames of a stack are searched for the names below.
const REACH: usize = 12;
/// Parts of the names of functions that wait on a futex, with what they wait for.
const WAITERS: [(&str, Kind); 20] = [
    ("cond_wait", Kind::Thread),
    ("cond_timedwait", Kind::Thread),
    ("cond_clockwait", Kind::Thread),
    ("Condvar", Kind::Thread),
    ("condition_variable", Kind::Thread),
    ("mutex_lock", Kind::Lock),
    ("mutex_timedlock", Kind::Lock),
    ("mutex_clocklock", Kind::Lock),
    ("rwlock_", Kind::Lock),
    ("lll_lock", Kind::Lock),
    ("Mutex", Kind::Lock),
    ("RwLock", Kind::Lock),
    ("_contended", Kind::Lock),
    ("lock_slow", Kind::Lock),
    ("GOMP_critical", Kind::Lock),
    ("omp_set_lock", Kind::Lock),
    ("acquire_lock", Kind::Lock),
    ("take_gil", Kind::Lock),
    ("PyEval_RestoreThread", Kind::Lock),
    ("SimpleQueue_get", Kind::Thread),
];
/// Python builds these from locks.
const PYTHON_WAITERS: [&str; 5] = ["wait", "join", "_wait_for_tstate_lock", "_worker", "worker"];

impl Kind {
    /// `frames` are those inside the stay's own line, innermost first.
    pub(super) fn of(
        (cause, state): (Cause, State),
        frames: impl Iterator<Item = StackFrame>,
        profile: &Profile,
    ) -> Kind {
        let frames = Vec::from_iter(frames.take(REACH));
        let mut functions = frames
            .iter()
            .filter_map(|it| profile.functions.get(&it.site()?.function));
        let call = match (state, cause) {
            (State::Running, _) => return Kind::System,
            _ if functions.any(is_profiler) => return Kind::Idle,
            (State::Asleep, _) => return Kind::Sleep,
            (State::Queued, _) => return Kind::Core,
            (State::Blocked, Cause::Call(number)) => i64::from(number),
            (State::Blocked, _) => return Kind::Io,
        };
        match call {
            // The outermost function that has a say knows best what the futex is for.
            libc::SYS_futex => (frames.iter())
                .flat_map(|it| Frame::all_at(profile, it))
                .filter_map(|it| waiter(&it))
                .last()
                .unwrap_or(Kind::Thread),
            libc::SYS_flock | libc::SYS_fcntl => Kind::Lock,
            libc::SYS_wait4
            | libc::SYS_waitid
            | libc::SYS_vfork
            | libc::SYS_clone
            | libc::SYS_clone3
            | libc::SYS_pause
            | libc::SYS_rt_sigsuspend
            | libc::SYS_rt_sigtimedwait
            | libc::SYS_semop
            | libc::SYS_semtimedop => Kind::Thread,
            _ => Kind::Io,
        }
    }

    /// Whether the thread was blocked, with work to do.
    pub(crate) fn is_blocked(self) -> bool {
        matches!(self, Kind::Lock | Kind::Io | Kind::Sleep | Kind::Thread)
    }

    pub(crate) fn is_waiting(self) -> bool {
        self.is_blocked() || self == Kind::Core
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Kind::System => "system",
            Kind::Lock => "lock",
            Kind::Io => "I/O",
            Kind::Sleep => "sleep",
            Kind::Thread => "other thread",
            Kind::Core => "free core",
            Kind::Idle => "idle",
        }
    }
}

fn waiter(frame: &Frame) -> Option<Kind> {
    if frame.function.is_none() {
        let name = frame.name.rsplit('.').next()?;
        return PYTHON_WAITERS.contains(&name).then_some(Kind::Thread);
    }
    // A generic function's name has its arguments' too.
    let name = frame.name.split("::<").next()?;
    let found = WAITERS.iter().find(|it| name.contains(it.0));
    found.map(|it| it.1)
}

/// Marks the idle waits among those of one run, and gives the share of the other blocked time
/// that lengthened the run.
///
/// To wait for another thread is idle, since that thread's time is the cause. Only the busiest
/// thread's counts, unless the others' work and waits explain it. While the busiest does not wait for
/// the others, a nearly idle thread's wait for input is idle too, and so is a library's sleep. While it
/// does, that still holds under no own line if the rest explains its wait, as with a pool's helpers.
pub(super) fn mark_idle(entries: &mut [Entry], threads: &[(u32, &Thread)]) -> f64 {
    let cpu_ns = |it: &Thread| it.cpu.map_or(0.0, |cpu| cpu.as_f64());
    let single = threads.iter().filter(|it| it.1.threads <= 1);
    let Some(&(busiest, lead)) = single.max_by_key(|it| it.1.cpu) else {
        return 0.0;
    };
    let sum = |entries: &[Entry], wanted: &dyn Fn(&Entry) -> bool| -> f64 {
        let chosen = entries.iter().filter(|it| wanted(it));
        chosen.map(|it| it.amount.ns).sum()
    };
    let lifetimes = threads.iter().filter(|it| it.1.threads <= 1);
    let wall = lifetimes.filter_map(|it| it.1.lifetime).max();
    let wall_ns = wall.unwrap_or_default().as_f64();
    let awaiting_ns = sum(entries, &|it| {
        it.thread == busiest && it.kind == Kind::Thread
    });
    let others = || threads.iter().filter(|it| it.0 != busiest);
    let is_quiet = |&&(index, thread): &&(u32, &Thread)| {
        let own = entries
            .iter()
            .filter(|it| it.thread == index && it.kind.is_blocked());
        let wakings: f64 = own.map(|it| it.amount.count).sum();
        let each = f64::from(thread.threads.max(1));
        cpu_ns(thread) / each < IDLE_SHARE * cpu_ns(lead) || wakings / each <= FEW_WAKINGS
    };
    let quiet = FxHashSet::from_iter(others().filter(is_quiet).map(|it| it.0));
    let is_helpers = |it: &Entry| {
        quiet.contains(&it.thread)
            && it.owner.is_none()
            && matches!(it.kind, Kind::Io | Kind::Sleep)
    };
    for entry in entries
        .iter_mut()
        .filter(|it| it.thread != busiest && it.kind == Kind::Thread)
    {
        entry.kind = Kind::Idle;
    }
    let rest_ns = others().map(|it| cpu_ns(it.1)).sum::<f64>()
        + sum(entries, &|it| {
            it.thread != busiest && it.kind.is_waiting() && !is_helpers(it)
        });
    let is_free = awaiting_ns < wall_ns / 2.0;
    for entry in entries.iter_mut() {
        if (is_helpers(entry) && (is_free || rest_ns > awaiting_ns / 2.0))
            || (is_free && entry.kind == Kind::Io && quiet.contains(&entry.thread))
        {
            entry.kind = Kind::Idle;
        }
    }
    let explained_ns = |is_private: bool| -> f64 {
        let others = others().filter(|it| !is_private || it.1.pid == lead.pid);
        let waited = |index| sum(entries, &|it| it.thread == index && it.kind.is_waiting());
        others.map(|it| cpu_ns(it.1) + waited(it.0)).sum()
    };
    let explained_ns = [false, true].map(explained_ns);
    for entry in entries.iter_mut().filter(|it| it.kind == Kind::Thread) {
        // A futex is nearly always one process's.
        let is_private = entry.call.as_deref() == Some("futex");
        if explained_ns[usize::from(is_private)] > awaiting_ns / 2.0 {
            entry.kind = Kind::Idle;
        }
    }
    let queued_ns = sum(entries, &|it| it.thread == busiest && it.kind == Kind::Core);
    let blocked_ns = sum(entries, &|it| it.kind.is_blocked());
    ((wall_ns - cpu_ns(lead) - queued_ns) / blocked_ns.max(1.0)).clamp(0.0, 1.0)
}
