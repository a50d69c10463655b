//! The sampling of one context over its life: on and off with the filter, and anew at a longer
//! period once there are samples enough, or after an overflow.

use super::Shared;
use super::backlog::Backlog;
use super::claim::Claim;
use super::clock::Clock;
use super::pc_sampling::{PcSampler, Rates, Tally};
use super::window::Window;
use super::{pace, period};
use crate::cupti::Error;
use crate::driver::{self, Context};
use crate::exits;
use crate::launch::streams;
use crate::process::{self, lock};
use crate::recording::gpu::{GpuFrame, Samples, Stretch};
use crate::units::Nanos;
use crate::warning::Warning;

/// How long to go on at the old period when the GPU would not fall idle. It doubles.
const FIRST_RETRY_NS: u64 = 30_000_000_000;
const DYING_PATIENCE: Nanos = Nanos(5_000_000_000);

pub struct Sampling {
    shared: &'static Shared,
    context: Context,
    /// `None` after a failure, and after the end.
    sampler: Option<PcSampler>,
    claim: Option<Claim>,
    running: bool,
    /// Whether a filter has ever closed.
    has_paused: bool,
    exponent: u32,
    next_fetch: Nanos,
    /// The time before which the program is not held up again for a change of period.
    next_try: Nanos,
    retry_ns: u64,
    stretch: Stretch,
    /// Since the period was set.
    tally: Tally,
    backlog: Backlog,
    window: Window,
    clock: std::cell::OnceCell<Option<Clock>>,
    reasons: Option<Vec<(u32, String)>>,
    failed: bool,
}

