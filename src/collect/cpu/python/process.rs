//! Finds the Python frames of one evaluation in one process.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::callers::Readings;
use super::dispatch::UNIT;
use super::{Evaluation, Image, Lines};
use crate::collect::cpu::procfs;
use crate::collect::cpu::records::Task;
use crate::collect::host::monotonic_now;
use crate::common::python::{Code, Interpreter};
use crate::recording::cpu::Place;
use crate::units::Nanos;

/// How often a reading is tried while it is torn.
const ATTEMPTS: usize = 3;
const MOST_INDICES: usize = 1_000_000;

pub(super) struct Process {
    interpreter: Interpreter,
    refreshed: Nanos,
    /// The addresses of all threads' states, and when they were listed.
    states: (Vec<u64>, Nanos),
    threads: FxHashMap<u32, Thread>,
    readings: Readings,
    /// Of [`Lines`], by the id of some code and a line in it.
    indices: FxHashMap<(u64, u32), u32>,
}

#[derive(Default)]
struct Thread {
    read: Nanos,
    /// Whether the last reading found what the one before did, so that another would too.
    is_still: bool,
}

fn reader(task: Task) -> impl Fn(u64, &mut [u8]) -> usize {
    move |address, buffer| procfs::memory(task, address, buffer).len()
}

impl Process {
    pub(super) fn open(task: Task, image: &Image, bias: u64) -> io::Result<Process> {
        let [runtime, code_type] = [image.runtime, image.code_type].map(|it| it.wrapping_add(bias));
        if procfs::memory(task, runtime, &mut [0]).is_empty() {
            return Err(io::Error::last_os_error());
        }
        let interpreter = Interpreter::new(image.minor, runtime, code_type, &reader(task));
        Ok(Process {
            interpreter: interpreter.ok_or(io::ErrorKind::InvalidData)?,
            refreshed: Nanos(0),
            states: Default::default(),
            threads: FxHashMap::default(),
            readings: Readings::default(),
            indices: FxHashMap::default(),
        })
    }

    pub(super) fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid);
        self.readings.forget(tid);
    }

    pub(super) fn sample<'a>(
        &'a mut self,
        task: Task,
        time: Nanos,
        lines: &'a mut Lines,
    ) -> Sample<'a> {
        if time > self.refreshed {
            self.refreshed = monotonic_now();
            self.interpreter.refresh();
        }
        if self.indices.len() > MOST_INDICES {
            self.indices.clear();
        }
        Sample {
            process: self,
            lines,
            task,
            time,
            outer: None,
        }
    }
}

/// One sample, whose evaluations are given outermost first.
pub(super) struct Sample<'a> {
    process: &'a mut Process,
    lines: &'a mut Lines,
    task: Task,
    time: Nanos,
    /// The instruction that the last evaluation was running.
    outer: Option<u64>,
}

impl Sample<'_> {
    /// Innermost first. `depth` is the number of evaluations outside this one, if that is known.
    pub(super) fn frames(
        &mut self,
        image: &mut Image,
        evaluation: &Evaluation,
        depth: Option<usize>,
    ) -> Vec<Place> {
        let words = evaluation.words();
        let running = self.running(image, evaluation, &words);
        let running = running.filter(|(code, _)| !code.is_hidden);
        let running = running.map(|(code, at)| (code.id, self.index(&code, code.line(at))));
        let mut frames = Vec::from_iter(running.map(|(_, line)| Place::Interpreted(line)));
        if !self.process.interpreter.inlines_calls() {
            return frames;
        }
        let (tid, time) = (self.task.tid, self.time);
        if self.process.threads.entry(tid).or_default().read < time {
            self.read(&words);
        }
        let callers = running.and_then(|(code, line)| {
            let find = |this: &Self| this.process.readings.callers(code, line, &words, time);
            find(self).or_else(|| {
                (!self.process.threads[&tid].is_still).then(|| self.read(&words))?;
                find(self)
            })
        });
        let callers = callers.unwrap_or_else(|| {
            frames.push(Place::Omitted);
            let steady = |depth| self.process.readings.steady(tid, depth, time);
            depth.map(steady).unwrap_or_default()
        });
        frames.extend(callers.into_iter().map(Place::Interpreted));
        frames
    }

    /// The code that an evaluation was running, and an address in the instruction.
    fn running(
        &mut self,
        image: &mut Image,
        evaluation: &Evaluation,
        words: &[u64],
    ) -> Option<(Arc<Code>, u64)> {
        let (interpreter, read) = (&mut self.process.interpreter, &reader(self.task));
        let next = evaluation.registers.next_instruction()?;
        let field = interpreter.instruction_field();
        let sources = image.sources(next.wrapping_sub(evaluation.bias), field);
        let found = sources.iter().find_map(|source| {
            let at = evaluation.value(source.origin)?;
            let at = at.wrapping_add_signed(source.plus);
            Some((source.origin, (interpreter.code(at, words, read)?, at)))
        });
        let running = match found {
            Some((origin, running)) => {
                image.vote(origin);
                running
            }
            // A handler that leaves the frame has no more use for the pointer, but seldom
            // overwrites it. On the way in, the caller's is still there.
            None => {
                let at = evaluation.value(image.usual?)?.wrapping_sub(UNIT as u64);
                (self.outer != Some(at)).then_some(())?;
                (interpreter.code(at, words, read)?, at)
            }
        };
        self.outer = Some(running.1);
        Some(running)
    }

    fn index(&mut self, code: &Code, line: u32) -> u32 {
        let index = self.process.indices.entry((code.id, line));
        *index.or_insert_with(|| self.lines.index(self.task.pid, code, line))
    }

    /// Reads the thread's frames as they are now. Its state is the one that `words` point at.
    fn read(&mut self, words: &[u64]) {
        let (process, read, now) = (&mut *self.process, &reader(self.task), monotonic_now());
        let find = |states: &[u64]| words.iter().find(|it| states.binary_search(it).is_ok());
        let (states, listed) = &mut process.states;
        if find(states).is_none() && *listed < self.time {
            (*states, *listed) = (process.interpreter.threads(read), now);
            states.sort_unstable();
        }
        let frames = find(states)
            .and_then(|&state| (0..ATTEMPTS).find_map(|_| process.interpreter.frames(state, read)));
        let has_changed = frames.is_some_and(|frames| {
            let lines = Vec::from_iter(frames.iter().map(|it| self.index(&it.code, it.line)));
            let (frames, readings) = (frames.iter().zip(lines), &mut self.process.readings);
            readings.add(self.task.tid, frames.rev(), self.time, now)
        });
        let thread = Thread {
            read: now,
            is_still: !has_changed,
        };
        self.process.threads.insert(self.task.tid, thread);
    }
}
