//! Times one thread's system calls and page faults, in brief windows.
//!
//! A window watches one site: a `syscall` instruction, or all page faults. It stands for the thread's
//! CPU time since that site's last window, and each call that begins in it counts whole. Its length
//! is chosen beforehand, since one that ended with a number of calls would overrate those that come
//! in batches. Sites that have taken more time get more windows.
//!
//! Page faults are counted throughout, since a window slows them by about half. A window of theirs
//! stands for those since the last.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::sites::Candidates;
use super::{Observation, Whence};
use crate::collect::cpu::perf::{Faults, Probe, Site, Window};
use crate::collect::cpu::records::Task;
use crate::collect::host::monotonic_now;
use crate::recording::stays::{Amount, State};
use crate::units::Nanos;

/// At one time, in all threads. Each takes locked memory.
pub(super) const MOST_WINDOWS: usize = 4;
/// The share of a thread's CPU time that windows may take: at most while they try new sites, and on
/// sites that are in use. So much of that time's budget can be saved up.
const BUDGETS: [f64; 2] = [0.015, 0.02];
const SAVED_NS: f64 = 100e6;
/// A thread with less of its time in the kernel than this has less to explain, and earns its budget more slowly.
const FULL_BUDGET_SHARE: f64 = 0.25;
/// What a window costs it without any call.
const WINDOW_COST_NS: f64 = 20e3;
/// About what an event of a page fault costs.
const FAULT_HIT_NS: f64 = 1e3;
/// Faults that are more than so many times as frequent as in a window are not like those in it.
const MOST_FAULT_SLOWDOWN: f64 = 4.0;
/// A thread gets windows from this share and amount of recent system time on.
const NOTABLE_SHARE: f64 = 0.02;
const NOTABLE_NS: f64 = 1e6;
/// The CPU time that "recent" reaches back.
const MEMORY_NS: f64 = 200e6;
const SHORTEST_WINDOW_NS: f64 = 20e3;
const FIRST_WINDOW_NS: f64 = 3e6;
/// A window stays open until its thread has run for so long, or for the whole of it.
const SUFFICIENT_NS: f64 = 700e3;
/// How long it waits for that, or for a call to return.
const PATIENCE: Nanos = Nanos(100_000_000);
/// No call is quicker, whatever is left of its time after that of the breakpoints.
const SHORTEST_CALL_NS: f64 = 100.0;
/// The recent share that a site is taken to have once there is a sign of it.
const LEAST_SHARE: f64 = 0.01;
const WINDOWS_PER_CALIBRATION: u64 = 64;

/// What all threads' windows share.
#[derive(Default)]
pub(super) struct Timer {
    candidates: Candidates,
    /// What a hit adds to the time of a call.
    hit_ns: Option<f64>,
    windows: u64,
    /// Opening the first event of page faults, or closing the last, interrupts every core.
    faults: Option<Probe>,
}

pub(super) struct Calls {
    task: Task,
    /// Its CPU time at the last look, and from when each budget affords the next window.
    cpu_ns: Option<f64>,
    due_ns: [f64; 2],
    /// Of late: its CPU time, its system time, and the part of that which no window explains.
    recent_ns: [f64; 3],
    sites: FxHashMap<Site, History>,
    has_candidates: bool,
    window: Option<(Site, Nanos, Probe)>,
    faults: Option<Faults>,
    /// Their last window, if it saw any. It stands for those after it too, if the next sees none.
    last_faults: Option<Window>,
}

struct History {
    /// How likely it is to explain system time that nothing else does.
    promise: f64,
    /// Its recent share of the CPU time.
    share: f64,
    window_ns: f64,
    /// The thread's CPU time at the end of its last window.
    watched_ns: f64,
    /// One call in so many has its stack copied.
    stride: u64,
    /// That of calls for which there has been no stack yet.
    owed: Amount,
}

impl History {
    /// An index into [`BUDGETS`].
    fn budget(&self) -> usize {
        usize::from(self.share >= LEAST_SHARE)
    }

