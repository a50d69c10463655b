//! The tracer's loop: at each tick it stops the threads that are running, and notes where.
//!
//! A sample weighs the CPU time that its thread used since the last, so late ticks and time off
//! the core do not count. A sample inside a system call is system time.

use std::io;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::thread::{Request, Thread};
use crate::collect::cpu::clock::ClockProbe;
use crate::collect::cpu::pacing::own_cpu_time;
use crate::collect::cpu::ptrace::{self, CODE_SEGMENT_64, ChildSignal, Stop, Tracee};
use crate::collect::cpu::recorder::Recorder;
use crate::collect::cpu::records::{Change, Sample, Task};
use crate::collect::cpu::stays::{Note, Observation, Watcher, Whence};
use crate::collect::cpu::unwind::{Registers, SYSCALL_BYTES};
use crate::collect::cpu::warning::SamplingWarning;
use crate::collect::cpu::{Options, Target, procfs, typical};
use crate::collect::host::monotonic_now;
use crate::recording::bursts::Obstacle;
use crate::recording::cpu::{CpuFrame, Event, Place, Source};
use crate::recording::stays::{Amount, Cause, State};
use crate::units::{Nanos, RuntimeAddress};

const DEFAULT_PERIOD_NS: f64 = 1e6;
const STACK_BYTES: usize = 64 << 10;
/// The costs of a stop are measured on the first few samples of every so many.
const MEASURE_EVERY: u64 = 8;
const MEASUREMENTS: usize = 200;
/// Mappings are read again after this long, or fifty times the CPU time that reading them took.
const MAPPINGS_LIFE: Nanos = Nanos(10_000_000);

pub struct Tracer {
    recorder: Recorder,
    sigchld: ChildSignal,
    clock: ClockProbe,
    /// `None` without stacks.
    watcher: Option<Watcher>,
    threads: FxHashMap<u32, Thread>,
    /// Until when each process's mappings are trusted.
    mappings_expiry: FxHashMap<u32, Nanos>,
    period: Nanos,
    span: Range<Nanos>,
    /// False until the program's own code is there.
    executed: bool,
    sampling: bool,
    stack: Vec<u8>,
    samples: u64,
    /// For some stops, how long they lasted, and how much CPU time they were charged.
    pauses_ns: Vec<f64>,
    costs_ns: Vec<f64>,
}

impl Tracer {
    pub(crate) fn seize(
        recorder: Recorder,
        options: &Options,
        target: Target,
    ) -> io::Result<Tracer> {
        let span = options.span_from(monotonic_now());
        let mut tracer = Tracer {
            recorder,
            sigchld: ChildSignal::block()?,
            clock: ClockProbe::start(None)?,
            watcher: (options.stacks.then(|| Watcher::start(span.clone()))).transpose()?,
            threads: FxHashMap::default(),
            mappings_expiry: FxHashMap::default(),
            period: Nanos(options.period_ns(DEFAULT_PERIOD_NS) as u64),
            span,
            executed: matches!(target, Target::Running(_)),
            sampling: false,
            stack: vec![0; if options.stacks { STACK_BYTES } else { 0 }],
            samples: 0,
            pauses_ns: Vec::new(),
            costs_ns: Vec::new(),
        };
        // Threads that a seized one starts are traced by themselves, and refuse a second seizing.
        let mut refusal = io::Error::from_raw_os_error(libc::ESRCH);
        let mut known = usize::MAX;
        while std::mem::replace(&mut known, tracer.threads.len()) != tracer.threads.len() {
            for task in procfs::tasks(target.pid()) {
                match Tracee(task.tid).seize() {
                    Ok(()) => tracer.adopt(task, false),
                    Err(error) => refusal = error,
                }
            }
        }
        if tracer.threads.is_empty() {
            return Err(refusal);
        }
        tracer.describe_event();
        if options.stacks {
            tracer.recorder.push(&CpuFrame::WatchingStays);
        }
        if options.bursts {
            tracer.recorder.push(&CpuFrame::Counting(true));
            tracer
                .recorder
                .push(&CpuFrame::Obstacle(Obstacle::NoPerfEvents));
        }
        Ok(tracer)
    }

    fn describe_event(&mut self) {
        let event = Event {
            name: "ptrace timer".to_owned(),
            source: Source::Tracer,
            period: Some(self.period.0),
            interrupt_cost_ns: typical(self.costs_ns.clone()),
        };
        self.recorder.push(&CpuFrame::Event { index: 0, event });
    }

    fn adopt(&mut self, task: Task, exec: bool) {
        procfs::introduce_thread(&mut self.recorder, task, exec);
        if let Some(watcher) = self.watcher.as_ref().filter(|_| self.executed) {
            watcher.note(Note::Executed(task));
        }
        self.threads
            .entry(task.tid)
            .or_insert_with(|| Thread::new(task));
    }

