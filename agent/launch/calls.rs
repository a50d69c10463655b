//! The driver's functions that the agent follows, and what their arguments say.
//!
//! They are matched by name, without the suffixes of versions and per-thread streams, so that a
//! new variant of one is followed too.

use std::borrow::Cow;
use std::ffi::c_char;
use std::sync::OnceLock;

use crate::callbacks::{ApiCall, CUPTI_CB_DOMAIN_DRIVER_API};
use crate::cupti::{self, bindings};
use crate::driver::Handle;
use crate::recording::gpu::Geometry;

bindings! {
    library CUPTI, headers ["cupti.h"];
    prefixes {
        cuLaunchKernel_params {
            f: Handle,
            gridDimX: u32, gridDimY: u32, gridDimZ: u32,
            blockDimX: u32, blockDimY: u32, blockDimZ: u32,
            sharedMemBytes: u32,
            hStream: Handle,
        }
        cuLaunchKernelEx_params { config: *const CUlaunchConfig, f: Handle }
        CUlaunchConfig {
            gridDimX: u32, gridDimY: u32, gridDimZ: u32,
            blockDimX: u32, blockDimY: u32, blockDimZ: u32,
            sharedMemBytes: u32,
            hStream: Handle,
        }
        cuGraphLaunch_params { hGraph: Handle, hStream: Handle }
        cuGraphInstantiateWithFlags_params { phGraphExec: *const Handle, hGraph: Handle }
        cuGraphExecUpdate_v2_params { hGraphExec: Handle, hGraph: Handle }
        cuGraphExecDestroy_params { hGraphExec: Handle }
        cuGraphExecKernelNodeSetParams_params {
            hGraphExec: Handle, hNode: Handle, nodeParams: *const CUDA_KERNEL_NODE_PARAMS_v1,
        }
        cuGraphNodeSetEnabled_params { hGraphExec: Handle, hNode: Handle, isEnabled: u32 }
        CUDA_KERNEL_NODE_PARAMS_v1 {
            func: Handle,
            gridDimX: u32, gridDimY: u32, gridDimZ: u32,
            blockDimX: u32, blockDimY: u32, blockDimZ: u32,
            sharedMemBytes: u32,
        }
        cuModuleLoadData_params { module: *const Handle }
    }
    functions {
        cuptiGetCallbackName(domain: u32, id: u32, name: *mut *const c_char);
    }
}

/// Far above the number of the driver's functions.
const MAX_CALLBACK_ID: u32 = 2048;
/// `CU_STREAM_PER_THREAD`, which a null stream means in the `_ptsz` functions.
pub const PER_THREAD_STREAM: Handle = 2;

/// Reads the fields that all of the driver's descriptions of a launch share.
macro_rules! request {
    ($function:expr, $from:expr) => {
        $crate::launch::calls::KernelRequest {
            function: $function,
            geometry: $crate::recording::gpu::Geometry {
                grid: [$from.gridDimX, $from.gridDimY, $from.gridDimZ],
                block: [$from.blockDimX, $from.blockDimY, $from.blockDimZ],
            },
            dynamic_shared_bytes: $from.sharedMemBytes,
        }
    };
}
pub(super) use request;

pub struct KernelRequest {
    /// A `CUfunction` or a `CUkernel`.
    pub function: Handle,
    pub geometry: Geometry,
    pub dynamic_shared_bytes: u32,
}

pub enum Target {
    Kernel(KernelRequest),
    Graph(Handle),
}

pub struct Request {
    pub target: Target,
    pub stream: Handle,
}

pub enum Event {
    Launch(Request),
    Launched,
    Synchronized,
    Unloading,
    Instantiating,
    StreamComing,
    Profiler(bool),
    Change(Change),
}

/// Something that decides what later launches run.
pub enum Change {
    Capture {
        begins: bool,
    },
    /// An executable graph has got the nodes of a graph.
    GraphBuilt {
        executable: Handle,
        graph: Handle,
    },
    GraphDestroyed(Handle),
    NodeSet {
        executable: Handle,
        node: Handle,
        kernel: KernelRequest,
    },
    NodeEnabled {
        executable: Handle,
        node: Handle,
        enabled: bool,
    },
    ModuleLoading,
    ModuleLoaded(Handle),
    StreamDestroying(Handle),
}

