//! One device's rows of one kind, as text.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::Report;
use super::cells::CostTable;
use super::notes::Detail;
use crate::estimate::{By, Row};
use crate::profile::{Device, Profile};
use crate::views::format::{self, plural, short_name, short_position};
use crate::views::table::{DIM, Label, Screen};
use crate::views::{gpu_summary, launch_sites};

pub(super) const SCREENFUL: usize = 25;
/// The source of so many rows goes under them rather than be cut.
pub(super) const SOURCES: usize = 5;

/// Writes the rows, and returns those that it showed.
pub fn write<'p>(
    report: &Report<'_, 'p>,
    device: Device,
    functions: &[Row<'p>],
    out: &mut dyn Write,
    screen: Screen,
) -> io::Result<Vec<Row<'p>>> {
    let by = report.grouping();
    let (rows, count) = report.rows_on(device, by, report.top.unwrap_or(SCREENFUL));
    let hidden = count - rows.len();
    // Without own code, and on a GPU, own lines are plain lines.
    let by = if rows.iter().all(|it| it.by == By::Line) && by == By::OwnLine {
        By::Line
    } else {
        by
    };
    let table = CostTable {
        by: Some(by),
        functions,
        rows: &rows,
        kernels: &report.analysis.gpu.kernels(),
        detail: Detail {
            sources: SOURCES,
            gists: usize::MAX,
            headings: usize::MAX,
        },
    };
    if !rows.is_empty() {
        writeln!(out)?;
        table.write(report, out, screen)?;
    }
    write_hidden(hidden, out)?;
    Ok(rows)
}

pub(super) fn write_hidden(rows: usize, out: &mut dyn Write) -> io::Result<()> {
    match rows {
        0 => Ok(()),
        _ => writeln!(out, "{DIM}{}; see --top{DIM:#}", plural(rows, "more row")),
    }
}

pub fn heading(by: By) -> &'static str {
    match by {
        By::Function => "function",
        By::Loop => "loop",
        By::Line | By::CallingLine => "line",
        By::OwnLine => "own line, with what it calls",
        By::Instruction => "instruction",
        By::File => "file",
        By::Module => "module",
        By::LaunchSite => "launch site",
        By::Operator => "operator, and its main kernel",
    }
}

/// What a row is, in `room` columns if it can be.
pub(crate) fn label(row: &Row, profile: &Profile, room: usize) -> Label {
    let module = &row.function.module.name;
    let name = match row.by {
        By::Function => function_name(row, room),
        By::OwnLine if row.is_unowned() => format!("under no own line  ({module})"),
        By::LaunchSite | By::Operator => return launch_sites::label(row, profile, room),
        By::Module => module.to_string(),
        By::File => {
            let room = room.saturating_sub(module.width() + 4);
            format!(
                "{}  ({module})",
                short_path(row.file().unwrap_or("no file"), room)
            )
        }
        _ => {
            let mut label = part(row, profile);
            let place = row.position().filter(|_| row.by == By::Instruction);
            let place = place.map_or(String::new(), |it| format!(", {}", short_position(it)));
            let used = label.whole().width() + place.width() + 4;
            let left = room.saturating_sub(used).max(20);
            let function = row.inlined.map(|it| short_name(it, left).into_owned());
            let function = function.unwrap_or_else(|| gpu_summary::label(row, left));
            label.notes.push(format!("({function}{place})"));
            return label;
        }
    };
    name.into()
}

/// Folders give way from the front.
fn short_path(path: &str, room: usize) -> String {
    let tails = path
        .match_indices('/')
        .map(|(at, _)| format!("…{}", &path[at..]));
    let fitting = std::iter::once(path.to_owned())
        .chain(tails)
        .find(|it| it.width() <= room);
    fitting.unwrap_or_else(|| format::file_name(path).to_owned())
}

/// The function, and its module if there is room.
pub(crate) fn function_name(row: &Row, room: usize) -> String {
    let (label, module) = (row.function.label(), &row.function.module.name);
    if let Some(inlined) = row.inlined {
        let room = room.saturating_sub("  (inlined in )".len());
        let host = short_name(&label, room.saturating_sub(inlined.width()).max(room / 3));
        let own = short_name(inlined, room.saturating_sub(host.width()));
        return format!("{own}  (inlined in {host})");
    }
    let is_named = row.function.name.is_some() && row.function.device == Device::Cpu;
    if is_named && label.width() + module.width() + 4 <= room {
        return format!("{label}  ({module})");
    }
    gpu_summary::label(row, room)
}

/// An instruction, or a line's position and text. A loop without a line is named by its header.
pub(super) fn part(row: &Row, profile: &Profile) -> Label {
    let position = row.position().filter(|_| row.by != By::Instruction);
    let name = match (position, row.address(), row.shape) {
        (Some(position), ..) => short_position(position),
        (_, Some(address), _) => format!("{:#x}  {}", address.0, row.text().unwrap_or_default()),
        (.., Some(shape)) => format!("{:#x}", shape.header.0),
        _ if row.by == By::Instruction => format::UNKNOWN.to_owned(),
        _ => "no line".to_owned(),
    };
    Label {
        name,
        source: format::source(position, profile),
        notes: Vec::new(),
    }
}
