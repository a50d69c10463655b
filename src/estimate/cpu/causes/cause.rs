//! What the logs can show, what it costs if it is real, and what to do about it.

use serde::Serialize;

use crate::estimate::allowances::cpu::{CURE_GAIN, RELIEF_GAIN, TRADE_GAIN};
use crate::estimate::cpu::mispredict::{MOST_PENALTY, USUAL_PENALTY};
use crate::estimate::finding::Place;

/// A lesser stride is taken for the size of a record.
const ROW_BYTES: u64 = 256;
/// An atomic operation that takes this many times its usual cycles is contended.
const CONTENDED: f64 = 1.2;
/// A core gets about this many bytes from memory in a cycle. Vectors would get no more.
const MEMORY_BYTES_PER_CYCLE: f64 = 6.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CodeFinding {
    #[serde(flatten)]
    pub cause: CodeCause,
    /// For each miss, shared access, misprediction, operation on a denormal, or iteration.
    pub cycles_each: Option<f64>,
}

/// Rates are shares of the instruction's executions.
#[derive(Clone, Debug, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CodeCause {
    StridedAccess {
        is_load: bool,
        stride_bytes: i64,
        /// Of each cache line.
        used_bytes: f64,
    },
    DependentLoads(Misses),
    CacheMisses(Misses),
    FalseSharing(Rival),
    ContendedAtomic(Rival),
    MispredictedBranch {
        mispredict_rate: f64,
    },
    Denormals {
        denormal_rate: f64,
    },
    ScalarLoop {
        element_bytes: u8,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Misses {
    pub is_load: bool,
    /// In the first level.
    pub miss_rate: f64,
    pub span_bytes: u64,
    /// The largest cache that the span exceeds.
    pub cache_level: usize,
    pub cache_bytes: u64,
}

/// What another thread does with the same cache line.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rival {
    pub variable: Option<String>,
    pub other_function: String,
    pub other: Place,
}

impl CodeCause {
    pub(super) fn name(&self) -> &'static str {
        self.into()
    }

    pub(super) fn is_of_loop(&self) -> bool {
        matches!(self, CodeCause::ScalarLoop { .. })
    }

    pub(super) fn is_of_misses(&self) -> bool {
        use CodeCause::*;
        matches!(
            self,
            StridedAccess { .. } | DependentLoads(_) | CacheMisses(_)
        )
    }

    /// The share of a cost of so many cycles each that it explains. `None` if healthy code costs as
    /// much: the core then hides the misses, has learnt the branch, or is quick with denormals.
    /// `uncontended` is the cost on a cache line of its own, if the instruction is atomic.
    pub(super) fn explained(&self, cycles: Option<f64>, uncontended: Option<f64>) -> Option<f64> {
        use CodeCause::*;
        let least = match *self {
            StridedAccess { .. } => 2.0,
            FalseSharing(_) | ContendedAtomic(_) => uncontended.map_or(4.0, |it| CONTENDED * it),
            MispredictedBranch { .. } => 6.0,
            DependentLoads(_) | CacheMisses(_) => 8.0,
            Denormals { .. } => 15.0,
            ScalarLoop { element_bytes } => f64::from(element_bytes) / MEMORY_BYTES_PER_CYCLE,
        };
        match (self, cycles) {
            // Threads that get in each other's way often have no steady counts.
            (FalseSharing(_) | ContendedAtomic(_), None) => Some(1.0),
            (_, cycles) if cycles? < least => None,
            (MispredictedBranch { .. }, cycles) => Some((MOST_PENALTY / cycles?).min(1.0)),
            (FalseSharing(_), cycles) => Some(1.0 - uncontended.unwrap_or(0.0) / cycles?),
            _ => Some(1.0),
        }
    }

    /// How many times that it is taken to cost in all. The right path starts with an empty pipeline, so
    /// a misprediction also holds up instructions further on.
    pub(super) fn spread(&self, cycles: Option<f64>) -> f64 {
        match (self, cycles) {
            (CodeCause::MispredictedBranch { .. }, Some(cycles)) => USUAL_PENALTY / cycles,
            _ => 1.0,
        }
    }

    pub(super) fn gain(&self) -> [f64; 2] {
        use CodeCause::*;
        match self {
            StridedAccess { .. } | FalseSharing(_) | ContendedAtomic(_) | Denormals { .. } => {
                CURE_GAIN
            }
            DependentLoads(_) | MispredictedBranch { .. } => TRADE_GAIN,
            CacheMisses(_) | ScalarLoop { .. } => RELIEF_GAIN,
        }
    }

    pub(super) fn advice(&self) -> &'static str {
        use CodeCause::*;
        match self {
            StridedAccess { stride_bytes, .. } if stride_bytes.unsigned_abs() <= ROW_BYTES => {
                "Keep the values that this loop uses side by side, in an array of their own."
            }
            StridedAccess { .. } => {
                "Walk the data in the order in which it lies in memory: swap the loops, or work in tiles."
            }
            DependentLoads(_) => {
                "Keep the items in an array, in the order of the walk, or follow several chains at once."
            }
            CacheMisses(_) => {
                "Shrink the data, visit it in order or in blocks that fit the cache, or prefetch it."
            }
            FalseSharing(_) => {
                "Give each thread's data a cache line of its own, with alignas(64), or work on a local copy."
            }
            ContendedAtomic(_) => {
                "Have each thread keep its own copy, and combine the copies less often."
            }
            MispredictedBranch { .. } => {
                "Select by arithmetic or a table in place of the branch, or group the data by outcome."
            }
            Denormals { .. } => {
                "Flush tiny values to zero, in the code or with the processor's FTZ and DAZ modes."
            }
            ScalarLoop { .. } => {
                "Have the compiler vectorise it: try -O3 -march=native, and restrict on the pointers."
            }
        }
    }
}
