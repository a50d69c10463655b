//! The report for programs. Its fields are a released interface: add, and never change.

use std::io::{self, Write};

use serde::Serialize;

use super::Report;
use crate::estimate::cpu::Summary;
use crate::estimate::gpu::{Finding, Kernel};
use crate::estimate::ranks::{self, RankTime};
use crate::estimate::{By, Costs, LoopShape, Row};
use crate::profile::{Device, Exit, Pass, Run, SourceFrame};
use crate::units::{Address, Nanos};
use crate::warning::Warning;

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Head<'a> {
    format: u32,
    by: By,
    warnings: Vec<Warning>,
    runs: Vec<JsonRun<'a>>,
    ranks: Vec<RankTime>,
    cpu: Option<Summary>,
    kernels: Vec<Kernel>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct JsonRun<'a> {
    pass: &'static str,
    command: &'a [String],
    host: &'a str,
    rank: Option<u32>,
    status: Option<u8>,
    wall_ns: Option<Nanos>,
    user_ns: Option<Nanos>,
    system_ns: Option<Nanos>,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    device: Device,
    module: &'a str,
    function: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined_into: Option<String>,
    file: Option<&'a str>,
    line: Option<u32>,
    inlined: Vec<JsonFrame<'a>>,
    address: Option<Address>,
    text: Option<&'a str>,
    #[serde(flatten)]
    costs: &'a Costs,
    widened: bool,
    #[serde(flatten)]
    shape: Option<LoopShape>,
}

#[derive(Serialize)]
struct JsonFrame<'a> {
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
}

/// One object, with a line for each row, so that `grep` and `head` are of use.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let analysis = report.analysis;
    let (mut kernels, mut findings) = (analysis.gpu.kernels(), analysis.gpu.findings());
    kernels.retain(|kernel| report.accepts_name(&kernel.name));
    findings.retain(|finding| report.accepts_name(&finding.kernel));
    let head = serde_json::to_string(&Head {
        format: FORMAT,
        by: report.grouping(),
        warnings: analysis.all_warnings(),
        runs: analysis
            .jobs
            .iter()
            .flat_map(|job| &job.runs)
            .map(|it| run(it))
            .collect(),
        ranks: ranks::times(&analysis.jobs),
        cpu: analysis.cpu.summary(),
        kernels,
        findings,
    })?;
    write!(out, "{},\"rows\":[", &head[..head.len() - 1])?;
    let mut line = Vec::new();
    for (index, row) in report.top_rows().iter().enumerate() {
        line.clear();
        line.extend(if index == 0 { "\n" } else { ",\n" }.as_bytes());
        serde_json::to_writer(&mut line, &json_row(row, report.grouping()))?;
        out.write_all(&line)?;
    }
    writeln!(out, "\n]}}")
}

fn run(run: &Run) -> JsonRun<'_> {
    let end = run.end.as_ref();
    // The time of any other pass is mostly the collector's.
    let timed = end.filter(|_| run.start.pass == Pass::Time);
    let accounted = timed.filter(|end| end.user.0 > 0 || end.system.0 > 0);
    JsonRun {
        pass: run.start.pass.name(),
        command: &run.start.command,
        host: &run.start.host,
        rank: run.start.rank.map(|rank| rank.index),
        status: end
            .filter(|end| end.exit != Exit::Detached)
            .map(|end| end.exit.status()),
        wall_ns: end.map(|end| end.wall),
        user_ns: accounted.map(|end| end.user),
        system_ns: accounted.map(|end| end.system),
    }
}

fn json_row<'a>(row: &'a Row, by: By) -> JsonRow<'a> {
    let frame = |frame: &'a SourceFrame| JsonFrame {
        function: frame.function.as_deref(),
        file: frame.file.as_deref(),
        line: frame.line,
    };
    let chain = row
        .instruction
        .into_iter()
        .flat_map(|it| row.function.chain(it));
    JsonRow {
        device: row.function.device,
        module: &row.function.module.name,
        function: row.name(),
        inlined_into: row.inlined.map(|_| row.function.label()),
        file: row.file(),
        line: row.line(),
        inlined: chain.map(frame).collect(),
        address: row.address(by),
        text: row.text(),
        costs: &row.costs,
        widened: row.widened,
        shape: row.shape,
    }
}
