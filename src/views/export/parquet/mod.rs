//! Parquet tables, with the schema in `docs/reference/exports.md`. Each job has rows of its own, so
//! that ranks can be compared, and the tables of many profiles can be read as one.

mod batch;

use std::collections::BTreeMap;

use parquet::errors::Result;

use self::batch::{Batch, Columns, Output, TableFile};
use super::timeline::Timeline;

use crate::estimate::{Analysis, By, Job, Row, sorted};
use crate::profile::{Device, Run};
use crate::text::shell_line;
use crate::views::columns::stalls;
use crate::views::fields::{self, COSTS, Field, NAMING, PARQUET, Read};

const ROW_TABLES: [(&str, By); 4] = [
    ("functions", By::Function),
    ("loops", By::Loop),
    ("lines", By::Line),
    ("instructions", By::Instruction),
];
const OTHER_TABLES: [&str; 5] = ["own_lines", "stalls", "runs", "spans", "counters"];

/// The tables' names, in the order of the files that [`write`] takes.
pub(crate) fn tables() -> impl Iterator<Item = &'static str> {
    ROW_TABLES.iter().map(|it| it.0).chain(OTHER_TABLES)
}

/// Each analysis is of one job.
pub fn write<'o, 'p>(
    analyses: impl Iterator<Item = Analysis<'p>>,
    outputs: impl Iterator<Item = Output<'o>>,
) -> Result<()> {
    let mut files = BTreeMap::from_iter(tables().zip(outputs.map(TableFile::new)));
    let mut append = |name, columns| files.get_mut(name).map_or(Ok(()), |it| it.append(columns));
    for analysis in analyses {
        let _tables = crate::meter::start(ROW_TABLES.len());
        let (job, functions) = (&analysis.jobs[0], analysis.rows(By::Function));
        for (name, by) in ROW_TABLES {
            analysis.in_batches(&functions, by, |_, rows| {
                let rows = sorted(rows.iter().flatten().collect());
                if by == By::Instruction {
                    append("stalls", reasons(job, &rows))?;
                }
                append(
                    name,
                    of_rows(job, &rows, &[NAMING, COSTS], |row| row).columns,
                )
            })?;
        }
        // Without own code, they would repeat the lines.
        let own = analysis.rows_where(By::OwnLine, |it| {
            it.device == Device::Cpu && !analysis.cpu.own().is_empty()
        });
        append(
            "own_lines",
            of_rows(job, &own, &[NAMING, COSTS], |row| row).columns,
        )?;
        append("runs", runs(job))?;
        let timelines = job
            .runs
            .iter()
            .map(|&run| (run, Timeline::of(run, analysis.profile)));
        let timelines = Vec::from_iter(timelines);
        append("spans", spans(job, &timelines))?;
        append("counters", counters(job, &timelines))?;
    }
    files.into_values().try_for_each(TableFile::finish)
}

fn run_id(run: &Run) -> Option<String> {
    Some(format!("{:016x}", run.start.id.0))
}

/// The columns that every table starts with.
fn of_job<'i, T>(job: &Job, items: &'i [T]) -> Batch<'i, T> {
    let first = job.runs[0];
    let (id, command) = (run_id(first), shell_line(&first.start.command));
    Batch::new(items)
        .text("job", |_| id.as_ref())
        .text("command", |_| Some(&command))
        .integer("rank", |_| job.rank().map(|rank| rank.index))
}

fn of_rows<'i, 'p: 'i, T>(
    job: &Job,
    items: &'i [T],
    lists: &[&'static [Field]],
    row: fn(&T) -> &Row<'p>,
) -> Batch<'i, T> {
    let add = |batch: Batch<'i, T>, &Field { name, read, .. }| match read {
        Read::Text(read) => batch.text(name, |it| read(row(it))),
        Read::Integer(read) => batch.integer(name, |it| read(row(it))),
        Read::Real(read) => batch.real(name, |it| read(row(it))),
        Read::Flag(read) => batch.flag(name, |it| Some(read(row(it)))),
        Read::Figure(read) | Read::Time(read) => batch.estimate(name, |it| read(row(it))),
    };
    fields::of(PARQUET, lists).fold(of_job(job, items), add)
}

fn reasons(job: &Job, rows: &[&Row]) -> Columns {
    let items = rows
        .iter()
        .flat_map(|&row| stalls(row).into_iter().map(move |it| (row, it)));
    let items = Vec::from_iter(items);
    of_rows(job, &items, &[NAMING], |item| item.0)
        .text("reason", |(_, (reason, _))| Some(reason))
        .real("cycles_per_execution", |&(_, (_, cycles))| Some(cycles))
        .columns
}

fn runs(job: &Job) -> Columns {
    of_job(job, &job.runs)
        .text("run", |run| run_id(run))
        .text("pass", |run| Some(run.start.pass.name()))
        .text("host", |run| Some(&run.start.host))
        .text("processor", |run| Some(&run.start.processor))
        .integer("started_unix_ns", |run| Some(run.start.started_unix.0))
        .integer("wall_ns", |run| Some(run.end.as_ref()?.wall.0))
        .columns
}

fn spans(job: &Job, timelines: &[(&Run, Timeline)]) -> Columns {
    let mut items = Vec::new();
    for (run, timeline) in timelines {
        for lane in &timeline.lanes {
            let spans = lane.spans.iter();
            items.extend(spans.map(|span| (run, lane, span, &timeline.names[span.2])));
        }
    }
    of_job(job, &items)
        .text("run", |(run, ..)| run_id(run))
        .text("lane", |(_, lane, ..)| Some(&lane.title))
        .text("name", |(.., name)| Some(name))
        .integer("start_ns", |(_, _, (start, ..), _)| Some(start.0))
        .integer("duration_ns", |(_, _, (_, duration, _), _)| {
            Some(duration.0)
        })
        .columns
}

fn counters(job: &Job, timelines: &[(&Run, Timeline)]) -> Columns {
    let mut items = Vec::new();
    for (run, timeline) in timelines {
        for counter in &timeline.counters {
            items.extend(counter.points.iter().map(|point| (run, counter, point)));
        }
    }
    of_job(job, &items)
        .text("run", |(run, ..)| run_id(run))
        .text("name", |(_, counter, _)| Some(&counter.title))
        .text("unit", |(_, counter, _)| Some(&counter.unit))
        .integer("start_ns", |(.., (start, ..))| Some(start.0))
        .integer("end_ns", |(.., (_, end, _))| Some(end.0))
        .real("value", |(.., (.., value))| Some(*value))
        .columns
}
