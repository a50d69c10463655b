//! What changed between two profiles, as text, JSON or CSV.

pub(crate) mod csv;
pub mod json;
pub mod text;

use regex_lite::Regex;

use crate::estimate::By;
use crate::estimate::diff::{Changes, Comparison};
use crate::views::format::Unit;

pub struct Diff<'a, 'p> {
    pub comparison: &'a Comparison<'p>,
    /// `None` is what changed among functions, loops and lines in text, and functions otherwise.
    pub by: Option<By>,
    /// Matches function names. All rows are tested, whatever is shown.
    pub filter: Option<Regex>,
    /// `None` is a screenful in text, and every row in the other formats.
    pub top: Option<usize>,
    pub unit: Unit,
}

impl<'p> Diff<'_, 'p> {
    fn grouping(&self) -> By {
        self.by.unwrap_or(By::Function)
    }

    fn changes(&self, by: By) -> Changes<'p> {
        let mut changes = self.comparison.changes(by);
        if let Some(filter) = &self.filter {
            let rows = &mut changes.rows;
            rows.retain(|row| filter.is_match(&row.named().function.label()));
        }
        changes
    }

    fn top_changes(&self) -> Changes<'p> {
        let mut changes = self.changes(self.grouping());
        changes.rows.truncate(self.top.unwrap_or(usize::MAX));
        changes
    }
}
