//! Looks at one thread through `/proc`, for the time in which it does not run.
//!
//! `schedstat` has its time on a core and in the queue for one, so the rest is time blocked.
//! `syscall` has the call, stack pointer and address of a blocked thread, whose stack holds still.
//! So totals are exact, and only their split among stacks is sampled: all the time blocked since the
//! thread was last found blocked goes to the stack that it is found with now.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::{Observation, Whence};
use crate::collect::cpu::procfs::{self, Schedule, Status};
use crate::collect::cpu::records::Task;
use crate::collect::cpu::stops;
use crate::collect::cpu::unwind::{Registers, SYSCALL_BYTES};
use crate::collect::host::monotonic_now;
use crate::recording::stays::{Amount, Cause, State};
use crate::units::Nanos;

const STACK_BYTES: usize = 32 << 10;
/// A look stands for about one pause. Far more is time that a host took from its guest, or waits too
/// brief to be found.
const MOST_PAUSES: u64 = 8;
/// Less time in the queue is saved up.
const LEAST_QUEUED: Nanos = Nanos(1_000_000);
/// The longest time between two of the scheduler's ticks.
const TICK: Nanos = Nanos(10_000_000);
const FILES: [&str; 2] = ["schedstat", "syscall"];

pub(super) struct Waits {
    task: Task,
    files: [Option<File>; 2],
    /// When it was last looked at, and what that showed.
    last: Option<(Nanos, Schedule)>,
    /// The clock less its time on a core and in the queue, when it was last found blocked.
    blocked_until: Nanos,
    /// How often it had blocked by then.
    blocks: Option<u32>,
    preempted: Nanos,
    /// When its CPU time was last known to be up to date.
    accounted: Nanos,
    wait: Option<Wait>,
}

struct Wait {
    cause: Cause,
    state: State,
    /// The part that has been passed on, and the rest.
    told_ns: f64,
    untold_ns: f64,
    /// How often the thread has blocked since the wait before that was found.
    blocks: u32,
}

/// A line of `/proc/PID/task/TID/syscall`.
#[derive(Debug, PartialEq)]
struct Blocked {
    cause: Cause,
    state: State,
    sp: u64,
    ip: u64,
}

