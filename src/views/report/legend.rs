//! How to read a report's figures.

use itertools::Itertools;

use super::Report;
use crate::estimate::{By, Row};
use crate::profile::{Device, Pass};
use crate::views::columns::WIDENED;
use crate::views::{launch_sites, stays};

fn is_of_nvprof(report: &Report) -> bool {
    let mut runs = report.analysis.profile.runs.values();
    runs.any(|run| matches!(run.start.pass, Pass::Trace | Pass::Metrics))
}

/// How to read some rows, or why there are none. A profile of counters alone needs neither.
pub(super) fn sentences(report: &Report, shown: &[Row]) -> Option<String> {
    let runs = || report.analysis.runs();
    (runs().next().is_none() || runs().any(|run| run.watch.is_none())).then(|| text(report, shown))
}

/// The marks in some rows, in a few words.
pub(super) fn marks(report: &Report, shown: &[Row]) -> Option<String> {
    let any = |has: fn(&Row) -> bool| shown.iter().any(has);
    let is_repeated = report
        .analysis
        .jobs
        .iter()
        .all(|it| it.count(Pass::Time) > 1);
    let interval = match is_repeated {
        true => "± 95% interval",
        false => "± 95% interval for this run",
    };
    let marks = [
        any(|row| row.costs.spent_ns().is_some()).then_some(interval),
        any(|row| {
            row.costs
                .spent_ns()
                .is_some_and(crate::views::format::is_bound)
        })
        .then_some("< at most"),
        any(has_estimated_count).then_some("~ estimate"),
        any(|row| row.widened).then_some("* unrolled"),
    ];
    Some(marks.into_iter().flatten().join(", ")).filter(|it| !it.is_empty())
}

fn has_estimated_count(row: &Row) -> bool {
    row.costs.executions.or(row.costs.instructions).is_some() && !row.costs.exact
}

fn text(report: &Report, shown: &[Row]) -> String {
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
            "“Each” is per call or execution, without callees unless the row has their time; CPI is cycles per instruction.",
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
        (any(has_estimated_count), "~ marks an estimated count."),
        (any(|row| row.widened), &widened),
    ];
    let said = sentences.iter().filter(|(applies, _)| *applies);
    Vec::from_iter(
        said.map(|(_, text)| *text)
            .chain(launch_sites::legend(shown).map(|it| it as &str)),
    )
    .join(" ")
}
