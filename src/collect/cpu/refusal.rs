//! Says why the kernel would not let a program be sampled, and how to change that.

use std::io;

use super::procfs;

const NOT_YOURS: &str =
    "it may belong to another user or be setuid; run cyclemap as its owner or as root";

/// For perf events that fail on cyclemap itself.
pub(crate) fn of_perf_events(error: &io::Error) -> String {
    let paranoid = procfs::number::<i32>("/proc/sys/kernel/perf_event_paranoid");
    let filtered =
        procfs::Status::of(std::process::id()).is_some_and(|it| it.seccomp_filters() > 0);
    let remedy = match (error.raw_os_error(), paranoid) {
        (Some(libc::EACCES), Some(level @ 3..)) => format!(
            "kernel.perf_event_paranoid is {level}; run `sudo sysctl kernel.perf_event_paranoid=2`"
        ),
        _ if filtered => {
            "a seccomp filter is active; give a container `--cap-add PERFMON`".to_owned()
        }
        (_, None) => "this Linux kernel has no perf events".to_owned(),
        (_, Some(level)) => format!("kernel.perf_event_paranoid is {level}; check `ulimit -l` too"),
    };
    format!("Linux's answer to perf_event_open is \"{error}\": {remedy}")
}

/// For perf events that work on cyclemap, and fail on the program.
pub(crate) fn of_session(error: &io::Error) -> String {
    let remedy = match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => NOT_YOURS,
        Some(libc::EMFILE) => {
            "each core needs a descriptor or two, and with `attach` for each thread; raise `ulimit -Hn`"
        }
        Some(libc::ESRCH) => "it has ended",
        _ if error.kind() == io::ErrorKind::OutOfMemory => {
            "locked memory has run out; raise `ulimit -l`"
        }
        _ => "`cyclemap doctor` tells what this machine allows",
    };
    format!("sampling cannot start ({error}): {remedy}")
}

/// For `ptrace`, once perf events have been refused as `first` says.
pub(crate) fn of_tracer(error: &io::Error, first: &str) -> String {
    let cause = match procfs::number::<u32>("/proc/sys/kernel/yama/ptrace_scope") {
        Some(scope @ 1..) => format!("kernel.yama.ptrace_scope is {scope}"),
        _ => format!("the program may be under a debugger, or {NOT_YOURS}"),
    };
    format!("{first}. The fallback, ptrace, failed too ({error}): {cause}")
}
