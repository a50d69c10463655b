//! Tells apart kernels that have the same name, as an autotuner's configurations do.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::JobModel;
use super::autotuning::{self, Autotuning};
use super::observed::duration_ns;
use crate::profile::gpu::KernelLaunches;
use crate::profile::{FunctionId, Profile};

/// What sets a kernel apart from its namesakes, in its longest geometry. A field is `None` where
/// they are all alike. The grid is given only if the first three leave a doubt, and the cubin
/// only if the grid does too.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Variant {
    pub block: Option<[u32; 3]>,
    pub shared_bytes_per_block: Option<u32>,
    pub registers_per_thread: Option<u32>,
    pub grid: Option<[u32; 3]>,
    pub module: Option<String>,
    pub autotuning: Option<Autotuning>,
    /// A winner ranks as if the time of the configurations that it beat were its own. This is that
    /// time, as a multiple of its own.
    #[serde(skip)]
    pub beaten: f64,
}

impl Variant {
    pub(crate) fn has_lost(&self) -> bool {
        self.autotuning == Some(Autotuning::Lost)
    }
}

/// The time that a kernel, or a part of one, ranks by.
pub(crate) fn rank_ns(ns: f64, variant: Option<&Variant>) -> f64 {
    ns * (1.0 + variant.map_or(0.0, |it| it.beaten))
}

/// A kernel's duration in the mean run of all jobs, and its longest launches.
struct Namesake<'p> {
    ns: f64,
    main: &'p KernelLaunches,
}

/// Of the kernels that have a namesake.
pub fn of(profile: &Profile, jobs: &[JobModel]) -> BTreeMap<FunctionId, Arc<Variant>> {
    let mut names = BTreeMap::<&str, BTreeMap<FunctionId, Namesake>>::new();
    for job in jobs {
        let runs = job.data.launches_by_run();
        for main in runs.iter().flat_map(|run| run.0) {
            let namesakes = names.entry(&main.name).or_default();
            let known = namesakes.entry(main.id());
            let known = known.or_insert(Namesake { ns: 0.0, main });
            known.ns += duration_ns(main) / runs.len() as f64;
            if (main.duration, main.launches) > (known.main.duration, known.main.launches) {
                known.main = main;
            }
        }
    }
    names.retain(|_, namesakes| namesakes.len() > 1);
    if names.is_empty() {
        return BTreeMap::new();
    }
    let outcomes = autotuning::outcomes(jobs.iter().flat_map(|job| &job.data.timings).copied());
    let mut variants = BTreeMap::new();
    for namesakes in names.values() {
        let lost = |(id, _): &(&FunctionId, _)| outcomes.get(*id) == Some(&Autotuning::Lost);
        let lost_ns: f64 = namesakes.iter().filter(lost).map(|(_, it)| it.ns).sum();
        let all = Vec::from_iter(namesakes.values().map(|it| it.main));
        for ((id, own), mut variant) in namesakes.iter().zip(differences(profile, &all)) {
            variant.autotuning = outcomes.get(id).copied();
            if variant.autotuning == Some(Autotuning::Won) {
                variant.beaten = lost_ns / own.ns.max(1.0);
            }
            variants.insert(*id, Arc::new(variant));
        }
    }
    variants
}

fn differences(profile: &Profile, all: &[&KernelLaunches]) -> Vec<Variant> {
    let blocks = varying(all, |it| Some(it.geometry.block));
    let shared = varying(all, |it| Some(it.resources?.shared_bytes_per_block));
    let registers = varying(all, |it| Some(it.resources?.registers_per_thread));
    let grids = varying(all, |it| Some(it.geometry.grid));
    let mut variants = Vec::from_iter((0..all.len()).map(|index| Variant {
        block: blocks[index],
        shared_bytes_per_block: shared[index],
        registers_per_thread: registers[index],
        ..Variant::default()
    }));
    for index in ambiguous(&variants) {
        variants[index].grid = grids[index];
    }
    for index in ambiguous(&variants) {
        let function = profile.functions.get(&all[index].id());
        variants[index].module = function.map(|it| it.module.name.to_string());
    }
    variants
}

/// Each one's figure, or none if they are all the same.
fn varying<T: PartialEq>(
    all: &[&KernelLaunches],
    figure: fn(&KernelLaunches) -> Option<T>,
) -> Vec<Option<T>> {
    let varies = all.iter().any(|it| figure(it) != figure(all[0]));
    Vec::from_iter(all.iter().map(|it| figure(it).filter(|_| varies)))
}

fn ambiguous(variants: &[Variant]) -> Vec<usize> {
    let copies = |index: usize| variants.iter().filter(move |it| **it == variants[index]);
    Vec::from_iter((0..variants.len()).filter(|&index| copies(index).nth(1).is_some()))
}
