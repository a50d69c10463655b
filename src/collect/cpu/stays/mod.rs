//! Finds where threads stay outside user mode, without root and without stopping them.
//!
//! No sample is taken there. So a thread of ours looks in `/proc` for the threads that `waits`, and
//! times a few system `calls` and page faults with perf events that fire in user mode. Stopping a
//! thread with `ptrace` would tell more, but cuts its reads and writes short.

mod calls;
mod sites;
mod waits;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::options::unround;
use super::pacing::{ask_for_short_turns, own_cpu_time};
use super::records::Task;
use super::unwind::Registers;
use super::warning::SamplingWarning;
use crate::collect::host::monotonic_now;
use crate::recording::stays::{Amount, Cause, State};
use crate::units::Nanos;
use calls::{Calls, Timer};
use waits::Waits;

/// The pause between two rounds is this part of the run's age, within bounds.
const ROUNDS_IN_AGE: u64 = 500;
const PAUSES_NS: Range<u64> = 1_000_000..3_000_000;
/// It rests at least so many times as long as it works, however many threads there are.
const REST: u32 = 20;
/// So much rest may be put off.
const CREDIT: Duration = Duration::from_millis(200);
/// The files of further threads are opened anew in each round.
const MOST_WITH_OPEN_FILES: usize = 64;

/// A thread's time outside user mode, with the stack that led there.
pub(crate) struct Observation {
    pub time: Nanos,
    pub task: Task,
    pub cause: Cause,
    pub state: State,
    pub amount: Amount,
    pub stack: Whence,
}

pub(crate) enum Whence {
    /// The registers, and the memory from the stack pointer up.
    Copy(Box<Registers>, Vec<u8>),
    LastWait,
    LastSample,
    /// The time goes to no line.
    Unknown,
}

pub(crate) enum Note {
    /// With its time of birth, if that was seen.
    Thread(Task, Option<Nanos>),
    /// The thread now runs another program.
    Executed(Task),
    /// A thread spent so many ns in user mode, and was then just past this `syscall`, if any.
    Sampled(u32, f64, Option<u64>),
    /// All samples up to this time have been noted.
    Until(Nanos),
    /// The CPU is no longer the subject.
    Relax,
}

pub(crate) struct Watcher {
    notes: Option<Sender<Note>>,
    observations: Receiver<Observation>,
    unread: VecDeque<Observation>,
    thread: Option<JoinHandle<bool>>,
}

impl Watcher {
    /// Watches during `span`. Calls are timed only once samples are noted.
    pub(crate) fn start(span: Range<Nanos>) -> io::Result<Watcher> {
        let (notes, received) = mpsc::channel();
        let (out, observations) = mpsc::channel();
        let rounds = Rounds {
            span,
            out,
            threads: FxHashMap::default(),
            timer: Timer::default(),
            noted_until: None,
            is_relaxed: false,
            is_refused: false,
        };
        let thread = std::thread::Builder::new().name("stays".into());
        Ok(Watcher {
            notes: Some(notes),
            observations,
            unread: VecDeque::new(),
            thread: Some(thread.spawn(move || rounds.run(received))?),
        })
    }

    pub(crate) fn note(&self, note: Note) {
        let _ = self.notes.as_ref().map(|it| it.send(note));
    }

    /// The next observation from before a time.
    pub(crate) fn next_before(&mut self, limit: Nanos) -> Option<Observation> {
        self.unread.extend(self.observations.try_iter());
        (self.unread.front()?.time <= limit).then(|| self.unread.pop_front())?
    }

    /// Waits for its last observations.
    pub(crate) fn stop(&mut self) -> Option<SamplingWarning> {
        self.notes = None;
        let thread = self.thread.take()?;
        thread.thread().unpark();
        (thread.join().ok()?).then_some(SamplingWarning::WaitsUnreadable)
    }
}

struct Rounds {
    span: Range<Nanos>,
    out: Sender<Observation>,
    threads: FxHashMap<u32, (Waits, Calls)>,
    timer: Timer,
    noted_until: Option<Nanos>,
    is_relaxed: bool,
    is_refused: bool,
}

impl Rounds {
    /// Tells whether Linux refused to show the waits of the first thread.
    fn run(mut self, notes: Receiver<Note>) -> bool {
        ask_for_short_turns();
        let (mut cpu, mut rested) = (own_cpu_time(), Instant::now() - CREDIT);
        loop {
            let is_over = loop {
                match notes.try_recv() {
                    Ok(note) => self.note(note),
                    Err(error) => break error == TryRecvError::Disconnected,
                }
            };
            let now = monotonic_now();
            if self.span.contains(&now) {
                self.round(now);
            }
            if is_over {
                let out = &mut |it| _ = self.out.send(it);
                self.threads.values_mut().for_each(|it| it.0.end_wait(out));
                return self.is_refused;
            }
            let pause = now.since(self.span.start).0 / ROUNDS_IN_AGE;
            let pause = unround(pause.clamp(PAUSES_NS.start, PAUSES_NS.end) as f64);
            let before = std::mem::replace(&mut cpu, own_cpu_time());
            rested = rested.max(Instant::now() - CREDIT) + cpu.saturating_sub(before) * REST;
            let rest = rested.saturating_duration_since(Instant::now());
            std::thread::park_timeout(Duration::from_nanos(pause as u64).max(rest));
        }
    }

    fn note(&mut self, note: Note) {
        match note {
            Note::Thread(task, born) => {
                let born = born.filter(|it| self.span.contains(it));
                let waits = Waits::new(task, born, self.threads.len() < MOST_WITH_OPEN_FILES);
                self.is_refused |= self.threads.is_empty() && waits::is_refused(task);
                self.threads.insert(task.tid, (waits, Calls::new(task)));
            }
            Note::Executed(task) => match self.threads.get_mut(&task.tid) {
                Some((_, calls)) => *calls = Calls::new(task),
                None => self.note(Note::Thread(task, None)),
            },
            Note::Sampled(tid, ns, call) => {
                if let Some((_, calls)) = self.threads.get_mut(&tid) {
                    calls.sampled(ns, call);
                }
            }
            Note::Until(time) => self.noted_until = Some(time),
            Note::Relax => self.is_relaxed = true,
        }
    }

    fn round(&mut self, now: Nanos) {
        let out = &mut |it| _ = self.out.send(it);
        self.threads.retain(|_, (waits, calls)| {
            let cpu = waits.look(out);
            calls.advance(cpu, &self.timer, out);
            cpu.is_some()
        });
        let Some(until) = self.noted_until.filter(|_| !self.is_relaxed) else {
            return;
        };
        let open = self.threads.values().filter(|it| it.1.is_timing()).count();
        // A window that opened while its thread was blocked would see only what follows a wait.
        let running = self.threads.values_mut().filter(|it| !it.0.is_waiting());
        let needs = running.filter_map(|(_, it)| Some((it.need(now.since(until))?, it)));
        if open < calls::MOST_WINDOWS
            && let Some((_, calls)) = needs.max_by(|a, b| a.0.total_cmp(&b.0))
        {
            calls.open_window(&mut self.timer);
        }
    }
}
