//! The report for people: what was run, the tables, how to read them, and the warnings.

use std::io::{self, Write};

use super::overview::{self, Limits};
use super::{Report, listing, notes, ranks};
use crate::estimate::{Analysis, By, CostModel, Row};
use crate::profile::{Device, Pass};
use crate::text::{first_few, shell_line};
use crate::views::columns::WIDENED;
use crate::views::format::{cut, plural, printable, short_name};
use crate::views::table::{BOLD, Screen};
use crate::views::{cpu_summary, launch_sites, stays, totals, watch, whole_job};

const MAIN: Limits = Limits {
    functions: 8,
    lines: 14,
};
/// Each kernel has a heading of several lines.
const KERNELS: Limits = Limits {
    functions: 4,
    lines: 12,
};
/// Under the own lines, when those lead.
const OWN_LINES: usize = 8;
const STAYS: usize = 6;
const BENEATH: Limits = Limits {
    functions: 4,
    lines: 0,
};
/// For the CPU beside a GPU.
const SIDE: Limits = Limits {
    functions: 4,
    lines: 0,
};

pub fn write(report: &Report, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
    title(report, out, screen)?;
    for (label, text) in whole_job::lines(&report.analysis.gpu.whole_job(), report.unit) {
        screen.paragraph(out, &format!("{label:11}"), &text)?;
    }
    let functions = |device| report.analysis.rows_on(device, By::Function);
    let [gpu, cpu] = [Device::Gpu, Device::Cpu].map(functions);
    for (device, functions) in [(Device::Gpu, &gpu), (Device::Cpu, &cpu)] {
        let total = report.analysis.instructions(device, functions);
        if let Some(line) = totals::line(device, &total) {
            screen.paragraph(out, "total      ", &line)?;
        }
    }
    if let Some(summary) = report.analysis.cpu.summary() {
        cpu_summary::write(&summary, report.unit, report.threads, out, screen)?;
    }
    ranks::write(report, out, screen)?;
    let runs = || report.analysis.runs();
    for watch in runs().filter_map(|run| run.watch.as_ref()) {
        writeln!(out)?;
        watch::summary(out, screen, watch)?;
    }
    if report.stays {
        return write_stays(report, out, screen);
    }
    let cpu_is_aside = !gpu.is_empty();
    let mut cpu_limits = if cpu_is_aside { SIDE } else { MAIN };
    let mut shown = Vec::new();
    let is_first_screen = report.by.is_none() && !report.filter.is_set() && !cpu_is_aside;
    let own_lines_lead = is_first_screen && report.analysis.cpu.leading_own_code().is_some();
    let model = &report.analysis.cpu;
    let stay_rows = match is_first_screen {
        true => stays::notable(
            model.stay_rows(),
            model.user_ns(),
            report.top.unwrap_or(STAYS),
        ),
        false => Vec::new(),
    };
    let write_stays = |out: &mut dyn Write| {
        stays::write(
            (&stay_rows, 0),
            report.analysis.profile,
            report.unit,
            out,
            screen,
        )
    };
    let stays_lead = !stay_rows.is_empty() && model.is_mostly_outside();
    if stays_lead {
        write_stays(out)?;
        cpu_limits = BENEATH;
    }
    if own_lines_lead {
        shown = overview::write_own_lines(report, &cpu, OWN_LINES, out, screen)?;
        cpu_limits = BENEATH;
    }
    for (functions, limits) in [(gpu, KERNELS), (cpu, cpu_limits)] {
        let Some(device) = functions.first().map(|it| it.function.device) else {
            continue;
        };
        shown.extend(match report.by {
            Some(_) => listing::write(report, device, &functions, out, screen)?,
            None => overview::write(report, &functions, limits, out, screen)?,
        });
        if device == Device::Gpu && report.by.is_none() && !report.filter.is_set() {
            shown.extend(overview::write_launch_sites(
                report, &functions, out, screen,
            )?);
        }
        if !matches!(
            report.grouping(),
            By::Function | By::Module | By::LaunchSite | By::Operator
        ) && let Some(note) = notes::unsampled(&functions, report)
        {
            screen.paragraph(out, "", &note)?;
        }
    }
    if !stays_lead {
        write_stays(out)?;
    }
    if runs().next().is_none() || runs().any(|run| run.watch.is_none()) {
        writeln!(out)?;
        screen.paragraph(out, "", &legend(report, &shown))?;
    }
    let mut warnings = report.analysis.warnings();
    if own_lines_lead
        || report.by.map_or(cpu_is_aside, |it| {
            it.is_of_launches() || it == By::OwnLine && !report.analysis.cpu.own().is_empty()
        })
    {
        // No library's lines are shown, so none is missed.
        let of_cpu = report.analysis.cpu.warnings();
        warnings.retain(|it| it.code != "no-line-info" || !of_cpu.contains(it));
    }
    screen.warnings(out, &warnings)?;
    notes::write_findings(report, out, screen)
}

