//! Tells the waits that held the program up from those of threads with nothing to do.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Entry, Kind, frames, owner};
use crate::estimate::OwnCode;
use crate::estimate::cpu::job::{JobModel, TimedRun};
use crate::profile::cpu_timing::Thread;

/// A thread with under this share of the busiest one's CPU time has next to nothing to do.
const IDLE_SHARE: f64 = 0.05;
/// The same for one that woke no more often.
const FEW_WAKINGS: f64 = 3.0;
/// A process that lives for this share of the run does so for nearly all of it.
const PROGRAMS_SHARE: f64 = 0.8;
/// About so many of a run's stacks tell which processes have own code.
const MOST_STACKS: usize = 20_000;

/// Leaves the threads of the processes that run own code, if those wait for the others. The others are
/// then tools: their waits are idle, and an own line's wait for them is not. But a process that is
/// the busiest, and lives for nearly all the run, is the program, whatever started it.
pub(super) fn leave_out_tools(
    entries: &mut [Entry],
    threads: &mut Vec<(u32, &Thread)>,
    (job, run, own): (&JobModel, &TimedRun, &OwnCode),
) {
    if own.is_empty() || threads.iter().all(|it| it.1.pid == threads[0].1.pid) {
        return;
    }
    // By thread, the time under own lines less the rest. A child has its parent's until its `exec`.
    let mut balance = FxHashMap::<u32, f64>::default();
    let mut add = |thread, ns: f64, is_own| {
        *balance.entry(thread).or_default() += if is_own { ns } else { -ns };
    };
    let stride = run.timing.samples.len() / MOST_STACKS + 1;
    let ns_per_weight = stride as f64 * run.timing.ns_per_weight.unwrap_or(1.0);
    for it in run.samples().step_by(stride) {
        let owner = owner(job, own, frames(it.site, &run.run.stacks, it.caller));
        add(it.thread, it.weight as f64 * ns_per_weight, owner.is_some());
    }
    (entries.iter()).for_each(|it| add(it.thread, it.amount.ns, it.owner.is_some()));
    let owning = threads.iter().filter(|it| balance.get(&it.0) > Some(&0.0));
    let owning = FxHashSet::from_iter(owning.map(|it| it.1.pid));
    let is_tool = |it: &Thread| !owning.contains(&it.pid);
    let longest_ns = |wanted: &dyn Fn(&Thread) -> bool| {
        let chosen = threads
            .iter()
            .filter(|it| it.1.threads <= 1 && wanted(it.1));
        chosen.map(|it| lifetime_ns(it.1)).fold(0.0, f64::max)
    };
    let busiest = threads.iter().max_by_key(|it| it.1.cpu).map(|it| it.1);
    let is_program = busiest.filter(|it| is_tool(it)).is_some_and(|busiest| {
        longest_ns(&|it| it.pid == busiest.pid) > PROGRAMS_SHARE * longest_ns(&|_| true)
    });
    let awaited_ns = sum_ns(entries, |it| it.owner.is_some() && it.kind.is_blocked());
    if owning.is_empty() || is_program || awaited_ns < longest_ns(&is_tool) / 2.0 {
        return;
    }
    let tools = FxHashSet::from_iter(threads.extract_if(.., |it| is_tool(it.1)).map(|it| it.0));
    mark_where(entries, |it| {
        tools.contains(&it.thread) && it.kind.is_blocked() && it.owner.is_none()
    });
}

fn lifetime_ns(thread: &Thread) -> f64 {
    thread.lifetime.unwrap_or_default().as_f64()
}

