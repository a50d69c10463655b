//! One function's source and instructions, as the page's code view takes them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::data::{Material, SHORT_NAME, hexadecimal};
use super::spots::Advice;
use super::tables::{Cells, Columns, Heading};
use crate::estimate::finding::Finding;
use crate::estimate::gpu::Link;
use crate::estimate::{By, Row};
use crate::profile::Function;
use crate::views::annotate::listing::{Listing, Step, summary};
use crate::views::columns::{Column, awaited, stalls};
use crate::views::format::{short_name, short_position};
use crate::views::gpu_summary;
use crate::views::report::notes::remarks;
use crate::views::report::text::legend_of;

#[derive(Serialize)]
pub struct Code {
    summary: String,
    /// A kernel's heading.
    notes: Vec<String>,
    findings: Vec<Found>,
    columns: Vec<Heading>,
    files: Vec<File>,
    lines: Vec<Line>,
    instructions: Vec<Instruction>,
    /// What each reason for a stall means.
    reasons: BTreeMap<String, String>,
    legend: String,
}

/// A finding, and where it is unless it is about the whole function.
#[derive(Serialize)]
struct Found {
    #[serde(flatten)]
    advice: Advice,
    line: Option<usize>,
    address: Option<String>,
}

#[derive(Serialize)]
struct File {
    path: String,
    note: Option<&'static str>,
}

#[derive(Serialize)]
struct Line {
    file: usize,
    number: u32,
    text: String,
    #[serde(flatten)]
    costs: Costed,
}

#[derive(Serialize)]
struct Instruction {
    address: String,
    text: String,
    line: Option<usize>,
    depth: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    jumps_to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    starts_loop: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    #[serde(flatten)]
    costs: Costed,
}

#[derive(Default, Serialize)]
struct Costed {
    cells: Option<Cells>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stalls: Vec<(String, f32)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remarks: Vec<String>,
    /// For the details only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waits_for: Vec<Relative>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holds_up: Vec<Relative>,
}

#[derive(Serialize)]
struct Relative {
    address: String,
    share: f32,
}

pub(super) fn listing(material: &Material, function: &Row) -> Code {
    let (listing, sources) = (Listing::new(material.analysis, function), &material.sources);
    let device = function.function.device;
    let rows = listing.steps.iter().filter_map(|step| step.row.as_ref());
    let rows = rows.chain(listing.lines.values());
    // The page draws all of a row's stalls.
    let columns = Columns::of(device, rows.clone(), listing.whole).without(&[Column::Stall]);

    let (paths, mut lines, mut indices) = (listing.files(), Vec::new(), HashMap::new());
    for (file, &path) in paths.iter().enumerate() {
        let own = listing.positions().filter(|position| position.0 == path);
        for number in sources.with_context(path, own.map(|position| position.1)) {
            let text = sources.text((path, number)).unwrap_or_default();
            indices.insert((path, number), lines.len());
            lines.push(Line {
                file,
                number,
                text: text.replace('\t', "    "),
                costs: Costed::new(listing.lines.get(&(path, number)), &columns),
            });
        }
    }
    let instruction = |step: &Step| {
        let mut costs = Costed::new(step.row.as_ref(), &columns);
        if step.row.is_some() {
            costs.notes.extend(inlining(listing.function, step));
        }
        Instruction {
            address: hexadecimal(step.instruction.address),
            text: step.text.to_owned(),
            line: step
                .position
                .and_then(|position| indices.get(&position).copied()),
            depth: step.depth,
            jumps_to: listing.jump_target(step).map(hexadecimal),
            starts_loop: step.starts_loop.as_ref().map(summary),
            cause: step.row.as_ref().and_then(awaited).map(hexadecimal),
            costs,
        }
    };
    let file = |&path: &&str| File {
        path: path.to_owned(),
        note: sources.caveat(path),
    };
    let instructions = Vec::from_iter(listing.steps.iter().map(instruction));
    let found = |finding: &Finding| {
        let step = finding.place.address.and_then(|it| listing.index_of(it));
        let line = finding.place.position().and_then(|it| indices.get(&it));
        Found {
            advice: Advice::new(finding),
            line: line.copied().or_else(|| instructions[step?].line),
            address: step.map(|it| instructions[it].address.clone()),
        }
    };
    let findings = material.findings.iter().filter(|it| it.id == function.id);
    let kernel = (material.kernels.iter()).filter(|it| it.function == function.id);
    let reasons = BTreeSet::from_iter(rows.flat_map(stalls).map(|it| it.0));
    let mut shown = Vec::from_iter(listing.lines.values().chain([function]).cloned());
    // Shares are of the function here, so the legend must not say that they are of all durations.
    (shown.iter_mut()).for_each(|row| row.costs.gpu.duration_ns = None);
    let meaning = |reason: &str| (reason.to_owned(), gpu_summary::stall(reason));
    Code {
        summary: summary(function),
        notes: kernel.flat_map(gpu_summary::heading).collect(),
        findings: findings.map(found).collect(),
        reasons: reasons.into_iter().map(meaning).collect(),
        legend: legend_of(&shown),
        columns: columns.headings(
            device,
            listing.lines.values().next().map_or(By::Line, |it| it.by),
        ),
        files: paths.iter().map(file).collect(),
        instructions,
        lines,
    }
}

impl Costed {
    fn new(row: Option<&Row>, columns: &Columns) -> Self {
        let Some(row) = row else {
            return Costed::default();
        };
        let relative = |link: &Link| Relative {
            address: hexadecimal(link.address),
            share: link.share as f32,
        };
        let stall = |(reason, cycles): (&str, f64)| (reason.to_owned(), cycles as f32);
        let widened = "looks unrolled or vectorised: one execution may cover several iterations";
        Costed {
            cells: Some(columns.cells(row)),
            stalls: stalls(row).into_iter().map(stall).collect(),
            remarks: remarks(row).collect(),
            notes: Vec::from_iter(row.widened.then(|| widened.into())),
            waits_for: row.costs.gpu.waits_for.iter().map(relative).collect(),
            holds_up: row.costs.gpu.holds_up.iter().map(relative).collect(),
        }
    }
}

/// The calls that were inlined to give an instruction, innermost first.
fn inlining(function: &Function, step: &Step) -> Option<String> {
    let frames = Vec::from_iter(function.chain(step.instruction).map(|frame| {
        let name = short_name(
            frame.function.as_deref().unwrap_or_default(),
            SHORT_NAME / 2,
        );
        let place = frame.position().map(short_position);
        format!("{name} {}", place.unwrap_or_default())
            .trim()
            .to_owned()
    }));
    (frames.len() > 1).then(|| format!("inlined: {}", frames.join(" ← ")))
}
