//! Samples with `perf_event_open`: by the PMU's cycles where there is one, else by a timer.

mod event;
mod events;
mod own;
mod plan;
mod probe;
mod reader;
mod ring;
mod source;
mod worker;

use std::collections::BTreeSet;
use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use super::bursts::Link;
use super::clock::ClockProbe;
use super::recorder::{Origin, Recorder};
use super::records::Task;
use super::stays::{Note, Watcher};
use super::warning::SamplingWarning;
use super::{Options, Target, descriptors, procfs};
use crate::collect::host::monotonic_now;
use crate::recording::RunFolder;
use crate::recording::cpu::{CpuFrame, Event, Source};
pub(super) use event::Counter;
use events::{Begin, Events, Request};
pub(super) use own::OwnSampler;
use plan::Plan;
#[cfg(test)]
pub(super) use probe::Example;
pub(super) use probe::{Faults, Probe, Site, Window};
use reader::Reader;
pub(crate) use source::TimeEvent;
use worker::Worker;

const TIME_EVENT: u16 = 0;
const RETIRED_EVENT: u16 = 1;

/// How often to look for threads that were started while events were being opened.
const SCANS: usize = 4;
/// A program may leave the cores that it is bound to, so a few others get rings too. On a large
/// machine, where each rank of a job would lock memory on every core, its leaving is only measured.
const MOST_SPARE_CORES: usize = 8;

pub(crate) struct Session {
    stop: Sender<()>,
    reader: JoinHandle<io::Result<()>>,
}

impl Session {
    pub(crate) fn start(
        folder: &RunFolder,
        event: &TimeEvent,
        options: &Options,
        target: Target,
    ) -> io::Result<Session> {
        let begin = match target {
            Target::Running(_) => Begin::Running,
            Target::BeforeExec(_) if options.is_delayed() => Begin::AfterExec,
            Target::BeforeExec(_) => Begin::AtExec,
        };
        let has_retired = options.retired && event.instructions_on(0).is_some();
        // Before the events, so that the helper never holds their descriptors.
        let link = (options.bursts && !has_retired).then(|| Link::start(options.is_guarded.into()));
        let link = link.transpose()?;
        let online = procfs::core_list("/sys/devices/system/cpu/online");
        let cores = online.or_else(|| procfs::allowed_cores(target.pid()));
        let cores = cores.ok_or(io::Error::other("neither /sys nor /proc lists the cores"))?;
        // The threads of a running process may each be bound to other cores.
        let bound = procfs::allowed_cores(target.pid()).filter(|_| begin != Begin::Running);
        let expected = bound.as_deref().unwrap_or(&cores);
        let omits_cores = cores.len() > expected.len() + MOST_SPARE_CORES;
        let mut ring_bytes = plan::largest_ring(options, expected.len());
        let mut relax_after = options.relax_after;
        let (plan, opened) = loop {
            let request = Request {
                event,
                plan: Plan::new(options, ring_bytes, event.interrupt_cost_ns),
                cores: if omits_cores { expected } else { &cores },
                expected,
                omits_cores,
                retired: options.retired,
                may_relax: relax_after.is_some(),
                begin,
            };
            let _spare = descriptors::reserve();
            match open(&request, target.pid()) {
                // Other profilers of the same user may hold some of the locked memory.
                Err(error)
                    if error.kind() == io::ErrorKind::OutOfMemory
                        && ring_bytes > plan::SMALLEST_RING =>
                {
                    ring_bytes /= 2
                }
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) && request.may_relax => {
                    relax_after = None
                }
                opened => break (request.plan, opened?),
            }
        };

        let mut recorder = Recorder::new(folder, Origin::Live)?;
        describe_events(&mut recorder, event, plan, options);
        recorder.push(&CpuFrame::Counting(link.is_some()));
        if options.stacks && plan.stack_bytes == 0 {
            recorder.push(&SamplingWarning::NoRoomForStacks.frame());
        }
        let span = options.span_from(monotonic_now());
        let watcher = (plan.stack_bytes > 0).then(|| Watcher::start(span.clone()));
        let watcher = watcher.transpose()?;
        if watcher.is_some() {
            recorder.push(&CpuFrame::WatchingStays);
        }
        if begin == Begin::Running {
            opened.introduce(&mut recorder, watcher.as_ref());
        }
        let reader = Reader {
            events: opened.events,
            link,
            watcher,
            worker: Worker::start(recorder)?,
            clock: ClockProbe::start(event.timer_cost_ns())?,
            interval: plan.read_interval(),
            period_ns: plan.period_ns,
            span,
            sampling: begin == Begin::AtExec,
            chosen: opened.found_late.then(Default::default),
            relax_after,
            clock_offset_ns: procfs::monotonic_offset().unwrap_or(0),
            relaxed_at: None,
            lost_samples: 0,
            lost_changes: 0,
            throttled: false,
        };
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().name("sampler".into());
        let reader = thread.spawn(move || reader.run(stopped))?;
        Ok(Session { stop, reader })
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        drop(self.stop);
        let outcome = self.reader.join();
        outcome.unwrap_or_else(|_| Err(io::Error::other("the sampler's thread failed")))
    }
}

struct Opened {
    events: Events,
    tasks: Vec<Task>,
    /// Whether a thread appeared after the first scan, and so may have inherited events too.
    found_late: bool,
}

/// Opens events on every thread of a process.
fn open(request: &Request, pid: u32) -> io::Result<Opened> {
    let mut opened = Opened {
        events: Events::default(),
        tasks: Vec::new(),
        found_late: false,
    };
    let mut seen = BTreeSet::new();
    for scan in 0..SCANS {
        let mut tasks = match request.begin {
            Begin::Running => procfs::tasks(pid),
            _ => vec![Task { pid, tid: pid }],
        };
        tasks.retain(|task| seen.insert(task.tid));
        for task in tasks {
            opened.found_late |= scan > 0;
            match opened.events.follow(request, task) {
                Ok(()) => opened.tasks.push(task),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => return Err(error),
            }
        }
    }
    match opened.tasks.is_empty() {
        true => Err(io::Error::from_raw_os_error(libc::ESRCH)),
        false => Ok(opened),
    }
}

impl Opened {
    /// Tells the recorder what happened before the events were there to report it.
    fn introduce(&self, recorder: &mut Recorder, watcher: Option<&Watcher>) {
        for &task in &self.tasks {
            watcher.inspect(|it| it.note(Note::Thread(task, None)));
            procfs::introduce_thread(recorder, task, false);
        }
        procfs::introduce_mappings(recorder, self.tasks[0]);
    }
}

fn describe_events(recorder: &mut Recorder, time: &TimeEvent, plan: Plan, options: &Options) {
    let (index, event) = (
        TIME_EVENT,
        Event {
            period: Some(time.period(plan.period_ns)),
            ..time.describe()
        },
    );
    recorder.push(&CpuFrame::Event { index, event });
    if options.retired && time.instructions_on(0).is_some() {
        let event = Event {
            name: "instructions".to_owned(),
            source: Source::Instructions,
            period: None,
            interrupt_cost_ns: None,
        };
        recorder.push(&CpuFrame::Event {
            index: RETIRED_EVENT,
            event,
        });
    }
}
