//! The rows of an annotated function, before they are fitted to the screen.

use std::collections::HashMap;

use super::folding::{self, step_weight};
use super::listing::{Listing, Position, SourceLines, Step, remark};
use crate::estimate::Row;
use crate::views::columns::{Column, awaited, weight_with_callees};
use crate::views::compute;
use crate::views::format::{self, file_name, plural};
use crate::views::table::Label;

/// Deeper loops get no more bars in the margin.
const MAX_DEPTH: u32 = 6;
/// The source of a function is shown whole if no more of its lines ran.
const SHORT_FUNCTION: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Source,
    Instruction,
    Loop,
    /// Says what is left out, or which file follows.
    Aside,
}

pub(crate) struct Entry<'l, 'p> {
    pub kind: Kind,
    pub row: Option<&'l Row<'p>>,
    /// A source line's has its place for a name.
    pub label: Label,
}

/// Instructions in the order of their addresses, each under its source line. A line that the
/// compiler scattered has its figures where its hottest instruction is.
pub(crate) fn interleaved<'l, 'p>(
    listing: &'l Listing<'p>,
    sources: &SourceLines,
    all: bool,
) -> Vec<Entry<'l, 'p>> {
    let shown = if all {
        vec![true; listing.steps.len()]
    } else {
        folding::shown(listing)
    };
    let steps: Vec<(&Step, bool)> = listing.steps.iter().zip(shown).collect();
    let hottest = hottest_of_lines(&steps);
    let total = listing.steps.iter().map(step_weight).sum();
    let mut entries = Vec::new();
    let same_passage = |a: &(&Step, bool), b: &(&Step, bool)| match (a.1, b.1) {
        (true, true) => a.0.position == b.0.position && b.0.starts_loop.is_none(),
        (a, b) => a == b,
    };
    for passage in steps.chunk_by(same_passage) {
        let (first, is_shown) = passage[0];
        let steps = || passage.iter().map(|&(step, _)| step);
        if !is_shown {
            entries.push(fold(&Vec::from_iter(steps()), total));
            continue;
        }
        if let Some(row) = &first.starts_loop {
            entries.push(loop_start(row, first.depth));
        }
        if let Some(position) = first.position {
            let is_home = steps().any(|step| std::ptr::eq(step, hottest[&position]));
            let text = sources.text(position).unwrap_or_default();
            let (file, line) = (file_name(position.0), position.1);
            entries.push(Entry {
                kind: Kind::Source,
                row: listing.lines.get(&position).filter(|_| is_home),
                label: Label {
                    source: Some(text.trim().to_owned()),
                    ..format!("{}{file}:{line}", margin(first.depth)).into()
                },
            });
        }
        entries.extend(steps().map(instruction));
    }
    entries
}

fn hottest_of_lines<'l, 'p>(steps: &[(&'l Step<'p>, bool)]) -> HashMap<Position<'p>, &'l Step<'p>> {
    let heat = |step: &Step| {
        let executions = step.row.as_ref().and_then(|row| row.costs.executions);
        (
            step.row.as_ref().map_or(0.0, weight_with_callees),
            executions,
        )
    };
    let mut hottest = HashMap::<Position, &Step>::new();
    for &(step, _) in steps.iter().filter(|(_, shown)| *shown) {
        if let Some(position) = step.position {
            let best = hottest.entry(position).or_insert(step);
            if heat(step) > heat(best) {
                *best = step;
            }
        }
    }
    hottest
}

fn margin(depth: u32) -> String {
    "│ ".repeat(depth.min(MAX_DEPTH) as usize)
}

fn loop_start<'l, 'p>(row: &'l Row<'p>, depth: u32) -> Entry<'l, 'p> {
    let mut text = format!("{}╭ loop", margin(depth.saturating_sub(1)));
    if let Some(trips) = Column::Trips.brief(row) {
        text += &format!(" of {trips} trips");
    }
    let is_partial = row.shape.is_some_and(|shape| shape.without_calls);
    let calls = is_partial.then(|| "without its calls".to_owned());
    let more = [
        calls,
        compute::least_cycles(row),
        compute::source_iterations(row),
    ];
    let more = itertools::join(more.into_iter().flatten(), ", ");
    Entry {
        kind: Kind::Loop,
        row: Some(row),
        label: Label {
            name: text,
            source: (!more.is_empty()).then(|| format!("({more})")),
            notes: Vec::new(),
        },
    }
}

fn instruction<'l, 'p>(step: &'l Step<'p>) -> Entry<'l, 'p> {
    let row = step.row.as_ref();
    let cause = row
        .and_then(awaited)
        .map(|cause| format!("waits for {:x}", cause.0));
    let remarks = Vec::from_iter(row.and_then(remark).into_iter().chain(cause));
    let (margin, address) = (margin(step.depth), step.instruction.address.0);
    let mut text = format!("{margin}  {address:4x}  {}", step.text);
    if !remarks.is_empty() {
        text += &format!("  # {}", remarks.join("; "));
    }
    Entry {
        kind: Kind::Instruction,
        row,
        label: text.into(),
    }
}

fn fold<'l, 'p>(steps: &[&Step], total: f64) -> Entry<'l, 'p> {
    let depth = steps.iter().map(|step| step.depth).min();
    let mut text = format!(
        "{}⋯ {}",
        margin(depth.unwrap_or(0)),
        plural(steps.len(), "instruction")
    );
    let folded: f64 = steps.iter().copied().map(step_weight).sum();
    if folded > 0.0 {
        text += &format!(", {}", format::share(Some(folded), total));
    }
    aside(text)
}

fn aside<'l, 'p>(text: String) -> Entry<'l, 'p> {
    Entry {
        kind: Kind::Aside,
        row: None,
        label: text.into(),
    }
}

/// The source alone, file by file and in its own order.
pub(crate) fn source_only<'l, 'p>(
    listing: &'l Listing<'p>,
    sources: &SourceLines,
    all: bool,
) -> Vec<Entry<'l, 'p>> {
    let total: f64 = listing.lines.values().map(weight_with_callees).sum();
    let hottest = listing
        .lines
        .values()
        .map(weight_with_callees)
        .fold(0.0, f64::max);
    let threshold = if all || listing.lines.len() <= SHORT_FUNCTION {
        0.0
    } else {
        (folding::HOT * total).min(hottest / 2.0)
    };
    let mut entries = Vec::new();
    for file in listing.files() {
        let own = listing.lines.range((file, 0)..=(file, u32::MAX));
        let hot = own.filter(|(_, row)| {
            weight_with_callees(row) >= threshold || row.costs.gpu.kernel_ns.is_some()
        });
        let mut previous = None;
        for line in sources.with_context(file, hot.map(|(&(_, line), _)| line)) {
            match previous.replace(line) {
                None => entries.push(aside(file.to_owned())),
                Some(previous) if previous + 1 < line => entries.push(aside("   ⋯".to_owned())),
                Some(_) => {}
            }
            let text = sources.text((file, line)).unwrap_or_default();
            let row = listing.lines.get(&(file, line));
            entries.push(Entry {
                kind: Kind::Source,
                row,
                label: Label {
                    source: Some(text.replace('\t', "    ")),
                    name: format!("{line:4}"),
                    notes: Vec::from_iter(
                        row.and_then(compute::whole_line)
                            .map(|it| format!("[{it}]")),
                    ),
                },
            });
        }
    }
    entries
}
