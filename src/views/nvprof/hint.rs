//! The line that leads from a poor efficiency to the source line that causes it.

use super::counters::Readings;
use crate::resolve::names::demangle;
use crate::text::shell_line;
use crate::views::format::short_name;

/// Below this, an efficiency is worth a look. One divergent branch in a few already gives 80%.
const POOR_PERCENT: f64 = 90.0;
/// The metrics that `cyclemap run` can break down by line, and what it finds for each.
const FAULTS: [(&str, &str); 4] = [
    ("branch_efficiency", "diverges"),
    ("gld_efficiency", "loads without coalescing"),
    ("gst_efficiency", "stores without coalescing"),
    ("warp_execution_efficiency", "diverges"),
];

/// About the poorest efficiency of any kernel, if it is poor.
pub fn line(readings: &Readings, command: &[String]) -> Option<String> {
    let mut poor = Vec::new();
    for (name, fault) in FAULTS {
        for asked in readings.asked.iter().filter(|it| it.metric.name == name) {
            for (&(_, symbol), launches) in &readings.kernels {
                // An access efficiency of 0 means that there was no such access.
                let mut values = asked.values(launches);
                values.retain(|&value| value > 0.0 || name == "branch_efficiency");
                let average = values.iter().sum::<f64>() / values.len() as f64;
                poor.extend((average < POOR_PERCENT).then_some((average, name, fault, symbol)));
            }
        }
    }
    let (percent, name, fault, symbol) = poor.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!(
        "Note: {name} is {percent:.2}% in {}. To see which source line {fault}, build with \
         -lineinfo and run: cyclemap run -- {}",
        short_name(&demangle(symbol), 40),
        shell_line(command)
    ))
}
