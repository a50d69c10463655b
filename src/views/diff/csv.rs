//! The comparison's rows for spreadsheets: the JSON's fields, flattened.

use std::io::{self, Write};

use itertools::chain;
use serde_json::Value;

use super::Diff;
use super::json::JsonRow;
use crate::views::format::spreadsheet_safe;

const PLAIN: [&str; 16] = [
    "device",
    "module",
    "function",
    "file",
    "line",
    "address",
    "text",
    "verdict",
    "old/line",
    "new/line",
    "old/executions",
    "new/executions",
    "executions_change",
    "old/instructions",
    "new/instructions",
    "instructions_change",
];
/// Each takes three columns.
const INTERVALS: [&str; 14] = [
    "old/time_ns",
    "new/time_ns",
    "time_change",
    "time_change_ns",
    "old/ns_per_execution",
    "new/ns_per_execution",
    "ns_per_execution_change",
    "old/cycles_per_execution",
    "new/cycles_per_execution",
    "latency_change",
    "old/duration_ns",
    "new/duration_ns",
    "duration_change",
    "duration_change_ns",
];
/// Plain ones that follow those, since the order of the columns is released.
const LATER: [&str; 5] = [
    "steady_instructions_added",
    "old/speed_dependent_instructions",
    "new/speed_dependent_instructions",
    "operator",
    "backward",
];

pub(crate) fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let parts = |field| ["value", "low", "high"].map(|part| format!("/{field}/{part}"));
    let plain = |field| format!("/{field}");
    let intervals = INTERVALS.iter().flat_map(parts);
    let pointers: Vec<String> = chain!(PLAIN.map(plain), intervals, LATER.map(plain)).collect();
    let heading = |pointer: &String| pointer[1..].trim_end_matches("/value").replace('/', "_");

    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(pointers.iter().map(heading))?;
    for change in diff.top_changes().rows {
        let row = serde_json::to_value(JsonRow::new(&change))?;
        writer.write_record(pointers.iter().map(|pointer| cell(row.pointer(pointer))))?;
    }
    writer.flush()?;
    out.write_all(writer.get_ref())
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => spreadsheet_safe(text).into_owned(),
        Some(number) => number.to_string(),
    }
}
