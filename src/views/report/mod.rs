//! Costs by function, loop, line or instruction, as text, JSON or CSV.

mod cells;
pub mod csv;
pub mod json;
pub mod listing;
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

    fn rows(&self) -> Vec<Row<'p>> {
        self.analysis
            .rows_matching(self.grouping(), self.filter.as_ref())
    }

    fn rows_on(&self, device: Device, by: By) -> Vec<Row<'p>> {
        let Some(filter) = &self.filter else {
            return self.analysis.rows_where(by, |it| it.device == device);
        };
        let mut rows = self.analysis.rows_matching(by, Some(filter));
        rows.retain(|row| row.function.device == device);
        rows
    }

    /// What the filter leaves of all the function rows of one device.
    fn accepted<'r>(&self, functions: &'r [Row<'p>]) -> Cow<'r, [Row<'p>]> {
        match functions.first().filter(|_| self.filter.is_some()) {
            Some(row) => self.rows_on(row.function.device, By::Function).into(),
            None => functions.into(),
        }
    }

    fn top_rows(&self) -> Vec<Row<'p>> {
        let mut rows = self.rows();
        rows.truncate(self.top.unwrap_or(usize::MAX));
        rows
    }
}
