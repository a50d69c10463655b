//! nvprof's tables, as aligned text or as its dialect of CSV, which quotes all text and no number.

use std::io::{self, Write};

use itertools::Itertools;

use crate::views::format::{printable, spreadsheet_safe};

#[derive(Clone, Debug)]
pub(crate) enum Cell {
    Text(String),
    /// A number, perhaps with its unit.
    Figure(String),
    /// Does not apply to the row.
    Absent,
}

impl Cell {
    pub(crate) fn text(text: impl ToString) -> Self {
        Cell::Text(text.to_string())
    }

    /// The start of a name, as nvprof cuts it to fit a column. CSV has all of it.
    pub(crate) fn fitted(name: String, width: usize, csv: bool) -> Self {
        let width = if csv { usize::MAX } else { width };
        Cell::Text(name.chars().take(width).collect())
    }

    pub(crate) fn figure(figure: impl ToString) -> Self {
        Cell::Figure(figure.to_string())
    }
}

pub(crate) struct Column {
    pub title: String,
    /// Cells stand at the right of this width, and a longer one pushes the rest of its row.
    pub width: usize,
    /// For the row of units.
    pub unit: &'static str,
}

impl Column {
    pub(crate) fn new(title: &str, width: usize) -> Self {
        Column::with_unit(title, width, "")
    }

    pub(crate) fn with_unit(title: &str, width: usize, unit: &'static str) -> Self {
        let title = title.to_owned();
        Column { title, width, unit }
    }
}

pub(crate) struct Grid {
    pub columns: Vec<Column>,
    pub csv: bool,
}

impl Grid {
    pub(crate) fn header(&self, out: &mut dyn Write) -> io::Result<()> {
        self.row(out, self.columns.iter().map(|it| Cell::text(&it.title)))
    }

    pub(crate) fn units(&self, out: &mut dyn Write) -> io::Result<()> {
        self.row(out, self.columns.iter().map(|it| Cell::figure(it.unit)))
    }

    pub(crate) fn row(
        &self,
        out: &mut dyn Write,
        cells: impl IntoIterator<Item = Cell>,
    ) -> io::Result<()> {
        let field = |(cell, column): (_, &Column)| self.field(cell, column.width);
        let mut fields = cells.into_iter().zip(&self.columns).map(field);
        let line = fields.join(if self.csv { "," } else { "  " });
        writeln!(out, "{}", line.trim_end())
    }

    fn field(&self, cell: Cell, width: usize) -> String {
        match (cell, self.csv) {
            (Cell::Text(text), true) => {
                format!(
                    "\"{}\"",
                    spreadsheet_safe(&printable(&text)).replace('"', "\"\"")
                )
            }
            (Cell::Figure(figure), true) => figure,
            (Cell::Absent, true) => String::new(),
            (Cell::Text(text) | Cell::Figure(text), false) => {
                format!("{:>width$}", printable(&text))
            }
            (Cell::Absent, false) => format!("{:>width$}", "-"),
        }
    }
}
