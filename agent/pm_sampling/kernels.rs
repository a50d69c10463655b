//! When each kernel ran.
//!
//! CUPTI has two kernel traces. The concurrent one adds code to every kernel: 8 instructions for
//! each warp on an H100, which is 44% more for a plain copy. The serial one adds none, but runs
//! kernels one at a time, and holds up copies on other streams: a kernel that waits for either
//! would never end. So it is used only until the program makes a stream, a graph or a second context.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::Output;
use crate::activity::{self, Record};
use crate::activity::{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_KERNEL};
use crate::cupti::Error;
use crate::driver::{Context, Handle};
use crate::launch::LaunchCall;
use crate::process::lock;
use crate::recording::gpu::Launch;
use crate::recording::watch::WatchFrame;
use crate::units::Nanos;
use crate::warning::Warning;

/// The numbers of the names that have been written.
type Names = HashMap<String, u32>;

/// `CU_STREAM_LEGACY`. 0 means the same.
const LEGACY_STREAM: Handle = 1;

enum State {
    /// With the one context that has been used.
    Serial(Option<Context>),
    /// The user has yet to hear of it.
    NewlyConcurrent,
    /// Concurrent, or off.
    Settled,
}

pub struct KernelTrace {
    output: Arc<Output>,
    state: Mutex<State>,
}

impl KernelTrace {
    /// Even a trace that is not `wanted` sets the clock, which the counters share.
    pub fn start(output: Arc<Output>, wanted: bool) -> Result<KernelTrace, Error> {
        let (names, sink) = (Mutex::new(Names::new()), output.clone());
        activity::start(Box::new(move |records| {
            let mut names = lock(&names);
            let launches = Vec::from_iter(records.filter_map(|it| launch(it, &mut names, &sink)));
            if !launches.is_empty() {
                sink.write(&WatchFrame::Launches(launches));
            }
        }))?;
        if wanted {
            activity::switch(CUPTI_ACTIVITY_KIND_KERNEL, true)?;
        }
        let state = Mutex::new(if wanted {
            State::Serial(None)
        } else {
            State::Settled
        });
        Ok(KernelTrace { output, state })
    }

    pub fn before(&self, launch: &LaunchCall) {
        let alone = match &mut *lock(&self.state) {
            State::Settled => return,
            State::Serial(only) => *only.get_or_insert(launch.context) == launch.context,
            State::NewlyConcurrent => false,
        };
        if alone && launch.stream <= LEGACY_STREAM && !launch.is_graph {
            return;
        }
        self.allow_overlap();
        if let State::NewlyConcurrent = std::mem::replace(&mut *lock(&self.state), State::Settled) {
            self.output.warn(Warning::new(
                "watch-kernels-instrumented",
                "The program has streams or graphs, so its kernels are timed by adding about 8 \
                 instructions to each warp, and the counters include those. --no-kernels leaves \
                 the kernels as they are.",
            ));
        }
    }

    /// Changes to the concurrent trace.
    pub fn allow_overlap(&self) {
        let mut state = lock(&self.state);
        if !matches!(*state, State::Serial(_)) {
            return;
        }
        *state = State::NewlyConcurrent;
        drop(state);
        let switched = activity::switch(CUPTI_ACTIVITY_KIND_KERNEL, false)
            .and_then(|()| activity::switch(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, true));
        if let Err(error) = switched {
            *lock(&self.state) = State::Settled;
            self.output
                .warn(error.warning("Later kernels are not shown"));
        }
    }

    pub fn forget(&self, context: Context) {
        if let State::Serial(only) = &mut *lock(&self.state) {
            only.take_if(|only| *only == context);
        }
    }
}

/// `None` for a kernel that had not ended.
fn launch(record: Record, names: &mut Names, output: &Output) -> Option<Launch> {
    let Record::Launch(name, mut launch) = record else {
        return None;
    };
    launch.queue.device = output.gpu(launch.queue.device);
    launch.kernel = names.get(&*name).copied().unwrap_or_else(|| {
        let number = names.len() as u32;
        output.write(&WatchFrame::KernelName(name.to_string()));
        *names.entry(name.into_owned()).or_insert(number)
    });
    (launch.start > Nanos(0)).then_some(launch)
}
