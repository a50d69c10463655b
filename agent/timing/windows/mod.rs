//! Counts and hardware counters from short windows of the timing run.
//!
//! This may be the user's only run, so nothing is replayed, and only kernels that have just come
//! through a [`rehearsal`] are let into a [`window`]. Any other launch closes it first. The
//! [`schedule`] says when one is due.

mod history;
mod rehearsal;
mod schedule;
mod window;

use std::sync::{Arc, Mutex, MutexGuard};

use super::{Sampled, Shared};
use crate::cupti::sass_metrics;
use crate::driver::Context;
use crate::exits;
use crate::launch::graphs::Node;
use crate::launch::{LaunchCall, streams};
use crate::process::{self, SignalsHeld, lock};
use crate::ranges;
use crate::recording::gpu::WindowOptions;
use crate::units::Nanos;
use crate::warning::{NO_WINDOW, Warning};
pub use rehearsal::Durations;
use rehearsal::{Rehearsal, settles};
use schedule::{GRAPHS, SHORT, Schedule};
use window::{Tools, Window};

pub const CONTEXTS: &str = "the process uses several CUDA contexts";
/// What the device launches holds a kernel's unpatched form, and may run at any time.
const DEVICE_LAUNCHES: &str = "the GPU launches kernels by itself, which might not survive one";
const WAITING: &str = "a kernel takes seconds, or waits for the host or for a later kernel";
const COLLECTIVES: &str = "they ran among NCCL's kernels, which wait for other ranks";

pub struct Windows(Mutex<State>);

struct State {
    shared: &'static Shared,
    options: WindowOptions,
    tools: Option<Tools>,
    phase: Phase,
    schedule: Schedule,
    /// Launches that have been entered and not left.
    in_flight: u32,
    /// The one of them that the phase has taken in, and when.
    admitted: Option<(u32, Nanos)>,
    /// Why no window may be taken any more.
    obstacle: Option<&'static str>,
}

enum Phase {
    Watching,
    Rehearsing(Rehearsal),
    Open(Box<Window>, Arc<Sampled>),
}

impl Windows {
    pub(super) fn new(shared: &'static Shared, options: WindowOptions) -> Self {
        Windows(Mutex::new(State {
            shared,
            options,
            tools: None,
            phase: Phase::Watching,
            schedule: Schedule::default(),
            in_flight: 0,
            admitted: None,
            obstacle: None,
        }))
    }

    /// Locks the state. In a rehearsal or a window, that waits for other threads' launches, unless
    /// a fatal signal may have stopped one of them.
    fn turn(&self) -> MutexGuard<'_, State> {
        let mut free = None;
        process::wait_until(streams::PATIENCE * 30, || {
            let state = lock(&self.0);
            let is_free = state.in_flight == 0 || matches!(state.phase, Phase::Watching);
            free = (is_free || exits::is_dying()).then_some(state);
            free.is_some()
        });
        free.unwrap_or_else(|| lock(&self.0))
    }

    /// Whether a fatal signal has stopped a thread that has the lock. No window is open then.
    fn is_stuck(&self) -> bool {
        exits::is_dying() && !process::wait_until(streams::PATIENCE, || self.0.try_lock().is_ok())
    }

    /// Returns whether the launch is in a window, and so is neither traced nor sampled.
    pub(super) fn launch_entered(&self, launch: &LaunchCall, sampled: &Arc<Sampled>) -> bool {
        // It outlives the lock.
        let mut undisturbed = None;
        let mut state = self.turn();
        if state.admit(launch, sampled, &mut undisturbed) {
            state.admitted = Some((launch.correlation_id, process::now()));
        }
        state.in_flight += 1;
        matches!(state.phase, Phase::Open(..))
    }

    pub fn launch_exited(&self, launch: &LaunchCall, succeeded: bool) {
        let _undisturbed;
        let mut state = lock(&self.0);
        state.in_flight = state.in_flight.saturating_sub(1);
        if let Some((_, entered)) = state.admitted.take_if(|it| it.0 == launch.correlation_id) {
            _undisturbed = SignalsHeld::begin();
            state.await_launch(launch, entered, succeeded);
        }
    }

    /// Ends any window now. With an obstacle, no other follows.
    pub fn interrupt(&self, obstacle: Option<&'static str>) {
        if self.is_stuck() {
            return;
        }
        let _undisturbed = SignalsHeld::begin();
        let mut state = self.turn();
        state.close();
        state.obstacle = state.obstacle.or(obstacle);
    }

    pub fn graph_built(&self, nodes: &[Node]) {
        let is_held = |it: &Node| it.in_body || it.for_device || it.launch.kernel.role().launches;
        self.interrupt(nodes.iter().any(is_held).then_some(DEVICE_LAUNCHES));
    }

    pub fn warmed_up(&self) {
        let _undisturbed = SignalsHeld::begin();
        let mut state = self.turn();
        state.close();
        state.schedule = Schedule::default();
        if let Some(tools) = &mut state.tools {
            tools.meters.end_warm_up();
        }
    }

    /// Returns whether the trace and the sampler may be tended.
    pub fn tick(&self) -> bool {
        let Ok(mut state) = self.0.try_lock() else {
            return true;
        };
        if state.in_flight == 0 && matches!(&state.phase, Phase::Open(it, _) if it.is_forsaken()) {
            state.close();
        }
        !matches!(state.phase, Phase::Open(..))
    }

    /// The context has been traced to its end. If one is destroyed after patching was switched
    /// off, CUPTI crashes at exit.
    pub fn context_ended(&self, context: Context) {
        // No exit handler will run.
        if exits::is_dying() {
            return;
        }
        let mut state = lock(&self.0);
        if let Some(tools) = state.tools.take_if(|it| it.context == context) {
            if tools.has_patched() {
                let _ = context.enter(|| sass_metrics::enable(context));
            }
            state.obstacle = Some(CONTEXTS);
        }
    }
}

