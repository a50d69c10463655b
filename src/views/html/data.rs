//! The blocks of data behind all views but the code. `assets/types.d.ts` describes them.

use std::collections::HashMap;
use std::io;

use serde::Serialize;

use super::block;
use super::flame::Flame;
use super::overview::{self, Fact, Finding, KernelCard};
use super::roofline::Roofline;
use super::tables::{Entry, Table};
use crate::estimate::cpu::Kind;
use crate::estimate::{Analysis, By, Row};
use crate::profile::{Device, FunctionId};
use crate::text::shell_line;
use crate::units::Address;
use crate::views::annotate::listing::SourceLines;
use crate::views::columns::weight;
use crate::views::export::stacks;
use crate::views::export::timeline::{self, Timeline};
use crate::views::format::{Unit, short_name};
use crate::views::report::text::within;
use crate::views::{cpu_summary, gpu_summary, whole_job};

/// The widths of a name in a list, and in the tooltip that searches also look at.
pub(crate) const SHORT_NAME: usize = 100;
const LONG_NAME: usize = 1000;
/// A job of many ranks has timelines for its first few. `--rank` gives any other's.
const MAX_TIMELINES: usize = 8;
/// Functions that the overview lists.
const HOTTEST: usize = 10;
/// Spans or points in one track.
const MAX_TRACK: usize = 100_000;

