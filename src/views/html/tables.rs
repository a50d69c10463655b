//! Rows as the page's tables take them.

use std::cmp::Reverse;

use serde::Serialize;

use super::data::{SHORT_NAME, hexadecimal};
use super::functions::{FunctionIndex, Target};
use crate::estimate::{By, Row};
use crate::profile::Device;
use crate::views::annotate::listing::SourceLines;
use crate::views::columns::{Column, Notation, weight};
use crate::views::format::{UNKNOWN, cut, is_bound, short_position};
use crate::views::report::notes::remarks;
use crate::views::report::text::legend_of;
use crate::views::{gpu_summary, launch_sites};

const MAX_ENTRIES: usize = 10_000;
/// Columns that a table leaves to the details of a line or an instruction.
const DETAILS: [Column; 2] = [Column::Latency, Column::Waited];
/// A row with less of the whole than this is not hot.
const MIN_SHARE: f64 = 0.01;

#[derive(Serialize)]
pub(crate) struct Table {
    columns: Vec<Heading>,
    pub entries: Vec<Entry>,
    omitted: usize,
    pub legend: String,
}

#[derive(Serialize)]
pub(crate) struct Heading {
    title: &'static str,
    hint: &'static str,
    /// A shorter title, for the columns that the code view has beside every line.
    short: Option<&'static str>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Entry {
    text: Option<String>,
    place: Place,
    pub target: Target,
    cells: Cells,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remarks: Vec<String>,
}

/// Where a row is: the part that names files, which is never cut, and the rest.
pub(super) type Place = (String, String);

/// The text, the value, and the ends of its interval.
pub(super) type Cell = (String, f32, f32, f32);
pub(super) type Cells = Vec<Option<Cell>>;

/// The share, and the columns that some rows have figures for.
pub(super) struct Columns {
    columns: Vec<Column>,
    whole: f64,
}

impl Columns {
    /// `whole` is the weight that shares are taken of.
    pub(super) fn of<'r, 'p: 'r>(
        device: Device,
        rows: impl Iterator<Item = &'r Row<'p>> + Clone,
        whole: f64,
    ) -> Self {
        let is_timed = Column::Time.is_worth_showing(rows.clone());
        let counted = (!is_timed).then_some(Column::Instructions);
        let mut columns = [counted.as_slice(), Column::of(device), &[Column::Samples]].concat();
        columns.retain(|column| column.is_worth_showing(rows.clone()));
        columns.insert(0, Column::Share);
        Columns { columns, whole }
    }

    pub(super) fn without(mut self, columns: &[Column]) -> Self {
        self.columns.retain(|it| !columns.contains(it));
        self
    }

    fn is_timed(&self) -> bool {
        self.columns.contains(&Column::Time)
    }

    pub(super) fn headings(&self, device: Device, by: By) -> Vec<Heading> {
        Vec::from_iter(self.columns.iter().map(|column| Heading {
            title: column.heading(device, by),
            hint: column.meaning(device),
            short: match column {
                Column::Executions => Some("count"),
                Column::Cycles => Some("cycles each"),
                Column::Callees if by != By::OwnLine => Some("in libraries"),
                Column::Kernels if by != By::Function => Some("in kernels"),
                Column::System if by != By::OwnLine => Some("system"),
                Column::Waiting if by != By::OwnLine => Some("waiting"),
                _ => None,
            },
        }))
    }

    pub(super) fn cells(&self, row: &Row) -> Cells {
        Vec::from_iter(self.columns.iter().map(|&column| match column {
            // These shares are of time, which a count is no part of.
            Column::Share if self.is_timed() && row.costs.spent_ns().is_none() => None,
            Column::Share if self.is_timed() || weight(row) > 0.0 => cell(column, row, self.whole),
            // A line that was only counted, or only launched kernels, has no share but has a bar.
            Column::Share => {
                let (_, value, low, high) = [Column::Executions, Column::Kernels]
                    .into_iter()
                    .find_map(|it| cell(it, row, 0.0))?;
                let is_alone = !self.columns.contains(&Column::Instructions);
                is_alone.then(|| (UNKNOWN.to_owned(), value, low, high))
            }
            _ => cell(column, row, self.whole),
        }))
    }
}

