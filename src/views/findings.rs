//! Findings in words, for both devices. The text is plain: callers escape it for their medium.

use std::io::{self, Write};

use super::format::{Unit, short_position, significant};
use super::table::Screen;
use super::{compute, cpu_findings, gpu_findings, gpu_summary, launch_sites, stays, whole_job};
use crate::estimate::finding::{Cause, Finding, Place};
use crate::estimate::gpu::{GpuFinding, Variant};
use crate::text::parameters_start;

const NAME_WIDTH: usize = 100;
pub(crate) const SHOWN: usize = 5;

pub(crate) fn write<'a>(
    findings: impl Iterator<Item = &'a Finding>,
    out: &mut dyn Write,
    screen: Screen,
) -> io::Result<()> {
    for finding in findings.take(SHOWN) {
        screen.paragraph(out, "finding: ", &briefly(finding, screen))?;
        screen.paragraph(out, "         ", &remedy(finding))?;
    }
    Ok(())
}

/// Such as `copy.cu:41 in copy: 32 sectors per request where 4 would do; 63% of the kernel`.
pub fn cause(finding: &Finding) -> String {
    cause_naming(finding, NAME_WIDTH)
}

/// The same with a name that suits a screen.
pub(crate) fn briefly(finding: &Finding, screen: Screen) -> String {
    cause_naming(finding, screen.room_for_name())
}

fn cause_naming(finding: &Finding, width: usize) -> String {
    let named = |at: &Place| place(at, &finding.function, finding.variant(), width);
    let place = match &finding.cause {
        Cause::Gpu(GpuFinding {
            launch_site: Some(site),
            has_other_sites,
            ..
        }) => {
            let verb = if *has_other_sites {
                "and other sites launch"
            } else {
                "launches"
            };
            let (site, kernel) = (launch_sites::name(site), named(&Place::default()));
            format!("{site} {verb} {kernel}")
        }
        _ => named(&finding.place),
    };
    format!("{place}: {}", evidence(finding))
}

/// The [`cause`] without its place.
pub(crate) fn evidence(finding: &Finding) -> String {
    match &finding.cause {
        Cause::Gpu(cause) => gpu_findings::cause(finding, cause),
        Cause::Gap(cause) => whole_job::cause(finding, cause),
        Cause::Code(cause) => cpu_findings::cause(finding, cause),
        Cause::Compute(cause) => compute::cause(finding, cause),
        Cause::Stay(cause) => stays::cause(finding, cause),
    }
}

pub(super) fn place(
    place: &Place,
    function: &str,
    variant: Option<&Variant>,
    width: usize,
) -> String {
    let function = gpu_summary::name(without_signature(function), variant, width);
    match (place.position(), place.address) {
        (Some(position), _) => format!("{} in {function}", short_position(position)),
        (_, Some(address)) => format!("{:#06x} in {function}", address.0),
        _ => function,
    }
}

/// The advice, and what it is worth.
pub(crate) fn remedy(finding: &Finding) -> String {
    let Some(gain) = finding.gain_ns else {
        return finding.advice.clone();
    };
    let (symbol, length) = Unit::Auto.for_ns(gain.value);
    let [value, low, high] =
        [gain.value, gain.low, gain.high].map(|it| significant(it / length, 2));
    let advice = &finding.advice;
    format!("{advice} That would save about {value} {symbol} ({low} to {high}).")
}

/// A function's name, less its return type and parameters.
fn without_signature(name: &str) -> &str {
    let name = name.trim_start_matches("void ");
    match parameters_start(name) {
        Some(end @ 1..) => &name[..end],
        _ => name,
    }
}
