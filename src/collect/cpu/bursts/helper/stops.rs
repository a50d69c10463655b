//! What the helper does when a thread stops, so that it goes on as if it had not been traced.

use super::{Helper, Phase, YOUNGEST};
use crate::collect::cpu::bursts::alarm::{self, Alarm};
use crate::collect::cpu::bursts::anchor::disarm_inherited;
use crate::collect::cpu::bursts::code::Code;
use crate::collect::cpu::bursts::process::obstacle;
use crate::collect::cpu::bursts::stub::Failure;
use crate::collect::cpu::bursts::{Message, remainder, setuid};
use crate::collect::cpu::procfs::Status;
use crate::collect::cpu::ptrace::{Stop, Tracee};
use crate::collect::cpu::records::Task;
use crate::collect::host::monotonic_now;
use crate::recording::bursts::Obstacle;
use crate::units::Nanos;

/// Each signal is a stop, and so are a thread's start and end. A process with more of them than this is let go.
const MOST_STOPS: u32 = 2000;
const STOPS_INTERVAL: Nanos = Nanos(400_000_000);
/// So is one that ignored signals disturb this often, or a steady one would keep it waiting for ever.
const MOST_DISTURBANCES: u32 = 16;
/// And one that gets nowhere, since on a busy machine each stop lasts until the next signal is due.
const MOST_STALLS: u32 = 500;

impl Helper {
    pub(super) fn handle(&mut self, tracee: Tracee, stop: Stop) {
        let subject = match &self.phase {
            Phase::Pause => None,
            Phase::Alarm { alarm, .. } => Some(alarm.task),
            Phase::Burst(burst) => Some(burst.task),
        };
        let subject = subject.filter(|task| task.tid == tracee.0);
        if let Stop::Gone | Stop::Executed = stop {
            self.forget(tracee, subject.is_some());
            matches!(stop, Stop::Executed).then(|| setuid::start_over(tracee));
            return tracee.detach(0);
        }
        let pid = subject
            .map(|it| it.pid)
            .or_else(|| Status::of(tracee.0)?.number("Tgid"));
        let tid = tracee.0;
        let Some((pid, process)) = pid.and_then(|it| Some((it, self.processes.get_mut(&it)?)))
        else {
            // The child of a `fork` has its parent's anchors, and is let go without them.
            let code = pid.and_then(|pid| Code::open(Task { pid, tid }).ok());
            code.iter()
                .filter(|it| !self.has_memory(it))
                .for_each(disarm_inherited);
            let signal = own_signal(tracee, stop);
            return self.let_go(tracee, stop, tracee.registers(), signal, pid.is_some());
        };
        let mut ends_burst = false;
        if let (Phase::Burst(burst), Some(_)) = (&mut self.phase, subject) {
            if matches!(stop, Stop::SystemCall) && burst.stopped(process).is_some() {
                return;
            }
            ends_burst = true;
        }
        let registers = process.bring_home(tracee);
        let signal = own_signal(tracee, stop);
        let is_starved =
            signal != 0 && registers.is_some_and(|it| process.stalls(&it) == MOST_STALLS);
        let disturbs = registers.is_some_and(|it| is_disturbed(Task { pid, tid }, signal, &it));
        process.disturbances += u32::from(disturbs);
        if is_starved || (disturbs && process.disturbances == MOST_DISTURBANCES) {
            self.give_up(pid, Obstacle::ManyStops);
        }
        if let (Stop::Exiting, Some(process)) = (stop, self.processes.get_mut(&pid))
            && (tid == pid || monotonic_now().since(process.anchors.last_read()) > YOUNGEST)
        {
            // The counters go with the process.
            process.read_anchors(&mut self.outbox);
        } else if let Stop::Spawned = stop {
            self.see_child_off(tracee);
        }
        if signal != stop.signal()
            && let Some((task, registers)) = subject.zip(registers)
            && let Some(Phase::Alarm {
                alarm,
                is_for_burst,
                ..
            }) = (!ends_burst).then(|| std::mem::take(&mut self.phase))
        {
            let goes_on = self.on_alarm(task, registers, is_for_burst);
            drop(alarm);
            if goes_on {
                return;
            }
        }
        let signalled = registers.filter(|_| matches!(stop, Stop::Signal(_)));
        if signalled.is_none_or(|it| self.finish_write(Task { pid, tid }, it, signal)) {
            let is_released = self.processes.get(&pid).is_none_or(|it| it.is_released);
            self.let_go(tracee, stop, registers, signal, is_released);
        }
        if ends_burst {
            self.end_burst();
        }
        self.count_stop(pid);
    }

