//! One function's source and instructions, as the page's code view takes them.

use std::collections::HashMap;

use serde::Serialize;

use super::data::{Page, SHORT_NAME, hexadecimal};
use super::tables::{Cells, Columns, Heading};
use crate::estimate::gpu::Link;
use crate::estimate::{Analysis, By, Row};
use crate::profile::Function;
use crate::views::annotate::listing::{Listing, SourceLines, Step, remark, summary};
use crate::views::columns::{awaited, stalls};
use crate::views::format::{short_name, short_position};

#[derive(Serialize)]
pub struct Code {
    /// An index into the page's devices.
    device: Option<usize>,
    summary: String,
    columns: Vec<Heading>,
    /// The function's weight, which shares are taken of.
    time: f64,
    files: Vec<File>,
    lines: Vec<Line>,
    instructions: Vec<Instruction>,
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

pub(crate) fn listing(
    analysis: &Analysis,
    function: &Row,
    page: &Page,
    sources: &SourceLines,
) -> Code {
    let listing = Listing::new(analysis, function);
    let device = function.function.device;
    let rows = listing.steps.iter().filter_map(|step| step.row.as_ref());
    let columns = Columns::of(device, rows.chain(listing.lines.values()));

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
    Code {
        device: (page.devices.iter().position(|part| part.device == device)).or(function
            .costs
            .gpu
            .kernel_ns
            .map(|_| 0)),
        summary: summary(function),
        columns: columns.headings(
            device,
            listing.lines.values().next().map_or(By::Line, |it| it.by),
        ),
        time: listing.whole,
        files: paths.iter().map(file).collect(),
        instructions: listing.steps.iter().map(instruction).collect(),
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
            notes: Vec::from_iter(
                remark(row)
                    .into_iter()
                    .chain(row.widened.then(|| widened.into())),
            ),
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
