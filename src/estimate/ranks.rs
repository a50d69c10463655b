//! How the work of a parallel job is spread over its ranks.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Job;
use super::cpu::cpu_ns;
use super::spread::mean;
use crate::profile::{Pass, Run};

/// One rank's times, as means over its timing runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct RankTime {
    pub rank: u32,
    pub host: String,
    pub wall_ns: Option<f64>,
    /// User and system time.
    pub cpu_ns: Option<f64>,
    /// The sum of its kernels' durations.
    pub gpu_ns: Option<f64>,
}

/// How far the busiest rank is above the mean. The others wait for about that long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Imbalance {
    pub least: f64,
    pub mean: f64,
    pub most: f64,
    pub busiest_rank: u32,
}

/// Sorted by rank. Several commands on one rank add up.
pub(crate) fn times(jobs: &[Job]) -> Vec<RankTime> {
    let mut ranks = BTreeMap::<u32, RankTime>::new();
    for job in jobs {
        let Some(rank) = job.rank() else { continue };
        let entry = ranks.entry(rank.index).or_default();
        entry.rank = rank.index;
        entry.host.clone_from(&job.runs[0].start.host);
        let add = |sum: &mut Option<f64>, figure: fn(&Run) -> Option<f64>| {
            let figures: Vec<_> = job.of_pass(Pass::Time).filter_map(figure).collect();
            if !figures.is_empty() {
                *sum = Some(sum.unwrap_or(0.0) + mean(&figures));
            }
        };
        add(&mut entry.wall_ns, |run| {
            Some(run.end.as_ref()?.wall.as_f64())
        });
        add(&mut entry.cpu_ns, cpu_ns);
        add(&mut entry.gpu_ns, |run| {
            let kernels = run.gpu_timing.as_ref()?.kernels.iter();
            kernels.map(|kernel| Some(kernel.duration?.as_f64())).sum()
        });
    }
    ranks.into_values().collect()
}

impl Imbalance {
    /// Of a figure for each rank. It takes two ranks, and some work.
    pub(crate) fn of(figures: impl IntoIterator<Item = (u32, f64)>) -> Option<Self> {
        let (ranks, values): (Vec<_>, Vec<_>) = figures.into_iter().unzip();
        let most = values.iter().copied().reduce(f64::max)?;
        let imbalance = Imbalance {
            least: values.iter().copied().fold(most, f64::min),
            mean: mean(&values),
            most,
            busiest_rank: ranks[values.iter().position(|&value| value == most)?],
        };
        (values.len() > 1 && most > 0.0).then_some(imbalance)
    }

    /// The busiest rank's excess, as a fraction of the mean.
    pub(crate) fn excess(&self) -> f64 {
        self.most / self.mean - 1.0
    }
}
