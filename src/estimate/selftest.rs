//! Sets what a profile says of the built-in loops beside what they are known to cost.

use serde::Serialize;

use super::{Analysis, By, Estimate, Row};
use crate::profile::Device;
use crate::recording::truth::{Case, Subject, Truth};
use crate::warning::Warning;

/// One 95% interval in twenty misses, and the truth is itself measured. So a miss counts as wrong
/// only when the interval is also this far from the truth, as a share of it.
const TOLERANCE: f64 = 0.1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub name: String,
    pub true_cycles: f64,
    pub measured_cycles: Option<Estimate>,
    /// Of the measured value, as a share of the true one.
    pub error: Option<f64>,
    pub true_executions: u64,
    pub measured_executions: Option<u64>,
    /// Whether the executions were counted rather than estimated.
    pub exact: bool,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The interval holds the truth.
    Holds,
    /// It does not, but comes within the tolerance.
    Near,
    /// It is further off, or a count that claims to be exact is not.
    Wrong,
    NotMeasured,
}

/// The test of one device.
#[derive(Serialize)]
pub struct Tested {
    pub device: Device,
    pub hardware: Option<String>,
    /// Why the device was left out. That is no failure.
    pub skipped: Option<String>,
    pub cases: Vec<Comparison>,
    /// Those of the profile.
    pub warnings: Vec<Warning>,
}

impl Tested {
    /// `program` is the file name of the executable that ran the loops.
    pub(crate) fn new(device: Device, analysis: &Analysis, program: &str, truth: Truth) -> Self {
        let mut warnings = analysis.warnings();
        // The loops have no lines and no source, and their work is fixed.
        let beside_the_point = ["no-line-info", "source-missing", "work-unmeasured"];
        warnings.retain(|warning| !beside_the_point.contains(&&*warning.code));
        warnings.dedup_by(|a, b| a.code == b.code);
        Tested {
            device,
            cases: compare(analysis, program, &truth.cases),
            hardware: Some(truth.hardware),
            skipped: None,
            warnings,
        }
    }

    pub(crate) fn skipped(device: Device, reason: String) -> Self {
        Tested {
            device,
            hardware: None,
            skipped: Some(reason),
            cases: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

pub(crate) fn passed(devices: &[Tested]) -> bool {
    let mut cases = devices.iter().flat_map(|tested| &tested.cases).peekable();
    cases.peek().is_some() && cases.all(|case| case.verdict.passes())
}

pub fn compare(analysis: &Analysis, program: &str, cases: &[Case]) -> Vec<Comparison> {
    let compare = |case: &Case| judge(case, row(analysis, program, &case.subject).as_ref());
    cases.iter().map(compare).collect()
}

fn row<'p>(analysis: &Analysis<'p>, program: &str, subject: &Subject) -> Option<Row<'p>> {
    let around = |by, address| {
        let rows = analysis.rows_where(by, |function| {
            let mut addresses = function.instructions.iter().map(|it| it.address);
            &*function.module.name == program && addresses.any(|own| own == address)
        });
        rows.into_iter()
            .find(|row| row.addresses.contains(&address))
    };
    match subject {
        Subject::CpuLoop(header) => around(By::Loop, *header),
        Subject::CpuInstruction(address) => around(By::Instruction, *address),
        Subject::GpuLine { kernel, line } => {
            let rows = analysis.rows_where(By::Line, |function| {
                function.device == Device::Gpu && function.symbol.as_ref() == Some(kernel)
            });
            rows.into_iter().find(|row| row.line() == Some(*line))
        }
    }
}

fn judge(case: &Case, row: Option<&Row>) -> Comparison {
    let costs = row.map(|row| row.costs.clone()).unwrap_or_default();
    let measured = (costs.cycles_per_execution).and_then(|it| it.per(Some(case.links.into())));
    let miscounted = costs.exact && costs.executions != Some(case.executions);
    Comparison {
        name: case.name.clone(),
        true_cycles: case.cycles,
        measured_cycles: measured,
        error: measured.map(|measured| measured.value / case.cycles - 1.0),
        true_executions: case.executions,
        measured_executions: costs.executions,
        exact: costs.exact,
        verdict: Verdict::of(measured, case.cycles, miscounted),
    }
}

impl Verdict {
    pub fn of(measured: Option<Estimate>, truth: f64, miscounted: bool) -> Verdict {
        let slack = TOLERANCE * truth;
        match measured {
            _ if miscounted => Verdict::Wrong,
            None => Verdict::NotMeasured,
            Some(it) if it.holds(truth) => Verdict::Holds,
            Some(it) if (it.low - slack..=it.high + slack).contains(&truth) => Verdict::Near,
            Some(_) => Verdict::Wrong,
        }
    }

    pub fn passes(self) -> bool {
        matches!(self, Verdict::Holds | Verdict::Near)
    }
}