/// A run's threads, with the busiest one and the one that lives longest.
struct Threads<'a> {
    all: &'a [(u32, &'a Thread)],
    busiest: (u32, &'a Thread),
    oldest: (u32, &'a Thread),
    is_one_process: bool,
}

fn cpu_ns(thread: &Thread) -> f64 {
    thread.cpu.unwrap_or_default().as_f64()
}

fn sum_ns(entries: &[Entry], wanted: impl Fn(&Entry) -> bool) -> f64 {
    let chosen = entries.iter().filter(|it| wanted(it));
    chosen.map(|it| it.amount.ns).sum()
}

fn mark_where(entries: &mut [Entry], is_idle: impl Fn(&Entry) -> bool) {
    (entries.iter_mut().filter(|it| is_idle(it))).for_each(|it| it.kind = Kind::Idle);
}

/// Marks the idle waits among those of one run, and gives the share of the other blocked time
/// that lengthened the run.
pub(super) fn mark(entries: &mut [Entry], all: &[(u32, &Thread)]) -> f64 {
    let single = || all.iter().copied().filter(|it| it.1.threads <= 1);
    let (Some(busiest), Some(oldest)) = (
        single().max_by_key(|it| it.1.cpu),
        single().max_by_key(|it| it.1.lifetime),
    ) else {
        return 0.0;
    };
    let threads = Threads {
        all,
        busiest,
        oldest,
        is_one_process: all.iter().all(|it| it.1.pid == busiest.1.pid),
    };
    threads.mark(entries);
    threads.holding_up(entries)
}

impl Threads<'_> {
    fn others(&self) -> impl Iterator<Item = (u32, &Thread)> {
        self.all.iter().copied().filter(|it| it.0 != self.busiest.0)
    }

    fn others_where(&self, wanted: impl Fn(u32, &Thread) -> bool) -> FxHashSet<u32> {
        let chosen = self.others().filter(|it| wanted(it.0, it.1));
        chosen.map(|it| it.0).collect()
    }

    /// The time before and after the busiest thread.
    fn absent_ns(&self) -> f64 {
        lifetime_ns(self.oldest.1) - lifetime_ns(self.busiest.1)
    }

    /// No thread explains a wait for a process that is none of these.
    fn awaits_others(&self, it: &Entry) -> bool {
        let is_for_child = matches!(it.call.as_deref(), Some("wait4" | "waitid"))
            && [self.busiest.0, self.oldest.0].contains(&it.thread);
        it.kind == Kind::Thread && !(is_for_child && self.is_one_process && it.owner.is_some())
    }

    /// Those that have next to nothing to do.
    fn quiet(&self, entries: &[Entry]) -> FxHashSet<u32> {
        let mut wakings = FxHashMap::<u32, f64>::default();
        for entry in entries.iter().filter(|it| it.kind.is_blocked()) {
            *wakings.entry(entry.thread).or_default() += entry.amount.count;
        }
        self.others_where(|index, thread| {
            let each = f64::from(thread.threads.max(1));
            cpu_ns(thread) / each < IDLE_SHARE * cpu_ns(self.busiest.1)
                || wakings.get(&index).unwrap_or(&0.0) / each <= FEW_WAKINGS
        })
    }

    /// A library's own. Beside a busiest thread that is a library's too, such threads are its workers.
    fn serving(&self, entries: &[Entry]) -> FxHashSet<u32> {
        let owned = entries.iter().filter(|it| it.owner.is_some());
        let owning = FxHashSet::from_iter(owned.map(|it| it.thread));
        self.others_where(|index, thread| {
            !owning.is_empty()
                && !owning.contains(&index)
                && (owning.contains(&self.busiest.0) || thread.pid != self.busiest.1.pid)
        })
    }

    /// To wait for another thread is idle, since that thread's time is the cause. Only the busiest
    /// thread's counts, unless the others' work and waits explain it. While the busiest lives and does not
    /// wait for the others, a nearly idle thread's wait for input is idle too, and so are a library's own
    /// threads. Otherwise the last still holds if the rest explains its wait, as with a pool's helpers.
    fn mark(&self, entries: &mut [Entry]) {
        let (busiest, lead) = self.busiest;
        let awaiting_ns = sum_ns(entries, |it| it.thread == busiest && self.awaits_others(it));
        let (quiet, serving) = (self.quiet(entries), self.serving(entries));
        let is_helpers = |it: &Entry| {
            (quiet.contains(&it.thread) || serving.contains(&it.thread))
                && it.owner.is_none()
                && matches!(it.kind, Kind::Io | Kind::Sleep | Kind::Lock)
        };
        mark_where(entries, |it| it.thread != busiest && self.awaits_others(it));

        let siblings = self.others_where(|_, it| it.pid == lead.pid);
        let explains = |entries: &[Entry], threads: &dyn Fn(u32) -> bool, has_helpers: bool| {
            let running = self.others().filter(|it| threads(it.0));
            let waited_ns = sum_ns(entries, |it| {
                threads(it.thread) && it.kind.is_waiting() && (has_helpers || !is_helpers(it))
            });
            running.map(|it| cpu_ns(it.1)).sum::<f64>() + waited_ns > awaiting_ns / 2.0
        };
        // A futex is nearly always one process's, but a helper can pass on what others send it.
        let is_relay =
            |it: &Entry| it.kind == Kind::Io && is_helpers(it) && siblings.contains(&it.thread);
        let has_relay = !self.is_one_process && sum_ns(entries, is_relay) > awaiting_ns / 2.0;
        let is_free = awaiting_ns + self.absent_ns() < lifetime_ns(self.oldest.1) / 2.0;
        let needs_no_helpers = is_free || explains(entries, &|it| it != busiest, false);
        mark_where(entries, |it| {
            (is_helpers(it) && needs_no_helpers)
                || (is_free && it.kind == Kind::Io && quiet.contains(&it.thread))
        });

        let [by_anyone, by_siblings] = [self.others_where(|_, _| true), siblings]
            .map(|all| explains(entries, &|it| all.contains(&it), true));
        mark_where(entries, |it| {
            let is_private = it.call.as_deref() == Some("futex") && !has_relay;
            self.awaits_others(it) && if is_private { by_siblings } else { by_anyone }
        });
    }

    fn holding_up(&self, entries: &[Entry]) -> f64 {
        let runnable_ns = |(index, thread)| {
            cpu_ns(thread) + sum_ns(entries, |it| it.thread == index && it.kind == Kind::Core)
        };
        // Before and after the busiest thread, the run goes by the one that lives longest.
        let running_ns = runnable_ns(self.busiest) + runnable_ns(self.oldest).min(self.absent_ns());
        let blocked_ns = sum_ns(entries, |it| it.kind.is_blocked());
        ((lifetime_ns(self.oldest.1) - running_ns) / blocked_ns.max(1.0)).clamp(0.0, 1.0)
    }
}
