//! The tables of changes in instructions. Their last cells are left for the rows' names.

use anstyle::Style;

use super::times::{before_and_after, executions, percent_change};
use crate::estimate::diff::{InstructionChange, RowChange, Side};
use crate::estimate::{By, InstructionTotal};
use crate::views::columns::Column;
use crate::views::format::{UNKNOWN, brief_count, count, significant};
use crate::views::report::listing;
use crate::views::table::Align::{Left, Right};
use crate::views::table::{BOLD, Table};
use crate::views::totals::figure;

/// `+1.02%`. Only no change at all reads as 0.
pub(super) fn percent(change: f64) -> String {
    let sign = if change < 0.0 { '-' } else { '+' };
    match 100.0 * change.abs() {
        0.0 => "0%".to_owned(),
        ..0.0001 => format!("{sign}<0.0001%"),
        size @ ..0.01 => format!("{sign}{}%", significant(size, 1)),
        size => format!("{sign}{size:.2}%"),
    }
}

pub(super) fn signed(added: Option<i64>) -> String {
    let sign = ["-", "", "+"][(added.unwrap_or(0).signum() + 1) as usize];
    format!("{sign}{}", count(added.map(i64::unsigned_abs), true))
}

fn paced(total: &InstructionChange) -> Option<[u64; 2]> {
    let [old, new] = [total.old, total.new].map(|it| it.speed_dependent_instructions);
    Some([old?, new?]).filter(|both| total.steady_change.is_some() && *both != [0, 0])
}

pub(super) fn totals(totals: &[InstructionChange]) -> Option<Table> {
    let headings = [
        ("total", Left),
        ("old", Right),
        ("new", Right),
        ("difference", Right),
        ("change", Right),
    ];
    let mut table = Table::new(&headings);
    for total in totals {
        let counted = |name: &str, [old, new]: [Option<u64>; 2]| {
            let both = old.zip(new).map(|(old, new)| (old as f64, new as f64));
            let change = both
                .filter(|it| it.0 > 0.0)
                .map(|(old, new)| percent(new / old - 1.0));
            vec![
                name.to_owned(),
                count(old, total.old.exact),
                count(new, total.new.exact),
                signed(both.map(|(old, new)| (new - old) as i64)),
                change.unwrap_or(UNKNOWN.to_owned()),
            ]
        };
        let sides = [total.old, total.new];
        table.row(match sides.iter().all(InstructionTotal::is_counted) {
            true => counted(total.noun(), sides.map(|it| it.instructions)),
            false => {
                let ([old, new], change) =
                    (sides.each_ref().map(figure), percent_change(total.change));
                vec![
                    total.noun().to_owned(),
                    old,
                    new,
                    UNKNOWN.to_owned(),
                    change,
                ]
            }
        });
        if let Some(paced) = paced(total) {
            table.styled_row(
                Style::new().dimmed(),
                counted("  set apart", paced.map(Some)),
            );
            table.styled_row(BOLD, counted("  steady", sides.map(|it| it.steady())));
        }
    }
    (!totals.is_empty()).then_some(table)
}

fn old_total(totals: &[InstructionChange], row: &RowChange) -> Option<f64> {
    let total = totals.iter().find(|it| it.device == row.device())?;
    Some(total.old.steady()? as f64).filter(|&it| it > 0.0)
}

/// Tells the rows that matter, beside the largest change and beside the whole.
pub(super) fn explains(
    totals: &[InstructionChange],
    rows: &[RowChange],
) -> impl Fn(&RowChange) -> bool {
    const OF_THE_LARGEST: f64 = 0.01;
    const OF_THE_WHOLE: f64 = 1e-6;
    let size = |row: &RowChange| {
        let added = row.steady_added.zip(old_total(totals, row));
        added.map_or(0.0, |(added, all)| added.unsigned_abs() as f64 / all)
    };
    let largest = rows.iter().map(size).fold(0.0, f64::max);
    move |row| size(row) >= OF_THE_WHOLE.max(OF_THE_LARGEST * largest)
}

pub(super) fn rows(totals: &[InstructionChange], by: By, rows: &[&RowChange]) -> Table {
    let device = rows[0].device();
    let has_executions = rows.iter().any(|row| executions(row) != UNKNOWN);
    let headings = [
        ("difference", Right),
        ("of total", Right),
        ("instructions", Right),
    ];
    let of_executions = has_executions.then(|| (Column::Executions.heading(device, by), Right));
    let headings = headings
        .into_iter()
        .chain(of_executions)
        .chain([(listing::heading(by), Left)]);
    let mut table = Table::new(&Vec::from_iter(headings));
    for row in rows {
        let share = row.steady_added.zip(old_total(totals, row));
        let side = |side: &Option<Side>| match side {
            Some(side) => brief_count(side.figures.steady(), side.figures.exact),
            None => brief_count(row.steady_added.map(|_| 0), true),
        };
        let mut cells = vec![
            signed(row.steady_added),
            share.map_or(UNKNOWN.to_owned(), |(added, all)| {
                percent(added as f64 / all)
            }),
            format!("{} → {}", side(&row.old), side(&row.new)),
        ];
        cells.extend(has_executions.then(|| executions(row)));
        table.row([cells, vec![String::new()]].concat());
    }
    table
}

/// The rows with a notable number of instructions that depend on speed, the most first.
pub(super) fn set_apart<'r, 'p>(
    totals: &[InstructionChange],
    rows: &'r [RowChange<'p>],
) -> Vec<&'r RowChange<'p>> {
    const OF_THE_WHOLE: f64 = 0.001;
    let most = |row: &RowChange| {
        let sides = row.old.iter().chain(&row.new);
        sides
            .filter_map(|it| it.figures.speed_dependent_instructions)
            .max()
            .unwrap_or(0)
    };
    let is_notable = |row: &&RowChange| {
        old_total(totals, row).is_some_and(|all| most(row) as f64 >= OF_THE_WHOLE * all)
    };
    let mut rows = Vec::from_iter(rows.iter().filter(is_notable));
    rows.sort_by_key(|row| std::cmp::Reverse(most(row)));
    rows
}

pub(super) fn rows_set_apart(by: By, rows: &[&RowChange]) -> Table {
    let mut table = Table::new(&[("set apart", Right), (listing::heading(by), Left)]);
    for row in rows {
        let cell = before_and_after(row, |it| {
            brief_count(it.speed_dependent_instructions, it.exact)
        });
        table.row(vec![cell, String::new()]);
    }
    table
}

pub(super) fn legend(totals: &[InstructionChange]) -> Option<String> {
    let text = "Spinning, locks and other code whose counts depend on speed are set apart: the \
                rows and the gate go by the steady instructions.";
    totals.iter().find_map(paced).map(|_| text.to_owned())
}
