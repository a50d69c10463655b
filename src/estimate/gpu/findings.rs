//! What is worth changing in each kernel: its symptoms, weighed by what their remedies would gain.

use std::sync::Arc;

use serde::Serialize;

use super::authors::Author;
use super::gain::Remedy;
use super::limit::{SATURATED, Unit};
use super::symptoms::Subject;
use super::{GpuModel, Kernel, LaunchSite, Variant, idle};
use crate::estimate::finding::{Cause, Finding, Place};
use crate::estimate::{CostModel, Estimate};
use crate::profile::{Device, FunctionId};
use crate::units::Address;

/// A remedy must save this share of its kernel's duration.
const LEAST_GAIN: f64 = 0.05;
/// A kernel with less of all kernels' duration is not looked at, and a smaller gain is minor.
const LEAST_OVERALL_SHARE: f64 = 0.002;
/// A launch site with this share of a kernel stands for all of it.
const MAIN_SITE: f64 = 0.9;

/// For a line with asynchronous copies or products, whatever its stall is called.
pub(super) const DEEPER_PIPELINE: &str =
    "Start the copies earlier, with more stages in the pipeline, or copy less, with larger tiles.";
pub(super) const MORE_PRODUCTS: &str =
    "Keep more products in flight, with larger tiles or more warps.";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GpuFinding {
    pub kernel: String,
    /// The kernel's cubin, if another kernel has the same name.
    pub module: Option<String>,
    pub variant: Option<Arc<Variant>>,
    /// Of a library's kernel: the site that launched most of it.
    pub launch_site: Option<Box<LaunchSite>>,
    #[serde(skip)]
    pub has_other_sites: bool,
    /// The share of the kernel's duration that is in no row.
    pub idle_share: Option<f64>,
    /// The part of the kernel's duration that the time at stake stands for.
    pub duration_ns: f64,
    /// Whether it is not shown unasked: its gain is too little of the whole job, or out of reach.
    #[serde(skip)]
    pub is_minor: bool,
    #[serde(flatten)]
    pub waste: Option<Waste>,
    #[serde(flatten)]
    pub kind: FindingKind,
}

/// More on a line that wastes memory traffic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Waste {
    /// Whether it is the whole kernel's, and the line only has the costliest access.
    pub is_spread: bool,
    /// The instructions there that access that memory, and those that the finding is about.
    pub accesses: usize,
    pub wasteful_accesses: usize,
    /// Their share of the kernel's sectors or wavefronts, if they cost more than the line's time
    /// shows, because other accesses queue behind them.
    pub traffic_share: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum FindingKind {
    Uncoalesced {
        sectors: f64,
        ideal_sectors: f64,
    },
    BankConflicts {
        ways: f64,
    },
    /// The share is that of all code which runs with few threads.
    Divergence {
        branch_efficiency: f64,
        active_threads: f64,
    },
    /// Most of a line's cost has one reason.
    Stall {
        reason: String,
        cycles_per_execution: Estimate,
        summed_over_warps: bool,
    },
    LocalMemory,
    SmallGrid {
        blocks: u64,
        sm_count: u32,
    },
    /// The grid has blocks for SMs that yet hold no warp.
    IdleSms,
    /// An SM holds as many blocks as it can, and they are too small to fill it.
    SmallBlocks {
        threads: u32,
    },
    /// Blocks end as fast as the GPU can start them.
    BriefBlocks {
        ns_per_block: f64,
    },
    /// Loads keep the L1 cache busy with data that is already there.
    RepeatedLoads {
        from_shared_memory: bool,
    },
    /// Values are converted to `double` and back.
    DoublePrecision,
    /// A division or a function that is made of many instructions.
    SlowArithmetic {
        instructions_per_execution: f64,
    },
    /// One slice of the L2 cache serves far more atomics than the others.
    ContendedAtomic,
}

