//! Adds up how busy each GPU was, and its gaps.
//!
//! That needs the activities in order of time, and each thread's records come in buffers of their
//! own. So the latest are held back, and only older ones are added for good. One that comes later
//! still is in the sums of durations, and leaves the gap that it filled.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::host::{Call, INSTANT};
use crate::launch::calls::Role;
use crate::recording::gpu::{Gaps, Host, Launch, Pause, Phase, Readings, Utilization};
use crate::recording::gpu_counters::Transfer;
use crate::units::Nanos;

/// Activities that are held back, and pauses and readings that are remembered.
pub const HELD: usize = 1 << 16;
/// So long may a host take between two calls, and still count as busy with them.
const BRIEF: u64 = 200_000;
const EVERY_DEVICE: u32 = u32::MAX;
const MOST_SLICES: u64 = 512;
const FIRST_SLICE: Nanos = Nanos(1 << 14);

#[derive(Clone, Copy)]
pub struct Activity {
    device: u32,
    start: Nanos,
    end: Nanos,
    work: Work,
    /// `None` if the agent does not follow it, or the GPU launched this by itself.
    call: Option<Call>,
    is_observed: bool,
}

#[derive(Clone, Copy)]
enum Work {
    /// With what tells it from other kernels, and whether it has a row.
    Kernel(u64, bool),
    /// With its bytes.
    Copy(u64),
    Other,
}

impl Activity {
    pub fn kernel(
        symbol: &str,
        launch: &Launch,
        call: Option<Call>,
        is_observed: bool,
        has_row: bool,
    ) -> Self {
        // An autotuner's kernels share a name. Building a graph belongs to start-up too.
        let registers = launch.resources.map(|it| it.registers_per_thread);
        let in_graph = call.is_some_and(|it| it.entry.role == Role::GraphLaunch);
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Activity {
            device: launch.queue.device,
            start: launch.start,
            end: Nanos(launch.start.0 + launch.duration.0),
            work: Work::Kernel(hasher.hash_one((symbol, registers, in_graph)), has_row),
            call,
            is_observed: is_observed || has_row,
        }
    }

    pub fn transfer(it: &Transfer, call: Option<Call>, is_observed: bool) -> Self {
        Activity {
            device: it.queue.device,
            start: it.start,
            end: Nanos(it.start.0 + it.duration.0),
            work: it.destination.map_or(Work::Other, |_| Work::Copy(it.bytes)),
            call,
            is_observed,
        }
    }

    /// What the host did in the gap that this ended, which began at `from`, and a stack for that.
    fn host(&self, from: Nanos, pauses: &Pauses) -> (Host, Option<u32>) {
        let part = |start: Nanos, end: Nanos| pauses.outside(start.max(from), end.min(self.start));
        let all = part(from, self.start);
        let Call { entry, wait, .. } = match self.call {
            None if all > BRIEF => return (Host::Neither, None),
            Some(call) if from.since(call.exited) <= INSTANT => call,
            _ => return (Host::Queued, None),
        };
        let inside = part(entry.time, self.start);
        let waited = wait.map_or(0, |it| part(it.from, it.to));
        let elsewhere = all.saturating_sub(inside + waited);
        match (wait, entry.role) {
            _ if elsewhere > BRIEF.max(inside).max(waited) => (Host::Neither, entry.stack),
            (Some(wait), _) if inside <= BRIEF.max(waited) => (wait.host, wait.stack),
            (_, Role::Copy | Role::AsyncCopy) => (Host::Copying, entry.stack),
            _ => (Host::Launching, entry.stack),
        }
    }
}

/// What is known of the host, apart from its calls.
#[derive(Default)]
struct HostTimes {
    pauses: Pauses,
    /// Each is one reading, with its moment. Oldest first.
    readings: VecDeque<(Nanos, Readings)>,
}

/// Sorted, and apart.
#[derive(Default)]
struct Pauses(VecDeque<(Nanos, Nanos)>);

impl Pauses {
    fn add(&mut self, mut from: Nanos, mut to: Nanos) {
        let place = self.0.partition_point(|it| it.1 < from);
        while let Some(&other) = self.0.get(place).filter(|it| it.0 <= to) {
            (from, to) = (from.min(other.0), to.max(other.1));
            self.0.remove(place);
        }
        self.0.insert(place, (from, to));
        self.0.drain(..self.0.len().saturating_sub(HELD));
    }