    /// Samples until `is_over`. `refusal` says why there are no perf events.
    pub(crate) fn run(mut self, is_over: impl Fn() -> bool, refusal: String) -> io::Result<()> {
        let mut next_tick = Nanos(0);
        loop {
            // Bounded, so that a storm of signals cannot keep the ticks away.
            let limit = self.threads.len() + 1;
            let stops = std::iter::from_fn(ptrace::next_stop).take(limit);
            let handled = stops
                .map(|(tracee, stop)| self.handle(tracee, stop))
                .count();
            let now = monotonic_now();
            if now >= next_tick {
                if is_over() {
                    return self.finish(refusal);
                }
                self.tick(now);
                // With many threads to look at, the tracer slows down to stay mostly idle.
                let spent = monotonic_now().since(now);
                next_tick =
                    Nanos(now.0 + self.period.0.max(spent.0.saturating_mul(4).min(50_000_000)));
            } else if handled < limit {
                self.sigchld
                    .wait(Some(Duration::from_nanos(next_tick.since(now).0)), None);
            }
        }
    }

    fn tick(&mut self, now: Nanos) {
        self.set_sampling(self.executed && self.span.contains(&now), now);
        let idle = self
            .threads
            .values_mut()
            .filter(|thread| thread.request.is_none());
        for thread in idle.filter(|_| self.sampling) {
            if let Some(core) = thread.running_on()
                && Tracee(thread.task.tid).interrupt()
            {
                thread.request = Some(Request::Sample {
                    asked: monotonic_now(),
                    core,
                });
            }
        }
        for frame in self.clock.take() {
            self.recorder.push(&frame);
        }
        self.take_waits(now);
        self.recorder.advance(now);
    }

    fn take_waits(&mut self, limit: Nanos) {
        while let Some(seen) = self.watcher.as_mut().and_then(|it| it.next_before(limit)) {
            self.stay(&seen);
        }
    }

    fn stay(&mut self, seen: &Observation) {
        if let Whence::Copy(registers, _) = &seen.stack {
            let ip = RuntimeAddress(registers.next_instruction().unwrap_or(0));
            self.refresh_mappings(seen.task, ip, seen.time);
        }
        self.recorder.stay(seen);
    }

    fn set_sampling(&mut self, sampling: bool, now: Nanos) {
        if sampling == self.sampling {
            return;
        }
        if sampling {
            self.span.start = now;
            self.threads.values_mut().for_each(Thread::restart_clocks);
        } else {
            self.span.end = now;
            self.threads
                .values()
                .for_each(|thread| account(&mut self.recorder, thread));
        }
        self.sampling = sampling;
        self.recorder.observe(self.span.clone());
    }

    fn handle(&mut self, tracee: Tracee, stop: Stop) {
        if matches!(stop, Stop::Gone) {
            return self.forget(tracee.0);
        }
        let Some(thread) = self.thread(tracee.0) else {
            return tracee.resume(stop.signal());
        };
        // Any stop uses up a request to stop.
        let (task, request) = (thread.task, thread.request.take());
        match stop {
            Stop::Paused => return self.paused(task, request),
            Stop::Suspended => return tracee.stay_suspended(),
            Stop::Signal(signal) => {
                // A signal that the program ignores wakes it only because it is traced.
                if let Some(registers) = tracee.registers() {
                    tracee.hide_interruption(registers);
                }
                return tracee.resume(signal);
            }
            Stop::Executed => self.executed(task),
            Stop::Exiting if self.sampling => account(&mut self.recorder, &self.threads[&task.tid]),
            _ => {}
        }
        tracee.resume(0);
    }

    /// A thread that has stopped. One that is not known yet has just been born.
    fn thread(&mut self, tid: u32) -> Option<&mut Thread> {
        if !self.threads.contains_key(&tid) {
            let task = Task {
                pid: procfs::Status::of(tid)?.number("Tgid")?,
                tid,
            };
            self.recorder
                .change(monotonic_now(), &Change::Fork { task, parent: task });
            self.adopt(task, task.pid == tid);
        }
        self.threads.get_mut(&tid)
    }

    fn forget(&mut self, tid: u32) {
        if let Some(thread) = self.threads.remove(&tid) {
            self.recorder
                .change(monotonic_now(), &Change::Exit(thread.task));
            self.mappings_expiry.remove(&tid);
        }
    }

    fn executed(&mut self, task: Task) {
        if let Some(former) = Tracee(task.tid).former_tid().filter(|&tid| tid != task.tid) {
            self.forget(former);
            self.threads.remove(&task.tid);
        }
        self.executed = true;
        self.adopt(task, true);
        let now = monotonic_now();
        self.set_sampling(self.span.contains(&now), now);
    }

