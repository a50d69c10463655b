//! The one way from a profile to costs, which every view takes.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use indexmap::IndexSet;
use rayon::prelude::*;
use regex_lite::Regex;

use super::cpu::CpuModel;
use super::diff::Measure;
use super::finding::{self, Finding};
use super::gpu::GpuModel;
use super::grouping::Grouping;
use super::{
    By, CostModel, Estimate, Filter, Inlined, Job, OwnCode, Row, Selection, coverage, loops,
    own_lines,
};
use crate::common::lock;
use crate::meter;
use crate::profile::flow::FlowGraph;
use crate::profile::{Device, Function, FunctionId, Pass, Profile, Run};
use crate::warning::{self, Warning};

/// About so many instructions have their rows in memory at once, for a view that can do with that.
const BATCH_INSTRUCTIONS: usize = 20_000;
const BATCH_FUNCTIONS: usize = 1500;

pub struct Analysis<'p> {
    pub profile: &'p Profile,
    pub selection: Selection,
    pub jobs: Vec<Job<'p>>,
    pub cpu: CpuModel<'p>,
    pub gpu: GpuModel<'p>,
    own_lines_ns: OnceLock<HashMap<(String, u32), f64>>,
}

impl<'p> Analysis<'p> {
    pub fn new(profile: &'p Profile, selection: &Selection) -> Self {
        Analysis::of_jobs(profile, selection, selection.jobs(profile))
    }

    /// Without the timing runs of the jobs that were counted, whose counts then stand as they are.
    pub(crate) fn of_counts(profile: &'p Profile, selection: &Selection) -> Self {
        let mut jobs = selection.jobs(profile);
        for job in jobs.iter_mut().filter(|job| job.count(Pass::Count) > 0) {
            job.runs.retain(|run| run.start.pass == Pass::Count);
        }
        Analysis::of_jobs(profile, selection, jobs)
    }

    /// One analysis for each job, each made when it is asked for.
    pub(crate) fn by_job(
        profile: &'p Profile,
        selection: &Selection,
    ) -> impl Iterator<Item = Self> {
        let jobs = selection.jobs(profile).into_iter();
        jobs.map(move |job| Analysis::of_jobs(profile, selection, vec![job]))
    }

    fn of_jobs(profile: &'p Profile, selection: &Selection, jobs: Vec<Job<'p>>) -> Self {
        Analysis {
            profile,
            selection: *selection,
            cpu: CpuModel::new(profile, &jobs, selection),
            gpu: GpuModel::new(profile, &jobs, selection),
            jobs,
            own_lines_ns: OnceLock::new(),
        }
    }

    /// Takes the source files and binaries at or under some paths for the user's own too.
    pub(crate) fn owning(mut self, paths: &[PathBuf]) -> Self {
        self.cpu.own_paths = paths.to_vec();
        self.gpu.own_paths = paths.to_vec();
        self
    }

    /// If rows of this kind are made from it. Without own code, own lines are all lines.
    fn own_code(&self, by: By) -> Option<&OwnCode> {
        (by == By::OwnLine)
            .then(|| self.cpu.own())
            .filter(|it| !it.is_empty())
    }

