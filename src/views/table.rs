//! Columns of text, for a terminal or a pipe.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use anstyle::Style;
use itertools::{Itertools, chain};
use unicode_width::UnicodeWidthStr;

use super::format::{cut, cut_words, printable};
use super::markdown::{code_cell, escaped};
use crate::warning::Warning;

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();

/// Of a function in a summary, however wide the screen.
pub(crate) const LONGEST_NAME: usize = 60;

/// How much room a view has. Styles are always written: the stream that the command line gives
/// to a view drops them for a pipe and under `NO_COLOR`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Screen {
    /// `None` for a pipe, whose lines are never cut.
    pub width: Option<usize>,
}

impl Screen {
    pub(crate) fn of(stream: &(impl IsTerminal + AsFd)) -> Self {
        let columns = || terminal_size::terminal_size_of(stream).map_or(80, |size| size.0.0);
        Screen {
            width: stream.is_terminal().then(|| columns().into()),
        }
    }

    /// Writes prose after a label, wrapped under itself on a terminal.
    pub(crate) fn paragraph(self, out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
        let room = self
            .width
            .map_or(usize::MAX, |width| width.saturating_sub(label.width()));
        write!(out, "{BOLD}{}{BOLD:#}", printable(label))?;
        let mut used = 0;
        // A time stays with its unit.
        let is_unit =
            |it: &str| ["ns", "µs", "ms", "s"].contains(&it.trim_end_matches([',', '.', ';']));
        let text = printable(text);
        let words = text.split(' ').map(str::to_owned).coalesce(|word, next| {
            match word.ends_with(|it: char| it.is_ascii_digit()) && is_unit(&next) {
                true => Ok(format!("{word} {next}")),
                false => Err((word, next)),
            }
        });
        for (index, word) in words.enumerate() {
            if index > 0 && used + 1 + word.width() > room {
                write!(out, "\n{:1$}", "", label.width())?;
                used = 0;
            } else if index > 0 {
                write!(out, " ")?;
                used += 1;
            }
            write!(out, "{word}")?;
            used += word.width();
        }
        writeln!(out)
    }

    /// For a function's name, where other words stand beside it.
    pub(crate) fn room_for_name(self) -> usize {
        self.width
            .map_or(LONGEST_NAME, |it| LONGEST_NAME.min(it / 2))
    }

    pub(crate) fn warnings(self, out: &mut dyn Write, warnings: &[Warning]) -> io::Result<()> {
        let mut texts = Screen::warning_texts(warnings).into_iter();
        texts.try_for_each(|text| self.paragraph(out, "warning: ", &text))
    }

    /// The first few warnings of each kind, and a count of the rest.
    pub(crate) fn warning_texts(warnings: &[Warning]) -> Vec<String> {
        const OF_A_KIND: usize = 3;
        let (mut seen, mut texts) = (BTreeMap::<&str, usize>::new(), Vec::new());
        for Warning { code, message } in warnings {
            let count = seen.entry(code).or_default();
            *count += 1;
            texts.extend((*count <= OF_A_KIND).then(|| format!("{message} [{code}]")));
        }
        for (code, count) in seen.into_iter().filter(|kind| kind.1 > OF_A_KIND) {
            let more = count - OF_A_KIND;
            texts.push(format!(
                "And {more} more; --format json lists them all. [{code}]"
            ));
        }
        texts
    }
}

/// The last cell of a row. Its notes are the first to give way, and its source the last.
#[derive(Clone, Default)]
pub(crate) struct Label {
    pub name: String,
    pub source: Option<String>,
    pub notes: Vec<String>,
}

impl From<String> for Label {
    fn from(name: String) -> Self {
        Label {
            name,
            ..Label::default()
        }
    }
}

impl Label {
    pub(crate) fn whole(&self) -> String {
        chain!([&self.name], &self.source, &self.notes).join("  ")
    }

    /// The cell, and if it `may_move` a source that would be cut, that source.
    fn fitted(mut self, room: usize, may_move: bool) -> (String, Option<String>) {
        /// Less of a note says nothing.
        const SHORTEST_NOTE: usize = 16;
        if self.whole().width() <= room {
            return (self.whole(), None);
        }
        let notes = std::mem::take(&mut self.notes);
        self.source = self.source.map(|it| it.split_whitespace().join(" "));
        let is_cut = printable(&self.whole()).width() > room;
        let moved = self.source.take_if(|_| is_cut && may_move);
        if let Some(position) = cut_position(&self.name, room) {
            return (position, moved);
        }
        for note in notes {
            if self.whole().width() + GAP + note.width().min(SHORTEST_NOTE) <= room {
                self.notes.push(note);
            }
        }
        (self.whole(), moved)
    }
}

