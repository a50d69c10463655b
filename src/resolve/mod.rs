//! Turns recordings into a profile: finds the code that each observation fell on, and describes
//! that code so that the profile opens anywhere.

pub mod counts;
pub mod cpu_code;
pub mod cpu_timing;
pub mod gpu_code;
pub mod gpu_counters;
pub(crate) mod gpu_run;
mod interpreted;
pub mod names;
pub mod sources;
pub mod watch;

use anyhow::Result;
use itertools::{Itertools, MinMaxResult};

use crate::meter;
use crate::profile::{Profile, Run};
use crate::recording::RunFolder;
use crate::recording::cpu::CpuFrame;
use crate::recording::run::RunFrame;
use crate::warning::Warning;
use cpu_code::CpuCode;
use gpu_code::GpuCode;
use sources::{Mapping, Sources};

/// Resolves runs one after another. Each binary is read once, however many runs used it.
#[derive(Default)]
pub struct Resolver {
    cpu_code: CpuCode,
    gpu_code: GpuCode,
    profile: Profile,
    sources: Sources,
    without_sources: bool,
}

impl Resolver {
    /// A resolver that leaves the text of source files out, if `without_sources`.
    pub fn new(without_sources: bool) -> Self {
        Resolver {
            without_sources,
            ..Resolver::default()
        }
    }

    pub(crate) fn with_source_map(self, map: &[Mapping]) -> Self {
        let sources = Sources::new(map);
        Resolver { sources, ..self }
    }

    /// Adds a run. Returns false, and adds nothing, if that run is here already.
    pub fn add(&mut self, folder: &RunFolder) -> Result<bool> {
        // The CPU's samples are read twice.
        let all = folder
            .entries()?
            .into_iter()
            .chain(folder.files::<CpuFrame>()?);
        let _bytes = meter::start(
            all.flat_map(std::fs::metadata)
                .map(|it| it.len() as usize)
                .sum(),
        );
        let mut warnings = Vec::new();
        let mut run = None::<Run>;
        folder.read(&mut warnings, |_, frame| match (frame, &mut run) {
            (RunFrame::Start(start), _) => run = Some(Run::new(start)),
            (RunFrame::Warning(warning), Some(run)) => run.warnings.push(warning),
            (RunFrame::End(end), Some(run)) => run.end = Some(end),
            (_, None) => {}
        })?;
        let Some(mut run) = run else { return Ok(true) };
        let known = self.profile.runs.get(&run.start.id);
        if known.is_some_and(|known| known.end.is_some() || run.end.is_none()) {
            return Ok(false);
        }
        run.warnings.append(&mut warnings);
        let agents = gpu_run::Agents::read(folder, &mut self.gpu_code, &mut run)?;
        cpu_timing::resolve(folder, &mut self.cpu_code, agents.windows(), &mut run)?;
        let functions = &mut self.profile.functions;
        counts::resolve(folder, &mut self.cpu_code, functions, &mut run)?;
        gpu_run::resolve(agents, &mut self.gpu_code, &mut self.cpu_code, &mut run);
        gpu_counters::resolve(folder, &mut run)?;
        watch::resolve(folder, &mut run)?;
        let stays = run.cpu_timing.iter().flat_map(|it| &it.stays);
        for stacks in stays.map(|it| &it.callers).chain([&run.stacks]) {
            interpreted::describe(stacks, &mut self.profile.functions);
        }
        Ok(self.profile.runs.insert(run.start.id, run).is_none())
    }

    /// Keeps nothing of the last run that counted the CPU but its counts, as a check on the first's.
    pub(crate) fn keep_as_recount(&mut self) {
        let runs = self
            .profile
            .runs
            .values()
            .filter(|it| it.cpu_counts.is_some());
        let ids = runs.map(|it| (it.start.started_unix, it.start.id)).minmax();
        if let MinMaxResult::MinMax((_, first), (_, last)) = ids {
            let recount = self.profile.runs.remove(&last).and_then(|it| it.cpu_counts);
            self.profile
                .runs
                .entry(first)
                .and_modify(|it| it.cpu_recount = recount);
        }
    }

    pub(crate) fn warn(&mut self, warning: Warning) {
        self.profile.warnings.insert(warning);
    }

    /// The profile of the runs added so far.
    pub(crate) fn profile(&mut self) -> &Profile {
        // Counts in the matching calls name every function that matters.
        let mut counts = self.profile.runs.values().flat_map(|run| &run.cpu_counts);
        if let Some(Ok(within)) = self.profile.pattern().map(str::parse)
            && counts.all(|it| it.functions.is_empty())
        {
            self.cpu_code.locate_matches(&within);
        }
        let (mut of_cpu, mut of_gpu) = (Vec::new(), Vec::new());
        let _functions = meter::start(0);
        let (cpu, gpu) = rayon::join(
            || self.cpu_code.describe(&mut of_cpu),
            || self.gpu_code.describe(&mut of_gpu),
        );
        self.profile.functions.extend(cpu.into_iter().chain(gpu));
        self.profile.identify_kernels();
        self.profile
            .warnings
            .extend(of_cpu.into_iter().chain(of_gpu));
        if !self.without_sources {
            self.sources.embed(&mut self.profile);
        }
        &self.profile
    }

    pub fn into_profile(mut self) -> Profile {
        self.profile();
        self.profile
    }
}