#[derive(Clone, Copy)]
enum Kind {
    Launch,
    LaunchEx,
    GraphLaunch,
    GraphInstantiate,
    GraphUpdate,
    GraphDestroy,
    NodeSet,
    NodeEnable,
    BeginCapture,
    EndCapture,
    Synchronize,
    ModuleLoad,
    Unload,
    StreamCreate,
    StreamDestroy,
    ProfilerStart,
    ProfilerStop,
}

fn kind(name: &str) -> Option<Kind> {
    Some(match name.split('_').next()? {
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Kind::Launch,
        "cuLaunchKernelEx" => Kind::LaunchEx,
        "cuGraphLaunch" => Kind::GraphLaunch,
        name if name.starts_with("cuGraphInstantiate") => Kind::GraphInstantiate,
        "cuGraphExecUpdate" => Kind::GraphUpdate,
        "cuGraphExecDestroy" => Kind::GraphDestroy,
        "cuGraphExecKernelNodeSetParams" => Kind::NodeSet,
        "cuGraphNodeSetEnabled" => Kind::NodeEnable,
        "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" => Kind::BeginCapture,
        "cuStreamEndCapture" => Kind::EndCapture,
        "cuCtxSynchronize" | "cuStreamSynchronize" | "cuEventSynchronize" | "cuMemcpyDtoH" => {
            Kind::Synchronize
        }
        name if name.starts_with("cuModuleLoad") => Kind::ModuleLoad,
        "cuModuleUnload" | "cuLibraryUnload" => Kind::Unload,
        "cuStreamCreate" | "cuStreamCreateWithPriority" | "cuGreenCtxStreamCreate" => {
            Kind::StreamCreate
        }
        "cuStreamDestroy" => Kind::StreamDestroy,
        "cuProfilerStart" => Kind::ProfilerStart,
        "cuProfilerStop" => Kind::ProfilerStop,
        _ => return None,
    })
}

/// By callback number: the kind, and whether the default stream is the thread's own.
static KINDS: OnceLock<Vec<Option<(Kind, bool)>>> = OnceLock::new();

fn name_of(id: u32) -> Option<Cow<'static, str>> {
    let mut name = std::ptr::null();
    // SAFETY: the pointer is valid for the call, and gets a static string.
    unsafe {
        cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &mut name).ok()?;
        Some(cupti::text(name))
    }
}

/// Asks CUPTI for the callback numbers of the functions that are followed.
pub fn followed() -> impl Iterator<Item = u32> {
    let classify = |id| {
        let name = name_of(id)?;
        Some((kind(&name)?, name.ends_with("_ptsz")))
    };
    let kinds = KINDS.get_or_init(|| (0..MAX_CALLBACK_ID).map(classify).collect());
    (0..).zip(kinds).filter_map(|(id, kind)| kind.map(|_| id))
}

pub fn is_followed(id: u32) -> bool {
    let kind = KINDS.get().and_then(|kinds| *kinds.get(id as usize)?);
    kind.is_some()
}

/// The callback numbers of the functions that are not followed.
pub fn others() -> impl Iterator<Item = u32> {
    (1..MAX_CALLBACK_ID).filter(|&id| !is_followed(id) && name_of(id).is_some())
}

/// The callback numbers of those that matter only to a mode that follows launches.
pub fn about_launches() -> impl Iterator<Item = u32> {
    followed().filter(|&id| {
        let kind = KINDS.get().and_then(|kinds| kinds[id as usize]);
        !matches!(kind, Some((Kind::ProfilerStart | Kind::ProfilerStop, _)))
    })
}

pub fn decode(call: &ApiCall) -> Option<Event> {
    let kinds = KINDS
        .get()
        .filter(|_| call.domain == CUPTI_CB_DOMAIN_DRIVER_API)?;
    let (kind, per_thread) = (*kinds.get(call.id as usize)?)?;
    // SAFETY: the kind is that of the call.
    unsafe {
        match (kind, call.is_entry()) {
            (_, true) => entry(call, kind, per_thread),
            (Kind::Launch | Kind::LaunchEx | Kind::GraphLaunch, _) => Some(Event::Launched),
            _ => exit(call, kind),
        }
    }
}