impl FindingKind {
    pub(super) fn advice(&self) -> &'static str {
        match self {
            Self::Uncoalesced { .. } => {
                "Have neighbouring threads touch neighbouring addresses: swap the indices, align and widen the elements, or go through a tile in shared memory."
            }
            Self::BankConflicts { .. } => {
                "Pad or reorder the shared array, so that a warp's threads fall on different banks."
            }
            Self::Divergence { .. } => {
                "Put the threads that take the same branch in the same warp."
            }
            Self::Stall { reason, .. } => match reason.as_str() {
                "barrier" => {
                    "Synchronise less often, with shuffles within a warp, or even out the warps' work before it."
                }
                "membar" => "Fence once for many stores, or at a narrower scope.",
                "long_scoreboard" => {
                    "Keep more loads in flight: several independent or wider ones in each thread, or more warps."
                }
                "short_scoreboard" => {
                    "Keep the value in a register, or fetch it well before its use."
                }
                "lg_throttle" | "mio_throttle" | "tex_throttle" | "drain" => {
                    "Make fewer and wider accesses, as with float4."
                }
                "math_pipe_throttle" => "Use fewer of these operations, or a cheaper type.",
                "gmma" | "warpgroup_arrive" => MORE_PRODUCTS,
                "branch_resolving" => "Unroll the loop, or replace the branch with a selection.",
                "no_instructions" => "Make the loop's code shorter, by unrolling or inlining less.",
                "imc_miss" => "Give each warp more work, or read fewer constants.",
                "sleeping" => "Sleep for less long, or let the awaited work start sooner.",
                _ => "Interleave independent work in each thread, or run more warps.",
            },
            Self::LocalMemory => {
                "Index arrays by constants, or allow more registers, so that the values stay in registers."
            }
            Self::SmallGrid { .. } => "Split the work into more blocks, at least one for each SM.",
            Self::IdleSms => "Give each block more work, and all blocks about the same.",
            Self::BriefBlocks { .. } => {
                "Have each thread do four elements or more, in fewer blocks."
            }
            Self::SmallBlocks { .. } => "Use blocks of 128 threads or more, in multiples of 32.",
            Self::RepeatedLoads {
                from_shared_memory: true,
            } => {
                "Compute several results in each thread, so that a value in a register serves twice as often."
            }
            Self::RepeatedLoads { .. } => {
                "Load each value once for several uses, through a tile in shared memory or in registers."
            }
            Self::DoublePrecision => {
                "If single precision will do, write constants as 2.0f, and call sqrtf and the like."
            }
            Self::SlowArithmetic { .. } => {
                "Use a shift, a mask, a reciprocal that is computed once, or a fast intrinsic."
            }
            Self::ContendedAtomic => {
                "Add up within the warp or in shared memory first, and make one atomic for each block."
            }
        }
    }
}

/// A finding before it is weighed.
pub(super) struct Symptom {
    pub place: Place,
    /// The instructions whose stalls it accounts for.
    pub explains: Vec<Address>,
    /// Of the time in the kernel's rows. Without an address, of its duration.
    pub share: f64,
    pub time_ns: f64,
    pub duration_ns: f64,
    pub waste: Option<Waste>,
    pub advice: &'static str,
    pub remedy: Remedy,
    pub kind: FindingKind,
}

impl Symptom {
    /// One of a whole kernel.
    pub(super) fn new(share: f64, ns: f64, remedy: Remedy, kind: FindingKind) -> Self {
        Symptom {
            place: Place::default(),
            explains: Vec::new(),
            share,
            time_ns: ns,
            duration_ns: ns,
            waste: None,
            advice: kind.advice(),
            remedy,
            kind,
        }
    }

