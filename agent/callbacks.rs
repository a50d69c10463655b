//! The one subscription to CUPTI's callbacks, which it turns into a mode's events.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, OnceLock};

use crate::cupti::{self, Error, bindings};
use crate::driver::{Context, Handle};
use crate::launch::{Launch, Launches, calls};
use crate::mode::Mode;
use crate::process::{self, lock};
use crate::session::Session;
use crate::warning::Warning;
use crate::{exits, gate};

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);

bindings! {
    library CUPTI, headers ["cupti.h"];
    constants {
        CUPTI_API_ENTER: u32 = 0;
        CUPTI_CB_DOMAIN_DRIVER_API: u32 = 1;
        CUPTI_CB_DOMAIN_RUNTIME_API: u32 = 2;
        CUPTI_CB_DOMAIN_RESOURCE: u32 = 3;
        CUPTI_CB_DOMAIN_STATE: u32 = 6;
        CUPTI_CBID_STATE_FATAL_ERROR: u32 = 1;
        CUPTI_CBID_RESOURCE_CONTEXT_CREATED: u32 = 1;
        CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING: u32 = 2;
        CUPTI_CBID_RESOURCE_MODULE_LOADED: u32 = 6;
    }
    structs {
        CUpti_CallbackData {
            callbackSite: u32,
            functionName: *const c_char,
            functionParams: *const c_void,
            functionReturnValue: *const u32,
            symbolName: *const c_char,
            context: Handle,
            contextUid: u32,
            correlationData: *mut u64,
            correlationId: u32,
        }
        CUpti_ResourceData { context: Handle, resourceHandle: Handle, resourceDescriptor: *const c_void }
        CUpti_ModuleResourceData { moduleId: u32, cubinSize: usize, pCubin: *const u8 }
    }
    functions {
        cuptiSubscribe(subscriber: *mut Handle, callback: Callback, user: *mut c_void);
        cuptiEnableCallback(enable: u32, subscriber: Handle, domain: u32, id: u32);
        cuptiEnableDomain(enable: u32, subscriber: Handle, domain: u32);
        cuptiGetDeviceId(context: Handle, device: *mut u32);
    }
}

const RESOURCE_EVENTS: [u32; 3] = [
    CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
    CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
    CUPTI_CBID_RESOURCE_MODULE_LOADED,
];
const NOT_OBSERVED: &str = "Kernels were not observed";

/// The entry or the exit of a function of the driver or the runtime.
pub struct ApiCall<'a> {
    pub domain: u32,
    /// CUPTI's number for the function, within the domain.
    pub id: u32,
    pub data: &'a CUpti_CallbackData,
}

impl ApiCall<'_> {
    pub fn is_entry(&self) -> bool {
        self.data.callbackSite == CUPTI_API_ENTER
    }

    /// Whether this is the exit of a call to the driver that succeeded.
    pub fn succeeded(&self) -> bool {
        // SAFETY: at the exit of a driver's function, it points to the `CUresult`.
        !self.is_entry() && unsafe { self.data.functionReturnValue.as_ref() } == Some(&0)
    }
}

pub struct Subscription(Handle);

/// Takes the process's one subscriber slot.
pub fn subscribe() -> Result<Subscription, Warning> {
    let mut subscriber = 0;
    // SAFETY: the pointer is valid for the call, and the callback has CUPTI's signature.
    unsafe { cuptiSubscribe(&mut subscriber, callback, std::ptr::null_mut()) }
        .map_err(|error| error.warning(NOT_OBSERVED))?;
    Ok(Subscription(subscriber))
}

impl Subscription {
    pub fn deliver_to(self, session: &'static Session, mode: Box<dyn Mode>) -> Result<(), Warning> {
        let dispatcher = DISPATCHER.get_or_init(|| Dispatcher {
            subscription: self,
            mode,
            launches: Launches::new(&session.settings),
            contexts: Mutex::default(),
            ticking: Mutex::default(),
            finished: AtomicBool::new(false),
        });
        dispatcher
            .subscription
            .enable(dispatcher.mode.wants_api_calls())
            .map_err(|error| error.warning(NOT_OBSERVED))?;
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

    fn enable(&self, all_calls: bool) -> Result<(), Error> {
        // SAFETY: the subscriber is ours, and the other arguments are numbers.
        unsafe {
            cuptiEnableCallback(
                1,
                self.0,
                CUPTI_CB_DOMAIN_STATE,
                CUPTI_CBID_STATE_FATAL_ERROR,
            )?;
            // With less than the whole domain, CUPTI counts only each thread's first kernel.
            cuptiEnableDomain(1, self.0, CUPTI_CB_DOMAIN_RESOURCE)?;
            if all_calls {
                cuptiEnableDomain(1, self.0, CUPTI_CB_DOMAIN_RUNTIME_API)?;
                cuptiEnableDomain(1, self.0, CUPTI_CB_DOMAIN_DRIVER_API)?;
            }
        }
        self.switch(true, calls::followed())
    }

    fn switch(&self, on: bool, mut driver_calls: impl Iterator<Item = u32>) -> Result<(), Error> {
        driver_calls.try_for_each(|id| {
            // SAFETY: the subscriber is ours, and the other arguments are numbers.
            unsafe { cuptiEnableCallback(on.into(), self.0, CUPTI_CB_DOMAIN_DRIVER_API, id) }
        })
    }
}

static DISPATCHER: OnceLock<Dispatcher> = OnceLock::new();

struct Dispatcher {
    subscription: Subscription,
    mode: Box<dyn Mode>,
    launches: Launches,
    contexts: Mutex<Vec<Context>>,
    /// Keeps a tick and the finish apart.
    ticking: Mutex<()>,
    finished: AtomicBool,
}

/// The mode, while it takes events.
pub fn mode() -> Option<&'static dyn Mode> {
    dispatcher().map(|dispatcher| &*dispatcher.mode)
}

