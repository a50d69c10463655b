//! Questions about this machine: what it can measure, and which counters it has.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};

use super::UsageError;
use crate::catalog::chips::{Chip, Profiling};
use crate::catalog::explain::{self, Counters, Gpu, Hardware, Match};
use crate::catalog::{Kind, Metric};
use crate::collect::cupti_host::{self, Host, Profiler};
use crate::collect::watch::plan::CpuPlan;
use crate::collect::{Program, doctor};
use crate::recording::probes::Probes;
use crate::resolve::gpu_code::nvdisasm_candidates;
use crate::views::metrics::{Answer, Choice};
use crate::views::nvprof::query::Offer;

pub use crate::collect::host::name as host_name;
pub(crate) use doctor::gpu::{PROBE_OPTION, probe_here as probe_gpu};

/// Stands in where there is no GPU and none is named.
const EXAMPLE_CHIP: &str = "GH100";

pub fn probe() -> Result<Probes> {
    let cyclemap = own_executable()?;
    let disassemblers = nvdisasm_candidates(std::slice::from_ref(&cyclemap));
    Ok(doctor::probe(&cyclemap, &disassemblers))
}

pub(super) fn own_executable() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find cyclemap's own file; is /proc mounted?")
}

pub(crate) fn can_run(command: &[OsString]) -> bool {
    Program::find(command).is_ok()
}

/// nvprof's names that each `chosen` device has, or all of them where no device can be asked.
pub(crate) fn offers(kind: Kind, chosen: Option<&[u32]>) -> Result<Vec<Offer>> {
    let names = || Metric::legacy().iter().filter(move |it| it.kind == kind);
    let Ok(gpus) = cupti_host::local_gpus() else {
        let heading = "Any device (none can be asked here)".to_owned();
        let names = names().collect();
        return Ok(vec![Offer { heading, names }]);
    };
    let mut offers = Vec::new();
    for (device, (product, chip)) in (0..).zip(gpus) {
        if chosen.is_none_or(|chosen| chosen.contains(&device)) {
            let host = Host::new(Profiler::Ranges, &chip, &[])?;
            let has = |it: &&Metric| it.formula(|name| host.properties(name).is_ok()).is_some();
            let heading = format!("Device {device} ({product})");
            let names = names().filter(has).collect();
            offers.push(Offer { heading, names });
        }
    }
    ensure!(
        !offers.is_empty(),
        "--devices names no device; `nvidia-smi -L` lists them"
    );
    Ok(offers)
}

/// What a name, or words to search for, mean on the `named` chip or on this machine's.
pub fn explain(query: String, named: Option<&str>) -> Result<Answer> {
    let chip = choose_chip(named)?;
    let is_too_old = chip
        .as_ref()
        .is_some_and(|(chip, _)| !chip.supports(Profiling::Counters));
    let counters = (!is_too_old).then(|| ChipCounters::of(chip.as_ref().map(|(chip, _)| chip)));
    let hardware = Hardware {
        gpu: match &counters {
            None => Gpu::TooOld,
            Some(Ok(counters)) => Gpu::Known(counters),
            Some(Err(_)) => Gpu::Unknown,
        },
        cpu_counts: &|name| CpuPlan::new(&[name]).is_ok(),
    };
    let (found_by, entries) = explain::explain(&query, &hardware);
    ensure!(
        found_by == Match::Exact
            || named.is_some()
            || !entries.is_empty()
            || Chip::find(&query).is_err(),
        "{query:?} is a GPU, not a counter; run: cyclemap metrics --chip {query:?}"
    );
    ensure!(
        !entries.is_empty(),
        "nothing is called {query:?} or anything like it; `cyclemap metrics` lists the names"
    );
    let without_cupti = counters.and_then(Result::err).map(|it| it.to_string());
    Ok(Answer {
        query,
        chip,
        found_by,
        entries,
        without_cupti,
    })
}

fn choose_chip(name: Option<&str>) -> Result<Option<(Chip, Choice)>> {
    if let Some(name) = name {
        let chip = Chip::find(name).map_err(|error| UsageError(error.to_string()))?;
        return Ok(Some((chip, Choice::Named)));
    }
    let (name, choice) = match cupti_host::local_chip() {
        Ok(name) => (name, Choice::Local),
        Err(_) if cupti_host::load().is_ok() => (EXAMPLE_CHIP.to_owned(), Choice::Example),
        Err(_) => return Ok(None),
    };
    Ok(Chip::find(&name).ok().map(|chip| (chip, choice)))
}

struct ChipCounters {
    ranges: Host,
    /// `None` for a chip without PM sampling.
    sampling: Option<Host>,
    bases: Vec<String>,
}

impl ChipCounters {
    /// Without a `chip`, this machine's, which the built-in table may not know yet.
    fn of(chip: Option<&Chip>) -> Result<Self> {
        cupti_host::load()?;
        let name = chip.map_or_else(cupti_host::local_chip, |chip| Ok(chip.name.to_owned()))?;
        let ranges = Host::new(Profiler::Ranges, &name, &[]);
        let ranges = ranges.map_err(|_| {
            anyhow!("This one does not describe {name}; set CYCLEMAP_CUPTI to another")
        })?;
        let can_sample = chip.is_none_or(|chip| chip.supports(Profiling::PmSampling));
        Ok(ChipCounters {
            sampling: Host::new(Profiler::PmSampling, &name, &[])
                .ok()
                .filter(|_| can_sample),
            bases: ranges
                .base_metrics()?
                .into_iter()
                .map(|(base, _)| base)
                .collect(),
            ranges,
        })
    }
}

impl Counters for ChipCounters {
    fn bases(&self) -> &[String] {
        &self.bases
    }

    fn describe(&self, counter: &str) -> Option<(String, String)> {
        let properties = self.ranges.properties(counter).ok()?;
        Some((properties.description, properties.unit))
    }

    fn passes(&self, counters: &[&str]) -> Option<usize> {
        let has = |counter: &&str| self.ranges.accepts(counter);
        self.ranges
            .passes(counters)
            .ok()
            .filter(|_| counters.iter().all(has))
    }

    fn can_sample(&self, counters: &[&str]) -> bool {
        self.sampling.as_ref().is_some_and(|host| {
            counters.iter().all(|counter| host.accepts(counter)) && host.passes(counters) == Ok(1)
        })
    }
}
