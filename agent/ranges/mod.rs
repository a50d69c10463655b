//! Hardware counters for each launch, from CUPTI's range profiler: `nvprof --metrics`, and
//! `--calibrate`.
//!
//! The profiler is started on entry to a chosen launch and stopped at its exit, so each counter
//! image holds exactly that kernel, and no value can be given to the wrong launch. Launches pass
//! one at a time, from all threads. When the counters need several passes, CUPTI replays the
//! kernel and restores its memory in between.

mod calibration;
mod choice;
mod counter_set;
mod profiler;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::cupti::Error;
use crate::driver::{self, Context};
use crate::launch::{self, LaunchCall};
use crate::mode::Mode;
use crate::process::lock;
use crate::recording::frames::FrameWriter;
use crate::recording::gpu::DeviceFunction;
use crate::recording::gpu_counters::{CounterFrame, CudaProcess, Request};
use crate::recording::run::Pass;
use crate::session::Session;
use crate::warning::Warning;
use choice::{Chooser, Chosen};
use counter_set::{Chip, CounterSet};
use profiler::RangeProfiler;

const NOT_MEASURED: &str = "Hardware counters are missing";
/// After so many failed launches in a row, a context is left alone.
const MOST_FAILURES: u32 = 3;

pub fn start(session: &'static Session) -> Result<Box<dyn Mode>, Warning> {
    let settings = &session.settings;
    let chooser = match settings.pass {
        Pass::Calibrate => Chooser::calibration(settings.options().unwrap_or_default()),
        _ => Chooser::scoped(settings.options::<Request>().unwrap_or_default().scopes),
    };
    let mut output = Output {
        session,
        file: session.writer()?,
        kernels: HashMap::new(),
    };
    output.write(&CounterFrame::Process(CudaProcess::current()));
    Ok(Box::new(Ranges {
        state: Mutex::new(State {
            chooser,
            output,
            contexts: HashMap::new(),
            launching: false,
            open: None,
        }),
        launched: Condvar::new(),
    }))
}

struct Ranges {
    state: Mutex<State>,
    launched: Condvar,
}

struct State {
    chooser: Chooser,
    output: Output,
    /// `None` for a context that cannot be measured.
    contexts: HashMap<Context, Option<Meter>>,
    /// Some thread is between the entry and the exit of a launch.
    launching: bool,
    /// That launch, if the profiler was started for it.
    open: Option<Chosen>,
}

struct Output {
    session: &'static Session,
    file: FrameWriter<CounterFrame>,
    kernels: HashMap<DeviceFunction, u32>,
}

/// What measures one context.
struct Meter {
    /// For the set that was collected last.
    profiler: Option<RangeProfiler>,
    chip: Chip,
    /// By the scopes that they serve.
    sets: HashMap<Vec<u32>, CounterSet>,
    failures: u32,
}

impl Mode for Ranges {
    fn launch_entered(&self, launch: &LaunchCall) {
        let idle = self
            .launched
            .wait_while(lock(&self.state), |state| state.launching);
        let mut state = idle.unwrap_or_else(PoisonError::into_inner);
        state.launching = true;
        match launch.context.enter(|| state.begin(launch)) {
            Ok(open) => state.open = open,
            Err(warning) => state.fail(launch.context, warning),
        }
    }

    fn launch_exited(&self, launch: &LaunchCall, succeeded: bool) {
        let mut state = lock(&self.state);
        if let Some(open) = state.open.take()
            && let Err(warning) = launch
                .context
                .enter(|| state.end(launch.context, open, succeeded))
        {
            state.fail(launch.context, warning);
        }
        state.launching = false;
        self.launched.notify_one();
    }

    fn context_destroying(&self, context: Context) {
        lock(&self.state).contexts.remove(&context);
    }

    fn warmed_up(&self) {
        let mut state = lock(&self.state);
        if state.chooser.end_warm_up() {
            state.output.write(&CounterFrame::WarmedUp);
        }
    }

    fn finish(&self) {
        for (context, meter) in lock(&self.state).contexts.drain() {
            context.enter(|| drop(meter));
        }
    }
}

