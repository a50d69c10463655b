//! A table of one device's rows, with the columns that it has room and figures for.

use std::io::{self, Write};

use anstyle::Style;
use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::notes::{self, Detail};
use super::{Report, listing};
use crate::estimate::gpu::Kernel;
use crate::estimate::{By, Row};
use crate::profile::Device;
use crate::views::columns::{Column, Notation, weight};
use crate::views::format::{UNKNOWN, Unit};
use crate::views::table::{Align, BOLD, LONGEST_NAME, Label, Screen, Table};

/// On a terminal, spare columns are left out until the names have this much room. The first
/// screen asks for as much as its hottest lines need, up to the next.
const ROOM_FOR_NAMES: usize = 34;
const ROOM_FOR_SOURCE: usize = 64;
/// The main columns are left out too, until the names have this much.
const LEAST_ROOM: usize = 28;

pub(crate) struct CostTable<'r, 'p> {
    /// `None` for functions with their hottest lines.
    pub by: Option<By>,
    /// All of the device's function rows, shown or not.
    pub functions: &'r [Row<'p>],
    /// At least one, and all of one device.
    pub rows: &'r [Row<'p>],
    pub kernels: &'r [Kernel],
    pub detail: Detail,
}

impl CostTable<'_, '_> {
    pub(crate) fn write(
        &self,
        report: &Report,
        out: &mut dyn Write,
        screen: Screen,
    ) -> io::Result<()> {
        let sorted_by = report.order.and_then(|it| it.column());
        let mut columns = self.columns(sorted_by);
        let (spare, main) = self.expendable(&columns, report);
        let build = |columns: &[Column]| self.table(columns, report, screen);
        for (expendable, room) in [(spare, self.room_wanted(report)), (main, LEAST_ROOM)] {
            for dropped in expendable.into_iter().filter(|&it| Some(it) != sorted_by) {
                if columns.contains(&dropped) && build(&columns).room_for_last(screen) < room {
                    columns.retain(|&column| column != dropped);
                }
            }
        }
        let mut table = build(&columns);
        let room = table.room_for_last(screen);
        let has_source = |row: &Row| row.by != By::Function && row.position().is_some();
        let hottest = self.rows.iter().positions(has_source);
        let hottest =
            hottest.sorted_by(|&a, &b| self.rows[b].rank_ns().total_cmp(&self.rows[a].rank_ns()));
        let hottest = Vec::from_iter(hottest.take(self.detail.sources));
        let labels = self.rows.iter().enumerate().map(|(index, row)| {
            let mut label = self.label(row, report, room);
            // Without a line, nothing else would explain its share.
            match row.is_unowned() {
                true => label.source = hidden_stays(row, &columns),
                false => drop(label.notes.splice(..0, hidden_stays(row, &columns))),
            }
            label
                .notes
                .extend(notes::remarks(row).map(|it| format!("[{it}]")));
            (
                label,
                hottest.contains(&index) || (row.is_unowned() && self.detail.sources > 0),
            )
        });
        table.set_labels(labels, screen);
        table.write(out, screen)
    }

    fn device(&self) -> Device {
        self.rows[0].function.device
    }

    fn label(&self, row: &Row, report: &Report, room: usize) -> Label {
        let profile = report.analysis.profile;
        let mut label = match (report.by, row.by) {
            (None, By::Function) => return listing::label(row, profile, room.min(LONGEST_NAME)),
            _ if self.by.is_some() => return listing::label(row, profile, room),
            _ => listing::part(row, profile),
        };
        label.name.insert_str(0, "  ");
        label
    }

    fn room_wanted(&self, report: &Report) -> usize {
        let width = |row| {
            let Label { name, source, .. } = self.label(row, report, ROOM_FOR_SOURCE);
            name.width() + source.map_or(0, |it| it.width() + 2)
        };
        let rows = self.rows.iter().filter(|_| report.by.is_none());
        (rows.map(width).max().unwrap_or(0)).clamp(ROOM_FOR_NAMES, ROOM_FOR_SOURCE)
    }

