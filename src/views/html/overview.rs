//! What the page says first: the totals, the kernels, and where to look.

use serde::Serialize;

use super::data::{FunctionIndex, SHORT_NAME, Target};
use super::tables::{place, source_text};
use crate::estimate::diff::Measure;
use crate::estimate::gpu::Kernel;
use crate::estimate::{Analysis, By, Row};
use crate::profile::{Device, Pass};
use crate::views::annotate::listing::{SourceLines, remark};
use crate::views::columns::{Column, weight};
use crate::views::format::{self, Unit, plural};
use crate::views::report::text::several_jobs;
use crate::views::{findings, gpu_summary, stays, totals};

const MAX_KERNELS: usize = 10;
/// A line with less of the time than this is no finding.
const MIN_SHARE: f64 = 0.01;

#[derive(Serialize)]
pub(crate) struct Fact {
    label: &'static str,
    value: String,
    note: String,
}

#[derive(Serialize)]
pub struct Finding {
    text: String,
    remedy: Option<String>,
    source: Option<String>,
    place: String,
    share: f64,
    target: Option<Target>,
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
                Measure::Cpu => "user and system, of all threads",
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

pub fn kernels(kernels: &[Kernel], index: &FunctionIndex) -> Vec<KernelCard> {
    Vec::from_iter(kernels.iter().take(MAX_KERNELS).map(|kernel| KernelCard {
        name: gpu_summary::name(&kernel.name, kernel.variant.as_deref(), SHORT_NAME),
        notes: gpu_summary::heading(kernel),
        target: index.get(kernel.function).map(|at| Target::new(at, None)),
    }))
}

/// What one device's estimator has found, and then the hottest of its `lines`.
pub fn findings(
    analysis: &Analysis,
    device: Device,
    lines: &[Row],
    total: f64,
    index: &FunctionIndex,
    sources: &SourceLines,
) -> Vec<Finding> {
    let model = &analysis.cpu;
    let is_outside = device == Device::Cpu && model.is_mostly_outside();
    let total = if is_outside { model.whole_ns() } else { total };
    let mut diagnosed = analysis.findings();
    diagnosed.retain(|found| found.device == device && found.is_notable());
    let mut findings = Vec::from_iter(diagnosed.iter().take(findings::SHOWN).map(|found| {
        let place = found.place.position();
        Finding {
            text: findings::cause(found),
            remedy: Some(findings::remedy(found)),
            source: place
                .and_then(|place| sources.text(place))
                .map(|text| text.trim().into()),
            place: String::new(),
            share: found.worth_ns() / total,
            target: index
                .get(found.id)
                .map(|at| Target::new(at, found.place.address)),
        }
    }));
    let is_new = |row: &&Row| {
        let mut places = diagnosed.iter().map(|found| found.place.position());
        weight(row) > MIN_SHARE * total
            && !row.costs.gpu.has_lost()
            && !places.any(|it| it.is_some() && it == row.position())
    };
    let diagnoses = findings.len();
    let outside =
        is_outside.then(|| stays::notable(model.stay_rows(), model.user_ns(), findings::SHOWN));
    findings.extend(outside.iter().flatten().map(|row| {
        Finding {
            text: stays::phrase(row),
            remedy: None,
            source: (row.position().and_then(|it| sources.text(it))).map(|text| text.trim().into()),
            place: stays::place(row),
            share: row.weight_ns / total,
            target: row
                .site
                .and_then(|it| index.get(it.function))
                .map(|function| Target {
                    file: row.file.clone(),
                    line: row.line,
                    ..Target::new(function, None)
                }),
        }
    }));
    let hottest = lines.iter().filter(is_new).take(findings::SHOWN);
    findings.extend(hottest.map(|row| {
        let (by, row) = narrowed(analysis, row);
        let label = || gpu_summary::label(&row, SHORT_NAME);
        let source = source_text(&row, sources).or(row.text().map(Into::into));
        Finding {
            text: describe(&row),
            remedy: None,
            source: source.or_else(|| Some(label())),
            place: place(&row, by),
            share: weight(&row) / total,
            target: Some(index.target(&row)),
        }
    }));
    findings[diagnoses..].sort_by(|a, b| b.share.total_cmp(&a.share));
    findings.truncate(findings::SHOWN);
    findings
}

/// A line's row, or for code without lines, that of its hottest instruction if it is known.
fn narrowed<'p>(analysis: &Analysis<'p>, line: &Row<'p>) -> (By, Row<'p>) {
    if line.position().is_some() {
        return (By::Line, line.clone());
    }
    let mut instructions = analysis.rows_of(line.id, By::Instruction).into_iter();
    match instructions.find(|row| row.position().is_none() && row.text().is_some()) {
        Some(row) => (By::Instruction, row),
        None => (By::Function, line.clone()),
    }
}

fn describe(row: &Row) -> String {
    let device = row.function.device;
    let part = |column: Column| {
        let text = column.brief(row)?;
        Some(match column {
            Column::Time => text,
            _ => format!("{text} {}", column.heading(device, By::Line)),
        })
    };
    let columns = [Column::Time, Column::Executions, Column::Cycles];
    Vec::from_iter(columns.into_iter().filter_map(part).chain(remark(row))).join(" · ")
}
