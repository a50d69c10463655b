//! What bursts and anchors count in a timing run, and how bursts are compared.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A burst that ran fewer bytes than this stands for less of the run, since it saw too little.
pub(crate) const LEAST_WORK: f64 = 5000.0;

/// Consecutive instructions that ran equally often in one burst. A burst's pieces may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece<P> {
    pub start: P,
    /// In bytes.
    pub length: u16,
    pub executions: u32,
    /// If it ends with a conditional branch: its position in bytes, and how often it was taken.
    pub branch: Option<(u16, u32)>,
}

impl<P> Piece<P> {
    pub(crate) fn range(&self, start: u64) -> Range<u64> {
        start..start.saturating_add(self.length.into())
    }

    /// The bytes that were executed.
    pub(crate) fn work(&self) -> u64 {
        u64::from(self.executions) * u64::from(self.length)
    }
}

/// How often an anchored instruction ran.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hits<P> {
    pub place: P,
    pub hits: u64,
    /// What the anchor is taken to add to each.
    pub hit_ns: f32,
    /// If they are the calls of a function that is called too seldom for bursts: its length in bytes.
    pub function_bytes: Option<u32>,
}

/// Why a process got no bursts and no anchors, or no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Obstacle {
    Denied,
    Debugger,
    LeakSanitizer,
    Seccomp,
    ShadowStack,
    NoRoom,
    Format,
    ManyStops,
    NoPerfEvents,
    Gone,
}

/// The executions of some code in each of some bursts. The code is cut into *segments*, at every
/// address where a piece starts or ends.
pub(crate) struct Mix {
    edges: Vec<u64>,
    /// For each segment, the bursts in which it ran, and how often.
    counts: Vec<Vec<(u32, f32)>>,
    /// For each burst, how much of the run one of its executions stands for.
    weights: Vec<f64>,
}

impl Mix {
    pub(crate) fn new(bursts: &[&[(Range<u64>, f64)]], weights: Vec<f64>) -> Mix {
        let ranges = bursts.iter().copied().flatten().map(|it| &it.0);
        let mut edges = Vec::from_iter(ranges.flat_map(|it| [it.start, it.end]));
        edges.sort_unstable();
        edges.dedup();
        let mut counts = vec![Vec::<(u32, f32)>::new(); edges.len()];
        for (burst, pieces) in (0..).zip(bursts) {
            for &(ref range, executions) in *pieces {
                let first = edges.partition_point(|&it| it < range.start);
                for segment in (first..edges.len()).take_while(|&it| edges[it] < range.end) {
                    match counts[segment].last_mut().filter(|last| last.0 == burst) {
                        Some(last) => last.1 += executions as f32,
                        None => counts[segment].push((burst, executions as f32)),
                    }
                }
            }
        }
        Mix {
            edges,
            counts,
            weights,
        }
    }

    /// The segments that ran.
    pub(crate) fn ran(&self) -> impl Iterator<Item = usize> {
        (0..self.counts.len()).filter(|&it| self.weighted(it) > 0.0)
    }

    pub(crate) fn range(&self, segment: usize) -> Range<u64> {
        self.edges[segment]..self.edges[segment + 1]
    }

    pub(crate) fn bytes(&self, segment: usize) -> f64 {
        (self.edges[segment + 1] - self.edges[segment]) as f64
    }

    /// If that ran.
    pub(crate) fn segment_at(&self, address: u64) -> Option<usize> {
        let segment = self.edges.partition_point(|&it| it <= address);
        (segment.checked_sub(1)).filter(|&it| !self.counts[it].is_empty())
    }

    pub(crate) fn counts(&self, segment: usize) -> &[(u32, f32)] {
        &self.counts[segment]
    }

    pub(crate) fn executions(&self, segment: usize) -> f64 {
        self.counts[segment].iter().map(|it| f64::from(it.1)).sum()
    }

    fn weighted_counts(&self, segment: usize) -> impl Iterator<Item = (usize, f64)> {
        let counts = self.counts[segment].iter();
        counts.map(|&(burst, count)| {
            (
                burst as usize,
                f64::from(count) * self.weights[burst as usize],
            )
        })
    }

    pub(crate) fn weighted(&self, segment: usize) -> f64 {
        self.weighted_counts(segment).map(|it| it.1).sum()
    }

    /// The bursts in which a segment ran, each with its share of the weighted executions.
    pub(crate) fn shares(&self, segment: usize) -> Vec<(usize, f64)> {
        let total = self.weighted(segment);
        (self.weighted_counts(segment).map(|it| (it.0, it.1 / total))).collect()
    }

    /// The same for every burst.
    pub(crate) fn dense_shares(&self, segment: usize) -> Vec<f64> {
        let mut shares = vec![0.0; self.weights.len()];
        (self.shares(segment).into_iter()).for_each(|(burst, share)| shares[burst] = share);
        shares
    }
}

/// How far some code is from keeping step with other code: 0 if they always ran in the same
/// proportion, and 1 if they never ran in the same burst.
pub(crate) fn mismatch(shares: &[(usize, f64)], others: &[f64]) -> f64 {
    let common = shares
        .iter()
        .map(|&(burst, share)| share.min(others[burst]));
    (1.0 - common.sum::<f64>()).max(0.0)
}
