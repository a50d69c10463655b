//! Hardware counters for each launch, from CUPTI's range profiler: `nvprof --metrics`, and
//! calibration.
//!
//! The profiler is started on entry to a chosen launch and stopped at its exit, so each counter
//! image holds exactly that kernel, and no value can be given to the wrong launch. Launches pass
//! one at a time, from all threads. When `nvprof`'s counters need several passes, CUPTI replays the
//! kernel and restores its memory in between.

mod calibration;
mod choice;
mod counter_set;
mod meters;
mod profiler;

use std::sync::{Condvar, Mutex, PoisonError};

use crate::driver::Context;
use crate::launch::LaunchCall;
use crate::mode::Mode;
use crate::process::lock;
use crate::recording::gpu_counters::Request;
use crate::recording::run::Pass;
use crate::session::Session;
use crate::warning::Warning;
use choice::Chooser;
pub use choice::Chosen;
pub use meters::{Meters, is_collective};

pub fn start(session: &'static Session) -> Result<Box<dyn Mode>, Warning> {
    let settings = &session.settings;
    let chooser = match settings.pass {
        Pass::Calibrate => Chooser::calibration(settings.options().unwrap_or_default()),
        _ => Chooser::scoped(settings.options::<Request>().unwrap_or_default().scopes),
    };
    Ok(Box::new(Ranges {
        state: Mutex::new(State {
            chooser,
            meters: Meters::new(session)?,
            launching: false,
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
    meters: Meters,
    /// Some thread is between the entry and the exit of a launch.
    launching: bool,
}

impl Mode for Ranges {
    fn launch_entered(&self, launch: &LaunchCall) {
        let idle = self
            .launched
            .wait_while(lock(&self.state), |state| state.launching);
        let state = &mut *idle.unwrap_or_else(PoisonError::into_inner);
        state.launching = true;
        if let Some(chosen) = launch.context.enter(|| state.chooser.choose(launch)) {
            let counters = state.chooser.counters(&chosen.scopes);
            state.meters.launch_entered(launch, chosen, &counters, 1);
        }
    }

    fn launch_exited(&self, _: &LaunchCall, succeeded: bool) {
        let mut state = lock(&self.state);
        state.meters.launch_exited(succeeded);
        state.launching = false;
        self.launched.notify_one();
    }

    fn context_destroying(&self, context: Context) {
        lock(&self.state).meters.forget(context);
    }

    fn warmed_up(&self) {
        let mut state = lock(&self.state);
        if state.chooser.end_warm_up() {
            state.meters.end_warm_up();
        }
    }

    fn finish(&self) {
        lock(&self.state).meters.release();
    }
}