impl State {
    /// Starts the profiler if the launch is wanted and can be measured.
    fn begin(&mut self, launch: &LaunchCall) -> Result<Option<Chosen>, Warning> {
        let Some(open) = self.chooser.choose(launch) else {
            return Ok(None);
        };
        if let Some(warning) = obstacle(launch, &open.function.symbol) {
            self.output.session.warn(warning);
            return Ok(None);
        }
        let meter = match self.contexts.entry(launch.context) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let meter = new.insert(None);
                *meter = Some(Meter::new(launch.context, &mut self.output)?);
                meter
            }
        };
        let Some(meter) = meter else { return Ok(None) };
        if !meter.sets.contains_key(&open.scopes) {
            let counters = self.chooser.counters(&open.scopes);
            let set = meter.define(launch.context.device, counters, &mut self.output)?;
            meter.sets.insert(open.scopes.clone(), set);
        }
        let set = &meter.sets[&open.scopes];
        if set.names.is_empty() {
            self.output.write_launch(open, set, Vec::new());
            return Ok(None);
        }
        // Work that is still running would be counted too. Its errors are the program's to see.
        let _ = launch.context.synchronize();
        meter.profiler.take_if(|profiler| !profiler.collects(set));
        let profiler = match &mut meter.profiler {
            Some(profiler) => profiler,
            none => none.insert(RangeProfiler::enable(launch.context, set).map_err(failure)?),
        };
        profiler.start().map_err(failure)?;
        Ok(Some(open))
    }

    fn end(&mut self, context: Context, open: Chosen, ran: bool) -> Result<(), Warning> {
        let Some(Some(meter)) = self.contexts.get_mut(&context) else {
            return Ok(());
        };
        let image = (meter.profiler.as_mut()).map_or(Ok(None), RangeProfiler::stop);
        if !ran {
            return Ok(());
        }
        let set = &meter.sets[&open.scopes];
        let values =
            image.and_then(|image| image.map(|it| meter.chip.evaluate(set, it)).transpose());
        // A launch without values is kept, so that it shows as not measured.
        let known = values.clone().ok().flatten().unwrap_or_default();
        self.output.write_launch(open, set, known);
        let values = values.map_err(|error| match context.synchronize() {
            Ok(()) => failure(error),
            Err(fault) => {
                let message = format!(
                    "{NOT_MEASURED} for a kernel that failed, and those after it: \
                     {fault}. compute-sanitizer finds the faulty line."
                );
                Warning::new("kernel-failed", message)
            }
        })?;
        meter.failures = 0;
        if values.is_none() {
            let message = format!(
                "{NOT_MEASURED} for some launches, because CUPTI saw no kernel or several in \
                 them. Leave them out with --kernels."
            );
            self.output
                .session
                .warn(Warning::new("counters-lost", message));
        }
        Ok(())
    }

    fn fail(&mut self, context: Context, warning: Warning) {
        self.output.session.warn(warning);
        if let Some(slot) = self.contexts.get_mut(&context) {
            slot.take_if(|meter| {
                meter.failures += 1;
                meter.failures >= MOST_FAILURES
            });
        }
    }
}

impl Meter {
    fn new(context: Context, output: &mut Output) -> Result<Self, Warning> {
        let (index, name) = (
            context.device,
            driver::describe(context.device).map_err(failure)?.name,
        );
        output.write(&CounterFrame::Device { index, name });
        Ok(Meter {
            chip: Chip::of(context).map_err(failure)?,
            profiler: None,
            sets: HashMap::new(),
            failures: 0,
        })
    }

    /// Makes a set of those `counters` that the chip has.
    fn define(
        &self,
        device: u32,
        counters: Vec<&str>,
        output: &mut Output,
    ) -> Result<CounterSet, Warning> {
        let set = self.chip.counter_set(&counters).map_err(failure)?;
        for counter in counters.into_iter().map(str::to_owned) {
            if set.set_aside.contains(&counter) {
                let message = "NVLink and PCIe counters are left out, since this CUPTI cannot \
                               collect them with the others. Name them alone in another run.";
                let warning = Warning::new("counters-need-own-run", message);
                output.session.warn(warning);
            } else if !set.names.contains(&counter) {
                output.write(&CounterFrame::Lacks { device, counter });
            }
        }
        Ok(set)
    }
}

impl Output {
    fn write_launch(&mut self, chosen: Chosen, set: &CounterSet, values: Vec<f64>) {
        let next = self.kernels.len() as u32;
        let kernel = *self.kernels.entry(chosen.function.clone()).or_insert(next);
        if kernel == next {
            self.write(&CounterFrame::Kernel(chosen.function.clone()));
        }
        let values = set.names.iter().cloned().zip(values);
        self.write(&CounterFrame::Launch(chosen.into_launch(kernel, values)));
    }

    fn write(&mut self, frame: &CounterFrame) {
        if let Err(error) = self.file.write(frame) {
            self.session.warn(self.session.write_failure(&error));
        }
    }
}

fn failure(error: Error) -> Warning {
    match error.status {
        None => Warning::new(
            "cupti-too-old",
            format!(
                "{NOT_MEASURED}, because {error}. They need the CUPTI of CUDA 12.6 or later: set CYCLEMAP_CUPTI to one."
            ),
        ),
        Some(_) => error.warning(NOT_MEASURED),
    }
}

/// Why measuring a launch would give nothing, or would harm the program.
fn obstacle(launch: &LaunchCall, symbol: &str) -> Option<Warning> {
    let (code, message) = if launch.is_graph {
        (
            "counters-skip-graphs",
            "Kernels launched from CUDA graphs have no hardware counters, since CUPTI does not \
             replay them. LaunchCall them directly, or use `cyclemap watch`.",
        )
    } else if launch::capturing() {
        (
            "counters-skip-capture",
            "Kernels launched while a graph was being captured have no hardware counters, since \
             waiting for them would break the capture.",
        )
    } else if symbol.contains("ncclDevKernel") || symbol.contains("ncclKernel") {
        (
            "counters-skip-nccl",
            "NCCL's kernels have no hardware counters, since running one alone would hang the job. \
             `cyclemap watch` measures without stopping them.",
        )
    } else {
        return None;
    };
    Some(Warning::new(code, message))
}