    /// Long windows are best: one often opens at the same point of the program's cycle, where
    /// we get a core. They shorten only once they would cost too much.
    fn adapt(&mut self, window: &Window, share: f64, is_cut: bool) {
        let least = LEAST_SHARE * f64::from(window.exits > 0);
        self.share = 0.7 * self.share + 0.3 * share.clamp(4.0 * least, 1.0);
        self.promise *= if self.promise > 0.5 { 0.8 } else { 1.0 };
        match (is_cut, self.stride) {
            (true, Probe::LONGEST_STRIDE) => self.window_ns *= 0.7,
            (true, _) => self.stride = (4 * self.stride).min(Probe::LONGEST_STRIDE),
            (false, _) => self.window_ns *= 1.2,
        }
        self.window_ns = self.window_ns.clamp(SHORTEST_WINDOW_NS, FIRST_WINDOW_NS);
        if window.examples.is_empty() && window.exits > 0 {
            self.stride = self.stride.div_ceil(2);
        }
    }
}

impl Calls {
    pub(super) fn new(task: Task) -> Self {
        Calls {
            task,
            cpu_ns: None,
            due_ns: [0.0; 2],
            recent_ns: [0.0; 3],
            sites: FxHashMap::default(),
            has_candidates: false,
            window: None,
            faults: None,
            last_faults: None,
        }
    }

    pub(super) fn is_timing(&self) -> bool {
        self.window.is_some()
    }

    pub(super) fn sampled(&mut self, user_ns: f64, call: Option<u64>) {
        self.recent_ns[1..].iter_mut().for_each(|it| *it -= user_ns);
        if let Some(address) = call {
            let site = self.site(Site::Call(address));
            site.promise = 1.0;
            site.share = site.share.max(LEAST_SHARE.powi(2));
        }
    }

    fn site(&mut self, site: Site) -> &mut History {
        self.sites.entry(site).or_insert(History {
            promise: 0.0,
            share: 0.0,
            window_ns: FIRST_WINDOW_NS,
            watched_ns: self.cpu_ns.unwrap_or(0.0) - self.recent_ns[0],
            stride: 1,
            owed: Amount::default(),
        })
    }

    /// Takes in the thread's CPU time, or that it has ended, and closes its window if that is done.
    pub(super) fn advance(
        &mut self,
        cpu: Option<Nanos>,
        timer: &Timer,
        out: &mut impl FnMut(Observation),
    ) {
        if let Some(now) = cpu.map(Nanos::as_f64) {
            let before = self.cpu_ns.unwrap_or(now);
            let more = (now - before).max(0.0);
            self.cpu_ns = Some(before + more);
            let kept = (-more / MEMORY_NS).exp();
            self.recent_ns = self.recent_ns.map(|it| it * kept + more);
            let share = self.recent_ns[1] / self.recent_ns[0].max(1.0);
            let unearned_ns = more * (1.0 - (share / FULL_BUDGET_SHARE).clamp(0.1, 1.0));
            self.due_ns = self.due_ns.map(|it| it + unearned_ns);
        }
        let Some((site, opened, mut probe)) = self.window.take() else {
            return;
        };
        let wanted = Nanos(self.site(site).window_ns.min(SUFFICIENT_NS) as u64);
        if cpu.is_some() && monotonic_now().since(opened) < PATIENCE && !probe.is_done(wanted) {
            self.window = Some((site, opened, probe));
        } else if let Some(window) = probe.finish()
            && (window.length >= wanted || window.exits > 0)
        {
            match site {
                Site::Call(_) => self.account(site, window, timer.hit_ns.unwrap_or(0.0), None, out),
                Site::PageFaults => self.account_faults(window, out),
            }
        }
    }

    fn account_faults(&mut self, window: Window, out: &mut impl FnMut(Observation)) {
        let count = self.faults.as_mut().and_then(Faults::take);
        if self.faults.is_none() {
            self.faults = Faults::open(self.task.tid).ok();
        }
        let seen = (window.exits > 0).then(|| window.clone());
        let before = std::mem::replace(&mut self.last_faults, seen);
        let before = before.filter(|_| window.exits == 0 && count > Some(0));
        self.account(Site::PageFaults, before.unwrap_or(window), 0.0, count, out);
    }

