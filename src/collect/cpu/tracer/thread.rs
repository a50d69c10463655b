//! One traced thread.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::collect::cpu::procfs::{self, Stat};
use crate::collect::cpu::records::Task;
use crate::units::Nanos;

/// Why a thread has been asked to stop.
#[derive(Clone, Copy)]
pub enum Request {
    Sample {
        asked: Nanos,
        core: u32,
    },
    /// It stops again before it runs an instruction, so the CPU time between is a stop's cost.
    MeasureStop,
}

pub struct Thread {
    pub task: Task,
    pub request: Option<Request>,
    /// Kept open, since they are read a thousand times a second.
    stat: Option<File>,
    schedstat: Option<File>,
    /// Its CPU time when sampling began, and when it was last sampled.
    cpu_at_start: Nanos,
    cpu_at_sample: Nanos,
}

impl Thread {
    pub(crate) fn new(task: Task) -> Thread {
        let open = |name| File::open(procfs::task_file(task, name)).ok();
        let mut thread = Thread {
            task,
            request: None,
            stat: open("stat"),
            schedstat: open("schedstat"),
            cpu_at_start: Nanos(0),
            cpu_at_sample: Nanos(0),
        };
        thread.restart_clocks();
        thread
    }

    pub(crate) fn restart_clocks(&mut self) {
        self.cpu_at_start = self.cpu().unwrap_or_default();
        self.cpu_at_sample = self.cpu_at_start;
    }

    /// Its core, if it is running or ready to.
    pub(crate) fn running_on(&self) -> Option<u32> {
        let stat = read(self.stat.as_ref()?, Stat::parse)?;
        (stat.state == 'R').then_some(stat.core)
    }

    /// Exact while it is stopped, and up to a tick old while it runs.
    fn cpu(&self) -> Option<Nanos> {
        read(self.schedstat.as_ref()?, procfs::parse_cpu_time)
    }

    pub(crate) fn cpu_since_start(&self) -> Option<Nanos> {
        Some(self.cpu()?.since(self.cpu_at_start))
    }

    /// Its CPU time since this was last called.
    pub(crate) fn lap(&mut self) -> Option<Nanos> {
        let cpu = self.cpu()?;
        Some(cpu.since(std::mem::replace(&mut self.cpu_at_sample, cpu)))
    }
}

fn read<T>(file: &File, parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    let mut text = [0; 1024];
    let length = file.read_at(&mut text, 0).ok()?;
    parse(&text[..length])
}
