//! Counts in the run that is being timed: `burst`s show what runs how often beside what, and
//! `anchor`s show how much of it runs at full speed. Some bursts keep a `log` as well.
//!
//! A `helper` process traces the program, since only a tracer can give a signal handler the
//! program's own address. The counter of counting runs cannot serve: it owns a process from its
//! start, and needs a runtime there. Here the program gets only code that needs nobody, so it goes
//! on correctly even if the helper is killed. If cyclemap is, the helper tidies up.

mod alarm;
mod anchor;
mod anchors;
mod assembler;
mod burst;
mod cache;
mod choice;
mod code;
mod entries;
mod helper;
mod liveness;
mod log;
mod pace;
mod process;
mod remainder;
mod setuid;
mod strides;
mod stub;
mod translate;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustc_hash::FxHashMap;
use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};

use super::child::Child;
use super::procfs::Status;
use super::ptrace::ChildSignal;
use super::records::{Sample, Task};
use super::stays::{Observation, Whence};
use crate::recording::bursts::{Hits, Obstacle, Piece};
use crate::recording::stays::Cause;
use crate::units::{Nanos, RuntimeAddress};
use helper::Helper;

/// So few are sent whole or not at all.
const MOST_HINTS: usize = 128;

/// Code of ours, with the program's address that it stands for. The copy stands for none.
type Detour = (Range<u64>, Option<u64>);

/// From the helper. Each is about the process with a pid.
#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Detour(u32, Range<u64>, Option<u64>),
    Burst(u32, Nanos, Vec<Piece<RuntimeAddress>>),
    /// With a tid if only that thread was counted.
    Hits(u32, Option<u32>, Range<Nanos>, Vec<Hits<RuntimeAddress>>),
    Log(u32, Nanos, log::Observations),
    Caches(Vec<u64>),
    Obstacle(Obstacle),
}

/// Messages go through a file in memory, so that the helper never waits while a thread is stopped.
struct Outbox(File);

impl Outbox {
    fn send(&mut self, message: &Message) {
        let _ = rmp_serde::to_vec(message).map(|bytes| self.0.write_all(&bytes));
    }
}

/// The sampler's end of the helper.
pub(crate) struct Link {
    hints: UnixStream,
    unsent: Vec<[u8; 16]>,
    inbox: File,
    /// How much of it has been read.
    position: u64,
    detours: FxHashMap<u32, Vec<Detour>>,
    unread: VecDeque<Message>,
    helper: Option<Child>,
}

impl Link {
    /// `own_filters` is how many seccomp filters cyclemap will put on the program.
    pub(crate) fn start(own_filters: u32) -> io::Result<Link> {
        let (hints, theirs) = UnixStream::pair()?;
        theirs.set_nonblocking(true)?;
        let inbox = File::from(rustix::fs::memfd_create("bursts", MemfdFlags::CLOEXEC)?);
        let inherited = Status::of(std::process::id()).map_or(0, |it| it.seccomp_filters());
        let work = || {
            let (Ok(outbox), Ok(sigchld)) = (inbox.try_clone(), ChildSignal::block()) else {
                return;
            };
            let mut helper = Helper::new(Outbox(outbox), sigchld, inherited + own_filters);
            let _ = catch_unwind(AssertUnwindSafe(|| helper.run(&theirs)));
            helper.leave();
        };
        let helper = Child::fork(&[theirs.as_raw_fd(), inbox.as_raw_fd()], work)?;
        Ok(Link {
            hints,
            unsent: Vec::new(),
            inbox,
            position: 0,
            detours: FxHashMap::default(),
            unread: VecDeque::new(),
            helper: Some(helper),
        })
    }

    /// Tells the helper of the samples that have been admitted since the last call.
    pub(crate) fn send_hints(&mut self) {
        let hints = std::mem::take(&mut self.unsent);
        let latest = &hints[hints.len().saturating_sub(MOST_HINTS)..];
        if !latest.is_empty() {
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            let _ = rustix::net::send(&self.hints, latest.as_flattened(), flags);
        }
    }

    /// Has the helper leave the program.
    pub(crate) fn close(&self) {
        let _ = self.hints.shutdown(Shutdown::Write);
    }

    /// Waits until it has.
    pub(crate) fn join(&mut self) {
        self.close();
        self.helper = None;
    }

    /// Takes in what the helper has sent. It tells of its code before a sample can land there.
    pub(crate) fn receive(&mut self) {
        let length = self.inbox.metadata().map_or(0, |it| it.len());
        let mut bytes = vec![0; length.saturating_sub(self.position) as usize];
        if bytes.is_empty() || self.inbox.read_exact_at(&mut bytes, self.position).is_err() {
            return;
        }
        let mut rest = &bytes[..];
        while let Ok(message) = rmp_serde::from_read(&mut rest) {
            self.position = length - rest.len() as u64;
            match message {
                Message::Detour(pid, range, home) => {
                    self.detours.entry(pid).or_default().push((range, home))
                }
                message => self.unread.push_back(message),
            }
        }
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = rustix::fs::fallocate(&self.inbox, flags, 0, self.position);
    }

    /// The next message from before a time.
    pub(crate) fn next_before(&mut self, limit: Nanos) -> Option<Message> {
        let is_due = match self.unread.front()? {
            Message::Burst(_, time, _)
            | Message::Log(_, time, _)
            | Message::Hits(_, _, Range { end: time, .. }, _) => *time <= limit,
            _ => true,
        };
        is_due.then(|| self.unread.pop_front())?
    }

    /// Moves a sample from a trampoline to the program's code. Tells whether it is to be kept:
    /// the copy runs at another speed, so its samples are not.
    pub(crate) fn admit(&mut self, sample: &mut Sample) -> bool {
        let Task { pid, tid } = sample.task;
        let hint = u128::from(sample.ip.0) << 64 | u128::from(pid) << 32 | u128::from(tid);
        self.unsent.push(hint.to_ne_bytes());
        let Some(&(_, home)) = self.detour(pid, sample.ip.0) else {
            return true;
        };
        home.inspect(|&home| sample.move_to(RuntimeAddress(home)))
            .is_some()
    }

    /// Likewise for a page fault. One in the copy may be on a page of ours, and gets no stack.
    pub(crate) fn place_fault(&self, seen: &mut Observation) {
        let (Cause::PageFault, Whence::Copy(registers, _)) = (seen.cause, &mut seen.stack) else {
            return;
        };
        let ip = registers.next_instruction();
        match ip.and_then(|ip| self.detour(seen.task.pid, ip)) {
            Some(&(_, Some(home))) => **registers = registers.at(RuntimeAddress(home)),
            Some((_, None)) => seen.stack = Whence::Unknown,
            None => {}
        }
    }

    fn detour(&self, pid: u32, ip: u64) -> Option<&Detour> {
        self.detours.get(&pid)?.iter().find(|it| it.0.contains(&ip))
    }

    /// A process has a new address space, or a new process has the pid.
    pub(crate) fn forget(&mut self, pid: u32) {
        self.detours.remove(&pid);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.join();
    }
}