    /// `count` is that of the site's passages since its last window, if that is known.
    fn account(
        &mut self,
        site: Site,
        window: Window,
        hit_ns: f64,
        count: Option<u64>,
        out: &mut impl FnMut(Observation),
    ) {
        let (task, cpu_ns) = (self.task, self.cpu_ns.unwrap_or(0.0));
        let unexplained_ns = self.recent_ns[2].max(0.0);
        let hits_ns = 2.0 * hit_ns.max(FAULT_HIT_NS) * window.exits as f64;
        let budget = self.site(site).budget();
        let need = [
            (4.0 * unexplained_ns / self.recent_ns[0]).clamp(0.2, 1.0),
            1.0,
        ][budget];
        self.due_ns[budget] = self.due_ns[budget].max(cpu_ns - SAVED_NS)
            + (WINDOW_COST_NS + hits_ns) / (need * BUDGETS[budget]);
        let history = self.site(site);
        // The time that the program would have taken without the hits of so many passages.
        let native = |time: Nanos, passages: usize| time.as_f64() - 2.0 * hit_ns * passages as f64;
        let duration =
            |it: &Range<Nanos>| (it.end.since(it.start).as_f64() - hit_ns).max(SHORTEST_CALL_NS);
        let passages = window.passages.iter().enumerate();
        let counted = passages.take_while(|it| native(it.1.start, it.0) <= history.window_ns);
        let durations = Vec::from_iter(counted.map(|it| duration(it.1)));
        let inside_ns: f64 = durations.iter().sum();
        let length_ns = native(window.length, window.passages.len()).max(inside_ns);
        let is_cut = window.is_full && length_ns < history.window_ns;
        let length_ns = length_ns.clamp(SHORTEST_CALL_NS, history.window_ns);

        let share = inside_ns / length_ns;
        let mut span_ns = cpu_ns - std::mem::replace(&mut history.watched_ns, cpu_ns);
        if history.share < LEAST_SHARE && count.is_none() {
            // It may have come into use at any time since.
            span_ns = span_ns.min((unexplained_ns / share).max(length_ns));
        }
        history.adapt(&window, share, is_cut);
        let (by_time, timed) = (span_ns / length_ns, durations.len() as f64);
        let by_count = count.map(|it| (it as f64 / timed).min(MOST_FAULT_SLOWDOWN * by_time));
        let by_count = by_count.unwrap_or(by_time);
        // The share of an empty window is −0.
        let scale = by_count.min(by_time / share.abs());
        history.owed += Amount {
            ns: scale * inside_ns,
            variance: scale * (scale - 1.0).abs() * inside_ns.powi(2) / timed.sqrt().max(1.0),
            count: by_count * timed,
            returned: 0.0,
        };
        let examples = Some(window.examples).filter(|_| history.owed.ns > 0.0);
        let examples = examples.unwrap_or_default();
        let owed = match examples.len() {
            0 => Amount::default(),
            _ => std::mem::take(&mut history.owed),
        };
        self.recent_ns[2] -= scale * inside_ns;
        let all_ns: f64 = examples.iter().map(|it| duration(&it.passage)).sum();
        let count = owed.count / examples.len() as f64;
        for example in examples {
            let part = duration(&example.passage) / all_ns;
            out(Observation {
                time: example.time,
                task,
                cause: example.cause,
                state: State::Running,
                amount: Amount {
                    ns: part * owed.ns,
                    variance: (part * owed.variance).max((part * owed.ns).powi(2)),
                    count,
                    returned: count * example.returned.max(0) as f64,
                },
                stack: Whence::Copy(example.registers.into(), example.stack),
            });
        }
    }

    /// How much it needs a window, if at all. The samples of the last `lag` are not known yet.
    pub(super) fn need(&self, lag: Nanos) -> Option<f64> {
        let [cpu_ns, system_ns, _] = self.recent_ns;
        let due = self.sites.values().map(|it| self.due_ns[it.budget()]);
        let waited_ns = self.cpu_ns? - due.reduce(f64::min).unwrap_or(0.0);
        let is_notable = system_ns - lag.as_f64() > NOTABLE_NS.max(NOTABLE_SHARE * cpu_ns);
        (is_notable && waited_ns >= 0.0 && self.window.is_none())
            .then(|| waited_ns * system_ns / cpu_ns)
    }

