//! What is worth changing, on either device: a place, a measured cause, a remedy, and its gain.

use serde::Serialize;

use super::Estimate;
use super::cpu::{CodeFinding, ComputeFinding, StayFinding};
use super::gpu::{self, GapFinding, GpuFinding};
use crate::profile::{Device, Function, FunctionId};
use crate::units::Address;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub device: Device,
    #[serde(skip)]
    pub id: FunctionId,
    pub function: String,
    #[serde(flatten)]
    pub place: Place,
    /// Of its kernel's time, or on the CPU of the program's, from 0 to 1.
    pub share: f64,
    /// The time at stake.
    pub time_ns: f64,
    /// The remedy, in one sentence.
    pub advice: String,
    /// What the remedy saves in one run. `None` where that cannot be told.
    pub gain_ns: Option<Estimate>,
    #[serde(flatten)]
    pub cause: Cause,
}

/// It is empty for a finding about a whole function.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Place {
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The costliest instruction concerned.
    pub address: Option<Address>,
}

/// What was measured. Each has a `kind`, and its fields stand beside the finding's in JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cause {
    Gpu(GpuFinding),
    Gap(GapFinding),
    Stay(StayFinding),
    Code(CodeFinding),
    Compute(ComputeFinding),
}

impl Place {
    pub(crate) fn of(function: &Function, address: Option<Address>) -> Self {
        let frame = address.and_then(|it| function.shown_at(it));
        Place {
            file: frame.and_then(|it| it.file.as_deref()).map(str::to_owned),
            line: frame.and_then(|it| it.line),
            address,
        }
    }

    pub(crate) fn position(&self) -> Option<(&str, u32)> {
        self.file.as_deref().zip(self.line)
    }
}

impl Finding {
    pub(crate) fn variant(&self) -> Option<&gpu::Variant> {
        match &self.cause {
            Cause::Gpu(it) => it.variant.as_deref(),
            _ => None,
        }
    }

    /// Whether its kernel ran only as one of an autotuner's trials.
    pub(crate) fn has_lost(&self) -> bool {
        self.variant().is_some_and(gpu::Variant::has_lost)
    }

    /// Whether it is worth showing to someone who asked about no function in particular.
    pub(crate) fn is_notable(&self) -> bool {
        let is_minor = matches!(&self.cause, Cause::Gpu(it) if it.is_minor);
        !is_minor && !self.has_lost()
    }

    /// Its gain, or else the time at stake.
    pub(crate) fn worth_ns(&self) -> f64 {
        self.gain_ns.map_or(self.time_ns, |it| it.value)
    }
}

/// The most worth first, and an autotuner's losers last.
pub(super) fn ranked(mut findings: Vec<Finding>) -> Vec<Finding> {
    let rank = |it: &Finding| gpu::rank_ns(it.worth_ns(), it.variant());
    findings.sort_by(|a, b| (a.has_lost().cmp(&b.has_lost())).then(rank(b).total_cmp(&rank(a))));
    findings
}