    /// The share of the duration that its remedy saves, if that is worth while. Where a unit is
    /// saturated, only less work for that unit is.
    pub(super) fn gain(&self, kernel: Option<&Kernel>) -> Option<Estimate> {
        let loads = kernel.iter().flat_map(|it| &it.utilisation.loads);
        let busiest = loads.max_by(|a, b| a.1.total_cmp(b.1));
        let is_relieved = |unit| self.remedy.relief.get(unit) >= Some(&LEAST_GAIN);
        let can_help = busiest.is_none_or(|(unit, &load)| load < SATURATED || is_relieved(unit));
        Some(self.remedy.gain(kernel)).filter(|gain| can_help && gain.value >= LEAST_GAIN)
    }
}

impl GpuModel<'_> {
    pub(super) fn diagnose(&self) -> Vec<Finding> {
        let kernels = self.kernels();
        let traced = kernels.iter().filter_map(|it| it.duration_ns);
        let traced: f64 = traced.map(|it| it.value).sum();
        let kernel_of = |id| kernels.iter().find(|it| it.function == id);
        let subject = |id| Subject::new(self, id, kernel_of(id));
        let subjects = Vec::from_iter(self.functions().into_iter().filter_map(subject));
        let least =
            LEAST_OVERALL_SHARE * traced.max(subjects.iter().map(|it| it.duration_ns).sum());
        let mut findings = Vec::new();
        let mut add = |id: FunctionId, name: &str, whole_ns: f64, symptoms: Vec<Symptom>| {
            let kernel = kernel_of(id);
            let author = Author::of(name, self.profile.functions.get(&id), kernel);
            let site = kernel.and_then(|it| it.launch_sites.first());
            let site = site.filter(|_| author != Author::User);
            let site_ns = site.and_then(|it| it.time_ns).map_or(0.0, |it| it.value);
            let gains = symptoms
                .into_iter()
                .filter_map(|it| Some((it.gain(kernel)?, it)));
            findings.extend(gains.map(|(gain, symptom)| Finding {
                device: Device::Gpu,
                id,
                function: name.to_owned(),
                place: symptom.place.clone(),
                share: symptom.share,
                time_ns: symptom.time_ns,
                advice: author.advice(name, &symptom),
                gain_ns: Some(gain.scaled(whole_ns)),
                cause: Cause::Gpu(GpuFinding {
                    kernel: name.to_owned(),
                    module: kernel.and_then(|it| it.module.clone()),
                    variant: kernel.and_then(|it| it.variant.clone()),
                    launch_site: site.cloned().map(Box::new),
                    has_other_sites: site_ns < MAIN_SITE * whole_ns,
                    idle_share:
                        kernel.and_then(|it| Some(it.idle_ns?.value / it.duration_ns?.value)),
                    duration_ns: symptom.duration_ns,
                    is_minor: gain.value * whole_ns < least || !author.can_mend(name, &symptom),
                    waste: symptom.waste,
                    kind: symptom.kind,
                }),
            }));
        };
        for kernel in &kernels {
            if let Some(ns) = kernel
                .duration_ns
                .map(|it| it.value)
                .filter(|&it| it > least)
            {
                add(
                    kernel.function,
                    &kernel.name,
                    ns,
                    idle::symptoms(self, kernel),
                );
            }
        }
        for subject in subjects.iter().filter(|it| it.duration_ns > least) {
            let name = subject.function.label();
            add(subject.id, &name, subject.duration_ns, subject.symptoms());
        }
        findings
    }

    /// A kernel that was not sampled may have faults that nothing shows, and so may one whose
    /// accesses fill the L1 cache and were not counted.
    pub(super) fn is_at_limit(&self, kernel: &Kernel) -> bool {
        let is_sound = |subject: Subject| {
            let mut symptoms = subject
                .symptoms()
                .into_iter()
                .chain(idle::symptoms(self, kernel));
            let fills_l1 = kernel.utilisation.loads.get(&Unit::L1) >= Some(&SATURATED);
            (subject.knows_traffic() || !fills_l1)
                && symptoms.all(|it| it.gain(Some(kernel)).is_none())
        };
        kernel.utilisation.is_saturated()
            && Subject::new(self, kernel.function, Some(kernel)).is_some_and(is_sound)
    }
}
