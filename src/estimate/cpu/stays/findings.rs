//! What is worth changing in own lines' system calls and waits.

use serde::Serialize;

use super::{Kind, StayRow};
use crate::estimate::Estimate;
use crate::estimate::allowances::cpu::{CALL_NS, STAY_GAIN};
use crate::estimate::cpu::CpuModel;
use crate::estimate::cpu::job::JobModel;
use crate::estimate::finding::{Cause, Finding, Place};
use crate::profile::{CodeKind, Device, Site};

/// A finding takes this share of the program's time, and this much.
const LEAST_SHARE: f64 = 0.15;
const LEAST_NS: f64 = 20e6;
/// Fewer waits are a hand-over, and not contention.
const FEWEST_WAITS: u64 = 10;
const TRANSFERS: [&str; 10] = [
    "read", "write", "pread64", "pwrite64", "readv", "writev", "sendto", "recvfrom", "sendmsg",
    "recvmsg",
];
/// Moving so few bytes costs next to nothing beside the call.
const SMALL_BYTES: f64 = 512.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum StayFinding {
    SmallSystemCalls {
        call: String,
        calls: u64,
        bytes_per_call: f64,
    },
    LockWait {
        waits: u64,
        /// Of all threads together.
        waiting_ns: f64,
    },
}

impl CpuModel<'_> {
    pub(in crate::estimate::cpu) fn stay_findings(&self) -> Vec<Finding> {
        let least_ns = LEAST_NS.max(LEAST_SHARE * self.whole_ns());
        if self.stay_weights_ns().1 < least_ns {
            return Vec::new();
        }
        let rows = self.stay_rows().into_iter();
        let rows = rows.filter(|it| it.weight_ns >= least_ns && it.times.time_ns.low > 0.0);
        rows.filter_map(|it| self.finding(it)).collect()
    }

    fn user_ns_under(&self, call: Site) -> f64 {
        let of_job = |job: &JobModel| {
            let callees = self
                .beneath(job)
                .at(call.function, [call.address.0].into_iter())?;
            job.ns(&callees.all)
        };
        self.timed_jobs().filter_map(of_job).sum()
    }

    fn finding(&self, row: StayRow) -> Option<Finding> {
        let (site, count, time_ns) = (row.site?, row.times.count?, row.times.time_ns);
        let is_native = self.profile.functions.get(&site.function)?.kind != CodeKind::Interpreted;
        let (call, bytes_per_call) = (row.call?, row.returned / count as f64);
        let gain = |ns: Estimate, more: f64| ns.allowing(STAY_GAIN * ns.value, more);
        let (cause, advice, gain_ns) = match row.kind {
            Kind::System if TRANSFERS.contains(&&*call) && bytes_per_call < SMALL_BYTES => (
                StayFinding::SmallSystemCalls {
                    call,
                    calls: count,
                    bytes_per_call,
                },
                "Buffer the data, and move some KiB with each call.",
                // The way into the kernel and out is user time, and goes too.
                gain(
                    time_ns,
                    self.user_ns_under(site).min(count as f64 * CALL_NS),
                ),
            ),
            Kind::Lock if count >= FEWEST_WAITS => (
                StayFinding::LockWait {
                    waits: count,
                    waiting_ns: time_ns.value,
                },
                match is_native {
                    true => "Move sleeps, I/O and long computations out of the lock, or split it.",
                    false => "Hold the lock for less time or, if it is the GIL, use processes.",
                },
                gain(time_ns.scaled(row.weight_ns / time_ns.value), 0.0),
            ),
            _ => return None,
        };
        Some(Finding {
            device: Device::Cpu,
            id: site.function,
            function: row.function,
            place: Place {
                file: row.file,
                line: row.line,
                address: is_native.then_some(site.address),
            },
            share: row.weight_ns / self.whole_ns(),
            time_ns: row.weight_ns,
            advice: advice.to_owned(),
            gain_ns: Some(gain_ns),
            cause: Cause::Stay(cause),
        })
    }
}
