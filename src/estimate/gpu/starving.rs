//! Findings on the host's lines, for a GPU that waits for them through much of its steady state.

use serde::Serialize;

use super::GpuModel;
use super::gaps::Gap;
use crate::estimate::Estimate;
use crate::estimate::allowances::gpu::{GAIN_KEPT, HIDDEN_GAPS, TRACED_SHARE};
use crate::estimate::finding::{Cause, Finding, Place};
use crate::profile::gpu::Host;
use crate::profile::{Device, FunctionId};

/// A remedy must save this share of the steady state, and this long.
const LEAST_SHARE: f64 = 0.1;
const LEAST_NS: f64 = 10e6;
/// Without a line, only gaps that come this often tell the reader where to look.
const FEWEST_UNPLACED: u64 = 100;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename = "idle_gpu")]
pub struct GapFinding {
    pub host: Host,
    pub gaps: u64,
    /// Whether the host was on the line meanwhile. Otherwise that ended the gaps.
    pub meanwhile: bool,
    /// The line's share of the gaps' time.
    pub line_share: Option<f64>,
}

fn advice(host: Host) -> &'static str {
    match host {
        Host::Launching => {
            "Launch fewer and larger kernels, as with a larger batch, or replay them as a CUDA graph."
        }
        Host::Synchronising => "Wait for the GPU less often, and queue the next work first.",
        Host::Copying => "Copy from pinned memory, and asynchronously.",
        Host::Neither => {
            "Do that work, such as loading data, ahead of time in another thread or process."
        }
        Host::Queued => "Fuse brief kernels into fewer and larger ones.",
    }
}

impl GpuModel<'_> {
    pub(in crate::estimate) fn gap_findings(&self) -> Vec<Finding> {
        let Some(steady) = &self.whole_job().steady else {
            return Vec::new();
        };
        let finding = |gap| self.gap_finding(gap, steady.span_ns);
        steady.gaps.iter().filter_map(finding).collect()
    }

    fn gap_finding(&self, gap: &Gap, span_ns: f64) -> Option<Finding> {
        let line = gap.lines.first();
        let gain = match gap.host {
            Host::Launching | Host::Queued => gap.time_ns - TRACED_SHARE * span_ns,
            // Work that is spread over many lines is the program's own pace, and cannot be moved.
            Host::Neither => {
                HIDDEN_GAPS * gap.time_ns * gap.lines.iter().map(|it| it.share.value).sum::<f64>()
            }
            Host::Synchronising | Host::Copying => HIDDEN_GAPS * gap.time_ns,
        };
        if gain < LEAST_NS.max(LEAST_SHARE * span_ns) {
            return None;
        }
        let (id, function) = match line {
            Some(line) => {
                let label = || Some(self.profile.functions.get(&line.id)?.label());
                let name = line.function.as_deref().map(str::to_owned);
                (line.id, name.or_else(label)?)
            }
            None if gap.count < FEWEST_UNPLACED => return None,
            None => (FunctionId::new("[host]", &[]), "the host".to_owned()),
        };
        Some(Finding {
            device: Device::Cpu,
            id,
            function,
            place: Place {
                file: line.map(|it| it.file.to_string()),
                line: line.map(|it| it.line),
                address: None,
            },
            share: gap.time_ns / span_ns,
            time_ns: gap.time_ns,
            advice: advice(gap.host).to_owned(),
            gain_ns: Some(
                Estimate::exact(gain).extended((1.0 - GAIN_KEPT) * gain, gap.time_ns - gain),
            ),
            cause: Cause::Gap(GapFinding {
                host: gap.host,
                gaps: gap.count,
                meanwhile: line.is_some_and(|it| it.meanwhile),
                line_share: line.map(|it| it.share.value),
            }),
        })
    }
}
