//! Tells what a thread waited for.

use serde::Serialize;

use crate::estimate::cpu::Frame;
use crate::estimate::cpu::activity::is_profiler;
use crate::profile::cpu_timing::OWN_MODULE;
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
            _ if functions.any(|it| is_profiler(it) || &*it.module.name == OWN_MODULE) => {
                return Kind::Idle;
            }
            (State::Asleep, _) => return Kind::Sleep,
            (State::Queued, _) => return Kind::Core,
            (State::Blocked, Cause::Call(number)) => i64::from(number),
            (State::Blocked, _) => return Kind::Io,
        };
        match call {
            libc::SYS_futex => {
                let frames =
                    Vec::from_iter(frames.iter().flat_map(|it| Frame::all_at(profile, it)));
                // The outermost function that has a say knows best what the futex is for.
                let mut outwards = (0..frames.len()).rev();
                let kind = outwards.find_map(|it| waiter(&frames[it], frames.get(it + 1)));
                kind.unwrap_or(Kind::Thread)
            }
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

fn waiter(frame: &Frame, caller: Option<&Frame>) -> Option<Kind> {
    if frame.function.is_none() {
        let name = frame.name.rsplit('.').next()?;
        return PYTHON_WAITERS.contains(&name).then_some(Kind::Thread);
    }
    // A stripped CPython lacks the names above. Its only conditions are the GIL's.
    let is_python = |it: &Frame| it.module.trim_start_matches("lib").starts_with("python3");
    if frame.name.contains("pthread_cond_") && caller.is_some_and(is_python) {
        return Some(Kind::Lock);
    }
    // A generic function's name has its arguments' too.
    let name = frame.name.split("::<").next()?;
    let found = WAITERS.iter().find(|it| name.contains(it.0));
    found.map(|it| it.1)
}
