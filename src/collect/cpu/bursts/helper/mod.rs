//! The process that traces the program: it paces the bursts, and has [`stops`] see every stop through.

mod stops;

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::alarm::Alarm;
use super::burst::Burst;
use super::code::Code;
use super::pace::Pace;
use super::process::{Process, obstacle};
use super::stub::{self, Failure};
use super::{Message, Outbox};
use crate::collect::cpu::procfs::{self, Stat, Status};
use crate::collect::cpu::ptrace::{self, ChildSignal, Tracee};
use crate::collect::cpu::records::Task;
use crate::collect::host::{monotonic_now, thread_cpu_time};
use crate::recording::bursts::Obstacle;
use crate::units::Nanos;

/// A process that has been busy for less is not worth tracing.
const YOUNGEST: Nanos = Nanos(4_000_000);
/// For how long a thread is given to come into user mode.
const ALARM_PATIENCE: Nanos = Nanos(10_000_000);
const TIME_TO_LEAVE: Nanos = Nanos(1_000_000_000);
/// More than a tick, since a running thread's CPU time is known only up to its last.
const TIME_TO_PASS: Nanos = Nanos(11_000_000);
const TRAP_FLAG: u64 = 1 << 8;

pub struct Helper {
    outbox: Outbox,
    sigchld: ChildSignal,
    /// How many seccomp filters a process may have.
    filters: u32,
    processes: FxHashMap<u32, Process>,
    /// When each process that is not traced was first seen busy. `None` if it cannot be.
    others: FxHashMap<u32, Option<Nanos>>,
    /// The thread that was sampled last.
    busy: Option<Task>,
    phase: Phase,
    pace: Pace,
    next_reading: Nanos,
    /// The stops of each process since a time.
    stops: FxHashMap<u32, u32>,
    stops_since: Nanos,
    told: FxHashSet<Obstacle>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Pause,
    Alarm {
        alarm: Alarm,
        deadline: Nanos,
        is_for_burst: bool,
    },
    Burst(Box<Burst>),
}

impl Helper {
    pub fn new(outbox: Outbox, sigchld: ChildSignal, filters: u32) -> Self {
        Helper {
            outbox,
            sigchld,
            filters,
            processes: FxHashMap::default(),
            others: FxHashMap::default(),
            busy: None,
            phase: Phase::Pause,
            pace: Pace::default(),
            next_reading: Nanos(0),
            stops: FxHashMap::default(),
            stops_since: Nanos(0),
            told: FxHashSet::default(),
        }
    }

