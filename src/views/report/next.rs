//! The one command to run after the first screen.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::Report;
use super::overview::{Overview, Rows};
use super::ranks::Imbalances;
use crate::estimate::gpu::Gap;
use crate::estimate::{By, Row};
use crate::profile::Device;
use crate::profile::gpu::Host;
use crate::text::shell_line;
use crate::views::format::printable;
use crate::views::table::{BOLD, DIM, Screen};

/// A GPU that is busy for less of its steady state waits for the host.
const STARVED: f64 = 0.5;
/// If the hottest function has less of the time, no function's code is worth reading yet.
const FLAT: f64 = 0.05;
/// A rank whose work is this far above the mean holds the others up.
const UNEVEN: f64 = 0.5;

pub(super) struct Suggestion {
    words: Vec<String>,
    purpose: &'static str,
}

pub(super) fn suggest(report: &Report, overview: &Overview) -> Option<Suggestion> {
    let (analysis, lead) = (report.analysis, overview.sections.first()?);
    let is_starved = || {
        let steady = analysis.gpu.whole_job().steady.as_ref();
        // The lines that launch are those of the launch sites.
        let is_elsewhere = |gaps: &[Gap]| gaps.first().is_some_and(|it| it.host == Host::Neither);
        steady.is_some_and(|it| it.busy_ns < STARVED * it.span_ns && is_elsewhere(&it.gaps))
            && analysis.cpu.leading_own_code().is_some()
    };
    let busiest = Imbalances::of(analysis).and_then(|it| it.figures.last().copied());
    let busiest = busiest.filter(|it| it.1.excess() >= UNEVEN);
    let busiest = busiest.map(|it| format!("report --rank {}", it.1.busiest_rank));
    let (command, purpose) = match (&lead.rows, &busiest) {
        (_, Some(command)) => (&**command, "the rank that the others wait for"),
        (Rows::Stays(_), _) => ("report --waits", "every system call and wait, by line"),
        _ if is_starved() => (
            "report --by own-line",
            "what the host does while the GPU waits",
        ),
        (
            Rows::Costs {
                by: Some(By::LaunchSite),
                ..
            },
            _,
        ) => (
            "report --by launch-site",
            "all your lines that launch kernels",
        ),
        (Rows::Costs { by: Some(_), .. }, _) => {
            ("annotate --source", "your code, with each line's cost")
        }
        (
            Rows::Costs {
                rows, functions, ..
            },
            _,
        ) => for_function(&rows[0], functions),
    };
    // Only `report` takes a process or a thread.
    let selection = analysis.selection;
    if selection.process.or(selection.thread).is_some() || report.filter.is_set() {
        return None;
    }
    let mut words = Vec::from_iter(command.split(' ').map(str::to_owned));
    let arguments = report.arguments.iter().map(|it| shell_line(&[it]));
    words.splice(1..1, arguments);
    Some(Suggestion { words, purpose })
}

fn for_function(hottest: &Row, functions: &[Row]) -> (&'static str, &'static str) {
    let is_cpu = hottest.function.device == Device::Cpu;
    let has_stacks = is_cpu && hottest.costs.inclusive_ns.is_some();
    let module = &hottest.function.module;
    let is_library = module.is_installed() && module.name.contains(".so");
    if has_stacks && hottest.spent_ns() < FLAT * Row::total_ns(functions) {
        (
            "html -o profile.html",
            "a flame graph, since no function stands out",
        )
    } else if has_stacks && is_library {
        ("report --callers", "who calls the hottest function")
    } else if hottest.function.instructions.is_empty() {
        ("report --by function", "every function")
    } else {
        ("annotate", "the hot code, with each instruction's cost")
    }
}

impl Suggestion {
    /// A long command goes on after a backslash, so that it can still be pasted.
    pub(super) fn write(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        const START: &str = "next: cyclemap";
        let (width, mut used) = (screen.width.unwrap_or(usize::MAX), START.len());
        write!(out, "{BOLD}{START}")?;
        for word in self.words.iter().map(|it| printable(it)) {
            if used + word.width() + "  \\".len() > width {
                writeln!(out, " \\")?;
                used = 0;
            }
            write!(out, " {word}")?;
            used += 1 + word.width();
        }
        write!(out, "{BOLD:#}")?;
        if used + self.purpose.len() + "  # ".len() <= width {
            write!(out, "  {DIM}# {}{DIM:#}", self.purpose)?;
        }
        writeln!(out)
    }
}