    /// Every row of both devices, the most time first.
    pub fn rows(&self, by: By) -> Vec<Row<'p>> {
        self.rows_where(by, |_| true)
    }

    /// The rows of the functions that `keep` accepts, the most time first.
    pub(crate) fn rows_where(
        &self,
        by: By,
        keep: impl Fn(&Function) -> bool + Sync,
    ) -> Vec<Row<'p>> {
        self.top_rows(by, keep, &Filter::default(), usize::MAX).0
    }

    /// One device's rows, the most time first.
    pub(crate) fn rows_on(&self, device: Device, by: By) -> Vec<Row<'p>> {
        self.rows_where(by, |function| function.device == device)
    }

    /// The first `top` of the rows that meet both conditions, and how many there are in all.
    pub(crate) fn top_rows(
        &self,
        by: By,
        keep: impl Fn(&Function) -> bool + Sync,
        filter: &Filter,
        top: usize,
    ) -> (Vec<Row<'p>>, usize) {
        if by.is_of_launches() {
            let mut rows = self.gpu.launch_rows(by, filter);
            rows.retain(|row| keep(row.function));
            let count = rows.len();
            rows.truncate(top);
            return (rows, count);
        }
        // A few names fill most frames, and those of templates are long.
        let verdicts = Mutex::new(HashMap::<String, bool>::new());
        let matches = |filter: &Regex, name: &str| {
            let mut verdicts = lock(&verdicts);
            match verdicts.get(name) {
                Some(&verdict) => verdict,
                None => *(verdicts.entry(name.to_owned())).or_insert(filter.is_match(name)),
            }
        };
        let rows_of = |id| {
            let function = self.profile.functions.get(&id).filter(|it| keep(it))?;
            let part = match (filter.function.as_ref()).filter(|it| !it.is_match(&function.label()))
            {
                Some(filter) => Some(Inlined::find(function, |name| matches(filter, name))?),
                None => None,
            };
            let is_by_file = by == By::Module && filter.file.is_some();
            let mut rows =
                self.unsorted_rows(id, if is_by_file { By::File } else { by }, part.as_ref());
            rows.retain(|row| filter.accepts_file(row));
            let count = rows.len();
            Some((rows, count))
        };
        let first = |rows| {
            let mut rows = sorted(rows);
            rows.truncate(top);
            rows
        };
        let own = self.own_code(by);
        let is_joined = by.spans_functions() || own.is_some();
        let join = |(mut rows, count): (Vec<_>, usize), (more, more_count)| {
            rows.extend::<Vec<_>>(more);
            let has_many = rows.len() / 4 > top && !is_joined;
            (
                if has_many { first(rows) } else { rows },
                count + more_count,
            )
        };
        let mut ids = BTreeSet::from_iter([self.cpu.functions(), self.gpu.functions()].concat());
        ids.extend(own.iter().flat_map(|it| it.interpreted()));
        // Joining halves copies them, so only a few rows are joined that way.
        let of_batch = |ids: &[FunctionId]| {
            let rows = ids.par_iter().copied().filter_map(rows_of);
            rows.reduce(Default::default, join)
        };
        let ids = Vec::from_iter(ids);
        let batches = ids.chunks(BATCH_FUNCTIONS).map(of_batch);
        let (rows, count) = batches.fold((Vec::with_capacity(ids.len().min(top)), 0), join);
        let rows = match own {
            _ if !is_joined => return (first(rows), count),
            None => self.joined_rows(by, &rows),
            Some(_) => {
                let unowned = self
                    .unowned_rows()
                    .filter(|it| keep(it.function) && !filter.is_set());
                own_lines::joined(rows).into_iter().chain(unowned).collect()
            }
        };
        let count = rows.len();
        (first(rows), count)
    }

    /// The user's own interpreted functions, the most time first. Native functions have that time too.
    pub(crate) fn interpreted_functions(&self) -> Vec<Row<'p>> {
        let ids = self.cpu.own().interpreted();
        sorted(
            ids.flat_map(|id| self.unsorted_rows(id, By::Function, None))
                .collect(),
        )
    }

    /// The time of an own line on the CPU, in all the functions that it was compiled into.
    pub(crate) fn own_line_ns(&self, (file, line): (&str, u32)) -> Option<f64> {
        let all = self.own_lines_ns.get_or_init(|| {
            let rows = self.rows_on(Device::Cpu, By::OwnLine).into_iter();
            rows.filter_map(|it| Some(((it.file()?.to_owned(), it.line()?), it.spent_ns())))
                .collect()
        });
        all.get(&(file.to_owned(), line)).copied()
    }

    /// With these, own lines add up to all of the CPU's time.
    fn unowned_rows(&self) -> impl Iterator<Item = Row<'p>> {
        self.cpu.unowned().into_iter().map(|(id, costs)| Row {
            by: By::OwnLine,
            id,
            function: &self.profile.functions[&id],
            inlined: None,
            frame: None,
            addresses: Vec::new(),
            instruction: None,
            shape: None,
            widened: false,
            costs,
        })
    }

    /// A row for each module, or for each file of each module.
    fn joined_rows(&self, by: By, parts: &[Row<'p>]) -> Vec<Row<'p>> {
        let mut wholes = BTreeMap::<_, Vec<_>>::new();
        for part in parts {
            let (function, file) = (part.function, part.file().filter(|_| by == By::File));
            let whole = wholes.entry((function.device, &function.module.name, file));
            whole.or_default().push(part);
        }
        let row = |parts: Vec<&Row<'p>>| Row {
            by,
            frame: parts[0].frame.filter(|_| by == By::File),
            addresses: Vec::new(),
            costs: self.model(parts[0].function.device).joined(&parts).costs,
            ..*parts[0]
        };
        wholes.into_par_iter().map(|it| row(it.1)).collect()
    }

    pub(super) fn model(&self, device: Device) -> &dyn CostModel {
        match device {
            Device::Cpu => &self.cpu,
            Device::Gpu => &self.gpu,
        }
    }

    /// Visits a few of these function rows at a time, with the rows inside each, which are not
    /// sorted. The next batch is made meanwhile.
    pub(crate) fn in_batches<E>(
        &self,
        functions: &[Row<'p>],
        by: By,
        mut visit: impl FnMut(&[Row<'p>], &[Vec<Row<'p>>]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut instructions = 0;
        let batches = functions.chunk_by(move |function, _| {
            instructions += function.addresses.len();
            let has_room = instructions < BATCH_INSTRUCTIONS;
            instructions *= usize::from(has_room);
            has_room
        });
        let (mut ready, mut rows) = (&functions[..0], Vec::new());
        let size = |batch: &[Row]| batch.iter().map(|it| it.addresses.len()).sum();
        let _instructions = meter::start(size(functions));
        for batch in batches {
            let rows_of = |function: &Row| self.unsorted_rows(function.id, by, None);
            let mut next = Vec::new();
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| next = batch.par_iter().map(rows_of).collect());
                visit(ready, &std::mem::take(&mut rows))
            })?;
            meter::advance(size(batch));
            (ready, rows) = (batch, next);
        }
        visit(ready, &rows)
    }

    /// The rows inside a function's row, the most time first.
    pub(crate) fn rows_in(&self, function: &Row<'p>, by: By) -> Vec<Row<'p>> {
        sorted(self.unsorted_rows(function.id, by, function.part().as_ref()))
    }

    /// The `most` instructions of a CPU function that have the most time, in that order.
    pub(crate) fn hottest_instructions(&self, function: &Row<'p>, most: usize) -> Vec<Row<'p>> {
        let grouping = Grouping {
            model: &self.cpu,
            id: function.id,
            function: function.function,
            own: None,
        };
        let hottest = self.cpu.hottest(function.id, most).into_par_iter();
        sorted(hottest.map(|it| grouping.instruction_row(it)).collect())
    }

    /// One function's rows, the most time first.
    pub fn rows_of(&self, id: FunctionId, by: By) -> Vec<Row<'p>> {
        sorted(self.unsorted_rows(id, by, None))
    }

    fn unsorted_rows(&self, id: FunctionId, by: By, part: Option<&Inlined<'p>>) -> Vec<Row<'p>> {
        let Some(function) = self.profile.functions.get(&id) else {
            return Vec::new();
        };
        let mut rows = Grouping {
            model: self.model(function.device),
            id,
            function,
            own: self.own_code(by).filter(|_| function.device == Device::Cpu),
        }
        .rows(by, part);
        self.add_kernel_times(&mut rows);
        rows
    }

    /// How many loops each of a function's instructions is in, whether or not they ran.
    pub(crate) fn loop_depths(&self, function: &Function) -> Vec<u32> {
        let mut depths = vec![0; function.instructions.len()];
        for found in loops::find(&FlowGraph::new(&function.instructions)) {
            for block in found.body {
                depths[block].fill(found.depth);
            }
        }
        depths
    }

    /// One of the whole program's times. `functions` are all the function rows.
    pub(crate) fn total(&self, measure: Measure, functions: &[Row]) -> Option<Estimate> {
        let series = measure.series(&self.jobs, functions);
        (series.runs() > 0).then(|| series.estimate())
    }

    /// Those of both devices, the most worth acting on first.
    pub fn findings(&self) -> Vec<Finding> {
        let (cpu, gpu) = (&self.cpu, &self.gpu);
        finding::ranked([cpu.findings(), gpu.findings(), gpu.gap_findings()].concat())
    }

    /// The runs that the figures are from.
    pub(crate) fn runs(&self) -> impl Iterator<Item = &'p Run> {
        self.jobs.iter().flat_map(|job| job.runs.iter().copied())
    }

    /// The warnings that are worth a reader's time.
    pub fn warnings(&self) -> Vec<Warning> {
        warning::worth_reading(self.all_warnings())
    }

    /// Every warning about these figures, each once.
    pub(crate) fn all_warnings(&self) -> Vec<Warning> {
        let of_runs = self.runs().map(|run| &run.warnings[..]);
        let mut warnings = coverage::warnings(&self.jobs, &self.selection);
        warnings.extend(super::within::Miss::in_profile(self.profile));
        warnings.extend(warning::once_for_all_runs(of_runs));
        warnings.retain(|it| it.code != warning::NO_WINDOW || self.gpu.lacks_counts());
        warnings.extend(self.gpu.warnings());
        warnings.extend(self.cpu.warnings());
        warnings.extend(self.profile.warnings.iter().cloned());
        IndexSet::<_>::from_iter(warnings).into_iter().collect()
    }
}

/// The most time first.
pub(crate) fn sorted<'p, R: Borrow<Row<'p>>>(mut rows: Vec<R>) -> Vec<R> {
    // The bits of floats that are not negative sort as the floats do.
    rows.sort_by_cached_key(|row| {
        let row: &Row = row.borrow();
        let size = (
            row.rank_ns().abs().to_bits(),
            row.costs.samples,
            row.costs.instructions.or(row.costs.executions),
        );
        (
            std::cmp::Reverse(size),
            row.id,
            row.addresses.first().copied(),
        )
    });
    rows
}
