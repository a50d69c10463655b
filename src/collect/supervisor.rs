//! Stays with a run: notices what it leaves running, and ends a hidden one that hangs, would harm
//! a file, or ignores Ctrl-C.

use std::io::{self, PipeReader};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::descendants::Descendants;
use super::effects::Harm;
use super::guard::{Filter, Journal, Listener};
use super::{Collector, interrupt};
use crate::units::Nanos;

const TICK: Duration = Duration::from_millis(50);
/// How often to look whether the program is idle.
const ROUND: Duration = Duration::from_secs(1);
/// For a hidden run to tidy up after Ctrl-C.
const TIME_TO_STOP: Duration = Duration::from_secs(1);
/// For helpers that leave once the program has. A counted one may not even have started by then.
const TIME_TO_FOLLOW: Duration = Duration::from_millis(500);
const TIME_TO_FOLLOW_HIDDEN: Duration = Duration::from_secs(5);

/// When a run is taken to hang.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Patience {
    pub total: Duration,
    /// Without any use of the CPU.
    pub idle: Duration,
}

#[derive(Default)]
pub(crate) struct Supervisor<'a> {
    /// `None` for the run that the user sees, which is never ended.
    pub patience: Option<Patience>,
    /// Guards the files, for a hidden run.
    pub journal: Option<&'a Mutex<Journal>>,
    /// Whether to look for processes that outlive the program. Those of a hidden run are ended.
    pub minds_leftovers: bool,
}

/// Why a hidden run was ended.
#[derive(Debug)]
pub(crate) enum Cut {
    Hung { after: Duration },
    Guarded(Harm),
    Interrupted,
}

#[derive(Default)]
pub struct Outcome {
    pub cut: Option<Cut>,
    /// The name of a process that outlived the program.
    pub leftover: Option<String>,
}

impl Supervisor<'_> {
    /// `run` must record one run, with the given collector as its last.
    pub(crate) fn run<T>(
        &self,
        run: impl FnOnce(Box<dyn Collector + '_>) -> T,
    ) -> io::Result<(T, Outcome)> {
        let filter = self.journal.map(|_| Filter::new()).transpose()?;
        let program = AtomicU32::new(0);
        let (ended, running) = io::pipe()?;
        let mut watch = Watch {
            supervisor: self,
            descendants: Descendants::adopt(),
            program: &program,
            filter: filter.as_ref(),
            listener: None,
            elapsed: Duration::ZERO,
            idle: Idleness::default(),
            stopping_since: None,
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new();
            let thread = thread.spawn_scoped(scope, move || watch.until_over(ended))?;
            let running = running;
            let result = run(Box::new(Hook {
                program: &program,
                filter: filter.as_ref(),
            }));
            drop(running);
            Ok((result, thread.join().unwrap_or_default()))
        })
    }
}

struct Hook<'a> {
    program: &'a AtomicU32,
    filter: Option<&'a Filter>,
}

impl Collector for Hook<'_> {
    fn filters_system_calls(&self) -> bool {
        self.filter.is_some()
    }

    fn before_exec(&self) {
        self.filter.inspect(|filter| filter.install());
    }

    fn started(&mut self, pid: u32) -> Result<()> {
        self.program.store(pid, SeqCst);
        Ok(())
    }
}

struct Watch<'a> {
    supervisor: &'a Supervisor<'a>,
    descendants: Descendants,
    /// Zero until it has started.
    program: &'a AtomicU32,
    /// Until it has given its listener.
    filter: Option<&'a Filter>,
    listener: Option<Listener>,
    /// Without the time for which the job was suspended.
    elapsed: Duration,
    idle: Idleness,
    stopping_since: Option<Duration>,
}

#[derive(Default)]
struct Idleness {
    activity: Vec<(u32, Nanos, Nanos)>,
    since: Duration,
    next_look: Duration,
}

