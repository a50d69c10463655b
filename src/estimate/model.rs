//! The contract between the shared code that forms rows and each device's estimator.

use super::finding::Finding;
use super::interval::HalfWidth;
use super::{By, Costs, Estimate, LeastCycles, Row};
use crate::profile::{FunctionId, Site};
use crate::units::Address;
use crate::warning::Warning;

/// The instructions of one row.
pub struct Group<'a> {
    pub by: By,
    pub function: FunctionId,
    /// Sorted, and a subset of [`CostModel::addresses`].
    pub addresses: &'a [Address],
    /// How often the row as a whole ran in one run: calls, iterations or executions of the line.
    pub executions: Option<f64>,
}

/// The figures of several functions' rows together.
pub struct Joined {
    pub costs: Costs,
    pub ns_per_instruction: Option<Estimate>,
    /// Of its instructions, on a logarithmic scale.
    pub count_error: Option<HalfWidth>,
}

pub trait CostModel: Sync {
    /// The functions that ran, drew a sample, or were on a sampled stack.
    fn functions(&self) -> Vec<FunctionId>;

    /// The function's instructions that ran or were given time, sorted.
    fn addresses(&self, function: FunctionId) -> Vec<Address>;

    /// How often an instruction ran in one run.
    fn executions(&self, site: Site) -> Option<f64>;

    /// How often a conditional branch was taken in one run.
    fn taken(&self, site: Site) -> Option<f64>;

    /// Whether some of the function's counts are from bursts, so that a count of 0 is an unknown one.
    fn is_from_bursts(&self, _: FunctionId) -> bool {
        false
    }

    /// Of the loop with this header, which was measured to take `cycles`.
    fn least_cycles(&self, _header: Site, _cycles: Estimate) -> Option<LeastCycles> {
        None
    }

    fn costs(&self, group: &Group) -> Costs;

    /// Of rows that do not overlap.
    fn joined(&self, rows: &[&Row]) -> Joined;

    /// In any order.
    fn findings(&self) -> Vec<Finding> {
        Vec::new()
    }

    fn warnings(&self) -> Vec<Warning>;
}