/// # Safety
///
/// `T` is the call's structure of parameters, or a prefix of it.
unsafe fn arguments<'a, T>(call: &ApiCall<'a>) -> Option<&'a T> {
    // SAFETY: the caller vouches for the type, and the parameters live as long as the call.
    unsafe { call.data.functionParams.cast::<T>().as_ref() }
}

/// # Safety
///
/// `kind` is the call's.
unsafe fn entry(call: &ApiCall, kind: Kind, per_thread: bool) -> Option<Event> {
    let launch = |target, stream| {
        let stream = if per_thread && stream == 0 {
            PER_THREAD_STREAM
        } else {
            stream
        };
        Event::Launch(Request { target, stream })
    };
    // SAFETY: the functions of one kind start with the same parameters.
    Some(unsafe {
        match kind {
            Kind::Launch => {
                let all = arguments::<cuLaunchKernel_params>(call)?;
                launch(Target::Kernel(request!(all.f, all)), all.hStream)
            }
            Kind::LaunchEx => {
                let all = arguments::<cuLaunchKernelEx_params>(call)?;
                let config = all.config.as_ref()?;
                launch(Target::Kernel(request!(all.f, config)), config.hStream)
            }
            Kind::GraphLaunch => {
                let all = arguments::<cuGraphLaunch_params>(call)?;
                launch(Target::Graph(all.hGraph), all.hStream)
            }
            Kind::BeginCapture => Event::Change(Change::Capture { begins: true }),
            Kind::ModuleLoad => Event::Change(Change::ModuleLoading),
            Kind::StreamDestroy => Event::Change(Change::StreamDestroying(*arguments(call)?)),
            Kind::StreamCreate => Event::StreamComing,
            Kind::Unload => Event::Unloading,
            Kind::GraphInstantiate => Event::Instantiating,
            _ => return None,
        }
    })
}

/// # Safety
///
/// `kind` is the call's.
unsafe fn exit(call: &ApiCall, kind: Kind) -> Option<Event> {
    // SAFETY: the functions of one kind start with the same parameters, and the pointers among
    // them are valid, since the call succeeded.
    Some(Event::Change(unsafe {
        match (kind, call.succeeded()) {
            (Kind::BeginCapture, false) | (Kind::EndCapture, _) => {
                Change::Capture { begins: false }
            }
            (_, false) => return None,
            (Kind::Synchronize, _) => return Some(Event::Synchronized),
            (Kind::ProfilerStart, _) => return Some(Event::Profiler(true)),
            (Kind::ProfilerStop, _) => return Some(Event::Profiler(false)),
            (Kind::ModuleLoad, _) => {
                Change::ModuleLoaded(*arguments::<cuModuleLoadData_params>(call)?.module)
            }
            (Kind::GraphInstantiate, _) => {
                let all = arguments::<cuGraphInstantiateWithFlags_params>(call)?;
                Change::GraphBuilt {
                    executable: *all.phGraphExec,
                    graph: all.hGraph,
                }
            }
            (Kind::GraphUpdate, _) => {
                let all = arguments::<cuGraphExecUpdate_v2_params>(call)?;
                Change::GraphBuilt {
                    executable: all.hGraphExec,
                    graph: all.hGraph,
                }
            }
            (Kind::GraphDestroy, _) => {
                Change::GraphDestroyed(arguments::<cuGraphExecDestroy_params>(call)?.hGraphExec)
            }
            (Kind::NodeSet, _) => {
                let all = arguments::<cuGraphExecKernelNodeSetParams_params>(call)?;
                let kernel = request!((*all.nodeParams).func, *all.nodeParams);
                Change::NodeSet {
                    executable: all.hGraphExec,
                    node: all.hNode,
                    kernel,
                }
            }
            (Kind::NodeEnable, _) => {
                let all = arguments::<cuGraphNodeSetEnabled_params>(call)?;
                let enabled = all.isEnabled != 0;
                Change::NodeEnabled {
                    executable: all.hGraphExec,
                    node: all.hNode,
                    enabled,
                }
            }
            _ => return None,
        }
    }))
}
