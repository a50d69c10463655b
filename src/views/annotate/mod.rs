//! Source and disassembly with their costs, in the terminal.

mod choice;
mod entries;
mod folding;
pub(crate) mod listing;

pub(crate) use choice::choose;

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use self::entries::{Entry, Kind};
use self::listing::{Listing, SourceLines, summary_in};
use crate::estimate::finding::Finding;
use crate::estimate::{Analysis, By, Row};
use crate::profile::Device;
use crate::views::columns::{Column, Notation, WIDENED, weight, weight_with_callees};
use crate::views::format::{self, Unit, printable};
use crate::views::report::notes;
use crate::views::table::{Align, BOLD, DIM, Screen, Table};
use crate::views::{findings, gpu_summary};

/// On a terminal, columns are left out until the code has this much room.
const ROOM_FOR_CODE: usize = 40;
/// A line with this share is coloured, and its text goes under its row rather than be cut.
const WARM: f64 = 0.05;
/// Even in a pipe, a name's template arguments give way beyond this width.
const MAX_NAME_WIDTH: usize = 240;

pub struct Annotation<'a, 'p> {
    pub analysis: &'a Analysis<'p>,
    /// The rows of the functions to show.
    pub functions: Vec<Row<'p>>,
    /// Fold nothing, and give the upper bounds of rows without time.
    pub all: bool,
    /// Leave the instructions out.
    pub source_only: bool,
    /// Any but `Auto` adds a column of times.
    pub unit: Unit,
}

const COLUMNS: [Column; 11] = [
    Column::Share,
    Column::Time,
    Column::Executions,
    Column::Cycles,
    Column::Nanos,
    Column::Cpi,
    Column::Callees,
    Column::Kernels,
    Column::System,
    Column::Waiting,
    Column::Stall,
];

