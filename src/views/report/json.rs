//! The report for programs. Its fields are a released interface: add, and never change.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::Report;
use crate::estimate::cpu::{CpuDetail, StayRow, Summary};
use crate::estimate::finding::Finding;
use crate::estimate::gpu::{GpuDetail, Kernel, WholeJob};
use crate::estimate::ranks::{self, RankTime};
use crate::estimate::{By, InstructionTotal, LoopShape, Row};
use crate::profile::{Device, Exit, Pass, Run, SourceFrame};
use crate::units::Nanos;
use crate::views::fields::{COSTS, Json, NAMING};
use crate::warning::Warning;

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Head<'a> {
    format: u32,
    by: By,
    warnings: Vec<Warning>,
    runs: Vec<JsonRun<'a>>,
    ranks: Vec<RankTime>,
    cpu: Option<Cpu>,
    gpu: Option<Gpu<'a>>,
    kernels: Vec<Kernel>,
    findings: Vec<Finding>,
    stays: Vec<StayRow>,
}

#[derive(Serialize)]
struct Cpu {
    #[serde(flatten)]
    times: Summary,
    #[serde(flatten)]
    total: InstructionTotal,
}

#[derive(Serialize)]
struct Gpu<'a> {
    #[serde(flatten)]
    job: &'a WholeJob,
    #[serde(flatten)]
    total: InstructionTotal,
}

#[derive(Serialize)]
struct JsonRun<'a> {
    pass: &'static str,
    command: &'a [String],
    host: &'a str,
    rank: Option<u32>,
    within: Option<&'a str>,
    status: Option<u8>,
    wall_ns: Option<Nanos>,
    user_ns: Option<Nanos>,
    system_ns: Option<Nanos>,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    #[serde(flatten)]
    naming: Json<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined_into: Option<String>,
    inlined: Vec<JsonFrame<'a>>,
    #[serde(flatten)]
    costs: Json<'a>,
    stalls: &'a Option<BTreeMap<String, f64>>,
    #[serde(flatten)]
    cpu: &'a CpuDetail,
    #[serde(flatten)]
    gpu: &'a GpuDetail,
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
    let (mut kernels, mut findings) = (analysis.gpu.kernels(), analysis.findings());
    kernels.retain(|kernel| report.filter.accepts_name(&kernel.name));
    findings.retain(|finding| report.filter.accepts_name(&finding.function));
    let functions = analysis.rows(By::Function);
    let [total, gpu] = [Device::Cpu, Device::Gpu].map(|it| analysis.instructions(it, &functions));
    let times = analysis
        .cpu
        .summary()
        .or(total.basis.map(|_| Summary::default()));
    drop(functions);
    let job = analysis.gpu.whole_job();
    let head = serde_json::to_string(&Head {
        format: FORMAT,
        by: report.grouping(),
        warnings: analysis.all_warnings(),
        runs: analysis.runs().map(run).collect(),
        ranks: ranks::times(&analysis.jobs),
        cpu: times.map(|times| Cpu { times, total }),
        gpu: (gpu.basis.is_some() || job.launches.is_some()).then_some(Gpu { job, total: gpu }),
        kernels,
        findings,
        stays: report.stay_rows(),
    })?;
    write!(out, "{},\"rows\":[", &head[..head.len() - 1])?;
    let mut line = Vec::new();
    for (index, row) in report.top_rows().iter().enumerate() {
        line.clear();
        line.extend(if index == 0 { "\n" } else { ",\n" }.as_bytes());
        serde_json::to_writer(&mut line, &json_row(row))?;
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
        within: run.start.within.as_deref(),
        status: end
            .filter(|end| end.exit != Exit::Detached)
            .map(|end| end.exit.status()),
        wall_ns: end.map(|end| end.wall),
        user_ns: accounted.map(|end| end.user),
        system_ns: accounted.map(|end| end.system),
    }
}

fn json_row<'a>(row: &'a Row) -> JsonRow<'a> {
    let frame = |frame: &'a SourceFrame| JsonFrame {
        function: frame.function.as_deref(),
        file: frame.file.as_deref(),
        line: frame.line,
    };
    let chain = row.instruction.iter().flat_map(|it| row.function.chain(it));
    JsonRow {
        naming: Json(row, NAMING),
        inlined_into: row
            .inlined
            .filter(|_| !row.by.is_of_launches())
            .map(|_| row.function.label()),
        inlined: chain.map(frame).collect(),
        costs: Json(row, COSTS),
        stalls: &row.costs.stalls,
        cpu: &row.costs.cpu,
        gpu: &row.costs.gpu,
        shape: row.shape,
    }
}
