//! `report --callers` and `--callees`: the time that passes between functions, and ns per call.

use std::io::{self, Write};

use regex_lite::Regex;
use serde::Serialize;

use super::format::{Unit, count, printable, share, short_name, spreadsheet_safe};
use super::report::csv::{cell, three_cells};
use super::stays::is_notable;
use super::table::{Align, BOLD, DIM, Screen, Table};
use crate::estimate::cpu::{Direction, Family, Relative};
use crate::estimate::{Analysis, Estimate};
use crate::warning::Warning;

const FORMAT: u32 = 1;
/// A screenful: this many functions, each with this many relatives.
const FAMILIES: usize = 6;
const RELATIVES: usize = 6;
/// The relatives that are listed when the user has picked the functions.
const RELATIVES_OF_CHOSEN: usize = 20;
/// On a terminal, columns are left out until the names have this much room.
const ROOM_FOR_NAMES: usize = 32;

pub struct Callers<'a, 'p> {
    pub analysis: &'a Analysis<'p>,
    pub direction: Direction,
    /// Matches the functions whose relatives are shown, inlined ones too.
    pub filter: Option<&'a Regex>,
    /// How many functions. `None` is a screenful in text, and all in the other formats.
    pub top: Option<usize>,
    pub unit: Unit,
}

#[derive(Serialize)]
struct Json {
    format: u32,
    direction: Direction,
    warnings: Vec<Warning>,
    functions: Vec<Family>,
}

impl Callers<'_, '_> {
    pub(crate) fn text(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let mut families = self.families(usize::MAX);
        if self.filter.is_none() && self.direction == Direction::Callees {
            families.sort_by_key(only_passes_on);
        }
        families.truncate(self.top.unwrap_or(FAMILIES));
        if families.is_empty() {
            let nothing = match self.filter {
                Some(filter) => format!("No function that ran on the CPU matches {filter}."),
                None => "No call was sampled or counted on the CPU.".to_owned(),
            };
            screen.paragraph(out, "", &nothing)?;
        } else {
            self.table(&families, screen).write(out, screen)?;
            writeln!(out)?;
            screen.paragraph(out, "", &legend(self.analysis, &[self.direction]))?;
        }
        for warning in self.warnings() {
            let text = format!("{} [{}]", warning.message, warning.code);
            screen.paragraph(out, "warning: ", &text)?;
        }
        Ok(())
    }

    pub(crate) fn json(&self, out: &mut dyn Write) -> io::Result<()> {
        let json = Json {
            format: FORMAT,
            direction: self.direction,
            warnings: self.warnings(),
            functions: self.families(self.top.unwrap_or(usize::MAX)),
        };
        serde_json::to_writer(&mut *out, &json)?;
        writeln!(out)
    }