    /// Works until `hints` is closed. It gives the tid, the pid and the address of each new sample.
    pub fn run(&mut self, mut hints: &UnixStream) {
        self.outbox.send(&Message::Caches(procfs::data_caches()));
        loop {
            let is_served = self.serve();
            let mut buffer = [0; 4096];
            match hints.read(&mut buffer) {
                Ok(length @ 1..) => buffer[..length]
                    .as_chunks()
                    .0
                    .iter()
                    .for_each(|it| self.hint(it)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return,
            }
            let now = monotonic_now();
            let deadline = self.advance(now);
            let limit = deadline.map(|it| Duration::from_nanos(it.since(monotonic_now()).0));
            if is_served {
                self.sigchld.wait(limit, Some(hints));
            }
        }
    }

    /// Leaves every process with its own code, and no thread in the copy or with an alarm on its way.
    pub fn leave(&mut self) {
        for process in self.processes.values_mut() {
            process.read_anchors(&mut self.outbox);
            process.release();
        }
        let deadline = Nanos(monotonic_now().0 + TIME_TO_LEAVE.0);
        // A thread that waits for a core may be in a trampoline, until it has run for a while.
        let anchored = self.processes.values().filter(|it| it.anchors.has_placed());
        let tasks = anchored.flat_map(|it| procfs::tasks(it.pid));
        let mut waiting = Vec::from_iter(tasks.map(|task| (task, procfs::cpu_time(task))));
        loop {
            self.expire();
            self.serve();
            waiting.retain(|&(task, cpu)| {
                let has_run = procfs::cpu_time(task)
                    .zip(cpu)
                    .is_none_or(|(now, then)| now.since(then) > TIME_TO_PASS);
                !has_run && Stat::of(task.tid).is_some_and(|it| matches!(it.state, 'R' | 't'))
            });
            if (waiting.is_empty() && matches!(self.phase, Phase::Pause))
                || monotonic_now() > deadline
            {
                self.serve();
                return;
            }
            self.sigchld.wait(Some(Duration::from_millis(1)), None);
        }
    }

    /// Tells whether all stops have been seen through. A storm of signals must not keep everything
    /// else away.
    fn serve(&mut self) -> bool {
        const AT_ONCE: usize = 256;
        let stops = std::iter::from_fn(ptrace::next_stop).take(AT_ONCE);
        stops
            .map(|(tracee, stop)| self.handle(tracee, stop))
            .count()
            < AT_ONCE
    }

    fn hint(&mut self, bytes: &[u8; 16]) {
        let word = u128::from_ne_bytes(*bytes);
        let (pid, tid, now) = ((word >> 32) as u32, word as u32, monotonic_now());
        let (address, mut is_novel) = ((word >> 64) as u64, true);
        let is_ready = match self.processes.get_mut(&pid) {
            Some(process) => {
                process.anchors.entries.add_sample(address);
                is_novel = self.pace.is_monotonous()
                    && !process.anchors.history.just_ran(address)
                    && process.anchors.own_address(address).is_none();
                !process.is_released
            }
            None => self
                .others
                .entry(pid)
                .or_insert(Some(now))
                .is_some_and(|it| now.since(it) >= YOUNGEST),
        };
        self.pace.add_sample(tid, is_novel);
        self.busy = is_ready.then_some(Task { pid, tid });
    }

    /// Does what is due, and tells when to come again.
    fn advance(&mut self, now: Nanos) -> Option<Nanos> {
        let deadline = |helper: &Helper| match &helper.phase {
            Phase::Pause => None,
            Phase::Alarm { deadline, .. } => Some(*deadline),
            Phase::Burst(burst) => burst.deadline(),
        };
        if deadline(self).is_some_and(|it| it <= now) {
            self.expire();
        }
        // A thread that was sampled a while ago may be asleep by now, so only a new hint will do.
        if let Some(task) = self
            .busy
            .take()
            .filter(|_| matches!(self.phase, Phase::Pause))
        {
            if now >= self.next_reading {
                self.tend_anchors(task, now);
            }
            let is_due = self.pace.is_due(now);
            let wants_anchors = self
                .processes
                .get(&task.pid)
                .is_some_and(|it| !it.anchors.wanted.is_empty());
            if (is_due || wants_anchors)
                && let Err(obstacle) = self.set_alarm(task, is_due)
            {
                self.give_up(task.pid, obstacle);
            }
        }
        deadline(self)
    }

    /// Reads the anchors, and looks for more to want in the process of a busy thread.
    fn tend_anchors(&mut self, task: Task, now: Nanos) {
        let began = thread_cpu_time();
        self.processes
            .values_mut()
            .for_each(|it| it.read_anchors(&mut self.outbox));
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.anchors.choose_entries(&mut process.code, task);
        }
        self.next_reading = self.pace.next_reading(now, thread_cpu_time().since(began));
    }

    fn expire(&mut self) {
        match &mut self.phase {
            Phase::Pause => {}
            Phase::Alarm {
                alarm, deadline, ..
            } => match alarm.cancel() {
                true => deadline.0 += ALARM_PATIENCE.0,
                false => self.phase = Phase::Pause,
            },
            Phase::Burst(burst) => {
                if self
                    .processes
                    .get(&burst.task.pid)
                    .is_none_or(|it| burst.expire(it))
                {
                    self.end_burst();
                }
            }
        }
    }