impl State {
    /// Returns whether the launch is in a rehearsal or a window.
    fn admit(
        &mut self,
        launch: &LaunchCall,
        sampled: &Arc<Sampled>,
        undisturbed: &mut Option<SignalsHeld>,
    ) -> bool {
        let is_watching = matches!(self.phase, Phase::Watching);
        *undisturbed = (!is_watching).then(SignalsHeld::begin);
        let is_observed = sampled.is_on() && (launch.selected || !launch.is_candidate);
        let Some(kernel) = launch.kernels.first().filter(|_| is_observed) else {
            self.close();
            self.schedule.interrupt();
            return false;
        };
        if is_watching {
            let is_alone = self.in_flight == 0;
            let due = (self.schedule).next((launch, kernel), is_alone, self.obstacle);
            let Ok(Some(rehearsal)) = due.inspect_err(|reason| self.give_up(reason)) else {
                return false;
            };
            self.shared.write_trace(true);
            *lock(&self.shared.rehearsed) = Some(Durations::default());
            self.phase = Phase::Rehearsing(rehearsal);
        }
        if matches!(&self.phase, Phase::Rehearsing(it) if it.launches.len() == it.length) {
            self.open(sampled);
        }
        let is_admitted = match (&mut self.phase, &mut self.tools) {
            (Phase::Rehearsing(rehearsal), _) => {
                rehearsal.launches.push(kernel.clone());
                let is_collective = ranges::is_collective(&kernel.kernel.symbol);
                let danger =
                    (launch.is_graph.then_some(GRAPHS)).or(is_collective.then_some(COLLECTIVES));
                danger.inspect(|it| self.give_up(it)).is_none()
            }
            (Phase::Open(window, _), Some(tools)) => window.admit(launch, tools),
            _ => false,
        };
        if !is_admitted {
            self.close();
        }
        is_admitted
    }

    fn give_up(&self, reason: &str) {
        let message = format!(
            "Some kernels got no window for their counts and counters, because {reason}. To count \
             them in a run of its own, use --runs 1."
        );
        self.shared.session.warn(Warning::new(NO_WINDOW, message));
    }

    fn await_launch(&mut self, launch: &LaunchCall, entered: Nanos, succeeded: bool) {
        match (&mut self.phase, &mut self.tools) {
            (Phase::Open(window, _), Some(tools)) => window.launched(launch, succeeded, tools),
            (Phase::Rehearsing(_), _) if !settles(launch.context, streams::PATIENCE) => {
                self.give_up(WAITING);
                self.obstacle = Some(WAITING);
                self.close();
            }
            // The trace leaves it out, but it will be patched like the rest.
            (Phase::Rehearsing(_), _) if !launch.selected => {
                if let Some(durations) = lock(&self.shared.rehearsed).as_mut() {
                    durations.add(&launch.kernels[0], process::now().since(entered));
                }
            }
            _ => {}
        }
    }

    /// Ends a whole rehearsal, with a window if its launches are worth one.
    fn open(&mut self, sampled: &Arc<Sampled>) {
        self.shared.write_trace(true);
        let Some((rehearsal, durations)) = self.close() else {
            return;
        };
        let mut roles = rehearsal.launches.iter().map(|it| it.kernel.role());
        if roles.any(|it| it.launches || it.is_addressed) {
            self.obstacle = Some(DEVICE_LAUNCHES);
            return self.give_up(DEVICE_LAUNCHES);
        }
        if !rehearsal.is_worth_a_window(&durations) || !sampled.has_sampler() {
            return;
        }
        let session = self.shared.session;
        if self.tools.is_none() {
            let tools = Tools::new(session, sampled.context, self.options);
            self.tools = tools.map_err(|warning| session.warn(warning)).ok();
        }
        if self.tools.is_some() {
            let window = Window::new(self.shared, &rehearsal, durations, self.schedule.budget());
            sampled.suspend();
            if rehearsal.length > SHORT.0 {
                // Such steps tend to be bound by the host, which decoding many samples slows.
                lock(&sampled.sampling).coarsen();
            }
            session.check(self.shared.switch_trace(false), window::UNCOUNTED);
            self.phase = Phase::Open(Box::new(window), sampled.clone());
        }
    }

    /// Goes back to watching. Returns the rehearsal, if that is what has ended.
    fn close(&mut self) -> Option<(Rehearsal, Durations)> {
        let shared = self.shared;
        match std::mem::replace(&mut self.phase, Phase::Watching) {
            Phase::Watching => None,
            Phase::Rehearsing(rehearsal) => {
                self.schedule.interrupt();
                shared.note_pause(rehearsal.began, process::now(), 0, Nanos(0));
                Some((rehearsal, lock(&shared.rehearsed).take()?))
            }
            Phase::Open(window, sampled) => {
                let (context, tools) = (sampled.context, self.tools.as_mut()?);
                let (opened, natural) = (window.opened, window.natural());
                let kernel_time = context.enter(|| window.close(tools));
                let traced = shared.switch_trace(true);
                (shared.session).check(traced, "Later kernels were not observed");
                context.enter(|| sampled.resume());
                let closed = process::now();
                shared.note_pause(opened, closed, context.device, kernel_time);
                self.schedule.spent_ns += closed.since(opened).since(natural).0;
                None
            }
        }
    }
}
