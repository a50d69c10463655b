//! The first screen's tables: which there are, in what order, and with which rows.

use std::io::{self, Write};

use super::Report;
use super::cells::CostTable;
use super::notes::Detail;
use crate::estimate::cpu::{Activity, StayRow, is_profiler};
use crate::estimate::gpu::Kernel;
use crate::estimate::{Analysis, By, Row};
use crate::profile::{Device, Function};
use crate::views::table::Screen;
use crate::views::{columns, format, stays};

/// The most functions, and the most lines among them.
type Limits = (usize, usize);
const FUNCTIONS: Limits = (8, 14);
const KERNELS: Limits = (6, 12);
/// Under another table, which has the lines.
const KERNELS_BENEATH: Limits = (4, 0);
const FUNCTIONS_BENEATH: Limits = (4, 0);
const OWN_LINES: usize = 8;
const HOST_LINES: usize = 4;
const LAUNCH_SITES: usize = 10;
const STAYS: usize = 6;
/// A row with less than this share of the first one's weight waits for spare room.
const NOTABLE: f64 = 0.02;

pub(super) enum Rows<'r, 'p> {
    Stays(Vec<StayRow>),
    Costs {
        /// `None` for functions with their hottest lines.
        by: Option<By>,
        /// All of the device's function rows.
        functions: &'r [Row<'p>],
        /// The most wanted first. A line comes after its function.
        rows: Vec<Row<'p>>,
    },
}

pub(super) struct Section<'r, 'p> {
    pub rows: Rows<'r, 'p>,
    /// On what the rows leave out.
    pub notes: Vec<String>,
}

pub(super) struct Overview<'r, 'p> {
    report: &'r Report<'r, 'p>,
    /// At most three, none of them empty. The first says most about the reader's own lines.
    pub sections: Vec<Section<'r, 'p>>,
    kernels: Vec<Kernel>,
    pub kernels_shown: usize,
    pub hides_library_lines: bool,
}

impl<'r, 'p> Overview<'r, 'p> {
    pub(super) fn new(report: &'r Report<'r, 'p>, [gpu, cpu]: &'r [Vec<Row<'p>>; 2]) -> Self {
        let (model, is_whole) = (&report.analysis.cpu, !report.filter.is_set());
        let own_lines_lead = is_whole && model.leading_own_code().is_some();
        let mut sections = Vec::new();
        if gpu.is_empty() {
            let stays = is_whole.then(|| stay_section(report)).flatten();
            let stays_lead = stays.is_some() && model.is_mostly_outside();
            let limits = if own_lines_lead || stays_lead {
                FUNCTIONS_BENEATH
            } else {
                FUNCTIONS
            };
            sections.extend(own_lines_lead.then(|| own_lines(report, cpu, OWN_LINES)));
            sections.push(hottest(report, cpu, limits));
            let at = if stays_lead { 0 } else { sections.len() };
            sections.splice(at..at, stays);
        } else {
            sections.extend(is_whole.then(|| launch_sites(report, gpu)).flatten());
            let limits = if sections.is_empty() {
                KERNELS
            } else {
                KERNELS_BENEATH
            };
            sections.push(hottest(report, gpu, limits));
            sections.push(match own_lines_lead {
                true => own_lines(report, cpu, HOST_LINES),
                false => hottest(report, cpu, FUNCTIONS_BENEATH),
            });
        }
        sections.retain(|it| it.len() > 0);
        Overview {
            report,
            sections,
            kernels: report.analysis.gpu.kernels(),
            kernels_shown: gpu.len().min(KERNELS.0),
            hides_library_lines: own_lines_lead || !gpu.is_empty(),
        }
    }

    /// Writes the `most` wanted rows of a section, and returns those that are costs.
    pub(super) fn write(
        &self,
        section: &Section<'_, 'p>,
        most: usize,
        detail: Detail,
        out: &mut dyn Write,
        screen: Screen,
    ) -> io::Result<Vec<Row<'p>>> {
        let (report, most) = (self.report, most.min(section.len()));
        match &section.rows {
            Rows::Stays(rows) => {
                let profile = report.analysis.profile;
                stays::write(
                    &rows[..most],
                    (detail.sources, true),
                    profile,
                    report.unit,
                    out,
                    screen,
                )?;
                Ok(Vec::new())
            }
            Rows::Costs {
                by,
                functions,
                rows: all,
            } => {
                let mut rows = all[..most].to_vec();
                if by.is_none() {
                    rows.sort_by_key(|row| all.iter().position(|it| it.id == row.id));
                }
                let (by, kernels) = (*by, &self.kernels);
                CostTable {
                    by,
                    functions,
                    rows: &rows,
                    kernels,
                    detail,
                }
                .write(report, out, screen)?;
                Ok(rows)
            }
        }
    }
}

