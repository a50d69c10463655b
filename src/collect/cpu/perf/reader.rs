//! The thread that empties the rings into the recorder.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::events::{Content, Events, RELAXATION};
use super::worker::Worker;
use super::{RETIRED_EVENT, TIME_EVENT};
use crate::collect::cpu::bursts::Link;
use crate::collect::cpu::clock::ClockProbe;
use crate::collect::cpu::procfs;
use crate::collect::cpu::recorder::Recorder;
use crate::collect::cpu::records::{Change, Record, Sample};
use crate::collect::cpu::stays::{Note, Watcher, Whence};
use crate::collect::cpu::warning::SamplingWarning;
use crate::collect::host::monotonic_now;
use crate::recording::cpu::CpuFrame;
use crate::units::Nanos;

/// A deep stack is whole only between two snapshots, which follow readings of the rings. So while
/// a run is young, a pause is at most this part of its age, and its two ends cost it little.
const PAUSES_IN_AGE: u64 = 64;
const SHORTEST_PAUSE: Duration = Duration::from_micros(250);

pub struct Reader {
    pub events: Events,
    pub link: Option<Link>,
    /// `None` without stacks.
    pub watcher: Option<Watcher>,
    pub worker: Worker,
    pub clock: ClockProbe,
    pub interval: Duration,
    pub period_ns: f64,
    /// When samples are wanted.
    pub span: Range<Nanos>,
    pub sampling: bool,
    /// Set if a thread may have both inherited events and been given its own. For each thread
    /// and channel, it holds the id of the one event whose samples count.
    pub chosen: Option<FxHashMap<(u32, usize), Option<u64>>>,
    /// The library to look out for, until it is loaded.
    pub relax_after: Option<&'static str>,
    pub relaxed_at: Option<Nanos>,
    /// What to add to a record's time, which knows nothing of time namespaces.
    pub clock_offset_ns: i64,
    pub lost_samples: u64,
    pub lost_changes: u64,
    pub throttled: bool,
}

