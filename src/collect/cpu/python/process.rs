//! Finds the Python frames of one evaluation in one process.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::callers::Readings;
use super::dispatch::{Location, UNIT};
use super::poller::{Poller, Reading, Request};
use super::{Evaluation, Image, Lines, reader};
use crate::collect::cpu::records::Task;
use crate::collect::host::monotonic_now;
use crate::common::lock;
use crate::common::python::{Code, Interpreter};
use crate::recording::cpu::Place;
use crate::units::Nanos;

/// In bytes of bytecode, with its caches.
const LONGEST_INSTRUCTION: u64 = 32;
const MOST_INDICES: usize = 1_000_000;
const MOST_WAITING_READINGS: usize = 1024;
/// How often the poller is reminded of a thread that is still being sampled.
const REMINDER: Nanos = Nanos(100_000_000);

pub(super) struct Process {
    interpreter: Arc<Mutex<Interpreter>>,
    inlines_calls: bool,
    instruction_field: u64,
    refreshed: Nanos,
    /// The addresses of all threads' states, in order, and when they were listed.
    states: (Vec<u64>, Nanos),
    /// For each thread, the state that the poller was last asked to read, and when.
    asked: FxHashMap<u32, (u64, Nanos)>,
    channel: (SyncSender<Reading>, Receiver<Reading>),
    readings: Readings,
    /// How often each place held the address at which readings have the running frame.
    frame_places: FxHashMap<Location, u64>,
    /// Of [`Lines`], by the id of some code and a line in it.
    indices: FxHashMap<(u64, u32), u32>,
}

impl Process {
    pub(super) fn open(task: Task, image: &Image, bias: u64) -> io::Result<Process> {
        let [runtime, code_type] = [image.runtime, image.code_type].map(|it| it.wrapping_add(bias));
        if reader(task)(runtime, &mut [0]) == 0 {
            return Err(io::Error::last_os_error());
        }
        let interpreter = Interpreter::new(image.minor, runtime, code_type, &reader(task));
        let interpreter = interpreter.ok_or(io::ErrorKind::InvalidData)?;
        Ok(Process {
            inlines_calls: interpreter.inlines_calls(),
            instruction_field: interpreter.instruction_field(),
            interpreter: Arc::new(Mutex::new(interpreter)),
            refreshed: Nanos(0),
            states: Default::default(),
            asked: FxHashMap::default(),
            channel: mpsc::sync_channel(MOST_WAITING_READINGS),
            readings: Readings::default(),
            frame_places: FxHashMap::default(),
            indices: FxHashMap::default(),
        })
    }

    pub(super) fn forget(&mut self, tid: u32) {
        self.asked.remove(&tid);
        self.readings.forget(tid);
    }

    /// Has the thread read from now on, if callers are needed. `evaluation` points at its state.
    pub(super) fn watch(
        &mut self,
        (task, time): (Task, Nanos),
        evaluation: &Evaluation,
        poller: &mut Poller,
    ) {
        let words = evaluation.words();
        let is_current =
            |(state, asked): &_| time.since(*asked) < REMINDER && words.contains(state);
        if !self.inlines_calls || self.asked.get(&task.tid).is_some_and(is_current) {
            return;
        }
        let find = |states: &[u64]| words.iter().find(|it| states.binary_search(it).is_ok());
        let (states, listed) = &mut self.states;
        if find(states).is_none() && *listed < time {
            *listed = monotonic_now();
            *states = lock(&self.interpreter).threads(&reader(task));
            states.sort_unstable();
        }
        if let Some(&state) = find(states) {
            self.asked.insert(task.tid, (state, time));
            poller.ask(Request {
                task,
                state,
                interpreter: self.interpreter.clone(),
                readings: self.channel.0.clone(),
            });
        }
    }

    pub(super) fn sample<'a>(
        &'a mut self,
        (task, time): (Task, Nanos),
        lines: &'a mut Lines,
    ) -> Sample<'a> {
        if time > self.refreshed {
            self.refreshed = monotonic_now();
            lock(&self.interpreter).refresh();
        }
        if self.indices.len() > MOST_INDICES {
            self.indices.clear();
        }
        let mut sample = Sample {
            process: self,
            lines,
            task,
            time,
            outer: None,
            base: None,
        };
        while let Ok(reading) = sample.process.channel.1.try_recv() {
            let lines = reading
                .frames
                .iter()
                .map(|it| sample.index(&it.code, it.line));
            let lines = Vec::from_iter(lines);
            sample.process.readings.add(&reading, &lines);
        }
        sample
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
    /// Where its frames end, and so those of the next start.
    base: Option<u64>,
}