fn dispatcher() -> Option<&'static Dispatcher> {
    DISPATCHER
        .get()
        .filter(|dispatcher| !dispatcher.finished.load(Ordering::Relaxed))
}

/// Whether the calls that cause no event pass the [`gate`] too. They are switched one by one,
/// because switching the whole domain off would leave a moment in which a launch goes unseen.
pub fn follow_other_calls(on: bool) {
    if let Some(dispatcher) = DISPATCHER.get() {
        for id in calls::others() {
            // The rest are worth switching even if CUPTI refuses one.
            let _ = dispatcher.subscription.switch(on, std::iter::once(id));
        }
    }
}

/// Ends the observation, once.
pub extern "C" fn finish() {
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
    if data.is_null() || (process::inside_agent() && !loaded) {
        return;
    }
    process::shielded(|| {
        if domain == CUPTI_CB_DOMAIN_RESOURCE {
            // SAFETY: the domain decides the type of the data, which lives for the callback.
            dispatcher().and_then(|it| it.resource(id, unsafe { &*data.cast() }));
            return;
        }
        // SAFETY: likewise.
        let data = unsafe { &*data.cast() };
        let call = ApiCall { domain, id, data };
        // A thread is outside while it is with the mode, which may close the gate or wait for
        // another thread that has.
        let of_driver = domain == CUPTI_CB_DOMAIN_DRIVER_API;
        if of_driver && !call.is_entry() {
            gate::leave();
        }
        dispatcher().and_then(|it| it.call(&call));
        if of_driver && call.is_entry() {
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
    static ENTERED: Cell<*mut Launch> = const { Cell::new(std::ptr::null_mut()) };
}

impl Dispatcher {
    /// Returns whether to go on.
    fn tick(&self) -> bool {
        if exits::is_dying() {
            finish();
        }
        let _not_finishing = lock(&self.ticking);
        mode().inspect(|mode| mode.tick()).is_some()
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
        if !RESOURCE_EVENTS.contains(&id) {
            return None;
        }
        let context = self.context(data.context)?;
        match id {
            CUPTI_CBID_RESOURCE_CONTEXT_CREATED => {
                self.mode.context_created(context);
                finish_at_exit();
            }
            CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING => {
                context.enter(|| self.mode.context_destroying(context));
                self.launches.forget_handles();
                crate::launch::streams::forget_context(context);
                lock(&self.contexts).retain(|&known| known != context);
            }
            CUPTI_CBID_RESOURCE_MODULE_LOADED => {
                // SAFETY: this event's descriptor is a module's, and its cubin has that size.
                let cubin = unsafe {
                    let module = data.resourceDescriptor.cast::<CUpti_ModuleResourceData>();
                    let module = module.as_ref().filter(|module| !module.pCubin.is_null())?;
                    std::slice::from_raw_parts(module.pCubin, module.cubinSize)
                };
                self.mode.module_loaded(context, cubin);
            }
            _ => {}
        }
        Some(())
    }

    fn call(&self, call: &ApiCall) -> Option<()> {
        if self.mode.wants_api_calls() {
            self.mode.api_call(call);
        }
        let context = || self.context(call.data.context);
        match calls::decode(call)? {
            calls::Event::Launch(request) => {
                let launch = self.launches.enter(context()?, call, request)?;
                self.mode.launch_entered(&launch);
                ENTERED.set(Box::into_raw(Box::new(launch)));
            }
            calls::Event::Launched => self.launched(call.succeeded()),
            calls::Event::Synchronized => self.mode.synchronized(context()?),
            calls::Event::Unloading => {
                self.launches.forget_handles();
                self.mode.unloading(context()?);
            }
            calls::Event::Profiler(on) => {
                if self.launches.switch_profiler(on) {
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
                self.launches.apply(change);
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
            self.launches.exit(&launch);
            self.mode.launch_exited(&launch, succeeded);
            FIRST.call_once(|| {
                finish_at_exit();
                if !self.mode.wants_launches() && !self.mode.wants_api_calls() {
                    let _ = self.subscription.switch(false, calls::about_launches());
                }
            });
        }
    }
}
