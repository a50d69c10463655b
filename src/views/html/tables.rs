//! Rows as the page's tables take them.

use serde::Serialize;

use super::data::{FunctionIndex, SHORT_NAME, Target, hexadecimal};
use crate::estimate::{By, Row};
use crate::profile::Device;
use crate::views::annotate::listing::SourceLines;
use crate::views::columns::{Column, Notation, weight};
use crate::views::format::{cut, short_position};
use crate::views::{gpu_summary, launch_sites};

const MAX_ENTRIES: usize = 10_000;
/// Columns that a table leaves to the details of a line or an instruction.
const DETAILS: [Column; 3] = [Column::Samples, Column::Latency, Column::Waited];

#[derive(Serialize)]
pub(crate) struct Table {
    columns: Vec<Heading>,
    pub entries: Vec<Entry>,
    omitted: usize,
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
    place: String,
    pub target: Target,
    cells: Cells,
}

/// For each column: the text, the value, and the ends of its interval.
pub(crate) type Cells = Vec<Option<(String, f32, f32, f32)>>;

/// The columns that some rows have figures for. The first is the one that makes a row hot.
pub(crate) struct Columns(Vec<Column>);

impl Columns {
    pub(crate) fn of<'r, 'p: 'r>(
        device: Device,
        rows: impl Iterator<Item = &'r Row<'p>> + Clone,
    ) -> Self {
        let mut columns = [Column::of(device), &[Column::Samples]].concat();
        // The page draws all of a row's stalls.
        columns.retain(|&column| column != Column::Stall);
        columns.retain(|column| column.is_worth_showing(rows.clone()));
        if !columns.contains(&Column::Time) {
            let is_counted = |row: &Row| row.costs.instructions.is_some();
            let counted = rows.clone().any(is_counted).then_some(Column::Instructions);
            // Interpreted lines have no instructions.
            let has_only_executions =
                columns.first() == Some(&Column::Executions) && !columns.contains(&Column::Samples);
            let heat = counted.or(has_only_executions.then_some(Column::Executions));
            let heat = heat.unwrap_or(Column::Samples);
            columns.retain(|&column| column != Column::Samples && column != heat);
            columns.insert(0, heat);
        }
        Columns(columns)
    }

    pub(crate) fn headings(&self, device: Device, by: By) -> Vec<Heading> {
        Vec::from_iter(self.0.iter().map(|column| Heading {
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

    pub(crate) fn cells(&self, row: &Row) -> Cells {
        // Four digits are enough to sort and draw by, and they compress far better than seven.
        let round = |value: f64| format!("{value:.3e}").parse().unwrap_or(0.0);
        Vec::from_iter(self.0.iter().map(|column| {
            let (figure, text) = (column.figure(row)?, column.text(row, Notation::BRIEF));
            let [value, low, high] = [figure.value, figure.low, figure.high].map(round);
            Some((text, value, low, high))
        }))
    }
}

impl Table {
    pub(crate) fn new(
        device: Device,
        by: By,
        rows: &[Row],
        index: &FunctionIndex,
        sources: &SourceLines,
    ) -> Self {
        // A function without lines would only repeat its row among the functions.
        let rows = rows
            .iter()
            .filter(|row| !matches!(by, By::Line | By::OwnLine) || row.position().is_some());
        let mut columns = Columns::of(device, rows.clone());
        let heat = columns.0.first().copied();
        columns
            .0
            .retain(|column| Some(*column) == heat || !DETAILS.contains(column));
        let entry = |row: &Row| Entry {
            text: (by != By::Function).then(|| source_or_place(row, sources)),
            place: place(row, by),
            target: index.target(row),
            cells: columns.cells(row),
        };
        let mut rows: Vec<&Row> = rows.collect();
        if heat != Some(Column::Time) {
            rows.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        }
        Table {
            columns: columns.headings(device, by),
            omitted: rows.len().saturating_sub(MAX_ENTRIES),
            entries: rows.into_iter().take(MAX_ENTRIES).map(entry).collect(),
        }
    }

    pub(crate) fn truncate(&mut self, length: usize) {
        self.omitted += self.entries.len().saturating_sub(length);
        self.entries.truncate(length);
    }
}

pub(crate) fn source_text(row: &Row, sources: &SourceLines) -> Option<String> {
    Some(cut(sources.text(row.position()?)?.trim(), 2 * SHORT_NAME).into_owned())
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
    let text = source_text(row, sources).or_else(|| row.position().map(short_position));
    text.or_else(header).unwrap_or_default()
}

pub(crate) fn place(row: &Row, by: By) -> String {
    let owner = match by {
        By::Function => row.function.module.name.to_string(),
        By::LaunchSite => {
            let work = launch_sites::work(row, SHORT_NAME / 2);
            return format!("{} ({work})", launch_sites::place(row));
        }
        _ => gpu_summary::label(row, SHORT_NAME / 2),
    };
    match row.position().map(short_position) {
        Some(position) => format!("{position} in {owner}"),
        None => owner,
    }
}
