//! Hardware counters over time, for `watch`.
//!
//! Each GPU is sampled from the first launch on it. CUPTI stamps samples and kernels through the
//! same clock callback, so both are on `CLOCK_MONOTONIC`. The agent's thread moves them to the
//! recording at every tick, and the program's threads never wait for that.

pub mod defaults;
mod evaluators;
mod kernels;
mod sampler;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::cupti::Error;
use crate::driver::Context;
use crate::launch::LaunchCall;
use crate::mode::Mode;
use crate::process::{lock, now};
use crate::recording::frames::FrameWriter;
use crate::recording::watch::{GpuRequest, Source, WatchFrame};
use crate::session::Session;
use crate::units::Nanos;
use crate::warning::Warning;
use crate::{activity, cupti_host};
use kernels::KernelTrace;
use sampler::{Batch, Sampler};

/// How long one GPU's backlog is worked on before the others, and the exit, get a turn.
const TURN: Nanos = Nanos(200_000_000);

pub fn start(session: &'static Session) -> Result<Box<dyn Mode>, Warning> {
    let output = Arc::new(Output {
        session,
        frames: Mutex::new(session.writer()?),
        warned: Mutex::default(),
        visible: visible_devices().unwrap_or_default(),
    });
    let request: GpuRequest = session.settings.options().unwrap_or_default();
    let trace = KernelTrace::start(output.clone(), !request.without_kernels)
        .map_err(|error| error.warning("Kernels and their counters were not observed"))?;
    Ok(Box::new(Watching {
        request,
        trace,
        output,
        tried: Mutex::default(),
        samplers: Mutex::default(),
    }))
}

/// `None` unless `CUDA_VISIBLE_DEVICES` is a list of numbers.
fn visible_devices() -> Option<Vec<u32>> {
    let list = std::env::var("CUDA_VISIBLE_DEVICES").ok()?;
    list.split(',').map(|it| it.trim().parse().ok()).collect()
}

struct Output {
    session: &'static Session,
    frames: Mutex<FrameWriter<WatchFrame>>,
    warned: Mutex<BTreeSet<Warning>>,
    visible: Vec<u32>,
}

impl Output {
    /// The number that a GPU has when all are visible, which is the same in every process.
    fn gpu(&self, device: u32) -> u32 {
        self.visible.get(device as usize).copied().unwrap_or(device)
    }

    fn write(&self, frame: &WatchFrame) {
        if let Err(error) = lock(&self.frames).write(frame) {
            self.session.warn(self.session.write_failure(&error));
        }
    }

    /// Once, and among the samples, so that the live view shows it at once.
    fn warn(&self, warning: Warning) {
        if lock(&self.warned).insert(warning.clone()) {
            self.write(&WatchFrame::Warning(warning));
        }
    }
}

struct Watching {
    request: GpuRequest,
    trace: KernelTrace,
    output: Arc<Output>,
    /// The GPUs that have had a launch.
    tried: Mutex<Vec<u32>>,
    samplers: Mutex<Vec<(u32, Sampler)>>,
}

impl Watching {
    fn begin(&self, device: u32) -> Result<(), Error> {
        let sampler = Sampler::start(device, &self.request)?;
        self.output.write(&WatchFrame::Source(Source {
            id: device,
            gpu: Some(self.output.gpu(device)),
            counters: sampler.counters.clone(),
            metrics: self.request.metrics.clone(),
        }));
        lock(&self.samplers).push((device, sampler));
        Ok(())
    }

    fn record(&self, device: u32, mut batch: Batch) {
        if batch.overflowed {
            self.output.warn(Warning::new(
                "watch-overflow",
                "The GPU made samples faster than they could be read, so some are lost and totals \
                 are too low. Use a longer --interval or fewer counters.",
            ));
        }
        if !batch.samples.spans.is_empty() {
            batch.samples.source = device;
            self.output.write(&WatchFrame::Samples(batch.samples));
        }
    }

    /// Gives back the sampler, or a new one if it has overflowed.
    fn take_turn(&self, device: u32, mut sampler: Sampler) -> Result<Sampler, Error> {
        let begun = now();
        loop {
            let batch = sampler.fetch()?;
            let (more, overflowed) = (batch.more, batch.overflowed);
            self.record(device, batch);
            if overflowed {
                drop(sampler);
                return Sampler::start(device, &self.request);
            } else if !more || now().since(begun) > TURN {
                return Ok(sampler);
            }
        }
    }

    fn failed(&self, device: u32, error: Error) {
        let loss = format!("GPU {}'s counters end early", self.output.gpu(device));
        self.output.warn(error.warning(&loss));
        self.output.write(&WatchFrame::Finished(device));
    }
}

impl Mode for Watching {
    fn launch_entered(&self, launch: &LaunchCall) {
        self.trace.before(launch);
        let (device, mut tried) = (launch.context.device, lock(&self.tried));
        if !tried.contains(&device) {
            tried.push(device);
            if let Err(error) = self.begin(device) {
                let loss = format!("GPU {}'s counters were not read", self.output.gpu(device));
                self.output.warn(error.warning(&loss));
            }
        }
    }

    fn stream_coming(&self) {
        self.trace.allow_overlap();
    }

    fn graph_coming(&self, _context: Context) {
        self.trace.allow_overlap();
    }

    fn context_destroying(&self, context: Context) {
        self.trace.forget(context);
        let _ = activity::flush(true);
    }

    fn tick(&self) {
        let samplers = std::mem::take(&mut *lock(&self.samplers));
        for (device, sampler) in samplers {
            match self.take_turn(device, sampler) {
                Ok(sampler) => lock(&self.samplers).push((device, sampler)),
                Err(error) => self.failed(device, error),
            }
        }
        let _ = activity::flush(false);
    }

    fn finish(&self) {
        let ended = now();
        let _ = activity::flush(true);
        for (device, mut sampler) in std::mem::take(&mut *lock(&self.samplers)) {
            match sampler.catch_up(ended, |batch| self.record(device, batch)) {
                Ok(true) => self.output.write(&WatchFrame::Finished(device)),
                Ok(false) => {}
                Err(error) => self.failed(device, error),
            }
        }
        if let dropped @ 1.. = activity::dropped() {
            let message = format!("CUPTI had no room for {dropped} kernels, which are missing.");
            self.output
                .warn(Warning::new("watch-kernels-lost", message));
        }
    }
}
