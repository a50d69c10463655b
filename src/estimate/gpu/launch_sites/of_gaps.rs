//! The own lines of the stacks that gaps have.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};

use super::place::Reader;
use crate::estimate::OwnCode;
use crate::estimate::gpu::GpuModel;
use crate::estimate::gpu::gaps::OwnLines;
use crate::profile::gpu::{GpuTiming, Phase};
use crate::profile::{StackId, StackTable};

impl<'p> GpuModel<'p> {
    /// For each job, its timing runs.
    pub(in crate::estimate::gpu) fn lines_of_gaps(&self) -> Vec<Vec<(&'p GpuTiming, OwnLines)>> {
        let own = LazyCell::new(|| OwnCode::of(self.profile, &self.own_paths));
        let of_run = |timing: &'p GpuTiming, stacks: &StackTable| {
            let launches = timing.kernels.iter().flat_map(|kernel| {
                let stacks = kernel.origins.iter().filter_map(|it| it.stack);
                stacks.map(|it| (it.0, kernel.name.as_str()))
            });
            let kernels = HashMap::<_, _>::from_iter(launches);
            let parts = timing.loads.iter().flat_map(|it| &it.devices);
            let all = BTreeSet::from_iter(parts.flat_map(|it| it.phases()).flat_map(Phase::stacks));
            let line = |stack| {
                let mut reader = Reader {
                    profile: self.profile,
                    own: &own,
                    shown: &mut StackTable::default(),
                };
                let frames = Vec::from_iter(stacks.frames(Some(StackId(stack))));
                let mut place = reader.place(&frames, kernels.get(&stack).unwrap_or(&""));
                Some((stack, place.lines.pop()?))
            };
            (timing, all.into_iter().filter_map(line).collect())
        };
        Vec::from_iter(self.jobs.iter().map(|job| {
            let runs = job.data.timings.iter().zip(job.data.launches_by_run());
            runs.map(|(timing, it)| of_run(timing, it.2)).collect()
        }))
    }
}
