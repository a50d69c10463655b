//! The comparison for programs.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::Diff;
use crate::estimate::By;
use crate::estimate::diff::{Change, Figures, Outcome, RowChange, Side, Total};
use crate::profile::Device;
use crate::views::fields::{Json, NAMING};
use crate::warning::Warning;

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    format: u32,
    by: By,
    warnings: Vec<Warning>,
    totals: &'a [Total],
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
    ns_per_execution_change: Option<Change>,
    latency_change: Option<Change>,
    old: Option<JsonSide>,
    new: Option<JsonSide>,
}

#[derive(Serialize)]
struct JsonSide {
    line: Option<u32>,
    #[serde(flatten)]
    figures: Figures,
}

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let (by, changes) = (diff.grouping(), diff.top_changes());
    let document = Document {
        format: FORMAT,
        by,
        warnings: diff.comparison.all_warnings(),
        totals: &diff.comparison.totals,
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
            ns_per_execution_change: change.ns_per_execution_change(),
            latency_change: change.latency_change(),
            old: change.old.as_ref().map(side),
            new: change.new.as_ref().map(side),
        }
    }
}