impl Reader {
    /// Reads until `stop` is disconnected.
    pub(crate) fn run(mut self, stop: Receiver<()>) -> io::Result<()> {
        self.observe(self.span.clone());
        loop {
            let pause = self.keep_to_span();
            if !self.worker.is_full() {
                self.read();
            }
            if stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return self.finish();
            }
        }
    }

    fn observe(&mut self, span: Range<Nanos>) {
        self.worker.queue(0, |recorder| recorder.observe(span));
    }

    fn push(&mut self, frame: CpuFrame) {
        self.worker.queue(0, move |recorder| recorder.push(&frame));
    }

    /// Starts or stops sampling if it is time to, and tells how long to wait.
    fn keep_to_span(&mut self) -> Duration {
        let now = monotonic_now();
        if self.span.contains(&now) != self.sampling {
            self.sampling = !self.sampling;
            self.events.set_enabled(self.sampling);
            match self.sampling {
                true => self.span.start = now,
                false => self.span.end = now,
            }
            self.link
                .iter()
                .filter(|_| !self.sampling)
                .for_each(Link::close);
            self.observe(self.span.clone());
        }
        let edges = [self.span.start, self.span.end]
            .into_iter()
            .filter(|&edge| edge > now);
        let waits = edges.map(|edge| Duration::from_nanos(edge.since(now).0));
        let mut channels = self.events.channels.iter();
        let has_stacks = self.sampling && channels.any(|it| it.layout.user_registers != 0);
        let early = Duration::from_nanos(now.since(self.span.start).0 / PAUSES_IN_AGE);
        let early = has_stacks.then_some(early.max(SHORTEST_PAUSE));
        waits.chain(early).fold(self.interval, Duration::min)
    }

    /// Hands over the records up to now, in order of time. A mapping is written before its code
    /// can run, so no sample is seen before the mapping that it needs.
    fn read(&mut self) {
        let now = monotonic_now();
        self.link.iter_mut().for_each(Link::receive);
        let fronts = (0..self.events.channels.len()).filter_map(|index| self.front(index, now));
        let mut fronts: BinaryHeap<_> = fronts.collect();
        let mut busy_core = None;
        while let Some(Reverse((time, index))) = fronts.pop() {
            if let Content::Time(core) = self.events.channels[index].content {
                busy_core = Some(core);
            }
            self.take_others(time);
            self.take(index, time);
            fronts.extend(self.front(index, now));
        }
        self.take_others(now);
        self.watcher.iter().for_each(|it| it.note(Note::Until(now)));
        self.link.iter_mut().for_each(Link::send_hints);
        if let Some(core) = busy_core {
            self.clock.saw_program_on(core);
        }
        for frame in self.clock.take() {
            self.push(frame);
        }
        self.worker.queue(0, move |recorder| recorder.advance(now));
        self.worker.send();
    }

    fn take_others(&mut self, limit: Nanos) {
        while let Some(mut seen) = self.watcher.as_mut().and_then(|it| it.next_before(limit)) {
            self.link.iter().for_each(|it| it.place_fault(&mut seen));
            let bytes = match &seen.stack {
                Whence::Copy(_, stack) => stack.len(),
                _ => 0,
            };
            self.worker.queue(bytes, move |it| it.stay(&seen));
        }
        while let Some(message) = self.link.as_mut().and_then(|it| it.next_before(limit)) {
            self.worker.queue(0, |recorder| recorder.count(message));
        }
    }

    /// The time of a channel's oldest record, unless that is after `limit`.
    fn front(&mut self, index: usize, limit: Nanos) -> Option<Reverse<(Nanos, usize)>> {
        let channel = &mut self.events.channels[index];
        let (header, body) = channel.ring.peek()?;
        let time = channel.layout.time(header, body).unwrap_or_default();
        let time = Nanos(time.0.saturating_add_signed(self.clock_offset_ns));
        (time <= limit).then_some(Reverse((time, index)))
    }

    fn take(&mut self, index: usize, time: Nanos) {
        let channel = &mut self.events.channels[index];
        let Some((header, body)) = channel.ring.peek() else {
            return;
        };
        let is_time = matches!(channel.content, Content::Time(_));
        let (mut ended, mut lost, mut relax) = (None, None, false);
        let note = |note| self.watcher.as_ref().map(|it| it.note(note));
        match channel.layout.parse(header, body) {
            Some(Record::Sample(mut sample)) => {
                if is_time && self.relaxed_at.is_some_and(|relaxed| time > relaxed) {
                    sample.period *= RELAXATION;
                }
                let (id, key) = (channel.layout.id(header, body), (sample.task.tid, index));
                let chosen = self
                    .chosen
                    .as_mut()
                    .map(|ids| *ids.entry(key).or_insert(id));
                if is_time && chosen.is_none_or(|chosen| chosen == id) {
                    let call = sample.registers.and_then(|it| it.after_call());
                    note(Note::Sampled(sample.task.tid, self.period_ns, call));
                }
                let is_native = self.link.as_mut().is_none_or(|it| it.admit(&mut sample));
                if is_native && chosen.is_none_or(|chosen| chosen == id) {
                    let event = if is_time { TIME_EVENT } else { RETIRED_EVENT };
                    queue_sample(&mut self.worker, time, event, sample);
                }
            }
            Some(Record::Change(change)) => {
                match change {
                    Change::Fork { task, .. } => note(Note::Thread(task, Some(time))),
                    Change::Name { task, exec, .. } if exec => note(Note::Executed(task)),
                    _ => None,
                };
                match (change, self.relax_after) {
                    (Change::Exit(task), _) => ended = Some(task.tid),
                    (
                        Change::Name {
                            task, exec: true, ..
                        }
                        | Change::Fork { task, .. },
                        _,
                    ) if task.pid == task.tid => {
                        self.link.iter_mut().for_each(|it| it.forget(task.pid));
                    }
                    (Change::Map(map), Some(name)) => relax = map.path.ends_with(name.as_bytes()),
                    _ => {}
                }
                let (layout, body) = (channel.layout, body.to_vec());
                self.worker.queue(body.len(), move |recorder| {
                    if let Some(Record::Change(change)) = layout.parse(header, &body) {
                        recorder.change(time, &change);
                    }
                });
            }
            Some(Record::Lost(samples)) if is_time => lost = Some(samples),
            Some(Record::Lost(records)) if channel.content == Content::Changes => {
                self.lost_changes += records;
            }
            Some(Record::Throttled) => self.throttled = true,
            _ => {}
        }
        channel.ring.release(header);
        if relax {
            self.relax_after = None;
            self.watcher.iter().for_each(|it| it.note(Note::Relax));
            self.link.iter().for_each(Link::close);
            self.push(CpuFrame::Counting(false));
            self.events.relax();
            self.events.set_enabled(self.sampling);
            self.relaxed_at = Some(monotonic_now());
        }
        if let Some(samples) = lost {
            self.note_lost(samples);
        }
        if let Some(tid) = ended {
            self.count_roots(|root| root == tid);
            if let Some(chosen) = &mut self.chosen {
                chosen.retain(|&(thread, _), _| thread != tid);
            }
        }
    }

    fn note_lost(&mut self, samples: u64) {
        self.lost_samples += samples;
        let event = TIME_EVENT;
        self.push(CpuFrame::Lost { event, samples });
    }

    fn count_roots(&mut self, wanted: impl Fn(u32) -> bool) {
        for &(task, ref counter) in self
            .events
            .roots
            .iter()
            .filter(|(task, _)| wanted(task.tid))
        {
            if let Ok(cpu) = counter.value().map(Nanos) {
                self.worker.queue(0, move |recorder| {
                    recorder.change(Nanos(0), &Change::Accounted { task, cpu });
                });
            }
        }
    }

    fn finish(mut self) -> io::Result<()> {
        self.relax_after = None;
        self.events.set_enabled(false);
        let end = self.span.end.min(monotonic_now());
        self.link.iter_mut().for_each(Link::join);
        if let Some(warning) = self.watcher.as_mut().and_then(Watcher::stop) {
            self.push(warning.frame());
        }
        self.read();
        self.observe(self.span.start..end);
        if self.sampling {
            let start = self.span.start;
            self.worker
                .queue(0, move |recorder| count_living(recorder, start));
        }
        self.count_roots(|_| true);
        self.note_lost(self.events.lost_samples().saturating_sub(self.lost_samples));
        if let Some(time) = self.events.time_elsewhere() {
            self.push(CpuFrame::Elsewhere(time));
        }
        if self.lost_changes > 0 {
            self.push(SamplingWarning::LostChanges(self.lost_changes).frame());
        }
        if self.throttled {
            self.push(SamplingWarning::Throttled.frame());
        }
        self.worker.finish()
    }
}

/// Takes a sample out of its ring. Only the part of the stack that was in use is copied.
fn queue_sample(worker: &mut Worker, time: Nanos, event: u16, sample: Sample) {
    let (stack, chain) = (sample.stack.to_vec(), sample.chain.to_vec());
    let rest = Sample {
        task: sample.task,
        ip: sample.ip,
        in_kernel: sample.in_kernel,
        period: sample.period,
        registers: sample.registers,
        ..Sample::default()
    };
    worker.queue(stack.len() + chain.len(), move |recorder| {
        let (stack, chain) = (&stack, &chain);
        recorder.sample(
            time,
            event,
            &Sample {
                stack,
                chain,
                ..rest
            },
        );
    });
}

/// A thread that is still alive has reported no CPU time. Its total will do if it was born
/// after `start`.
fn count_living(recorder: &mut Recorder, start: Nanos) {
    for (task, born) in recorder.living() {
        if born >= Some(start)
            && let Some(cpu) = procfs::cpu_time(task)
        {
            recorder.change(Nanos(0), &Change::Accounted { task, cpu });
        }
    }
}
