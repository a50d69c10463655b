//! Turns the agent's frames into samples, counts and launches.

mod host_stacks;
mod inductor;
mod load;
mod process;
mod silence;
mod union;
mod warning;
mod windows;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use super::cpu_code::CpuCode;
use super::gpu_code::GpuCode;
use crate::profile::{Pass, Run};
use crate::recording::RunFolder;
use crate::recording::gpu::AgentWarning;
use crate::units::Nanos;
use crate::warning::Warning;
use process::Process;
use union::Union;
use warning::GpuRunWarning;

/// What the agents of a run wrote.
pub struct Agents {
    warnings: BTreeMap<String, Warning>,
    processes: BTreeMap<usize, Process>,
}

impl Agents {
    pub fn read(folder: &RunFolder, code: &mut GpuCode, run: &mut Run) -> Result<Self> {
        // Each process warns for itself, and mostly all say the same.
        let mut warnings = BTreeMap::new();
        folder.read(&mut run.warnings, |_, AgentWarning(warning)| {
            warnings.entry(warning.code.clone()).or_insert(warning);
        })?;
        let mut processes = BTreeMap::<usize, Process>::new();
        folder.read(&mut run.warnings, |file, frame| {
            processes.entry(file).or_default().add(frame, code)
        })?;
        Ok(Agents {
            warnings,
            processes,
        })
    }

    /// When windows were open, on `CLOCK_MONOTONIC`.
    pub fn windows(&self) -> Vec<Range<Nanos>> {
        let pauses = self.processes.values().flat_map(|it| &it.observed.pauses);
        let windows = pauses.filter(|it| it.is_window());
        windows.map(|it| it.from..it.to).collect()
    }
}

pub fn resolve(agents: Agents, code: &mut GpuCode, host: &mut CpuCode, run: &mut Run) {
    let (from_agents, processes) = (agents.warnings, agents.processes);
    let mut union = Union::default();
    for process in processes.values() {
        let origins = host_stacks::resolve(process, host, run);
        union.add(
            (process, &process.observed),
            code,
            &mut run.stacks,
            &origins,
            run.start.started_monotonic,
        );
    }
    let mut warnings = Vec::new();
    let unfinished = processes
        .values()
        .filter(|process| !process.finished)
        .count();
    if unfinished > 0 {
        warnings.push(GpuRunWarning::TailLost(unfinished));
    } else if !processes.is_empty() && !union.has_launches() && from_agents.is_empty() {
        warnings.push(GpuRunWarning::NothingSelected);
    }
    match run.start.pass {
        // A fault takes the launches' records with it, and leaves their samples.
        _ if !union.has_launches() && !union.has_samples() => {}
        Pass::Time => run.gpu_timing = Some(union.into_timing(&mut warnings)),
        Pass::Count => run.gpu_counts = Some(union.into_counts()),
        _ => {}
    }
    if let Some(timing) = &mut run.gpu_timing {
        let is_explained = !from_agents.is_empty() || !warnings.is_empty();
        if !is_explained && silence::is_total(timing) {
            warnings.push(GpuRunWarning::Silent);
        }
        let passed_over = silence::mark_kernels(timing);
        warnings
            .extend((!passed_over.is_empty()).then_some(GpuRunWarning::SilentKernels(passed_over)));
    }
    run.warnings.extend(from_agents.into_values());
    run.warnings.extend(warnings.into_iter().map(Into::into));
}