    fn paused(&mut self, task: Task, request: Option<Request>) {
        let tracee = Tracee(task.tid);
        let registers = tracee
            .registers()
            .inspect(|&it| tracee.hide_interruption(it));
        let in_user_mode = registers.filter(|registers| (registers.orig_rax as i64) < 0);
        match (request.zip(self.threads.get_mut(&task.tid)), in_user_mode) {
            (Some((Request::Sample { asked, core }, thread)), Some(registers)) if self.sampling => {
                let weight = thread.weight().unwrap_or(self.period);
                self.sample(task, &registers, weight, asked);
                return self.clock.saw_program_on(core);
            }
            (Some((Request::Sample { .. }, thread)), _) => {
                let weight = thread.system_weight().filter(|it| it.0 > 0);
                if let Some((weight, registers)) = weight.zip(registers)
                    && self.sampling
                    && self.watcher.is_some()
                {
                    return self.sample_call(task, &registers, weight);
                }
            }
            (Some((Request::MeasureStop, thread)), _) => {
                self.costs_ns.extend(thread.lap().map(|it| it.0.as_f64()))
            }
            (None, _) => {}
        }
        tracee.resume(0);
    }

    /// Copies what is needed from a stopped thread, resumes it, and records the sample.
    fn sample(
        &mut self,
        task: Task,
        registers: &libc::user_regs_struct,
        weight: Nanos,
        asked: Nanos,
    ) {
        let (tracee, ip) = (Tracee(task.tid), RuntimeAddress(registers.rip));
        self.refresh_mappings(task, ip, asked);
        let with_stack = !self.stack.is_empty() && registers.cs == CODE_SEGMENT_64;
        let sample = Sample {
            task,
            ip,
            period: weight.0,
            registers: with_stack.then(|| registers.into()),
            stack: procfs::memory(task, registers.rsp, &mut self.stack),
            ..Sample::default()
        };
        self.samples += 1;
        let measure =
            self.samples.is_multiple_of(MEASURE_EVERY) && self.pauses_ns.len() < MEASUREMENTS;
        if measure && let Some(thread) = self.threads.get_mut(&task.tid) {
            self.pauses_ns.push(monotonic_now().since(asked).as_f64());
            thread.request = tracee.interrupt().then_some(Request::MeasureStop);
        }
        tracee.resume(0);
        self.recorder.sample(monotonic_now(), 0, &sample);
    }

    /// The same for a thread that has stopped on its way out of a system call.
    fn sample_call(&mut self, task: Task, registers: &libc::user_regs_struct, weight: Nanos) {
        let stack = procfs::memory(task, registers.rsp, &mut self.stack).to_vec();
        Tracee(task.tid).resume(0);
        let call = RuntimeAddress(registers.rip.wrapping_sub(SYSCALL_BYTES));
        self.stay(&Observation {
            time: monotonic_now(),
            task,
            cause: Cause::Call(registers.orig_rax as u16),
            state: State::Running,
            amount: Amount::sampled(weight.as_f64()),
            stack: Whence::Copy(Registers::from(registers).at(call).into(), stack),
        });
    }

    /// The kernel does not tell a tracer of mappings, so they are read now and then.
    fn refresh_mappings(&mut self, task: Task, ip: RuntimeAddress, now: Nanos) {
        let expiry = self.mappings_expiry.entry(task.pid).or_default();
        if now >= *expiry || self.recorder.place(task.pid, ip) == Place::Unknown {
            let start = own_cpu_time();
            procfs::introduce_mappings(&mut self.recorder, task);
            let spent_ns = own_cpu_time().saturating_sub(start).as_nanos() as u64;
            *expiry = Nanos(now.0 + (50 * spent_ns).clamp(MAPPINGS_LIFE.0, 50 * MAPPINGS_LIFE.0));
        }
    }

    fn finish(mut self, refusal: String) -> io::Result<()> {
        self.set_sampling(false, monotonic_now());
        self.settle();
        if let Some(warning) = self.watcher.as_mut().and_then(Watcher::stop) {
            self.recorder.push(&warning.frame());
        }
        self.take_waits(Nanos(u64::MAX));
        self.describe_event();
        let (period, pause_ns) = (self.period, typical(self.pauses_ns));
        self.recorder.push(
            &SamplingWarning::Traced {
                refusal,
                period,
                pause_ns,
            }
            .frame(),
        );
        self.recorder.finish()
    }

    /// Sees the last stops through, so that no interrupted call is left to fail.
    fn settle(&mut self) {
        for _ in 0..100 {
            while let Some((tracee, stop)) = ptrace::next_stop() {
                self.handle(tracee, stop);
            }
            if self.threads.values().all(|thread| thread.request.is_none()) {
                break;
            }
            self.sigchld.wait(Some(Duration::from_millis(2)), None);
        }
    }
}

fn account(recorder: &mut Recorder, thread: &Thread) {
    procfs::introduce_thread(recorder, thread.task, false);
    if let Some(cpu) = thread.cpu_since_start() {
        recorder.change(
            Nanos(0),
            &Change::Accounted {
                task: thread.task,
                cpu,
            },
        );
    }
}