    fn set_alarm(&mut self, task: Task, is_for_burst: bool) -> Result<(), Obstacle> {
        let Some(status) = Status::of(task.tid) else {
            return Ok(());
        };
        obstacle(&status, self.filters).map_or(Ok(()), Err)?;
        if !self.processes.contains_key(&task.pid) {
            // Each would take the other's copy and anchors for its own.
            if Code::open(task).is_ok_and(|it| self.has_memory(&it)) {
                self.others.remove(&task.pid);
                return Ok(());
            }
            let process = Process::seize(task)?;
            let is_contested = process.is_released;
            self.processes.insert(task.pid, process);
            self.others.remove(&task.pid);
            if is_contested {
                return Err(Obstacle::Debugger);
            }
        } else if status.number("TracerPid") != Some(std::process::id()) {
            return Ok(());
        }
        if let Ok(alarm) = Alarm::set(task, &status) {
            let deadline = Nanos(monotonic_now().0 + ALARM_PATIENCE.0);
            self.phase = Phase::Alarm {
                alarm,
                deadline,
                is_for_burst,
            };
        }
        Ok(())
    }

    /// Whether it is that of a traced process.
    fn has_memory(&self, code: &Code) -> bool {
        (self.processes.values()).any(|it| stub::share_memory(&it.code, code))
    }

    fn give_up(&mut self, pid: u32, obstacle: Obstacle) {
        if obstacle == Obstacle::Gone {
            return;
        }
        match self.processes.get_mut(&pid) {
            Some(process) => process.release(),
            None => _ = self.others.insert(pid, None),
        }
        if self.told.insert(obstacle) {
            self.outbox.send(&Message::Obstacle(obstacle));
        }
    }

    /// Tells whether the thread has been dealt with, or is still stopped as it was.
    fn on_alarm(
        &mut self,
        task: Task,
        registers: libc::user_regs_struct,
        is_for_burst: bool,
    ) -> bool {
        let (stopped, process) = (thread_cpu_time(), self.processes.get_mut(&task.pid));
        let is_in_user_mode = (registers.orig_rax as i64) < 0 && registers.eflags & TRAP_FLAG == 0;
        let Some(process) = process.filter(|it| is_in_user_mode && !it.is_released) else {
            return false;
        };
        if registers.cs != ptrace::CODE_SEGMENT_64 {
            self.give_up(task.pid, Obstacle::Format);
            return false;
        }
        // It may have taken on a filter since the alarm was set.
        if let Some(obstacle) = Status::of(task.tid).and_then(|it| obstacle(&it, self.filters)) {
            self.give_up(task.pid, obstacle);
            return false;
        }
        if is_for_burst {
            process.refresh(task);
        }
        // Code that cannot be copied may be a restartable sequence, which must not be left either.
        let mut provided = Ok(());
        if process.code.decode(task, registers.rip).is_some() {
            provided = process
                .place_anchors(task, &registers, &mut self.outbox)
                .and_then(|()| process.provide_caches(task, &registers, &mut self.outbox));
        }
        let mut burst = None;
        if provided.is_ok() && is_for_burst {
            burst = Burst::begin(process, task, registers, stopped);
        }
        match (burst, provided) {
            (Some(burst), _) => self.phase = Phase::Burst(burst.into()),
            (_, Err(Failure::Interrupted)) => {}
            (_, Err(Failure::Refused)) => {
                self.give_up(task.pid, Obstacle::NoRoom);
                return false;
            }
            (None, Ok(())) => {
                Tracee(task.tid).resume(0);
                // Or a thread that stays in generated code would be stopped over and over.
                process.anchors.wanted.clear();
                match is_for_burst {
                    true => self
                        .pace
                        .pay(monotonic_now(), thread_cpu_time().since(stopped), false),
                    false => self.next_reading = Nanos(0),
                }
            }
        }
        true
    }

    fn end_burst(&mut self) {
        let Phase::Burst(burst) = std::mem::take(&mut self.phase) else {
            return;
        };
        let (task, now) = (burst.task, monotonic_now());
        let cost = burst.debt();
        let Some(process) = self.processes.get_mut(&task.pid) else {
            return self.pace.pay(now, cost, false);
        };
        process.conclude(&burst, now, &mut self.outbox);
        self.pace
            .pay(now, cost, process.anchors.history.is_monotonous());
        let wants_anchors = !process.anchors.wanted.is_empty();
        if wants_anchors && let Err(obstacle) = self.set_alarm(task, false) {
            self.give_up(task.pid, obstacle);
        }
    }
}