    /// How much of a time is in no pause.
    fn outside(&self, from: Nanos, to: Nanos) -> u64 {
        let later = self.0.range(self.0.partition_point(|it| it.1 <= from)..);
        let met = later.take_while(|it| it.0 < to);
        let paused: u64 = met.map(|it| it.1.min(to).since(it.0.max(from)).0).sum();
        to.since(from).0 - paused
    }
}

#[derive(Default)]
pub struct Load {
    held: Vec<Activity>,
    host: HostTimes,
    sweeps: BTreeMap<u32, Sweep>,
}

impl Load {
    pub fn add(&mut self, activity: Activity) {
        if activity.start == Nanos(0) {
            return;
        }
        self.held.push(activity);
        if self.held.len() >= HELD + HELD / 2 {
            self.settle(HELD);
        }
    }

    pub fn pause(&mut self, device: u32, pause: Pause) {
        self.host.pauses.add(pause.from, pause.to);
        if pause.is_window() {
            let sums = &mut self.sweeps.entry(device).or_default().sums;
            sums.untraced.0 += pause.kernel_time.0;
            sums.last = sums.last.max(pause.to);
        }
    }

    /// The host was in a stack at `now`, which stands for some `time`.
    pub fn read(&mut self, now: Nanos, stack: u32, time: Nanos) {
        let (readings, squares) = (&mut self.host.readings, time.as_f64().powi(2));
        readings.drain(..readings.len().saturating_sub(HELD - 1));
        readings.push_back((
            now,
            Readings {
                stack,
                time,
                squares,
            },
        ));
    }

    /// The filter was closed just before `now`, so a gap around that is not the job's.
    pub fn interrupt(&mut self, now: Nanos) {
        self.add(Activity {
            device: EVERY_DEVICE,
            start: now,
            end: now,
            work: Work::Other,
            call: None,
            is_observed: false,
        });
    }

    /// Forgets all but which kernels have run.
    pub fn end_warm_up(&mut self) {
        self.settle(0);
        for sweep in self.sweeps.values_mut() {
            let known = std::mem::take(&mut sweep.known);
            *sweep = Sweep {
                known,
                ..Sweep::default()
            };
        }
    }

    /// Adds all but the latest for good.
    fn settle(&mut self, latest: usize) {
        self.held.sort_unstable_by_key(|it| it.start);
        let older = self.held.len() - latest;
        sweep(&mut self.sweeps, &self.held[..older], &self.host);
        self.held.drain(..older);
    }

    /// As if nothing more were to come.
    pub fn so_far(&mut self) -> Vec<Utilization> {
        self.held.sort_unstable_by_key(|it| it.start);
        let mut sweeps = self.sweeps.clone();
        sweep(&mut sweeps, &self.held, &self.host);
        let used = sweeps.into_iter().filter(|it| it.1.edge.is_some());
        Vec::from_iter(used.map(|(device, mut sweep)| {
            sweep.end_run();
            Utilization {
                device,
                ..sweep.sums
            }
        }))
    }
}

fn sweep(sweeps: &mut BTreeMap<u32, Sweep>, sorted: &[Activity], host: &HostTimes) {
    for activity in sorted {
        match activity.device {
            EVERY_DEVICE => sweeps.values_mut().for_each(|it| it.add(activity, host)),
            device => sweeps.entry(device).or_default().add(activity, host),
        }
    }
}

/// One device's sums, up to some activity.
#[derive(Clone, Default)]
struct Sweep {
    sums: Utilization,
    /// The end of all that was observed, and of all that was not.
    edge: Option<Nanos>,
    unobserved: Nanos,
    known: HashSet<u64>,
    /// The launches since the last change between new kernels and known ones.
    run: Phase,
    is_run_new: bool,
}

