//! Where and when a run takes place.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use crate::recording::frames::nonce;
use crate::recording::run::{Pass, Rank, RunId, RunStart, Span};
use crate::text::escape_bytes;
use crate::units::Nanos;

/// The variables for a rank and the job's size. The innermost launcher comes first, since
/// `torchrun` and `mpirun` are often started by Slurm.
const LAUNCHERS: [(&str, &str, &str); 5] = [
    ("TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"),
    (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
    ),
    ("PMI_RANK", "PMI_RANK", "PMI_SIZE"),
    // A batch script has SLURM_PROCID too, but only a task of `srun` has a step.
    (
        "SLURM_STEP_NUM_TASKS",
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
    ),
    ("WORLD_SIZE", "RANK", "WORLD_SIZE"),
];

/// The first frame of a run that starts now.
pub fn run_start(pass: Pass, command: &[OsString], span: Option<Span>) -> RunStart {
    RunStart {
        id: RunId(nonce()),
        pass,
        command: Vec::from_iter(command.iter().map(|word| escape_bytes(word.as_bytes()))),
        host: name(),
        processor: processor(),
        rank: rank(),
        started_unix: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into(),
        started_monotonic: monotonic_now(),
        span,
        imported: false,
        within: None,
    }
}

pub fn name() -> String {
    escape_bytes(rustix::system::uname().nodename().to_bytes())
}

/// The CPU's model.
pub fn processor() -> String {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    field(&cpuinfo, "model name").unwrap_or_default()
}

/// The value in the first line of the form `name: value`.
pub(super) fn field(text: &str, name: &str) -> Option<String> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

/// This process's place in a job of Open MPI, MPICH, Slurm or torchrun.
pub fn rank() -> Option<Rank> {
    rank_from(|name| std::env::var(name).ok())
}

fn rank_from(variable: impl Fn(&str) -> Option<String>) -> Option<Rank> {
    let number = |name| variable(name)?.trim().parse().ok();
    let known = LAUNCHERS.iter().find_map(|&(sign, index, size)| {
        variable(sign)?;
        Some((number(index)?, number(size)))
    });
    // Slurm without step variables: several tasks, and not the batch script's own shell.
    let slurm = || {
        let index = number("SLURM_PROCID")?;
        let in_script = index == 0 && variable("ENVIRONMENT").as_deref() == Some("BATCH");
        (!in_script).then(|| (index, number("SLURM_NTASKS")))
    };
    let (index, size) = known.or_else(slurm)?;
    Some(Rank { index, size })
}

/// `CLOCK_MONOTONIC`, the clock of every instant in a recording.
pub(crate) fn monotonic_now() -> Nanos {
    read_clock(libc::CLOCK_MONOTONIC).unwrap_or_default()
}

/// The time that the calling thread has spent on a core.
pub(crate) fn thread_cpu_time() -> Nanos {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default()
}

/// The clock of that time for all threads of a process.
pub(crate) fn process_clock(pid: u32) -> std::io::Result<libc::clockid_t> {
    let mut clock = 0;
    // SAFETY: the pointer is valid for the call.
    match unsafe { libc::clock_getcpuclockid(pid as i32, &mut clock) } {
        0 => Ok(clock),
        errno => Err(std::io::Error::from_raw_os_error(errno)),
    }
}

/// `None` if there is no such clock, as when its process has ended.
pub(crate) fn read_clock(clock: libc::clockid_t) -> Option<Nanos> {
    let mut now = libc::timespec::default();
    // SAFETY: the pointer is valid for the call.
    let status = unsafe { libc::clock_gettime(clock, &mut now) };
    let ns = now.tv_sec.unsigned_abs() * 1_000_000_000 + now.tv_nsec.unsigned_abs();
    (status == 0).then_some(Nanos(ns))
}

/// Narrows the slack that the kernel may add to the calling thread's sleeps from 50 µs to 1 ns.
pub(crate) fn sharpen_sleeps() {
    let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZero::<u64>::MIN));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank_in(environment: &str) -> Option<(u32, Option<u32>)> {
        let variable = |name: &str| {
            let mut pairs = environment
                .split(' ')
                .filter_map(|pair| pair.split_once('='));
            pairs
                .find(|pair| pair.0 == name)
                .map(|pair| pair.1.to_owned())
        };
        rank_from(variable).map(|rank| (rank.index, rank.size))
    }

    #[test]
    fn each_launcher_is_recognised_and_the_innermost_wins() {
        let slurm = "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2";
        assert_eq!(rank_in(slurm), Some((1, Some(2))));
        assert_eq!(rank_in("SLURM_PROCID=3 SLURM_NTASKS=4"), Some((3, Some(4))));
        assert_eq!(rank_in("PMI_RANK=5 PMI_SIZE=6"), Some((5, Some(6))));
        assert_eq!(rank_in("RANK=2 WORLD_SIZE=3"), Some((2, Some(3))));
        let open_mpi = format!("{slurm} OMPI_COMM_WORLD_RANK=7 OMPI_COMM_WORLD_SIZE=8");
        assert_eq!(rank_in(&open_mpi), Some((7, Some(8))));
        let torchrun = format!("{slurm} TORCHELASTIC_RUN_ID=x RANK=9 WORLD_SIZE=16");
        assert_eq!(rank_in(&torchrun), Some((9, Some(16))));
    }

    #[test]
    fn a_batch_script_and_a_stray_variable_are_not_ranks() {
        assert_eq!(
            rank_in("SLURM_PROCID=0 SLURM_NTASKS=4 ENVIRONMENT=BATCH"),
            None
        );
        assert_eq!(rank_in("RANK=1"), None);
    }
}
