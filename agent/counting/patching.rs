//! Keeps CUPTI's patching from harming the program.
//!
//! CUPTI patches a kernel in place, at its first launch. That waits for every running kernel, so it
//! deadlocks kernels that wait for each other. And it breaks code that holds the kernel's old
//! form and that CUPTI cannot reach: the bodies of conditional nodes, and whatever the device
//! launches. Switching the counts off waits too. So there is a third state, *frozen*, in which
//! patched kernels go on counting and no other is patched.
//!
//! CUPTI has no call for that. But with its `MODULE_PROFILED` callback off, it patches only the next
//! kernel of each thread, and a kernel of our own that does nothing takes that turn.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::cupti::{self, Error, bindings};
use crate::driver::{self, Context, Handle};
use crate::launch::KernelLaunch;
use crate::launch::graphs::Node;
use crate::process::{self, SignalsHeld};
use crate::subscription::{self, CUPTI_CB_DOMAIN_RESOURCE};

bindings! {
    library DRIVER, headers ["cupti.h"];
    constants {
        CUPTI_CBID_RESOURCE_MODULE_PROFILED: u32 = 8;
        CU_STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
        CU_STREAM_NON_BLOCKING: u32 = 1;
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH: u32 = 11;
    }
    functions {
        cuThreadExchangeStreamCaptureMode(mode: *mut u32);
        cuModuleLoadData(module: *mut Handle, image: *const c_char);
        cuStreamCreate(stream: *mut Handle, flags: u32);
        cuStreamSynchronize(stream: Handle);
        cuFuncSetAttribute(function: Handle, attribute: u32, value: u32);
    }
}

pub const NOOP: &CStr = c"cyclemap_noop";
const NOOP_PTX: &CStr =
    c".version 7.0\n.target sm_70\n.address_size 64\n.entry cyclemap_noop() { ret; }\n";

static FROZEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    static TOOK_TURN: Cell<bool> = const { Cell::new(false) };
}

/// What is patched in one context, by [`crate::launch::Kernel::identity`].
#[derive(Default)]
pub struct Patches {
    patched: HashSet<u64>,
    /// Those that must not be.
    pinned: HashSet<u64>,
    /// Our kernel and our stream.
    noop: Option<(Handle, Handle)>,
}

pub fn is_frozen() -> bool {
    FROZEN.load(SeqCst)
}

/// It lasts for the rest of the process. Each thread must then call [`Patches::spare_launch`].
pub fn freeze() -> Result<(), Error> {
    FROZEN.store(true, SeqCst);
    let profiled = CUPTI_CBID_RESOURCE_MODULE_PROFILED;
    subscription::switch(false, CUPTI_CB_DOMAIN_RESOURCE, profiled)
}

impl Patches {
    /// Counts have just been switched on in an idle context. Our kernel is patched now, so that
    /// its launch will not wait. Another thread does it, since this one is in the midst of a call.
    pub fn begin(&mut self, context: Context) {
        self.patched.clear();
        let (known, _inherited) = (self.noop, SignalsHeld::begin());
        let prepare = move || -> Result<_, Error> {
            // SAFETY: the pointer is valid for the call.
            unsafe { cuThreadExchangeStreamCaptureMode(&mut { CU_STREAM_CAPTURE_MODE_RELAXED }) }?;
            let noop = known.map_or_else(load_noop, Ok)?;
            // SAFETY: the stream is ours.
            launch(noop).and_then(|()| unsafe { cuStreamSynchronize(noop.1) })?;
            Ok(noop)
        };
        let work = move || process::shielded(|| context.enter(prepare))?.ok();
        let thread = std::thread::Builder::new().spawn(work);
        self.noop = thread.ok().and_then(|thread| thread.join().ok()?);
    }

    /// Keeps this thread's launches from patching, once patching is frozen.
    pub fn spare_launch(&self) -> Result<(), Error> {
        let is_due = |_: &_| is_frozen() && !TOOK_TURN.replace(true);
        self.noop.filter(is_due).map_or(Ok(()), launch)
    }

    /// The kernels among these that a launch would patch.
    pub fn new_among<'a>(&self, kernels: &'a [KernelLaunch]) -> Vec<&'a KernelLaunch> {
        let is_new = |it: &&KernelLaunch| !self.patched.contains(&it.kernel.identity());
        let new = kernels.iter().filter(|_| !is_frozen()).filter(is_new);
        new.collect()
    }

    pub fn note_launched(&mut self, kernels: &[KernelLaunch]) {
        let identities = kernels.iter().map(|it| it.kernel.identity());
        self.patched.extend(identities);
    }

    /// Notes the kernels that a graph holds out of CUPTI's reach.
    pub fn note_graph(&mut self, nodes: &[Node]) {
        let launches = nodes.iter().any(|it| it.launch.kernel.role().launches);
        let held = |node: &&Node| launches || node.in_body || node.for_device;
        let held = nodes.iter().filter(held);
        self.pinned
            .extend(held.map(|it| it.launch.kernel.identity()));
    }

    pub fn is_pinned(&self, launch: &KernelLaunch) -> bool {
        self.pinned.contains(&launch.kernel.identity()) || launch.kernel.role().is_addressed
    }
}

fn load_noop() -> Result<(Handle, Handle), Error> {
    let (mut module, mut function, mut stream) = (0, 0, 0);
    // SAFETY: the pointers are valid for the calls, and both strings end with a NUL.
    unsafe {
        cuModuleLoadData(&mut module, NOOP_PTX.as_ptr())?;
        driver::cuModuleGetFunction(&mut function, module, NOOP.as_ptr())?;
        cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING)?;
    }
    Ok((function, stream))
}

fn launch(noop: (Handle, Handle)) -> Result<(), Error> {
    // SAFETY: the kernel has no parameters.
    unsafe { driver::launch(noop, [1, 1], std::ptr::null()) }
}

/// The shapes of the clusters in a graph, by function.
///
/// CUPTI launches a graph's kernels itself, and leaves out the shapes that their nodes have.
/// cuBLAS's kernels then die. So for the time of the launch, each function requires its shape.
#[derive(Default)]
pub struct Clusters(pub HashMap<Handle, [u32; 3]>);

impl Clusters {
    /// The error is a kernel that has two shapes.
    pub fn of(kernels: &[KernelLaunch]) -> Result<Self, &KernelLaunch> {
        let mut shapes = HashMap::new();
        for it in kernels {
            if *shapes.entry(it.kernel.function()).or_insert(it.cluster) != it.cluster {
                return Err(it);
            }
        }
        let width = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH;
        let is_free = |function| driver::function_attribute(function, width) == Ok(0);
        shapes.retain(|&function, shape| *shape != [0; 3] && is_free(function));
        Ok(Clusters(shapes))
    }

    pub fn require(&self, on: bool) -> Result<(), Error> {
        for (&function, shape) in &self.0 {
            for (attribute, &size) in (CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH..).zip(shape) {
                // SAFETY: the driver checks the handle.
                unsafe { cuFuncSetAttribute(function, attribute, if on { size } else { 0 }) }?;
            }
        }
        Ok(())
    }
}