pub(super) fn cell(column: Column, row: &Row, whole: f64) -> Option<Cell> {
    // Four digits are enough to sort and draw by, and they compress far better than seven.
    let round = |value: f64| format!("{value:.3e}").parse().unwrap_or(0.0);
    let notation = Notation {
        whole,
        ..Notation::BRIEF
    };
    let figure = column.figure(row)?;
    let [value, low, high] = [figure.value, figure.low, figure.high].map(round);
    Some((column.text(row, notation), value, low, high))
}

impl Table {
    pub(super) fn new(
        (device, by): (Device, By),
        all: &[Row],
        whole: f64,
        index: &FunctionIndex,
        sources: &SourceLines,
    ) -> Self {
        // A function without lines would only repeat its row among the functions.
        let is_placed =
            |row: &&Row| !matches!(by, By::Line | By::OwnLine) || row.position().is_some();
        let rows = all.iter().filter(is_placed);
        let mut columns = Columns::of(device, rows.clone(), whole).without(&DETAILS);
        let mut rows: Vec<&Row> = rows.collect();
        match columns.is_timed() {
            true => columns = columns.without(&[Column::Samples]),
            false => rows.sort_by(|a, b| weight(b).total_cmp(&weight(a))),
        }
        let entry = |row: &&Row| Entry {
            text: (by != By::Function).then(|| source_or_place(row, sources)),
            place: place(row, by),
            target: index.target(row),
            cells: columns.cells(row),
            remarks: remarks(row).collect(),
        };
        let omitted = rows.split_off(rows.len().min(MAX_ENTRIES)).len();
        // Rows rank by values that a bound hides, so the cold ones go last, by what they show.
        rows.sort_by_cached_key(|row| {
            let Some(share) = Column::Share.figure(row) else {
                return Some(Reverse(0));
            };
            let shown = if is_bound(share) {
                share.high
            } else {
                share.value
            };
            let is_vague = cell(Column::Share, row, whole)?.0.starts_with('<');
            (is_vague && share.value < MIN_SHARE * whole).then_some(Reverse(shown.to_bits()))
        });
        Table {
            columns: columns.headings(device, by),
            omitted,
            entries: rows.iter().map(entry).collect(),
            legend: legend_of(all),
        }
    }

    pub(crate) fn truncate(&mut self, length: usize) {
        self.omitted += self.entries.len().saturating_sub(length);
        self.entries.truncate(length);
    }
}

pub(super) fn source_text(position: (&str, u32), sources: &SourceLines) -> Option<String> {
    Some(cut(sources.text(position)?.trim(), 2 * SHORT_NAME).into_owned())
}

fn source_or_place(row: &Row, sources: &SourceLines) -> String {
    match row.by {
        By::Operator => return launch_sites::work(row, SHORT_NAME),
        By::LaunchSite if row.frame.is_none() => return launch_sites::place(row),
        _ => {}
    }
    let header = || {
        row.shape
            .map(|shape| format!("loop at {}", hexadecimal(shape.header)))
    };
    let text = |it| source_text(it, sources).unwrap_or_else(|| short_position(it));
    row.position().map(text).or_else(header).unwrap_or_default()
}

pub(super) fn place(row: &Row, by: By) -> Place {
    let module = &row.function.module.name;
    let label = || gpu_summary::label(row, SHORT_NAME / 2);
    match (by, row.position().map(short_position)) {
        (By::LaunchSite, position) => (
            position.unwrap_or_default(),
            format!("({})", launch_sites::work(row, SHORT_NAME / 2)),
        ),
        (By::Function, Some(position)) => (format!("{position} in {module}"), String::new()),
        (By::Function, None) => (module.to_string(), String::new()),
        (_, Some(position)) => (position, format!("in {}", label())),
        (_, None) => (String::new(), label()),
    }
}
