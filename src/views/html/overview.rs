//! What the page says first: the totals and the kernels.

use serde::Serialize;

use super::data::SHORT_NAME;
use super::functions::{FunctionIndex, Target};
use crate::estimate::diff::Measure;
use crate::estimate::gpu::Kernel;
use crate::estimate::{Analysis, Row};
use crate::profile::{Device, Pass};
use crate::views::format::{self, Unit, plural};
use crate::views::report::text::several_jobs;
use crate::views::{gpu_summary, totals};

const MAX_KERNELS: usize = 10;

#[derive(Serialize)]
pub(crate) struct Fact {
    label: &'static str,
    value: String,
    note: String,
}

#[derive(Serialize)]
pub(crate) struct KernelCard {
    name: String,
    notes: Vec<String>,
    target: Option<Target>,
}

pub(crate) fn facts(analysis: &Analysis, functions: &[Row]) -> Vec<Fact> {
    let time = |measure: Measure| {
        Some(Fact {
            label: measure.into(),
            value: Unit::Auto.time(Some(analysis.total(measure, functions)?)),
            note: match measure {
                Measure::Cpu if analysis.profile.pattern().is_some() => {
                    "user, in the matching calls"
                }
                Measure::Cpu => "user and system, of all threads, less sampling's interrupts",
                Measure::Kernel => "the sum over all launches",
                Measure::Wall => "from start to exit",
            }
            .to_owned(),
        })
    };
    let instructions = |(device, label)| {
        let total = analysis.instructions(device, functions);
        let cpi = total
            .cpi
            .map(|it| format!(", CPI {}", format::estimate(Some(it))));
        Some(Fact {
            label,
            value: format::brief_count(total.instructions, total.exact),
            note: format!("{}{}", totals::basis(&total)?, cpi.unwrap_or_default()),
        })
    };
    let counts = [
        (Device::Gpu, "warp instructions"),
        (Device::Cpu, "instructions"),
    ];
    let times = Measure::ALL.into_iter().filter_map(time);
    let counts = counts.into_iter().filter_map(instructions);
    times.chain(counts).chain(measurement(analysis)).collect()
}

fn measurement(analysis: &Analysis) -> Option<Fact> {
    let job = analysis.jobs.first()?;
    let run = job.runs.first()?;
    let gpu = run.gpu_timing.as_ref().and_then(|it| it.devices.first());
    let mut value = match job.count(Pass::Time) {
        0 => "no timing run".to_owned(),
        runs => plural(runs, "timing run"),
    };
    value.extend(several_jobs(analysis).map(|jobs| format!(", {jobs}")));
    Some(Fact {
        label: "measured in",
        value,
        note: gpu.map_or(&run.start.processor, |gpu| &gpu.name).clone(),
    })
}

pub(super) fn kernels(kernels: &[Kernel], index: &FunctionIndex) -> Vec<KernelCard> {
    Vec::from_iter(kernels.iter().take(MAX_KERNELS).map(|kernel| KernelCard {
        name: gpu_summary::name(&kernel.name, kernel.variant.as_deref(), SHORT_NAME),
        notes: gpu_summary::heading(kernel),
        target: index.get(kernel.function).map(|at| Target::new(at, None)),
    }))
}