fn write_stays(report: &Report, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
    let rows = report.stay_rows();
    let (rows, hidden) = rows.split_at(report.top.unwrap_or(listing::SCREENFUL).min(rows.len()));
    stays::write(
        (rows, hidden.len()),
        report.analysis.profile,
        report.unit,
        out,
        screen,
    )?;
    let legend = match rows.len() + hidden.len() {
        0 => "No system time or waiting was found. It takes a timing run with stacks.",
        _ => {
            "Figures are for one run, and add up over threads. ± is a 95% interval, and ~ marks an \
              estimated count. An idle thread waits for work, and holds nothing up."
        }
    };
    writeln!(out)?;
    screen.paragraph(out, "", legend)?;
    screen.warnings(out, &report.analysis.warnings())
}

fn title(report: &Report, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
    let jobs = &report.analysis.jobs;
    let Some(first) = jobs.first().map(|job| &job.runs[0].start) else {
        return Ok(());
    };
    let command = shell_line(&first.command);
    let command = printable(&command);
    writeln!(
        out,
        "{BOLD}{}{BOLD:#}",
        cut(&command, screen.width.unwrap_or(usize::MAX))
    )?;

    let most = |pass| jobs.iter().map(|job| job.count(pass)).max().unwrap_or(0);
    let passes = [
        (Pass::Time, "timing run"),
        (Pass::Count, "counting run"),
        (Pass::Calibrate, "calibration run"),
    ];
    let passes = passes.into_iter().filter(|&(pass, _)| most(pass) > 0);
    let mut facts: Vec<_> = passes
        .map(|(pass, noun)| plural(most(pass), noun))
        .collect();
    facts.extend(several_jobs(report.analysis).map(|jobs| format!("summed over {jobs}")));
    let selection = report.analysis.selection;
    let selected = [
        ("rank", selection.rank),
        ("process", selection.process),
        ("thread", selection.thread),
    ];
    for (kind, id) in selected {
        facts.extend(id.map(|id| format!("only {kind} {id}")));
    }
    facts.extend((!first.processor.is_empty()).then(|| format!("on {}", first.processor)));
    screen.paragraph(out, "", &facts.join(", "))?;
    let within = within(report.analysis);
    within.map_or(Ok(()), |it| {
        screen.paragraph(out, &format!("{:11}", "within"), &it)
    })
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

fn is_of_nvprof(report: &Report) -> bool {
    let mut runs = report.analysis.profile.runs.values();
    runs.any(|run| matches!(run.start.pass, Pass::Trace | Pass::Metrics))
}

fn legend(report: &Report, shown: &[Row]) -> String {
    if shown.is_empty() {
        return match (&report.filter.function, report.by) {
            _ if report.top == Some(0) => "No row is shown, because of --top 0.".to_owned(),
            _ if report.filter.file.is_some() => {
                "No row is in a file that matches --file; --by file lists the files.".to_owned()
            }
            (Some(filter), _) => format!("Nothing matches --filter {filter}."),
            (None, Some(By::LaunchSite | By::Operator)) => "No launch in this profile has a stack. They come from timing a program that uses the GPU.".to_owned(),
            (None, Some(By::Loop)) => "No loop was found in the code that ran.".to_owned(),
            (None, _) if is_of_nvprof(report) => {
                "This profile holds what nvprof shows; see it with `cyclemap nvprof -i FILE`."
                    .to_owned()
            }
            (None, _) => "No instruction was sampled or counted.".to_owned(),
        };
    }
    legend_of(shown)
}

/// How to read the figures of some rows.
pub(crate) fn legend_of(shown: &[Row]) -> String {
    let any = |has: fn(&Row) -> bool| shown.iter().any(has);
    let widened = format!(
        "{WIDENED} marks code that looks unrolled or vectorised: one execution may cover several \
         source iterations."
    );
    let sentences = [
        (true, "Figures are for one run."),
        (
            any(|row| row.costs.spent_ns().is_some()),
            "± is a 95% interval, and < an upper bound.",
        ),
        (
            any(|row| row.by == By::OwnLine),
            "An own line has the time of the libraries that it calls, and --own adds to your code.",
        ),
        (
            any(|row| stays::is_notable(row.stays_ns(), row.spent_ns())),
            "Its share has its system time too, and the waiting that lengthens the run; see --waits.",
        ),
        (
            any(|row| row.function.device == Device::Cpu && row.costs.cpi.is_some()),
            "“Each” is per call or execution, callees left out; CPI is cycles per instruction.",
        ),
        (
            any(|row| row.function.device == Device::Gpu)
                && !any(|row| row.costs.spent_ns().is_some()),
            "On the GPU, an execution is one warp's.",
        ),
        (
            any(|row| {
                row.function.device == Device::Gpu
                    && row.costs.spent_ns().is_some()
                    && !row.by.is_of_launches()
            }),
            "On the GPU, an execution is one warp's: latency is how long it holds up that warp, \
             and throughput what it adds to the kernel's time.",
        ),
        (
            any(|row| row.costs.gpu.duration_ns.is_some() && !row.by.is_of_launches()),
            "Shares are of all kernels' durations, which lines divide by their samples.",
        ),
        (
            any(|row| {
                row.costs.executions.or(row.costs.instructions).is_some() && !row.costs.exact
            }),
            "~ marks an estimated count.",
        ),
        (any(|row| row.widened), &widened),
    ];
    let said = sentences.iter().filter(|(applies, _)| *applies);
    Vec::from_iter(
        said.map(|(_, text)| *text)
            .chain(launch_sites::legend(shown).map(|it| it as &str)),
    )
    .join(" ")
}
