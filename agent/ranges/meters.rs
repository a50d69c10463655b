//! Reads the counters of launches that pass one at a time, and writes them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::choice::Chosen;
use super::counter_set::{Chip, CounterSet};
use super::profiler::RangeProfiler;
use crate::cupti::Error;
use crate::driver::{self, Context};
use crate::launch::{self, LaunchCall};
use crate::recording::frames::FrameWriter;
use crate::recording::gpu::DeviceFunction;
use crate::recording::gpu_counters::{CounterFrame, CudaProcess, calibration};
use crate::recording::run::Pass;
use crate::session::Session;
use crate::warning::Warning;

const NOT_MEASURED: &str = "Hardware counters are missing";
/// After so many failed launches in a row, a context is left alone.
const MOST_FAILURES: u32 = 3;

pub struct Meters {
    output: Output,
    /// `None` for a context that cannot be measured.
    contexts: HashMap<Context, Option<Meter>>,
    /// The launch that the profiler was started for.
    open: Option<Chosen>,
    /// Set while the profiler runs.
    batch: Option<Batch>,
    /// The warp instructions of the launches that have been written.
    pub instructions: f64,
}

/// The launches that the profiler has seen since it was started.
struct Batch {
    context: Context,
    launches: Vec<Chosen>,
    capacity: usize,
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

impl Meters {
    pub fn new(session: &'static Session) -> Result<Self, Warning> {
        let mut output = Output {
            session,
            file: session.writer()?,
            kernels: HashMap::new(),
        };
        output.write(&CounterFrame::Process(CudaProcess::current()));
        Ok(Meters {
            output,
            contexts: HashMap::new(),
            open: None,
            batch: None,
            instructions: 0.0,
        })
    }

    /// Starts the profiler for a launch, if it can be measured. No other may come until it is left.
    /// Starting takes far longer than measuring, so it can run on over `capacity` launches. All
    /// of those must come here, with the same counters, until [`Self::release`].
    pub fn launch_entered(
        &mut self,
        launch: &LaunchCall,
        chosen: Chosen,
        counters: &[&str],
        capacity: usize,
    ) {
        if self.batch.is_some() {
            return self.open = Some(chosen);
        }
        match (launch.context).enter(|| self.begin(launch, chosen, counters, capacity)) {
            Ok(open) => self.open = open,
            Err(warning) => self.fail(launch.context, warning),
        }
    }

    pub fn launch_exited(&mut self, succeeded: bool) {
        if let Some((open, batch)) = self.open.take().zip(self.batch.as_mut()) {
            batch.launches.extend(succeeded.then_some(open));
            if !succeeded || batch.launches.len() >= batch.capacity {
                self.flush();
            }
        }
    }

    /// Stops the profiler, and writes what it has seen.
    fn flush(&mut self) {
        if let Some(Batch {
            context, launches, ..
        }) = self.batch.take()
            && let Err(warning) = context.enter(|| self.end(context, launches))
        {
            self.fail(context, warning);
        }
    }

    /// Lets go of the GPU's counters, until the next launch is measured.
    pub fn release(&mut self) {
        self.flush();
        for (context, meter) in &mut self.contexts {
            context.enter(|| meter.as_mut().map(|it| it.profiler = None));
        }
    }

    pub fn forget(&mut self, context: Context) {
        self.contexts.remove(&context);
    }

    /// Marks the launches so far as warm-up.
    pub fn end_warm_up(&mut self) {
        self.output.write(&CounterFrame::WarmedUp);
    }

    fn begin(
        &mut self,
        launch: &LaunchCall,
        open: Chosen,
        counters: &[&str],
        capacity: usize,
    ) -> Result<Option<Chosen>, Warning> {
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
        // In the user's only run nothing may be replayed, and such a profiler serves once.
        let replays = self.output.session.settings.pass != Pass::Time;
        (meter.profiler).take_if(|profiler| !replays || !profiler.collects(set));
        let enable = || RangeProfiler::enable(launch.context, set, capacity, replays);
        let profiler = match &mut meter.profiler {
            Some(profiler) => profiler,
            none => none.insert(enable().map_err(failure)?),
        };
        profiler.start().map_err(failure)?;
        self.batch = Some(Batch {
            context: launch.context,
            launches: Vec::new(),
            capacity,
        });
        Ok(Some(open))
    }

    fn end(&mut self, context: Context, batch: Vec<Chosen>) -> Result<(), Warning> {
        let Some(Some(meter)) = self.contexts.get_mut(&context) else {
            return Ok(());
        };
        let image = (meter.profiler.as_mut()).map_or(Ok(None), |it| it.stop(batch.len()));
        let mut values = Ok(Some(()));
        for (range, launch) in batch.into_iter().enumerate() {
            let set = &meter.sets[&launch.scopes];
            let evaluate = |image| meter.chip.evaluate(set, image, range);
            let own = image.and_then(|image| image.map(evaluate).transpose());
            // A launch without values is kept, so that it shows as not measured.
            let known = own.clone().ok().flatten().unwrap_or_default();
            self.instructions += self.output.write_launch(launch, set, known);
            values = values.and(own.map(|it| it.map(drop)));
        }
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
        counters: &[&str],
        output: &mut Output,
    ) -> Result<CounterSet, Warning> {
        let set = match output.session.settings.pass {
            Pass::Metrics => self.chip.counter_set(counters),
            _ => self.chip.one_pass(counters),
        };
        let set = set.map_err(failure)?;
        for counter in counters.iter().map(|&it| it.to_owned()) {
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
    /// Returns its warp instructions, if they were measured.
    fn write_launch(&mut self, chosen: Chosen, set: &CounterSet, values: Vec<f64>) -> f64 {
        let next = self.kernels.len() as u32;
        let kernel = *self.kernels.entry(chosen.function.clone()).or_insert(next);
        if kernel == next {
            self.write(&CounterFrame::Kernel(chosen.function.clone()));
        }
        let values = set.names.iter().cloned().zip(values);
        let launch = chosen.into_launch(kernel, values);
        let instructions = launch.counter(calibration::WARP_INSTRUCTIONS);
        self.write(&CounterFrame::Launch(launch));
        instructions.unwrap_or(0.0)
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
             replay them. Launch them directly, or use `cyclemap watch`.",
        )
    } else if launch::capturing() {
        (
            "counters-skip-capture",
            "Kernels launched while a graph was being captured have no hardware counters, since \
             waiting for them would break the capture.",
        )
    } else if is_collective(symbol) {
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

/// Whether a kernel is NCCL's, and so waits for those of other ranks.
pub fn is_collective(symbol: &str) -> bool {
    symbol.contains("ncclDevKernel") || symbol.contains("ncclKernel")
}