impl Watch<'_> {
    fn until_over(&mut self, ended: PipeReader) -> Outcome {
        let mut outcome = Outcome::default();
        match self.follow(&ended) {
            Ok(leftover) => outcome.leftover = leftover,
            Err(cut) => outcome.cut = Some(cut),
        }
        let is_hidden = self.supervisor.patience.is_some();
        if outcome.cut.is_some() || (is_hidden && outcome.leftover.is_some()) {
            self.descendants.kill();
        }
        outcome
    }

    fn follow(&mut self, ended: &PipeReader) -> Result<Option<String>, Cut> {
        while !self.serve(Some(ended))? {
            self.check_for_hang()?;
        }
        let is_hidden = self.supervisor.patience.is_some();
        if is_hidden && interrupt::received().is_some() {
            return Err(Cut::Interrupted);
        } else if !self.supervisor.minds_leftovers {
            return Ok(None);
        }
        let deadline = match is_hidden {
            true => self.elapsed + TIME_TO_FOLLOW_HIDDEN,
            false => self.elapsed + TIME_TO_FOLLOW,
        };
        loop {
            let leftover = self.descendants.any_name();
            if leftover.is_none() || self.elapsed > deadline || interrupt::received().is_some() {
                return Ok(leftover);
            }
            self.serve(None)?;
        }
    }

    /// Answers held calls for a tick. Returns true as soon as `ended` is closed.
    fn serve(&mut self, ended: Option<&PipeReader>) -> Result<bool, Cut> {
        let began = Instant::now();
        while let Some(left) = TICK.checked_sub(began.elapsed()) {
            let descriptors = [
                ended.map(AsRawFd::as_raw_fd),
                self.filter.map(Filter::socket),
                self.listener.as_ref().map(AsRawFd::as_raw_fd),
            ];
            let mut entries = descriptors.map(|fd| libc::pollfd {
                fd: fd.unwrap_or(-1),
                events: libc::POLLIN,
                revents: 0,
            });
            // SAFETY: the pointer and the length describe `entries`.
            unsafe { libc::poll(entries.as_mut_ptr(), 3, left.as_millis() as i32 + 1) };
            let [ended, socket, calls] = entries.map(|entry| entry.revents);
            if socket != 0 {
                self.listener = self.filter.take().and_then(Filter::listener);
            }
            match (&self.listener, self.supervisor.journal) {
                (Some(listener), Some(journal)) if calls & libc::POLLIN != 0 => {
                    let mut journal = journal.lock().unwrap_or_else(PoisonError::into_inner);
                    listener.judge(&mut journal).map_err(Cut::Guarded)?;
                }
                _ if calls & libc::POLLHUP != 0 => self.listener = None,
                _ => {}
            }
            if ended != 0 {
                return Ok(true);
            }
        }
        if let program @ 1.. = self.program.load(SeqCst) {
            self.descendants.reap(program);
            self.elapsed += began.elapsed().min(ROUND);
        }
        Ok(false)
    }

    fn check_for_hang(&mut self) -> Result<(), Cut> {
        let (Some(patience), now) = (self.supervisor.patience, self.elapsed) else {
            return Ok(());
        };
        if interrupt::received().is_some()
            && now - *self.stopping_since.get_or_insert(now) > TIME_TO_STOP
        {
            return Err(Cut::Interrupted);
        }
        // Looking takes some milliseconds, which a healthy timing run is spared.
        if now < self.idle.next_look.max(patience.idle / 2) {
            return Ok(());
        }
        self.idle.next_look = now + ROUND;
        let activity = self.descendants.activity();
        // With nobody left, it is the collectors that take their time.
        if activity.is_empty() {
            return Ok(());
        } else if self.idle.activity != activity {
            (self.idle.activity, self.idle.since) = (activity, now);
        }
        match now > patience.total || now - self.idle.since > patience.idle {
            true => Err(Cut::Hung { after: now }),
            false => Ok(()),
        }
    }
}
