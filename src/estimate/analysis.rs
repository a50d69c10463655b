//! The one way from a profile to costs, which every view takes.

use std::collections::BTreeSet;

use super::cpu::CpuModel;
use super::gpu::GpuModel;
use super::grouping::Grouping;
use super::{By, CostModel, Job, Row, Selection, coverage};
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
        sorted(kept.flat_map(|id| self.unsorted_rows(id, by)).collect())
    }

    /// One function's rows, the most time first.
    pub fn rows_of(&self, id: FunctionId, by: By) -> Vec<Row<'p>> {
        sorted(self.unsorted_rows(id, by))
    }

    fn unsorted_rows(&self, id: FunctionId, by: By) -> Vec<Row<'p>> {
        let Some(function) = self.profile.functions.get(&id) else {
            return Vec::new();
        };
        Grouping {
            model: self.model(function.device),
            id,
            function,
        }
        .rows(by)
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
