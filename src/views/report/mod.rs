//! Costs by function, loop, line or instruction, as text, JSON or CSV.

mod cells;
pub(crate) mod csv;
pub mod json;
pub(crate) mod listing;
mod notes;
mod overview;
mod ranks;
pub mod text;

use std::borrow::Cow;

use regex_lite::Regex;

use super::format::Unit;
use crate::estimate::{Analysis, By, Row};
use crate::profile::Device;

pub struct Report<'a, 'p> {
    pub analysis: &'a Analysis<'p>,
    /// `None` is an overview in text, and functions in the other formats.
    pub by: Option<By>,
    /// Matches function names.
    pub filter: Option<Regex>,
    /// `None` is a screenful in text, and every row in the other formats.
    pub top: Option<usize>,
    pub unit: Unit,
    /// Whether to list each thread's times.
    pub threads: bool,
}

impl<'a, 'p> Report<'a, 'p> {
    pub fn overview(analysis: &'a Analysis<'p>) -> Self {
        Report {
            analysis,
            by: None,
            filter: None,
            top: None,
            unit: Unit::Auto,
            threads: false,
        }
    }

    fn grouping(&self) -> By {
        self.by.unwrap_or(By::Function)
    }

    fn accepts_name(&self, name: &str) -> bool {
        self.filter
            .as_ref()
            .is_none_or(|filter| filter.is_match(name))
    }

    /// One device's first rows, and how many it has.
    fn rows_on(&self, device: Device, by: By, top: usize) -> (Vec<Row<'p>>, usize) {
        let filter = self.filter.as_ref();
        (self.analysis).top_rows(by, |it| it.device == device, filter, top)
    }

    /// What the filter leaves of all the function rows of one device.
    fn accepted<'r>(&self, functions: &'r [Row<'p>]) -> Cow<'r, [Row<'p>]> {
        match functions.first().filter(|_| self.filter.is_some()) {
            Some(row) => Cow::from(
                self.rows_on(row.function.device, By::Function, usize::MAX)
                    .0,
            ),
            None => functions.into(),
        }
    }

    fn top_rows(&self) -> Vec<Row<'p>> {
        let (by, top) = (self.grouping(), self.top.unwrap_or(usize::MAX));
        let filter = self.filter.as_ref();
        self.analysis.top_rows(by, |_| true, filter, top).0
    }
}
