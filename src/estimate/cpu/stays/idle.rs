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
    let awaited = entries
        .iter()
        .filter(|it| it.owner.is_some() && it.kind.is_blocked());
    let awaited_ns: f64 = awaited.map(|it| it.amount.ns).sum();
    if owning.is_empty() || is_program || awaited_ns < longest_ns(&is_tool) / 2.0 {
        return;
    }
    let tools = FxHashSet::from_iter(threads.extract_if(.., |it| is_tool(it.1)).map(|it| it.0));
    for entry in entries.iter_mut().filter(|it| tools.contains(&it.thread)) {
        if entry.kind.is_blocked() && entry.owner.is_none() {
            entry.kind = Kind::Idle;
        }
    }
}

fn lifetime_ns(thread: &Thread) -> f64 {
    thread.lifetime.unwrap_or_default().as_f64()
}

/// Marks the idle waits among those of one run, and gives the share of the other blocked time
/// that lengthened the run.
///
/// To wait for another thread is idle, since that thread's time is the cause. Only the busiest
/// thread's counts, unless the others' work and waits explain it. While the busiest lives and does not
/// wait for the others, a nearly idle thread's wait for input is idle too, and so are a library's own
/// threads. Otherwise the last still holds if the rest explains its wait, as with a pool's helpers.
pub(super) fn mark(entries: &mut [Entry], threads: &[(u32, &Thread)]) -> f64 {
    let cpu_ns = |it: &Thread| it.cpu.map_or(0.0, |cpu| cpu.as_f64());
    let single = || threads.iter().filter(|it| it.1.threads <= 1);
    let (Some(&(busiest, lead)), Some(&(oldest, main))) = (
        single().max_by_key(|it| it.1.cpu),
        single().max_by_key(|it| it.1.lifetime),
    ) else {
        return 0.0;
    };
    let sum = |entries: &[Entry], wanted: &dyn Fn(&Entry) -> bool| -> f64 {
        let chosen = entries.iter().filter(|it| wanted(it));
        chosen.map(|it| it.amount.ns).sum()
    };
    let (wall_ns, absent_ns) = (lifetime_ns(main), lifetime_ns(main) - lifetime_ns(lead));
    // No thread explains a wait for a process that is none of these.
    let is_one_process = threads.iter().all(|it| it.1.pid == lead.pid);
    let awaits_others = |it: &Entry| {
        let is_for_child = matches!(it.call.as_deref(), Some("wait4" | "waitid"))
            && [busiest, oldest].contains(&it.thread);
        it.kind == Kind::Thread && !(is_for_child && is_one_process && it.owner.is_some())
    };
    let awaiting_ns = sum(entries, &|it| it.thread == busiest && awaits_others(it));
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
    let owning = FxHashSet::from_iter(entries.iter().filter_map(|it| it.owner.map(|_| it.thread)));
    let is_sibling = |index| {
        threads
            .iter()
            .any(|it| it.0 == index && it.1.pid == lead.pid)
    };
    // Beside a busiest thread that is a library's too, such threads are its workers.
    let serving = others().filter(|it| {
        !owning.is_empty()
            && !owning.contains(&it.0)
            && (owning.contains(&busiest) || it.1.pid != lead.pid)
    });
    let serving = FxHashSet::from_iter(serving.map(|it| it.0));
    let is_helpers = |it: &Entry| {
        (quiet.contains(&it.thread) || serving.contains(&it.thread))
            && it.owner.is_none()
            && matches!(it.kind, Kind::Io | Kind::Sleep | Kind::Lock)
    };
    for entry in entries.iter_mut() {
        if entry.thread != busiest && awaits_others(entry) {
            entry.kind = Kind::Idle;
        }
    }
    let rest_ns = others().map(|it| cpu_ns(it.1)).sum::<f64>()
        + sum(entries, &|it| {
            it.thread != busiest && it.kind.is_waiting() && !is_helpers(it)
        });
    // A futex is nearly always one process's, but a helper can pass on what others send it.
    let is_relay = |it: &Entry| it.kind == Kind::Io && is_helpers(it) && is_sibling(it.thread);
    let has_relay = !is_one_process && sum(entries, &is_relay) > awaiting_ns / 2.0;
    let is_free = awaiting_ns + absent_ns < wall_ns / 2.0;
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
    for entry in entries.iter_mut().filter(|it| awaits_others(it)) {
        let is_private = entry.call.as_deref() == Some("futex") && !has_relay;
        if explained_ns[usize::from(is_private)] > awaiting_ns / 2.0 {
            entry.kind = Kind::Idle;
        }
    }
    let runnable_ns = |index, thread| {
        cpu_ns(thread) + sum(entries, &|it| it.thread == index && it.kind == Kind::Core)
    };
    // Before and after the busiest thread, the run goes by the one that lives longest.
    let running_ns = runnable_ns(busiest, lead) + runnable_ns(oldest, main).min(absent_ns);
    let blocked_ns = sum(entries, &|it| it.kind.is_blocked());
    ((wall_ns - running_ns) / blocked_ns.max(1.0)).clamp(0.0, 1.0)
}
