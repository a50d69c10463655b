//! Which tables a comparison for people has, in text and in Markdown alike.

use super::{Diff, instructions, times};
use crate::estimate::By;
use crate::estimate::diff::{Changes, RowChange};
use crate::profile::Device;
use crate::views::report::listing;
use crate::views::report::overview::is_ours;
use crate::views::stays::is_notable;
use crate::views::table::{Screen, Table};

const SCREENFUL: usize = 25;
/// Of each kind, when functions, loops and lines are shown together.
const FEW: usize = 6;
const FEW_IN_BRIEF: usize = 5;
const FEW_SET_APART: usize = 3;
/// The source of so many rows of a table goes under its row rather than be cut.
const WHOLE_SOURCES: usize = 3;

pub(super) struct Layout<'d, 'a, 'p> {
    diff: &'d Diff<'a, 'p>,
    screen: Screen,
    top: usize,
    pub sections: Vec<Section>,
    pub legend: Vec<String>,
}

pub(super) struct Section {
    pub table: Table,
    /// The rows that were left out.
    pub hidden: usize,
    /// Whether its last column holds the names of the program's code.
    pub names_code: bool,
}

impl<'d, 'a, 'p> Layout<'d, 'a, 'p> {
    /// If it is to be `brief`, there are fewer rows and no loops.
    pub(super) fn of(diff: &'d Diff<'a, 'p>, screen: Screen, brief: bool) -> Self {
        let top = match (brief, diff.by) {
            (true, _) => FEW_IN_BRIEF,
            (false, Some(_)) => SCREENFUL,
            (false, None) => FEW,
        };
        let totals = [
            times::totals(diff, screen),
            instructions::totals(&diff.counts.instructions),
        ];
        let section = |table| Section {
            table,
            hidden: 0,
            names_code: false,
        };
        let mut layout = Layout {
            diff,
            screen,
            top: diff.top.unwrap_or(top),
            sections: totals.into_iter().flatten().map(section).collect(),
            legend: Vec::new(),
        };
        let kinds = |all: &[By]| diff.by.map_or(all.to_vec(), |by| vec![by]);
        if diff.ranks_by_time() {
            layout.add_times(match brief {
                // A gate judges plain lines too.
                _ if diff.times.leads_with_own_lines() => match diff.gate {
                    Some(_) => kinds(&[By::OwnLine, By::Function, By::Line]),
                    None => kinds(&[By::OwnLine, By::Function]),
                },
                true => kinds(&[By::Function, By::Line]),
                false => kinds(&[By::Function, By::Loop, By::Line]),
            });
        } else {
            layout.legend.push("Figures are for one run.".to_owned());
        }
        // One list of every row is enough.
        if diff.by.is_none() || !diff.ranks_by_time() {
            layout.add_instructions(kinds(&[By::Function, By::Line]));
        }
        layout
    }