    /// One record for each pair of caller and callee, with times in ns.
    pub(crate) fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        let mut headings = ["caller_module", "caller", "callee_module", "callee"].join(",");
        headings += ",inlined,samples,calls";
        for figure in ["inclusive_ns", "ns_per_call", "system_ns", "waiting_ns"] {
            headings += &format!(",{figure},{figure}_low,{figure}_high");
        }
        csv.write_record(headings.split(','))?;
        for family in self.families(self.top.unwrap_or(usize::MAX)) {
            for relative in &family.relatives {
                let pair = match self.direction {
                    Direction::Callers => [relative, &family.subject],
                    Direction::Callees => [&family.subject, relative],
                };
                csv.write_record(record(pair, relative))?;
            }
        }
        csv.flush()
    }

    /// People ask for the callers of code that is hot itself, and for the callees of code that is
    /// hot with them.
    fn families(&self, top: usize) -> Vec<Family> {
        let wanted = |name: &str| self.filter.is_none_or(|filter| filter.is_match(name));
        let mut families = self.analysis.cpu.relatives(self.direction, wanted);
        if self.filter.is_none() && self.direction == Direction::Callers {
            let own_ns = |it: &Family| value(it.self_ns) + it.own_stay_weight_ns;
            families.sort_by(|a, b| own_ns(b).total_cmp(&own_ns(a)));
        }
        families.truncate(top);
        families
    }

    fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.analysis.warnings();
        warnings.extend(no_stacks(self.analysis));
        warnings
    }

    fn table(&self, families: &[Family], screen: Screen) -> Table {
        let heading = match self.direction {
            Direction::Callers => "function, ← its callers",
            Direction::Callees => "function, → its callees",
        };
        let total_ns = total_ns(self.analysis);
        let lines: Vec<_> = families.iter().flat_map(|it| self.lines(it)).collect();
        let headings = headings(lines.iter().filter_map(|it| it.relative), total_ns);
        let build = |columns: &[usize]| {
            let shown = columns.iter().map(|&it| (headings[it], Align::Right));
            let mut table = Table::new(&Vec::from_iter(shown.chain([(heading, Align::Left)])));
            for line in &lines {
                let cells = (line.time).map(|time| cells(time, line.relative, total_ns, self.unit));
                let cells = cells.unwrap_or_default();
                let cells = columns.iter().map(|&it| cells[it].clone());
                table.styled_row(line.style, cells.chain([String::new()]).collect());
            }
            table
        };
        // Waiting, system time, and the time of one call.
        let (columns, expendable) = (Vec::from_iter(0..headings.len()), [5, 4, 3]);
        let mut table = Table::fitted(columns, &expendable, (screen, ROOM_FOR_NAMES), build);
        let room = table.room_for_last(screen);
        table.set_last(lines.iter().map(|line| line.label(room)));
        table
    }

    fn lines<'f>(&self, family: &'f Family) -> Vec<Line<'f>> {
        let arrow = match self.direction {
            Direction::Callers => "  ← ",
            Direction::Callees => "  → ",
        };
        let line = |prefix: &str, style, relative: &'f Relative| Line {
            prefix: prefix.to_owned(),
            style,
            time: Some(relative.inclusive_ns),
            relative: Some(relative),
        };
        let note = |prefix: String, time| Line {
            prefix,
            style: DIM,
            time,
            relative: None,
        };
        let room = self.filter.map_or(RELATIVES, |_| RELATIVES_OF_CHOSEN);
        let shown = family.relatives.iter().take(room);
        let mut lines = vec![line("", BOLD, &family.subject)];
        lines.extend(shown.map(|relative| line(arrow, anstyle::Style::new(), relative)));
        if let more @ 1.. = family.relatives.len().saturating_sub(room) {
            lines.push(note(format!("{arrow}{more} more"), None));
        }
        let rest = remainder(family, self.direction);
        lines.extend(rest.map(|(name, time)| note(format!("    {name}"), Some(Some(time)))));
        lines
    }
}

pub(super) fn no_stacks(analysis: &Analysis) -> Option<Warning> {
    let text = "This profile has no call stacks, so only the counts of direct calls are known. \
                Time the program with `cyclemap run`, without --no-stacks.";
    (!analysis.cpu.has_stacks()).then(|| Warning::new("no-stacks", text))
}

/// The time that shares are of.
pub(super) fn total_ns(analysis: &Analysis) -> f64 {
    let stacks = analysis.cpu.stacks();
    stacks.iter().filter_map(|stack| stack.time_ns).sum()
}

/// Those of the [`cells`] that are worth showing.
pub(super) fn headings<'f>(
    relatives: impl Iterator<Item = &'f Relative>,
    total_ns: f64,
) -> &'static [&'static str] {
    const ALL: &[&str] = &[
        "share",
        "inclusive",
        "calls",
        "per call",
        "system",
        "waiting",
    ];
    let stays = relatives.flat_map(|it| [it.system_ns, it.waiting_ns]);
    match is_notable(stays.map(value).fold(0.0, f64::max), total_ns) {
        true => ALL,
        false => &ALL[..4],
    }
}

