//! The words beside and under a row: why it costs what it does, and a kernel's heading.

use itertools::Itertools;

use super::Report;
use crate::estimate::finding::Finding;
use crate::estimate::gpu::Kernel;
use crate::estimate::{Analysis, By, CostModel, Row};
use crate::profile::Device;
use crate::views::columns::awaited;
use crate::views::format::{plural, share, short_position};
use crate::views::{compute, findings, gpu_summary};
use crate::warning::Warning;

const NOTABLE_SHARE: f64 = 0.01;
const NAME_WIDTH: usize = 60;

/// How many of a table's hottest rows get lines under them.
#[derive(Clone, Copy)]
pub(crate) struct Detail {
    /// For their source, if it would be cut.
    pub sources: usize,
    /// For how a kernel ran: one line, or all that is known.
    pub gists: usize,
    pub headings: usize,
}

/// What to say after a row's name.
pub(crate) fn remarks(row: &Row) -> impl Iterator<Item = String> + use<> {
    let notes = match row.function.device {
        Device::Cpu => [compute::note(row), pacing(row)],
        Device::Gpu => [gpu_summary::remark(row), cause(row)],
    };
    notes.into_iter().flatten()
}

/// In a timed profile, other notes say more.
fn pacing(row: &Row) -> Option<String> {
    let paced = row.costs.cpu.speed_dependent_instructions?;
    let is_mostly = paced > row.costs.instructions? / 2 && row.costs.time_ns.is_none();
    is_mostly.then(|| "depends on speed".to_owned())
}

/// Where the warps that wait at this row are held up, if that is mostly one other place.
fn cause(row: &Row) -> Option<String> {
    let cause = awaited(row)?;
    let frame = row.function.shown_frame(row.function.instruction(cause)?);
    match frame.and_then(|frame| frame.position()) {
        Some(it) if row.by != By::Instruction => Some(format!("waits for {}", short_position(it))),
        _ => Some(format!("waits for {:#x}", cause.0)),
    }
}

/// The lines under a kernel's own row, which is at an `index` among the kernels.
pub(crate) fn under(row: &Row, index: usize, kernels: &[Kernel], detail: Detail) -> Vec<String> {
    let is_whole = row.by == By::Function && row.inlined.is_none();
    let own = kernels
        .iter()
        .filter(|it| is_whole && it.function == row.id);
    match index {
        _ if index < detail.headings => own.flat_map(gpu_summary::heading).collect(),
        _ if index < detail.gists => own.map(gpu_summary::gist).collect(),
        _ => Vec::new(),
    }
}

/// Says how much of the kernels' time no line or instruction can be given.
pub fn unsampled(functions: &[Row], report: &Report) -> Option<String> {
    let is_unsampled = |row: &&Row| row.costs.gpu.duration_ns.is_some() && row.costs.samples == 0;
    let unsampled = functions.iter().filter(is_unsampled);
    let unsampled =
        Vec::from_iter(unsampled.filter(|row| report.filter.accepts_name(&row.function.label())));
    let ns: f64 = unsampled.iter().map(|row| row.spent_ns()).sum();
    let (longest, total_ns) = (unsampled.first()?, Row::total_ns(functions));
    (ns >= NOTABLE_SHARE * total_ns).then(|| {
        format!(
            "{} of the duration is in {} without samples, such as {}; see --by function",
            share(Some(ns), total_ns),
            plural(unsampled.len(), "kernel"),
            gpu_summary::label(longest, NAME_WIDTH)
        )
    })
}

/// The findings to show, the most worth first.
pub(super) fn findings(report: &Report) -> Vec<Finding> {
    let mut found = report.analysis.findings();
    found.retain(|it| match report.filter.is_set() {
        true => report.filter.accepts_name(&it.function) && !it.has_lost(),
        false => it.is_notable(),
    });
    distinct(found)
}

/// The first few. One remedy often mends several instructions of a function without lines.
pub(crate) fn distinct(found: Vec<Finding>) -> Vec<Finding> {
    let distinct = (found.into_iter()).unique_by(|it| (it.id, it.place.line, it.advice.clone()));
    distinct.take(findings::SHOWN).collect()
}

/// Where no library's lines are shown, none is missed.
pub(crate) fn warnings(analysis: &Analysis, hides_library_lines: bool) -> Vec<Warning> {
    let mut warnings = analysis.warnings();
    if hides_library_lines {
        let of_cpu = analysis.cpu.warnings();
        warnings.retain(|it| it.code != "no-line-info" || !of_cpu.contains(it));
    }
    warnings
}
