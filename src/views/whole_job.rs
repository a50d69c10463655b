//! The lines that a GPU's report opens with: how busy it was, and why it was not.

use itertools::Itertools;

use super::format::{Unit, count, percent, plural, share, short_position};
use crate::estimate::finding::Finding;
use crate::estimate::gpu::{Gap, GapFinding, WholeJob};
use crate::profile::gpu::Host;

const MOST_GAPS: usize = 3;
/// Gaps and pauses with less of the span are not worth a line.
const NOTABLE_SHARE: f64 = 0.01;
/// The same for what comes after the steady state.
const NOTABLE_REST: f64 = 0.05;

/// Each line as a label and its text, plain, for a terminal or a page.
pub(crate) fn lines(job: &WholeJob, unit: Unit) -> Vec<(&'static str, String)> {
    let mut lines = Vec::from_iter(job.span_ns.map(|span| ("GPU", busy(job, span, unit))));
    let label = if lines.is_empty() { "GPU" } else { "" };
    lines.extend(work(job, unit).map(|text| (label, text)));
    let (gaps, span, whole) = match &job.steady {
        Some(steady) => {
            let busy = share(Some(steady.busy_ns), steady.span_ns);
            let [span, start_up] = [steady.span_ns, steady.start_up_ns].map(|it| unit.duration(it));
            let mut text = format!("busy {busy} of {span}, after {start_up} of start-up");
            let whole_ns = job.span_ns.unwrap_or(0.0);
            let rest_ns = whole_ns - steady.start_up_ns - steady.span_ns;
            if rest_ns >= NOTABLE_REST * whole_ns {
                text += &format!("; {} follow", unit.duration(rest_ns));
            }
            lines.push(("steady", text));
            (&steady.gaps[..], steady.span_ns, "its gaps")
        }
        None => (
            job.gaps.as_deref().unwrap_or_default(),
            job.span_ns.unwrap_or(0.0),
            "gaps",
        ),
    };
    let notable = gaps.iter().filter(|it| it.time_ns >= NOTABLE_SHARE * span);
    let labels = std::iter::once(whole).chain(std::iter::repeat(""));
    lines.extend(labels.zip(notable.take(MOST_GAPS).map(|it| gap(it, span, unit))));
    lines
}

fn busy(job: &WholeJob, span: f64, unit: Unit) -> String {
    let length = unit.duration(span);
    let paused = job.paused_ns.filter(|&it| it >= NOTABLE_SHARE * span);
    let parts = [
        Some(match job.busy_ns {
            None => format!("in use for {length}"),
            busy => format!("busy {} of {length}", share(busy, span)),
        }),
        (job.devices.filter(|&it| it > 1)).map(|it| format!("the mean of {it} GPUs")),
        (job.shared == Some(true)).then(|| "by processes that share it".to_owned()),
        paused.map(|it| format!("without {} of cyclemap's pauses", unit.duration(it))),
    ];
    parts.into_iter().flatten().join(", ")
}

fn work(job: &WholeJob, unit: Unit) -> Option<String> {
    let launches = plural(job.launches? as usize, "launch");
    let copies = job.copies.zip(job.copy_ns).map(|copies| match copies {
        (0, _) => "no copies".to_owned(),
        (1, ns) => format!("1 copy {}", unit.duration(ns)),
        (copies, ns) => format!("{} copies {}", count(Some(copies), true), unit.duration(ns)),
    });
    let untraced = job.untraced_copies.filter(|&it| it > 0);
    let others = job.other_kernel_ns.filter(|&it| it > 0.0);
    let parts = [
        Some(format!(
            "kernels {} in {launches}",
            unit.duration(job.kernel_ns?)
        )),
        others.map(|ns| format!("other kernels {}", unit.duration(ns))),
        copies,
        untraced.map(|it| format!("{} more in pauses", count(Some(it), true))),
    ];
    Some(parts.into_iter().flatten().join(", "))
}

fn gap(gap: &Gap, span: f64, unit: Unit) -> String {
    let host = match gap.host {
        Host::Launching => "host launching",
        Host::Synchronising => "host synchronising",
        Host::Copying => "host copying",
        Host::Neither => "host elsewhere",
        Host::Queued => "between queued work",
    };
    let each = unit.duration(gap.time_ns / gap.count as f64);
    let (share, count) = (share(Some(gap.time_ns), span), count(Some(gap.count), true));
    let line = gap.lines.first().map(|it| {
        let relation = if it.meanwhile { "at" } else { "before" };
        let position = short_position((&it.file, it.line));
        format!(", {} {relation} {position}", percent(it.share.value))
    });
    format!(
        "{share} {host}: {count} × {each}{}",
        line.unwrap_or_default()
    )
}

/// What a finding on a kind of gap rests on.
pub(super) fn cause(finding: &Finding, cause: &GapFinding) -> String {
    let meanwhile = match cause.host {
        Host::Launching => "while the host launches",
        Host::Synchronising => "after the host has waited for it",
        Host::Copying => "while the host copies",
        Host::Neither => "while the host does other work",
        Host::Queued => "between queued kernels",
    };
    let relation = if cause.meanwhile { "on" } else { "before" };
    let on_line = cause.line_share.map(percent);
    let on_line = on_line.map(|it| format!("; {it} of that is {relation} this line"));
    format!(
        "the GPU idles {meanwhile}, for {} of the steady state{}",
        percent(finding.share),
        on_line.unwrap_or_default()
    )
}
