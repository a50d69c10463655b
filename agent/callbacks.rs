//! Turns CUPTI's callbacks into a mode's events.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, OnceLock};

use crate::cupti::{self, Error, bindings};
use crate::driver::{Context, Handle};
use crate::launch::{LaunchCall, Tracker, calls, cubins, streams};
use crate::mode::{Entry, Mode};
use crate::process::{self, lock};
use crate::session::Session;
use crate::stacks::CUpti_GraphData;
use crate::subscription::{self, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CB_DOMAIN_STATE, DriverCall};
use crate::units::Nanos;
use crate::warning::Warning;
use crate::{exits, gate, stacks};

bindings! {
    library CUPTI, headers ["cupti.h"];
    constants {
        CUPTI_CBID_STATE_FATAL_ERROR: u32 = 1;
        CUPTI_CBID_RESOURCE_CONTEXT_CREATED: u32 = 1;
        CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING: u32 = 2;
        CUPTI_CBID_RESOURCE_MODULE_LOADED: u32 = 6;
    }
    structs {
        CUpti_ResourceData { context: Handle, resourceHandle: Handle, resourceDescriptor: *const c_void }
        CUpti_ModuleResourceData { moduleId: u32, cubinSize: usize, pCubin: *const u8 }
    }
    functions { cuptiGetDeviceId(context: Handle, device: *mut u32); }
}

const RESOURCE_EVENTS: [u32; 5] = [
    stacks::CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
    stacks::CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
    CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
    CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
    CUPTI_CBID_RESOURCE_MODULE_LOADED,
];
/// A callback that takes longer has held the program up.
const LONGEST_CALLBACK: Nanos = Nanos(500_000);
const NOT_OBSERVED: &str = "Kernels were not observed";

pub fn subscribe() -> Result<(), Warning> {
    subscription::subscribe(callback).map_err(|error| error.warning(NOT_OBSERVED))
}

pub fn deliver_to(session: &'static Session, mode: Box<dyn Mode>) -> Result<(), Warning> {
    let dispatcher = DISPATCHER.get_or_init(|| Dispatcher {
        session,
        mode,
        tracker: Tracker::new(&session.settings),
        contexts: Mutex::default(),
        ticking: Mutex::default(),
        finished: AtomicBool::new(false),
    });
    enable().map_err(|error| error.warning(NOT_OBSERVED))?;
    finish_at_exit();
    process::spawn(|| {
        while process::shielded(|| dispatcher.tick()) == Some(true) {
            std::thread::sleep(process::TICK);
        }
        exits::saved();
    })
    .map_err(|error| {
        let message = format!(
            "GPU data may be lost, because no thread could be started to collect it: {error}. \
             Raise the limit that `ulimit -u` shows."
        );
        Warning::new("gpu-agent-failed", message)
    })
}

fn enable() -> Result<(), Error> {
    subscription::switch(true, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR)?;
    // With less than the whole domain, CUPTI counts only each thread's first kernel.
    subscription::enable_domain(CUPTI_CB_DOMAIN_RESOURCE)?;
    calls::switch(true, calls::followed())
}

static DISPATCHER: OnceLock<Dispatcher> = OnceLock::new();

struct Dispatcher {
    session: &'static Session,
    mode: Box<dyn Mode>,
    tracker: Tracker,
    contexts: Mutex<Vec<Context>>,
    /// Keeps a tick and the finish apart.
    ticking: Mutex<()>,
    finished: AtomicBool,
}

fn dispatcher() -> Option<&'static Dispatcher> {
    DISPATCHER
        .get()
        .filter(|dispatcher| !dispatcher.finished.load(Ordering::Relaxed))
}

/// Ends the observation, once.
extern "C" fn finish() {
    process::shielded(|| {
        if let Some(dispatcher) = DISPATCHER.get() {
            let _no_tick = lock(&dispatcher.ticking);
            if !dispatcher.finished.swap(true, Ordering::Relaxed) {
                dispatcher.mode.finish();
            }
        }
    });
}

/// Exit handlers run newest first, and ours must precede those that shut CUDA and CUPTI down.
/// So it is registered again after each step at which they register theirs.
fn finish_at_exit() {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(finish) };
}

unsafe extern "C" fn callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    if domain == CUPTI_CB_DOMAIN_STATE {
        process::shielded(report_fatal_error);
        return;
    }
    // The agent's questions about a kernel can make the driver load its module.
    let loaded = (domain, id) == (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED);
    let is_unwanted = domain == CUPTI_CB_DOMAIN_RESOURCE && !RESOURCE_EVENTS.contains(&id);
    if data.is_null() || is_unwanted || (process::inside_agent() && !loaded) {
        return;
    }
    process::shielded(|| {
        if domain == CUPTI_CB_DOMAIN_RESOURCE {
            // SAFETY: the domain decides the type of the data, which lives for the callback.
            let data = unsafe { &*data.cast() };
            dispatcher().inspect(|it| _ = it.timed(|_| _ = it.resource(id, data)));
            return;
        }
        // SAFETY: likewise.
        let data = unsafe { &*data.cast() };
        let call = DriverCall { id, data };
        // A thread is outside while it is with the mode, which may close the gate or wait for
        // another thread that has.
        if !call.is_entry() {
            gate::leave();
        }
        dispatcher().inspect(|it| it.follow(&call));
        if call.is_entry() {
            gate::enter(calls::is_followed(id));
        }
    });
}

fn report_fatal_error() {
    let message = "Later kernels were not observed, because CUPTI met a fatal error and shut \
                   itself down. It does so when another tool holds the GPU's counters: stop that \
                   first. `cyclemap doctor` tells what works here.";
    Session::get().inspect(|session| session.warn(Warning::new("cupti-stopped", message)));
}

