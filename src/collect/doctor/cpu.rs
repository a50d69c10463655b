//! Tries perf events, sampling and counting.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::trial;
use crate::collect::watch::events::{self, Event, Group};
use crate::recording::probes::{Cpu, Errno};

pub fn probe(cyclemap: &Path) -> Cpu {
    let count = |event: Event| {
        let reading = Group::trial(&[event]).map_err(errno)?;
        Ok(reading.counts.iter().sum())
    };
    let sources = Path::new("/sys/bus/event_source/devices");
    let listed = |name| sources.join(name).exists();
    Cpu {
        clock: count(events::CPU_CLOCK).err(),
        kernel_events: count(events::SWITCHES).err(),
        empty_call: empty_call(),
        instructions: count(events::INSTRUCTIONS),
        pmu_listed: listed("software").then(|| listed("cpu") || listed("cpu_core")),
        interrupt_cost_ns: crate::collect::cpu::probe().interrupt_cost_ns,
        sampling_error: record(cyclemap, "time").err(),
        counting_error: match record(cyclemap, "count") {
            // The counter warns when it has to let a program run uncounted.
            Ok(warnings) => Some(warnings).filter(|text| !text.is_empty()),
            Err(error) => Some(error),
        },
    }
}

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().unwrap_or(libc::EIO)
}

fn empty_call() -> Option<Errno> {
    // SAFETY: the kernel checks the null pointer.
    let result = unsafe { libc::syscall(libc::SYS_perf_event_open, 0usize, 0, -1, -1, 0usize) };
    (result < 0).then(|| errno(io::Error::last_os_error()))
}

/// Records a pass of a program that ends at once, and returns the warnings.
fn record(cyclemap: &Path, pass: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().map_err(|error| format!("no temporary folder: {error}"))?;
    let mut command = Command::new(cyclemap);
    command.args(["record", "--device", "cpu", "--pass", pass, "-o"]);
    command
        .arg(folder.path())
        .arg("--")
        .arg(cyclemap)
        .arg("--version");
    let printed = trial::run(&mut command, Duration::from_secs(30));
    Ok(printed.map_err(|how| format!("it {how}"))?.stderr)
}