#[derive(Serialize)]
pub(crate) struct Page {
    command: String,
    facts: Vec<Fact>,
    /// Labelled sentences on how busy the GPU was.
    job: Vec<(&'static str, String)>,
    /// The same on where the CPU's time went, and how it was sampled.
    accounts: Vec<(&'static str, String)>,
    warnings: Vec<String>,
    kernels: Vec<KernelCard>,
    roofline: Option<Roofline>,
    functions: Vec<FunctionName>,
    pub devices: Vec<DevicePart>,
    #[serde(skip)]
    timelines: Vec<Timeline>,
}

#[derive(Serialize)]
struct FunctionName {
    name: String,
    short: String,
    module: String,
}

#[derive(Serialize)]
pub(crate) struct DevicePart {
    pub device: Device,
    /// The weight of all its functions, which shares are taken of.
    total: f64,
    findings: Vec<Finding>,
    hottest: Vec<Entry>,
    #[serde(skip)]
    functions: Table,
    #[serde(skip)]
    loops: Table,
    #[serde(skip)]
    lines: Table,
    #[serde(skip)]
    sites: Table,
    #[serde(skip)]
    operators: Table,
    #[serde(skip)]
    flame: Flame,
    /// That of system time and waiting.
    #[serde(skip)]
    waits: Flame,
}

/// Where a link leads: a function, and a line or an instruction in it.
#[derive(Clone, Serialize)]
pub(crate) struct Target {
    pub function: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

/// Numbers the functions, the hottest first.
pub(crate) struct FunctionIndex(HashMap<FunctionId, usize>);

impl FunctionIndex {
    pub(crate) fn new(functions: &[Row]) -> Self {
        FunctionIndex(functions.iter().map(|row| row.id).zip(0..).collect())
    }

    pub(crate) fn get(&self, id: FunctionId) -> Option<usize> {
        self.0.get(&id).copied()
    }

    /// For the function of a row, which always has a number.
    pub(crate) fn of(&self, id: FunctionId) -> usize {
        self.0[&id]
    }

    pub(crate) fn target(&self, row: &Row) -> Target {
        let address = row.address_or_header();
        let place = row
            .position()
            .filter(|_| matches!(row.by, By::Line | By::OwnLine | By::LaunchSite));
        let host = row.costs.gpu.launcher.as_ref().and_then(|it| it.host);
        Target {
            file: place.map(|(file, _)| file.to_owned()),
            line: place.map(|(_, line)| line),
            ..Target::new(self.of(host.unwrap_or(row.id)), address)
        }
    }
}

impl Target {
    pub(crate) fn new(function: usize, address: Option<Address>) -> Self {
        Target {
            function,
            file: None,
            line: None,
            address: address.map(hexadecimal),
        }
    }
}

pub(crate) fn hexadecimal(address: Address) -> String {
    format!("{:#x}", address.0)
}

impl Page {
    /// `functions` divide the time. `named` are those in the `index`, which has interpreted ones too.
    pub(crate) fn new(
        analysis: &Analysis,
        functions: &[Row],
        named: &[Row],
        index: &FunctionIndex,
        sources: &SourceLines,
    ) -> Self {
        let name = |row: &Row| FunctionName {
            name: gpu_summary::label(row, LONG_NAME),
            short: gpu_summary::label(row, SHORT_NAME),
            module: row.function.module.name.to_string(),
        };
        let part = |device| DevicePart::new(analysis, device, functions, index, sources);
        let first_run = analysis.jobs.first().map(|job| &job.runs[0].start);
        let mut timelines = timeline::all(analysis);
        timelines.truncate(MAX_TIMELINES);
        for timeline in &mut timelines {
            shorten(timeline, MAX_TRACK);
            for name in &mut timeline.names {
                *name = short_name(name, SHORT_NAME).into_owned();
            }
        }
        let summary = analysis.cpu.summary();
        let mut kernels = analysis.gpu.kernels();
        kernels.retain(|kernel| !kernel.variant.as_ref().is_some_and(|it| it.has_lost()));
        Page {
            command: first_run.map_or(String::new(), |start| shell_line(&start.command)),
            facts: overview::facts(analysis, functions),
            warnings: Vec::from_iter(analysis.warnings().into_iter().map(|it| it.message)),
            job: whole_job::lines(&analysis.gpu.whole_job(), Unit::Auto),
            accounts: (within(analysis).map(|it| ("within", it)).into_iter())
                .chain(
                    summary
                        .iter()
                        .flat_map(|it| cpu_summary::lines(it, Unit::Auto)),
                )
                .collect(),
            kernels: overview::kernels(&kernels, index),
            roofline: Roofline::new(&kernels, index),
            functions: named.iter().map(name).collect(),
            devices: [Device::Gpu, Device::Cpu]
                .into_iter()
                .filter_map(part)
                .collect(),
            timelines,
        }
    }

    /// The overview's block, and one for each view that has something to show.
    pub(crate) fn blocks(&self) -> io::Result<String> {
        let mut blocks = block("profile", self)?;
        for (device, part) in self.devices.iter().enumerate() {
            let tables = [
                ("functions", &part.functions),
                ("loops", &part.loops),
                ("lines", &part.lines),
                ("sites", &part.sites),
                ("operators", &part.operators),
            ];
            for (name, table) in tables.into_iter().filter(|it| !it.1.entries.is_empty()) {
                blocks += &block(&format!("{name}{device}"), table)?;
            }
            let flames = [("flame", &part.flame), ("waits", &part.waits)];
            for (name, flame) in flames.into_iter().filter(|it| it.1.has_frames()) {
                blocks += &block(&format!("{name}{device}"), flame)?;
            }
        }
        if !self.timelines.is_empty() {
            blocks += &block("timeline", &self.timelines)?;
        }
        Ok(blocks)
    }

    /// Drops the later half of its longest tables and tracks. Returns false when nothing is long.
    pub(crate) fn halve(&mut self) -> bool {
        const SHORT: usize = 100;
        let parts = self.devices.iter_mut();
        let mut tables =
            Vec::from_iter(parts.flat_map(|it| [&mut it.functions, &mut it.loops, &mut it.lines]));
        // A span takes about a tenth of the bytes of a table's entry.
        let tracks = self.timelines.iter().map(|it| longest_track(it) / 10);
        let lengths = tables.iter().map(|it| it.entries.len()).chain(tracks);
        let keep = lengths.max().unwrap_or(0) / 2;
        if keep < SHORT {
            return false;
        }
        tables.iter_mut().for_each(|table| table.truncate(keep));
        self.timelines
            .iter_mut()
            .for_each(|timeline| shorten(timeline, 10 * keep));
        for function in self.functions.iter_mut().skip(keep) {
            function.name.clone_from(&function.short);
        }
        true
    }
}

fn longest_track(timeline: &Timeline) -> usize {
    let lanes = timeline.lanes.iter().map(|lane| lane.spans.len());
    let counters = timeline.counters.iter().map(|it| it.points.len());
    lanes.chain(counters).max().unwrap_or(0)
}

/// Ends all tracks at the same instant, so that none has more than `most` entries.
fn shorten(timeline: &mut Timeline, most: usize) {
    const NOTE: &str = ", its first part only";
    let (lanes, counters) = (timeline.lanes.iter(), timeline.counters.iter());
    let lanes = lanes.filter_map(|it| Some(it.spans.get(most)?.0));
    let counters = counters.filter_map(|it| Some(it.points.get(most)?.0));
    let Some(end) = lanes.chain(counters).min() else {
        return;
    };
    for lane in &mut timeline.lanes {
        lane.spans.retain(|span| span.0 < end);
    }
    for counter in &mut timeline.counters {
        counter.points.retain(|point| point.0 < end);
    }
    if !timeline.title.ends_with(NOTE) {
        timeline.title += NOTE;
    }
}

impl DevicePart {
    fn new(
        analysis: &Analysis,
        device: Device,
        functions: &[Row],
        index: &FunctionIndex,
        sources: &SourceLines,
    ) -> Option<Self> {
        let own = functions.iter().filter(|row| row.function.device == device);
        let functions: Vec<Row> = own.cloned().collect();
        if functions.is_empty() {
            return None;
        }
        let rows = |by| analysis.rows_on(device, by);
        let is_beneath = device == Device::Cpu && analysis.cpu.leading_own_code().is_some();
        let by = if is_beneath { By::OwnLine } else { By::Line };
        let mut lines = rows(by);
        lines.retain(|row| !row.is_unowned());
        let mut total = Row::total_ns(&functions);
        match total > 0.0 {
            // A count is no part of a time.
            true => lines.retain(|row| row.costs.spent_ns().is_some()),
            false => total = functions.iter().map(weight).sum(),
        }
        let mut operators = rows(By::Operator);
        operators.retain(|row| {
            row.costs
                .gpu
                .launcher
                .iter()
                .any(|it| it.operator.is_some())
        });
        let table = |by, rows: &[Row]| Table::new(device, by, rows, index, sources);
        let table_of_functions = table(By::Function, &functions);
        let mut hottest = table_of_functions.entries.clone();
        let lost = functions.iter().filter(|row| row.costs.gpu.has_lost());
        let lost = Vec::from_iter(lost.map(|row| index.of(row.id)));
        hottest.retain(|entry| !lost.contains(&entry.target.function));
        hottest.truncate(HOTTEST);
        let is_shown = |kind| device == Device::Cpu && kind != Kind::Idle;
        Some(DevicePart {
            device,
            total,
            findings: overview::findings(analysis, device, &lines, total, index, sources),
            hottest,
            functions: table_of_functions,
            loops: table(By::Loop, &rows(By::Loop)),
            lines: table(by, &lines),
            sites: table(By::LaunchSite, &rows(By::LaunchSite)),
            operators: table(By::Operator, &operators),
            flame: Flame::new(analysis, stacks::by_duration(analysis, device), index),
            waits: Flame::new(analysis, analysis.cpu.stay_stacks(is_shown), index),
        })
    }
}