    pub(super) fn open_window(&mut self, timer: &mut Timer) {
        if timer.windows.is_multiple_of(WINDOWS_PER_CALIBRATION) {
            let (old, new) = (timer.hit_ns, Probe::cost_of_hit());
            let blend = old.zip(new).map(|(old, new)| 0.75 * old + 0.25 * new);
            timer.hit_ns = blend.or(new).or(old);
        }
        timer.windows += 1;
        if timer.faults.is_none() {
            timer.faults = Probe::open(0, Site::PageFaults, 1).ok();
        }
        if !std::mem::replace(&mut self.has_candidates, true) {
            self.site(Site::PageFaults).promise = 0.5;
            for (rank, address) in timer.candidates.of(self.task) {
                let site = self.site(Site::Call(address));
                site.promise = site.promise.max(0.2 / (1 + rank) as f64);
            }
        }
        let (cpu_ns, [recent_ns, _, unexplained_ns]) = (self.cpu_ns.unwrap_or(0.0), self.recent_ns);
        let urgency = |it: &History| {
            let weight = it.share.sqrt() + it.promise * (unexplained_ns / recent_ns).max(0.01);
            (cpu_ns - it.watched_ns + FIRST_WINDOW_NS / 10.0) * weight
        };
        let sites = (self.sites.iter_mut()).filter(|it| self.due_ns[it.1.budget()] <= cpu_ns);
        let Some((&site, history)) = sites.max_by(|a, b| urgency(a.1).total_cmp(&urgency(b.1)))
        else {
            return;
        };
        let is_possible = site == Site::PageFaults || timer.hit_ns.is_some();
        let probe = is_possible
            .then(|| Probe::open(self.task.tid, site, history.stride).and_then(Probe::armed));
        match probe.and_then(Result::ok) {
            Some(probe) => self.window = Some((site, monotonic_now(), probe)),
            None => history.watched_ns = cpu_ns,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::cpu::perf::Example;
    use crate::recording::stays::Cause;

    /// What 100 ms of CPU time are found to hold, by windows of 40 passages that each take `inside`
    /// ns of `period`, with the hits.
    fn found(site: Site, [inside, period]: [u64; 2], hit_ns: f64, count: Option<u64>) -> Amount {
        let passages = (0..40).map(|it| Nanos(it * period)..Nanos(it * period + inside));
        let example = |passage| Example {
            cause: Cause::Other,
            passage,
            returned: 0,
            time: Nanos(0),
            registers: Default::default(),
            stack: Vec::new(),
        };
        let window = Window {
            length: Nanos(40 * period),
            is_full: true,
            examples: passages.clone().step_by(10).map(example).collect(),
            passages: passages.collect(),
            exits: 40,
        };
        let (mut calls, mut sum) = (Calls::new(Task { pid: 1, tid: 1 }), Amount::default());
        let out = &mut |it: Observation| sum += it.amount;
        for turn in 0..=20 {
            calls.advance(Some(Nanos(turn * 5_000_000)), &Timer::default(), out);
            if turn > 0 {
                calls.account(site, window.clone(), hit_ns, count.map(|it| it / 20), out);
            }
        }
        sum
    }

    #[track_caller]
    fn assert_near(found: Amount, ns: f64, count: f64) {
        let ratios = [found.ns / ns, found.count / count];
        assert!(ratios.iter().all(|it| (it - 1.0).abs() < 0.03), "{found:?}");
    }

    #[test]
    fn the_hits_are_taken_out_of_calls_and_their_rate() {
        assert_near(found(Site::Call(0), [9000, 16_000], 3e3, None), 60e6, 1e4);
    }

    #[test]
    fn faults_go_by_their_count_unless_the_window_is_unlike_them() {
        let faults = |period, count| found(Site::PageFaults, [1800, period], 0.0, Some(count));
        assert_near(faults(4000, 50_000), 90e6, 5e4);
        assert!(faults(70_000, 50_000).ns < 11e6);
    }
}
