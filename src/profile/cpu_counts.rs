//! Exact executions of CPU code, summed over a run's threads and processes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::FunctionId;
use crate::recording::bulk;
use crate::units::Address;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuCounts {
    #[serde(with = "bulk")]
    pub functions: BTreeMap<FunctionId, FunctionCounts>,
    /// Whether every process was counted from its start. If not, the counts are lower bounds.
    pub complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FunctionCounts {
    /// Sorted, and disjoint. Instructions outside them never ran.
    pub ranges: Vec<CountedRange>,
    /// How often each conditional branch was taken, sorted by the branch's address.
    pub taken: Vec<(Address, u64)>,
    /// Instructions executed in code that has no stable addresses, such as JIT code.
    pub unplaced_instructions: u64,
}

impl FunctionCounts {
    pub fn executions(&self, instruction: Address) -> Option<u64> {
        let index = self.ranges.partition_point(|it| it.end <= instruction);
        let range = self.ranges.get(index)?;
        (range.start <= instruction).then_some(range.executions)
    }

    pub(crate) fn times_taken(&self, branch: Address) -> Option<u64> {
        let index = self.taken.binary_search_by_key(&branch, |it| it.0).ok()?;
        Some(self.taken[index].1)
    }
}

/// Every instruction that starts in `start..end` ran `executions` times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CountedRange {
    pub start: Address,
    pub end: Address,
    pub executions: u64,
}
