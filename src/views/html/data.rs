//! The blocks of data behind all views but the code. `assets/types.d.ts` describes them.

use std::collections::HashMap;
use std::io;

use serde::Serialize;

use super::block;
use super::calls::Calls;
use super::flame::Flame;
use super::functions::{FunctionIndex, FunctionName};
use super::overview::{self, Fact, KernelCard};
use super::roofline::Roofline;
use super::spots::{Spot, Spots};
use super::tables::{Entry, Table};
use crate::estimate::cpu::Kind;
use crate::estimate::finding::Finding;
use crate::estimate::gpu::Kernel;
use crate::estimate::{Analysis, By, Row};
use crate::profile::Device;
use crate::text::shell_line;
use crate::units::Address;
use crate::views::annotate::listing::SourceLines;
use crate::views::columns::weight;
use crate::views::export::stacks;
use crate::views::export::timeline::{self, Timeline};
use crate::views::format::Unit;
use crate::views::report::overview::is_ours;
use crate::views::report::text::legend_of;
use crate::views::report::text::within;
use crate::views::report::{Report, notes};
use crate::views::{cpu_summary, gpu_summary, whole_job};

/// The width of a name in a list.
pub(crate) const SHORT_NAME: usize = 100;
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
    timelines: Vec<LinkedTimeline>,
}

/// What every part of the page is made from.
pub(super) struct Material<'a, 'p> {
    pub analysis: &'a Analysis<'p>,
    pub index: FunctionIndex,
    pub sources: SourceLines<'p>,
    pub findings: Vec<Finding>,
    pub kernels: Vec<Kernel>,
    pub calls: Calls,
}

#[derive(Serialize)]
struct LinkedTimeline {
    #[serde(flatten)]
    timeline: Timeline,
    /// For each name, the number of its kernel.
    functions: Vec<Option<usize>>,
}

#[derive(Serialize)]
pub(crate) struct DevicePart {
    pub device: Device,
    spots: Vec<Spot>,
    legend: String,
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

pub(crate) fn hexadecimal(address: Address) -> String {
    format!("{:#x}", address.0)
}

impl Page {
    /// `functions` divide the time. `named` are those in the `index`, which has interpreted ones too.
    pub(super) fn new(material: &Material, functions: &[Row], named: &[Row]) -> Self {
        let (analysis, index) = (material.analysis, &material.index);
        let part = |device| DevicePart::new(material, device, functions);
        let first_run = analysis.jobs.first().map(|job| &job.runs[0].start);
        let timelines = timeline::all(analysis).into_iter().take(MAX_TIMELINES);
        let timelines = timelines.map(|it| LinkedTimeline::new(it, material));
        let summary = analysis.cpu.summary();
        let mut kernels = material.kernels.clone();
        kernels.retain(|kernel| !kernel.variant.as_ref().is_some_and(|it| it.has_lost()));
        Page {
            command: first_run.map_or(String::new(), |start| shell_line(&start.command)),
            facts: overview::facts(analysis, functions),
            warnings: Vec::from_iter(analysis.warnings().into_iter().map(|it| it.message)),
            job: whole_job::lines(analysis.gpu.whole_job(), Unit::Auto),
            accounts: (within(analysis).map(|it| ("within", it)).into_iter())
                .chain(
                    summary
                        .iter()
                        .flat_map(|it| cpu_summary::lines(it, Unit::Auto)),
                )
                .collect(),
            kernels: overview::kernels(&kernels, index),
            roofline: Roofline::new(&kernels, index),
            functions: named.iter().map(FunctionName::new).collect(),
            devices: [Device::Gpu, Device::Cpu]
                .into_iter()
                .filter_map(part)
                .collect(),
            timelines: timelines.collect(),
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
        let tracks = self
            .timelines
            .iter()
            .map(|it| longest_track(&it.timeline) / 10);
        let lengths = tables.iter().map(|it| it.entries.len()).chain(tracks);
        let keep = lengths.max().unwrap_or(0) / 2;
        if keep < SHORT {
            return false;
        }
        tables.iter_mut().for_each(|table| table.truncate(keep));
        self.timelines
            .iter_mut()
            .for_each(|it| shorten(&mut it.timeline, 10 * keep));
        for function in self.functions.iter_mut().skip(keep) {
            function.name.clone_from(&function.short);
        }
        true
    }
}

impl LinkedTimeline {
    fn new(mut timeline: Timeline, material: &Material) -> Self {
        shorten(&mut timeline, MAX_TRACK);
        // Where a run has only names, they lead to the longest kernel of that name.
        let kernels = material.kernels.iter().rev();
        let named = HashMap::<_, _>::from_iter(kernels.map(|it| (&it.name, it.function)));
        let link = |(name, &kernel): (&mut String, &Option<_>)| {
            let variant = kernel.and_then(|id| material.analysis.gpu.variant(id));
            let kernel = kernel.or_else(|| named.get(name).copied());
            *name = gpu_summary::name(name, variant, SHORT_NAME);
            material.index.get(kernel?)
        };
        let names = timeline.names.iter_mut().zip(&timeline.kernels);
        LinkedTimeline {
            functions: names.map(link).collect(),
            timeline,
        }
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
    fn new(material: &Material, device: Device, functions: &[Row]) -> Option<Self> {
        let Material {
            analysis,
            index,
            sources,
            calls,
            ..
        } = material;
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
        let is_outside = device == Device::Cpu && analysis.cpu.is_mostly_outside();
        let with_stays = Some(analysis.cpu.whole_ns()).filter(|&it| it > 0.0);
        let whole = |has_stays| with_stays.filter(|_| has_stays).unwrap_or(total);
        let unsampled = notes::unsampled(&functions, &Report::overview(analysis));
        let table = |by, rows: &[Row]| {
            let mut table =
                Table::new((device, by), rows, whole(by == By::OwnLine), index, sources);
            let note = unsampled
                .iter()
                .filter(|_| matches!(by, By::Line | By::Loop));
            table.legend.extend(note.map(|note| format!(" {note}.")));
            table
        };
        let spots = Spots {
            analysis,
            device,
            functions: &functions,
            lines: &lines,
            whole: whole(is_beneath || is_outside),
            index,
            sources,
        };
        let shown = functions
            .iter()
            .take(HOTTEST)
            .chain(lines.iter().take(HOTTEST));
        let mut legend = legend_of(&Vec::from_iter(shown.cloned()));
        if is_outside && !is_beneath {
            legend +=
                " Shares under “Where to look” are of user time, system time and waiting together.";
        }
        let table_of_functions = table(By::Function, &functions);
        let mut hottest = table_of_functions.entries.clone();
        let hidden = functions
            .iter()
            .filter(|row| row.costs.gpu.has_lost() || is_ours(row));
        let hidden = Vec::from_iter(hidden.map(|row| index.of(row.id)));
        hottest.retain(|entry| !hidden.contains(&entry.target.function));
        hottest.truncate(HOTTEST);
        let is_shown = |kind| device == Device::Cpu && kind != Kind::Idle;
        Some(DevicePart {
            device,
            spots: spots.list(&material.findings),
            legend,
            hottest,
            functions: table_of_functions,
            loops: table(By::Loop, &rows(By::Loop)),
            lines: table(by, &lines),
            sites: table(By::LaunchSite, &rows(By::LaunchSite)),
            operators: table(By::Operator, &operators),
            flame: Flame::new(
                analysis,
                stacks::by_duration(analysis, device),
                index,
                calls,
            ),
            waits: Flame::new(analysis, analysis.cpu.stay_stacks(is_shown), index, calls),
        })
    }
}