pub(super) fn cells(
    time: Option<Estimate>,
    relative: Option<&Relative>,
    total_ns: f64,
    unit: Unit,
) -> [String; 6] {
    [
        Some(share(time.map(|it| it.value), total_ns)),
        Some(unit.time(time)),
        relative.map(|it| count(it.calls, true)),
        relative.map(|it| unit.time(it.ns_per_call)),
        relative.and_then(|it| Some(unit.time(Some(it.system_ns?)))),
        relative.and_then(|it| Some(unit.time(Some(it.waiting_ns?)))),
    ]
    .map(Option::unwrap_or_default)
}

/// The time of a function that none of its relatives has.
pub(super) fn remainder(family: &Family, direction: Direction) -> Option<(&'static str, Estimate)> {
    Some(match direction {
        Direction::Callers => ("(stack incomplete)", family.unknown_caller_ns?),
        Direction::Callees => ("(its own code)", family.self_ns?),
    })
}

pub(super) fn legend(analysis: &Analysis, directions: &[Direction]) -> String {
    let relations = directions.iter().map(|direction| match direction {
        Direction::Callers => "A caller's line is the function's time when called from there.",
        Direction::Callees => "A callee's line is its time when called from the function.",
    });
    let relation = Vec::from_iter(relations).join(" ");
    let uncounted = match analysis.cpu.relies_on_bursts() {
        true => "Calls are not known here without a counting run.",
        false => "Inlined calls are not counted, nor are most indirect ones.",
    };
    format!(
        "Figures are for one run and include callees, with recursion counted once. {relation} \
         ± is a 95% interval. {uncounted}"
    )
}

/// A line of the table.
struct Line<'f> {
    prefix: String,
    style: anstyle::Style,
    /// `None` leaves the cells empty.
    time: Option<Option<Estimate>>,
    relative: Option<&'f Relative>,
}

impl Line<'_> {
    fn label(&self, room: usize) -> String {
        let Some(relative) = self.relative else {
            return self.prefix.clone();
        };
        let suffix = match (
            relative.inlined,
            relative.function.starts_with(&relative.module),
        ) {
            (true, _) if self.prefix.contains('←') => "  (inlined here)".to_owned(),
            (true, _) => "  (inlined)".to_owned(),
            (false, true) => String::new(),
            (false, false) => format!("  {}", relative.module),
        };
        // What follows the name is cut first.
        let room = room.saturating_sub(self.prefix.chars().count());
        let beside = room.saturating_sub(suffix.chars().count());
        let name = printable(&relative.function);
        let name = short_name(&name, beside.max(room.min(ROOM_FOR_NAMES)));
        format!("{}{name}{suffix}", self.prefix)
    }
}

/// Whether nearly all of a function's time is in one callee, as from `_start` to `main`.
fn only_passes_on(family: &Family) -> bool {
    let ns = |it: &Relative| value(it.inclusive_ns) + it.stay_weight_ns;
    family.relatives.first().map_or(0.0, ns) > 0.9 * ns(&family.subject)
}

fn value(time: Option<Estimate>) -> f64 {
    time.map_or(0.0, |time| time.value)
}

fn record(pair: [&Relative; 2], calls: &Relative) -> Vec<String> {
    let names = pair.into_iter().flat_map(|it| [&it.module, &it.function]);
    let mut cells = Vec::from_iter(names.map(|name| spreadsheet_safe(name).into_owned()));
    cells.extend([calls.inlined.to_string(), calls.samples.to_string()]);
    cells.push(cell(calls.calls));
    cells.extend(three_cells(calls.inclusive_ns));
    cells.extend(three_cells(calls.ns_per_call));
    cells.extend(three_cells(calls.system_ns));
    cells.extend(three_cells(calls.waiting_ns));
    cells
}
