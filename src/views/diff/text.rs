//! The comparison for a terminal: the totals, the rows that changed, and the warnings.

use std::io::{self, Write};

use super::Diff;
use super::layout::Layout;
use crate::views::format::plural;
use crate::views::table::{DIM, Screen};

pub(crate) fn write(diff: &Diff, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
    let layout = Layout::of(diff, screen, false);
    for section in &layout.sections {
        section.table.write(out, screen)?;
        if section.hidden > 0 {
            let more = plural(section.hidden, "more row");
            writeln!(out, "{DIM}{more}; see --top{DIM:#}")?;
        }
        writeln!(out)?;
    }
    screen.paragraph(out, "", &layout.legend.join(" "))?;
    screen.warnings(out, &diff.warnings())
}
