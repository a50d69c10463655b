//! Scales the counts of a kernel's windows up to all its launches.
//!
//! A job's launches are taken to be a mixture of its windows', as of so many steps of training and
//! so many of evaluation. The weights are fitted to the launches of each geometry:
//!
//! ```text
//! the job's launches ≈ Σ a window's weight × its launches
//! ```
//!
//! Geometries that no window had, and launches that took longer or less long, are taken to run as
//! many instructions in a nanosecond, except for the code that each warp runs once.
//! Three things show that a window was not typical, and widen the
//! interval: geometries that do not fit, other durations than the job's, and another total in the
//! hardware's counter, which read other launches.

use std::collections::BTreeMap;

use super::concurrency::Concurrency;
use super::counts::MeanCounts;
use super::observed::{Counted, Observed, duration_ns, launched_warps};
use crate::estimate::allowances::gpu::{
    DRIFT, OTHER_LAUNCHES, REHEARSAL_NS, REHEARSAL_SPREAD, UNTYPICAL_WINDOW, WINDOW,
};
use crate::profile::flow::FlowGraph;
use crate::profile::gpu::{Geometry, KernelLaunches};

/// Beyond this half-width, the samples estimate executions better.
const WIDEST: f64 = 0.5;
const FITTING_STEPS: usize = 300;

pub(crate) struct Scaled {
    pub counts: Vec<MeanCounts>,
    /// Relative. `None` if only the counts' ratios can be used.
    pub half_width: Option<f64>,
}

/// Launches, and their duration.
type Totals = BTreeMap<Geometry, (f64, f64)>;

fn totals<'p>(launches: impl Iterator<Item = &'p KernelLaunches>, runs: usize) -> Totals {
    let mut totals = Totals::new();
    for it in launches {
        let (launches, ns) = totals.entry(it.geometry).or_default();
        *launches += it.launches as f64 / runs as f64;
        *ns += duration_ns(it) / runs as f64;
    }
    totals
}

/// `instructions` is the hardware's count for one run. `None` if no window counted the kernel whole.
pub(crate) fn scale(
    graph: &FlowGraph,
    observed: &Observed,
    runs: usize,
    instructions: Option<f64>,
) -> Option<Scaled> {
    let is_whole = |it: &&Counted| it.entered() > 0.0 && it.entered() == it.launched_warps();
    let windows = Vec::from_iter(observed.windows.iter().filter(is_whole));
    let of_window = |it: &&Counted| totals(it.launches.iter().copied(), 1);
    let mixtures = Vec::from_iter(windows.iter().map(of_window));
    let mut job = totals(observed.launches.iter().map(|it| it.of), runs);
    let all_ns: f64 = job.values().map(|it| it.1).sum();
    job.retain(|geometry, _| mixtures.iter().any(|it| it.contains_key(geometry)));
    let covered_ns: f64 = job.values().map(|it| it.1).sum();
    if covered_ns == 0.0 {
        return None;
    }
    let weights = fit(&job, &mixtures);
    let (mut misfit_ns, mut fitted_ns, mut launches) = (0.0, 0.0, 0.0);
    for (geometry, &(count, ns)) in &job {
        let fitted = mixed(&mixtures, &weights, geometry);
        misfit_ns += ns * (fitted.0 / count - 1.0).abs();
        (fitted_ns, launches) = (fitted_ns + fitted.1, launches + count);
    }
    let drift = drift(observed, covered_ns, fitted_ns, launches * REHEARSAL_NS);
    let warps = observed.over_launches(launched_warps) / runs as f64;
    let weighted = || windows.iter().zip(&weights);
    let fitted_warps: f64 = weighted().map(|(it, weight)| weight * it.entered()).sum();
    let mut counts = vec![MeanCounts::default(); graph.code.len()];
    for (window, weight) in weighted() {
        for (address, own) in &window.instructions {
            let to_all = match own.warps as f64 == window.entered() {
                true => warps / fitted_warps,
                false => drift.exp() * all_ns / covered_ns,
            };
            if let Some(index) = graph.index_of(*address) {
                counts[index].add(own, weight * to_all);
            }
        }
    }

    let total: f64 = counts.iter().map(|it| it.warps).sum();
    let disagreement = instructions.map_or(0.0, |it| (it / total).ln().abs());
    let unseen = (all_ns - covered_ns + misfit_ns) / all_ns;
    let half_width = WINDOW
        .hypot(OTHER_LAUNCHES * unseen)
        .hypot(DRIFT * drift)
        .hypot(UNTYPICAL_WINDOW * disagreement);
    Some(Scaled {
        counts,
        half_width: Some(half_width).filter(|&it| it < WIDEST),
    })
}

/// The logarithm of the ratio of some launches' duration to what a window led one to expect. It is
/// zero if the same work could differ so, when they may be off by `slack_ns` in all.
///
/// A window runs kernels alone. One that overlaps others in the job, as a programmatic dependent
/// launch does, may have waited for them in all the time that its samples do not fill.
pub(super) fn drift(observed: &Observed, ns: f64, expected_ns: f64, slack_ns: f64) -> f64 {
    let ns = match observed.concurrency {
        Concurrency::Concurrent => expected_ns.max(ns * observed.sampled_share()).min(ns),
        _ => ns,
    };
    let drift = (ns / expected_ns).ln();
    let noise = REHEARSAL_SPREAD + slack_ns / ns.min(expected_ns);
    if drift.abs() > noise { drift } else { 0.0 }
}

fn mixed(windows: &[Totals], weights: &[f64], geometry: &Geometry) -> (f64, f64) {
    let terms = windows.iter().zip(weights);
    let terms = terms.filter_map(|(window, weight)| Some((window.get(geometry)?, weight)));
    terms.fold((0.0, 0.0), |sum, (it, weight)| {
        (sum.0 + weight * it.0, sum.1 + weight * it.1)
    })
}

/// Weights that are not negative, by Richardson and Lucy's iteration. A geometry's launches count
/// for as much as they take.
fn fit(job: &Totals, windows: &[Totals]) -> Vec<f64> {
    let mut weights = vec![1.0; windows.len()];
    for _ in 0..if windows.len() > 1 { FITTING_STEPS } else { 1 } {
        let step = |(window, weight): (&Totals, &f64)| {
            let (mut wanted, mut own) = (0.0, f64::MIN_POSITIVE);
            for (geometry, &(launches, _)) in window {
                if let Some(&(all, ns)) = job.get(geometry) {
                    let fitted = mixed(windows, &weights, geometry).0;
                    wanted += ns * launches / fitted.max(f64::MIN_POSITIVE);
                    own += ns * launches / all;
                }
            }
            weight * wanted / own
        };
        weights = windows.iter().zip(&weights).map(step).collect();
    }
    weights
}

#[test]
fn a_job_is_found_to_be_so_many_of_each_window() {
    let totals = |launches: [f64; 2]| {
        let geometry = |blocks| Geometry {
            grid: [blocks, 1, 1],
            block: [32, 1, 1],
        };
        let launched = (1..).zip(launches).filter(|it| it.1 > 0.0);
        Totals::from_iter(launched.map(|(blocks, it)| (geometry(blocks), (it, it * 1e3))))
    };
    let (evaluation, training) = (totals([6.0, 0.0]), totals([6.0, 12.0]));
    let job = totals([40.0 * 6.0 + 200.0 * 6.0, 200.0 * 12.0]);
    let weights = fit(&job, &[evaluation, training]);
    assert!(
        (weights[0] - 40.0).abs() + (weights[1] - 200.0).abs() < 0.01,
        "{weights:?}"
    );
}