thread_local! {
    /// The launch that this thread is in. A raw pointer has no destructor, so it still works in
    /// exit handlers.
    static ENTERED: Cell<*mut LaunchCall> = const { Cell::new(std::ptr::null_mut()) };
}

impl Dispatcher {
    /// Returns whether to go on.
    fn tick(&self) -> bool {
        if exits::is_dying() {
            finish();
        }
        let _not_finishing = lock(&self.ticking);
        dispatcher().inspect(|it| it.mode.tick()).is_some()
    }

    fn context(&self, handle: Handle) -> Option<Context> {
        let known = lock(&self.contexts)
            .iter()
            .find(|known| known.handle == handle)
            .copied();
        known.or_else(|| {
            let mut device = 0;
            // SAFETY: the pointer is valid for the call.
            (handle != 0 && unsafe { cuptiGetDeviceId(handle, &mut device) }.is_ok()).then(|| {
                lock(&self.contexts).push(Context { handle, device });
                Context { handle, device }
            })
        })
    }

    fn resource(&self, id: u32, data: &CUpti_ResourceData) -> Option<()> {
        let is_copy = id == stacks::CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED;
        if is_copy || id == stacks::CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED {
            // SAFETY: these events' descriptor is a graph's.
            let graph = unsafe { data.resourceDescriptor.cast::<CUpti_GraphData>().as_ref() };
            return stacks::node_made(graph?, is_copy);
        }
        let context = self.context(data.context)?;
        match id {
            CUPTI_CBID_RESOURCE_CONTEXT_CREATED => {
                self.mode.context_created(context);
                finish_at_exit();
            }
            CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING => {
                context.enter(|| self.mode.context_destroying(context));
                self.tracker.kernels.forget_handles();
                streams::forget_context(context);
                lock(&self.contexts).retain(|&known| known != context);
            }
            CUPTI_CBID_RESOURCE_MODULE_LOADED => {
                // SAFETY: this event's descriptor is a module's, and its cubin has that size.
                let cubin = unsafe {
                    let module = data.resourceDescriptor.cast::<CUpti_ModuleResourceData>();
                    let module = module.as_ref().filter(|module| !module.pCubin.is_null())?;
                    std::slice::from_raw_parts(module.pCubin, module.cubinSize)
                };
                let kept = cubins::keep(cubin, self.session.settings.pass);
                self.session
                    .check(kept, "The code of some kernels is unknown");
            }
            _ => {}
        }
        Some(())
    }

    /// Runs `work`, which gets the time, on one of the program's threads. Returns the time after it.
    fn timed(&self, work: impl FnOnce(Nanos)) -> Nanos {
        let from = process::now();
        work(from);
        let to = process::now();
        if to.since(from) > LONGEST_CALLBACK {
            self.mode.held_up(from, to);
        }
        to
    }

    fn follow(&self, call: &DriverCall) {
        let (role, correlation) = (calls::role(call.id), call.data.correlationId);
        let mut entry = None;
        let time = self.timed(|now| {
            if let Some(role) = role.filter(|_| !call.is_entry()) {
                self.mode.call_exited(role, correlation, now);
            }
            self.call(call);
            // SAFETY: only this thread frees it, at the exit of its launch.
            let launch = unsafe { ENTERED.get().as_ref() };
            entry = role.filter(|_| call.is_entry()).map(|role| Entry {
                role,
                correlation,
                is_observed: match launch {
                    Some(launch) if launch.is_candidate => launch.selected,
                    _ => self.tracker.selector.is_open(),
                },
                stack: stacks::meanwhile::at_call(launch.and_then(|it| it.taken)),
                time: now,
            });
        });
        entry.inspect(|&it| self.mode.call_entered(Entry { time, ..it }));
    }

    fn call(&self, call: &DriverCall) -> Option<()> {
        let context = || self.context(call.data.context);
        match calls::decode(call)? {
            calls::Event::Launch(request) => {
                let launch = self.tracker.enter(context()?, call, request)?;
                self.mode.launch_entered(&launch);
                ENTERED.set(Box::into_raw(Box::new(launch)));
            }
            calls::Event::Launched => self.launched(call.succeeded()),
            calls::Event::Unloading => {
                self.tracker.kernels.forget_handles();
                self.mode.unloading(context()?);
            }
            calls::Event::Profiler(on) => {
                if self.tracker.selector.switch_profiler(on) {
                    self.mode.warmed_up();
                }
                self.mode.profiler_switched(on);
            }
            calls::Event::StreamComing => self.mode.stream_coming(),
            calls::Event::Instantiating => self.mode.graph_coming(context()?),
            calls::Event::Change(change) => {
                if let calls::Change::Capture { begins: true } = change {
                    context().inspect(|&context| self.mode.graph_coming(context));
                }
                let nodes = self.tracker.apply(change);
                if !nodes.is_empty() {
                    self.mode.graph_built(context()?, &nodes);
                }
            }
        }
        Some(())
    }

    fn launched(&self, succeeded: bool) {
        static FIRST: Once = Once::new();
        let entered = ENTERED.replace(std::ptr::null_mut());
        if !entered.is_null() {
            // SAFETY: it came from `Box::into_raw`, and has just been taken out of its only place.
            let launch = unsafe { Box::from_raw(entered) };
            self.tracker.exit(&launch);
            self.mode.launch_exited(&launch, succeeded);
            FIRST.call_once(|| {
                finish_at_exit();
                if !self.mode.wants_launches() {
                    let _ = calls::switch(false, calls::about_launches());
                }
            });
        }
    }
}
