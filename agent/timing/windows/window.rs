//! One window: the hardware's counters over a period, and then counts over the next.
//!
//! CUPTI runs neither beside the trace, the sampler or the other, so they take turns.

use std::collections::HashMap;

use super::Shared;
use super::rehearsal::{Durations, Rehearsal, Sum, settles};
use crate::counting;
use crate::cupti::Error;
use crate::cupti::sass_metrics::{self, Metrics};
use crate::driver::Context;
use crate::launch::{LaunchCall, streams};
use crate::process::{self, lock};
use crate::ranges::{Chosen, Meters};
use crate::recorder::{KindKey, Recorder};
use crate::recording::gpu::{GpuFrame, Launches, WindowOptions};
use crate::recording::gpu_counters::calibration::COUNTERS;
use crate::session::Session;
use crate::units::Nanos;
use crate::warning::Warning;

pub const UNCOUNTED: &str = "A window has no counts";
/// On an H100 a patched kernel takes up to this long for each warp instruction, or else, if it
/// mostly waits, so many times as long as it would.
const PATCHED_NS: f64 = 0.55;
const SLOWDOWN: f64 = 60.0;
/// A window closes when the program has launched nothing for a period and this.
const LULL_NS: u64 = 300_000_000;
/// The launches whose counters are fetched together. Room for each takes a millisecond to make.
const BATCH: usize = 512;

/// What lasts from one window to the next.
pub struct Tools {
    pub context: Context,
    pub meters: Meters,
    options: WindowOptions,
    metrics: Option<Result<Metrics, Error>>,
}

impl Tools {
    pub fn new(
        session: &'static Session,
        context: Context,
        options: WindowOptions,
    ) -> Result<Self, Warning> {
        Ok(Tools {
            context,
            meters: Meters::new(session)?,
            options,
            metrics: None,
        })
    }

    pub fn has_patched(&self) -> bool {
        matches!(self.metrics, Some(Ok(_)))
    }

    fn begin_counting(&mut self) -> Result<(), Error> {
        let configure = || Metrics::configure(self.context.device, self.options.executions_only);
        let metrics = self.metrics.get_or_insert_with(configure);
        metrics.as_ref().map_err(|error| *error)?;
        sass_metrics::enable(self.context)
    }
}

pub struct Window {
    shared: &'static Shared,
    pub opened: Nanos,
    /// The time that it may add to the program's.
    budget: Nanos,
    /// What the rehearsal took in all, and its launches.
    period: Nanos,
    length: usize,
    durations: Durations,
    launches: usize,
    last_exit: Nanos,
    /// What the launches whose counters were read would have taken.
    measured_ns: u64,
    /// Set once the counters are done.
    slowdown: Option<f64>,
    is_counting: bool,
    untimed: HashMap<KindKey, Sum>,
    counted: HashMap<KindKey, Sum>,
}

impl Window {
    pub fn new(
        shared: &'static Shared,
        rehearsal: &Rehearsal,
        durations: Durations,
        budget: Nanos,
    ) -> Self {
        let opened = process::now();
        Window {
            shared,
            opened,
            budget,
            period: opened.since(rehearsal.began),
            length: rehearsal.length,
            durations,
            launches: 0,
            last_exit: opened,
            measured_ns: 0,
            slowdown: None,
            is_counting: false,
            untimed: HashMap::new(),
            counted: HashMap::new(),
        }
    }

    /// What the program would have taken for its launches so far.
    pub fn natural(&self) -> Nanos {
        Nanos(self.period.0 * self.launches as u64 / self.length as u64)
    }

    /// Whether the program has turned to something else.
    pub fn is_forsaken(&self) -> bool {
        process::now().since(self.last_exit).0 > self.period.0 + LULL_NS
    }

    /// Takes the launch in, unless the window must close before it.
    pub fn admit(&mut self, launch: &LaunchCall, tools: &mut Tools) -> bool {
        let rehearsed = launch.kernels.first().filter(|_| !launch.is_graph);
        let Some((kernel, ns)) = rehearsed.and_then(|it| Some((it, self.durations.of(it)?))) else {
            return false;
        };
        let spent = process::now().since(self.opened).since(self.natural());
        if self.launches < self.length {
            if spent.0 < self.budget.0 / 2 {
                let chosen = Chosen::new(launch, kernel);
                let batch = BATCH.min(self.length - self.launches);
                (tools.meters).launch_entered(launch, chosen, COUNTERS, batch);
                self.measured_ns += ns;
            } else {
                tools.meters.release();
            }
            return true;
        }
        let slowdown = *self.slowdown.get_or_insert_with(|| {
            tools.meters.release();
            let instructions = std::mem::take(&mut tools.meters.instructions);
            SLOWDOWN.max(PATCHED_NS * instructions / self.measured_ns.max(1) as f64)
        });
        let projected = spent.as_f64() + ns as f64 * slowdown;
        if self.launches == 2 * self.length || projected > self.budget.as_f64() {
            return false;
        }
        if !self.is_counting {
            let begun = tools.begin_counting();
            self.is_counting = begun.is_ok();
            self.shared.session.check(begun, UNCOUNTED);
        }
        self.is_counting
    }

    /// Waits for the launch that was admitted, so that its time falls in the window.
    pub fn launched(&mut self, launch: &LaunchCall, succeeded: bool, tools: &mut Tools) {
        tools.meters.launch_exited(succeeded);
        // Not for ever, since it may have begun to wait for the host.
        settles(launch.context, streams::PATIENCE * 5);
        (self.launches, self.last_exit) = (self.launches + 1, process::now());
        for kernel in (launch.kernels.iter()).filter(|it| succeeded && it.kernel.matches) {
            let key = KindKey::new(launch, kernel.clone());
            let ns = self.durations.of(kernel).unwrap_or(0);
            if self.is_counting {
                self.counted.entry(key.clone()).or_default().add(ns);
            }
            self.untimed.entry(key).or_default().add(ns);
        }
    }

    /// Writes what it has, and leaves the code unpatched. Returns what its launches would have taken.
    pub fn close(self, tools: &mut Tools) -> Nanos {
        tools.meters.release();
        tools.meters.instructions = 0.0;
        let recorder = &mut *lock(&self.shared.recorder);
        if self.is_counting {
            let session = self.shared.session;
            session.check(self.write_counts(recorder, tools), UNCOUNTED);
            let effect = "Kernels may have stayed patched, and so read slower than they are";
            session.check(sass_metrics::disable(tools.context), effect);
        }
        let untimed = GpuFrame::Untimed(launches(&self.untimed, recorder));
        recorder.write(&untimed);
        Nanos(self.untimed.values().map(|it| it.ns).sum())
    }

    fn write_counts(&self, recorder: &mut Recorder, tools: &Tools) -> Result<(), Error> {
        if let Some(Ok(metrics)) = &tools.metrics {
            let counts = counting::read(metrics, tools.context, Some(recorder))?;
            let frame = GpuFrame::WindowCounts(launches(&self.counted, recorder), counts);
            recorder.write(&frame);
        }
        Ok(())
    }
}

fn launches(sums: &HashMap<KindKey, Sum>, recorder: &mut Recorder) -> Vec<Launches> {
    let of = |(key, sum): (_, &Sum)| Launches {
        durations: vec![(None, Nanos(sum.ns))],
        ..Launches::untraced(recorder.kind(key), sum.launches)
    };
    sums.iter().map(of).collect()
}