    fn add_times(&mut self, kinds: Vec<By>) {
        let (diff, before, mut common) = (self.diff, self.sections.len(), None);
        let intervals = "Figures are for one run; ± and [ ] are 95% intervals.";
        self.legend.push(intervals.to_owned());
        for &by in &kinds {
            let changes = diff.changes(diff.times, by);
            let is_shown = |row: &RowChange| {
                let has_changed = row.outcome.is_significant() || row.work_changed;
                let mut sides = row.old.iter().chain(&row.new);
                let is_timed =
                    sides.any(|it| it.row.costs.samples > 0 || it.figures.duration_ns.is_some());
                let named = row.named();
                let is_telling = !is_ours(named) && (by != By::Line || named.line().is_some());
                let is_asked_for = diff.by.is_some()
                    && ((is_timed && is_telling) || diff.top.is_some() || diff.filter.is_set());
                is_asked_for || has_changed || row.stays_change_ns.is_some()
            };
            let screen = self.screen;
            self.add(&changes, self.top, is_shown, |rows| {
                times::rows(diff, by, rows, screen)
            });
            common = changes.common.into_values().next_back();
        }
        let (stays_ns, user_ns) = diff.times.stays_and_user_ns();
        if diff.by.is_none() && !kinds.contains(&By::OwnLine) && is_notable(stays_ns, user_ns) {
            let (changes, screen) = (diff.changes(diff.times, By::OwnLine), self.screen);
            let is_shown = |row: &RowChange| row.stays_change_ns.is_some();
            self.add(&changes, self.top, is_shown, |rows| {
                times::rows(diff, By::OwnLine, rows, screen)
            });
        }
        if self.sections.len() == before {
            let none = match kinds[0] {
                _ if diff.by.is_some() => {
                    "No row changed beyond its noise; --top lists the others."
                }
                By::OwnLine => {
                    "No own line or function changed beyond its noise; --by own-line lists them all."
                }
                _ => {
                    "No function, loop or line changed beyond its noise; --by line lists them all."
                }
            };
            self.legend.push(none.to_owned());
        } else if let Some(change) = common.filter(|change| change.abs() >= 0.005) {
            self.legend.push(format!(
                "Code that does the same work moved by {:+.0}% as a whole, as it does when the \
                 machine's speed changes. The rows' changes leave that out.",
                100.0 * change
            ));
        }
    }

    fn add_instructions(&mut self, kinds: Vec<By>) {
        let (diff, totals) = (self.diff, &self.diff.counts.instructions);
        if totals.iter().all(|it| it.steady_change.is_none()) {
            let none = "Instructions are compared by function and line when both profiles have a \
                        whole counting run.";
            return self.legend.push(none.to_owned());
        }
        let all = Vec::from_iter(
            kinds
                .into_iter()
                .map(|by| (by, diff.changes(diff.counts, by))),
        );
        let before = self.sections.len();
        for (by, changes) in &all {
            let explains = instructions::explains(totals, &changes.rows);
            let is_shown = |row: &RowChange| {
                // Code without lines has its row among the functions.
                let has_place = *by != By::Line || row.named().line().is_some();
                diff.by.is_some() || (explains(row) && has_place)
            };
            self.add(changes, self.top, is_shown, |rows| {
                instructions::rows(totals, *by, rows)
            });
        }
        if self.sections.len() == before && !diff.filter.is_set() && self.top > 0 {
            let none = "No function or line changed by as much as a millionth of the instructions.";
            self.legend.push(none.to_owned());
        }
        let (by, changes) = &all[0];
        let mut apart = instructions::set_apart(totals, &changes.rows);
        apart.truncate(FEW_SET_APART.min(self.top));
        self.push(&apart, 0, |rows| instructions::rows_set_apart(*by, rows));
        self.legend.extend(instructions::legend(totals));
    }

    /// Adds a table for each device.
    fn add(
        &mut self,
        changes: &Changes,
        top: usize,
        is_shown: impl Fn(&RowChange) -> bool,
        table: impl Fn(&[&RowChange]) -> Table,
    ) {
        for device in [Device::Gpu, Device::Cpu] {
            let own = changes.rows.iter().filter(|row| row.device() == device);
            let rows = Vec::from_iter(own.filter(|row| is_shown(row)));
            let (rows, hidden) = rows.split_at(top.min(rows.len()));
            self.push(rows, hidden.len(), &table);
        }
    }

    fn push(&mut self, rows: &[&RowChange], hidden: usize, table: impl Fn(&[&RowChange]) -> Table) {
        if rows.is_empty() {
            return;
        }
        let mut table = table(rows);
        let room = table.room_for_last(self.screen);
        let labels = rows.iter().enumerate().map(|(index, row)| {
            let profile = self.diff.counts.profiles[usize::from(row.new.is_some())];
            (
                listing::label(row.named(), profile, room),
                index < WHOLE_SOURCES,
            )
        });
        table.set_labels(labels, self.screen);
        self.sections.push(Section {
            table,
            hidden,
            names_code: true,
        });
    }
}