    /// The spare columns and the main ones, each in the order in which they give way. What is left
    /// is the share and one cost: that of an execution where the rows are lines that have it.
    fn expendable(&self, columns: &[Column], report: &Report) -> (Vec<Column>, Vec<Column>) {
        use Column::*;
        let mut spare = vec![
            Latency,
            Waited,
            Trips,
            Stall,
            InclusiveEach,
            Inclusive,
            Callees,
            Kernels,
        ];
        let is_launch = self.by.is_some_and(By::is_of_launches);
        let has_lines = self
            .rows
            .iter()
            .any(|it| it.by != By::Function && it.position().is_some());
        // Whether the cost of an execution says more than system time and waiting do.
        let lead_ns = self.rows.iter().map(|it| it.spent_ns() - it.stays_ns());
        let has_each = columns.contains(&Nanos) && lead_ns.sum::<f64>() > 0.0;
        if has_each {
            spare.extend(
                [Cpi, Cycles]
                    .into_iter()
                    .filter(|_| self.by == Some(By::OwnLine)),
            );
            spare.extend([System, Waiting]);
        }
        let (more, main): (&[_], &[_]) = match () {
            () if report.unit != Unit::Auto => {
                (&[Cpi, Cycles], &[System, Waiting, Executions, Nanos])
            }
            () if (columns.contains(&Waiting) || columns.contains(&System)) && !has_each => {
                (&[Cpi, Cycles, Nanos], &[Executions, System, Waiting])
            }
            () if is_launch => (&[Nanos, Executions], &[]),
            () if !columns.contains(&Nanos) && !columns.contains(&Cycles) => {
                (&[], &[Cpi, Executions])
            }
            () if self.by == Some(By::OwnLine) => (&[Cpi, Cycles, Time], &[Executions]),
            () if report.by.is_some() => (&[Time, Nanos], &[Cpi, Executions]),
            () if self.device() == Device::Gpu && !has_lines => {
                (&[Nanos, Cpi, Cycles, Executions], &[])
            }
            () if !columns.contains(&Cycles) => (&[Time], &[Executions]),
            () => (&[Time, Cpi, Nanos], &[Executions]),
        };
        spare.extend(more);
        (spare, main.to_vec())
    }

    fn total_ns(&self) -> f64 {
        Row::total_ns(self.functions)
    }

    fn is_sampled(&self) -> bool {
        self.functions
            .iter()
            .any(|it| it.costs.samples > 0 || it.costs.spent_ns().is_some())
    }

    /// A column that is unknown in every row is left out.
    fn columns(&self, sorted_by: Option<Column>) -> Vec<Column> {
        use Column::*;
        let (is_timed, is_sampled) = (self.total_ns() > 0.0, self.is_sampled());
        let first: &[_] = match (is_timed, is_sampled) {
            (true, _) => &[Share],
            (false, true) => &[Samples, Instructions],
            (false, false) => &[Share, Instructions],
        };
        let mut columns = [first, Column::of(self.device())].concat();
        let of_wholes = self
            .by
            .filter(|by| by.spans_functions())
            .map(|_| Instructions);
        for column in of_wholes.into_iter().chain(sorted_by) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        columns.retain(|&column| match (column, self.by) {
            (Inclusive | InclusiveEach | Latency | Waited, None) => false,
            (Kernels, None) => false,
            _ if sorted_by == Some(column) => true,
            (Cpi, Some(By::Instruction)) => false,
            (Callees | System | Waiting, by) if by != Some(By::OwnLine) => false,
            _ => column.is_worth_showing(self.rows.iter()),
        });
        columns
    }

    fn heading(&self) -> &'static str {
        let has_parts = self.rows.iter().any(|it| it.by != By::Function);
        match (self.by, self.device(), has_parts) {
            (Some(by), ..) => listing::heading(by),
            (None, Device::Cpu, false) => "function",
            (None, Device::Cpu, true) => "function, and its hottest lines",
            (None, Device::Gpu, false) => "kernel",
            (None, Device::Gpu, true) => "kernel, and its hottest lines",
        }
    }

    fn table(&self, columns: &[Column], report: &Report, screen: Screen) -> Table {
        let kind = self.by.unwrap_or(By::Line);
        let headings = columns
            .iter()
            .map(|column| (column.heading(self.device(), kind), column.align()));
        let mut table = Table::new(
            &headings
                .chain([(self.heading(), Align::Left)])
                .collect::<Vec<_>>(),
        );
        let is_sampled = self.is_sampled();
        let notation = Notation {
            unit: report.unit,
            brief: screen.width.is_some_and(|width| width < 140),
            whole: match is_sampled {
                true if self.by == Some(By::OwnLine) => report.analysis.cpu.whole_ns(),
                true => self.total_ns(),
                false => self.functions.iter().map(weight).sum(),
            },
        };
        let mut functions = 0;
        for row in self.rows {
            let heads_others = self.by.is_none() && row.by == By::Function;
            let style = if heads_others { BOLD } else { Style::new() };
            let cells = columns.iter().map(|column| match column {
                // These shares are of time, which a count is no part of.
                Column::Share if is_sampled && row.costs.spent_ns().is_none() => UNKNOWN.to_owned(),
                _ => column.text(row, notation),
            });
            table.styled_row(style, cells.chain([String::new()]).collect());
            for line in notes::under(row, functions, self.kernels, self.detail) {
                table.remark(line);
            }
            functions += usize::from(row.by == By::Function);
        }
        table
    }
}

/// What makes most of a row's share, if its column had to give way.
fn hidden_stays(row: &Row, columns: &[Column]) -> Option<String> {
    let stays = row.costs.cpu.stays.as_ref();
    let stays = stays.filter(|_| row.stays_ns() > row.spent_ns())?;
    let (column, ns, name) = match stays.system_ns.value {
        ns if ns > stays.weight_ns / 2.0 => (Column::System, ns, "system"),
        _ => (Column::Waiting, stays.blocked_ns, "waiting"),
    };
    (!columns.contains(&column)).then(|| format!("[+{} {name}]", Unit::Auto.duration(ns)))
}