impl<'r, 'p> Section<'r, 'p> {
    fn of(by: Option<By>, functions: &'r [Row<'p>], rows: Vec<Row<'p>>) -> Self {
        Section {
            rows: Rows::Costs {
                by,
                functions,
                rows,
            },
            notes: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        match &self.rows {
            Rows::Stays(rows) => rows.len(),
            Rows::Costs { rows, .. } => rows.len(),
        }
    }

    /// How many rows there are before the first that hardly matters.
    pub(super) fn notable(&self) -> usize {
        let Rows::Costs { rows, .. } = &self.rows else {
            return self.len();
        };
        let least = NOTABLE * rows.first().map_or(0.0, Row::rank_ns);
        rows.iter().take_while(|it| it.rank_ns() >= least).count()
    }
}

/// The places that the first screen would lead with for one device's `functions` alone: its first
/// table of costs, and system time and waiting if those come before it.
pub(crate) fn leading<'p>(
    analysis: &Analysis<'p>,
    functions: &[Row<'p>],
) -> (Vec<Row<'p>>, Vec<StayRow>) {
    let of = |device| {
        Vec::from_iter(
            functions
                .iter()
                .filter(|it| it.function.device == device)
                .cloned(),
        )
    };
    let (report, functions) = (
        Report::overview(analysis),
        [Device::Gpu, Device::Cpu].map(of),
    );
    let mut stays = Vec::new();
    for section in Overview::new(&report, &functions).sections {
        match section.rows {
            Rows::Stays(rows) => stays = rows,
            Rows::Costs { rows, .. } => return (rows, stays),
        }
    }
    (Vec::new(), stays)
}

/// Whether a row's time went on the libraries that cyclemap loads, which are not the reader's concern.
pub(crate) fn is_ours(row: &Row) -> bool {
    row.costs.cpu.activity == Some(Activity::Profiler) && row.by == By::Function
        || is_profiler(row.function)
}

/// The hottest of one device's `functions`, and their hottest lines.
fn hottest<'r, 'p>(
    report: &Report<'_, 'p>,
    functions: &'r [Row<'p>],
    (most_functions, most_lines): Limits,
) -> Section<'r, 'p> {
    let total_ns = Row::total_ns(functions);
    let weight = |row: &Row| weight(row, total_ns);
    let accepted = report.accepted(functions);
    let is_chosen = report.top.is_some() || report.filter.is_set();
    let (lost, mut shown): (Vec<_>, Vec<_>) = (accepted.iter())
        .filter(|row| report.filter.is_set() || !is_ours(row))
        .partition(|row| row.costs.gpu.has_lost() && !is_chosen);
    shown.truncate(report.top.unwrap_or(most_functions));
    let least = shown.first().map_or(0.0, |it| weight(it) / 500.0);
    shown.retain(|row| report.top.is_some() || weight(row) >= least);

    let mut lines = Vec::new();
    for (owner, function) in shown.iter().enumerate() {
        let parts = parts(report, function, most_lines).into_iter();
        lines.extend(
            parts
                .filter(|row| weight(row) > 0.0)
                .map(|row| (owner, row)),
        );
    }
    lines.sort_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)));
    lines.truncate(most_lines);
    // The first function's hottest line follows it at once, and the others when they are due.
    let mut rows = Vec::new();
    for (next, function) in shown.iter().enumerate() {
        let first = lines.iter().position(|it| next == 1 && it.0 == 0);
        rows.extend(first.map(|index| lines.remove(index).1));
        let is_due = |it: &mut (usize, Row)| it.0 < next && weight(&it.1) >= weight(function);
        rows.extend(lines.extract_if(.., is_due).map(|it| it.1));
        rows.push((*function).clone());
    }
    rows.extend(lines.into_iter().map(|it| it.1));

    let mut section = Section::of(None, functions, rows);
    if !lost.is_empty() {
        let share = format::share(Some(lost.iter().map(|row| row.spent_ns()).sum()), total_ns);
        let lost = format::plural(lost.len(), "configuration");
        section.notes.push(format!(
            "{share} of the duration is in {lost} that lost in autotuning; see --by function"
        ));
    }
    section
}