struct Running {
    code: Arc<Code>,
    /// An address in the instruction.
    at: u64,
    /// Whether its frame is only being cleared, which Python counts as part of the calling line.
    has_ended: bool,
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
        let running = running.filter(|it| !it.code.is_hidden);
        let running = running.map(|it| (self.index(&it.code, it.code.line(it.at)), it));
        let mut frames = Vec::from_iter(running.as_ref().map(|it| Place::Interpreted(it.0)));
        if !self.process.inlines_calls {
            return frames;
        }
        let base = self.base.take();
        let callers = running.and_then(
            |(
                line,
                Running {
                    code, has_ended, ..
                },
            )| {
                let address = self.frame_address(evaluation, &code).filter(|_| !has_ended);
                let (readings, time) = (&self.process.readings, self.time);
                let callers = readings.callers(code.id, line, &words, time);
                let callers = callers.or_else(|| match code.frame_bytes {
                    // Only native code resumes a generator in 3.11.
                    0 => (image.minor == 11).then(Vec::new),
                    _ => readings.joined((code.id, address?), base, time),
                });
                self.base = match code.frame_bytes {
                    0 => base.filter(|_| callers.as_ref().is_some_and(Vec::is_empty)),
                    bytes => address.and_then(|it| it.checked_add(bytes)),
                };
                frames.retain(|_| !has_ended || callers.is_none());
                callers
            },
        );
        let callers = callers.unwrap_or_else(|| {
            frames.push(Place::Omitted);
            let steady = |depth| {
                self.process
                    .readings
                    .steady(self.task.tid, depth, self.time)
            };
            depth.map(steady).unwrap_or_default()
        });
        frames.extend(callers.into_iter().map(Place::Interpreted));
        frames
    }

    /// That of the running frame, from the place where the compiler mostly keeps it.
    fn frame_address(&mut self, evaluation: &Evaluation, code: &Code) -> Option<u64> {
        let Process {
            readings,
            frame_places,
            ..
        } = &mut *self.process;
        let pointers = evaluation.pointers();
        for (place, _) in pointers.filter(|it| readings.has_frame(code.id, it.1)) {
            *frame_places.entry(place).or_default() += 1;
        }
        let (&usual, _) = frame_places.iter().max_by_key(|it| it.1)?;
        evaluation.at(usual)
    }

    fn running(
        &mut self,
        image: &mut Image,
        evaluation: &Evaluation,
        words: &[u64],
    ) -> Option<Running> {
        let (process, read) = (&*self.process, &reader(self.task));
        let code = |at| Some((lock(&process.interpreter).code(at, words, read)?, at));
        let next = evaluation
            .registers
            .next_instruction()?
            .wrapping_sub(evaluation.bias);
        let (sources, usual) = image.sources(next, process.instruction_field);
        let mut values = sources
            .running
            .iter()
            .filter_map(|&it| evaluation.value(it));
        let in_usual_register = || {
            // Before 3.11, the pointer is past an instruction by the time its handler starts.
            let past = if process.inlines_calls { 0 } else { UNIT };
            let at = evaluation.value(sources.without_fetch(usual?, past))?;
            // On the way into the evaluation function, its caller's pointer is still there.
            self.outer
                .is_none_or(|it| it.abs_diff(at) > LONGEST_INSTRUCTION)
                .then(|| code(at))?
        };
        // Where the pointer is at hand and its code is gone, other words would only mislead.
        let is_at_hand = sources.is_dispatching()
            || (sources.running.iter()).any(|&it| it.is_exact && evaluation.value(it).is_some());
        let first = values.find_map(code).or_else(in_usual_register);
        // A call knows its callee's first instruction before there is a frame for that.
        let has_frame = |it: &(Arc<Code>, u64)| process.readings.address(it.0.id, words).is_some();
        let known = |at| Some((lock(&process.interpreter).known_code(at, read)?, at));
        let mut all = first.clone().into_iter().chain(values.filter_map(known));
        let running = all.find(has_frame).or(first);
        let has_ended = running.is_some() && sources.resumes && evaluation.index > 0;
        let (code, at) = running
            .or_else(|| (!is_at_hand).then(|| self.entered_or_left(evaluation, words))?)?;
        self.outer = Some(at);
        Some(Running {
            code,
            at,
            has_ended,
        })
    }

    /// Between two frames there may be no pointer to an instruction, but one to the code and one to
    /// a frame in which that code has been seen. Such time goes to the function's first line,
    /// unless a register still points at another. A module is not being entered again and again.
    fn entered_or_left(&self, evaluation: &Evaluation, words: &[u64]) -> Option<(Arc<Code>, u64)> {
        let (process, read) = (&*self.process, &reader(self.task));
        let mut interpreter = lock(&process.interpreter);
        let mut codes = words
            .iter()
            .filter_map(|&it| interpreter.known_code(it, read));
        let code = codes.find(|code| process.readings.address(code.id, words).is_some())?;
        let mut registers = evaluation
            .pointers()
            .filter(|it| it.0.slot.is_none())
            .map(|it| it.1);
        let at = registers.find(|&at| {
            let is_inside = interpreter
                .known_code(at, read)
                .is_some_and(|it| it.id == code.id);
            evaluation.index > 0 && is_inside && code.line(at) != code.line(0)
        });
        let at = at.or((&*code.function != "<module>").then_some(0))?;
        Some((code, at))
    }

    fn index(&mut self, code: &Code, line: u32) -> u32 {
        let index = self.process.indices.entry((code.id, line));
        *index.or_insert_with(|| self.lines.index(self.task.pid, code, line))
    }
}
