//! The tables of changes in time. The rows' last cells are left for their names.

use anstyle::{AnsiColor, Style};
use itertools::chain;

use super::Diff;
use super::instructions::signed;
use crate::estimate::diff::{Change, Figures, Measure, RowChange, Side, Verdict};
use crate::estimate::{By, Estimate};
use crate::profile::Device;
use crate::views::format::{self, UNKNOWN, Unit};
use crate::views::report::listing;
use crate::views::stays;
use crate::views::table::{Align, Screen, Table};

/// On a terminal, columns are left out until the names have this much room.
const ROOM_FOR_NAMES: usize = 22;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Verdict,
    Time,
    TimeChange,
    System,
    Waiting,
    Executions,
    Instructions,
    Cost,
    CostChange,
}

pub(super) fn totals(diff: &Diff, screen: Screen) -> Option<Table> {
    let whole = totals_with(diff, true);
    let table = match whole.fits(screen) {
        true => whole,
        false => totals_with(diff, false),
    };
    (!diff.times.totals.is_empty()).then_some(table)
}

fn totals_with(diff: &Diff, has_runs: bool) -> Table {
    let figures = ["old", "new", "change"].into_iter();
    let figures = figures.chain(has_runs.then_some("runs"));
    let mut table = Table::new(&Vec::from_iter(chain!(
        [("total", Align::Left)],
        figures.map(|it| (it, Align::Right)),
        [("verdict", Align::Left)]
    )));
    for total in &diff.times.totals {
        let mut cells = vec![
            total.measure.to_string(),
            diff.unit.time(Some(total.old_ns)),
            diff.unit.time(Some(total.new_ns)),
            percent_change(total.outcome.time_change),
        ];
        cells.extend(has_runs.then(|| format!("{} → {}", total.old_runs, total.new_runs)));
        cells.push(match total.outcome.verdict {
            None if total.measure == Measure::Wall => String::new(),
            verdict => verdict_word(verdict).to_owned(),
        });
        table.styled_row(style(total.outcome.verdict), cells);
    }
    table
}

pub(super) fn rows(diff: &Diff, by: By, rows: &[&RowChange], screen: Screen) -> Table {
    use Column::*;
    let mut columns = vec![
        Verdict,
        Time,
        TimeChange,
        System,
        Waiting,
        Executions,
        Instructions,
        Cost,
        CostChange,
    ];
    // Without --by, instructions have tables of their own.
    columns.retain(|&column| column != Instructions || diff.by.is_some());
    let is_notable = |of: fn(&Figures) -> Option<Estimate>| {
        let sides = rows.iter().flat_map(|row| row.old.iter().chain(&row.new));
        let mut times = sides.filter_map(|it| Some((of(&it.figures)?, it.figures.time_ns?)));
        by == By::OwnLine && times.any(|it| stays::is_notable(it.0.value, it.1.value))
    };
    columns.retain(|&column| match column {
        System => is_notable(|it| it.system_ns),
        Waiting => is_notable(|it| it.waiting_ns),
        _ => true,
    });
    columns.retain(|column| {
        rows.iter()
            .any(|row| column.cell(row, diff.unit) != UNKNOWN)
    });
    if rows[0].device() == Device::Cpu
        && rows.iter().all(|row| row.executions_change() == Some(0.0))
    {
        // It would repeat the change in time.
        columns.retain(|&column| column != CostChange);
    }
    let build = |columns: &[Column]| table_of(columns, by, rows, diff.unit);
    let expendable: &[_] = match rows.iter().any(|row| row.stays_change_ns.is_some()) {
        true => &[Instructions, Time, Cost, CostChange],
        false => &[System, Waiting, Instructions, Time, Cost, CostChange],
    };
    Table::fitted(columns, expendable, (screen, ROOM_FOR_NAMES), build)
}

fn table_of(columns: &[Column], by: By, rows: &[&RowChange], unit: Unit) -> Table {
    let (device, kind) = (rows[0].device(), listing::heading(by));
    let headings = columns.iter().map(|column| column.heading(device));
    let mut table = Table::new(&headings.chain([(kind, Align::Left)]).collect::<Vec<_>>());
    for row in rows {
        let cells = columns.iter().map(|column| column.cell(row, unit));
        let cells = cells.chain([String::new()]).collect();
        table.styled_row(style(verdict(row)), cells);
    }
    table
}

impl Column {
    fn heading(self, device: Device) -> (&'static str, Align) {
        match (self, device) {
            (Column::Verdict, _) => ("verdict", Align::Left),
            (Column::Time, Device::Gpu) => ("duration", Align::Right),
            (Column::Time, Device::Cpu) => ("time", Align::Right),
            (Column::System, _) => ("system", Align::Right),
            (Column::Waiting, _) => ("waiting", Align::Right),
            (Column::Executions, _) => ("executions", Align::Right),
            (Column::Instructions, _) => ("instructions", Align::Right),
            (Column::Cost, Device::Cpu) => ("each", Align::Right),
            (Column::Cost, Device::Gpu) => ("latency cycles", Align::Right),
            (Column::TimeChange, _) => ("time change", Align::Right),
            (Column::CostChange, Device::Cpu) => ("change in each", Align::Right),
            (Column::CostChange, Device::Gpu) => ("latency change", Align::Right),
        }
    }

