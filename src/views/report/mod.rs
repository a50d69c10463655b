//! Costs by function, loop, line or instruction, as text, JSON or CSV.

mod cells;
pub(crate) mod csv;
mod first_screen;
mod head;
pub mod json;
mod legend;
pub(crate) mod listing;
mod next;
pub(crate) mod notes;
mod order;
pub(crate) mod overview;
mod ranks;
pub mod text;

use std::borrow::Cow;

pub(crate) use order::Order;

use super::format::Unit;
use crate::estimate::cpu::StayRow;
use crate::estimate::{Analysis, By, Filter, Row};
use crate::profile::{Device, Function};

pub struct Report<'a, 'p> {
    pub analysis: &'a Analysis<'p>,
    /// `None` is an overview in text, and functions in the other formats.
    pub by: Option<By>,
    pub(crate) filter: Filter,
    /// `None` is the most time first.
    pub(crate) order: Option<Order>,
    /// `None` is a screenful in text, and every row in the other formats.
    pub top: Option<usize>,
    pub unit: Unit,
    /// Whether to list each thread's times.
    pub threads: bool,
    /// Whether to list system time and waiting, in place of the rows.
    pub stays: bool,
    /// The lines that the first screen may take. `None` shows all of it.
    pub height: Option<usize>,
    /// What another command needs to be given, to open the same part of the same profile.
    pub(crate) arguments: Vec<String>,
}

impl<'a, 'p> Report<'a, 'p> {
    pub fn overview(analysis: &'a Analysis<'p>) -> Self {
        Report {
            analysis,
            by: None,
            filter: Filter::default(),
            order: None,
            top: None,
            unit: Unit::Auto,
            threads: false,
            stays: false,
            height: None,
            arguments: Vec::new(),
        }
    }

    fn grouping(&self) -> By {
        self.by.unwrap_or(By::Function)
    }

    /// The first rows of some functions, and how many there are.
    fn rows_where(
        &self,
        keep: impl Fn(&Function) -> bool + Sync,
        by: By,
        top: usize,
    ) -> (Vec<Row<'p>>, usize) {
        let Some(order) = self.order else {
            return self.analysis.top_rows(by, keep, &self.filter, top);
        };
        let (mut rows, count) = self.analysis.top_rows(by, keep, &self.filter, usize::MAX);
        order.sort(&mut rows);
        rows.truncate(top);
        (rows, count)
    }

    fn rows_on(&self, device: Device, by: By, top: usize) -> (Vec<Row<'p>>, usize) {
        self.rows_where(|it| it.device == device, by, top)
    }

    /// What the filter leaves of all the function rows of one device.
    fn accepted<'r>(&self, functions: &'r [Row<'p>]) -> Cow<'r, [Row<'p>]> {
        match functions.first().filter(|_| self.filter.is_set()) {
            Some(row) => Cow::from(
                self.rows_on(row.function.device, By::Function, usize::MAX)
                    .0,
            ),
            None => functions.into(),
        }
    }

    /// Those that the filter accepts.
    fn stay_rows(&self) -> Vec<StayRow> {
        let mut rows = self.analysis.cpu.stay_rows();
        let file = self.filter.file.as_ref();
        rows.retain(|row| {
            self.filter.accepts_name(&row.function)
                && file.is_none_or(|it| row.file.as_ref().is_some_and(|file| it.is_match(file)))
        });
        rows
    }

    fn top_rows(&self) -> Vec<Row<'p>> {
        let (by, top) = (self.grouping(), self.top.unwrap_or(usize::MAX));
        self.rows_where(|_| true, by, top).0
    }
}
