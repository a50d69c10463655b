//! System time and waiting, in words and as a table.

use std::io::{self, Write};

use itertools::{Itertools, chain};
use unicode_width::UnicodeWidthStr;

use super::format::{self, UNKNOWN, Unit, plural, short_position};
use super::table::{Align, Label, Screen, Table};
use crate::estimate::cpu::{Kind, StayFinding, StayRow, StaySummary};
use crate::estimate::finding::Finding;
use crate::profile::Profile;

/// Less than this share of the CPU time, or less time, is not worth a reader's.
const NOTABLE_SHARE: f64 = 0.1;
const NOTABLE_NS: f64 = 10e6;
/// Parts under this share of their whole are left out.
const LEAST_SHARE: f64 = 0.01;
const MOST_CALLS: usize = 5;
const NAME_WIDTH: usize = 60;

pub(crate) fn is_notable(ns: f64, user_ns: f64) -> bool {
    ns >= NOTABLE_NS.max(NOTABLE_SHARE * user_ns)
}

/// Each line as a label and its text.
pub(crate) fn lines(stays: &StaySummary, user_ns: f64, unit: Unit) -> Vec<(&'static str, String)> {
    let calls = stays.system_calls.iter();
    let calls = calls.map(|it| {
        (
            it.call.as_deref().unwrap_or("other"),
            it.times.time_ns.value,
        )
    });
    let waits = stays.waiting_by_kind_ns.iter();
    let waits = waits.filter(|it| it.0.is_waiting());
    let waits = waits.map(|(kind, &ns)| (kind.name(), ns));
    let line = |label, mut parts: Vec<(&str, f64)>, unplaced_ns: f64| {
        let whole_ns = unplaced_ns + parts.iter().map(|it| it.1).sum::<f64>();
        parts.sort_by(|a, b| b.1.total_cmp(&a.1));
        parts.truncate(MOST_CALLS);
        let parts = chain(parts, [("on no line", unplaced_ns)]);
        let mut parts = (parts.filter(|it| it.1 >= LEAST_SHARE * whole_ns))
            .map(|(name, ns)| format!("{name} {}", unit.duration(ns)));
        is_notable(whole_ns, user_ns).then(|| (label, format::printable(&parts.join(", ")).into()))
    };
    let unplaced_ns = stays.unplaced_waiting_ns.unwrap_or(0.0);
    let system = line("system", calls.collect(), stays.unplaced_system_ns);
    chain(system, line("waiting", waits.collect(), unplaced_ns)).collect()
}

/// The rows that a first screen has room for, if system time or time blocked is notable.
pub(crate) fn notable(mut rows: Vec<StayRow>, user_ns: f64, most: usize) -> Vec<StayRow> {
    rows.retain(|it| it.kind == Kind::System || it.kind.is_blocked());
    let whole_ns: f64 = rows.iter().map(|it| it.times.time_ns.value).sum();
    let least_ns = LEAST_SHARE * (whole_ns + user_ns);
    rows.retain(|it| is_notable(whole_ns, user_ns) && it.times.time_ns.value >= least_ns);
    rows.truncate(most);
    rows
}

/// Its position and function.
pub(crate) fn place(row: &StayRow) -> String {
    let function = format::short_name(&row.function, NAME_WIDTH);
    match row.position().map(short_position) {
        Some(position) => format!("{position} in {function}"),
        None => function.into_owned(),
    }
}

/// `2.6 ±0.1 s waiting (lock) in futex, ~800 times at 3.2 ±0.1 ms`.
pub(crate) fn phrase(row: &StayRow) -> String {
    let (times, unit) = (row.times, Unit::Auto);
    let mut text = match row.kind {
        Kind::System => format!("{} of system time", unit.time(Some(times.time_ns))),
        kind => format!(
            "{} waiting ({})",
            unit.time(Some(times.time_ns)),
            kind.name()
        ),
    };
    text.extend(row.call.as_ref().map(|call| format!(" in {call}")));
    text.extend(times.count.filter(|&it| it > 1).map(|count| {
        let count = format::brief_count(Some(count), false);
        format!(", {count} times at {}", unit.time(times.ns_each))
    }));
    text
}

pub(super) fn cause(finding: &Finding, cause: &StayFinding) -> String {
    let count = |count: &u64| format::brief_count(Some(*count), false);
    let what = match cause {
        StayFinding::SmallSystemCalls {
            call,
            calls,
            bytes_per_call,
        } => {
            let bytes = plural(bytes_per_call.round() as usize, "byte");
            format!("{} calls of {call} move {bytes} each", count(calls))
        }
        StayFinding::LockWait { waits, waiting_ns } => {
            let time = Unit::Auto.duration(*waiting_ns);
            format!(
                "threads wait for a lock {} times, for {time} in all",
                count(waits)
            )
        }
    };
    format!("{what}; {} of the run", format::percent(finding.share))
}

/// The source of the first few rows, as many as `sources`, goes under them rather than be cut. That
/// takes lines, so on a first screen, which `is_brief`, the counts and the time of each give way first.
pub(crate) fn write(
    rows: &[StayRow],
    (sources, is_brief): (usize, bool),
    profile: &Profile,
    unit: Unit,
    out: &mut dyn Write,
    screen: Screen,
) -> io::Result<()> {
    const ROOM_FOR_LINES: usize = 40;
    const ROOM_FOR_ADDRESSES: usize = 26;
    const ROOM_FOR_POSITIONS: usize = 18;
    // An address in a stripped binary ends its name.
    let unplaced = rows.iter().filter(|it| it.position().is_none());
    let longest = unplaced.map(|it| place(it).width()).max().unwrap_or(0);
    let build = |headings: &[&str]| {
        let align = |heading| match heading {
            "kind" | "call" => Align::Left,
            _ => Align::Right,
        };
        let columns = headings.iter().map(|&it| (it, align(it)));
        let last = ("system time and waiting, by line", Align::Left);
        let mut table = Table::new(&Vec::from_iter(columns.chain([last])));
        for row in rows {
            let cell = |&heading: &&str| match heading {
                "time" => unit.time(Some(row.times.time_ns)),
                "count" => format::brief_count(row.times.count, false),
                "each" => Unit::Auto.time(row.times.ns_each),
                "kind" => row.kind.name().to_owned(),
                _ => row.call.as_deref().unwrap_or(UNKNOWN).to_owned(),
            };
            table.row(headings.iter().map(cell).chain([String::new()]).collect());
        }
        table
    };
    let headings = vec!["time", "count", "each", "kind", "call"];
    let (expendable, room) = match is_brief {
        true => (["each", "count"], ROOM_FOR_LINES),
        false => (
            ["count", "each"],
            longest.clamp(ROOM_FOR_POSITIONS, ROOM_FOR_ADDRESSES),
        ),
    };
    let mut table = Table::fitted(headings, &expendable, (screen, room), build);
    let room = table.room_for_last(screen);
    let label = |(index, row): (usize, &StayRow)| {
        let mut label = Label {
            name: place(row),
            source: format::source(row.position(), profile),
            notes: Vec::new(),
        };
        if let Some(position) = row.position().filter(|_| label.whole().width() > room) {
            label.name = short_position(position);
            label.notes = vec![format!(
                "({})",
                format::short_name(&row.function, NAME_WIDTH)
            )];
        }
        (label, index < sources)
    };
    table.set_labels(rows.iter().enumerate().map(label), screen);
    table.write(out, screen)
}
