//! The report for people: what was run, the tables, how to read them, and the warnings.

use std::io::{self, Write};

use super::head::Head;
pub(crate) use super::legend::legend_of;
use super::{Report, first_screen, legend, listing, notes};
use crate::estimate::{Analysis, By};
use crate::profile::Device;
use crate::text::first_few;
use crate::views::format::{plural, printable, short_name};
use crate::views::table::Screen;
use crate::views::{findings, stays};

pub fn write(report: &Report, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
    let devices = [Device::Gpu, Device::Cpu];
    let functions = devices.map(|device| report.analysis.rows_on(device, By::Function));
    if report.by.is_none() && !report.stays {
        return first_screen::write(report, &functions, out, screen);
    }
    Head::new(report, &functions, screen)?.write(usize::MAX, usize::MAX, out, screen)?;
    if report.stays {
        return write_stays(report, out, screen);
    }
    let (by, mut shown) = (report.grouping(), Vec::new());
    for (device, functions) in devices.into_iter().zip(&functions) {
        let lacks_lines = || functions.iter().all(|it| it.function.frames.is_empty());
        let leaves_to_host = by == By::OwnLine && !report.analysis.cpu.own().is_empty();
        if functions.is_empty() || (device == Device::Gpu && leaves_to_host && lacks_lines()) {
            continue;
        }
        shown.extend(listing::write(report, device, functions, out, screen)?);
        if !matches!(
            by,
            By::Function | By::Module | By::LaunchSite | By::Operator
        ) && let Some(note) = notes::unsampled(functions, report)
        {
            screen.paragraph(out, "", &note)?;
        }
    }
    if let Some(legend) = legend::sentences(report, &shown) {
        writeln!(out)?;
        screen.paragraph(out, "", &legend)?;
    }
    let is_own = by.is_of_launches() || by == By::OwnLine && !report.analysis.cpu.own().is_empty();
    screen.warnings(out, &notes::warnings(report.analysis, is_own))?;
    findings::write(notes::findings(report).iter(), out, screen)
}

fn write_stays(report: &Report, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
    let rows = report.stay_rows();
    let (rows, hidden) = rows.split_at(report.top.unwrap_or(listing::SCREENFUL).min(rows.len()));
    if !rows.is_empty() {
        writeln!(out)?;
        stays::write(
            rows,
            (listing::SOURCES, false),
            report.analysis.profile,
            report.unit,
            out,
            screen,
        )?;
    }
    listing::write_hidden(hidden.len(), out)?;
    let legend = match rows.len() + hidden.len() {
        0 => "No system time or waiting was found. It takes a timing run with stacks.",
        _ => {
            "Figures are for one run, and add up over threads. ± is a 95% interval, and ~ marks an \
              estimated count. An idle thread waits for work, and holds nothing up."
        }
    };
    writeln!(out)?;
    screen.paragraph(out, "", legend)?;
    let is_own = !report.analysis.cpu.own().is_empty();
    screen.warnings(out, &notes::warnings(report.analysis, is_own))
}

/// What `--within` keeps, if the profile has a pattern.
pub(crate) fn within(analysis: &Analysis) -> Option<String> {
    let (pattern, names) = (
        analysis.profile.pattern()?,
        analysis.cpu.matches_of_within(),
    );
    let names = first_few(names.iter().map(|it| short_name(it, 60)), 4);
    let mut text = printable(&format!("`{pattern}`")).into_owned();
    text.extend((!names.is_empty()).then(|| format!(": only calls of {}", printable(&names))));
    let is_timed = analysis.runs().any(|run| run.cpu_timing.is_some());
    text.extend(is_timed.then_some("; wall, user and system time are the whole program's"));
    Some(text)
}

/// `4 ranks` or `2 commands`, if there is more than one.
pub(crate) fn several_jobs(analysis: &Analysis) -> Option<String> {
    let noun = analysis.jobs.first()?.rank().map_or("command", |_| "rank");
    (analysis.jobs.len() > 1).then(|| plural(analysis.jobs.len(), noun))
}