impl Sweep {
    fn add(&mut self, it: &Activity, host: &HostTimes) {
        let is_new = matches!(it.work, Work::Kernel(id, _) if self.known.insert(id));
        if !it.is_observed {
            self.unobserved = self.unobserved.max(it.end);
            return;
        }
        let edge = self.edge.unwrap_or_else(|| {
            (self.sums.first, self.sums.slice) = (it.start, FIRST_SLICE);
            it.start
        });
        // The gaps on both sides of a new kernel go with it.
        if is_new && !self.is_run_new {
            self.end_run();
            self.is_run_new = true;
        }
        if it.start > edge && self.unobserved <= edge {
            self.add_gap(edge, it, host);
        }
        let duration = it.end.since(it.start).0;
        match it.work {
            Work::Kernel(_, has_row) => {
                if !is_new && self.is_run_new {
                    self.end_run();
                    self.is_run_new = false;
                }
                self.run.launches += 1;
                self.sums.other_kernels.0 += if has_row { 0 } else { duration };
            }
            Work::Copy(bytes) => {
                self.sums.copies += 1;
                self.sums.copied_bytes += bytes;
                self.sums.copy_time.0 += duration;
            }
            Work::Other => {}
        }
        self.add_busy(edge.max(it.start), it.end);
        self.edge = Some(edge.max(it.end));
        self.sums.last = self.sums.last.max(it.end);
    }

    fn add_gap(&mut self, from: Nanos, next: &Activity, times: &HostTimes) {
        let HostTimes { pauses, readings } = times;
        let time = Nanos(pauses.outside(from, next.start));
        self.sums.paused.0 += next.start.since(from).since(time).0;
        let ((host, stack), count) = (next.host(from, pauses), 1);
        if time > Nanos(0) {
            add_gaps(
                &mut self.run,
                Gaps {
                    host,
                    count,
                    time,
                    stack,
                },
            );
        }
        if host == Host::Neither {
            let later = readings.range(readings.partition_point(|it| it.0 < from)..);
            for &(moment, reading) in later.take_while(|it| it.0 < next.start) {
                if pauses.outside(moment, Nanos(moment.0 + 1)) > 0 {
                    add_readings(&mut self.run, reading);
                }
            }
        }
    }

    fn add_busy(&mut self, from: Nanos, to: Nanos) {
        self.run.busy.0 += to.since(from).0;
        let Utilization {
            first, busy, slice, ..
        } = &mut self.sums;
        let (mut from, to) = (from.since(*first).0, to.since(*first).0);
        while to / slice.0 >= MOST_SLICES {
            let pairs = busy.chunks(2).map(|it| it.iter().map(|it| it.0).sum());
            (*busy, slice.0) = (pairs.map(Nanos).collect(), 2 * slice.0);
        }
        while from < to {
            let index = from / slice.0;
            let end = to.min((index + 1) * slice.0);
            busy.resize(busy.len().max(index as usize + 1), Nanos(0));
            busy[index as usize].0 += end - from;
            from = end;
        }
    }

    fn end_run(&mut self) {
        let (mut run, sums) = (std::mem::take(&mut self.run), &mut self.sums);
        if self.is_run_new || run.launches <= 2 * sums.steady.launches {
            return move_into(&mut sums.later, &mut run);
        }
        move_into(&mut sums.start_up, &mut sums.steady);
        move_into(&mut sums.start_up, &mut sums.later);
        sums.steady = run;
    }
}

fn add_gaps(Phase { gaps: all, .. }: &mut Phase, more: Gaps) {
    match all.binary_search_by_key(&(more.host, more.stack), |it| (it.host, it.stack)) {
        Ok(index) => {
            all[index].count += more.count;
            all[index].time.0 += more.time.0;
        }
        Err(index) => all.insert(index, more),
    }
}

fn add_readings(Phase { readings: all, .. }: &mut Phase, more: Readings) {
    match all.binary_search_by_key(&more.stack, |it| it.stack) {
        Ok(index) => {
            all[index].time.0 += more.time.0;
            all[index].squares += more.squares;
        }
        Err(index) => all.insert(index, more),
    }
}

fn move_into(sum: &mut Phase, part: &mut Phase) {
    let part = std::mem::take(part);
    sum.busy.0 += part.busy.0;
    sum.launches += part.launches;
    part.gaps.into_iter().for_each(|it| add_gaps(sum, it));
    (part.readings.into_iter()).for_each(|it| add_readings(sum, it));
}

#[cfg(test)]
mod tests;