    fn cell(self, row: &RowChange, unit: Unit) -> String {
        match (self, row.device()) {
            (Column::Verdict, _) => verdict_word(verdict(row)).to_owned(),
            (Column::Time, _) => before_and_after(row, |figures| unit.time(figures.spent_ns())),
            (Column::TimeChange, _) if row.old.is_none() && row.work_changed => "new".to_owned(),
            (Column::TimeChange, _) if row.new.is_none() && row.work_changed => "gone".to_owned(),
            (Column::TimeChange, _) => percent_change(row.outcome.time_change),
            (Column::System, _) => before_and_after(row, |it| unit.time(it.system_ns)),
            (Column::Waiting, _) => before_and_after(row, |it| unit.time(it.waiting_ns)),
            (Column::Executions, _) => executions(row),
            (Column::Instructions, _) => signed(row.steady_added),
            (Column::Cost, Device::Cpu) => {
                before_and_after(row, |figures| Unit::Auto.time(figures.ns_per_execution))
            }
            (Column::Cost, Device::Gpu) => {
                before_and_after(row, |it| format::estimate(it.cycles_per_execution))
            }
            (Column::CostChange, Device::Cpu) => percent_change(row.ns_per_execution_change()),
            (Column::CostChange, Device::Gpu) => percent_change(row.latency_change()),
        }
    }
}

pub(super) fn executions(row: &RowChange) -> String {
    let count = |figures: &Figures| format::brief_count(figures.executions, figures.exact);
    match (&row.new, row.executions_change()) {
        (Some(side), Some(0.0)) => count(&side.figures),
        _ => before_and_after(row, count),
    }
}

/// `840 ms → 71 ms`. The intervals are left to the change that stands beside it.
pub(super) fn before_and_after(row: &RowChange, show: impl Fn(&Figures) -> String) -> String {
    let side = |side: &Option<Side>| {
        let text = side.as_ref().map_or(UNKNOWN.into(), |it| show(&it.figures));
        Vec::from_iter(text.split(' ').filter(|word| !word.starts_with(['±', '+']))).join(" ")
    };
    match (side(&row.old), side(&row.new)) {
        (old, new) if old == UNKNOWN && new == UNKNOWN => old,
        (old, new) => format!("{old} → {new}"),
    }
}

/// `+31% [+27, +35]`, or from threefold on `×4.2 [3.9, 4.6]`.
/// Tenths are shown only for a small change that is known so well, and its ends are
/// rounded outwards.
pub(super) fn percent_change(change: Option<Change>) -> String {
    let Some(change) = change.filter(|change| change.high.is_finite()) else {
        return UNKNOWN.to_owned();
    };
    if change.value >= 2.0 {
        let factor = |change: f64, round: fn(f64) -> f64| {
            let scale = if change < 9.0 { 10.0 } else { 1.0 };
            round((1.0 + change) * scale) / scale
        };
        let (low, high) = (
            factor(change.low, f64::floor),
            factor(change.high, f64::ceil),
        );
        return format!("×{} [{low}, {high}]", factor(change.value, f64::round));
    }
    let decimals = usize::from(change.high - change.low < 0.02 && change.value.abs() < 0.1);
    let scale = 10f64.powi(decimals as i32);
    let percent = |fraction: f64, round: fn(f64) -> f64| {
        // Adding zero turns -0 into 0.
        let rounded = round(100.0 * fraction * scale) / scale + 0.0;
        format!("{rounded:+.decimals$}")
    };
    format!(
        "{}% [{}, {}]",
        percent(change.value, f64::round),
        percent(change.low, f64::floor),
        percent(change.high, f64::ceil)
    )
}

/// That of its time, unless its system time and waiting changed by more.
fn verdict(row: &RowChange) -> Option<Verdict> {
    let stays = row.stays_change_ns.map(|it| it.value);
    match stays.filter(|ns| ns.abs() > row.added_ns().abs()) {
        Some(0.0..) => Some(Verdict::Slower),
        Some(_) => Some(Verdict::Faster),
        None => row.outcome.verdict,
    }
}

fn verdict_word(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        Some(Verdict::Slower) => "slower",
        Some(Verdict::Faster) => "faster",
        Some(Verdict::NotSignificant) => "noise",
        None => UNKNOWN,
    }
}

fn style(verdict: Option<Verdict>) -> Style {
    match verdict {
        Some(Verdict::Slower) => AnsiColor::Red.on_default(),
        Some(Verdict::Faster) => AnsiColor::Green.on_default(),
        _ => Style::new(),
    }
}