    /// Makes up for a signal that would not have reached an untraced thread. Tells whether the thread
    /// is still at this stop.
    fn finish_write(
        &mut self,
        task: Task,
        call: libc::user_regs_struct,
        signal: libc::c_int,
    ) -> bool {
        let is_due = remainder::is_cut_short(task, &call)
            && Status::of(task.tid)
                .is_some_and(|it| is_ignored(&it, signal) && obstacle(&it, self.filters).is_none());
        let process = self.processes.get_mut(&task.pid).filter(|_| is_due);
        let begun = process.map(|it| it.remainders.begin(&it.code, task, call));
        if let Some(Ok(Some(page))) = &begun {
            self.outbox
                .send(&Message::Detour(task.pid, page.clone(), None));
        }
        !matches!(begun, Some(Err(Failure::Interrupted)))
    }

    /// Lets the child of a `fork` go before its parent goes on, which may want to trace it.
    fn see_child_off(&mut self, parent: Tracee) {
        let is_held = |child: &Tracee| {
            let status = Status::of(child.0);
            let ids = ["Tgid", "TracerPid"].map(|it| status.as_ref()?.number(it));
            ids == [child.0, std::process::id()].map(Some)
        };
        if let Some(child) = parent.spawned().filter(is_held)
            && let Some(stop @ Stop::Paused) = child.await_stop()
        {
            self.handle(child, stop);
        }
    }

    /// Has a thread do what it would have done without the stop. It stays traced for as long as
    /// an alarm's signal is on its way.
    fn let_go(
        &mut self,
        tracee: Tracee,
        stop: Stop,
        registers: Option<libc::user_regs_struct>,
        signal: libc::c_int,
        is_released: bool,
    ) {
        match (stop, registers) {
            (Stop::Suspended, _) => return tracee.stay_suspended(),
            (Stop::Signal(_) | Stop::Paused, Some(registers)) => {
                tracee.hide_interruption(registers)
            }
            _ => {}
        }
        let mut is_awaited = || match &mut self.phase {
            Phase::Alarm { alarm, .. } => alarm.task.tid == tracee.0 && alarm.cancel(),
            _ => false,
        };
        match is_released && !is_awaited() {
            true => tracee.detach(signal),
            false => tracee.resume(signal),
        }
    }

    fn count_stop(&mut self, pid: u32) {
        let now = monotonic_now();
        if now.since(self.stops_since) > STOPS_INTERVAL {
            self.stops_since = now;
            self.stops.clear();
        }
        let stops = self.stops.entry(pid).or_default();
        *stops += 1;
        if *stops == MOST_STOPS {
            self.give_up(pid, Obstacle::ManyStops);
        }
    }

    /// A thread has ended, or has replaced its process's code. Either way it leaves nothing behind.
    fn forget(&mut self, tracee: Tracee, is_subject: bool) {
        // The memory of a `vfork`'s child lives on in its parent.
        if let Some(mut process) = self.processes.remove(&tracee.0) {
            process.release();
        }
        match &self.phase {
            Phase::Burst(burst) if is_subject || burst.task.pid == tracee.0 => self.end_burst(),
            // Its timer outlasts an `exec`, so it must be gone before the new program runs.
            Phase::Alarm { alarm, .. } if is_subject || alarm.task.pid == tracee.0 => {
                self.phase = Phase::Pause
            }
            _ => {}
        }
    }
}

/// 0 is no signal, or the alarm's.
fn is_ignored(status: &Status, signal: libc::c_int) -> bool {
    let by_default = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH, libc::SIGCONT];
    signal == 0
        || alarm::has(status, "SigIgn", signal)
        || (by_default.contains(&signal) && !alarm::has(status, "SigCgt", signal))
}

/// Only a traced thread is woken by a signal that it ignores. Its timeout then starts over. And if
/// another thread takes the signal first, the one that was woken never stops, so nothing is mended.
fn is_disturbed(task: Task, signal: libc::c_int, call: &libc::user_regs_struct) -> bool {
    let number = call.orig_rax as i64;
    let is_endless =
        [libc::SYS_epoll_wait, libc::SYS_epoll_pwait].contains(&number) && (call.r10 as i32) < 0;
    let has_failed = number >= 0 && call.rax as i64 == -i64::from(libc::EINTR);
    let has_company = |it: &Status| it.number("Threads") > Some(1);
    let disturbs =
        |it: Status| is_ignored(&it, signal) && ((has_failed && !is_endless) || has_company(&it));
    signal != 0 && Status::of(task.tid).is_some_and(disturbs)
}

/// The signal that a stopped thread is due, or 0. An alarm's is taken from it.
fn own_signal(tracee: Tracee, stop: Stop) -> libc::c_int {
    if stop.signal() != 0 && tracee.signal().is_some_and(|it| Alarm::has_sent(&it)) {
        tracee.swallow();
        return 0;
    }
    stop.signal()
}