impl Sampling {
    pub fn new(shared: &'static Shared, context: Context) -> Self {
        let device = driver::describe(context.device).unwrap_or_default();
        Sampling {
            shared,
            context,
            sampler: None,
            claim: None,
            running: false,
            has_paused: false,
            exponent: period::first(&device, shared.session.settings.expected_kernel_time),
            next_fetch: Nanos(0),
            next_try: Nanos(0),
            retry_ns: FIRST_RETRY_NS,
            stretch: lock(&shared.stretches).fresh(),
            tally: Tally::default(),
            backlog: Backlog::new(&device),
            window: Window::default(),
            clock: Default::default(),
            reasons: None,
            failed: false,
        }
    }

    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<(), Error>) {
        if self.failed {
            return;
        }
        if let Err(error) = step(self) {
            let effect = "Kernels have durations, but samples of their instructions are missing";
            self.shared.session.warn(error.warning(effect));
            self.failed = true;
            self.tally.overflowed = false;
            let _ = self.disable();
            self.lose_stretch();
        }
    }

    fn rates(&self) -> Rates {
        Rates {
            exponent: self.exponent,
            decoder_sleep: pace::decoder_sleep(self.exponent, self.has_paused),
        }
    }

    fn enable(&mut self) -> Result<(), Error> {
        let sampler = PcSampler::enable(self.context.handle, self.rates())?;
        self.reasons = Some(sampler.reasons.clone());
        self.sampler = Some(sampler);
        Ok(())
    }

    fn disable(&mut self) -> Result<(), Error> {
        let Some(sampler) = self.sampler.take() else {
            return Ok(());
        };
        sampler.disable(&mut self.tally, &mut |record| self.window.add(record))
    }

    fn drain(&mut self) -> Result<(), Error> {
        let Some(sampler) = &mut self.sampler else {
            return Ok(());
        };
        let before = self.tally.decoded;
        sampler.drain(&mut self.tally, &mut |record| self.window.add(record))?;
        self.backlog
            .arrived(self.tally.decoded - before, process::now());
        Ok(())
    }

    fn start(&mut self) -> Result<(), Error> {
        if self.sampler.is_none() {
            self.enable()?;
        }
        let rates = self.rates();
        self.sampler.as_mut().map_or(Ok(()), |it| it.start(rates))?;
        lock(&self.shared.stretches).begin(self.context, self.stretch, process::now());
        self.backlog.started(self.exponent, process::now());
        self.running = true;
        Ok(())
    }

    fn stop(&mut self) -> Result<(), Error> {
        if !std::mem::take(&mut self.running) {
            return Ok(());
        }
        self.catch_up()?;
        lock(&self.shared.stretches).end(self.context, process::now());
        let Some(sampler) = &mut self.sampler else {
            return Ok(());
        };
        sampler.stop(&mut self.tally, &mut |record| self.window.add(record))
    }

    /// Lets CUPTI decode what it holds. Stopping it fails if that takes it seconds.
    fn catch_up(&mut self) -> Result<(), Error> {
        let began = process::now();
        self.drain()?;
        while !self.tally.overflowed && self.backlog.is_worth_awaiting(began, process::now()) {
            if exits::is_dying() && process::now().since(began) > DYING_PATIENCE {
                // The process may not outlive the rest.
                self.lose_stretch();
                break;
            }
            std::thread::sleep(process::TICK / 2);
            self.drain()?;
        }
        Ok(())
    }

    fn try_to_claim(&mut self) -> bool {
        if self.claim.is_none() {
            self.claim = Claim::of(self.context.device);
        }
        self.claim.is_some()
    }

    /// Enables the sampler without starting it. CUPTI learns where a graph's kernels are at the
    /// graph's first launch, if the sampler is enabled then, and otherwise never samples them.
    pub fn stand_by(&mut self) {
        if self.sampler.is_none() && !self.failed && self.try_to_claim() {
            self.attempt(Self::enable);
        }
    }

    /// Starts or stops sampling. The context should be idle.
    pub fn switch(&mut self, on: bool) {
        if on && !self.failed && !self.try_to_claim() {
            self.shared.session.warn(shared_gpu());
            self.failed = true;
        }
        if on != self.running {
            self.has_paused |= !on;
            self.attempt(if on { Self::start } else { Self::stop });
        }
    }

    pub fn wants_change(&self) -> bool {
        let enough = period::enough(self.backlog.can_be_large());
        let has_enough = self.exponent < period::COARSEST && self.tally.decoded > enough;
        (self.tally.overflowed || has_enough) && !self.failed && process::now() >= self.next_try
    }

    /// Waits a while for the context to fall idle, and then goes on at a longer period.
    pub fn change_period(&mut self) {
        let is_settled = streams::settles(self.context, streams::PATIENCE);
        if streams::capturing() {
            return;
        }
        if !is_settled {
            self.next_try = Nanos(process::now().0 + self.retry_ns);
            self.retry_ns = self.retry_ns.saturating_mul(2);
            return;
        }
        self.attempt(|this| {
            let was_running = this.running;
            this.tally.overflowed |= this.stop().is_err();
            this.relax()?;
            if was_running { this.start() } else { Ok(()) }
        });
    }

    /// Closes the stretch of a stopped sampler, and gives the next a longer period.
    fn relax(&mut self) -> Result<(), Error> {
        let mut longer = period::COARSEST;
        // Nothing else ends an overflow, or makes up for a stop that failed.
        if self.tally.overflowed {
            self.disable()?;
            longer = period::after_overflow(self.exponent);
        }
        self.close_stretch();
        self.exponent = longer;
        Ok(())
    }

    /// Collects what has been decoded.
    pub fn collect(&mut self) {
        self.attempt(Self::drain);
    }

    pub fn is_rested(&self) -> bool {
        process::now() >= self.next_fetch
    }

    /// Collects, and notes the clock at which that was sampled.
    pub fn fetch(&mut self) {
        let began = process::now();
        self.collect();
        self.next_fetch = pace::next_fetch(began, process::now());
        self.read_clock();
    }

    fn read_clock(&mut self) {
        let clock = self.clock.get_or_init(|| Clock::of(self.context.device));
        if self.window.needs_clock()
            && let Some(gigahertz) = clock.as_ref().and_then(Clock::gigahertz)
        {
            self.window.clock_was(gigahertz);
        }
    }

    /// Writes the samples so far.
    pub fn write(&mut self) {
        self.write_window();
        // With no backlog, these samples stand for the time so far, whatever is lost later.
        if self.running && self.exponent >= period::COARSEST && !self.tally.overflowed {
            let mut stretches = lock(&self.shared.stretches);
            self.stretch = stretches.fresh();
            stretches.begin(self.context, self.stretch, process::now());
        }
    }

    fn write_window(&mut self) {
        self.read_clock();
        let window = std::mem::take(&mut self.window);
        let (device, clock_ghz) = (self.context.device, window.clock_ghz());
        let mut recorder = lock(&self.shared.recorder);
        let counts = window.into_counts(&mut recorder);
        if counts.is_empty() || !recorder.has_begun() {
            return;
        }
        if let Some(reasons) = self.reasons.take() {
            recorder.write(&GpuFrame::Reasons(device, reasons));
        }
        let (stretch, period_cycles) = (self.stretch, 1 << self.exponent);
        let samples = Samples {
            device,
            stretch,
            period_cycles,
            clock_ghz,
            counts,
        };
        recorder.write(&GpuFrame::Samples(samples));
    }

    /// Writes all of a stretch whose sampler has stopped.
    fn close_stretch(&mut self) {
        self.write_window();
        let tally = std::mem::take(&mut self.tally);
        if tally.overflowed {
            self.shared.session.warn(overflow(self.exponent));
            self.lose_stretch();
        } else if tally.dropped > tally.decoded / 100 {
            self.shared.session.warn(drops(tally));
        }
        self.stretch = lock(&self.shared.stretches).fresh();
    }

    fn lose_stretch(&mut self) {
        self.running = false;
        lock(&self.shared.stretches).end(self.context, process::now());
        let mut recorder = lock(&self.shared.recorder);
        if recorder.has_begun() {
            recorder.write(&GpuFrame::StretchLost(self.stretch));
        }
    }

    /// Stops, and writes everything. Sampling can start again.
    pub fn flush(&mut self) {
        self.attempt(|this| {
            this.stop()?;
            if this.tally.overflowed {
                return this.relax();
            }
            this.close_stretch();
            Ok(())
        });
    }

    pub fn is_running(&self) -> bool {
        self.running
    }

    /// Writes everything, and leaves the GPU's counters to others until it is switched on again.
    pub fn suspend(&mut self) {
        self.attempt(|this| {
            this.tally.overflowed |= this.stop().is_err();
            this.disable()?;
            let Tally {
                decoded,
                overflowed,
                ..
            } = this.tally;
            this.close_stretch();
            match overflowed {
                true => this.exponent = period::after_overflow(this.exponent),
                false => this.tally.decoded = decoded,
            }
            Ok(())
        });
    }

    /// Has a suspended sampler go on at the period of a long job.
    pub fn coarsen(&mut self) {
        self.exponent = self.exponent.max(period::COARSEST);
    }

    pub fn end(&mut self) {
        self.suspend();
        self.failed = true;
        self.claim = None;
    }
}

fn shared_gpu() -> Warning {
    let message = "Some kernels have durations but no samples, because a GPU has one sampler and \
                   another process or context under cyclemap had it. Give each its own GPU, or \
                   select the kernels of one with --kernels.";
    Warning::new("gpu-sampler-taken", message)
}

fn overflow(exponent: u32) -> Warning {
    let message = format!(
        "The GPU's sample buffer overflowed at a period of 2^{exponent} cycles, so a stretch of \
         samples is lost. CUPTI needs a free CPU core to keep up. A further timing run (--runs 2) \
         starts at a period that suits the work."
    );
    Warning::new("gpu-sample-overflow", message)
}

fn drops(tally: Tally) -> Warning {
    let (dropped, decoded) = (tally.dropped, tally.decoded);
    let message = format!(
        "The GPU dropped {dropped} of {decoded} samples, so times by instruction are too low by \
         that share. Try again while nothing else uses the GPU."
    );
    Warning::new("gpu-samples-dropped", message)
}
