//! What this machine can measure, and how to mend the rest.

use std::io::{self, Write};

use anstyle::AnsiColor;

use super::format::{UNKNOWN, Unit, printable};
use super::table::{Align, BOLD, Screen, Table};
use crate::estimate::diagnosis::{Finding, Status};
use crate::recording::probes::Probes;

/// Where a finding's text starts: after its status and the longest title.
const INDENT: usize = 31;

pub fn json(out: &mut dyn Write, probes: &Probes, findings: &[Finding]) -> io::Result<()> {
    let mut seen = serde_json::to_value(probes)?;
    let timers = seen.as_object_mut().and_then(|seen| seen.remove("timers"));
    let report = serde_json::json!({
        "format": 1,
        "capabilities": findings,
        "timers": timers,
        "probes": seen,
    });
    writeln!(out, "{report:#}")
}

pub fn text(
    out: &mut dyn Write,
    screen: Screen,
    probes: &Probes,
    findings: &[Finding],
) -> io::Result<()> {
    let mut heading = None;
    for (index, finding) in findings.iter().enumerate() {
        let own = section(probes, finding);
        if heading.replace(own.clone()).as_ref() != Some(&own) {
            let gap = if index > 0 { "\n" } else { "" };
            writeln!(out, "{gap}{BOLD}{}{BOLD:#}", printable(&own))?;
        }
        let same = findings[..index].iter().find(|other| {
            other.fix.is_some() && (&other.detail, &other.fix) == (&finding.detail, &finding.fix)
        });
        write_finding(out, screen, finding, same)?;
    }
    writeln!(out, "\n{BOLD}Timers{BOLD:#}")?;
    timers(probes).write(out, screen)
}

fn section(probes: &Probes, finding: &Finding) -> String {
    let device = |index| Some((index, probes.gpu.devices.get(index as usize)?));
    match finding.gpu.and_then(device) {
        Some((index, device)) => {
            let (name, (major, minor)) = (&device.name, device.compute_capability);
            format!("GPU {index}: {name}, compute capability {major}.{minor}")
        }
        None if finding.capability.starts_with("cpu-") => {
            let known = |fact: &Option<String>| fact.clone().unwrap_or(UNKNOWN.to_owned());
            let (processor, kernel) = (&probes.system.processor, &probes.system.kernel);
            format!("CPU: {}, Linux {}", known(processor), known(kernel))
        }
        None => "GPU".to_owned(),
    }
}

/// `same` is an earlier finding with the same cause, which is not spelt out again.
fn write_finding(
    out: &mut dyn Write,
    screen: Screen,
    finding: &Finding,
    same: Option<&Finding>,
) -> io::Result<()> {
    let (word, colour) = match finding.status {
        Status::Ok => ("ok", AnsiColor::Green),
        Status::Limited => ("limited", AnsiColor::Yellow),
        Status::Missing => ("missing", AnsiColor::Red),
    };
    let (detail, used_by) = (finding.detail.clone(), finding.used_by);
    let texts = match (same, &finding.fix) {
        (Some(same), _) => vec![format!("as for \"{}\"", same.title)],
        (None, Some(fix)) => vec![
            detail,
            format!("Needed by: {used_by}."),
            format!("Fix: {fix}"),
        ],
        (None, None) => vec![detail],
    };
    let width = screen.width.map(|it| it.saturating_sub(INDENT).max(30));
    let mut wrapped = Vec::new();
    for text in texts {
        Screen { width }.paragraph(&mut wrapped, "", &text)?;
    }
    let (style, title, room) = (colour.on_default(), finding.title, INDENT - 11);
    let mut margin = format!("  {style}{word:7}{style:#}  {title:room$}");
    for line in String::from_utf8_lossy(&wrapped).lines() {
        writeln!(out, "{margin}{line}")?;
        margin = " ".repeat(INDENT);
    }
    Ok(())
}

fn timers(probes: &Probes) -> Table {
    let mut table = Table::new(&[
        ("  timer", Align::Left),
        ("resolution", Align::Right),
        ("one read", Align::Right),
        ("used for", Align::Left),
    ]);
    let time = |ns: Option<f64>| ns.map_or(UNKNOWN.to_owned(), |ns| Unit::Auto.duration(ns));
    for timer in &probes.timers {
        table.row(vec![
            format!("  {}", timer.name),
            time(timer.resolution_ns),
            time(timer.read_ns),
            timer.used_for.clone(),
        ]);
    }
    table
}
