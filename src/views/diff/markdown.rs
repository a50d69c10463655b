//! The comparison as a short comment for a pull request, in GitHub's Markdown.

use std::io::{self, Write};

use super::layout::Layout;
use super::{Diff, instructions};
use crate::estimate::diff::Status;
use crate::views::format::{cut, plural};
use crate::views::markdown::{code, escaped};
use crate::views::table::Screen;
use crate::warning::Warning;

/// Names are shortened as on a terminal of this width.
const SCREEN: Screen = Screen { width: Some(150) };
const MOST_WARNINGS: usize = 5;
const LONGEST_WARNING: usize = 500;

pub(crate) fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let headline = diff.counts.instructions.iter().filter_map(|it| {
        Some(format!(
            ", {} {}",
            it.noun(),
            instructions::percent(it.steady_change?)
        ))
    });
    let headline = String::from_iter(headline).replacen(',', ":", 1);
    writeln!(out, "### cyclemap{}\n", escaped(&headline))?;
    if let Some(gate) = &diff.gate {
        let word = match gate.status {
            Status::Passed => "Passed",
            Status::Failed => "Failed",
            Status::Refused => "Not judged",
        };
        writeln!(out, "**{word}:** {}.\n", gate.message)?;
    }
    let layout = Layout::of(diff, SCREEN, true);
    for section in &layout.sections {
        section.table.write_markdown(out, section.names_code)?;
        if section.hidden > 0 {
            writeln!(out, "\nAnd {}.", plural(section.hidden, "more row"))?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{}", escaped(&layout.legend.join(" ")))?;
    let warnings = diff.warnings();
    if !warnings.is_empty() {
        let summary = plural(warnings.len(), "warning");
        let narrows = |it: &Warning| {
            it.code.starts_with("within-")
                || matches!(&*it.code, "mostly-speed-dependent" | "clock-differs")
        };
        let state = if warnings.iter().any(narrows) {
            " open"
        } else {
            ""
        };
        writeln!(out, "\n<details{state}><summary>{summary}</summary>\n")?;
        for warning in warnings.iter().take(MOST_WARNINGS) {
            writeln!(out, "- {}", code(&cut(&warning.message, LONGEST_WARNING)))?;
        }
        writeln!(out, "\n</details>")?;
    }
    Ok(())
}