/// `FILE:LINE` with its line, if that leaves no room for more.
fn cut_position(name: &str, room: usize) -> Option<String> {
    let (file, line) = name.rsplit_once(':')?;
    let is_tight = line.parse::<u32>().is_ok() && printable(name).width() + GAP >= room;
    let room = room.saturating_sub(line.len() + 1);
    is_tight.then(|| format!("{}:{line}", cut(&printable(file), room)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Align {
    Left,
    Right,
}

/// Every column is as wide as its widest cell. On a terminal the last one is cut to fit.
pub(crate) struct Table {
    aligns: Vec<Align>,
    lines: Vec<(Style, Vec<String>)>,
    /// Remarks across all columns, each with the index of the line that it follows.
    remarks: Vec<(usize, String)>,
}

const GAP: usize = 2;
const REMARK_MARGIN: &str = "      │ ";
/// The last column is not cut below this, even if lines then wrap.
const MIN_LAST_WIDTH: usize = 16;

impl Table {
    pub(crate) fn new(columns: &[(&str, Align)]) -> Self {
        let headings = columns.iter().map(|column| column.0.to_owned()).collect();
        Table {
            aligns: columns.iter().map(|column| column.1).collect(),
            lines: vec![(DIM.underline(), headings)],
            remarks: Vec::new(),
        }
    }

    /// The table that `build` makes of `columns`, less as many of the `expendable` ones, in their
    /// order, as it takes to leave `room` for the last cell.
    pub(crate) fn fitted<C: PartialEq>(
        mut columns: Vec<C>,
        expendable: &[C],
        (screen, room): (Screen, usize),
        build: impl Fn(&[C]) -> Table,
    ) -> Self {
        let mut table = build(&columns);
        for dropped in expendable {
            if table.room_for_last(screen) < room {
                columns.retain(|column| column != dropped);
                table = build(&columns);
            }
        }
        table
    }

    pub(crate) fn row(&mut self, cells: Vec<String>) {
        self.styled_row(Style::new(), cells);
    }

    pub(crate) fn styled_row(&mut self, style: Style, cells: Vec<String>) {
        let cells = cells.iter().map(|cell| printable(cell).into_owned());
        self.lines.push((style, cells.collect()));
    }

    /// Adds a line of prose under the latest row.
    pub(crate) fn remark(&mut self, text: String) {
        self.remarks.push((self.lines.len() - 1, text));
    }

    fn widths(&self) -> Vec<usize> {
        let widest = |column| {
            let cells = self.lines.iter().filter_map(|line| line.1.get(column));
            cells.map(|cell: &String| cell.width()).max().unwrap_or(0)
        };
        (0..self.aligns.len()).map(widest).collect()
    }

    pub(crate) fn fits(&self, screen: Screen) -> bool {
        let needed: usize = self.widths().iter().map(|width| width + GAP).sum();
        screen.width.is_none_or(|width| needed <= width + GAP)
    }

    /// The columns that the screen leaves for the last cell of each row.
    pub(crate) fn room_for_last(&self, screen: Screen) -> usize {
        let before: usize = self
            .widths()
            .iter()
            .rev()
            .skip(1)
            .map(|width| width + GAP)
            .sum();
        screen.width.map_or(usize::MAX, |width| {
            width.saturating_sub(before).max(MIN_LAST_WIDTH)
        })
    }

    /// Replaces the last cell of each row, once [`room_for_last`](Self::room_for_last) is known.
    pub(crate) fn set_last(&mut self, cells: impl IntoIterator<Item = String>) {
        for (line, cell) in self.lines.iter_mut().skip(1).zip(cells) {
            line.1.pop();
            line.1.push(printable(&cell).into_owned());
        }
    }

    /// The same with labels. The source of those that are marked goes under its row rather than be cut.
    pub(crate) fn set_labels(
        &mut self,
        labels: impl Iterator<Item = (Label, bool)>,
        screen: Screen,
    ) {
        let room = self.room_for_last(screen);
        let fitted = labels.map(|(label, may_move)| label.fitted(room, may_move));
        let (cells, moved): (Vec<_>, Vec<_>) = fitted.unzip();
        self.set_last(cells);
        let two_lines = room_for_remark(screen).saturating_mul(2);
        let moved = (1..)
            .zip(moved)
            .filter_map(|(line, it)| Some((line, cut(&it?, two_lines).into_owned())));
        self.remarks.extend(moved);
        self.remarks.sort_by_key(|it| it.0);
    }

    /// With `names_code`, the last column holds text from a profile.
    pub(crate) fn write_markdown(&self, out: &mut dyn Write, names_code: bool) -> io::Result<()> {
        const LONGEST_CELL: usize = 120;
        for (index, (_, cells)) in self.lines.iter().enumerate() {
            for (column, cell) in cells.iter().enumerate() {
                match names_code && index > 0 && column + 1 == cells.len() {
                    true => write!(out, "| {} ", code_cell(&cut(cell, LONGEST_CELL)))?,
                    false => write!(out, "| {} ", escaped(cell.trim()))?,
                }
            }
            writeln!(out, "|")?;
            if index == 0 {
                let rule = |it: &Align| if *it == Align::Left { "|---" } else { "|--:" };
                writeln!(out, "{}|", String::from_iter(self.aligns.iter().map(rule)))?;
            }
        }
        Ok(())
    }

    pub(crate) fn write(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let (widths, room) = (self.widths(), self.room_for_last(screen));
        let mut remarks = self.remarks.iter().peekable();
        for (index, (style, cells)) in self.lines.iter().enumerate() {
            let mut line = String::new();
            for (column, (cell, width)) in cells.iter().zip(&widths).enumerate() {
                let padding = " ".repeat(width - cell.width());
                line += &match self.aligns[column] {
                    Align::Left if column + 1 == widths.len() => cut(cell, room).into_owned(),
                    Align::Left => format!("{cell}{padding}{:GAP$}", ""),
                    Align::Right => format!("{padding}{cell}{:GAP$}", ""),
                };
            }
            writeln!(out, "{style}{}{style:#}", line.trim_end())?;
            while let Some((_, remark)) = remarks.next_if(|remark| remark.0 == index) {
                screen.paragraph(
                    out,
                    REMARK_MARGIN,
                    &cut_words(remark, room_for_remark(screen)),
                )?;
            }
        }
        Ok(())
    }
}

fn room_for_remark(screen: Screen) -> usize {
    let width = screen.width.unwrap_or(usize::MAX);
    width.saturating_sub(REMARK_MARGIN.width())
}