/// `functions` are all of the CPU's.
fn own_lines<'r, 'p>(
    report: &Report<'_, 'p>,
    functions: &'r [Row<'p>],
    most: usize,
) -> Section<'r, 'p> {
    let most = report.top.unwrap_or(most);
    let keep = |it: &Function| it.device == Device::Cpu && !is_profiler(it);
    let (mut rows, _) = report.rows_where(keep, By::OwnLine, most);
    let least = report.analysis.cpu.whole_ns() / 200.0;
    rows.retain(|row| report.top.is_some() || row.rank_ns() >= least);
    Section::of(Some(By::OwnLine), functions, rows)
}

fn stay_section<'r, 'p>(report: &Report) -> Option<Section<'r, 'p>> {
    let model = &report.analysis.cpu;
    let rows = stays::notable(
        model.stay_rows(),
        model.user_ns(),
        report.top.unwrap_or(STAYS),
    );
    (!rows.is_empty()).then(|| Section {
        rows: Rows::Stays(rows),
        notes: Vec::new(),
    })
}

/// The hottest launch sites, if most of the time is in a framework's kernels, or in kernels without
/// lines that the user's lines launch. `functions` are all of the GPU's.
fn launch_sites<'r, 'p>(
    report: &Report<'_, 'p>,
    functions: &'r [Row<'p>],
) -> Option<Section<'r, 'p>> {
    let (mut rows, _) = report.rows_on(Device::Gpu, By::LaunchSite, usize::MAX);
    let is_foreign = |row: &&Row| {
        let has_operator = row
            .costs
            .gpu
            .launcher
            .iter()
            .any(|it| it.operator.is_some());
        has_operator || row.position().is_some() && row.function.frames.is_empty()
    };
    let ns: f64 = rows.iter().filter(is_foreign).map(Row::spent_ns).sum();
    rows.truncate(report.top.unwrap_or(LAUNCH_SITES));
    (2.0 * ns > Row::total_ns(functions))
        .then(|| Section::of(Some(By::LaunchSite), functions, rows))
}

/// What makes a row hot: its time, or in a profile without time, its samples or instructions.
fn weight(row: &Row, total_ns: f64) -> f64 {
    match total_ns > 0.0 {
        true => row.rank_ns(),
        false => columns::weight(row),
    }
}

/// A function's lines or, if it has none, its instructions: at least the `most` hottest.
fn parts<'p>(report: &Report<'_, 'p>, function: &Row<'p>, most: usize) -> Vec<Row<'p>> {
    let code = function.function;
    let by = match code.frames.iter().any(|frame| frame.line.is_some()) {
        _ if code.instructions.is_empty() || most == 0 => return Vec::new(),
        true => By::Line,
        // By their counts alone, a block's instructions are all alike.
        false if function.costs.samples == 0 && function.costs.spent_ns().is_none() => {
            return Vec::new();
        }
        false => By::Instruction,
    };
    // A row with only an upper bound says little, unless nothing better is known or it is hot.
    let is_vague = |row: &Row| row.costs.time_ns.is_some_and(format::is_bound);
    // A row costs time for each rank, and a function may have thousands.
    let is_quick =
        by == By::Instruction && code.device == Device::Cpu && function.inlined.is_none();
    let hottest = is_quick.then(|| report.analysis.hottest_instructions(function, 2 * most));
    let is_enough = |rows: &Vec<Row>| rows.iter().filter(|it| !is_vague(it)).count() >= most;
    let rows = (hottest.filter(is_enough)).unwrap_or_else(|| report.analysis.rows_in(function, by));
    let all_vague = rows.iter().all(is_vague);
    let is_hot = |row: &Row| row.spent_ns() >= function.spent_ns() / 5.0;
    let matters = |row: &Row| all_vague || !is_vague(row) || is_hot(row);
    rows.into_iter().filter(matters).collect()
}
