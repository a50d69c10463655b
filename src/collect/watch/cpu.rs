//! Reads the CPU's counters at intervals, from a thread of cyclemap's own.
//!
//! A sample covers the time between two reads, as it was and not as it was planned. So a late
//! read makes a longer sample, and loses nothing.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::events::{Event, Group, Reading};
use super::plan::CpuPlan;
use crate::catalog::cpu::CpuQuantity;
use crate::collect::host::{monotonic_now, read_clock, sharpen_sleeps};
use crate::collect::{Collector, Program};
use crate::recording::RunFolder;
use crate::recording::frames::FrameWriter;
use crate::recording::watch::{Counter, Samples, Source, WatchFrame};
use crate::units::Nanos;
use crate::warning::Warning;

const FLUSH_EVERY: Nanos = Nanos(50_000_000);

pub(crate) struct CpuWatch {
    plan: CpuPlan,
    interval: Duration,
    frames: Option<FrameWriter<WatchFrame>>,
    /// Dropping the sender stops the thread.
    reader: Option<(Sender<()>, JoinHandle<io::Result<bool>>)>,
}

impl CpuWatch {
    pub(crate) fn new(plan: CpuPlan, interval: Duration) -> Self {
        CpuWatch {
            plan,
            interval,
            frames: None,
            reader: None,
        }
    }
}

impl Collector for CpuWatch {
    fn prepare(&mut self, folder: &RunFolder, _program: &mut Program) -> Result<()> {
        let mut frames = FrameWriter::create(folder.path())?;
        frames.write(&WatchFrame::Source(Source {
            id: 0,
            gpu: None,
            counters: self.plan.events.iter().map(counter).collect(),
            metrics: self.plan.metrics.clone(),
        }))?;
        self.frames = Some(frames);
        Ok(())
    }

    fn attach(&mut self, pid: u32) -> Result<()> {
        let meters = Meter::open(&self.plan, pid).context("cannot open the CPU's counters")?;
        let reader = Reader {
            readings: vec![Reading::default(); meters.len()],
            meters,
            read_at: monotonic_now(),
            batch: Samples::default(),
            frames: self.frames.take().context("the recording is not open")?,
            displaced: false,
        };
        let (interval, (stop, stopped)) = (self.interval, mpsc::channel());
        let thread = std::thread::Builder::new().spawn(move || reader.run(interval, &stopped))?;
        self.reader = Some((stop, thread));
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Vec<Warning>> {
        let (stop, thread) = self.reader.context("the counters were never opened")?;
        drop(stop);
        let outcome = thread.join().map_err(|_| anyhow!("the reader panicked"))?;
        let mut warnings = Vec::new();
        if outcome.context("cannot record the CPU's counters")? {
            warnings.push(Warning::new(
                "watch-pmu-shared",
                "Other perf events had the PMU for part of the run, so some intervals have no \
                 value. Stop other profilers, or watch fewer hardware events.",
            ));
        }
        if self.plan.without_perf {
            warnings.push(Warning::new(
                "watch-no-perf-events",
                "perf events are denied, so the only CPU counter is the time of the first \
                 process, without its children and its last interval. `cyclemap doctor` says why.",
            ));
        }
        Ok(warnings)
    }
}

fn counter(event: &Event) -> Counter {
    let quantity = CpuQuantity::all().find(|quantity| quantity.name == event.name);
    Counter {
        name: event.name.to_owned(),
        unit: quantity.map_or("", |quantity| quantity.unit).to_owned(),
    }
}

enum Meter {
    Perf(Group),
    ProcessClock(libc::clockid_t),
}

impl Meter {
    /// Their counts follow the order of the plan's events.
    fn open(plan: &CpuPlan, pid: u32) -> io::Result<Vec<Meter>> {
        if plan.without_perf {
            return Ok(vec![Meter::ProcessClock(
                crate::collect::host::process_clock(pid)?,
            )]);
        }
        // Software events in a group with hardware ones would stop whenever those are displaced.
        let kinds = (plan.events).chunk_by(|a, b| a.is_hardware() == b.is_hardware());
        let open = |events| Group::from_exec(events, pid).map(Meter::Perf);
        kinds.map(open).collect()
    }

    fn read(&self) -> Option<Reading> {
        match *self {
            Meter::Perf(ref group) => group.read().ok(),
            Meter::ProcessClock(clock) => Some(Reading {
                counts: vec![read_clock(clock)?.0],
                ..Reading::default()
            }),
        }
    }
}

struct Reader {
    meters: Vec<Meter>,
    readings: Vec<Reading>,
    read_at: Nanos,
    batch: Samples,
    frames: FrameWriter<WatchFrame>,
    displaced: bool,
}

impl Reader {
    /// Returns whether other events displaced these at some time.
    fn run(mut self, interval: Duration, stopped: &Receiver<()>) -> io::Result<bool> {
        sharpen_sleeps();
        let (origin, interval) = (self.read_at, Nanos::from(interval).0);
        let mut flushed_at = origin;
        loop {
            let wait = interval - monotonic_now().since(origin).0 % interval;
            if stopped.recv_timeout(Duration::from_nanos(wait)) != Err(RecvTimeoutError::Timeout) {
                break;
            }
            self.sample();
            if self.read_at.since(flushed_at) >= FLUSH_EVERY {
                self.flush()?;
                flushed_at = self.read_at;
            }
        }
        // A read fails while a thread is being made or torn down, and orphans may still run.
        (0..100).find_map(|_| self.sample());
        self.flush()?;
        self.frames.write(&WatchFrame::Finished(0))?;
        Ok(self.displaced)
    }

    /// A read that fails leaves its counts to the next.
    fn sample(&mut self) -> Option<()> {
        let readings: Vec<_> = self.meters.iter().map(Meter::read).collect::<Option<_>>()?;
        let now = monotonic_now();
        let pairs = readings.iter().zip(&self.readings);
        let values = pairs.map(|(now, before)| now.since(before));
        let values = values.collect::<Option<Vec<_>>>()?.concat();
        self.displaced |= values.iter().any(|value| value.is_nan());
        self.batch.spans.push((self.read_at, now));
        self.batch.values.extend(values);
        (self.readings, self.read_at) = (readings, now);
        Some(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let batch = std::mem::take(&mut self.batch);
        self.frames.write(&WatchFrame::Samples(batch))
    }
}
