//! Which processes' results are printed, and where.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::files::Log;
use super::flags::Options;
use crate::profile::gpu_counters::Detail;
use crate::profile::{Exit, Profile, Run};
use crate::views::nvprof::{self, Speaker};

/// The results of a run that has just ended, whose program had the id `pid`.
///
/// Children are shown with `--profile-child-processes`, and also when the program is only a
/// launcher, where nvprof would have shown nothing.
pub(crate) fn live(run: &Run, pid: u32, options: &Options, log: &mut Log) -> Result<()> {
    log.write(pid, |out| warnings(out, run, Speaker(Some(pid))))?;
    let mut processes: Vec<_> = nvprof::processes(run).into_iter().enumerate().collect();
    processes.sort_by_key(|(_, process)| (process.pid != pid, process.pid));
    let all = processes.len();
    if !options.children && processes.iter().any(|(_, process)| process.pid == pid) {
        processes.retain(|(_, process)| process.pid == pid);
    }
    if all == 0 && run.warnings.is_empty() {
        let text = "No CUDA application was profiled, exiting. If it has a GPU to use, \
                    `cyclemap doctor` says what is wrong.";
        log.write(pid, |out| Speaker(None).warn(out, text))?;
    } else if let left_out @ 1.. = all - processes.len() {
        let text = format!(
            "{left_out} child process(es) used CUDA too; add --profile-child-processes to see them."
        );
        log.write(pid, |out| Speaker(Some(pid)).warn(out, &text))?;
    }
    for (index, process) in processes {
        let has_own_log = log.is_per_process();
        log.write(process.pid, |out| {
            let speaker = Speaker(Some(process.pid));
            if process.pid != pid {
                nvprof::announce(out, process)?;
            }
            if process.pid != pid && has_own_log {
                warnings(out, run, speaker)?;
            }
            if options.layout.has_summary() || options.layout.has_trace() {
                nvprof::results(out, run, index, speaker, &options.layout)?;
            }
            Ok(())
        })?;
    }
    log.write(pid, |out| ending(out, run))
}

/// The results that a profile holds, as `-i` prints them.
pub(crate) fn imported(profile: &Profile, options: &Options, log: &mut Log) -> Result<()> {
    let mut runs = Vec::from_iter(profile.runs.values());
    runs.retain(|run| run.gpu_counters.iter().all(|it| !it.scopes.is_empty()));
    runs.retain(|run| !nvprof::processes(run).is_empty());
    ensure!(
        !runs.is_empty(),
        "it does not come from `nvprof -o`; use `cyclemap report`"
    );
    let layout = &options.layout;
    for run in runs {
        let (gpu, api) = run
            .gpu_trace
            .as_ref()
            .map_or((Detail::Each, Detail::Off), |it| (it.gpu, it.api));
        ensure!(
            gpu == Detail::Each || !layout.gpu_trace,
            "it was recorded without GPU activities"
        );
        ensure!(
            api == Detail::Each || !layout.api_trace,
            "it was recorded without API calls"
        );
        let processes = nvprof::processes(run);
        for (index, process) in processes.iter().enumerate() {
            let speaker = Speaker((processes.len() > 1).then_some(process.pid));
            log.write(process.pid, |out| {
                warnings(out, run, speaker)?;
                nvprof::results(out, run, index, speaker, layout)
            })?;
        }
    }
    Ok(())
}

fn warnings(out: &mut dyn Write, run: &Run, speaker: Speaker) -> io::Result<()> {
    let messages = BTreeSet::from_iter(run.warnings.iter().map(|it| &it.message));
    messages.iter().try_for_each(|it| speaker.warn(out, it))
}

fn ending(out: &mut dyn Write, run: &Run) -> io::Result<()> {
    let text = match run.end.as_ref().map(|end| end.exit) {
        Some(Exit::Code(code @ 1..)) => format!("Error: Application returned non-zero code {code}"),
        Some(Exit::Signal(signal)) => format!("Error: Application received signal {signal}"),
        _ => return Ok(()),
    };
    Speaker(None).say(out, &text)
}
