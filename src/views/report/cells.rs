//! A table of one device's rows, with the columns that it has room and figures for.

use std::io::{self, Write};

use anstyle::Style;

use super::notes;
use crate::estimate::gpu::Kernel;
use crate::estimate::{By, Row};
use crate::profile::Device;
use crate::views::columns::{Column, Notation};
use crate::views::format::{UNKNOWN, Unit};
use crate::views::table::{Align, BOLD, Screen, Table};

/// On a terminal, columns are left out until the names have this much room.
const ROOM_FOR_NAMES: usize = 34;

/// The columns that give way on a narrow terminal, in that order.
const EXPENDABLE: [Column; 7] = [
    Column::Latency,
    Column::Waited,
    Column::Trips,
    Column::Stall,
    Column::InclusiveEach,
    Column::Inclusive,
    Column::Time,
];

pub(crate) struct CostTable<'r, 'p> {
    pub device: Device,
    /// `None` when the rows are of several kinds.
    pub by: Option<By>,
    pub unit: Unit,
    /// The time of all the device's rows, shown or not.
    pub total_ns: f64,
    pub rows: &'r [Row<'p>],
    pub kernels: &'r [Kernel],
}

impl CostTable<'_, '_> {
    /// `name` gives the last cell of a row, in so many columns if it can.
    pub(crate) fn write(
        &self,
        out: &mut dyn Write,
        screen: Screen,
        heading: &str,
        name: impl Fn(&Row, usize) -> String,
    ) -> io::Result<()> {
        let build = |columns: &[Column]| self.table(columns, heading, screen);
        let mut table = Table::fitted(self.columns(), &EXPENDABLE, (screen, ROOM_FOR_NAMES), build);
        let room = table.room_for_last(screen);
        let names = self
            .rows
            .iter()
            .map(|row| name(row, room) + &notes::beside(row));
        table.set_last(names);
        table.write(out, screen)
    }

    /// A column that is unknown in every row is left out.
    fn columns(&self) -> Vec<Column> {
        use Column::*;
        let first: &[_] = match self.total_ns > 0.0 {
            true => &[Share],
            false => &[Samples, Instructions],
        };
        let mut columns = [first, Column::of(self.device)].concat();
        columns.retain(|&column| match (column, self.by) {
            (Inclusive | InclusiveEach | Latency | Waited, None) => false,
            (Cpi, Some(By::Instruction)) => false,
            _ => self.rows.iter().any(|row| column.figure(row).is_some()),
        });
        columns
    }

    fn table(&self, columns: &[Column], heading: &str, screen: Screen) -> Table {
        let kind = self.by.unwrap_or(By::Line);
        let headings = columns
            .iter()
            .map(|column| (column.heading(self.device, kind), column.align()));
        let mut table = Table::new(&headings.chain([(heading, Align::Left)]).collect::<Vec<_>>());
        let notation = Notation {
            unit: self.unit,
            brief: screen.width.is_some_and(|width| width < 140),
            whole: self.total_ns,
        };
        for row in self.rows {
            let heads_others = self.by.is_none() && row.by == By::Function;
            let style = if heads_others { BOLD } else { Style::new() };
            let cells = columns.iter().map(|column| match column {
                // These shares are of time, which a count is no part of.
                Column::Share if row.costs.spent_ns().is_none() => UNKNOWN.to_owned(),
                _ => column.text(row, notation),
            });
            table.styled_row(style, cells.chain([String::new()]).collect());
            for line in notes::under(row, self.kernels) {
                table.remark(line);
            }
        }
        table
    }
}
