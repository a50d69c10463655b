//! The processes that stem from one run, also those that have lost their parents.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, set_child_subreaper, waitpid};

use super::cpu::procfs::Stat;
use crate::units::Nanos;

/// While this lives, orphans become cyclemap's children, so that none gets out of sight.
pub(crate) struct Descendants {
    /// Those from before the run, such as the reader of `> >(tee log)`.
    earlier: BTreeSet<u32>,
}

impl Descendants {
    pub(crate) fn adopt() -> Self {
        let mut descendants = Descendants {
            earlier: BTreeSet::new(),
        };
        descendants.earlier = descendants.living().iter().map(|it| it.0).collect();
        let _ = set_child_subreaper(Some(rustix::process::getpid()));
        descendants
    }

    /// Parents come before their children.
    fn living(&self) -> Vec<(u32, Stat)> {
        if ended_child().is_err() {
            return Vec::new();
        }
        let entries = std::fs::read_dir("/proc").into_iter().flatten();
        let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut children = HashMap::<u32, Vec<_>>::new();
        for pid in pids.filter(|pid| !self.earlier.contains(pid)) {
            if let Some(stat) = Stat::of(pid) {
                children.entry(stat.parent).or_default().push((pid, stat));
            }
        }
        let mut found = children.remove(&std::process::id()).unwrap_or_default();
        let mut next = 0;
        while let Some(&(pid, _)) = found.get(next) {
            found.extend(children.remove(&pid).unwrap_or_default());
            next += 1;
        }
        found.retain(|(_, stat)| stat.state != 'Z' || stat.threads > 1);
        found
    }

    /// The name of one that still runs.
    pub(crate) fn any_name(&self) -> Option<String> {
        let (pid, _) = *self.living().first()?;
        let name = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
    }

    /// Stays the same only while none of them starts, ends or gets CPU time.
    pub(crate) fn activity(&self) -> Vec<(u32, Nanos, Nanos)> {
        let living = self.living().into_iter();
        living.map(|(pid, it)| (pid, it.user, it.system)).collect()
    }

    /// Does for orphans what `init` would. `program` is left for its own `wait`.
    pub(crate) fn reap(&self, program: u32) {
        while let Ok(Some(pid)) = ended_child()
            && pid != program
            && let Ok(Some(_)) = waitpid(Pid::from_raw(pid as i32), WaitOptions::NOHANG)
        {}
    }

    /// Goes round until none is left, since they may fork meanwhile.
    pub(crate) fn kill(&self) {
        const MOST_ROUNDS: usize = 200;
        let rounds = std::iter::repeat_with(|| self.living()).take(MOST_ROUNDS);
        for living in rounds.take_while(|living| !living.is_empty()) {
            for pid in living.iter().filter_map(|it| Pid::from_raw(it.0 as i32)) {
                let _ = kill_process(pid, Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        let _ = set_child_subreaper(None);
    }
}

/// A child that waits to be reaped. Fails if there is no child at all.
fn ended_child() -> std::io::Result<Option<u32>> {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros is a valid `siginfo_t`, and the call leaves a pid or zero in it.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        match libc::waitid(libc::P_ALL, 0, &mut info, options) {
            0 => Ok(Some(info.si_pid().unsigned_abs()).filter(|&pid| pid != 0)),
            _ => Err(std::io::Error::last_os_error()),
        }
    }
}
