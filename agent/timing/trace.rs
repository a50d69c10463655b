//! The timing run's trace: takes each record to the kernels' sums, the load and the timeline.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::mem::take;

use super::Shared;
use super::excerpts::Excerpts;
use super::kernel_trace::KernelTrace;
use super::load::{Activity, HELD, Load};
use crate::activity::{
    self, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET, Record,
};
use crate::cupti::Error;
use crate::driver;
use crate::process::{self, lock};
use crate::recorder::Recorder;
use crate::recording::gpu::{self, GpuFrame, Pause};
use crate::recording::gpu_counters::Transfer;
use crate::stacks::meanwhile;
use crate::units::Nanos;

const KINDS: [u32; 4] = [
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,
    CUPTI_ACTIVITY_KIND_MEMSET,
];
/// Of the pauses without kernel time, so many are written. All are left out of the gaps.
const LISTED_PAUSES: usize = 2000;

#[derive(Default)]
pub struct Trace {
    pub kernels: KernelTrace,
    load: Load,
    bus_ids: BTreeMap<u32, Option<String>>,
    is_stopped: bool,
    listed_pauses: usize,
    /// The rest has not been written yet.
    transfers: Vec<Transfer>,
    pauses: Vec<Pause>,
    has_news: bool,
}

impl Shared {
    /// Switches all that the timing run traces. The time for which it is off must be a pause.
    pub(super) fn switch_trace(&self, on: bool) -> Result<(), Error> {
        lock(&self.host).is_untraced = !on;
        (KINDS.iter()).try_for_each(|&kind| activity::switch(kind, on))
    }

    /// Keeps a time out of the gaps, and out of the span but for what the launches that were not
    /// traced would have taken on `device`. Traced work in it counts as usual, and pauses may overlap.
    pub(super) fn note_pause(&self, from: Nanos, to: Nanos, device: u32, kernel_time: Nanos) {
        let pause = Pause {
            from,
            to,
            kernel_time,
        };
        lock(&self.host).pauses.push((device, pause));
    }

    pub(super) fn receive(&self, records: &mut dyn Iterator<Item = Record>) {
        let mut trace = lock(&self.trace);
        self.take_pauses(&mut trace);
        records.for_each(|record| self.add(&mut trace, record));
    }

    fn add(&self, trace: &mut Trace, record: Record) {
        // Work whose call is not known counts unless the filter may have left it out.
        let call_of = |correlation| {
            let mut host = lock(&self.host);
            host.unflushed += 1;
            let call = host.find(correlation).copied();
            (
                call,
                call.map_or(!host.is_partial, |it| it.entry.is_observed),
            )
        };
        let activity = match record {
            Record::Launch(symbol, launch) => {
                let chosen = lock(&self.pending).answer(&symbol, &launch);
                if let Some((durations, call)) = lock(&self.rehearsed).as_mut().zip(chosen.as_ref())
                {
                    call.kernels
                        .first()
                        .inspect(|it| durations.add(it, launch.duration));
                }
                let has_row = chosen.is_some_and(|call| {
                    (trace.kernels).add(&symbol, &launch, &call, &lock(&self.stretches))
                });
                let (call, is_observed) = call_of(launch.correlation);
                Activity::kernel(&symbol, &launch, call, is_observed, has_row)
            }
            Record::Transfer(transfer) if transfer.start > Nanos(0) => {
                let (call, is_observed) = call_of(transfer.correlation);
                if is_observed && trace.kernels.excerpts.admit(transfer.start) {
                    trace.transfers.push(transfer);
                }
                Activity::transfer(&transfer, call, is_observed)
            }
            _ => return,
        };
        trace.load.add(activity);
        trace.has_news = true;
    }

    fn take_pauses(&self, trace: &mut Trace) {
        let pauses = take(&mut lock(&self.host).pauses);
        for (device, pause) in pauses {
            trace.load.pause(device, pause);
            trace.listed_pauses += 1;
            if trace.listed_pauses <= LISTED_PAUSES || pause.is_window() {
                trace.pauses.push(pause);
            }
            trace.has_news = true;
        }
    }

    /// Notes which lines the host is in, for the gap that this moment may turn out to be in.
    pub(super) fn read_host(&self) {
        let now = process::now();
        let due = lock(&self.host).reading_due(now);
        if let Some((time, stack)) = due.and_then(|it| Some((it, meanwhile::of_caller()?))) {
            lock(&self.trace).load.read(now, stack, time);
        }
    }

    fn flush(&self, forced: bool) {
        let effect = "The durations of some launches are missing";
        self.session.check(activity::flush(forced), effect);
        lock(&self.host).unflushed = 0;
    }

    /// A thread that launches little keeps its records for long, while their calls are forgotten.
    pub(super) fn fetch_stragglers(&self) {
        if lock(&self.host).unflushed > HELD / 4 {
            self.flush(false);
        }
    }

    pub(super) fn write_trace(&self, forced: bool) {
        self.flush(forced);
        let mut trace = lock(&self.trace);
        self.take_pauses(&mut trace);
        let untraced_copies = lock(&self.host).untraced_copies;
        trace.write(untraced_copies, &mut lock(&self.recorder));
    }

    /// Forgets the warm-up.
    pub(super) fn restart_trace(&self) {
        let mut trace = lock(&self.trace);
        lock(&self.host).end_warm_up();
        self.take_pauses(&mut trace);
        trace.load.end_warm_up();
        trace.kernels.excerpts = Excerpts::default();
        (trace.transfers, trace.pauses, trace.listed_pauses) = Default::default();
    }
}

impl Trace {
    pub fn switch_profiler(&mut self, on: bool) {
        if std::mem::replace(&mut self.is_stopped, !on) && on {
            self.load.interrupt(process::now());
        }
    }

    fn write(&mut self, untraced_copies: u64, recorder: &mut Recorder) {
        self.kernels.write(recorder);
        // Copies alone do not make a GPU program.
        if !recorder.has_begun() || !take(&mut self.has_news) {
            return;
        }
        let mut devices = self.load.so_far();
        for it in &mut devices {
            recorder.describe_device(it.device);
            let known = self.bus_ids.entry(it.device);
            it.bus_id = known.or_insert_with(|| bus_id(it.device)).clone();
        }
        if !self.transfers.is_empty() {
            recorder.write(&GpuFrame::Transfers(take(&mut self.transfers)));
        }
        if !self.pauses.is_empty() {
            recorder.write(&GpuFrame::Pauses(take(&mut self.pauses)));
        }
        recorder.write(&GpuFrame::Load(gpu::Load {
            devices,
            unlisted: self.kernels.excerpts.unlisted(),
            untraced_copies,
        }));
    }
}

fn bus_id(device: u32) -> Option<String> {
    let bytes = driver::pci_bus_id(device).ok()?.map(|it| it as u8);
    let text = CStr::from_bytes_until_nul(&bytes).ok()?;
    Some(text.to_string_lossy().into_owned())
}
