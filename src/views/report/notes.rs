//! The words beside and under a row: why it costs what it does, and a kernel's heading.

use std::io::{self, Write};

use super::Report;
use crate::estimate::gpu::Kernel;
use crate::estimate::{By, Row};
use crate::profile::Device;
use crate::views::columns::awaited;
use crate::views::format::{file_name, plural, short_name};
use crate::views::gpu_summary;
use crate::views::table::Screen;

const KERNELS_SHOWN: usize = 12;
const FINDINGS_SHOWN: usize = 5;

/// What to append to a row's name. It is empty when there is nothing to say.
pub fn beside(row: &Row, by: By) -> String {
    let notes = match row.function.device {
        Device::Cpu => [row.costs.cpu.note(), None],
        Device::Gpu => [gpu_summary::remark(row), cause(row, by)],
    };
    notes
        .into_iter()
        .flatten()
        .map(|note| format!("  [{note}]"))
        .collect()
}

/// Where the warps that wait at this row are held up, if that is mostly one other place.
fn cause(row: &Row, by: By) -> Option<String> {
    let cause = awaited(row)?;
    let frame = row.function.shown_frame(row.function.instruction(cause)?);
    match frame.and_then(|frame| frame.file.as_deref().zip(frame.line)) {
        Some((file, line)) if by != By::Instruction => {
            Some(format!("waits for {}:{line}", file_name(file)))
        }
        _ => Some(format!("waits for {:#x}", cause.0)),
    }
}

/// The lines under a kernel's own row.
pub fn under(row: &Row, by: By, kernels: &[Kernel]) -> Vec<String> {
    let own = kernels
        .iter()
        .filter(|it| by == By::Function && it.function == Some(row.id));
    own.flat_map(gpu_summary::heading).collect()
}

/// The headings of kernels that no row heads, such as those that were traced and not sampled.
pub fn write_kernels(kernels: &[&Kernel], out: &mut dyn Write, screen: Screen) -> io::Result<()> {
    for kernel in kernels.iter().take(KERNELS_SHOWN) {
        let name = short_name(&kernel.name, screen.width.unwrap_or(usize::MAX));
        screen.paragraph(out, &name, "")?;
        for line in gpu_summary::heading(kernel) {
            screen.paragraph(out, "  ", &line)?;
        }
    }
    match kernels.len().saturating_sub(KERNELS_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "{}; see --filter", plural(more, "more kernel")),
    }
}

pub fn write_findings(report: &Report, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
    let findings = report.analysis.gpu.findings();
    let findings = findings
        .iter()
        .filter(|finding| report.accepts_name(&finding.kernel));
    for finding in findings.take(FINDINGS_SHOWN) {
        screen.paragraph(out, "finding: ", &gpu_summary::finding(finding))?;
    }
    Ok(())
}