impl Waits {
    pub(super) fn new(task: Task, born: Option<Nanos>, keeps_files: bool) -> Self {
        let open = |name| keeps_files.then(|| File::open(procfs::task_file(task, name)).ok())?;
        Waits {
            task,
            files: FILES.map(open),
            last: born.map(|time| (time, Schedule::default())),
            blocked_until: born.unwrap_or_default(),
            blocks: born.map(|_| 0),
            preempted: Nanos(0),
            accounted: Nanos(0),
            wait: None,
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    fn read<T>(&self, index: usize, parse: fn(&[u8]) -> Option<T>) -> Option<T> {
        let mut text = [0; 256];
        let length = match &self.files[index] {
            Some(file) => file.read_at(&mut text, 0),
            None => File::open(procfs::task_file(self.task, FILES[index]))
                .and_then(|file| file.read_at(&mut text, 0)),
        };
        parse(&text[..length.ok()?])
    }

    /// Gives its CPU time, roughly, or `None` once it has ended.
    pub(super) fn look(&mut self, out: &mut impl FnMut(Observation)) -> Option<Nanos> {
        let Some(schedule) = self.read(0, Schedule::parse) else {
            self.end_wait(out);
            return None;
        };
        let (blocked, now) = (self.read(1, Blocked::parse), monotonic_now());
        let Some((then, before)) = self.last.replace((now, schedule)) else {
            (self.blocked_until, self.accounted) = (schedule.rest_of(now), now);
            return Some(schedule.cpu);
        };
        if schedule.turns != before.turns {
            self.has_run(schedule.queued.since(before.queued), out);
        }
        if blocked.is_some() || schedule.cpu != before.cpu {
            self.accounted = now;
        }
        let most = Nanos(now.since(then).0.saturating_mul(MOST_PAUSES));
        match (blocked, &mut self.wait) {
            (Some(_), Some(wait)) => {
                let until = std::mem::replace(&mut self.blocked_until, schedule.rest_of(now));
                wait.untold_ns += self.blocked_until.since(until).as_f64();
                // A thread that is idle for good costs the recording next to nothing.
                if wait.untold_ns > wait.told_ns {
                    self.tell(out);
                }
            }
            (Some(blocked), None) => _ = self.begin_wait(blocked, schedule, most).map(out),
            (None, _) => {}
        }
        Some(Nanos(
            schedule.cpu.0 + now.since(self.accounted).min(TICK).0,
        ))
    }

    /// The time in the queue follows the wait that it was last found in, or else a preemption.
    fn has_run(&mut self, queued: Nanos, out: &mut impl FnMut(Observation)) {
        let (cause, queued, stack) = match &self.wait {
            Some(wait) => (wait.cause, queued, Whence::LastWait),
            None if self.preempted.0 + queued.0 < LEAST_QUEUED.0 => {
                return self.preempted.0 += queued.0;
            }
            None => {
                let saved = std::mem::take(&mut self.preempted);
                (Cause::Other, Nanos(saved.0 + queued.0), Whence::LastSample)
            }
        };
        self.end_wait(out);
        if queued > Nanos(0) {
            let amount = Amount::sampled(queued.as_f64());
            out(self.observation(cause, State::Queued, amount, stack));
        }
    }

    fn begin_wait(&mut self, at: Blocked, first: Schedule, most: Nanos) -> Option<Observation> {
        let stack = procfs::memory(self.task, at.sp, &mut [0; STACK_BYTES]).to_vec();
        let again = self.read(0, Schedule::parse);
        let schedule = again.filter(|it| it.turns == first.turns)?;
        let rest = schedule.rest_of(monotonic_now());
        let until = std::mem::replace(&mut self.blocked_until, rest);
        let status = Status::of(self.task.tid)?;
        // A stop by a tracer or by job control is not the program's doing.
        let switches: Option<u32> = status.number("voluntary_ctxt_switches");
        let blocks = switches.map(|it| it.wrapping_sub(stops::of(self.task.tid)));
        let more = blocks
            .zip(self.blocks)
            .map_or(1, |it| it.0.wrapping_sub(it.1) as i32);
        match (status.field("State")?, at.cause) {
            ("D", _) | ("S", Cause::Call(_)) => {}
            ("R", Cause::Call(_)) if more > 0 => {}
            _ => return None,
        }
        self.blocks = blocks;
        let amount = Amount::sampled(rest.since(until).min(most).as_f64());
        self.wait = Some(Wait {
            cause: at.cause,
            state: at.state,
            told_ns: amount.ns,
            untold_ns: 0.0,
            blocks: more.max(1) as u32,
        });
        let stack = Whence::Copy(Registers::of_frame(at.sp, at.ip).into(), stack);
        Some(self.observation(at.cause, at.state, amount, stack))
    }

    fn tell(&mut self, out: &mut impl FnMut(Observation)) {
        if let Some(wait) = self
            .wait
            .as_mut()
            .filter(|it| it.untold_ns > 0.0 || it.blocks > 0)
        {
            let amount = Amount {
                ns: std::mem::take(&mut wait.untold_ns),
                count: std::mem::take(&mut wait.blocks).into(),
                ..Amount::default()
            };
            wait.told_ns += amount.ns;
            let (cause, state) = (wait.cause, wait.state);
            out(self.observation(cause, state, amount, Whence::LastWait));
        }
    }

    pub(super) fn end_wait(&mut self, out: &mut impl FnMut(Observation)) {
        self.tell(out);
        self.wait = None;
    }

    fn observation(
        &self,
        cause: Cause,
        state: State,
        amount: Amount,
        stack: Whence,
    ) -> Observation {
        Observation {
            time: self.last.unwrap_or_default().0,
            task: self.task,
            cause,
            state,
            amount,
            stack,
        }
    }
}

impl Blocked {
    /// `None` for a thread that runs, or has no stack any more.
    fn parse(text: &[u8]) -> Option<Blocked> {
        let mut fields = str::from_utf8(text).ok()?.split_whitespace();
        let number: i64 = fields.next()?.parse().ok()?;
        let hex = |it: &str| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok();
        let words: Vec<_> = fields.map(hex).collect::<Option<_>>()?;
        let (&[sp, ip], arguments) = words.split_last_chunk().map(|it| (it.1, it.0))?;
        let is_asleep = match (number, arguments) {
            (libc::SYS_select | libc::SYS_pselect6, [descriptors, ..])
            | (libc::SYS_poll | libc::SYS_ppoll, [_, descriptors, ..]) => *descriptors as u32 == 0,
            _ => [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&number),
        };
        let (cause, ip) = match u16::try_from(number) {
            Ok(number) => (Cause::Call(number), ip.wrapping_sub(SYSCALL_BYTES)),
            Err(_) => (Cause::PageFault, ip),
        };
        let state = [State::Blocked, State::Asleep][usize::from(is_asleep)];
        (sp != 0).then_some(Blocked {
            cause,
            state,
            sp,
            ip,
        })
    }
}

/// Whether Linux keeps a thread's system calls from us, as Yama does with `attach`.
pub(super) fn is_refused(task: Task) -> bool {
    let text = std::fs::read(procfs::task_file(task, FILES[1]));
    text.is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
        && Status::of(task.tid).is_some_and(|it| it.field("VmSize").is_some())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_select_of_no_descriptors_is_a_sleep() {
        let parse = |text: &str| Blocked::parse(text.as_bytes()).map(|it| (it.state, it.ip));
        let select = |count| format!("23 {count} 0x0 0x0 0x0 0x7f00 0x0 0x7ff0 0x4012\n");
        assert_eq!(parse(&select("0x0")), Some((State::Asleep, 0x4010)));
        assert_eq!(parse(&select("0x4")), Some((State::Blocked, 0x4010)));
        assert_eq!(parse("-1 0x7ff0 0x4012\n"), Some((State::Blocked, 0x4012)));
        assert_eq!(parse("running\n").or(parse("-1 0x0 0x0\n")), None);
    }

    proptest! {
        #[test]
        fn any_line_is_read_or_refused(text in "-?[0-9]{1,20}( 0x[0-9a-f]{1,17}){0,9}") {
            let words = text.split(' ').count();
            prop_assert!(Blocked::parse(text.as_bytes()).is_none() || words >= 3);
        }
    }
}
