//! A device's instructions in the whole program, and how far that figure can be trusted.

use serde::Serialize;

use super::{Analysis, Estimate, Row};
use crate::profile::Device;

/// The share of some code that may lack counts, or have counts of other work than was timed,
/// before the figures of the whole are withheld.
pub(super) const MOST_UNDIVIDED: f64 = 0.1;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Basis {
    Counted,
    /// The mean of counting runs that differ.
    Averaged,
    /// Some or all of it is from timing runs.
    Estimated,
    /// A lower bound.
    Incomplete,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct InstructionTotal {
    pub instructions: Option<u64>,
    pub exact: bool,
    pub basis: Option<Basis>,
    /// The part of `instructions` that depends on speed. Known on the CPU, from a counting run.
    pub speed_dependent_instructions: Option<u64>,
    pub cpi: Option<Estimate>,
    pub ns_per_instruction: Option<Estimate>,
    /// Of an estimate from bursts or the PMU.
    pub instructions_interval: Option<Estimate>,
}

impl InstructionTotal {
    /// Whether it is whole, and from counting runs alone.
    pub(crate) fn is_counted(&self) -> bool {
        self.basis.is_some_and(|basis| basis <= Basis::Averaged)
    }

    /// The counted instructions that do not depend on speed.
    pub(crate) fn steady(&self) -> Option<u64> {
        let all = self.instructions.filter(|_| self.is_counted())?;
        Some(all.saturating_sub(self.speed_dependent_instructions.unwrap_or(0)))
    }
}

impl Analysis<'_> {
    /// `functions` hold all of the device's function rows.
    pub(crate) fn instructions(&self, device: Device, functions: &[Row]) -> InstructionTotal {
        let basis = match device {
            Device::Cpu => self.cpu.basis(),
            Device::Gpu => self.gpu.basis(),
        };
        let Some(basis) = basis else {
            return InstructionTotal::default();
        };
        let own = Vec::from_iter(functions.iter().filter(|it| it.function.device == device));
        let joined = self.model(device).joined(&own);
        let basis = match basis {
            Basis::Counted if !joined.costs.exact => Basis::Estimated,
            basis => basis,
        };
        let (costs, is_whole) = (joined.costs, basis != Basis::Incomplete);
        InstructionTotal {
            instructions: costs.instructions,
            exact: basis == Basis::Counted,
            basis: costs.instructions.map(|_| basis),
            speed_dependent_instructions: costs.cpu.speed_dependent_instructions,
            cpi: costs.cpi.filter(|_| is_whole),
            ns_per_instruction: joined.ns_per_instruction.filter(|_| is_whole),
            instructions_interval: (costs.instructions.zip(joined.count_error))
                .filter(|_| basis == Basis::Estimated)
                .map(|(count, error)| Estimate::exact(count as f64).with_factor(error)),
        }
    }
}