impl<'p> Annotation<'_, 'p> {
    pub fn write(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let sources = SourceLines::new(self.analysis.profile);
        let found = self.analysis.findings();
        for function in &self.functions {
            self.write_function(function, &sources, out, screen)?;
            let is_inside = |it: &&Finding| match it.place.address {
                _ if it.id != function.id => false,
                Some(address) if function.inlined.is_some() => {
                    function.addresses.contains(&address)
                }
                _ => function.inlined.is_none(),
            };
            findings::write(found.iter().filter(is_inside), out, screen)?;
            writeln!(out)?;
        }
        let mut legend = format!(
            "Shares are of the function, and figures are for one run. ± is a 95% interval, \
             < an upper bound, ~ an estimated count, and {WIDENED} unrolled or vectorised code. \
             --all adds cold code and the bounds of unsampled rows, and --source leaves out the instructions."
        );
        if self.functions.iter().any(|it| it.costs.cpu.from_bursts) {
            legend += " Code without a count may have run outside the bursts.";
        }
        screen.paragraph(out, "", &legend)?;
        let own = self.analysis.cpu.leading_own_code();
        let is_own = |it: &Row| {
            it.function.device == Device::Gpu || own.is_some_and(|own| own.has_part_of(it.function))
        };
        let hides_library_lines = self.functions.iter().all(is_own);
        screen.warnings(out, &notes::warnings(self.analysis, hides_library_lines))
    }

    fn write_function(
        &self,
        function: &Row<'p>,
        sources: &SourceLines,
        out: &mut dyn Write,
        screen: Screen,
    ) -> io::Result<()> {
        let (code, label) = (function.function, function.function.label());
        let (label, room) = (printable(&label), screen.width.unwrap_or(MAX_NAME_WIDTH));
        let name = function.inlined.map_or(label.clone(), printable);
        let name = gpu_summary::name(&name, function.costs.gpu.variant.as_deref(), room);
        writeln!(out, "{BOLD}{name}{BOLD:#}")?;
        if function.inlined.is_some() {
            screen.paragraph(out, "inlined in ", &format::short_name(&label, room))?;
        }
        screen.paragraph(
            out,
            "",
            &format!("{}: {}", code.module.name, summary_in(function, self.unit)),
        )?;
        let listing = Listing::new(self.analysis, function);
        if code.instructions.is_empty() && listing.lines.is_empty() {
            return writeln!(out, "Its code is not in the profile.");
        }
        for file in listing.files() {
            if let Some(caveat) = sources.caveat(file) {
                screen.paragraph(out, "", &format!("{}: {caveat}", format::file_name(file)))?;
            }
        }
        let launches = function
            .costs
            .gpu
            .kernel_ns
            .is_some_and(|it| it.value > weight(function));
        let entries = if (self.source_only || launches || listing.steps.is_empty())
            && !listing.lines.is_empty()
        {
            entries::source_only(&listing, sources, self.all)
        } else {
            entries::interleaved(&listing, sources, self.all)
        };
        self.table(&listing, &entries, screen).write(out, screen)
    }

    fn table(&self, listing: &Listing, entries: &[Entry], screen: Screen) -> Table {
        let rows = || entries.iter().filter_map(|entry| entry.row);
        let mut columns = COLUMNS.to_vec();
        let has_unit = self.unit != Unit::Auto;
        columns.retain(|column| match column {
            // An interpreted line may have no cost per execution to show.
            Column::Time => has_unit || listing.steps.is_empty(),
            // An instruction's is its cycles.
            Column::Cpi => entries.iter().all(|it| it.kind != Kind::Instruction),
            _ => true,
        });
        columns.retain(|column| column.is_worth_showing(rows()));
        let is_only_kernels = listing.whole == 0.0 && columns.contains(&Column::Kernels);
        columns.retain(|&column| column != Column::Share || !is_only_kernels);
        let build = |columns: &[Column]| self.table_of(columns, listing, entries);
        let each = if has_unit {
            Column::Cycles
        } else {
            Column::Nanos
        };
        // A line that calls a library has no CPI.
        let is_warm = |it: &&Entry| share(it, listing.whole) >= Some(WARM);
        let mut warm = entries.iter().filter(is_warm).filter_map(|it| it.row);
        let cpi = warm.all(|it| it.costs.cpi.is_none()).then_some(Column::Cpi);
        let expendable =
            Vec::from_iter(
                cpi.into_iter()
                    .chain([each, Column::Stall, Column::Executions]),
            );
        let mut table = Table::fitted(columns, &expendable, (screen, ROOM_FOR_CODE), build);
        // The other lines keep their indentation, and are cut.
        let labels = entries.iter().map(|it| match share(it, listing.whole) {
            Some(WARM..) => (it.label.clone(), true),
            _ => (it.label.whole().into(), false),
        });
        table.set_labels(labels, screen);
        table
    }

    fn table_of(&self, columns: &[Column], listing: &Listing, entries: &[Entry]) -> Table {
        let device = listing.function.device;
        let headings = columns
            .iter()
            .map(|it| (it.heading(device, By::Instruction), it.align()));
        let mut table = Table::new(&Vec::from_iter(headings.chain([("code", Align::Left)])));
        let notation = Notation {
            whole: listing.whole,
            unit: self.unit,
            ..Notation::BRIEF
        };
        for entry in entries {
            // The upper bounds of code that was given no time would bury the costs that matter.
            let text = |&column: &Column| match entry.row {
                Some(row) if matches!(column, Column::Callees | Column::Kernels) => {
                    column.known(row, notation).unwrap_or_default()
                }
                Some(row) if matches!(column, Column::System | Column::Waiting) => {
                    let is_seen = column.figure(row).is_some_and(|it| it.value > 0.0);
                    (column.known(row, notation).filter(|_| is_seen)).unwrap_or_default()
                }
                Some(row)
                    if self.all
                        || column == Column::Executions
                        || weight(row) + row.stays_ns() > 0.0 =>
                {
                    column.text(row, notation)
                }
                _ => String::new(),
            };
            let texts = columns.iter().map(text).chain([String::new()]);
            table.styled_row(style(entry, listing.whole), texts.collect());
        }
        table
    }
}

fn share(entry: &Entry, whole: f64) -> Option<f64> {
    entry.row.map(|row| weight_with_callees(row) / whole)
}

fn style(entry: &Entry, whole: f64) -> Style {
    let heat = match share(entry, whole) {
        Some(0.2..) => AnsiColor::Red.on_default(),
        Some(WARM..) => AnsiColor::Yellow.on_default(),
        Some(folding::HOT..) => Style::new(),
        _ if entry.kind == Kind::Source => Style::new(),
        _ => DIM,
    };
    match entry.kind {
        Kind::Source if entry.row.is_some() => heat.bold(),
        Kind::Loop => AnsiColor::Cyan.on_default(),
        Kind::Source | Kind::Instruction | Kind::Aside => heat,
    }
}
