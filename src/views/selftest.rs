//! Measured against true.

use std::io::{self, Write};

use super::format::{UNKNOWN, count, estimate, printable, significant};
use super::table::{Align, BOLD, Screen, Table};
use crate::estimate::selftest::{Comparison, Tested, Verdict, passed};
use crate::estimate::spread::median;
use crate::profile::Device;

pub fn json(out: &mut dyn Write, devices: &[Tested]) -> io::Result<()> {
    let report = serde_json::json!({"format": 1, "passed": passed(devices), "devices": devices});
    writeln!(out, "{report:#}")
}

pub fn text(out: &mut dyn Write, screen: Screen, devices: &[Tested]) -> io::Result<()> {
    for (index, tested) in devices.iter().enumerate() {
        let (label, source) = match tested.device {
            Device::Cpu => ("CPU: ", "timing each chain without a profiler"),
            Device::Gpu => ("GPU: ", "the SM's clock, read by the kernels themselves"),
        };
        write!(out, "{}", if index > 0 { "\n" } else { "" })?;
        if let Some(reason) = &tested.skipped {
            screen.paragraph(out, label, &format!("skipped: {reason}."))?;
            continue;
        }
        let hardware = printable(tested.hardware.as_deref().unwrap_or(UNKNOWN));
        writeln!(out, "{BOLD}{label}{hardware}{BOLD:#}")?;
        table(&tested.cases).write(out, screen)?;
        let score = score(&tested.cases);
        screen.paragraph(out, "", &format!("{score} The truth is from {source}."))?;
        screen.warnings(out, &tested.warnings)?;
    }
    Ok(())
}

fn table(cases: &[Comparison]) -> Table {
    let mut table = Table::new(&[
        ("cycles for one", Align::Left),
        ("true", Align::Right),
        ("measured", Align::Right),
        ("error", Align::Right),
        ("count", Align::Right),
        ("verdict", Align::Left),
    ]);
    for case in cases {
        let executions = match case.measured_executions {
            Some(counted) if case.exact && counted == case.true_executions => "exact".to_owned(),
            None => UNKNOWN.to_owned(),
            counted => {
                let truth = count(Some(case.true_executions), true);
                format!("{} of {truth}", count(counted, case.exact))
            }
        };
        let verdict = match case.verdict {
            Verdict::Holds => "holds",
            Verdict::Near => "near",
            Verdict::Wrong => "WRONG",
            Verdict::NotMeasured => "NOT MEASURED",
        };
        table.row(vec![
            case.name.clone(),
            significant(case.true_cycles, 3),
            estimate(case.measured_cycles),
            case.error
                .map_or(UNKNOWN.to_owned(), |it| format!("{:+.1}%", 100.0 * it)),
            executions,
            verdict.to_owned(),
        ]);
    }
    table
}

fn score(cases: &[Comparison]) -> String {
    let holds = |case: &&Comparison| case.verdict == Verdict::Holds;
    let (held, all) = (cases.iter().filter(holds).count(), cases.len());
    let typical = median(cases.iter().filter_map(|case| Some(case.error?.abs())));
    let typical = typical.map(|error| format!(", and the median error is {:.1}%", 100.0 * error));
    let typical = typical.unwrap_or_default();
    format!("{held} of {all} intervals hold the truth{typical}.")
}
