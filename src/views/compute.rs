//! What bounds a CPU's loops and lines, in words.

use super::format::{Unit, brief_count, brief_estimate, percent, significant};
use crate::estimate::Row;
use crate::estimate::cpu::ComputeFinding;
use crate::estimate::finding::Finding;
use crate::text::first_few;

pub(super) fn cause(finding: &Finding, cause: &ComputeFinding) -> String {
    let measured = match cause {
        ComputeFinding::DependencyChain {
            cycles,
            chain_cycles,
            issue_cycles,
            links,
        } => format!(
            "each iteration waits for the last, through {}: that chain takes {} of its {} cycles, \
             and its instructions need {}",
            first_few(links.iter(), 4),
            brief(chain_cycles.min(*cycles)),
            brief(*cycles),
            brief(*issue_cycles),
        ),
        ComputeFinding::SlowInstruction {
            instruction,
            executions,
            cycles,
        } => format!(
            "{instruction} takes {} cycles, {} times",
            brief(*cycles),
            brief_count(Some(*executions), true)
        ),
    };
    format!("{measured}; {} of the run", percent(finding.share))
}

/// The words for beside a CPU's row, if there is something to say.
pub(super) fn note(row: &Row) -> Option<String> {
    let cpu = &row.costs.cpu;
    let rare = cpu.rare_part.as_ref().map(|it| {
        format!(
            "{} of it is {} × {} cycles",
            percent(it.share),
            brief_count(Some(it.executions), row.costs.exact),
            brief_estimate(it.cycles_per_execution)
        )
    });
    let notes = Vec::from_iter(
        [whole_line(row), rare, cpu.note(), source_iterations(row)]
            .into_iter()
            .flatten(),
    );
    (!notes.is_empty()).then(|| notes.join(", "))
}

pub(super) fn whole_line(row: &Row) -> Option<String> {
    let time = Unit::Auto.duration(row.costs.cpu.whole_line_ns?);
    Some(format!("{time} in all functions"))
}

pub(super) fn source_iterations(row: &Row) -> Option<String> {
    let iterations = row.costs.cpu.source_iterations?;
    let cycles = brief_estimate(row.cycles_per_source_iteration()?);
    Some(format!("{iterations} source iterations of {cycles} cycles"))
}

/// Such as `at least 12 cycles by its chain and 2.5 by its instructions`.
pub(super) fn least_cycles(row: &Row) -> Option<String> {
    let least = row.shape?.least_cycles?;
    let both = [(least.chain, "chain"), (least.instructions, "instructions")];
    let mut known = both.into_iter().filter_map(|it| Some((brief(it.0?), it.1)));
    let (cycles, by) = known.next()?;
    let plural = if cycles == "1" { "" } else { "s" };
    let more = known.map(|(cycles, by)| format!(" and {cycles} by its {by}"));
    Some(format!("at least {cycles} cycle{plural} by its {by}") + &String::from_iter(more))
}

fn brief(cycles: f64) -> String {
    let text = significant(cycles, if cycles < 100.0 { 2 } else { 3 });
    text.trim_end_matches(".0").to_owned()
}
