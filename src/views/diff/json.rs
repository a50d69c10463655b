//! The comparison for programs.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::Diff;
use crate::estimate::By;
use crate::estimate::diff::{
    Change, Figures, Gate, InstructionChange, Metric, Outcome, RowChange, Side, Total,
};
use crate::estimate::gpu::Launcher;
use crate::profile::Device;
use crate::views::fields::{Json, NAMING};
use crate::warning::Warning;

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    format: u32,
    by: By,
    metric: Metric,
    gate: Option<&'a Gate>,
    warnings: Vec<Warning>,
    totals: &'a [Total],
    instructions: &'a [InstructionChange],
    common_change: &'a BTreeMap<Device, f64>,
    rows: Vec<JsonRow<'a>>,
}

#[derive(Serialize)]
pub(super) struct JsonRow<'a> {
    #[serde(flatten)]
    naming: Json<'a>,
    #[serde(flatten)]
    outcome: Outcome,
    duration_change: Option<Change>,
    duration_change_ns: Option<Change>,
    executions_change: Option<f64>,
    instructions_change: Option<f64>,
    steady_instructions_added: Option<i64>,
    ns_per_execution_change: Option<Change>,
    latency_change: Option<Change>,
    system_and_waiting_change_ns: Option<Change>,
    #[serde(flatten)]
    launcher: Option<&'a Launcher>,
    old: Option<JsonSide>,
    new: Option<JsonSide>,
}

#[derive(Serialize)]
struct JsonSide {
    line: Option<u32>,
    #[serde(flatten)]
    figures: Figures,
}

pub(crate) fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let (by, changes) = (diff.grouping(), diff.top_changes());
    let document = Document {
        format: FORMAT,
        by,
        metric: diff.metric,
        gate: diff.gate.as_ref(),
        warnings: diff.all_warnings(),
        totals: &diff.times.totals,
        instructions: &diff.counts.instructions,
        common_change: &changes.common,
        rows: changes.rows.iter().map(JsonRow::new).collect(),
    };
    serde_json::to_writer_pretty(&mut *out, &document)?;
    writeln!(out)
}

impl<'a> JsonRow<'a> {
    pub(super) fn new(change: &'a RowChange) -> Self {
        let side = |side: &Side| JsonSide {
            line: side.row.line(),
            figures: side.figures,
        };
        let of_duration = Some(change.outcome).filter(|_| change.device() == Device::Gpu);
        JsonRow {
            naming: Json(change.named(), NAMING),
            outcome: Outcome {
                verdict: change.outcome.verdict,
                ..change.sampled_outcome
            },
            duration_change: of_duration.and_then(|it| it.time_change),
            duration_change_ns: of_duration.and_then(|it| it.time_change_ns),
            executions_change: change.executions_change(),
            instructions_change: change.instructions_change(),
            steady_instructions_added: change.steady_added,
            ns_per_execution_change: change.ns_per_execution_change(),
            latency_change: change.latency_change(),
            system_and_waiting_change_ns: change.stays_change_ns,
            launcher: change.named().costs.gpu.launcher.as_deref(),
            old: change.old.as_ref().map(side),
            new: change.new.as_ref().map(side),
        }
    }
}
