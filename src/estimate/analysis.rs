//! The one way from a profile to costs, which every view takes.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use regex_lite::Regex;

use super::cpu::CpuModel;
use super::gpu::GpuModel;
use super::grouping::Grouping;
use super::{By, CostModel, Inlined, Job, Row, Selection, coverage};
use crate::profile::{Device, Function, FunctionId, Profile};
use crate::warning::{self, OUTPUT_DIFFERS, Warning};

pub struct Analysis<'p> {
    pub profile: &'p Profile,
    pub selection: Selection,
    pub jobs: Vec<Job<'p>>,
    pub cpu: CpuModel<'p>,
    pub gpu: GpuModel<'p>,
}

impl<'p> Analysis<'p> {
    pub fn new(profile: &'p Profile, selection: &Selection) -> Self {
        let jobs = selection.jobs(profile);
        Analysis {
            profile,
            selection: *selection,
            cpu: CpuModel::new(profile, &jobs, selection),
            gpu: GpuModel::new(profile, &jobs, selection),
            jobs,
        }
    }

    /// Every row of both devices, the most time first.
    pub fn rows(&self, by: By) -> Vec<Row<'p>> {
        self.rows_where(by, |_| true)
    }

    /// The rows of the functions that `keep` accepts, the most time first.
    pub fn rows_where(&self, by: By, keep: impl Fn(&Function) -> bool) -> Vec<Row<'p>> {
        let ids = [self.cpu.functions(), self.gpu.functions()]
            .concat()
            .into_iter();
        let kept = ids.filter(|id| self.profile.functions.get(id).is_some_and(&keep));
        sorted(
            kept.flat_map(|id| self.unsorted_rows(id, by, None))
                .collect(),
        )
    }

    /// The rows of the functions whose names match, also where they were inlined into others.
    pub fn rows_matching(&self, by: By, filter: Option<&Regex>) -> Vec<Row<'p>> {
        let Some(filter) = filter else {
            return self.rows(by);
        };
        // A few names fill most frames, and those of templates are long.
        let verdicts = RefCell::new(HashMap::<String, bool>::new());
        let matches = |name: &str| {
            let known = verdicts.borrow().get(name).copied();
            known.unwrap_or_else(|| {
                let verdict = filter.is_match(name);
                verdicts.borrow_mut().insert(name.to_owned(), verdict);
                verdict
            })
        };
        let rows = |id| {
            let function = self.profile.functions.get(&id)?;
            let part = match filter.is_match(&function.label()) {
                true => None,
                false => Some(Inlined::find(function, matches)?),
            };
            Some(self.unsorted_rows(id, by, part.as_ref()))
        };
        let ids = [self.cpu.functions(), self.gpu.functions()].concat();
        sorted(ids.into_iter().filter_map(rows).flatten().collect())
    }

    /// The rows inside a function's row, the most time first.
    pub fn rows_in(&self, function: &Row<'p>, by: By) -> Vec<Row<'p>> {
        sorted(self.unsorted_rows(function.id, by, function.part().as_ref()))
    }

    /// One function's rows, the most time first.
    pub fn rows_of(&self, id: FunctionId, by: By) -> Vec<Row<'p>> {
        sorted(self.unsorted_rows(id, by, None))
    }

    fn unsorted_rows(&self, id: FunctionId, by: By, part: Option<&Inlined<'p>>) -> Vec<Row<'p>> {
        let Some(function) = self.profile.functions.get(&id) else {
            return Vec::new();
        };
        Grouping {
            model: self.model(function.device),
            id,
            function,
        }
        .rows_within(by, part)
    }

    pub fn model(&self, device: Device) -> &dyn CostModel {
        match device {
            Device::Cpu => &self.cpu,
            Device::Gpu => &self.gpu,
        }
    }

    /// The doubts that are worth a reader's time.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.all_warnings();
        warnings.retain(|warning| warning.code != OUTPUT_DIFFERS);
        warnings
    }

    /// Every doubt about these figures, each once.
    pub fn all_warnings(&self) -> Vec<Warning> {
        let runs = self.jobs.iter().flat_map(|job| &job.runs);
        let mut warnings = coverage::doubts(&self.jobs, &self.selection);
        warnings.extend(warning::once_for_all_runs(
            runs.map(|run| &run.warnings[..]),
        ));
        warnings.extend(self.gpu.warnings());
        warnings.extend(self.cpu.warnings());
        warnings.extend(self.profile.warnings.iter().cloned());
        let mut seen = BTreeSet::new();
        warnings.retain(|warning| seen.insert(warning.clone()));
        warnings
    }
}

fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    // The bits of floats that are not negative sort as the floats do.
    rows.sort_by_cached_key(|row| {
        let size = (
            row.rank_ns().abs().to_bits(),
            row.costs.samples,
            row.costs.instructions,
        );
        (
            std::cmp::Reverse(size),
            row.id,
            row.addresses.first().copied(),
        )
    });
    rows
}
