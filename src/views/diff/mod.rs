//! What changed between two profiles, as text, Markdown, JSON or CSV.

pub(crate) mod csv;
mod instructions;
pub mod json;
mod layout;
pub(crate) mod markdown;
pub mod text;
mod times;

use crate::estimate::diff::{Changes, Comparison, Gate, Metric};
use crate::estimate::{By, Filter};
use crate::views::format::Unit;
use crate::warning::{Warning, worth_reading};

pub(crate) struct Diff<'a, 'p> {
    /// Of all runs.
    pub times: &'a Comparison<'p>,
    /// Of the counting runs. Unless a job was both timed and counted, it is the same.
    pub counts: &'a Comparison<'p>,
    pub metric: Metric,
    pub gate: Option<Gate>,
    /// `None` is what changed among functions, loops and lines in text, and functions otherwise.
    pub by: Option<By>,
    /// All rows are tested, whatever is shown.
    pub filter: Filter,
    /// `None` is a screenful in text, and every row in the other formats.
    pub top: Option<usize>,
    pub unit: Unit,
}

impl<'a, 'p> Diff<'a, 'p> {
    fn grouping(&self) -> By {
        self.by.unwrap_or(By::Function)
    }

    fn ranks_by_time(&self) -> bool {
        let has_no_counts = self.counts.instructions.is_empty();
        self.metric == Metric::Time && (has_no_counts || !self.times.totals.is_empty())
    }

    /// The comparison that the rows and the warnings are from.
    fn leading(&self) -> &'a Comparison<'p> {
        if self.ranks_by_time() {
            self.times
        } else {
            self.counts
        }
    }

    fn changes(&self, of: &Comparison<'p>, by: By) -> Changes<'p> {
        let mut changes = of.changes(by);
        changes.rows.retain(|row| self.filter.accepts(row.named()));
        changes
    }

    fn top_changes(&self) -> Changes<'p> {
        let mut changes = self.changes(self.leading(), self.grouping());
        changes.rows.truncate(self.top.unwrap_or(usize::MAX));
        changes
    }

    fn all_warnings(&self) -> Vec<Warning> {
        let metric = if self.ranks_by_time() {
            Metric::Time
        } else {
            Metric::Instructions
        };
        let clock = self.times.clock_warning().into_iter();
        clock.chain(self.leading().warnings(metric)).collect()
    }

    pub(crate) fn warnings(&self) -> Vec<Warning> {
        worth_reading(self.all_warnings())
    }
}
